//! The product of some rows and one packed panel.

#![allow(unsafe_code, reason = "tiles read through pointers, whose extent `multiply` checks once")]

use std::slice;

use super::format::with_instruction;
use super::instruction::{Instruction, Prefetch, Sums, Tile};
use super::requantize::{ByteEpilogue, Cursor};
use super::{Format, Remainder};
use crate::MatMut;
use crate::vector::{Floats, Simd};

/// Where the rows of a left-hand matrix lie. All distances are in bytes.
///
/// Rows are pixels along the lines of an image, and each is made of equally long segments: the parts of a
/// convolution's window. A plain matrix has one line and one segment.
#[derive(Clone, Copy, Debug)]
pub struct Lhs<'a> {
    /// The memory, from the start of the first row's line.
    pub data: &'a [u8],
    /// The first row's position in its line.
    pub first: usize,
    /// The rows in a line.
    pub width: usize,
    /// The distance between rows within a line.
    pub pitch: usize,
    /// The distance between lines.
    pub line_pitch: usize,
    /// The distance of each segment from the start of its row.
    pub segments: &'a [usize],
    /// The [steps](Format::step) in each segment.
    pub steps: usize,
}

impl<'a> Lhs<'a> {
    /// A plain matrix.
    pub fn matrix(data: &'a [u8], pitch: usize, steps: usize) -> Self {
        Self { data, first: 0, width: usize::MAX, pitch, line_pitch: 0, segments: &[0], steps }
    }

    /// The bytes that `rows` rows reach over, unless that overflows.
    fn extent(&self, rows: usize, step: usize) -> Option<usize> {
        let start = |line: usize, x: usize| {
            line.checked_mul(self.line_pitch)?.checked_add(x.checked_mul(self.pitch)?)
        };
        let last = self.first.checked_add(rows - 1)?;
        let furthest = if last < self.width {
            start(0, last)?
        } else {
            start(last / self.width, last % self.width)?.max(start(last / self.width - 1, self.width - 1)?)
        };
        furthest.checked_add(*self.segments.iter().max()?)?.checked_add(self.steps.checked_mul(step)?)
    }
}

/// What happens to sums on their way to the output. Integer sums are passed as the bits of floats.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a> {
    /// What the sums of each column start from, if not zero.
    pub start: Option<&'a [f32]>,
    /// What was taken out of the panel.
    pub remainders: &'a [Remainder],
    /// A matrix to add to float sums, and the distance between its rows, in elements.
    pub residual: Option<(&'a [f32], usize)>,
    /// Bounds for float sums, after the residual.
    pub clamp: Option<[f32; 2]>,
}

/// Writes the product of `lhs` and a packed `panel` that is as wide as `output`.
pub fn multiply(
    format: Format,
    lhs: &Lhs<'_>,
    panel: &[u8],
    epilogue: &Epilogue<'_>,
    output: MatMut<'_, f32>,
) {
    if output.rows() > 0 && output.columns() > 0 {
        with_instruction!(format, instruction => multiply_with(instruction, lhs, panel, epilogue, output, None));
    }
}

/// Like [`multiply`], from integers to bytes. `partial` must have a word for each, for sums done in parts.
pub fn multiply_to_bytes(
    format: Format,
    lhs: &Lhs<'_>,
    panel: &[u8],
    epilogue: &ByteEpilogue<'_>,
    partial: &mut [f32],
    mut output: MatMut<'_, u8>,
) {
    assert!(format.operand().is_integer());
    if output.rows() > 0 && output.columns() > 0 {
        let sums = MatMut::new(partial, output.rows(), output.columns());
        let start =
            Epilogue { start: epilogue.start, remainders: epilogue.remainders, ..Epilogue::default() };
        let bytes = Cursor::new(epilogue, &mut output);
        with_instruction!(format, instruction => multiply_with(instruction, lhs, panel, &start, sums, Some(bytes)));
    }
}

/// Asks for some memory to be brought into the second-level cache.
#[inline]
pub fn prefetch(bytes: &[u8]) {
    let mut ahead = Prefetch { next: bytes.as_ptr(), stride: 64 };
    (0..bytes.len().div_ceil(64)).for_each(|_| ahead.advance());
}

/// The most of a panel that is used for all rows before the next part is touched.
const fn block_bytes(lanes: usize) -> usize {
    // CPUs with AVX-512 stream a panel from their large second-level cache; others need it in the first.
    if lanes == 16 { 128 << 10 } else { 20 << 10 }
}

