use std::collections::BTreeMap;

use inferrite_core::backend::trace;
use serde::Serialize;

/// What a [`Profiler`](crate::Profiler) has recorded.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub(crate) workloads: BTreeMap<u64, Workload>,
    pub(crate) runs: Vec<Run>,
    /// The phases of start-up, and the tasks of pool threads.
    pub(crate) others: Vec<Interval>,
    pub(crate) threads: Vec<String>,
}

/// A workload's construction record.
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
    /// The parameters of each of its layers.
    pub descriptors: Vec<String>,
    /// The type, quantization and shape of each input.
    pub inputs: Vec<String>,
    /// The same for each output.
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

/// A span's time on one thread, in nanoseconds since the profiler was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interval {
    /// One of the span names of [`trace`].
    pub name: &'static str,
    pub workload: u64,
    pub bytes: u64,
    pub thread: usize,
    pub start: u64,
    pub end: u64,
}

impl Interval {
    pub fn ms(&self) -> f64 {
        milliseconds(self.start, self.end)
    }
}

/// A kernel's run, by its device's clock.
#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    pub workload: u64,
    pub backend: String,
    pub name: String,
    pub queued: u64,
    pub start: u64,
    pub end: u64,
    pub global_size: String,
    pub local_size: String,
}

impl Kernel {
    pub fn ms(&self) -> f64 {
        milliseconds(self.start, self.end)
    }
}

/// One run of a model.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub span: Interval,
    /// Whether it had to plan or bind, or is the first after that.
    pub cold: bool,
    /// The workloads and copies on the calling thread, in order.
    pub steps: Vec<Interval>,
    pub kernels: Vec<Kernel>,
}

impl Run {
    pub fn workloads(&self) -> impl Iterator<Item = &Interval> {
        self.steps.iter().filter(|step| step.name == trace::WORKLOAD)
    }
}

impl Profile {
    /// The runs that figures are taken from: the warm ones, if there are any.
    pub(crate) fn steady_runs(&self) -> Vec<&Run> {
        let any_warm = self.runs.iter().any(|run| !run.cold);
        self.runs.iter().filter(|run| !(any_warm && run.cold)).collect()
    }

    /// The steady run with the median time.
    pub(crate) fn typical_run(&self) -> Option<&Run> {
        let mut runs = self.steady_runs();
        runs.sort_by_key(|run| run.span.end - run.span.start);
        runs.get(runs.len() / 2).copied()
    }
}

fn milliseconds(start_ns: u64, end_ns: u64) -> f64 {
    end_ns.saturating_sub(start_ns) as f64 / 1e6
}
