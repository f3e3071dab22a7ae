//! Measures the runtime's own costs.
//!
//! | After `cargo bench -p inferrite --bench runtime` | It times |
//! |---|---|
//! | Nothing | A fork and join, the dispatch of a workload, and building an engine for a long chain of layers |
//! | `-- plans MODEL` | Planning alone, for each new sequence length |
//! | `-- shapes MODEL` | What a run at a new length costs beyond one at a known length, and the memory |
//! | `-- shared MODEL` | Several threads that call one engine |
//!
//! The last dynamic dimension of each of a model's inputs is taken to be the sequence length.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use inferrite::backend::{
    Backend, Buffers, Context, Executor, Implementation, Operation, Prepared, Record, Unsupported, Workload,
};
use inferrite::layer::{BinaryOp, UnaryOp};
use inferrite::runtime::{Pool, Settings};
use inferrite::{
    DataType, Dim, Engine, Graph, GraphBuilder, Model, Outputs, Port, Result, Runner, Tensor, TensorInfo,
};

/// What some work gave, and how long it took.
struct Timed<T> {
    result: T,
    seconds: f64,
}

fn timed<T>(work: impl FnOnce() -> T) -> Timed<T> {
    let start = Instant::now();
    let result = work();
    Timed { result, seconds: start.elapsed().as_secs_f64() }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn median_seconds(repeats: usize, mut work: impl FnMut()) -> f64 {
    median((0..repeats).map(|_| timed(&mut work).seconds).collect())
}

/// A figure of Linux's `/proc/self/status`, such as `VmRSS`.
fn memory(field: &str) -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.map_or("unknown", str::trim).to_owned()
}

/// The cost of waking the pool's threads and waiting for them, beyond that of their tasks.
fn forks() -> Result<()> {
    let pool = Pool::new(&Settings::default())?;
    let threads = pool.threads();
    // Tasks last long enough for every thread to take one.
    let task = |_, _| {
        let start = Instant::now();
        while start.elapsed().as_micros() < 5 {}
    };
    let forked = median_seconds(10_001, || pool.run(threads, &task));
    let alone = median_seconds(10_001, || task(0, 0));
    println!("a fork and join on {threads} threads: {:.0} ns", (forked - alone) * 1e9);
    Ok(())
}

/// A backend whose workloads do nothing.
struct Idle;

impl Backend for Idle {
    fn name(&self) -> &str {
        "idle"
    }

    fn is_supported(&self, _: &Operation<'_>) -> Result<(), Unsupported> {
        Ok(())
    }

    fn create_workload(&self, chain: &[Operation<'_>], _: &Context<'_>) -> inferrite::core::Result<Prepared> {
        Ok(Prepared {
            implementation: Implementation::Host(Box::new(Self)),
            reads: chain[0].inputs.iter().flatten().map(|input| input.id).collect(),
            scratch_bytes: 0,
            record: Record {
                algorithm: "none".into(),
                instruction_set: "none".into(),
                arithmetic: DataType::F32,
            },
        })
    }
}

impl Workload for Idle {
    fn run(&self, _: Buffers<'_, '_>, _: &dyn Executor) -> inferrite::core::Result<()> {
        Ok(())
    }
}

/// A graph of that many layers, each of which reads the one before.
fn chain(layers: usize) -> Result<Graph> {
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", DataType::F32, [16]);
    let y = (0..layers / 2).fold(x, |y, _| {
        let sum = builder.layer(BinaryOp::Add, [y, x]);
        builder.layer(UnaryOp::Abs, [sum])
    });
    builder.output("y", y);
    Ok(builder.finish()?)
}

/// The cost of dispatching a workload, and of building an engine for very many layers.
fn chains() -> Result<()> {
    let builder = Engine::builder().threads(1);
    let mut runner = builder.clone().backends([Arc::new(Idle)]).build(chain(200)?)?.runner();
    let x = Tensor::from_slice(&[16], &[1f32; 16])?;
    let mut y = x.clone();
    let workloads = runner.describe([("x", &x)])?.workloads.len();
    let run = median_seconds(2001, || runner.run_into(&[x.view()], &mut [y.view_mut()]).unwrap());
    println!("a workload that does nothing: {:.0} ns", run * 1e9 / workloads as f64);

    for layers in [10_000, 100_000] {
        let load = || timed(|| builder.build(chain(layers).unwrap()).unwrap()).seconds;
        let seconds = median((0..5).map(|_| load()).collect());
        println!("a chain of {layers} layers loads in {:.1} ms", seconds * 1e3);
    }
    Ok(())
}

/// The types and shapes of a model's inputs for a sequence length. Other dynamic dimensions have a size of 1.
fn input_infos(ports: &[Port], length: usize) -> Result<Vec<TensorInfo>> {
    let mut infos = Vec::new();
    for port in ports {
        let element = port.element.clone().expect("the types of inputs must be declared");
        let dims = port.dims.as_ref().expect("the shapes of inputs must be declared");
        let sequence_axis = dims.iter().rposition(|dim| matches!(dim, Dim::Symbolic { .. }));
        let size = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(size) => *size,
            Dim::Symbolic { .. } if Some(axis) == sequence_axis => length,
            Dim::Symbolic { .. } => 1,
        };
        infos.push(TensorInfo::new(element, &dims.iter().enumerate().map(size).collect::<Vec<_>>())?);
    }
    Ok(infos)
}

