//! The multiplying instructions of AArch64.
//!
//! | Operands | Tier | GEMM | A step | Loop | Depthwise (`dot`) |
//! |---|---|---|---|---|---|
//! | `F32` | any | `fmla` | 1 element | by lane | `fmla` |
//! | `I16` | any | `smlal` | 1 element | by lane | `smull` and pairwise adds |
//! | `I8` | `dotprod` | `sdot` | 4 bytes | by lane | `sdot` |
//! | `I8` | `i8mm` | `smmla` | 8 bytes | by blocks | `sdot` |
//! | `F16` | `dotprod` | half-precision `fmla` | 1 element | by lane | not used |
//! | `BF16` | `i8mm` | `bfmmla` | 4 elements | by blocks | not used |
//!
//! # By lane
//!
//! NEON has no load that broadcasts for free, but it can multiply by one lane of a register. So each iteration of the
//! loop loads four steps of every row, and then takes the steps in turn. This is one step of `sdot`'s largest tile,
//! of 6 rows and 16 columns, which makes 24 `sdot`s of 16 multiply-adds each:
//!
//! ```text
//!                                  the panel's step 1, a vector at a time
//!                                  c0..c3    c4..c7    c8..c11   c12..c15
//!           step 0   1   2   3    ┌─────────┬─────────┬─────────┬─────────┐
//!   row 0      [   |###|   |   ]  │ 4 sums  │ 4 sums  │ 4 sums  │ 4 sums  │   sdot sums.4s, weights.16b,
//!   ...                           │   ...   │         │         │         │        row.4b[1]
//!   row 5      [   |###|   |   ]  │ 4 sums  │ 4 sums  │ 4 sums  │ 4 sums  │
//!              6 registers        └─────────┴──── 24 registers ─┴─────────┘
//! ```
//!
//! # By blocks
//!
//! `smmla` and `bfmmla` multiply two rows by two columns, so a register of their sums is a 2x2 block. The tile is
//! rearranged into such blocks before the loop and back after it, and the rest of the kernel never sees them.

#![allow(
    unsafe_code,
    reason = "intrinsics and `asm!` are unsafe; an instruction's token proves that the CPU has it"
)]

mod intrinsics;

use std::arch::aarch64::*;

use wide::f32x4;

use self::intrinsics::*;
use super::{Instruction, MAX_TILE_VECTORS, Tile, opaque, outlined};
use crate::isa::Tier;
use crate::product::prefetch::Prefetcher;
use crate::product::{OperandType, ProductFormat};
use crate::vector::baseline::Baseline;
use crate::vector::with_features;

// The two loops are macros because `$multiply` is generic over its lane and needs a target feature, so it cannot be
// passed as a value. Both expand within `Instruction::accumulate`, and use its `ROWS` and `VECTORS`.

/// The by-lane loop. It adds the steps at the byte range `$offsets` of each of `$rows` to `$sums`, and moves
/// `$panel` past them. A row of sums takes `$registers` registers, and `$load_weights(step, v)` loads the weights
/// for the `v`th of those from the start of a step.
macro_rules! by_lane {
    ($multiply:ident, $sums:ident, $rows:ident, $offsets:expr, $panel:ident, $prefetcher:ident,
     step_bytes: $step_bytes:literal, registers: $registers:expr, load_weights: $load_weights:expr) => {{
        let std::ops::Range::<usize> { start: mut offset, end } = $offsets;
        let load_weights = $load_weights;
        let mut activations = [vdupq_n_f32(0.0); ROWS];
        macro_rules! add_step_in_lane {
            ($lane:literal) => {
                for v in 0..$registers {
                    let weights = load_weights($panel, v);
                    for r in 0..ROWS {
                        $sums[r][v] = $multiply::<$lane>($sums[r][v], weights, activations[r]);
                    }
                }
                $panel = $panel.add(VECTORS * LANES * $step_bytes);
            };
        }
        let unrolled_end = end - (end - offset) % (STEPS_PER_LOAD * $step_bytes);
        while offset < unrolled_end {
            $prefetcher.advance();
            for r in 0..ROWS {
                activations[r] = load::<{ STEPS_PER_LOAD * $step_bytes }>($rows[r].add(offset));
            }
            add_step_in_lane!(0);
            add_step_in_lane!(1);
            add_step_in_lane!(2);
            add_step_in_lane!(3);
            offset = opaque(offset + STEPS_PER_LOAD * $step_bytes);
        }
        while offset < end {
            for r in 0..ROWS {
                activations[r] = load::<$step_bytes>($rows[r].add(offset));
            }
            add_step_in_lane!(0);
            offset = opaque(offset + $step_bytes);
        }
    }};
}

