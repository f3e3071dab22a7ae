//! Recurrent layers.

use inferrite_core::lowering::{Gate, Gru, Lstm, RecurrentInputs, Rnn, Sequence, Stack};
use inferrite_core::{Layer, StaticGraph, ValueId, ensure};

use super::Operator;
use super::activation::{self, Parameter};
use crate::Result;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[("GRU", gru), ("LSTM", lstm), ("RNN", rnn)];

pub const MICROSOFT_OPERATORS: &[Operator] = &[("DynamicQuantizeLSTM", quantized_lstm)];

fn lstm(n: &mut Node) -> Outputs {
    let recurrence = read_lstm(n)?;
    n.lower(move |g, operands, optional| recurrence.apply::<3>(g, operands, optional))
}

/// An LSTM whose weights are transposed 8-bit integers. It computes in floats.
fn quantized_lstm(n: &mut Node) -> Outputs {
    let recurrence = read_lstm(n)?;
    n.lower(
        move |g, [x, w, r], [bias, lengths, hidden, cell, peepholes, w_scale, w_zero, r_scale, r_zero]| {
            let mut real = |stored, scale, zero| {
                let ([scale, zero], [ways, _, _]) = (g.required(&[scale, zero])?, g.dims(stored)?);
                let dims = [ways, 1, g.info(scale).elements() / ways.max(1)];
                let (scale, zero) = (g.reshape(scale, &dims)?, g.reshape(zero, &dims)?);
                let (stored, zero) = (g.cast(stored, g.dtype(x))?, g.cast(zero, g.dtype(x))?);
                let steps = g.sub(stored, zero)?;
                g.mul(steps, scale).and_then(|weights| g.transpose(weights, &[0, 2, 1]))
            };
            let operands = [x, real(w, w_scale, w_zero)?, real(r, r_scale, r_zero)?];
            recurrence.apply::<3>(g, operands, [bias, lengths, hidden, cell, peepholes])
        },
    )
}

fn read_lstm(n: &mut Node) -> Result<Recurrence> {
    let coupled = n.or("input_forget", false)?;
    // The file's order is input, output, forget, cell.
    let gates = vec![Some(0), (!coupled).then_some(2), Some(3), Some(1)];
    Recurrence::read(n, gates, ["Sigmoid", "Tanh", "Tanh"], |sequence, gate_clip, [f, g, h]| {
        let (gate_activation, cell_activation, output_activation) = (f, g, h);
        Lstm { sequence, gate_activation, cell_activation, output_activation, gate_clip, ..Lstm::default() }
            .into()
    })
}

fn gru(n: &mut Node) -> Outputs {
    let reset_after = n.or("linear_before_reset", false)?;
    let gates = (0..3).map(Some).collect();
    let recurrence = Recurrence::read(n, gates, ["Sigmoid", "Tanh"], |sequence, gate_clip, [f, g]| {
        Gru { sequence, gate_activation: f, candidate_activation: g, gate_clip, reset_after }.into()
    })?;
    without_cell(n, recurrence)
}

fn rnn(n: &mut Node) -> Outputs {
    let recurrence = Recurrence::read(n, vec![Some(0)], ["Tanh"], |sequence, gate_clip, [activation]| {
        Rnn { sequence, activation, gate_clip }.into()
    })?;
    without_cell(n, recurrence)
}

fn without_cell(n: &mut Node, recurrence: Recurrence) -> Outputs {
    n.lower(move |g, operands, [bias, lengths, hidden]| {
        recurrence.apply::<2>(g, operands, [bias, lengths, hidden, None, None])
    })
}

/// The parameters of activations, which each take as many as they need, in turn.
struct Parameters {
    alphas: std::vec::IntoIter<f32>,
    betas: std::vec::IntoIter<f32>,
}

impl Parameters {
    fn activation(&mut self, name: &str) -> Result<Layer> {
        activation::by_name(name, |parameter| match parameter {
            Parameter::Alpha => self.alphas.next(),
            Parameter::Beta => self.betas.next(),
            Parameter::Gamma => None,
        })
    }
}

/// A layer for each direction, and how the file packs their parameters.
struct Recurrence {
    directions: Vec<Layer>,
    /// For each of a layer's gates, its position in the file.
    gates: Vec<Option<usize>>,
    units: Option<usize>,
    batch_first: bool,
}

