//! `inferrite bench`: the time of whole runs, the time to the first result, and the peak memory.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use inferrite::Runner;
use serde::Serialize;

use crate::inputs::Inputs;
use crate::options::{ModelOptions, note_absent_backends, parse_seconds, running_backends};
use crate::output::{megabytes, note, print, print_json};
use crate::timing::{RunBudget, install_profiler, milliseconds, peak_memory, record_profile, time_model};

/// The share of the time from which a fallback backend is worth a remark.
const NOTABLE_SHARE: f64 = 0.05;

/// Keeps the list of times too small to show in the peak memory.
const MAX_RUNS: usize = 200_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// How long to keep running; at least five runs are timed
    #[arg(long, value_name = "S", default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: ModelOptions,
}

/// What `--json` prints. `docs/cli.md` explains each field.
#[derive(Serialize)]
struct Measurements {
    version: u32,
    backends: Vec<String>,
    threads: usize,
    runs: usize,
    median_ms: f64,
    mean_ms: f64,
    min_ms: f64,
    p90_ms: f64,
    p99_ms: f64,
    max_ms: f64,
    load_ms: f64,
    first_result_ms: f64,
    peak_memory_bytes: Option<usize>,
    /// The share of the layers' time on each backend but the first.
    fallback_shares: BTreeMap<String, f64>,
}

pub fn main(Arguments { seconds, json, options }: &Arguments) -> Result<()> {
    let file = options.find_model(&[])?;
    let start = Instant::now();
    let model = file.load()?;
    let engine = options.engine.builder().build(&model)?;
    let load = start.elapsed();
    note_absent_backends(&engine);

    let mut runner = engine.runner();
    let (inputs, (mut outputs, first_result)) = Inputs::try_generated(options, &model, |inputs| {
        let start = Instant::now();
        let outputs = runner.run(inputs.named())?.into_tensors();
        Ok((outputs, load + start.elapsed()))
    })?;

    let budget = RunBudget { time: *seconds, max_runs: MAX_RUNS };
    let mut times = time_model(&mut runner, &inputs, &mut outputs, budget)?;
    times.sort_by(f64::total_cmp);
    let percentile = |share: f64| times[((times.len() - 1) as f64 * share).round() as usize];
    // This is read before `fallback_shares` builds a second engine.
    let peak_memory_bytes = peak_memory();

    let measurements = Measurements {
        version: 1,
        backends: running_backends(&engine),
        threads: engine.threads(),
        runs: times.len(),
        median_ms: percentile(0.5),
        mean_ms: times.iter().sum::<f64>() / times.len() as f64,
        min_ms: percentile(0.0),
        p90_ms: percentile(0.9),
        p99_ms: percentile(0.99),
        max_ms: percentile(1.0),
        load_ms: milliseconds(load),
        first_result_ms: milliseconds(first_result),
        peak_memory_bytes,
        fallback_shares: fallback_shares(options, &mut runner, &inputs)?,
    };
    if *json {
        print_json(&measurements)?;
    } else {
        print(&measurements.text())?;
    }
    for (backend, share) in measurements.fallback_shares.iter().filter(|(_, share)| **share >= NOTABLE_SHARE)
    {
        note(&format!(
            "note: {:.0}% of the time goes to layers that fell back to {backend}; `inferrite inspect` says why",
            100.0 * share
        ));
    }
    Ok(())
}

/// The share of the layers' time on each backend but the preferred one.
///
/// The profiler must see an engine being built, so if any layer has fallen back, this builds another.
fn fallback_shares(
    options: &ModelOptions,
    runner: &mut Runner,
    inputs: &Inputs,
) -> Result<BTreeMap<String, f64>> {
    let preferred = runner.engine().backends()[0].name().to_owned();
    let mut shares = BTreeMap::new();
    if runner.describe(inputs.named())?.workloads.iter().all(|workload| workload.backend == preferred) {
        return Ok(shares);
    }
    let profiler = install_profiler()?;
    let engine = options.engine.builder().build(options.find_model(&[])?.load()?)?;
    let profile = record_profile(&profiler, &engine, inputs, Duration::ZERO)?;
    for operator in profile.report(&[]).operators {
        if operator.backend != preferred {
            *shares.entry(operator.backend).or_default() += operator.cost.share;
        }
    }
    Ok(shares)
}

impl Measurements {
    fn text(&self) -> String {
        let Self { runs, threads, median_ms, mean_ms, min_ms, p90_ms, p99_ms, max_ms, load_ms, .. } = self;
        let memory = self.peak_memory_bytes.map(|bytes| format!("peak memory   {}\n", megabytes(bytes)));
        format!(
            "median        {median_ms:.3} ms ({runs} runs; backends {}; threads {threads})\n\
             spread        min {min_ms:.3}, mean {mean_ms:.3}, p90 {p90_ms:.3}, p99 {p99_ms:.3}, max {max_ms:.3}\n\
             first result  {:.1} ms, of which loading {load_ms:.1}\n{}",
            self.backends.join(","),
            self.first_result_ms,
            memory.unwrap_or_default(),
        )
    }
}
