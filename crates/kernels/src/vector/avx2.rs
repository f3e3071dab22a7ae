//! The 256-bit token and vectors: AVX2 with FMA.

use std::arch::x86_64::*;

use super::{Floats, Ints, SimdToken, operators};
use crate::Isa;
use crate::isa::Tier;

/// The token for 256-bit vectors.
#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    #[inline(always)]
    pub fn new(isa: Isa) -> Option<Self> {
        (isa.tier() >= Tier::Avx2).then_some(Self(()))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct F32x8(pub __m256);

#[derive(Clone, Copy)]
pub(crate) struct I32x8(pub __m256i);

operators!(F32x8: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);
operators!(I32x8: Add add _mm256_add_epi32, Sub sub _mm256_sub_epi32, Mul mul _mm256_mullo_epi32);
operators!(I32x8: BitAnd bitand _mm256_and_si256, BitOr bitor _mm256_or_si256, BitXor bitxor _mm256_xor_si256);

/// A mask that is true in the first `count` lanes.
#[inline(always)]
fn first_lanes(count: usize) -> __m256i {
    /// A window of eight slides over this.
    const EDGE: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&EDGE[8 - count.min(8)..][..8]))
}

impl SimdToken for Avx2 {
    const LANES: usize = 8;

    type F32 = F32x8;
    type I32 = I32x8;
    type Mask = __m256;

    #[inline(always)]
    fn splat(self, value: f32) -> F32x8 {
        // SAFETY: the token proves its tier.
        unsafe { F32x8(_mm256_set1_ps(value)) }
    }

    #[inline(always)]
    fn splat_i32(self, value: i32) -> I32x8 {
        // SAFETY: the token proves its tier.
        unsafe { I32x8(_mm256_set1_epi32(value)) }
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32x8 {
        // SAFETY: the token proves its tier, and the caller vouches for the memory.
        unsafe { F32x8(_mm256_loadu_ps(from)) }
    }

    #[inline(always)]
    unsafe fn read_f16(self, from: *const u16) -> F32x8 {
        // SAFETY: the token proves its tier, and the caller vouches for the memory.
        unsafe { F32x8(_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn read_bf16(self, from: *const u16) -> F32x8 {
        // SAFETY: the token proves its tier, and the caller vouches for the memory.
        unsafe { I32x8(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))) }.shift_left(16).as_f32()
    }

    #[inline(always)]
    fn load_partial(self, from: &[f32]) -> F32x8 {
        // SAFETY: the token proves its tier, and the mask keeps within the slice.
        unsafe { F32x8(_mm256_maskload_ps(from.as_ptr(), first_lanes(from.len()))) }
    }

    #[inline(always)]
    fn first(self, count: usize) -> __m256 {
        bytemuck::cast(first_lanes(count))
    }

    #[inline(always)]
    fn load_bytes(self, from: &[u8]) -> I32x8 {
        let bytes = match from.first_chunk() {
            Some(&all) => i64::from_le_bytes(all),
            None => from.iter().rfold(0, |bytes, &byte| bytes << 8 | i64::from(byte)),
        };
        // SAFETY: the token proves its tier.
        unsafe { I32x8(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes))) }
    }

    #[inline(always)]
    fn store_byte_quad(self, [a, b, c, d]: [I32x8; 4], flip: u8, to: &mut [u8]) {
        // SAFETY: the token proves its tier.
        let bytes = unsafe {
            let packed = _mm256_packus_epi16(_mm256_packs_epi32(a.0, b.0), _mm256_packs_epi32(c.0, d.0));
            // Packing works within each 128 bits, which leaves groups of four bytes out of order.
            let ordered = _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
            _mm256_xor_si256(ordered, _mm256_set1_epi8(flip as i8))
        };
        to[..32].copy_from_slice(bytemuck::bytes_of(&bytes));
    }

    #[inline(always)]
    fn look_up(self, table: &[f32; 16], indices: I32x8) -> F32x8 {
        // SAFETY: the token proves AVX2.
        unsafe {
            let low = _mm256_permutevar8x32_ps(self.load(table).0, indices.0);
            let high = _mm256_permutevar8x32_ps(self.load(&table[8..]).0, indices.0);
            // The fourth bit chooses between those, from the place of the sign.
            F32x8(_mm256_blendv_ps(low, high, indices.shift_left(28).as_f32().0))
        }
    }

    #[inline(always)]
    fn mask_bits(self, mask: __m256) -> u32 {
        // SAFETY: the token proves its tier.
        unsafe { _mm256_movemask_ps(mask) as u32 }
    }

