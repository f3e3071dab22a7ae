//! Scatters: a copy of the data, in which each block of updates is combined with the place that its indices name.
//!
//! Several updates may go to one place, and their order counts. So threads divide only the
//! [slabs](super::blocks::Slabs), which have no place in common.
//!
//! Constant indices mostly come from assigning to a slice, or from adding up overlapping windows. They are turned
//! ahead into [`Run`]s of evenly spaced blocks, and a run of the model then reads no index.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Executor, Operation, Unsupported};
use inferrite_core::layer::{Scatter, ScatterOp};
use inferrite_core::{DataType, Result};
use inferrite_kernels::indexing::{Run, add_runs};

use super::blocks::{CHUNK_BLOCKS, IndexedBlocks};
use crate::layers::workload::{LayerContext, LayerWorkload, as_rows, for_each_region};
use crate::ranges::{cut_into, cut_offsets};

pub(crate) fn check_scatter(layer: &Scatter, operation: &Operation<'_>) -> Result<(), Unsupported> {
    let x = operation.input(0).info;
    let is_integer = x.dtype().is_integer() && x.dtype() != DataType::U64 && !x.is_quantized();
    if is_integer || x.dtype() == DataType::F32 || layer.op == ScatterOp::Replace {
        Ok(())
    } else {
        Err(Unsupported::element("input", x))
    }
}

pub(in crate::layers) fn scatter(
    context: LayerContext,
    layer: &Scatter,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    const CYCLES_PER_BLOCK: usize = 2;

    let [x, indices, updates] = [0, 1, 2].map(|position| operation.input(position));
    let blocks = IndexedBlocks::new(context.cpu.isa, &layer.places, operation, 1);
    let has_updates = !updates.info.is_empty();
    let runs = match indices.constant {
        Some(indices) if has_updates => find_runs(context, &blocks, indices.read()?.bytes())?,
        _ => None,
    };
    // Many operators scatter into zeros, which then need not be kept or read.
    let is_zero = match x.constant {
        Some(x) => x.read()?.bytes().iter().all(|&byte| byte == 0),
        None => false,
    };
    let reads = [(!is_zero).then_some(x.id), runs.is_none().then_some(indices.id), Some(updates.id)];

    let slab_bytes = blocks.slabs.len * x.info.dtype().size();
    let slabs = x.info.byte_len().checked_div(slab_bytes).unwrap_or(0);
    let moved_bytes = 2 * (x.info.byte_len() + updates.info.byte_len());
    let cycles = context.cycles_to_move(moved_bytes) + CYCLES_PER_BLOCK * blocks.count;
    // A region is copied and then updated, so it should stay in the cache.
    let split = context.split_rows_up_to(context.cpu.l1_block_bytes / slab_bytes.max(1), slabs, cycles);

    let scatterer = Scatterer { op: layer.op, dtype: x.info.dtype(), blocks, runs };
    let run = move |Buffers { inputs, outputs, scratch }: Buffers<'_, '_>, executor: &dyn Executor| {
        // The last inputs are the updates and, unless there are runs, the indices before them.
        let (updates, others) = inputs.split_last().expect("the updates are always read");
        let indices = others.last().copied().unwrap_or_default();
        let needs_check = AtomicBool::new(has_updates && slabs == 0);
        for_each_region(&split, executor, as_rows(outputs[0], slabs), scratch, |region| {
            let slabs = region.first_row..region.first_row + region.bytes.rows();
            let target = region.bytes.into_dense().expect("regions are whole rows");
            if is_zero {
                target.fill(0);
            } else {
                target.copy_from_slice(&inputs[0][slabs.start * slab_bytes..slabs.end * slab_bytes]);
            }
            if has_updates && !scatterer.apply(Region { slabs, indices, updates, target }) {
                needs_check.store(true, Ordering::Relaxed);
            }
        });
        if needs_check.into_inner() { scatterer.blocks.check_indices(indices) } else { Ok(()) }
    };
    let reads = reads.into_iter().flatten().collect();
    Ok(LayerWorkload { reads, ..LayerWorkload::new("indexed update", operation, 0, run) })
}

