//! `f32` weights that are kept in 16 bits, because that loses nothing.
//!
//! Most language and speech models are trained in `f16` or `bf16`, and exported as `f32`. A product of a few rows
//! takes as long as reading its weights does, so it is twice as fast if they are read in their first type. A
//! *compact* panel is a panel of `f32` with each element narrowed, in the same order. It is widened again on the
//! way to the same instruction, and so gives the same bits.
//!
//! | Rows | The weights are widened | In |
//! |---|---|---|
//! | A few | By each tile | `instruction/widening.rs` |
//! | Many | By the first tile, which stores them for the others | `gemm/schedule/widened.rs` |

use crate::vector::dispatch;
use crate::{Isa, convert};

/// The type of a compact panel's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant is named after its Rust type")]
pub enum HalfType {
    BF16,
    F16,
}

impl HalfType {
    /// A type that holds all these values exactly, if there is one that the tier widens quickly. NaN and the
    /// infinities count as held by neither.
    pub fn holding(isa: Isa, values: &[f32]) -> Option<Self> {
        /// Weights that were trained in `f32` show it in their first block.
        const BLOCK: usize = 1024;

        let (mut is_bf16, mut is_f16) = (true, widens_f16(isa.lanes()));
        for block in values.chunks(BLOCK) {
            dispatch!(isa, _s => {
                is_bf16 = is_bf16 && block.iter().fold(true, |all, &value| all & fits_bf16(value));
                is_f16 = is_f16 && block.iter().fold(true, |all, &value| all & fits_f16(value));
            });
            if !is_bf16 && !is_f16 {
                return None;
            }
        }
        Some(if is_bf16 { Self::BF16 } else { Self::F16 })
    }

    /// Whether [`Self::holding`] could give this type for these values.
    pub fn holds(self, isa: Isa, values: &[f32]) -> bool {
        match self {
            Self::BF16 => values.iter().all(|&value| fits_bf16(value)),
            Self::F16 => widens_f16(isa.lanes()) && values.iter().all(|&value| fits_f16(value)),
        }
    }

    /// Writes the compact form of a panel of `f32`.
    pub fn narrow(self, isa: Isa, panel: &[f32], compact: &mut [u16]) {
        match self {
            Self::BF16 => convert::f32_to_bf16(isa, panel, compact),
            Self::F16 => convert::f32_to_f16(isa, panel, compact),
        }
    }
}

/// Whether the tier with this many lanes has an instruction that widens `f16`. Every tier widens `bf16`, by a shift.
const fn widens_f16(lanes: usize) -> bool {
    cfg!(target_arch = "aarch64") || lanes > 4
}

#[inline(always)]
fn fits_bf16(value: f32) -> bool {
    value.is_finite() & (value.to_bits() as u16 == 0)
}

#[inline(always)]
fn fits_f16(value: f32) -> bool {
    const GREATEST: f32 = 65504.0;
    /// The bits of an `f32`'s fraction that an `f16` lacks.
    const EXTRA_BITS: u32 = (1 << 13) - 1;

    let magnitude = value.abs();
    // Every `f16` is a multiple of 2^-24. So are the `f32` from 0.5 to 1, so adding 0.5 rounds away anything finer.
    let is_on_grid = (magnitude >= 0.5) | ((magnitude + 0.5) - 0.5 == magnitude);
    (magnitude <= GREATEST) & (value.to_bits() & EXTRA_BITS == 0) & is_on_grid
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn a_value_fits_if_it_is_finite_and_survives_a_round_trip() {
        for upper in 0..1u32 << 20 {
            for value in [upper << 12, upper << 12 | 1].map(f32::from_bits) {
                assert_eq!(fits_f16(value), value.is_finite() && f16::from_f32(value).to_f32() == value);
                assert_eq!(fits_bf16(value), value.is_finite() && bf16::from_f32(value).to_f32() == value);
            }
        }
    }

    #[test]
    fn one_type_must_hold_every_value() {
        let (only_f16, only_bf16) = (1.0 + 1.0 / 1024.0, 1048576.0);
        for isa in Isa::available() {
            let holding = |first: f32, last: f32| {
                HalfType::holding(isa, &[&[first][..], &[0.5; 3000], &[last]].concat())
            };
            assert_eq!(holding(-0.0, only_bf16), Some(HalfType::BF16));
            if isa != Isa::BASELINE {
                assert_eq!(holding(0.0, only_f16), Some(HalfType::F16));
            }
            assert_eq!(holding(only_f16, only_bf16), None);
            assert_eq!(holding(0.0, 0.1), None);
        }
    }
}
