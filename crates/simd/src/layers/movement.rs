//! Layers that copy evenly spaced elements.

use inferrite_core::backend::Operation;
use inferrite_core::layer::SliceAxis;
use inferrite_kernels::Bypass;
use inferrite_kernels::copy::{self, Strided};

use super::layout::{Layout, pieces};
use super::plan::{Plan, Planner};

/// Runs of this many bytes are mostly whole cache lines, wherever they start.
const LONG_RUN: usize = 1024;

/// Copies a view of the input.
pub(super) fn strided(planner: Planner, layout: Layout, operation: &Operation<'_>) -> Plan {
    let (isa, output) = (planner.isa, operation.output().info);
    let (size, bytes) = (output.dtype().size(), output.byte_len());
    let run = layout.axes().first().filter(|axis| matches!(axis.stride, 0 | 1)).map_or(1, |axis| axis.extent);
    let cycles = 2 * bytes / planner.cpu.l2_bytes_per_cycle + 2 * output.elements() / run.max(1);
    let split = planner.flat(output.elements(), size, cycles);
    if planner.cpu.bypasses_cache(bytes) && run * size >= LONG_RUN && layout.axes()[0].stride == 1 {
        return Plan::tiled("strided copy", operation, 1, split, move |inputs, mut tile| {
            let (first, to) = (tile.column / size, tile.bytes.row(0));
            Bypass::scope(|bypass| {
                for (start, len) in pieces(first, to.len() / size, run) {
                    let to = &mut to[(start - first) * size..][..len * size];
                    bypass.copy(isa, &inputs[0][layout.offset(start) * size..], to);
                }
            });
        });
    }
    Plan::tiled("strided copy", operation, 1, split, move |inputs, mut tile| {
        layout.read(isa, size, inputs[0], tile.column / size, tile.bytes.row(0));
    })
}

pub(super) fn broadcast(planner: Planner, operation: &Operation<'_>) -> Plan {
    let layout = Layout::broadcast(operation.input(0).info.shape(), operation.output().info.shape());
    strided(planner, layout, operation)
}

pub(super) fn slice(planner: Planner, axes: &[SliceAxis], operation: &Operation<'_>) -> Plan {
    let strides = operation.input(0).info.shape().strides();
    let start = axes.iter().zip(&strides).map(|(axis, stride)| axis.start * stride).sum();
    let steps = axes.iter().zip(&strides).map(|(axis, &stride)| (axis.len, axis.step * stride as isize));
    strided(planner, Layout::new(start, steps), operation)
}

pub(super) fn concat(planner: Planner, axis: usize, operation: &Operation<'_>) -> Plan {
    let (isa, output) = (planner.isa, operation.output().info);
    let rows = output.shape().around(axis).outer.max(1);
    // The byte of an output row at which each part starts, and then the row's end.
    let mut bounds = vec![0];
    for part in operation.inputs.iter().flatten() {
        bounds.push(bounds[bounds.len() - 1] + part.info.byte_len() / rows);
    }
    let (row_bytes, cycles) =
        (output.byte_len() / rows, 2 * output.byte_len() / planner.cpu.l2_bytes_per_cycle);
    let tile = [
        (planner.cpu.l1_block_bytes / row_bytes.max(1)).max(1),
        planner.share(output.byte_len(), cycles).next_multiple_of(64),
    ];
    Plan::tiled("copy", operation, rows, planner.tiles(tile, cycles), move |inputs, mut tile| {
        let (first, end) = (tile.column, tile.column + tile.bytes.columns());
        let parts =
            bounds.partition_point(|&bound| bound <= first) - 1..bounds.partition_point(|&bound| bound < end);
        for part in parts {
            let width = bounds[part + 1] - bounds[part];
            let (left, right) = (bounds[part].max(first), bounds[part + 1].min(end));
            let from = Strided {
                bytes: inputs[part],
                start: tile.row * width + left - bounds[part],
                stride: width as isize,
            };
            copy::rows(isa, from, tile.bytes.block(0..tile.bytes.rows(), left - first..right - first));
        }
    })
}
