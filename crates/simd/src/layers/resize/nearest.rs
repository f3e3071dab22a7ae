//! Nearest-neighbour resizing, as a gather.
//!
//! An output row runs along the innermost axis that changes, and the axes inside that one move as one *cell*. The
//! axes outside it decide which input row the cells are taken from.

use inferrite_core::backend::Operation;
use inferrite_kernels::copy;

use super::AxisTaps;
use crate::layers::workload::{LayerContext, LayerWorkload};

/// An axis outside the rows.
struct OuterAxis {
    output_len: usize,
    /// The bytes between its indices in the input.
    stride: usize,
    /// The input index for each output index, if they differ.
    sources: Option<Vec<usize>>,
}

/// `changed` is in the order of the axes.
pub(super) fn create(
    context: LayerContext,
    changed: &[AxisTaps],
    operation: &Operation<'_>,
) -> LayerWorkload {
    let isa = context.cpu.isa;
    let (x, y) = (operation.input(0).info, operation.output().info);
    let strides: Vec<_> = x.shape().strides().iter().map(|stride| stride * x.dtype().size()).collect();
    // If nothing changes, the whole tensor is one cell.
    let row_axis = changed.last();
    let cell_bytes = row_axis.map_or(x.byte_len(), |axis| strides[axis.index()]);
    let source_cells = row_axis.map_or(vec![0], source_indices);
    let outer_axis = |index: usize| OuterAxis {
        output_len: y.shape()[index],
        stride: strides[index],
        sources: changed.iter().find(|axis| axis.index() == index).map(source_indices),
    };
    let outer_axes: Vec<_> = (0..row_axis.map_or(0, AxisTaps::index)).map(outer_axis).collect();

    let rows = outer_axes.iter().map(|axis| axis.output_len).product();
    let row_bytes = source_cells.len() * cell_bytes;
    let cycles = context.cycles_to_move(y.byte_len()) + rows * source_cells.len();
    let split = context.split_rows(rows, cycles);
    LayerWorkload::by_regions("indexed copy", operation, rows, split, move |inputs, mut region| {
        region.bytes.for_each_run(|to| {
            let mut previous_start = None;
            for (row, at) in (region.first_row..).zip((0..to.len()).step_by(row_bytes)) {
                let start = input_row_start(&outer_axes, row);
                if previous_start == Some(start) {
                    // Enlarging repeats rows, and copying one is faster than gathering it again.
                    to.copy_within(at - row_bytes..at, at);
                } else {
                    let to = &mut to[at..][..row_bytes];
                    copy::gather(isa, &inputs[0][start..], &source_cells, cell_bytes, cell_bytes, to);
                }
                previous_start = Some(start);
            }
        });
    })
}

/// The input index for each output index: that of its only tap.
fn source_indices(axis: &AxisTaps) -> Vec<usize> {
    (0..axis.output_len()).map(|output| axis.taps.of(output)[0].index as usize).collect()
}

/// The byte at which the input row for an output row starts.
fn input_row_start(outer_axes: &[OuterAxis], mut row: usize) -> usize {
    let mut start = 0;
    for axis in outer_axes.iter().rev() {
        let index = row % axis.output_len;
        start += axis.sources.as_ref().map_or(index, |sources| sources[index]) * axis.stride;
        row /= axis.output_len;
    }
    start
}
