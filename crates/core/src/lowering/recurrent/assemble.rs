//! What all recurrent lowerings share: bringing their input and parameters into the shapes and the type that a
//! [`Recurrence`] takes, and its results back.

use super::{Gate, RecurrentInputs};
use crate::layer::{Direction, MatMul, Recurrence, RecurrenceOperands};
use crate::{DataType, Result, StaticGraph, ValueId, ensure, invalid};

/// How a recurrent layer goes through its input. Its first output has the same layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sequence {
    /// Whether the steps come before the batch.
    pub time_major: bool,
    /// Whether each sequence is read from its last step to its first.
    pub reverse: bool,
}

impl Sequence {
    /// Release 0.1's limit on the steps.
    #[deprecated(note = "a recurrence may have any number of steps")]
    pub const MAX_STEPS: usize = 1 << 16;

    pub(super) fn direction(self) -> Direction {
        if self.reverse { Direction::Backward } else { Direction::Forward }
    }

    /// An input in this layout as `[steps, batch, features]`. One of `[batch, features]` is a single step.
    pub fn to_time_major(self, graph: &mut StaticGraph, x: ValueId) -> Result<ValueId> {
        let shape = graph.shape(x);
        match shape.rank() {
            2 => graph.reshape(x, &[1.into(), shape.extent(0), shape.extent(1)]),
            3 if self.time_major => Ok(x),
            3 => graph.transpose(x, &[1, 0, 2]),
            _ => Err(invalid!("the input's shape {shape} must have two or three axes")),
        }
    }

    /// The inverse of [`Self::to_time_major`]: gives `y`, which is `[steps, batch, outputs]`, the layout of the
    /// input `x`.
    pub fn to_input_layout(self, graph: &mut StaticGraph, y: ValueId, x: ValueId) -> Result<ValueId> {
        let [_, batch, outputs] = graph.dim_extents(y)?;
        match graph.rank(x) {
            2 => graph.reshape(y, &[batch, outputs]),
            _ if self.time_major => Ok(y),
            _ => graph.transpose(y, &[1, 0, 2]),
        }
    }
}

/// A recurrent layer's inputs, and the sizes that its parameters must fit.
pub(super) struct Assembler<'a> {
    sequence: Sequence,
    given: &'a RecurrentInputs,
    /// The input as it was given.
    given_x: ValueId,
    /// Floats of shape `[steps, batch, features]`. The layer computes in their type.
    x: ValueId,
    /// The width of each gate, and of an LSTM's cell state.
    pub units: usize,
    /// The width of the hidden state, which differs from `units` only after a projection.
    pub outputs: usize,
}

impl<'a> Assembler<'a> {
    pub fn new(graph: &mut StaticGraph, sequence: Sequence, given: &'a RecurrentInputs) -> Result<Self> {
        let given_x = given.x.ok_or_else(|| invalid!("the input is missing"))?;
        let x = graph.to_float(given_x)?;
        let x = sequence.to_time_major(graph, x)?;

        let recurrent = given.gates.iter().find_map(|gate| gate.recurrent_weights);
        let recurrent = graph.shape(recurrent.ok_or_else(|| invalid!("the recurrent weights are missing"))?);
        match *recurrent {
            [units, outputs] if units == outputs || given.projection.is_some() => {
                Ok(Self { sequence, given, given_x, x, units, outputs })
            }
            _ => Err(invalid!("recurrent weights of shape {recurrent} must be a square matrix")),
        }
    }

