//! The figures of a profile, which `summary.rs` works out. The names of the fields are those of the JSON profile.

use serde::Serialize;

use crate::{Ceilings, Workload};

/// Where a model's time goes. Serialized, this is the JSON profile.
///
/// Times are medians over the runs. Runs that had to make a plan count only if there are no others.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The [version](Self::VERSION) of the JSON form.
    pub version: u32,
    /// How many runs the figures come from.
    pub runs: usize,
    /// The time of a whole run.
    pub run_ms: f64,
    /// The time that the workloads of a run take together.
    pub layers_ms: f64,
    /// The work done before the first result.
    pub startup: Startup,
    /// What the [`Cost::ceiling_fraction`]s are fractions of.
    pub ceilings: Vec<Ceilings>,
    /// Each workload, in the order in which they run.
    pub layers: Vec<LayerCost>,
    /// The workloads grouped by operator and backend, slowest first.
    pub operators: Vec<OperatorCost>,
}

/// The total time of each phase of start-up.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Startup {
    /// Reading and parsing the file.
    pub load_ms: f64,
    /// Expanding the graph for the input shapes, and folding constants.
    pub replay_ms: f64,
    /// The graph passes.
    pub rewrite_ms: f64,
    /// Choosing algorithms and packing weights, summed over the threads that do it.
    pub prepare_ms: f64,
    /// All of planning but for compiling. It includes replaying, rewriting and preparing.
    pub plan_ms: f64,
    /// Compiling kernels for a device, and binding them to a runner's memory.
    pub bind_ms: f64,
}

/// The time of one or more workloads in a run, and what they achieve in it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Cost {
    /// The time in one run. For a workload on a device, that of its kernels by the device's clock.
    pub time_ms: f64,
    /// The fraction of all workloads' time.
    pub share: f64,
    /// Billions of operations a second.
    pub gflops: f64,
    /// Gigabytes a second.
    pub gbps: f64,
    /// The least possible time over the real one, if the backend's ceilings are known.
    pub ceiling_fraction: Option<f64>,
}

/// One workload's record and cost.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LayerCost {
    /// What the workload computes, and how.
    #[serde(flatten)]
    pub workload: Workload,
    /// Its time and speed.
    #[serde(flatten)]
    pub cost: Cost,
    /// How often a run calls it: more than once in a loop.
    pub calls: f64,
    /// The time that its backend took to make it, once, during start-up.
    pub prepare_ms: f64,
    /// The kernels that it runs on a device.
    pub kernels: Vec<KernelCost>,
}

/// One kernel of a device's workload.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KernelCost {
    /// The kernel's name.
    pub name: String,
    /// The time of one launch, by the device's clock.
    pub time_ms: f64,
    /// Its work-items, such as `64x8x1`.
    pub global_size: String,
    /// Its work-group's size.
    pub local_size: String,
}

/// The workloads with one operator on one backend.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OperatorCost {
    /// The operator; of fused layers, the first.
    pub op: String,
    /// The backend.
    pub backend: String,
    /// The number of workloads.
    pub layers: usize,
    /// Their time and speed together.
    #[serde(flatten)]
    pub cost: Cost,
}

impl Report {
    /// The version of the JSON form. It rises when a field is removed or changes its meaning.
    pub const VERSION: u32 = 1;
}
