//! Rotary position embedding, a row of features at a time.

use bytemuck::cast_slice;
use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::Rotary;
use inferrite_core::{DataType, Result};
use inferrite_kernels::rotary;

use super::workload::{LayerContext, LayerWorkload};
use crate::ranges::{cut_offsets, divide};

pub(crate) fn check(operation: &Operation<'_>) -> Result<(), Unsupported> {
    let x = operation.input(0).info;
    if x.dtype() == DataType::F32 { Ok(()) } else { Err(Unsupported::element("input", x)) }
}

/// One of the axes before the features.
#[derive(Clone, Copy)]
struct RowAxis {
    extent: usize,
    /// The distance between neighbours along it, in the tables.
    table_stride: usize,
}

impl RowAxis {
    const UNIT: Self = Self { extent: 1, table_stride: 0 };
}

pub(super) fn create(
    context: LayerContext,
    layer: &Rotary,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    /// Besides moving it.
    const CYCLES_PER_ROW: usize = 30;

    let isa = context.cpu.isa;
    let (x, tables) = (operation.input(0).info, operation.input(1).info.shape());
    let last_axis = x.rank() - 1;
    let depth = x.shape()[last_axis];
    let table_width = tables[tables.rank() - 1];
    let strides = tables.broadcast_strides(&x.shape().with(last_axis, table_width)?);
    let row_axis = |axis: usize| RowAxis { extent: x.shape()[axis], table_stride: strides[axis] };
    let innermost_first: Vec<_> =
        (0..last_axis).rev().map(row_axis).filter(|axis| axis.extent != 1).collect();
    let rotate = if layer.interleaved { rotary::neighbours } else { rotary::halves };
    let features = 2 * layer.pairs;

    let rows = x.elements() / depth;
    let split = context.split_rows(rows, context.cycles_to_move(2 * x.byte_len()) + rows * CYCLES_PER_ROW);
    Ok(LayerWorkload::by_regions("rows", operation, rows, split, move |inputs, region| {
        let [x, cos, sin] = [0, 1, 2].map(|input| cast_slice::<_, f32>(inputs[input]));
        let mut output = region.bytes.cast::<f32>();
        // Along the innermost axis, each row's place in the tables follows from the last without a division.
        let RowAxis { extent, table_stride } = innermost_first.first().copied().unwrap_or(RowAxis::UNIT);
        for offsets in cut_offsets(region.first_row, output.rows(), extent) {
            let (mut outer, mut start) = (region.first_row + offsets.start, 0);
            for axis in &innermost_first {
                let index;
                (outer, index) = divide(outer, axis.extent);
                start += index * axis.table_stride;
            }
            for offset in offsets {
                let (from, rest) = x[(region.first_row + offset) * depth..][..depth].split_at(features);
                let (to, to_rest) = output.row(offset).split_at_mut(features);
                rotate(isa, from, &cos[start..][..table_width], &sin[start..][..table_width], to);
                if !rest.is_empty() {
                    to_rest.copy_from_slice(rest);
                }
                start += table_stride;
            }
        }
    }))
}
