//! Computing partial sums a few lines at a time, just before they are added up, so that they stay in the cache.

use std::ops::Range;

use inferrite_kernels::MatMut;

use super::gather::Gather;
use super::{Axes, LinePart};
use crate::cpu::CpuModel;
use crate::products::scratch::{take, total_bytes};
use crate::products::single::SingleStage;
use crate::products::stage::{OutputIndex, StageInputs};

/// The fewest pixels that are multiplied at once, which repay reading the weights.
const MIN_PIXELS: usize = 64;

/// A thread computes up to a window of pixels that it does not need, so its share must be this many windows.
const MIN_WINDOWS_PER_THREAD: usize = 6;

/// A buffer of each thread's, with the partial sums of some neighbouring input pixels. It moves along the input.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pixels: usize,
    pixel_bytes: usize,
}

impl Window {
    /// `None` unless a window is much smaller than all partial sums, and stays in the cache beside the weights.
    pub fn new(cpu: &CpuModel, gather: &Gather, part_pixels: usize, threads: usize) -> Option<Self> {
        let Gather { axes: axes @ Axes { z, y, x }, product, .. } = gather;
        let pixel_bytes = product.output_channels * size_of::<f32>();
        // The window must only ever move forwards.
        if axes.all().iter().any(|axis| axis.dilation > 1) {
            return None;
        }
        // With twice the overlap, what is kept from one place to the next is less than what is computed.
        let with_overlap = |kernel: usize, stride: usize| 3 * kernel.div_ceil(stride) - 2;
        let needed = if z.kernel > 1 {
            with_overlap(z.kernel, z.stride).checked_mul(y.input * x.input)?
        } else if y.kernel > 1 {
            with_overlap(y.kernel, y.stride).checked_mul(x.input)?
        } else {
            part_pixels.div_ceil(x.stride) + with_overlap(x.kernel, x.stride) + 1
        };
        let pixels = needed.checked_mul(MIN_PIXELS.max(cpu.l1_block_bytes / pixel_bytes).div_ceil(needed))?;
        let fits =
            pixels.saturating_add(product.sum_len()).saturating_mul(pixel_bytes) <= 2 * cpu.l2_block_bytes;
        (fits && pixels * MIN_WINDOWS_PER_THREAD * threads <= product.output_pixels())
            .then_some(Self { pixels, pixel_bytes })
    }

    pub fn scratch_bytes(&self, stage: &SingleStage) -> usize {
        total_bytes([self.pixels * self.pixel_bytes, stage.stage().scratch_bytes()])
    }

    /// Moves the window, if it does not hold all the pixels that fall on a part, and gives its partial sums.
    pub fn cover<'a>(
        &self,
        (stage, inputs): (&SingleStage, &StageInputs<'_>),
        needed: Range<usize>,
        held: &mut Range<usize>,
        mut scratch: &'a mut [u8],
    ) -> &'a [u8] {
        let Self { pixels, pixel_bytes } = *self;
        let buffer = take::<u8>(&mut scratch, pixels * pixel_bytes);
        if needed.is_empty() || (held.start <= needed.start && needed.end <= held.end) {
            return buffer;
        }
        let kept = if held.contains(&needed.start) { held.end - needed.start } else { 0 };
        if kept > 0 {
            buffer.copy_within((held.len() - kept) * pixel_bytes..held.len() * pixel_bytes, 0);
        }
        *held = needed.start..stage.output_pixels().min(needed.start + pixels);
        let target = MatMut::new(
            &mut buffer[kept * pixel_bytes..held.len() * pixel_bytes],
            held.len() - kept,
            pixel_bytes,
        );
        stage.stage().run(inputs, OutputIndex { pixel: held.start + kept, channel: 0 }, target, scratch);
        buffer
    }
}

/// The input pixels that a window must hold for a part: whole planes, whole lines or some of a line, as later parts
/// come back to them.
pub(super) fn pixels_under(Axes { z, y, x }: &Axes, part: &LinePart) -> Range<usize> {
    let plane = part.line / y.output;
    let planes = z.inputs_of(&(plane % z.output..plane % z.output + 1));
    let lines = y.inputs_of(&(part.line % y.output..part.line % y.output + 1));
    if planes.is_empty() || lines.is_empty() {
        return 0..0;
    }
    let first_plane = plane / z.output * z.input + planes.start;
    let first_line = first_plane * y.input + lines.start;
    let (start, len) = if z.kernel > 1 {
        (first_plane * y.input * x.input, planes.len() * y.input * x.input)
    } else if y.kernel > 1 {
        (first_line * x.input, lines.len() * x.input)
    } else {
        let columns = x.inputs_of(&part.columns);
        (first_line * x.input + columns.start, columns.len())
    };
    start..start + len
}
