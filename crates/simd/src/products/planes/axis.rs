//! One spatial axis of a convolution or a transposed one, in a form that has no strides.
//!
//! A convolution with a stride of 2 reads the even and the odd inputs, and a transposed one writes the even and the
//! odd outputs. Within each such *phase*, neighbouring outputs read neighbouring inputs. A *position* counts those.

use std::ops::Range;

use inferrite_core::layer::WindowAxis;

use crate::products::transposed::ScatterAxis;

/// Where a tap reads and writes.
#[derive(Clone, Copy)]
pub(super) struct Tap {
    /// An index of [`PhasedAxis::input_phases`].
    pub input_slot: usize,
    /// How far its input's position lies beyond its output's.
    pub shift: usize,
    pub output_phase: usize,
}

pub(super) struct PhasedAxis {
    pub input: usize,
    pub output: usize,
    /// The inputs and the outputs from one position to the next. One of them is 1.
    pub input_step: usize,
    pub output_step: usize,
    /// The input at position 0 of each phase that a tap reads. It may lie in the padding.
    pub input_phases: Vec<isize>,
    pub taps: Vec<Tap>,
    /// The largest shift.
    pub halo: usize,
}

/// The positions of a block that lie inside the input, in one phase.
pub(super) struct Inside {
    /// Counted from the block's first.
    pub positions: Range<usize>,
    pub first_input: usize,
}

impl PhasedAxis {
    pub fn of_window(axis: &WindowAxis) -> Self {
        let offsets =
            (0..axis.kernel).map(|tap| ((tap * axis.dilation) as isize - axis.pad_before as isize, 0));
        Self::new([axis.input, axis.output], [axis.stride, 1], offsets)
    }

    pub fn of_scatter(axis: &ScatterAxis) -> Self {
        let stride = axis.stride as isize;
        let offsets = (0..axis.kernel).map(|tap| {
            let first_output = (tap * axis.dilation) as isize - axis.crop;
            (-first_output.div_euclid(stride), first_output.rem_euclid(stride) as usize)
        });
        Self::new([axis.input, axis.output], [1, axis.stride], offsets)
    }

    /// `offsets` has, for each tap, the input that it reads at position 0, and the phase that it writes.
    fn new(
        [input, output]: [usize; 2],
        [input_step, output_step]: [usize; 2],
        offsets: impl Iterator<Item = (isize, usize)> + Clone,
    ) -> Self {
        let origin = offsets.clone().map(|(offset, _)| offset).min().unwrap_or(0);
        let mut input_phases = Vec::new();
        let place = |(offset, output_phase): (isize, usize)| {
            let distance = offset.abs_diff(origin);
            let phase = origin + (distance % input_step) as isize;
            let input_slot = input_phases.iter().position(|&known| known == phase).unwrap_or_else(|| {
                input_phases.push(phase);
                input_phases.len() - 1
            });
            Tap { input_slot, shift: distance / input_step, output_phase }
        };
        let taps: Vec<_> = offsets.map(place).collect();
        let halo = taps.iter().map(|tap| tap.shift).max().unwrap_or(0);
        Self { input, output, input_step, output_step, input_phases, taps, halo }
    }

    /// The same work as one long line, if each output is made from the input in the same place.
    pub fn joined(axes: [Self; 3]) -> [Self; 3] {
        let is_pointwise = |axis: &Self| {
            let is_one_tap = axis.taps.len() == 1 && axis.input_phases == [0];
            is_one_tap && axis.input == axis.output && axis.input_step * axis.output_step == 1
        };
        if !axes.iter().all(is_pointwise) {
            return axes;
        }
        let pixels = axes.iter().map(|axis| axis.input).product();
        [1, 1, pixels].map(|len| Self::of_window(&WindowAxis { input: len, output: len, ..WindowAxis::UNIT }))
    }

    pub fn positions(&self) -> usize {
        self.output.div_ceil(self.output_step)
    }

    /// The positions that some outputs have.
    pub fn positions_of(&self, outputs: &Range<usize>) -> Range<usize> {
        outputs.start / self.output_step..outputs.end.div_ceil(self.output_step)
    }

    /// Which of some positions, and of the halo after them, are not padding in the phase that starts at `phase`.
    pub fn inside(&self, phase: isize, positions: &Range<usize>) -> Inside {
        let first = phase + (positions.start * self.input_step) as isize;
        let before = |input: usize| {
            input.saturating_add_signed(-first).div_ceil(self.input_step).min(positions.len() + self.halo)
        };
        let positions = before(0)..before(self.input);
        Inside { first_input: (positions.start * self.input_step).saturating_add_signed(first), positions }
    }

    /// Whether some positions read padding.
    pub fn reads_padding(&self, positions: &Range<usize>) -> bool {
        let is_padded = |&phase| self.inside(phase, positions).positions.len() < positions.len() + self.halo;
        self.input_phases.iter().any(is_padded)
    }
}
