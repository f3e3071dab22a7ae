use super::unroll::Timeline;
use super::{Gate, RecurrentInputs, Sequence};
use crate::layer::{Axes, BinaryOp, LayerNorm, Lowering, MatMul, UnaryOp};
use crate::lowering::emit::{Inputs, like};
use crate::{Layer, Result, StaticGraph, ValueId, ensure, invalid};

/// Long short-term memory: [`RecurrentInputs`] to the hidden state of each step, the last one and the last cell.
///
/// The gates are input, forget, cell and output. If one of the first two is left at its default, it is one
/// minus the other (CIFG). An activation is any layer with one input.
#[derive(Clone, Debug)]
pub struct Lstm {
    /// How it goes through its input.
    pub sequence: Sequence,
    /// For the input, forget and output gates; the sigmoid by default.
    pub gate_activation: Layer,
    /// For the cell gate; `tanh` by default.
    pub cell_activation: Layer,
    /// For the cell state on its way to the output; `tanh` by default.
    pub output_activation: Layer,
    /// Bounds the magnitude of each gate before its activation.
    pub gate_clip: Option<f32>,
    /// Bounds the magnitude of the cell state.
    pub cell_clip: Option<f32>,
    /// Bounds the magnitude of the projection.
    pub projection_clip: Option<f32>,
    /// Keeps the divisor of layer normalisation from zero.
    pub norm_epsilon: f32,
}

impl Default for Lstm {
    fn default() -> Self {
        Self {
            sequence: Sequence::default(),
            gate_activation: UnaryOp::Sigmoid.into(),
            cell_activation: UnaryOp::Tanh.into(),
            output_activation: UnaryOp::Tanh.into(),
            gate_clip: None,
            cell_clip: None,
            projection_clip: None,
            norm_epsilon: 1e-8,
        }
    }
}

/// What an LSTM's gate does with its share of the products.
struct Finish {
    columns: std::ops::Range<usize>,
    peephole: Option<ValueId>,
    norm_scale: Option<ValueId>,
    norm_bias: Option<ValueId>,
}

impl Lstm {
    fn gate(
        &self,
        graph: &mut StaticGraph,
        finish: &Finish,
        [sums, cell]: [ValueId; 2],
        activation: &Layer,
    ) -> Result<ValueId> {
        let mut sum = graph.slice(sums, 1, finish.columns.clone())?;
        if let Some(peephole) = finish.peephole {
            let glimpse = graph.layer(BinaryOp::Mul, [cell, peephole])?;
            sum = graph.layer(BinaryOp::Add, [sum, glimpse])?;
        }
        if finish.norm_scale.is_some() {
            let norm = LayerNorm { axes: Axes::new([1])?, epsilon: self.norm_epsilon, center: true };
            sum = graph.layer(norm, [Some(sum), finish.norm_scale, finish.norm_bias])?;
        }
        activate(graph, sum, self.gate_clip, activation)
    }
}

impl Lowering for Lstm {
    fn name(&self) -> &str {
        "Lstm"
    }

    fn output_count(&self) -> usize {
        3
    }

    fn lower(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<Vec<ValueId>> {
        let given = RecurrentInputs::parse(inputs, 4)?;
        let timeline = Timeline::new(graph, self.sequence, &given)?;
        let Timeline { units, outputs, .. } = timeline;
        let projection = timeline.parameter(graph, "projection", given.projection, &[outputs, units])?;
        let projection_bias =
            timeline.parameter(graph, "projection bias", given.projection_bias, &[outputs])?;
        ensure!(projection.is_some() || projection_bias.is_none(), "the projection bias has no projection");

        let (mut present, mut finishes) = (Vec::new(), [const { None }; 4]);
        for (mut gate, finish) in given.gates.iter().copied().zip(&mut finishes) {
            if gate != Gate::default() {
                let mut vector = |role, value| timeline.parameter(graph, role, value, &[units]);
                *finish = Some(Finish {
                    columns: present.len() * units..(present.len() + 1) * units,
                    peephole: vector("peephole", gate.peephole)?,
                    norm_scale: vector("norm scale", gate.norm_scale)?,
                    norm_bias: vector("bias", gate.bias.take_if(|_| gate.norm_scale.is_some()))?,
                });
                present.push(gate);
            }
        }
        let missing = || invalid!("only one gate may be missing, the input or the forget gate");
        let [input_gate, forget_gate, Some(cell_gate), Some(output_gate)] = &finishes else {
            return Err(missing());
        };
        let products = timeline.project(graph, &present)?;

        timeline.unroll(
            graph,
            [(given.hidden, outputs), (given.cell, units)],
            |graph, step, [hidden, cell]| {
                let sums = products.sum(graph, step, hidden, None)?;
                let mut gate = |finish| self.gate(graph, finish, [sums, cell], &self.gate_activation);
                let (admit, keep) = (input_gate.as_ref().map(&mut gate), forget_gate.as_ref().map(&mut gate));
                let complement = UnaryOp::Linear { scale: -1.0, offset: 1.0 };
                let (admit, keep) = match (admit.transpose()?, keep.transpose()?) {
                    (Some(admit), Some(keep)) => (admit, keep),
                    (Some(admit), None) => (admit, graph.layer(complement, [admit])?),
                    (None, Some(keep)) => (graph.layer(complement, [keep])?, keep),
                    (None, None) => return Err(missing()),
                };
                let candidate = self.gate(graph, cell_gate, [sums, cell], &self.cell_activation)?;
                let terms = [
                    graph.layer(BinaryOp::Mul, [cell, keep])?,
                    graph.layer(BinaryOp::Mul, [candidate, admit])?,
                ];
                let cell = graph.layer(BinaryOp::Add, terms)?;
                let cell = clip(graph, cell, self.cell_clip)?;
                // The output sees the cell as it is stored: rounded and saturated, if it is quantized.
                let stored = like(graph, cell, given.cell.unwrap_or(cell))?;
                let cell = like(graph, stored, cell)?;

                let show = self.gate(graph, output_gate, [sums, cell], &self.gate_activation)?;
                let shown = activate(graph, cell, None, &self.output_activation)?;
                let mut hidden = graph.layer(BinaryOp::Mul, [shown, show])?;
                if projection.is_some() {
                    hidden =
                        graph.layer(MatMul::FULLY_CONNECTED, [Some(hidden), projection, projection_bias])?;
                    hidden = clip(graph, hidden, self.projection_clip)?;
                }
                Ok([hidden, stored])
            },
        )
    }
}

/// A gated recurrent unit: [`RecurrentInputs`] to the hidden state of each step and the last one.
///
/// The gates are update, reset and candidate. An activation is any layer with one input.
#[derive(Clone, Debug)]
pub struct Gru {
    /// How it goes through its input.
    pub sequence: Sequence,
    /// For the update and reset gates; the sigmoid by default.
    pub gate_activation: Layer,
    /// For the candidate; `tanh` by default.
    pub candidate_activation: Layer,
    /// Bounds the magnitude of each gate before its activation.
    pub gate_clip: Option<f32>,
    /// Whether the reset gate multiplies the candidate's recurrent product, and not the hidden state before it.
    pub reset_after: bool,
}

impl Default for Gru {
    fn default() -> Self {
        Self {
            sequence: Sequence::default(),
            gate_activation: UnaryOp::Sigmoid.into(),
            candidate_activation: UnaryOp::Tanh.into(),
            gate_clip: None,
            reset_after: false,
        }
    }
}

impl Lowering for Gru {
    fn name(&self) -> &str {
        "Gru"
    }

