//! What an engine has planned, in the form that tools such as the profiler and `inferrite inspect` show.
//!
//! The planner records a [`WorkloadInfo`] as it makes each workload. Runs use the same record to name a workload
//! in errors and in `tracing` spans.

use std::sync::Arc;

use inferrite_core::backend::{Record, WorkloadId};
use inferrite_core::{Layer, Origin, TensorInfo, TensorView, ValueId};
use inferrite_registry::Refusal;

use crate::error::{join, layer_label};

/// How a model runs for one set of input shapes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Description {
    /// The workloads, in the order in which they first run. Reshapes and folded layers have none.
    pub workloads: Vec<WorkloadInfo>,
    /// Whether the list reaches the end of the model. If not, the rest depends on the contents of a tensor.
    pub complete: bool,
    /// The size of the weights that the engine holds, as its backends packed them.
    pub weight_bytes: usize,
    /// The memory that each runner needs for intermediate tensors and scratch, on the host and on devices.
    pub arena_bytes: usize,
}

/// What a workload computes, and how its backend chose to do that.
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
    /// Why each preferred backend declined the layer that it is [named](Self::name) after.
    pub declined: Vec<Refusal>,
    /// The algorithm, instruction set and arithmetic that the backend chose.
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

    /// The name of the first of the model's layers that it computes, or else of its operator. Layers that have
    /// [joined](inferrite_core::backend::Backend::joins) it do not count as first.
    pub fn name(&self) -> &str {
        match self.origins.first() {
            Some(origin) => &origin.name,
            None => self.layers.first().map_or("", Layer::name),
        }
    }

    /// Names this workload in an error that arose in it.
    pub(crate) fn name_in(&self, error: inferrite_core::Error) -> inferrite_core::Error {
        let inputs = self.inputs.iter().map(|input| &input.info);
        // Of layers that are fused, only a gather can fail in a run, and it need not be the first.
        let has_later_gather = self.layers.iter().skip(1).any(|layer| matches!(layer, Layer::Gather(_)));
        if has_later_gather && !self.origins.is_empty() {
            return error.in_layer(layer_label(&[], &join(&self.origins, " or "), inputs));
        }
        error.in_layer(layer_label(&self.origins, &self.op(), inputs))
    }
}

/// A tensor that a workload reads or writes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ValueInfo {
    /// Links the workload that writes a tensor to those of its segment that read it: all see the same key, even if
    /// a reshape lies between them.
    pub key: usize,
    /// Its id in its segment's rewritten graph. That is the same whatever the backends, precision and fusion, so it
    /// matches the tensors of two engines. A tensor that was added for one backend's sake has none.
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
    /// The workload that wrote it.
    pub workload: &'a WorkloadInfo,
    /// Which of its outputs this is.
    pub value: &'a ValueInfo,
    /// The contents.
    pub tensor: TensorView<'a>,
}
