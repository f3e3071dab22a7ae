//! ONNX Runtime's `QGemm`: `alpha * a_scale * b_scale * ((a - a_zero) x (b - b_zero) + bias)`.
//!
//! The bias is `i32` and broadcasts to the result, which is `f32` unless the node has a scale for it. Usually one
//! quantized layer does it all. Otherwise the layer gives its `i32` sums, and the rest is done in floats.

use inferrite_core::layer::MatMul;
use inferrite_core::{
    DataType, ElementType, Quantization, Shape, StatedQuantization, StaticGraph, ValueId, ensure,
};

use super::integer::{INTEGER_SUMS, with_zero_points};
use super::linear::round_and_saturate;
use super::params::ImportedParams;
use crate::node::{Lowered, OnnxNode, Outputs};

pub fn qgemm(node: &mut OnnxNode) -> Outputs {
    let alpha: f32 = node.attr_or("alpha", 1.0)?;
    let layer = MatMul {
        transpose_a: node.attr_or("transA", false)?,
        transpose_b: node.attr_or("transB", false)?,
        ..MatMul::default()
    };
    let a_params = ImportedParams::of_input(node, 0)?;
    let b_params = ImportedParams::of_input(node, 3)?;
    let y_params = ImportedParams::of_output(node, 7)?;
    let b_column_axis = if layer.transpose_b { 0 } else { 1 };

    node.lower(move |graph, [a, a_scale, a_zero, b, b_scale, b_zero], [bias, y_scale, y_zero]| {
        ensure!(
            graph.rank(a) == 2 && graph.rank(b) == 2,
            "{} and {} must be matrices",
            graph.info(a),
            graph.info(b)
        );
        for scale in [a_scale].into_iter().chain(y_scale) {
            let info = graph.info(scale);
            ensure!(info.elements() == 1, "only B may have several scales, found {info}");
        }
        let dims = layer.dims(&graph.shape(a), &graph.shape(b))?;
        let bias = SplitBias::new(graph, bias, dims.m, dims.n)?;
        let a_stated = a_params.bind(a_scale, a_zero).along(graph, 0)?;
        let b_stated = b_params.bind(b_scale, b_zero).along(graph, b_column_axis)?;

        if let Some(y_scale) = y_scale
            && bias.after_layer.is_none()
            && let Some(a_quantization) = times_alpha(&a_stated, alpha)
        {
            let y_params = y_params.bind(y_scale, y_zero);
            let y_type = y_params.result_type(graph, graph.dtype(a))?;
            let a = graph.reinterpret(a, &ElementType::quantized(graph.dtype(a), a_quantization))?;
            let b = b_stated.restate(graph, b)?;
            let bias = bias.in_layer.map(|bias| b_stated.restate_bias(graph, bias)).transpose()?;
            let y = graph.layer_as(layer, [Some(a), Some(b), bias], &y_type)?;
            return y_params.detach(graph, y);
        }

        let a = with_zero_points(graph, a, 0, a_stated.zero_points())?;
        let b = with_zero_points(graph, b, b_column_axis, b_stated.zero_points())?;
        let sums = graph.layer_as(layer, [Some(a), Some(b), bias.in_layer], &INTEGER_SUMS)?;
        let sums = graph.add_bias(sums, bias.after_layer)?;
        let sums = graph.cast(sums, DataType::F32)?;
        let a_factor = graph.scale(a_scale, alpha)?;
        let factors = graph.mul(a_factor, b_scale)?;
        let Some(y_scale) = y_scale else { return graph.mul(sums, factors) };

        let multipliers = graph.div(factors, y_scale)?;
        let steps = graph.mul(sums, multipliers)?;
        let output_type = graph.dtype(y_zero.unwrap_or(a));
        let y_zero = y_zero.map(|zero| graph.cast(zero, DataType::F32)).transpose()?;
        round_and_saturate(graph, steps, y_zero, output_type)
    })
}

/// A's quantization with `alpha` as a part of its scale, if that is positive and so makes a quantized type.
fn times_alpha(stated: &StatedQuantization, alpha: f32) -> Option<Quantization> {
    let quantization = stated.as_positive()?;
    let scales: Vec<_> = quantization.scales().iter().map(|scale| alpha * scale).collect();
    Quantization::per_axis(0, &scales, quantization.zero_points()).ok()
}

/// The bias, by where it is added. At most one of the two is present.
#[derive(Default)]
struct SplitBias {
    /// A vector with a number for each column, which is all that the layer can add.
    in_layer: Option<ValueId>,
    /// A bias that differs between rows.
    after_layer: Option<ValueId>,
}

impl SplitBias {
    fn new(graph: &mut StaticGraph, bias: Option<ValueId>, rows: usize, columns: usize) -> Lowered<Self> {
        let Some(bias) = bias else { return Ok(Self::default()) };
        let result = Shape::new(&[rows, columns])?;
        let fits = graph.dtype(bias) == DataType::I32 && graph.shape(bias).broadcasts_to(&result);
        ensure!(fits, "the bias {} must be i32 and broadcast to {result}", graph.info(bias));
        if graph.rank(bias) == 2 && graph.shape(bias)[0] != 1 {
            return Ok(Self { in_layer: None, after_layer: Some(bias) });
        }
        let row = graph.broadcast(bias, &[1, columns])?;
        Ok(Self { in_layer: Some(graph.reshape(row, &[columns])?), after_layer: None })
    }
}
