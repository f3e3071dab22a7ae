//! Runs that are started on tensors in a device's memory.

use inferrite_core::layer::{BinaryOp, Gather, Loop, UnaryOp};
use inferrite_core::{ErrorKind, Layer};
use inferrite_runtime::{DeviceTensor, Input, Output, Runner};

use super::ladder;
use crate::control::{compress, subgraph};
use crate::fake::{Fake, get};
use crate::*;

/// Starts a run with all its tensors on a device.
fn start(runner: &mut Runner, inputs: &[&DeviceTensor], outputs: &[&DeviceTensor]) -> Result<()> {
    let inputs: Vec<_> = inputs.iter().map(|tensor| Input::Device(tensor)).collect();
    runner.start(&inputs, &mut outputs.iter().map(|tensor| Output::Device(tensor)).collect::<Vec<_>>())
}

fn room_for(fake: &Fake, like: &Tensor) -> DeviceTensor {
    fake.put(&Tensor::from_fn(like.info().clone(), |_| 99.0).unwrap())
}

/// Runs a graph on each set of inputs, with all tensors on a device, and compares it with the reference.
fn check(graph: &Graph, backends: &[Arc<dyn Backend>], fake: &Fake, runs: &[&[Tensor]]) -> Result<()> {
    let mut runner = on(graph, backends)?.runner();
    for inputs in runs {
        let mut expected = Vec::new();
        let views: Vec<_> = inputs.iter().map(Tensor::view).collect();
        on_reference(graph.clone())?.runner().run_reusing(&views, &mut expected)?;
        let inputs: Vec<_> = inputs.iter().map(|input| fake.put(input)).collect();
        let outputs: Vec<_> = expected.iter().map(|output| room_for(fake, output)).collect();
        start(&mut runner, &Vec::from_iter(&inputs), &Vec::from_iter(&outputs))?;
        runner.wait()?;
        assert_eq!(outputs.iter().map(get).collect::<Vec<_>>(), expected);
    }
    Ok(())
}

fn transfers(fake: &Fake) -> [usize; 3] {
    ["upload", "download", "copy"].map(|event| fake.log.count(event))
}

fn index(value: i64) -> Tensor {
    Tensor::from_slice(&[1], &[value]).unwrap()
}

#[test]
fn rotating_buffers_neither_reach_the_host_nor_bind_again() -> Result<()> {
    let fake = Fake::device(|_| true);
    let mut runner = on(&ladder(2), &[fake.shared()])?.runner();
    let frames = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5].map(|value| floats(&[value, -1.0]));
    let buffers = frames.each_ref().map(|frame| (fake.put(frame), room_for(&fake, frame)));
    buffers.iter().try_for_each(|(x, y)| start(&mut runner, &[x], &[y]))?;
    assert_eq!(transfers(&fake), [0, 0, 12]);
    assert_eq!(["bind", "allocate", "flush", "finish"].map(|event| fake.log.count(event)), [8, 1, 6, 0]);

    runner.wait()?;
    runner.wait()?;
    assert_eq!(fake.log.count("finish"), 1);
    for (frame, (x, y)) in frames.iter().zip(&buffers) {
        assert_eq!(get(y), apply(&on_reference(ladder(2))?, frame)?);
        assert_eq!(Arc::strong_count(&x.region().buffer), 1, "the runner keeps a buffer alive");
    }
    Ok(())
}

#[test]
fn each_tensor_may_be_on_either_side() -> Result<()> {
    let (fake, x) = (Fake::device(|_| true), noise(&[5]));
    let (mut runner, expected) =
        (on(&ladder(0), &[fake.shared()])?.runner(), apply(&on_reference(ladder(0))?, &x)?);
    let (mut on_host, on_device) = (Tensor::default(), room_for(&fake, &x));
    runner.start(&[Input::Device(&fake.put(&x))], &mut [Output::Host(&mut on_host)])?;
    assert_eq!((&on_host, transfers(&fake)), (&expected, [0, 1, 1]));
    runner.start(&[Input::Host(x.view())], &mut [Output::Device(&on_device)])?;
    assert_eq!((&get(&on_device), transfers(&fake)), (&expected, [1, 1, 2]));
    assert_eq!(runner.run([("x", &x)])?[0], expected);
    Ok(())
}

