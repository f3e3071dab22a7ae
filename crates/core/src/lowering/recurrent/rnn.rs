//! The plain recurrent layer: `h' = tanh(W x + R h + b)`, with `x` for the step's input and `h` for the hidden
//! state.

use super::assemble::Assembler;
use super::{RecurrentInputs, Sequence};
use crate::layer::{Cell, Formula, Lowering, Recurrence, UnaryOp};
use crate::lowering::Inputs;
use crate::{Layer, Result, StaticGraph, ValueId};

/// A recurrence with one gate: [`RecurrentInputs`] to the hidden state of each step and the last one.
#[derive(Clone, Debug)]
pub struct Rnn {
    /// How it goes through its input.
    pub sequence: Sequence,
    /// Any elementwise layer with one input; `tanh` by default.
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
        let assembler = Assembler::new(graph, self.sequence, &given)?;
        let operands = assembler.operands(graph, &given.gates)?;
        let layer = Recurrence {
            candidate_activation: Formula::clip(self.gate_clip)?.then_activation(graph, &self.activation)?,
            ..Recurrence::new(Cell::Rnn, self.sequence.direction())
        };
        assembler.finish(graph, layer, operands)
    }
}
