//! The many inputs of a recurrent layer, by name.
//!
//! A node only has a list of inputs. [`RecurrentInputs`] turns into that list, and the lowerings parse it again:
//! six entries for the layer as a whole, and then six for each gate, in the order of the structs' fields.

use crate::lowering::Inputs;
use crate::{Result, ValueId, ensure};

/// The parameters of one gate of a recurrent layer. Vectors have an element for each unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    /// `[units, inputs]`, for the step's input.
    pub weights: Option<ValueId>,
    /// `[units, outputs]`, for the hidden state.
    pub recurrent_weights: Option<ValueId>,
    /// Added to the sum of both products.
    pub bias: Option<ValueId>,
    /// Added to the recurrent product.
    pub recurrent_bias: Option<ValueId>,
    /// An LSTM's factors on the cell state. Its cell gate has none.
    pub peephole: Option<ValueId>,
    /// If present, the sum is layer-normalised and multiplied by this before `bias` is added.
    pub norm_scale: Option<ValueId>,
}

/// The inputs of an [`Lstm`](super::Lstm), a [`Gru`](super::Gru) or an [`Rnn`](super::Rnn), by name.
///
/// Any may be quantized. The layer computes in floats, quantizes a quantized state again after each step,
/// and gives its outputs in the types of the initial states.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecurrentInputs {
    /// `[batch, steps, inputs]` or `[steps, batch, inputs]`; or `[batch, inputs]` for a single step.
    pub x: Option<ValueId>,
    /// The hidden state before the first step, `[batch, outputs]`; zeros if absent.
    pub hidden: Option<ValueId>,
    /// An LSTM's cell state before the first step, `[batch, units]`; zeros if absent.
    pub cell: Option<ValueId>,
    /// Each sequence's length, `[batch]`. Beyond it, the states stay as they are and the output is zero.
    pub lengths: Option<ValueId>,
    /// `[outputs, units]`, by which an LSTM multiplies its result. Without it, `outputs` equals `units`.
    pub projection: Option<ValueId>,
    /// `[outputs]`, added to the projection.
    pub projection_bias: Option<ValueId>,
    /// The gates, in the order that the layer lists.
    pub gates: Vec<Gate>,
}

/// How many entries the layer as a whole, and then each gate, has in the list of inputs.
const GROUP_LEN: usize = 6;

impl RecurrentInputs {
    /// The inverse of [`Self::into_iter`], for a layer with this many gates.
    pub(super) fn parse(inputs: Inputs, gates: usize) -> Result<Self> {
        ensure!(inputs.len() <= GROUP_LEN * (1 + gates), "has more than {gates} gates");
        let group =
            |index: usize| std::array::from_fn(|at| inputs.get(GROUP_LEN * index + at).copied().flatten());
        let gate =
            |[weights, recurrent_weights, bias, recurrent_bias, peephole, norm_scale]: [_; GROUP_LEN]| Gate {
                weights,
                recurrent_weights,
                bias,
                recurrent_bias,
                peephole,
                norm_scale,
            };
        let [x, hidden, cell, lengths, projection, projection_bias] = group(0);
        let gates = (1..=gates).map(group).map(gate).collect();
        Ok(Self { x, hidden, cell, lengths, projection, projection_bias, gates })
    }

    /// Refuses what only an LSTM has.
    pub(super) fn without_cell(self) -> Result<Self> {
        let has_cell = self.cell.is_some();
        let has_projection = self.projection.is_some() || self.projection_bias.is_some();
        let has_lstm_gate =
            self.gates.iter().any(|gate| gate.peephole.is_some() || gate.norm_scale.is_some());
        ensure!(
            !has_cell && !has_projection && !has_lstm_gate,
            "only an LSTM has a cell state, peepholes, a projection or layer normalisation"
        );
        Ok(self)
    }
}

impl IntoIterator for RecurrentInputs {
    type Item = Option<ValueId>;
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        let mut inputs =
            vec![self.x, self.hidden, self.cell, self.lengths, self.projection, self.projection_bias];
        for Gate { weights, recurrent_weights, bias, recurrent_bias, peephole, norm_scale } in self.gates {
            inputs.extend([weights, recurrent_weights, bias, recurrent_bias, peephole, norm_scale]);
        }
        inputs.into_iter()
    }
}
