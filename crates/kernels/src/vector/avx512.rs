//! The 512-bit token and vectors: AVX-512 F, BW, DQ and VL.

use std::arch::x86_64::*;

use super::{Floats, Ints, SimdToken, operators};
use crate::Isa;
use crate::isa::Tier;

/// The token for 512-bit vectors.
#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

impl Avx512 {
    #[inline(always)]
    pub fn new(isa: Isa) -> Option<Self> {
        (isa.tier() >= Tier::Avx512).then_some(Self(()))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct F32x16(pub __m512);

#[derive(Clone, Copy)]
pub(crate) struct I32x16(pub __m512i);

operators!(F32x16: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);
operators!(I32x16: Add add _mm512_add_epi32, Sub sub _mm512_sub_epi32, Mul mul _mm512_mullo_epi32);
operators!(I32x16: BitAnd bitand _mm512_and_si512, BitOr bitor _mm512_or_si512, BitXor bitxor _mm512_xor_si512);

/// A mask that is true in the first `count` lanes.
#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count.min(16)) - 1) as __mmask16
}

impl SimdToken for Avx512 {
    const LANES: usize = 16;

    type F32 = F32x16;
    type I32 = I32x16;
    type Mask = __mmask16;

    #[inline(always)]
    fn splat(self, value: f32) -> F32x16 {
        // SAFETY: the token proves its tier.
        unsafe { F32x16(_mm512_set1_ps(value)) }
    }

    #[inline(always)]
    fn splat_i32(self, value: i32) -> I32x16 {
        // SAFETY: the token proves its tier.
        unsafe { I32x16(_mm512_set1_epi32(value)) }
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32x16 {
        // SAFETY: the token proves its tier, and the caller vouches for the memory.
        unsafe { F32x16(_mm512_loadu_ps(from)) }
    }

    #[inline(always)]
    unsafe fn read_f16(self, from: *const u16) -> F32x16 {
        // SAFETY: the token proves its tier, and the caller vouches for the memory.
        unsafe { F32x16(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn read_bf16(self, from: *const u16) -> F32x16 {
        // SAFETY: the token proves its tier, and the caller vouches for the memory.
        unsafe { I32x16(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))) }.shift_left(16).as_f32()
    }

    #[inline(always)]
    fn load_partial(self, from: &[f32]) -> F32x16 {
        // SAFETY: the token proves its tier, and the mask keeps within the slice.
        unsafe { F32x16(_mm512_maskz_loadu_ps(first_lanes(from.len()), from.as_ptr())) }
    }

    #[inline(always)]
    fn first(self, count: usize) -> __mmask16 {
        first_lanes(count)
    }

    #[inline(always)]
    fn load_bytes(self, from: &[u8]) -> I32x16 {
        // SAFETY: the token proves its tier, and the mask keeps within the slice.
        unsafe {
            I32x16(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(from.len()), from.as_ptr().cast())))
        }
    }

    #[inline(always)]
    fn store_byte_quad(self, [a, b, c, d]: [I32x16; 4], flip: u8, to: &mut [u8]) {
        // SAFETY: the token proves its tier.
        let bytes = unsafe {
            let packed = _mm512_packus_epi16(_mm512_packs_epi32(a.0, b.0), _mm512_packs_epi32(c.0, d.0));
            // Packing works within each 128 bits, which leaves groups of four bytes out of order.
            let ordered = _mm512_permutexvar_epi32(
                _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
                packed,
            );
            _mm512_xor_si512(ordered, _mm512_set1_epi8(flip as i8))
        };
        to[..64].copy_from_slice(bytemuck::bytes_of(&bytes));
    }

    #[inline(always)]
    fn look_up(self, table: &[f32; 16], indices: I32x16) -> F32x16 {
        // SAFETY: the token proves AVX-512.
        F32x16(unsafe { _mm512_permutexvar_ps(indices.0, self.load(table).0) })
    }

    #[inline(always)]
    fn mask_bits(self, mask: __mmask16) -> u32 {
        mask.into()
    }

    #[inline(always)]
    fn sum_each(self, square: &[F32x16]) -> F32x16 {
        // SAFETY: the token proves its tier.
        unsafe {
            let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
            // Each round adds neighbouring lanes, which makes one vector of two.
            let mut sums = [square[0]; 16];
            sums.copy_from_slice(square);
            for count in [8, 4, 2, 1] {
                for index in 0..count {
                    let (a, b) = (sums[2 * index].0, sums[2 * index + 1].0);
                    sums[index].0 =
                        _mm512_add_ps(_mm512_permutex2var_ps(a, even, b), _mm512_permutex2var_ps(a, odd, b));
                }
            }
            sums[0]
        }
    }

