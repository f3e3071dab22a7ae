//! A model's states: the variables that it declares, and the inputs that the user has tied to outputs.
//!
//! A state that *grows*, such as a KV cache, lies in a *store* that has room for more along its growing axis:
//!
//! ```text
//!            0             length        capacity
//! head 0     ███████████████▒▒░░░░░░░░░░░░      █ the state   ▒ what this run appends   ░ room
//! head 1     ███████████████▒▒░░░░░░░░░░░░
//! ```
//!
//! | Where | What happens to a state |
//! |---|---|
//! | Here | Ties are matched with ports ([`matching`]), and each gets its growing axis and first shape ([`start`]) |
//! | `program/states.rs` | The program takes the store, and each reader gets the slice of it that holds the state |
//! | `plan/appends.rs` | A concatenation with that slice becomes an `Update` of the store, which attention reads whole |
//! | `plan/padding.rs` | Masks are computed at the capacity, so that all steps within it share one plan |
//! | `plan/states.rs` | The scheduler learns which updates may be done in place, and which must be undone on failure |
//! | `run/states.rs` | The runner makes room before a run, and commits what the run wrote if it succeeds |
//!
//! Only speed depends on the steps in `plan`. Without them, a run writes the next state to a second buffer, and the
//! two change places.

mod matching;
mod start;

use std::sync::Arc;

use inferrite_core::{Dim, Graph, Port, Tensor, TensorInfo};
pub(crate) use matching::check_ties;
pub(crate) use start::Start;

use crate::error::{Error, Result};
use crate::program::{Flattened, Form, flatten};
use crate::settings::Settings;

/// A tensor that a [`Runner`](crate::Runner) keeps from one run to the next.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StatePort {
    /// Its name, type and shape: those of the tied input, or of the model's variable.
    pub port: Port,
    /// The output that is tied to it. A variable has none, and nor has a state that a signature only reads.
    pub output: Option<String>,
    /// The axis along which it grows, if it does.
    pub axis: Option<usize>,
    pub(crate) start: Start,
}

impl StatePort {
    /// Whether it is a tied input. A variable may take any type and shape, whatever its port says.
    pub(crate) fn is_tied(&self) -> bool {
        matches!(self.start, Start::Zeros { .. })
    }

    /// Checks that a tied input can take a tensor that has this `role` and `name`.
    pub(crate) fn check(&self, role: &'static str, name: &str, info: &TensorInfo) -> Result<()> {
        let fits = || {
            let has_axis = self.axis.is_none_or(|axis| axis < info.rank());
            has_axis && self.port.element.as_ref() == Some(info.element()) && self.port.accepts(info)
        };
        if !self.is_tied() || fits() {
            return Ok(());
        }
        let expected = self.port.to_string();
        Err(Error::Mismatch { role, name: name.to_owned(), expected, found: Box::new(info.clone()) })
    }
}

/// A graph whose ties have become states.
pub(crate) struct TiedGraph {
    pub graph: Arc<Graph>,
    pub flattened: Flattened,
    /// In the order of the graph's states.
    pub states: Vec<StatePort>,
}

impl TiedGraph {
    /// Applies those of the settings' ties that fit the graph, and flattens it.
    pub fn new(mut graph: Arc<Graph>, settings: &Settings) -> Result<Self> {
        let mut states = read_variables(&graph, settings.limits.memory)?;
        let ties = matching::ties_of(&graph, settings)?;
        for tie in &ties {
            Arc::make_mut(&mut graph).tie(&tie.input.name, tie.output.as_deref())?;
        }
        let tied_types: Vec<_> = ties.iter().map(|tie| tie.element.clone()).collect();
        let mut flattened = flatten(&graph, &tied_types, &settings.limits)?;

        let program = &mut flattened.program;
        let readers = program.readers_of_states();
        for (tie, readers) in ties.into_iter().zip(&readers[states.len()..]) {
            let axis = tie.axis.or_else(|| start::growing_axis(&tie, readers));
            let start = Start::zeros(&tie, axis, graph.inputs());
            states.push(StatePort { port: tie.input, output: tie.output, axis, start });
        }
        for (state, port) in program.states.iter_mut().zip(&states) {
            state.axis = port.axis;
            let form =
                Form::open_where(|axis| port.axis == Some(axis) || Form::of_port(&port.port).is_open(axis));
            for value in [state.store, state.outline] {
                program.values[value.0].declared_form = Some(form);
            }
        }
        Ok(Self { graph, flattened, states })
    }
}

/// The states that a model declares. Their initial contents may take `max_bytes` together.
fn read_variables(graph: &Graph, max_bytes: usize) -> Result<Vec<StatePort>> {
    let mut variables = Vec::new();
    let mut total_bytes = 0usize;
    for state in graph.states() {
        let info = state.initial.info();
        total_bytes = total_bytes.saturating_add(info.byte_len());
        inferrite_core::Error::check_limit("memory", total_bytes, max_bytes)?;
        let dims = info.shape().iter().copied().map(Dim::Fixed).collect();
        let port = Port::new(&state.name, state.value, Some(info.element().clone()), Some(dims));
        let initial = Tensor::from_bytes(info.clone(), state.initial.read()?.bytes())?;
        variables.push(StatePort { port, output: None, axis: None, start: Start::Stored(initial) });
    }
    Ok(variables)
}
