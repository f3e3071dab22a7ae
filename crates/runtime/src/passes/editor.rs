//! The graph editor that every rule works through: it sweeps the graph, counts uses and removes dead nodes.
//!
//! # A sweep
//!
//! A sweep takes all nodes out of the graph and puts them back one at a time, in order. After each, it tries the
//! rules on that node's result. So a rule sees only nodes that are already rewritten, and the nodes that it adds
//! land in a valid order by simply being appended:
//!
//! ```text
//!  back in the graph                          still waiting
//! ┌─────────────────┬─────────┬─────────────┐ ┌──────────────────────────────────────────┐
//! │ earlier nodes   │ current │ added by    │ │ later nodes: as each comes back, inputs  │
//! │                 │ node    │ the rule    │ │ that have been replaced are redirected   │
//! └─────────────────┴─────────┴─────────────┘ └──────────────────────────────────────────┘
//! ```
//!
//! - **Rollback.** If the rule returns `None`, or a value of another type or shape, the added nodes are cut off
//!   again. A rule can therefore add layers first and give up with `?` at any point.
//! - **Commit.** Otherwise the old value's uses and name pass to the new value, and the added nodes' inputs are
//!   counted as used.
//!
//! # Use counts
//!
//! Each value has a count of the operands and graph outputs that refer to it, waiting nodes included. A node whose
//! results have no uses is dead, and releases its own inputs in turn, as in reference counting. That is how the
//! rest of a matched pattern disappears, while a part of it that something else reads stays. Dead nodes are only
//! marked during a sweep, so that positions stay valid, and are removed at its end.

use std::mem::{discriminant, replace, take};
use std::ops::{Deref, Range};
use std::sync::Arc;

use inferrite_core::{ElementType, Layer, Node, Origin, StaticGraph, ValueId};

/// Returns a value that equals the given one, for which it may add layers, or `None` if it does not apply.
///
/// The editor rolls back a rule that fails, so a rule need not foresee every reason for which a layer is invalid.
pub type Rule = fn(&mut Editor, ValueId) -> Option<ValueId>;

/// A node remembers this many origins at most, so that merging a long chain takes linear time.
const MAX_ORIGINS: usize = 64;

/// A graph that knows which node computes each value and how often the value is used.
///
/// It dereferences to the graph for reading. During a sweep, that holds no nodes after the current one.
pub struct Editor<'a> {
    graph: &'a mut StaticGraph,
    /// Indexed by [`ValueId`].
    values: Vec<ValueState>,
    /// For each node that is back in the graph, whether it is dead. Empty between sweeps.
    dead: Vec<bool>,
    /// An empty list that sweeps swap with the graph's, so that the same two allocations serve all of them.
    spare_nodes: Vec<Node>,
}

/// A value's definition and uses.
#[derive(Clone, Copy, Default)]
struct ValueState {
    /// The position of the node that computes it. Inputs and constants have none.
    producer: Option<usize>,
    /// How many operands and graph outputs refer to it, in the whole graph.
    uses: usize,
    /// The value that a rule has put in its place.
    replacement: Option<ValueId>,
}

impl<'a> Editor<'a> {
    /// Removes the nodes that no output depends on, and counts the uses of each value.
    pub fn new(graph: &'a mut StaticGraph) -> Self {
        graph.remove_dead_nodes();
        let mut values = vec![ValueState::default(); graph.value_count()];
        let operands = graph.nodes.iter().flat_map(|node| node.inputs.iter().flatten());
        for value in operands.chain(&graph.outputs) {
            values[value.0].uses += 1;
        }
        Self { graph, values, dead: Vec::new(), spare_nodes: Vec::new() }
    }

    /// Runs one pass: replaces each value by the result of the first of `rules` that applies to it.
    pub fn apply(&mut self, rules: &[Rule]) {
        self.sweep(|editor, value| editor.try_rules(rules, value));
    }

    /// The result of the first of `rules` that applies to `value`. Those before it are rolled back.
    pub fn try_rules(&mut self, rules: &[Rule], value: ValueId) -> Option<ValueId> {
        rules.iter().find_map(|rule| self.try_rule(rule, value))
    }

