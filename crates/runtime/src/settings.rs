//! The choices that a user makes when an engine is built.

use std::time::Duration;

use inferrite_core::backend::Precision;

use crate::limits::Limits;
use crate::pool::ThreadGroup;
use crate::stop::Interrupt;

pub(crate) const DEFAULT_SPIN: Duration = Duration::from_millis(1);

/// How an [`Engine`](crate::Engine) plans and runs.
///
/// Releases add fields, so write `Settings::default().with_threads(4)`, or end a literal with `..Default::default()`.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The most threads that work on a run, the caller included.
    ///
    /// By default, one for each core of [`Self::affinity`], or else for each fast physical core that the
    /// process may use, within its container's quota.
    pub threads: Option<usize>,
    /// The lowest precision that `f32` layers may be computed in.
    pub precision: Precision,
    /// Whether the graph is rewritten into a cheaper one that computes the same.
    pub passes: bool,
    /// Whether backends may run several layers as one workload.
    pub fusion: bool,
    /// Bounds on the memory and the work that a model may ask for.
    pub limits: Limits,
    /// The longest that an idle thread watches for work before it sleeps. Zero turns spinning off.
    ///
    /// It does so between the layers of a run, and between runs only while they come back to back. With more than the
    /// default of 1 ms, every pause that is shorter than this counts as that.
    pub spin: Duration,
    /// The cores that the pool's threads are pinned to, one each and round-robin, on Linux and Android.
    ///
    /// The first is left for the calling thread, whose affinity the engine never changes.
    pub affinity: Option<Vec<usize>>,
    /// Lets engines with few threads share them. Those with a thread for each core do so in any case.
    pub thread_group: Option<ThreadGroup>,
    /// Asked between layers, while the engine is built and in every run. If it answers `true`, that call ends
    /// with [`Error::Cancelled`](crate::Error::Cancelled). It suits a deadline, or polling for a signal.
    pub interrupt: Option<Interrupt>,
    /// The outputs that become inputs of the next run, and stay in the runner meanwhile.
    pub ties: Vec<Tie>,
    /// Whether each output `present…` is also tied to the input `past…` or `past_key_values…` with the same ending.
    pub tie_caches: bool,
    /// The greatest length of a tied state that grows. Without one, its room doubles as needed.
    pub state_capacity: Option<usize>,
}

/// Makes an output of each run an input of the next.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tie {
    /// The output's name.
    pub output: String,
    /// The input's name, which is also the state's.
    pub input: String,
    /// The axis along which the state grows. By default the model tells whether it does, and along which.
    pub axis: Option<usize>,
}

impl Tie {
    /// Ties the ports of these names.
    pub fn new(output: impl Into<String>, input: impl Into<String>) -> Self {
        Self { output: output.into(), input: input.into(), axis: None }
    }

    /// Sets [`Self::axis`].
    #[must_use]
    pub fn along(self, axis: usize) -> Self {
        Self { axis: Some(axis), ..self }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            threads: None,
            precision: Precision::F32,
            passes: true,
            fusion: true,
            limits: Limits::default(),
            spin: DEFAULT_SPIN,
            affinity: None,
            thread_group: None,
            interrupt: None,
            ties: Vec::new(),
            tie_caches: false,
            state_capacity: None,
        }
    }
}

impl Settings {
    /// Sets [`Self::threads`].
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Sets [`Self::precision`].
    #[must_use]
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Sets [`Self::passes`].
    #[must_use]
    pub fn with_passes(self, passes: bool) -> Self {
        Self { passes, ..self }
    }

    /// Sets [`Self::fusion`].
    #[must_use]
    pub fn with_fusion(self, fusion: bool) -> Self {
        Self { fusion, ..self }
    }

    /// Sets [`Self::limits`].
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Sets [`Self::spin`].
    #[must_use]
    pub fn with_spin(self, spin: Duration) -> Self {
        Self { spin, ..self }
    }

    /// Sets [`Self::affinity`].
    #[must_use]
    pub fn with_affinity(self, affinity: Vec<usize>) -> Self {
        Self { affinity: Some(affinity), ..self }
    }

    /// Sets [`Self::thread_group`].
    #[must_use]
    pub fn with_thread_group(self, group: ThreadGroup) -> Self {
        Self { thread_group: Some(group), ..self }
    }

    /// Sets [`Self::interrupt`].
    #[must_use]
    pub fn with_interrupt(self, interrupt: Interrupt) -> Self {
        Self { interrupt: Some(interrupt), ..self }
    }

    /// Adds to [`Self::ties`].
    #[must_use]
    pub fn with_tie(mut self, tie: Tie) -> Self {
        self.ties.push(tie);
        self
    }

    /// Sets [`Self::tie_caches`].
    #[must_use]
    pub fn with_tie_caches(self, tie_caches: bool) -> Self {
        Self { tie_caches, ..self }
    }

    /// Sets [`Self::state_capacity`].
    #[must_use]
    pub fn with_state_capacity(self, capacity: usize) -> Self {
        Self { state_capacity: Some(capacity), ..self }
    }
}
