//! Operators that make a tensor from a description.

use inferrite_core::layer::CompareOp;
use inferrite_core::{Constant, DataType, StaticGraph, Tensor, ValueId, ensure, invalid};

use super::Operator;
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Constant", constant),
    ("ConstantOfShape", constant_of_shape),
    ("EyeLike", eye_like),
    ("Range", range),
];

fn constant(n: &mut Node) -> Outputs {
    n.expect_inputs(0, 0)?;
    let constant: Constant = if let Some(tensor) = n.get("value")? {
        n.importer.storage.constant(tensor)?
    } else if let Some(value) = n.get::<f32>("value_float")? {
        Tensor::scalar(value).into()
    } else if let Some(value) = n.get::<i64>("value_int")? {
        Tensor::scalar(value).into()
    } else if let Some(values) = n.get::<Vec<f32>>("value_floats")? {
        Tensor::from_slice(&[values.len()], &values)?.into()
    } else if let Some(values) = n.get::<Vec<i64>>("value_ints")? {
        Tensor::from_slice(&[values.len()], &values)?.into()
    } else if let Some(sparse) = n.get("sparse_value")? {
        let (densify, parts) = n.importer.storage.sparse(sparse)?;
        let parts = parts.map(|part| n.builder.constant(part));
        return Ok(n.builder.node(densify, parts));
    } else {
        return Err(invalid!("it holds no numbers, and strings are not supported").into());
    };
    Ok(vec![n.builder.constant(constant)])
}

fn constant_of_shape(n: &mut Node) -> Outputs {
    let value = match n.get("value")? {
        Some(tensor) => n.importer.storage.constant(tensor)?,
        None => Tensor::scalar(0f32).into(),
    };
    ensure!(value.info().elements() == 1, "the value must be a single element, not {}", value.info());
    let value = value.reinterpreted(value.info().with_shape(&[])?)?;
    n.lower(move |g, [shape], []| {
        let (dims, value) = (g.sizes(shape)?, g.constant(value.clone()));
        g.expand(value, &dims)
    })
}

fn eye_like(n: &mut Node) -> Outputs {
    let (dtype, diagonal) = (n.get("dtype")?, n.or::<i64>("k", 0)?);
    n.lower(move |g, [x], []| {
        let [rows, columns] = g.dims(x)?;
        let (rows, columns) = (g.iota(rows, 1)?, g.iota(columns, 0)?);
        let offsets = g.sub(columns, rows)?;
        let ones = g.compare(CompareOp::Equal, offsets, diagonal as f64)?;
        g.cast(ones, dtype.unwrap_or(g.dtype(x)))
    })
}

fn range(n: &mut Node) -> Outputs {
    // 16-bit floats are always stepped in `f32`.
    n.irrelevant("stash_type");
    n.lower(|g, [start, limit, step], []| {
        let len = range_len(g, start, limit, step)?;
        let steps = |g: &mut StaticGraph, start| {
            let (indices, dtype) = (g.iota(len, 0)?, g.dtype(start));
            let (indices, step) = (g.cast(indices, dtype)?, g.cast(step, dtype)?);
            let (start, step) = (g.reshape(start, &[])?, g.reshape(step, &[])?);
            let offsets = g.mul(indices, step)?;
            g.add(offsets, start)
        };
        if g.dtype(start).is_float() { g.widened(start, steps) } else { steps(g, start) }
    })
}

fn range_len(g: &StaticGraph, start: ValueId, limit: ValueId, step: ValueId) -> Lowered<usize> {
    ensure!(g.float(step)? != 0.0, "the step must not be zero");
    if g.dtype(start).is_integer() {
        let (span, step) = (i128::from(g.int(limit)?) - i128::from(g.int(start)?), g.int(step)?);
        let len =
            (span * i128::from(step.signum())).max(0).unsigned_abs().div_ceil(step.unsigned_abs().into());
        return Ok(len.try_into().unwrap_or(usize::MAX));
    }
    let span = g.float(limit)? - g.float(start)?;
    // The difference is taken in the tensor's own precision.
    let span = if g.dtype(start) == DataType::F64 { span } else { f64::from(span as f32) };
    let len = (span / g.float(step)?).ceil();
    ensure!(len.is_finite(), "the bounds must be finite");
    Ok(len as usize)
}
