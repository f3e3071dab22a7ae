//! Other ways of computing a layer, for a backend that declines it.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use inferrite_core::layer::{
    Attention, BinaryOp, CompareOp, LayerNorm, MatMul, Reduce, ReduceOp, Softmax, UnaryOp,
};
use inferrite_core::{DataType, ElementType, Layer, Node, Result, StaticGraph, TensorInfo, ValueId};

/// Nodes that write the same outputs as `node`: the layer in `f32` if it is narrower, or else its parts.
///
/// The graph must have no nodes, and is left without any.
pub(super) fn substitute(graph: &mut StaticGraph, node: &Node) -> Option<Vec<Node>> {
    graph.origins.clone_from(&node.origins);
    let mut operands = node.inputs.iter().flatten().chain(&node.outputs);
    let results = if operands.any(|&value| is_narrow(graph.info(value))) {
        widen(graph, node)
    } else {
        decompose(graph, node).map(|result| result.map(|result| vec![result]))
    };
    // A substitute that cannot be built is no substitute, and the backend's own reason stands.
    let results = results.ok().flatten();
    let nodes = std::mem::take(&mut graph.nodes);
    with_outputs(graph, nodes, &results?, &node.outputs)
}

/// Makes `nodes` write `outputs` where they wrote `results`.
fn with_outputs(
    graph: &StaticGraph,
    mut nodes: Vec<Node>,
    results: &[ValueId],
    outputs: &[ValueId],
) -> Option<Vec<Node>> {
    for (&result, &output) in results.iter().zip(outputs) {
        let written = nodes.iter().any(|node| node.outputs.contains(&result));
        if !written || graph.info(result) != graph.info(output) {
            return None;
        }
        let values = nodes.iter_mut().flat_map(|n| n.inputs.iter_mut().flatten().chain(&mut n.outputs));
        values.filter(|value| **value == result).for_each(|value| *value = output);
    }
    Some(nodes)
}

/// Whether `f32` holds each of a tensor's values, and is not its type.
fn is_narrow(info: &TensorInfo) -> bool {
    info.is_real() && info.dtype().size() <= 2
}

fn widen(graph: &mut StaticGraph, node: &Node) -> Result<Option<Vec<ValueId>>> {
    let quantized = node.inputs.iter().flatten().any(|&input| graph.info(input).is_quantized());
    let layer = match &node.layer {
        // Quantized products must be exact, and a custom layer decides for itself what its types mean.
        Layer::Conv(_) | Layer::TransposeConv(_) | Layer::MatMul(_) if quantized => return Ok(None),
        Layer::Custom(_) => return Ok(None),
        Layer::Cast(_) | Layer::Quantize(_) | Layer::Dequantize(_) => None,
        layer => Some(layer.clone()),
    };
    let wide = ElementType::from(DataType::F32);
    let mut inputs = node.inputs.clone();
    for input in inputs.iter_mut().flatten() {
        if layer.is_none() || is_narrow(graph.info(*input)) {
            let constant = graph.known(*input).is_some();
            *input = graph.convert(*input, &wide)?;
            if let Some(dequantize) = graph.nodes.pop_if(|last| constant && last.outputs == [*input]) {
                *input = graph.folded(&dequantize)?.map_or(*input, |folded| folded[0]);
            }
        }
    }
    let results = match layer {
        Some(layer) => graph.node(layer, inputs, &[])?,
        None => inputs.into_iter().flatten().collect(),
    };
    let restore = |(result, &output): (ValueId, &ValueId)| {
        let element = graph.info(output).element().clone();
        graph.convert(result, &element)
    };
    results.into_iter().zip(&node.outputs).map(restore).collect::<Result<_>>().map(Some)
}

fn decompose(graph: &mut StaticGraph, node: &Node) -> Result<Option<ValueId>> {
    let [x] = graph.required(&node.inputs)?;
    if !graph.info(x).dtype().is_float() {
        return Ok(None);
    }
    Ok(Some(match node.layer {
        Layer::Unary(op) => return unary(graph, op, x),
        Layer::Binary(BinaryOp::SquaredDifference) => {
            let difference = graph.layer(BinaryOp::Sub, node.inputs.clone())?;
            graph.layer(UnaryOp::Square, [difference])?
        }
        Layer::LayerNorm(norm) => layer_norm(graph, norm, x, &node.inputs[1..])?,
        Layer::Attention(attend) => attention(graph, attend, &node.inputs)?,
        _ => return Ok(None),
    }))
}

