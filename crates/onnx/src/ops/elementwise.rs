//! Arithmetic, logic and conversions of each element. Activation functions are in `activation.rs`.

use inferrite_core::layer::{BinaryOp, CompareOp, UnaryOp};
use inferrite_core::{DataType, Layer, StaticGraph, Tensor, ValueId, ensure, ensure_supported};

use super::Operator;
use super::common::in_wide_floats;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    // Functions of one operand.
    ("Abs", |node| node.layer(1, UnaryOp::Abs)),
    ("Acos", |node| node.layer(1, UnaryOp::Acos)),
    ("Acosh", |node| node.layer(1, UnaryOp::Acosh)),
    ("Asin", |node| node.layer(1, UnaryOp::Asin)),
    ("Asinh", |node| node.layer(1, UnaryOp::Asinh)),
    ("Atan", |node| node.layer(1, UnaryOp::Atan)),
    ("Atanh", |node| node.layer(1, UnaryOp::Atanh)),
    ("BitwiseNot", |node| node.layer(1, UnaryOp::Not)),
    ("Ceil", |node| node.layer(1, UnaryOp::Ceil)),
    ("Clip", clip),
    ("Cos", |node| node.layer(1, UnaryOp::Cos)),
    ("Cosh", |node| node.layer(1, UnaryOp::Cosh)),
    ("Erf", |node| node.layer(1, UnaryOp::Erf)),
    ("Exp", |node| node.layer(1, UnaryOp::Exp)),
    ("Expm1", |node| wide_function(node, expm1)),
    ("Floor", |node| node.layer(1, UnaryOp::Floor)),
    ("IsInf", is_inf),
    ("IsNaN", is_nan),
    ("Log", |node| node.layer(1, UnaryOp::Log)),
    ("Log1p", |node| wide_function(node, log1p)),
    ("Neg", |node| node.layer(1, UnaryOp::Neg)),
    ("Not", |node| node.layer(1, UnaryOp::Not)),
    ("Reciprocal", |node| node.layer(1, UnaryOp::Reciprocal)),
    ("Round", |node| node.layer(1, UnaryOp::Round)),
    ("Sign", |node| node.layer(1, UnaryOp::Sign)),
    ("Sin", |node| node.layer(1, UnaryOp::Sin)),
    ("Sinh", |node| node.layer(1, UnaryOp::Sinh)),
    ("Sqrt", |node| node.layer(1, UnaryOp::Sqrt)),
    ("Tan", |node| node.layer(1, UnaryOp::Tan)),
    // Functions of two operands.
    ("Add", |node| node.layer(2, BinaryOp::Add)),
    ("And", |node| node.layer(2, BinaryOp::And)),
    ("BitShift", bit_shift),
    ("BitwiseAnd", |node| node.layer(2, BinaryOp::And)),
    ("BitwiseOr", |node| node.layer(2, BinaryOp::Or)),
    ("BitwiseXor", |node| node.layer(2, BinaryOp::Xor)),
    ("Div", |node| node.layer(2, BinaryOp::Div)),
    ("Mod", modulo),
    ("Mul", |node| node.layer(2, BinaryOp::Mul)),
    ("Or", |node| node.layer(2, BinaryOp::Or)),
    ("Pow", pow),
    ("Sub", |node| node.layer(2, BinaryOp::Sub)),
    ("Xor", |node| node.layer(2, BinaryOp::Xor)),
    // Functions of any number of operands.
    ("Max", |node| variadic(node, BinaryOp::Max)),
    ("Mean", mean),
    ("Min", |node| variadic(node, BinaryOp::Min)),
    ("Sum", |node| variadic(node, BinaryOp::Add)),
    // Comparisons.
    ("Equal", |node| node.layer(2, CompareOp::Equal)),
    ("Greater", |node| node.layer(2, CompareOp::Greater)),
    ("GreaterOrEqual", |node| node.layer(2, CompareOp::GreaterOrEqual)),
    ("Less", |node| node.layer(2, CompareOp::Less)),
    ("LessOrEqual", |node| node.layer(2, CompareOp::LessOrEqual)),
    ("Where", |node| node.layer(3, Layer::Select)),
    // Conversions and copies.
    ("BitCast", bit_cast),
    ("Cast", cast),
    ("CastLike", cast_like),
    ("Dropout", dropout),
    ("Identity", identity),
];

