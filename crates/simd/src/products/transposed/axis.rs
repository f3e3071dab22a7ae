//! Which inputs and taps of a transposed convolution fall on which outputs.

use std::ops::Range;

/// One spatial axis, along which input `i` and tap `k` fall on output `i * stride + k * dilation - crop`.
#[derive(Clone, Copy)]
pub(in crate::products) struct ScatterAxis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub crop: isize,
}

/// An input position and a tap that fall on some output.
#[derive(Clone, Copy)]
pub(super) struct Contribution {
    pub input: usize,
    pub tap: usize,
}

/// All that falls on one output. From each to the next, the input rises and the tap falls by the same steps.
#[derive(Clone, Copy)]
pub(super) struct Contributions {
    pub first: Contribution,
    pub step: Contribution,
    pub count: usize,
}

impl Contributions {
    pub fn iter(self) -> impl Iterator<Item = Contribution> + Clone {
        let Self { first, step, count } = self;
        (0..count).map(move |index| Contribution {
            input: first.input + index * step.input,
            tap: first.tap - index * step.tap,
        })
    }
}

/// The inputs that one tap puts within a range of outputs. They fall a stride apart.
pub(super) struct TapTargets {
    pub inputs: Range<usize>,
    /// Where the first of them falls, counted from the start of the range.
    pub first_output: usize,
}

impl ScatterAxis {
    pub const UNIT: Self = Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, crop: 0 };

    /// The same axis with no vast stride, which with one input is never taken, and in elements could overflow.
    pub fn without_idle_stride(self) -> Self {
        if self.input > 1 { self } else { Self { stride: self.stride.min(self.kernel), ..self } }
    }

    /// All that falls on an output, in the order of the input. The taps that fit the stride are evenly spaced, so
    /// the two highest are found by trial, and the rest follow from the distance between those.
    pub(super) fn contributions(&self, output: usize) -> Contributions {
        let &Self { stride, dilation, .. } = self;
        // The output's position before cropping, and the taps for which the input's position would be in range.
        let (uncropped, taps) = match output.checked_add_signed(self.crop) {
            Some(uncropped) if self.input > 0 => {
                let first =
                    uncropped.saturating_sub(self.input.saturating_sub(1) * stride).div_ceil(dilation);
                (uncropped, first..self.kernel.min(uncropped / dilation + 1))
            }
            _ => (0, 0..0),
        };
        let mut on_stride =
            taps.clone().rev().filter(|tap| (uncropped - tap * dilation).is_multiple_of(stride));
        let highest = on_stride.next();
        let first_tap = highest.unwrap_or(0);
        let tap_step = on_stride.next().map_or(0, |second| first_tap - second);
        let count = match highest {
            None => 0,
            Some(_) if tap_step == 0 => 1,
            Some(_) => (first_tap - taps.start) / tap_step + 1,
        };
        Contributions {
            first: Contribution {
                input: highest.map_or(0, |tap| (uncropped - tap * dilation) / stride),
                tap: first_tap,
            },
            step: Contribution { input: tap_step * dilation / stride, tap: tap_step },
            count,
        }
    }

    /// The outputs on which no tap misses the input. Those that lie a stride apart have the same taps.
    pub fn interior(&self) -> Range<usize> {
        let cropped = |uncropped: usize| uncropped.saturating_add_signed(-self.crop);
        cropped((self.kernel - 1) * self.dilation)..cropped(self.input.saturating_sub(1) * self.stride + 1)
    }

    /// The inputs whose windows reach into `outputs`.
    pub fn inputs_of(&self, outputs: &Range<usize>) -> Range<usize> {
        self.targets_of(self.kernel - 1, outputs).inputs.start..self.targets_of(0, outputs).inputs.end
    }

    /// The inputs that `tap` puts within `outputs`.
    pub(super) fn targets_of(&self, tap: usize, outputs: &Range<usize>) -> TapTargets {
        // An output plus this is its input's position times the stride.
        let shift = self.crop - (tap * self.dilation) as isize;
        let first_input_from = |output: usize| output.saturating_add_signed(shift).div_ceil(self.stride);
        let start = first_input_from(outputs.start);
        TapTargets {
            inputs: start..first_input_from(outputs.end).min(self.input),
            first_output: (start * self.stride).wrapping_sub(outputs.start.wrapping_add_signed(shift)),
        }
    }
}
