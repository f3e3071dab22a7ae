//! Pooling over up to three spatial axes, in two steps.
//!
//! A region is some output rows, or a part of one. For each, the input rows under its windows are combined into one
//! *line*, which includes the padding at its ends. Then each window is combined along that line. So a 3x3 window
//! takes 3 + 3 operations for each output, not 9.
//!
//! ```text
//!   input rows       a a a a a a a
//!                    b b b b b b b
//!                    c c c c c c c
//!                    ↓ ↓ ↓ ↓ ↓ ↓ ↓
//!   line           · x x x x x x x ·      · is padding: a value that changes no result
//!                  └─┬─┘   └─┬─┘
//!                    │ └─┬─┘ │ └─┬─┘
//!   output row       y   y   y   y
//! ```
//!
//! Where windows neither overlap along a line nor reach the padding, as in the usual 2x2 pool, several lines can be
//! joined end to end. Short ones then take each step together.
//!
//! A window that covers the whole image is a reduction, and goes to [`reduce`].

mod windows;

use std::ops::Range;

use bytemuck::cast_slice_mut;
use inferrite_core::Result;
use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{Axes, Pool, PoolKind, ReduceOp, WindowAxis};
use inferrite_kernels::convert::Encoding;
use inferrite_kernels::copy::{self, Strided};
use inferrite_kernels::reduce::Terms;
use inferrite_kernels::unary::{Function, map_in_place};
use inferrite_kernels::{MatMut, RegionSize, WriteMode};

use self::windows::{DivisorRun, covers_whole_input, divisor, divisor_runs, footprint, taps_in_input};
use super::combiner::{Combiner, empty_result};
use super::encoding::{self, EncodedElement, elements_in};
use super::reduce;
use super::workload::{LayerContext, LayerWorkload, OutputRegion, fill_with};
use crate::parallel::{Split, padded};
use crate::ranges::cut_at_multiples;
use crate::window::shorten_idle_steps;

/// The bytes that a line should have, to stay in any first-level cache. A line's width decides the order of a
/// float sum, so this must not follow the machine's cache size.
const LINE_BYTES: usize = 8 << 10;

pub(crate) fn check(pool: &Pool, operation: &Operation<'_>) -> Result<(), Unsupported> {
    encoding::check_arithmetic(operation)?;
    let axes = pool.window_axes(operation.input(0).info.shape()).unwrap_or_default();
    axes.last().map_or(Ok(()), check_line)
}

/// A line holds its padding, so that must not dwarf the image.
fn check_line(width: &WindowAxis) -> Result<(), Unsupported> {
    let value = footprint(width, width.output);
    let limit = 4 * width.input + 1024;
    if value > limit { Err(Unsupported::Limit { what: "the padded width", value, limit }) } else { Ok(()) }
}

pub(super) fn create(context: LayerContext, pool: &Pool, operation: &Operation<'_>) -> Result<LayerWorkload> {
    let (x, y) = (operation.input(0).info, operation.output().info);
    let mut axes = shorten_idle_steps(pool.window_axes(x.shape())?);
    let global_op = match pool.kind {
        PoolKind::Max => Some(ReduceOp::Max),
        PoolKind::Average => Some(ReduceOp::Mean),
        // No reduction takes the square root.
        PoolKind::L2 => None,
    };
    if let Some(op) = global_op
        && axes.iter().all(covers_whole_input)
    {
        return reduce::create(context, op, Axes::new(1..=axes.len())?, operation);
    }

    // An image that is one pixel wide, such as a signal over time, is the same bytes as one long row.
    while let [.., height, width] = &axes[..]
        && width.input == 1
        && covers_whole_input(width)
        && check_line(height).is_ok()
    {
        axes.pop();
    }

    let pooler = Pooler::new(context, pool, &axes, operation)?;
    let Pooler { combiner, channels, output, .. } = pooler;
    let taps = pool.kernel.iter().fold(1usize, |taps, &extent| taps.saturating_mul(extent));
    let cycles = context.cycles_to_move(y.elements() * combiner.accumulator.size()).saturating_mul(taps);
    let rows = x.shape()[0] * pooler.depth.output * pooler.height.output;
    let region_size = RegionSize {
        rows: if pooler.region_pixels < pooler.width.output {
            1
        } else {
            context.items_per_task(rows, cycles)
        },
        columns: pooler.region_pixels * channels * output.size(),
    };
    let split = Split { scratch: pooler.scratch_bytes(), ..context.split_regions(region_size, cycles) };
    let workload = LayerWorkload::by_regions("separable", operation, rows, split, move |inputs, region| {
        match pooler.joined_lines {
            Some(count) => pooler.fill_joined_rows(inputs[0], count, region),
            None => pooler.fill_region(inputs[0], region),
        }
    });
    Ok(LayerWorkload { arithmetic: combiner.arithmetic(x), ..workload })
}

