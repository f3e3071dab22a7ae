//! Measures what profiling costs: `cargo run --release --example profiler_overhead -- MODEL THREADS`

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use inferrite::backend::trace;
use inferrite::{Dim, Engine, Model, Port, Tensor, TensorInfo};
use inferrite_profiling::Profiler;
use tracing::Dispatch;
use tracing_subscriber::layer::SubscriberExt;

const ROUNDS: usize = 400;

/// The seconds of one run under each of the three conditions.
#[derive(Clone, Default)]
struct Round {
    without_subscriber: f64,
    paused: f64,
    recording: f64,
}

fn main() -> Result<()> {
    let [model, threads] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        bail!("usage: profiler_overhead MODEL THREADS");
    };
    let engine = Engine::builder().threads(threads.parse()?).build(Model::open(model)?)?;
    let inputs: Vec<_> = engine.inputs().iter().map(ones).collect::<Result<_>>()?;
    let inputs: Vec<_> = inputs.iter().map(Tensor::view).collect();
    let named = || engine.inputs().iter().map(|port| &port.name).zip(inputs.clone());
    let mut runner = engine.runner();
    // One for the run, and one for each workload.
    let spans = 1 + runner.describe(named())?.workloads.len();
    let mut outputs = runner.run(named())?.into_tensors();
    let mut outputs: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();

    let idle_spans = seconds_per_idle_span() * spans as f64;

    let profiler = Profiler::new();
    let listening = Dispatch::new(tracing_subscriber::registry().with(profiler.layer()));
    let mut time_run = |subscriber: &Dispatch| {
        let _subscribed = tracing::dispatcher::set_default(subscriber);
        let start = Instant::now();
        runner.run_into(&inputs, &mut outputs).map(|()| start.elapsed().as_secs_f64())
    };
    // The conditions take turns, each round starting with another, so that the machine's drift hits them alike.
    let mut rounds = vec![Round::default(); ROUNDS];
    for (number, round) in rounds.iter_mut().enumerate() {
        for turn in number..number + 3 {
            profiler.set_paused(true);
            match turn % 3 {
                0 => round.without_subscriber = time_run(&Dispatch::none())?,
                1 => round.paused = time_run(&listening)?,
                _ => {
                    profiler.set_paused(false);
                    round.recording = time_run(&listening)?;
                }
            }
        }
    }

    let median = |figure: fn(&Round) -> f64| {
        let mut values: Vec<_> = rounds.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    };
    let run = median(|round| round.without_subscriber);
    let paused = median(|round| round.paused / round.without_subscriber - 1.0);
    let recording = median(|round| round.recording / round.without_subscriber - 1.0);
    println!("run            {:.3} ms, with {spans} spans", 1e3 * run);
    println!("no subscriber  {:+.4}%", 100.0 * idle_spans / run);
    println!("paused         {:+.2}%", 100.0 * paused);
    println!("recording      {:+.2}%", 100.0 * recording);
    Ok(())
}

/// The cost of a span that no subscriber hears. It is far below the noise of a run, so it is timed alone.
fn seconds_per_idle_span() -> f64 {
    const SPANS: u64 = 1_000_000;

    let start = Instant::now();
    for id in 0..SPANS {
        drop(black_box(tracing::trace_span!(target: trace::TARGET, trace::WORKLOAD, id).entered()));
    }
    start.elapsed().as_secs_f64() / SPANS as f64
}

/// An input of ones, in which each dynamic dimension has a size of 1.
fn ones(port: &Port) -> Result<Tensor> {
    let element = port.element.clone().context("an input's type is not declared")?;
    let dims = port.dims.as_ref().context("an input's shape is not declared")?;
    let sizes: Vec<_> = dims.iter().map(|dim| if let Dim::Fixed(size) = dim { *size } else { 1 }).collect();
    Ok(Tensor::from_fn(TensorInfo::new(element, &sizes)?, |_| 1.0)?)
}
