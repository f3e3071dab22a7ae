//! Narrowing vectors of 32-bit lanes to bytes and storing them, and interleaving bytes.
//!
//! Four vectors of results make one vector of bytes, so narrow rows of a tile are narrowed together:
//!
//! ```text
//! row 0: [ v0 ][ v1 ]  ─┐  Narrowing::narrow   ┌────┬────┬────┬────┐  ByteRows::store   row 0 of the output
//! row 1: [ v2 ][ v3 ]  ─┴────────────────────> │ v0 │ v1 │ v2 │ v3 │ ─────────────────> row 1 of the output
//!                                              └────┴────┴────┴────┘
//! ```

#![allow(unsafe_code, reason = "intrinsics are unsafe to call; a token proves that the CPU has them")]

use bytemuck::cast;
use wide::{i8x16, i16x8, i32x4, i32x8, u8x16, u16x8};

use super::Clamp;
use super::words::Register;
use crate::vector::baseline::Baseline;
use crate::vector::{Floats, Ints, SimdToken};

/// The vectors of 32-bit lanes whose bytes fill one vector.
pub(super) const VECTORS_PER_BYTE_VECTOR: usize = 4;

/// The byte operations that products need beyond [`SimdToken`]. A vector of bytes is held as a vector of words.
pub(super) trait ByteOps: SimdToken {
    /// Saturates each lane to 16 bits, adds the zero point that fills `zero_points` as `i16`s, and saturates to
    /// `i8` or `u8`. The bytes keep the order of the lanes.
    fn pack(self, words: [Self::I32; 4], zero_points: Self::I32, signed: bool) -> Self::I32;

    /// For each position, a word of the four lines' bytes there.
    fn interleave(self, lines: [Self::I32; 4]) -> [Self::I32; 4];

    /// Fills `to` from the start of `row`, which is longer, and is one to four quarters of a vector.
    #[inline(always)]
    fn copy_prefix(self, row: &[u8], to: &mut [u8]) {
        // A piece for each bit of the length. Their sizes are constants, since calling `memcpy` would cost the tile
        // its registers.
        for piece in [16, 8, 4, 2, 1] {
            if piece < row.len() && to.len() & piece != 0 {
                let larger_pieces = to.len() & !(2 * piece - 1);
                let range = larger_pieces..larger_pieces + piece;
                to[range.clone()].copy_from_slice(&row[range]);
            }
        }
    }
}

/// The stored values that 8-bit results may take. Both bounds are `i8`, or both are `u8`.
#[derive(Clone, Copy, Debug)]
pub struct ByteRange {
    /// The stored value that stands for zero.
    pub zero_point: i32,
    /// The least stored value: the type's own, or the bound of a fused activation such as ReLU.
    pub min: i32,
    /// The greatest stored value.
    pub max: i32,
}

impl ByteRange {
    /// The bounds of scaled sums, to which the zero point has not been added yet.
    pub(super) fn centered(self) -> Clamp {
        Clamp { min: (self.min - self.zero_point) as f32, max: (self.max - self.zero_point) as f32 }
    }
}

/// The last part of requantization, from scaled sums to the bytes of a [`ByteRange`].
#[derive(Clone, Copy)]
pub(super) struct Narrowing {
    /// The zero point as an `i16`, twice.
    zero_point_pair: i32,
    /// Whether to saturate to `i8`. A range with no negative value is stored as `u8`, which has the same bits.
    signed: bool,
    /// The [centered](ByteRange::centered) lower bound, or `None` if saturating to the type is enough.
    min: Option<f32>,
    /// The centered upper bound.
    max: f32,
}

impl Narrowing {
    pub fn new(range: ByteRange) -> Self {
        let bounds = range.centered();
        let min_is_that_of_a_type = range.min == i32::from(u8::MIN) || range.min == i32::from(i8::MIN);
        Self {
            zero_point_pair: cast([range.zero_point as i16; 2]),
            signed: range.min < 0,
            min: if min_is_that_of_a_type { None } else { Some(bounds.min) },
            max: bounds.max,
        }
    }

    /// Clamps finite values, rounds them half to even and adds the zero point. Each `group` vectors, at most four,
    /// become one vector of bytes, in the place of the first of them.
    #[inline(always)]
    pub fn narrow<S: ByteOps>(&self, s: S, values: &mut [Register<S>], group: usize) {
        if let Some(min) = self.min {
            for value in values.iter_mut() {
                *value = value.at_least(s.splat(min));
            }
        }
        // One branch here, and not one for each group.
        if self.signed {
            self.narrow_to::<S, true>(s, values, group)
        } else {
            self.narrow_to::<S, false>(s, values, group)
        }
    }