/// The coordinates of an output row.
#[derive(Clone, Copy)]
struct OutputRow {
    image: usize,
    plane: usize,
    row: usize,
}

/// A thread's scratch.
struct Scratch<'a> {
    /// The combiner's.
    buffer: &'a mut [u8],
    line: &'a mut [u8],
    /// A result for every pixel of the line, if [the wanted ones are picked](Pooler::picks_windows).
    all_windows: &'a mut [u8],
    /// The results before their conversion.
    results: &'a mut [u8],
}

/// Everything that pooling one region needs.
struct Pooler {
    combiner: Combiner,
    kind: PoolKind,
    count_padding: bool,
    /// An axis that the layer lacks has extent 1.
    depth: WindowAxis,
    height: WindowAxis,
    width: WindowAxis,
    channels: usize,
    /// Along the width.
    divisor_runs: Vec<DivisorRun>,
    output: Encoding,
    /// What pads a line, in the accumulator's encoding.
    neutral: EncodedElement,
    /// The output for a window over nothing but padding.
    empty: EncodedElement,
    /// The most output pixels in a region.
    region_pixels: usize,
    /// The most lines that are joined, if they can be. A region is then whole rows.
    joined_lines: Option<usize>,
}

impl Pooler {
    fn new(
        context: LayerContext,
        pool: &Pool,
        axes: &[WindowAxis],
        operation: &Operation<'_>,
    ) -> Result<Self> {
        let x = operation.input(0).info;
        let mut three_axes = [WindowAxis::UNIT; 3];
        three_axes[3 - axes.len()..].copy_from_slice(axes);
        let [depth, height, width] = three_axes;
        let op = match pool.kind {
            PoolKind::Max => ReduceOp::Max,
            PoolKind::Average => ReduceOp::Sum,
            PoolKind::L2 => ReduceOp::SumSquares,
        };
        let combiner = Combiner::of_columns(context.cpu.isa, op, x)?;
        let output = encoding::of(operation.output().info)?;
        let channels = x.shape()[x.rank() - 1];

        // Neighbouring regions both make the part of the line that their windows share. A line of two windows or
        // more keeps that part under a half.
        let pixels_that_fit = LINE_BYTES / (channels.max(1) * combiner.accumulator.size()) / width.stride;
        let min_pixels = (2 * footprint(&width, 1) / width.stride).max(1);
        let is_unpadded =
            |axis: &WindowAxis| axis.pad_before == 0 && footprint(axis, axis.output) <= axis.input;
        let can_join_lines = axes.len() <= 2
            && is_unpadded(&height)
            && is_unpadded(&width)
            && footprint(&width, 1) <= width.stride
            && width.output.saturating_mul(width.stride) <= width.input;
        let lines_that_fit = pixels_that_fit / width.output.max(1);
        Ok(Self {
            combiner,
            kind: pool.kind,
            count_padding: pool.count_padding,
            depth,
            height,
            width,
            channels,
            divisor_runs: divisor_runs(context, &width, pool.count_padding)?,
            output,
            neutral: empty_result(op, combiner.accumulator),
            empty: empty_result(op, output),
            region_pixels: pixels_that_fit.max(min_pixels).min(width.output),
            joined_lines: (can_join_lines && lines_that_fit > 1).then_some(lines_that_fit),
        })
    }

    /// The bytes of a pixel in a line, or among the results before their conversion.
    fn pixel_bytes(&self) -> usize {
        self.channels * self.combiner.accumulator.size()
    }

    /// The most output pixels that are made at a time.
    fn max_pixels(&self) -> usize {
        self.region_pixels * self.joined_lines.unwrap_or(1)
    }

    /// The scratch for their line. Joined lines also hold any gap after their last window.
    fn max_line_bytes(&self) -> usize {
        let windows = self.max_pixels() + usize::from(self.joined_lines.is_some());
        padded(footprint(&self.width, windows) * self.pixel_bytes())
    }

    /// The bytes of the first three fields of a [`Scratch`].
    fn scratch_parts(&self) -> [usize; 3] {
        let line = self.max_line_bytes();
        [self.combiner.buffer_bytes(), line, if self.picks_windows() { line } else { 0 }]
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_parts().iter().sum::<usize>() + self.max_pixels() * self.pixel_bytes()
    }

