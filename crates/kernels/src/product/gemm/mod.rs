//! The product of some rows and one packed panel.
//!
//! The three public functions differ only in their types and epilogues. Each checks its buffers once, and then runs:
//!
//! ```text
//! for each pass: as many of the panel's steps as stay in the cache     multiply_with
//!     for each tile of rows                                            tile::run_tiles
//!         sums = bias, or what the pass before stored                  tile::run_tile
//!         for each span of the rows
//!             for each step: sums += activations · weights             Instruction::accumulate
//!         in the last pass, apply the epilogue
//!         store
//! ```
//!
//! Each sum takes its steps in order, so a result does not depend on the tile that it falls in.

#![allow(unsafe_code, reason = "tiles read through pointers, which `multiply_with` checks once")]

mod tile;

use bytemuck::cast_slice;

use self::tile::{DeferredByVector, Pass, RowCursor, TileEpilogue, TileShape, WordRows, run_tiles};
use super::instruction::{Instruction, with_instruction};
use super::prefetch::{CACHE_LINE_BYTES, Prefetcher};
use super::requantize::{ByteEpilogue, ByteWriter};
use super::{Clamp, DeferredWeights, Lhs, Panel, ProductFormat, StridedRows, Word};
use crate::MatMut;
use crate::vector::SimdToken;

/// What is done to float sums while they are in registers, in the order of the fields.
#[derive(Clone, Copy, Debug, Default)]
pub struct FloatEpilogue<'a> {
    /// What the sums of each column start from, if not zero.
    pub bias: Option<&'a [f32]>,
    /// A matrix to add.
    pub residual: Option<StridedRows<'a, f32>>,
    /// The bounds of the results.
    pub clamp: Option<Clamp>,
}

/// Writes the product of `lhs` and a `panel` that is as wide as `output`, in a float format.
pub fn multiply_floats(
    format: ProductFormat,
    lhs: &Lhs<'_>,
    panel: Panel<'_>,
    epilogue: &FloatEpilogue<'_>,
    output: MatMut<'_, f32>,
) {
    assert!(!format.operand().is_integer(), "the format's sums are not floats");
    if is_empty(&output) {
        return;
    }
    let residual = epilogue.residual.map(|residual| WordRows {
        next: residual.checked_ptr(output.rows(), output.columns()).cast(),
        stride: residual.stride,
    });
    let bias = epilogue.bias.map(cast_slice);
    let epilogue = TileEpilogue { residual, clamp: epilogue.clamp, bytes: None };
    multiply(format, lhs, panel, bias, epilogue, output.cast());
}

/// Writes the product of `lhs` and a `panel` that is as wide as `output`, in an integer format. The sums of each
/// column start from its `bias`, and wrap around.
pub fn multiply_integers(
    format: ProductFormat,
    lhs: &Lhs<'_>,
    panel: Panel<'_>,
    bias: Option<&[i32]>,
    output: MatMut<'_, i32>,
) {
    assert!(format.operand().is_integer(), "the format's sums are not integers");
    if !is_empty(&output) {
        multiply(format, lhs, panel, bias.map(cast_slice), TileEpilogue::default(), output.cast());
    }
}

/// Like [`multiply_integers`], but requantizes each tile to bytes in registers.
///
/// `partial_sums` must have an element for each output. It holds the sums between the passes over a long panel.
pub fn multiply_to_bytes(
    format: ProductFormat,
    lhs: &Lhs<'_>,
    panel: Panel<'_>,
    bias: Option<&[i32]>,
    epilogue: &ByteEpilogue<'_>,
    partial_sums: &mut [i32],
    mut output: MatMut<'_, u8>,
) {
    assert!(format.operand().is_integer(), "the format's sums are not integers");
    if is_empty(&output) {
        return;
    }
    let sums = MatMut::new(bytemuck::cast_slice_mut(partial_sums), output.rows(), output.columns());
    let epilogue =
        TileEpilogue { residual: None, clamp: None, bytes: Some(ByteWriter::new(epilogue, &mut output)) };
    multiply(format, lhs, panel, bias.map(cast_slice), epilogue, sums);
}

fn is_empty<T: bytemuck::Pod>(matrix: &MatMut<'_, T>) -> bool {
    matrix.rows() == 0 || matrix.columns() == 0
}

