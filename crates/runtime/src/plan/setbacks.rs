//! What one plan's earlier attempts have shown that a backend cannot build.
//!
//! A device's compiler has the last word on a kernel, and gives it only after the workload is made. The planner then
//! starts again from [`assign`](super::assign), and asks for less each time:
//!
//! | What does not build | The next attempt has |
//! |---|---|
//! | One variant of a workload | Another, which is the backend's business |
//! | Any variant of a chain | Its layers apart, since any of them may be at fault |
//! | Any variant of a [narrowed](super::narrow) layer | The layer in `f32` |
//! | Any variant of another layer | Its [substitute](super::substitute), or else the next backend |
//!
//! Nothing is kept for later plans, whose shapes may get other kernels. They compile nothing twice, since the backend
//! remembers its programs.

use std::collections::{HashMap, HashSet};
use std::ptr;

use inferrite_core::ValueId;
use inferrite_core::backend::{Backend, Operand, Operation, Unsupported};
use inferrite_registry::Registry;

use super::assign::Assigned;

/// The operations that backends have accepted, and then could not build.
#[derive(Default)]
pub(super) struct Setbacks {
    declined: HashMap<Key, Unsupported>,
    /// The operations that the next one must not be fused to.
    chain_ends: HashSet<Key>,
}

/// An operation on a backend. It has no ids, since each attempt makes substitutes and 16-bit copies anew.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    backend_address: usize,
    /// The layer, and its operands' types and shapes. As text, a descriptor with a NaN equals itself.
    operation: String,
}

impl Key {
    fn new(backend: &dyn Backend, Operation { layer, inputs, outputs }: &Operation<'_>) -> Self {
        let describe = |operand: &Operand<'_>| (operand.info.clone(), operand.constant.is_some());
        let inputs: Vec<_> = inputs.iter().map(|input| input.as_ref().map(describe)).collect();
        let outputs: Vec<_> = outputs.iter().map(describe).collect();
        Self {
            backend_address: ptr::from_ref(backend).addr(),
            operation: format!("{layer:?} {inputs:?} {outputs:?}"),
        }
    }
}

impl Setbacks {
    /// Notes that a backend can build no workload for a chain.
    pub fn add(&mut self, backend: &dyn Backend, chain: &[Operation<'_>], reason: Unsupported) {
        match chain {
            [operation] => drop(self.declined.insert(Key::new(backend, operation), reason)),
            [inner @ .., _] => self.chain_ends.extend(inner.iter().map(|inner| Key::new(backend, inner))),
            [] => {}
        }
    }

    /// Fails with the reason, if a backend could not build this operation.
    pub fn check(&self, backend: &dyn Backend, operation: &Operation<'_>) -> Result<(), Unsupported> {
        // Nearly every plan has no setback, and should not pay for a key.
        if self.declined.is_empty() {
            return Ok(());
        }
        self.declined.get(&Key::new(backend, operation)).cloned().map_or(Ok(()), Err)
    }

    /// The values that must not lie inside a fused chain.
    pub fn unfused_values(
        &self,
        Assigned { graph, nodes, .. }: &Assigned,
        registry: &Registry,
    ) -> Vec<ValueId> {
        if self.chain_ends.is_empty() {
            return Vec::new();
        }
        let ends = nodes.iter().filter(|assigned| {
            assigned.choice.as_ref().is_some_and(|choice| {
                let backend = &*registry.backends()[choice.backend];
                self.chain_ends.contains(&Key::new(backend, &graph.operation(&assigned.node)))
            })
        });
        ends.map(|assigned| assigned.node.outputs[0]).collect()
    }
}