/// Runs a model at a sequence length, on ones and zeros, which are valid as tokens and as masks.
fn run(runner: &mut Runner, length: usize) -> Result<Outputs> {
    let engine = runner.engine().clone();
    let fill = |info| Tensor::from_fn(info, |index| if index % 5 == 4 { 0.0 } else { 1.0 });
    let inputs: Vec<_> =
        input_infos(engine.inputs(), length)?.into_iter().map(fill).collect::<Result<_, _>>()?;
    Ok(runner.run(engine.inputs().iter().map(|port| &port.name).zip(&inputs))?)
}

/// Times the planning of 500 lengths, without runs.
fn plans(model: &Model) -> Result<()> {
    let engine = Engine::new(model)?;
    let describe =
        |length| timed(|| engine.describe(&input_infos(engine.inputs(), length).unwrap()).unwrap()).seconds;
    let planning = |length| {
        let with_planning = describe(length);
        let from_the_cache = describe(length);
        with_planning - from_the_cache
    };
    println!("a plan takes {:.2} ms", median((1..=500).map(planning).collect()) * 1e3);
    Ok(())
}

/// Times first and second runs at 100 lengths, and then watches the memory over 400 more.
fn new_shapes(model: &Model) -> Result<()> {
    let mut runner = Engine::new(model)?.runner();
    // After this, the weights are packed and the arena is at its largest.
    run(&mut runner, 512)?;

    // Only short lengths are timed, since longer runs vary by more than a plan takes. Steps of 37 shuffle them.
    let mut extra_seconds = Vec::new();
    for length in (0..100).map(|step| step * 37 % 100 + 1) {
        let first = timed(|| run(&mut runner, length));
        let second = timed(|| run(&mut runner, length));
        assert_eq!(first.result?, second.result?);
        extra_seconds.push(first.seconds - second.seconds);
    }
    println!("a new length costs {:.2} ms more", median(extra_seconds) * 1e3);

    println!("resident after 100 lengths: {}", memory("VmRSS"));
    for length in 101..=500 {
        run(&mut runner, length)?;
        if length % 100 == 0 {
            println!("resident after {length} lengths: {}", memory("VmRSS"));
        }
    }
    Ok(())
}

/// Threads that call one engine, and the runs per second that they reached in each round.
struct Callers {
    runners: Vec<Runner>,
    runs_per_round: usize,
    rates: Vec<f64>,
}

impl Callers {
    fn new(engine: &Engine, count: usize, runs_per_round: usize) -> Self {
        Self { runners: (0..count).map(|_| engine.runner()).collect(), runs_per_round, rates: Vec::new() }
    }

    /// Shares out `runs` runs, and gives the runs per second. `expected` has the outputs for lengths 1, 2 and so on.
    fn serve(&mut self, runs: usize, expected: &[Outputs]) -> f64 {
        let next_run = AtomicUsize::new(0);
        let work = |runner: &mut Runner| {
            let claimed = std::iter::repeat_with(|| next_run.fetch_add(1, Ordering::Relaxed));
            for number in claimed.take_while(|&number| number < runs) {
                let case = number % expected.len();
                assert_eq!(run(runner, case + 1).unwrap(), expected[case]);
            }
        };
        let all = timed(|| {
            std::thread::scope(|scope| {
                for runner in &mut self.runners {
                    scope.spawn(|| work(runner));
                }
            })
        });
        runs as f64 / all.seconds
    }
}

/// Eight callers on an engine with the default settings, beside the two best ways to use the same cores: one caller
/// with the whole pool, and one caller on each core. They take turns, so that a busy machine slows all alike.
fn shared_engine(model: &Model) -> Result<()> {
    const ROUNDS: usize = 10;
    const RUNS: usize = 1000;

    let single = Engine::builder().threads(1).build(model)?;
    let pooled = Engine::new(model)?;
    let expected: Vec<_> = (1..=5).map(|length| run(&mut single.runner(), length)).collect::<Result<_>>()?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);

    let mut one_caller = Callers::new(&pooled, 1, RUNS / 5);
    one_caller.serve(expected.len(), &expected);
    println!("resident with one caller: {}", memory("VmRSS"));

    let mut ways = [one_caller, Callers::new(&single, cores, RUNS / 5), Callers::new(&pooled, 8, RUNS)];
    for round in 1..=ROUNDS {
        for callers in &mut ways {
            let rate = callers.serve(callers.runs_per_round, &expected);
            callers.rates.push(rate);
        }
        if round == 1 || round == ROUNDS {
            println!("resident after {} runs by eight: {}", round * RUNS, memory("VmRSS"));
        }
    }
    for Callers { runners, rates, .. } in ways {
        let threads = runners[0].engine().threads();
        println!("{} callers, a pool of {threads}: {:.0} runs/s", runners.len(), median(rates));
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => forks().and(chains()),
        ["plans", path] => plans(&Model::open(path)?),
        ["shapes", path] => new_shapes(&Model::open(path)?),
        ["shared", path] => shared_engine(&Model::open(path)?),
        _ => {
            eprintln!("usage: runtime [plans MODEL | shapes MODEL | shared MODEL]");
            std::process::exit(2)
        }
    }
}