/// The most bytes of a panel that one pass takes through all the rows.
///
/// It follows from the tier, and not from the machine's caches: `f16` sums are rounded in blocks that start anew
/// with each pass, so results would otherwise differ between machines.
const fn pass_bytes(lanes: usize) -> usize {
    // CPUs with AVX-512 stream a panel from their large second-level cache; others need it in the first.
    if lanes == 16 { 128 << 10 } else { 20 << 10 }
}

/// `sums` must not be empty, and `epilogue` must have been checked for its rows and columns.
#[inline(always)]
fn multiply(
    format: ProductFormat,
    lhs: &Lhs<'_>,
    panel: Panel<'_>,
    bias: Option<&[Word]>,
    epilogue: TileEpilogue<'_>,
    sums: MatMut<'_, Word>,
) {
    with_instruction!(format, instruction => multiply_with(instruction, lhs, panel, bias, epilogue, sums));
}

/// Checks the buffers, and cuts the product into passes and tiles.
fn multiply_with<I: Instruction>(
    instruction: I,
    lhs: &Lhs<'_>,
    panel: Panel<'_>,
    bias: Option<&[Word]>,
    mut epilogue: TileEpilogue<'_>,
    mut sums: MatMut<'_, Word>,
) {
    let lanes = I::Token::LANES;
    let rows = sums.rows();
    let columns = sums.columns();
    let vectors = columns.div_ceil(lanes);
    let max_rows = I::MAX_ROWS[vectors - 1];
    let steps = lhs.row_steps();
    let panel_step_bytes = vectors * lanes * I::STEP_BYTES;

    // Nothing after these checks looks at a length.
    assert!(max_rows > 0, "the output is wider than a panel");
    assert!(steps.saturating_mul(panel_step_bytes) <= panel.packed.len(), "the panel is too short");
    assert!(lhs.holds(rows, I::STEP_BYTES), "the rows reach beyond their data");
    let bias = bias.map(|bias| WordRows { next: bias[..columns].as_ptr(), stride: 0 });
    let deferred =
        if I::SATURATES { split_by_vector(panel.deferred, lhs) } else { DeferredByVector::default() };
    let (output, output_stride) = sums.raw_parts();

    // Tiles are made as equal as can be: a short one would wait on the latency of its few sums.
    let tiles = rows.div_ceil(max_rows);
    let short_tile = TileShape { rows: rows / tiles, vectors };
    let tall_tile = TileShape { rows: short_tile.rows + 1, vectors };
    let tall_tiles = rows % tiles;

    let passes = (steps * panel_step_bytes).div_ceil(pass_bytes(lanes)).max(1);
    let steps_per_pass = steps.div_ceil(passes).next_multiple_of(I::UNROLL);
    // The prefetches of all tiles together cover as many bytes as a pass reads.
    let prefetches = tiles * I::prefetches_per_iteration(vectors).max(1);
    let prefetch_stride = (panel_step_bytes * I::UNROLL).div_ceil(prefetches).min(CACHE_LINE_BYTES);

    let mut done = 0;
    loop {
        let pass_steps = steps_per_pass.min(steps - done);
        let is_first = done == 0;
        let is_last = done + pass_steps == steps;
        let weights = panel.packed[done * panel_step_bytes..].as_ptr();
        // An empty sum has one pass, and no steps to divide by.
        let first_span = if is_first { 0 } else { done / lhs.span_steps };
        let mut pass = Pass {
            lhs,
            rows: RowCursor::new(lhs),
            span_offsets: &lhs.span_offsets[first_span..],
            first_step: done - first_span * lhs.span_steps,
            steps: pass_steps,
            weights,
            // What follows in memory is the next pass's weights, or the next panel's.
            prefetcher: Prefetcher {
                next: weights.wrapping_add(pass_steps * panel_step_bytes),
                stride: prefetch_stride,
            },
            initial: if is_first { bias } else { Some(WordRows { next: output, stride: output_stride }) },
            deferred: if is_last { deferred } else { DeferredByVector::default() },
            epilogue: if is_last { std::mem::take(&mut epilogue) } else { TileEpilogue::default() },
            output,
            output_stride,
            last_vector_lanes: columns - (vectors - 1) * lanes,
        };
        for (shape, count) in [(tall_tile, tall_tiles), (short_tile, tiles - tall_tiles)] {
            if count > 0 {
                // SAFETY: every buffer was checked for `rows` rows, which is what the tiles add up to.
                unsafe { run_tiles(instruction, shape, count, &mut pass) };
            }
        }
        if is_last {
            return;
        }
        done += pass_steps;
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
