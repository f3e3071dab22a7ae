//! The fused float operators that ONNX Runtime's optimiser writes into models.
//!
//! Each is taken apart into the layers that it was made from. The runtime and its backends do their own fusing.

use inferrite_core::layer::{Axes, LayerNorm, MatMul, UnaryOp};
use inferrite_core::{Layer, StaticGraph, ValueId, ensure, ensure_supported};

use super::Operator;
use super::activation::{self, ActivationParameter, activate, swish, with_alpha};
use super::conv::ConvAttributes;
use super::matmul::{Gemm, multiply};
use super::normalize::rms_norm;
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

/// The optimiser puts this one in the standard domain.
pub const OPERATORS: &[Operator] = &[("SimplifiedLayerNormalization", rms_norm)];

pub const MICROSOFT_OPERATORS: &[Operator] = &[
    ("BiasAdd", bias_add),
    ("BiasGelu", |node| bias_then(node, UnaryOp::Gelu)),
    ("BiasSplitGelu", bias_split_gelu),
    ("FastGelu", |node| bias_then(node, UnaryOp::GeluTanh)),
    ("FusedConv", fused_conv),
    ("FusedGemm", fused_gemm),
    ("FusedMatMul", fused_matmul),
    ("Gelu", |node| node.layer(1, UnaryOp::Gelu)),
    ("GemmFastGelu", gemm_fast_gelu),
    ("QuickGelu", |node| with_alpha(node, 1.702, swish)),
    ("SkipLayerNormalization", skip_layer_norm),
    ("SkipSimplifiedLayerNormalization", skip_rms_norm),
    ("TransposeMatMul", fused_matmul),
];

/// `x + bias + skip`
fn bias_add(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [x, bias, skip], []| {
        let biased = graph.add(x, bias)?;
        graph.add(biased, skip)
    })
}

/// `function(x + bias)`
fn bias_then(node: &mut OnnxNode, function: UnaryOp) -> Outputs {
    node.lower(move |graph, [x], [bias]| {
        let biased = graph.add_bias(x, bias)?;
        graph.unary(function, biased)
    })
}

/// Of `x + bias`, the first half of the last axis times the GELU of the second.
fn bias_split_gelu(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [x, bias], []| {
        let x = graph.add(x, bias)?;
        let axis = graph.shape(x).axis(-1)?;
        let width = graph.shape(x)[axis];
        ensure!(width.is_multiple_of(2), "the last axis of {} must have an even size", graph.info(x));
        let values = graph.slice(x, axis, 0..width / 2)?;
        let gates = graph.slice(x, axis, width / 2..width)?;
        let gates = graph.unary(UnaryOp::Gelu, gates)?;
        graph.mul(values, gates)
    })
}

/// `gelu(matmul(x, weights) + bias)`, with the approximation by `tanh`.
fn gemm_fast_gelu(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [x, weights], [bias]| {
        let y = multiply(graph, MatMul::default(), x, weights, bias)?;
        graph.unary(UnaryOp::GeluTanh, y)
    })
}

/// The activation of a fused convolution, if it has one. Its parameters are a list.
pub fn read_conv_activation(node: &mut OnnxNode) -> Result<Option<Layer>> {
    let mut parameters = node.attr_or::<Vec<f32>>("activation_params", Vec::new())?.into_iter();
    let Some(name) = node.attr("activation")? else { return Ok(None) };
    activation::by_name(name, |_| parameters.next()).map(Some)
}

/// `activation(conv(x) + residual)`
fn fused_conv(node: &mut OnnxNode) -> Outputs {
    let attributes = ConvAttributes::read(node)?;
    let activation = read_conv_activation(node)?;
    node.lower(move |graph, [x, filter], [bias, residual]| {
        let y = attributes.convolve(graph, x, filter, bias, &graph.dtype(x).into())?;
        let y = graph.add_bias(y, residual)?;
        activate(graph, y, activation.as_ref())
    })
}

