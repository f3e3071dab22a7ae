//! The plain RNN: `hidden = activation(weights * x + recurrent_weights * hidden + bias)`.

use inferrite_core::ValueId;
use inferrite_core::lowering::{Gate, RecurrentInputs, Rnn, Sequence};

use super::{
    AuxiliaryInputs, StateWidths, TimeDirection, activation_layer, bidirectional_outputs, input_sequence,
    input_weights, optional_operand, read_state, write_state,
};
use crate::Result;
use crate::operator::{FileOperator, builtin_options};
use crate::schema::Activation;

/// Where the operands of one direction lie among an operator's inputs.
#[derive(Clone, Copy)]
struct RnnInputs {
    direction: TimeDirection,
    weights: usize,
    recurrent_weights: usize,
    bias: usize,
    hidden: usize,
    auxiliary: Option<AuxiliaryInputs>,
}

impl RnnInputs {
    const UNIDIRECTIONAL: Self = Self {
        direction: TimeDirection::Forward,
        weights: 1,
        recurrent_weights: 2,
        bias: 3,
        hidden: 4,
        auxiliary: None,
    };
    const FORWARD: Self =
        Self { auxiliary: Some(AuxiliaryInputs { sequence: 9, weights: 10 }), ..Self::UNIDIRECTIONAL };
    const BACKWARD: Self = Self {
        direction: TimeDirection::Backward,
        weights: 5,
        recurrent_weights: 6,
        bias: 7,
        hidden: 8,
        auxiliary: Some(AuxiliaryInputs { sequence: 9, weights: 11 }),
    };
}

/// `RNN`, whose input is one step.
pub fn single_step(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let activation = builtin_options!(op, Rnn).activation()?;
    let y = add_rnn(op, descriptor(activation, Sequence::default())?, RnnInputs::UNIDIRECTIONAL)?;
    Ok(op.with_output_types(vec![y]))
}

pub fn unidirectional(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, SequenceRnn);
    let rnn =
        descriptor(options.activation()?, Sequence { time_major: options.time_major()?, reverse: false })?;
    let y = add_rnn(op, rnn, RnnInputs::UNIDIRECTIONAL)?;
    Ok(op.with_output_types(vec![y]))
}

pub fn bidirectional(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, BidirectionalSequenceRnn);
    let rnn =
        descriptor(options.activation()?, Sequence { time_major: options.time_major()?, reverse: false })?;
    let forward = add_rnn(op, rnn.clone(), RnnInputs::FORWARD)?;
    let backward = add_rnn(op, rnn, RnnInputs::BACKWARD)?;
    Ok(bidirectional_outputs(op, forward, backward, options.merge_outputs()?))
}

fn descriptor(activation: Activation, sequence: Sequence) -> Result<Rnn> {
    Ok(Rnn { sequence, activation: activation_layer(activation)?, ..Rnn::default() })
}

/// Adds the layer for one direction, updates its state, and gives its output for every step.
fn add_rnn(op: &mut FileOperator, mut rnn: Rnn, at: RnnInputs) -> Result<ValueId> {
    rnn.sequence.reverse = at.direction == TimeDirection::Backward;
    let gate = Gate {
        weights: input_weights(op, at.weights, at.auxiliary),
        recurrent_weights: optional_operand(op, at.recurrent_weights),
        bias: optional_operand(op, at.bias),
        ..Gate::default()
    };
    let widths = StateWidths::of(op, at.recurrent_weights)?;
    let inputs = RecurrentInputs {
        x: Some(input_sequence(op, at.direction, at.auxiliary)?),
        hidden: Some(read_state(op, at.hidden, widths.hidden)?),
        gates: vec![gate],
        ..RecurrentInputs::default()
    };
    // The layer gives every step's output, and then the last hidden state.
    let outputs = op.builder().node(rnn, inputs);
    write_state(op, at.hidden, outputs[1])?;
    Ok(outputs[0])
}
