//! What becomes of sums while they are still in the first-level cache.
//!
//! A block of sums is dense, with its rows padded to whole vectors.

use crate::vector::{Floats, Ints, Simd, dispatch};
use crate::{Isa, MatMut};

/// Brings integer sums onto an 8-bit grid: multiplies in `f32`, rounds half to even, offsets and saturates.
#[derive(Clone, Copy, Debug)]
pub struct Requantize<'a> {
    /// The finite factor for each column.
    pub multipliers: &'a [f32],
    /// The stored value that stands for zero.
    pub zero_point: i32,
    /// The least and the greatest stored value.
    pub bounds: [i32; 2],
}

/// The parts of a [`Requantize`] that all columns share, in registers.
#[derive(Clone, Copy)]
pub(super) struct Rounding<S: Simd> {
    min: S::F32,
    max: S::F32,
    zero_point: S::I32,
}

impl<S: Simd> Rounding<S> {
    #[inline(always)]
    pub fn new(s: S, Requantize { zero_point, bounds: [min, max], .. }: Requantize<'_>) -> Self {
        let (min, max) = (s.splat((min - zero_point) as f32), s.splat((max - zero_point) as f32));
        Self { min, max, zero_point: s.splat_i32(zero_point) }
    }

    #[inline(always)]
    pub fn apply(self, sums: S::I32, multipliers: S::F32) -> S::I32 {
        (sums.to_f32() * multipliers).at_least(self.min).at_most(self.max).round_to_i32() + self.zero_point
    }
}

impl Requantize<'_> {
    /// Writes the stored bytes for a block of sums.
    pub fn apply(self, isa: Isa, sums: &[i32], output: MatMut<'_, u8>) {
        dispatch!(isa, s => self.apply_with(s, sums, output));
    }

    #[inline(always)]
    fn apply_with<S: Simd>(self, s: S, sums: &[i32], output: MatMut<'_, u8>) {
        match output.columns().div_ceil(S::LANES) {
            0 => {}
            1 => self.apply_rows::<S, 1>(s, sums, output),
            2 => self.apply_rows::<S, 2>(s, sums, output),
            3 => self.apply_rows::<S, 3>(s, sums, output),
            4 => self.apply_rows::<S, 4>(s, sums, output),
            _ => panic!("a block of sums is at most a panel wide"),
        }
    }

    #[inline(always)]
    fn apply_rows<S: Simd, const VECTORS: usize>(self, s: S, sums: &[i32], mut output: MatMut<'_, u8>) {
        let rounding = Rounding::new(s, self);
        let mut multipliers = [s.splat(0.0); VECTORS];
        for (v, vector) in multipliers.iter_mut().enumerate() {
            *vector = s.load_partial(&self.multipliers[v * S::LANES..]);
        }
        let width = VECTORS * S::LANES;
        for (r, sums) in sums[..output.rows() * width].chunks_exact(width).enumerate() {
            let (whole, last) = output.row(r).split_at_mut(width - S::LANES);
            for (v, &multipliers) in multipliers.iter().enumerate() {
                let stored = rounding.apply(s.load_i32(&sums[v * S::LANES..]), multipliers);
                stored.store_bytes(if v + 1 < VECTORS {
                    &mut whole[v * S::LANES..][..S::LANES]
                } else {
                    last
                });
            }
        }
    }
}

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
    for r in 0..output.rows() {
        let Grid { scale, zero_point } = rows[if rows.len() == 1 { 0 } else { r }];
        for (v, target) in output.row(r).chunks_mut(S::LANES).enumerate() {
            let at = v * S::LANES;
            let offsets =
                s.splat_i32(zero_point) * s.load_partial(bytemuck::cast_slice(&column_sums[at..])).to_bits();
            let exact = s.load_partial(bytemuck::cast_slice(&sums[r * stride + at..])).to_bits() - offsets;
            let scaled = exact.to_f32() * (s.splat(scale) * s.load_partial(&scales[at..]));
            (scaled + s.load_partial(&biases[at..])).store_partial(target);
        }
    }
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