impl Recurrence {
    fn read<const N: usize>(
        n: &mut Node,
        gates: Vec<Option<usize>>,
        defaults: [&'static str; N],
        layer: impl Fn(Sequence, Option<f32>, [Layer; N]) -> Layer,
    ) -> Result<Self> {
        let ways: [(_, &[bool]); 3] =
            [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
        let (ways, batch_first, clip) =
            (n.choice("direction", &ways)?, n.or("layout", false)?, n.get("clip")?);
        let names: Vec<&str> = n.or("activations", defaults.repeat(2))?;
        let fits = [ways.len() * N, 2 * N].contains(&names.len());
        ensure!(fits, "expected {} activations, found {}", ways.len() * N, names.len());
        let mut parameters = Parameters {
            alphas: n.or("activation_alpha", Vec::new())?.into_iter(),
            betas: n.or("activation_beta", Vec::new())?.into_iter(),
        };
        let activations: Vec<_> =
            names.iter().map(|name| parameters.activation(name)).collect::<Result<_>>()?;
        let direction = |(&reverse, own): (&bool, &[Layer])| {
            let sequence = Sequence { time_major: !batch_first, reverse };
            layer(sequence, clip, std::array::from_fn(|index| own[index].clone()))
        };
        let directions = ways.iter().zip(activations.chunks(N)).map(direction).collect();
        Ok(Self { directions, gates, units: n.get("hidden_size")?, batch_first })
    }

    fn apply<const OUTPUTS: usize>(
        &self,
        g: &mut StaticGraph,
        [x, weights, recurrent]: [ValueId; 3],
        [bias, lengths, hidden, cell, peepholes]: [Option<ValueId>; 5],
    ) -> Lowered<[ValueId; OUTPUTS]> {
        let ([_, _, features], [_, _, units]) = (g.dims(x)?, g.dims(recurrent)?);
        let (ways, count, state_axis) =
            (self.directions.len(), self.gates.len(), usize::from(self.batch_first));
        ensure!(
            self.units.is_none_or(|stated| stated == units),
            "hidden_size does not match {}",
            g.info(recurrent)
        );

        let mut results = Vec::new();
        for (way, layer) in self.directions.iter().enumerate() {
            // Each parameter is a stack of equal blocks, some for each direction.
            let mut block = |packed: Option<ValueId>, blocks: usize, index: usize, dims: &[usize]| {
                let Some(packed) = packed.filter(|_| index < blocks) else { return Ok(None) };
                let stack = g.reshape(packed, &[&[ways * blocks], dims].concat())?;
                let one = g.slice(stack, 0, way * blocks + index..way * blocks + index + 1)?;
                g.reshape(one, dims).map(Some)
            };
            let mut gate = |at: usize| -> Lowered<Gate> {
                Ok(Gate {
                    weights: block(Some(weights), count, at, &[units, features])?,
                    recurrent_weights: block(Some(recurrent), count, at, &[units, units])?,
                    bias: block(bias, 2 * count, at, &[units])?,
                    recurrent_bias: block(bias, 2 * count, count + at, &[units])?,
                    peephole: block(peepholes, 3, at, &[units])?,
                    norm_scale: None,
                })
            };
            let gates = self.gates.iter().map(|at| at.map_or(Ok(Gate::default()), &mut gate));
            let gates = gates.collect::<Lowered<_>>()?;
            let mut initial = |states: ValueId| {
                let dims: [usize; 3] = g.dims(states)?;
                ensure!(dims[state_axis] == ways, "{} is no state for {ways} directions", g.info(states));
                let state = g.slice(states, state_axis, way..way + 1)?;
                g.reshape(state, &[dims[1 - state_axis], dims[2]])
            };
            let (hidden, cell) = (hidden.map(&mut initial).transpose()?, cell.map(&mut initial).transpose()?);
            let inputs =
                RecurrentInputs { x: Some(x), hidden, cell, lengths, gates, ..RecurrentInputs::default() };
            results.push(g.node(layer.clone(), inputs.into_iter().collect(), &[])?);
        }

        let mut outputs = [x; OUTPUTS];
        for (index, output) in outputs.iter_mut().enumerate() {
            let axis = state_axis as i64 + i64::from(index == 0);
            *output = g.layer(Stack { axis }, results.iter().map(|result| result[index]))?;
        }
        Ok(outputs)
    }
}
