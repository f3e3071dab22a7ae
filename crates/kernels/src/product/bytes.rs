//! Between vectors of sums and vectors of bytes, four at a time.

#![allow(unsafe_code, reason = "intrinsics are unsafe to call; a token proves that the CPU has them")]

use bytemuck::cast;
use wide::{i16x8, i32x4, i32x8, u8x16, u16x8};

use crate::vector::baseline::Baseline;
use crate::vector::{Floats, Ints, Simd};

/// Byte operations. A vector of bytes is held as a vector of words.
pub(super) trait Bytes: Simd {
    /// Saturates to 16 bits, adds the pairs in `offset`, saturates to `u8` and bounds by the bytes in `limits`.
    fn pack(self, words: [Self::I32; 4], offset: Self::I32, limits: [Self::I32; 2]) -> Self::I32;

    /// For each position, a word of the four rows' bytes there.
    fn interleave(self, rows: [Self::I32; 4]) -> [Self::I32; 4];

    /// Stores the first bytes of a vector, as many as `to` has room for.
    #[inline(always)]
    fn store_first(self, bytes: Self::I32, to: &mut [u8]) {
        to.iter_mut().zip(spill::<Self>(bytes).as_flattened()).for_each(|(to, byte)| *to = *byte);
    }
}

/// A vector's bytes, from which copies of a constant length become plain stores.
#[inline(always)]
pub(super) fn spill<S: Simd>(bytes: S::I32) -> [[u8; 4]; 16] {
    let mut words = [0.0; 16];
    bytes.as_f32().store(&mut words);
    cast(words)
}

/// The stored values of an 8-bit tensor.
#[derive(Clone, Copy, Debug)]
pub struct ByteRange {
    /// The one that stands for zero.
    pub zero_point: i32,
    /// The least and the greatest, both of them `i8` or both `u8`.
    pub bounds: [i32; 2],
}

/// A [`ByteRange`], in registers.
#[derive(Clone, Copy)]
pub(super) struct Packer<S: Simd> {
    s: S,
    offset: S::I32,
    limits: [S::I32; 2],
    flip: S::I32,
}

/// A [`ByteRange`] as words to broadcast: signed bytes are saturated as unsigned ones, then flipped.
#[derive(Clone, Copy)]
pub(super) struct Packing([i32; 4]);

impl From<ByteRange> for Packing {
    fn from(ByteRange { zero_point, bounds: [min, max] }: ByteRange) -> Self {
        let shift = if min < 0 { 128 } else { 0 };
        let bytes = |value: i32| i32::from_ne_bytes([value as u8; 4]);
        Self([cast([(zero_point + shift) as i16; 2]), bytes(min + shift), bytes(max + shift), bytes(shift)])
    }
}

impl<S: Bytes> Packer<S> {
    #[inline(always)]
    pub fn new(s: S, &Packing([offset, min, max, flip]): &Packing) -> Self {
        Self {
            s,
            offset: s.splat_i32(offset),
            limits: [s.splat_i32(min), s.splat_i32(max)],
            flip: s.splat_i32(flip),
        }
    }

    /// Rounds up to four vectors of finite steps half to even, offsets and saturates them.
    #[inline(always)]
    pub fn pack(self, steps: &[S::F32]) -> S::I32 {
        let mut words = [self.offset; 4];
        for (word, steps) in words.iter_mut().zip(steps) {
            // x86 converts anything too large to the least integer.
            let steps =
                if cfg!(target_arch = "aarch64") { *steps } else { steps.at_most(self.s.splat(32767.0)) };
            *word = steps.round_to_i32();
        }
        self.s.pack(words, self.offset, self.limits) ^ self.flip
    }
}

impl Bytes for Baseline {
    #[inline(always)]
    fn pack(self, [a, b, c, d]: [i32x4; 4], offset: i32x4, [min, max]: [i32x4; 2]) -> i32x4 {
        let low = i16x8::from_i32x8_saturate(cast::<_, i32x8>([a, b])).saturating_add(cast(offset));
        let high = i16x8::from_i32x8_saturate(cast::<_, i32x8>([c, d])).saturating_add(cast(offset));
        cast(u8x16::narrow_i16x8(low, high).max(cast(min)).min(cast(max)))
    }

