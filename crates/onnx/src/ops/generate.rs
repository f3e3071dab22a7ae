//! Operators that make a tensor from a description.

use inferrite_core::layer::CompareOp;
use inferrite_core::lowering::{OneHot, Range};
use inferrite_core::{Constant, Tensor, ensure, invalid, unsupported};

use super::Operator;
use super::common::shape_from;
use crate::node::{OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Constant", constant),
    ("ConstantOfShape", constant_of_shape),
    ("EyeLike", eye_like),
    ("OneHot", one_hot),
    ("Range", range),
];

/// Exactly one of its attributes holds the value.
fn constant(node: &mut OnnxNode) -> Outputs {
    node.expect_inputs(0, 0)?;
    let constant: Constant = if let Some(tensor) = node.attr("value")? {
        let (constant, bits) = node.importer.tensors.read_with_bits(tensor)?;
        return Ok(vec![node.scope.narrow.note(node.builder.constant(constant), bits)]);
    } else if let Some(value) = node.attr::<f32>("value_float")? {
        Tensor::scalar(value).into()
    } else if let Some(value) = node.attr::<i64>("value_int")? {
        Tensor::scalar(value).into()
    } else if let Some(values) = node.attr::<Vec<f32>>("value_floats")? {
        Tensor::from_slice(&[values.len()], &values)?.into()
    } else if let Some(values) = node.attr::<Vec<i64>>("value_ints")? {
        Tensor::from_slice(&[values.len()], &values)?.into()
    } else if let Some(sparse) = node.attr("sparse_value")? {
        return Ok(vec![node.importer.tensors.add_sparse(sparse, node.builder)?]);
    } else if node.has_attr("value_string") || node.has_attr("value_strings") {
        return Err(unsupported!("strings are not supported").into());
    } else {
        return Err(invalid!("it holds no value").into());
    };
    Ok(vec![node.builder.constant(constant)])
}

fn constant_of_shape(node: &mut OnnxNode) -> Outputs {
    let value = match node.attr("value")? {
        Some(tensor) => node.importer.tensors.read(tensor)?,
        None => Tensor::scalar(0f32).into(),
    };
    ensure!(value.info().elements() == 1, "the value must be a single element, not {}", value.info());
    let scalar = value.reinterpreted(value.info().with_shape(&[])?)?;
    node.lower(move |graph, [dims], []| {
        let shape = shape_from(graph, dims)?;
        let scalar = graph.constant(scalar.clone());
        graph.broadcast(scalar, &shape)
    })
}

/// A matrix of the input's shape, with ones where `column - row == k`.
fn eye_like(node: &mut OnnxNode) -> Outputs {
    let dtype = node.attr("dtype")?;
    let k: i64 = node.attr_or("k", 0)?;
    node.lower(move |graph, [x], []| {
        let [height, width] = graph.dim_extents(x)?;
        let rows = graph.iota(height, 1)?;
        let columns = graph.iota(width, 0)?;
        let diagonals = graph.sub(columns, rows)?;
        let is_one = graph.compare(CompareOp::Equal, diagonals, k as f64)?;
        graph.cast(is_one, dtype.unwrap_or(graph.dtype(x)))
    })
}

fn range(node: &mut OnnxNode) -> Outputs {
    // Floats are always stepped in `f64`.
    node.ignore_attr("stash_type");
    node.layer(3, Range)
}

/// The depth may have any numeric type, and `values` is `[off, on]`.
fn one_hot(node: &mut OnnxNode) -> Outputs {
    let axis = node.attr_or("axis", -1)?;
    let wrap_negative = node.opset >= 11;
    node.lower(move |graph, [indices, depth, values], []| {
        let depth = graph.float(depth)?;
        ensure!(depth >= 0.0, "the depth {depth} must not be negative");
        ensure!(*graph.shape(values) == [2], "expected two values, found {}", graph.info(values));
        let off = graph.slice(values, 0, 0..1)?;
        let on = graph.slice(values, 0, 1..2)?;
        graph.layer(OneHot { axis, depth: depth as usize, wrap_negative }, [indices, on, off])
    })
}
