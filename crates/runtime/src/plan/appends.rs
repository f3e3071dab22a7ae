//! Makes a segment append to the stores of its states, where the model concatenates.
//!
//! ```text
//! present = Concat(Slice(store, 0..n), rows)  =>  updated = Update(store, rows, n)
//!                                                 present = Slice(updated, 0..n + m)
//! y = Attention(query, present, ..)           =>  y = Attention(query, updated, .., lengths = n + m)
//! ```
//!
//! The graph's output for the state is then `updated`. Usually nothing reads `present` any more, so no workload's
//! shapes depend on the length. Whatever still does gets a copy of it.
//!
//! This follows all other rewrites, which therefore see the model's own concatenation.

use inferrite_core::layer::{Attention, CompareOp, SliceAxis, Update};
use inferrite_core::{DataType, Extent, Layer, Node, Result, Shape, StaticGraph, ValueId};

use super::states::{StateOutput, Writing};
use crate::program::Program;
use crate::value_map::ValueMap;

/// Makes a rewritten graph that ends its program append to the states that grow.
///
/// `inputs` has the program's value for each of the graph's. Its first outputs are the next states. Those that stay as
/// they are, are taken out, and this describes the rest.
pub(crate) fn append_to_states(
    program: &Program,
    graph: &mut StaticGraph,
    inputs: &[ValueId],
) -> Result<Vec<StateOutput>> {
    let mut written = Vec::new();
    if program.states.is_empty() {
        return Ok(written);
    }
    let positions: ValueMap<usize> = inputs.iter().copied().zip(0..).collect();
    let mut appends = Appends::default();
    let producers = Producers::of(graph);
    let mut outputs = Vec::new();
    for (position, state) in program.states.iter().enumerate() {
        let in_graph = |id| positions.get(&id).map(|&position| graph.inputs[position]);
        let next = graph.outputs[position];
        let step = match (in_graph(state.store), in_graph(state.outline)) {
            _ if state.is_tied && graph.info(next).is_empty() => Step::Keep,
            (Some(store), Some(outline)) => {
                producers.step(graph, StateValues { store, outline, next }, state.axis)
            }
            (Some(store), None) if store == next => Step::Keep,
            _ => Step::Replace,
        };
        let (value, writing) = match step {
            Step::Keep => continue,
            Step::Replace => (next, Writing::Whole),
            Step::Overflow => (next, Writing::Overflow),
            Step::Append(append) => (appends.add(graph, append)?, Writing::Append),
        };
        outputs.push(value);
        written.push(StateOutput { state: position, writing });
    }
    graph.outputs.splice(..program.states.len(), outputs);
    appends.finish(graph)?;
    Ok(written)
}

/// A state's values in the graph.
#[derive(Clone, Copy)]
struct StateValues {
    store: ValueId,
    outline: ValueId,
    next: ValueId,
}

/// How a run changes a state.
enum Step {
    Keep,
    Replace,
    Append(Append),
    /// It would append, if the store had room.
    Overflow,
}

struct Append {
    values: StateValues,
    axis: usize,
    /// What is added, in order.
    parts: Vec<ValueId>,
    /// The position of the node that adds it. A state that is still empty needs none.
    concat: Option<usize>,
}

/// The position of the node that computes each value.
struct Producers(ValueMap<usize>);

impl Producers {
    fn of(graph: &StaticGraph) -> Self {
        let nodes = graph.nodes.iter().enumerate();
        Self(
            nodes
                .flat_map(|(position, node)| node.outputs.iter().map(move |&value| (value, position)))
                .collect(),
        )
    }

    fn step(&self, graph: &StaticGraph, values: StateValues, axis: Option<usize>) -> Step {
        let StateValues { store, outline, next } = values;
        if self.is_state(graph, values, next) {
            return Step::Keep;
        }
        let Some(axis) = axis else { return Step::Replace };
        let (parts, concat) = if graph.shape(outline).extent(axis) == 0 {
            (vec![next], None)
        } else if let Some(&position) = self.0.get(&next)
            && let Node { layer: Layer::Concat(joined_axis), inputs, .. } = &graph.nodes[position]
            && let [Some(first), rest @ ..] = &inputs[..]
            && *joined_axis == axis
            && !rest.is_empty()
            && self.is_state(graph, values, *first)
        {
            (rest.iter().flatten().copied().collect(), Some(position))
        } else {
            return Step::Replace;
        };

        let (room, needed) = (graph.info(store), graph.info(next));
        let fits_along = |other: usize| {
            let (size, most) = (needed.shape().extent(other), room.shape().extent(other));
            if other == axis { size <= most } else { size == most }
        };
        if needed.element() == room.element()
            && needed.rank() == room.rank()
            && (0..room.rank()).all(fits_along)
        {
            Step::Append(Append { values, axis, parts, concat })
        } else {
            Step::Overflow
        }
    }

