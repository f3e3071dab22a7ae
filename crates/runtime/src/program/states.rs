//! How a program takes and reads its states.
//!
//! A state is two inputs. One is its *store*, the memory that holds it. The other is its *outline*, which has the
//! state's type and present shape, but no elements anywhere. They differ only if the store has room to grow in.
//!
//! A run has only the shapes of both at hand, since the store may lie on a device. So no instruction of the model
//! reads them. Each is preceded by one that gives it the state as a computed value:
//!
//! ```text
//! present = Concat(past, new)          0  past = ReadState store, outline
//!                                      1  present = Concat past, new
//! ```
//!
//! That costs nothing if the state fills its store. But a loop, or a lowering that needs the state's contents, can then
//! cut the program after it, as after any other layer.

use inferrite_core::layer::SliceAxis;
use inferrite_core::{Layer, ValueId};

use super::instructions::{Action, Instruction, Program};

/// One state of a [`Program`].
#[derive(Clone, Copy)]
pub(crate) struct ProgramState {
    pub store: ValueId,
    pub outline: ValueId,
    /// Whether it is a tied input, and not a variable of the model's.
    pub is_tied: bool,
    /// The axis along which it grows, if it does.
    pub axis: Option<usize>,
}

/// `(store, outline)`: the part of a store that holds the state.
pub(super) fn read_state() -> Layer {
    Layer::lowering("ReadState", 1, |graph, inputs| {
        let [store, outline] = graph.required(inputs)?;
        let shape = graph.shape(outline);
        if shape == graph.shape(store) {
            return Ok(vec![store]);
        }
        Ok(vec![graph.layer(Layer::Slice(SliceAxis::all_of(&shape)), [store])?])
    })
}

/// `(next, store, outline)`: the next state as it is. The other two become inputs of the program's last segment, which
/// may then write to the store even if the model does not read it.
pub(super) fn write_state() -> Layer {
    Layer::lowering("WriteState", 1, |graph, inputs| Ok(graph.required::<1>(inputs)?.to_vec()))
}

impl Program {
    /// The position of the state whose store a value is, if it is one.
    pub fn state_stored_in(&self, value: ValueId) -> Option<usize> {
        self.states.binary_search_by_key(&value, |state| state.store).ok()
    }

    /// For each state, the model's instructions that read it.
    pub fn readers_of_states(&self) -> Vec<Vec<&Instruction>> {
        let mut readers = vec![Vec::new(); self.states.len()];
        if self.states.iter().all(|state| !state.is_tied) {
            return readers;
        }
        // The state that each value is, if any. Exporters pass them through `Identity` layers.
        let mut state_of = vec![None; self.values.len()];
        for (position, state) in self.states.iter().enumerate() {
            state_of[state.store.0] = Some(position);
        }
        for instruction in &self.instructions {
            let Instruction { action: Action::Layer(layer), inputs, outputs, .. } = instruction else {
                continue;
            };
            for input in inputs.iter().flatten() {
                let Some(state) = state_of[input.0] else { continue };
                match (layer.name(), &outputs[..]) {
                    ("ReadState" | "Identity", [same]) => state_of[same.0] = Some(state),
                    ("WriteState", _) => {}
                    _ => readers[state].push(instruction),
                }
            }
        }
        readers
    }
}
