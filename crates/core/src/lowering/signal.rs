//! Spectra of audio and of matrices, in terms of the one-dimensional [`Dft`] layer.

use super::{ExpandDims, Inputs};
use crate::layer::{BinaryOp, Dft};
use crate::{Extent, Result, StaticGraph, ValueId, ensure};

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

        // A step beyond the signal is never taken, and must not make the blocks vast.
        let step = if samples >= step { step } else { frame_len.max(1) };

        // The signal is cut into blocks of one step, so that whole blocks are copied and not single samples.
        // Frame `f` is then the start of a few blocks, from number `f` on.
        let blocks_per_frame = frame_len.div_ceil(step);
        let block_count = frame_count + blocks_per_frame - 1;
        let [batch, parts] = [0, 2].map(|axis| shape.extent(axis));
        let padded = graph.pad_end_to(signal, 1, samples + step, None)?;
        let blocks = graph.slice(padded, 1, Extent::ZERO..block_count * step)?;
        let blocks = graph.reshape(blocks, &[batch, block_count, step.into(), parts])?;
        let first_blocks = graph.iota(frame_count, 1)?;
        let offsets = graph.iota(blocks_per_frame, 0)?;
        let block_indices = graph.add(first_blocks, offsets)?;
        let frames = graph.gather(blocks, 1, block_indices)?;
        let frames = graph.reshape(frames, &[batch, frame_count, (blocks_per_frame * step).into(), parts])?;
        let frames = graph.slice(frames, 2, 0..frame_len)?;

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
