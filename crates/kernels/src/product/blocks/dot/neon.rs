//! Multiplying bytes on AArch64, where both operands are signed.

#![allow(
    unsafe_code,
    reason = "intrinsics and `asm!` are unsafe; an instruction's token proves that the CPU has it"
)]

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::cast;
use wide::i32x4;

use super::{ByteDot, Operands, PanelInts, STEPS_PER_UNIT, UNIT, VECTORS, in_each_byte, step_of};
use crate::Isa;
use crate::isa::Tier;
use crate::product::instruction::neon::intrinsics::{dot_i8, load_unmerged, sdot_lane, smmla};
use crate::product::instruction::outlined;
use crate::vector::baseline::Baseline;
use crate::vector::with_features;

/// Armv8.0's widening multiplications.
#[derive(Clone, Copy)]
pub(in crate::product::blocks) struct Smlal;

#[derive(Clone, Copy)]
pub(in crate::product::blocks) struct Sdot(());

/// Multiplies two rows by two columns, over eight bytes. So a tile has an even number of rows.
#[derive(Clone, Copy)]
pub(in crate::product::blocks) struct Smmla(Sdot);

impl Sdot {
    pub fn new(isa: Isa) -> Option<Self> {
        (isa.tier() >= Tier::NeonDot).then_some(Self(()))
    }
}

impl Smmla {
    pub fn new(isa: Isa) -> Option<Self> {
        Sdot::new(isa).filter(|_| isa.tier() >= Tier::NeonMatrix).map(Self)
    }
}

/// Shifts each byte left by a positive count, or right with its sign by a negative one.
#[inline(always)]
fn shift_bytes(bytes: i32x4, count: i8) -> i32x4 {
    // SAFETY: NEON is part of the target.
    cast(unsafe { vshlq_s8(cast(bytes), vdupq_n_s8(count)) })
}

/// Moves one step of packed words to the highest bits of each byte, with the earlier steps still below it.
#[inline(always)]
fn raise(words: i32x4, bits: usize, step: usize) -> i32x4 {
    shift_bytes(words, (8 - bits - step * bits) as i8)
}

/// Zeros, from memory: clearing a register takes a turn of a pipe that multiplies, while the load pipes are idle.
#[inline(always)]
fn loaded_zeros() -> i32x4 {
    static ZEROS: [u8; 16] = [0; 16];
    // SAFETY: the array is a whole vector.
    cast(unsafe { load_unmerged(ZEROS.as_ptr()) })
}

/// Adds the products of four steps of weights and activations, whose sums fit 16 bits. Given intrinsics, the compiler
/// would move the high halves to registers of their own, and run out of those.
#[inline(always)]
fn add_narrow_steps(sums: i32x4, steps: [(i32x4, i32x4); STEPS_PER_UNIT]) -> i32x4 {
    let mut sums: int32x4_t = cast(sums);
    let [w0, a0, w1, a1, w2, a2, w3, a3]: [int8x16_t; 8] = cast(steps.map(<[i32x4; 2]>::from));
    // SAFETY: NEON is part of the target, and the instructions touch only these registers.
    unsafe {
        // `low` has the products of the first two columns, and `high` those of the other two.
        asm!(
            "smull {low:v}.8h, {w0:v}.8b, {a0:v}.8b", "smull2 {high:v}.8h, {w0:v}.16b, {a0:v}.16b",
            "smlal {low:v}.8h, {w1:v}.8b, {a1:v}.8b", "smlal2 {high:v}.8h, {w1:v}.16b, {a1:v}.16b",
            "smlal {low:v}.8h, {w2:v}.8b, {a2:v}.8b", "smlal2 {high:v}.8h, {w2:v}.16b, {a2:v}.16b",
            "smlal {low:v}.8h, {w3:v}.8b, {a3:v}.8b", "smlal2 {high:v}.8h, {w3:v}.16b, {a3:v}.16b",
            "addp {low:v}.8h, {low:v}.8h, {high:v}.8h", "sadalp {sums:v}.4s, {low:v}.8h",
            sums = inout(vreg) sums, low = out(vreg) _, high = out(vreg) _,
            w0 = in(vreg) w0, w1 = in(vreg) w1, w2 = in(vreg) w2, w3 = in(vreg) w3,
            a0 = in(vreg) a0, a1 = in(vreg) a1, a2 = in(vreg) a2, a3 = in(vreg) a3,
            options(nomem, nostack, preserves_flags),
        );
    }
    cast(sums)
}

