//! The bookkeeping under every rewrite.

use std::mem::{discriminant, replace, take};
use std::ops::Deref;
use std::sync::Arc;

use inferrite_core::{ElementType, Layer, Node, Origin, StaticGraph, ValueId};

/// Offers a value that equals the given one, for which it may add layers.
///
/// If it gives up, or offers another type or shape, whatever it added is dropped. So a rule need not foresee
/// every reason for which a layer is invalid.
pub type Rule = fn(&mut Editor, ValueId) -> Option<ValueId>;

/// A layer remembers this many origins at most, so that merging a long chain stays linear.
const MAX_ORIGINS: usize = 64;

/// A graph that knows where each value comes from and how often it is read.
///
/// During a sweep, it holds the nodes up to the one that a rule is looking at.
pub struct Editor<'a> {
    graph: &'a mut StaticGraph,
    links: Vec<Link>,
    /// For each node, whether nothing reads it any more.
    dead: Vec<bool>,
    /// An empty list. Sweeps move the nodes to and fro between it and the graph's, which so stay in the cache.
    spare: Vec<Node>,
}

#[derive(Clone, Copy, Default)]
struct Link {
    producer: Option<usize>,
    /// The operands and graph outputs that are this value, in the whole graph.
    uses: usize,
    replacement: Option<ValueId>,
}

impl<'a> Editor<'a> {
    /// Starts by removing the layers that no output depends on.
    pub fn new(graph: &'a mut StaticGraph) -> Self {
        graph.remove_dead_nodes();
        let mut links = vec![Link::default(); graph.value_count()];
        let operands = graph.nodes.iter().flat_map(|node| node.inputs.iter().flatten());
        operands.chain(&graph.outputs).for_each(|value| links[value.0].uses += 1);
        Self { graph, links, dead: Vec::new(), spare: Vec::new() }
    }

    /// Sweeps with the first of these rules that applies to each value.
    pub fn apply(&mut self, rules: &[Rule]) {
        self.sweep(|editor, value| editor.first_of(rules, value));
    }

    /// What the first rule that applies offers.
    pub fn first_of(&mut self, rules: &[Rule], value: ValueId) -> Option<ValueId> {
        rules.iter().find_map(|rule| self.attempt(value, rule))
    }

    /// Offers `rule` the result of each layer that has one, unless it is empty. Added layers are not offered.
    pub fn sweep(&mut self, mut rule: impl FnMut(&mut Self, ValueId) -> Option<ValueId>) {
        let mut nodes = replace(&mut self.graph.nodes, take(&mut self.spare));
        self.graph.nodes.reserve(nodes.len() * 3 / 2);
        for mut node in nodes.drain(..) {
            node.inputs.iter_mut().flatten().for_each(|input| *input = self.current(*input));
            let (position, outputs) = (self.graph.nodes.len(), &node.outputs[..]);
            let offered = if let &[value] = outputs { Some(value) } else { None };
            self.graph.nodes.push(node);
            self.register();
            if let Some(value) = offered.filter(|&value| self.info(value).elements() > 0)
                && let Some(replacement) = self.attempt(value, &mut rule)
            {
                self.replace(position, value, replacement);
            }
        }
        self.spare = nodes;
        self.graph.outputs = self.outputs.iter().map(|&output| self.current(output)).collect();
        self.bury();
    }

