//! The multiplying instructions of AArch64.
//!
//! | Operands | Tier | GEMM | A step | Loop | Depthwise (`dot`) |
//! |---|---|---|---|---|---|
//! | `F32` | any | `fmla` | 1 element | by lane | `fmla` |
//! | `I16` | any | `smlal` | 1 element | by lane | not used |
//! | `I8` | `baseline` | `smull` in pairs: see `byte_pairs` | 4 bytes | by lane | `smull` and pairwise adds |
//! | `I8` | `dotprod` | `sdot` | 4 bytes | by lane | `sdot` |
//! | `I8` | `i8mm` | `smmla` | 8 bytes | by blocks | `sdot` |
//! | `F16` | `dotprod` | half-precision `fmla` | 1 element | by lane | half-precision `fmla` |
//! | `BF16` | `i8mm` | `bfmmla` | 4 elements | by blocks | not used |
//!
//! This file defines them, and `loops` has the two loops.

#![allow(
    unsafe_code,
    reason = "intrinsics and `asm!` are unsafe; an instruction's token proves that the CPU has it"
)]

mod byte_pairs;
pub(in crate::product) mod intrinsics;
mod loops;

use std::arch::aarch64::*;
use std::ops::Range;

use wide::f32x4;

pub(in crate::product) use self::byte_pairs::arrange_pairs;
use self::intrinsics::*;
use self::loops::{BlockMultiply, LaneMultiply, STEPS_PER_LOAD, by_blocks, by_lane};
use super::{Instruction, MAX_TILE_VECTORS, Tile, outlined};
use crate::isa::Tier;
use crate::product::prefetch::Prefetcher;
use crate::product::{OperandType, ProductFormat, Word};
use crate::vector::baseline::Baseline;
use crate::vector::with_features;

/// Defines a token, and implements [`Instruction`] for it. `accumulate` is a loop with the signature of
/// [`by_lane`]. Any items after the fields are added to the implementation.
macro_rules! instruction {
    ($token:ident {
        operand: $operand:ident,
        tier: $tier:ident,
        name: $name:literal,
        features: $features:literal,
        max_rows: $max_rows:expr,
        step_bytes: $step_bytes:literal,
        unroll: $unroll:expr,
        dot: $dot:expr,
        accumulate: $accumulate:ident,
    } $($items:item)*) => {
        #[derive(Clone, Copy)]
        pub(in crate::product) struct $token(());

        impl $token {
            /// The token, if this instruction can multiply the format.
            #[inline(always)]
            pub fn new(format: ProductFormat) -> Option<Self> {
                let fits = format.operand() == OperandType::$operand && format.isa().tier() >= Tier::$tier;
                fits.then_some(Self(()))
            }
        }

        impl Instruction for $token {
            type Token = Baseline;
            const NAME: &'static str = $name;
            const OPERAND: OperandType = OperandType::$operand;
            const STEP_BYTES: usize = $step_bytes;
            const MAX_ROWS: [usize; MAX_TILE_VECTORS] = $max_rows;
            const UNROLL: usize = $unroll;

            $($items)*

            #[inline(always)]
            fn token(self) -> Baseline {
                Baseline
            }

            fn enable<R>(self, body: impl FnOnce() -> R) -> R {
                // SAFETY: the token proves these features.
                outlined(move || unsafe { with_features!($features, body(), move) })
            }

            #[inline(always)]
            fn dot(self, sums: f32x4, activations: f32x4, weights: f32x4) -> f32x4 {
                #[allow(unused_unsafe)]
                // SAFETY: the token proves the instruction.
                to_wide(unsafe { $dot(from_wide(sums), from_wide(activations), from_wide(weights)) })
            }

            #[inline(always)]
            unsafe fn accumulate<const ROWS: usize, const VECTORS: usize>(
                self,
                tile: &mut Tile<Self, ROWS, VECTORS>,
                rows: [*const u8; ROWS],
                spans: impl Iterator<Item = Range<usize>>,
                mut panel: *const u8,
                prefetcher: &mut Prefetcher,
            ) {
                // SAFETY: the caller vouches for the memory, and the two vector types have one layout.
                unsafe {
                    let sums = &mut *std::ptr::from_mut(tile).cast::<[[Neon; VECTORS]; ROWS]>();
                    $accumulate(self, sums, rows, spans, &mut panel, prefetcher)
                }
            }
        }
    };
}

