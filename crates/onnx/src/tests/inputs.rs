//! What a file declares of its inputs and outputs.

use std::sync::Arc;

use inferrite_core::{ErrorKind, Tensor};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Settings};

use super::harness::*;
use crate::proto;

#[test]
fn an_empty_type_declares_nothing() {
    let mut branch = graph("", [node("u = Neg x")], "u");
    branch.output[0].r#type = Some(proto::Type::default());
    let choice = node("y = If c").with("then_branch", branch.clone()).with("else_branch", branch);
    let mut outer = graph("c x", [choice], "y");
    outer.input[1].r#type = Some(proto::Type::default());
    assert_eq!(outer.clone().into_model(16).run(&[boolean(true), counting(&[1])]), [floats(&[1], &[-1.0])]);

    outer.input[1].r#type = Some(proto::Type { map_type: Some(proto::Unread {}), ..Default::default() });
    assert_fails(outer.into_model(16).parse(), ErrorKind::Unsupported, "it is a map");
}

#[test]
fn a_run_replaces_initializers_that_are_inputs_in_branches_and_as_scales() {
    let branch = graph("", [node("u = DequantizeLinear w scale")], "u");
    let choice = node("y = If c").with("then_branch", branch.clone()).with("else_branch", branch);
    let graph = graph("c w scale", [choice], "y")
        .store("w", tensor(&[2], &[1i8, 2]))
        .store("scale", Tensor::scalar(0.5f32));
    let model = proto::Model { ir_version: 4, ..graph.into_model(21) };
    let engine = Engine::new(model.parse().unwrap(), vec![Arc::new(Reference)], Settings::default()).unwrap();
    let run = |given: &[(&str, Tensor)]| {
        let yes = boolean(true);
        let inputs = given.iter().map(|(name, tensor)| (*name, tensor)).chain([("c", &yes)]);
        engine.runner().run(inputs).unwrap().into_tensors()
    };
    assert_eq!(run(&[]), [floats(&[2], &[0.5, 1.0])]);
    assert_eq!(run(&[("w", tensor(&[2], &[4i8, 6]))]), [floats(&[2], &[2.0, 3.0])]);
    assert_eq!(run(&[("scale", Tensor::scalar(3f32))]), [floats(&[2], &[3.0, 6.0])]);

    let older = proto::Model { ir_version: 3, ..model }.parse().unwrap();
    assert_eq!((older.inputs().len(), older.optional_inputs().len()), (1, 0));
}
