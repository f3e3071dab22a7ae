//! Interpolation along the width first, which suits images that grow.
//!
//! ```text
//!   input row ──convert──▶ f32 ──along the width──▶ line ─┐
//!                                                   line ─┴─along the height──▶ f32 ──convert──▶ output row
//! ```
//!
//! Neighbouring output rows take mostly the same lines, so each thread keeps the last few.

use bytemuck::cast_slice_mut;
use inferrite_kernels::WriteMode;
use inferrite_kernels::resample::{self, Tap, WeightedRow};

use super::AxisTaps;
use super::separable::{Resampler, in_pairs};
use crate::layers::workload::OutputRegion;

/// How many lines are kept: the taps of a cubic kernel.
pub(super) const CACHED_LINES: usize = 4;

/// The lines that a thread has made last. That of input row `r` lies in slot `r % CACHED_LINES`.
struct LineCache<'a> {
    lines: &'a mut [f32],
    /// The input row whose line each slot holds.
    rows: [Option<usize>; CACHED_LINES],
}

/// The floats of scratch: a converted input row, an output row before its conversion, and the lines.
pub(super) fn scratch_len(resampler: &Resampler) -> usize {
    let lines = if resampler.height.is_some() { CACHED_LINES * resampler.output.len } else { 0 };
    resampler.input.conversion_len() + resampler.output.conversion_len() + lines
}

pub(super) fn fill_region(resampler: &Resampler, input: &[u8], mut region: OutputRegion<'_>) {
    let (input_floats, rest) = cast_slice_mut(region.scratch).split_at_mut(resampler.input.conversion_len());
    let (output_floats, lines) = rest.split_at_mut(resampler.output.conversion_len());
    let mut cache = LineCache { lines, rows: [None; CACHED_LINES] };
    for index in 0..region.bytes.rows() {
        let row = region.first_row + index;
        resampler.output.write(resampler.isa, output_floats, region.bytes.row(index), |to| match &resampler
            .height
        {
            None => make_line(resampler, input, row, input_floats, to),
            Some(height) => blend_lines(resampler, input, height, row, &mut cache, input_floats, to),
        });
    }
}

/// Resizes an input row along the width. `input_floats` is scratch for its conversion.
fn make_line(resampler: &Resampler, input: &[u8], row: usize, input_floats: &mut [f32], to: &mut [f32]) {
    let Resampler { isa, channels, fill, .. } = *resampler;
    let from = resampler.input.floats(isa, input, row, input_floats);
    match &resampler.width {
        Some(width) => resample::pixels(isa, &width.taps, 0, channels, fill, from, to),
        None => to.copy_from_slice(from),
    }
}

/// Makes an output row from the lines that its taps name, two at a time.
fn blend_lines(
    resampler: &Resampler,
    input: &[u8],
    height: &AxisTaps,
    output_row: usize,
    cache: &mut LineCache<'_>,
    input_floats: &mut [f32],
    to: &mut [f32],
) {
    let (image_top, taps) = height.taps_in_batch(output_row);
    if taps.is_empty() {
        return to.fill(resampler.fill);
    }
    let input_row = |tap: Tap| image_top + tap.index as usize;
    let slot = |row: usize| row % CACHED_LINES;
    let line = |row: usize| slot(row) * resampler.output.len..(slot(row) + 1) * resampler.output.len;
    for (index, pair) in in_pairs(taps).enumerate() {
        // The two rows are close, so neither line replaces the other in the cache.
        for row in pair.map(input_row) {
            if cache.rows[slot(row)] != Some(row) {
                make_line(resampler, input, row, input_floats, &mut cache.lines[line(row)]);
                cache.rows[slot(row)] = Some(row);
            }
        }
        let [first, second] =
            pair.map(|tap| WeightedRow { values: &cache.lines[line(input_row(tap))], weight: tap.weight });
        resample::rows(resampler.isa, first, second, WriteMode::Overwrite.for_part(index), to);
    }
}