/// Implements [`LaneMultiply`] with one function of `intrinsics`.
macro_rules! multiplies_by_lane {
    ($token:ident, $multiply:ident) => {
        impl LaneMultiply for $token {
            #[inline(always)]
            fn multiply<const LANE: i32>(self, sums: Neon, weights: Neon, activations: Neon) -> Neon {
                #[allow(unused_unsafe)]
                // SAFETY: the token proves the instruction.
                unsafe {
                    $multiply::<LANE>(sums, weights, activations)
                }
            }
        }
    };
}

/// Implements [`BlockMultiply`] with one function of `intrinsics`.
macro_rules! multiplies_blocks {
    ($token:ident, $multiply:ident) => {
        impl BlockMultiply for $token {
            #[inline(always)]
            fn multiply(self, sums: Neon, two_rows: Neon, two_columns: Neon) -> Neon {
                // SAFETY: the token proves the instruction.
                unsafe { $multiply(sums, two_rows, two_columns) }
            }
        }
    };
}

/// Overrides [`Instruction::load_bias`] with a load that the compiler leaves alone.
macro_rules! loads_each_bias {
    () => {
        #[inline(always)]
        unsafe fn load_bias(self, from: *const Word) -> f32x4 {
            // SAFETY: the caller vouches for the memory.
            to_wide(unsafe { load_unmerged(from.cast()) })
        }
    };
}

/// In the widest tile, 24 sums, 6 rows and two vectors of weights fill the 32 registers.
const BY_LANE_MAX_ROWS: [usize; MAX_TILE_VECTORS] = [8, 8, 6, 6];

/// Two rows share a register here, which makes room for eight rows of three vectors.
const BY_BLOCKS_MAX_ROWS: [usize; MAX_TILE_VECTORS] = [8, 8, 8, 6];

instruction!(
    Fmla {
        operand: F32,
        tier: Baseline,
        name: "neon",
        features: "neon",
        max_rows: BY_LANE_MAX_ROWS,
        step_bytes: 4,
        unroll: STEPS_PER_LOAD,
        dot: vfmaq_f32,
        accumulate: by_lane,
    }
    loads_each_bias!();
);
multiplies_by_lane!(Fmla, vfmaq_laneq_f32);

instruction!(
    Sdot {
        operand: I8,
        tier: NeonDot,
        name: "neon sdot",
        features: "dotprod",
        max_rows: BY_LANE_MAX_ROWS,
        step_bytes: 4,
        unroll: STEPS_PER_LOAD,
        dot: sdot,
        accumulate: by_lane,
    }
    loads_each_bias!();
);
multiplies_by_lane!(Sdot, sdot_lane);

instruction!(Smlal {
    operand: I16,
    tier: Baseline,
    name: "neon",
    features: "neon",
    max_rows: BY_LANE_MAX_ROWS,
    step_bytes: 2,
    unroll: STEPS_PER_LOAD,
    dot: dot_i16,
    accumulate: by_lane,
});
multiplies_by_lane!(Smlal, smlal_lane);

instruction!(
    BytePairs {
        operand: I8,
        tier: Baseline,
        name: "neon",
        features: "neon",
        // Products and activations in pairs need six more registers than `sdot` does.
        max_rows: [8, 6, 4, 4],
        step_bytes: 4,
        unroll: STEPS_PER_LOAD,
        dot: dot_i8,
        accumulate: by_lane,
    }
    const PANELS_END_WITH_OFFSETS: bool = true;
    loads_each_bias!();
);

