//! An `f32` product with too few columns to fill a vector.
//!
//! A GEMM tile has a column in each lane, so it would leave most lanes idle. Here the lanes run along each sum, and
//! are added together at its end. The weights need no packing.

use super::Lhs;
use crate::vector::{Floats, SimdToken, dispatch};
use crate::{Isa, MatMut};

/// The rows that share each load of the weights.
const ROWS: usize = 4;

/// Writes the product of `f32` rows and unpacked `columns`, which lie one after the other, plus their `biases`.
pub fn dot_products(isa: Isa, lhs: &Lhs<'_>, columns: &[f32], biases: &[f32], output: MatMut<'_, f32>) {
    dispatch!(isa, s => dot_products_with(s, lhs, columns, biases, output));
}

#[inline(always)]
fn dot_products_with<S: SimdToken>(
    s: S,
    lhs: &Lhs<'_>,
    columns: &[f32],
    biases: &[f32],
    mut output: MatMut<'_, f32>,
) {
    let data: &[f32] = bytemuck::cast_slice(lhs.data);
    // The next row: where its line starts, in bytes, and its position in that line.
    let mut line_start = 0;
    let mut position = 0;
    for first in (0..output.rows()).step_by(ROWS) {
        let count = ROWS.min(output.rows() - first);
        // Beyond the last row, the first is done again and dropped.
        let mut starts = [(line_start + position * lhs.row_pitch) / size_of::<f32>(); ROWS];
        for start in &mut starts[..count] {
            *start = (line_start + position * lhs.row_pitch) / size_of::<f32>();
            position += 1;
            if position == lhs.rows_per_line {
                line_start += lhs.line_pitch;
                position = 0;
            }
        }
        for (index, column) in columns.chunks_exact(lhs.row_steps()).take(output.columns()).enumerate() {
            for (r, sum) in lane_sums(s, lhs, data, starts, column).into_iter().enumerate() {
                if r < count {
                    output.row(first + r)[index] =
                        sum.across(std::ops::Add::add).first_lane() + biases[index];
                }
            }
        }
    }
}

/// For each of the rows at `starts` in `data`, a vector whose lanes add up to its product with `column`.
#[inline(always)]
fn lane_sums<S: SimdToken>(
    s: S,
    lhs: &Lhs<'_>,
    data: &[f32],
    starts: [usize; ROWS],
    column: &[f32],
) -> [S::F32; ROWS] {
    let span_len = lhs.span_steps;
    let whole_vectors_len = span_len / S::LANES * S::LANES;
    let mut sums = [s.splat(0.0); ROWS];
    for (span_offset, weights) in lhs.span_offsets.iter().zip(column.chunks_exact(span_len)) {
        let mut spans = [weights; ROWS];
        for (span, start) in spans.iter_mut().zip(starts) {
            *span = &data[start + span_offset / size_of::<f32>()..][..span_len];
        }
        for at in (0..whole_vectors_len).step_by(S::LANES) {
            let weight = s.load(&weights[at..]);
            for (sum, span) in sums.iter_mut().zip(spans) {
                *sum = s.load(&span[at..]).mul_add(weight, *sum);
            }
        }
        if whole_vectors_len < span_len {
            let weight = s.load_partial(&weights[whole_vectors_len..]);
            for (sum, span) in sums.iter_mut().zip(spans) {
                *sum = s.load_partial(&span[whole_vectors_len..]).mul_add(weight, *sum);
            }
        }
    }
    sums
}
