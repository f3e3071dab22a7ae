//! Between vectors of sums and vectors of bytes, four at a time.

#![allow(unsafe_code, reason = "intrinsics are unsafe to call; a token proves that the CPU has them")]

use bytemuck::cast;
use wide::{i8x16, i16x8, i32x4, i32x8, u8x16, u16x8};

use crate::vector::baseline::Baseline;
use crate::vector::{Floats, Ints, Simd};

/// Byte operations. A vector of bytes is held as a vector of words.
pub(super) trait Bytes: Simd {
    /// Saturates to 16 bits, adds the pairs in `offset`, and saturates to `i8` or `u8`.
    fn pack(self, words: [Self::I32; 4], offset: Self::I32, signed: bool) -> Self::I32;

    /// For each position, a word of the four rows' bytes there.
    fn interleave(self, rows: [Self::I32; 4]) -> [Self::I32; 4];

    /// Fills `to` from the start of `part`, which is longer, and one to four quarters of a vector.
    #[inline(always)]
    fn copy_prefix(self, part: &[u8], to: &mut [u8]) {
        // In pieces of constant sizes, since a call would cost the tile its registers.
        for piece in [16, 8, 4, 2, 1] {
            if piece < part.len() && to.len() & piece != 0 {
                let at = to.len() & !(2 * piece - 1);
                to[at..at + piece].copy_from_slice(&part[at..at + piece]);
            }
        }
    }
}

/// A vector's bytes, from which copies of a constant length become plain stores.
#[inline(always)]
fn spill<S: Simd>(bytes: S::F32) -> [[u8; 4]; 16] {
    let mut words = [0.0; 16];
    bytes.store(&mut words);
    cast(words)
}

/// Stores the first `len` bytes of each of `count` rows, which take `VECTORS` quarters of a vector. They lie in
/// `packed` as [`Packing::pack`] leaves them.
///
/// # Safety
/// That many bytes must be writable at that many places, `stride` apart.
#[inline(always)]
pub(super) unsafe fn store_rows<S: Bytes, const ROWS: usize, const VECTORS: usize>(
    s: S,
    packed: &[[S::F32; VECTORS]; ROWS],
    (to, stride): (*mut u8, usize),
    [count, len]: [usize; 2],
) {
    let (together, width) = (4 / VECTORS, VECTORS * S::LANES);
    macro_rules! each_row {
        (|$part:ident, $to:ident| $store:expr) => {
            for row in 0..ROWS {
                if row < count {
                    let bytes = spill::<S>(packed[row / together * together][0]);
                    let $part = &bytes.as_flattened()[row % together * width..][..width];
                    // SAFETY: the caller vouches for the memory.
                    let $to = unsafe { std::slice::from_raw_parts_mut(to.add(row * stride), len.min(width)) };
                    $store;
                }
            }
        };
    }
    if len >= width {
        each_row!(|part, to| to.copy_from_slice(part))
    } else {
        each_row!(|part, to| s.copy_prefix(part, to))
    }
}

/// The stored values of an 8-bit tensor.
#[derive(Clone, Copy, Debug)]
pub struct ByteRange {
    /// The one that stands for zero.
    pub zero_point: i32,
    /// The least and the greatest, both of them `i8` or both `u8`.
    pub bounds: [i32; 2],
}

/// A [`ByteRange`], ready for use.
#[derive(Clone, Copy)]
pub(super) struct Packing {
    /// The zero point, twice.
    offset: i32,
    signed: bool,
    /// As steps from the zero point. There is no least if saturating to the type is enough.
    least: Option<f32>,
    greatest: f32,
}

impl From<ByteRange> for Packing {
    fn from(ByteRange { zero_point, bounds: [min, max] }: ByteRange) -> Self {
        let (offset, steps) = (cast([zero_point as i16; 2]), |bound: i32| (bound - zero_point) as f32);
        Self {
            offset,
            signed: min < 0,
            least: (min != 0 && min != -128).then(|| steps(min)),
            greatest: steps(max),
        }
    }
}

