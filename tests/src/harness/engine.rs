//! Runs a case through the runtime.

use std::collections::HashMap;

use inferrite_core::{Graph, GraphBuilder, Result, StaticGraph, Tensor, ValueId};
use inferrite_runtime::{Engine, Settings};
use proptest::test_runner::TestCaseResult;

use super::{Case, Subject};

/// An engine for the case on these backends, with or without the rewrites.
pub fn engine(case: &Case, subjects: &[&Subject], passes: bool) -> inferrite_runtime::Result<Engine> {
    let settings =
        Settings::default().with_threads(case.threads).with_precision(case.precision).with_passes(passes);
    Engine::new(model(&case.graph)?, subjects.iter().map(|subject| subject.1.clone()).collect(), settings)
}

/// Holds when a first run, and a second on the memory that it used, give the expected outputs.
pub fn check_engine(name: &str, engine: &Engine, case: &Case, expected: &[Tensor]) -> TestCaseResult {
    let mut runner = engine.runner();
    (0..2).try_for_each(|_| {
        let found = runner.run(case.feeds.iter().enumerate().map(|(at, feed)| (at.to_string(), feed)))?;
        case.tolerance.check(&format!("an engine with {name}"), &found.into_tensors(), expected)
    })
}

/// The same layers as a model, whose inputs are named by their positions.
fn model(graph: &StaticGraph) -> Result<Graph> {
    let (mut builder, mut copies) = (GraphBuilder::new(), HashMap::new());
    for (position, &input) in graph.inputs.iter().enumerate() {
        let info = graph.info(input);
        copies.insert(
            input,
            builder.input(position.to_string(), info.element().clone(), info.shape().to_vec()),
        );
    }
    for value in (0..graph.value_count()).map(ValueId) {
        copies.extend(graph.known(value).map(|constant| (value, builder.constant(constant.clone()))));
    }
    for node in &graph.nodes {
        let inputs = node.inputs.iter().map(|input| input.map(|input| copies[&input]));
        for (&output, copy) in node.outputs.iter().zip(builder.node(node.layer.clone(), inputs)) {
            builder.declare_type(copy, graph.info(output).element().clone());
            copies.insert(output, copy);
        }
    }
    graph.outputs.iter().enumerate().for_each(|(at, output)| builder.output(at.to_string(), copies[output]));
    builder.finish()
}
