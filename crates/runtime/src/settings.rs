use std::time::Duration;

use inferrite_core::backend::Precision;

/// How an [`Engine`](crate::Engine) plans and runs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How many threads work on a run, the caller included.
    ///
    /// By default, one for each core of [`Self::affinity`], or else for each fast physical core that the
    /// process may use, within its container's quota.
    pub threads: Option<usize>,
    /// The lowest precision that `f32` layers may be computed in.
    pub precision: Precision,
    /// Whether the graph [passes](crate::passes) run.
    pub passes: bool,
    /// Whether backends may run several layers as one workload.
    pub fusion: bool,
    /// What a model may ask for.
    pub limits: Limits,
    /// How long a thread with nothing to do watches for work before it sleeps. Zero turns spinning off.
    pub spin: Duration,
    /// The cores that the pool's threads are pinned to, in turn, on Linux and Android.
    ///
    /// The first is left for the calling thread, whose affinity the engine never changes.
    pub affinity: Option<Vec<usize>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            threads: None,
            precision: Precision::F32,
            passes: true,
            fusion: true,
            limits: Limits::default(),
            spin: Duration::from_millis(1),
            affinity: None,
        }
    }
}

/// Bounds on what a model can make an engine do. Beyond one, the error names its field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The bytes of any one tensor; of a plan's intermediate tensors, scratch and outputs together; and of the
    /// tables that its workloads work out ahead.
    pub memory: usize,
    /// The layers of a model, counting those of its subgraphs, and the layers that they expand to in a plan.
    pub nodes: usize,
    /// How deeply `If` and `Loop` may nest.
    pub subgraph_depth: usize,
    /// The work of folding one plan's constants: each byte written counts 1, each arithmetic operation 16.
    pub folding: usize,
    /// The iterations of all loops in one run.
    pub loop_iterations: usize,
    /// How many plans are kept for a model, or for each segment of it. Beyond this, the least recently used
    /// one is dropped.
    pub plans: usize,
}

impl Default for Limits {
    fn default() -> Self {
        const GIB: usize = 1 << 30;

        Self {
            memory: GIB.saturating_mul(8),
            nodes: 1_000_000,
            subgraph_depth: 32,
            folding: GIB.saturating_mul(16),
            loop_iterations: 1_000_000,
            plans: 64,
        }
    }
}
