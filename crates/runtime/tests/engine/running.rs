//! Inputs, outputs, shapes, state and threads.

use inferrite_core::layer::{BinaryOp, Gather, Reduce, ReduceOp, Softmax, Transpose, UnaryOp};
use inferrite_core::{ElementType, Layer, Quantization, TensorMut, TensorView};
use inferrite_runtime::{Error, Limits};

use crate::fake::Fake;
use crate::*;

/// Add, Transpose, Softmax and Reduce on `[n, 3]`.
fn softmax_sums() -> Graph {
    function(&[0, 3], |b, x| {
        let bias = b.constant(floats(&[0.0, 1.0, 2.0]));
        let shifted = b.layer(BinaryOp::Add, [x, bias]);
        let columns = b.layer(Transpose::from_destinations(&[1, 0]), [shifted]);
        let shares = b.layer(Softmax::along(0), [columns]);
        let axes = inferrite_core::layer::Axes::new([1]).unwrap();
        b.layer(Reduce { op: ReduceOp::Sum, axes, keep_dims: false }, [shares])
    })
}

#[test]
fn each_shape_is_planned_once() -> Result<()> {
    let fake = Fake::host(|_| true);
    let engine = on(&softmax_sums(), &[fake.shared()])?;
    let mut runner = engine.runner();
    for rows in [3, 6, 3, 0, 6] {
        let x = Tensor::from_slice(&[rows, 3], &[2.0f32, 1.0, 0.0].repeat(rows))?;
        assert_close(&runner.run([("x", &x)])?["y"], &floats(&[rows as f32 / 3.0; 3]), 1e-6);
        assert_eq!(apply(&engine, &x)?, runner.run([("x", &x)])?[0]);
    }
    // Without rows, only the sum has anything to write.
    assert_eq!(fake.log.count("create"), 4 + 4 + 1);
    Ok(())
}

#[test]
fn the_least_recently_used_plan_is_dropped() -> Result<()> {
    let fake = Fake::host(|_| true);
    let settings = settings().with_limits(Limits { plans: 2, ..Limits::default() });
    let graph = function(&[0], |b, x| b.layer(UnaryOp::Neg, [x]));
    let mut runner = Engine::new(graph, vec![fake.shared()], settings)?.runner();
    let mut created = |len| runner.run([("x", &noise(&[len]))]).map(|_| fake.log.count("create")).unwrap();
    assert_eq!([1, 2, 1, 3, 1, 4, 2].map(&mut created), [1, 2, 2, 3, 3, 4, 5]);
    Ok(())
}

#[test]
fn describing_does_not_change_how_a_run_is_fused() -> Result<()> {
    let mut b = GraphBuilder::new();
    let (x, count) = (b.input("x", DataType::F32, [Dim::symbol("n")]), b.input("count", DataType::I32, [1]));
    let negated = b.layer(UnaryOp::Neg, [x]);
    let rows = b.leading_rows(negated, count);
    b.output("y", rows);
    let fake = Fake { chain: 2, ..Fake::host(|_| true) };
    let engine = on(&b.finish()?, &[fake.shared()])?;
    let (x, count) = (noise(&[3]), Tensor::from_slice(&[1], &[2])?);

    assert!(!engine.describe(&[x.info().clone(), count.info().clone()])?.complete);
    assert_eq!(workloads(&engine.runner().describe([("x", &x), ("count", &count)])?), ["fake Neg+Slice"]);
    Ok(())
}

