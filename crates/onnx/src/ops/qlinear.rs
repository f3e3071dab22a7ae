//! ONNX Runtime's operators on quantized tensors. Each takes a scale and a zero point for every operand.

use inferrite_core::layer::{
    Axes, BinaryOp, MatMul, PoolKind, Reduce, ReduceOp, Softmax, Transpose, UnaryOp,
};
use inferrite_core::{DataType, ElementType, Layer, StaticGraph, ValueId, ensure};

use super::normalize::apply_along;
use super::quantize::{Scales, dequantize_linear, quantize_linear, stored_integers};
use super::{Operator, pool};
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("DequantizeLinear", dequantize_linear),
    ("QGemm", gemm),
    ("QLinearAdd", |n| binary(n, BinaryOp::Add)),
    ("QLinearAveragePool", average_pool),
    ("QLinearConcat", concat),
    ("QLinearGlobalAveragePool", global_average_pool),
    ("QLinearLeakyRelu", |n| n.or("alpha", 0.01).and_then(|alpha| function(n, UnaryOp::LeakyRelu { alpha }))),
    ("QLinearMul", |n| binary(n, BinaryOp::Mul)),
    ("QLinearSigmoid", |n| function(n, UnaryOp::Sigmoid)),
    ("QLinearSoftmax", softmax),
    ("QuantizeLinear", quantize_linear),
];

/// The scales that follow the operand at `input`.
fn operand(n: &Node, input: usize) -> crate::Result<Scales> {
    Scales::read(n, n.proto.input.get(input), input + 1)
}

/// An operator with one operand, where `formula` gives its result in the type that it is passed.
fn unary(
    n: &mut Node,
    formula: impl Fn(&mut StaticGraph, ValueId, &ElementType) -> Lowered + Send + Sync + 'static,
) -> Outputs {
    let (input, output) = (operand(n, 0)?, Scales::read(n, n.proto.output.first(), 3)?);
    n.lower(move |g, [x, scale], [zero, y_scale, y_zero]| {
        let element = output.element(g, g.required::<1>(&[y_scale])?[0], y_zero, g.dtype(x))?;
        let x = input.attach(g, x, scale, zero, 0)?;
        formula(g, x, &element).and_then(|y| stored_integers(g, y))
    })
}

fn function(n: &mut Node, op: UnaryOp) -> Outputs {
    unary(n, move |g, x, element| g.layer_as(op, [x], element))
}

fn softmax(n: &mut Node) -> Outputs {
    let (axis, flattens) = (n.or("axis", -1)?, n.required::<i64>("opset")? < 13);
    unary(n, move |g, x, element| {
        apply_along(g, x, axis, flattens, |g, x, axis| g.layer_as(Softmax::along(axis), [x], element))
    })
}

fn average_pool(n: &mut Node) -> Outputs {
    let (pool, channels_last) = (pool::descriptor(n, PoolKind::Average)?, n.or("channels_last", false)?);
    unary(n, move |g, x, element| {
        if channels_last {
            return g.layer_as(pool.clone(), [x], element);
        }
        let x = g.layer(Transpose::to_channels_last(g.rank(x)), [x])?;
        let y = g.layer_as(pool.clone(), [x], element)?;
        g.layer(Transpose::to_channels_first(g.rank(y)), [y])
    })
}

fn global_average_pool(n: &mut Node) -> Outputs {
    let channels_last = n.or("channels_last", false)?;
    unary(n, move |g, x, element| {
        let axes = Axes::new(if channels_last { 1..g.rank(x).saturating_sub(1) } else { 2..g.rank(x) })?;
        g.layer_as(Reduce { op: ReduceOp::Mean, axes, keep_dims: true }, [x], element)
    })
}

fn binary(n: &mut Node, op: BinaryOp) -> Outputs {
    let (left, right, output) = (operand(n, 0)?, operand(n, 3)?, Scales::read(n, n.proto.output.first(), 6)?);
    n.lower(move |g, [a, a_scale], [a_zero, b, b_scale, b_zero, y_scale, y_zero]| {
        let [b, b_scale, y_scale] = g.required(&[b, b_scale, y_scale])?;
        let element = output.element(g, y_scale, y_zero, g.dtype(a))?;
        let operands = [left.attach(g, a, a_scale, a_zero, 0)?, right.attach(g, b, b_scale, b_zero, 0)?];
        g.layer_as(op, operands, &element).and_then(|y| stored_integers(g, y))
    })
}

fn concat(n: &mut Node) -> Outputs {
    let (axis, count) = (n.required("axis")?, n.inputs.len());
    ensure!(count >= 5 && count % 3 == 2, "expected a scale and a zero point for the output and each input");
    let output = Scales::read(n, n.proto.output.first(), 0)?;
    let scales: Vec<_> =
        (2..count).step_by(3).map(|input| operand(n, input)).collect::<crate::Result<_>>()?;
    n.lower_variadic(move |g, inputs| {
        let element = output.element(g, inputs[0], Some(inputs[1]), DataType::U8)?;
        let mut parts = Vec::new();
        for (part, scales) in inputs[2..].chunks(3).zip(&scales) {
            let x = scales.attach(g, part[0], part[1], Some(part[2]), 0)?;
            parts.push(g.convert(x, &element)?);
        }
        g.concat(&parts, g.shape(parts[0]).axis(axis)?).and_then(|y| stored_integers(g, y))
    })
}

fn gemm(n: &mut Node) -> Outputs {
    n.only("alpha", 1.0f32)?;
    let product = MatMul {
        transpose_a: n.or("transA", false)?,
        transpose_b: n.or("transB", false)?,
        ..MatMul::default()
    };
    let (left, right, output) = (operand(n, 0)?, operand(n, 3)?, Scales::read(n, n.proto.output.first(), 7)?);
    n.lower(move |g, [a, a_scale, a_zero, b, b_scale, b_zero], [bias, y_scale, y_zero]| {
        let element = match y_scale {
            Some(y_scale) => output.element(g, y_scale, y_zero, g.dtype(a))?,
            None => DataType::I32.into(),
        };
        let a = left.attach(g, a, a_scale, Some(a_zero), 0)?;
        let b = right.attach(g, b, b_scale, Some(b_zero), usize::from(!product.transpose_b))?;
        let columns = product.dims(&g.shape(a), &g.shape(b))?.n;
        let bias =
            bias.map(|bias| g.expand(bias, &[1, columns]).and_then(|bias| g.reshape(bias, &[columns])));
        let y = g.layer_as(product, [Some(a), Some(b), bias.transpose()?], &element)?;
        if y_scale.is_some() {
            return stored_integers(g, y);
        }
        let (sums, scale) = (g.layer(Layer::Cast(DataType::F32), [y])?, g.mul(a_scale, b_scale)?);
        g.mul(sums, scale)
    })
}
