//! Operators that move elements.

use inferrite_core::layer::{Pad, PadMode, SliceAxis};
use inferrite_core::lowering::{
    BatchToSpace, DepthOrder, DepthToSpace, Parts, Reverse, ReverseSequence, SpaceToBatch, SpaceToDepth,
    Split, Stack, StridedSlice, Tile, Unstack,
};
use inferrite_core::{Layer, Shape, StaticGraph, ValueId, ensure};

use super::{Entry, MANY, count, counts, pairs};
use crate::op::{Lowered, Op, Outputs, options, requantized};
use crate::schema::MirrorMode;

pub const OPERATORS: &[Entry] = &[
    ("BATCH_TO_SPACE_ND", 3..=3, batch_to_space),
    ("BROADCAST_TO", 2..=2, broadcast_to),
    ("CONCATENATION", 1..=MANY, concatenation),
    ("DEPTH_TO_SPACE", 1..=1, depth_to_space),
    ("MIRROR_PAD", 2..=2, mirror_pad),
    ("PACK", 1..=MANY, pack),
    ("PAD", 2..=3, |op| pad(op, PadMode::Constant)),
    ("PADV2", 2..=3, |op| pad(op, PadMode::Constant)),
    ("REVERSE_SEQUENCE", 2..=2, reverse_sequence),
    ("REVERSE_V2", 2..=2, |op| {
        op.lower(|graph, [x, axes]| graph.layer(Reverse { axes: graph.ints(axes)? }, [x]))
    }),
    ("SLICE", 3..=3, slice),
    ("SPACE_TO_BATCH_ND", 3..=3, space_to_batch),
    ("SPACE_TO_DEPTH", 1..=1, space_to_depth),
    ("SPLIT", 2..=2, split),
    ("SPLIT_V", 3..=3, split_v),
    ("STRIDED_SLICE", 4..=4, strided_slice),
    ("TILE", 2..=2, tile),
    ("TRANSPOSE", 2..=2, transpose),
    ("UNPACK", 1..=1, unpack),
];

fn transpose(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, order]| {
        let shape = graph.info(x).shape();
        let sources =
            graph.ints(order)?.into_iter().map(|axis| shape.axis(axis)).collect::<Lowered<Vec<_>>>()?;
        graph.transpose(x, &sources)
    })
}

fn broadcast_to(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, dims]| {
        graph.layer(Layer::Broadcast(Shape::new(&counts(graph, dims, "extent")?)?), [x])
    })
}

fn tile(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, repeats]| {
        graph.layer(Tile { repeats: counts(graph, repeats, "the multiple")? }, [x])
    })
}

fn concatenation(op: &mut Op) -> Outputs {
    let o = options!(op, Concatenation);
    let axis = o.axis()?.into();
    let y = join(op, move |graph, mut parts| {
        // Scalars join into a vector.
        for part in parts.iter_mut().filter(|_| axis == 0) {
            if graph.info(*part).rank() == 0 {
                *part = graph.reshape(*part, &[1])?;
            }
        }
        graph.layer(Layer::Concat(graph.info(parts[0]).shape().axis(axis)?), parts)
    })?;
    op.activate(y, o.activation()?)
}

fn pack(op: &mut Op) -> Outputs {
    let axis = options!(op, Pack).axis()?.into();
    join(op, move |graph, parts| graph.layer(Stack { axis }, parts))
}

/// Joins the inputs once they lie on the output's grid.
fn join(
    op: &mut Op,
    join: impl Fn(&mut StaticGraph, Vec<ValueId>) -> Lowered + Send + Sync + 'static,
) -> Outputs {
    op.all_inputs()?;
    let element = op.output_type()?;
    op.lower_all(1, move |graph, inputs| {
        let parts =
            inputs.iter().flatten().map(|&x| requantized(graph, x, &element)).collect::<Lowered<_>>()?;
        Ok(vec![join(graph, parts)?])
    })
}

fn unpack(op: &mut Op) -> Outputs {
    let (axis, count) = (options!(op, Unpack).axis()?.into(), op.results.len());
    op.lower_all(count, move |graph, inputs| graph.node(Unstack { axis, count }.into(), inputs.into(), &[]))
}

fn split(op: &mut Op) -> Outputs {
    let count = op.results.len();
    op.lower_all(count, move |graph, inputs| {
        let [axis, x] = graph.required(inputs)?;
        graph.node(Split { axis: graph.int(axis)?, parts: Parts::Equal(count) }.into(), vec![Some(x)], &[])
    })
}

