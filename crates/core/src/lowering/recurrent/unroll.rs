//! What all recurrent layers share: their input's layout, the two products of their gates, and the walk through
//! time.
//!
//! The product with the input does not depend on the state, so one large product does it for all steps. Each step
//! then takes its rows of that, and adds the product with the hidden state:
//!
//! ```text
//!                      gate 0   gate 1   ...
//!             step 0 [ units  | units  | ... ]  `batch` rows
//! x * W + b = step 1 [        |        |     ]  ──►  + hidden * R + rb  ──►  the cell  ──►  next states
//!             ...
//! ```

use super::{Gate, RecurrentInputs};
use crate::layer::{BinaryOp, CompareOp, MatMul};
use crate::{DataType, Error, ErrorKind, Result, StaticGraph, ValueId, ensure, invalid};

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
pub(super) struct Unroller {
    sequence: Sequence,
    /// Floats of shape `[steps * batch, features]`. The layer computes in their type.
    x: ValueId,
    /// The length of each sequence, as `i32[batch, 1]`.
    lengths: Option<ValueId>,
    /// Without one, the input is a single step, and the first output has no such axis either.
    has_time_axis: bool,
    steps: usize,
    batch: usize,
    features: usize,
    /// The width of each gate, and of an LSTM's cell state.
    pub units: usize,
    /// The width of the hidden state, which differs from `units` only after a projection.
    pub outputs: usize,
}

/// A state before the first step.
pub(super) struct InitialState {
    /// Its contents, whose type the state keeps. Without them it is zeros, in the type that the layer computes in.
    pub given: Option<ValueId>,
    /// Its elements for each sequence.
    pub width: usize,
}

impl Unroller {
    pub fn new(graph: &mut StaticGraph, sequence: Sequence, given: &RecurrentInputs) -> Result<Self> {
        let x = graph.to_float(given.x.ok_or_else(|| invalid!("the input is missing"))?)?;
        let shape = graph.shape(x);
        let (time_major_x, [steps, batch, features]) = match *shape {
            [batch, features] => (x, [1, batch, features]),
            [steps, batch, features] if sequence.time_major => (x, [steps, batch, features]),
            [batch, steps, features] => (graph.transpose(x, &[1, 0, 2])?, [steps, batch, features]),
            _ => return Err(invalid!("the input's shape {shape} must have two or three axes")),
        };
        if steps > Sequence::MAX_STEPS {
            let message = format!("{steps} steps are above the limit of {}", Sequence::MAX_STEPS);
            return Err(Error::new(ErrorKind::Limit, message));
        }

        let recurrent = given.gates.iter().find_map(|gate| gate.recurrent_weights);
        let recurrent = graph.shape(recurrent.ok_or_else(|| invalid!("the recurrent weights are missing"))?);
        let (units, outputs) = match *recurrent {
            [units, outputs] if units == outputs || given.projection.is_some() => (units, outputs),
            _ => return Err(invalid!("recurrent weights of shape {recurrent} must be a square matrix")),
        };

        let as_column = |lengths| {
            let lengths = graph.cast(lengths, DataType::I32)?;
            graph.reshape(lengths, &[batch, 1])
        };
        let lengths = given.lengths.map(as_column).transpose()?;
        let x = graph.reshape(time_major_x, &[steps * batch, features])?;
        let has_time_axis = shape.rank() == 3;
        Ok(Self { sequence, x, lengths, has_time_axis, steps, batch, features, units, outputs })
    }

    /// An optional parameter, in the type that the layer computes in. It must have these dimensions, and an error
    /// calls it by its `role`.
    pub fn parameter(
        &self,
        graph: &mut StaticGraph,
        role: &str,
        value: Option<ValueId>,
        dims: &[usize],
    ) -> Result<Option<ValueId>> {
        let Some(value) = value else { return Ok(None) };
        ensure!(*graph.shape(value) == *dims, "the {role} {} must have shape {dims:?}", graph.info(value));
        graph.convert_like(value, self.x).map(Some)
    }

    /// Joins the parameters of some gates, and multiplies the input of all steps by their weights at once.
    pub fn gate_products(&self, graph: &mut StaticGraph, gates: &[Gate]) -> Result<GateProducts> {
        let Self { units, features, outputs, batch, .. } = *self;
        let weights = self.join(graph, gates, "weights", |gate| gate.weights, &[units, features])?;
        let bias = self.join(graph, gates, "bias", |gate| gate.bias, &[units])?;
        let input_products = graph.layer(MatMul::FULLY_CONNECTED, [self.x, weights, bias])?;
        let recurrent_weights =
            self.join(graph, gates, "recurrent weights", |gate| gate.recurrent_weights, &[units, outputs])?;
        let recurrent_bias =
            self.join(graph, gates, "recurrent bias", |gate| gate.recurrent_bias, &[units])?;
        Ok(GateProducts { input_products, recurrent_weights, recurrent_bias, batch })
    }

