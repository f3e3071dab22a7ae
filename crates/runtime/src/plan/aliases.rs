//! Which values of a graph are the same tensor: a view and its input, or a 16-bit copy and its `f32` original.
//!
//! The scheduler gives a view no memory of its own, and the records of workloads identify tensors through both.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::backend::Operand;
use inferrite_core::{Node, StaticGraph, ValueId};

use crate::description::ValueInfo;

/// The aliases among a graph's values.
#[derive(Clone)]
pub(super) struct Aliases {
    /// For each value, itself or a value that it is a view of.
    viewed: Vec<ValueId>,
    /// The `f32` value that each 16-bit copy stands for.
    pub narrowed_from: HashMap<ValueId, ValueId>,
    /// How many values the graph had after the rewrites. Later ones were added for some backend's sake.
    pub rewritten_value_count: usize,
    /// Each value's [`ValueInfo::key`], which is unique in the process.
    keys: Vec<usize>,
}

impl Aliases {
    /// None yet, for a graph that has just been rewritten.
    pub fn new(graph: &StaticGraph) -> Self {
        let rewritten_value_count = graph.value_count();
        Self { viewed: Vec::new(), narrowed_from: HashMap::new(), rewritten_value_count, keys: Vec::new() }
    }

    /// Notes the views among some of the graph's nodes.
    pub fn add_views(&mut self, graph: &StaticGraph, nodes: &[impl Borrow<Node>]) {
        static NEXT_KEY: AtomicUsize = AtomicUsize::new(0);

        let added = self.viewed.len()..graph.value_count();
        let first_key = NEXT_KEY.fetch_add(added.len(), Ordering::Relaxed);
        self.keys.extend((0..added.len()).map(|index| first_key.wrapping_add(index)));
        self.viewed.extend(added.map(ValueId));
        for node in nodes.iter().map(Borrow::borrow) {
            if node.layer.is_view()
                && let ([Some(input)], [output]) = (&node.inputs[..], &node.outputs[..])
            {
                self.viewed[output.0] = self.base(*input);
            }
        }
    }

    /// The value whose memory this one uses: itself, or for a view the value at the start of its chain of views.
    pub fn base(&self, mut value: ValueId) -> ValueId {
        while self.viewed[value.0] != value {
            value = self.viewed[value.0];
        }
        value
    }

    /// An operand as tools see it.
    pub fn value_info(&self, graph: &StaticGraph, operand: &Operand<'_>) -> ValueInfo {
        let original = *self.narrowed_from.get(&operand.id).unwrap_or(&operand.id);
        ValueInfo {
            key: self.keys[self.base(operand.id).0],
            id: (original.0 < self.rewritten_value_count).then_some(original),
            name: graph.name(operand.id).cloned(),
            info: operand.info.clone(),
            constant: operand.constant.is_some(),
        }
    }
}
