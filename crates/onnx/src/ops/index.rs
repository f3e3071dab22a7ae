//! Operators that move elements to or from places that a tensor names.

use inferrite_core::layer::{BinaryOp, Gather, Scatter, ScatterOp, Update};
use inferrite_core::lowering::ReverseSequence;
use inferrite_core::{DataType, Layer, Shape, ensure};

use super::{Operator, unique};
use crate::Result;
use crate::node::{OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Compress", compress),
    ("Gather", gather),
    ("GatherElements", gather_elements),
    ("GatherND", gather_nd),
    ("NonZero", non_zero),
    ("ReverseSequence", reverse_sequence),
    ("Scatter", scatter_elements),
    ("ScatterElements", scatter_elements),
    ("ScatterND", scatter_nd),
    ("TensorScatter", tensor_scatter),
    ("Unique", unique::unique),
];

fn gather(node: &mut OnnxNode) -> Outputs {
    let axis = node.attr_or("axis", 0)?;
    node.lower(move |graph, [x, indices], []| graph.gather(x, graph.shape(x).axis(axis)?, indices))
}

fn gather_elements(node: &mut OnnxNode) -> Outputs {
    let axis = node.attr_or("axis", 0)?;
    node.lower(move |graph, [x, indices], []| {
        let axis = graph.shape(x).axis(axis)?;
        graph.layer(Gather::Elements { axis }, [x, indices])
    })
}

fn gather_nd(node: &mut OnnxNode) -> Outputs {
    let batch_dims = node.attr_or("batch_dims", 0)?;
    node.layer(2, Gather::Nd { batch_dims })
}

fn read_reduction(node: &mut OnnxNode) -> Result<ScatterOp> {
    use ScatterOp::*;
    node.attr_choice(
        "reduction",
        &[("none", Replace), ("add", Add), ("mul", Mul), ("min", Min), ("max", Max)],
    )
}

fn scatter_elements(node: &mut OnnxNode) -> Outputs {
    let axis = node.attr_or("axis", 0)?;
    let op = read_reduction(node)?;
    node.lower(move |graph, [x, indices, updates], []| {
        let places = Gather::Elements { axis: graph.shape(x).axis(axis)? };
        graph.layer(Scatter { places, op }, [x, indices, updates])
    })
}

fn scatter_nd(node: &mut OnnxNode) -> Outputs {
    let op = read_reduction(node)?;
    node.layer(3, Scatter { places: Gather::Nd { batch_dims: 0 }, op })
}

/// Replaces an input by a matrix with a row of coordinates for each of its elements that is not zero.
fn replace_by_non_zero_coordinates(node: &mut OnnxNode, input: usize) {
    // The layer gives a row for every element, and how many of them count.
    let rows_and_count = node.builder.node(Layer::NonZero, [node.input(input)]);
    node.inputs[input] = Some(node.builder.leading_rows(rows_and_count[0], rows_and_count[1]));
}

/// ONNX has a column of coordinates for each element.
fn non_zero(node: &mut OnnxNode) -> Outputs {
    node.expect_inputs(1, 0)?;
    replace_by_non_zero_coordinates(node, 0);
    node.lower(|graph, [coordinates], []| graph.transpose(coordinates, &[1, 0]))
}

/// Keeps the slices for which a condition holds. Without an axis, it keeps elements of the flattened input.
fn compress(node: &mut OnnxNode) -> Outputs {
    let axis = node.attr("axis")?;
    node.expect_inputs(2, 0)?;
    replace_by_non_zero_coordinates(node, 1);
    node.lower(move |graph, [x, coordinates], []| {
        let [count, rank] = graph.dim_extents(coordinates)?;
        ensure!(rank == 1, "the condition must have one axis, not {rank}");
        let indices = graph.reshape(coordinates, &[count])?;
        let x = if axis.is_some() { x } else { graph.flatten(x)? };
        graph.gather(x, graph.shape(x).axis(axis.unwrap_or(0))?, indices)
    })
}

fn reverse_sequence(node: &mut OnnxNode) -> Outputs {
    let batch_axis = node.attr_or("batch_axis", 1)?;
    let time_axis = node.attr_or("time_axis", 0)?;
    node.layer(2, ReverseSequence { batch_axis, time_axis })
}

/// Picks columns. A vector counts as one row.
pub fn array_feature_extractor(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [x, indices], []| {
        let indices = graph.flatten(indices)?;
        let at_least_a_matrix = graph.shape(x).broadcast(&Shape::new(&[1, 1])?)?;
        let x = graph.reshape(x, &at_least_a_matrix)?;
        graph.gather(x, graph.rank(x) - 1, indices)
    })
}

/// Writes new steps into a KV cache, from a start for each sequence of the batch. A circular cache wraps around.
fn tensor_scatter(node: &mut OnnxNode) -> Outputs {
    let axis = node.attr_or("axis", -2)?;
    let is_circular = node.attr_choice("mode", &[("linear", false), ("circular", true)])?;
    node.lower(move |graph, [cache, update], [starts]| {
        let shape = graph.shape(cache);
        let axis = shape.axis(axis)?;
        let steps = graph.shape(update).get(axis).copied().unwrap_or(0);
        ensure!(
            axis > 0 && graph.shape(update) == shape.with(axis, steps)?,
            "the update does not fit {shape}"
        );

        if !is_circular {
            let starts = starts.map_or_else(|| graph.scalar(DataType::I64, 0.0), Ok)?;
            return graph.layer(Update { axis }, [cache, update, starts]);
        }
        let starts = starts.map(|starts| graph.along_axis(starts, 0, 2)).transpose()?;
        let offsets = graph.iota(steps, 0)?;
        let positions = graph.add_bias(offsets, starts)?;
        let positions = graph.binary(BinaryOp::Mod, positions, shape[axis] as f64)?;
        let positions = graph.broadcast(positions, &[shape[0], steps])?;
        let scatter = Scatter { places: Gather::Slices { axis, batch_dims: 1 }, op: ScatterOp::Replace };
        graph.layer(scatter, [cache, positions, update])
    })
}
