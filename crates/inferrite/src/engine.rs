//! [`Engine`], a thin wrapper of the runtime's engine that is built from a [`Model`] and names of backends.

use std::ops::Deref;
use std::sync::Arc;

use crate::backend::Backend;
use crate::{
    AbsentBackend, Description, EngineBuilder, Graph, Model, Port, Result, Runner, StatePort, TensorInfo,
    runtime,
};

/// A model, ready to run on any number of threads.
///
/// It holds what all runs share: the backends, the packed weights, the thread pool, and a plan for each set of
/// input shapes that it has met. Clones are cheap, and share all of that. To run it, each thread makes a
/// [`runner`](Self::runner).
#[derive(Clone, Debug)]
pub struct Engine {
    pub(crate) inner: runtime::Engine,
    pub(crate) absent_backends: Arc<[AbsentBackend]>,
}

impl Engine {
    /// An engine with the default settings.
    pub fn new(model: impl Into<Model>) -> Result<Self> {
        Self::builder().build(model)
    }

    /// Starts from the default settings: the `simd` and `reference` backends, on the machine's fast cores.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    /// Makes what one thread needs to run the model: memory for intermediate tensors, and the model's state.
    ///
    /// A runner allocates in its first run and reuses that memory afterwards, so keep it between runs.
    pub fn runner(&self) -> Runner {
        self.inner.runner()
    }

    /// The names of a TFLite model's signatures. A runner can [select](Runner::select) any of them.
    pub fn signatures(&self) -> &[String] {
        self.inner.signatures()
    }

    /// This engine, with the inputs and outputs of a signature, or for `None` those that it was built with. Its
    /// runners start with that signature selected.
    ///
    /// All signatures share the engine's backends, threads and packed weights. The first call for one reads it, and
    /// plans it if its shapes are fixed. So a signature that is never asked for costs nothing, and may be unsupported.
    pub fn signature<'a>(&self, key: impl Into<Option<&'a str>>) -> runtime::Result<Self> {
        Ok(Self { inner: self.inner.signature(key)?, absent_backends: self.absent_backends.clone() })
    }

    /// The name, type and shape of each tensor that a run takes, in the model's order.
    pub fn inputs(&self) -> &[Port] {
        self.inner.inputs()
    }

    /// The name, type and shape of each tensor that a run gives, in the model's order.
    ///
    /// Types and shapes are those that follow from the declared shapes of the inputs, whatever the model's file says.
    /// An output that depends on a symbolic dimension or on a tensor's contents is as the file declares it.
    pub fn outputs(&self) -> &[Port] {
        self.inner.outputs()
    }

    /// What a runner keeps from run to run: the model's variables, then the [tied](EngineBuilder::tie) inputs, which
    /// are not among the [inputs](Self::inputs).
    pub fn states(&self) -> &[StatePort] {
        self.inner.states()
    }

    /// The type and shape of each output of a run with these inputs, both in the model's order. It is `None` for an
    /// output that depends on a tensor's contents.
    ///
    /// This makes the plan for those inputs, and fails if they do not fit the model.
    pub fn outputs_for(&self, inputs: &[TensorInfo]) -> runtime::Result<Vec<Option<TensorInfo>>> {
        self.inner.outputs_for(inputs)
    }

    /// The model's layers as they were read, before any rewriting.
    pub fn graph(&self) -> &Graph {
        self.inner.graph()
    }

    /// The backends, the preferred one first.
    pub fn backends(&self) -> &[Arc<dyn Backend>] {
        self.inner.backends()
    }

    /// The listed backends that it runs without, because this machine has no device for them.
    pub fn absent_backends(&self) -> &[AbsentBackend] {
        &self.absent_backends
    }

    /// How many threads work on a run, the caller included.
    pub fn threads(&self) -> usize {
        self.inner.threads()
    }

    /// Says which backend would run each layer for these inputs, in the model's order, without running anything.
    ///
    /// The description ends where a shape depends on a tensor's contents. [`Runner::describe`] runs the model,
    /// and so gives the rest too.
    pub fn describe(&self, inputs: &[TensorInfo]) -> runtime::Result<Description> {
        self.inner.describe(inputs)
    }
}

/// Lets an engine be passed to crates that take the runtime's, such as `inferrite-profiling`.
impl Deref for Engine {
    type Target = runtime::Engine;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}
