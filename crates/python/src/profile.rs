//! Profiling: recording one engine's runs, and the result that `_profile.py` wraps.

use inferrite_profiling::Profiler;
use pyo3::prelude::*;
use tracing::Dispatch;
use tracing::dispatcher::{self, DefaultGuard};
use tracing_subscriber::layer::SubscriberExt;

/// One engine's profiler. It listens only during that engine's calls, so that it hears no other engine.
#[derive(Clone)]
pub struct Recorder {
    profiler: Profiler,
    subscriber: Dispatch,
}

impl Recorder {
    pub fn new() -> Self {
        let profiler = Profiler::new();
        let subscriber = Dispatch::new(tracing_subscriber::registry().with(profiler.layer()));
        Self { profiler, subscriber }
    }

    /// Records what this thread does until the guard is dropped.
    pub fn record_this_thread(&self) -> DefaultGuard {
        dispatcher::set_default(&self.subscriber)
    }

    /// What was recorded since the last call.
    pub fn take(&self) -> Profile {
        Profile(self.profiler.take())
    }
}

/// Its reports compare with none of the machine's ceilings, which only the command measures.
#[pyclass(frozen, module = "inferrite._native")]
pub struct Profile(inferrite_profiling::Profile);

#[pymethods]
impl Profile {
    fn table(&self) -> String {
        let report = self.0.report(&[]);
        format!("{}\n{}", report.layer_table(), report.summary())
    }

    fn report_json(&self) -> String {
        serde_json::json!(self.0.report(&[])).to_string()
    }

    fn trace_json(&self, runs: usize) -> String {
        self.0.chrome_trace(runs).to_string()
    }

    fn html(&self, title: &str) -> String {
        self.0.html(title, &[])
    }
}
