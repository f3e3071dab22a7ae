//! Multiplying bytes through the `wide` crate: SSE2 on x86-64, and the only choice on architectures with no module here.

use bytemuck::cast;
use wide::{i16x8, i32x4};

use super::{ByteDot, Operands, PanelInts, STEPS_PER_UNIT, UNIT, in_each_byte, step_of};
use crate::product::instruction::outlined;
use crate::vector::baseline::Baseline;

/// Widens the even bytes and the odd ones to 16 bits, and multiplies those in pairs.
#[derive(Clone, Copy)]
pub(in crate::product::blocks) struct WidenedPairs;

#[inline(always)]
fn even_and_odd_bytes(bytes: i32x4) -> [i16x8; 2] {
    let pairs: i16x8 = cast(bytes);
    [(pairs << 8) >> 8, pairs >> 8]
}

impl ByteDot for WidenedPairs {
    type Token = Baseline;
    type ForOneRow = Self;
    const NAME: &'static str = "baseline";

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
    fn operands(bits: usize) -> Operands {
        Operands::in_highest_bits(bits)
    }

    #[inline(always)]
    fn decode(self, words: i32x4, bits: usize, step: usize) -> i32x4 {
        (words << (8 - bits - step * bits) as u32) & i32x4::splat(in_each_byte(u8::MAX << (8 - bits)))
    }

    #[inline(always)]
    fn add_unit<const ROWS: usize>(
        self,
        sums: &mut [PanelInts<Self>; ROWS],
        weights_of: impl Fn(usize) -> PanelInts<Self>,
        activations: &[[i8; UNIT]; ROWS],
        _is_wide: bool,
    ) {
        for step in 0..STEPS_PER_UNIT {
            let [first, second] = weights_of(step);
            let weights = [even_and_odd_bytes(first), even_and_odd_bytes(second)];
            for (sums, activations) in sums.iter_mut().zip(activations) {
                let [even, odd] = even_and_odd_bytes(i32x4::splat(step_of(activations, step)));
                for (sums, [even_weights, odd_weights]) in sums.iter_mut().zip(weights) {
                    *sums += even.dot(even_weights) + odd.dot(odd_weights);
                }
            }
        }
    }
}

/// See [`ByteDot`].
macro_rules! select {
    ($isa:expr, $dot:ident, $rows:ident => $body:expr) => {{
        let _: $crate::Isa = $isa;
        const $rows: usize = 3;
        let $dot = $crate::product::blocks::dot::portable::WidenedPairs;
        $body
    }};
}
pub(in crate::product::blocks) use select;
