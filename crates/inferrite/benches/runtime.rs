//! Measures the runtime's own costs.
//!
//! `cargo bench -p inferrite --bench runtime` times forks, workloads and long chains. With
//! `-- plans MODEL` it times planning alone, with `-- shapes MODEL` runs with new shapes, and with
//! `-- shared MODEL` threads that share an engine. These vary the last symbolic extent of each input.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use inferrite::backend::{
    Backend, Buffers, Context, Executor, Implementation, Operation, Prepared, Record, Unsupported, Workload,
};
use inferrite::layer::{BinaryOp, UnaryOp};
use inferrite::{
    DataType, Dim, Engine, Graph, GraphBuilder, Model, Outputs, Port, Result, Runner, Tensor, TensorInfo,
};
use inferrite_runtime::{Pool, Settings};

fn seconds<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64(), result)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn median_seconds(repeats: usize, mut work: impl FnMut()) -> f64 {
    median((0..repeats).map(|_| seconds(&mut work).0).collect())
}

/// A figure of Linux's `/proc/self/status`, such as `VmRSS`.
fn memory(field: &str) -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.map_or("unknown", str::trim).to_owned()
}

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

fn chains() -> Result<()> {
    let builder = Engine::builder().threads(1);
    let mut runner = builder.clone().backends([Arc::new(Idle)]).build(chain(200)?)?.runner();
    let [x, mut y] = [(); 2].map(|()| Tensor::from_slice(&[16], &[1f32; 16]).unwrap());
    let workloads = runner.describe([("x", &x)])?.workloads.len();
    let run = median_seconds(2001, || runner.run_into(&[x.view()], &mut [y.view_mut()]).unwrap());
    println!("a workload that does nothing: {:.0} ns", run * 1e9 / workloads as f64);

    for layers in [10_000, 100_000] {
        let load = || seconds(|| builder.build(chain(layers).unwrap()).unwrap()).0;
        println!(
            "a chain of {layers} layers loads in {:.1} ms",
            median((0..5).map(|_| load()).collect()) * 1e3
        );
    }
    Ok(())
}

fn infos(ports: &[Port], length: usize) -> Result<Vec<TensorInfo>> {
    let mut infos = Vec::new();
    for port in ports {
        let (dims, element) = port.dims.clone().zip(port.element.clone()).expect("inputs must be declared");
        let last = dims.iter().rposition(|dim| matches!(dim, Dim::Symbolic { .. }));
        let extent = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(extent) => *extent,
            Dim::Symbolic { .. } if Some(axis) == last => length,
            Dim::Symbolic { .. } => 1,
        };
        infos.push(TensorInfo::new(element, &dims.iter().enumerate().map(extent).collect::<Vec<_>>())?);
    }
    Ok(infos)
}

fn run(runner: &mut Runner, length: usize) -> Result<Outputs> {
    let engine = runner.engine().clone();
    let fill = |info| Tensor::from_fn(info, |index| f64::from(index % 5 != 4));
    let inputs: Vec<_> = infos(engine.inputs(), length)?.into_iter().map(fill).collect::<Result<_, _>>()?;
    Ok(runner.run(engine.inputs().iter().map(|port| &port.name).zip(&inputs))?)
}

/// Times the planning of 500 lengths, without runs.
fn plans(model: &Model) -> Result<()> {
    let engine = Engine::new(model)?;
    let plan = |length| seconds(|| engine.describe(&infos(engine.inputs(), length).unwrap()).unwrap()).0;
    println!(
        "a plan takes {:.2} ms",
        median((1..=500).map(|length| plan(length) - plan(length)).collect()) * 1e3
    );
    Ok(())
}

fn new_shapes(model: &Model) -> Result<()> {
    let mut runner = Engine::new(model)?.runner();
    run(&mut runner, 512)?;
    // Longer runs vary by more than a plan takes.
    let mut extra = Vec::new();
    for length in (0..100).map(|step| step * 37 % 100 + 1) {
        let (unseen, cached) = (seconds(|| run(&mut runner, length)), seconds(|| run(&mut runner, length)));
        assert_eq!(unseen.1?, cached.1?);
        extra.push(unseen.0 - cached.0);
    }
    println!("a new length costs {:.2} ms more", median(extra) * 1e3);
    for lengths in (100..=500).step_by(100) {
        (lengths - 99..=lengths)
            .filter(|&length| length > 100)
            .try_for_each(|length| run(&mut runner, length).map(drop))?;
        println!("resident after {lengths} lengths: {}", memory("VmRSS"));
    }
    Ok(())
}

/// Runs per second, when `runners` share `runs` of all lengths. Each result must be the expected one.
fn serve(runners: &mut [Runner], runs: usize, expected: &[Outputs]) -> f64 {
    let next = AtomicUsize::new(0);
    let work = |runner: &mut Runner| {
        let tickets = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for case in tickets.take_while(|&ticket| ticket < runs).map(|ticket| ticket % expected.len()) {
            assert_eq!(run(runner, case + 1).unwrap(), expected[case]);
        }
    };
    let all = || {
        std::thread::scope(|scope| runners.iter_mut().for_each(|runner| drop(scope.spawn(|| work(runner)))))
    };
    runs as f64 / seconds(all).0
}

/// Eight callers on an engine with the default settings, beside the two best ways to use the same cores. They
/// take turns, so that a busy machine slows all alike.
fn shared_engine(model: &Model) -> Result<()> {
    const ROUNDS: usize = 10;
    const RUNS: usize = 1000;

    let (single, pooled) = (Engine::builder().threads(1).build(model)?, Engine::new(model)?);
    let expected: Vec<_> = (1..=5).map(|length| run(&mut single.runner(), length)).collect::<Result<_>>()?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut ways = [(&pooled, 1, RUNS / 5), (&single, cores, RUNS / 5), (&pooled, 8, RUNS)].map(
        |(engine, callers, runs)| {
            ((0..callers).map(|_| engine.runner()).collect::<Vec<_>>(), runs, Vec::new())
        },
    );
    serve(&mut ways[0].0, expected.len(), &expected);
    println!("resident with one caller: {}", memory("VmRSS"));
    for round in 1..=ROUNDS {
        for (runners, runs, rates) in &mut ways {
            rates.push(serve(runners, *runs, &expected));
        }
        if round == 1 || round == ROUNDS {
            println!("resident after {} runs by eight: {}", round * RUNS, memory("VmRSS"));
        }
    }
    for (runners, _, rates) in ways {
        let (callers, threads) = (runners.len(), runners[0].engine().threads());
        println!("{callers} callers, a pool of {threads}: {:.0} runs/s", median(rates));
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
