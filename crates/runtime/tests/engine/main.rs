//! The runtime from outside, on the reference backend and on backends that these tests define.

mod assignment;
mod building;
mod control;
mod devices;
mod errors;
mod fake;
mod families;
mod limits;
mod memory;
mod optional;
mod pool;
mod ports;
mod running;
mod signatures;
mod states;
mod stopping;
mod tracing;

use std::sync::Arc;

use inferrite_core::backend::Backend;
use inferrite_core::{DataType, Dim, Graph, GraphBuilder, Tensor, TensorInfo, ValueId};
use inferrite_reference::Reference;
use inferrite_runtime::{Description, Engine, Result, Settings};

/// Without passes, so that the layers which a test adds are those that run.
fn settings() -> Settings {
    Settings::default().with_threads(1).with_passes(false)
}

fn on_reference(graph: Graph) -> Result<Engine> {
    Engine::new(graph, vec![Arc::new(Reference)], settings())
}

fn on(graph: &Graph, backends: &[Arc<dyn Backend>]) -> Result<Engine> {
    Engine::new(graph.clone(), backends.to_vec(), settings())
}

/// A graph from the `f32` input `x` to the output `y`. A size of 0 stands for the symbolic dimension `n`.
fn function(dims: &[usize], body: impl FnOnce(&mut GraphBuilder, ValueId) -> ValueId) -> Graph {
    let mut builder = GraphBuilder::new();
    let dims = dims.iter().map(|&dim| if dim == 0 { Dim::symbol("n") } else { dim.into() });
    let x = builder.input("x", DataType::F32, dims);
    let y = body(&mut builder, x);
    builder.output("y", y);
    builder.finish().unwrap()
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

/// Irregular values between -2 and 2.
fn noise(dims: &[usize]) -> Tensor {
    Tensor::from_fn(TensorInfo::new(DataType::F32, dims).unwrap(), |i| 2.0 * (i as f64 * 2.4 + 1.0).sin())
        .unwrap()
}

/// Runs a [`function`] on a new runner.
fn apply(engine: &Engine, x: &Tensor) -> Result<Tensor> {
    Ok(engine.runner().run([("x", x)])?.into_tensors().remove(0))
}

/// The backend and operators of each workload, such as `["fast Conv+Add", "reference Tan"]`.
fn workloads(description: &Description) -> Vec<String> {
    description.workloads.iter().map(|workload| format!("{} {}", workload.backend, workload.op())).collect()
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(found.info(), expected.info());
    for (found, expected) in found.view().to_f64s().into_iter().zip(expected.view().to_f64s()) {
        assert!((found - expected).abs() <= tolerance, "{found} is not {expected}");
    }
}

#[track_caller]
fn message<T>(result: Result<T>) -> String {
    result.map(drop).unwrap_err().to_string()
}
