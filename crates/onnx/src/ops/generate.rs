//! Operators that make a tensor from a description.

use inferrite_core::layer::CompareOp;
use inferrite_core::lowering::{OneHot, Range};
use inferrite_core::{Constant, Tensor, ensure, invalid};

use super::Operator;
use crate::node::{Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Constant", constant),
    ("ConstantOfShape", constant_of_shape),
    ("EyeLike", eye_like),
    ("OneHot", one_hot),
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
        let (dims, value) = (g.sizes(shape, "size")?, g.constant(value.clone()));
        g.broadcast(value, &dims)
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
    // Floats are always stepped in `f64`.
    n.irrelevant("stash_type");
    n.layer(3, Range)
}

fn one_hot(n: &mut Node) -> Outputs {
    let (axis, wrap_negative) = (n.or("axis", -1)?, n.opset >= 11);
    n.lower(move |g, [indices, depth, values], []| {
        let depth = g.float(depth)?;
        ensure!(
            depth >= 0.0 && *g.shape(values) == [2],
            "it needs a depth that is not negative, and two values"
        );
        let (off, on) = (g.slice(values, 0, 0..1)?, g.slice(values, 0, 1..2)?);
        g.layer(OneHot { axis, depth: depth as usize, wrap_negative }, [indices, on, off])
    })
}
