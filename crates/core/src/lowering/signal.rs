//! Spectra of audio and of matrices, in terms of the one-dimensional [`Dft`] layer.

use super::{ExpandDims, Inputs};
use crate::layer::{BinaryOp, Dft};
use crate::{DataType, Extent, Result, StaticGraph, ValueId, ensure};

impl_lowering!(Stft, Rfft2d);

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
        let ([signal], [window]) = graph.unpack_inputs(inputs)?;
        let signal = graph.to_float(signal)?;
        let shape = graph.shape(signal);
        let Self { frame_len, step, onesided } = *self;
        ensure!(shape.rank() == 3, "the signal's shape {shape} must be [batch, samples, 1 or 2]");
        let samples = shape.extent(1);
        ensure!(step > 0, "the frame step must not be zero");
        ensure!(samples >= frame_len, "the frame length {frame_len} exceeds the signal's {samples} samples");
        let frame_count = (samples - frame_len) / step + 1;

        // Sample `i` of frame `f` is sample `f * step + i` of the signal.
        let step = graph.scalar(DataType::I64, step as f64)?;
        let starts = graph.multiples(step, frame_count)?;
        let starts = graph.reshape(starts, &[frame_count, Extent::ONE])?;
        let offsets = graph.iota(frame_len, 0)?;
        let sample_indices = graph.add(starts, offsets)?;
        let frames = graph.gather(signal, 1, sample_indices)?;

        let window = window.map(|window| graph.reshape(window, &[frame_len, 1])).transpose()?;
        let frames = graph.apply_parameter(BinaryOp::Mul, frames, window)?;
        graph.layer(Dft { axis: 2, len: frame_len, inverse: false, onesided }, [frames])
    }
}

/// The spectrum of real matrices: `[..., height, width]` gives `[..., lengths[0], lengths[1] / 2 + 1, 2]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rfft2d {
    /// The height and width that each matrix is cut, or extended with zeros, to.
    pub lengths: [usize; 2],
}

impl Rfft2d {
    /// Transforms each row, and then each column of the result.
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        ensure!(shape.rank() >= 2, "shape {shape} is not a matrix");
        let width_axis = shape.rank() - 1;
        let height_axis = shape.rank() - 2;
        let [height, width] = self.lengths;

        // A last axis of size 1 tells the layer that the numbers are real.
        let x = graph.to_float(x)?;
        let x = graph.layer(ExpandDims { axes: vec![-1] }, [x])?;
        let rows = graph.layer(Dft { axis: width_axis, len: width, inverse: false, onesided: true }, [x])?;
        // Audio front ends write a one-dimensional transform as that of a single row.
        if shape[height_axis] == 1 && height == 1 {
            return Ok(rows);
        }
        graph.layer(Dft { axis: height_axis, len: height, inverse: false, onesided: false }, [rows])
    }
}
