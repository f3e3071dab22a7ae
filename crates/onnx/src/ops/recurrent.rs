//! `LSTM`, `GRU` and `RNN`. Each becomes one product for the input of all steps and directions, and a
//! [`Recurrence`], which takes the gates in the file's order.
//!
//! The file packs each kind of parameter for all directions and gates into one tensor of equal blocks:
//!
//! | Input | Shape | Blocks for each direction |
//! |---|---|---|
//! | `W` | `[directions, gates * units, features]` | One for each gate |
//! | `R` | `[directions, gates * units, units]` | One for each gate |
//! | `B` | `[directions, 2 * gates * units]` | Each gate's bias, and then each gate's recurrent bias |
//! | `P` | `[directions, 3 * units]` | The peepholes of an LSTM's input, output and forget gates |

use inferrite_core::layer::{Cell, Coupling, Direction, Formula, MatMul, Recurrence, RecurrenceOperands};
use inferrite_core::{DataType, Layer, StaticGraph, ValueId, ensure};

use super::Operator;
use super::activation::{self, ActivationParameter};
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[("GRU", gru), ("LSTM", lstm), ("RNN", rnn)];

pub const MICROSOFT_OPERATORS: &[Operator] = &[("DynamicQuantizeLSTM", dynamic_quantize_lstm)];

fn lstm(node: &mut OnnxNode) -> Outputs {
    let attributes = read_lstm(node)?;
    node.lower(move |graph, [x, weights, recurrent_weights], [bias, lengths, hidden, cell, peepholes]| {
        let inputs = PackedInputs { x, weights, recurrent_weights, bias, lengths, hidden, cell, peepholes };
        attributes.apply::<3>(graph, &inputs)
    })
}

/// An LSTM whose weights are transposed 8-bit integers. It computes in floats.
fn dynamic_quantize_lstm(node: &mut OnnxNode) -> Outputs {
    let attributes = read_lstm(node)?;
    node.lower(move |graph, [x, weights, recurrent_weights], optional: [_; 9]| {
        let [bias, lengths, hidden, cell, peepholes, scale, zero, recurrent_scale, recurrent_zero] = optional;
        let dtype = graph.dtype(x);
        let mut dequantize = |stored, scale, zero| {
            let [scale, zero] = graph.required(&[scale, zero])?;
            // Each direction has one scale and zero point, or one for each column.
            let [directions, _, _] = graph.dims(stored)?;
            let dims = [directions, 1, graph.info(scale).elements() / directions.max(1)];
            let scale = graph.reshape(scale, &dims)?;
            let zero = graph.reshape(zero, &dims)?;
            let stored = graph.cast(stored, dtype)?;
            let zero = graph.cast(zero, dtype)?;
            let steps = graph.sub(stored, zero)?;
            let transposed = graph.mul(steps, scale)?;
            graph.transpose(transposed, &[0, 2, 1])
        };
        let weights = dequantize(weights, scale, zero)?;
        let recurrent_weights = dequantize(recurrent_weights, recurrent_scale, recurrent_zero)?;
        let inputs = PackedInputs { x, weights, recurrent_weights, bias, lengths, hidden, cell, peepholes };
        attributes.apply::<3>(graph, &inputs)
    })
}

fn read_lstm(node: &mut OnnxNode) -> Result<Attributes> {
    let is_coupled = node.attr_or("input_forget", false)?;
    let coupling = if is_coupled { Coupling::ForgetFromInput } else { Coupling::Separate };
    Attributes::read(node, Cell::Lstm(coupling), &["Sigmoid", "Tanh", "Tanh"])
}

fn gru(node: &mut OnnxNode) -> Outputs {
    let reset_after = node.attr_or("linear_before_reset", false)?;
    let attributes = Attributes::read(node, Cell::Gru { reset_after }, &["Sigmoid", "Tanh"])?;
    lower_without_cell(node, attributes)
}

fn rnn(node: &mut OnnxNode) -> Outputs {
    let attributes = Attributes::read(node, Cell::Rnn, &["Tanh"])?;
    lower_without_cell(node, attributes)
}

fn lower_without_cell(node: &mut OnnxNode, attributes: Attributes) -> Outputs {
    node.lower(move |graph, [x, weights, recurrent_weights], [bias, lengths, hidden]| {
        let inputs = PackedInputs {
            x,
            weights,
            recurrent_weights,
            bias,
            lengths,
            hidden,
            cell: None,
            peepholes: None,
        };
        attributes.apply::<2>(graph, &inputs)
    })
}

/// A recurrent node's inputs, as the file has them: for all directions and gates together.
#[derive(Clone, Copy)]
struct PackedInputs {
    x: ValueId,
    weights: ValueId,
    recurrent_weights: ValueId,
    bias: Option<ValueId>,
    lengths: Option<ValueId>,
    hidden: Option<ValueId>,
    cell: Option<ValueId>,
    peepholes: Option<ValueId>,
}

