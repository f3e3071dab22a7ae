//! The gated recurrent unit. With `x` for the step's input and `h` for the hidden state:
//!
//! ```text
//! update    = sigmoid(W_z x + b_z + R_z h + rb_z)
//! reset     = sigmoid(W_r x + b_r + R_r h + rb_r)
//! candidate = tanh(W_c x + b_c + R_c (reset * h) + rb_c)      or, with `reset_after`,
//!             tanh(W_c x + b_c + reset * (R_c h + rb_c))
//! h'        = update * (h - candidate) + candidate
//! ```

use super::assemble::Assembler;
use super::{RecurrentInputs, Sequence};
use crate::layer::{Cell, Formula, Lowering, Recurrence, UnaryOp};
use crate::lowering::Inputs;
use crate::{Layer, Result, StaticGraph, ValueId};

/// A gated recurrent unit: [`RecurrentInputs`] to the hidden state of each step and the last one.
///
/// The gates are update, reset and candidate. An activation is any elementwise layer with one input.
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
    /// Whether the reset gate multiplies the candidate's recurrent product. Otherwise it multiplies the hidden
    /// state that enters that product.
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
        let assembler = Assembler::new(graph, self.sequence, &given)?;
        let operands = assembler.operands(graph, &given.gates)?;
        let clip = Formula::clip(self.gate_clip)?;
        let layer = Recurrence {
            gate_activation: clip.clone().then_activation(graph, &self.gate_activation)?,
            candidate_activation: clip.then_activation(graph, &self.candidate_activation)?,
            ..Recurrence::new(Cell::Gru { reset_after: self.reset_after }, self.sequence.direction())
        };
        assembler.finish(graph, layer, operands)
    }
}
