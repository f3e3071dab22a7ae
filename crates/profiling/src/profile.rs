//! The raw recording: what each workload is, and when each span began and ended.
//!
//! Times are in nanoseconds. Those of the host count from when the profiler was made, and those of a kernel are by
//! its device's own clock.

use std::collections::BTreeMap;

use inferrite_core::backend::trace;
use serde::Serialize;

/// What a [`Profiler`](crate::Profiler) has recorded.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// By id.
    pub(crate) workloads: BTreeMap<u64, Workload>,
    pub(crate) runs: Vec<RecordedRun>,
    /// The spans that no run holds: the phases of start-up, and the tasks of pool threads.
    pub(crate) phases_and_tasks: Vec<Interval>,
    /// By [`Interval::thread`].
    pub(crate) thread_names: Vec<String>,
}

/// What a workload computes, and how its backend chose to do it.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Workload {
    /// Links the record to the events of a trace.
    pub id: u64,
    /// The name of the first of its origins.
    pub name: String,
    /// Its operator. Those of fused layers are joined with `+`.
    pub op: String,
    /// The model's layers that it computes.
    pub origins: Vec<Origin>,
    /// The layers that it runs, in order, with their parameters. They are what rewriting made of the `origins`.
    pub fused_layers: Vec<FusedLayer>,
    /// Each of the `fused_layers` as one line of text, such as `Softmax(axis: 1, beta: 1.0)`.
    pub descriptors: Vec<String>,
    /// The type, quantization and shape of each input.
    pub inputs: Vec<String>,
    /// The type, quantization and shape of each output.
    pub outputs: Vec<String>,
    /// The backend that runs it.
    pub backend: String,
    /// The algorithm that the backend chose.
    pub algorithm: String,
    /// The instruction set or device feature that it uses.
    pub instruction_set: String,
    /// The type that it computes in.
    pub arithmetic: String,
    /// The operations of a direct implementation, counting a multiply-add as two.
    pub flops: u64,
    /// The size of its inputs, weights and outputs.
    pub bytes: u64,
}

/// One of the layers that a workload runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FusedLayer {
    /// Its operator.
    pub op: String,
    /// Its settings. Many operators, such as `Add`, have none.
    pub parameters: Vec<Parameter>,
}

/// One setting of a layer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name, such as `strides`.
    pub name: String,
    /// Its value as text for people, such as `[2, 2]`.
    pub value: String,
}

/// A layer of the model's file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Origin {
    /// Its position in the file.
    pub index: u64,
    /// Its name.
    pub name: String,
    /// Its operator.
    pub op: String,
}

/// A span's time on one thread.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Interval {
    /// One of the span names of [`trace`].
    pub name: &'static str,
    /// The workload's id, for the spans that belong to one.
    pub workload: u64,
    /// The size of an upload or a download.
    pub bytes: u64,
    /// The thread's position in [`Profile::thread_names`].
    pub thread: usize,
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Interval {
    pub fn ms(&self) -> f64 {
        milliseconds(self.start_ns, self.end_ns)
    }
}

/// One launch of a kernel on a device.
#[derive(Clone, Debug)]
pub(crate) struct KernelLaunch {
    pub workload: u64,
    pub backend: String,
    pub name: String,
    pub queued_ns: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    pub global_size: String,
    pub local_size: String,
}

impl KernelLaunch {
    pub fn ms(&self) -> f64 {
        milliseconds(self.start_ns, self.end_ns)
    }
}

/// One run of a model.
#[derive(Clone, Debug)]
pub(crate) struct RecordedRun {
    pub span: Interval,
    /// Whether its thread did any start-up work, such as planning, during the run or since the one before.
    pub is_cold: bool,
    /// The workloads and copies on the calling thread, in order.
    pub children: Vec<Interval>,
    pub kernels: Vec<KernelLaunch>,
}

impl RecordedRun {
    pub fn workloads(&self) -> impl Iterator<Item = &Interval> {
        self.children.iter().filter(|child| child.name == trace::WORKLOAD)
    }
}

impl Profile {
    /// The runs that figures are taken from: the warm ones, or all if none is warm.
    pub(crate) fn measured_runs(&self) -> Vec<&RecordedRun> {
        let warm: Vec<_> = self.runs.iter().filter(|run| !run.is_cold).collect();
        if warm.is_empty() { self.runs.iter().collect() } else { warm }
    }

    /// The measured run with the median time.
    pub(crate) fn typical_run(&self) -> Option<&RecordedRun> {
        let mut runs = self.measured_runs();
        runs.sort_by_key(|run| run.span.end_ns - run.span.start_ns);
        runs.get(runs.len() / 2).copied()
    }

    /// The spans with this name, which must be that of a phase of start-up or of a task.
    pub(crate) fn spans_named(&self, name: &'static str) -> impl Iterator<Item = &Interval> {
        self.phases_and_tasks.iter().filter(move |span| span.name == name)
    }

    /// A workload's record. One that was made before the profiler was installed has only its id.
    pub(crate) fn workload(&self, id: u64) -> Workload {
        let unknown = || Workload { id, name: format!("workload {id}"), ..Workload::default() };
        self.workloads.get(&id).cloned().unwrap_or_else(unknown)
    }
}

fn milliseconds(start_ns: u64, end_ns: u64) -> f64 {
    end_ns.saturating_sub(start_ns) as f64 / 1e6
}
