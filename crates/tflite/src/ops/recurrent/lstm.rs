//! The three LSTM operators: where their inputs lie, and whether they run in floats or in integers.

use inferrite_core::lowering::{Gate, Lstm, RecurrentInputs, Sequence};
use inferrite_core::{DataType, ElementType, ValueId, ensure_supported};

use super::integer_lstm::{IntegerForm, cell_integer_bits};
use super::{
    AuxiliaryInputs, SEQUENCE, StateWidths, TimeDirection, activation_layer, bidirectional_outputs,
    input_sequence, input_weights, optional_operand, read_state, write_state,
};
use crate::Result;
use crate::operator::{FileOperator, builtin_options};
use crate::schema::Activation;
use crate::tensor::FileTensor;

/// What LiteRT adds to the variance in layer normalisation.
const NORM_EPSILON: f32 = 1e-8;

/// The number of intermediate tensors that marks the integer LSTM with 16-bit gates. They hold no data, and only
/// carry scales: those of the four gates, and then that of a step's result before any projection.
const INTEGER_INTERMEDIATES: usize = 5;

/// The gates, in the order in which operators and core's [`Lstm`] list them.
#[derive(Clone, Copy, PartialEq)]
pub enum LstmGate {
    /// It has no weights if it is coupled to the forget gate ("CIFG"), and is then one minus that.
    Input,
    Forget,
    /// The candidate for the new cell state.
    Cell,
    Output,
}

impl LstmGate {
    pub const ALL: [Self; 4] = [Self::Input, Self::Forget, Self::Cell, Self::Output];
}

/// Where the operands of one direction lie among an operator's inputs. A method gives each position.
///
/// Its parameters are 17 inputs in a row:
///
/// ```text
/// 4 input weights │ 4 recurrent weights │ 3 peepholes │ 4 biases │ projection │ projection's bias
/// ```
#[derive(Clone, Copy)]
pub struct LstmInputs {
    direction: TimeDirection,
    first_parameter: usize,
    /// The hidden state, which the cell state follows.
    first_state: usize,
    /// The first of four scales for layer normalisation, which the bidirectional operator lacks.
    first_norm_scale: Option<usize>,
    /// The auxiliary sequence, and the first of four weights for it.
    auxiliary: Option<AuxiliaryInputs>,
}

impl LstmInputs {
    pub const UNIDIRECTIONAL: Self = Self {
        direction: TimeDirection::Forward,
        first_parameter: 1,
        first_state: 18,
        first_norm_scale: Some(20),
        auxiliary: None,
    };
    const FORWARD: Self = Self {
        direction: TimeDirection::Forward,
        first_parameter: 1,
        first_state: 35,
        first_norm_scale: None,
        auxiliary: Some(AuxiliaryInputs { sequence: 39, weights: 40 }),
    };
    const BACKWARD: Self = Self {
        direction: TimeDirection::Backward,
        first_parameter: 18,
        first_state: 37,
        first_norm_scale: None,
        auxiliary: Some(AuxiliaryInputs { sequence: 39, weights: 44 }),
    };

    pub fn weights(self, gate: LstmGate) -> usize {
        self.first_parameter + gate as usize
    }

    pub fn recurrent_weights(self, gate: LstmGate) -> usize {
        self.first_parameter + 4 + gate as usize
    }

    pub fn peephole(self, gate: LstmGate) -> Option<usize> {
        match gate {
            LstmGate::Input => Some(self.first_parameter + 8),
            LstmGate::Forget => Some(self.first_parameter + 9),
            LstmGate::Cell => None,
            LstmGate::Output => Some(self.first_parameter + 10),
        }
    }

    pub fn bias(self, gate: LstmGate) -> usize {
        self.first_parameter + 11 + gate as usize
    }

    pub fn projection(self) -> usize {
        self.first_parameter + 15
    }

    pub fn projection_bias(self) -> usize {
        self.first_parameter + 16
    }

    pub fn hidden(self) -> usize {
        self.first_state
    }

    pub fn cell(self) -> usize {
        self.first_state + 1
    }

    fn norm_scale(self, gate: LstmGate) -> Option<usize> {
        Some(self.first_norm_scale? + gate as usize)
    }

    fn auxiliary(self, gate: LstmGate) -> Option<AuxiliaryInputs> {
        let AuxiliaryInputs { sequence, weights } = self.auxiliary?;
        Some(AuxiliaryInputs { sequence, weights: weights + gate as usize })
    }
}

/// What the options of all three operators have.
struct LstmOptions {
    activation: Activation,
    /// A clip that is not positive means none.
    cell_clip: f32,
    projection_clip: f32,
    time_major: bool,
}

impl LstmOptions {
    fn descriptor(&self) -> Result<Lstm> {
        let clip = |bound: f32| (bound > 0.0).then_some(bound);
        Ok(Lstm {
            sequence: Sequence { time_major: self.time_major, reverse: false },
            cell_activation: activation_layer(self.activation)?,
            output_activation: activation_layer(self.activation)?,
            cell_clip: clip(self.cell_clip),
            projection_clip: clip(self.projection_clip),
            norm_epsilon: NORM_EPSILON,
            ..Lstm::default()
        })
    }
}

