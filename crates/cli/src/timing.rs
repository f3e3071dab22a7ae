//! Repeated runs, with and without the profiler.

use std::time::{Duration, Instant};

use anyhow::Result;
use inferrite::{Engine, Runner, Tensor, TensorMut, TensorView};
use inferrite_profiling::{Profile, Profiler};
use tracing_subscriber::layer::SubscriberExt;

use crate::inputs::Inputs;

/// The milliseconds of at least five runs, after two that warm the caches up.
pub fn time_runs(
    runner: &mut Runner,
    inputs: &[TensorView<'_>],
    outputs: &mut [TensorMut<'_>],
    budget: Duration,
    max_runs: usize,
) -> Result<Vec<f64>> {
    (0..2).try_for_each(|_| runner.run_into(inputs, outputs))?;
    let (mut times, begun) = (Vec::new(), Instant::now());
    while times.len() < 5 || (begun.elapsed() < budget && times.len() < max_runs) {
        let start = Instant::now();
        runner.run_into(inputs, outputs)?;
        times.push(milliseconds(start.elapsed()));
    }
    Ok(times)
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
    time_runs(&mut runner, &inputs.views(), &mut outputs, budget, MAX_RUNS)?;
    profiler.set_paused(true);
    Ok(profiler.take())
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
