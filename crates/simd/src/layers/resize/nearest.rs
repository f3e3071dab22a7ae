//! Nearest-neighbour resizing, as a gather.
//!
//! An output row runs along the innermost axis that changes, and the axes inside that one move as one *cell*. The
//! axes outside it decide which input row the cells are taken from.

use std::ops::Range;

use inferrite_core::backend::Operation;
use inferrite_kernels::copy;

use super::AxisTaps;
use crate::layers::encoding::EncodedElement;
use crate::layers::workload::{LayerContext, LayerWorkload, fill_with};
use crate::ranges::{cut_at_multiples, divide};

/// An axis outside the rows.
struct OuterAxis {
    output_len: usize,
    /// The bytes between its indices in the input.
    stride: usize,
    /// The input index for each output index, if they differ.
    sources: Option<Sources>,
}

impl OuterAxis {
    /// How many bytes into the input the source of an output index lies.
    fn offset(&self, output: usize) -> Option<usize> {
        Some(self.sources.as_ref().map_or(Some(output), |sources| sources.get(output))? * self.stride)
    }
}

/// The input indices along an axis.
struct Sources {
    /// The first output that has one. Those of a crop that lie outside the input, at either end, have none.
    first: usize,
    indices: Vec<usize>,
}

impl Sources {
    fn of(axis: &AxisTaps) -> Self {
        let taps = (0..axis.output_len).map(|output| axis.taps.of(output).first());
        let first = taps.clone().take_while(Option::is_none).count();
        Self { first, indices: taps.flatten().map(|tap| tap.index as usize).collect() }
    }

    fn get(&self, output: usize) -> Option<usize> {
        self.indices.get(output.checked_sub(self.first)?).copied()
    }
}

/// `changed` is in the order of the axes. A crop has a `fill`.
pub(super) fn create(
    context: LayerContext,
    changed: &[AxisTaps],
    fill: Option<EncodedElement>,
    operation: &Operation<'_>,
) -> LayerWorkload {
    let isa = context.cpu.isa;
    let (x, y) = (operation.input(0).info, operation.output().info);
    let strides: Vec<_> = x.shape().strides().iter().map(|stride| stride * x.dtype().size()).collect();
    // If nothing changes, the whole tensor is one cell.
    let row_axis = changed.last();
    let cell_bytes = row_axis.map_or(x.byte_len(), |axis| strides[axis.index()]);
    let source_cells = row_axis.map_or(Sources { first: 0, indices: vec![0] }, Sources::of);
    let cells = row_axis.map_or(1, |axis| axis.output_len);
    let outer_axis = |index: usize| OuterAxis {
        output_len: y.shape()[index],
        stride: strides[index],
        sources: changed.iter().find(|axis| axis.index() == index).map(Sources::of),
    };
    let outer_axes: Vec<_> = (0..row_axis.map_or(0, AxisTaps::index)).map(outer_axis).collect();

    let rows = outer_axes.iter().map(|axis| axis.output_len).product();
    let row_bytes = cells * cell_bytes;
    let cycles = context.cycles_to_move(y.byte_len()) + rows * cells;
    let split = context.split_rows(rows, cycles);
    let repeat = repeater(&source_cells, cell_bytes).filter(|_| fill.is_none());
    LayerWorkload::by_regions("indexed copy", operation, rows, split, move |inputs, mut region| {
        region.bytes.for_each_run(|to| {
            let mut previous_start = None;
            let starts =
                input_row_starts(&outer_axes, region.first_row..region.first_row + to.len() / row_bytes);
            starts.enumerate().for_each(|(row, start)| {
                let at = row * row_bytes;
                if previous_start.replace(start) == Some(start) {
                    // Enlarging repeats rows, and copying one is faster than gathering it again.
                    let (earlier, later) = to.split_at_mut(at);
                    return copy::run(isa, &earlier[at - row_bytes..], &mut later[..row_bytes]);
                }
                let to = &mut to[at..][..row_bytes];
                if let Some(fill) = fill {
                    fill_with(isa, fill, to);
                }
                let Some(from) = start.map(|start| &inputs[0][start..]) else { return };
                let to = &mut to[source_cells.first * cell_bytes..];
                match repeat {
                    Some(repeat) => repeat(from, to),
                    None => copy::gather(isa, from, &source_cells.indices, cell_bytes, cell_bytes, to),
                }
            });
        });
    })
}

/// Fills an output row from the start of an input row.
type RowLoop = fn(&[u8], &mut [u8]);

/// A loop that the compiler vectorises, if small cells are each repeated a usual number of times.
fn repeater(sources: &Sources, cell_bytes: usize) -> Option<RowLoop> {
    fn repeat<const CELL: usize, const TIMES: usize>(from: &[u8], to: &mut [u8]) {
        let cells = to.as_chunks_mut::<CELL>().0.as_chunks_mut::<TIMES>().0;
        cells.iter_mut().zip(from.as_chunks::<CELL>().0).for_each(|(to, &cell)| *to = [cell; TIMES]);
    }

    let indices = &sources.indices;
    let repeats = |times: &usize| {
        indices.len().is_multiple_of(*times)
            && indices.iter().enumerate().all(|(at, &index)| index == at / times)
    };
    match (cell_bytes, [2, 4].into_iter().find(repeats)?) {
        (1, 2) => Some(repeat::<1, 2>),
        (1, 4) => Some(repeat::<1, 4>),
        (4, 2) => Some(repeat::<4, 2>),
        (4, 4) => Some(repeat::<4, 4>),
        _ => None,
    }
}

/// For each of some output rows, the byte at which its input row starts, unless it lies outside the input.
fn input_row_starts(outer_axes: &[OuterAxis], rows: Range<usize>) -> impl Iterator<Item = Option<usize>> {
    const NO_AXIS: &OuterAxis = &OuterAxis { output_len: 1, stride: 0, sources: None };

    // Dividing takes as long as copying a short row, so it is done only when the last axis starts again.
    let (last, others) = outer_axes.split_last().unwrap_or((NO_AXIS, &[]));
    cut_at_multiples(rows, last.output_len).flat_map(move |rows| {
        let (mut rest, first) = divide(rows.start, last.output_len);
        let image_start = others.iter().rev().try_fold(0, |start, axis| {
            let index;
            (rest, index) = divide(rest, axis.output_len);
            Some(start + axis.offset(index)?)
        });
        (first..first + rows.len()).map(move |index| Some(image_start? + last.offset(index)?))
    })
}
