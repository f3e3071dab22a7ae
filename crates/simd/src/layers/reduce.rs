//! Reductions, as a few passes that each shrink one run of neighbouring axes.
//!
//! A long axis is first cut into chunks, whose results the next pass combines. That keeps sums accurate and
//! gives threads work, and as the cuts depend only on the shape, so does the result.

use inferrite_core::backend::{Buffers, Executor, Operation};
use inferrite_core::layer::{Axes, ReduceOp};
use inferrite_core::{Result, Shape};
use inferrite_kernels::convert::Format;
use inferrite_kernels::copy::{self, Strided};
use inferrite_kernels::reduce::Terms;

use super::combiner::{Combiner, of_none};
use super::format;
use super::layout::pieces;
use super::plan::{Plan, Planner, for_each_tile};
use crate::parallel::{Split, padded};

/// The most results in a tile.
const TILE: usize = 2048;

/// Shrinks `[outer, count, inner]` to `[outer, chunks, inner]`.
struct Pass {
    combiner: Combiner,
    outer: usize,
    count: usize,
    inner: usize,
    chunk: usize,
    chunks: usize,
    output: Format,
    /// Present in the last pass.
    divisor: Option<usize>,
    split: Split,
}

pub(super) fn plan(planner: Planner, op: ReduceOp, axes: Axes, operation: &Operation<'_>) -> Result<Plan> {
    let (isa, x) = (planner.isa, operation.input(0).info);
    let (output, total) = (format::stored(operation.output().info)?, axes.elements(x.shape()));
    if x.elements() == 0 {
        let (value, whole) = (of_none(op, output), planner.rows(1, 1, 0));
        return Ok(Plan::tiled("fill", operation, 1, whole, move |_, tile| {
            copy::repeat(isa, output.size(), Strided::same(&value), tile.bytes);
        }));
    }

    let (mut combiner, mut groups, mut passes) =
        (Combiner::new(isa, op, x)?, groups(x.shape(), axes), Vec::new());
    let arithmetic = combiner.arithmetic(x);
    loop {
        // The longest goes first, which leaves the least for later passes.
        let at = (0..groups.len()).filter(|&at| groups[at].1).max_by_key(|&at| groups[at].0).unwrap_or(0);
        let product = |groups: &[(usize, bool)]| groups.iter().map(|group| group.0).product();
        let [outer, count, inner] = [product(&groups[..at]), groups[at].0, product(&groups[at + 1..])];
        let chunk = chunk(&combiner, [outer, count, inner]);
        let chunks = count.div_ceil(chunk);
        groups[at].0 = chunks;
        let last = groups.iter().all(|&(extent, reduced)| extent == 1 || !reduced);
        let output = if last { output } else { combiner.lane };
        let divisor = last.then_some(if op == ReduceOp::Mean { total } else { 1 });

        let (width, rows) = (strip(inner), outer * chunks);
        let cycles = outer * count * inner * combiner.lane.size() / planner.cpu.l2_bytes_per_cycle + 8 * rows;
        let tile_rows = if width < inner { 1 } else { planner.share(rows, cycles).min(TILE / width) };
        let scratch =
            combiner.buffer_bytes() + if combiner.gives(output) { 0 } else { TILE * combiner.lane.size() };
        let split = Split { scratch, ..planner.tiles([tile_rows, width * output.size()], cycles) };
        passes.push(Pass { combiner, outer, count, inner, chunk, chunks, output, divisor, split });
        if last {
            break;
        }
        combiner = combiner.merging();
    }

    let kept: usize = passes[..passes.len() - 1].iter().map(|pass| padded(pass.output_bytes())).sum();
    let scratch = kept + passes.iter().map(|pass| pass.split.scratch_bytes()).max().unwrap_or(0);
    let plan =
        Plan::new("tree", operation, scratch, move |Buffers { inputs, outputs, scratch }, executor| {
            let (mut from, (mut free, scratch)) = (inputs[0], scratch.split_at_mut(kept));
            for pass in &passes[..passes.len() - 1] {
                let (to, rest) = free.split_at_mut(padded(pass.output_bytes()));
                pass.run(from, &mut to[..pass.output_bytes()], scratch, executor);
                (from, free) = (to, rest);
            }
            passes[passes.len() - 1].run(from, outputs[0], scratch, executor);
            Ok(())
        });
    Ok(Plan { arithmetic, ..plan })
}

/// The extents of runs of neighbouring axes, and whether each is reduced. The first is, if only with extent 1.
fn groups(shape: &Shape, axes: Axes) -> Vec<(usize, bool)> {
    let mut groups = vec![(1, true)];
    for (axis, &extent) in shape.iter().enumerate().filter(|&(_, &extent)| extent != 1) {
        match groups.last_mut() {
            Some((merged, reduced)) if *reduced == axes.contains(axis) => *merged *= extent,
            _ => groups.push((extent, axes.contains(axis))),
        }
    }
    groups
}

/// How many neighbouring results a tile holds.
fn strip(inner: usize) -> usize {
    inner.div_ceil(inner.div_ceil(TILE)).next_multiple_of(64).min(inner)
}

/// How many terms are combined in one pass.
fn chunk(combiner: &Combiner, [outer, count, inner]: [usize; 3]) -> usize {
    /// The fewest elements that are worth a partial result.
    const LEAST: usize = 32 << 10;
    /// Enough tasks to keep many threads busy.
    const TASKS: usize = 64;

    let width = strip(inner);
    let most = match inner {
        1 => LEAST.min(combiner.longest_row()),
        _ => (outer * count * inner / TASKS / width).min(1024).max(LEAST / width).max(64),
    };
    count.div_ceil(count.div_ceil(most))
}

impl Pass {
    fn output_bytes(&self) -> usize {
        self.outer * self.chunks * self.inner * self.output.size()
    }

    fn run(&self, from: &[u8], to: &mut [u8], scratch: &mut [u8], executor: &dyn Executor) {
        let Self { combiner, output, .. } = self;
        for_each_tile(&self.split, executor, to, self.outer * self.chunks, scratch, &|mut tile| {
            let (buffer, results) = tile.scratch.split_at_mut(combiner.buffer_bytes());
            let [column, width] = [tile.column, tile.bytes.columns()].map(|bytes| bytes / output.size());
            tile.bytes.for_each_run(|to| {
                combiner.deliver(*output, to, results, &mut |results| {
                    self.combine(&from[column * combiner.stored.size()..], tile.row, width, results, buffer);
                    self.divisor.inspect(|&divisor| combiner.divide(divisor, results));
                });
            });
        });
    }

    /// Fills `to` with rows of `width` results, from row `first` on.
    fn combine(&self, from: &[u8], first: usize, width: usize, to: &mut [u8], buffer: &mut [u8]) {
        let Self { combiner, inner, chunk, chunks, .. } = *self;
        let row_bytes = width * combiner.lane.size();
        // Rows are evenly spaced, unless the last chunk of each run is shorter.
        let together = if chunks * chunk == self.count { usize::MAX } else { 1 };
        for (row, rows) in pieces(first, to.len() / row_bytes, together) {
            let (start, to) =
                (row % chunks * chunk, &mut to[(row - first) * row_bytes..][..rows * row_bytes]);
            let from = &from[(row / chunks * self.count + start) * inner * combiner.stored.size()..];
            match chunk.min(self.count - start) {
                count if inner == 1 => combiner.rows(from, count, to, buffer),
                count => combiner.columns(
                    from,
                    Terms { width, count, stride: inner, step: chunk * inner },
                    false,
                    to,
                    buffer,
                ),
            }
        }
    }
}
