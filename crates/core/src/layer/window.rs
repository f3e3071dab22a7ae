use crate::{Result, ensure, invalid};

/// What surrounds an image while a window slides over it.
#[derive(Clone, Debug, PartialEq)]
pub enum Padding {
    /// Nothing: the window stays inside.
    Valid,
    /// Enough for `ceil(input / stride)` outputs, with an odd unit at the end (TensorFlow's `SAME`).
    SameUpper,
    /// As `SameUpper`, with an odd unit at the start.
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

/// A window's path along one spatial axis, with everything resolved to numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sweep {
    /// The input's extent.
    pub input: usize,
    /// The output's extent.
    pub output: usize,
    /// The number of taps.
    pub kernel: usize,
    /// The step between outputs.
    pub stride: usize,
    /// The step between taps.
    pub dilation: usize,
    /// Padding before the first input element.
    pub pad_before: usize,
    /// Padding after the last input element.
    pub pad_after: usize,
}

impl Sweep {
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

/// Strides, dilations, kernels and padding stay below this, so that positions cannot overflow.
pub(super) const MAX_STEP: usize = i32::MAX as usize;

impl Window {
    /// An undilated window.
    pub fn new(strides: &[usize], padding: Padding) -> Self {
        Self { strides: strides.to_vec(), dilations: vec![1; strides.len()], padding }
    }

    /// With `round_up`, a last window may hang over the padding's end if it starts before the input's.
    pub(super) fn sweeps(&self, input: &[usize], kernel: &[usize], round_up: bool) -> Result<Vec<Sweep>> {
        let rank = input.len();
        let pads = if let Padding::Explicit(pads) = &self.padding { pads.len() } else { rank };
        ensure!(
            [self.strides.len(), self.dilations.len(), kernel.len(), pads] == [rank; 4],
            "{self:?} and kernel {kernel:?} do not fit {rank} spatial axes"
        );
        (0..rank).map(|axis| self.sweep(axis, input[axis], kernel[axis], round_up)).collect()
    }

    fn sweep(&self, axis: usize, input: usize, kernel: usize, round_up: bool) -> Result<Sweep> {
        let (stride, dilation) = (self.strides[axis], self.dilations[axis]);
        ensure!(
            [kernel, stride, dilation].iter().all(|step| (1..=MAX_STEP).contains(step)),
            "kernel {kernel}, stride {stride} or dilation {dilation} is out of range"
        );
        let span = (kernel - 1).saturating_mul(dilation).saturating_add(1);
        let same =
            (input.div_ceil(stride).saturating_sub(1) * stride).saturating_add(span).saturating_sub(input);
        let [pad_before, pad_after] = match &self.padding {
            Padding::Valid => [0, 0],
            Padding::SameUpper => [same / 2, same - same / 2],
            Padding::SameLower => [same - same / 2, same / 2],
            Padding::Explicit(pads) => pads[axis],
        };
        ensure!(pad_before.max(pad_after) <= MAX_STEP, "padding [{pad_before}, {pad_after}] is out of range");
        let padded = input + pad_before + pad_after;
        let slack = if round_up { stride - 1 } else { 0 };
        let room = (padded + slack).checked_sub(span);
        let room =
            room.ok_or_else(|| invalid!("a window of {span} does not fit a padded extent of {padded}"))?;
        let mut output = room / stride + 1;
        if round_up && (output - 1) * stride >= input + pad_before {
            output -= 1;
        }
        if input == 0 && matches!(self.padding, Padding::SameUpper | Padding::SameLower) {
            output = 0;
        }
        Ok(Sweep { input, output, kernel, stride, dilation, pad_before, pad_after })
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
            let sweep = window.sweep(0, input, kernel, round_up)?;
            assert_eq!((sweep.pad_before, sweep.pad_after, sweep.output), expected, "{window:?}");
        }
        Ok(())
    }
}