#[test]
fn layers_at_the_ends_may_run_elsewhere() -> Result<()> {
    let runs: [&[Tensor]; 3] = [&[noise(&[3])], &[floats(&[3.0, 2.0, 1.0])], &[floats(&[])]];
    for fake in [
        Fake::device(|op| op.layer.name() != "Neg"),
        Fake::device(|op| op.layer.name() != "Add"),
        Fake::device(|_| false),
    ] {
        check(&ladder(0), &[fake.shared(), Arc::new(Reference)], &fake, &runs)?;
        check(&ladder(0), &[fake.shared(), Fake::device(|_| true).shared()], &fake, &runs)?;
    }
    Ok(())
}

#[test]
fn a_tensor_that_both_sides_use_is_not_uploaded() -> Result<()> {
    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F32, [3]);
    let negated = b.layer(UnaryOp::Neg, [x]);
    let sum = b.layer(BinaryOp::Add, [x, negated]);
    b.output("negated", negated);
    b.output("sum", sum);
    let fake = Fake::device(|op| op.layer.name() == "Neg");
    check(&b.finish()?, &[fake.shared(), Arc::new(Reference)], &fake, &[&[noise(&[3])]])?;
    // Up goes the sum alone. The host's addition needs the other two.
    assert_eq!(transfers(&fake), [1, 2, 2]);
    Ok(())
}

#[test]
fn an_output_may_be_an_input_a_constant_or_another_output() -> Result<()> {
    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F32, [3]);
    b.input("unused", DataType::F32, [1]);
    let (negated, constant) = (b.layer(UnaryOp::Neg, [x]), b.constant(floats(&[7.0, 8.0])));
    for (name, value) in [("same", x), ("constant", constant), ("first", negated), ("second", negated)] {
        b.output(name, value);
    }
    let fake = Fake::device(|_| true);
    let runs: [&[Tensor]; 2] = [&[noise(&[3]), noise(&[1])], &[floats(&[1.0, 2.0, 3.0]), noise(&[1])]];
    check(&b.finish()?, &[fake.shared()], &fake, &runs)
}

#[test]
fn a_model_may_have_several_segments() -> Result<()> {
    let (graph, fake) = (function(&[4], compress), Fake::device(|_| true));
    let (x, two_kept) = (floats(&[0.0, 2.0, 0.0, 3.0]), floats(&[2.0, 3.0]));
    check(
        &graph,
        &[fake.shared()],
        &fake,
        &[std::slice::from_ref(&x), &[noise(&[4])], &[floats(&[0.0; 4])]],
    )?;

    // An output on the host takes whatever shape it turns out to have.
    let mut y = Tensor::default();
    on(&graph, &[fake.shared()])?
        .runner()
        .start(&[Input::Device(&fake.put(&x))], &mut [Output::Host(&mut y)])?;
    assert_eq!(y, two_kept);
    Ok(())
}

#[test]
fn a_shape_may_follow_from_an_inputs_contents() -> Result<()> {
    let mut b = GraphBuilder::new();
    let (x, count) = (b.input("x", DataType::F32, [Dim::symbol("n")]), b.input("count", DataType::I64, [1]));
    let negated = b.layer(UnaryOp::Neg, [x]);
    let leading = Layer::lowering("Leading", 1, |graph, inputs| {
        let [x, count] = graph.required(inputs)?;
        let len = graph.int(count)? as usize;
        Ok(vec![graph.slice(x, 0, 0..len)?])
    });
    let y = b.layer(leading, [negated, count]);
    b.output("y", y);
    let (graph, fake) = (b.finish()?, Fake::device(|_| true));
    let runs = [2, 3, 2].map(|count| [noise(&[5]), index(count)]);
    check(&graph, &[fake.shared()], &fake, &runs.each_ref().map(|run| &run[..]))?;
    // Only the count comes to the host, and the model stays one segment.
    assert_eq!(transfers(&fake), [0, 3, 6]);

    // Another runner finds the segments that the first has made, and must still look at the count.
    let engine = on(&graph, &[fake.shared()])?;
    for count in [2, 3] {
        let (inputs, mut y) = ([fake.put(&noise(&[5])), fake.put(&index(count))], Tensor::default());
        engine.runner().start(&inputs.each_ref().map(Input::Device), &mut [Output::Host(&mut y)])?;
        assert_eq!(y.info().elements(), count as usize);
    }
    Ok(())
}

