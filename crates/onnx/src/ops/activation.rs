//! Activation functions: as operators, and by the names that the attributes of recurrent and fused operators use.

use inferrite_core::layer::{BinaryOp, CompareOp, UnaryOp};
use inferrite_core::{DataType, Layer, StaticGraph, ValueId, unsupported};

use super::Operator;
use super::common::in_wide_floats;
use super::elementwise::{expm1, wide_function};
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Celu", |node| with_alpha(node, 1.0, celu)),
    ("Elu", elu),
    ("GeGLU", geglu),
    ("Gelu", gelu),
    ("HardSigmoid", hard_sigmoid),
    ("HardSwish", |node| node.layer(1, UnaryOp::HardSwish)),
    ("LeakyRelu", leaky_relu),
    ("Mish", |node| wide_function(node, mish)),
    ("PRelu", prelu),
    ("Relu", |node| node.layer(1, UnaryOp::RELU)),
    ("Selu", selu_operator),
    ("Shrink", shrink),
    ("Sigmoid", |node| node.layer(1, UnaryOp::Sigmoid)),
    ("Softplus", |node| node.layer(1, UnaryOp::Softplus)),
    ("Softsign", |node| wide_function(node, softsign)),
    ("SwiGLU", swiglu),
    ("Swish", |node| with_alpha(node, 1.0, swish)),
    ("Tanh", |node| node.layer(1, UnaryOp::Tanh)),
    ("ThresholdedRelu", |node| with_alpha(node, 1.0, thresholded_relu)),
];

// The standard's defaults.
pub const LEAKY_RELU_ALPHA: f32 = 0.01;
const HARD_SIGMOID_ALPHA: f32 = 0.2;
const HARD_SIGMOID_BETA: f32 = 0.5;
const SELU_ALPHA: f32 = 1.673_263_2;
const SELU_GAMMA: f32 = 1.050_701;

/// An operator that applies a formula with one parameter, its attribute `alpha`.
pub fn with_alpha(
    node: &mut OnnxNode,
    default: f32,
    formula: fn(&mut StaticGraph, ValueId, f32) -> Lowered,
) -> Outputs {
    let alpha = node.attr_or("alpha", default)?;
    node.lower(move |graph, [x], []| formula(graph, x, alpha))
}

fn elu(node: &mut OnnxNode) -> Outputs {
    let alpha = node.attr_or("alpha", 1.0)?;
    node.layer(1, UnaryOp::Elu { alpha })
}

fn leaky_relu(node: &mut OnnxNode) -> Outputs {
    let alpha = node.attr_or("alpha", LEAKY_RELU_ALPHA)?;
    node.layer(1, UnaryOp::LeakyRelu { alpha })
}

fn hard_sigmoid(node: &mut OnnxNode) -> Outputs {
    let alpha = node.attr_or("alpha", HARD_SIGMOID_ALPHA)?;
    let beta = node.attr_or("beta", HARD_SIGMOID_BETA)?;
    node.layer(1, UnaryOp::HardSigmoid { alpha, beta })
}

fn read_gelu(node: &mut OnnxNode) -> Result<UnaryOp> {
    node.attr_choice("approximate", &[("none", UnaryOp::Gelu), ("tanh", UnaryOp::GeluTanh)])
}

fn gelu(node: &mut OnnxNode) -> Outputs {
    let gelu = read_gelu(node)?;
    node.layer(1, gelu)
}

/// `gelu(gate) * x`
fn geglu(node: &mut OnnxNode) -> Outputs {
    let gelu = read_gelu(node)?;
    node.lower(move |graph, [gate, x], []| {
        let gate = graph.unary(gelu, gate)?;
        graph.mul(gate, x)
    })
}

/// `swish(gate) * x`
fn swiglu(node: &mut OnnxNode) -> Outputs {
    let alpha = node.attr_or("alpha", 1.0)?;
    node.lower(move |graph, [gate, x], []| {
        let gate = swish(graph, gate, alpha)?;
        graph.mul(gate, x)
    })
}