    /// The node that computes a value, unless it is an input or a constant.
    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        self.graph.nodes.get(self.position(value)?)
    }

    /// Where its [producer](Self::producer) is among the nodes.
    pub fn position(&self, value: ValueId) -> Option<usize> {
        self.links[value.0].producer
    }

    /// How many operands and graph outputs are this value. Layers that the current rule added do not count.
    pub fn uses(&self, value: ValueId) -> usize {
        self.links[value.0].uses
    }

    /// Adds whatever `build` does.
    pub fn build<T>(
        &mut self,
        build: impl FnOnce(&mut StaticGraph) -> inferrite_core::Result<T>,
    ) -> Option<T> {
        let built = build(self.graph);
        self.links.resize(self.graph.value_count(), Link::default());
        self.register();
        built.ok()
    }

    /// Adds a layer.
    pub fn add(
        &mut self,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<ValueId>>>,
    ) -> Option<ValueId> {
        self.build(|graph| graph.layer(layer, inputs))
    }

    /// Adds a layer whose result has this type.
    pub fn add_as(
        &mut self,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<ValueId>>>,
        element: &ElementType,
    ) -> Option<ValueId> {
        self.build(|graph| graph.layer_as(layer, inputs, element))
    }

    /// Adds a layer whose result has the type of `like`.
    pub fn add_like(
        &mut self,
        like: ValueId,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<ValueId>>>,
    ) -> Option<ValueId> {
        self.add_as(layer, inputs, &self.info(like).element().clone())
    }

    /// Adds a copy of the layer that computes `value`, with another first input.
    pub fn repeat_on(&mut self, value: ValueId, x: ValueId) -> Option<ValueId> {
        let (layer, mut inputs) = self.parts(value)?;
        inputs[0] = Some(x);
        self.add(layer, inputs)
    }

    fn current(&self, value: ValueId) -> ValueId {
        self.links[value.0].replacement.unwrap_or(value)
    }

    /// Records the nodes that have been pushed since the last call.
    fn register(&mut self) {
        for (position, node) in self.graph.nodes.iter().enumerate().skip(self.dead.len()) {
            node.outputs.iter().for_each(|output| self.links[output.0].producer = Some(position));
        }
        self.dead.resize(self.graph.nodes.len(), false);
    }

    fn attempt(
        &mut self,
        value: ValueId,
        rule: impl FnOnce(&mut Self, ValueId) -> Option<ValueId>,
    ) -> Option<ValueId> {
        let before = self.dead.len();
        let offer = rule(self, value).filter(|&offer| offer != value && self.info(offer) == self.info(value));
        if offer.is_none() && self.dead.len() > before {
            self.graph.nodes.truncate(before);
            self.dead.truncate(before);
        }
        offer
    }

    /// Hands the readers of `old`, which the node at `position` computes, to `new`.
    fn replace(&mut self, position: usize, old: ValueId, new: ValueId) {
        let added = position + 1..self.graph.nodes.len();
        for input in self.graph.nodes[added.clone()].iter().flat_map(|node| node.inputs.iter().flatten()) {
            self.links[input.0].uses += 1;
        }
        self.links[new.0].uses += take(&mut self.links[old.0].uses);
        self.links[old.0].replacement = Some(new);
        if let Some(name) = self.name(old).cloned() {
            self.graph.set_name(new, &name);
        }

        let (mut suspects, mut absorbed) = (Vec::from_iter(position..added.end), Vec::new());
        while let Some(suspect) = suspects.pop() {
            let node = &self.graph.nodes[suspect];
            if self.dead[suspect] || node.outputs.iter().any(|&output| self.uses(output) > 0) {
                continue;
            }
            self.dead[suspect] = true;
            for input in node.inputs.iter().flatten() {
                self.links[input.0].uses -= 1;
                suspects.extend(self.links[input.0].producer);
            }
            // A rearrangement that vanishes has no part in what is left.
            let moves = node.layer.is_view() || matches!(node.layer, Layer::Transpose(_));
            absorbed.extend((suspect == position || (suspect < position && !moves)).then_some(suspect));
        }
        absorbed.truncate(MAX_ORIGINS);
        for heir in added {
            if !self.dead[heir] {
                self.graph.nodes[heir].origins = self.inherit(heir, &mut absorbed);
            }
        }
    }

    /// The origins of the nodes that `heir` replaces. Those of its own kind come first, and give it its name.
    fn inherit(&self, heir: usize, absorbed: &mut [usize]) -> Vec<Arc<Origin>> {
        let kind = |position: usize| discriminant(&self.nodes[position].layer);
        absorbed.sort_unstable_by_key(|&position| (kind(position) != kind(heir), position));
        let mut origins: Vec<Arc<Origin>> = Vec::with_capacity(absorbed.len());
        for origin in absorbed.iter().flat_map(|&position| &self.nodes[position].origins).take(MAX_ORIGINS) {
            if !origins.iter().any(|known| Arc::ptr_eq(known, origin)) {
                origins.push(origin.clone());
            }
        }
        origins
    }

    fn bury(&mut self) {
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
