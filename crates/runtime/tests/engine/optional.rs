//! Inputs that have a default.

use inferrite_core::layer::{BinaryOp, Loop, UnaryOp};

use crate::control::subgraph;
use crate::*;

#[test]
fn an_optional_input_is_a_constant_unless_a_run_gives_it() -> Result<()> {
    let mut b = GraphBuilder::new();
    let unused = b.optional_input("unused", None, floats(&[0.0]));
    let w = b.optional_input("w", Some(vec![2.into()]), floats(&[10.0, 20.0]));
    let (x, total) = (b.input("x", DataType::F32, [2]), b.state("total", floats(&[100.0])));
    let negated = b.layer(UnaryOp::Neg, [w]);
    let y = b.layer(BinaryOp::Sub, [x, negated]);
    [("y", y), ("unused", unused), ("total", total)]
        .into_iter()
        .for_each(|(name, value)| b.output(name, value));
    let engine = on_reference(b.finish()?)?;
    let (mut runner, x, w) = (engine.runner(), floats(&[1.0, 2.0]), floats(&[3.0, 4.0]));

    for _ in 0..2 {
        let replaced = runner.run([("w", &w), ("x", &x)])?.into_tensors();
        assert_eq!(replaced, [floats(&[4.0, 6.0]), floats(&[0.0]), floats(&[100.0])]);
        assert_eq!(runner.run([("x", &x)])?["y"], floats(&[11.0, 22.0]));
    }
    assert_eq!(workloads(&runner.describe([("x", &x)])?), ["reference Sub"], "the default is folded");
    let short = floats(&[3.0]);
    assert_eq!(message(runner.run([("x", &x), ("w", &short)])), r#"input "w" is f32[1], but must be f32[2]"#);
    assert_eq!(message(runner.run([("w", &w)])), r#"input "x" is missing: expected f32[2]"#);
    Ok(())
}

#[test]
fn a_loop_may_count_carry_and_capture_optional_inputs() -> Result<()> {
    let mut b = GraphBuilder::new();
    let trips = b.optional_input("trips", None, Tensor::scalar(2i64));
    let start = b.optional_input("start", None, floats(&[1.0]));
    let step = b.optional_input("step", None, floats(&[10.0]));
    let body = subgraph(4, |b, inputs| vec![inputs[1], b.layer(BinaryOp::Add, [inputs[2], inputs[3]])]);
    let y = b.layer(Loop { body, carried: 1 }, [Some(trips), None, Some(start), Some(step)]);
    b.output("y", y);
    let mut runner = on_reference(b.finish()?)?.runner();

    let cases = [
        ("trips", Tensor::scalar(3i64), 31.0),
        ("start", floats(&[5.0]), 25.0),
        ("step", floats(&[7.0]), 15.0),
    ];
    for (name, given, expected) in cases {
        assert_eq!(runner.run([(name, &given)])?["y"], floats(&[expected]));
        assert_eq!(runner.run([(name, &given); 0])?["y"], floats(&[21.0]));
    }
    Ok(())
}

#[test]
fn a_default_with_open_dimensions_need_not_fit_the_layers() -> Result<()> {
    let engine = on_reference(function(&[2], |b, x| {
        let w = b.optional_input("w", Some(vec![Dim::symbol("n")]), floats(&[]));
        b.layer(BinaryOp::Add, [x, w])
    }))?;
    let x = floats(&[1.0, 2.0]);
    assert_eq!(engine.runner().run([("x", &x), ("w", &x)])?["y"], floats(&[2.0, 4.0]));
    Ok(())
}