fn unary(graph: &mut StaticGraph, op: UnaryOp, x: ValueId) -> Result<Option<ValueId>> {
    use UnaryOp::*;

    let linear = |scale, offset| Linear { scale, offset };
    let chain =
        |graph: &mut StaticGraph, x, ops: &[UnaryOp]| ops.iter().try_fold(x, |x, &op| graph.layer(op, [x]));
    let gated = |graph: &mut StaticGraph, from, ops: &[UnaryOp]| {
        let gate = chain(graph, from, ops)?;
        graph.layer(BinaryOp::Mul, [x, gate])
    };
    Ok(Some(match op {
        Silu => gated(graph, x, &[Sigmoid])?,
        HardSwish => gated(graph, x, &[HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 }])?,
        Gelu => gated(graph, x, &[linear(FRAC_1_SQRT_2, 0.0), Erf, linear(0.5, 0.5)])?,
        GeluTanh => {
            let slope = 2.0 * FRAC_2_PI.sqrt();
            let cubic = gated(graph, x, &[Square, linear(0.044715 * slope, slope)])?;
            gated(graph, cubic, &[Sigmoid])?
        }
        HardSigmoid { alpha, beta } => chain(graph, x, &[linear(alpha, beta), Clamp { min: 0.0, max: 1.0 }])?,
        Rsqrt => chain(graph, x, &[Sqrt, Reciprocal])?,
        Square => gated(graph, x, &[])?,
        LeakyRelu { alpha } => with_scalar(graph, BinaryOp::Prelu, x, alpha)?,
        Linear { scale, offset } => {
            let scaled = with_scalar(graph, BinaryOp::Mul, x, scale)?;
            with_scalar(graph, BinaryOp::Add, scaled, offset)?
        }
        _ => return Ok(None),
    }))
}

fn with_scalar(graph: &mut StaticGraph, op: BinaryOp, x: ValueId, scalar: f32) -> Result<ValueId> {
    let scalar = graph.scalar(graph.info(x).dtype(), scalar.into())?;
    graph.layer(op, [x, scalar])
}

fn layer_norm(
    graph: &mut StaticGraph,
    norm: LayerNorm,
    mut x: ValueId,
    factors: &[Option<ValueId>],
) -> Result<ValueId> {
    let mean = Reduce { op: ReduceOp::Mean, axes: norm.axes, keep_dims: true };
    if norm.center {
        let center = graph.layer(mean, [x])?;
        x = graph.layer(BinaryOp::Sub, [x, center])?;
    }
    let squares = graph.layer(UnaryOp::Square, [x])?;
    let variance = graph.layer(mean, [squares])?;
    let padded = with_scalar(graph, BinaryOp::Add, variance, norm.epsilon)?;
    let deviation = graph.layer(UnaryOp::Sqrt, [padded])?;
    x = graph.layer(BinaryOp::Div, [x, deviation])?;
    for (op, factor) in [BinaryOp::Mul, BinaryOp::Add].into_iter().zip(factors) {
        if let Some(factor) = *factor {
            x = graph.layer(op, [x, factor])?;
        }
    }
    Ok(x)
}

fn attention(graph: &mut StaticGraph, attend: Attention, inputs: &[Option<ValueId>]) -> Result<ValueId> {
    const SWAP_HEADS: [usize; 4] = [0, 2, 1, 3];

    let [query, key, value] = graph.required(inputs)?;
    let query = graph.transpose(query, &SWAP_HEADS)?;
    let key = graph.transpose(key, &[0, 2, 3, 1])?;
    let value = graph.transpose(value, &SWAP_HEADS)?;
    let products = graph.layer(MatMul::default(), [query, key])?;
    let mut scores = with_scalar(graph, BinaryOp::Mul, products, attend.scale)?;
    let optional = |index: usize| inputs.get(index).copied().flatten();
    if let Some(hidden) = optional(Attention::HIDDEN) {
        let zero = graph.scalar(graph.info(scores).dtype(), 0.0)?;
        scores = graph.layer(Layer::Select, [hidden, zero, scores])?;
    }
    if let Some(mask) = optional(Attention::MASK) {
        scores = graph.layer(BinaryOp::Add, [scores, mask])?;
    }
    let mut weights = graph.layer(Softmax::along(3), [scores])?;
    if let Some(replacement) = optional(Attention::NAN_WEIGHT) {
        let replacement = graph.reshape(replacement, &[])?;
        let is_nan = graph.layer(CompareOp::NotEqual, [weights, weights])?;
        weights = graph.layer(Layer::Select, [is_nan, replacement, weights])?;
    }
    let mixed = graph.layer(MatMul::default(), [weights, value])?;
    graph.transpose(mixed, &SWAP_HEADS)
}
