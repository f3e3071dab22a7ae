//! SVDF, the layer of streaming keyword detectors: a convolution over time whose filters are factored in two.
//!
//! One run is one step. Each filter multiplies the input by its feature weights, which gives one number, its
//! response. The state holds each filter's last `memory` responses, and an output is their sum under the time
//! weights, over `rank` neighbouring filters:
//!
//! ```text
//! newest = x * feature_weights                              [batch, filters]
//! state  = state without its oldest column, then newest     [batch, filters, memory]
//! y      = sum(state * time_weights) + bias                 [batch, filters / rank]
//! ```

use inferrite_core::layer::{Axes, MatMul};
use inferrite_core::lowering::non_negative;
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, ElementType, Layer, StaticGraph, ValueId, ensure, invalid};

use super::{SEQUENCE, integer_svdf, optional_operand, write_state};
use crate::operator::{FileOperator, builtin_options};
use crate::schema::Activation;
use crate::tensor::FileTensor;
use crate::{CoreResult, Result};

// The positions of the operator's other inputs.
const FEATURE_WEIGHTS: usize = 1;
const TIME_WEIGHTS: usize = 2;
const BIAS: usize = 3;
const STATE: usize = 4;

pub fn svdf(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, Svdf);
    let rank = non_negative(options.rank()?, "the rank")?;
    let is_integer = has_integer_types(op);
    let svdf = Svdf { rank, is_integer, output_type: op.output_type()? };
    let inputs = [
        Some(op.input(SEQUENCE)?.value),
        optional_operand(op, FEATURE_WEIGHTS),
        optional_operand(op, TIME_WEIGHTS),
        Some(op.input(STATE)?.value),
        optional_operand(op, BIAS),
    ];
    let layer = Layer::lowering("SVDF", 2, move |graph, inputs| svdf.lower(graph, inputs));
    let outputs = op.builder().node(layer, inputs);
    write_state(op, STATE, outputs[1])?;

    let activation = match options.activation()? {
        // LiteRT requires the integer form to be marked RELU, and yet applies no activation to it.
        Activation::Relu if is_integer => Activation::None,
        other => other,
    };
    let y = op.activate(vec![outputs[0]], activation)?;
    Ok(op.with_output_types(y))
}

/// Whether the operator is LiteRT's integer SVDF, in which each of these tensors has one scale and zero point.
fn has_integer_types(op: &FileOperator) -> bool {
    use DataType::{I8, I16, U8, U16};

    let is_quantized_as = |tensor: &FileTensor, dtypes: &[DataType]| {
        QuantParams::of(&tensor.info).is_some() && dtypes.contains(&tensor.info.dtype())
    };
    let input_is = |index: usize, dtypes: &[DataType]| {
        op.optional_input(index).is_some_and(|input| is_quantized_as(&input.tensor, dtypes))
    };
    input_is(SEQUENCE, &[I8, U8])
        && input_is(FEATURE_WEIGHTS, &[I8, U8])
        && input_is(TIME_WEIGHTS, &[I8, U8, I16, U16])
        && input_is(STATE, &[I8, I16])
        && op.outputs.first().is_some_and(|output| is_quantized_as(output, &[I8]))
}

/// What the lowering of one step needs to know of the operator.
struct Svdf {
    /// How many filters add up to one output.
    rank: usize,
    /// Whether it computes in fixed point, and not in floats.
    is_integer: bool,
    output_type: ElementType,
}

impl Svdf {
    /// Gives the output, and the new state.
    fn lower(&self, graph: &mut StaticGraph, inputs: &[Option<ValueId>]) -> CoreResult<Vec<ValueId>> {
        let ([x, feature_weights, time_weights, state], [bias]) = graph.unpack_inputs(inputs)?;
        let rank = self.rank;
        let time_shape = graph.shape(time_weights);
        let (&[batch, _], &[filters, memory @ (1..)]) = (&*graph.shape(x), &*time_shape) else {
            return Err(invalid!("input {} and time weights {time_shape} must be matrices", graph.info(x)));
        };
        ensure!(rank > 0 && filters.is_multiple_of(rank), "rank {rank} does not divide {filters} filters");

        let state_type = graph.element_type(state);
        let newest = if self.is_integer {
            integer_svdf::responses(graph, x, feature_weights, &state_type)?
        } else {
            let factors = [graph.dequantize(x)?, graph.dequantize(feature_weights)?];
            graph.layer_as(MatMul::FULLY_CONNECTED, factors, &state_type)?
        };
        let newest = graph.reshape(newest, &[batch, filters, 1])?;
        let state = graph.reshape(state, &[batch, filters, memory])?;
        let older = graph.slice(state, 2, 1..memory)?;
        let state = graph.concat(&[older, newest], 2)?;

        // In this shape, the terms of each output lie along the last axis.
        let terms_shape = [batch, filters / rank, rank * memory];
        let y = if self.is_integer {
            let responses = graph.reshape(state, &terms_shape)?;
            let time_weights = graph.reshape(time_weights, &terms_shape[1..])?;
            integer_svdf::sum_over_time(graph, responses, time_weights, bias, &self.output_type)?
        } else {
            let responses = graph.dequantize(state)?;
            let time_weights = graph.dequantize(time_weights)?;
            let terms = graph.mul(responses, time_weights)?;
            let terms = graph.reshape(terms, &terms_shape)?;
            let sums = graph.sum_over(terms, Axes::new([2])?)?;
            let bias = bias.map(|bias| graph.dequantize(bias)).transpose()?;
            graph.add_bias(sums, bias)?
        };
        Ok(vec![y, state])
    }
}