impl Packing {
    /// Rounds finite steps half to even, offsets and saturates them. Each run of up to four vectors that
    /// go `together` becomes one vector of bytes, in the place of its first.
    #[inline(always)]
    pub fn pack<S: Bytes>(&self, s: S, steps: &mut [S::F32], together: usize) {
        if let Some(least) = self.least {
            for steps in steps.iter_mut() {
                *steps = steps.at_least(s.splat(least));
            }
        }
        if self.signed {
            self.pack_as(s, steps, together, true)
        } else {
            self.pack_as(s, steps, together, false)
        }
    }

    #[inline(always)]
    fn pack_as<S: Bytes>(&self, s: S, steps: &mut [S::F32], together: usize, signed: bool) {
        let (offset, greatest) = (s.splat_i32(self.offset), s.splat(self.greatest));
        for first in 0..steps.len().div_ceil(together) {
            let mut words = [offset; 4];
            for (index, word) in words.iter_mut().enumerate() {
                if index < together && first * together + index < steps.len() {
                    *word = steps[first * together + index].at_most(greatest).round_to_i32();
                }
            }
            steps[first * together] = s.pack(words, offset, signed).as_f32();
        }
    }
}

impl Bytes for Baseline {
    #[inline(always)]
    fn pack(self, [a, b, c, d]: [i32x4; 4], offset: i32x4, signed: bool) -> i32x4 {
        let low = i16x8::from_i32x8_saturate(cast::<_, i32x8>([a, b])).saturating_add(cast(offset));
        let high = i16x8::from_i32x8_saturate(cast::<_, i32x8>([c, d])).saturating_add(cast(offset));
        if signed {
            cast(i8x16::from_i16x16_saturate(cast([low, high])))
        } else {
            cast(u8x16::narrow_i16x8(low, high))
        }
    }

    #[inline(always)]
    fn interleave(self, rows: [i32x4; 4]) -> [i32x4; 4] {
        let [a, b, c, d]: [u8x16; 4] = cast(rows);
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

    use super::Bytes;
    use crate::vector::avx2::{Avx2, I32x8};
    use crate::vector::avx512::{Avx512, I32x16};

    impl Bytes for Avx512 {
        #[inline(always)]
        fn pack(self, [a, b, c, d]: [I32x16; 4], offset: I32x16, signed: bool) -> I32x16 {
            // SAFETY: the token proves its tier.
            unsafe {
                let low = _mm512_adds_epi16(_mm512_packs_epi32(a.0, b.0), offset.0);
                let high = _mm512_adds_epi16(_mm512_packs_epi32(c.0, d.0), offset.0);
                let bytes =
                    if signed { _mm512_packs_epi16(low, high) } else { _mm512_packus_epi16(low, high) };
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
        fn copy_prefix(self, part: &[u8], to: &mut [u8]) {
            let mut padded = [0u8; 64];
            padded[..part.len()].copy_from_slice(part);
            let (from, len, to) = (padded.as_ptr(), to.len().min(part.len()) as u32, to.as_mut_ptr().cast());
            // SAFETY: the token proves its tier, and the mask keeps within the slice.
            unsafe {
                let mask = _bzhi_u64(!0, len);
                match part.len() {
                    ..=16 => _mm_mask_storeu_epi8(to, mask as u16, _mm_loadu_si128(from.cast())),
                    17..=32 => _mm256_mask_storeu_epi8(to, mask as u32, _mm256_loadu_si256(from.cast())),
                    _ => _mm512_mask_storeu_epi8(to, mask, _mm512_loadu_si512(from.cast())),
                }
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
        fn pack(self, [a, b, c, d]: [I32x8; 4], offset: I32x8, signed: bool) -> I32x8 {
            // SAFETY: the token proves its tier.
            unsafe {
                let low = _mm256_adds_epi16(_mm256_packs_epi32(a.0, b.0), offset.0);
                let high = _mm256_adds_epi16(_mm256_packs_epi32(c.0, d.0), offset.0);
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