impl ByteDot for Smlal {
    type Token = Baseline;
    type ForOneRow = Self;
    const NAME: &'static str = "baseline";
    const SUMS_IN_16_BITS: bool = true;

    fn token(self) -> Baseline {
        Baseline
    }

    fn for_one_row(self) -> Self {
        self
    }

    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        outlined(body)
    }

    #[inline(always)]
    fn operands(_bits: usize) -> Operands {
        Operands { gain: 1, shift: 0 }
    }

    #[inline(always)]
    fn decode(self, words: i32x4, bits: usize, step: usize) -> i32x4 {
        shift_bytes(raise(words, bits, step), bits as i8 - 8)
    }

    #[inline(always)]
    fn start(self, _always_zero: &i32) -> i32x4 {
        i32x4::ZERO
    }

    #[inline(always)]
    fn add_unit<const ROWS: usize>(
        self,
        sums: &mut [PanelInts<Self>; ROWS],
        weights_of: impl Fn(usize) -> PanelInts<Self>,
        activations: &[[i8; UNIT]; ROWS],
        is_wide: bool,
    ) {
        let weights = [weights_of(0), weights_of(1), weights_of(2), weights_of(3)];
        for (sums, activations) in sums.iter_mut().zip(activations) {
            for (v, sums) in sums.iter_mut().enumerate() {
                let operands = |step: usize| (weights[step][v], i32x4::splat(step_of(activations, step)));
                let steps = [operands(0), operands(1), operands(2), operands(3)];
                *sums = if is_wide {
                    steps.into_iter().fold(*sums, |sums, (w, a)| cast(dot_i8(cast(sums), cast(w), cast(a))))
                } else {
                    add_narrow_steps(*sums, steps)
                };
            }
        }
    }
}

impl ByteDot for Sdot {
    type Token = Baseline;
    type ForOneRow = Self;
    const NAME: &'static str = "dotprod";

    fn token(self) -> Baseline {
        Baseline
    }

    fn for_one_row(self) -> Self {
        self
    }

    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: the token proves the feature.
        unsafe { with_features!("dotprod", body()) }
    }

    #[inline(always)]
    fn operands(bits: usize) -> Operands {
        Operands::in_highest_bits(bits)
    }

    #[inline(always)]
    fn decode(self, words: i32x4, bits: usize, step: usize) -> i32x4 {
        let raised = raise(words, bits, step);
        if step == 0 { raised } else { raised & i32x4::splat(in_each_byte(u8::MAX << (8 - bits))) }
    }

    #[inline(always)]
    fn start(self, _always_zero: &i32) -> i32x4 {
        loaded_zeros()
    }

    #[inline(always)]
    fn add_unit<const ROWS: usize>(
        self,
        sums: &mut [PanelInts<Self>; ROWS],
        weights_of: impl Fn(usize) -> PanelInts<Self>,
        activations: &[[i8; UNIT]; ROWS],
        _is_wide: bool,
    ) {
        macro_rules! add_steps {
            ($($step:literal)*) => {$(
                let weights = weights_of($step);
                for (sums, &activations) in sums.iter_mut().zip(activations) {
                    for v in 0..VECTORS {
                        let [old, w, a] = [cast(sums[v]), cast(weights[v]), cast(activations)];
                        // SAFETY: the token proves the instruction.
                        sums[v] = cast(unsafe { sdot_lane::<$step>(old, w, a) });
                    }
                }
            )*};
        }
        add_steps!(0 1 2 3);
    }
}

