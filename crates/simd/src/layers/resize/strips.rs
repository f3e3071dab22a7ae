//! Interpolation along the height first, which suits images that shrink or have few channels.
//!
//! ```text
//!   input row ─┐
//!   input row ─┴─along the height──▶ line ─┐
//!                                    line ─┴─transpose──▶ along the width ──transpose──▶ output rows
//! ```
//!
//! Only the input rows that have taps are read. A pixel of a few channels cannot fill a vector, so a *strip* of lines
//! is transposed: it is then one line whose pixels have a channel for each channel of each line.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_kernels::convert::{Encoding, convert};
use inferrite_kernels::resample::{self, WeightedRow};
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::{MatMut, WriteMode};

use super::separable::{Resampler, in_pairs};
use crate::layers::workload::OutputRegion;
use crate::ranges::{cut_at_multiples, cut_into, divide};

/// The lines in a strip that is transposed: a whole number of vectors on every tier.
pub(super) const STRIP_LINES: usize = 16;

/// The floats in each buffer of the scratch, for strips of this many lines. They hold two converted input rows, a
/// strip, its transpose before and after it is resized, and the results before their conversion.
pub(super) fn buffer_lens(resampler: &Resampler, lines: usize) -> [usize; 5] {
    let Resampler { input, output, .. } = *resampler;
    let strip_lines = if resampler.width.is_some() { lines } else { 0 };
    let transposed_lines = if lines > 1 { strip_lines } else { 0 };
    [
        2 * input.conversion_len(),
        strip_lines * input.len,
        transposed_lines * input.len,
        transposed_lines * output.len,
        lines * output.conversion_len(),
    ]
}

/// Fills a region in strips of `lines` lines, which are transposed unless that is 1.
pub(super) fn fill_region(resampler: &Resampler, lines: usize, input: &[u8], region: OutputRegion<'_>) {
    let Resampler { isa, channels, fill, input: input_row, output: output_row, .. } = *resampler;
    let mut scratch: &mut [f32] = cast_slice_mut(region.scratch);
    let [converted, strip, columns, resized_columns, results] =
        buffer_lens(resampler, lines).map(|len| scratch.split_off_mut(..len).unwrap_or_default());
    let flip = |from: &[f32], stride: usize, to: MatMut<'_, f32>| {
        transpose(isa, size_of::<f32>(), cast_slice(from), stride * size_of::<f32>(), to.cast());
    };

    let mut output = region.bytes;
    let row_bytes = output.columns();
    for rows in cut_into(output.rows(), lines) {
        let (first_row, count) = (region.first_row + rows.start, rows.len());
        let mut compute = |to: &mut [f32]| {
            let Some(width) = &resampler.width else {
                return along_height(resampler, input, first_row, converted, to);
            };
            along_height(resampler, input, first_row, converted, &mut strip[..count * input_row.len]);
            if count == 1 {
                return resample::pixels(isa, &width.taps, 0, channels, fill, strip, to);
            }
            let resized = &mut resized_columns[..to.len()];
            flip(strip, input_row.len, MatMut::new(columns, input_row.len, count));
            resample::pixels(isa, &width.taps, 0, count * channels, fill, columns, resized);
            flip(resized, count, MatMut::new(to, count, output_row.len));
        };
        // Whole rows are one run.
        output.block(rows, 0..row_bytes).for_each_run(|to| output_row.write(isa, results, to, &mut compute));
    }
}

/// Fills `to` with the lines of the output rows from `first_row` on. `converted` is scratch for two input rows.
fn along_height(
    resampler: &Resampler,
    input: &[u8],
    first_row: usize,
    converted: &mut [f32],
    to: &mut [f32],
) {
    let Resampler { isa, fill, input: stored, .. } = *resampler;
    let Some(height) = &resampler.height else {
        let size = stored.encoding.size();
        let from = &input[first_row * stored.len * size..][..to.len() * size];
        return convert(isa, stored.encoding, from, Encoding::F32, cast_slice_mut(to));
    };
    if stored.encoding == Encoding::F32 {
        // To the kernel, an image is a line whose pixels are its rows.
        for rows in cut_at_multiples(first_row..first_row + to.len() / stored.len, height.output_len) {
            let (image, first) = divide(rows.start, height.output_len);
            let from = &cast_slice(input)[image * height.input_len * stored.len..];
            let to = &mut to[(rows.start - first_row) * stored.len..][..rows.len() * stored.len];
            resample::pixels(isa, &height.taps, first, stored.len, fill, from, to);
        }
        return;
    }
    let (first_floats, second_floats) = converted.split_at_mut(stored.len);
    for (row, line) in (first_row..).zip(to.chunks_exact_mut(stored.len)) {
        let (image_top, taps) = height.taps_in_batch(row);
        if taps.is_empty() {
            line.fill(fill);
        }
        for (index, [first, second]) in in_pairs(taps).enumerate() {
            let [first, second] =
                [(first, &mut *first_floats), (second, &mut *second_floats)].map(|(tap, buffer)| {
                    let values = stored.floats(isa, input, image_top + tap.index as usize, buffer);
                    WeightedRow { values, weight: tap.weight }
                });
            resample::rows(isa, first, second, WriteMode::Overwrite.for_part(index), line);
        }
    }
}
