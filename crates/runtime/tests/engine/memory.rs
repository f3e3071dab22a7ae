//! What is derived from constants is made once, and the plans that are kept have a bounded size.

use inferrite_core::Layer;
use inferrite_core::layer::{Axes, BinaryOp, Gather, MatMul, Reduce, ReduceOp, Transpose};
use inferrite_runtime::Limits;

use crate::fake::Fake;
use crate::*;

/// Runs `graph` on a growing number of rows. After the first two, a plan may make nothing but its own workloads.
#[track_caller]
fn assert_made_once(graph: &Graph, columns: usize) -> Result<()> {
    for passes in [false, true] {
        let fake = Fake::host(|_| true);
        let engine = Engine::new(graph.clone(), vec![fake.shared()], Settings { passes, ..settings() })?;
        let describe = |rows| engine.describe(&[noise(&[rows, columns]).info().clone()]);
        describe(2)?;
        let weight_bytes = describe(3)?.weight_bytes;
        for rows in 4..8 {
            let before = fake.log.count("create");
            let description = describe(rows)?;
            assert_eq!(fake.log.count("create") - before, description.workloads.len());
            assert_eq!(description.weight_bytes, weight_bytes);
        }
        let x = noise(&[5, columns]);
        assert_close(&apply(&engine, &x)?, &apply(&on_reference(graph.clone())?, &x)?, 1e-3);
    }
    Ok(())
}

#[test]
fn weights_that_a_lowering_unpacks_with_a_table_are_made_once() -> Result<()> {
    let unpack = Layer::lowering("Unpack", 1, |graph, inputs| {
        let [codes] = graph.required(inputs)?;
        let table = graph.computed(TensorInfo::new(DataType::F32, &[256])?, |code| code as f64 / 256.0)?;
        Ok(vec![graph.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [table, codes])?])
    });
    let codes = Tensor::from_fn(TensorInfo::new(DataType::I32, &[32, 32])?, |at| (at * 7 % 256) as f64)?;
    let graph = function(&[0, 32], |b, x| {
        let codes = b.constant(codes);
        let weights = b.layer(unpack, [codes]);
        b.layer(MatMul::default(), [x, weights])
    });
    assert_made_once(&graph, 32)
}

#[test]
fn weights_at_the_end_of_a_long_chain_are_made_once() -> Result<()> {
    let graph = function(&[0, 32], |b, x| {
        let (stored, step) = (b.constant(noise(&[32, 32])), b.constant(noise(&[32])));
        let weights = (0..20).fold(stored, |weights, _| {
            let shifted = b.layer(BinaryOp::Add, [weights, step]);
            b.layer(Transpose::from_sources(&[1, 0]), [shifted])
        });
        b.layer(MatMul::default(), [x, weights])
    });
    assert_made_once(&graph, 32)
}

#[test]
fn a_small_result_of_large_weights_is_computed_once() -> Result<()> {
    let graph = function(&[0, 64], |b, x| {
        let stored = b.constant(noise(&[128, 64]));
        let squares = b.layer(BinaryOp::Mul, [stored, stored]);
        let sum = Reduce { op: ReduceOp::Sum, axes: Axes::new([0]).unwrap(), keep_dims: false };
        let sums = b.layer(sum, [squares]);
        b.layer(BinaryOp::Add, [x, sums])
    });
    assert_made_once(&graph, 64)
}

/// Adds a constant that is as large as the input, and differs for each shape, as an attention mask does.
fn masked() -> Graph {
    let add_mask = Layer::lowering("Mask", 1, |graph, inputs| {
        let [x] = graph.required(inputs)?;
        let mask = graph.computed(graph.info(x).clone(), |at| at as f64)?;
        Ok(vec![graph.layer(BinaryOp::Add, [x, mask])?])
    });
    function(&[0], |b, x| b.layer(add_mask, [x]))
}

#[test]
fn older_plans_are_dropped_beyond_their_memory() -> Result<()> {
    const LEN: usize = 25_000;
    const PLAN_BYTES: usize = 4 * LEN;

    for fake in [Fake::host(|_| true), Fake::device(|_| true)] {
        let limits = Limits { plan_memory: PLAN_BYTES * 7 / 2, ..Limits::default() };
        let engine = Engine::new(masked(), vec![fake.shared()], Settings { limits, ..settings() })?;
        // Runners that have gone idle must not keep the plans that they used.
        let mut runners = Vec::new();
        let mut held = 0;
        for len in LEN..LEN + 12 {
            let (mut runner, x) = (engine.runner(), noise(&[len]));
            held = runner.describe([("x", &x)])?.weight_bytes;
            runners.push(runner);
        }
        assert_eq!(held / PLAN_BYTES, 2 + 3, "the two latest, and as many as fit");
        let again = runners[0].run([("x", &Tensor::zeros(noise(&[LEN]).info().clone())?)])?;
        assert_eq!(again[0].values::<f32>()?[LEN - 1], (LEN - 1) as f32);
    }
    Ok(())
}

#[test]
fn two_shapes_in_turn_are_planned_once_whatever_their_size() -> Result<()> {
    let fake = Fake::host(|_| true);
    let limits = Limits { plan_memory: 0, ..Limits::default() };
    let engine = Engine::new(masked(), vec![fake.shared()], Settings { limits, ..settings() })?;
    for len in [1000, 2000, 1000, 2000, 1000] {
        apply(&engine, &noise(&[len]))?;
    }
    assert_eq!(fake.log.count("create"), 2);
    Ok(())
}