/// The runs of every slab. `None` if the slabs differ, if the runs are too short to pay, or if an index is out of
/// range, which is an error only once the layer runs.
fn find_runs(context: LayerContext, blocks: &IndexedBlocks, indices: &[u8]) -> Result<Option<Vec<Run>>> {
    /// With this, the runs also take less memory than the indices that they replace.
    const MIN_MEAN_BLOCKS: usize = 6;
    /// Where this many slabs share the work of resolving the indices, runs must fill a vector to be faster.
    const MANY_SLABS: usize = 16;
    const VECTOR_BLOCKS: usize = 16;

    let slabs = blocks.slabs;
    let min_mean_blocks =
        if slabs.count >= MANY_SLABS && blocks.len == 1 { VECTOR_BLOCKS } else { MIN_MEAN_BLOCKS };
    if slabs.count * slabs.blocks != blocks.count {
        return Ok(None);
    }
    let mut runs: Vec<Run> = Vec::new();
    let mut starts = [0; CHUNK_BLOCKS];
    for chunk in cut_into(slabs.blocks, CHUNK_BLOCKS) {
        let starts = &mut starts[..chunk.len()];
        if !blocks.find_starts(indices, chunk.start, starts) {
            return Ok(None);
        }
        for &start in &*starts {
            if !runs.last_mut().is_some_and(|run| run.try_extend(start)) {
                runs.push(Run { start, step: 0, blocks: 1 });
            }
        }
        if runs.len() > slabs.blocks / min_mean_blocks {
            return Ok(None);
        }
    }
    context.tables.reserve::<Run>(runs.len())?;
    Ok(Some(runs))
}

/// Some slabs of the output, and the whole of the inputs that update them.
struct Region<'a> {
    slabs: Range<usize>,
    indices: &'a [u8],
    updates: &'a [u8],
    target: &'a mut [u8],
}

/// Everything that updating one region needs.
struct Scatterer {
    op: ScatterOp,
    dtype: DataType,
    blocks: IndexedBlocks,
    runs: Option<Vec<Run>>,
}

impl Scatterer {
    /// Gives false if an index is out of range.
    fn apply(&self, region: Region<'_>) -> bool {
        let op = self.op;
        macro_rules! integers {
            ($type:ty) => {
                self.update(region, |a: $type, b: $type| combine_integers(op, a.into(), b.into()) as $type)
            };
        }
        match (op, self.dtype) {
            (ScatterOp::Replace, dtype) => match dtype.size() {
                1 => self.update::<u8>(region, |_, update| update),
                2 => self.update::<u16>(region, |_, update| update),
                4 => self.update::<u32>(region, |_, update| update),
                _ => self.update::<u64>(region, |_, update| update),
            },
            (ScatterOp::Add, DataType::F32) => self.add_floats(region),
            (ScatterOp::Mul, DataType::F32) => self.update(region, |a: f32, b| a * b),
            // A NaN on either side wins. Without a short circuit, these need no branch.
            (ScatterOp::Min, DataType::F32) => {
                self.update(region, |a: f32, b| select_unpredictable(a.is_nan() | (a < b), a, b))
            }
            (ScatterOp::Max, DataType::F32) => {
                self.update(region, |a: f32, b| select_unpredictable(a.is_nan() | (a > b), a, b))
            }
            (_, DataType::I8) => integers!(i8),
            (_, DataType::U8) => integers!(u8),
            (_, DataType::I16) => integers!(i16),
            (_, DataType::U16) => integers!(u16),
            (_, DataType::I32) => integers!(i32),
            (_, DataType::U32) => integers!(u32),
            _ => self.update(region, |a, b| combine_integers(op, a, b)),
        }
    }