    /// The operands that every cell has, for these gates in the order that it takes them. This multiplies the input
    /// of all steps by their weights.
    pub fn operands(&self, graph: &mut StaticGraph, gates: &[Gate]) -> Result<RecurrenceOperands<ValueId>> {
        let Self { units, outputs, given, .. } = *self;
        let batch = graph.shape(self.x).extent(1);
        let features = graph.shape(self.x)[2];
        let of_gates = |field: fn(&Gate) -> Option<ValueId>| gates.iter().map(field).collect::<Vec<_>>();
        let weights = self.join(graph, "weights", &of_gates(|gate| gate.weights), &[units, features])?;
        let bias = self.join(graph, "bias", &of_gates(|gate| gate.bias), &[units])?;
        let sums = graph.layer(MatMul::FULLY_CONNECTED, [Some(self.x), weights, bias])?;

        let weights = of_gates(|gate| gate.recurrent_weights);
        let weights = self.parameter(graph, "recurrent weights", &weights, &[units, outputs])?;
        let weights = weights.ok_or_else(|| invalid!("the recurrent weights are missing"))?;
        let as_vector = |lengths| {
            let lengths = graph.cast(lengths, DataType::I32)?;
            graph.reshape(lengths, &[batch])
        };
        Ok(RecurrenceOperands {
            lengths: given.lengths.map(as_vector).transpose()?,
            bias: self.parameter(graph, "recurrent bias", &of_gates(|gate| gate.recurrent_bias), &[units])?,
            hidden: self.initial_state(graph, given.hidden, outputs)?,
            cell: self.initial_state(graph, given.cell, units)?,
            ..RecurrenceOperands::new(sums, weights)
        })
    }

    /// Like [`Self::join`], with the axis that a [`Recurrence`] has for its one direction.
    pub fn parameter(
        &self,
        graph: &mut StaticGraph,
        role: &str,
        parts: &[Option<ValueId>],
        dims: &[usize],
    ) -> Result<Option<ValueId>> {
        let Some(joined) = self.join(graph, role, parts, dims)? else { return Ok(None) };
        graph.reshape(joined, &[&[1], &graph.shape(joined)[..]].concat()).map(Some)
    }

    /// Parts that must each have these dimensions, joined along the first, in the type that the layer computes in.
    /// An error calls them by their `role`.
    ///
    /// It is `None` if all are absent. Otherwise a vector that is absent is zeros.
    fn join(
        &self,
        graph: &mut StaticGraph,
        role: &str,
        parts: &[Option<ValueId>],
        dims: &[usize],
    ) -> Result<Option<ValueId>> {
        if parts.iter().all(Option::is_none) {
            return Ok(None);
        }
        let mut converted = Vec::new();
        for &part in parts {
            converted.push(match part {
                Some(part) => {
                    let info = graph.info(part);
                    ensure!(**info.shape() == *dims, "the {role} {info} must have shape {dims:?}");
                    graph.convert_like(part, self.x)?
                }
                None if dims.len() == 1 => graph.zeros(graph.element_type(self.x), dims)?,
                None => return Err(invalid!("a gate has no {role}")),
            });
        }
        graph.concat(&converted, 0).map(Some)
    }

    fn initial_state(
        &self,
        graph: &mut StaticGraph,
        state: Option<ValueId>,
        width: usize,
    ) -> Result<Option<ValueId>> {
        let Some(state) = state else { return Ok(None) };
        let [_, batch, _] = graph.dim_extents(self.x)?;
        let state = graph.convert_like(state, self.x)?;
        graph.reshape(state, &[1.into(), batch, width.into()]).map(Some)
    }

    /// Adds the layer. Gives the hidden state of all steps, and then the last value of each state, in the types of
    /// the initial states.
    pub fn finish(
        &self,
        graph: &mut StaticGraph,
        mut layer: Recurrence,
        operands: RecurrenceOperands<ValueId>,
    ) -> Result<Vec<ValueId>> {
        let RecurrentInputs { hidden, cell, .. } = *self.given;
        layer.finish_hidden = layer.finish_hidden.then_rounding(hidden.map(|state| graph.info(state)))?;
        layer.finish_cell = layer.finish_cell.then_rounding(cell.map(|state| graph.info(state)))?;
        let mut results = graph.node(layer.into(), operands.into_list(), &[])?;

        let [steps, batch, _] = graph.dim_extents(self.x)?;
        results[0] = graph.reshape(results[0], &[steps, batch, self.outputs.into()])?;
        for (state, width) in results[1..].iter_mut().zip([self.outputs, self.units]) {
            *state = graph.reshape(*state, &[batch, width.into()])?;
        }
        for (result, initial) in results.iter_mut().zip([hidden, hidden, cell]) {
            *result = graph.convert_like(*result, initial.unwrap_or(self.x))?;
        }
        results[0] = self.sequence.to_input_layout(graph, results[0], self.given_x)?;
        Ok(results)
    }
}
