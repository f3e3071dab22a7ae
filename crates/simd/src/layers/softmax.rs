//! Softmax along any axis.
//!
//! The input is seen as `[outer, len, inner]`, with `len` along the axis. If `inner` is 1, each softmax is a row,
//! and vectors run along it. Otherwise each is a column, and vectors run across neighbouring ones. Where neither
//! way fills a vector, the input is first transposed.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Operation;
use inferrite_core::layer::Softmax;
use inferrite_core::{AxisSplit, DataType, Result, TensorInfo};
use inferrite_kernels::softmax::{self, SoftmaxParams};
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::{MatMut, RegionSize};

use super::encoding::all_operands_are;
use super::sequence::{Sequence, widened};
use super::workload::{LayerContext, LayerWorkload};
use crate::parallel::Split;

const FLOAT: usize = size_of::<f32>();

pub(super) fn create(
    context: LayerContext,
    layer: &Softmax,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    if !all_operands_are(DataType::F32, operation) {
        return widened(context, operation);
    }
    let dims = operation.input(0).info.shape().around(layer.axis);
    let AxisSplit { outer, len, inner } = dims;
    let params = SoftmaxParams { scale: layer.beta, log: layer.log };
    let has_few_columns = (2..8).contains(&inner);
    let is_small = if inner == 1 { len < 2 * context.cpu.isa.lanes() } else { has_few_columns && len <= 32 };
    Ok(if is_small && len > 0 && outer >= 64 {
        in_batches(context, params, dims, operation)
    } else if has_few_columns && len >= 16 {
        return transposed(context, layer, dims, operation);
    } else if inner == 1 {
        rows(context, params, dims, operation)
    } else {
        columns(context, params, dims, operation)
    })
}

/// For a few long columns: makes rows of them, runs the softmax there, and turns them back.
fn transposed(
    context: LayerContext,
    layer: &Softmax,
    AxisSplit { outer, len, inner }: AxisSplit,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    const SWAP: [usize; 3] = [0, 2, 1];

    let mut sequence = Sequence::new(context, operation);
    let x = sequence.input().viewed_as(TensorInfo::new(DataType::F32, &[outer, len, inner])?);
    let moved = sequence.transpose(&x, &SWAP)?;
    let result = sequence.add(Softmax { axis: 2, ..*layer }, [&moved])?;
    let restored = sequence.transpose(&result, &SWAP)?;
    sequence.finish("transposed", &restored)
}

/// A region is some whole rows.
fn rows(
    context: LayerContext,
    params: SoftmaxParams,
    AxisSplit { outer: rows, len, .. }: AxisSplit,
    operation: &Operation<'_>,
) -> LayerWorkload {
    /// Besides about one for each element.
    const CYCLES_PER_ROW: usize = 20;

    let isa = context.cpu.isa;
    let split = context.split_rows(rows, rows * (len + CYCLES_PER_ROW));
    LayerWorkload::by_regions("rows", operation, rows, split, move |inputs, region| {
        let from: &[f32] = &cast_slice(inputs[0])[region.first_row * len..];
        region.bytes.cast().for_each_run(|to| softmax::rows(isa, params, &from[..to.len()], len, to));
    })
}

/// For many small matrices. A region is a batch of them, which is transposed to `[len, inner, batch]` and back within
/// the first-level cache. That makes one matrix of many columns.
fn in_batches(
    context: LayerContext,
    params: SoftmaxParams,
    AxisSplit { outer, len, inner }: AxisSplit,
    operation: &Operation<'_>,
) -> LayerWorkload {
    const BATCH_ELEMENTS: usize = 1536;
    const CYCLES_PER_ELEMENT: usize = 2;

    let isa = context.cpu.isa;
    let matrix_len = len * inner;
    let max_batch = (BATCH_ELEMENTS / matrix_len).next_multiple_of(isa.lanes());
    let batch_bytes = max_batch * matrix_len * FLOAT;
    let split = Split {
        scratch: 2 * batch_bytes + softmax::COLUMN_SCRATCH_ROWS * inner * max_batch * FLOAT,
        ..context.split_rows_up_to(max_batch, outer, CYCLES_PER_ELEMENT * outer * matrix_len)
    };
    LayerWorkload::by_regions("columns", operation, outer, split, move |inputs, region| {
        let batch = region.bytes.rows();
        let (scores, rest) = region.scratch.split_at_mut(batch_bytes);
        let (results, scratch) = rest.split_at_mut(batch_bytes);
        let from = &inputs[0][region.first_row * matrix_len * FLOAT..];
        transpose(isa, FLOAT, from, matrix_len * FLOAT, MatMut::new(scores, matrix_len, batch * FLOAT));
        let to = MatMut::new(cast_slice_mut(results), len, inner * batch);
        softmax::columns(isa, params, cast_slice(scores), inner * batch, to, cast_slice_mut(scratch));
        transpose(isa, FLOAT, results, batch * FLOAT, region.bytes);
    })
}

/// A region is a strip of whole columns.
fn columns(
    context: LayerContext,
    params: SoftmaxParams,
    AxisSplit { outer, len, inner }: AxisSplit,
    operation: &Operation<'_>,
) -> LayerWorkload {
    /// The floats in a vector of the widest tier.
    const MAX_LANES: usize = 16;

    let isa = context.cpu.isa;
    // About one for each element.
    let cycles = outer * len * inner;
    // A strip is read three times, so its input and output should stay in the cache; but narrow strips defeat
    // prefetching.
    let cached_width = (context.cpu.l2_block_bytes / (2 * FLOAT) / len.max(1)).clamp(256, 1024);
    let task_width = context.items_per_task(outer * inner, cycles).max(64);
    // The strips are then made equal, in whole vectors.
    let strips = inner.div_ceil(cached_width.min(task_width));
    let width = inner.div_ceil(strips.max(1)).next_multiple_of(MAX_LANES);

    let split = Split {
        scratch: softmax::COLUMN_SCRATCH_ROWS * width * FLOAT,
        ..context.split_regions(RegionSize { rows: len, columns: width * FLOAT }, cycles)
    };
    LayerWorkload::by_regions("columns", operation, outer * len, split, move |inputs, region| {
        let from = &cast_slice(inputs[0])[region.first_row * inner + region.first_byte / FLOAT..];
        softmax::columns(isa, params, from, inner, region.bytes.cast(), cast_slice_mut(region.scratch));
    })
}