    #[inline(always)]
    fn transpose(self, square: &mut [F32x16]) {
        // SAFETY: the token proves its tier.
        unsafe {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            // An element's position has four bits for its row, then four for its column. Interleaving the upper
            // rows with the lower ones rotates those eight bits by one, so four rounds swap row and column.
            for _ in 0..4 {
                let mut before = [square[0]; 16];
                before.copy_from_slice(square);
                for row in 0..8 {
                    square[2 * row].0 = _mm512_permutex2var_ps(before[row].0, low, before[row + 8].0);
                    square[2 * row + 1].0 = _mm512_permutex2var_ps(before[row].0, high, before[row + 8].0);
                }
            }
        }
    }
}

impl Floats<Avx512> for F32x16 {
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        // The instruction gives its second operand if either is NaN.
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm512_max_ps(bound.0, self.0)) }
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm512_min_ps(bound.0, self.0)) }
    }

    #[inline(always)]
    fn round_to_i32(self) -> I32x16 {
        // SAFETY: the vector proves its tier.
        unsafe { I32x16(_mm512_cvtps_epi32(self.0)) }
    }

    #[inline(always)]
    fn to_bits(self) -> I32x16 {
        // SAFETY: the vector proves its tier.
        unsafe { I32x16(_mm512_castps_si512(self.0)) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the vector proves its tier, and the caller vouches for the memory.
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn write_past_cache(self, to: *mut f32) {
        // SAFETY: the vector proves its tier, and the caller vouches for the memory and the fence.
        unsafe { _mm512_stream_ps(to, self.0) }
    }

    #[inline(always)]
    fn less_than(self, other: Self) -> __mmask16 {
        // SAFETY: the vector proves its tier.
        unsafe { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0) }
    }

    #[inline(always)]
    fn equals(self, other: Self) -> __mmask16 {
        // SAFETY: the vector proves its tier.
        unsafe { _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0) }
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm512_sqrt_ps(self.0)) }
    }

    #[inline(always)]
    fn across(mut self, combine: impl Fn(Self, Self) -> Self) -> Self {
        // Each shuffle swaps neighbouring groups of lanes: first the two halves, and last single lanes.
        // SAFETY: the vector proves its tier.
        unsafe {
            self = combine(self, Self(_mm512_shuffle_f32x4::<0x4e>(self.0, self.0)));
            self = combine(self, Self(_mm512_shuffle_f32x4::<0xb1>(self.0, self.0)));
            self = combine(self, Self(_mm512_permute_ps::<0x4e>(self.0)));
            self = combine(self, Self(_mm512_permute_ps::<0xb1>(self.0)));
            self
        }
    }

    #[inline(always)]
    fn first_lane(self) -> f32 {
        // SAFETY: the vector proves its tier.
        unsafe { _mm512_cvtss_f32(self.0) }
    }

    #[inline(always)]
    fn select(mask: __mmask16, if_true: Self, if_false: Self) -> Self {
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm512_mask_blend_ps(mask, if_false.0, if_true.0)) }
    }

    #[inline(always)]
    fn store_partial(self, to: &mut [f32]) {
        // SAFETY: the vector proves its tier, and the mask keeps within the slice.
        unsafe { _mm512_mask_storeu_ps(to.as_mut_ptr(), first_lanes(to.len()), self.0) }
    }
}

impl Ints<Avx512> for I32x16 {
    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm512_sllv_epi32(self.0, _mm512_set1_epi32(bits as i32))) }
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        // SAFETY: the vector proves its tier.
        unsafe { Self(_mm512_srav_epi32(self.0, _mm512_set1_epi32(bits as i32))) }
    }

    #[inline(always)]
    fn to_f32(self) -> F32x16 {
        // SAFETY: the vector proves its tier.
        unsafe { F32x16(_mm512_cvtepi32_ps(self.0)) }
    }

    #[inline(always)]
    fn as_f32(self) -> F32x16 {
        // SAFETY: the vector proves its tier.
        unsafe { F32x16(_mm512_castsi512_ps(self.0)) }
    }
}
