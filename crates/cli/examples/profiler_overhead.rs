//! Measures what profiling costs: `cargo run --release --example profiler_overhead -- MODEL THREADS`

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use inferrite::{Dim, Engine, Model, Port, Tensor, TensorInfo};
use inferrite_core::backend::trace;
use inferrite_profiling::Profiler;
use tracing::Dispatch;
use tracing_subscriber::layer::SubscriberExt;

const ROUNDS: usize = 400;

fn main() -> Result<()> {
    let [model, threads] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        bail!("usage: profiler_overhead MODEL THREADS");
    };
    let engine = Engine::builder().threads(threads.parse()?).build(Model::open(model)?)?;
    let inputs: Vec<_> = engine.inputs().iter().map(ones).collect::<Result<_>>()?;
    let inputs: Vec<_> = inputs.iter().map(Tensor::view).collect();
    let named = || engine.inputs().iter().map(|port| &port.name).zip(inputs.clone());
    let mut runner = engine.runner();
    let spans = 1 + runner.describe(named())?.workloads.len();
    let mut outputs = runner.run(named())?.into_tensors();
    let mut outputs: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();

    // Without a subscriber, a span's cost is far below the noise of a run, so it is timed alone.
    let start = Instant::now();
    for id in 0..1_000_000u64 {
        drop(black_box(tracing::trace_span!(target: trace::TARGET, trace::WORKLOAD, id).entered()));
    }
    let unheard = start.elapsed().as_secs_f64() / 1e6 * spans as f64;

    // The three take turns, so that the machine's drift hits them alike.
    let profiler = Profiler::new();
    let listening = Dispatch::new(tracing_subscriber::registry().with(profiler.layer()));
    let settings = [(Dispatch::none(), true), (listening.clone(), true), (listening, false)];
    let mut rounds = vec![[0.0; 3]; ROUNDS];
    for (round, times) in rounds.iter_mut().enumerate() {
        for setting in (round..round + 3).map(|turn| turn % 3) {
            let (dispatch, paused) = &settings[setting];
            profiler.set_paused(*paused);
            let _subscriber = tracing::dispatcher::set_default(dispatch);
            let start = Instant::now();
            runner.run_into(&inputs, &mut outputs)?;
            times[setting] = start.elapsed().as_secs_f64();
        }
    }

    let median = |figure: fn(&[f64; 3]) -> f64| {
        let mut values: Vec<_> = rounds.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    };
    let run = median(|times| times[0]);
    println!("run            {:.3} ms, with {spans} spans", 1e3 * run);
    println!("no subscriber  {:+.4}%", 100.0 * unheard / run);
    println!("paused         {:+.2}%", 100.0 * median(|times| times[1] / times[0] - 1.0));
    println!("recording      {:+.2}%", 100.0 * median(|times| times[2] / times[0] - 1.0));
    Ok(())
}

/// An input whose open extents and whose values are all one.
fn ones(port: &Port) -> Result<Tensor> {
    let (element, dims) = port.element.clone().zip(port.dims.as_ref()).context("an input is not declared")?;
    let dims: Vec<_> =
        dims.iter().map(|dim| if let Dim::Fixed(extent) = dim { *extent } else { 1 }).collect();
    Ok(Tensor::from_fn(TensorInfo::new(element, &dims)?, |_| 1.0)?)
}
