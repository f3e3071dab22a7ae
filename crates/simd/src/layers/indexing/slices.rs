//! Gathers whose indices turn out to be evenly spaced, and which are then copied as slices.
//!
//! That is how a graph spells a slice whose start only a run knows: along each such axis, it gathers at
//! `positions + start`. The addition, or a copy for each axis, would take longer than the slice. So an addition, its
//! gather and a gather along a later axis are fused, and run one by one only if they are no slice.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Executor, Operation};
use inferrite_core::layer::{BinaryOp, Gather};
use inferrite_core::{AxisSplit, DataType, Layer, Result};
use inferrite_kernels::Isa;
use inferrite_kernels::indexing::are_evenly_spaced;

use super::gather::gather;
use crate::layers::view::{StridedView, ViewAxis};
use crate::layers::workload::{LayerContext, LayerWorkload, as_rows, for_each_region};
use crate::parallel::padded;

/// The axis of a gather that may be a slice.
fn sliced_axis(operation: &Operation<'_>) -> Option<usize> {
    /// Fewer indices are resolved in no time.
    const MIN_INDICES: usize = 32;

    let Layer::Gather(Gather::Slices { axis, batch_dims: 0 }) = *operation.layer else { return None };
    let (x, indices) = (operation.input(0), operation.input(1).info);
    // A constant table may be packed, which takes a gather of its own.
    let may_be = x.constant.is_none()
        && !x.info.is_empty()
        && indices.dtype() == DataType::I64
        && indices.rank() == 1
        && indices.elements() >= MIN_INDICES;
    may_be.then_some(axis)
}

/// The layers of one workload.
#[derive(Clone, Copy)]
pub(in crate::layers) struct SliceChain<'a> {
    /// Adds a number to the first gather's positions.
    shift: Option<&'a Operation<'a>>,
    first: &'a Operation<'a>,
    /// Gathers from the first one's result, along a later axis.
    second: Option<&'a Operation<'a>>,
}

impl<'a> SliceChain<'a> {
    /// The one at the start of a chain.
    pub fn leading(chain: &'a [Operation<'a>]) -> Option<Self> {
        let reads = |gather: &Operation<'_>, earlier: &Operation<'_>| {
            [0, 1].map(|position| gather.input(position).id == earlier.output().id)
        };
        let shift = chain.first().filter(|add| {
            matches!(add.layer, Layer::Binary(BinaryOp::Add))
                && !add.output().info.is_quantized()
                && add.input(1).info.elements() == 1
        });
        let (first, rest) = chain[usize::from(shift.is_some())..].split_first()?;
        let axis = sliced_axis(first)?;
        let second =
            rest.first().filter(|next| sliced_axis(next) > Some(axis) && reads(next, first) == [true, false]);
        shift.is_none_or(|add| reads(first, add) == [false, true]).then_some(Self { shift, first, second })
    }

    pub fn layer_count(self) -> usize {
        1 + usize::from(self.shift.is_some()) + usize::from(self.second.is_some())
    }

    pub fn create(self, context: LayerContext) -> LayerWorkload {
        let Self { shift, first, second } = self;
        let last = second.unwrap_or(first);
        let step = |operation: &Operation<'_>| {
            let axis = sliced_axis(operation).expect("the chain has only such gathers");
            let layer = Gather::Slices { axis, batch_dims: 0 };
            Step {
                data: first.input(0).info.shape().around(axis),
                general: gather(context, &layer, operation),
            }
        };
        let slicer = Slicer {
            isa: context.cpu.isa,
            first: step(first),
            second: second.map(step),
            shifted_bytes: shift.map_or(0, |add| add.output().info.byte_len()),
            between_bytes: second.map_or(0, |_| first.output().info.byte_len()),
        };
        let positions = shift.map_or(first.input(1), |add| add.input(0));
        let (start, later) = (shift.map(|add| add.input(1)), second.map(|gather| gather.input(1)));
        let reads = [Some(first.input(0)), Some(positions), start, later].into_iter().flatten();

        let y = last.output().info;
        let size = y.dtype().size();
        let split = context.split_flat(y.elements(), size, context.cycles_to_move(2 * y.byte_len()));
        let (algorithm, scratch_bytes) = (slicer.first.general.algorithm, slicer.scratch_bytes());
        let run = move |buffers: Buffers<'_, '_>, executor: &dyn Executor| {
            let Some(view) = slicer.view(buffers.inputs) else { return slicer.gather(buffers, executor) };
            let Buffers { inputs, outputs, scratch } = buffers;
            for_each_region(&split, executor, as_rows(outputs[0], 1), scratch, |mut region| {
                view.read(slicer.isa, size, inputs[0], region.first_byte / size, region.bytes.row(0));
            });
            Ok(())
        };
        let reads = reads.map(|operand| operand.id).collect();
        LayerWorkload { reads, ..LayerWorkload::new(algorithm, last, scratch_bytes, run) }
    }
}

