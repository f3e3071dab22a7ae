//! Intel's Advanced Matrix Extensions: eight *matrix registers*, each of up to 16 rows of 64 bytes.
//!
//! Intel calls them tiles, which here means something else. One instruction multiplies up to 16 steps of up to 16 rows
//! by one vector of a panel's columns. It takes panels as they are packed for `vpdpbusd` and `vdpbf16ps`, so the
//! same weights serve both. A [`Block`] uses all eight registers:
//!
//! ```text
//!                            weights
//!                        ┌──────┬──────┐
//!                        │ tmm6 │ tmm7 │   `depth` steps
//!                        └──────┴──────┘
//!             ┌──────┐   ┌──────┬──────┐
//!  activations│ tmm4 │   │ tmm0 │ tmm1 │   the upper strip of rows
//!             ├──────┤   ├──────┼──────┤
//!             │ tmm5 │   │ tmm2 │ tmm3 │   the lower strip
//!             └──────┘   └──────┴──────┘
//!                             sums
//! ```
//!
//! Stable Rust has no intrinsics for them, and the compiler never uses these registers, so the assembly below is all
//! that touches them.

#![allow(unsafe_code, reason = "the instructions are in assembly, and read and write through pointers")]

use std::arch::asm;

use crate::product::prefetch::Prefetcher;
use crate::product::{Lhs, OperandType, ProductFormat, Word};

/// The most rows in a register. For weights, those are steps.
pub(in crate::product) const MAX_ROWS: usize = 16;

/// The words in a row of a register.
const LANES: usize = 16;

const WORD_BYTES: usize = size_of::<Word>();

/// The largest panel that stays in the first-level cache beside a block's rows.
const MAX_CACHED_PANEL_BYTES: usize = 24 << 10;

/// The steps that each instruction takes from spans of this many. A register's size cannot change within a sum, so
/// they must divide the span.
pub(in crate::product) fn depth_for(span_steps: usize) -> usize {
    (2..=MAX_ROWS).rfind(|&depth| span_steps.is_multiple_of(depth)).unwrap_or(1)
}

/// Proves that this process may use the matrix registers.
#[derive(Clone, Copy)]
pub(in crate::product) struct Amx {
    is_bf16: bool,
    depth: u8,
}

impl Amx {
    /// The token, if the format asks for AMX, which only that of the tier can.
    pub fn new(format: ProductFormat) -> Option<Self> {
        let depth = format.amx_depth()? as u8;
        Some(Self { is_bf16: format.operand() == OperandType::BF16, depth })
    }

    /// Panics unless the rows' spans are those that the format was chosen for.
    pub fn registers(self, lhs: &Lhs<'_>) -> MatrixRegisters {
        assert!(
            lhs.span_steps.is_multiple_of(self.depth.into()),
            "the format is for spans of another length"
        );
        MatrixRegisters { is_bf16: self.is_bf16, depth: self.depth.into(), heights: [0; 2] }
    }
}

/// Up to [`MAX_ROWS`] rows of an [`Lhs`] that lie in one line, and so at equal distances.
#[derive(Clone, Copy)]
pub(in crate::product) struct Strip {
    pub first_row: *const u8,
    pub height: usize,
    /// Where the sums of its first row go.
    pub sums: *mut Word,
}

/// The product of one or two strips and one panel.
pub(in crate::product) struct Block<'a> {
    pub lhs: &'a Lhs<'a>,
    pub upper: Strip,
    pub lower: Option<Strip>,
    pub panel: *const u8,
    /// The panel's vectors of columns. The rows of sums are as long.
    pub vectors: usize,
    /// What each row's sums start from.
    pub bias: *const Word,
    /// The prefetches that go with each instruction's worth of steps, for each pair of vectors.
    pub prefetches: usize,
}

/// The thread's matrix registers, which are given back when this is dropped. The system then need not save them.
pub(in crate::product) struct MatrixRegisters {
    is_bf16: bool,
    /// The steps that each instruction takes.
    depth: usize,
    /// The rows that they are set up for, in the upper and the lower strip.
    heights: [usize; 2],
}

/// The operand of `ldtilecfg`.
#[repr(C, align(64))]
struct Configuration {
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// `load!(4, from, pitch)` fills `tmm4` with rows that lie `pitch` bytes apart.
macro_rules! load {
    ($register:literal, $from:expr, $pitch:expr) => {
        asm!(concat!("tileloadd tmm", $register, ", [{} + {}]"), in(reg) $from, in(reg) $pitch,
            options(nostack, readonly, preserves_flags))
    };
}

/// Loads weights. If the panel is too large to stay in the first-level cache, it does not push the rows out either.
macro_rules! load_weights {
    ($register:literal, $from:expr, $pitch:expr, $is_streamed:expr) => {
        if $is_streamed {
            asm!(concat!("tileloaddt1 tmm", $register, ", [{} + {}]"), in(reg) $from, in(reg) $pitch,
                options(nostack, readonly, preserves_flags))
        } else {
            load!($register, $from, $pitch)
        }
    };
}

macro_rules! store {
    ($register:literal, $to:expr, $pitch:expr) => {
        asm!(concat!("tilestored [{} + {}], tmm", $register), in(reg) $to, in(reg) $pitch,
            options(nostack, preserves_flags))
    };
}

/// Adds the product of the last two registers to the first.
macro_rules! multiply {
    ($registers:literal) => {
        if IS_BF16 {
            asm!(concat!("tdpbf16ps ", $registers), options(nostack, nomem, preserves_flags))
        } else {
            asm!(concat!("tdpbusd ", $registers), options(nostack, nomem, preserves_flags))
        }
    };
}

impl MatrixRegisters {
    /// How many instructions' worth of steps a row has.
    pub fn iterations(&self, lhs: &Lhs<'_>) -> usize {
        lhs.row_steps() / self.depth
    }

