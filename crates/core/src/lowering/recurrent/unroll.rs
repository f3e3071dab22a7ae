use super::{Gate, RecurrentInputs};
use crate::layer::{BinaryOp, CompareOp, MatMul};
use crate::lowering::emit::{apply, like, real, shape, zeros};
use crate::{DataType, Layer, Result, StaticGraph, ValueId, ensure, invalid};

/// How a recurrent layer goes through its input. Its first output has the same layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sequence {
    /// Whether the steps come before the batch.
    pub time_major: bool,
    /// Whether each sequence is read from its last step to its first.
    pub reverse: bool,
}

impl Sequence {
    /// The most steps that are unrolled.
    pub const MAX_STEPS: usize = 1 << 16;
}

/// A recurrent layer's input, and the sizes that its parameters must fit.
pub(super) struct Timeline {
    sequence: Sequence,
    /// Floats of shape `[steps * batch, inputs]`.
    x: ValueId,
    lengths: Option<ValueId>,
    /// Whether the input has no axis for steps.
    single: bool,
    steps: usize,
    batch: usize,
    inputs: usize,
    pub units: usize,
    pub outputs: usize,
}

/// The initial contents of a state, if there are any, and its width.
pub(super) type Initial = (Option<ValueId>, usize);

impl Timeline {
    pub fn new(graph: &mut StaticGraph, sequence: Sequence, given: &RecurrentInputs) -> Result<Self> {
        let x = real(graph, given.x.ok_or_else(|| invalid!("the input is missing"))?)?;
        let dims = shape(graph, x);
        let (x, [steps, batch, inputs]) = match *dims {
            [batch, inputs] => (x, [1, batch, inputs]),
            [steps, batch, inputs] if sequence.time_major => (x, [steps, batch, inputs]),
            [batch, steps, inputs] => (graph.transpose(x, &[1, 0, 2])?, [steps, batch, inputs]),
            _ => return Err(invalid!("the input's shape {dims} must have two or three axes")),
        };
        ensure!(steps <= Sequence::MAX_STEPS, "{steps} steps are above the limit of {}", Sequence::MAX_STEPS);
        let recurrent = given.gates.iter().find_map(|gate| gate.recurrent_weights);
        let recurrent = shape(graph, recurrent.ok_or_else(|| invalid!("the recurrent weights are missing"))?);
        let (units, outputs) = match *recurrent {
            [units, outputs] if units == outputs || given.projection.is_some() => (units, outputs),
            _ => return Err(invalid!("recurrent weights of shape {recurrent} must be a square matrix")),
        };
        let column = |lengths| {
            let lengths = graph.convert(lengths, &DataType::I32.into())?;
            graph.reshape(lengths, &[batch, 1])
        };
        let lengths = given.lengths.map(column).transpose()?;
        let x = graph.reshape(x, &[steps * batch, inputs])?;
        Ok(Self { sequence, x, lengths, single: dims.rank() == 2, steps, batch, inputs, units, outputs })
    }

    /// A parameter in the type that the layer computes in, if it is there and has these extents.
    pub fn parameter(
        &self,
        graph: &mut StaticGraph,
        role: &str,
        value: Option<ValueId>,
        dims: &[usize],
    ) -> Result<Option<ValueId>> {
        let Some(value) = value else { return Ok(None) };
        ensure!(*shape(graph, value) == *dims, "the {role} {} must have shape {dims:?}", graph.info(value));
        like(graph, value, self.x).map(Some)
    }

    /// One kind of parameter of several gates, joined along the units. A vector that is absent is zeros.
    fn joined(
        &self,
        graph: &mut StaticGraph,
        role: &str,
        parts: impl Iterator<Item = Option<ValueId>>,
        dims: &[usize],
    ) -> Result<ValueId> {
        let part = |part| match self.parameter(graph, role, part, dims)? {
            Some(part) => Ok(part),
            None if dims.len() == 1 => zeros(graph, graph.info(self.x).element().clone(), dims),
            None => Err(invalid!("a gate has no {role}")),
        };
        let parts: Vec<_> = parts.map(part).collect::<Result<_>>()?;
        concat(graph, parts)
    }

