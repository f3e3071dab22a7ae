//! Plans that depend on the contents of tensors.

use inferrite_core::layer::{BinaryOp, CompareOp, Gather, If, Loop, UnaryOp};
use inferrite_core::{Layer, TensorMut, TensorView};

use crate::fake::Fake;
use crate::*;

/// The elements of a list that are not zero.
pub fn compress(b: &mut GraphBuilder, x: ValueId) -> ValueId {
    let found = b.node(Layer::NonZero, [x]);
    let rows = b.leading_rows(found[0], found[1]);
    b.layer(Gather::Nd { batch_dims: 0 }, [x, rows])
}

/// A graph with this many inputs of any type and shape, for an `If` or a `Loop`.
pub fn subgraph(
    inputs: usize,
    body: impl FnOnce(&mut GraphBuilder, &[ValueId]) -> Vec<ValueId>,
) -> Arc<Graph> {
    let mut b = GraphBuilder::new();
    let inputs: Vec<_> = (0..inputs).map(|index| b.declare_input(index.to_string(), None, None)).collect();
    body(&mut b, &inputs).into_iter().for_each(|output| b.output("", output));
    Arc::new(b.finish().unwrap())
}

#[test]
fn a_shape_may_depend_on_the_data() -> Result<()> {
    let graph = function(&[4], |b, x| {
        let squares = b.layer(UnaryOp::Square, [x]);
        let kept = compress(b, squares);
        b.layer(UnaryOp::Neg, [kept])
    });
    for fake in [Fake::host(|_| true), Fake::device(|_| true)] {
        let engine = on(&graph, &[fake.shared()])?;
        assert!(!engine.describe(&[noise(&[4]).info().clone()])?.complete);
        let mut runner = engine.runner();
        let mut run = |x: [f32; 4]| runner.run([("x", &floats(&x))]).unwrap().into_tensors().remove(0);
        assert_eq!(run([0.0, 2.0, 0.0, 3.0]), floats(&[-4.0, -9.0]));
        let created = fake.log.count("create");
        assert_eq!(run([1.0, 0.0, 4.0, 0.0]), floats(&[-1.0, -16.0]));
        assert_eq!(fake.log.count("create"), created);
        assert_eq!(run([0.0; 4]), floats(&[]));
        assert_eq!(run([1.0; 4]), floats(&[-1.0; 4]));

        let whole = runner.describe([("x", &noise(&[4]))])?;
        let ops: Vec<_> = whole.workloads.iter().map(|workload| workload.op()).collect();
        assert!(whole.complete && ops == ["Square", "NonZero", "Slice", "GatherNd", "Neg"], "{ops:?}");
    }
    Ok(())
}

#[test]
fn a_segment_is_not_planned_again_for_values_that_pass_it_by() -> Result<()> {
    let mut b = GraphBuilder::new();
    let [x, z] = ["x", "z"].map(|name| b.input(name, DataType::F32, [2]));
    let first = compress(&mut b, x);
    let second = compress(&mut b, z);
    let exp = b.layer(UnaryOp::Exp, [second]);
    let third = compress(&mut b, exp);
    let y = b.layer(Layer::Concat(0), [first, third]);
    b.output("y", y);
    let mut runner = on_reference(b.finish()?)?.runner();
    let mut exp_id = |x| {
        let description = runner.describe([("x", &floats(x)), ("z", &floats(&[1.0, 0.0]))]).unwrap();
        description.workloads.iter().find(|workload| workload.op() == "Exp").unwrap().id
    };
    assert_eq!(exp_id(&[1.0, 0.0]), exp_id(&[1.0, 1.0]));
    Ok(())
}

#[test]
fn a_lowering_may_read_an_input_through_layers_of_its_own() -> Result<()> {
    let mut b = GraphBuilder::new();
    let (x, count) = (b.input("x", DataType::F32, [3]), b.input("count", DataType::I32, [1]));
    let negated = b.layer(UnaryOp::Neg, [x]);
    let twice_as_many = Layer::lowering("Twice", 1, |graph, inputs| {
        let [x, count] = graph.required(inputs)?;
        let doubled = graph.layer(BinaryOp::Add, [count, count])?;
        let len = graph.int(doubled)? as usize;
        Ok(vec![graph.slice(x, 0, 0..len)?])
    });
    let y = b.layer(twice_as_many, [negated, count]);
    b.output("y", y);
    let (mut runner, x) = (on_reference(b.finish()?)?.runner(), floats(&[1.0, 2.0, 3.0]));
    for (count, expected) in [(1, &[-1.0, -2.0][..]), (0, &[]), (1, &[-1.0, -2.0])] {
        let outputs = runner.run([("x", x.view()), ("count", TensorView::new(&[1], &[count])?)])?;
        assert_eq!(outputs[0], floats(expected));
    }
    Ok(())
}

/// `-If(condition) { compress(x) } else { x }`
fn choose(condition: impl FnOnce(&mut GraphBuilder, ValueId) -> ValueId) -> Graph {
    function(&[3], |b, x| {
        let then = subgraph(1, |b, inputs| vec![compress(b, inputs[0])]);
        let otherwise = subgraph(1, |_, inputs| inputs.to_vec());
        let condition = condition(b, x);
        let chosen = b.layer(If { then, otherwise }, [condition, x]);
        b.layer(UnaryOp::Neg, [chosen])
    })
}

