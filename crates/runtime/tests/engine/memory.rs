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
        let engine = Engine::new(graph.clone(), vec![fake.shared()], settings().with_passes(passes))?;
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
        let engine = Engine::new(masked(), vec![fake.shared()], settings().with_limits(limits))?;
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
fn two_alternating_shapes_are_planned_once_whatever_their_size() -> Result<()> {
    let fake = Fake::host(|_| true);
    let limits = Limits { plan_memory: 0, ..Limits::default() };
    let engine = Engine::new(masked(), vec![fake.shared()], settings().with_limits(limits))?;
    for len in [1000, 2000, 1000, 2000, 1000] {
        apply(&engine, &noise(&[len]))?;
    }
    assert_eq!(fake.log.count("create"), 2);
    Ok(())
}

#[test]
fn constants_that_pass_between_segments_count_too() -> Result<()> {
    const LEN: usize = 25_000;

    let mask = Layer::lowering("Mask", 1, |graph, inputs| {
        let [x] = graph.required(inputs)?;
        Ok(vec![graph.computed(graph.info(x).clone(), |at| at as f64)?])
    });
    // The first segment sums, and hands the mask to the second, which needs the sum's value.
    let graph = function(&[0], |b, x| {
        let mask = b.layer(mask, [x]);
        let sum = b.layer(Reduce { op: ReduceOp::Sum, axes: Axes::new([0]).unwrap(), keep_dims: false }, [x]);
        let count = b.layer(Layer::Cast(DataType::I32), [sum]);
        b.leading_rows(mask, count)
    });
    let planned_again = |plan_memory| -> Result<bool> {
        let (fake, limits) = (Fake::host(|_| true), Limits { plan_memory, ..Limits::default() });
        let engine = Engine::new(graph.clone(), vec![fake.shared()], settings().with_limits(limits))?;
        (LEN..LEN + 6).try_for_each(|len| apply(&engine, &floats(&vec![0.0; len])).map(drop))?;
        let before = fake.log.count("create");
        apply(&engine, &floats(&[0.0; LEN]))?;
        Ok(fake.log.count("create") > before)
    };
    assert_eq!([planned_again(5 * 4 * LEN)?, planned_again(3 * 4 * LEN)?], [false, true]);
    Ok(())
}

#[test]
fn weights_that_only_an_older_plan_holds_do_not_count() -> Result<()> {
    let weights = inferrite_core::Constant::from(noise(&[100, 1000]));
    let for_prompts = Layer::lowering("ForPrompts", 1, |graph, inputs| {
        let [x, weights] = graph.required(inputs)?;
        let is_prompt = graph.info(x).shape()[0] == 9;
        Ok(vec![if is_prompt { graph.layer(MatMul::default(), [x, weights])? } else { x }])
    });
    let graph = function(&[0, 100], |b, x| {
        let weights = b.constant(weights);
        b.layer(for_prompts, [x, weights])
    });
    let (fake, limits) = (Fake::host(|_| true), Limits { plan_memory: 100_000, ..Limits::default() });
    let engine = Engine::new(graph, vec![fake.shared()], settings().with_limits(limits))?;
    for rows in [9, 1, 2, 3, 4, 9] {
        apply(&engine, &noise(&[rows, 100]))?;
    }
    assert_eq!(fake.log.count("create"), 1);
    Ok(())
}

#[test]
fn a_derived_table_that_each_plan_takes_rows_of_is_kept() -> Result<()> {
    let add_positions = Layer::lowering("AddPositions", 1, |graph, inputs| {
        let [x, table] = graph.required(inputs)?;
        let rows = graph.slice(table, 0, 0..graph.info(x).shape()[0])?;
        Ok(vec![graph.layer(BinaryOp::Add, [x, rows])?])
    });
    let graph = function(&[0, 256], |b, x| {
        let stored = b.constant(noise(&[16, 256]));
        let table = b.layer(BinaryOp::Mul, [stored, stored]);
        b.layer(add_positions, [x, table])
    });
    let fake = Fake::host(|_| true);
    let engine = on(&graph, &[fake.shared()])?;
    let created = [1, 2, 3, 4].map(|rows| {
        let (before, x) = (fake.log.count("create"), noise(&[rows, 256]));
        assert_eq!(apply(&engine, &x).unwrap(), apply(&on_reference(graph.clone()).unwrap(), &x).unwrap());
        fake.log.count("create") - before
    });
    assert_eq!(created, [3, 3, 2, 2], "the product until it is kept, the slice and the sum");
    Ok(())
}