fn multiply_with<I: Instruction>(
    instruction: I,
    lhs: &Lhs<'_>,
    panel: &[u8],
    epilogue: &Epilogue<'_>,
    mut output: MatMut<'_, f32>,
    mut bytes: Option<Cursor<'_>>,
) {
    let (rows, columns, lanes) = (output.rows(), output.columns(), I::Simd::LANES);
    let vectors = columns.div_ceil(lanes);
    let most_rows = I::ROWS[vectors - 1];
    let (steps, step_bytes) = (lhs.steps.saturating_mul(lhs.segments.len()), vectors * lanes * I::STEP);
    assert!(most_rows > 0 && steps.saturating_mul(step_bytes) <= panel.len(), "the panel does not fit");
    let fits =
        lhs.first < lhs.width && lhs.extent(rows, I::STEP).is_some_and(|bytes| bytes <= lhs.data.len());
    assert!(fits, "the rows do not fit");
    let start = epilogue.start.map(|start| Rows { first: start[..columns].as_ptr(), stride: 0 });
    let residual = epilogue.residual.map(|(residual, stride)| Rows {
        first: residual[..(rows - 1).saturating_mul(stride).saturating_add(columns)].as_ptr(),
        stride,
    });
    let (first, stride) = output.raw_parts();
    let mut remainders = [&[][..]; 2];
    if I::SATURATES {
        let all = epilogue.remainders;
        let fits = |rest: &Remainder| {
            (rest.segment as usize) < lhs.segments.len() && (rest.step as usize) < lhs.steps
        };
        assert!(all.iter().all(fits), "the remainders are not this panel's");
        remainders = all.split_at(all.partition_point(|rest| rest.vector == 0)).into();
    }

    // Tiles are made as equal as can be: a short one would wait on the latency of its few sums.
    let tiles = rows.div_ceil(most_rows);
    let (short, longer) = (rows / tiles, rows % tiles);
    let blocks = (steps * step_bytes).div_ceil(block_bytes(lanes)).max(1);
    let block_steps = steps.div_ceil(blocks).next_multiple_of(I::UNROLL);
    let mut done = 0;
    loop {
        let length = block_steps.min(steps - done);
        let last = done + length == steps;
        let b = panel[done * step_bytes..].as_ptr();
        let (segment, skipped) = if done == 0 { (0, 0) } else { (done / lhs.steps, done % lhs.steps) };
        let mut job = Job {
            row: lhs.data.as_ptr().wrapping_add(lhs.first * lhs.pitch),
            left_in_line: lhs.width - lhs.first,
            lhs,
            segments: &lhs.segments[segment..],
            skipped,
            steps: length,
            b,
            // What follows in memory is what the caller multiplies by next.
            ahead: Prefetch {
                next: b.wrapping_add(length * step_bytes),
                stride: (step_bytes * I::UNROLL).div_ceil(tiles * I::prefetches(vectors).max(1)).min(64),
            },
            start: if done == 0 { start } else { Some(Rows { first, stride }) },
            remainders: if last { remainders } else { [&[]; 2] },
            residual: residual.filter(|_| last),
            clamp: epilogue.clamp.filter(|_| last),
            bytes: bytes.take_if(|_| last),
            output: first,
            stride,
            last_lanes: columns - (vectors - 1) * lanes,
        };
        for (height, count) in [(short + 1, longer), (short, tiles - longer)] {
            if count > 0 {
                // SAFETY: every buffer was checked for `rows` rows, which is what the tiles add up to.
                unsafe { run_tiles(instruction, [height, vectors], count, &mut job) };
            }
        }
        if last {
            return;
        }
        done += length;
    }
}

/// A matrix that tiles read, a row at a time.
#[derive(Clone, Copy)]
struct Rows {
    first: *const f32,
    stride: usize,
}

/// One block of steps, and how far down the rows it has come.
struct Job<'a> {
    lhs: &'a Lhs<'a>,
    row: *const u8,
    left_in_line: usize,
    /// The segments from the one in which the block starts, and the steps of that one which lie before it.
    segments: &'a [usize],
    skipped: usize,
    steps: usize,
    b: *const u8,
    ahead: Prefetch,
    start: Option<Rows>,
    /// For each vector of columns.
    remainders: [&'a [Remainder]; 2],
    residual: Option<Rows>,
    clamp: Option<[f32; 2]>,
    bytes: Option<Cursor<'a>>,
    output: *mut f32,
    stride: usize,
    last_lanes: usize,
}

/// # Safety
/// The job's buffers must hold `count` more tiles of this shape.
unsafe fn run_tiles<I: Instruction>(instruction: I, shape: [usize; 2], count: usize, job: &mut Job<'_>) {
    macro_rules! shapes {
        ($($vectors:literal: $($rows:literal)*;)*) => {
            match shape {
                $($([$rows, $vectors] if const { $rows <= I::ROWS[$vectors - 1] } => instruction.enable(
                    #[inline(always)]
                    move || {
                        for _ in 0..count {
                            // SAFETY: the caller vouches for the buffers.
                            unsafe { run_tile::<I, $rows, $vectors>(instruction, job) }
                        }
                    },
                ),)*)*
                _ => unreachable!("tile shapes come from the instruction's own table"),
            }
        };
    }
    shapes!(1: 1 2 3 4 5 6 7 8; 2: 1 2 3 4 5 6 7 8; 3: 1 2 3 4 5 6 7 8; 4: 1 2 3 4 5 6;);
}