/// An operator that applies a formula to its one input, [in wide floats](in_wide_floats).
pub fn wide_function(node: &mut OnnxNode, formula: fn(&mut StaticGraph, ValueId) -> Lowered) -> Outputs {
    node.lower(move |graph, [x], []| in_wide_floats(graph, x, formula))
}

/// `exp(x) - 1`, as `tanh(x / 2) * (exp(x) + 1)`, which keeps its precision near zero.
pub fn expm1(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    let half = graph.mul(x, 0.5)?;
    let exp = graph.unary(UnaryOp::Exp, x)?;
    let tanh = graph.unary(UnaryOp::Tanh, half)?;
    let exp_plus_one = graph.add(exp, 1.0)?;
    graph.mul(tanh, exp_plus_one)
}

/// `log(1 + x)`. Near zero, where `1 + x` would round, it is computed as `2 * atanh(x / (x + 2))`.
fn log1p(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    let x_plus_one = graph.add(x, 1.0)?;
    let x_plus_two = graph.add(x, 2.0)?;
    let magnitude = graph.unary(UnaryOp::Abs, x)?;
    let far_from_zero = graph.unary(UnaryOp::Log, x_plus_one)?;
    let ratio = graph.div(x, x_plus_two)?;
    let atanh = graph.unary(UnaryOp::Atanh, ratio)?;
    let is_near_zero = graph.compare(CompareOp::Less, magnitude, 0.5)?;
    let near_zero = graph.mul(atanh, 2.0)?;
    graph.select(is_near_zero, near_zero, far_from_zero)
}

/// Only a NaN differs from itself.
fn is_nan(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [x], []| graph.compare(CompareOp::NotEqual, x, x))
}

fn is_inf(node: &mut OnnxNode) -> Outputs {
    let detect_negative = node.attr_or("detect_negative", true)?;
    let detect_positive = node.attr_or("detect_positive", true)?;
    node.lower(move |graph, [x], []| match (detect_negative, detect_positive) {
        (true, true) => {
            let magnitude = graph.unary(UnaryOp::Abs, x)?;
            graph.compare(CompareOp::Equal, magnitude, f64::INFINITY)
        }
        (true, false) => graph.compare(CompareOp::Equal, x, f64::NEG_INFINITY),
        (false, true) => graph.compare(CompareOp::Equal, x, f64::INFINITY),
        (false, false) => graph.zeros(DataType::Bool, &graph.shape(x)),
    })
}

/// `min(max(x, low), high)`. Where it can be, that is one clamp, which backends fuse into the layer before it.
fn clip(node: &mut OnnxNode) -> Outputs {
    if node.opset < 11 {
        let clamp =
            UnaryOp::Clamp { min: node.attr_or("min", f32::MIN)?, max: node.attr_or("max", f32::MAX)? };
        return node.layer(1, clamp);
    }
    node.lower(|graph, [mut x], [low, high]| {
        if graph.dtype(x).is_float()
            && let Some(low) = clamp_bound(graph, low, f32::NEG_INFINITY)
            && let Some(high) = clamp_bound(graph, high, f32::INFINITY)
        {
            return graph.clamp(x, low, high);
        }
        for (op, bound) in [(BinaryOp::Max, low), (BinaryOp::Min, high)] {
            if let Some(bound) = bound {
                let bound = graph.reshape(bound, &[])?;
                x = graph.binary(op, x, bound)?;
            }
        }
        Ok(x)
    })
}

/// A bound of `Clip` as the `f32` that a clamp takes. `None` if only a run can tell it, or `f32` would round it.
fn clamp_bound(graph: &StaticGraph, bound: Option<ValueId>, if_absent: f32) -> Option<f32> {
    let Some(bound) = bound else { return Some(if_absent) };
    let exact = graph.float(bound).ok()?;
    let narrowed = exact as f32;
    (f64::from(narrowed) == exact).then_some(narrowed)
}

/// `1` where `x > threshold`, and `0` elsewhere, in the type of `x`.
pub fn binarizer(node: &mut OnnxNode) -> Outputs {
    let threshold: f32 = node.attr_or("threshold", 0.0)?;
    node.lower(move |graph, [x], []| {
        in_wide_floats(graph, x, |graph, x| graph.compare(CompareOp::Greater, x, threshold))
    })
}

