//! Recurrent operators: LSTM, RNN and SVDF. This file has what they share.
//!
//! Their states are inputs that are marked as variable tensors, which LiteRT overwrites in place. Here a layer
//! takes each state and gives a new one, and [`write_state`] makes that the tensor's value from then on.
//!
//! Most forms compute in floats, with core's lowerings, and quantize a quantized state again after each step. The
//! [integer LSTM](integer_lstm) and the [integer SVDF](integer_svdf) instead repeat LiteRT's [fixed-point
//! arithmetic](fixed_point) bit for bit, since a recurrence spreads each rounding error over all later steps.

mod fixed_point;
mod integer_lstm;
mod integer_svdf;
mod lstm;
mod rnn;
mod svdf;
mod tables;

use inferrite_core::layer::UnaryOp;
use inferrite_core::{Layer, ValueId, ensure};

use super::product::mislabelled_signed_type;
use super::{OperatorDef, def};
use crate::Result;
use crate::operator::{FileOperator, VariableUpdate, activation_function, lowering_of};
use crate::schema::Activation;
use crate::tensor::signed_dims;

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("BIDIRECTIONAL_SEQUENCE_LSTM", 1..=48, lstm::bidirectional),
    def("BIDIRECTIONAL_SEQUENCE_RNN", 9..=12, rnn::bidirectional),
    def("LSTM", 1..=24, lstm::single_step),
    def("RNN", 5..=5, rnn::single_step),
    def("SVDF", 3..=5, svdf::svdf),
    def("UNIDIRECTIONAL_SEQUENCE_LSTM", 1..=24, lstm::unidirectional),
    def("UNIDIRECTIONAL_SEQUENCE_RNN", 5..=5, rnn::unidirectional),
];

/// The position of the sequence among the inputs of every recurrent operator.
const SEQUENCE: usize = 0;

/// Which way a layer goes through its sequence.
#[derive(Clone, Copy, PartialEq)]
enum TimeDirection {
    Forward,
    Backward,
}

/// The positions of a bidirectional operator's optional second sequence, and of one gate's weights for it.
///
/// If both are there, the gate reads both sequences. If only the sequence is, the backward direction reads it
/// in place of the first. Either way, that is how one bidirectional layer takes the two outputs of another.
#[derive(Clone, Copy)]
struct AuxiliaryInputs {
    sequence: usize,
    weights: usize,
}

/// The activation as a layer, which for `NONE` is the identity.
fn activation_layer(activation: Activation) -> Result<Layer> {
    Ok(activation_function(activation)?.unwrap_or(UnaryOp::Linear { scale: 1.0, offset: 0.0 }).into())
}

/// An optional input, for which an empty tensor counts as absent. Mislabelled weights get their true type.
fn optional_operand(op: &mut FileOperator, index: usize) -> Option<ValueId> {
    let input = op.optional_input(index)?;
    if input.tensor.info.elements() == 0 {
        return None;
    }
    Some(match mislabelled_signed_type(input.tensor.info.element()) {
        Some(signed) => op.builder().layer(Layer::Reinterpret(signed), [input.value]),
        None => input.value,
    })
}

/// What one direction of a layer reads: the first sequence, the auxiliary one, or both joined.
fn input_sequence(
    op: &mut FileOperator,
    direction: TimeDirection,
    auxiliary: Option<AuxiliaryInputs>,
) -> Result<ValueId> {
    let x = op.input(SEQUENCE)?.value;
    let Some(auxiliary) = auxiliary else { return Ok(x) };
    Ok(match (optional_operand(op, auxiliary.sequence), optional_operand(op, auxiliary.weights)) {
        (Some(second), Some(_weights)) => concat_last_axis(op, x, second),
        (Some(second), None) if direction == TimeDirection::Backward => second,
        _ => x,
    })
}

/// A gate's weights for the [`input_sequence`]: those at `index`, joined with any for the auxiliary sequence.
fn input_weights(op: &mut FileOperator, index: usize, auxiliary: Option<AuxiliaryInputs>) -> Option<ValueId> {
    let weights = optional_operand(op, index)?;
    Some(match auxiliary.and_then(|auxiliary| optional_operand(op, auxiliary.weights)) {
        Some(auxiliary_weights) => concat_last_axis(op, weights, auxiliary_weights),
        None => weights,
    })
}

/// Joins two tensors along their last axis. Quantized ones become floats, since their scales may differ.
fn concat_last_axis(op: &mut FileOperator, first: ValueId, second: ValueId) -> ValueId {
    let concat = lowering_of("Concat", |graph, [first, second]| {
        let parts = [graph.dequantize(first)?, graph.dequantize(second)?];
        graph.concat(&parts, graph.shape(first).axis(-1)?)
    });
    op.builder().layer(concat, [first, second])
}

/// How many elements a layer's states have for each sequence of the batch.
struct StateWidths {
    hidden: usize,
    /// That of an LSTM's cell state, which differs if it has a projection.
    cell: usize,
}

impl StateWidths {
    /// Reads them from a gate's recurrent weights, which are `[cell, hidden]`.
    fn of(op: &FileOperator, recurrent_weights: usize) -> Result<Self> {
        let weights = &op.input(recurrent_weights)?.tensor.info;
        ensure!(weights.rank() == 2, "recurrent weights {weights} are not a matrix");
        Ok(Self { cell: weights.shape()[0], hidden: weights.shape()[1] })
    }
}

/// A state as `[batch, width]`. A file may declare it as a vector.
fn read_state(op: &mut FileOperator, index: usize, width: usize) -> Result<ValueId> {
    let state = op.input(index)?.value;
    Ok(op.builder().layer(Layer::Reshape(vec![-1, width as i64]), [state]))
}

/// Overwrites the state that is input `index`, in its declared type and shape, if it is a variable tensor.
fn write_state(op: &mut FileOperator, index: usize, value: ValueId) -> Result<()> {
    let tensor = op.input(index)?.tensor;
    if tensor.raw.is_variable()? {
        let reshape = Layer::Reshape(signed_dims(tensor.info.shape()));
        let value = op.builder().layer_as(reshape, [value], tensor.element());
        op.variable_updates.push(VariableUpdate { input: index, value });
    }
    Ok(())
}

/// The outputs of a bidirectional operator: one for each direction, or with `merge_outputs` the two joined.
fn bidirectional_outputs(
    op: &mut FileOperator,
    forward: ValueId,
    backward: ValueId,
    merge_outputs: bool,
) -> Vec<ValueId> {
    let values =
        if merge_outputs { vec![concat_last_axis(op, forward, backward)] } else { vec![forward, backward] };
    op.with_output_types(values)
}