    /// One [parameter](Self::parameter) of several gates, joined along the units. A vector that is absent is zeros.
    fn join(
        &self,
        graph: &mut StaticGraph,
        gates: &[Gate],
        role: &str,
        field: fn(&Gate) -> Option<ValueId>,
        dims: &[usize],
    ) -> Result<ValueId> {
        let mut parts = Vec::new();
        for gate in gates {
            parts.push(match self.parameter(graph, role, field(gate), dims)? {
                Some(part) => part,
                None if dims.len() == 1 => graph.zeros(graph.element_type(self.x), dims)?,
                None => return Err(invalid!("a gate has no {role}")),
            });
        }
        graph.concat(&parts, 0)
    }

    /// Gives the hidden state of all steps, and then the last value of each state.
    ///
    /// `cell` is called with each step's index and the states before it, as floats, and gives the states after it.
    /// The hidden state is the first.
    pub fn unroll<const N: usize>(
        &self,
        graph: &mut StaticGraph,
        initial: [InitialState; N],
        mut cell: impl FnMut(&mut StaticGraph, usize, [ValueId; N]) -> Result<[ValueId; N]>,
    ) -> Result<Vec<ValueId>> {
        let float_type = graph.element_type(self.x);
        let mut states = [self.x; N];
        for (state, InitialState { given, width }) in states.iter_mut().zip(initial) {
            *state = match given {
                Some(given) => graph.reshape(given, &[self.batch, width])?,
                None => graph.zeros(float_type.clone(), &[self.batch, width])?,
            };
        }
        let zero_output = graph.zeros(graph.element_type(states[0]), &[])?;

        let mut step_outputs = vec![zero_output; self.steps];
        for index in 0..self.steps {
            let step = if self.sequence.reverse { self.steps - 1 - index } else { index };
            let mut before = states;
            for state in &mut before {
                *state = graph.convert(*state, &float_type)?;
            }
            let after = cell(graph, step, before)?;

            // A sequence that has ended keeps its states, and gives zeros.
            let is_running = self.is_running(graph, step)?;
            let if_running = |graph: &mut StaticGraph, then: ValueId, otherwise: ValueId| match is_running {
                Some(is_running) => graph.select(is_running, then, otherwise),
                None => Ok(then),
            };
            for (state, after) in states.iter_mut().zip(after) {
                let after = graph.convert_like(after, *state)?;
                *state = if_running(graph, after, *state)?;
            }
            step_outputs[step] = if_running(graph, states[0], zero_output)?;
        }

        let all_steps = match step_outputs[..] {
            [] => graph.broadcast(zero_output, &[0, self.batch, self.outputs])?,
            _ => graph.concat(&step_outputs, 0)?,
        };
        let all_steps = self.in_input_layout(graph, all_steps)?;
        Ok([all_steps].into_iter().chain(states).collect())
    }

    /// Whether each sequence reaches a step. `None` if they have no lengths, so that all do.
    fn is_running(&self, graph: &mut StaticGraph, step: usize) -> Result<Option<ValueId>> {
        let Some(lengths) = self.lengths else { return Ok(None) };
        let step = graph.scalar(DataType::I32, step as f64)?;
        graph.compare(CompareOp::Less, step, lengths).map(Some)
    }

    /// The `[steps * batch, outputs]` hidden states, with the axes that the input had.
    fn in_input_layout(&self, graph: &mut StaticGraph, rows: ValueId) -> Result<ValueId> {
        if !self.has_time_axis {
            return graph.reshape(rows, &[self.batch, self.outputs]);
        }
        let time_major = graph.reshape(rows, &[self.steps, self.batch, self.outputs])?;
        if self.sequence.time_major { Ok(time_major) } else { graph.transpose(time_major, &[1, 0, 2]) }
    }
}

/// The two products of some gates, whose results lie side by side in rows of `gates * units`.
pub(super) struct GateProducts {
    /// `x * weights + bias`, with `batch` rows for each step.
    input_products: ValueId,
    recurrent_weights: ValueId,
    recurrent_bias: ValueId,
    batch: usize,
}

impl GateProducts {
    /// A step's input product plus its recurrent product, which is first multiplied by `recurrent_factor`, if
    /// given.
    pub fn sum(
        &self,
        graph: &mut StaticGraph,
        step: usize,
        hidden: ValueId,
        recurrent_factor: Option<ValueId>,
    ) -> Result<ValueId> {
        let input = graph.slice(self.input_products, 0, step * self.batch..(step + 1) * self.batch)?;
        let recurrent =
            graph.layer(MatMul::FULLY_CONNECTED, [hidden, self.recurrent_weights, self.recurrent_bias])?;
        let recurrent = graph.apply_parameter(BinaryOp::Mul, recurrent, recurrent_factor)?;
        graph.add(recurrent, input)
    }
}
