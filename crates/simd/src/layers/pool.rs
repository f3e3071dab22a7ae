//! Pooling in two steps: the input rows under a window are combined into one line, and then along that line.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use inferrite_core::Result;
use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{Axes, Pool, PoolKind, ReduceOp, WindowAxis};
use inferrite_kernels::MatMut;
use inferrite_kernels::convert::Format;
use inferrite_kernels::copy::{self, Strided};
use inferrite_kernels::reduce::Terms;
use inferrite_kernels::unary::{Function, map_in_place};

use super::combiner::{Combiner, of_none};
use super::plan::{Plan, Planner, Tile};
use super::{format, reduce};
use crate::parallel::{Split, padded};

/// The bytes that a line should have. Its width decides the order of a float sum, so it does not follow the cache.
const LINE_BYTES: usize = 8 << 10;

pub(super) fn check(pool: &Pool, operation: &Operation<'_>) -> Result<(), Unsupported> {
    format::check_arithmetic(operation)?;
    // A line holds its padding, so that must not dwarf the image.
    let sweep = pool.window_axes(operation.input(0).info.shape()).ok().and_then(|mut sweeps| sweeps.pop());
    let (value, limit) =
        sweep.map_or((0, 0), |sweep| (covered(&sweep, sweep.output), 4 * sweep.input + 1024));
    if value > limit { Err(Unsupported::Limit { what: "the padded width", value, limit }) } else { Ok(()) }
}

/// How many positions lie under this many neighbouring windows.
fn covered(sweep: &WindowAxis, outputs: usize) -> usize {
    outputs.saturating_sub(1) * sweep.stride + (sweep.kernel - 1) * sweep.dilation + 1
}

/// The taps of an output's window that fall within a range of the padded axis.
fn taps_within(sweep: &WindowAxis, output: usize, range: Range<usize>) -> Range<usize> {
    let [first, end] =
        [range.start, range.end].map(|at| at.saturating_sub(output * sweep.stride).div_ceil(sweep.dilation));
    first..end.min(sweep.kernel)
}

fn taps_inside(sweep: &WindowAxis, output: usize) -> Range<usize> {
    taps_within(sweep, output, sweep.pad_before..sweep.pad_before + sweep.input)
}

/// What an output's mean is divided by along one axis. Zero if its window misses the input.
fn count(sweep: &WindowAxis, output: usize, count_padding: bool) -> usize {
    match taps_inside(sweep, output).len() {
        1.. if count_padding => {
            taps_within(sweep, output, 0..sweep.pad_before + sweep.input + sweep.pad_after).len()
        }
        inside => inside,
    }
}

/// A run of outputs that have the same [`count`].
type Counted = (Range<usize>, usize);

fn counts(planner: Planner, sweep: &WindowAxis, count_padding: bool) -> Result<Vec<Counted>> {
    // Windows that lie wholly inside the input are one run, however many they are.
    let room = (sweep.pad_before + sweep.input + 1).saturating_sub(covered(sweep, 1));
    let inside = sweep.pad_before.div_ceil(sweep.stride)..room.div_ceil(sweep.stride).min(sweep.output);
    planner.reserve::<Counted>(sweep.output - inside.len())?;
    let (mut runs, mut start) = (Vec::<Counted>::new(), 0);
    while start < sweep.output {
        let end = if inside.contains(&start) { inside.end } else { start + 1 };
        match (runs.last_mut(), count(sweep, start, count_padding)) {
            (Some((run, same)), count) if *same == count => run.end = end,
            (_, count) => runs.push((start..end, count)),
        }
        start = end;
    }
    Ok(runs)
}

struct Pooling {
    combiner: Combiner,
    kind: PoolKind,
    count_padding: bool,
    /// Depth, height and width.
    sweeps: [WindowAxis; 3],
    channels: usize,
    /// Along an output row.
    counts: Vec<Counted>,
    output: Format,
    /// What pads a line.
    neutral: [u8; 8],
    /// The result for a window over padding alone.
    empty: [u8; 8],
    line_bytes: usize,
}

pub(super) fn plan(planner: Planner, pool: &Pool, operation: &Operation<'_>) -> Result<Plan> {
    let (x, y, &Pool { kind, count_padding, .. }) = (operation.input(0).info, operation.output().info, pool);
    let (given, mut sweeps) = (pool.window_axes(x.shape())?, [WindowAxis::UNIT; 3]);
    sweeps[3 - given.len()..].copy_from_slice(&given);
    let op = match kind {
        PoolKind::Max => ReduceOp::Max,
        PoolKind::Average => ReduceOp::Sum,
        PoolKind::L2 => ReduceOp::SumSquares,
    };
    let global = |sweep: &WindowAxis| {
        sweep.output == 1 && sweep.kernel == sweep.input && taps_inside(sweep, 0).len() == sweep.input
    };
    if kind != PoolKind::L2 && sweeps.iter().all(global) {
        let op = if kind == PoolKind::Max { op } else { ReduceOp::Mean };
        return reduce::plan(planner, op, Axes::new(1..=given.len())?, operation);
    }

    let (combiner, output) = (Combiner::new(planner.isa, op, x)?, format::stored(y)?);
    let ([depth, height, width], channels) = (sweeps, x.shape()[x.rank() - 1]);
    let counts = counts(planner, &width, count_padding)?;
    let pixel_bytes = channels.max(1) * combiner.lane.size();
    let pixels = (LINE_BYTES / pixel_bytes / width.stride)
        .max(2 * covered(&width, 1) / width.stride)
        .max(1)
        .min(width.output);
    let line_bytes = padded(covered(&width, pixels) * pixel_bytes);
    let (rows, taps) = (
        x.shape()[0] * depth.output * height.output,
        pool.kernel.iter().fold(1usize, |n, &k| n.saturating_mul(k)),
    );
    let cycles = (y.elements() * combiner.lane.size() / planner.cpu.l2_bytes_per_cycle).saturating_mul(taps);
    let scratch = combiner.buffer_bytes() + line_bytes + pixels * pixel_bytes;
    let split = Split { scratch, ..planner.tiles([1, pixels * channels * output.size()], cycles) };
    let (neutral, empty) = (of_none(op, combiner.lane), of_none(op, output));
    let pooling = Pooling {
        combiner,
        kind,
        count_padding,
        sweeps,
        channels,
        counts,
        output,
        neutral,
        empty,
        line_bytes,
    };
    let plan =
        Plan::tiled("separable", operation, rows, split, move |inputs, tile| pooling.tile(inputs[0], tile));
    Ok(Plan { arithmetic: combiner.arithmetic(x), ..plan })
}