/// `x` where it is positive, and `slope * x` elsewhere.
fn prelu(node: &mut OnnxNode) -> Outputs {
    if node.opset >= 7 {
        return node.layer(2, BinaryOp::Prelu);
    }
    // Before NumPy's broadcasting came to this operator, a vector of slopes ran along the channels.
    node.lower(|graph, [x, mut slope], []| {
        if graph.rank(slope) == 1 && graph.rank(x) > 1 {
            slope = graph.along_axis(slope, 1, graph.rank(x))?;
        }
        graph.binary(BinaryOp::Prelu, x, slope)
    })
}

fn selu_operator(node: &mut OnnxNode) -> Outputs {
    let alpha = node.attr_or("alpha", SELU_ALPHA)?;
    let gamma = node.attr_or("gamma", SELU_GAMMA)?;
    node.lower(move |graph, [x], []| selu(graph, x, alpha, gamma))
}

/// `x + bias` below `-lambd`, `x - bias` above `lambd`, and zero between.
fn shrink(node: &mut OnnxNode) -> Outputs {
    let bias: f32 = node.attr_or("bias", 0.0)?;
    let threshold: f32 = node.attr_or("lambd", 0.5)?;
    node.lower(move |graph, [x], []| {
        // Truncating a result towards zero is rounding the bias up, unless the bias takes the result across zero.
        let stays_in_integers = matches!(graph.dtype(x), DataType::I32 | DataType::I64)
            && [bias, threshold].iter().all(|number| (0.0..i32::MAX as f32).contains(number))
            && (bias == bias.ceil() || bias <= threshold.floor() + 1.0);
        if stays_in_integers {
            return shrink_by(graph, x, bias.ceil(), threshold.floor());
        }
        in_wide_floats(graph, x, |graph, x| shrink_by(graph, x, bias, threshold))
    })
}

fn shrink_by(graph: &mut StaticGraph, x: ValueId, bias: f32, threshold: f32) -> Lowered {
    let if_high = graph.sub(x, bias)?;
    let if_low = graph.add(x, bias)?;
    let is_high = graph.compare(CompareOp::Greater, x, threshold)?;
    let is_low = graph.compare(CompareOp::Less, x, -threshold)?;
    let unless_low = graph.select(is_high, if_high, 0.0)?;
    graph.select(is_low, if_low, unless_low)
}

/// `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere.
fn celu(graph: &mut StaticGraph, x: ValueId, alpha: f32) -> Lowered {
    if alpha == 1.0 && graph.dtype(x).is_float() {
        return graph.unary(UnaryOp::Elu { alpha }, x);
    }
    in_wide_floats(graph, x, |graph, x| {
        let exponent = graph.div(x, alpha)?;
        // With a negative `alpha` the exponent is positive, where ELU is no exponential.
        let if_negative = if alpha > 0.0 {
            graph.unary(UnaryOp::Elu { alpha }, exponent)?
        } else {
            let curve = expm1(graph, exponent)?;
            graph.scale(curve, alpha)?
        };
        let is_positive = graph.compare(CompareOp::Greater, x, 0.0)?;
        graph.select(is_positive, x, if_negative)
    })
}

/// `gamma * elu(x)`
fn selu(graph: &mut StaticGraph, x: ValueId, alpha: f32, gamma: f32) -> Lowered {
    let elu = graph.unary(UnaryOp::Elu { alpha }, x)?;
    graph.unary(UnaryOp::Linear { scale: gamma, offset: 0.0 }, elu)
}

/// `x * tanh(softplus(x))`
fn mish(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    let softplus = graph.unary(UnaryOp::Softplus, x)?;
    let gate = graph.unary(UnaryOp::Tanh, softplus)?;
    graph.mul(x, gate)
}

/// `x / (1 + |x|)`
fn softsign(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    let magnitude = graph.unary(UnaryOp::Abs, x)?;
    let divisor = graph.add(magnitude, 1.0)?;
    graph.div(x, divisor)
}