    fn divide_scratch<'a>(&self, mut rest: &'a mut [u8]) -> Scratch<'a> {
        let [buffer, line, all_windows] = self
            .scratch_parts()
            .map(|bytes| rest.split_off_mut(..bytes).expect("the scratch holds its parts"));
        Scratch { buffer, line, all_windows, results: rest }
    }

    /// Fills a region, joining up to `max_lines` lines at a time.
    fn fill_joined_rows(&self, input: &[u8], max_lines: usize, mut region: OutputRegion<'_>) {
        let Self { combiner, height, width, channels, .. } = self;
        let scratch = self.divide_scratch(region.scratch);
        let row_len = width.input * channels;
        let terms = Terms {
            width: width.output * width.stride * channels,
            count: height.kernel,
            term_stride: height.dilation * row_len,
            row_stride: height.stride * row_len,
        };
        // Windows are evenly spaced within an image, and from one to the next if no row is left over between them.
        let is_seamless = height.output * height.stride == height.input;
        let evenly_spaced_rows = if is_seamless { usize::MAX } else { height.output };
        let first = region.first_row;
        for rows in cut_at_multiples(first..first + region.bytes.rows(), evenly_spaced_rows) {
            for start in rows.clone().step_by(max_lines) {
                let count = max_lines.min(rows.end - start);
                let top_row = start / height.output * height.input + start % height.output * height.stride;
                let from = &input[top_row * row_len * combiner.stored.size()..];
                let line = &mut scratch.line[..count * terms.width * combiner.accumulator.size()];
                combiner.columns(from, terms, WriteMode::Overwrite, line, scratch.buffer);
                let mut to =
                    region.bytes.block(start - first..start - first + count, 0..region.bytes.columns());
                to.for_each_run(|to| {
                    combiner.write_output(self.output, to, scratch.results, &mut |results| {
                        self.pool_line(line, results, scratch.all_windows);
                        self.complete(height.kernel * width.kernel, results);
                    });
                });
            }
        }
    }

    /// Fills a region, a line at a time.
    fn fill_region(&self, input: &[u8], mut region: OutputRegion<'_>) {
        let Self { depth, height, .. } = self;
        let planes = region.first_row / height.output;
        let mut at = OutputRow {
            image: planes / depth.output,
            plane: planes % depth.output,
            row: region.first_row % height.output,
        };
        let output_pixel_bytes = self.channels * self.output.size();
        let first_pixel = region.first_byte / output_pixel_bytes;
        let pixels = first_pixel..first_pixel + region.bytes.columns() / output_pixel_bytes;
        let mut scratch = self.divide_scratch(region.scratch);
        for row in 0..region.bytes.rows() {
            self.fill_row(input, at, &pixels, region.bytes.row(row), &mut scratch);
            at = if at.row + 1 < height.output {
                OutputRow { row: at.row + 1, ..at }
            } else if at.plane + 1 < depth.output {
                OutputRow { image: at.image, plane: at.plane + 1, row: 0 }
            } else {
                OutputRow { image: at.image + 1, plane: 0, row: 0 }
            };
        }
    }

    /// Fills `to` with these pixels of an output row.
    fn fill_row(
        &self,
        input: &[u8],
        at: OutputRow,
        pixels: &Range<usize>,
        to: &mut [u8],
        scratch: &mut Scratch<'_>,
    ) {
        let Self { combiner, depth, height, width, count_padding, .. } = self;
        let output_pixel_bytes = self.channels * self.output.size();
        let row_divisor =
            divisor(depth, at.plane, *count_padding).saturating_mul(divisor(height, at.row, *count_padding));
        if row_divisor == 0 {
            return fill_with(self.combiner.isa, self.empty, to);
        }

        let line = &mut scratch.line[..footprint(width, pixels.len()) * self.pixel_bytes()];
        self.fill_line(input, at, pixels.start * width.stride, line, scratch.buffer);
        combiner.write_output(self.output, to, scratch.results, &mut |results| {
            self.pool_line(line, results, scratch.all_windows);
            for run in self.divisor_runs_within(pixels) {
                let bytes = run.pixels.start * self.pixel_bytes()..run.pixels.end * self.pixel_bytes();
                self.complete(run.divisor.saturating_mul(row_divisor).max(1), &mut results[bytes]);
            }
        });
        for run in self.divisor_runs_within(pixels).filter(|run| run.divisor == 0) {
            let bytes = run.pixels.start * output_pixel_bytes..run.pixels.end * output_pixel_bytes;
            fill_with(self.combiner.isa, self.empty, &mut to[bytes]);
        }
    }

    /// The first step: combines the input rows under an output row, from position `start` of the padded width on.
    fn fill_line(&self, input: &[u8], at: OutputRow, start: usize, line: &mut [u8], buffer: &mut [u8]) {
        let Self { combiner, channels, depth, height, width, .. } = self;
        let byte_in_line =
            |position: usize| (position.saturating_sub(start) * self.pixel_bytes()).min(line.len());
        let unpadded = byte_in_line(width.pad_before)..byte_in_line(width.pad_before + width.input);
        fill_with(self.combiner.isa, self.neutral, &mut line[..unpadded.start]);
        fill_with(self.combiner.isa, self.neutral, &mut line[unpadded.end..]);
        if unpadded.is_empty() {
            return;
        }

        let row_len = width.input * channels;
        let row_taps = taps_in_input(height, at.row);
        let top_row = at.row * height.stride + row_taps.start * height.dilation - height.pad_before;
        let left_pixel = start.saturating_sub(width.pad_before);
        let terms = Terms {
            width: unpadded.len() / combiner.accumulator.size(),
            count: row_taps.len(),
            // A dilation beyond the height leaves one tap, so the stride is not used. It must only not overflow.
            term_stride: height.dilation.min(height.input) * row_len,
            row_stride: 0,
        };
        let planes = taps_in_input(depth, at.plane).filter_map(|tap| depth.source(at.plane, tap));
        for (index, plane) in planes.enumerate() {
            let first_row = (at.image * depth.input + plane) * height.input + top_row;
            let from = &input[(first_row * row_len + left_pixel * channels) * combiner.stored.size()..];
            combiner.columns(
                from,
                terms,
                WriteMode::Overwrite.for_part(index),
                &mut line[unpadded.clone()],
                buffer,
            );
        }
    }

    /// Whether windows lie so close that one vector spans several. Combining a window at every pixel of the line, and
    /// then picking those that are wanted, is then faster than a vector for each.
    ///
    /// Joined lines then have at most seven floats in a window. So few are summed in the same order in a row of any
    /// length, and the result does not depend on how threads divide the lines.
    fn picks_windows(&self) -> bool {
        const HALF_WIDEST_VECTOR_BYTES: usize = 32;

        self.width.stride > 1
            && self.width.stride.saturating_mul(self.pixel_bytes()) < HALF_WIDEST_VECTOR_BYTES
    }

    /// The second step: combines each window along a line.
    fn pool_line(&self, line: &[u8], results: &mut [u8], all_windows: &mut [u8]) {
        let Self { combiner: Combiner { isa, reduction, accumulator, .. }, channels, width, .. } = *self;
        let combine = |row_width: usize, to: &mut [u8]| {
            let terms = Terms {
                width: row_width,
                count: width.kernel,
                term_stride: width.dilation * channels,
                row_stride: width.stride * channels,
            };
            reduction.of_partial_results().columns(isa, line, terms, WriteMode::Overwrite, to);
        };
        // The terms of neighbouring pixels adjoin, so a window at every pixel makes one long row of results.
        let at_every_pixel = |to: &mut [u8]| combine(elements_in(to.len(), accumulator.size()), to);
        if width.stride == 1 {
            at_every_pixel(results);
        } else if self.picks_windows() {
            let pixel_bytes = self.pixel_bytes();
            let pixels = results.len() / pixel_bytes;
            let all_windows = &mut all_windows[..((pixels - 1) * width.stride + 1) * pixel_bytes];
            at_every_pixel(all_windows);
            let wanted =
                Strided { bytes: all_windows, start: 0, stride: (width.stride * pixel_bytes) as isize };
            copy::rows(isa, wanted, MatMut::new(results, pixels, pixel_bytes));
        } else {
            combine(channels, results);
        }
    }

    /// Makes means of sums, each of `divisor` elements, and takes the root for an L2 pool.
    fn complete(&self, divisor: usize, results: &mut [u8]) {
        if self.kind != PoolKind::Max {
            self.combiner.divide(divisor, results);
        }
        if self.kind == PoolKind::L2 {
            map_in_place(self.combiner.isa, Function::Sqrt, cast_slice_mut(results));
        }
    }

    /// The parts of the divisor runs that lie within these pixels, counted from the first of them.
    fn divisor_runs_within(&self, pixels: &Range<usize>) -> impl Iterator<Item = DivisorRun> {
        let Range { start, end } = *pixels;
        let first = self.divisor_runs.partition_point(|run| run.pixels.end <= start);
        self.divisor_runs[first..].iter().take_while(move |run| run.pixels.start < end).map(move |run| {
            DivisorRun {
                pixels: run.pixels.start.max(start) - start..run.pixels.end.min(end) - start,
                divisor: run.divisor,
            }
        })
    }
}
