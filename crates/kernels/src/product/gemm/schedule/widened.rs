//! A product of many rows and [compact](crate::product::compact) panels.
//!
//! Widening takes turns from the pipelines that multiply. So only the first tile of each pass widens the weights. It
//! also stores them in a buffer, where the ordinary tiles of the other rows read them.

use super::{Gemm, MAX_TILE_WORDS, Schedule, pass_bytes};
use crate::Isa;
use crate::product::gemm::tile::{DeferredByVector, Pass, RowCursor, Spans, TileShape, run_tiles};
use crate::product::gemm::word_writer::WordWriter;
use crate::product::instruction::Instruction;
use crate::product::instruction::widening::{Store, TILE_ROWS, Widening};
use crate::product::prefetch::Prefetcher;
use crate::vector::SimdToken;

/// The buffer for a pass of this size stays in the first-level cache, where it is quicker to fill.
const SHORT_PASS_BYTES: usize = 24 << 10;

/// With more rows, storing and loading their sums between short passes costs more than that saves.
const MAX_ROWS_FOR_SHORT_PASSES: usize = 32;

/// The elements of the buffer that [`multiply_compact`](crate::product::multiply_compact) widens weights into.
pub fn widening_buffer_len(isa: Isa) -> usize {
    /// A pass is rounded up to whole iterations of the innermost loop, by fewer steps than this.
    const EXTRA_STEPS: usize = 8;
    pass_bytes(isa.lanes()) / size_of::<f32>() + EXTRA_STEPS * MAX_TILE_WORDS
}

impl<I: Instruction> Gemm<'_, I> {
    /// [`Self::run`] for compact panels, and an instruction for `f32`. There must be steps, and more rows than a
    /// widening tile has.
    ///
    /// # Safety
    /// The writer must have been made for the product's rows and columns.
    pub(in crate::product::gemm) unsafe fn run_widened<const IS_BF16: bool>(
        mut self,
        buffer: &mut [f32],
        writer: &WordWriter,
    ) {
        let Self { instruction, lhs, rows, .. } = self;
        let steps = lhs.row_steps();
        assert!(steps > 0 && rows > TILE_ROWS);
        let longest_pass = pass_bytes(I::Token::LANES);
        let pass_bytes =
            if rows <= MAX_ROWS_FOR_SHORT_PASSES { longest_pass.min(SHORT_PASS_BYTES) } else { longest_pass };
        let mut first = 0;
        while let Some(panel) = self.split_off_panel() {
            let vectors = panel.columns.div_ceil(I::Token::LANES);
            let schedule = Schedule::new::<I>(rows - TILE_ROWS, vectors, steps, pass_bytes);
            let step_len = vectors * I::Token::LANES;
            let halves: &[u16] = bytemuck::cast_slice(panel.panels.packed);
            let last_pass = writer.for_columns::<I>(first..first + panel.columns);
            let mut bias_buffer = None;
            let bias = panel.initial_sums(vectors, &[], &mut bias_buffer);
            for start in (0..steps).step_by(schedule.steps_per_pass) {
                let end = steps.min(start + schedule.steps_per_pass);
                let compact = &halves[start * step_len..end * step_len];
                let keeper =
                    Store { compact: compact.as_ptr(), widened: buffer[..compact.len()].as_mut_ptr() };
                let mut pass = Pass {
                    lhs,
                    rows: RowCursor::new(lhs),
                    spans: Spans::of::<I>(lhs, start..end),
                    weights: keeper.compact.cast(),
                    // The next weights take half the bytes that the schedule expects.
                    prefetcher: Prefetcher {
                        next: compact.as_ptr_range().end.cast(),
                        stride: schedule.prefetch_stride.div_ceil(2),
                    },
                    bias: bias.as_ptr(),
                    earlier_sums: (start > 0).then(|| last_pass.stored_sums()),
                    deferred: DeferredByVector::default(),
                };
                let mut writer = if end == steps { last_pass } else { last_pass.without_epilogue() };
                let widening = Widening::<I, Store, IS_BF16> { instruction, keeper };
                // SAFETY: the rows, the pass's weights and the buffer have been checked, the first tile fills the
                // buffer, and the caller vouches for the writer.
                unsafe {
                    run_tiles(widening, TileShape { rows: TILE_ROWS, vectors }, 1, &mut pass, &mut writer);
                    pass.weights = keeper.widened.cast_const().cast();
                    schedule.run_pass(instruction, &mut pass, &mut writer);
                }
            }
            first += panel.columns;
        }
    }
}
