//! ONNX Runtime's operators on quantized tensors. Each takes a scale and a zero point for every operand.

use inferrite_core::layer::{Axes, BinaryOp, PoolKind, Reduce, ReduceOp, Softmax, Transpose, UnaryOp};
use inferrite_core::{DataType, ElementType, Layer, StaticGraph, ValueId, ensure};

use super::normalize::apply_along;
use super::quantize::{Scales, dequantize_linear, quantize_linear};
use super::{Operator, pool, qgemm};
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("DequantizeLinear", dequantize_linear),
    ("QGemm", qgemm::import),
    ("QLinearAdd", |n| binary(n, BinaryOp::Add)),
    ("QLinearAveragePool", average_pool),
    ("QLinearConcat", concat),
    ("QLinearGlobalAveragePool", global_average_pool),
    ("QLinearLeakyRelu", |n| n.or("alpha", 0.01).and_then(|alpha| function(n, UnaryOp::LeakyRelu { alpha }))),
    ("QLinearMul", |n| binary(n, BinaryOp::Mul)),
    ("QLinearSigmoid", |n| function(n, UnaryOp::Sigmoid)),
    ("QLinearSoftmax", softmax),
    ("QLinearWhere", select),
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
        let [y_scale] = g.required(&[y_scale])?;
        let element = output.element(g, y_scale, y_zero, g.dtype(x))?;
        let x = input.attach(g, x, scale, zero, 0)?;
        formula(g, x, &element).and_then(|y| output.store(g, y, y_scale, y_zero))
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
        g.layer_as(op, operands, &element).and_then(|y| output.store(g, y, y_scale, y_zero))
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
        let y = g.concat(&parts, g.shape(parts[0]).axis(axis)?)?;
        output.store(g, y, inputs[0], Some(inputs[1]))
    })
}

fn select(n: &mut Node) -> Outputs {
    let (if_true, if_false) = (operand(n, 1)?, operand(n, 4)?);
    let output = Scales::read(n, n.proto.output.first(), 7)?;
    n.lower(move |g, [condition, a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero], []| {
        let element = output.element(g, y_scale, Some(y_zero), g.dtype(a))?;
        let a = if_true.attach(g, a, a_scale, Some(a_zero), 0)?;
        let b = if_false.attach(g, b, b_scale, Some(b_zero), 0)?;
        let operands = [condition, g.convert(a, &element)?, g.convert(b, &element)?];
        let y = g.layer(Layer::Select, operands)?;
        output.store(g, y, y_scale, Some(y_zero))
    })
}
