//! Multiplying through the `wide` crate: SSE2 on x86-64, and the only choice on architectures with no module here.

use super::{Instruction, MAX_TILE_VECTORS, Vector, dot_i16_pairs, outlined};
use crate::product::OperandType;
use crate::vector::Floats;
use crate::vector::baseline::Baseline;

/// Eight sums, which leaves half of SSE2's registers for operands and products.
const MAX_ROWS: [usize; MAX_TILE_VECTORS] = [4, 4, 0, 0];

/// A multiplication and an addition of `f32`.
#[derive(Clone, Copy)]
pub(in crate::product) struct PortableF32;

impl Instruction for PortableF32 {
    type Token = Baseline;
    const NAME: &'static str = "baseline";
    const OPERAND: OperandType = OperandType::F32;
    const MAX_ROWS: [usize; MAX_TILE_VECTORS] = MAX_ROWS;
    const UNROLL: usize = 4;

    fn token(self) -> Baseline {
        Baseline
    }

    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        outlined(body)
    }

    #[inline(always)]
    fn dot(self, sums: Vector<Self>, activations: Vector<Self>, weights: Vector<Self>) -> Vector<Self> {
        Floats::<Baseline>::mul_add(activations, weights, sums)
    }
}

/// Pairs of `i16`, as `pmaddwd` multiplies them.
#[derive(Clone, Copy)]
pub(in crate::product) struct PortableI16;

impl Instruction for PortableI16 {
    type Token = Baseline;
    const NAME: &'static str = "baseline";
    const OPERAND: OperandType = OperandType::I16;
    const MAX_ROWS: [usize; MAX_TILE_VECTORS] = MAX_ROWS;
    // With more, the compiler reorders the additions and spills.
    const UNROLL: usize = 1;

    fn token(self) -> Baseline {
        Baseline
    }

    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        outlined(body)
    }

    #[inline(always)]
    fn dot(self, sums: Vector<Self>, activations: Vector<Self>, weights: Vector<Self>) -> Vector<Self> {
        dot_i16_pairs(sums, activations, weights)
    }
}

/// Evaluates `$body` with the instruction for a format of the baseline tier, which is `F32` or `I16`.
macro_rules! select {
    ($format:ident, $instruction:ident => $body:expr) => {
        if $format.operand() == $crate::product::OperandType::F32 {
            let $instruction = $crate::product::instruction::portable::PortableF32;
            $body
        } else {
            let $instruction = $crate::product::instruction::portable::PortableI16;
            $body
        }
    };
}
pub(in crate::product) use select;
