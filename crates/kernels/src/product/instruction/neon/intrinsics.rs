//! Single NEON instructions as functions: those with no stable intrinsic, and adapters that give the others the
//! same signature. Each multiplying one takes the sums first, and returns them.

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute;

use wide::f32x4;

use crate::product::instruction::dot_i16_pairs;

/// A 128-bit register, whatever it holds.
pub(in crate::product) type Neon = float32x4_t;

#[inline(always)]
pub(super) fn from_wide(vector: f32x4) -> Neon {
    // SAFETY: any 128 bits are valid as either.
    unsafe { transmute(vector) }
}

#[inline(always)]
pub(super) fn to_wide(register: Neon) -> f32x4 {
    // SAFETY: any 128 bits are valid as either.
    unsafe { transmute(register) }
}

/// Loads 2, 4, 8 or 16 bytes into the bottom of a register, and clears the rest. The count should be a constant.
///
/// # Safety
/// They must be readable.
#[inline(always)]
pub(super) unsafe fn load(from: *const u8, bytes: usize) -> Neon {
    // SAFETY: the caller vouches for the memory, and NEON is part of the target.
    unsafe {
        match bytes {
            16 => from.cast::<Neon>().read_unaligned(),
            8 => vcombine_f32(from.cast::<float32x2_t>().read_unaligned(), vdup_n_f32(0.0)),
            4 => vsetq_lane_f32::<0>(from.cast::<f32>().read_unaligned(), vdupq_n_f32(0.0)),
            _ => {
                let half = from.cast::<u16>().read_unaligned();
                vreinterpretq_f32_u16(vsetq_lane_u16::<0>(half, vdupq_n_u16(0)))
            }
        }
    }
}

/// Loads a register, with an instruction that the compiler neither moves nor merges with an equal one.
///
/// # Safety
/// Its 16 bytes must be readable.
#[inline(always)]
pub(in crate::product) unsafe fn load_unmerged(from: *const u8) -> Neon {
    let register;
    // SAFETY: the caller vouches for the memory.
    unsafe {
        asm!("ldr {:q}, [{}]", lateout(vreg) register, in(reg) from, options(readonly, nostack, preserves_flags))
    };
    register
}

/// Wraps an instruction that accumulates into its first operand. `$class` is the register class of its last.
macro_rules! accumulating {
    ($name:ident $(<$lane:ident>)?, $feature:literal, $class:ident, $template:literal) => {
        #[inline]
        #[target_feature(enable = $feature)]
        pub(in crate::product) fn $name$(<const $lane: i32>)?(mut sums: Neon, a: Neon, b: Neon) -> Neon {
            // SAFETY: the function has the feature, and the instruction touches only these registers.
            unsafe {
                asm!($template, inout(vreg) sums, in(vreg) a, in($class) b, $(const $lane,)?
                     options(pure, nomem, nostack, preserves_flags));
            }
            sums
        }
    };
}

// Lane `i` of the sums gains the four products of the bytes in lane `i` of `a` and of `b`.
accumulating!(sdot, "dotprod", vreg, "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b");
// The same, but every lane of `a` meets lane `LANE` of `b`.
accumulating!(sdot_lane<LANE>, "dotprod", vreg, "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]");
// Eight `f16` sums. The encoding can name only the first 16 registers for `b`.
accumulating!(fmla_f16_lane<LANE>, "fp16", vreg_low16, "fmla {0:v}.8h, {1:v}.8h, {2:v}.h[{3}]");
accumulating!(fmla_f16, "fp16", vreg, "fmla {0:v}.8h, {1:v}.8h, {2:v}.8h");
// A 2x2 block of sums gains the product of the two rows in `a` and the two columns in `b`.
accumulating!(smmla, "i8mm", vreg, "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b");
accumulating!(bfmmla, "bf16", vreg, "bfmmla {0:v}.4s, {1:v}.8h, {2:v}.8h");
// Like `sdot`, for pairs of `bf16`.
accumulating!(bfdot, "bf16", vreg, "bfdot {0:v}.4s, {1:v}.8h, {2:v}.8h");

/// Adds the first four `i16` of `weights`, each times element `LANE` of `activations`.
#[inline(always)]
pub(super) fn smlal_lane<const LANE: i32>(sums: Neon, weights: Neon, activations: Neon) -> Neon {
    // SAFETY: NEON is part of the target.
    unsafe {
        let weights = vget_low_s16(vreinterpretq_s16_f32(weights));
        let activations = vget_low_s16(vreinterpretq_s16_f32(activations));
        vreinterpretq_f32_s32(vmlal_lane_s16::<LANE>(vreinterpretq_s32_f32(sums), weights, activations))
    }
}

/// Wraps an instruction on two registers of eight `f16`.
macro_rules! half_precision {
    ($name:ident, $template:literal) => {
        #[inline]
        #[target_feature(enable = "fp16")]
        pub(super) fn $name(a: Neon, b: Neon) -> Neon {
            let result;
            // SAFETY: the function has the feature, and the instruction touches only these registers.
            unsafe {
                asm!($template, lateout(vreg) result, in(vreg) a, in(vreg) b,
                     options(pure, nomem, nostack, preserves_flags));
            }
            result
        }
    };
}

half_precision!(fadd_f16, "fadd {:v}.8h, {:v}.8h, {:v}.8h");
half_precision!(fmax_f16, "fmax {:v}.8h, {:v}.8h, {:v}.8h");
half_precision!(fmin_f16, "fmin {:v}.8h, {:v}.8h, {:v}.8h");

/// Like `sdot`, for pairs of `i16`.
#[inline(always)]
pub(super) fn dot_i16(sums: Neon, a: Neon, b: Neon) -> Neon {
    from_wide(dot_i16_pairs(to_wide(sums), to_wide(a), to_wide(b)))
}

/// `sdot` in Armv8.0's instructions.
#[inline(always)]
pub(in crate::product) fn dot_i8(sums: Neon, a: Neon, b: Neon) -> Neon {
    // SAFETY: NEON is part of the target.
    unsafe {
        let (a, b) = (vreinterpretq_s8_f32(a), vreinterpretq_s8_f32(b));
        let low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
        let high = vpaddlq_s16(vmull_high_s8(a, b));
        vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(sums), vpaddq_s32(low, high)))
    }
}
