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
use super::instruction::{Instruction, Prefetch, Tile, dot_pairs, opaque, outlined};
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

/// Adds the steps of `$step` bytes at `$offsets` in each row to `$sums`, and moves `$b` past them.
/// `$column(b, v)` loads vector `v` of the step that starts at `b`.
macro_rules! by_lane {
    ($multiply:ident, $step:literal, $sums:ident, $a:ident, $offsets:expr, $b:ident, $ahead:ident, $column:ident, $width:expr) => {{
        let std::ops::Range::<usize> { start: mut offset, end } = $offsets;
        let mut rows = [vdupq_n_f32(0.0); ROWS];
        macro_rules! lane {
            ($lane:literal) => {
                for v in 0..$width {
                    let column = $column($b, v);
                    for r in 0..ROWS {
                        $sums[r][v] = $multiply::<$lane>($sums[r][v], column, rows[r]);
                    }
                }
                $b = $b.add(VECTORS * 4 * $step);
            };
        }
        let whole = end - (end - offset) % (4 * $step);
        while offset < whole {
            $ahead.advance();
            for r in 0..ROWS {
                rows[r] = load::<{ 4 * $step }>($a[r].add(offset));
            }
            lane!(0);
            lane!(1);
            lane!(2);
            lane!(3);
            offset = opaque(offset + 4 * $step);
        }
        while offset < end {
            for r in 0..ROWS {
                rows[r] = load::<$step>($a[r].add(offset));
            }
            lane!(0);
            offset = opaque(offset + $step);
        }
    }};
}

/// Adds steps of eight bytes with an instruction that multiplies two rows by two columns.
macro_rules! by_blocks {
    ($multiply:ident, $sums:ident, $a:ident, $b:ident, $offsets:ident, $ahead:ident) => {{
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
        for offset in $offsets.step_by(8) {
            $ahead.advance();
            for pair in 0..pairs {
                let half = |row: usize| $a[row].add(offset).cast::<float32x2_t>().read_unaligned();
                rows[pair] = vcombine_f32(half(2 * pair), half(partner(pair)));
            }
            for v in 0..VECTORS {
                for side in 0..2 {
                    let columns = load::<16>($b.add((2 * v + side) * 16));
                    for pair in 0..pairs {
                        blocks[pair][v][side] = $multiply(blocks[pair][v][side], rows[pair], columns);
                    }
                }
            }
            $b = $b.add(VECTORS * 32);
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
     |$sums:ident, $a:ident, $b:ident, $offsets:ident, $ahead:ident| $accumulate:expr) => {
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
                ($a, offset): ([*const u8; ROWS], usize),
                mut $b: *const u8,
                steps: usize,
                $ahead: &mut Prefetch,
            ) {
                let $offsets = offset..offset + steps * $step;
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

/// 24 sums, 6 rows and a pair of columns fill the 32 registers.
const BY_LANE: [usize; 4] = [8, 8, 6, 6];
const BY_BLOCKS: [usize; 4] = [8, 8, 8, 6];

instruction!(Fmla(F32, Baseline), "neon", "neon", BY_LANE, step 4, unroll 4, dot vfmaq_f32,
    |sums, a, b, offsets, ahead| {
    let column = |b: *const u8, v: usize| load::<16>(b.add(v * 16));
    by_lane!(vfmaq_laneq_f32, 4, sums, a, offsets, b, ahead, column, VECTORS)
});

instruction!(Sdot(I8, NeonDot), "neon sdot", "dotprod", BY_LANE, step 4, unroll 4, dot sdot,
    |sums, a, b, offsets, ahead| {
    let column = |b: *const u8, v: usize| load::<16>(b.add(v * 16));
    by_lane!(sdot_lane, 4, sums, a, offsets, b, ahead, column, VECTORS)
});

instruction!(Smlal(I16, Baseline), "neon", "neon", BY_LANE, step 2, unroll 4, dot pairs,
    |sums, a, b, offsets, ahead| {
    let column = |b: *const u8, v: usize| load::<8>(b.add(v * 8));
    by_lane!(smlal_lane, 2, sums, a, offsets, b, ahead, column, VECTORS)
});

instruction!(Smmla(I8, NeonMatrix), "neon smmla", "dotprod,i8mm", BY_BLOCKS, step 8, unroll 1, dot sdot,
    |sums, a, b, offsets, ahead| by_blocks!(smmla, sums, a, b, offsets, ahead));

instruction!(Bfmmla(BF16, NeonMatrix), "neon bfmmla", "bf16", BY_BLOCKS, step 8, unroll 1, dot bfdot,
    |sums, a, b, offsets, ahead| by_blocks!(bfmmla, sums, a, b, offsets, ahead));

instruction!(FmlaHalf(F16, NeonDot), "neon fp16", "fp16", [8, 8, 5, 5], step 2, unroll 4, dot half_pairs,
    |sums, a, b, offsets, ahead| {
    // Short enough that rounding in `f16` adds little to that of the operands.
    const BLOCK: usize = 32;
    let column = |b: *const u8, pair: usize| {
        let from = b.add(pair * 16);
        if 2 * pair + 1 < VECTORS { load::<16>(from) } else { load::<8>(from) }
    };
    for first in offsets.clone().step_by(2 * BLOCK) {
        let mut halves = [[vdupq_n_f32(0.0); VECTORS]; ROWS];
        by_lane!(fmla_half_lane, 2, halves, a, first..offsets.end.min(first + 2 * BLOCK), b, ahead, column, VECTORS.div_ceil(2));
        for r in 0..ROWS {
            for v in 0..VECTORS {
                sums[r][v] = vaddq_f32(sums[r][v], widen_halves(halves[r][v / 2])[v % 2]);
            }
        }
    }
});

#[inline(always)]
fn pairs(sums: Register, a: Register, b: Register) -> Register {
    let mut sums = register(dot_pairs(vector(sums), vector(a), vector(b)));
    // Without a barrier after each sum, the compiler moves all loads and products up, and spills.
    // SAFETY: there are no instructions.
    unsafe { asm!("/* {0:v} */", inout(vreg) sums, options(nomem, nostack, preserves_flags)) };
    sums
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
