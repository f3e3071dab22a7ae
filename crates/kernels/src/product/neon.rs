//! The multiplying instructions of AArch64.
//!
//! NEON has no load that broadcasts for free, so tiles load four steps of each row and multiply by lane.

#![allow(
    unsafe_code,
    reason = "intrinsics and `asm!` are unsafe; an instruction's token proves that the CPU has it"
)]

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute;

use wide::f32x4;

use super::Operand;
use super::instruction::{Instruction, Prefetch, Tile, dot_pairs, outlined};
use crate::Isa;
use crate::isa::Tier;
use crate::vector::baseline::Baseline;
use crate::vector::with_features;

/// A vector register, whatever it holds.
type Register = float32x4_t;

#[inline(always)]
fn register(vector: f32x4) -> Register {
    // SAFETY: any 128 bits are valid as either.
    unsafe { transmute(vector) }
}

#[inline(always)]
fn vector(register: Register) -> f32x4 {
    // SAFETY: any 128 bits are valid as either.
    unsafe { transmute(register) }
}

/// Loads `BYTES` bytes into the bottom of a register, and clears the rest.
///
/// # Safety
/// They must be readable.
#[inline(always)]
unsafe fn load<const BYTES: usize>(from: *const u8) -> Register {
    // SAFETY: the caller vouches for the memory, and NEON is part of the target.
    unsafe {
        match BYTES {
            16 => from.cast::<Register>().read_unaligned(),
            8 => vcombine_f32(from.cast::<float32x2_t>().read_unaligned(), vdup_n_f32(0.0)),
            4 => vsetq_lane_f32::<0>(from.cast::<f32>().read_unaligned(), vdupq_n_f32(0.0)),
            _ => vreinterpretq_f32_u16(vsetq_lane_u16::<0>(
                from.cast::<u16>().read_unaligned(),
                vdupq_n_u16(0),
            )),
        }
    }
}

/// Wraps an instruction that has no stable intrinsic, and accumulates into its first operand.
macro_rules! wrap {
    ($name:ident $(<$lane:ident>)?, $feature:literal, $class:ident, $template:literal) => {
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name$(<const $lane: i32>)?(mut sums: Register, a: Register, b: Register) -> Register {
            // SAFETY: the function has the feature, and the instruction touches only these registers.
            unsafe {
                asm!($template, inout(vreg) sums, in(vreg) a, in($class) b, $(const $lane,)?
                     options(pure, nomem, nostack, preserves_flags));
            }
            sums
        }
    };
}

wrap!(sdot, "dotprod", vreg, "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b");
wrap!(sdot_lane<LANE>, "dotprod", vreg, "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]");
wrap!(fmla_half_lane<LANE>, "fp16", vreg_low16, "fmla {0:v}.8h, {1:v}.8h, {2:v}.h[{3}]");
wrap!(smmla, "i8mm", vreg, "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b");
wrap!(bfmmla, "bf16", vreg, "bfmmla {0:v}.4s, {1:v}.8h, {2:v}.8h");
wrap!(bfdot, "bf16", vreg, "bfdot {0:v}.4s, {1:v}.8h, {2:v}.8h");

/// # Safety
/// Always safe: NEON is part of the target.
#[inline(always)]
unsafe fn smlal_lane<const LANE: i32>(sums: Register, b: Register, a: Register) -> Register {
    // SAFETY: as above.
    unsafe {
        let (b, a) = (vget_low_s16(vreinterpretq_s16_f32(b)), vget_low_s16(vreinterpretq_s16_f32(a)));
        vreinterpretq_f32_s32(vmlal_lane_s16::<LANE>(vreinterpretq_s32_f32(sums), b, a))
    }
}

/// The eight halves of a register, as floats.
#[inline(always)]
fn widen_halves(halves: Register) -> [Register; 2] {
    let (low, high);
    // SAFETY: these are Armv8.0 instructions, and touch only these registers.
    unsafe {
        asm!("fcvtl {0:v}.4s, {2:v}.4h", "fcvtl2 {1:v}.4s, {2:v}.8h", out(vreg) low, lateout(vreg) high,
             in(vreg) halves, options(pure, nomem, nostack, preserves_flags));
    }
    [low, high]
}

