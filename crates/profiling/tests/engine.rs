//! The profiler and the comparison, on real engines.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::backend::trace::{CREATED, LAYER, PARAMETER, RUN, TARGET, WORKLOAD, field};
use inferrite_core::backend::{Backend, Context, Operation, Prepared, Unsupported};
use inferrite_core::layer::{BinaryOp, MatMul, Softmax, UnaryOp};
use inferrite_core::{DataType, GraphBuilder, Layer, Origin, Tensor};
use inferrite_profiling::{Comparison, Profile, Profiler, compare};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Settings};
use serde_json::{Value, json};
use tracing::{Level, event};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A name that would break out of HTML, JSON or a script if it were not escaped.
const HOSTILE: &str = "</script><script>alert(\"x\")</script><!-- '\\";

/// `softmax(tanh(x * weights) * itself)`, whose first layer has a hostile name.
fn engine(backend: impl Backend + 'static) -> Result<Engine> {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [1, 2]);
    let weights = graph.constant(Tensor::from_slice(&[2, 3], &[0.5f32, -1.0, 0.25, 1.0, 0.5, -0.75])?);
    let mut count = 0..;
    let mut add = |name: &str, layer: Layer, inputs: &[_]| {
        graph.origin(Origin { index: count.next().unwrap(), name: name.into(), op: layer.name().into() });
        graph.layer(layer, inputs.iter().copied())
    };
    let product = add(HOSTILE, MatMul::default().into(), &[x, weights]);
    let squashed = add("squash", UnaryOp::Tanh.into(), &[product]);
    let gated = add("gate", BinaryOp::Mul.into(), &[squashed, product]);
    let scores = add("scores", Softmax::along(1).into(), &[gated]);
    graph.output("y", scores);
    Ok(Engine::new(graph.finish()?, vec![Arc::new(backend)], Settings::default().with_threads(1))?)
}

fn input() -> Result<Tensor> {
    Ok(Tensor::from_slice(&[1, 2], &[1.0f32, 2.0])?)
}

/// The profile of so many runs. One more run follows while the profiler is paused.
fn profile(runs: usize) -> Result<Profile> {
    let profiler = Profiler::new();
    let _subscriber = tracing_subscriber::registry().with(profiler.layer()).set_default();
    let mut runner = engine(Reference)?.runner();
    for _ in 0..runs {
        runner.run([("x", &input()?)])?;
    }
    profiler.set_paused(true);
    runner.run([("x", &input()?)])?;
    Ok(profiler.take())
}