    /// Sums of overlapping windows are most of some models' work, so they have a kernel.
    fn add_floats(&self, region: Region<'_>) -> bool {
        let IndexedBlocks { slabs, len, isa, .. } = self.blocks;
        let Some(runs) = self.runs.as_ref().filter(|_| len == 1) else {
            return self.update(region, |a: f32, b| a + b);
        };
        for (slab, target) in region.slabs.zip(cast_slice_mut(region.target).chunks_exact_mut(slabs.len)) {
            add_runs(isa, runs, &cast_slice(region.updates)[slab * slabs.blocks..], target);
        }
        true
    }

    /// Replaces each element that has an update by `combine(element, update)`.
    fn update<T: Pod>(&self, region: Region<'_>, combine: impl Fn(T, T) -> T + Copy) -> bool {
        let IndexedBlocks { slabs, len, .. } = self.blocks;
        let slab_updates = slabs.blocks * len;
        let updates: &[T] = &cast_slice(region.updates)[region.slabs.start * slab_updates..];
        let target: &mut [T] = cast_slice_mut(region.target);
        if let Some(runs) = &self.runs {
            for (target, updates) in
                target.chunks_exact_mut(slabs.len).zip(updates.chunks_exact(slab_updates))
            {
                update_runs(runs, len, updates, target, combine);
            }
            return true;
        }

        let mut starts = [0; CHUNK_BLOCKS];
        for alike in cut_offsets(region.slabs.start, region.slabs.len(), slabs.count) {
            let first_slab = region.slabs.start + alike.start;
            for chunk in cut_into(slabs.blocks, CHUNK_BLOCKS) {
                let starts = &mut starts[..chunk.len()];
                if !self.blocks.find_starts(region.indices, first_slab * slabs.blocks + chunk.start, starts) {
                    return false;
                }
                let in_slab = starts.iter().map(|start| start - first_slab * slabs.len);
                for slab in alike.clone() {
                    let updates = &updates[slab * slab_updates..][chunk.start * len..chunk.end * len];
                    update_blocks(in_slab.clone(), len, updates, &mut target[slab * slabs.len..], combine);
                }
            }
        }
        true
    }
}

/// Applies blocks of `len` updates, run by run.
fn update_runs<T: Copy>(
    runs: &[Run],
    len: usize,
    mut updates: &[T],
    target: &mut [T],
    combine: impl Fn(T, T) -> T + Copy,
) {
    for &Run { start, step, blocks } in runs {
        let own;
        (own, updates) = updates.split_at(blocks * len);
        if step == len {
            update_block(own, &mut target[start..], combine);
        } else {
            update_blocks((0..blocks).map(|block| start + block * step), len, own, target, combine);
        }
    }
}

/// Applies a block of `len` updates at each start.
#[inline]
fn update_blocks<T: Copy>(
    starts: impl Iterator<Item = usize>,
    len: usize,
    updates: &[T],
    target: &mut [T],
    combine: impl Fn(T, T) -> T + Copy,
) {
    if len == 1 {
        for (start, &update) in starts.zip(updates) {
            target[start] = combine(target[start], update);
        }
    } else {
        for (start, block) in starts.zip(updates.chunks_exact(len)) {
            update_block(block, &mut target[start..], combine);
        }
    }
}

#[inline]
fn update_block<T: Copy>(updates: &[T], target: &mut [T], combine: impl Fn(T, T) -> T) {
    for (held, &update) in target.iter_mut().zip(updates) {
        *held = combine(*held, update);
    }
}

fn combine_integers(op: ScatterOp, held: i64, update: i64) -> i64 {
    match op {
        ScatterOp::Add => held.wrapping_add(update),
        ScatterOp::Mul => held.wrapping_mul(update),
        ScatterOp::Min => held.min(update),
        ScatterOp::Max => held.max(update),
        ScatterOp::Replace => update,
    }
}
