//! The two products of an [SVDF](super::svdf) with 8-bit activations.
//!
//! They match LiteRT's `EvalIntegerSVDF` bit for bit. Each sums stored integers exactly, and is then scaled by
//! a [`Multiplier`].

use inferrite_core::layer::{Axes, MatMul};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, ElementType, StaticGraph, ValueId, invalid};

use super::fixed_point::{Multiplier, quant_params, store_quantized, stored_as_i64};
use crate::CoreResult;

/// Each filter's response to `x`, with the scale and zero point of the state.
pub fn responses(
    graph: &mut StaticGraph,
    x: ValueId,
    feature_weights: ValueId,
    state_type: &ElementType,
) -> CoreResult<ValueId> {
    let sums = graph.layer_as(MatMul::FULLY_CONNECTED, [x, feature_weights], &DataType::I32.into())?;
    let sum_scale = quant_params(graph, x)?.scale * quant_params(graph, feature_weights)?.scale;
    requantize(graph, sums, sum_scale, state_type)
}

/// The outputs, from `responses` that are `[batch, outputs, terms]` and `time_weights` that are
/// `[outputs, terms]`.
///
/// The bias counts in steps of the product of their two scales, whatever its own scale is.
pub fn sum_over_time(
    graph: &mut StaticGraph,
    responses: ValueId,
    time_weights: ValueId,
    bias: Option<ValueId>,
    output_type: &ElementType,
) -> CoreResult<ValueId> {
    let sum_scale = quant_params(graph, responses)?.scale * quant_params(graph, time_weights)?.scale;
    let responses = minus_zero_point(graph, responses)?;
    let time_weights = minus_zero_point(graph, time_weights)?;
    let terms = graph.mul(responses, time_weights)?;
    let sums = graph.sum_over(terms, Axes::new([2])?)?;
    let bias = bias.map(|bias| stored_as_i64(graph, bias)).transpose()?;
    let sums = graph.add_bias(sums, bias)?;
    // LiteRT's sums have 32 bits, and wrap as this cast does.
    let sums = graph.cast(sums, DataType::I32)?;
    requantize(graph, sums, sum_scale, output_type)
}

/// The stored values of `x` less their zero point, as `i64`.
fn minus_zero_point(graph: &mut StaticGraph, x: ValueId) -> CoreResult<ValueId> {
    let zero_point = quant_params(graph, x)?.zero_point;
    let stored = stored_as_i64(graph, x)?;
    graph.sub(stored, zero_point)
}

/// Sums that count in steps of `sum_scale`, as a quantized type of at most 16 bits.
fn requantize(
    graph: &mut StaticGraph,
    sums: ValueId,
    sum_scale: f32,
    to: &ElementType,
) -> CoreResult<ValueId> {
    let params = QuantParams::at(to, 0).ok_or_else(|| invalid!("{to} has no scale"))?;
    let steps = Multiplier::new(sum_scale / params.scale)?.apply(graph, sums)?;
    store_quantized(graph, steps, to, &(params.min as i16..=params.max as i16))
}