/// `x * sigmoid(alpha * x)`
pub fn swish(graph: &mut StaticGraph, x: ValueId, alpha: f32) -> Lowered {
    if alpha == 1.0 {
        return graph.unary(UnaryOp::Silu, x);
    }
    let scaled = graph.mul(x, alpha)?;
    let gate = graph.unary(UnaryOp::Sigmoid, scaled)?;
    graph.mul(x, gate)
}

/// `x` where it is above the threshold, and zero elsewhere.
fn thresholded_relu(graph: &mut StaticGraph, x: ValueId, threshold: f32) -> Lowered {
    let is_kept = graph.compare(CompareOp::Greater, x, threshold)?;
    graph.select(is_kept, x, 0.0)
}

/// A parameter of an activation, named as the attributes of its own operator are.
#[derive(Clone, Copy)]
pub enum ActivationParameter {
    Alpha,
    Beta,
    Gamma,
}

/// The activation of this name, in upper or lower case.
///
/// Operators pass parameters by name or as a list. So `given` is asked for each one that the activation has, in
/// their order, and `None` means the default.
pub fn by_name(name: &str, mut given: impl FnMut(ActivationParameter) -> Option<f32>) -> Result<Layer> {
    use ActivationParameter::*;

    let mut read = |parameter, default| given(parameter).unwrap_or(default);
    Ok(match name.to_lowercase().as_str() {
        "relu" => UnaryOp::RELU.into(),
        "tanh" => UnaryOp::Tanh.into(),
        "sigmoid" => UnaryOp::Sigmoid.into(),
        "softplus" => UnaryOp::Softplus.into(),
        "hardswish" => UnaryOp::HardSwish.into(),
        "softsign" => as_layer(softsign),
        "affine" => UnaryOp::Linear { scale: read(Alpha, 1.0), offset: read(Beta, 0.0) }.into(),
        "clip" => UnaryOp::Clamp { min: read(Alpha, f32::MIN), max: read(Beta, f32::MAX) }.into(),
        "elu" => UnaryOp::Elu { alpha: read(Alpha, 1.0) }.into(),
        "hardsigmoid" => {
            let alpha = read(Alpha, HARD_SIGMOID_ALPHA);
            UnaryOp::HardSigmoid { alpha, beta: read(Beta, HARD_SIGMOID_BETA) }.into()
        }
        "leakyrelu" => UnaryOp::LeakyRelu { alpha: read(Alpha, LEAKY_RELU_ALPHA) }.into(),
        "celu" => {
            let alpha = read(Alpha, 1.0);
            as_layer(move |graph, x| celu(graph, x, alpha))
        }
        "selu" => {
            let alpha = read(Alpha, SELU_ALPHA);
            let gamma = read(Gamma, SELU_GAMMA);
            as_layer(move |graph, x| selu(graph, x, alpha, gamma))
        }
        "thresholdedrelu" => {
            let threshold = read(Alpha, 1.0);
            as_layer(move |graph, x| thresholded_relu(graph, x, threshold))
        }
        "scaledtanh" => scaled(UnaryOp::Tanh, read(Alpha, 1.0), read(Beta, 1.0)),
        "parametricsoftplus" => scaled(UnaryOp::Softplus, read(Alpha, 1.0), read(Beta, 1.0)),
        _ => return Err(unsupported!("activation {name:?} is not supported").into()),
    })
}

/// `alpha * function(beta * x)`
fn scaled(function: UnaryOp, alpha: f32, beta: f32) -> Layer {
    as_layer(move |graph, x| {
        let x = graph.scale(x, beta)?;
        let y = graph.unary(function, x)?;
        graph.scale(y, alpha)
    })
}

fn as_layer(formula: impl Fn(&mut StaticGraph, ValueId) -> Lowered + Send + Sync + 'static) -> Layer {
    Layer::lowering("Activation", 1, move |graph, inputs| {
        let [x] = graph.required(inputs)?;
        Ok(vec![formula(graph, x)?])
    })
}

/// Applies the activation of a fused operator, if it has one.
pub fn activate(graph: &mut StaticGraph, x: ValueId, activation: Option<&Layer>) -> Lowered {
    match activation {
        Some(activation) => graph.layer(activation.clone(), [x]),
        None => Ok(x),
    }
}