impl Pooling {
    /// Some pixels of one output row.
    fn tile(&self, from: &[u8], mut tile: Tile<'_>) {
        let Self { combiner, channels, output, sweeps: [depth, height, width], .. } = *self;
        let (plane, row) = (tile.row / height.output, tile.row % height.output);
        let at = [plane / depth.output, plane % depth.output, row];
        let across =
            count(&depth, at[1], self.count_padding).saturating_mul(count(&height, row, self.count_padding));
        let (to, pixel_bytes) = (tile.bytes.row(0), channels * output.size());
        let pixels = tile.column / pixel_bytes..(tile.column + to.len()) / pixel_bytes;
        // The runs of equal counts, as ranges of this tile's elements.
        let runs = self.counts[self.counts.partition_point(|(run, _)| run.end <= pixels.start)..].iter();
        let runs = runs.take_while(|(run, _)| run.start < pixels.end).map(|(run, count)| {
            let within = |pixel: usize| (pixel.clamp(pixels.start, pixels.end) - pixels.start) * channels;
            (within(run.start), within(run.end), count.saturating_mul(across))
        });

        if across > 0 {
            let (buffer, rest) = tile.scratch.split_at_mut(combiner.buffer_bytes());
            let (line, results) = rest.split_at_mut(self.line_bytes);
            let size = combiner.lane.size();
            let line = &mut line[..covered(&width, pixels.len()) * channels * size];
            self.fill_line(from, at, pixels.start * width.stride, line, buffer);
            combiner.deliver(output, to, results, &mut |results| {
                let together = if width.stride == 1 { pixels.len() } else { 1 };
                let [stride, step] = [width.dilation, width.stride].map(|pixels| pixels * channels);
                let terms = Terms { width: together * channels, count: width.kernel, stride, step };
                combiner.reduction.merging().columns(combiner.isa, line, terms, false, results);
                for (start, end, count) in runs.clone().filter(|_| self.kind != PoolKind::Max) {
                    combiner.divide(count.max(1), &mut results[start * size..end * size]);
                }
                if self.kind == PoolKind::L2 {
                    map_in_place(combiner.isa, Function::Sqrt, cast_slice_mut(results));
                }
            });
        }
        for (start, end, _) in runs.filter(|&(.., count)| count == 0) {
            self.fill(&self.empty[..output.size()], &mut to[start * output.size()..end * output.size()]);
        }
    }

    /// Combines the input rows for an output's `[image, plane, row]`, from position `start` of the padded width on.
    fn fill_line(
        &self,
        from: &[u8],
        [image, plane, row]: [usize; 3],
        start: usize,
        line: &mut [u8],
        buffer: &mut [u8],
    ) {
        let Self { combiner, channels, sweeps: [depth, height, width], .. } = *self;
        let size = combiner.lane.size();
        let within = |position: usize| (position.saturating_sub(start) * channels * size).min(line.len());
        let inside = within(width.pad_before)..within(width.pad_before + width.input);
        self.fill(&self.neutral[..size], &mut line[..inside.start]);
        self.fill(&self.neutral[..size], &mut line[inside.end..]);
        if inside.is_empty() {
            return;
        }
        let (rows, row_len) = (taps_inside(&height, row), width.input * channels);
        let top = row * height.stride + rows.start * height.dilation - height.pad_before;
        let stride = height.dilation.min(height.input) * row_len;
        let terms = Terms { width: inside.len() / size, count: rows.len(), stride, step: 0 };
        for (index, plane) in
            taps_inside(&depth, plane).filter_map(|tap| depth.source(plane, tap)).enumerate()
        {
            let first = ((image * depth.input + plane) * height.input + top) * row_len;
            let from =
                &from[(first + start.saturating_sub(width.pad_before) * channels) * combiner.stored.size()..];
            combiner.columns(from, terms, index > 0, &mut line[inside.clone()], buffer);
        }
    }

    fn fill(&self, element: &[u8], to: &mut [u8]) {
        let len = to.len();
        copy::repeat(self.combiner.isa, element.len(), Strided::same(element), MatMut::new(to, 1, len));
    }
}
