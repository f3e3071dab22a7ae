//! Each limit refuses by name, and can be raised.

use inferrite_core::layer::{BinaryOp, If, Loop, UnaryOp};
use inferrite_core::{Extent, Layer, Shape};
use inferrite_runtime::Limits;

use crate::control::subgraph;
use crate::*;

/// Checks that a graph runs within the default limits, and passes the limit `name` once `lower` has lowered it.
#[track_caller]
fn check(name: &str, graph: Graph, lower: fn(&mut Limits)) {
    let run = |limits| {
        let engine = Engine::new(graph.clone(), vec![Arc::new(Reference)], settings().with_limits(limits))?;
        apply(&engine, &floats(&[1.0]))
    };
    let mut limits = Limits::default();
    run(limits).unwrap();
    lower(&mut limits);
    let message = message(run(limits));
    assert!(message.contains(&format!("the `{name}` limit is")), "{message}");
}

fn broadcast(b: &mut GraphBuilder, x: ValueId, dims: &[usize]) -> ValueId {
    b.layer(Layer::Broadcast(Shape::new(dims).unwrap()), [x])
}

/// `depth` nested `If`s, whose two branches are one subgraph.
fn nest(depth: usize) -> Graph {
    let innermost = subgraph(2, |_, inputs| vec![inputs[1]]);
    let wrap = |inner: Arc<Graph>| If { then: inner.clone(), otherwise: inner };
    let outermost = (1..depth).fold(innermost, |inner, _| {
        subgraph(2, |b, inputs| b.node(wrap(inner), [inputs[0], inputs[0], inputs[1]]))
    });
    function(&[1], |b, x| {
        let truth = b.layer(Layer::Cast(DataType::Bool), [x]);
        b.layer(wrap(outermost), [truth, truth, x])
    })
}

#[test]
fn memory_bounds_each_tensor_and_their_sum() {
    let graph = function(&[1], |b, x| {
        let [a, c] = [(); 2].map(|()| broadcast(b, x, &[1000]));
        b.layer(BinaryOp::Add, [a, c])
    });
    check("memory", graph.clone(), |limits| limits.memory = 3999);
    check("memory", graph, |limits| limits.memory = 11_999);
    // With 32-bit addresses, no shape is large enough to pass the default limit alone.
    if usize::BITS >= 64 {
        let absurd = function(&[1], |b, x| broadcast(b, x, &[1 << 20, 1 << 20]));
        assert!(message(on_reference(absurd)).contains("the `memory` limit is"));
    }
}

#[test]
fn nodes_counts_copies_of_subgraphs_and_what_lowerings_add() {
    check("nodes", nest(8), |limits| limits.nodes = 200);
    let unroll = Layer::lowering("Unroll", 1, |graph, inputs| {
        let [x] = graph.required(inputs)?;
        Ok(vec![(0..300).try_fold(x, |x, _| graph.layer(UnaryOp::Neg, [x]))?])
    });
    check("nodes", function(&[1], |b, x| b.layer(unroll, [x])), |limits| limits.nodes = 200);
}

#[test]
fn subgraphs_nest_to_a_depth() {
    check("subgraph_depth", nest(3), |limits| limits.subgraph_depth = 2);
}

#[test]
fn folding_has_a_budget() {
    let graph = function(&[1], |b, x| {
        let one = b.constant(floats(&[1.0]));
        let ones = broadcast(b, one, &[1000]);
        let constant = (0..20).fold(ones, |x, _| b.layer(UnaryOp::Sin, [x]));
        b.layer(BinaryOp::Add, [x, constant])
    });
    check("folding", graph, |limits| limits.folding = 100_000);
}

#[test]
fn work_in_proportion_to_the_weights_does_not_count_as_folding() -> Result<()> {
    let graph = function(&[1], |b, x| {
        let weights = b.constant(noise(&[1000]));
        let constant = (0..20).fold(weights, |x, _| b.layer(UnaryOp::Sin, [x]));
        b.layer(BinaryOp::Add, [x, constant])
    });
    let limits = Limits { folding: 0, ..Limits::default() };
    Engine::new(graph, vec![Arc::new(Reference)], settings().with_limits(limits)).map(drop)
}

#[test]
fn every_limit_is_set_by_its_name() -> Result<()> {
    let mut limits = Limits::default();
    limits.set_listed(
        "memory=1, nodes=2,subgraph_depth=3,folding=4e9,loop_iterations=5,plans=6,plan_memory=7",
    )?;
    let expected = Limits {
        memory: 1,
        nodes: 2,
        subgraph_depth: 3,
        folding: 4_000_000_000,
        loop_iterations: 5,
        plans: 6,
        plan_memory: 7,
    };
    assert_eq!(limits, expected);
    let built =
        Limits::default().with_memory(1).with_nodes(2).with_subgraph_depth(3).with_folding(4_000_000_000);
    assert_eq!(built.with_loop_iterations(5).with_plans(6).with_plan_memory(7), expected);
    assert!(
        message(limits.set_listed("depth=1"))
            .starts_with(r#"there is no limit "depth"; the limits are memory"#)
    );
    for malformed in ["nodes", "nodes=-1", "nodes=1.5", "nodes=many", "nodes=nan"] {
        assert!(message(limits.set_listed(malformed)).contains(malformed));
    }
    Ok(())
}

#[test]
fn iterations_are_counted_over_nested_loops() {
    let repeat = |b: &mut GraphBuilder, body, x| {
        let trips = b.constant(Tensor::scalar(10i64));
        b.layer(Loop { body, carried: 1 }, [Some(trips), None, Some(x)])
    };
    let inner = subgraph(3, |_, inputs| inputs[1..].to_vec());
    let outer = subgraph(3, |b, inputs| vec![inputs[1], repeat(b, inner, inputs[2])]);
    check("loop_iterations", function(&[1], |b, x| repeat(b, outer, x)), |limits| {
        limits.loop_iterations = 109
    });
}

#[test]
fn memory_bounds_the_positions_that_a_run_writes_for_its_plan() -> Result<()> {
    // No workload reads the positions, since the result is empty.
    let no_rows = Layer::lowering("NoRows", 1, |graph, inputs| {
        let [x] = graph.required(inputs)?;
        let len = graph.info(x).volume() * 1000;
        let positions = graph.iota(len, 0)?;
        Ok(vec![graph.broadcast(positions, &[Extent::ZERO, len])?])
    });
    let graph = function(&[0], |b, x| b.layer(no_rows, [x]));
    let limits = Limits { memory: 100_000, ..Limits::default() };
    let engine = Engine::new(graph, vec![Arc::new(Reference)], settings().with_limits(limits))?;
    apply(&engine, &floats(&[1.0; 2]))?;
    assert!(message(apply(&engine, &floats(&[1.0; 100]))).contains("the `memory` limit is"));
    Ok(())
}
