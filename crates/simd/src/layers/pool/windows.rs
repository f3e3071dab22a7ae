//! Where the windows along one axis lie, and how many elements each one averages.

use std::ops::Range;

use inferrite_core::Result;
use inferrite_core::layer::WindowAxis;

use crate::layers::workload::LayerContext;

pub fn covers_whole_input(axis: &WindowAxis) -> bool {
    axis.output == 1 && axis.kernel == axis.input && taps_in_input(axis, 0).len() == axis.input
}

/// How many positions of the padded axis lie under this many neighbouring windows.
pub fn footprint(axis: &WindowAxis, windows: usize) -> usize {
    windows.saturating_sub(1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1
}

/// The taps of an output's window that fall within a range of the padded axis.
fn taps_within(axis: &WindowAxis, output: usize, range: Range<usize>) -> Range<usize> {
    let first_tap_from = |position: usize| {
        let distance = position.saturating_sub(output * axis.stride);
        // Each row comes here, and a division would take much of a short one's time.
        if axis.dilation > 1 { distance.div_ceil(axis.dilation) } else { distance }
    };
    first_tap_from(range.start)..first_tap_from(range.end).min(axis.kernel)
}

/// The taps of an output's window that fall on the input, and not on padding.
pub fn taps_in_input(axis: &WindowAxis, output: usize) -> Range<usize> {
    taps_within(axis, output, axis.pad_before..axis.pad_before + axis.input)
}

/// One axis's factor in the divisor of an output's mean. It is zero if the window misses the input.
pub fn divisor(axis: &WindowAxis, output: usize, count_padding: bool) -> usize {
    let in_input = taps_in_input(axis, output).len();
    if count_padding && in_input > 0 {
        taps_within(axis, output, 0..axis.pad_before + axis.input + axis.pad_after).len()
    } else {
        in_input
    }
}

/// Neighbouring pixels of an output row that have the same [`divisor`].
pub struct DivisorRun {
    pub pixels: Range<usize>,
    pub divisor: usize,
}

pub fn divisor_runs(
    context: LayerContext,
    axis: &WindowAxis,
    count_padding: bool,
) -> Result<Vec<DivisorRun>> {
    // Windows that lie wholly inside the input are one run, however many they are, and are skipped in one step.
    // Such a window starts at or after `pad_before`, and before this position of the padded axis.
    let interior_starts_end = (axis.pad_before + axis.input + 1).saturating_sub(footprint(axis, 1));
    let interior =
        axis.pad_before.div_ceil(axis.stride)..interior_starts_end.div_ceil(axis.stride).min(axis.output);
    context.tables.reserve::<DivisorRun>(axis.output - interior.len())?;

    let mut runs: Vec<DivisorRun> = Vec::new();
    let mut start = 0;
    while start < axis.output {
        let end = if interior.contains(&start) { interior.end } else { start + 1 };
        let divisor = divisor(axis, start, count_padding);
        match runs.last_mut() {
            Some(run) if run.divisor == divisor => run.pixels.end = end,
            _ => runs.push(DivisorRun { pixels: start..end, divisor }),
        }
        start = end;
    }
    Ok(runs)
}
