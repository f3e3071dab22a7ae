//! Repeated runs of a model, with and without the profiler.

use std::time::{Duration, Instant};

use anyhow::Result;
use inferrite::{Engine, Runner, Tensor};
use inferrite_profiling::{Profile, Profiler};
use tracing_subscriber::layer::SubscriberExt;

use crate::inputs::Inputs;

/// Runs that warm the caches up, and are not timed.
const WARM_UP_RUNS: usize = 2;
/// Runs that are timed even if they take longer than the budget.
const MIN_RUNS: usize = 5;

/// Timing ends when either is used up.
#[derive(Clone, Copy)]
pub struct RunBudget {
    pub time: Duration,
    pub max_runs: usize,
}

/// The milliseconds that each call of `run` takes.
pub fn time_runs(
    mut run: impl FnMut() -> inferrite::runtime::Result<()>,
    budget: RunBudget,
) -> Result<Vec<f64>> {
    for _ in 0..WARM_UP_RUNS {
        run()?;
    }
    let mut times = Vec::new();
    let begun = Instant::now();
    while times.len() < MIN_RUNS || (begun.elapsed() < budget.time && times.len() < budget.max_runs) {
        let start = Instant::now();
        run()?;
        times.push(milliseconds(start.elapsed()));
    }
    Ok(times)
}

/// The milliseconds of each run of a model. `outputs` are those of an earlier run, which these write over.
pub fn time_model(
    runner: &mut Runner,
    inputs: &Inputs,
    outputs: &mut [Tensor],
    budget: RunBudget,
) -> Result<Vec<f64>> {
    // `run_into` takes its inputs by position, and an optional input has none.
    if inputs.has_optional {
        return time_runs(|| runner.run(inputs.named()).map(drop), budget);
    }
    let inputs = inputs.views();
    let mut outputs: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();
    time_runs(|| runner.run_into(&inputs, &mut outputs), budget)
}

/// Starts recording, on every thread.
pub fn install_profiler() -> Result<Profiler> {
    let profiler = Profiler::new();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(profiler.layer()))?;
    Ok(profiler)
}

/// Profiles an engine that has not run yet, for about `time`.
pub fn record_profile(
    profiler: &Profiler,
    engine: &Engine,
    inputs: &Inputs,
    time: Duration,
) -> Result<Profile> {
    /// More would only fill memory: the medians have long settled.
    const MAX_RUNS: usize = 1000;

    let mut runner = engine.runner();
    let mut outputs = runner.run(inputs.named())?.into_tensors();
    time_model(&mut runner, inputs, &mut outputs, RunBudget { time, max_runs: MAX_RUNS })?;
    profiler.set_paused(true);
    Ok(profiler.take())
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// The most bytes that this process has had resident, on Linux.
pub fn peak_memory() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<usize>().ok()? * 1024)
}
