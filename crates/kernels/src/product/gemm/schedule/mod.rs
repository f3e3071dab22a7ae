//! Cutting a product into panels, passes and tiles.

#[cfg(target_arch = "x86_64")]
mod amx;
mod one_row;
mod widened;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

pub use self::widened::widening_buffer_len;
use super::tile::{DeferredByVector, Pass, RowCursor, Spans, TileShape, TileWriter, run_tiles};
use super::word_writer::WordWriter;
#[cfg(target_arch = "x86_64")]
use crate::product::OperandType;
use crate::product::instruction::{Instruction, MAX_TILE_VECTORS, weight_bytes_per_vector};
use crate::product::prefetch::{CACHE_LINE_BYTES, Prefetcher};
use crate::product::words::MAX_LANES;
use crate::product::{DeferredWeights, Lhs, Panels, Word};
use crate::vector::{Floats, Ints, SimdToken};

/// The words in a row of the widest tile.
const MAX_TILE_WORDS: usize = MAX_TILE_VECTORS * MAX_LANES;

type TileRow = [Word; MAX_TILE_WORDS];

static NO_BIAS: TileRow = [0; MAX_TILE_WORDS];

/// The most bytes of a panel that one pass takes through all the rows.
///
/// It follows from the tier, and not from the machine's caches: `f16` sums are rounded in blocks that start anew
/// with each pass, so results would otherwise differ between machines.
const fn pass_bytes(lanes: usize) -> usize {
    // CPUs with AVX-512 stream a panel from their large second-level cache; others need it in the first.
    if lanes == 16 { 128 << 10 } else { 20 << 10 }
}

/// A product whose rows have been checked. Its columns are counted in words of sums.
#[derive(Clone, Copy)]
pub(super) struct Gemm<'a, I> {
    instruction: I,
    lhs: &'a Lhs<'a>,
    panels: Panels<'a>,
    bias: Option<&'a [Word]>,
    rows: usize,
    columns: usize,
    /// The columns in each panel but the last.
    panel_width: usize,
}

/// Where the sums of one panel go.
pub(super) struct PanelWriters<W> {
    /// Keeps them between passes. It may be missing if [`Gemm::has_one_pass`].
    pub earlier_passes: Option<WordWriter>,
    pub last_pass: W,
}

/// How a panel of some width is cut up.
#[derive(Clone, Copy)]
struct Schedule {
    vectors: usize,
    /// The tiles are made as equal as can be, since a short one would wait on the latency of its few sums. So there
    /// are `tall_tiles` with one row more than the `short_tiles` that follow.
    short_rows: usize,
    tall_tiles: usize,
    short_tiles: usize,
    steps_per_pass: usize,
    prefetch_stride: usize,
}

impl Schedule {
    #[inline(always)]
    fn new<I: Instruction>(rows: usize, vectors: usize, steps: usize, pass_bytes: usize) -> Self {
        let max_rows = I::MAX_ROWS[vectors - 1];
        assert!(max_rows > 0, "the output is wider than a panel");
        let step_bytes = vectors * weight_bytes_per_vector::<I>();
        let passes = (steps * step_bytes).div_ceil(pass_bytes);
        let steps_per_pass =
            if passes > 1 { steps.div_ceil(passes).next_multiple_of(I::UNROLL) } else { steps };
        let tiles = if rows <= max_rows { 1 } else { rows.div_ceil(max_rows) };
        // The prefetches of all tiles together cover as many bytes as a pass reads.
        let prefetches = tiles * I::prefetches_per_iteration(vectors).max(1);
        let prefetch_stride =
            share(step_bytes * I::UNROLL + prefetches - 1, prefetches).min(CACHE_LINE_BYTES);
        let short_rows = share(rows, tiles);
        let tall_tiles = rows - short_rows * tiles;
        Self {
            vectors,
            short_rows,
            tall_tiles,
            short_tiles: tiles - tall_tiles,
            steps_per_pass,
            prefetch_stride,
        }
    }
}

/// `total / parts`. A product of one tile may take no longer than a few divisions, so it is spared them.
#[inline(always)]
fn share(total: usize, parts: usize) -> usize {
    if parts > 1 { total / parts } else { total }
}

