//! Sums of quantized bytes, each less the zero point. The scale is not applied.
//!
//! They add in 16 bits, which is exact, and faster than converting each byte.

use super::Terms;
use super::byte_lanes::{MAX_VECTOR_BYTES, load_packed};
use crate::quantize::ByteQuantization;
use crate::vector::{Floats, Ints, SimdToken, dispatch};
use crate::{Isa, WriteMode};

/// The columns that [`byte_sums`] takes at a time.
pub const BYTE_SUM_WIDTH: usize = 32;
/// The shortest row that [`byte_row_sums`] takes.
pub const BYTE_SUM_LEN: usize = MAX_VECTOR_BYTES;
/// The sum of this many bytes fits 16 bits.
const MAX_TERMS: usize = 256;

/// [`Reduction::rows`](super::Reduction::rows) for sums of quantized bytes.
///
/// Rows must have at least [`BYTE_SUM_LEN`] bytes. Up to 65,536, their sums are exact.
pub fn byte_row_sums(isa: Isa, quantization: ByteQuantization, from: &[u8], len: usize, to: &mut [f32]) {
    let zero_points = quantization.unsigned_zero_point() as f32 * len as f32;
    dispatch!(isa, move s => for (to, row) in to.iter_mut().zip(from.chunks_exact(len)) {
        *to = sum_row(s, row, quantization.flip()) - zero_points;
    });
}

/// The sum of some bytes, each XORed with `flip`. Each lane is used as two sums of 16 bits.
#[inline(always)]
fn sum_row<S: SimdToken>(s: S, row: &[u8], flip: u8) -> f32 {
    /// A vector from somewhere in here has some zeros, and then all ones.
    static ZEROS_THEN_ONES: [[u8; BYTE_SUM_LEN]; 2] = [[0; BYTE_SUM_LEN], [0xff; BYTE_SUM_LEN]];

    let vector_bytes = 4 * S::LANES;
    let flip = s.splat_i32(i32::from_ne_bytes([flip; 4]));
    let (whole, rest) = row.split_at(row.len() - row.len() % vector_bytes);
    // The rest is the end of the row's last vector.
    let mask = load_packed(s, &ZEROS_THEN_ONES.as_flattened()[BYTE_SUM_LEN - vector_bytes + rest.len()..]);
    let last = (load_packed(s, &row[row.len() - vector_bytes..]) ^ flip) & mask;
    let mut total = add_halves::<S, 16>(s, add_halves::<S, 8>(s, last));
    for part in whole.chunks(MAX_TERMS / 2 * vector_bytes) {
        let mut sums = s.splat_i32(0);
        for bytes in part.chunks_exact(vector_bytes) {
            sums = sums + add_halves::<S, 8>(s, load_packed(s, bytes) ^ flip);
        }
        total = total + add_halves::<S, 16>(s, sums);
    }
    total
        .to_f32()
        .across(
            #[inline(always)]
            |a, b| a + b,
        )
        .first_lane()
}

/// Adds neighbouring fields of 8 or 16 bits, which makes fields twice as wide.
#[inline(always)]
fn add_halves<S: SimdToken, const BITS: u32>(s: S, fields: S::I32) -> S::I32 {
    let low_halves = s.splat_i32(if BITS == 8 { 0x00ff_00ff } else { 0xffff });
    (fields & low_halves) + (fields.shift_right(BITS) & low_halves)
}

/// [`Reduction::columns`](super::Reduction::columns) for sums of quantized bytes.
///
/// Rows must be at least [`BYTE_SUM_WIDTH`] wide.
pub fn byte_sums(
    isa: Isa,
    quantization: ByteQuantization,
    from: &[u8],
    terms: Terms,
    mode: WriteMode,
    to: &mut [f32],
) {
    const N: usize = BYTE_SUM_WIDTH;

    let Terms { width, count, term_stride, row_stride } = terms;
    let flip = quantization.flip();
    let zero_point = quantization.unsigned_zero_point();
    dispatch!(isa, move _s => for (row, to) in to.chunks_exact_mut(width).enumerate() {
        for first in (0..count).step_by(MAX_TERMS) {
            let added = MAX_TERMS.min(count - first);
            let zero_points = zero_point * added as i32;
            for wanted in (0..width).step_by(N) {
                // The last group of columns is moved back to fit, and then overlaps the one before.
                let column = wanted.min(width - N);
                let from = &from[row * row_stride + first * term_stride + column..];
                let sums = sum_columns(from, term_stride, added, flip);
                let to = &mut to[column..][..N];
                if mode.for_part(first) == WriteMode::Overwrite {
                    for lane in 0..N {
                        to[lane] = i32::from(sums[lane]).wrapping_sub(zero_points) as f32;
                    }
                } else {
                    let overlap = (wanted - column) as i32;
                    for lane in 0..N {
                        let sum = i32::from(sums[lane]).wrapping_sub(zero_points);
                        to[lane] += if lane as i32 >= overlap { sum as f32 } else { 0.0 };
                    }
                }
            }
        }
    });
}

/// The sums of the first columns of `count` rows of bytes, each XORed with `flip`.
///
/// The vectors are spelled out, since the compiler makes ragged ones of a plain loop.
#[cfg(not(target_arch = "aarch64"))]
#[inline(always)]
fn sum_columns(from: &[u8], stride: usize, count: usize, flip: u8) -> [u16; BYTE_SUM_WIDTH] {
    use wide::u16x8;

    // A lane holds an even column in its low byte, and an odd one in its high byte. The lanes are added as they
    // are, and the odd columns again alone, so that they can be taken out at the end.
    let flip = u16x8::splat(u16::from_ne_bytes([flip; 2]));
    let mut sums = [[u16x8::splat(0); 2]; 2];
    for row in 0..count {
        let pairs: [u16x8; 2] = bytemuck::pod_read_unaligned(&from[row * stride..][..BYTE_SUM_WIDTH]);
        for ([both, odd], pairs) in sums.iter_mut().zip(pairs) {
            *both += pairs ^ flip;
            *odd += (pairs ^ flip) >> 8;
        }
    }
    for sums in &mut sums {
        let [both, odd] = *sums;
        let even: u16x8 = both - (odd << 8);
        *sums = [even.interleave_low(odd), even.interleave_high(odd)];
    }
    bytemuck::cast(sums)
}

/// NEON widens and adds in one instruction.
#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code, reason = "intrinsics are unsafe to call")]
#[inline(always)]
fn sum_columns(from: &[u8], stride: usize, count: usize, flip: u8) -> [u16; BYTE_SUM_WIDTH] {
    use std::arch::aarch64::*;
    let mut sums: [[uint16x8_t; 2]; 2] = bytemuck::Zeroable::zeroed();
    for row in 0..count {
        let bytes: [uint8x16_t; 2] = bytemuck::pod_read_unaligned(&from[row * stride..][..BYTE_SUM_WIDTH]);
        for ([low, high], bytes) in sums.iter_mut().zip(bytes) {
            // SAFETY: NEON is part of the target.
            unsafe {
                let flipped = veorq_u8(bytes, vdupq_n_u8(flip));
                *low = vaddw_u8(*low, vget_low_u8(flipped));
                *high = vaddw_high_u8(*high, flipped);
            }
        }
    }
    bytemuck::cast(sums)
}
