//! The GEMM micro-kernel: one tile of sums, from its bias to its store.
//!
//! [`run_tile`] is compiled for every instruction and tile shape, with everything that it calls inlined, so that
//! the tile never leaves the registers. `cargo xtask kernels` checks that.

use crate::product::instruction::{Instruction, Tile, Vector};
use crate::product::prefetch::Prefetcher;
use crate::product::requantize::ByteWriter;
use crate::product::words::{broadcast_word, read_words, write_words};
use crate::product::{Clamp, DeferredWeights, Lhs, Word};
use crate::vector::{Floats, SimdToken};

/// The rows of a tile, and its vectors of columns.
#[derive(Clone, Copy)]
pub(super) struct TileShape {
    pub rows: usize,
    pub vectors: usize,
}

/// A panel's deferred weights for each vector of columns. The saturating instruction's tiles have at most two.
pub(super) type DeferredByVector<'a> = [&'a [DeferredWeights]; 2];

/// One pass down the rows, with some of a panel's steps. Each tile moves the cursors in it on to the next tile.
pub(super) struct Pass<'a> {
    pub lhs: &'a Lhs<'a>,
    pub rows: RowCursor,
    /// The offsets of the span in which the pass starts, and of all later ones.
    pub span_offsets: &'a [usize],
    /// The step within that span at which the pass starts.
    pub first_step: usize,
    /// The steps in the pass, over all its spans.
    pub steps: usize,
    /// The pass's first step in the panel.
    pub weights: *const u8,
    pub prefetcher: Prefetcher,
    /// What the sums start from, if not zero: the bias, with a stride of 0, or the sums of the passes before.
    pub initial: Option<WordRows>,
    /// Empty in all passes but the last.
    pub deferred: DeferredByVector<'a>,
    /// Empty in all passes but the last.
    pub epilogue: TileEpilogue<'a>,
    /// Where the next tile's sums go, unless the epilogue writes them as bytes.
    pub output: *mut Word,
    pub output_stride: usize,
    /// The columns in the last vector, which may be partial.
    pub last_vector_lanes: usize,
}

/// What happens to finished sums.
#[derive(Default)]
pub(super) struct TileEpilogue<'a> {
    /// What is added to float sums.
    pub residual: Option<WordRows>,
    /// The bounds of float sums.
    pub clamp: Option<Clamp>,
    /// What requantizes and stores integer sums, if results are bytes.
    pub bytes: Option<ByteWriter<'a>>,
}

/// Walks down the rows of an [`Lhs`].
pub(super) struct RowCursor {
    next: *const u8,
    /// The rows from `next` to the end of its line.
    left_in_line: usize,
}

impl RowCursor {
    pub fn new(lhs: &Lhs<'_>) -> Self {
        Self { next: lhs.data.as_ptr(), left_in_line: lhs.rows_per_line }
    }

    /// The starts of the next `ROWS` rows, which may lie in several lines.
    #[inline(always)]
    fn take<const ROWS: usize>(&mut self, lhs: &Lhs<'_>) -> [*const u8; ROWS] {
        let mut rows = [self.next; ROWS];
        if self.left_in_line > ROWS {
            for (r, row) in rows.iter_mut().enumerate() {
                *row = self.next.wrapping_add(r * lhs.row_pitch);
            }
            self.next = self.next.wrapping_add(ROWS * lhs.row_pitch);
            self.left_in_line -= ROWS;
        } else {
            for row in &mut rows {
                *row = self.next;
                *self = if self.left_in_line == 1 {
                    let line_start = self.next.wrapping_sub((lhs.rows_per_line - 1) * lhs.row_pitch);
                    Self { next: line_start.wrapping_add(lhs.line_pitch), left_in_line: lhs.rows_per_line }
                } else {
                    Self { next: self.next.wrapping_add(lhs.row_pitch), left_in_line: self.left_in_line - 1 }
                };
            }
        }
        rows
    }
}

