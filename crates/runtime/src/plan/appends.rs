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
//! The model may go on to update what it has joined, as `GroupQueryAttention` does for sequences of different lengths.
//! That is then done in the store too.
//!
//! This follows all other rewrites, which therefore see the model's own concatenation.

use std::collections::HashMap;

use inferrite_core::layer::{Attention, CompareOp, SliceAxis, Update};
use inferrite_core::{DataType, Extent, Layer, Node, Result, Shape, StaticGraph, ValueId};

use super::padding::{CacheSize, pad_to_capacity};
use super::states::{StateEdits, StateOutput, Writing};
use crate::program::Program;
use crate::value_map::ValueMap;

/// Makes a rewritten graph that ends its program append to the states that grow.
///
/// `inputs` has the program's value for each of the graph's. Its first outputs are the next states. Those that stay as
/// they are, are taken out.
pub(crate) fn append_to_states(
    program: &Program,
    graph: &mut StaticGraph,
    inputs: &[ValueId],
) -> Result<StateEdits> {
    if program.states.is_empty() {
        return Ok(StateEdits::default());
    }
    let mut written = Vec::new();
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
            Step::Append(append) => {
                let rows = append.parts.iter().map(|&part| graph.shape(part).extent(append.axis)).sum();
                (appends.add(graph, append)?, Writing::Append { rows })
            }
        };
        outputs.push(value);
        written.push(StateOutput { state: position, writing });
    }
    appends.finish(graph)?;
    for (value, output) in outputs.iter_mut().zip(&written) {
        if let (Writing::Append { .. }, Some(updated)) = (output.writing, appends.updated.get(value)) {
            *value = updated.store;
        }
    }
    graph.outputs.splice(..program.states.len(), outputs);
    graph.remove_dead_nodes();
    let is_callers = |position: usize| inputs[position].0 < program.caller_input_count;
    let padded_inputs =
        appends.attended.map_or(Vec::new(), |cache| pad_to_capacity(graph, cache, &is_callers));
    Ok(StateEdits { outputs: written, padded_inputs })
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
    /// The position of an `Update` that makes the next state of that node's result.
    update: Option<usize>,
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
        let is_update = |&position: &usize| matches!(graph.nodes[position].layer, Layer::Update(update) if update.axis == axis);
        let update = self.0.get(&next).copied().filter(is_update);
        let joined = update.and_then(|position| graph.nodes[position].inputs[0]).unwrap_or(next);
        let append = if graph.shape(outline).extent(axis) == 0 {
            Append { values, axis, parts: vec![next], concat: None, update: None }
        } else if let Some(&position) = self.0.get(&joined)
            && let Node { layer: Layer::Concat(joined_axis), inputs, .. } = &graph.nodes[position]
            && let [Some(first), rest @ ..] = &inputs[..]
            && *joined_axis == axis
            && !rest.is_empty()
            && self.is_state(graph, values, *first)
        {
            Append {
                values,
                axis,
                parts: rest.iter().flatten().copied().collect(),
                concat: Some(position),
                update,
            }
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
            Step::Append(append)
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
    /// By the value that a concatenation or its update gave.
    replacements: ValueMap<Replacement>,
    /// By the same value.
    updated: ValueMap<Updated>,
    /// The tensors that hold a length. Nearly all states have the same, which a device then gets only once.
    lengths: Vec<(Extent, ValueId)>,
    /// The results of [`Self::bounded`] by its operands, which nearly all states share too.
    bounded: HashMap<[ValueId; 3], ValueId>,
    /// The size of the first cache whose store an attention reads.
    attended: Option<CacheSize>,
}

/// What stands for a node that gives a state, or a step towards it.
enum Replacement {
    /// These nodes, and a slice of their result.
    Nodes(Vec<Node>),
    /// It is an `Update`, and can work on the store that its first input has become.
    UpdateOfStore,
}

impl Appends {
    /// Adds the rows to a store. It gives the value that then holds the next state: a store, or the result of a node
    /// that [`Self::finish`] replaces.
    fn add(&mut self, graph: &mut StaticGraph, append: Append) -> Result<ValueId> {
        let Append { values: StateValues { store, outline, next }, axis, parts, concat, update } = append;
        graph.origins = concat.map_or(Vec::new(), |position| graph.nodes[position].origins.clone());
        let offset = self.length(graph, graph.shape(outline).extent(axis))?;
        let first_added = graph.nodes.len();
        let rows = graph.concat(&parts, axis)?;
        let updated = graph.layer(Update { axis }, [store, rows, offset])?;
        let Some(concat) = concat else { return Ok(updated) };

        let joined = graph.nodes[concat].outputs[0];
        self.replacements.insert(joined, Replacement::Nodes(graph.nodes.split_off(first_added)));
        self.updated.insert(joined, Updated { store: updated, axis });
        if update.is_some() {
            self.replacements.insert(next, Replacement::UpdateOfStore);
        }
        Ok(next)
    }

    /// Puts the updates in the place of the concatenations, and lets attention read them.
    fn finish(&mut self, graph: &mut StaticGraph) -> Result<()> {
        for mut node in std::mem::take(&mut graph.nodes) {
            graph.origins.clone_from(&node.origins);
            if let [result] = node.outputs[..]
                && let Some(replacement) = self.replacements.remove(&result)
            {
                match replacement {
                    Replacement::Nodes(nodes) => graph.nodes.extend(nodes),
                    Replacement::UpdateOfStore => self.update_store(graph, &node)?,
                }
                node.layer = Layer::Slice(SliceAxis::all_of(&graph.shape(result)));
                node.inputs = vec![Some(self.updated[&result].store)];
            }
            if let Layer::Attention(attention) = node.layer {
                self.attend_to_stores(graph, &attention, &mut node.inputs)?;
            }
            graph.nodes.push(node);
        }
        Ok(())
    }

    /// Repeats an `Update` of a joined state on its store.
    fn update_store(&mut self, graph: &mut StaticGraph, update: &Node) -> Result<()> {
        let [joined, rows, offsets] = graph.required(&update.inputs)?;
        let Updated { store, axis } = self.updated[&joined];
        let [capacity, length, count] = [store, joined, rows].map(|value| graph.shape(value).extent(axis));
        let offsets = self.bounded(graph, offsets, length - count, capacity)?;
        let store = graph.layer(Update { axis }, [store, rows, offsets])?;
        self.updated.insert(update.outputs[0], Updated { store, axis });
        Ok(())
    }

    /// The `given` numbers, with one beyond the capacity for each that is above `most`. So a layer that reads a store
    /// still refuses what lies beyond the state.
    fn bounded(
        &mut self,
        graph: &mut StaticGraph,
        given: ValueId,
        most: Extent,
        capacity: Extent,
    ) -> Result<ValueId> {
        let [most, refused] = [self.length(graph, most)?, self.length(graph, capacity + 1)?];
        if let Some(&known) = self.bounded.get(&[given, most, refused]) {
            return Ok(known);
        }
        let wide = graph.cast(given, DataType::I64)?;
        let is_beyond = graph.compare(CompareOp::Greater, wide, most)?;
        let bounded = graph.select(is_beyond, refused, wide)?;
        self.bounded.insert([given, most, refused], bounded);
        Ok(bounded)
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

        let total = graph.shape(keys).extent(axis);
        inputs.resize(inputs.len().max(Attention::LENGTHS + 1), None);
        let lengths = match inputs[Attention::LENGTHS] {
            None => self.length(graph, total)?,
            Some(given) => self.bounded(graph, given, total, capacity)?,
        };
        self.attended.get_or_insert(CacheSize { length: total, capacity });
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