impl<'a, I: Instruction> Gemm<'a, I> {
    /// Panics unless `lhs` holds the rows. There must be at least one row and one column.
    #[inline(always)]
    pub fn new(
        instruction: I,
        lhs: &'a Lhs<'a>,
        panels: Panels<'a>,
        bias: Option<&'a [Word]>,
        rows: usize,
        columns: usize,
    ) -> Self {
        assert!(lhs.holds(rows, I::STEP_BYTES), "the rows reach beyond their data");
        let panel_width = (panels.width / I::SUMS.per_word()).clamp(1, columns);
        Self { instruction, lhs, panels, bias, rows, columns, panel_width }
    }

    /// The columns of the widest panel, in whole vectors.
    pub fn padded_panel_width(&self) -> usize {
        self.panel_width.next_multiple_of(I::Token::LANES)
    }

    /// Whether every tile takes all its steps at once.
    pub fn has_one_pass(&self) -> bool {
        let step_bytes = self.panel_width.div_ceil(I::Token::LANES) * weight_bytes_per_vector::<I>();
        self.lhs.row_steps().saturating_mul(step_bytes) <= pass_bytes(I::Token::LANES)
    }

    /// Takes the first panel off the product, as a product of its own. `None` when no column is left.
    #[inline(always)]
    pub fn split_off_panel(&mut self) -> Option<Self> {
        if self.columns == 0 {
            return None;
        }
        let width = self.panel_width.min(self.columns);
        let panel = Self { columns: width, panel_width: width, ..*self };
        self.skip_panels(1, width);
        Some(panel)
    }

    /// Drops the first `panels` panels, which have this many columns in all.
    #[inline(always)]
    fn skip_panels(&mut self, panels: usize, columns: usize) {
        self.columns -= columns;
        if self.columns > 0 {
            self.panels = self.panels.skip(panels);
            self.bias = self.bias.map(|bias| &bias[columns..]);
        }
    }

    /// The columns that are left.
    #[cfg(target_arch = "aarch64")]
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Computes every panel, with the writers that `writers_for` gives for its columns.
    ///
    /// # Safety
    /// Those must be at the first of the product's rows, and have room for all of them and for those columns.
    #[inline(always)]
    pub unsafe fn run<W: TileWriter<I>>(&self, writers_for: impl Fn(Range<usize>) -> PanelWriters<W>) {
        // The constant keeps AMX's loops from being compiled for instructions that it cannot stand in for.
        #[cfg(target_arch = "x86_64")]
        if const { I::Token::LANES == 16 && matches!(I::OPERAND, OperandType::U8 | OperandType::BF16) }
            && let Some(amx) = self.amx()
        {
            // SAFETY: the caller vouches for the writers.
            return unsafe { self.run_on_amx(amx, &writers_for) };
        }
        let mut rest = *self;
        let mut first = 0;
        if self.rows == 1 && !I::SATURATES {
            // SAFETY: the caller vouches for the writers.
            first = unsafe {
                if const { I::MAX_ROWS[3] > 0 } {
                    rest.run_one_row::<W, 4>(&writers_for)
                } else {
                    rest.run_one_row::<W, 2>(&writers_for)
                }
            };
        }
        let mut schedule = None;
        while let Some(panel) = rest.split_off_panel() {
            let vectors = panel.columns.div_ceil(I::Token::LANES);
            // Only the last panel may need another.
            schedule.take_if(|known: &mut Schedule| known.vectors != vectors);
            let schedule = schedule.get_or_insert_with(|| {
                Schedule::new::<I>(self.rows, vectors, self.lhs.row_steps(), pass_bytes(I::Token::LANES))
            });
            // SAFETY: the caller vouches for the writers.
            unsafe { panel.run_panel(schedule, writers_for(first..first + panel.columns)) };
            first += panel.columns;
        }
    }

