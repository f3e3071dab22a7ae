//! Which input pixels lie under the window of each output pixel, for convolutions and pools of any rank.
//!
//! Images are `[batch, spatial.., channels]`. A *pixel* is an index into all axes but the channels, in row-major
//! order, so pixel `p` has its channels at `p * channels..`. A window's taps are found along each spatial axis
//! alone, and then combined in every way. Taps that lie over padding are left out.

use std::ops::Range;

use inferrite_core::layer::WindowAxis;
use inferrite_core::{Result, Shape};

use crate::memory::try_collect;

/// A position of the kernel and the input under it.
///
/// Along one axis, both are positions along that axis. For a whole window, they are a row-major index into the
/// kernel, and an input pixel.
#[derive(Clone, Copy)]
pub struct WindowTap {
    pub kernel: usize,
    pub input: usize,
}

/// The windows of all output pixels of a layer.
pub struct Windows<'a> {
    pub input: &'a Shape,
    pub output: &'a Shape,
    /// The kernel's size along each spatial axis.
    pub kernel: &'a [usize],
    /// Given a spatial axis and an output position along it, the taps that reach the input, in the kernel's order.
    pub taps_along: &'a dyn Fn(usize, usize) -> Result<Vec<WindowTap>>,
}

impl Windows<'_> {
    /// An output pixel's position along a spatial axis.
    pub fn position(&self, pixel: usize, axis: usize) -> usize {
        let spatial = self.output_spatial();
        pixel / spatial[axis + 1..].iter().product::<usize>() % spatial[axis]
    }

    /// The taps of an output pixel that reach the input, in the kernel's order.
    pub fn taps(&self, pixel: usize) -> Result<Vec<WindowTap>> {
        if self.input.elements() == 0 {
            return Ok(Vec::new());
        }
        let image = pixel / self.output_spatial().iter().product::<usize>();
        let mut taps = vec![WindowTap { kernel: 0, input: image }];
        for (axis, &kernel_size) in self.kernel.iter().enumerate() {
            let along_axis = (self.taps_along)(axis, self.position(pixel, axis))?;
            let combine = |outer: WindowTap, inner: &WindowTap| WindowTap {
                // A pool's kernel may be too large to index. It has no weights either, so the index may wrap.
                kernel: outer.kernel.wrapping_mul(kernel_size).wrapping_add(inner.kernel),
                input: outer.input * self.input[axis + 1] + inner.input,
            };
            let combined =
                taps.iter().flat_map(|&outer| along_axis.iter().map(move |inner| combine(outer, inner)));
            taps = try_collect(combined)?;
        }
        Ok(taps)
    }

    fn output_spatial(&self) -> &[usize] {
        &self.output[1..=self.kernel.len()]
    }
}

/// The taps of a sliding window that reach the input, for an output position along one axis.
pub fn sliding_taps(axis: &WindowAxis, output: usize) -> Result<Vec<WindowTap>> {
    let over_input = kernel_positions_within(axis, output, axis.pad_before..axis.pad_before + axis.input);
    try_collect(
        over_input.filter_map(|kernel| Some(WindowTap { kernel, input: axis.source(output, kernel)? })),
    )
}

/// The kernel positions that fall within `range`, which counts from the start of the padding.
///
/// They are computed and not searched for, because a pool's kernel may have billions of positions.
pub fn kernel_positions_within(axis: &WindowAxis, output: usize, range: Range<usize>) -> Range<usize> {
    let window_start = output * axis.stride;
    let first_at_or_after = |position: usize| position.saturating_sub(window_start).div_ceil(axis.dilation);
    first_at_or_after(range.start)..first_at_or_after(range.end).min(axis.kernel)
}