/// Walks down a matrix of the output's shape.
#[derive(Clone, Copy)]
pub(super) struct WordRows {
    pub next: *const Word,
    pub stride: usize,
}

impl WordRows {
    /// # Safety
    /// The next row must be readable, up to `last_vector_lanes` lanes of its last vector.
    #[inline(always)]
    unsafe fn read_row<I: Instruction, const VECTORS: usize>(
        &mut self,
        s: I::Token,
        last_vector_lanes: usize,
    ) -> [Vector<I>; VECTORS] {
        let mut row = [s.splat(0.0); VECTORS];
        for (v, vector) in row.iter_mut().enumerate() {
            let lanes = if v + 1 < VECTORS { I::Token::LANES } else { last_vector_lanes };
            // SAFETY: the caller vouches for the row.
            *vector = unsafe { read_words(s, self.next.add(v * I::Token::LANES), lanes) };
        }
        self.next = self.next.wrapping_add(self.stride);
        row
    }
}

/// Runs `count` tiles, with the copy of [`run_tile`] that was compiled for their shape.
///
/// # Safety
/// The pass's buffers must hold that many more tiles of this shape.
pub(super) unsafe fn run_tiles<I: Instruction>(
    instruction: I,
    shape: TileShape,
    count: usize,
    pass: &mut Pass<'_>,
) {
    // The guards are constants, so shapes that the instruction has no registers for are not compiled.
    macro_rules! match_shape {
        ($(vectors $vectors:literal: rows $($rows:literal)*;)*) => {
            match shape {
                $($(TileShape { rows: $rows, vectors: $vectors } if const { $rows <= I::MAX_ROWS[$vectors - 1] } => {
                    instruction.enable(
                        #[inline(always)]
                        move || {
                            for _ in 0..count {
                                // SAFETY: the caller vouches for the buffers.
                                unsafe { run_tile::<I, $rows, $vectors>(instruction, pass) }
                            }
                        },
                    )
                })*)*
                _ => unreachable!("tile shapes come from the instruction's own table"),
            }
        };
    }
    match_shape! {
        vectors 1: rows 1 2 3 4 5 6 7 8;
        vectors 2: rows 1 2 3 4 5 6 7 8;
        vectors 3: rows 1 2 3 4 5 6 7 8;
        vectors 4: rows 1 2 3 4 5 6;
    }
}

/// # Safety
/// The pass's buffers must hold one more tile of this shape. The same goes for the four functions below.
#[inline(always)]
unsafe fn run_tile<I: Instruction, const ROWS: usize, const VECTORS: usize>(
    instruction: I,
    pass: &mut Pass<'_>,
) {
    let s = instruction.token();
    let rows = pass.rows.take::<ROWS>(pass.lhs);
    // SAFETY: the caller vouches for the buffers.
    unsafe {
        let mut tile = initial_sums::<I, ROWS, VECTORS>(s, pass);
        add_spans(instruction, &mut tile, rows, pass);
        if I::SATURATES {
            add_deferred(instruction, &mut tile, rows, pass);
        }
        if I::INTEGER
            && let Some(bytes) = &mut pass.epilogue.bytes
        {
            bytes.write_tile(s, tile);
        } else {
            write_sums::<I, ROWS, VECTORS>(s, tile, pass);
        }
    }
}

#[inline(always)]
unsafe fn initial_sums<I: Instruction, const ROWS: usize, const VECTORS: usize>(
    s: I::Token,
    pass: &mut Pass<'_>,
) -> Tile<I, ROWS, VECTORS> {
    // All bits are zero in both an `f32` and an `i32` zero.
    let mut tile = [[s.splat(0.0); VECTORS]; ROWS];
    match &mut pass.initial {
        Some(bias) if bias.stride == 0 => {
            // SAFETY: the caller vouches for the row.
            tile = [unsafe { bias.read_row::<I, VECTORS>(s, pass.last_vector_lanes) }; ROWS];
        }
        Some(partial_sums) => {
            for sums in &mut tile {
                // SAFETY: the caller vouches for the rows.
                *sums = unsafe { partial_sums.read_row::<I, VECTORS>(s, pass.last_vector_lanes) };
            }
        }
        None => {}
    }
    tile
}

