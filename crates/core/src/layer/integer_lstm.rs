//! The loop over time of an LSTM with 8-bit activations and a 16-bit cell, in fixed-point arithmetic.
//!
//! It is LiteRT's `LstmStepInteger8x8_16`, bit for bit. A recurrence spreads each rounding error over all later
//! steps, so this layer has roundings of its own, and not those of [`quantized`](crate::quantized).

use std::ops::RangeInclusive;

use super::operands::Operands;
use super::recurrence::{check_plain, named_operands};
use super::{Cell, Coupling, RecurrenceDims};
use crate::error::ensure_operands;
use crate::{DataType, Error, Extent, Result, Shape, TensorInfo, ensure};

/// Takes an integer LSTM forward through all steps of a batch of sequences. [`IntegerLstmOperands`] lists the inputs.
///
/// The outputs are the hidden state after each step, `i8[steps, batch, outputs]`, the last one, and the last cell
/// state. All operands are plain integers, whose scales the multipliers stand for. One step computes:
///
/// ```text
/// sum    = sums ⊗ sum_multipliers                            for each gate. Each line saturates to i16
/// sum   += (weights · (hidden - hidden_zero_point)) ⊗ weight_multipliers
/// sum   += (peepholes * cell) ⊗ peephole_multipliers         the output gate reads the new cell state
/// gate   = gate_table[sum], or candidate_table[sum]
/// cell   = (forget * cell) >> 15 + (input * candidate) >> (15 + cell_integer_bits)      within cell_range
/// result = (output * cell_table[cell]) ⊗ result_multipliers + result_zero_point         within i8
/// hidden = (projection · (result - result_zero_point) + projection_bias) ⊗ projection_multipliers
///          + hidden_zero_point                               within projection_range; or else the result itself
/// ```
///
/// Sums of products wrap in `i32`, and `>>` rounds halves away from zero.
///
/// A list of `n` *multipliers* is an `i32[2, n]`: a row of mantissas, and a row of exponents, which are taken within
/// [`Self::EXPONENTS`]. `x ⊗ multiplier` is `x * mantissa * 2^(exponent - 31)`, rounded twice: halves up as it is
/// divided by `2^31`, and then halves away from zero as it is shifted by a negative exponent.
///
/// A *table* is an `i16[65536]`, with an entry for each `i16` at the position that its bits make as a `u16`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IntegerLstm {
    /// Whether the input gate is one minus the forget gate, which is that with its low 15 bits flipped. The gates are
    /// in the order of [`Coupling::InputFromForget`] if so, and otherwise in that of [`Coupling::Separate`].
    pub coupled: bool,
    /// The bits of the cell state that lie before the binary point, at most 15.
    pub cell_integer_bits: u32,
    /// The values that a new cell state is clamped to.
    pub cell_range: RangeInclusive<i16>,
    /// The values that a projection is clamped to.
    pub projection_range: RangeInclusive<i8>,
    /// The hidden state that stands for zero.
    pub hidden_zero_point: i8,
    /// The result, before any projection, that stands for zero.
    pub result_zero_point: i8,
}

named_operands! {
    /// The inputs of an [`IntegerLstm`], in their order.
    pub struct IntegerLstmOperands {
        required {
            /// `i32[steps, batch, gates * units]`: the exact sums of the input's product, with its bias.
            sums,
            /// A multiplier for each of `gates * units`.
            sum_multipliers,
            /// `i8[gates * units, outputs]`, which multiply the hidden state.
            weights,
            /// A multiplier for each of `gates * units`.
            weight_multipliers,
            /// A multiplier for each unit.
            result_multipliers,
            /// `i8[batch, outputs]`: the hidden state before the first step.
            hidden,
            /// `i16[batch, units]`: the cell state before the first step.
            cell,
            /// The table of the sigmoid.
            gate_table,
            /// The table of `tanh`, for a gate's sum.
            candidate_table,
            /// The table of `tanh`, for the cell state.
            cell_table,
        }
        optional {
            /// `i16[(gates - 1) * units]`
            peepholes,
            /// A multiplier for each peephole, if there are any.
            peephole_multipliers,
            /// `i8[outputs, units]`. Without it, `outputs` equals `units`.
            projection,
            /// A multiplier for each of `outputs`, if there is a projection.
            projection_multipliers,
            /// `i32[outputs]`, if there is a projection.
            projection_bias,
        }
    }
}

impl IntegerLstm {
    /// The exponents that a multiplier can have.
    pub const EXPONENTS: RangeInclusive<i32> = -31..=30;
    /// The entries of a table.
    pub const TABLE_LEN: usize = 1 << 16;
    /// The bits of a gate's value that lie after the binary point, which is all but its sign.
    pub const GATE_BITS: u32 = 15;

    /// The number of gates, the candidate included.
    pub fn gates(&self) -> usize {
        Cell::Lstm(if self.coupled { Coupling::InputFromForget } else { Coupling::Separate }).gates()
    }

    /// The sizes, given the shapes of `sums` and `weights`. Panics unless they have three axes and two.
    pub fn dims(&self, sums: &Shape, weights: &Shape) -> RecurrenceDims {
        let gates = self.gates();
        let units = weights[0] / gates;
        RecurrenceDims { steps: sums[0], batch: sums[1], directions: 1, gates, units, outputs: weights[1] }
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<Vec<TensorInfo>> {
        use DataType::{I8, I16, I32};

        let given = IntegerLstmOperands::from_list(inputs.0)?;
        let IntegerLstmOperands { sums, weights, hidden, cell, .. } = given;
        ensure!(sums.rank() == 3 && weights.rank() == 2, "{sums} must have three axes, and {weights} two");
        let bits = self.cell_integer_bits;
        ensure!(bits <= Self::GATE_BITS, "a cell state of 16 bits cannot have {bits} integer bits");
        ensure!(!self.cell_range.is_empty() && !self.projection_range.is_empty(), "a range is empty");
        let projects = given.projection.is_some();
        let are_complete = given.peephole_multipliers.is_some() == given.peepholes.is_some()
            && given.projection_multipliers.is_some() == projects
            && given.projection_bias.is_some() == projects;
        ensure_operands!(are_complete, "the peepholes or the projection lack some of their inputs");

        let (steps, batch) = (sums.shape().extent(0), sums.shape().extent(1));
        let units = Extent::from(weights.shape()[0] / self.gates());
        let width = units * self.gates();
        let outputs = if projects { weights.shape().extent(1) } else { units };
        check_plain("recurrent weights", Some(weights), I8, &[width, outputs])?;
        check_plain("input's product", Some(sums), I32, &[steps, batch, width])?;
        check_plain("hidden state", Some(hidden), I8, &[batch, outputs])?;
        check_plain("cell state", Some(cell), I16, &[batch, units])?;
        check_plain("peepholes", given.peepholes, I16, &[width - units])?;
        check_plain("projection", given.projection, I8, &[outputs, units])?;
        check_plain("projection bias", given.projection_bias, I32, &[outputs])?;
        for table in [given.gate_table, given.candidate_table, given.cell_table] {
            check_plain("table", Some(table), I16, &[Self::TABLE_LEN.into()])?;
        }
        for (multipliers, count) in [
            (Some(given.sum_multipliers), width),
            (Some(given.weight_multipliers), width),
            (Some(given.result_multipliers), units),
            (given.peephole_multipliers, width - units),
            (given.projection_multipliers, outputs),
        ] {
            check_plain("multipliers", multipliers, I32, &[2.into(), count])?;
        }
        Ok(vec![hidden.with_shape(&[steps, batch, outputs])?, hidden.clone(), cell.clone()])
    }
}
