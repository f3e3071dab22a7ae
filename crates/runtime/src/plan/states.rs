//! What a plan does with the runner's states, and which of its updates may write to them in place.
//!
//! A runner has two buffers for each state. One holds it. A plan either writes the next state to the other, the
//! *spare*, or changes the first in place. It does the latter if the next state is the present one with an `Update` or
//! several, and that is sound:
//!
//! - An **append** writes beyond the state's length. Nothing reads there before, and a run that fails leaves the
//!   length as it was. So it is always sound.
//! - An **overwrite** must be the last to read the old contents. It saves the rows that it replaces, and a run that
//!   fails puts them back.

use std::collections::BTreeMap;

use inferrite_core::{Extent, StaticGraph, ValueId};

use super::aliases::Aliases;
use super::commands::{PaddedInput, StateChange};
use super::prepare::{PreparedWorkload, SharedImplementation};
use crate::program::Program;
use crate::value_map::ValueMap;

/// Which of a graph's inputs and outputs are states.
pub(crate) struct StateLinks {
    inputs: Vec<StateInput>,
    edits: StateEdits,
}

/// What has been done to a graph for the sake of its states.
#[derive(Default)]
pub(crate) struct StateEdits {
    /// One for each of the graph's first outputs.
    pub(super) outputs: Vec<StateOutput>,
    /// The positions of the inputs that are [padded](super::padding).
    pub(super) padded_inputs: Vec<usize>,
}

/// The graph's input at `position` is the store of a state.
#[derive(Clone, Copy)]
struct StateInput {
    state: usize,
    position: usize,
}

/// The state that one of a graph's outputs is for.
#[derive(Clone, Copy)]
pub(super) struct StateOutput {
    pub state: usize,
    pub writing: Writing,
}

/// What a graph's output for a state is.
#[derive(Clone, Copy)]
pub(super) enum Writing {
    /// The next state.
    Whole,
    /// The next state, which is the present one with more rows than its store has room for.
    Overflow,
    /// An `Update` of the store, with so many rows after those of the state. Another may follow it.
    Append { rows: Extent },
}

/// [`StateLinks`] with the values and sizes of one plain graph.
pub(super) struct ResolvedStates {
    /// In their order in the program.
    pub states: Vec<LinkedState>,
    pub padded_inputs: Vec<PaddedInput>,
}

/// A state that a graph reads or writes.
pub(super) struct LinkedState {
    pub state: usize,
    /// The graph's input for it.
    pub store: Option<ValueId>,
    pub next: Option<NextState>,
}

/// A graph's output for a state.
pub(super) struct NextState {
    pub value: ValueId,
    pub change: StateChange,
}

impl StateLinks {
    /// The links of a graph whose first inputs are these values of a program.
    pub fn new(program: &Program, inputs: &[ValueId], edits: StateEdits) -> Self {
        let link = |(position, input)| Some(StateInput { state: program.state_stored_in(input)?, position });
        Self { inputs: inputs.iter().copied().enumerate().filter_map(link).collect(), edits }
    }

    /// The links for one member of the graph's family, whose extents have these sizes.
    pub(super) fn resolve(&self, graph: &StaticGraph, size_of: impl Fn(Extent) -> usize) -> ResolvedStates {
        let mut linked = BTreeMap::new();
        let unlinked = |state| LinkedState { state, store: None, next: None };
        for &StateInput { state, position } in &self.inputs {
            linked.entry(state).or_insert(unlinked(state)).store = Some(graph.inputs[position]);
        }
        for (&StateOutput { state, writing }, &value) in self.edits.outputs.iter().zip(&graph.outputs) {
            let info = graph.info(value).clone();
            let change = match writing {
                Writing::Append { rows } => StateChange::Appended { rows: size_of(rows) },
                Writing::Whole => StateChange::Replaced { info, needs_room: false },
                Writing::Overflow => StateChange::Replaced { info, needs_room: true },
            };
            linked.entry(state).or_insert(unlinked(state)).next = Some(NextState { value, change });
        }
        let padded =
            |&position: &usize| PaddedInput { position, info: graph.info(graph.inputs[position]).clone() };
        let padded_inputs = self.edits.padded_inputs.iter().map(padded).collect();
        ResolvedStates { states: linked.into_values().collect(), padded_inputs }
    }
}

/// A workload that updates a state in place.
pub(super) struct InPlace {
    pub position: usize,
    pub change: Change,
}

/// How an `Update` changes a state in place.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Appends,
    /// It must be undone if the run fails.
    Overwrites,
}

/// Who writes and reads each value.
pub(super) struct Accesses<'a> {
    aliases: &'a Aliases,
    workloads: &'a [&'a PreparedWorkload],
    /// The position of the workload that writes each base.
    writers: ValueMap<usize>,
    /// The position of the last workload that reads each base. The graph's outputs are read after all of them.
    last_readers: ValueMap<usize>,
}

impl<'a> Accesses<'a> {
    pub fn new(graph: &StaticGraph, aliases: &'a Aliases, workloads: &'a [&'a PreparedWorkload]) -> Self {
        let mut writers = ValueMap::default();
        let mut last_readers = ValueMap::default();
        for (position, workload) in workloads.iter().enumerate() {
            writers.extend(workload.outputs.iter().map(|&output| (output, position)));
            last_readers.extend(workload.reads.iter().map(|&read| (aliases.base(read), position)));
        }
        last_readers.extend(graph.outputs.iter().map(|&output| (aliases.base(output), workloads.len())));
        Self { aliases, workloads, writers, last_readers }
    }

    /// The updates that lead from a state's store to its next value, if all of them can be done in place, on one
    /// backend. The last comes first.
    pub fn in_place(&self, state: &LinkedState) -> Option<Vec<InPlace>> {
        let NextState { value, change } = state.next.as_ref()?;
        let store = state.store?;
        let mut updates: Vec<InPlace> = Vec::new();
        let mut value = self.aliases.base(*value);
        while value != store {
            let position = *self.writers.get(&value)?;
            let PreparedWorkload { implementation, reads, backend, is_update, .. } = self.workloads[position];
            let (true, &[x, rows, offsets]) = (*is_update, &reads[..]) else {
                return None;
            };
            value = self.aliases.base(x);
            let is_able = match implementation {
                SharedImplementation::Host(workload) => workload.can_update_in_place(),
                SharedImplementation::Device(workload) => workload.can_update_in_place(),
            };
            let is_read_once = [rows, offsets].iter().all(|&other| self.aliases.base(other) != value);
            let appends = value == store && matches!(change, StateChange::Appended { .. });
            // The store may still be read after an append, but it is the same memory.
            let destroys_nothing =
                appends || [value, store].iter().all(|old| self.last_readers.get(old) <= Some(&position));
            let has_same_backend =
                updates.last().is_none_or(|later| self.workloads[later.position].backend == *backend);
            if !(is_able && is_read_once && destroys_nothing && has_same_backend) {
                return None;
            }
            updates.push(InPlace {
                position,
                change: if appends { Change::Appends } else { Change::Overwrites },
            });
        }
        (!updates.is_empty()).then_some(updates)
    }
}