    /// Whether a value is the state that the run starts with.
    fn is_state(&self, graph: &StaticGraph, values: StateValues, value: ValueId) -> bool {
        let is_start_of_store = |&position: &usize| match &graph.nodes[position] {
            Node { layer: Layer::Slice(axes), inputs, .. } => {
                inputs[0] == Some(values.store) && axes.iter().all(|axis| axis.start == 0 && axis.step == 1)
            }
            _ => false,
        };
        (value == values.store || self.0.get(&value).is_some_and(is_start_of_store))
            && graph.shape(value) == graph.shape(values.outline)
    }
}

/// A store with a run's rows in it.
#[derive(Clone, Copy)]
struct Updated {
    store: ValueId,
    axis: usize,
}

/// The appends of a graph, as they are added.
#[derive(Default)]
struct Appends {
    /// By the value that a concatenation gave: the nodes that take its place.
    replacements: ValueMap<Vec<Node>>,
    /// By the same value.
    updated: ValueMap<Updated>,
    /// The tensors that hold a length. Nearly all states have the same, which a device then gets only once.
    lengths: Vec<(Extent, ValueId)>,
}

impl Appends {
    /// Adds the update of a store, and gives its result.
    fn add(&mut self, graph: &mut StaticGraph, append: Append) -> Result<ValueId> {
        let Append { values: StateValues { store, outline, next }, axis, parts, concat } = append;
        graph.origins = concat.map_or(Vec::new(), |position| graph.nodes[position].origins.clone());
        let offset = self.length(graph, graph.shape(outline).extent(axis))?;
        let first_added = graph.nodes.len();
        let rows = graph.concat(&parts, axis)?;
        let updated = graph.layer(Update { axis }, [store, rows, offset])?;
        if concat.is_some() {
            let mut nodes = graph.nodes.split_off(first_added);
            let axes = SliceAxis::all_of(&graph.shape(next));
            let origins = graph.origins.clone();
            nodes.push(Node {
                layer: Layer::Slice(axes),
                inputs: vec![Some(updated)],
                outputs: vec![next],
                origins,
            });
            self.replacements.insert(next, nodes);
            self.updated.insert(next, Updated { store: updated, axis });
        }
        Ok(updated)
    }

    /// Puts the updates in the place of the concatenations, and lets attention read them.
    fn finish(mut self, graph: &mut StaticGraph) -> Result<()> {
        if self.replacements.is_empty() {
            return Ok(());
        }
        for mut node in std::mem::take(&mut graph.nodes) {
            if let Some(nodes) = node.outputs.first().and_then(|output| self.replacements.remove(output)) {
                graph.nodes.extend(nodes);
                continue;
            }
            if let Layer::Attention(attention) = node.layer {
                graph.origins.clone_from(&node.origins);
                self.attend_to_stores(graph, &attention, &mut node.inputs)?;
            }
            graph.nodes.push(node);
        }
        graph.remove_dead_nodes();
        Ok(())
    }

    /// Gives an attention the stores of its keys and values, if both have been appended to.
    fn attend_to_stores(
        &mut self,
        graph: &mut StaticGraph,
        attention: &Attention,
        inputs: &mut Vec<Option<ValueId>>,
    ) -> Result<()> {
        let axis = attention.key_axis();
        let [_, keys, values] = graph.required(inputs)?;
        let store_of = |value| Some(self.updated.get(&value).filter(|updated| updated.axis == axis)?.store);
        let (Some(key_store), Some(value_store)) = (store_of(keys), store_of(values)) else { return Ok(()) };
        let capacity = graph.shape(key_store).extent(axis);
        if capacity != graph.shape(value_store).extent(axis) {
            return Ok(());
        }

        let total = self.length(graph, graph.shape(keys).extent(axis))?;
        inputs.resize(inputs.len().max(Attention::LENGTHS + 1), None);
        let lengths = match inputs[Attention::LENGTHS] {
            None => total,
            Some(given) => {
                // A length beyond the state's must still be refused, although the store may be that long.
                let given = graph.cast(given, DataType::I64)?;
                let is_beyond = graph.compare(CompareOp::Greater, given, total)?;
                let refused = self.length(graph, capacity + 1)?;
                graph.select(is_beyond, refused, given)?
            }
        };
        inputs[1] = Some(key_store);
        inputs[2] = Some(value_store);
        inputs[Attention::LENGTHS] = Some(lengths);
        Ok(())
    }

    /// A tensor that holds a length.
    fn length(&mut self, graph: &mut StaticGraph, length: Extent) -> Result<ValueId> {
        if let Some(&(_, known)) = self.lengths.iter().find(|(known, _)| *known == length) {
            return Ok(known);
        }
        let tensor = graph.extent_list(DataType::I64, &Shape::SCALAR, &[length])?;
        self.lengths.push((length, tensor));
        Ok(tensor)
    }
}
