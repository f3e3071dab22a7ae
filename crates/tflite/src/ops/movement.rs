//! Operators that move elements: they transpose, repeat, join, split, slice or pad.
//!
//! TFLite gives most of their settings as input tensors. A lowering reads those, and puts them into a layer.

use inferrite_core::layer::{Pad, PadMode, SliceAxis};
use inferrite_core::lowering::{
    BatchToSpace, DepthOrder, DepthToSpace, Parts, Reverse, ReverseSequence, SpaceToBatch, SpaceToDepth,
    Split, Stack, StridedSlice, Tile, Unstack, non_negative,
};
use inferrite_core::{ElementType, Layer, StaticGraph, ValueId, ensure};

use super::{MANY, OperatorDef, def};
use crate::operator::{FileOperator, builtin_options, reinterpret_or_convert};
use crate::schema::MirrorMode;
use crate::{CoreResult, Result};

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("BATCH_TO_SPACE_ND", 3..=3, batch_to_space),
    def("BROADCAST_TO", 2..=2, broadcast_to),
    def("CONCATENATION", 1..=MANY, concatenation),
    def("DEPTH_TO_SPACE", 1..=1, depth_to_space),
    def("MIRROR_PAD", 2..=2, mirror_pad),
    def("PACK", 1..=MANY, pack),
    def("PAD", 2..=3, |op| pad(op, PadMode::Constant)),
    def("PADV2", 2..=3, |op| pad(op, PadMode::Constant)),
    def("REVERSE_SEQUENCE", 2..=2, reverse_sequence),
    def("REVERSE_V2", 2..=2, reverse),
    def("SLICE", 3..=3, slice),
    def("SPACE_TO_BATCH_ND", 3..=3, space_to_batch),
    def("SPACE_TO_DEPTH", 1..=1, space_to_depth),
    def("SPLIT", 2..=2, split),
    def("SPLIT_V", 3..=3, split_v),
    def("STRIDED_SLICE", 4..=4, strided_slice),
    def("TILE", 2..=2, tile),
    def("TRANSPOSE", 2..=2, transpose),
    def("UNPACK", 1..=1, unpack),
];

fn transpose(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [x, permutation]| {
        let shape = graph.shape(x);
        let sources: Vec<_> =
            graph.ints(permutation)?.into_iter().map(|axis| shape.axis(axis)).collect::<CoreResult<_>>()?;
        graph.transpose(x, &sources)
    })
}

fn reverse(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [x, axes]| graph.layer(Reverse { axes: graph.ints(axes)? }, [x]))
}

fn reverse_sequence(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, ReverseSequence);
    let batch_axis = options.batch_axis()?.into();
    let time_axis = options.sequence_axis()?.into();
    op.lower(move |graph, [x, lengths]| graph.layer(ReverseSequence { batch_axis, time_axis }, [x, lengths]))
}

fn broadcast_to(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [x, dims]| {
        let shape = graph.shape_from(dims)?;
        graph.layer(Layer::Broadcast(shape), [x])
    })
}

fn tile(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [x, repeats]| graph.layer(Tile { repeats: graph.extents(repeats)? }, [x]))
}

fn concatenation(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, Concatenation);
    let axis = options.axis()?.into();
    let y = lower_join(op, move |graph, mut parts| {
        for part in &mut parts {
            // Scalars join into a vector.
            if axis == 0 && graph.rank(*part) == 0 {
                *part = graph.reshape(*part, &[1])?;
            }
        }
        graph.layer(Layer::Concat(graph.shape(parts[0]).axis(axis)?), parts)
    })?;
    op.activate(y, options.activation()?)
}

fn pack(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let axis = builtin_options!(op, Pack).axis()?.into();
    lower_join(op, move |graph, parts| graph.layer(Stack { axis }, parts))
}

/// Adds a lowering that calls `join` with all inputs, each requantized to the output's scale and zero point.
fn lower_join(
    op: &mut FileOperator,
    join: impl Fn(&mut StaticGraph, Vec<ValueId>) -> CoreResult<ValueId> + Send + Sync + 'static,
) -> Result<Vec<ValueId>> {
    op.required_input_values()?;
    let output_type = op.output_type()?;
    op.lower_many(1, move |graph, inputs| {
        let parts = inputs.iter().flatten().map(|&part| requantize(graph, part, &output_type));
        let parts = parts.collect::<CoreResult<_>>()?;
        Ok(vec![join(graph, parts)?])
    })
}

/// Gives `x` the type `to`. If both are quantized, its real values stay, and not its stored ones.
fn requantize(graph: &mut StaticGraph, x: ValueId, to: &ElementType) -> CoreResult<ValueId> {
    if graph.info(x).is_quantized() && to.quantization.is_some() {
        graph.convert(x, to)
    } else {
        reinterpret_or_convert(graph, x, to)
    }
}

