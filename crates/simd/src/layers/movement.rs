//! Layers that copy evenly spaced elements: broadcasts, slices and concatenations.

use inferrite_core::backend::Operation;
use inferrite_core::layer::SliceAxis;
use inferrite_kernels::copy::{self, Strided};
use inferrite_kernels::{MatMut, NonTemporal, RegionSize};

use super::view::{StridedView, ViewAxis};
use super::workload::{LayerContext, LayerWorkload, REGION_ALIGNMENT};
use crate::ranges::cut_at_multiples;

/// The shortest run that is worth non-temporal stores: it is mostly whole cache lines, wherever it starts.
pub(super) const MIN_NON_TEMPORAL_BYTES: usize = 1024;

/// Copies a view of the input to the output.
pub(super) fn copy_view(
    context: LayerContext,
    view: StridedView,
    operation: &Operation<'_>,
) -> LayerWorkload {
    const CYCLES_PER_RUN: usize = 2;

    let isa = context.cpu.isa;
    let output = operation.output().info;
    let size = output.dtype().size();
    let run_len = view.axes().first().filter(|axis| axis.is_run()).map_or(1, |axis| axis.extent);
    let cycles =
        context.cycles_to_move(2 * output.byte_len()) + CYCLES_PER_RUN * output.elements() / run_len.max(1);
    let split = context.split_flat(output.elements(), size, cycles);

    let copies_long_runs = run_len * size >= MIN_NON_TEMPORAL_BYTES && view.axes()[0].stride == 1;
    if copies_long_runs && context.cpu.bypasses_cache(output.byte_len()) {
        return LayerWorkload::by_regions("strided copy", operation, 1, split, move |inputs, mut region| {
            let first = region.first_byte / size;
            let to = region.bytes.row(0);
            NonTemporal::scope(|stores| {
                for run in cut_at_multiples(first..first + to.len() / size, run_len) {
                    let to = &mut to[(run.start - first) * size..][..run.len() * size];
                    stores.copy(isa, &inputs[0][view.offset(run.start) * size..], to);
                }
            });
        });
    }
    if split.is_one_region(1, output.byte_len())
        && output.elements() > 0
        && let Some(workload) = copy_rows_at_once(context, view, operation)
    {
        return workload;
    }
    LayerWorkload::by_regions("strided copy", operation, 1, split, move |inputs, mut region| {
        view.read(isa, size, inputs[0], region.first_byte / size, region.bytes.row(0));
    })
}

/// Copies a view that is one run, or evenly spaced runs, in a single call that is worked out ahead. The slices of a
/// streaming model are so small that finding their runs would take longer than copying them.
fn copy_rows_at_once(
    context: LayerContext,
    view: StridedView,
    operation: &Operation<'_>,
) -> Option<LayerWorkload> {
    let isa = context.cpu.isa;
    let size = operation.output().info.dtype().size();
    let start = view.offset(0) * size;
    match *view.axes() {
        [] | [ViewAxis { stride: 1, .. }] => {
            Some(LayerWorkload::new("strided copy", operation, 0, move |buffers, _| {
                copy::run(isa, &buffers.inputs[0][start..], buffers.outputs[0]);
                Ok(())
            }))
        }
        [ViewAxis { extent: run_len, stride: 1 }, ViewAxis { extent: runs, stride }] => {
            Some(LayerWorkload::new("strided copy", operation, 0, move |buffers, _| {
                let from = Strided { bytes: buffers.inputs[0], start, stride: stride * size as isize };
                copy::rows(isa, from, MatMut::new(buffers.outputs[0], runs, run_len * size));
                Ok(())
            }))
        }
        _ => None,
    }
}

pub(super) fn broadcast(context: LayerContext, operation: &Operation<'_>) -> LayerWorkload {
    let view = StridedView::broadcast(operation.input(0).info.shape(), operation.output().info.shape());
    copy_view(context, view, operation)
}

pub(super) fn slice(context: LayerContext, axes: &[SliceAxis], operation: &Operation<'_>) -> LayerWorkload {
    let strides = operation.input(0).info.shape().strides();
    let start = axes.iter().zip(&strides).map(|(axis, stride)| axis.start.get() * stride).sum();
    let view_axes = axes
        .iter()
        .zip(&strides)
        .map(|(axis, &stride)| ViewAxis { extent: axis.len.get(), stride: axis.step * stride as isize });
    copy_view(context, StridedView::new(start, view_axes), operation)
}

/// The output has a row for each index of the axes before `axis`, in which each input has a range of columns.
///
/// ```text
///   │ input 0 │    input 1    │ input 2 │
///   bounds[0] bounds[1]       bounds[2] bounds[3]
/// ```
pub(super) fn concat(context: LayerContext, axis: usize, operation: &Operation<'_>) -> LayerWorkload {
    let isa = context.cpu.isa;
    let output = operation.output().info;
    let rows = output.shape().around(axis).outer.max(1);
    let mut bounds = vec![0];
    for input in operation.inputs.iter().flatten() {
        bounds.push(bounds[bounds.len() - 1] + input.info.byte_len() / rows);
    }

    // A region is written one input at a time, so its rows should stay in the cache until all have had their turn.
    let cycles = context.cycles_to_move(2 * output.byte_len());
    let row_bytes = output.byte_len() / rows;
    let region_size = RegionSize {
        rows: (context.cpu.l1_block_bytes / row_bytes.max(1)).max(1),
        columns: context.items_per_task(output.byte_len(), cycles).next_multiple_of(REGION_ALIGNMENT),
    };
    let split = context.split_regions(region_size, cycles);
    if rows == 1 && split.is_one_region(1, row_bytes) {
        // The inputs follow each other whole.
        return LayerWorkload::new("copy", operation, 0, move |buffers, _| {
            let mut rest = &mut *buffers.outputs[0];
            for input in buffers.inputs {
                let to;
                (to, rest) = rest.split_at_mut(input.len());
                copy::run(isa, input, to);
            }
            Ok(())
        });
    }
    LayerWorkload::by_regions("copy", operation, rows, split, move |inputs, mut region| {
        let (start, end) = (region.first_byte, region.first_byte + region.bytes.columns());
        let first_input = bounds.partition_point(|&bound| bound <= start) - 1;
        for input in first_input..bounds.partition_point(|&bound| bound < end) {
            let width = bounds[input + 1] - bounds[input];
            let (left, right) = (bounds[input].max(start), bounds[input + 1].min(end));
            let from = Strided {
                bytes: inputs[input],
                start: region.first_row * width + left - bounds[input],
                stride: width as isize,
            };
            copy::rows(isa, from, region.bytes.block(0..region.bytes.rows(), left - start..right - start));
        }
    })
}