/// The JSON that a page draws itself from.
fn data_of(page: &str) -> Result<Value> {
    let (_, rest) = page.split_once(r#"type="application/json">"#).ok_or("no data")?;
    Ok(serde_json::from_str(rest.split_once("</script>").ok_or("no end")?.0)?)
}

#[test]
fn each_workload_is_linked_to_its_record_and_its_layers() -> Result {
    let report = profile(4)?.report(&[]);
    assert_eq!(report.runs, 3, "the first run is cold, and the last is paused");
    let names: Vec<_> = report.layers.iter().map(|layer| &*layer.workload.name).collect();
    assert_eq!(names, [HOSTILE, "squash", "gate", "scores"]);
    let product = &report.layers[0].workload;
    assert_eq!((&*product.op, &*product.backend, product.flops), ("MatMul", "reference", 12));
    assert_eq!((&*product.inputs[0], &*product.outputs[0]), ("f32[1, 2]", "f32[1, 3]"));
    assert!(report.layers[3].workload.descriptors[0].contains("beta: 1.0"));
    assert_eq!(report.layers[2].workload.origins[0].index, 2);
    assert!(report.layers.iter().all(|layer| layer.cost.time_ms > 0.0 && layer.calls == 1.0));
    assert!(report.layers_ms <= report.run_ms && report.startup.prepare_ms <= report.startup.plan_ms);
    Ok(())
}

#[test]
fn parameters_are_names_and_values_in_the_json_and_the_page() -> Result {
    let profile = profile(2)?;
    let report = serde_json::to_value(profile.report(&[]))?;
    assert_eq!(
        data_of(&profile.html("", &[]))?["report"]["layers"][3]["fused_layers"],
        report["layers"][3]["fused_layers"]
    );
    let parameters = json!([{ "name": "axis", "value": "1" }, { "name": "beta", "value": "1.0" }]);
    assert_eq!(report["layers"][3]["fused_layers"], json!([{ "op": "Softmax", "parameters": parameters }]));
    assert_eq!(report["layers"][3]["descriptors"], json!(["Softmax(axis: 1, beta: 1.0)"]));
    assert_eq!(report["layers"][2]["fused_layers"], json!([{ "op": "Mul", "parameters": [] }]));
    Ok(())
}

#[test]
fn each_fused_layer_keeps_its_own_parameters_while_other_workloads_are_described() -> Result {
    let layer = |id: u64, op: &str| {
        event!(name: LAYER, target: TARGET, Level::DEBUG, { { field::ID } = id, { field::OP } = op });
    };
    let parameter = |id: u64, name: &str, value: &str| {
        event!(name: PARAMETER, target: TARGET, Level::DEBUG, {
            { field::ID } = id, { field::NAME } = name, { field::VALUE } = value,
        });
    };
    let profiler = Profiler::new();
    let _subscriber = tracing_subscriber::registry().with(profiler.layer()).set_default();
    for id in [1u64, 2] {
        event!(name: CREATED, target: TARGET, Level::DEBUG, { { field::ID } = id });
    }
    layer(1, "Conv");
    layer(2, "Softmax");
    parameter(1, "strides", "[2, 2]");
    parameter(2, "axis", "1");
    // A custom layer's name comes from the model.
    layer(1, HOSTILE);
    layer(1, "Clamp");
    parameter(1, "min", "0.0");
    tracing::trace_span!(target: TARGET, RUN).in_scope(|| {
        tracing::trace_span!(target: TARGET, WORKLOAD, { field::ID } = 1u64).in_scope(|| {});
    });

    let data = data_of(&profiler.take().html("", &[]))?;
    let expected = json!([
        { "op": "Conv", "parameters": [{ "name": "strides", "value": "[2, 2]" }] },
        { "op": HOSTILE, "parameters": [] },
        { "op": "Clamp", "parameters": [{ "name": "min", "value": "0.0" }] },
    ]);
    assert_eq!(data["report"]["layers"][0]["fused_layers"], expected);
    Ok(())
}

#[test]
fn a_trace_nests_workloads_in_runs_on_named_tracks() -> Result {
    let trace = profile(3)?.chrome_trace(2);
    let events = trace["traceEvents"].as_array().ok_or("no events")?;
    let of = |category: &'static str| events.iter().filter(move |event| event["cat"] == category);
    assert_eq!((of("run").count(), of("workload").count(), of("prepare").count()), (2, 8, 4));
    let span = |event: &Value| {
        let [start, length] = ["ts", "dur"].map(|field| event[field].as_f64().unwrap());
        (start, start + length)
    };
    for workload in of("workload") {
        let (start, end) = span(workload);
        assert!(of("run").map(span).any(|run| run.0 <= start && end <= run.1));
        assert!(events.iter().any(|event| event["name"] == "thread_name" && event["tid"] == workload["tid"]));
    }
    Ok(())
}

#[test]
fn a_hostile_name_stays_data_in_the_page() -> Result {
    let page = profile(2)?.html(HOSTILE, &[]);
    assert_eq!((page.matches("<script").count(), page.matches("<!--").count()), (2, 0));
    let data = data_of(&page)?;
    assert_eq!((&data["title"], &data["report"]["layers"][0]["name"]), (&HOSTILE.into(), &HOSTILE.into()));
    Ok(())
}

#[test]
fn an_application_keeps_its_own_events_and_its_own_level() -> Result {
    struct Counter(Arc<AtomicUsize>);

    impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Counter {
        fn on_event(&self, _: &tracing::Event<'_>, _: tracing_subscriber::layer::Context<'_, S>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    let profiler = Profiler::new();
    let count = Arc::new(AtomicUsize::new(0));
    let own = Counter(count.clone()).with_filter(LevelFilter::INFO);
    let _subscriber = tracing_subscriber::registry().with(own).with(profiler.layer()).set_default();
    let _request = tracing::info_span!("run").entered();
    tracing::info!("before");
    engine(Reference)?.runner().run([("x", &input()?)])?;
    tracing::info!("after");
    assert_eq!(count.load(Ordering::Relaxed), 2);
    assert_eq!(profiler.take().report(&[]).layers.len(), 4);
    Ok(())
}

/// The reference backend, but with another function in place of `tanh`.
struct Faulty(UnaryOp);

impl Backend for Faulty {
    fn name(&self) -> &str {
        "faulty"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> std::result::Result<(), Unsupported> {
        Reference.is_supported(operation)
    }

    fn create_workload(
        &self,
        chain: &[Operation<'_>],
        context: &Context<'_>,
    ) -> inferrite_core::Result<Prepared> {
        let wrong = Layer::Unary(self.0);
        let layer =
            if matches!(chain[0].layer, Layer::Unary(UnaryOp::Tanh)) { &wrong } else { chain[0].layer };
        Reference.create_workload(&[Operation { layer, ..chain[0].clone() }], context)
    }
}

fn against_reference(function: UnaryOp) -> Result<Comparison> {
    // `tracing` can switch a call site off for all tests if a thread without a subscriber meets it first.
    let _subscriber = tracing_subscriber::registry().set_default();
    Ok(compare(&engine(Faulty(function))?, &engine(Reference)?, &[("x", input()?.view())], None)?)
}

#[test]
fn the_comparison_names_the_faulty_layer() -> Result {
    let comparison = against_reference(UnaryOp::Atan)?;
    let first = comparison.first_beyond_tolerance().ok_or("no difference")?;
    assert_eq!((&*first.layer, &*first.op, &*first.backend), ("squash", "Tanh", "faulty"));
    assert!((first.largest - (2.5f64.atan() - 2.5f64.tanh())).abs() < 1e-6);
    assert_eq!(comparison.worst().ok_or("no tensors")?.layer, "gate");
    Ok(())
}

#[test]
fn a_nan_is_an_infinite_error_and_a_sound_backend_has_none() -> Result {
    let nan = against_reference(UnaryOp::Sqrt)?;
    assert_eq!(nan.worst().map(|worst| (&*worst.layer, worst.error)), Some(("squash", f64::INFINITY)));
    let sound = against_reference(UnaryOp::Tanh)?;
    assert_eq!(sound.tensors.iter().map(|tensor| tensor.error).collect::<Vec<_>>(), [0.0; 5]);
    Ok(())
}