/// The by-blocks loop, for steps of eight bytes. Its arguments mean what they do in `by_lane!`.
macro_rules! by_blocks {
    ($multiply:ident, $sums:ident, $rows:ident, $offsets:ident, $panel:ident, $prefetcher:ident) => {{
        // Two rows of four columns become a left and a right 2x2 block, and those become the rows again.
        let exchange_halves = |upper: Neon, lower: Neon| {
            let upper = vreinterpretq_f64_f32(upper);
            let lower = vreinterpretq_f64_f32(lower);
            [vreinterpretq_f32_f64(vzip1q_f64(upper, lower)), vreinterpretq_f32_f64(vzip2q_f64(upper, lower))]
        };
        let pairs = ROWS.div_ceil(2);
        // An odd last row is paired with itself.
        let second_row = |pair: usize| (2 * pair + 1).min(ROWS - 1);
        // Only the first `pairs` entries are used: the length of an array cannot be computed from `ROWS`.
        let mut blocks = [[[vdupq_n_f32(0.0); 2]; VECTORS]; ROWS];
        for pair in 0..pairs {
            for v in 0..VECTORS {
                blocks[pair][v] = exchange_halves($sums[2 * pair][v], $sums[second_row(pair)][v]);
            }
        }
        let mut activations = [vdupq_n_f32(0.0); ROWS];
        for offset in $offsets.step_by(8) {
            $prefetcher.advance();
            for pair in 0..pairs {
                let step_of = |row: usize| $rows[row].add(offset).cast::<float32x2_t>().read_unaligned();
                activations[pair] = vcombine_f32(step_of(2 * pair), step_of(second_row(pair)));
            }
            for v in 0..VECTORS {
                for side in 0..2 {
                    let two_columns = load::<16>($panel.add((2 * v + side) * 16));
                    for pair in 0..pairs {
                        blocks[pair][v][side] =
                            $multiply(blocks[pair][v][side], activations[pair], two_columns);
                    }
                }
            }
            $panel = $panel.add(VECTORS * LANES * 8);
        }
        for pair in 0..pairs {
            for v in 0..VECTORS {
                [$sums[2 * pair][v], $sums[second_row(pair)][v]] =
                    exchange_halves(blocks[pair][v][0], blocks[pair][v][1]);
            }
        }
    }};
}

/// Defines a token, and implements [`Instruction`] for it. `accumulate` is given the tile as NEON registers, and
/// the range of bytes to add from each row.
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
        accumulate: |$sums:ident, $rows:ident, $offsets:ident, $panel:ident, $prefetcher:ident| $accumulate:expr,
    }) => {
        #[derive(Clone, Copy)]
        pub(in crate::product) struct $token(());

        impl $token {
            /// The token, if this instruction can multiply the format.
            pub fn new(format: ProductFormat) -> Option<Self> {
                let fits = format.operand() == OperandType::$operand && format.isa().tier() >= Tier::$tier;
                fits.then_some(Self(()))
            }
        }

        impl Instruction for $token {
            type Token = Baseline;
            const NAME: &'static str = $name;
            const INTEGER: bool = OperandType::$operand.is_integer();
            const STEP_BYTES: usize = $step_bytes;
            const MAX_ROWS: [usize; MAX_TILE_VECTORS] = $max_rows;
            const UNROLL: usize = $unroll;

            #[inline(always)]
            fn token(self) -> Baseline {
                Baseline
            }

            fn enable<R>(self, body: impl FnOnce() -> R) -> R {
                // SAFETY: the token proves these features.
                outlined(|| unsafe { with_features!($features, body()) })
            }

            #[inline(always)]
            fn dot(self, sums: f32x4, activations: f32x4, weights: f32x4) -> f32x4 {
                #[allow(unused_unsafe)]
                // SAFETY: the token proves the instruction.
                to_wide(unsafe { $dot(from_wide(sums), from_wide(activations), from_wide(weights)) })
            }

            #[inline(always)]
            #[allow(clippy::needless_range_loop, reason = "the indices select registers")]
            unsafe fn accumulate<const ROWS: usize, const VECTORS: usize>(
                self,
                tile: &mut Tile<Self, ROWS, VECTORS>,
                $rows: [*const u8; ROWS],
                offset: usize,
                mut $panel: *const u8,
                steps: usize,
                $prefetcher: &mut Prefetcher,
            ) {
                let $offsets = offset..offset + steps * $step_bytes;
                // SAFETY: the token proves the instruction, the caller vouches for the memory, and the two
                // vector types have one layout.
                unsafe {
                    let $sums = &mut *std::ptr::from_mut(tile).cast::<[[Neon; VECTORS]; ROWS]>();
                    $accumulate
                }
            }
        }
    };
}

/// The columns in a vector of sums.
const LANES: usize = 4;

/// The steps of a row that the by-lane loop loads at once.
const STEPS_PER_LOAD: usize = 4;