/// In this instruction's order, a vector of weights is eight bytes of each of two columns, and one of activations is
/// those of two rows. `sums[row + i][v]`, for an even `row`, holds those two rows of the `i`th two columns of `v`.
impl ByteDot for Smmla {
    type Token = Baseline;
    type ForOneRow = Sdot;
    const NAME: &'static str = "i8mm";

    fn token(self) -> Baseline {
        Baseline
    }

    fn for_one_row(self) -> Sdot {
        self.0
    }

    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: the token proves the feature.
        unsafe { with_features!("i8mm", body()) }
    }

    #[inline(always)]
    fn operands(bits: usize) -> Operands {
        Sdot::operands(bits)
    }

    #[inline(always)]
    fn decode(self, words: i32x4, bits: usize, step: usize) -> i32x4 {
        self.0.decode(words, bits, step)
    }

    #[inline(always)]
    fn start(self, _always_zero: &i32) -> i32x4 {
        loaded_zeros()
    }

    #[inline(always)]
    fn add_unit<const ROWS: usize>(
        self,
        sums: &mut [PanelInts<Self>; ROWS],
        weights_of: impl Fn(usize) -> PanelInts<Self>,
        activations: &[[i8; UNIT]; ROWS],
        _is_wide: bool,
    ) {
        for half in 0..2 {
            let weights = [weights_of(2 * half), weights_of(2 * half + 1)];
            for (sums, activations) in
                sums.as_chunks_mut::<2>().0.iter_mut().zip(activations.as_chunks::<2>().0)
            {
                for (sums, weights) in sums.iter_mut().zip(weights) {
                    for v in 0..VECTORS {
                        // SAFETY: the token proves the instruction.
                        sums[v] =
                            cast(unsafe { smmla(cast(sums[v]), cast(activations[half]), cast(weights[v])) });
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn place<const ROWS: usize>(tile: &mut [[i8; UNIT]; ROWS], row: usize, activations: [i8; UNIT]) {
        for (half, bytes) in activations.as_chunks::<8>().0.iter().enumerate() {
            tile[row / 2 * 2 + half][row % 2 * 8..][..8].copy_from_slice(bytes);
        }
    }

    #[inline(always)]
    fn arrange(self, mut steps: [PanelInts<Self>; STEPS_PER_UNIT]) -> [PanelInts<Self>; STEPS_PER_UNIT] {
        for [first, second] in steps.as_chunks_mut().0 {
            for v in 0..VECTORS {
                let (a, b) = (cast(first[v]), cast(second[v]));
                // SAFETY: NEON is part of the target.
                (first[v], second[v]) = unsafe { (cast(vzip1q_s32(a, b)), cast(vzip2q_s32(a, b))) };
            }
        }
        steps
    }

    #[inline(always)]
    fn by_rows<const ROWS: usize>(self, mut sums: [PanelInts<Self>; ROWS]) -> [PanelInts<Self>; ROWS] {
        for [first, second] in sums.as_chunks_mut().0 {
            for v in 0..VECTORS {
                let (a, b) = (cast(first[v]), cast(second[v]));
                // SAFETY: NEON is part of the target.
                (first[v], second[v]) = unsafe { (cast(vzip1q_s64(a, b)), cast(vzip2q_s64(a, b))) };
            }
        }
        sums
    }
}

/// See [`ByteDot`]. A tile has as many rows as leave its integer and float sums in registers.
macro_rules! select {
    ($isa:expr, $dot:ident, $rows:ident => $body:expr) => {{
        use $crate::product::blocks::dot::neon::{Sdot, Smlal, Smmla};
        if let Some($dot) = Smmla::new($isa) {
            const $rows: usize = 4;
            $body
        } else if let Some($dot) = Sdot::new($isa) {
            const $rows: usize = 4;
            $body
        } else {
            const $rows: usize = 2;
            let $dot = Smlal;
            $body
        }
    }};
}
pub(in crate::product::blocks) use select;