fn split_v(op: &mut Op) -> Outputs {
    let count = op.results.len();
    op.lower_all(count, move |graph, inputs| {
        let [x, sizes, axis] = graph.required(inputs)?;
        ensure!(
            graph.info(sizes).elements() == count,
            "sizes {} do not fit {count} outputs",
            graph.info(sizes)
        );
        let split = Split { axis: graph.int(axis)?, parts: Parts::Sizes(graph.ints(sizes)?) };
        graph.node(split.into(), vec![Some(x)], &[])
    })
}

/// A size of -1 takes the rest of its axis.
fn slice(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, starts, sizes]| {
        let (starts, sizes, shape) =
            (counts(graph, starts, "the start")?, graph.ints(sizes)?, graph.info(x).shape());
        let fits = [starts.len(), sizes.len()] == [shape.rank(); 2];
        ensure!(fits, "starts {starts:?} and sizes {sizes:?} do not fit shape {shape}");
        let axis = |axis: usize| {
            let (start, rest) = (starts[axis], shape[axis].saturating_sub(starts[axis]));
            let len = if sizes[axis] == -1 { rest } else { count(sizes[axis], "the size")? };
            Ok(SliceAxis { start, len, step: 1 })
        };
        graph.layer(Layer::Slice((0..shape.rank()).map(axis).collect::<Lowered<_>>()?), [x])
    })
}

fn strided_slice(op: &mut Op) -> Outputs {
    let o = options!(op, StridedSlice);
    let masks = StridedSlice {
        begin_mask: o.begin_mask()? as u32,
        end_mask: o.end_mask()? as u32,
        ellipsis_mask: o.ellipsis_mask()? as u32,
        new_axis_mask: o.new_axis_mask()? as u32,
        shrink_mask: o.shrink_axis_mask()? as u32,
        end_is_offset: o.offset()?,
        ..StridedSlice::default()
    };
    op.lower(move |graph, [x, begin, end, strides]| {
        let (begin, end, strides) = (graph.ints(begin)?, graph.ints(end)?, graph.ints(strides)?);
        graph.layer(StridedSlice { begin, end, strides, ..masks }, [x])
    })
}

fn mirror_pad(op: &mut Op) -> Outputs {
    match options!(op, MirrorPad).mode()? {
        MirrorMode::Reflect => pad(op, PadMode::Reflect),
        MirrorMode::Symmetric => pad(op, PadMode::Symmetric),
    }
}

fn pad(op: &mut Op, mode: PadMode) -> Outputs {
    let element = op.output_type()?;
    op.lower_all(1, move |graph, inputs| {
        let [x, amounts] = graph.required(inputs)?;
        let pad = Pad { amounts: pairs(graph, amounts, "the padding")?, mode };
        let value =
            inputs.get(2).copied().flatten().map(|value| requantized(graph, value, &element)).transpose()?;
        Ok(vec![graph.layer(pad, [Some(x), value])?])
    })
}

fn reverse_sequence(op: &mut Op) -> Outputs {
    let o = options!(op, ReverseSequence);
    let (batch_axis, time_axis) = (o.batch_axis()?.into(), o.sequence_axis()?.into());
    op.lower(move |graph, [x, lengths]| graph.layer(ReverseSequence { batch_axis, time_axis }, [x, lengths]))
}

fn space_to_depth(op: &mut Op) -> Outputs {
    let block = count(options!(op, SpaceToDepth).value()?, "the block size")?;
    op.lower(move |graph, [x]| graph.layer(SpaceToDepth { block, order: DepthOrder::BlocksFirst }, [x]))
}

fn depth_to_space(op: &mut Op) -> Outputs {
    let block = count(options!(op, DepthToSpace).value()?, "the block size")?;
    op.lower(move |graph, [x]| graph.layer(DepthToSpace { block, order: DepthOrder::BlocksFirst }, [x]))
}

fn space_to_batch(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, block, padding]| {
        let (block, padding) =
            (counts(graph, block, "the block size")?, pairs(graph, padding, "the padding")?);
        graph.layer(SpaceToBatch { block, padding }, [x])
    })
}

fn batch_to_space(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, block, crops]| {
        let (block, crops) = (counts(graph, block, "the block size")?, pairs(graph, crops, "the crop")?);
        graph.layer(BatchToSpace { block, crops }, [x])
    })
}
