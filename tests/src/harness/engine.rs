//! Runs a case through the runtime, with its planning, memory and threads.

use std::collections::HashMap;

use inferrite_core::{Dim, Graph, GraphBuilder, Node, Result, StaticGraph, Tensor, ValueId};
use inferrite_runtime::{Engine, Settings};
use proptest::test_runner::TestCaseResult;

use super::{Case, Subject};

/// Whether an engine applies the runtime's rewrites.
#[derive(Clone, Copy, PartialEq)]
pub enum Passes {
    On,
    Off,
}

/// An engine for the case on these backends, in order of preference.
pub fn engine(case: &Case, subjects: &[&Subject], passes: Passes) -> inferrite_runtime::Result<Engine> {
    let settings = Settings::default()
        .with_threads(case.threads)
        .with_precision(case.precision)
        .with_passes(passes == Passes::On);
    let backends = subjects.iter().map(|subject| subject.backend.clone()).collect();
    Engine::new(to_model(&case.graph)?, backends, settings)
}

/// Checks that a first run gives the expected outputs, and so does a second on the memory that the first has used.
pub fn check_engine(name: &str, engine: &Engine, case: &Case, expected: &[Tensor]) -> TestCaseResult {
    let mut runner = engine.runner();
    for _ in 0..2 {
        let found =
            runner.run(case.feeds.iter().enumerate().map(|(position, feed)| (position.to_string(), feed)))?;
        case.tolerance.check(&format!("an engine with {name}"), &found.into_tensors(), expected)?;
    }
    Ok(())
}

/// The same layers as a model, whose inputs and outputs are named by their positions.
pub fn to_model(graph: &StaticGraph) -> Result<Graph> {
    to_model_with(graph, Dim::from, |builder, node, inputs| builder.node(node.layer.clone(), inputs))
}

/// Like [`to_model`], with what to `declare` for each size of an input, and how to `add` a node on its new inputs.
pub fn to_model_with(
    graph: &StaticGraph,
    declare: impl Fn(usize) -> Dim,
    add: impl Fn(&mut GraphBuilder, &Node, Vec<Option<ValueId>>) -> Vec<ValueId>,
) -> Result<Graph> {
    let mut builder = GraphBuilder::new();
    let mut copies = HashMap::new();
    for (position, &input) in graph.inputs.iter().enumerate() {
        let info = graph.info(input);
        copies.insert(
            input,
            builder.input(
                position.to_string(),
                info.element().clone(),
                info.shape().iter().map(|&size| declare(size)),
            ),
        );
    }
    for value in (0..graph.value_count()).map(ValueId) {
        if let Some(constant) = graph.known(value) {
            copies.insert(value, builder.constant(constant.clone()));
        }
    }
    for node in &graph.nodes {
        let inputs = node.inputs.iter().map(|input| input.map(|input| copies[&input]));
        for (&output, copy) in node.outputs.iter().zip(add(&mut builder, node, inputs.collect())) {
            builder.declare_type(copy, graph.info(output).element().clone());
            copies.insert(output, copy);
        }
    }
    for (position, output) in graph.outputs.iter().enumerate() {
        builder.output(position.to_string(), copies[output]);
    }
    builder.finish()
}