    #[inline(always)]
    fn narrow_to<S: ByteOps, const SIGNED: bool>(&self, s: S, values: &mut [Register<S>], group: usize) {
        let zero_points = s.splat_i32(self.zero_point_pair);
        let max = s.splat(self.max);
        for index in 0..values.len().div_ceil(group) {
            let first = index * group;
            // The bytes of vectors that the group lacks are never stored, so any value will do for them.
            let mut words = [zero_points; VECTORS_PER_BYTE_VECTOR];
            for (v, word) in words.iter_mut().enumerate() {
                if v < group && first + v < values.len() {
                    *word = values[first + v].at_most(max).round_to_i32();
                }
            }
            values[first] = s.pack(words, zero_points, SIGNED).as_f32();
        }
    }
}

/// Where rows of bytes go.
#[derive(Clone, Copy)]
pub(super) struct ByteRows {
    pub first: *mut u8,
    pub stride: usize,
}

impl ByteRows {
    /// Stores the first `columns` bytes of the first `rows` rows of a tile, as [`Narrowing::narrow`] left it.
    ///
    /// # Safety
    /// That many rows and columns must be writable.
    #[inline(always)]
    pub unsafe fn store<S: ByteOps, const ROWS: usize, const VECTORS: usize>(
        self,
        s: S,
        tile: &[[Register<S>; VECTORS]; ROWS],
        rows: usize,
        columns: usize,
    ) {
        let rows_per_vector = VECTORS_PER_BYTE_VECTOR / VECTORS;
        let width = VECTORS * S::LANES;
        // Two copies of the loop, so that full rows are stored with no branch between them.
        macro_rules! for_each_row {
            (|$bytes:ident, $to:ident| $store:expr) => {
                for row in 0..ROWS {
                    if row < rows {
                        let vector = bytes_of::<S>(tile[row / rows_per_vector * rows_per_vector][0]);
                        let $bytes = &vector.as_flattened()[row % rows_per_vector * width..][..width];
                        // SAFETY: the caller vouches for the memory.
                        let $to = unsafe {
                            std::slice::from_raw_parts_mut(
                                self.first.add(row * self.stride),
                                columns.min(width),
                            )
                        };
                        $store;
                    }
                }
            };
        }
        if columns >= width {
            for_each_row!(|bytes, to| to.copy_from_slice(bytes))
        } else {
            for_each_row!(|bytes, to| s.copy_prefix(bytes, to))
        }
    }
}

/// A vector's bytes, in an array that fits the widest. Copies of a constant length from it become plain stores.
#[inline(always)]
fn bytes_of<S: SimdToken>(vector: Register<S>) -> [[u8; 4]; 16] {
    let mut lanes = [0.0; 16];
    vector.store(&mut lanes);
    cast(lanes)
}

impl ByteOps for Baseline {
    #[inline(always)]
    fn pack(self, [a, b, c, d]: [i32x4; 4], zero_points: i32x4, signed: bool) -> i32x4 {
        let low = i16x8::from_i32x8_saturate(cast::<_, i32x8>([a, b])).saturating_add(cast(zero_points));
        let high = i16x8::from_i32x8_saturate(cast::<_, i32x8>([c, d])).saturating_add(cast(zero_points));
        if signed {
            cast(i8x16::from_i16x16_saturate(cast([low, high])))
        } else {
            cast(u8x16::narrow_i16x8(low, high))
        }
    }

    #[inline(always)]
    fn interleave(self, lines: [i32x4; 4]) -> [i32x4; 4] {
        let [a, b, c, d]: [u8x16; 4] = cast(lines);
        let [ab_low, ab_high, cd_low, cd_high]: [u16x8; 4] =
            cast([a.interleave_low(b), a.interleave_high(b), c.interleave_low(d), c.interleave_high(d)]);
        cast([
            ab_low.interleave_low(cd_low),
            ab_low.interleave_high(cd_low),
            ab_high.interleave_low(cd_high),
            ab_high.interleave_high(cd_high),
        ])
    }
}