/// `LSTM`, whose input is one step.
pub fn single_step(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    /// The value of the option `kernel` for the usual form. The other, "basic" form has different inputs.
    const FULL_KERNEL: i8 = 0;

    let options = builtin_options!(op, Lstm);
    ensure_supported!(options.kernel()? == FULL_KERNEL, "the basic LSTM kernel is not supported");
    let options = LstmOptions {
        activation: options.activation()?,
        cell_clip: options.cell_clip()?,
        projection_clip: options.projection_clip()?,
        time_major: false,
    };
    one_direction(op, &options)
}

pub fn unidirectional(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, UnidirectionalSequenceLstm);
    ensure_supported!(!options.diagonal_recurrent_weights()?, "diagonal recurrent weights are not supported");
    let options = LstmOptions {
        activation: options.activation()?,
        cell_clip: options.cell_clip()?,
        projection_clip: options.projection_clip()?,
        time_major: options.time_major()?,
    };
    one_direction(op, &options)
}

pub fn bidirectional(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, BidirectionalSequenceLstm);
    let lstm = LstmOptions {
        activation: options.activation()?,
        cell_clip: options.cell_clip()?,
        projection_clip: options.projection_clip()?,
        time_major: options.time_major()?,
    }
    .descriptor()?;
    let forward = add_float_lstm(op, lstm.clone(), LstmInputs::FORWARD)?;
    let backward = add_float_lstm(op, lstm, LstmInputs::BACKWARD)?;
    Ok(bidirectional_outputs(op, forward, backward, options.merge_outputs()?))
}

fn one_direction(op: &mut FileOperator, options: &LstmOptions) -> Result<Vec<ValueId>> {
    let at = LstmInputs::UNIDIRECTIONAL;
    let lstm = options.descriptor()?;
    let Some(integer_form) = integer_form(op, &lstm)? else {
        let y = add_float_lstm(op, lstm, at)?;
        return Ok(op.with_output_types(vec![y]));
    };
    ensure_supported!(options.activation == Activation::Tanh, "an integer LSTM must use TANH");
    let outputs = op.lower_many(3, move |graph, inputs| integer_form.lower(graph, inputs))?;
    Ok(vec![write_states(op, at, &outputs)?])
}

/// The operator as an [`IntegerForm`], if it has the types for that.
fn integer_form(op: &FileOperator, lstm: &Lstm) -> Result<Option<IntegerForm>> {
    let at = LstmInputs::UNIDIRECTIONAL;
    let x = op.input(SEQUENCE)?.tensor;
    let hidden = op.input(at.hidden())?.tensor;
    let intermediates = op.file().list(op.raw.intermediates())?;
    let cell = op.input(at.cell())?.tensor;

    let has_byte_activations = x.info.dtype() == DataType::I8 && hidden.info.dtype() == DataType::I8;
    // This looks at the forget gate, since a coupled input gate has no parameters at all.
    let has_layer_norm = at.norm_scale(LstmGate::Forget).and_then(|index| op.optional_input(index)).is_some();
    // The variant with 8-bit gates has more intermediates.
    let has_16_bit_gates = intermediates.len() == INTEGER_INTERMEDIATES;
    if !has_byte_activations || has_layer_norm || !has_16_bit_gates {
        return Ok(None);
    }
    let Some(cell_integer_bits) = cell_integer_bits(&cell.info) else { return Ok(None) };
    let unprojected = FileTensor::read(op.file(), op.subgraph, intermediates[INTEGER_INTERMEDIATES - 1])?;
    Ok(Some(IntegerForm {
        sequence: lstm.sequence,
        cell_clip: lstm.cell_clip,
        projection_clip: lstm.projection_clip,
        unprojected_type: ElementType { dtype: DataType::I8, ..unprojected.element() },
        cell_integer_bits,
    }))
}

/// Adds core's layer for one direction, updates its states, and gives its output for every step.
fn add_float_lstm(op: &mut FileOperator, mut lstm: Lstm, at: LstmInputs) -> Result<ValueId> {
    lstm.sequence.reverse = at.direction == TimeDirection::Backward;
    let gates = LstmGate::ALL.map(|gate| Gate {
        weights: input_weights(op, at.weights(gate), at.auxiliary(gate)),
        recurrent_weights: optional_operand(op, at.recurrent_weights(gate)),
        peephole: at.peephole(gate).and_then(|index| optional_operand(op, index)),
        bias: optional_operand(op, at.bias(gate)),
        norm_scale: at.norm_scale(gate).and_then(|index| optional_operand(op, index)),
        ..Gate::default()
    });
    // The output gate always has weights. So those give the sizes of the states, and how the auxiliary
    // sequence is used.
    let widths = StateWidths::of(op, at.recurrent_weights(LstmGate::Output))?;
    let inputs = RecurrentInputs {
        gates: gates.into(),
        x: Some(input_sequence(op, at.direction, at.auxiliary(LstmGate::Output))?),
        hidden: Some(read_state(op, at.hidden(), widths.hidden)?),
        cell: Some(read_state(op, at.cell(), widths.cell)?),
        projection: optional_operand(op, at.projection()),
        projection_bias: optional_operand(op, at.projection_bias()),
        ..RecurrentInputs::default()
    };
    let outputs = op.builder().node(lstm, inputs);
    write_states(op, at, &outputs)
}

/// Takes an LSTM layer's outputs, which are every step's output and then the last hidden and cell states.
/// Writes the states, and returns the first.
fn write_states(op: &mut FileOperator, at: LstmInputs, outputs: &[ValueId]) -> Result<ValueId> {
    write_state(op, at.hidden(), outputs[1])?;
    write_state(op, at.cell(), outputs[2])?;
    Ok(outputs[0])
}
