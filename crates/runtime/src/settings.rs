use std::time::Duration;

use inferrite_core::backend::Precision;

use crate::{Interrupt, Limits};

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
    /// Asked between layers, while the engine is built and in every run. If it answers `true`, that call ends
    /// with [`Error::Cancelled`](crate::Error::Cancelled). It suits a deadline, or polling for a signal.
    pub interrupt: Option<Interrupt>,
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
            interrupt: None,
        }
    }
}
