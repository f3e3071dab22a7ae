//! Multiplying [compact](crate::product::compact) panels as they are, by widening each vector that a tile loads.

use super::{Instruction, MAX_TILE_VECTORS, Vector, has_32_registers};
use crate::product::OperandType;
use crate::product::prefetch::CACHE_LINE_BYTES;
use crate::vector::{Floats, SimdToken};

/// The most rows in a tile. Their sums leave every tier enough registers to widen in.
pub(in crate::product) const TILE_ROWS: usize = 4;

/// An instruction for `f32`, with weights of `bf16` or else of `f16`.
#[derive(Clone, Copy)]
pub(in crate::product) struct Widening<I, K, const IS_BF16: bool> {
    pub instruction: I,
    pub keeper: K,
}

/// What becomes of widened weights, apart from being multiplied.
pub(in crate::product) trait Keeper: Copy {
    /// Takes the vector that was widened from this address.
    ///
    /// # Safety
    /// The keeper must have a place for it.
    unsafe fn keep<S: SimdToken>(self, from: *const u8, weights: S::F32);
}

/// Keeps nothing.
#[derive(Clone, Copy)]
pub(in crate::product) struct Discard;

impl Keeper for Discard {
    #[inline(always)]
    unsafe fn keep<S: SimdToken>(self, _: *const u8, _: S::F32) {}
}

/// Writes the weights from `compact` on to the same places from `widened` on.
#[derive(Clone, Copy)]
pub(in crate::product) struct Store {
    pub compact: *const u16,
    pub widened: *mut f32,
}

impl Keeper for Store {
    #[inline(always)]
    unsafe fn keep<S: SimdToken>(self, from: *const u8, weights: S::F32) {
        // SAFETY: the caller vouches for the place.
        unsafe { weights.write(self.widened.offset(from.cast::<u16>().offset_from(self.compact))) }
    }
}

impl<I: Instruction, K: Keeper, const IS_BF16: bool> Instruction for Widening<I, K, IS_BF16> {
    type Token = I::Token;
    const NAME: &'static str = I::NAME;
    const OPERAND: OperandType = OperandType::F32;
    const WEIGHT_STEP_BYTES: usize = size_of::<u16>();
    const MAX_ROWS: [usize; MAX_TILE_VECTORS] = {
        // It takes the instruction's own panels, so it needs a tile of each width that the instruction has.
        let mut max_rows = [0; MAX_TILE_VECTORS];
        let mut index = 0;
        while index < MAX_TILE_VECTORS && I::MAX_ROWS[index] > 0 {
            max_rows[index] = TILE_ROWS;
            index += 1;
        }
        max_rows
    };
    /// With more steps of 128 bits, the compiler widens them all ahead, and spills.
    const UNROLL: usize = match I::Token::LANES {
        4 if has_32_registers::<I>() => 2,
        4 => 1,
        _ => I::UNROLL,
    };

    #[inline(always)]
    fn token(self) -> I::Token {
        self.instruction.token()
    }

    #[inline(always)]
    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        self.instruction.enable(body)
    }

    #[inline(always)]
    fn dot(self, sums: Vector<Self>, activations: Vector<Self>, weights: Vector<Self>) -> Vector<Self> {
        self.instruction.dot(sums, activations, weights)
    }

    #[inline(always)]
    unsafe fn load_weights(self, from: *const u8) -> Vector<Self> {
        let s = self.token();
        // SAFETY: the caller vouches for the weights, and so for their place with the keeper.
        unsafe {
            let weights = if IS_BF16 { s.read_bf16(from.cast()) } else { s.read_f16(from.cast()) };
            self.keeper.keep::<I::Token>(from, weights);
            weights
        }
    }

    /// A product of few rows waits for memory, so every line is prefetched.
    #[inline(always)]
    fn prefetches_per_iteration(vectors: usize) -> usize {
        (Self::UNROLL * vectors * I::Token::LANES * Self::WEIGHT_STEP_BYTES).div_ceil(CACHE_LINE_BYTES)
    }
}