#[test]
fn a_loop_may_read_inputs() -> Result<()> {
    let mut b = GraphBuilder::new();
    let count = b.input("count", DataType::I64, [1]);
    let [first, step] = ["first", "step"].map(|name| b.input(name, DataType::F32, [2]));
    let body = subgraph(4, |b, inputs| vec![inputs[1], b.layer(BinaryOp::Add, [inputs[2], inputs[3]])]);
    let condition = b.constant(Tensor::from_bools(&[], &[true])?);
    let sum = b.layer(Loop { body, carried: 1 }, [count, condition, first, step]);
    let y = b.layer(BinaryOp::Mul, [sum, step]);
    b.output("y", y);
    let fake = Fake::device(|_| true);
    let runs = [3, 1].map(|count| [index(count), noise(&[2]), floats(&[count as f32, 1.0])]);
    check(&b.finish()?, &[fake.shared()], &fake, &runs.each_ref().map(|run| &run[..]))
}

#[test]
fn a_fault_is_reported_once_by_the_next_call_that_waits() -> Result<()> {
    let mut b = GraphBuilder::new();
    let (x, at) = (b.input("x", DataType::F32, [3]), b.input("at", DataType::I64, [1]));
    let y = b.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [x, at]);
    b.output("y", y);
    let fake = Fake { defers_faults: true, ..Fake::device(|_| true) };
    let mut runner = on(&b.finish()?, &[fake.shared()])?.runner();
    let (values, y) = (floats(&[4.0, 5.0, 6.0]), room_for(&fake, &floats(&[0.0])));
    let pick = |runner: &mut Runner, at| start(runner, &[&fake.put(&values), &fake.put(&index(at))], &[&y]);
    let is_the_fault = |message: String| message.starts_with("layer \"Gather") && message.contains("index 7");

    pick(&mut runner, 7)?;
    pick(&mut runner, 1)?;
    assert!(is_the_fault(message(runner.wait())));
    assert_eq!(get(&y), floats(&[5.0]));
    runner.wait()?;

    pick(&mut runner, 7)?;
    assert!(is_the_fault(message(runner.run([("x", &values), ("at", &index(0))]))));

    // A later run that fails for its own reason does not hide it.
    pick(&mut runner, 7)?;
    runner.canceller().cancel();
    assert_eq!(pick(&mut runner, 0).unwrap_err().kind(), ErrorKind::Cancelled);
    pick(&mut runner, 2)?;
    assert!(is_the_fault(message(runner.wait())));
    assert_eq!(get(&y), floats(&[6.0]));
    runner.wait()
}

#[test]
fn wrong_tensors_are_named() -> Result<()> {
    let fake = Fake::device(|_| true);
    let mut runner = on(&ladder(2), &[fake.shared()])?.runner();
    let [two, three] = [2, 3].map(|len| fake.put(&noise(&[len])));
    let foreign = Fake::device(|_| true).put(&noise(&[2]));
    let mut refusal = |x, outputs| message(start(&mut runner, &[x], outputs));
    let [to_two, to_three, to_foreign] = [[&two], [&three], [&foreign]];
    assert_eq!(refusal(&three, &to_two), r#"input "x" is f32[3], but must be f32[2]"#);
    assert_eq!(refusal(&two, &to_three), r#"output "y" is f32[3], but must be f32[2]"#);
    assert_eq!(refusal(&two, &to_foreign), r#"output "y": it is on another device"#);
    assert_eq!(refusal(&two, &[]), "the model has 1 outputs, but 0 were given");
    assert_eq!(
        message(start(&mut on_reference(ladder(2))?.runner(), &[&two], &[&two])),
        r#"input "x": no backend of the engine has a device"#
    );
    assert_eq!(
        message(DeviceTensor::new(three.info().clone(), two.region().clone())),
        "f32[3] takes 12 bytes, but the buffer has room for 8"
    );
    Ok(())
}
