//! Long recurrences, through the runtime: their plans do not grow with the steps, and they can be stopped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::backend::Backend;
use inferrite_core::layer::UnaryOp;
use inferrite_core::lowering::{Gate, Gru, Lstm, RecurrentInputs, Rnn, Sequence};
use inferrite_core::{DataType, Dim, Graph, GraphBuilder, Layer, Tensor, TensorInfo};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Error, Interrupt, Limits, Result, Settings};
use inferrite_simd::{Isa, Simd};

const TIME_MAJOR: Sequence = Sequence { time_major: true, reverse: false };

fn ones(dims: &[usize]) -> Result<Tensor> {
    Ok(Tensor::from_fn(TensorInfo::new(DataType::F32, dims)?, |_| 1.0)?)
}

/// A layer of one unit on `[steps, batch, 1]`, whose weights are all 1. It gives its last hidden state and then all.
fn model(layer: Layer, gates: usize) -> Result<Graph> {
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", DataType::F32, [Dim::symbol("steps"), Dim::symbol("batch"), 1.into()]);
    let one = Some(builder.constant(ones(&[1, 1])?));
    let gates = vec![Gate { weights: one, recurrent_weights: one, ..Gate::default() }; gates];
    let outputs = builder.node(layer, RecurrentInputs { x: Some(x), gates, ..RecurrentInputs::default() });
    builder.output("last", outputs[1]);
    builder.output("all", outputs[0]);
    Ok(builder.finish()?)
}

/// An RNN that adds up its inputs.
fn counter() -> Result<Graph> {
    model(Rnn { sequence: TIME_MAJOR, activation: UnaryOp::RELU.into(), gate_clip: None }.into(), 1)
}

fn simd() -> Arc<dyn Backend> {
    Arc::new(Simd::with_isa(Isa::best()))
}

#[test]
fn a_plan_does_not_grow_with_the_steps() -> Result<()> {
    let lstm = Lstm { sequence: TIME_MAJOR, ..Lstm::default() };
    let gru = Gru { sequence: TIME_MAJOR, ..Gru::default() };
    for graph in [model(lstm.into(), 4)?, model(gru.into(), 3)?, counter()?] {
        let settings =
            Settings::default().with_threads(1).with_limits(Limits { nodes: 100, ..Limits::default() });
        let engine = Engine::new(graph, vec![simd()], settings)?;
        let plan = |steps: usize| engine.describe(&[TensorInfo::new(DataType::F32, &[steps, 1, 1])?]);
        let [short, long] = [plan(1000)?, plan(1_000_000)?];
        let operators: Vec<_> = long.workloads.iter().map(|workload| workload.op()).collect();
        assert_eq!(operators, ["MatMul+Recurrence"]);
        assert_eq!(long.weight_bytes, short.weight_bytes);
        // The arena may hold the output on its way to the caller, but no sums.
        assert!(long.arena_bytes - short.arena_bytes <= 1_000_000 * size_of::<f32>(), "{}", long.arena_bytes);
    }
    Ok(())
}

#[test]
fn the_steps_have_no_limit() -> Result<()> {
    const STEPS: usize = 100_000;

    for backend in [simd(), Arc::new(Reference)] {
        let engine = Engine::new(counter()?, vec![backend], Settings::default().with_threads(2))?;
        let outputs = engine.runner().run([("x", &ones(&[STEPS, 2, 1])?)])?;
        assert_eq!(outputs["last"].values::<f32>()?, [STEPS as f32; 2]);
        let expected = (1..=STEPS).flat_map(|count| [count as f32; 2]);
        assert!(outputs["all"].values::<f32>()?.iter().copied().eq(expected));
    }
    Ok(())
}

#[test]
fn an_interrupt_stops_a_recurrence_between_its_steps() -> Result<()> {
    static POLLS: AtomicUsize = AtomicUsize::new(0);
    /// Planning and the plan's few commands poll far less often than this.
    const STOPPING_POLL: usize = 500;

    for threads in [1, 2] {
        POLLS.store(0, Ordering::Relaxed);
        let interrupt = Interrupt::new(|| POLLS.fetch_add(1, Ordering::Relaxed) == STOPPING_POLL);
        let settings = Settings::default().with_threads(threads).with_interrupt(interrupt);
        let mut runner = Engine::new(counter()?, vec![simd()], settings)?.runner();
        assert!(matches!(runner.run([("x", &ones(&[100_000, 2, 1])?)]), Err(Error::Cancelled)));
        assert_eq!(runner.run([("x", &ones(&[3, 1, 1])?)])?["last"].values::<f32>()?, [3.0]);
    }
    Ok(())
}