    #[inline(always)]
    fn interleave(self, rows: [i32x4; 4]) -> [i32x4; 4] {
        let [a, b, c, d]: [u8x16; 4] = cast(rows);
        let [ab_low, ab_high, cd_low, cd_high]: [u16x8; 4] =
            cast([a.unpack_lo(b), a.unpack_hi(b), c.unpack_lo(d), c.unpack_hi(d)]);
        cast([
            ab_low.unpack_lo(cd_low),
            ab_low.unpack_hi(cd_low),
            ab_high.unpack_lo(cd_high),
            ab_high.unpack_hi(cd_high),
        ])
    }
}

/// x86 packs and unpacks within 128-bit parts, so each operation has one permutation across them.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::Bytes;
    use crate::vector::avx2::{Avx2, I32x8};
    use crate::vector::avx512::{Avx512, I32x16};

    impl Bytes for Avx512 {
        #[inline(always)]
        fn pack(self, [a, b, c, d]: [I32x16; 4], offset: I32x16, [min, max]: [I32x16; 2]) -> I32x16 {
            // SAFETY: the token proves its tier.
            unsafe {
                let low = _mm512_adds_epi16(_mm512_packs_epi32(a.0, b.0), offset.0);
                let high = _mm512_adds_epi16(_mm512_packs_epi32(c.0, d.0), offset.0);
                let bytes = _mm512_min_epu8(_mm512_max_epu8(_mm512_packus_epi16(low, high), min.0), max.0);
                I32x16(across(I32x16(bytes)))
            }
        }

        #[inline(always)]
        fn interleave(self, [a, b, c, d]: [I32x16; 4]) -> [I32x16; 4] {
            let (a, b, c, d) = (across(a), across(b), across(c), across(d));
            // SAFETY: the token proves its tier.
            unsafe {
                let (ab_low, cd_low) = (_mm512_unpacklo_epi8(a, b), _mm512_unpacklo_epi8(c, d));
                let (ab_high, cd_high) = (_mm512_unpackhi_epi8(a, b), _mm512_unpackhi_epi8(c, d));
                [
                    I32x16(_mm512_unpacklo_epi16(ab_low, cd_low)),
                    I32x16(_mm512_unpackhi_epi16(ab_low, cd_low)),
                    I32x16(_mm512_unpacklo_epi16(ab_high, cd_high)),
                    I32x16(_mm512_unpackhi_epi16(ab_high, cd_high)),
                ]
            }
        }

        #[inline(always)]
        fn store_first(self, bytes: I32x16, to: &mut [u8]) {
            // SAFETY: the token proves its tier, and the mask keeps within the slice.
            unsafe {
                _mm512_mask_storeu_epi8(
                    to.as_mut_ptr().cast(),
                    _bzhi_u64(!0, to.len().min(64) as u32),
                    bytes.0,
                )
            }
        }
    }

    /// Transposes a vector as four rows of four words.
    #[inline(always)]
    fn across(words: I32x16) -> __m512i {
        // SAFETY: the vector proves its tier.
        unsafe {
            _mm512_permutexvar_epi32(
                _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
                words.0,
            )
        }
    }

    impl Bytes for Avx2 {
        #[inline(always)]
        fn pack(self, [a, b, c, d]: [I32x8; 4], offset: I32x8, [min, max]: [I32x8; 2]) -> I32x8 {
            // SAFETY: the token proves its tier.
            unsafe {
                let low = _mm256_adds_epi16(_mm256_packs_epi32(a.0, b.0), offset.0);
                let high = _mm256_adds_epi16(_mm256_packs_epi32(c.0, d.0), offset.0);
                let bytes = _mm256_min_epu8(_mm256_max_epu8(_mm256_packus_epi16(low, high), min.0), max.0);
                I32x8(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)))
            }
        }

        #[inline(always)]
        fn interleave(self, [a, b, c, d]: [I32x8; 4]) -> [I32x8; 4] {
            // SAFETY: the token proves its tier.
            unsafe {
                let order = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
                let (a, b) =
                    (_mm256_permutevar8x32_epi32(a.0, order), _mm256_permutevar8x32_epi32(b.0, order));
                let (c, d) =
                    (_mm256_permutevar8x32_epi32(c.0, order), _mm256_permutevar8x32_epi32(d.0, order));
                let (ab_low, cd_low) = (_mm256_unpacklo_epi8(a, b), _mm256_unpacklo_epi8(c, d));
                let (ab_high, cd_high) = (_mm256_unpackhi_epi8(a, b), _mm256_unpackhi_epi8(c, d));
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