/// Adds `$steps` steps of `$step` bytes to `$sums`, where `$columns(k, v)` loads vector `v` of step `k`.
macro_rules! by_lane {
    ($multiply:ident, $step:literal, $sums:ident, $a:ident, $steps:expr, $ahead:ident, $columns:ident, $width:expr) => {{
        let steps: std::ops::Range<usize> = $steps;
        let mut rows = [vdupq_n_f32(0.0); ROWS];
        macro_rules! lane {
            ($lane:literal, $k:expr) => {
                for v in 0..$width {
                    let column = $columns($k + $lane, v);
                    for r in 0..ROWS {
                        $sums[r][v] = $multiply::<$lane>($sums[r][v], column, rows[r]);
                    }
                }
            };
        }
        let whole = steps.start + steps.len() / 4 * 4;
        let mut k = steps.start;
        while k < whole {
            $ahead.advance();
            for r in 0..ROWS {
                rows[r] = load::<{ 4 * $step }>($a[r].add(k * $step));
            }
            lane!(0, k);
            lane!(1, k);
            lane!(2, k);
            lane!(3, k);
            k += 4;
        }
        for k in whole..steps.end {
            for r in 0..ROWS {
                rows[r] = load::<$step>($a[r].add(k * $step));
            }
            lane!(0, k);
        }
    }};
}

/// Adds steps of eight bytes with an instruction that multiplies two rows by two columns.
macro_rules! by_blocks {
    ($multiply:ident, $sums:ident, $a:ident, $b:ident, $steps:ident, $ahead:ident) => {{
        // Exchanges halves: two rows of four columns become two 2x2 blocks, and back.
        let exchange = |upper: Register, lower: Register| {
            let (upper, lower) = (vreinterpretq_f64_f32(upper), vreinterpretq_f64_f32(lower));
            [vreinterpretq_f32_f64(vzip1q_f64(upper, lower)), vreinterpretq_f32_f64(vzip2q_f64(upper, lower))]
        };
        // An odd last row is paired with itself.
        let (pairs, partner) = (ROWS.div_ceil(2), |pair: usize| (2 * pair + 1).min(ROWS - 1));
        let mut blocks = [[[vdupq_n_f32(0.0); 2]; VECTORS]; ROWS];
        for pair in 0..pairs {
            for v in 0..VECTORS {
                blocks[pair][v] = exchange($sums[2 * pair][v], $sums[partner(pair)][v]);
            }
        }
        let mut rows = [vdupq_n_f32(0.0); ROWS];
        for k in 0..$steps {
            $ahead.advance();
            for pair in 0..pairs {
                let half = |row: usize| $a[row].add(8 * k).cast::<float32x2_t>().read_unaligned();
                rows[pair] = vcombine_f32(half(2 * pair), half(partner(pair)));
            }
            for v in 0..VECTORS {
                for side in 0..2 {
                    let columns = load::<16>($b.add(((k * VECTORS + v) * 2 + side) * 16));
                    for pair in 0..pairs {
                        blocks[pair][v][side] = $multiply(blocks[pair][v][side], rows[pair], columns);
                    }
                }
            }
        }
        for pair in 0..pairs {
            for v in 0..VECTORS {
                [$sums[2 * pair][v], $sums[partner(pair)][v]] =
                    exchange(blocks[pair][v][0], blocks[pair][v][1]);
            }
        }
    }};
}

macro_rules! instruction {
    ($token:ident($operand:ident, $tier:ident), $name:literal, $features:literal, $rows:expr,
     step $step:literal, unroll $unroll:literal, dot $dot:expr,
     |$sums:ident, $a:ident, $b:ident, $steps:ident, $ahead:ident| $accumulate:expr) => {
        #[derive(Clone, Copy)]
        pub(super) struct $token(());

        impl $token {
            pub fn new(isa: Isa, operand: Operand) -> Option<Self> {
                (operand == Operand::$operand && isa.tier() >= Tier::$tier).then_some(Self(()))
            }
        }

        impl Instruction for $token {
            type Simd = Baseline;
            const NAME: &'static str = $name;
            const INTEGER: bool = Operand::$operand.is_integer();
            const STEP: usize = $step;
            const ROWS: [usize; 4] = $rows;
            const UNROLL: usize = $unroll;

            #[inline(always)]
            fn simd(self) -> Baseline {
                Baseline
            }

            fn enable<R>(self, body: impl FnOnce() -> R) -> R {
                // SAFETY: the token proves these features.
                outlined(|| unsafe { with_features!($features, body()) })
            }

            #[inline(always)]
            fn dot(self, sums: f32x4, a: f32x4, b: f32x4) -> f32x4 {
                #[allow(unused_unsafe)]
                // SAFETY: the token proves the instruction.
                vector(unsafe { $dot(register(sums), register(a), register(b)) })
            }

            #[inline(always)]
            #[allow(clippy::needless_range_loop, reason = "the indices select registers")]
            unsafe fn accumulate<const ROWS: usize, const VECTORS: usize>(
                self,
                tile: &mut Tile<Self, ROWS, VECTORS>,
                (mut $a, offset): ([*const u8; ROWS], usize),
                $b: *const u8,
                $steps: usize,
                $ahead: &mut Prefetch,
            ) {
                for row in &mut $a {
                    *row = row.wrapping_add(offset);
                }
                // SAFETY: the token proves the instruction, the caller vouches for the memory, and the two
                // vector types have one layout.
                unsafe {
                    let $sums = &mut *std::ptr::from_mut(tile).cast::<[[Register; VECTORS]; ROWS]>();
                    $accumulate
                }
            }
        }
    };
}

