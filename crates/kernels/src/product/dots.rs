//! A product with too few columns to fill a vector: the vectors run along each sum.

use super::Lhs;
use crate::vector::{Floats, Simd, dispatch};
use crate::{Isa, MatMut};

/// The rows that share each load of the weights.
const ROWS: usize = 4;

/// Writes the product of `f32` rows and plain `columns`, which lie one after the other, plus their `biases`.
pub fn dot_products(isa: Isa, lhs: &Lhs<'_>, columns: &[f32], biases: &[f32], output: MatMut<'_, f32>) {
    dispatch!(isa, s => dot_products_with(s, lhs, columns, biases, output));
}

#[inline(always)]
fn dot_products_with<S: Simd>(
    s: S,
    lhs: &Lhs<'_>,
    columns: &[f32],
    biases: &[f32],
    mut output: MatMut<'_, f32>,
) {
    let (data, len): (&[f32], _) = (bytemuck::cast_slice(lhs.data), lhs.steps);
    let whole = len / S::LANES * S::LANES;
    let (mut line, mut x) = (0, lhs.first);
    for first in (0..output.rows()).step_by(ROWS) {
        let count = ROWS.min(output.rows() - first);
        // Beyond the last row, the first is done again.
        let mut starts = [(line + x * lhs.pitch) / 4; ROWS];
        for start in &mut starts[..count] {
            *start = (line + x * lhs.pitch) / 4;
            (line, x) = if x + 1 == lhs.width { (line + lhs.line_pitch, 0) } else { (line, x + 1) };
        }
        for (index, column) in
            columns.chunks_exact(lhs.segments.len() * len).take(output.columns()).enumerate()
        {
            let mut sums = [s.splat(0.0); ROWS];
            for (segment, weights) in lhs.segments.iter().zip(column.chunks_exact(len)) {
                let mut rows = [weights; ROWS];
                for (row, start) in rows.iter_mut().zip(starts) {
                    *row = &data[start + segment / 4..][..len];
                }
                for at in (0..whole).step_by(S::LANES) {
                    let weight = s.load(&weights[at..]);
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        *sum = s.load(&row[at..]).mul_add(weight, *sum);
                    }
                }
                if whole < len {
                    let weight = s.load_partial(&weights[whole..]);
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        *sum = s.load_partial(&row[whole..]).mul_add(weight, *sum);
                    }
                }
            }
            for (r, sum) in sums.into_iter().enumerate() {
                if r < count {
                    output.row(first + r)[index] =
                        sum.across(std::ops::Add::add).first_lane() + biases[index];
                }
            }
        }
    }
}
