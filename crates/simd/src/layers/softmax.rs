//! Softmax along any axis.
//!
//! The input is seen as `[outer, len, inner]`, with `len` along the axis. If `inner` is 1, each softmax is a row,
//! and vectors run along it. Otherwise each is a column, and vectors run across neighbouring ones. Where neither
//! way fills a vector, the axis is first moved.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Operation;
use inferrite_core::layer::Softmax;
use inferrite_core::{AxisSplit, DataType, Result, TensorInfo};
use inferrite_kernels::RegionSize;
use inferrite_kernels::softmax::{self, SoftmaxParams};

use super::encoding::all_operands_are;
use super::sequence::{Sequence, widened};
use super::workload::{LayerContext, LayerWorkload};
use crate::parallel::Split;

pub(super) fn create(
    context: LayerContext,
    layer: &Softmax,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    if !all_operands_are(DataType::F32, operation) {
        return widened(context, operation);
    }
    let dims = operation.input(0).info.shape().around(layer.axis);
    if let Some(axis) = faster_axis(dims) {
        return transposed(context, layer, dims, axis, operation);
    }
    let params = SoftmaxParams { scale: layer.beta, log: layer.log };
    Ok(if dims.inner == 1 {
        rows(context, params, dims, operation)
    } else {
        columns(context, params, dims, operation)
    })
}

/// The position in `[outer, len, inner]` to which `len` should move, if vectors would be mostly empty as it is.
fn faster_axis(AxisSplit { outer, len, inner }: AxisSplit) -> Option<usize> {
    let has_short_rows = inner == 1 && len < 8;
    let has_few_columns = (2..8).contains(&inner);
    if has_few_columns && len >= 16 {
        // Innermost, it makes long rows.
        Some(2)
    } else if (has_short_rows || has_few_columns) && outer >= 64 {
        // Outermost, it makes many columns.
        Some(0)
    } else {
        None
    }
}

/// Swaps the middle axis of `[outer, len, inner]` with `axis`, runs the softmax there, and swaps them back.
fn transposed(
    context: LayerContext,
    layer: &Softmax,
    AxisSplit { outer, len, inner }: AxisSplit,
    axis: usize,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    let mut swap = [0, 1, 2];
    swap.swap(1, axis);
    let mut sequence = Sequence::new(context, operation);
    let x = sequence.input().viewed_as(TensorInfo::new(DataType::F32, &[outer, len, inner])?);
    let moved = sequence.transpose(&x, &swap)?;
    let result = sequence.add(Softmax { axis, ..*layer }, [&moved])?;
    let restored = sequence.transpose(&result, &swap)?;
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

/// A region is a strip of whole columns.
fn columns(
    context: LayerContext,
    params: SoftmaxParams,
    AxisSplit { outer, len, inner }: AxisSplit,
    operation: &Operation<'_>,
) -> LayerWorkload {
    const FLOAT: usize = size_of::<f32>();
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