    fn output_count(&self) -> usize {
        2
    }

    fn lower(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<Vec<ValueId>> {
        let given = RecurrentInputs::parse(inputs, 3)?.without_cell()?;
        let timeline = Timeline::new(graph, self.sequence, &given)?;
        let (gates, units) = (timeline.project(graph, &given.gates[..2])?, timeline.units);
        let candidates = timeline.project(graph, &given.gates[2..])?;
        timeline.unroll(graph, [(given.hidden, units)], |graph, step, [hidden]| {
            let sums = gates.sum(graph, step, hidden, None)?;
            let both = activate(graph, sums, self.gate_clip, &self.gate_activation)?;
            let (update, reset) = (graph.slice(both, 1, 0..units)?, graph.slice(both, 1, units..2 * units)?);
            let sum = if self.reset_after {
                candidates.sum(graph, step, hidden, Some(reset))?
            } else {
                let remembered = graph.layer(BinaryOp::Mul, [hidden, reset])?;
                candidates.sum(graph, step, remembered, None)?
            };
            let candidate = activate(graph, sum, self.gate_clip, &self.candidate_activation)?;
            let difference = graph.layer(BinaryOp::Sub, [hidden, candidate])?;
            let kept = graph.layer(BinaryOp::Mul, [difference, update])?;
            Ok([graph.layer(BinaryOp::Add, [kept, candidate])?])
        })
    }
}

/// A recurrence with one gate: [`RecurrentInputs`] to the hidden state of each step and the last one.
#[derive(Clone, Debug)]
pub struct Rnn {
    /// How it goes through its input.
    pub sequence: Sequence,
    /// Any layer with one input; `tanh` by default.
    pub activation: Layer,
    /// Bounds the magnitude of the sum before its activation.
    pub gate_clip: Option<f32>,
}

impl Default for Rnn {
    fn default() -> Self {
        Self { sequence: Sequence::default(), activation: UnaryOp::Tanh.into(), gate_clip: None }
    }
}

impl Lowering for Rnn {
    fn name(&self) -> &str {
        "Rnn"
    }

    fn output_count(&self) -> usize {
        2
    }

    fn lower(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<Vec<ValueId>> {
        let given = RecurrentInputs::parse(inputs, 1)?.without_cell()?;
        let timeline = Timeline::new(graph, self.sequence, &given)?;
        let products = timeline.project(graph, &given.gates)?;
        timeline.unroll(graph, [(given.hidden, timeline.units)], |graph, step, [hidden]| {
            let sum = products.sum(graph, step, hidden, None)?;
            Ok([activate(graph, sum, self.gate_clip, &self.activation)?])
        })
    }
}

fn clip(graph: &mut StaticGraph, x: ValueId, bound: Option<f32>) -> Result<ValueId> {
    let Some(bound) = bound else { return Ok(x) };
    ensure!(bound >= 0.0, "the clip {bound} is not a magnitude");
    graph.layer(UnaryOp::Clamp { min: -bound, max: bound }, [x])
}

fn activate(graph: &mut StaticGraph, x: ValueId, bound: Option<f32>, activation: &Layer) -> Result<ValueId> {
    let x = clip(graph, x, bound)?;
    graph.layer(activation.clone(), [x])
}