fn unpack(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let axis = builtin_options!(op, Unpack).axis()?.into();
    let count = op.outputs.len();
    op.lower_many(count, move |graph, inputs| graph.node(Unstack { axis, count }.into(), inputs.into(), &[]))
}

/// Splits into equal parts.
fn split(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let count = op.outputs.len();
    op.lower_many(count, move |graph, inputs| {
        let [axis, x] = graph.required(inputs)?;
        let split = Split { axis: graph.int(axis)?, parts: Parts::Equal(count) };
        graph.node(split.into(), vec![Some(x)], &[])
    })
}

/// Splits into parts of given sizes.
fn split_v(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let count = op.outputs.len();
    op.lower_many(count, move |graph, inputs| {
        let [x, sizes, axis] = graph.required(inputs)?;
        let sizes_info = graph.info(sizes);
        ensure!(sizes_info.elements() == count, "sizes {sizes_info} do not fit {count} outputs");
        let split = Split { axis: graph.int(axis)?, parts: Parts::Sizes(graph.extents(sizes)?) };
        graph.node(split.into(), vec![Some(x)], &[])
    })
}

fn slice(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    /// The size that takes all of an axis from its start on.
    const REST: i64 = -1;

    op.lower(|graph, [x, starts, sizes]| {
        let starts = graph.extents(starts)?;
        let sizes = graph.extents(sizes)?;
        let shape = graph.shape(x);
        let fits = starts.len() == shape.rank() && sizes.len() == shape.rank();
        ensure!(fits, "starts {starts:?} and sizes {sizes:?} do not fit shape {shape}");
        let mut axes = Vec::new();
        for ((extent, start), size) in shape.extents().zip(starts).zip(sizes) {
            ensure!(start >= 0, "the start {start} is negative");
            ensure!(size >= REST, "the size {size} is negative");
            let len = if size < 0 { (extent - start).max(0) } else { size };
            axes.push(SliceAxis { start, len, step: 1 });
        }
        graph.slice_axes(x, axes)
    })
}

fn strided_slice(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, StridedSlice);
    let masks = StridedSlice {
        begin_mask: options.begin_mask()? as u32,
        end_mask: options.end_mask()? as u32,
        ellipsis_mask: options.ellipsis_mask()? as u32,
        new_axis_mask: options.new_axis_mask()? as u32,
        shrink_mask: options.shrink_axis_mask()? as u32,
        end_is_offset: options.offset()?,
        ..StridedSlice::default()
    };
    op.lower(move |graph, [x, begin, end, strides]| {
        let slice = StridedSlice {
            begin: graph.extents(begin)?,
            end: graph.extents(end)?,
            strides: graph.ints(strides)?,
            ..masks
        };
        graph.layer(slice, [x])
    })
}

fn mirror_pad(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    match builtin_options!(op, MirrorPad).mode()? {
        MirrorMode::Reflect => pad(op, PadMode::Reflect),
        MirrorMode::Symmetric => pad(op, PadMode::Symmetric),
    }
}

fn pad(op: &mut FileOperator, mode: PadMode) -> Result<Vec<ValueId>> {
    let output_type = op.output_type()?;
    op.lower_with_optional(move |graph, [x, amounts], [fill]| {
        let pad = Pad { amounts: before_and_after(graph, amounts, "the padding")?, mode };
        let fill = fill.map(|fill| requantize(graph, fill, &output_type)).transpose()?;
        graph.layer(pad, [Some(x), fill])
    })
}

/// The rows of a tensor that has, for each axis, an amount for before it and one for after it.
fn before_and_after(graph: &StaticGraph, amounts: ValueId, what: &str) -> CoreResult<Vec<[usize; 2]>> {
    ensure!(matches!(*graph.shape(amounts), [_, 2]), "{what} {} must have two columns", graph.info(amounts));
    Ok(graph.sizes(amounts, what)?.as_chunks().0.into())
}

fn space_to_depth(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let block = non_negative(builtin_options!(op, SpaceToDepth).value()?, "the block size")?;
    op.lower(move |graph, [x]| graph.layer(SpaceToDepth { block, order: DepthOrder::BlocksFirst }, [x]))
}

fn depth_to_space(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let block = non_negative(builtin_options!(op, DepthToSpace).value()?, "the block size")?;
    op.lower(move |graph, [x]| graph.layer(DepthToSpace { block, order: DepthOrder::BlocksFirst }, [x]))
}

fn space_to_batch(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [x, block, padding]| {
        let block = graph.sizes(block, "the block size")?;
        let padding = before_and_after(graph, padding, "the padding")?;
        graph.layer(SpaceToBatch { block, padding }, [x])
    })
}

fn batch_to_space(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [x, block, crops]| {
        let block = graph.sizes(block, "the block size")?;
        let crops = before_and_after(graph, crops, "the crop")?;
        graph.layer(BatchToSpace { block, crops }, [x])
    })
}