/// 20 sums, 5 rows and the columns fit the 32 registers, with enough left to load ahead.
const BY_LANE: [usize; 4] = [8, 8, 6, 5];
const BY_BLOCKS: [usize; 4] = [8, 8, 8, 6];

instruction!(Fmla(F32, Baseline), "neon", "neon", BY_LANE, step 4, unroll 4, dot vfmaq_f32,
    |sums, a, b, steps, ahead| {
    let columns = |k: usize, v: usize| load::<16>(b.add((k * VECTORS + v) * 16));
    by_lane!(vfmaq_laneq_f32, 4, sums, a, 0..steps, ahead, columns, VECTORS)
});

instruction!(Sdot(I8, NeonDot), "neon sdot", "dotprod", BY_LANE, step 4, unroll 4, dot sdot,
    |sums, a, b, steps, ahead| {
    let columns = |k: usize, v: usize| load::<16>(b.add((k * VECTORS + v) * 16));
    by_lane!(sdot_lane, 4, sums, a, 0..steps, ahead, columns, VECTORS)
});

instruction!(Smlal(I16, Baseline), "neon", "neon", BY_LANE, step 2, unroll 4, dot pairs,
    |sums, a, b, steps, ahead| {
    let columns = |k: usize, v: usize| load::<8>(b.add((k * VECTORS + v) * 8));
    by_lane!(smlal_lane, 2, sums, a, 0..steps, ahead, columns, VECTORS)
});

instruction!(Smmla(I8, NeonMatrix), "neon smmla", "dotprod,i8mm", BY_BLOCKS, step 8, unroll 1, dot sdot,
    |sums, a, b, steps, ahead| by_blocks!(smmla, sums, a, b, steps, ahead));

instruction!(Bfmmla(BF16, NeonMatrix), "neon bfmmla", "bf16", BY_BLOCKS, step 8, unroll 1, dot bfdot,
    |sums, a, b, steps, ahead| by_blocks!(bfmmla, sums, a, b, steps, ahead));

instruction!(FmlaHalf(F16, NeonDot), "neon fp16", "fp16", [8, 8, 6, 6], step 2, unroll 4, dot half_pairs,
    |sums, a, b, steps, ahead| {
    // Short enough that rounding in `f16` adds little to that of the operands.
    const BLOCK: usize = 32;
    let columns = |k: usize, pair: usize| {
        let from = b.add((k * VECTORS + 2 * pair) * 8);
        if 2 * pair + 1 < VECTORS { load::<16>(from) } else { load::<8>(from) }
    };
    for first in (0..steps).step_by(BLOCK) {
        let mut halves = [[vdupq_n_f32(0.0); VECTORS]; ROWS];
        by_lane!(fmla_half_lane, 2, halves, a, first..steps.min(first + BLOCK), ahead, columns, VECTORS.div_ceil(2));
        for r in 0..ROWS {
            for v in 0..VECTORS {
                sums[r][v] = vaddq_f32(sums[r][v], widen_halves(halves[r][v / 2])[v % 2]);
            }
        }
    }
});

#[inline(always)]
fn pairs(sums: Register, a: Register, b: Register) -> Register {
    register(dot_pairs(vector(sums), vector(a), vector(b)))
}

#[inline(always)]
fn half_pairs(sums: Register, a: Register, b: Register) -> Register {
    let ([a_low, a_high], [b_low, b_high]) = (widen_halves(a), widen_halves(b));
    // SAFETY: NEON is part of the target.
    unsafe { vaddq_f32(sums, vpaddq_f32(vmulq_f32(a_low, b_low), vmulq_f32(a_high, b_high))) }
}

/// Evaluates `$body` with the best instruction that the tier has for the operand.
macro_rules! select {
    ($isa:ident, $operand:ident, $instruction:ident => $body:expr) => {
        $crate::product::neon::select!($isa, $operand, $instruction => $body; Fmla Smmla Sdot Smlal Bfmmla FmlaHalf)
    };
    ($isa:ident, $operand:ident, $instruction:ident => $body:expr; $($token:ident)*) => {
        $(if let Some($instruction) = $crate::product::neon::$token::new($isa, $operand) {
            $body
        } else)* {
            unreachable!("a format is only made for an operand that its tier multiplies")
        }
    };
}
pub(super) use select;
