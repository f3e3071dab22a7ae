//! Products with weights of 2, 4 or 8 bits that are quantized in blocks, and stay packed.
//!
//! A language model's products have one row for each new token, or hundreds for a prompt. The first kind takes as long
//! as reading the weights does, and the second as long as the arithmetic:
//!
//! | Activations | A few rows | More rows | In |
//! |---|---|---|---|
//! | Stay `f32` | Weights become floats in registers | A panel becomes floats in a buffer, for the ordinary GEMM | `floats` |
//! | Are rounded to bytes | Weights become bytes in registers | A panel becomes bytes in a buffer, for tiles of rows | `bytes` |
//!
//! Both ways in a line of that table give the same bits, so a row's results do not depend on the other rows.
//!
//! | Word | Meaning |
//! |---|---|
//! | code | A weight's integer, from 0 to `2^bits - 1` |
//! | level | What a code stands for before the offset and the scale: its distance from the middle code, or its entry in a codebook |
//! | offset | The level that stands for zero. A weight is `(level - offset) * scale` |
//! | group | Consecutive weights of a column that share a scale and an offset. Rounded activations share a scale in the same groups |
//! | unit | 16 weights of a column, which the innermost loops take at once. A group is whole units |
//!
//! `layout` describes the packed panels, which all of these read. `activations` rounds rows to bytes, and `dot` has
//! each tier's way of multiplying those.

mod activations;
mod bytes;
mod dot;
mod floats;
mod layout;
#[cfg(test)]
mod tests;

pub use bytes::{multiply_rounded, rounded_instruction_name, rounded_scratch_bytes, rounded_tile_rows};
pub use floats::{multiply_unrounded, unrounded_scratch_bytes};
pub use layout::{BlockLayout, BlockPanels, GroupParams};

use super::prefetch::{CACHE_LINE_BYTES, Prefetcher};
use crate::vector::{Floats, SimdToken};

/// The weights in a unit.
const UNIT: usize = 16;

/// The vectors of columns in a panel. With more, a tile's integer and float sums would not fit the registers.
const VECTORS: usize = 2;

/// Rows of activations, and what to multiply them by.
#[derive(Clone, Copy, Debug)]
pub struct BlockProduct<'a> {
    /// A row of [`BlockLayout::depth`] elements for each row of the output, without gaps.
    pub rows: &'a [f32],
    /// The weights, from the output's first column on.
    pub panels: BlockPanels<'a>,
    /// What the sums of each column start from.
    pub bias: &'a [f32],
}

/// A value for each of a panel's columns, or zero for those that the slice lacks.
#[inline(always)]
fn load_columns<S: SimdToken>(s: S, from: &[f32]) -> [S::F32; VECTORS] {
    if from.len() >= VECTORS * S::LANES {
        [s.load(from), s.load(&from[S::LANES..])]
    } else {
        [s.load_partial(from), s.load_partial(from.get(S::LANES..).unwrap_or_default())]
    }
}

/// Stores the values of as many of a panel's columns as fit.
#[inline(always)]
fn store_columns<S: SimdToken>([first, second]: [S::F32; VECTORS], to: &mut [f32]) {
    if to.len() >= VECTORS * S::LANES {
        first.store(to);
        second.store(&mut to[S::LANES..]);
    } else {
        first.store_partial(to);
        second.store_partial(to.get_mut(S::LANES..).unwrap_or_default());
    }
}

/// Asks for as much of the panels as `words` is, some way ahead of it. A core that reads on its own keeps too few
/// requests in flight to get all that the memory can give.
#[inline(always)]
fn prefetch_ahead(words: &[i32]) {
    const DISTANCE_BYTES: usize = 4096;

    let next = words.as_ptr().cast::<u8>().wrapping_add(DISTANCE_BYTES);
    let mut prefetcher = Prefetcher { next, stride: CACHE_LINE_BYTES };
    for _ in 0..size_of_val(words).div_ceil(CACHE_LINE_BYTES) {
        prefetcher.advance();
    }
}
