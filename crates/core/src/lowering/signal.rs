use super::ExpandDims;
use super::emit::{Inputs, apply, multiples, only, real, shape, split};
use crate::layer::{BinaryOp, Dft, Gather};
use crate::{DataType, Result, StaticGraph, ValueId, ensure, invalid};

lowerings!(Stft, Rfft2d);

/// `(signal, window?)`: the spectra of a signal's frames, each multiplied by the window.
///
/// The signal is `[batch, samples, 1 or 2]` and the result `[batch, frames, bins, 2]`, as for a [`Dft`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stft {
    /// The samples in a frame, and in the window.
    pub frame_len: usize,
    /// The samples from one frame's start to the next.
    pub step: usize,
    /// Whether only the first `frame_len / 2 + 1` bins are kept.
    pub onesided: bool,
}

impl Stft {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let ([signal], [window]) = split(graph, inputs)?;
        let (signal, given, len) = (real(graph, signal)?, shape(graph, signal), self.frame_len);
        let count = match *given {
            [_, samples, _] if samples >= len && self.step > 0 => (samples - len) / self.step + 1,
            _ => return Err(invalid!("{self:?} does not fit shape {given}")),
        };
        let (step, one) = (graph.scalar(DataType::I64, self.step as f64)?, graph.scalar(DataType::I64, 1.0)?);
        let (starts, offsets) = (multiples(graph, step, count)?, multiples(graph, one, len)?);
        let starts = graph.reshape(starts, &[count, 1])?;
        let samples = graph.layer(BinaryOp::Add, [starts, offsets])?;
        let frames = graph.layer(Gather::Slices { axis: 1, batch_dims: 0 }, [signal, samples])?;
        let window = window.map(|window| graph.reshape(window, &[len, 1])).transpose()?;
        let frames = apply(graph, BinaryOp::Mul, frames, window)?;
        graph.layer(Dft { axis: 2, len, inverse: false, onesided: self.onesided }, [frames])
    }
}

/// The spectrum of real matrices: `[..., height, width]` gives `[..., lengths[0], lengths[1] / 2 + 1, 2]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rfft2d {
    /// The height and width that each matrix is cut, or extended with zeros, to.
    pub lengths: [usize; 2],
}

impl Rfft2d {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let (x, shape) = only(graph, inputs)?;
        ensure!(shape.rank() >= 2, "shape {shape} is not a matrix");
        let (x, last, [height, width]) = (real(graph, x)?, shape.rank() - 1, self.lengths);
        let x = graph.layer(ExpandDims { axes: vec![-1] }, [x])?;
        let rows = graph.layer(Dft { axis: last, len: width, inverse: false, onesided: true }, [x])?;
        // Audio front ends write a one-dimensional transform as that of a single row.
        if (shape[last - 1], height) == (1, 1) {
            return Ok(rows);
        }
        graph.layer(Dft { axis: last - 1, len: height, inverse: false, onesided: false }, [rows])
    }
}
