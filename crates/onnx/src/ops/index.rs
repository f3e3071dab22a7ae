//! Operators that move elements to or from places that a tensor names.

use inferrite_core::layer::{BinaryOp, Gather, Scatter, ScatterOp};
use inferrite_core::lowering::ReverseSequence;
use inferrite_core::{Layer, Shape, ValueId, ensure};

use super::Operator;
use crate::Result;
use crate::node::{Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Compress", compress),
    ("Gather", gather),
    ("GatherElements", gather_elements),
    ("GatherND", |n| n.or("batch_dims", 0).and_then(|batch_dims| n.layer(2, Gather::Nd { batch_dims }))),
    ("NonZero", non_zero),
    ("ReverseSequence", reverse_sequence),
    ("Scatter", scatter_elements),
    ("ScatterElements", scatter_elements),
    ("ScatterND", |n| reduction(n).and_then(|op| n.layer(3, Scatter { places: ND, op }))),
    ("TensorScatter", tensor_scatter),
    ("Unique", super::unique::unique),
];

const ND: Gather = Gather::Nd { batch_dims: 0 };

fn gather(n: &mut Node) -> Outputs {
    let axis = n.or("axis", 0)?;
    n.lower(move |g, [x, indices], []| g.gather(x, g.shape(x).axis(axis)?, indices))
}

fn gather_elements(n: &mut Node) -> Outputs {
    let axis = n.or("axis", 0)?;
    n.lower(move |g, [x, indices], []| {
        g.layer(Gather::Elements { axis: g.shape(x).axis(axis)? }, [x, indices])
    })
}

fn reduction(n: &mut Node) -> Result<ScatterOp> {
    use ScatterOp::*;
    n.choice("reduction", &[("none", Replace), ("add", Add), ("mul", Mul), ("min", Min), ("max", Max)])
}

fn scatter_elements(n: &mut Node) -> Outputs {
    let (axis, op) = (n.or("axis", 0)?, reduction(n)?);
    n.lower(move |g, [x, indices, updates], []| {
        let places = Gather::Elements { axis: g.shape(x).axis(axis)? };
        g.layer(Scatter { places, op }, [x, indices, updates])
    })
}

/// Replaces an input by the coordinates of its elements that are not zero, one to a row.
fn find_non_zero(n: &mut Node, input: usize) {
    let found: Vec<ValueId> = n.builder.node(Layer::NonZero, [n.input(input)]);
    n.inputs[input] = Some(n.builder.leading_rows(found[0], found[1]));
}

fn non_zero(n: &mut Node) -> Outputs {
    n.expect_inputs(1, 0)?;
    find_non_zero(n, 0);
    n.lower(|g, [rows], []| g.transpose(rows, &[1, 0]))
}

fn compress(n: &mut Node) -> Outputs {
    let axis = n.get("axis")?;
    n.expect_inputs(2, 0)?;
    find_non_zero(n, 1);
    n.lower(move |g, [x, rows], []| {
        let [count, rank] = g.dims(rows)?;
        ensure!(rank == 1, "the condition must have one axis, not {rank}");
        let indices = g.reshape(rows, &[count])?;
        let x = if axis.is_some() { x } else { g.reshape(x, &[g.info(x).elements()])? };
        g.gather(x, g.shape(x).axis(axis.unwrap_or(0))?, indices)
    })
}

fn reverse_sequence(n: &mut Node) -> Outputs {
    let reverse = ReverseSequence { batch_axis: n.or("batch_axis", 1)?, time_axis: n.or("time_axis", 0)? };
    n.layer(2, reverse)
}

/// Picks columns. A vector counts as one row.
pub fn extract_features(n: &mut Node) -> Outputs {
    n.lower(|g, [x, indices], []| {
        let indices = g.reshape(indices, &[g.info(indices).elements()])?;
        let x = g.reshape(x, &g.shape(x).broadcast(&Shape::new(&[1, 1])?)?)?;
        g.gather(x, g.rank(x) - 1, indices)
    })
}

/// Writes new steps into a cache, at a position for each sequence of the batch.
fn tensor_scatter(n: &mut Node) -> Outputs {
    let (axis, wraps) = (n.or("axis", -2)?, n.choice("mode", &[("linear", false), ("circular", true)])?);
    n.lower(move |g, [cache, update], [starts]| {
        let (shape, axis) = (g.shape(cache), g.shape(cache).axis(axis)?);
        let steps = *g.shape(update).get(axis).unwrap_or(&0);
        ensure!(axis > 0 && g.shape(update) == shape.with(axis, steps)?, "the update does not fit {shape}");
        let starts = starts.map(|starts| g.along_axis(starts, 0, 2)).transpose()?;
        let offsets = g.iota(steps, 0)?;
        let mut places = g.add_bias(offsets, starts)?;
        if wraps {
            places = g.binary(BinaryOp::Mod, places, shape[axis] as f64)?;
        }
        let places = g.broadcast(places, &Shape::new(&[shape[0], steps])?)?;
        let scatter = Scatter { places: Gather::Slices { axis, batch_dims: 1 }, op: ScatterOp::Replace };
        g.layer(scatter, [cache, places, update])
    })
}
