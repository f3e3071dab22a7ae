//! A product on [AMX](crate::product::instruction::amx).
//!
//! ```text
//! for each panel
//!     for each block: two strips of up to 16 rows
//!         the matrix registers take all the steps, and store their sums in a buffer
//!         ordinary tiles take those through the epilogue, as a last pass that has no steps left
//! ```

use std::ops::Range;

use super::{Gemm, MAX_TILE_WORDS, PanelWriters, Schedule};
use crate::MatMut;
use crate::product::gemm::TileWriter;
use crate::product::gemm::tile::{DeferredByVector, Pass, RowCursor, Spans};
use crate::product::gemm::word_writer::WordWriter;
use crate::product::instruction::amx::{Amx, Block, MAX_ROWS, Strip};
use crate::product::instruction::{Instruction, weight_bytes_per_vector};
use crate::product::prefetch::{CACHE_LINE_BYTES, Prefetcher};
use crate::product::{Lhs, Word};
use crate::vector::SimdToken;

/// With fewer rows in a line, loading the weights into matrix registers takes longer than vectors need for it all.
const MIN_ROWS_FOR_BYTES: usize = 4;

/// The sums of a block.
#[repr(align(64))]
struct Sums([Word; 2 * MAX_ROWS * MAX_TILE_WORDS]);

/// Cuts each line of rows into strips of one height, since the registers are slow to change theirs. A line's last
/// strip starts early enough to be whole, and computes some rows again.
#[derive(Clone)]
struct Strips<'a> {
    lhs: &'a Lhs<'a>,
    height: usize,
    line_start: *const u8,
    /// The rows of the current line that have been taken.
    taken: usize,
    /// The rows from the start of the current line to the end of the product.
    rows_left: usize,
}

/// A strip that has no place for its sums yet.
struct StripRows {
    first_row: *const u8,
    height: usize,
    /// How many of its first rows were in the strip before it.
    repeated: usize,
}

impl<'a> Strips<'a> {
    fn new(lhs: &'a Lhs<'a>, rows: usize) -> Self {
        let line = rows.min(lhs.rows_per_line);
        let height = line.div_ceil(line.div_ceil(MAX_ROWS));
        Self { lhs, height, line_start: lhs.data.as_ptr(), taken: 0, rows_left: rows }
    }
}

impl Iterator for Strips<'_> {
    type Item = StripRows;

    #[inline]
    fn next(&mut self) -> Option<StripRows> {
        let line = self.rows_left.min(self.lhs.rows_per_line);
        if line == 0 {
            return None;
        }
        let height = self.height.min(line);
        let start = self.taken.min(line - height);
        let first_row = self.line_start.wrapping_add(start * self.lhs.row_pitch);
        let strip = StripRows { first_row, height, repeated: self.taken - start };
        self.taken = start + height;
        if self.taken == line {
            self.line_start = self.line_start.wrapping_add(self.lhs.line_pitch);
            self.rows_left -= line;
            self.taken = 0;
        }
        Some(strip)
    }
}

impl<I: Instruction> Gemm<'_, I> {
    /// The token, if the product is to run on AMX. Bytes give the same sums either way, so they take the faster.
    /// Floats round differently, and so their way must not depend on how rows are divided between threads.
    #[inline(always)]
    pub(super) fn amx(&self) -> Option<Amx> {
        let is_short = self.rows.min(self.lhs.rows_per_line) < MIN_ROWS_FOR_BYTES;
        self.instruction.amx().filter(|_| !(I::SUMS.is_integer() && is_short))
    }

    /// # Safety
    /// As for [`Self::run`].
    #[inline(never)]
    pub(super) unsafe fn run_on_amx<W: TileWriter<I>>(
        mut self,
        amx: Amx,
        writers_for: &impl Fn(Range<usize>) -> PanelWriters<W>,
    ) {
        let lhs = self.lhs;
        let mut registers = amx.registers(lhs);
        let buffer = &mut Sums([0; _]).0;
        let all_strips = Strips::new(lhs, self.rows);
        let blocks = all_strips.clone().count().div_ceil(2);
        let mut first = 0;
        while let Some(panel) = self.split_off_panel() {
            let vectors = panel.columns.div_ceil(I::Token::LANES);
            let width = vectors * I::Token::LANES;
            assert!(width <= MAX_TILE_WORDS, "the output is wider than a panel");
            let panel_bytes = lhs.row_steps().saturating_mul(vectors * weight_bytes_per_vector::<I>());
            let after_steps = panel.panels.packed.get(panel_bytes..).expect("the panel is too short");
            let mut bias_buffer = None;
            let bias = panel.initial_sums(vectors, after_steps, &mut bias_buffer).as_ptr();
            let mut writer = writers_for(first..first + panel.columns).last_pass;
            first += panel.columns;

            // All blocks together prefetch the next panel.
            let mut prefetcher = Prefetcher { next: after_steps.as_ptr(), stride: CACHE_LINE_BYTES };
            let iterations = blocks * vectors.div_ceil(2) * registers.iterations(lhs);
            let prefetches = (panel_bytes / CACHE_LINE_BYTES).div_ceil(iterations.max(1));

            let mut strips = all_strips.clone();
            while let Some(upper) = strips.next() {
                let lower = strips.next();
                // Repeated rows overwrite their own sums, so the new rows of both strips adjoin.
                let lower_start = upper.height - lower.as_ref().map_or(0, |lower| lower.repeated);
                let end = lower_start + lower.as_ref().map_or(0, |lower| lower.height);
                let sums = buffer.as_mut_ptr();
                let place = |rows: &StripRows, start: usize| Strip {
                    first_row: rows.first_row,
                    height: rows.height,
                    sums: sums.wrapping_add(start * width),
                };
                let block = Block {
                    lhs,
                    upper: place(&upper, 0),
                    lower: lower.map(|lower| place(&lower, lower_start)),
                    panel: panel.panels.packed.as_ptr(),
                    vectors,
                    bias,
                    prefetches,
                };
                // SAFETY: the rows, the panel and the bias have been checked, and the buffer holds any block. The
                // blocks' new rows add up to the product's, for which the caller vouches that the writer was made.
                unsafe {
                    registers.multiply(&block, &mut prefetcher);
                    let new_sums = &mut buffer[upper.repeated * width..];
                    panel.write_sums(MatMut::new(new_sums, end - upper.repeated, width), &mut writer);
                }
            }
        }
    }

    /// Takes finished sums, in whole vectors, through the writer.
    ///
    /// # Safety
    /// The writer must have that many more rows, and columns that take as many vectors.
    #[inline(always)]
    unsafe fn write_sums<W: TileWriter<I>>(&self, mut sums: MatMut<'_, Word>, writer: &mut W) {
        let (rows, width) = (sums.rows(), sums.columns());
        let no_rows = &Lhs::matrix(&[], 0, 0);
        let mut pass = Pass {
            lhs: no_rows,
            rows: RowCursor::new(no_rows),
            spans: Spans::of::<I>(no_rows, 0..0),
            weights: std::ptr::null(),
            prefetcher: Prefetcher { next: std::ptr::null(), stride: 0 },
            bias: std::ptr::null(),
            earlier_sums: Some(WordWriter::new(&mut sums).for_columns::<I>(0..width).stored_sums()),
            deferred: DeferredByVector::default(),
        };
        let schedule = Schedule::new::<I>(rows, width / I::Token::LANES, 0, usize::MAX);
        // SAFETY: a pass without steps reads nothing but its earlier sums, and the caller vouches for the writer.
        unsafe { schedule.run_pass(self.instruction, &mut pass, writer) };
    }
}