    /// Computes a block's sums.
    ///
    /// # Safety
    /// Its rows must be those of the [`Lhs`] that these registers are for. They, all steps of its panel and its bias
    /// must be readable, and its rows of sums writable.
    pub unsafe fn multiply(&mut self, block: &Block<'_>, prefetcher: &mut Prefetcher) {
        self.set_heights([block.upper.height, block.lower.unwrap_or(block.upper).height]);
        for first in (0..block.vectors).step_by(2) {
            let multiply = match (self.is_bf16, block.lower.is_some(), first + 1 < block.vectors) {
                (false, false, false) => multiply_vectors::<false, false, false>,
                (false, false, true) => multiply_vectors::<false, false, true>,
                (false, true, false) => multiply_vectors::<false, true, false>,
                (false, true, true) => multiply_vectors::<false, true, true>,
                (true, false, false) => multiply_vectors::<true, false, false>,
                (true, false, true) => multiply_vectors::<true, false, true>,
                (true, true, false) => multiply_vectors::<true, true, false>,
                (true, true, true) => multiply_vectors::<true, true, true>,
            };
            // SAFETY: the registers have the block's sizes, and the caller vouches for its memory.
            unsafe { multiply(block, first * LANES, self.depth, prefetcher) };
        }
    }

    /// Changing the sizes takes as long as a small block, so it is done only when they differ.
    fn set_heights(&mut self, heights: [usize; 2]) {
        if heights == self.heights {
            return;
        }
        self.heights = heights;
        let [upper, lower] = heights;
        let depth = self.depth;
        let rows = [upper, upper, lower, lower, upper, lower, depth, depth];
        let words = [LANES, LANES, LANES, LANES, depth, depth, LANES, LANES];
        let mut configuration =
            Configuration { palette: 1, reserved: [0; 15], row_bytes: [0; 16], rows: [0; 16] };
        for (register, (rows, words)) in rows.into_iter().zip(words).enumerate() {
            assert!((1..=MAX_ROWS).contains(&rows));
            configuration.rows[register] = rows as u8;
            configuration.row_bytes[register] = (words * WORD_BYTES) as u16;
        }
        // SAFETY: the token proves the instruction, and the sizes are within the palette's.
        unsafe {
            asm!("ldtilecfg [{}]", in(reg) &configuration, options(nostack, readonly, preserves_flags))
        };
    }
}

impl Drop for MatrixRegisters {
    fn drop(&mut self) {
        // SAFETY: the token proves the instruction.
        unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) };
    }
}

/// Computes one or two vectors of a block's columns, from `column` on.
///
/// # Safety
/// As for [`MatrixRegisters::multiply`], with registers of the block's sizes.
unsafe fn multiply_vectors<const IS_BF16: bool, const HAS_LOWER: bool, const HAS_RIGHT: bool>(
    block: &Block<'_>,
    column: usize,
    depth: usize,
    prefetcher: &mut Prefetcher,
) {
    let Block { lhs, upper, prefetches, .. } = *block;
    let lower = block.lower.unwrap_or(upper);
    let Lhs { row_pitch, span_offsets, span_steps, .. } = *lhs;
    // The distance between the panel's steps, and between rows of sums.
    let pitch = block.vectors * LANES * WORD_BYTES;
    let is_streamed = lhs.row_steps() * pitch > MAX_CACHED_PANEL_BYTES;
    let right = column + LANES;
    // A local copy stays in registers.
    let mut ahead = *prefetcher;
    // SAFETY: the caller vouches for the registers and the memory.
    unsafe {
        // With a pitch of zero, every row gets the bias.
        load!(0, block.bias.add(column), 0usize);
        if HAS_RIGHT {
            load!(1, block.bias.add(right), 0usize);
        }
        if HAS_LOWER {
            load!(2, block.bias.add(column), 0usize);
        }
        if HAS_LOWER && HAS_RIGHT {
            load!(3, block.bias.add(right), 0usize);
        }
        let mut weights = block.panel.add(column * WORD_BYTES);
        for &span in span_offsets {
            let mut offset = span;
            while offset < span + span_steps * WORD_BYTES {
                load!(4, upper.first_row.add(offset), row_pitch);
                load_weights!(6, weights, pitch, is_streamed);
                multiply!("tmm0, tmm4, tmm6");
                if HAS_RIGHT {
                    load_weights!(7, weights.add(LANES * WORD_BYTES), pitch, is_streamed);
                    multiply!("tmm1, tmm4, tmm7");
                }
                if HAS_LOWER {
                    load!(5, lower.first_row.add(offset), row_pitch);
                    multiply!("tmm2, tmm5, tmm6");
                }
                if HAS_LOWER && HAS_RIGHT {
                    multiply!("tmm3, tmm5, tmm7");
                }
                for _ in 0..prefetches {
                    ahead.advance();
                }
                offset += depth * WORD_BYTES;
                weights = weights.wrapping_add(depth * pitch);
            }
        }
        store!(0, upper.sums.add(column), pitch);
        if HAS_RIGHT {
            store!(1, upper.sums.add(right), pitch);
        }
        if HAS_LOWER {
            store!(2, lower.sums.add(column), pitch);
        }
        if HAS_LOWER && HAS_RIGHT {
            store!(3, lower.sums.add(right), pitch);
        }
    }
    *prefetcher = ahead;
}
