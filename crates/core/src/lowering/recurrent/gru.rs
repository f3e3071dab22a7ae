//! The gated recurrent unit. With `x` for the step's input and `h` for the hidden state:
//!
//! ```text
//! update    = sigmoid(W_z x + b_z + R_z h + rb_z)
//! reset     = sigmoid(W_r x + b_r + R_r h + rb_r)
//! candidate = tanh(W_c x + b_c + R_c (reset * h) + rb_c)      or, with `reset_after`,
//!             tanh(W_c x + b_c + reset * (R_c h + rb_c))
//! h'        = update * (h - candidate) + candidate
//! ```

use super::unroll::{InitialState, Unroller};
use super::{RecurrentInputs, Sequence, activate};
use crate::layer::{Lowering, UnaryOp};
use crate::lowering::Inputs;
use crate::{Layer, Result, StaticGraph, ValueId};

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
        let unroller = Unroller::new(graph, self.sequence, &given)?;
        let units = unroller.units;
        // The candidate depends on the reset gate, so it cannot share the other gates' products.
        let gate_products = unroller.gate_products(graph, &given.gates[..2])?;
        let candidate_products = unroller.gate_products(graph, &given.gates[2..])?;

        unroller.unroll(
            graph,
            [InitialState { given: given.hidden, width: units }],
            |graph, step, [hidden]| {
                let sums = gate_products.sum(graph, step, hidden, None)?;
                let gates = activate(graph, sums, self.gate_clip, &self.gate_activation)?;
                let update = graph.slice(gates, 1, 0..units)?;
                let reset = graph.slice(gates, 1, units..2 * units)?;
                let sum = if self.reset_after {
                    candidate_products.sum(graph, step, hidden, Some(reset))?
                } else {
                    let reset_hidden = graph.mul(hidden, reset)?;
                    candidate_products.sum(graph, step, reset_hidden, None)?
                };
                let candidate = activate(graph, sum, self.gate_clip, &self.candidate_activation)?;
                let difference = graph.sub(hidden, candidate)?;
                let kept = graph.mul(difference, update)?;
                Ok([graph.add(kept, candidate)?])
            },
        )
    }
}
