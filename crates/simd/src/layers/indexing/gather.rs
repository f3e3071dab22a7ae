//! Gathers: each block of the result is copied from the place that its indices name.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Executor, Operation};
use inferrite_core::layer::Gather;
use inferrite_core::{DataType, Result};
use inferrite_kernels::copy::{self, Strided};
use inferrite_kernels::{RegionSize, convert};

use super::blocks::{CHUNK_BLOCKS, IndexedBlocks};
use crate::layers::workload::{LayerContext, LayerWorkload, as_rows, for_each_region};
use crate::parallel::Split;
use crate::products::{PackableBlocks, PackedBlocks};
use crate::ranges::{cut_into, cut_offsets};

/// The output is seen as a matrix with a row for each [slab](super::blocks::Slabs), so that a region finds its blocks'
/// starts once for all its rows.
pub(in crate::layers) fn gather(
    context: LayerContext,
    layer: &Gather,
    operation: &Operation<'_>,
) -> LayerWorkload {
    const CYCLES_PER_BLOCK: usize = 2;

    let isa = context.cpu.isa;
    let y = operation.output().info;
    let size = y.dtype().size();
    let blocks = IndexedBlocks::new(isa, layer, operation, size);
    let (slabs, block_bytes) = (blocks.slabs, blocks.len);
    let rows = blocks.count.checked_div(slabs.blocks).unwrap_or(0);

    let cycles = context.cycles_to_move(2 * y.byte_len()) + CYCLES_PER_BLOCK * blocks.count;
    let blocks_per_task = context.items_per_task(blocks.count, cycles).max(1);
    let mut region_rows = (blocks_per_task / slabs.blocks.max(1)).max(1);
    if slabs.blocks > CHUNK_BLOCKS {
        // Each chunk reads from all the region's slabs, which should stay in the cache for the next.
        region_rows = region_rows.min(context.cpu.l2_block_bytes / slabs.len.max(1)).max(1);
    }
    let columns = blocks_per_task.min(slabs.blocks) * block_bytes;
    let split = context.split_regions(RegionSize { rows: region_rows, columns }, cycles);

    let is_empty = y.is_empty();
    LayerWorkload::new("indexed copy", operation, 0, move |Buffers { inputs, outputs, scratch }, executor| {
        let (data, indices) = (inputs[0], inputs[1]);
        let needs_check = AtomicBool::new(is_empty);
        for_each_region(&split, executor, as_rows(outputs[0], rows), scratch, |mut region| {
            let mut starts = [0; CHUNK_BLOCKS];
            let first_column = region.first_byte / block_bytes;
            for rows in cut_offsets(region.first_row, region.bytes.rows(), slabs.count) {
                let first = (region.first_row + rows.start) * slabs.blocks + first_column;
                for chunk in cut_into(region.bytes.columns() / block_bytes, CHUNK_BLOCKS) {
                    let starts = &mut starts[..chunk.len()];
                    if !blocks.find_starts(indices, first + chunk.start, starts) {
                        return needs_check.store(true, Ordering::Relaxed);
                    }
                    // Rows are shuffled only if their offsets are small, so these count from the slab.
                    let start = if rows.len() > 1 { (region.first_row + rows.start) * slabs.len } else { 0 };
                    if start > 0 {
                        starts.iter_mut().for_each(|offset| *offset -= start);
                    }
                    let from = Strided { bytes: data, start, stride: slabs.len as isize };
                    let to =
                        region.bytes.block(rows.clone(), chunk.start * block_bytes..chunk.end * block_bytes);
                    copy::pattern(isa, from, starts, block_bytes, to);
                }
            }
        });
        if needs_check.into_inner() { blocks.check_indices(indices) } else { Ok(()) }
    })
}

/// A gather of whole lines from a table that is quantized in blocks along its last axis, such as 4-bit embeddings. The
/// table stays packed. It gives `None` for any other gather.
pub(in crate::layers) fn gather_packed(
    context: LayerContext,
    layer: &Gather,
    operation: &Operation<'_>,
    pack: impl FnOnce(PackableBlocks<'_>) -> Result<Arc<PackedBlocks>>,
) -> Result<Option<LayerWorkload>> {
    const CYCLES_PER_ELEMENT: usize = 4;

    let x = operation.input(0);
    let Some(quantized) = x.constant.and_then(|table| table.blocks_along(x.info.rank().checked_sub(1)?))
    else {
        return Ok(None);
    };
    let (isa, dtype) = (context.cpu.isa, x.info.dtype());
    let (slices, line_len) = (IndexedBlocks::new(isa, layer, operation, 1), quantized.line_len());
    let Some(packable) = PackableBlocks::new(quantized).filter(|_| slices.len.is_multiple_of(line_len))
    else {
        return Ok(None);
    };
    let table = pack(packable)?;
    let cycles = CYCLES_PER_ELEMENT * operation.output().info.elements();
    let split = Split {
        scratch: line_len * size_of::<f32>(),
        ..context.split_rows_up_to(CHUNK_BLOCKS, slices.count, cycles)
    };
    let run = move |Buffers { inputs, outputs, scratch }: Buffers<'_, '_>, executor: &dyn Executor| {
        let indices = inputs[0];
        slices.check_indices(indices)?;
        for_each_region(&split, executor, as_rows(outputs[0], slices.count), scratch, |mut region| {
            let starts = &mut [0; CHUNK_BLOCKS][..region.bytes.rows()];
            let are_inside = slices.find_starts(indices, region.first_row, starts);
            debug_assert!(are_inside, "the indices have been checked");
            let floats = cast_slice_mut(&mut region.scratch[..split.scratch]);
            for (row, start) in starts.iter().enumerate() {
                let lines = region.bytes.row(row).chunks_exact_mut(line_len * dtype.size());
                for (line, to) in (start / line_len..).zip(lines) {
                    table.panels().dequantize_column(line, floats);
                    match dtype {
                        DataType::F16 => convert::f32_to_f16(isa, floats, cast_slice_mut(to)),
                        DataType::BF16 => convert::f32_to_bf16(isa, floats, cast_slice_mut(to)),
                        _ => to.copy_from_slice(cast_slice(floats)),
                    }
                }
            }
        });
        Ok(())
    };
    let workload = LayerWorkload::new("lookup in packed blocks", operation, split.scratch_bytes(), run);
    Ok(Some(LayerWorkload { reads: vec![operation.input(1).id], ..workload }))
}