    /// Tries `rule` on the result of each node that has exactly one, unless that is an empty tensor. Nodes that
    /// the rule adds are not visited until the next sweep.
    pub fn sweep(&mut self, mut rule: impl FnMut(&mut Self, ValueId) -> Option<ValueId>) {
        let mut waiting = replace(&mut self.graph.nodes, take(&mut self.spare_nodes));
        // Replaced nodes stay until the sweep ends, beside their replacements.
        self.graph.nodes.reserve(waiting.len() * 3 / 2);
        for mut node in waiting.drain(..) {
            for input in node.inputs.iter_mut().flatten() {
                *input = self.resolve(*input);
            }
            let result = if let [value] = node.outputs[..] { Some(value) } else { None };
            let position = self.graph.nodes.len();
            self.graph.nodes.push(node);
            self.register_new_nodes();
            if let Some(value) = result
                && !self.info(value).is_empty()
                && let Some(replacement) = self.try_rule(&mut rule, value)
            {
                self.commit(position, value, replacement);
            }
        }
        self.spare_nodes = waiting;
        self.graph.outputs = self.outputs.iter().map(|&output| self.resolve(output)).collect();
        self.drop_marked_nodes();
    }

    /// The node that computes a value, unless it is an input or a constant.
    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        self.graph.nodes.get(self.producer_position(value)?)
    }

    /// Where a value's [producer](Self::producer) is among the nodes.
    pub fn producer_position(&self, value: ValueId) -> Option<usize> {
        self.values[value.0].producer
    }

    /// Copies of the layer that computes a value and of its inputs, for a rule to change and add.
    pub fn clone_producer(&self, value: ValueId) -> Option<(Layer, Vec<Option<ValueId>>)> {
        self.producer(value).map(|node| (node.layer.clone(), node.inputs.clone()))
    }

    /// How many operands and graph outputs refer to a value. Nodes that the current rule added do not count yet.
    pub fn uses(&self, value: ValueId) -> usize {
        self.values[value.0].uses
    }

    /// Lets `build` add layers or constants to the graph. An error, such as an invalid layer, becomes `None`.
    pub fn build<T>(
        &mut self,
        build: impl FnOnce(&mut StaticGraph) -> inferrite_core::Result<T>,
    ) -> Option<T> {
        let built = build(self.graph);
        self.values.resize(self.graph.value_count(), ValueState::default());
        self.register_new_nodes();
        built.ok()
    }

    /// Adds a layer and returns its result, which is a constant if all its inputs are.
    pub fn add(
        &mut self,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<ValueId>>>,
    ) -> Option<ValueId> {
        self.build(|graph| graph.layer(layer, inputs))
    }

    /// Adds a layer whose result has this element type.
    pub fn add_as(
        &mut self,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<ValueId>>>,
        element: &ElementType,
    ) -> Option<ValueId> {
        self.build(|graph| graph.layer_as(layer, inputs, element))
    }

    /// Adds a layer whose result has the element type of `like`, with its scale and zero point.
    pub fn add_like(
        &mut self,
        like: ValueId,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<ValueId>>>,
    ) -> Option<ValueId> {
        self.add_as(layer, inputs, &self.info(like).element().clone())
    }

    /// Adds a copy of the layer that computes `value`, with `first_input` in place of its own.
    pub fn add_copy_on(&mut self, value: ValueId, first_input: ValueId) -> Option<ValueId> {
        let (layer, mut inputs) = self.clone_producer(value)?;
        inputs[0] = Some(first_input);
        match layer {
            // Its descriptor has only the present sizes.
            Layer::Reshape(_) => self.reshape(first_input, &self.shape(value)),
            layer => self.add(layer, inputs),
        }
    }

    /// The replacement of a value, or the value itself if it has none.
    fn resolve(&self, value: ValueId) -> ValueId {
        self.values[value.0].replacement.unwrap_or(value)
    }

    /// Records the nodes that have been appended since the last call, as live producers of their outputs.
    fn register_new_nodes(&mut self) {
        for (position, node) in self.graph.nodes.iter().enumerate().skip(self.dead.len()) {
            for output in &node.outputs {
                self.values[output.0].producer = Some(position);
            }
        }
        self.dead.resize(self.graph.nodes.len(), false);
    }

    /// Runs a rule, and rolls it back unless it returns another value of the same type and shape.
    fn try_rule(
        &mut self,
        rule: impl FnOnce(&mut Self, ValueId) -> Option<ValueId>,
        value: ValueId,
    ) -> Option<ValueId> {
        let checkpoint = self.dead.len();
        let replacement = rule(self, value).filter(|&new| new != value && self.info(new) == self.info(value));
        if replacement.is_none() && self.dead.len() > checkpoint {
            self.graph.nodes.truncate(checkpoint);
            self.dead.truncate(checkpoint);
        }
        replacement
    }

    /// Replaces all uses of `old`, which the node at `position` computes, with `new`.
    fn commit(&mut self, position: usize, old: ValueId, new: ValueId) {
        let added = position + 1..self.graph.nodes.len();
        for input in self.graph.nodes[added.clone()].iter().flat_map(|node| node.inputs.iter().flatten()) {
            self.values[input.0].uses += 1;
        }
        self.values[new.0].uses += take(&mut self.values[old.0].uses);
        self.values[old.0].replacement = Some(new);
        if let Some(name) = self.name(old).cloned() {
            self.graph.set_name(new, &name);
        }

        let mut replaced = self.mark_dead_nodes(position..added.end);
        replaced.truncate(MAX_ORIGINS);
        for node in added {
            if !self.dead[node] {
                self.graph.nodes[node].origins = self.inherited_origins(node, &mut replaced);
            }
        }
    }

    /// Marks the nodes that a commit has left without uses, starting from `rewritten`: the current node and those
    /// that the rule added. Returns the positions of the dead nodes whose work the added ones now do.
    fn mark_dead_nodes(&mut self, rewritten: Range<usize>) -> Vec<usize> {
        let current = rewritten.start;
        let mut worklist = Vec::from_iter(rewritten);
        let mut replaced = Vec::new();
        while let Some(position) = worklist.pop() {
            let node = &self.graph.nodes[position];
            if self.dead[position] || node.outputs.iter().any(|&output| self.uses(output) > 0) {
                continue;
            }
            self.dead[position] = true;
            for input in node.inputs.iter().flatten() {
                self.values[input.0].uses -= 1;
                worklist.extend(self.values[input.0].producer);
            }
            // An earlier reshape or transpose that vanishes computed nothing, so no new node is named after it.
            let only_rearranges = node.layer.is_view() || matches!(node.layer, Layer::Transpose(_));
            if position == current || (position < current && !only_rearranges) {
                replaced.push(position);
            }
        }
        replaced
    }

    /// The origins (layers of the model's file) of the `replaced` nodes, for the new node at `position`.
    ///
    /// A node is named after its first origin, so those of the same kind of layer come first: a convolution that
    /// absorbs a batch norm keeps the convolution's name.
    fn inherited_origins(&self, position: usize, replaced: &mut [usize]) -> Vec<Arc<Origin>> {
        let kind = |node: usize| discriminant(&self.nodes[node].layer);
        replaced.sort_unstable_by_key(|&node| (kind(node) != kind(position), node));
        let mut origins: Vec<Arc<Origin>> = Vec::with_capacity(replaced.len());
        for origin in replaced.iter().flat_map(|&node| &self.nodes[node].origins).take(MAX_ORIGINS) {
            if !origins.iter().any(|known| Arc::ptr_eq(known, origin)) {
                origins.push(origin.clone());
            }
        }
        origins
    }

    /// Drops the nodes that are marked dead. Producer positions are stale until the next sweep records them.
    fn drop_marked_nodes(&mut self) {
        let mut dead = self.dead.drain(..);
        self.graph.nodes.retain(|_| dead.next() == Some(false));
    }
}

impl Deref for Editor<'_> {
    type Target = StaticGraph;

    fn deref(&self) -> &StaticGraph {
        self.graph
    }
}
