//! What becomes of sums while they are still in the first-level cache.
//!
//! A block of sums is dense, with its rows padded to whole vectors.

use crate::vector::{Floats, Ints, Simd, dispatch, lanes};
use crate::{Isa, MatMut};

/// Subtracts from each sum of a block the product of its row's and its column's factor.
pub fn subtract_outer(isa: Isa, sums: &mut [i32], rows: &[i32], columns: &[i32]) {
    dispatch!(isa, s => subtract_outer_with(s, sums, rows, columns));
}

#[inline(always)]
fn subtract_outer_with<S: Simd>(s: S, sums: &mut [i32], rows: &[i32], columns: &[i32]) {
    for (sums, &factor) in sums.chunks_exact_mut(columns.len().next_multiple_of(S::LANES)).zip(rows) {
        for (v, sums) in sums.chunks_exact_mut(S::LANES).enumerate() {
            let columns = s.load_partial(bytemuck::cast_slice(&columns[v * S::LANES..])).to_bits();
            (s.load_i32(sums) - s.splat_i32(factor) * columns).as_f32().store(bytemuck::cast_slice_mut(sums));
        }
    }
}

/// The scale and zero point that dynamic quantization gave to some activations.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Grid {
    /// The distance between neighbouring values.
    pub scale: f32,
    /// The operand that stands for zero.
    pub zero_point: i32,
}

/// Writes `(sum - zero_point * column_sum) * (row_scale * column_scale) + bias`, rounding each step.
///
/// The rows of `sums` lie `stride` apart, `rows` has each row's grid or one for all, and `columns` holds the column sums, scales and biases.
pub fn scale_sums(
    isa: Isa,
    (sums, stride): (&[i32], usize),
    rows: &[Grid],
    columns: (&[i32], &[f32], &[f32]),
    output: MatMut<'_, f32>,
) {
    dispatch!(isa, s => scale_sums_with(s, sums, stride, rows, columns, output));
}

#[inline(always)]
fn scale_sums_with<S: Simd>(
    s: S,
    sums: &[i32],
    stride: usize,
    rows: &[Grid],
    (column_sums, scales, biases): (&[i32], &[f32], &[f32]),
    mut output: MatMut<'_, f32>,
) {
    let sums: &[f32] = bytemuck::cast_slice(sums);
    lanes!(s, output.columns(), at => {
        let (column_sums, scales) = (at.load(bytemuck::cast_slice(column_sums)).to_bits(), at.load(scales));
        let (mut offsets, mut factors, biases) = (column_sums, scales, at.load(biases));
        for r in 0..output.rows() {
            if let Some(grid) = rows.get(r) {
                (offsets, factors) = (s.splat_i32(grid.zero_point) * column_sums, s.splat(grid.scale) * scales);
            }
            let exact = at.load(&sums[r * stride..]).to_bits() - offsets;
            at.store(exact.to_f32() * factors + biases, output.row(r));
        }
    });
}

/// Adds to each row of `output` that of `addend`, whose rows lie `stride` apart.
pub fn add_rows(isa: Isa, addend: &[f32], stride: usize, mut output: MatMut<'_, f32>) {
    dispatch!(isa, _s => for r in 0..output.rows() {
        let row = output.row(r);
        let addend = &addend[r * stride..][..row.len()];
        row.iter_mut().zip(addend).for_each(|(sum, addend)| *sum += addend);
    });
}

/// Bounds each element, keeping NaN.
pub fn clamp(isa: Isa, [min, max]: [f32; 2], mut output: MatMut<'_, f32>) {
    dispatch!(isa, _s => for r in 0..output.rows() {
        for x in output.row(r) {
            let raised = if *x < min { min } else { *x };
            *x = if raised > max { max } else { raised };
        }
    });
}
