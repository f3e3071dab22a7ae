//! Operators that move elements.

use inferrite_core::layer::{Pad, PadMode, SliceAxis};
use inferrite_core::{Layer, Shape, StaticGraph, ValueId, ensure};

use super::{Entry, MANY, count, counts, pairs};
use crate::op::{Lowered, Op, Outputs, options, requantized};
use crate::schema::MirrorMode;

pub const OPERATORS: &[Entry] = &[
    ("BROADCAST_TO", 2..=2, broadcast_to),
    ("CONCATENATION", 1..=MANY, concatenation),
    ("MIRROR_PAD", 2..=2, mirror_pad),
    ("PAD", 2..=3, |op| pad(op, PadMode::Constant)),
    ("PADV2", 2..=3, |op| pad(op, PadMode::Constant)),
    ("SLICE", 3..=3, slice),
    ("TRANSPOSE", 2..=2, transpose),
];

fn transpose(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, order]| {
        let shape = graph.info(x).shape();
        let sources = graph.ints(order)?.into_iter().map(|axis| shape.axis(axis)).collect::<Lowered<Vec<_>>>()?;
        graph.transpose(x, &sources)
    })
}

fn broadcast_to(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, dims]| graph.layer(Layer::Broadcast(Shape::new(&counts(graph, dims, "extent")?)?), [x]))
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

/// Joins the inputs once they lie on the output's grid.
fn join(op: &mut Op, join: impl Fn(&mut StaticGraph, Vec<ValueId>) -> Lowered + Send + Sync + 'static) -> Outputs {
    op.all_inputs()?;
    let element = op.output_type()?;
    op.lower_all(1, move |graph, inputs| {
        let parts = inputs.iter().flatten().map(|&x| requantized(graph, x, &element)).collect::<Lowered<_>>()?;
        Ok(vec![join(graph, parts)?])
    })
}

/// A size of -1 takes the rest of its axis.
fn slice(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, starts, sizes]| {
        let (starts, sizes, shape) = (counts(graph, starts, "the start")?, graph.ints(sizes)?, graph.info(x).shape());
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
        let value = inputs.get(2).copied().flatten().map(|value| requantized(graph, value, &element)).transpose()?;
        let x = requantized(graph, x, &element)?;
        Ok(vec![graph.layer(pad, [Some(x), value])?])
    })
}