/// # Safety
/// The job's buffers must hold one more tile of this shape.
#[inline(always)]
unsafe fn run_tile<I: Instruction, const ROWS: usize, const VECTORS: usize>(
    instruction: I,
    job: &mut Job<'_>,
) {
    let (s, lanes, lhs) = (instruction.simd(), I::Simd::LANES, job.lhs);
    let mut a = [job.row; ROWS];
    if job.left_in_line > ROWS {
        for (r, row) in a.iter_mut().enumerate() {
            *row = job.row.wrapping_add(r * lhs.pitch);
        }
        (job.row, job.left_in_line) = (job.row.wrapping_add(ROWS * lhs.pitch), job.left_in_line - ROWS);
    } else {
        for row in &mut a {
            *row = job.row;
            (job.row, job.left_in_line) = match job.left_in_line {
                1 => (
                    job.row.wrapping_sub((lhs.width - 1) * lhs.pitch).wrapping_add(lhs.line_pitch),
                    lhs.width,
                ),
                left => (job.row.wrapping_add(lhs.pitch), left - 1),
            };
        }
    }

    let mut tile: Tile<I, ROWS, VECTORS> = [[s.splat(0.0); VECTORS]; ROWS];
    match &mut job.start {
        Some(bias) if bias.stride == 0 => {
            // SAFETY: the caller vouches for the row.
            tile = [unsafe { next_row::<I, VECTORS>(s, bias, job.last_lanes) }; ROWS]
        }
        Some(partial) => {
            for sums in &mut tile {
                // SAFETY: the caller vouches for the rows.
                *sums = unsafe { next_row::<I, VECTORS>(s, partial, job.last_lanes) };
            }
        }
        None => {}
    }

    let (mut b, mut left, mut skipped, mut ahead) = (job.b, job.steps, job.skipped, job.ahead);
    for &segment in job.segments {
        let steps = left.min(lhs.steps - skipped);
        // SAFETY: the steps lie within the segment and the panel.
        unsafe { instruction.accumulate(&mut tile, (a, segment + skipped * I::STEP), b, steps, &mut ahead) };
        (b, left, skipped) = (b.wrapping_add(steps * VECTORS * lanes * I::STEP), left - steps, 0);
        if left == 0 {
            break;
        }
    }
    job.ahead = ahead;

    for v in 0..if I::SATURATES { VECTORS } else { 0 } {
        for rest in job.remainders[v] {
            // SAFETY: the weights fill a vector, and the step was checked to lie within the segments.
            unsafe {
                let weights = s.read(rest.weights.as_ptr().cast());
                let offset = lhs.segments.get_unchecked(rest.segment as usize) + rest.step as usize * I::STEP;
                for (sums, row) in tile.iter_mut().zip(a) {
                    let word = s.splat(row.add(offset).cast::<f32>().read_unaligned());
                    sums[v] = instruction.dot(sums[v], word, weights);
                }
            }
        }
    }

    if let (true, Some(bytes)) = (I::INTEGER, &mut job.bytes) {
        // SAFETY: the cursor was checked for the same rows and columns as the job.
        return unsafe { bytes.store(s, tile) };
    }
    if let (false, Some(residual)) = (I::INTEGER, &mut job.residual) {
        for sums in &mut tile {
            // SAFETY: the caller vouches for the rows.
            let row = unsafe { next_row::<I, VECTORS>(s, residual, job.last_lanes) };
            for (sum, addend) in sums.iter_mut().zip(row) {
                *sum = *sum + addend;
            }
        }
    }
    if let (false, Some([min, max])) = (I::INTEGER, job.clamp) {
        let (min, max) = (s.splat(min), s.splat(max));
        for sum in tile.as_flattened_mut() {
            *sum = sum.at_least(min).at_most(max);
        }
    }
    let (mut output, stride, last_lanes) = (job.output, job.stride, job.last_lanes);
    for sums in tile {
        for (v, sum) in sums.into_iter().enumerate() {
            // SAFETY: the caller vouches for the rows.
            unsafe {
                if v + 1 < VECTORS || last_lanes == lanes {
                    sum.write(output.add(v * lanes));
                } else {
                    sum.store_partial(slice::from_raw_parts_mut(output.add(v * lanes), last_lanes));
                }
            }
        }
        output = output.wrapping_add(stride);
    }
    job.output = output;
}

/// # Safety
/// The row must be readable, up to `last_lanes` lanes of its last vector.
#[inline(always)]
unsafe fn next_row<I: Instruction, const VECTORS: usize>(
    s: I::Simd,
    rows: &mut Rows,
    last_lanes: usize,
) -> [Sums<I>; VECTORS] {
    let (mut row, lanes) = ([s.splat(0.0); VECTORS], I::Simd::LANES);
    for (v, vector) in row.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the row.
        *vector = unsafe {
            let from = rows.first.add(v * lanes);
            if v + 1 < VECTORS || last_lanes == lanes {
                s.read(from)
            } else {
                s.load_partial(slice::from_raw_parts(from, last_lanes))
            }
        };
    }
    rows.first = rows.first.wrapping_add(rows.stride);
    row
}
