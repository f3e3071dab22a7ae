//! `LSTM`, `GRU` and `RNN`. Core's lowerings compute them, one direction at a time: this module unpacks the file's
//! parameters for those, and stacks their results.
//!
//! The file packs each kind of parameter for all directions and gates into one tensor of equal blocks:
//!
//! | Input | Shape | Blocks for each direction |
//! |---|---|---|
//! | `W` | `[directions, gates * units, features]` | One for each gate |
//! | `R` | `[directions, gates * units, units]` | One for each gate |
//! | `B` | `[directions, 2 * gates * units]` | Each gate's bias, and then each gate's recurrent bias |
//! | `P` | `[directions, 3 * units]` | The peepholes of an LSTM's input, output and forget gates |

use inferrite_core::lowering::{Gate, Gru, Lstm, RecurrentInputs, Rnn, Sequence, Stack};
use inferrite_core::{Layer, StaticGraph, ValueId, ensure};

use super::Operator;
use super::activation::{self, ActivationParameter};
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[("GRU", gru), ("LSTM", lstm), ("RNN", rnn)];

pub const MICROSOFT_OPERATORS: &[Operator] = &[("DynamicQuantizeLSTM", dynamic_quantize_lstm)];

fn lstm(node: &mut OnnxNode) -> Outputs {
    let recurrence = read_lstm(node)?;
    node.lower(move |graph, [x, weights, recurrent_weights], [bias, lengths, hidden, cell, peepholes]| {
        let inputs = PackedInputs { x, weights, recurrent_weights, bias, lengths, hidden, cell, peepholes };
        recurrence.apply::<3>(graph, &inputs)
    })
}

/// An LSTM whose weights are transposed 8-bit integers. It computes in floats.
fn dynamic_quantize_lstm(node: &mut OnnxNode) -> Outputs {
    let recurrence = read_lstm(node)?;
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
        recurrence.apply::<3>(graph, &inputs)
    })
}

fn read_lstm(node: &mut OnnxNode) -> Result<Recurrence> {
    // The order of the gates in the file.
    const INPUT: usize = 0;
    const OUTPUT: usize = 1;
    const FORGET: usize = 2;
    const CELL: usize = 3;

    // Left out, the forget gate is one minus the input gate.
    let forget = if node.attr_or("input_forget", false)? { None } else { Some(FORGET) };
    let gate_blocks = vec![Some(INPUT), forget, Some(CELL), Some(OUTPUT)];
    Recurrence::read(node, gate_blocks, ["Sigmoid", "Tanh", "Tanh"], |sequence, gate_clip, activations| {
        let [gate_activation, cell_activation, output_activation] = activations;
        Lstm { sequence, gate_activation, cell_activation, output_activation, gate_clip, ..Lstm::default() }
            .into()
    })
}

fn gru(node: &mut OnnxNode) -> Outputs {
    let reset_after = node.attr_or("linear_before_reset", false)?;
    // The file and the lowering have the same order of gates: update, reset, candidate.
    let gate_blocks = vec![Some(0), Some(1), Some(2)];
    let recurrence =
        Recurrence::read(node, gate_blocks, ["Sigmoid", "Tanh"], |sequence, gate_clip, activations| {
            let [gate_activation, candidate_activation] = activations;
            Gru { sequence, gate_activation, candidate_activation, gate_clip, reset_after }.into()
        })?;
    lower_without_cell(node, recurrence)
}

fn rnn(node: &mut OnnxNode) -> Outputs {
    let recurrence = Recurrence::read(node, vec![Some(0)], ["Tanh"], |sequence, gate_clip, [activation]| {
        Rnn { sequence, activation, gate_clip }.into()
    })?;
    lower_without_cell(node, recurrence)
}

fn lower_without_cell(node: &mut OnnxNode, recurrence: Recurrence) -> Outputs {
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
        recurrence.apply::<2>(graph, &inputs)
    })
}

/// A recurrent node's inputs, as the file has them: for all directions and gates together.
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
struct Recurrence {
    /// The lowering for each direction.
    directions: Vec<Layer>,
    /// For each gate, in the lowering's order, the block that holds it in the file. `None` leaves the gate out.
    gate_blocks: Vec<Option<usize>>,
    /// It only repeats what the weights' shapes say.
    hidden_size: Option<usize>,
    /// Whether every input and output has the batch as its first axis.
    batch_first: bool,
}

