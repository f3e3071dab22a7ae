//! Where the new steps of a call stand in their sequences.
//!
//! The sequences of a batch differ in length, and the operator is only told where each ends. A call of three steps,
//! with `.` for padding:
//!
//! ```text
//!                  cache    new steps   last   first new position
//! a first prompt            a b .       1      0
//! a later call     a b c    d e f       5      last + 1 - 3 = 3
//! with a count     a b c    d . .       3      last + 1 - 1 = 3
//! ```

use inferrite_core::layer::BinaryOp;
use inferrite_core::{DataType, StaticGraph, ValueId, ensure};

use super::inputs::GroupQueryInputs;
use crate::node::Lowered;
use crate::ops::attention::mask::query_positions;

/// The sequences of a batch, as they are after a call.
pub struct SequenceLengths {
    /// `i64[batch]`: the position of each sequence's last token.
    pub last_positions: ValueId,
    /// No sequence is longer than this.
    pub total: usize,
    call: CallKind,
}

enum CallKind {
    /// The call holds whole sequences from their start, each of which may be padded at its end.
    FirstPrompt,
    /// Each sequence has this many new tokens, as `i64[batch]`, and then padding.
    Counted(ValueId),
    /// All the steps are tokens, unless a sequence is shorter than the call and so is padded.
    Continued,
}

impl SequenceLengths {
    /// For a call with these heads of queries.
    pub fn new(graph: &mut StaticGraph, inputs: &GroupQueryInputs, query: ValueId) -> Lowered<Self> {
        let [batch, steps, _, _] = graph.dims(query)?;
        let total = graph.size(inputs.total_length, "total_sequence_length")?;
        let mut per_sequence = |numbers| {
            let numbers = graph.reshape(numbers, &[batch])?;
            graph.cast(numbers, DataType::I64)
        };
        let call = match inputs.query_counts {
            Some(counts) => CallKind::Counted(per_sequence(counts)?),
            None if total == steps => CallKind::FirstPrompt,
            None => CallKind::Continued,
        };
        Ok(Self { last_positions: per_sequence(inputs.last_positions)?, total, call })
    }

    /// `[batch, steps]`: the position in its sequence of each step of some new heads.
    pub fn positions_of(&self, graph: &mut StaticGraph, heads: ValueId) -> Lowered {
        let [batch, steps, _, _] = graph.dims(heads)?;
        let lengths = graph.add(self.last_positions, 1)?;
        let first = match self.call {
            CallKind::FirstPrompt => graph.zeros(DataType::I64, &[batch])?,
            CallKind::Counted(counts) => graph.sub(lengths, counts)?,
            CallKind::Continued => {
                let first = graph.sub(lengths, steps as f64)?;
                graph.binary(BinaryOp::Max, first, 0)?
            }
        };
        let positions = query_positions(graph, steps, first)?;
        graph.reshape(positions, &[batch, steps])
    }

    /// The rows of the rotary tables for the steps at `positions`.
    pub fn rotary_rows(
        &self,
        graph: &mut StaticGraph,
        positions: ValueId,
        position_ids: Option<ValueId>,
    ) -> Lowered {
        let [batch, steps] = graph.dims(positions)?;
        match (position_ids, &self.call) {
            // In a first prompt, only `position_ids[0, 0]` is read, and every sequence counts on from it.
            (Some(ids), CallKind::FirstPrompt) => {
                let ids = graph.flatten(ids)?;
                let first = graph.slice(ids, 0, 0..1)?;
                let first = graph.cast(first, DataType::I64)?;
                graph.add(positions, first)
            }
            (Some(ids), _) => {
                let [rows, columns] = graph.dims(ids)?;
                // More ids than steps are accepted only for a single sequence, whose ids must be the first ones.
                let columns_fit = columns == steps || steps == 0 || (batch == 1 && columns > steps);
                ensure!(
                    rows == batch && columns_fit,
                    "position_ids {} must have shape [{batch}, {steps}]",
                    graph.info(ids)
                );
                graph.slice(ids, 1, 0..steps)
            }
            // The padding's positions may lie beyond the tables, so it takes the row of the last token.
            (None, CallKind::Counted(_)) => {
                let last = graph.along_axis(self.last_positions, 0, 2)?;
                graph.binary(BinaryOp::Min, positions, last)
            }
            (None, _) => Ok(positions),
        }
    }
}
