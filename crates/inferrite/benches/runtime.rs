//! Measures the runtime's own costs.
//!
//! `cargo bench -p inferrite --bench runtime` times forks, workloads and long chains. With
//! `-- shapes MODEL` it times new shapes, and with `-- shared MODEL` threads that share an engine. Both vary the
//! last symbolic extent of each input.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use inferrite::backend::{
    Backend, Buffers, Context, Executor, Implementation, Operation, Prepared, Record, Unsupported, Workload,
};
use inferrite::layer::{BinaryOp, UnaryOp};
use inferrite::runtime::{Pool, Settings};
use inferrite::{
    DataType, Dim, Engine, Graph, GraphBuilder, Model, Outputs, Result, Runner, Tensor, TensorInfo,
};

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

fn run(runner: &mut Runner, length: usize) -> Result<Outputs> {
    let mut inputs = Vec::new();
    for port in runner.engine().inputs() {
        let (dims, element) = port.dims.clone().zip(port.element.clone()).expect("inputs must be declared");
        let last = dims.iter().rposition(|dim| matches!(dim, Dim::Symbolic { .. }));
        let extent = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(extent) => *extent,
            Dim::Symbolic { .. } if Some(axis) == last => length,
            Dim::Symbolic { .. } => 1,
        };
        let info = TensorInfo::new(element, &dims.iter().enumerate().map(extent).collect::<Vec<_>>())?;
        inputs.push((port.name.clone(), Tensor::from_fn(info, |index| f64::from(index % 5 != 4))?));
    }
    Ok(runner.run(inputs.iter().map(|(name, tensor)| (name, tensor)))?)
}

fn new_shapes(model: &Model) -> Result<()> {
    let mut runner = Engine::new(model)?.runner();
    run(&mut runner, 512)?;
    let mut extra = Vec::new();
    for step in 0..500 {
        let length = step * 211 % 500 + 1;
        let (unseen, cached) = (seconds(|| run(&mut runner, length)), seconds(|| run(&mut runner, length)));
        assert_eq!(unseen.1?, cached.1?);
        extra.push(unseen.0 - cached.0);
        if step % 100 == 99 {
            let (lengths, ms) = (step + 1, median(extra.clone()) * 1e3);
            println!(
                "{lengths} lengths: a new one costs {ms:.2} ms more, and {} is resident",
                memory("VmRSS")
            );
        }
    }
    Ok(())
}

fn shared_engine(model: &Model) -> Result<()> {
    const RUNS: usize = 10_000;

    let mut lone = Engine::builder().threads(1).build(model)?.runner();
    let expected: Vec<_> = (1..=5).map(|length| run(&mut lone, length)).collect::<Result<_>>()?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    for (callers, builder) in [(cores, Engine::builder().threads(1)), (8, Engine::builder())] {
        let (engine, next) = (builder.build(model)?, AtomicUsize::new(0));
        let serve = || {
            let mut runner = engine.runner();
            let tickets = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for ticket in tickets.take_while(|&ticket| ticket < RUNS) {
                let case = ticket % expected.len();
                assert_eq!(run(&mut runner, case + 1).unwrap(), expected[case]);
                if ticket == RUNS / 10 || ticket == RUNS - 1 {
                    println!("resident after {} runs: {}", ticket + 1, memory("VmRSS"));
                }
            }
        };
        let (time, ()) =
            seconds(|| std::thread::scope(|scope| (0..callers).for_each(|_| drop(scope.spawn(serve)))));
        println!("{callers} callers, a pool of {}: {:.0} runs/s", engine.threads(), RUNS as f64 / time);
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => forks().and(chains()),
        ["shapes", path] => new_shapes(&Model::open(path)?),
        ["shared", path] => shared_engine(&Model::open(path)?),
        _ => {
            eprintln!("usage: runtime [shapes MODEL | shared MODEL]");
            std::process::exit(2)
        }
    }
}