#[test]
fn eight_threads_with_mixed_shapes_agree_with_a_lone_run() -> Result<()> {
    for fake in [Fake::host(|_| true), Fake::device(|_| true)] {
        let engine = Engine::new(softmax_sums(), vec![fake.shared()], settings().with_threads(2))?;
        let lone = on_reference(softmax_sums())?;
        let cases: Vec<_> = (1..6).map(|n| noise(&[n, 3])).map(|x| (apply(&lone, &x).unwrap(), x)).collect();
        std::thread::scope(|scope| {
            for thread in 0..8 {
                let (mut runner, cases) = (engine.runner(), &cases);
                scope.spawn(move || {
                    for (expected, x) in cases.iter().cycle().skip(thread).take(50) {
                        assert_eq!(runner.run([("x", x)]).unwrap()[0], *expected);
                    }
                });
            }
        });
        assert_eq!(fake.log.count("create"), 4 * cases.len());
        assert_eq!(engine.describe(&[cases[0].1.info().clone()])?.weight_bytes, 12);
    }
    Ok(())
}

#[test]
fn an_output_may_repeat_or_be_an_input_a_view_or_a_constant() -> Result<()> {
    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F32, [2]);
    let (negated, constant) = (b.layer(UnaryOp::Neg, [x]), b.constant(floats(&[7.0, 8.0])));
    let (view, later) = (b.layer(Layer::Reshape(vec![2, 1]), [negated]), b.layer(UnaryOp::Square, [negated]));
    for (index, value) in [view, negated, negated, x, constant, later].into_iter().enumerate() {
        b.output(index.to_string(), value);
    }
    let graph = b.finish()?;
    for fake in [Fake::host(|_| true), Fake::device(|_| true)] {
        let outputs = on(&graph, &[fake.shared()])?.runner().run([("x", &floats(&[1.0, 2.0]))])?;
        let values: Vec<_> = outputs.iter().map(|(_, tensor)| tensor.values::<f32>().unwrap()).collect();
        assert_eq!(values, [[-1.0, -2.0], [-1.0, -2.0], [-1.0, -2.0], [1.0, 2.0], [7.0, 8.0], [1.0, 4.0]]);
        assert_eq!(**outputs["0"].info().shape(), [2, 1]);
    }
    Ok(())
}