    /// # Safety
    /// As for [`Self::run`], of a product with one panel.
    #[inline(always)]
    unsafe fn run_panel<W: TileWriter<I>>(&self, schedule: &Schedule, mut writers: PanelWriters<W>) {
        let Self { instruction, lhs, .. } = *self;
        let steps = lhs.row_steps();
        let step_bytes = schedule.vectors * weight_bytes_per_vector::<I>();
        let step_at = |step: usize| self.panels.packed[step * step_bytes..].as_ptr();
        let mut bias_buffer = None;
        // Nothing after this check looks at the panel's length.
        let after_steps =
            self.panels.packed.get(steps.saturating_mul(step_bytes)..).expect("the panel is too short");
        let mut pass = Pass {
            lhs,
            rows: RowCursor::new(lhs),
            spans: Spans::of::<I>(lhs, 0..steps),
            weights: step_at(0),
            // What follows in memory is the next pass's weights, or the next panel's.
            prefetcher: Prefetcher { next: after_steps.as_ptr(), stride: schedule.prefetch_stride },
            bias: self.initial_sums(schedule.vectors, after_steps, &mut bias_buffer).as_ptr(),
            earlier_sums: None,
            deferred: DeferredByVector::default(),
        };

        let mut done = 0;
        while steps - done > schedule.steps_per_pass {
            let earlier_passes = writers.earlier_passes.filter(|_| !W::TAKES_WHOLE_SUMS);
            let mut writer = earlier_passes.expect("the writer takes only products of one pass");
            let stored = writer.stored_sums();
            let end = done + schedule.steps_per_pass;
            pass.spans = Spans::of::<I>(lhs, done..end);
            pass.prefetcher.next = step_at(end);
            // SAFETY: the rows and the panel have been checked, and the caller vouches for the writer.
            unsafe { schedule.run_pass(instruction, &mut pass, &mut writer) };
            done = end;
            pass = Pass {
                rows: RowCursor::new(lhs),
                spans: Spans::of::<I>(lhs, done..steps),
                weights: step_at(done),
                prefetcher: Prefetcher { next: step_at(steps), ..pass.prefetcher },
                earlier_sums: Some(stored),
                ..pass
            };
        }
        if I::SATURATES {
            pass.deferred = split_by_vector(self.panels.deferred.first().map_or(&[], Vec::as_slice), lhs);
        }
        // SAFETY: as above.
        unsafe { schedule.run_pass(instruction, &mut pass, &mut writers.last_pass) };
    }

    /// What one panel's sums start from, in whole vectors: the bias itself if that will do, or else `buffer`.
    /// `after_steps` is what follows the panel's last step.
    #[inline(always)]
    fn initial_sums<'b>(
        &'b self,
        vectors: usize,
        after_steps: &[u8],
        buffer: &'b mut Option<TileRow>,
    ) -> &'b [Word] {
        let len = vectors * I::Token::LANES;
        let bias = self.bias.unwrap_or(&NO_BIAS);
        if !I::PANELS_END_WITH_OFFSETS {
            if bias.len() >= len {
                return bias;
            }
            let row = buffer.insert([0; MAX_TILE_WORDS]);
            row[..self.columns].copy_from_slice(&bias[..self.columns]);
            return row;
        }
        assert!(bias.len() >= self.columns, "the bias is too short");
        let offsets = &after_steps[..len * size_of::<Word>()];
        let s = self.instruction.token();
        let mut row = [0; MAX_TILE_WORDS];
        for at in (0..len).step_by(I::Token::LANES) {
            // SAFETY: the slice holds `len` words, which are whole vectors.
            let offsets = unsafe { s.read(offsets.as_ptr().cast::<f32>().add(at)) };
            let sums = s.load_up_to(cast_slice(&bias[at..])).to_bits() + offsets.to_bits();
            sums.as_f32().store(cast_slice_mut(&mut row[at..]));
        }
        buffer.insert(row)
    }
}

impl Schedule {
    /// # Safety
    /// The pass and the writer must hold the rows that the schedule was made for.
    #[inline(always)]
    unsafe fn run_pass<I: Instruction, W: TileWriter<I>>(
        &self,
        instruction: I,
        pass: &mut Pass<'_>,
        writer: &mut W,
    ) {
        let short = TileShape { rows: self.short_rows, vectors: self.vectors };
        // SAFETY: the tiles add up to those rows.
        unsafe {
            if self.tall_tiles > 0 {
                run_tiles(
                    instruction,
                    TileShape { rows: short.rows + 1, ..short },
                    self.tall_tiles,
                    pass,
                    writer,
                );
            }
            run_tiles(instruction, short, self.short_tiles, pass, writer);
        }
    }
}

/// Divides a panel's deferred weights between its two vectors of columns. Panics unless all of them belong to
/// steps that the rows have.
fn split_by_vector<'a>(deferred: &'a [DeferredWeights], lhs: &Lhs<'_>) -> DeferredByVector<'a> {
    let is_in_rows = |weights: &DeferredWeights| {
        (weights.span as usize) < lhs.span_offsets.len() && (weights.step as usize) < lhs.span_steps
    };
    assert!(deferred.iter().all(is_in_rows), "the deferred weights are not this panel's");
    deferred.split_at(deferred.partition_point(|weights| weights.vector == 0)).into()
}