impl Recurrence {
    /// `make_layer` is given a direction's order of steps, its gates' clip and its `N` activations.
    fn read<const N: usize>(
        node: &mut OnnxNode,
        gate_blocks: Vec<Option<usize>>,
        default_activations: [&'static str; N],
        make_layer: impl Fn(Sequence, Option<f32>, [Layer; N]) -> Layer,
    ) -> Result<Self> {
        let choices: [(_, &[bool]); 3] =
            [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
        let is_reversed = node.attr_choice("direction", &choices)?;
        let batch_first = node.attr_or("layout", false)?;
        let clip = node.attr("clip")?;

        // A node with one direction may list activations for two.
        let names: Vec<&str> = node.attr_or("activations", default_activations.repeat(2))?;
        let needed = is_reversed.len() * N;
        ensure!(
            names.len() == needed || names.len() == 2 * N,
            "expected {needed} activations, found {}",
            names.len()
        );
        let activations = read_activations(node, &names)?;

        let mut directions = Vec::new();
        for (&reverse, activations) in is_reversed.iter().zip(activations.as_chunks::<N>().0) {
            directions.push(make_layer(
                Sequence { time_major: !batch_first, reverse },
                clip,
                activations.clone(),
            ));
        }
        Ok(Self { directions, gate_blocks, hidden_size: node.attr("hidden_size")?, batch_first })
    }

    /// The hidden state of each step, the last hidden state and, if `OUTPUTS` is 3, the last cell state. Each has an
    /// axis for the directions.
    fn apply<const OUTPUTS: usize>(
        &self,
        graph: &mut StaticGraph,
        packed: &PackedInputs,
    ) -> Lowered<[ValueId; OUTPUTS]> {
        let mut results = Vec::new();
        for (direction, layer) in self.directions.iter().enumerate() {
            let inputs = RecurrentInputs {
                x: Some(packed.x),
                gates: self.unpack_gates(graph, packed, direction)?,
                hidden: self.unpack_state(graph, packed.hidden, direction)?,
                cell: self.unpack_state(graph, packed.cell, direction)?,
                lengths: packed.lengths,
                ..RecurrentInputs::default()
            };
            results.push(graph.node(layer.clone(), inputs.into_iter().collect(), &[])?);
        }

        let mut outputs = [packed.x; OUTPUTS];
        for (index, output) in outputs.iter_mut().enumerate() {
            // The first output also has the steps before its directions.
            let axis = if index == 0 { self.direction_axis() + 1 } else { self.direction_axis() };
            *output = graph.layer(Stack { axis: axis as i64 }, results.iter().map(|result| result[index]))?;
        }
        Ok(outputs)
    }

    /// The axis of a state that tells the directions apart.
    fn direction_axis(&self) -> usize {
        if self.batch_first { 1 } else { 0 }
    }

    fn unpack_gates(
        &self,
        graph: &mut StaticGraph,
        packed: &PackedInputs,
        direction: usize,
    ) -> Lowered<Vec<Gate>> {
        /// The number of gates with a peephole: all of an LSTM's but the cell gate, which is the last in the file.
        const PEEPHOLES: usize = 3;

        let [_, _, features] = graph.dims(packed.x)?;
        let [_, _, units] = graph.dims(packed.recurrent_weights)?;
        let size_matches = self.hidden_size.is_none_or(|stated| stated == units);
        ensure!(size_matches, "hidden_size does not match {}", graph.info(packed.recurrent_weights));

        // One block of these dimensions, from a tensor that has `count` of them for each direction.
        let mut block = |tensor: Option<ValueId>, index: usize, count: usize, dims: &[usize]| {
            let Some(tensor) = tensor else { return Ok(None) };
            let blocks = graph.reshape(tensor, &[&[self.directions.len() * count], dims].concat())?;
            let position = direction * count + index;
            let block = graph.slice(blocks, 0, position..position + 1)?;
            graph.reshape(block, dims).map(Some)
        };
        let count = self.gate_blocks.len();
        let mut gates = Vec::new();
        for &index in &self.gate_blocks {
            let Some(index) = index else {
                gates.push(Gate::default());
                continue;
            };
            gates.push(Gate {
                weights: block(Some(packed.weights), index, count, &[units, features])?,
                recurrent_weights: block(Some(packed.recurrent_weights), index, count, &[units, units])?,
                bias: block(packed.bias, index, 2 * count, &[units])?,
                recurrent_bias: block(packed.bias, count + index, 2 * count, &[units])?,
                peephole: if index < PEEPHOLES {
                    block(packed.peepholes, index, PEEPHOLES, &[units])?
                } else {
                    None
                },
                norm_scale: None,
            });
        }
        Ok(gates)
    }

    /// One direction's part of an initial state, as `[batch, units]`.
    fn unpack_state(
        &self,
        graph: &mut StaticGraph,
        states: Option<ValueId>,
        direction: usize,
    ) -> Lowered<Option<ValueId>> {
        let Some(states) = states else { return Ok(None) };
        let [first, second, units] = graph.dims(states)?;
        let (batch, directions) = if self.batch_first { (first, second) } else { (second, first) };
        let expected = self.directions.len();
        ensure!(directions == expected, "{} is not a state for {expected} directions", graph.info(states));
        let state = graph.slice(states, self.direction_axis(), direction..direction + 1)?;
        graph.reshape(state, &[batch, units]).map(Some)
    }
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