#[test]
fn wrong_inputs_and_outputs_are_named() -> Result<()> {
    let mut runner = on_reference(softmax_sums())?.runner();
    let x = noise(&[2, 3]);
    assert_eq!(message(runner.run([("z", &x)])), r#"the model has no input "z"; its inputs are ["x"]"#);
    assert_eq!(message(runner.run([("x", &x); 0])), r#"input "x" is missing: expected f32[n, 3]"#);
    assert_eq!(message(runner.run([("x", &x); 2])), r#"input "x" is given twice"#);
    assert_eq!(message(runner.run([("x", &noise(&[3]))])), r#"input "x" is f32[3], but must be f32[n, 3]"#);
    let integers = TensorView::new(&[1, 3], &[1, 2, 3])?;
    assert_eq!(message(runner.run([("x", integers)])), r#"input "x" is i32[1, 3], but must be f32[n, 3]"#);

    let mut y = [0f32; 3];
    assert_eq!(message(runner.run_into(&[x.view()], &mut [])), "the model has 1 outputs, but 0 were given");
    let wrong = runner.run_into(&[x.view()], &mut [TensorMut::new(&[1, 3], &mut y)?]);
    assert_eq!(message(wrong), r#"output "y" is f32[1, 3], but must be f32[3]"#);
    runner.run_into(&[x.view()], &mut [TensorMut::new(&[3], &mut y)?])?;
    assert_eq!(floats(&y), runner.run([("x", &x)])?[0]);
    Ok(())
}

#[test]
fn a_quantized_input_takes_its_stored_values() -> Result<()> {
    let int8 = |scale| ElementType::quantized(DataType::I8, Quantization::per_tensor(scale, 1).unwrap());
    let mut b = GraphBuilder::new();
    let x = b.input("x", int8(0.5), [2]);
    let y = b.layer(Layer::Dequantize(DataType::F32), [x]);
    b.output("y", y);
    let (engine, stored) = (on_reference(b.finish()?)?, Tensor::from_slice(&[2], &[3i8, -1])?);
    assert_eq!(apply(&engine, &stored)?, floats(&[1.0, -1.0]));
    let other = stored.reinterpreted(TensorInfo::new(int8(0.25), &[2])?)?;
    assert!(matches!(apply(&engine, &other), Err(Error::Mismatch { .. })));
    Ok(())
}

#[test]
fn an_input_is_checked_whatever_the_run_before_was_given() -> Result<()> {
    let int8 = |scale| ElementType::quantized(DataType::I8, Quantization::per_tensor(scale, 1).unwrap());
    let mut b = GraphBuilder::new();
    let x = b.input("x", int8(0.5), [2]);
    b.output("y", x);
    let mut runner = on_reference(b.finish()?)?.runner();
    let mut takes = |element: ElementType, len: usize| {
        let x = Tensor::zeros(TensorInfo::new(element, &[len]).unwrap()).unwrap();
        runner.run([("x", &x)]).is_ok()
    };
    for (element, len) in
        [(int8(0.25), 2), (DataType::U8.into(), 2), (int8(0.5), 3), (DataType::I8.into(), 3)]
    {
        assert!(takes(DataType::I8.into(), 2) && takes(int8(0.5), 2) && !takes(element, len));
    }
    Ok(())
}

#[test]
fn reused_outputs_take_two_buffers_in_turn_and_survive_a_failure() -> Result<()> {
    let mut runner = on_reference(function(&[0], |b, x| b.layer(UnaryOp::Neg, [x])))?.runner();
    let mut outputs = Vec::new();
    let mut addresses = Vec::new();
    for x in [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0, 8.0]] {
        runner.run_reusing(&[floats(&x).view()], &mut outputs)?;
        assert_eq!(outputs, [floats(&x.map(|x| -x))]);
        addresses.push(outputs[0].bytes().as_ptr());
    }
    assert_eq!(addresses[..2], addresses[2..]);
    assert!(runner.run_reusing(&[noise(&[1, 2]).view()], &mut outputs).is_err());
    assert_eq!(outputs, [floats(&[-7.0, -8.0])]);

    // The list may hold anything, and the outputs may grow.
    outputs.push(noise(&[4]));
    for _ in 0..2 {
        runner.run_reusing(&[floats(&[1.0; 99]).view()], &mut outputs)?;
        assert_eq!(outputs, [floats(&[-1.0; 99])]);
    }
    Ok(())
}

#[test]
fn the_plan_for_the_models_own_shapes_is_never_dropped() -> Result<()> {
    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F32, [1]);
    b.allow_resizing(x, inferrite_core::Resizable::Batch);
    let y = b.layer(UnaryOp::Neg, [x]);
    b.output("y", y);
    let fake = Fake::host(|_| true);
    let settings = settings().with_limits(Limits { plans: 2, ..Limits::default() });
    let mut runner = Engine::new(b.finish()?, vec![fake.shared()], settings)?.runner();
    let mut created = |len| runner.run([("x", &noise(&[len]))]).map(|_| fake.log.count("create")).unwrap();
    assert_eq!([1, 2, 3, 4, 1, 2].map(&mut created), [1, 2, 3, 4, 4, 5]);
    Ok(())
}

#[test]
fn a_layer_that_does_not_fit_is_named_with_its_inputs() -> Result<()> {
    assert_eq!(
        message(on_reference(function(&[2], |b, x| {
            let three = b.constant(noise(&[3]));
            b.layer(BinaryOp::Add, [x, three])
        }))),
        r#"layer "Add_0" (Add) with inputs f32[2], f32[3]: shapes [2] and [3] do not broadcast"#
    );
    Ok(())
}

#[test]
fn a_run_writes_to_recycled_outputs() -> Result<()> {
    let mut runner = on_reference(function(&[0], |b, x| b.layer(UnaryOp::Neg, [x])))?.runner();
    let first = runner.run([("x", &floats(&[1.0, 2.0]))])?.into_tensors();
    let address = first[0].bytes().as_ptr();
    runner.recycle(first);
    let second = runner.run([("x", &floats(&[3.0]))])?;
    assert_eq!((second[0].bytes().as_ptr(), &second[0]), (address, &floats(&[-3.0])));

    runner.recycle([floats(&[]), floats(&[9.0])]);
    assert_eq!(runner.run([("x", &floats(&[4.0, 5.0]))])?.into_tensors(), [floats(&[-4.0, -5.0])]);
    Ok(())
}

#[test]
fn state_lasts_until_a_reset_and_survives_failure_and_cancellation() -> Result<()> {
    let mut b = GraphBuilder::new();
    let (index, total) = (b.input("x", DataType::I32, [1]), b.state("total", floats(&[100.0])));
    let one = b.constant(floats(&[1.0]));
    let next = b.layer(BinaryOp::Add, [total, one]);
    b.update_state(total, next);
    let y = b.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [next, index]);
    b.output("y", y);
    let engine = on_reference(b.finish()?)?;
    let step = |runner: &mut inferrite_runtime::Runner, index: i32| -> Result<f32> {
        Ok(runner.run([("x", TensorView::new(&[1], &[index])?)])?[0].values()?[0])
    };

    let (mut first, mut second) = (engine.runner(), engine.runner());
    assert_eq!([step(&mut first, 0)?, step(&mut first, 0)?, step(&mut second, 0)?], [101.0, 102.0, 101.0]);
    assert_eq!(
        message(step(&mut first, 5)),
        r#"layer "Gather_1" (Gather) with inputs f32[1], i32[1]: index 5 is out of range for an axis of length 1"#
    );
    let canceller = first.canceller();
    canceller.cancel();
    assert!(matches!(step(&mut first, 0), Err(Error::Cancelled)));
    canceller.cancel();
    assert_eq!(step(&mut first, 0)?, 103.0);
    first.reset_state();
    assert_eq!([step(&mut first, 0)?, step(&mut first, 0)?], [101.0, 102.0]);
    Ok(())
}

#[test]
fn another_thread_cancels_a_run_between_workloads() -> Result<()> {
    let mut runner = on_reference(softmax_sums())?.runner();
    let (canceller, mut seen) = (runner.canceller(), 0);
    let result = runner.observe([("x", &noise(&[2, 3]))], |_| {
        seen += 1;
        std::thread::scope(|scope| drop(scope.spawn(|| canceller.cancel())));
    });
    assert!(matches!(result, Err(Error::Cancelled)) && seen == 1);
    runner.run([("x", &noise(&[2, 3]))]).map(drop)
}

#[test]
fn every_intermediate_tensor_can_be_observed() -> Result<()> {
    let graph = function(&[2], |b, x| {
        let square = b.layer(UnaryOp::Square, [x]);
        b.name(square, "square");
        b.layer(UnaryOp::Neg, [square])
    });
    for fake in [Fake::host(|_| true), Fake::device(|_| true)] {
        let mut seen = Vec::new();
        on(&graph, &[fake.shared()])?.runner().observe([("x", &floats(&[2.0, 3.0]))], |observed| {
            let name = observed.value.name.as_deref().unwrap_or(observed.workload.name());
            seen.push((name.to_owned(), observed.tensor.to_tensor()));
        })?;
        assert_eq!(seen, [("square".into(), floats(&[4.0, 9.0])), ("Neg_1".into(), floats(&[-4.0, -9.0]))]);
    }
    Ok(())
}

#[test]
fn a_long_chain_needs_little_stack_and_two_buffers() -> Result<()> {
    let run = || {
        let graph = function(&[16], |b, x| (0..20_000).fold(x, |x, _| b.layer(UnaryOp::Neg, [x])));
        let (engine, x) = (on_reference(graph)?, noise(&[16]));
        assert_eq!(apply(&engine, &x)?, x);
        assert_eq!(engine.describe(&[x.info().clone()])?.arena_bytes, 128);
        Ok(())
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap().join().unwrap()
}