/// What a recurrent node's attributes say.
struct Attributes {
    cell: Cell,
    direction: Direction,
    /// The activations of each direction.
    activations: Vec<Vec<Layer>>,
    /// Bounds the magnitude of each gate before its activation.
    clip: Option<f32>,
    /// It only repeats what the weights' shapes say.
    hidden_size: Option<usize>,
    /// Whether every input and output has the batch as its first axis.
    batch_first: bool,
}

impl Attributes {
    fn read(node: &mut OnnxNode, cell: Cell, default_activations: &[&'static str]) -> Result<Self> {
        let choices = [
            ("forward", Direction::Forward),
            ("reverse", Direction::Backward),
            ("bidirectional", Direction::Both),
        ];
        let direction = node.attr_choice("direction", &choices)?;

        // A node with one direction may list activations for two.
        let names: Vec<&str> = node.attr_or("activations", default_activations.repeat(2))?;
        let per_direction = default_activations.len();
        let needed = direction.count() * per_direction;
        ensure!(
            names.len() == needed || names.len() == 2 * per_direction,
            "expected {needed} activations, found {}",
            names.len()
        );
        Ok(Self {
            cell,
            direction,
            activations: read_activations(node, &names)?[..needed]
                .chunks(per_direction)
                .map(Vec::from)
                .collect(),
            clip: node.attr("clip")?,
            hidden_size: node.attr("hidden_size")?,
            batch_first: node.attr_or("layout", false)?,
        })
    }

    /// The hidden state of each step, the last hidden state and, if `OUTPUTS` is 3, the last cell state. Each has an
    /// axis for the directions.
    fn apply<const OUTPUTS: usize>(
        &self,
        graph: &mut StaticGraph,
        packed: &PackedInputs,
    ) -> Lowered<[ValueId; OUTPUTS]> {
        let packed = self.arrange(graph, packed)?;
        let mut layers = Vec::new();
        for activations in &self.activations {
            layers.push(self.layer(graph, activations)?);
        }
        let mut outputs: [ValueId; OUTPUTS] = match &layers[..] {
            // A layer has one set of activations, so these directions need a layer each.
            [forward, backward] if forward != backward => {
                let mut alone = |layer: &Recurrence, direction, index| -> Lowered<[ValueId; OUTPUTS]> {
                    let inputs = packed.of_direction(graph, index)?;
                    self.add_layers(graph, Recurrence { direction, ..layer.clone() }, &inputs)
                };
                let mut outputs = alone(forward, Direction::Forward, 0)?;
                let backward = alone(backward, Direction::Backward, 1)?;
                for (index, (output, backward)) in outputs.iter_mut().zip(backward).enumerate() {
                    // The first output has the steps before its directions.
                    *output = graph.concat(&[*output, backward], usize::from(index == 0))?;
                }
                outputs
            }
            _ => self.add_layers(graph, layers.swap_remove(0), &packed)?,
        };
        if self.batch_first {
            for (index, output) in outputs.iter_mut().enumerate() {
                *output = graph.move_axis(*output, if index == 0 { 2 } else { 1 }, 0)?;
            }
        }
        Ok(outputs)
    }

    /// The layer for one direction's activations.
    fn layer(&self, graph: &mut StaticGraph, activations: &[Layer]) -> Lowered<Recurrence> {
        let mut layer = Recurrence::new(self.cell, self.direction);
        let mut formula = |clip, activation| Formula::clip(clip)?.then_activation(graph, activation);
        // The list is the gates' activation, the candidate's and the output's, as far as the cell has those.
        let candidate = if self.cell == Cell::Rnn { 0 } else { 1 };
        layer.candidate_activation = formula(self.clip, &activations[candidate])?;
        if self.cell != Cell::Rnn {
            layer.gate_activation = formula(self.clip, &activations[0])?;
        }
        if self.cell.is_lstm() {
            layer.output_activation = formula(None, &activations[2])?;
        }
        Ok(layer)
    }

    /// The inputs in the type of `x`, with the steps and the directions first. Each parameter is checked, and gets
    /// axes for its blocks: `[directions, blocks, units, ...]`.
    fn arrange(&self, graph: &mut StaticGraph, packed: &PackedInputs) -> Lowered<PackedInputs> {
        let mut x = graph.to_float(packed.x)?;
        let [_, _, features] = graph.dim_extents(x)?;
        if self.batch_first {
            x = graph.move_axis(x, 1, 0)?;
        }
        let [_, batch, _] = graph.dim_extents(x)?;
        let [_, _, units] = graph.dims(packed.recurrent_weights)?;
        let size_matches = self.hidden_size.is_none_or(|stated| stated == units);
        ensure!(size_matches, "hidden_size does not match {}", graph.info(packed.recurrent_weights));

        let directions = self.direction.count();
        let state = |graph: &mut StaticGraph, state: Option<ValueId>| {
            let Some(given) = state else { return Ok(None) };
            let state = if self.batch_first { graph.move_axis(given, 1, 0)? } else { given };
            let [found, _, _] = graph.dim_extents(state)?;
            ensure!(found == directions, "{} is not a state for {directions} directions", graph.info(given));
            graph.convert_like(state, x).map(Some)
        };
        let blocks = |graph: &mut StaticGraph, parameter: ValueId, dims: &[usize]| {
            let parameter = graph.convert_like(parameter, x)?;
            graph.reshape(parameter, &[&[directions], dims].concat())
        };
        let lengths = |graph: &mut StaticGraph, lengths: ValueId| {
            let lengths = graph.cast(lengths, DataType::I32)?;
            graph.reshape(lengths, &[batch])
        };
        // The file has a block for the forget gate even if that is coupled to the input gate.
        let gates = if self.cell.is_lstm() { Cell::Lstm(Coupling::Separate) } else { self.cell }.gates();
        Ok(PackedInputs {
            x,
            weights: blocks(graph, packed.weights, &[gates, units, features.get()])?,
            recurrent_weights: blocks(graph, packed.recurrent_weights, &[gates, units, units])?,
            bias: packed.bias.map(|bias| blocks(graph, bias, &[2 * gates, units])).transpose()?,
            peepholes: packed
                .peepholes
                .map(|factors| blocks(graph, factors, &[gates - 1, units]))
                .transpose()?,
            lengths: packed.lengths.map(|given| lengths(graph, given)).transpose()?,
            hidden: state(graph, packed.hidden)?,
            cell: state(graph, packed.cell)?,
        })
    }

    /// Adds the input's product and the layer, for inputs that have been [arranged](Self::arrange).
    fn add_layers<const OUTPUTS: usize>(
        &self,
        graph: &mut StaticGraph,
        layer: Recurrence,
        packed: &PackedInputs,
    ) -> Lowered<[ValueId; OUTPUTS]> {
        let [directions, file_gates, units, features] = graph.dims(packed.weights)?;
        let width = self.cell.gates() * units;
        let parameter = |graph: &mut StaticGraph, blocks: ValueId, dims: &[usize]| {
            let is_coupled = self.cell.gates() < file_gates;
            let blocks = if is_coupled { without_forget_gate(graph, blocks)? } else { blocks };
            graph.reshape(blocks, dims)
        };
        let mut biases = [None; 2];
        if let Some(both) = packed.bias {
            for (half, bias) in biases.iter_mut().enumerate() {
                let blocks = graph.slice(both, 1, half * file_gates..(half + 1) * file_gates)?;
                *bias = Some(parameter(graph, blocks, &[directions, width])?);
            }
        }
        let [input_bias, bias] = biases;
        let input_bias = input_bias.map(|bias| graph.flatten(bias)).transpose()?;
        let input_weights = parameter(graph, packed.weights, &[directions * width, features])?;
        let sums = graph.layer(MatMul::FULLY_CONNECTED, [Some(packed.x), Some(input_weights), input_bias])?;

        let weights = parameter(graph, packed.recurrent_weights, &[directions, width, units])?;
        let peepholes = packed.peepholes.map(|blocks| parameter(graph, blocks, &[directions, width - units]));
        let operands = RecurrenceOperands {
            bias,
            hidden: packed.hidden,
            lengths: packed.lengths,
            cell: packed.cell,
            peepholes: peepholes.transpose()?,
            ..RecurrenceOperands::new(sums, weights)
        };
        let outputs = graph.node(layer.into(), operands.into_list(), &[])?;
        Ok(std::array::from_fn(|index| outputs[index]))
    }
}

impl PackedInputs {
    /// The part of [arranged](Attributes::arrange) inputs that belongs to one direction.
    fn of_direction(&self, graph: &mut StaticGraph, index: usize) -> Lowered<Self> {
        let mut part = |all: ValueId| graph.slice(all, 0, index..index + 1);
        Ok(Self {
            weights: part(self.weights)?,
            recurrent_weights: part(self.recurrent_weights)?,
            bias: self.bias.map(&mut part).transpose()?,
            hidden: self.hidden.map(&mut part).transpose()?,
            cell: self.cell.map(&mut part).transpose()?,
            peepholes: self.peepholes.map(&mut part).transpose()?,
            ..*self
        })
    }
}

/// An LSTM's parameter of `[directions, blocks, ...]`, less the forget gate's block.
fn without_forget_gate(graph: &mut StaticGraph, blocks: ValueId) -> Lowered {
    let before = graph.slice(blocks, 1, 0..Coupling::FORGET_GATE)?;
    let after = graph.slice(blocks, 1, Coupling::FORGET_GATE + 1..graph.shape(blocks)[1])?;
    graph.concat(&[before, after], 1)
}

/// The activations of these names. Each takes the parameters that it has from the front of the two lists.
fn read_activations(node: &mut OnnxNode, names: &[&str]) -> Result<Vec<Layer>> {
    let mut alphas = node.attr_or::<Vec<f32>>("activation_alpha", Vec::new())?.into_iter();
    let mut betas = node.attr_or::<Vec<f32>>("activation_beta", Vec::new())?.into_iter();
    let mut next_parameter = |parameter| match parameter {
        ActivationParameter::Alpha => alphas.next(),
        ActivationParameter::Beta => betas.next(),
        ActivationParameter::Gamma => None,
    };
    names.iter().map(|name| activation::by_name(name, &mut next_parameter)).collect()
}