/// One gather of a chain.
struct Step {
    /// The chain's input, around this one's axis.
    data: AxisSplit,
    /// For any indices. It needs no scratch.
    general: LayerWorkload,
}

/// Runs a chain. Its inputs are the data, the first positions, any shift, and any second indices.
struct Slicer {
    isa: Isa,
    first: Step,
    second: Option<Step>,
    /// The size of the addition's result, and of the first of two gathers'. Zero stands for none.
    shifted_bytes: usize,
    between_bytes: usize,
}

impl Slicer {
    fn scratch_bytes(&self) -> usize {
        padded(self.shifted_bytes) + self.between_bytes
    }

    fn shift(&self, inputs: &[&[u8]]) -> i64 {
        if self.shifted_bytes == 0 { 0 } else { cast_slice(inputs[2])[0] }
    }

    /// The slice that the indices name, if they do.
    fn view(&self, inputs: &[&[u8]]) -> Option<StridedView> {
        let axis = |extent, stride: usize| ViewAxis { extent, stride: stride as isize };
        let data = self.first.data;
        let outer = axis(data.outer, data.len * data.inner);
        let (start, along) = evenly_spaced(self.isa, data, cast_slice(inputs[1]), self.shift(inputs))?;
        let Some(Step { data: later, .. }) = self.second else {
            return Some(StridedView::new(start, [outer, along, axis(data.inner, 1)].into_iter()));
        };
        let (later_start, along_later) =
            evenly_spaced(self.isa, later, cast_slice(inputs[inputs.len() - 1]), 0)?;
        let between = axis(data.inner / (later.len * later.inner), later.len * later.inner);
        let axes = [outer, along, between, along_later, axis(later.inner, 1)];
        Some(StridedView::new(start + later_start, axes.into_iter()))
    }

    /// Runs the layers one by one.
    fn gather(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let run = |step: &Step, from: &[u8], indices: &[u8], to: &mut [u8]| {
            let buffers = Buffers { inputs: &[from, indices], outputs: &mut [to], scratch: &mut [] };
            step.general.workload.run(buffers, executor)
        };
        let (shifted, between) = scratch[..self.scratch_bytes()].split_at_mut(padded(self.shifted_bytes));
        let mut indices = inputs[1];
        if self.shifted_bytes > 0 {
            let (shifted, shift) = (&mut shifted[..self.shifted_bytes], self.shift(inputs));
            for (index, position) in cast_slice_mut(shifted).iter_mut().zip(cast_slice::<_, i64>(indices)) {
                *index = position.wrapping_add(shift);
            }
            indices = shifted;
        }
        let Some(second) = &self.second else { return run(&self.first, inputs[0], indices, outputs[0]) };
        run(&self.first, inputs[0], indices, between)?;
        run(second, between, inputs[inputs.len() - 1], outputs[0])
    }
}

/// The first offset and the axis of two or more shifted positions, if they are evenly spaced within the data's axis.
fn evenly_spaced(isa: Isa, data: AxisSplit, positions: &[i64], shift: i64) -> Option<(usize, ViewAxis)> {
    let within_axis =
        |at: usize| usize::try_from(positions[at].wrapping_add(shift)).ok().filter(|&at| at < data.len);
    let (first, second, last) = (within_axis(0)?, within_axis(1)?, within_axis(positions.len() - 1)?);
    let step = second as isize - first as isize;
    let ends_at_last = step.checked_mul(positions.len() as isize - 1) == Some(last as isize - first as isize);
    (ends_at_last && are_evenly_spaced(isa, positions, step as i64)).then(|| {
        (first * data.inner, ViewAxis { extent: positions.len(), stride: step * data.inner as isize })
    })
}