/// Adds the pass's steps, a span at a time. The panel is contiguous across spans, and the rows are not.
#[inline(always)]
unsafe fn add_spans<I: Instruction, const ROWS: usize, const VECTORS: usize>(
    instruction: I,
    tile: &mut Tile<I, ROWS, VECTORS>,
    rows: [*const u8; ROWS],
    pass: &mut Pass<'_>,
) {
    let mut weights = pass.weights;
    let mut steps_left = pass.steps;
    let mut first_step = pass.first_step;
    // A local copy stays in registers.
    let mut prefetcher = pass.prefetcher;
    for &span_offset in pass.span_offsets {
        let steps = steps_left.min(pass.lhs.span_steps - first_step);
        let offset = span_offset + first_step * I::STEP_BYTES;
        // SAFETY: the steps lie within the span and the panel.
        unsafe { instruction.accumulate(tile, rows, offset, weights, steps, &mut prefetcher) };
        weights = weights.wrapping_add(steps * VECTORS * I::Token::LANES * I::STEP_BYTES);
        steps_left -= steps;
        first_step = 0;
        if steps_left == 0 {
            break;
        }
    }
    pass.prefetcher = prefetcher;
}

/// Adds the extra steps of a saturating instruction.
#[inline(always)]
unsafe fn add_deferred<I: Instruction, const ROWS: usize, const VECTORS: usize>(
    instruction: I,
    tile: &mut Tile<I, ROWS, VECTORS>,
    rows: [*const u8; ROWS],
    pass: &Pass<'_>,
) {
    let s = instruction.token();
    for v in 0..VECTORS {
        for deferred in pass.deferred[v] {
            // SAFETY: the weights fill a vector, and the step was checked to lie within the spans.
            unsafe {
                let weights = s.read(deferred.weights.as_ptr().cast());
                let span_offset = pass.lhs.span_offsets.get_unchecked(deferred.span as usize);
                let offset = span_offset + deferred.step as usize * I::STEP_BYTES;
                for (sums, row) in tile.iter_mut().zip(rows) {
                    sums[v] = instruction.dot(sums[v], broadcast_word(s, row.add(offset)), weights);
                }
            }
        }
    }
}

/// Stores the sums as words: integers as they are, and floats after their residual and bounds.
#[inline(always)]
unsafe fn write_sums<I: Instruction, const ROWS: usize, const VECTORS: usize>(
    s: I::Token,
    mut tile: Tile<I, ROWS, VECTORS>,
    pass: &mut Pass<'_>,
) {
    if !I::INTEGER
        && let Some(residual) = &mut pass.epilogue.residual
    {
        for sums in &mut tile {
            // SAFETY: the caller vouches for the rows.
            let row = unsafe { residual.read_row::<I, VECTORS>(s, pass.last_vector_lanes) };
            for (sum, addend) in sums.iter_mut().zip(row) {
                *sum = *sum + addend;
            }
        }
    }
    if !I::INTEGER
        && let Some(clamp) = pass.epilogue.clamp
    {
        let min = s.splat(clamp.min);
        let max = s.splat(clamp.max);
        for sum in tile.as_flattened_mut() {
            *sum = sum.at_least(min).at_most(max);
        }
    }
    let Pass { mut output, output_stride, last_vector_lanes, .. } = *pass;
    for sums in tile {
        for (v, sum) in sums.into_iter().enumerate() {
            let lanes = if v + 1 < VECTORS { I::Token::LANES } else { last_vector_lanes };
            // SAFETY: the caller vouches for the rows.
            unsafe { write_words::<I::Token>(sum, output.add(v * I::Token::LANES), lanes) };
        }
        output = output.wrapping_add(output_stride);
    }
    pass.output = output;
}
