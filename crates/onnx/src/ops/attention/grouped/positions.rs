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
use inferrite_core::{DataType, Extent, StaticGraph, ValueId, ensure};

use super::inputs::GroupQueryInputs;
use crate::node::Lowered;
use crate::ops::attention::heads::{integer, positions_from, step_count};

/// The sequences of a batch, as they are after a call. Each tensor is `i64[batch]`.
pub struct SequenceLengths {
    pub lengths: ValueId,
    /// How many of each sequence's new steps are tokens, with padding after them. Without this they all are, unless
    /// a sequence is shorter than the call.
    counts: Option<ValueId>,
    /// Whether the call has one step, of queries and of keys.
    has_one_step: bool,
}

impl SequenceLengths {
    /// For a call with these heads of queries and of keys.
    pub fn new(
        graph: &mut StaticGraph,
        inputs: &GroupQueryInputs,
        query: ValueId,
        key: ValueId,
    ) -> Lowered<Self> {
        let [batch, steps, _, _] = graph.dim_extents(query)?;
        let mut per_sequence = |numbers| {
            let numbers = graph.reshape(numbers, &[batch])?;
            graph.cast(numbers, DataType::I64)
        };
        let counts = inputs.query_counts.map(&mut per_sequence).transpose()?;
        let last_positions = per_sequence(inputs.last_positions)?;
        let has_one_step = steps == 1 && step_count(graph, key) == 1;
        Ok(Self { lengths: graph.add(last_positions, 1)?, counts, has_one_step })
    }

    /// Whether the call adds exactly one token to each sequence.
    pub fn is_one_token(&self) -> bool {
        self.has_one_step && self.counts.is_none()
    }

    /// The position in each sequence of the first step of some new heads.
    pub fn first_positions(&self, graph: &mut StaticGraph, heads: ValueId) -> Lowered {
        if let Some(counts) = self.counts {
            return graph.sub(self.lengths, counts);
        }
        let steps = integer(graph, step_count(graph, heads))?;
        let first = graph.sub(self.lengths, steps)?;
        graph.binary(BinaryOp::Max, first, 0)
    }

    /// `[batch, steps]`: the rows of the rotary tables for some new heads, whose positions start at `first`.
    pub fn rotary_rows(
        &self,
        graph: &mut StaticGraph,
        inputs: &GroupQueryInputs,
        heads: ValueId,
        first: ValueId,
    ) -> Lowered {
        let [batch, steps, _, _] = graph.dim_extents(heads)?;
        let positions = positions_from(graph, first, steps)?;
        let Some(ids) = inputs.position_ids else {
            if self.counts.is_none() {
                return Ok(positions);
            }
            // The padding's positions may lie beyond the tables, so it takes the row of the last token.
            let last = graph.sub(self.lengths, 1)?;
            let last = graph.along_axis(last, 0, 2)?;
            return graph.binary(BinaryOp::Min, positions, last);
        };

        // In a first prompt, only `position_ids[0, 0]` is read, and every sequence counts on from it.
        if self.counts.is_none() && graph.extent(inputs.total_length)? == step_count(graph, inputs.query) {
            let ids = graph.flatten(ids)?;
            let first = graph.slice(ids, 0, 0..1)?;
            let first = graph.cast(first, DataType::I64)?;
            return graph.add(positions, first);
        }
        let [rows, columns] = graph.dim_extents(ids)?;
        // More ids than steps are accepted only for a single sequence, whose ids must be the first ones.
        let columns_fit = columns == steps || steps == 0 || (batch == 1 && columns > steps);
        ensure!(
            rows == batch && columns_fit,
            "position_ids {} must have shape [{batch}, {steps}]",
            graph.info(ids)
        );
        graph.slice(ids, 1, Extent::ZERO..steps)
    }
}
