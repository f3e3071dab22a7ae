//! The geometry of a sliding window, which convolutions and pooling share.
//!
//! A [`Window`] is what a model states. With an input's shape it resolves to a [`WindowAxis`] for each spatial axis.
//! Each position that the kernel reads is a tap. With `kernel` 3, `stride` 2 and `dilation` 1:
//!
//! ```text
//! input       . 0 1 2 3 4 .     the dots are `pad_before` and `pad_after`
//! output 0    x x x
//! output 1        x x x
//! output 2            x x x
//! ```

use std::fmt::Debug;

use crate::{Extent, Result, ensure};

/// What surrounds an image while a window slides over it.
#[derive(Clone, Debug, PartialEq)]
pub enum Padding {
    /// Nothing: the window stays inside.
    Valid,
    /// Enough for `ceil(input / stride)` outputs, as in TensorFlow's `SAME`. It is shared between both
    /// ends, and if it is odd, the extra element goes after the input.
    SameUpper,
    /// As `SameUpper`, but the extra element goes before the input.
    SameLower,
    /// This much before and after each spatial axis.
    Explicit(Vec<[usize; 2]>),
}

/// How a kernel slides over one, two or three spatial axes.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    /// The step between outputs, per spatial axis.
    pub strides: Vec<usize>,
    /// The step between a kernel's taps, per spatial axis.
    pub dilations: Vec<usize>,
    /// What surrounds the image.
    pub padding: Padding,
}

/// A window's geometry along one spatial axis, with everything resolved to numbers, or to [`Extent`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowAxis<N = usize> {
    /// The input's extent.
    pub input: N,
    /// The output's extent.
    pub output: N,
    /// The number of taps.
    pub kernel: usize,
    /// The step between outputs.
    pub stride: usize,
    /// The step between taps.
    pub dilation: usize,
    /// Padding before the first input element.
    pub pad_before: N,
    /// Padding after the last input element.
    pub pad_after: N,
}

impl WindowAxis {
    /// An axis of extent 1 that nothing happens along.
    pub const UNIT: Self =
        Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, pad_before: 0, pad_after: 0 };

    /// The input position under a tap, unless it lies in the padding.
    #[inline]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        let position = (output * self.stride + tap * self.dilation).wrapping_sub(self.pad_before);
        (position < self.input).then_some(position)
    }
}

impl WindowAxis<Extent> {
    /// The same in plain numbers, which [pins](crate::symbolic) them.
    pub(super) fn pinned(self) -> WindowAxis {
        let Self { input, output, kernel, stride, dilation, pad_before, pad_after } = self;
        let [input, output, pad_before, pad_after] = [input, output, pad_before, pad_after].map(Extent::get);
        WindowAxis { input, output, kernel, stride, dilation, pad_before, pad_after }
    }
}

/// Strides, dilations, kernels and padding do not exceed this, so that positions cannot overflow.
pub(super) const MAX_STEP: usize = (1 << if usize::BITS < 64 { 28 } else { 31 }) - 1;

/// Checks that a setting has one entry for each of `rank` spatial axes.
pub(super) fn check_per_axis(name: &str, entries: &[impl Debug], rank: usize) -> Result<()> {
    ensure!(entries.len() == rank, "{name} {entries:?} must have one entry for each of {rank} spatial axes");
    Ok(())
}

/// Checks a kernel's size, a stride or a dilation.
pub(super) fn check_step(name: &str, step: usize) -> Result<()> {
    ensure!((1..=MAX_STEP).contains(&step), "{name} {step} must be from 1 to {MAX_STEP}");
    Ok(())
}

impl Window {
    /// An undilated window.
    pub fn new(strides: &[usize], padding: Padding) -> Self {
        Self { strides: strides.to_vec(), dilations: vec![1; strides.len()], padding }
    }

    /// The geometry along each spatial axis, for an input and a kernel of these sizes.
    ///
    /// With `round_up`, a last window may hang over the end of the padding, as long as it starts within the input.
    pub(super) fn resolve(
        &self,
        input: impl ExactSizeIterator<Item = Extent>,
        kernel: &[usize],
        round_up: bool,
    ) -> Result<Vec<WindowAxis<Extent>>> {
        let rank = input.len();
        check_per_axis("strides", &self.strides, rank)?;
        check_per_axis("dilations", &self.dilations, rank)?;
        check_per_axis("kernel", kernel, rank)?;
        if let Padding::Explicit(pads) = &self.padding {
            check_per_axis("padding", pads, rank)?;
        }
        input
            .enumerate()
            .map(|(axis, input)| self.resolve_axis(axis, input, kernel[axis], round_up))
            .collect()
    }

    fn resolve_axis(
        &self,
        axis: usize,
        input: Extent,
        kernel: usize,
        round_up: bool,
    ) -> Result<WindowAxis<Extent>> {
        let stride = self.strides[axis];
        let dilation = self.dilations[axis];
        check_step("kernel size", kernel)?;
        check_step("stride", stride)?;
        check_step("dilation", dilation)?;
        // The input positions from a window's first tap to its last.
        let span = (kernel - 1).saturating_mul(dilation).saturating_add(1);
        // `SAME` pads by as much as the last of its windows reaches beyond the input.
        let same = || ((input.div_ceil(stride) - 1).max(0) * stride + span - input).max(0);
        let halves = |total: Extent| [total / 2, total - total / 2];
        let [pad_before, pad_after] = match &self.padding {
            Padding::Valid => [Extent::ZERO; 2],
            Padding::SameUpper => halves(same()),
            Padding::SameLower => {
                let [smaller, larger] = halves(same());
                [larger, smaller]
            }
            Padding::Explicit(pads) => pads[axis].map(Extent::from),
        };
        ensure!(
            pad_before <= MAX_STEP && pad_after <= MAX_STEP,
            "padding [{pad_before}, {pad_after}] must not exceed {MAX_STEP}"
        );
        let padded = input + pad_before + pad_after;
        let overhang = if round_up { stride - 1 } else { 0 };
        let latest_start = padded + overhang - span;
        ensure!(latest_start >= 0, "a window of {span} does not fit a padded input of size {padded}");
        let mut output = latest_start / stride + 1;
        // A window that would start beyond the input is dropped.
        if round_up && (output - 1) * stride >= input + pad_before {
            output = output - 1;
        }
        if input == 0 && matches!(self.padding, Padding::SameUpper | Padding::SameLower) {
            output = Extent::ZERO;
        }
        Ok(WindowAxis { input, output, kernel, stride, dilation, pad_before, pad_after })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_and_output_extents() -> Result<()> {
        // (input, kernel, stride, dilation, padding, round up) and (before, after, output)
        let cases = [
            ((22, 3, 1, 2, Padding::SameUpper, false), (2, 2, 22)),
            ((6, 3, 2, 1, Padding::SameUpper, false), (0, 1, 3)),
            ((6, 3, 2, 1, Padding::SameLower, false), (1, 0, 3)),
            ((6, 3, 2, 1, Padding::Valid, false), (0, 0, 2)),
            ((6, 3, 2, 1, Padding::Valid, true), (0, 0, 3)),
            ((2, 1, 2, 1, Padding::Valid, true), (0, 0, 1)),
        ];
        for ((input, kernel, stride, dilation, padding, round_up), expected) in cases {
            let window = Window { strides: vec![stride], dilations: vec![dilation], padding };
            let axis = window.resolve_axis(0, input.into(), kernel, round_up)?.pinned();
            assert_eq!((axis.pad_before, axis.pad_after, axis.output), expected, "{window:?}");
        }
        Ok(())
    }
}
