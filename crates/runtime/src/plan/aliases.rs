//! Which values of a graph are the same tensor: a view and its input, or a 16-bit copy and its `f32` original.
//!
//! The scheduler gives a view no memory of its own, and the records of workloads identify tensors through both.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::backend::Operand;
use inferrite_core::{StaticGraph, ValueId};

use super::assign::AssignedNode;
use crate::description::ValueInfo;

/// The aliases among a graph's values. It is made after narrowing, the last stage that adds any.
pub(super) struct Aliases {
    /// The [base](Self::base) of each value.
    bases: Vec<ValueId>,
    /// The `f32` value that each 16-bit copy stands for.
    narrowed_from: HashMap<ValueId, ValueId>,
    /// How many values the graph had after the rewrites. Later ones were added for some backend's sake.
    rewritten_value_count: usize,
    /// The start of the range of [`ValueInfo::key`]s that is reserved for this graph, in the whole process.
    first_key: usize,
}

impl Aliases {
    pub fn new(
        graph: &StaticGraph,
        nodes: &[AssignedNode],
        rewritten_value_count: usize,
        narrowed_from: HashMap<ValueId, ValueId>,
    ) -> Self {
        static NEXT_KEY: AtomicUsize = AtomicUsize::new(0);

        let mut bases: Vec<_> = (0..graph.value_count()).map(ValueId).collect();
        for AssignedNode { node, .. } in nodes {
            if node.layer.is_view()
                && let ([Some(input)], [output]) = (&node.inputs[..], &node.outputs[..])
            {
                bases[output.0] = bases[input.0];
            }
        }
        let first_key = NEXT_KEY.fetch_add(graph.value_count(), Ordering::Relaxed);
        Self { bases, narrowed_from, rewritten_value_count, first_key }
    }

    /// The value whose memory this one uses: itself, or for a view the value at the start of its chain of views.
    pub fn base(&self, value: ValueId) -> ValueId {
        self.bases[value.0]
    }

    /// An operand as tools see it.
    pub fn value_info(&self, graph: &StaticGraph, operand: &Operand<'_>) -> ValueInfo {
        let original = *self.narrowed_from.get(&operand.id).unwrap_or(&operand.id);
        ValueInfo {
            key: self.first_key.wrapping_add(self.base(operand.id).0),
            id: (original.0 < self.rewritten_value_count).then_some(original),
            name: graph.name(operand.id).cloned(),
            info: operand.info.clone(),
            constant: operand.constant.is_some(),
        }
    }
}
