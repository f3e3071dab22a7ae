//! The examples that need no model file. Each asserts its own results.

#[path = "../../examples/build_graph.rs"]
mod build_graph;
#[path = "../../examples/custom_backend.rs"]
mod custom_backend;
#[path = "../../examples/custom_operator.rs"]
mod custom_operator;
#[path = "../../examples/share_engine.rs"]
mod share_engine;

#[test]
fn the_examples_give_the_results_that_they_assert() -> inferrite::Result<()> {
    build_graph::main()?;
    custom_backend::main()?;
    custom_operator::main()?;
    share_engine::main()
}