/// x86 packs and unpacks within 128-bit parts, so each operation has one permutation across them.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::ByteOps;
    use crate::vector::avx2::{Avx2, I32x8};
    use crate::vector::avx512::{Avx512, I32x16};

    impl ByteOps for Avx512 {
        #[inline(always)]
        fn pack(self, [a, b, c, d]: [I32x16; 4], zero_points: I32x16, signed: bool) -> I32x16 {
            // SAFETY: the token proves its tier.
            unsafe {
                let low = _mm512_adds_epi16(_mm512_packs_epi32(a.0, b.0), zero_points.0);
                let high = _mm512_adds_epi16(_mm512_packs_epi32(c.0, d.0), zero_points.0);
                let bytes =
                    if signed { _mm512_packs_epi16(low, high) } else { _mm512_packus_epi16(low, high) };
                I32x16(transpose_words(I32x16(bytes)))
            }
        }

        #[inline(always)]
        fn interleave(self, [a, b, c, d]: [I32x16; 4]) -> [I32x16; 4] {
            let a = transpose_words(a);
            let b = transpose_words(b);
            let c = transpose_words(c);
            let d = transpose_words(d);
            // SAFETY: the token proves its tier.
            unsafe {
                let ab_low = _mm512_unpacklo_epi8(a, b);
                let cd_low = _mm512_unpacklo_epi8(c, d);
                let ab_high = _mm512_unpackhi_epi8(a, b);
                let cd_high = _mm512_unpackhi_epi8(c, d);
                [
                    I32x16(_mm512_unpacklo_epi16(ab_low, cd_low)),
                    I32x16(_mm512_unpackhi_epi16(ab_low, cd_low)),
                    I32x16(_mm512_unpacklo_epi16(ab_high, cd_high)),
                    I32x16(_mm512_unpackhi_epi16(ab_high, cd_high)),
                ]
            }
        }

        #[inline(always)]
        fn copy_prefix(self, row: &[u8], to: &mut [u8]) {
            let mut padded = [0u8; 64];
            padded[..row.len()].copy_from_slice(row);
            let from = padded.as_ptr();
            let len = to.len().min(row.len()) as u32;
            let to = to.as_mut_ptr().cast();
            // SAFETY: the token proves its tier, and the mask keeps within the slice.
            unsafe {
                let mask = _bzhi_u64(!0, len);
                match row.len() {
                    ..=16 => _mm_mask_storeu_epi8(to, mask as u16, _mm_loadu_si128(from.cast())),
                    17..=32 => _mm256_mask_storeu_epi8(to, mask as u32, _mm256_loadu_si256(from.cast())),
                    _ => _mm512_mask_storeu_epi8(to, mask, _mm512_loadu_si512(from.cast())),
                }
            }
        }
    }

    /// Transposes a vector as four rows of four words.
    #[inline(always)]
    fn transpose_words(words: I32x16) -> __m512i {
        // SAFETY: the vector proves its tier.
        unsafe {
            _mm512_permutexvar_epi32(
                _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
                words.0,
            )
        }
    }

    impl ByteOps for Avx2 {
        #[inline(always)]
        fn pack(self, [a, b, c, d]: [I32x8; 4], zero_points: I32x8, signed: bool) -> I32x8 {
            // SAFETY: the token proves its tier.
            unsafe {
                let low = _mm256_adds_epi16(_mm256_packs_epi32(a.0, b.0), zero_points.0);
                let high = _mm256_adds_epi16(_mm256_packs_epi32(c.0, d.0), zero_points.0);
                let bytes =
                    if signed { _mm256_packs_epi16(low, high) } else { _mm256_packus_epi16(low, high) };
                I32x8(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)))
            }
        }

        #[inline(always)]
        fn interleave(self, [a, b, c, d]: [I32x8; 4]) -> [I32x8; 4] {
            // SAFETY: the token proves its tier.
            unsafe {
                let order = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
                let a = _mm256_permutevar8x32_epi32(a.0, order);
                let b = _mm256_permutevar8x32_epi32(b.0, order);
                let c = _mm256_permutevar8x32_epi32(c.0, order);
                let d = _mm256_permutevar8x32_epi32(d.0, order);
                let ab_low = _mm256_unpacklo_epi8(a, b);
                let cd_low = _mm256_unpacklo_epi8(c, d);
                let ab_high = _mm256_unpackhi_epi8(a, b);
                let cd_high = _mm256_unpackhi_epi8(c, d);
                [
                    I32x8(_mm256_unpacklo_epi16(ab_low, cd_low)),
                    I32x8(_mm256_unpackhi_epi16(ab_low, cd_low)),
                    I32x8(_mm256_unpacklo_epi16(ab_high, cd_high)),
                    I32x8(_mm256_unpackhi_epi16(ab_high, cd_high)),
                ]
            }
        }
    }
}