instruction!(Smmla {
    operand: I8,
    tier: NeonMatrix,
    name: "neon smmla",
    features: "dotprod,i8mm",
    max_rows: BY_BLOCKS_MAX_ROWS,
    step_bytes: 8,
    unroll: 1,
    dot: sdot,
    accumulate: by_blocks,
});
multiplies_blocks!(Smmla, smmla);

instruction!(Bfmmla {
    operand: BF16,
    tier: NeonMatrix,
    name: "neon bfmmla",
    features: "bf16",
    max_rows: BY_BLOCKS_MAX_ROWS,
    step_bytes: 8,
    unroll: 1,
    dot: bfdot,
    accumulate: by_blocks,
});
multiplies_blocks!(Bfmmla, bfmmla);

/// Overrides a method of [`Instruction`] on two vectors with a half-precision instruction.
macro_rules! in_half_precision {
    ($method:ident, $instruction:ident) => {
        #[inline(always)]
        fn $method(self, a: f32x4, b: f32x4) -> f32x4 {
            // SAFETY: the token proves the instruction.
            to_wide(unsafe { $instruction(from_wide(a), from_wide(b)) })
        }
    };
}

instruction!(
    FmlaF16 {
        operand: F16,
        tier: NeonDot,
        name: "neon fp16",
        features: "fp16",
        // Each sum takes two registers: one for its current block, and one for those before.
        max_rows: [8, 6, 4, 0],
        step_bytes: 2,
        unroll: STEPS_PER_LOAD,
        dot: fmla_f16,
        accumulate: by_lane_f16,
    }
    loads_each_bias!();
    in_half_precision!(add, fadd_f16);
    in_half_precision!(at_least, fmax_f16);
    in_half_precision!(at_most, fmin_f16);
);
multiplies_by_lane!(FmlaF16, fmla_f16_lane);

/// [`by_lane`] for `f16`, which sums each block of steps apart before it adds that to the tile.
#[inline(always)]
unsafe fn by_lane_f16<const ROWS: usize, const VECTORS: usize>(
    instruction: FmlaF16,
    sums: &mut [[Neon; VECTORS]; ROWS],
    rows: [*const u8; ROWS],
    spans: impl Iterator<Item = Range<usize>>,
    panel: &mut *const u8,
    prefetcher: &mut Prefetcher,
) {
    for Range { mut start, end } in spans {
        while start < end {
            let block = start..end.min(start + ProductFormat::F16_BLOCK_STEPS * FmlaF16::STEP_BYTES);
            start = block.end;
            // SAFETY: the token proves the instructions, and the caller vouches for the memory.
            unsafe {
                let mut block_sums = [[vdupq_n_f32(0.0); VECTORS]; ROWS];
                by_lane(instruction, &mut block_sums, rows, std::iter::once(block), panel, prefetcher);
                for (sum, &block_sum) in sums.as_flattened_mut().iter_mut().zip(block_sums.as_flattened()) {
                    *sum = fadd_f16(*sum, block_sum);
                }
            }
        }
    }
}

/// Evaluates `$body` with the first instruction in the list that can multiply the format. So bytes go to `smmla`
/// where the CPU has it, then to `sdot`, and otherwise in pairs.
macro_rules! select {
    ($format:ident, $instruction:ident => $body:expr) => {
        $crate::product::instruction::neon::select!($format, $instruction => $body;
            Fmla Smmla Sdot BytePairs Smlal Bfmmla FmlaF16)
    };
    ($format:ident, $instruction:ident => $body:expr; $($token:ident)*) => {
        $(if let Some($instruction) = $crate::product::instruction::neon::$token::new($format) {
            $body
        } else)* {
            unreachable!("a format is only made for an operand type that its tier multiplies")
        }
    };
}
pub(in crate::product) use select;
