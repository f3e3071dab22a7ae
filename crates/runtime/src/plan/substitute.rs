//! Other ways of computing a layer, for a backend that declines it.
//!
//! | The layer | Its substitute |
//! |---|---|
//! | Has `f16`, `bf16` or quantized operands | Conversions to `f32`, the layer in `f32`, and conversions back |
//! | Is a composite in floats, such as `LayerNorm` or GELU | The simpler layers that define it |

mod rotary;

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use inferrite_core::layer::{BinaryOp, Family, LayerNorm, Reduce, ReduceOp, UnaryOp};
use inferrite_core::{DataType, ElementType, Layer, Node, Result, StaticGraph, TensorInfo, ValueId};

/// The coefficient of `x³` in the definition of [`UnaryOp::GeluTanh`].
const GELU_CUBIC: f32 = 0.044715;

/// Nodes that write the same outputs as `node`, if it has a substitute.
///
/// They are built in `graph`, which must have no nodes, and is left without any.
pub(super) fn substitute(graph: &mut StaticGraph, node: &Node) -> Option<Vec<Node>> {
    graph.origins.clone_from(&node.origins);
    let mut operands = node.inputs.iter().flatten().chain(&node.outputs);
    let built = if operands.any(|&value| is_narrower_than_f32(graph.info(value))) {
        compute_in_f32(graph, node)
    } else {
        decompose(graph, node).map(|result| result.map(|result| vec![result]))
    };
    let nodes = std::mem::take(&mut graph.nodes);
    // A substitute that cannot be built is no substitute, and the backend's own reason stands.
    let Ok(Some(results)) = built else { return None };
    redirect_outputs(graph, nodes, &results, &node.outputs)
}

/// Makes `nodes` write `outputs` in the place of `results`, if they do write those and the types and shapes agree.
fn redirect_outputs(
    graph: &StaticGraph,
    mut nodes: Vec<Node>,
    results: &[ValueId],
    outputs: &[ValueId],
) -> Option<Vec<Node>> {
    for (&result, &output) in results.iter().zip(outputs) {
        let is_written = nodes.iter().any(|node| node.outputs.contains(&result));
        if !is_written || graph.info(result) != graph.info(output) {
            return None;
        }
        for node in &mut nodes {
            let operands = node.inputs.iter_mut().flatten().chain(&mut node.outputs);
            operands.filter(|operand| **operand == result).for_each(|operand| *operand = output);
        }
    }
    Some(nodes)
}

/// Whether a tensor holds real numbers in 16 bits or fewer, as floats or quantized. `f32` can hold each of those.
fn is_narrower_than_f32(info: &TensorInfo) -> bool {
    info.is_real() && info.dtype().size() <= 2
}

/// Adds the layer on `f32` operands, and gives its results converted to the types of the node's outputs.
fn compute_in_f32(graph: &mut StaticGraph, node: &Node) -> Result<Option<Vec<ValueId>>> {
    let layer = &node.layer;
    let has_quantized_input = node.inputs.iter().flatten().any(|&input| graph.info(input).is_quantized());
    // Quantized products must be exact, and a custom layer decides for itself what its types mean.
    if (layer.is_product() && has_quantized_input) || layer.family() == Family::Custom {
        return Ok(None);
    }

    let mut inputs = node.inputs.clone();
    for input in inputs.iter_mut().flatten() {
        if layer.is_conversion() || is_narrower_than_f32(graph.info(*input)) {
            *input = convert_to_f32(graph, *input)?;
        }
    }
    // A conversion needs no layer in the middle: it becomes one to `f32` and one from it.
    let results = if layer.is_conversion() {
        inputs.into_iter().flatten().collect()
    } else {
        graph.node(layer.clone(), inputs, &[])?
    };

    let mut converted = Vec::new();
    for (result, &output) in results.into_iter().zip(&node.outputs) {
        let element = graph.info(output).element().clone();
        converted.push(graph.convert(result, &element)?);
    }
    Ok(Some(converted))
}

fn convert_to_f32(graph: &mut StaticGraph, value: ValueId) -> Result<ValueId> {
    let converted = graph.convert(value, &ElementType::from(DataType::F32))?;
    // The graph leaves a `Dequantize` of a constant unfolded for the sake of the rewrites, which are over by now.
    if graph.known(value).is_some()
        && let Some(dequantize) = graph.nodes.pop_if(|last| last.outputs == [converted])
        && let Some(folded) = graph.folded(&dequantize)?
    {
        return Ok(folded[0]);
    }
    Ok(converted)
}

