//! Repeated runs, with and without the profiler.

use std::time::{Duration, Instant};

use anyhow::Result;
use inferrite::{Engine, Runner, Tensor, TensorMut};
use inferrite_profiling::{Profile, Profiler};
use tracing_subscriber::layer::SubscriberExt;

use crate::inputs::Inputs;

/// The milliseconds of at least five runs, after two that warm the caches up.
pub fn time_runs(
    mut run: impl FnMut() -> inferrite::runtime::Result<()>,
    budget: Duration,
    max_runs: usize,
) -> Result<Vec<f64>> {
    (0..2).try_for_each(|_| run())?;
    let (mut times, begun) = (Vec::new(), Instant::now());
    while times.len() < 5 || (begun.elapsed() < budget && times.len() < max_runs) {
        let start = Instant::now();
        run()?;
        times.push(milliseconds(start.elapsed()));
    }
    Ok(times)
}

/// [`time_runs`] of a model, which writes to `outputs` if it can.
pub fn time_model(
    runner: &mut Runner,
    inputs: &Inputs,
    outputs: &mut [TensorMut<'_>],
    budget: Duration,
    max_runs: usize,
) -> Result<Vec<f64>> {
    if inputs.has_optional {
        return time_runs(|| runner.run(inputs.named()).map(drop), budget, max_runs);
    }
    let views = inputs.views();
    time_runs(|| runner.run_into(&views, outputs), budget, max_runs)
}

/// Starts recording, on every thread.
pub fn install_profiler() -> Result<Profiler> {
    let profiler = Profiler::new();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(profiler.layer()))?;
    Ok(profiler)
}

/// Profiles an engine that has not run yet, for about `budget`.
pub fn record(profiler: &Profiler, engine: &Engine, inputs: &Inputs, budget: Duration) -> Result<Profile> {
    // More would only fill memory: the medians have long settled.
    const MAX_RUNS: usize = 1000;

    let mut runner = engine.runner();
    let mut outputs = runner.run(inputs.named())?.into_tensors();
    let mut outputs: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();
    time_model(&mut runner, inputs, &mut outputs, budget, MAX_RUNS)?;
    profiler.set_paused(true);
    Ok(profiler.take())
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