/// The activation of a `FusedGemm`, if it has one. Each of its parameters is an attribute.
fn read_gemm_activation(node: &mut OnnxNode) -> Result<Option<Layer>> {
    let alpha = node.attr("activation_alpha")?;
    let beta = node.attr("activation_beta")?;
    let gamma = node.attr("activation_gamma")?;
    let Some(name) = node.attr("activation")? else { return Ok(None) };
    let given = |parameter| match parameter {
        ActivationParameter::Alpha => alpha,
        ActivationParameter::Beta => beta,
        ActivationParameter::Gamma => gamma,
    };
    activation::by_name(name, given).map(Some)
}

/// `activation(gemm(a, b, c))`
fn fused_gemm(node: &mut OnnxNode) -> Outputs {
    let activation = read_gemm_activation(node)?;
    let gemm = Gemm::read(node)?;
    node.lower(move |graph, [a, b], [c]| {
        let y = gemm.apply(graph, a, b, c)?;
        activate(graph, y, activation.as_ref())
    })
}

/// `alpha * (a x b)`, where either operand may be transposed, or have its rows before its batch axes.
fn fused_matmul(node: &mut OnnxNode) -> Outputs {
    let transpose_a = node.attr_or("transA", false)?;
    let transpose_b = node.attr_or("transB", false)?;
    let a_has_rows_first = node.attr_or("transBatchA", false)?;
    let b_has_rows_first = node.attr_or("transBatchB", false)?;
    let alpha = node.attr_or("alpha", 1.0)?;
    node.lower(move |graph, [a, b], []| {
        let mut rows_after_batch = |x| graph.move_axis(x, 0, graph.shape(x).axis(-2)?);
        let a = if a_has_rows_first { rows_after_batch(a)? } else { a };
        let b = if b_has_rows_first { rows_after_batch(b)? } else { b };
        // A vector is its own transpose.
        let layer = MatMul {
            transpose_a: transpose_a && graph.rank(a) > 1,
            transpose_b: transpose_b && graph.rank(b) > 1,
            ..MatMul::default()
        };
        let product = multiply(graph, layer, a, b, None)?;
        graph.scale(product, alpha)
    })
}

/// `layer_norm(x + bias + skip)`. Its fourth output is that sum.
fn skip_layer_norm(node: &mut OnnxNode) -> Outputs {
    let epsilon = read_skip_norm_epsilon(node)?;
    node.lower(move |graph, [x, skip, gamma], [beta, bias]| {
        let sum = add_skip(graph, x, bias, skip)?;
        let axes = Axes::resolve(&[-1], &graph.shape(sum))?;
        let y = graph.layer(LayerNorm { axes, epsilon, center: true }, [Some(sum), Some(gamma), beta])?;
        Ok([y, y, y, sum])
    })
}

/// `rms_norm(x + bias + skip)`. Its fourth output is that sum.
fn skip_rms_norm(node: &mut OnnxNode) -> Outputs {
    let epsilon = read_skip_norm_epsilon(node)?;
    node.lower(move |graph, [x, skip, gamma], [bias]| {
        let sum = add_skip(graph, x, bias, skip)?;
        let axes = Axes::resolve(&[-1], &graph.shape(sum))?;
        let y = graph.layer(LayerNorm { axes, epsilon, center: false }, [sum, gamma])?;
        Ok([y, y, y, sum])
    })
}

/// Also refuses a model that reads the second or third output, so the lowerings can give any value for those.
fn read_skip_norm_epsilon(node: &mut OnnxNode) -> Result<f32> {
    let wants_statistics = node.wants_output(1) || node.wants_output(2);
    ensure_supported!(
        !wants_statistics,
        "the mean and variance, which only training uses, are not supported"
    );
    node.attr_or("epsilon", 1e-12)
}

fn add_skip(graph: &mut StaticGraph, x: ValueId, bias: Option<ValueId>, skip: ValueId) -> Lowered {
    let biased = graph.add_bias(x, bias)?;
    graph.add(biased, skip)
}
