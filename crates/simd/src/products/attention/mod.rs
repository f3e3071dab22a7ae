//! Attention: scores are made, normalised and used while they are in the cache.
//!
//! | File | Job |
//! |---|---|
//! | `operands.rs` | Where a head's rows lie, and which keys a query sees. Nothing is transposed or repeated |
//! | `weights.rs` | From the products of queries and keys to weights: the masks and the softmax |
//! | `blocked.rs` | Many queries, as in an encoder or a prompt: keys and values are packed for the GEMM |
//! | `direct.rs` | One query or a few, as in decoding: keys and values are read once, where they lie |
//!
//! The two algorithms round differently. So the choice depends on the queries alone, and everything else on the keys
//! that count: a cache gives the same bits whatever its capacity.

mod blocked;
mod direct;
mod operands;
mod weights;

use std::ops::Range;

use bytemuck::cast_slice_mut;
use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Unsupported, Workload};
use inferrite_core::layer::AttentionDims;
use inferrite_core::{DataType, Error, ErrorKind, Layer, Result};
use inferrite_kernels::product::ProductFormat;
use inferrite_kernels::{MatMut, RegionSize};

use self::operands::{Layout, Operands, Sequence};
use super::stage;
use crate::cpu::CpuModel;
use crate::parallel::Split;
use crate::ranges::{cut_at_multiples, cut_offsets};

/// Packing a key and its value pays once it serves more than this many queries, of all the heads in its group.
pub(super) const MAX_DIRECT_ROWS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Algorithm {
    Blocked,
    Direct,
}

struct AttentionWorkload {
    layout: Layout,
    algorithm: Algorithm,
    /// Each task is some queries of some heads.
    split: Split,
}

/// The part of a task that reads one head of keys and values.
struct Group {
    sequence: Sequence,
    key_head: usize,
    heads: Range<usize>,
    queries: Range<usize>,
}

pub(super) fn check(operation: &Operation<'_>) -> Result<(), Unsupported> {
    let key = operation.input(1).info;
    if key.dtype() != DataType::F32 {
        return Err(Unsupported::element("key", key));
    }
    if key.elements() == 0 {
        return Err(Unsupported::shape("key", key, "it must not be empty"));
    }
    Ok(())
}

pub(super) fn create(cpu: &CpuModel, operation: &Operation<'_>, context: &Context<'_>) -> Result<Prepared> {
    let Layer::Attention(attention) = operation.layer else {
        return Err(Error::new(ErrorKind::Internal, format!("{operation} is not attention")));
    };
    let format = ProductFormat::f32(cpu.isa);
    let layout = Layout::new(*attention, operation, format)?;
    let dims = layout.dims;
    let is_direct = dims.queries == 1 || dims.queries * dims.group() <= MAX_DIRECT_ROWS;
    let algorithm = if is_direct { Algorithm::Direct } else { Algorithm::Blocked };

    let threads = cpu.threads_for(cycles(cpu, format, &dims), context.executor);
    let region = region(&dims, algorithm, threads);
    let (scratch, name) = match algorithm {
        Algorithm::Blocked => {
            (blocked::scratch_bytes(&layout), format!("blocks of {} queries", blocked::QUERIES))
        }
        Algorithm::Direct => (direct::scratch_bytes(&layout), "one pass over the keys".to_owned()),
    };
    let split = Split { region, threads, scratch };
    let reads = operation.inputs.iter().flatten().map(|input| input.id).collect();
    let workload = AttentionWorkload { layout, algorithm, split };
    Ok(stage::prepared(workload, reads, split.scratch_bytes(), stage::record(name, format)))
}

/// The estimated cost, if every key counts.
fn cycles(cpu: &CpuModel, format: ProductFormat, dims: &AttentionDims) -> usize {
    let features = dims.depth + dims.width;
    let scores = (dims.batch * dims.heads * dims.queries).saturating_mul(dims.max_length);
    let bytes = dims.batch * dims.key_heads * dims.max_length * features * size_of::<f32>();
    // The softmax takes about a cycle for each score.
    let arithmetic = (scores.saturating_mul(features) / format.rate()).saturating_add(scores);
    arithmetic.max(bytes / cpu.shared_cache_bytes_per_cycle)
}

/// A task's part of the output. Groups are cut up only as far as it takes to give every thread as many tasks.
fn region(dims: &AttentionDims, algorithm: Algorithm, threads: usize) -> RegionSize {
    let parts_for =
        |tasks: usize| (1..=threads).find(|parts| (tasks * parts).is_multiple_of(threads)).unwrap_or(1);
    let parts = parts_for(dims.batch * dims.key_heads);
    let (queries, heads) = match algorithm {
        _ if parts == 1 => (dims.queries, dims.group()),
        Algorithm::Blocked => (dims.queries.div_ceil(parts), dims.group()),
        Algorithm::Direct => (dims.queries, dims.heads.div_ceil(parts_for(dims.batch))),
    };
    RegionSize { rows: queries, columns: heads * dims.width }
}

impl Workload for AttentionWorkload {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let operands = Operands::new(&self.layout, inputs)?;
        let dims = &self.layout.dims;
        // The batch's items are stacked, so a task may reach from one into the next.
        let output =
            MatMut::new(cast_slice_mut(outputs[0]), dims.batch * dims.queries, dims.heads * dims.width);
        self.split.run(executor, output, scratch, &|task, mut block, scratch| {
            let first_head = task.column / dims.width;
            let column_of = |head: usize| (head - first_head) * dims.width;
            for rows in cut_offsets(task.row, block.rows(), dims.queries) {
                let first_row = task.row + rows.start;
                let first_query = first_row % dims.queries;
                for heads in
                    cut_at_multiples(first_head..first_head + block.columns() / dims.width, dims.group())
                {
                    let output = block.block(rows.clone(), column_of(heads.start)..column_of(heads.end));
                    let group = Group {
                        sequence: operands.sequence(first_row / dims.queries),
                        key_head: heads.start / dims.group(),
                        heads,
                        queries: first_query..first_query + rows.len(),
                    };
                    match self.algorithm {
                        Algorithm::Blocked => blocked::run(&operands, &group, output, scratch),
                        Algorithm::Direct => direct::run(&operands, &group, output, scratch),
                    }
                }
            }
        });
        Ok(())
    }
}