    /// Joins the parameters of some gates, and multiplies the input of all steps by their weights at once.
    pub fn project(&self, graph: &mut StaticGraph, gates: &[Gate]) -> Result<Products> {
        let (units, each) = (self.units, |part: fn(&Gate) -> Option<ValueId>| gates.iter().map(part));
        let weights = self.joined(graph, "weights", each(|gate| gate.weights), &[units, self.inputs])?;
        let bias = self.joined(graph, "bias", each(|gate| gate.bias), &[units])?;
        let recurrent = each(|gate| gate.recurrent_weights);
        Ok(Products {
            inputs: graph.layer(MatMul::FULLY_CONNECTED, [self.x, weights, bias])?,
            weights: self.joined(graph, "recurrent weights", recurrent, &[units, self.outputs])?,
            bias: self.joined(graph, "recurrent bias", each(|gate| gate.recurrent_bias), &[units])?,
            batch: self.batch,
        })
    }

    /// Calls `cell` with each step and the states before it, of which the hidden one is first, for the states
    /// after it. Gives the hidden state of all steps, and then the last states.
    pub fn unroll<const N: usize>(
        &self,
        graph: &mut StaticGraph,
        initial: [Initial; N],
        mut cell: impl FnMut(&mut StaticGraph, usize, [ValueId; N]) -> Result<[ValueId; N]>,
    ) -> Result<Vec<ValueId>> {
        let floats = graph.info(self.x).element().clone();
        let mut states = [self.x; N];
        for (state, (given, width)) in states.iter_mut().zip(initial) {
            let dims = [self.batch, width];
            let given = given.map(|given| graph.reshape(given, &dims)).transpose()?;
            *state = given.map_or_else(|| zeros(graph, floats.clone(), &dims), Ok)?;
        }
        let hidden = graph.info(states[0]).element().clone();
        let nothing = zeros(graph, hidden.clone(), &[])?;

        let mut rows = vec![nothing; self.steps];
        for index in 0..self.steps {
            let step = if self.sequence.reverse { self.steps - 1 - index } else { index };
            let mut before = states;
            for state in &mut before {
                *state = graph.convert(*state, &floats)?;
            }
            let after = cell(graph, step, before)?;
            let running = self.running(graph, step)?;
            let choose = |graph: &mut StaticGraph, new, old| {
                running.map_or(Ok(new), |running| graph.layer(Layer::Select, [running, new, old]))
            };
            for (state, after) in states.iter_mut().zip(after) {
                let after = like(graph, after, *state)?;
                *state = choose(graph, after, *state)?;
            }
            rows[step] = choose(graph, states[0], nothing)?;
        }

        let dims = [self.steps, self.batch, self.outputs];
        let all = if rows.is_empty() { zeros(graph, hidden, &dims)? } else { concat(graph, rows)? };
        let mut all = graph.reshape(all, &dims[usize::from(self.single)..])?;
        if !self.single && !self.sequence.time_major {
            all = graph.transpose(all, &[1, 0, 2])?;
        }
        Ok([all].into_iter().chain(states).collect())
    }

    /// Which sequences reach a step, if they have lengths.
    fn running(&self, graph: &mut StaticGraph, step: usize) -> Result<Option<ValueId>> {
        let Some(lengths) = self.lengths else { return Ok(None) };
        let step = graph.scalar(DataType::I32, step as f64)?;
        graph.layer(CompareOp::Less, [step, lengths]).map(Some)
    }
}

/// The two products of some gates, side by side in rows of `gates * units`.
pub(super) struct Products {
    inputs: ValueId,
    weights: ValueId,
    bias: ValueId,
    batch: usize,
}

impl Products {
    /// A step's input product plus the recurrent one, which `factor` multiplies first.
    pub fn sum(
        &self,
        graph: &mut StaticGraph,
        step: usize,
        hidden: ValueId,
        factor: Option<ValueId>,
    ) -> Result<ValueId> {
        let input = graph.slice(self.inputs, 0, step * self.batch..(step + 1) * self.batch)?;
        let recurrent = graph.layer(MatMul::FULLY_CONNECTED, [hidden, self.weights, self.bias])?;
        let recurrent = apply(graph, BinaryOp::Mul, recurrent, factor)?;
        graph.layer(BinaryOp::Add, [recurrent, input])
    }
}

fn concat(graph: &mut StaticGraph, parts: Vec<ValueId>) -> Result<ValueId> {
    if let [only] = parts[..] { Ok(only) } else { graph.layer(Layer::Concat(0), parts) }
}
