//! What an engine has planned, for tools that explain it.

use std::sync::Arc;

use inferrite_core::backend::{Record, WorkloadId};
use inferrite_core::{Layer, Origin, TensorInfo, TensorView, ValueId};
use inferrite_registry::Refusal;

use crate::error::{join, label};

/// How a model runs for one set of input shapes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Description {
    /// The workloads, in the order in which they first run. Reshapes and folded layers have none.
    pub workloads: Vec<WorkloadInfo>,
    /// Whether these are all. If not, the rest depend on the contents of a tensor.
    pub complete: bool,
    /// The size of the weights that the engine holds, as its backends packed them.
    pub weight_bytes: usize,
    /// The memory that each runner needs for intermediate tensors and scratch, on the host and on devices.
    pub arena_bytes: usize,
}

/// A workload's construction record.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkloadInfo {
    /// The id in its `tracing` spans and events.
    pub id: WorkloadId,
    /// What it computes: several layers if they are fused.
    pub layers: Vec<Layer>,
    /// The model's layers that those came from.
    pub origins: Vec<Arc<Origin>>,
    /// The backend that runs it.
    pub backend: String,
    /// Why each preferred backend declined its first layer.
    pub declined: Vec<Refusal>,
    /// The backend's choices.
    pub record: Record,
    /// Its operands, constants included.
    pub inputs: Vec<ValueInfo>,
    /// Its results.
    pub outputs: Vec<ValueInfo>,
    /// The arithmetic operations of a direct implementation.
    pub flops: u64,
    /// The bytes that it must read and write.
    pub bytes: u64,
}

impl WorkloadInfo {
    /// Its operators, such as `Conv+Add+Clamp`.
    pub fn op(&self) -> String {
        join(self.layers.iter().map(Layer::name), "+")
    }

    /// The name of the first of the model's layers that it computes, or else of its operator.
    pub fn name(&self) -> &str {
        self.origins.first().map_or_else(|| self.layers.first().map_or("", Layer::name), |first| &first.name)
    }

    /// Names this workload in an error.
    pub(crate) fn blame(&self, error: inferrite_core::Error) -> inferrite_core::Error {
        let origin = self.origins.first().map(|origin| &**origin);
        error.in_layer(label(origin, &self.op(), self.inputs.iter().map(|input| &input.info)))
    }
}

/// A tensor that a workload reads or writes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ValueInfo {
    /// The same for the workload that writes it and those of its segment that read it, through any reshape.
    pub key: usize,
    /// Its id in its segment's rewritten graph, which backends, precision and fusion do not affect. Tensors
    /// that were added for a backend's sake have none.
    pub id: Option<ValueId>,
    /// Its name in the model, if it has one.
    pub name: Option<Arc<str>>,
    /// Its type and shape.
    pub info: TensorInfo,
    /// Whether it is the same in every run.
    pub constant: bool,
}

/// A tensor that a workload has just written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Observed<'a> {
    /// The workload.
    pub workload: &'a WorkloadInfo,
    /// Which of its outputs this is.
    pub value: &'a ValueInfo,
    /// The contents.
    pub tensor: TensorView<'a>,
}
