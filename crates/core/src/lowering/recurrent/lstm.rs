//! The long short-term memory. With `x` for the step's input, `h` for the hidden state and `c` for the cell state:
//!
//! ```text
//! input     = sigmoid(W_i x + R_i h + P_i * c + b_i)       P are the optional peepholes
//! forget    = sigmoid(W_f x + R_f h + P_f * c + b_f)
//! candidate = tanh   (W_c x + R_c h           + b_c)
//! c'        = forget * c + input * candidate
//! output    = sigmoid(W_o x + R_o h + P_o * c' + b_o)
//! h'        = output * tanh(c')                            then the optional projection
//! ```
//!
//! A gate with layer normalisation normalises its sum before the bias is added.

use std::ops::Range;

use super::unroll::{InitialState, Unroller};
use super::{Gate, RecurrentInputs, Sequence, activate, clip};
use crate::layer::{Axes, LayerNorm, Lowering, MatMul, UnaryOp};
use crate::lowering::Inputs;
use crate::{Error, Layer, Result, StaticGraph, ValueId, ensure, invalid};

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
    /// Added to the variance in layer normalisation.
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

impl Lowering for Lstm {
    fn name(&self) -> &str {
        "Lstm"
    }

    fn output_count(&self) -> usize {
        3
    }

    fn lower(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<Vec<ValueId>> {
        let given = RecurrentInputs::parse(inputs, 4)?;
        let unroller = Unroller::new(graph, self.sequence, &given)?;
        let Unroller { units, outputs, .. } = unroller;
        let projection = unroller.parameter(graph, "projection", given.projection, &[outputs, units])?;
        let projection_bias =
            unroller.parameter(graph, "projection bias", given.projection_bias, &[outputs])?;
        ensure!(projection.is_some() || projection_bias.is_none(), "the projection bias has no projection");

        // The gates that are present share two products, in which each has its own columns.
        let mut present = Vec::new();
        let mut tails = [const { None }; 4];
        for (mut gate, tail) in given.gates.iter().copied().zip(&mut tails) {
            if gate == Gate::default() {
                continue;
            }
            // With layer normalisation, the bias is added after that and not by the product.
            let norm_bias = if gate.norm_scale.is_some() { gate.bias.take() } else { None };
            let mut vector = |role, value| unroller.parameter(graph, role, value, &[units]);
            *tail = Some(GateTail {
                columns: present.len() * units..(present.len() + 1) * units,
                peephole: vector("peephole", gate.peephole)?,
                norm_scale: vector("norm scale", gate.norm_scale)?,
                norm_bias: vector("bias", norm_bias)?,
            });
            present.push(gate);
        }
        let [input, forget, Some(candidate), Some(output)] = tails else { return Err(missing_gate()) };
        let tails = GateTails { input, forget, candidate, output };
        let products = unroller.gate_products(graph, &present)?;

        let initial = [
            InitialState { given: given.hidden, width: outputs },
            InitialState { given: given.cell, width: units },
        ];
        unroller.unroll(graph, initial, |graph, step, [hidden, cell]| {
            let sums = products.sum(graph, step, hidden, None)?;
            let cell = self.next_cell(graph, &tails, sums, cell)?;
            // The output sees the cell as it is stored: rounded and saturated, if it is quantized.
            let stored_cell = graph.convert_like(cell, given.cell.unwrap_or(cell))?;
            let cell = graph.convert_like(stored_cell, cell)?;

            let output_gate = self.gate(graph, &tails.output, sums, cell, &self.gate_activation)?;
            let activated_cell = activate(graph, cell, None, &self.output_activation)?;
            let mut hidden = graph.mul(activated_cell, output_gate)?;
            if projection.is_some() {
                hidden = graph.layer(MatMul::FULLY_CONNECTED, [Some(hidden), projection, projection_bias])?;
                hidden = clip(graph, hidden, self.projection_clip)?;
            }
            Ok([hidden, stored_cell])
        })
    }
}

/// The parameters of what a gate computes after the products that all gates share.
struct GateTail {
    /// Where the gate's sums lie among those of all gates.
    columns: Range<usize>,
    peephole: Option<ValueId>,
    norm_scale: Option<ValueId>,
    norm_bias: Option<ValueId>,
}

struct GateTails {
    input: Option<GateTail>,
    forget: Option<GateTail>,
    candidate: GateTail,
    output: GateTail,
}

impl Lstm {
    /// `forget * cell + input * candidate`, from the `sums` of both products for all gates.
    fn next_cell(
        &self,
        graph: &mut StaticGraph,
        tails: &GateTails,
        sums: ValueId,
        cell: ValueId,
    ) -> Result<ValueId> {
        const ONE_MINUS: UnaryOp = UnaryOp::Linear { scale: -1.0, offset: 1.0 };

        let mut gate = |tail| self.gate(graph, tail, sums, cell, &self.gate_activation);
        let input = tails.input.as_ref().map(&mut gate).transpose()?;
        let forget = tails.forget.as_ref().map(&mut gate).transpose()?;
        let (input, forget) = match (input, forget) {
            (Some(input), Some(forget)) => (input, forget),
            (Some(input), None) => (input, graph.unary(ONE_MINUS, input)?),
            (None, Some(forget)) => (graph.unary(ONE_MINUS, forget)?, forget),
            (None, None) => return Err(missing_gate()),
        };
        let candidate = self.gate(graph, &tails.candidate, sums, cell, &self.cell_activation)?;
        let kept = graph.mul(cell, forget)?;
        let added = graph.mul(candidate, input)?;
        let cell = graph.add(kept, added)?;
        clip(graph, cell, self.cell_clip)
    }

    /// One gate's value, from the `sums` of both products for all gates.
    fn gate(
        &self,
        graph: &mut StaticGraph,
        tail: &GateTail,
        sums: ValueId,
        cell: ValueId,
        activation: &Layer,
    ) -> Result<ValueId> {
        let mut sum = graph.slice(sums, 1, tail.columns.clone())?;
        if let Some(peephole) = tail.peephole {
            let from_cell = graph.mul(cell, peephole)?;
            sum = graph.add(sum, from_cell)?;
        }
        if tail.norm_scale.is_some() {
            let norm = LayerNorm { axes: Axes::new([1])?, epsilon: self.norm_epsilon, center: true };
            sum = graph.layer(norm, [Some(sum), tail.norm_scale, tail.norm_bias])?;
        }
        activate(graph, sum, self.gate_clip, activation)
    }
}

fn missing_gate() -> Error {
    invalid!("only one gate may be missing, the input or the forget gate")
}