    #[inline(always)]
    fn sum_each(self, square: &[F32x8]) -> F32x8 {
        // SAFETY: the token proves its tier.
        unsafe {
            // Each half of a quad holds four sums, of that half of four vectors.
            let mut quads = [square[0].0; 2];
            for (quad, four) in quads.iter_mut().zip(square[..8].chunks_exact(4)) {
                *quad = _mm256_hadd_ps(
                    _mm256_hadd_ps(four[0].0, four[1].0),
                    _mm256_hadd_ps(four[2].0, four[3].0),
                );
            }
            let [a, b] = quads;
            F32x8(_mm256_add_ps(_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b)))
        }
    }

    #[inline(always)]
    fn transpose(self, square: &mut [F32x8]) {
        // SAFETY: the token proves its tier.
        unsafe {
            // Transposes the four 4x4 quarters in place, and then swaps the two off the diagonal.
            let mut quads = [square[0].0; 8];
            for half in [0, 4] {
                let [a, b, c, d] =
                    [square[half].0, square[half + 1].0, square[half + 2].0, square[half + 3].0];
                let (low_ac, low_bd) = (_mm256_unpacklo_ps(a, c), _mm256_unpacklo_ps(b, d));
                let (high_ac, high_bd) = (_mm256_unpackhi_ps(a, c), _mm256_unpackhi_ps(b, d));
                quads[half] = _mm256_unpacklo_ps(low_ac, low_bd);
                quads[half + 1] = _mm256_unpackhi_ps(low_ac, low_bd);
                quads[half + 2] = _mm256_unpacklo_ps(high_ac, high_bd);
                quads[half + 3] = _mm256_unpackhi_ps(high_ac, high_bd);
            }
            for row in 0..4 {
                square[row].0 = _mm256_permute2f128_ps::<0x20>(quads[row], quads[row + 4]);
                square[row + 4].0 = _mm256_permute2f128_ps::<0x31>(quads[row], quads[row + 4]);
            }
        }
    }
}

impl Floats<Avx2> for F32x8 {
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        // The instruction gives its second operand if either is NaN.
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm256_max_ps(bound.0, self.0)) }
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm256_min_ps(bound.0, self.0)) }
    }

    #[inline(always)]
    fn round_to_i32(self) -> I32x8 {
        // SAFETY: the vector proves its tier.
        unsafe { I32x8(_mm256_cvtps_epi32(self.0)) }
    }

    #[inline(always)]
    fn to_bits(self) -> I32x8 {
        // SAFETY: the vector proves its tier.
        unsafe { I32x8(_mm256_castps_si256(self.0)) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the vector proves its tier, and the caller vouches for the memory.
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn write_past_cache(self, to: *mut f32) {
        // SAFETY: the vector proves its tier, and the caller vouches for the memory and the fence.
        unsafe { _mm256_stream_ps(to, self.0) }
    }

    #[inline(always)]
    fn less_than(self, other: Self) -> __m256 {
        // SAFETY: the vector proves its tier.
        unsafe { _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0) }
    }

    #[inline(always)]
    fn equals(self, other: Self) -> __m256 {
        // SAFETY: the vector proves its tier.
        unsafe { _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0) }
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm256_sqrt_ps(self.0)) }
    }

    #[inline(always)]
    fn across(mut self, combine: impl Fn(Self, Self) -> Self) -> Self {
        // Each shuffle swaps neighbouring groups of lanes: first the two halves, and last single lanes.
        // SAFETY: the vector proves its tier.
        unsafe {
            self = combine(self, Self(_mm256_permute2f128_ps::<1>(self.0, self.0)));
            self = combine(self, Self(_mm256_permute_ps::<0x4e>(self.0)));
            self = combine(self, Self(_mm256_permute_ps::<0xb1>(self.0)));
            self
        }
    }

    #[inline(always)]
    fn first_lane(self) -> f32 {
        // SAFETY: the vector proves its tier.
        unsafe { _mm256_cvtss_f32(self.0) }
    }

    #[inline(always)]
    fn select(mask: __m256, if_true: Self, if_false: Self) -> Self {
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm256_blendv_ps(if_false.0, if_true.0, mask)) }
    }

    #[inline(always)]
    fn store_partial(self, to: &mut [f32]) {
        if to.len() >= 8 {
            return self.store(to);
        }
        // A masked store takes some twenty cycles on AMD's cores before Zen 4, so this stores 4, 2 and 1 lanes.
        let len = to.len();
        let mut to = to.as_mut_ptr();
        // SAFETY: the vector proves its tier, and the pieces add up to the slice.
        unsafe {
            let mut rest = _mm256_castps256_ps128(self.0);
            if len & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(self.0));
            }
            if len & 2 != 0 {
                _mm_storel_epi64(to.cast(), _mm_castps_si128(rest));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if len & 1 != 0 {
                to.write_unaligned(_mm_cvtss_f32(rest));
            }
        }
    }
}

impl Ints<Avx2> for I32x8 {
    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm256_sllv_epi32(self.0, _mm256_set1_epi32(bits as i32))) }
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm256_srav_epi32(self.0, _mm256_set1_epi32(bits as i32))) }
    }

    #[inline(always)]
    fn to_f32(self) -> F32x8 {
        // SAFETY: the vector proves its tier.
        unsafe { F32x8(_mm256_cvtepi32_ps(self.0)) }
    }

    #[inline(always)]
    fn as_f32(self) -> F32x8 {
        // SAFETY: the vector proves its tier.
        unsafe { F32x8(_mm256_castsi256_ps(self.0)) }
    }
}