/// Adds the parts of a composite layer on floats, and gives its result. Other layers give `None`.
fn decompose(graph: &mut StaticGraph, node: &Node) -> Result<Option<ValueId>> {
    let [x] = graph.required(&node.inputs)?;
    if !graph.info(x).dtype().is_float() {
        return Ok(None);
    }
    match node.layer {
        Layer::Unary(op) => decompose_unary(graph, op, x),
        Layer::Binary(BinaryOp::SquaredDifference) => {
            let difference = graph.layer(BinaryOp::Sub, node.inputs.clone())?;
            graph.layer(UnaryOp::Square, [difference]).map(Some)
        }
        Layer::LayerNorm(norm) => decompose_layer_norm(graph, norm, x, &node.inputs[1..]).map(Some),
        Layer::Attention(attention) => Ok(Some(attention.stages(graph, &node.inputs)?.result)),
        Layer::Rotary(rotary) => rotary::decompose(graph, rotary, &node.inputs).map(Some),
        _ => Ok(None),
    }
}

fn decompose_unary(graph: &mut StaticGraph, op: UnaryOp, x: ValueId) -> Result<Option<ValueId>> {
    use UnaryOp::*;

    // `x * gate(from)`, where the gate is a chain of functions.
    let gated = |graph: &mut StaticGraph, from: ValueId, gate: &[UnaryOp]| {
        let gate = apply_chain(graph, from, gate)?;
        graph.layer(BinaryOp::Mul, [x, gate])
    };
    let linear = |scale, offset| Linear { scale, offset };
    let result = match op {
        Silu => gated(graph, x, &[Sigmoid])?,
        HardSwish => gated(graph, x, &[HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 }])?,
        // x * (erf(x / √2) + 1) / 2
        Gelu => gated(graph, x, &[linear(FRAC_1_SQRT_2, 0.0), Erf, linear(0.5, 0.5)])?,
        // x * sigmoid(slope * (x + GELU_CUBIC * x³))
        GeluTanh => {
            let slope = 2.0 * FRAC_2_PI.sqrt();
            let cubic = gated(graph, x, &[Square, linear(GELU_CUBIC * slope, slope)])?;
            gated(graph, cubic, &[Sigmoid])?
        }
        HardSigmoid { alpha, beta } => {
            apply_chain(graph, x, &[linear(alpha, beta), Clamp { min: 0.0, max: 1.0 }])?
        }
        Rsqrt => apply_chain(graph, x, &[Sqrt, Reciprocal])?,
        Square => graph.layer(BinaryOp::Mul, [x, x])?,
        LeakyRelu { alpha } => with_scalar(graph, BinaryOp::Prelu, x, alpha)?,
        Linear { scale, offset } => {
            let scaled = with_scalar(graph, BinaryOp::Mul, x, scale)?;
            with_scalar(graph, BinaryOp::Add, scaled, offset)?
        }
        _ => return Ok(None),
    };
    Ok(Some(result))
}

/// Applies functions to `x`, one after the other.
fn apply_chain(graph: &mut StaticGraph, x: ValueId, ops: &[UnaryOp]) -> Result<ValueId> {
    ops.iter().try_fold(x, |x, &op| graph.layer(op, [x]))
}

/// Adds `op(x, scalar)`, with the scalar in the type of `x`.
fn with_scalar(graph: &mut StaticGraph, op: BinaryOp, x: ValueId, scalar: f32) -> Result<ValueId> {
    let scalar = graph.scalar(graph.info(x).dtype(), scalar.into())?;
    graph.layer(op, [x, scalar])
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`. An RMS norm does not subtract the mean.
fn decompose_layer_norm(
    graph: &mut StaticGraph,
    norm: LayerNorm,
    mut x: ValueId,
    scale_and_bias: &[Option<ValueId>],
) -> Result<ValueId> {
    let mean = Reduce { op: ReduceOp::Mean, axes: norm.axes, keep_dims: true };
    if norm.center {
        let center = graph.layer(mean, [x])?;
        x = graph.layer(BinaryOp::Sub, [x, center])?;
    }
    let squares = graph.layer(UnaryOp::Square, [x])?;
    let variance = graph.layer(mean, [squares])?;
    let padded_variance = with_scalar(graph, BinaryOp::Add, variance, norm.epsilon)?;
    let deviation = graph.layer(UnaryOp::Sqrt, [padded_variance])?;
    x = graph.layer(BinaryOp::Div, [x, deviation])?;
    for (op, operand) in [BinaryOp::Mul, BinaryOp::Add].into_iter().zip(scale_and_bias) {
        if let Some(operand) = *operand {
            x = graph.layer(op, [x, operand])?;
        }
    }
    Ok(x)
}
