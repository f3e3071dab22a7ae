//! The 128-bit token and vectors, through `wide`: NEON on aarch64, SSE2 on x86-64, and portable code elsewhere.

use bytemuck::cast;
use wide::{f32x4, i16x8, i32x4, u8x16};

#[cfg(target_arch = "aarch64")]
use super::Addend;
use super::{Floats, Ints, SimdToken};
use crate::Isa;

/// The token for 128-bit vectors.
#[derive(Clone, Copy)]
pub(crate) struct Baseline;

impl Baseline {
    /// Every tier has these vectors.
    #[inline(always)]
    pub fn new(_: Isa) -> Self {
        Self
    }
}

impl SimdToken for Baseline {
    const LANES: usize = 4;
    const FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));
    const UNROLLS: bool = cfg!(target_arch = "aarch64");

    type F32 = f32x4;
    type I32 = i32x4;
    type Mask = f32x4;

    #[inline(always)]
    fn splat(self, value: f32) -> f32x4 {
        f32x4::splat(value)
    }

    #[inline(always)]
    fn splat_i32(self, value: i32) -> i32x4 {
        i32x4::splat(value)
    }

    // NEON's multiply-add overwrites its addend, so a constant in a register would first have to be copied. That
    // takes a turn of a vector pipe, as much as the multiply-add itself, while the load pipes are idle.
    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    fn addend(self, constant: &'static Addend) -> f32x4 {
        let vector = std::ptr::from_ref(constant).cast::<std::arch::aarch64::float32x4_t>();
        // SAFETY: an `Addend` is an aligned vector. The read is volatile so that it stays in its loop.
        cast(unsafe { vector.read_volatile() })
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> f32x4 {
        // SAFETY: the caller vouches for the memory.
        unsafe { from.cast::<f32x4>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn read_f16(self, from: *const u16) -> f32x4 {
        // SAFETY: the caller vouches for the memory.
        let halves = unsafe { from.cast::<[u16; 4]>().read_unaligned() };
        #[cfg(target_arch = "aarch64")]
        return cast(crate::convert::widen_four(cast(halves)));
        #[cfg(not(target_arch = "aarch64"))]
        {
            const LEAST_NORMAL: f32 = 1.0 / (1 << 14) as f32;
            let bits: i32x4 = cast(i16x8::ZERO.interleave_low(cast([halves, [0; 4]])));
            let sign = bits & i32x4::splat(i32::MIN);
            // This moves the fraction into place, and adds the difference between the two types' exponent biases.
            let if_normal: f32x4 = cast(((bits ^ sign) >> 3) + i32x4::splat((127 - 15) << 23));
            // A subnormal number lacks the leading one. This takes it out again, and is the lesser only for those.
            let if_subnormal = if_normal + if_normal - f32x4::splat(LEAST_NORMAL);
            if_normal.fast_min(if_subnormal) | cast::<_, f32x4>(sign)
        }
    }

    #[inline(always)]
    unsafe fn read_bf16(self, from: *const u16) -> f32x4 {
        // SAFETY: the caller vouches for the memory.
        let halves = unsafe { from.cast::<u64>().read_unaligned() };
        // Each becomes the upper half of a word, in one instruction. Plain shifts would compile to scalar code.
        #[cfg(target_arch = "aarch64")]
        // SAFETY: every aarch64 CPU has NEON.
        return cast(unsafe { std::arch::aarch64::vshll_n_u16::<16>(cast(halves)) });
        #[cfg(not(target_arch = "aarch64"))]
        cast(i16x8::ZERO.interleave_low(cast([halves, 0])))
    }

    #[inline(always)]
    fn load_partial(self, from: &[f32]) -> f32x4 {
        f32x4::from(padded(from))
    }

    #[inline(always)]
    fn load_bytes(self, from: &[u8]) -> i32x4 {
        let [a, b, c, d] = padded(from);
        i32x4::from([a.into(), b.into(), c.into(), d.into()])
    }

    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    fn load_byte_quad(self, from: &[u8], flip: u8) -> [i32x4; 4] {
        use std::arch::aarch64::*;
        // SAFETY: NEON is part of the target.
        unsafe {
            let bytes = veorq_u8(bytemuck::pod_read_unaligned(&from[..16]), vdupq_n_u8(flip));
            let (low, high) = (vmovl_u8(vget_low_u8(bytes)), vmovl_high_u8(bytes));
            let widened = |half| [vmovl_u16(vget_low_u16(half)), vmovl_high_u16(half)];
            cast([widened(low), widened(high)])
        }
    }

    #[cfg(not(target_arch = "aarch64"))]
    #[inline(always)]
    fn load_byte_quad(self, from: &[u8], flip: u8) -> [i32x4; 4] {
        let bytes = bytemuck::pod_read_unaligned::<u8x16>(&from[..16]) ^ u8x16::splat(flip);
        let [low, high] = [i16x8::from_u8x16_low(bytes), i16x8::from_u8x16_high(bytes)];
        // Interleaving with zeros widens 16 bits to 32.
        let zero = i16x8::splat(0);
        cast([
            low.interleave_low(zero),
            low.interleave_high(zero),
            high.interleave_low(zero),
            high.interleave_high(zero),
        ])
    }

    #[inline(always)]
    fn store_byte_quad(self, [a, b, c, d]: [i32x4; 4], flip: u8, to: &mut [u8]) {
        let [low, high] =
            [i16x8::from_i32x8_saturate(cast([a, b])), i16x8::from_i32x8_saturate(cast([c, d]))];
        to[..16].copy_from_slice(&(u8x16::narrow_i16x8(low, high) ^ u8x16::splat(flip)).to_array());
    }

    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    fn look_up(self, table: &[f32; 16], indices: i32x4) -> f32x4 {
        use std::arch::aarch64::*;
        // The instruction looks up bytes, so each index becomes those of its entry's four.
        let bytes = (indices & i32x4::splat(15)) * i32x4::splat(0x0404_0404) + i32x4::splat(0x0302_0100);
        // SAFETY: NEON is part of the target.
        cast(unsafe { vqtbl4q_u8(cast(*table), cast(bytes)) })
    }

    #[cfg(not(target_arch = "aarch64"))]
    #[inline(always)]
    fn look_up(self, table: &[f32; 16], indices: i32x4) -> f32x4 {
        f32x4::from(indices.to_array().map(|index| table[index as usize % 16]))
    }

    #[inline(always)]
    fn sixteen_bytes(self, &[a, b, c, d]: &[i32x4; 4]) -> [i8; 16] {
        let halves = [i16x8::from_i32x8_saturate(cast([a, b])), i16x8::from_i32x8_saturate(cast([c, d]))];
        wide::i8x16::from_i16x16_saturate(cast(halves)).to_array()
    }

    #[inline(always)]
    fn mask_bits(self, mask: f32x4) -> u32 {
        mask.to_bitmask()
    }

    #[inline(always)]
    fn any(self, mask: f32x4) -> bool {
        mask.any()
    }

    #[inline(always)]
    fn sum_each(self, square: &[f32x4]) -> f32x4 {
        let [a, b, c, d] = f32x4::transpose([square[0], square[1], square[2], square[3]]);
        (a + b) + (c + d)
    }

    #[inline(always)]
    fn transpose(self, square: &mut [f32x4]) {
        let transposed = f32x4::transpose([square[0], square[1], square[2], square[3]]);
        square.copy_from_slice(&transposed);
    }
}

/// The first four elements, with zeros for those that are missing.
#[inline(always)]
fn padded<T: Copy + Default>(from: &[T]) -> [T; 4] {
    let zero = T::default();
    match *from {
        [a, b, c, d, ..] => [a, b, c, d],
        [a, b, c] => [a, b, c, zero],
        [a, b] => [a, b, zero, zero],
        [a] => [a, zero, zero, zero],
        [] => [zero; 4],
    }
}

/// Stores as many elements as fit. It is spelled out, since a copy of unknown length would call `memcpy`.
#[inline(always)]
fn store_prefix<T: Copy>([a, b, c, d]: [T; 4], to: &mut [T]) {
    match to {
        [w, x, y, z, ..] => [*w, *x, *y, *z] = [a, b, c, d],
        [x, y, z] => [*x, *y, *z] = [a, b, c],
        [x, y] => [*x, *y] = [a, b],
        [x] => *x = a,
        [] => {}
    }
}

impl Floats<Baseline> for f32x4 {
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        f32x4::mul_add(self, factor, addend)
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        #[cfg(target_arch = "aarch64")]
        // SAFETY: NEON is part of the target.
        return cast(unsafe { std::arch::aarch64::vmaxq_f32(cast(self), cast(bound)) });
        #[cfg(not(target_arch = "aarch64"))]
        <Self as Floats<Baseline>>::select(self.less_than(bound), bound, self)
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        #[cfg(target_arch = "aarch64")]
        // SAFETY: NEON is part of the target.
        return cast(unsafe { std::arch::aarch64::vminq_f32(cast(self), cast(bound)) });
        #[cfg(not(target_arch = "aarch64"))]
        <Self as Floats<Baseline>>::select(bound.less_than(self), bound, self)
    }

    #[inline(always)]
    fn less_than(self, other: Self) -> Self {
        self.simd_lt(other)
    }

    #[inline(always)]
    fn equals(self, other: Self) -> Self {
        self.simd_eq(other)
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        f32x4::sqrt(self)
    }

    #[inline(always)]
    fn across(self, combine: impl Fn(Self, Self) -> Self) -> Self {
        let [a, b, c, d] = self.to_array();
        let pairs = combine(self, f32x4::from([c, d, a, b]));
        let [a, b, c, d] = pairs.to_array();
        combine(pairs, f32x4::from([b, a, d, c]))
    }

    #[inline(always)]
    fn first_lane(self) -> f32 {
        self.to_array()[0]
    }

    // NEON's `fmax` and `fmin` keep a NaN in either operand.
    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        self.at_least(other)
    }

    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        self.at_most(other)
    }

    #[inline(always)]
    fn select(mask: Self, if_true: Self, if_false: Self) -> Self {
        mask.bitselect(if_true, if_false)
    }

    #[inline(always)]
    fn round_to_i32(self) -> i32x4 {
        if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            self.fast_round_int()
        } else {
            // The portable code of `wide` rounds halves away from zero.
            i32x4::from(self.to_array().map(|lane| lane.round_ties_even() as i32))
        }
    }

    #[inline(always)]
    fn to_bits(self) -> i32x4 {
        cast(self)
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<f32x4>().write_unaligned(self) }
    }

    #[inline(always)]
    fn store_partial(self, to: &mut [f32]) {
        store_prefix(self.to_array(), to);
    }
}

impl Ints<Baseline> for i32x4 {
    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        self << bits
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        self >> bits
    }

    #[inline(always)]
    fn to_f32(self) -> f32x4 {
        f32x4::from_i32x4(self)
    }

    #[inline(always)]
    fn as_f32(self) -> f32x4 {
        cast(self)
    }
}