#[test]
fn branches_may_differ_in_shape_and_be_cut_themselves() -> Result<()> {
    let graph = choose(|b, x| {
        let (first, zero) = (b.constant(Tensor::scalar(0i32)), b.constant(Tensor::scalar(0f32)));
        let first = b.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [x, first]);
        b.layer(CompareOp::Greater, [first, zero])
    });
    let mut runner = on_reference(graph)?.runner();
    for _ in 0..2 {
        assert_eq!(runner.run([("x", &floats(&[1.0, 0.0, 2.0]))])?[0], floats(&[-1.0, -2.0]));
        assert_eq!(runner.run([("x", &floats(&[-1.0, 0.0, 2.0]))])?[0], floats(&[1.0, -0.0, -2.0]));
    }
    Ok(())
}

#[test]
fn a_constant_condition_leaves_one_plan() -> Result<()> {
    let engine = on_reference(choose(|b, _| b.constant(Tensor::from_bools(&[], &[false]).unwrap())))?;
    let description = engine.describe(&[noise(&[3]).info().clone()])?;
    assert!(description.complete);
    assert_eq!(workloads(&description), ["reference Neg"]);
    Ok(())
}

/// Doubles `x` up to `trips` times while it is below 20, and gathers the iteration numbers and old values.
pub fn doubling(conditional: bool) -> Result<Graph> {
    let body = subgraph(5, |b, inputs| {
        let &[iteration, _, x, history, limit] = inputs else { unreachable!() };
        let doubled = b.layer(BinaryOp::Add, [x, x]);
        let (go_on, history) =
            (b.layer(CompareOp::Less, [doubled, limit]), b.layer(Layer::Concat(0), [history, x]));
        vec![go_on, doubled, history, iteration]
    });
    let mut b = GraphBuilder::new();
    let (x, trips) = (b.input("x", DataType::F32, [1]), b.input("trips", DataType::I64, [0usize; 0]));
    let [start, history, limit] =
        [Tensor::from_bools(&[], &[true])?, floats(&[]), floats(&[20.0])].map(|tensor| b.constant(tensor));
    let inputs = [Some(trips), conditional.then_some(start), Some(x), Some(history), Some(limit)];
    for (name, output) in ["x", "history", "steps"].into_iter().zip(b.node(Loop { body, carried: 2 }, inputs))
    {
        b.output(name, output);
    }
    Ok(b.finish()?)
}

#[test]
fn a_loop_carries_growing_values_and_stacks_scanned_ones() -> Result<()> {
    for fake in [Fake::host(|_| true), Fake::device(|_| true)] {
        for (conditional, trips, done) in
            [(true, 2, 2), (true, 9, 3), (false, 5, 5), (true, 0, 0), (false, -1, 0)]
        {
            let mut runner = on(&doubling(conditional)?, &[fake.shared()])?.runner();
            for _ in 0..2 {
                let outputs =
                    runner.run([("x", &floats(&[3.0])), ("trips", &Tensor::scalar(trips as i64))])?;
                let powers = [3.0, 6.0, 12.0, 24.0, 48.0, 96.0];
                assert_eq!(outputs["x"], floats(&[powers[done]]));
                assert_eq!(outputs["history"], floats(&powers[..done]));
                assert_eq!(outputs["steps"], Tensor::from_slice(&[done], &[0i64, 1, 2, 3, 4][..done])?);
            }
        }
    }
    Ok(())
}

#[test]
fn a_loop_stacks_in_the_callers_buffers_if_they_fit() -> Result<()> {
    for fake in [Fake::host(|_| true), Fake::device(|_| true)] {
        let mut runner = on(&doubling(false)?, &[fake.shared()])?.runner();
        let mut run = |trips: usize, room: usize| -> Result<Vec<i64>> {
            let (mut x, mut history, mut steps) = ([0f32], vec![0f32; trips], vec![-1i64; room]);
            let mut outputs = [
                TensorMut::new(&[1], &mut x)?,
                TensorMut::new(&[trips], &mut history)?,
                TensorMut::new(&[room], &mut steps)?,
            ];
            runner.run_into(&[floats(&[3.0]).view(), Tensor::scalar(trips as i64).view()], &mut outputs)?;
            assert_eq!((x[0], &history[..]), ((3 << trips) as f32, &[3.0, 6.0, 12.0][..trips]));
            Ok(steps)
        };
        assert_eq!(message(run(3, 4)), r#"output "steps" is i64[4], but must be i64[3]"#);
        assert_eq!(message(run(0, 1)), r#"output "steps" is i64[1], but must be i64[0]"#);
        assert_eq!(
            message(run(3, 1)),
            r#"output "steps" is i64[1], but must be i64[2], or longer if the loop goes on"#
        );
        assert_eq!(run(3, 3)?, [0, 1, 2]);
        assert_eq!(run(0, 0)?, []);
    }
    Ok(())
}

#[test]
fn malformed_control_flow_is_refused() {
    let identity = subgraph(1, |_, inputs| inputs.to_vec());
    let branches = If { then: identity.clone(), otherwise: identity.clone() };
    assert_eq!(
        message(on_reference(function(&[1], |b, x| b.layer(branches, [x])))),
        r#"layer "If_0" (If): its subgraph must have 0 inputs and 1 outputs, but has 1 and 1"#
    );
    let repeat = Loop { body: subgraph(2, |_, inputs| vec![inputs[1], inputs[0]]), carried: 3 };
    assert_eq!(
        message(on_reference(function(&[1], |b, x| b.layer(repeat, [x])))),
        r#"layer "Loop_0" (Loop): it cannot carry 3 values"#
    );
}
