//! An `f32` product with too few columns to fill a vector.
//!
//! A GEMM tile has a column in each lane, so it would leave most lanes idle. Here the lanes run along each sum, and
//! are added together at its end, or else they are neighbouring rows. The weights need no packing.

use super::Lhs;
use super::words::MAX_LANES;
use crate::vector::{Floats, SimdToken, dispatch};
use crate::{Isa, MatMut};

/// The rows that share each load of the weights.
const ROWS: usize = 4;

/// The vectors of rows that share each weight in [`sliding_products`].
const SLIDING_VECTORS: usize = 4;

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

/// Like [`dot_products`], for rows that start one element apart, as the patches of a filter over one channel do.
///
/// The lanes are neighbouring rows. Each sum takes its terms in order, so the results are those of a GEMM.
pub fn sliding_products(
    isa: Isa,
    lhs: &Lhs<'_>,
    columns: &[f32],
    biases: &[f32],
    mut output: MatMut<'_, f32>,
) {
    assert!(lhs.row_pitch == size_of::<f32>(), "the rows do not adjoin");
    let data: &[f32] = bytemuck::cast_slice(lhs.data);
    dispatch!(isa, move s => for (line, first) in (0..output.rows()).step_by(lhs.rows_per_line).enumerate() {
        let data = &data[line * lhs.line_pitch / size_of::<f32>()..];
        let line_len = lhs.rows_per_line.min(output.rows() - first);
        let mut done = 0;
        while done < line_len {
            let is_wide = line_len - done >= SLIDING_VECTORS * isa.lanes();
            let len = if is_wide { SLIDING_VECTORS * isa.lanes() } else { isa.lanes().min(line_len - done) };
            let target = output.block(first + done..first + done + len, 0..output.columns());
            if is_wide {
                slide::<_, SLIDING_VECTORS>(s, lhs, &data[done..], columns, biases, target);
            } else {
                slide::<_, 1>(s, lhs, &data[done..], columns, biases, target);
            }
            done += len;
        }
    });
}

/// Computes the rows from the start of `data` on, which are `VECTORS` whole vectors, or at most one.
#[inline(always)]
fn slide<S: SimdToken, const VECTORS: usize>(
    s: S,
    lhs: &Lhs<'_>,
    data: &[f32],
    columns: &[f32],
    biases: &[f32],
    mut output: MatMut<'_, f32>,
) {
    let len = if VECTORS > 1 { VECTORS * S::LANES } else { output.rows() };
    for index in 0..output.columns() {
        let mut sums = [s.splat(biases[index]); VECTORS];
        for (span, offset) in lhs.span_offsets.iter().enumerate() {
            let weights = &columns[index * lhs.row_steps() + span * lhs.span_steps..][..lhs.span_steps];
            for (inputs, &weight) in
                data[offset / size_of::<f32>()..][..lhs.span_steps + len - 1].windows(len).zip(weights)
            {
                for (v, sum) in sums.iter_mut().enumerate() {
                    *sum = s.load_up_to(&inputs[v * S::LANES..len]).mul_add(s.splat(weight), *sum);
                }
            }
        }
        if output.columns() == 1
            && let Some(results) = output.reborrow().into_dense()
        {
            for (v, sum) in sums.into_iter().enumerate() {
                sum.store_up_to(&mut results[v * S::LANES..]);
            }
            return;
        }
        let mut results = [0.0; SLIDING_VECTORS * MAX_LANES];
        for (v, sum) in sums.into_iter().enumerate() {
            sum.store(&mut results[v * S::LANES..]);
        }
        for (row, &result) in results[..len].iter().enumerate() {
            output.row(row)[index] = result;
        }
    }
}