/// In the widest tile, 24 sums, 6 rows and two vectors of weights fill the 32 registers.
const BY_LANE_MAX_ROWS: [usize; MAX_TILE_VECTORS] = [8, 8, 6, 6];

/// Two rows share a register here, which makes room for eight rows of three vectors.
const BY_BLOCKS_MAX_ROWS: [usize; MAX_TILE_VECTORS] = [8, 8, 8, 6];

/// The products that are summed in `f16` before they join the `f32` sums: few enough that the rounding adds little
/// to that of the operands.
const F16_BLOCK_STEPS: usize = 32;

instruction!(Fmla {
    operand: F32,
    tier: Baseline,
    name: "neon",
    features: "neon",
    max_rows: BY_LANE_MAX_ROWS,
    step_bytes: 4,
    unroll: STEPS_PER_LOAD,
    dot: vfmaq_f32,
    accumulate: |sums, rows, offsets, panel, prefetcher| by_lane!(
        vfmaq_laneq_f32, sums, rows, offsets, panel, prefetcher,
        step_bytes: 4, registers: VECTORS, load_weights: |step: *const u8, v: usize| load::<16>(step.add(v * 16))
    ),
});

instruction!(Sdot {
    operand: I8,
    tier: NeonDot,
    name: "neon sdot",
    features: "dotprod",
    max_rows: BY_LANE_MAX_ROWS,
    step_bytes: 4,
    unroll: STEPS_PER_LOAD,
    dot: sdot,
    accumulate: |sums, rows, offsets, panel, prefetcher| by_lane!(
        sdot_lane, sums, rows, offsets, panel, prefetcher,
        step_bytes: 4, registers: VECTORS, load_weights: |step: *const u8, v: usize| load::<16>(step.add(v * 16))
    ),
});

instruction!(Smlal {
    operand: I16,
    tier: Baseline,
    name: "neon",
    features: "neon",
    max_rows: BY_LANE_MAX_ROWS,
    step_bytes: 2,
    unroll: STEPS_PER_LOAD,
    dot: dot_i16,
    accumulate: |sums, rows, offsets, panel, prefetcher| by_lane!(
        smlal_lane, sums, rows, offsets, panel, prefetcher,
        step_bytes: 2, registers: VECTORS, load_weights: |step: *const u8, v: usize| load::<8>(step.add(v * 8))
    ),
});

instruction!(Smmla {
    operand: I8,
    tier: NeonMatrix,
    name: "neon smmla",
    features: "dotprod,i8mm",
    max_rows: BY_BLOCKS_MAX_ROWS,
    step_bytes: 8,
    unroll: 1,
    dot: sdot,
    accumulate: |sums, rows, offsets, panel, prefetcher| by_blocks!(
        smmla, sums, rows, offsets, panel, prefetcher
    ),
});

instruction!(Bfmmla {
    operand: BF16,
    tier: NeonMatrix,
    name: "neon bfmmla",
    features: "bf16",
    max_rows: BY_BLOCKS_MAX_ROWS,
    step_bytes: 8,
    unroll: 1,
    dot: bfdot,
    accumulate: |sums, rows, offsets, panel, prefetcher| by_blocks!(
        bfmmla, sums, rows, offsets, panel, prefetcher
    ),
});

instruction!(FmlaF16 {
    operand: F16,
    tier: NeonDot,
    name: "neon fp16",
    features: "fp16",
    max_rows: [8, 8, 5, 5],
    step_bytes: 2,
    unroll: STEPS_PER_LOAD,
    dot: dot_f16,
    accumulate: |sums, rows, offsets, panel, prefetcher| {
        // A register of `f16` covers two vectors of columns, or one at the end of an odd number.
        let load_weights = |step: *const u8, register: usize| {
            let from = step.add(register * 16);
            if 2 * register + 1 < VECTORS { load::<16>(from) } else { load::<8>(from) }
        };
        let block_bytes = F16_BLOCK_STEPS * Self::STEP_BYTES;
        for first in offsets.clone().step_by(block_bytes) {
            let mut block_sums = [[vdupq_n_f32(0.0); VECTORS]; ROWS];
            by_lane!(
                fmla_f16_lane, block_sums, rows, first..offsets.end.min(first + block_bytes), panel, prefetcher,
                step_bytes: 2, registers: VECTORS.div_ceil(2), load_weights: load_weights
            );
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    sums[r][v] = vaddq_f32(sums[r][v], widen_f16(block_sums[r][v / 2])[v % 2]);
                }
            }
        }
    },
});

/// Evaluates `$body` with the first instruction in the list that can multiply the format. So bytes go to `smmla`
/// where the CPU has it, and otherwise to `sdot`.
macro_rules! select {
    ($format:ident, $instruction:ident => $body:expr) => {
        $crate::product::instruction::neon::select!($format, $instruction => $body;
            Fmla Smmla Sdot Smlal Bfmmla FmlaF16)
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