fn bit_shift(node: &mut OnnxNode) -> Outputs {
    ensure!(node.has_attr("direction"), "attribute \"direction\" is missing");
    let op =
        node.attr_choice("direction", &[("LEFT", BinaryOp::ShiftLeft), ("RIGHT", BinaryOp::ShiftRight)])?;
    node.layer(2, op)
}

/// With `fmod`, the result has the sign of the dividend, as in C. Otherwise it has the divisor's, as in Python.
fn modulo(node: &mut OnnxNode) -> Outputs {
    let op = if node.attr_or("fmod", false)? { BinaryOp::Rem } else { BinaryOp::Mod };
    node.layer(2, op)
}

/// The exponent may have another type than the base and the result.
fn pow(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [base, exponent], []| {
        let power = |graph: &mut StaticGraph, base| {
            let exponent = graph.cast(exponent, graph.dtype(base))?;
            graph.binary(BinaryOp::Pow, base, exponent)
        };
        let same_type = graph.dtype(base) == graph.dtype(exponent);
        // Exporters write `x ** 2` with a float exponent, whatever the type of `x`. Up to cubes, ONNX Runtime wraps too.
        let is_small_count = |number: f64| number.fract() == 0.0 && (0.0..=3.0).contains(&number);
        let stays_in_integers = graph.dtype(base).is_integer()
            && (graph.dtype(exponent).is_integer() || graph.float(exponent).is_ok_and(is_small_count));
        if same_type || stays_in_integers { power(graph, base) } else { in_wide_floats(graph, base, power) }
    })
}

fn variadic(node: &mut OnnxNode, op: BinaryOp) -> Outputs {
    node.lower_variadic(move |graph, operands| combine(graph, op, &operands))
}

fn mean(node: &mut OnnxNode) -> Outputs {
    node.lower_variadic(|graph, operands| {
        let sum = combine(graph, BinaryOp::Add, &operands)?;
        graph.div(sum, operands.len() as f64)
    })
}

/// Combines one or more operands, from left to right.
fn combine(graph: &mut StaticGraph, op: BinaryOp, operands: &[ValueId]) -> Lowered {
    operands[1..].iter().try_fold(operands[0], |so_far, &operand| graph.binary(op, so_far, operand))
}

fn bit_cast(node: &mut OnnxNode) -> Outputs {
    let to: DataType = node.required_attr("to")?;
    node.layer(1, Layer::Reinterpret(to.into()))
}

/// These only apply to 8-bit floats, which are refused as types.
fn ignore_float8_attrs(node: &mut OnnxNode) {
    node.ignore_attr("saturate");
    node.ignore_attr("round_mode");
}

fn cast(node: &mut OnnxNode) -> Outputs {
    ignore_float8_attrs(node);
    let to = node.required_attr("to")?;
    node.lower(move |graph, [x], []| graph.cast(x, to))
}

fn cast_like(node: &mut OnnxNode) -> Outputs {
    ignore_float8_attrs(node);
    node.lower(|graph, [x, like], []| graph.cast(x, graph.dtype(like)))
}

/// Adds no layer. It has two inputs and outputs if it passes on a sequence, which is two tensors.
pub fn identity(node: &mut OnnxNode) -> Outputs {
    node.expect_inputs(node.proto.output.len(), 0)?;
    node.variadic_inputs()
}

/// Outside training, dropout gives its input and a mask that keeps everything.
fn dropout(node: &mut OnnxNode) -> Outputs {
    const RATIO: usize = 1;
    const TRAINING_MODE: usize = 2;
    const DEFAULT_RATIO: f32 = 0.5;

    for name in ["ratio", "seed", "is_test"] {
        node.ignore_attr(name);
    }
    if !node.has_input(TRAINING_MODE) && !node.wants_output(1) {
        node.expect_inputs(1, 2)?;
        return Ok(node.input(0).into_iter().collect());
    }
    if !node.has_input(RATIO) {
        node.supply_input(RATIO, Tensor::scalar(DEFAULT_RATIO))?;
    }
    let mask_is_boolean = node.opset >= 10;
    node.lower(move |graph, [x, ratio], [training_mode]| {
        if let Some(training_mode) = training_mode {
            let drops_nothing = graph.int(training_mode)? == 0 || graph.float(ratio)? == 0.0;
            ensure_supported!(drops_nothing, "random dropout is not supported");
        }
        let mask_type = if mask_is_boolean { DataType::Bool } else { graph.dtype(x) };
        Ok([x, graph.full(mask_type, &graph.shape(x), 1.0)?])
    })
}
