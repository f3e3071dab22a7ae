//! A weighted sum of rows of bytes that are not packed. They are multiplied as floats, a few rows at a time, which is exact.

use bytemuck::cast_slice_mut;

use super::StridedRows;
use crate::Isa;
use crate::vector::{Floats, Ints, SimdToken, dispatch};

/// The rows that are read side by side, which the hardware can prefetch. Their sums stay far below 2²⁴.
const ROWS: usize = 16;

/// Adds each row, times its factor, to `sums`, which wrap around. The bytes are unsigned once they are XORed with
/// `sign_flip`, and the factors must be integers within ±255.
pub fn add_byte_rows(isa: Isa, factors: &[f32], rows: StridedRows<'_, u8>, sign_flip: u8, sums: &mut [i32]) {
    dispatch!(isa, move s => add_rows_with(s, factors, rows, sign_flip, cast_slice_mut(sums)));
}

#[inline(always)]
fn add_rows_with<S: SimdToken>(
    s: S,
    factors: &[f32],
    rows: StridedRows<'_, u8>,
    sign_flip: u8,
    sums: &mut [f32],
) {
    let wide = 4 * S::LANES;
    let whole = sums.len() / wide * wide;
    let flips = s.splat_i32(sign_flip.into());
    for (index, factors) in factors.chunks(ROWS).enumerate() {
        let data = &rows.data[index * ROWS * rows.stride..];
        for (tile, sums) in sums[..whole].chunks_exact_mut(wide).enumerate() {
            let mut totals = [s.splat(0.0); 4];
            for (row, &factor) in factors.iter().enumerate() {
                let bytes = &data[row * rows.stride + tile * wide..][..wide];
                let quad = s.load_byte_quad(bytes, sign_flip);
                for v in 0..4 {
                    totals[v] = quad[v].to_f32().mul_add(s.splat(factor), totals[v]);
                }
            }
            for (total, sums) in totals.into_iter().zip(sums.chunks_exact_mut(S::LANES)) {
                (s.load(sums).to_bits() + total.round_to_i32()).as_f32().store(sums);
            }
        }
        for (vector, sums) in sums[whole..].chunks_mut(S::LANES).enumerate() {
            let mut total = s.splat(0.0);
            for (row, &factor) in factors.iter().enumerate() {
                let bytes = s.load_bytes(&data[row * rows.stride + whole + vector * S::LANES..]);
                total = (bytes ^ flips).to_f32().mul_add(s.splat(factor), total);
            }
            (s.load_up_to(sums).to_bits() + total.round_to_i32()).as_f32().store_up_to(sums);
        }
    }
}
