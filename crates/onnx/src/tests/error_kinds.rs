//! Whose fault an error is, where that is not plain, and the chain of its causes. `malformed.rs` and `limits.rs`
//! check the kind of each error that they provoke too.

use std::error::Error as _;
use std::io;

use inferrite_core::{CustomOperators, ErrorKind, Layer, SharedBytes, Tensor};
use inferrite_runtime::Limits;
use prost::Message;

use super::harness::*;
use crate::{Error, Options, proto};

#[test]
fn the_loaders_error_is_at_the_end_of_the_chain() {
    let location = proto::Entry { key: "location".into(), value: "w.bin".into() };
    let weights =
        proto::Tensor { data_type: 1, data_location: 1, external_data: vec![location], ..Default::default() };
    let options = Options::default().with_external_data(|_| Err(io::ErrorKind::PermissionDenied.into()));
    let error = crate::parse(SharedBytes::new(model_holding(weights).encode_to_vec()), &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);

    let root = std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap();
    assert_eq!(root.downcast_ref::<io::Error>().map(io::Error::kind), Some(io::ErrorKind::PermissionDenied));
    assert!(error.to_string().ends_with(&root.to_string()), "{error}");
}

#[test]
fn bytes_of_another_format_are_a_bad_model() {
    let error = crate::parse(SharedBytes::new(b"{}".to_vec()), &Options::default()).unwrap_err();
    assert!(matches!(error, Error::NotOnnx(_)));
    assert_eq!(error.kind(), ErrorKind::Model);
}

#[test]
fn a_tensor_of_the_wrong_type_in_a_lowering_is_the_models_fault() {
    let reads_floats = Layer::lowering("ReadsFloats", 1, |graph, inputs| {
        let [x, setting] = graph.exact_inputs(inputs)?;
        let factor = graph.contents(setting)?.view().values::<f32>()?[0];
        Ok(vec![graph.mul(x, factor)?])
    });
    let mut operators = CustomOperators::default();
    operators.register("ReadsFloats", move |_| Ok(reads_floats.clone()));
    let options = Options::default().with_custom_operators(operators);
    let run = |setting| {
        let model =
            one_node_model(21, node("y = ReadsFloats x setting"), [setting]).fix_input_like(&counting(&[2]));
        execute(model.parse_with(&options)?, &[counting(&[2])], Limits::default())
    };
    assert_eq!(run(Tensor::scalar(3f32)).unwrap(), [floats(&[2], &[3.0, 6.0])]);
    assert_fails(run(Tensor::scalar(3i64)), ErrorKind::Model, "expected f32, found i64");
}

#[test]
fn a_zero_point_of_the_wrong_type_is_the_models_fault_whether_it_is_stored_or_computed() {
    const REASON: &str = "zero points must be integers";

    let dequantize = node("y = DequantizeLinear x scale zero");
    let stored = one_node_model(21, dequantize.clone(), [Tensor::scalar(1f32), Tensor::scalar(0f32)]);
    assert_fails(stored.parse(), ErrorKind::Model, REASON);
    let computed =
        graph("x", [node("zero = Neg scale"), dequantize], "y").store("scale", Tensor::scalar(1f32));
    let x = tensor(&[1], &[1u8]);
    assert_fails(computed.into_model(21).fix_input_like(&x).try_run(&[x]), ErrorKind::Model, REASON);
}

#[test]
fn an_input_that_is_not_implemented_is_unsupported() {
    let attention = node("y = com.microsoft.MultiHeadAttention x x x _ _ _ x x x x").with("num_heads", 1);
    assert_fails(graph("x", [attention], "y").into_model(21).parse(), ErrorKind::Unsupported, "KV cache");
}

#[test]
fn valid_models_that_are_refused_only_at_the_first_run_are_unsupported() {
    let training =
        one_node_model(21, node("y = Dropout x ratio training"), [Tensor::scalar(0.5f32), boolean(true)]);
    assert_fails(training.try_run(&[counting(&[2])]), ErrorKind::Unsupported, "random dropout");

    let deform =
        one_node_model(21, node("y = DeformConv x w offsets"), [counting(&[1; 3]), counting(&[1; 3])]);
    assert_fails(deform.try_run(&[counting(&[1; 3])]), ErrorKind::Unsupported, "two spatial axes");

    let nodes = [node("items = SequenceConstruct x w"), node("y = SequenceLength items")];
    let mixed_ranks = graph("x", nodes, "y").store("w", counting(&[1, 1])).into_model(21);
    assert_fails(mixed_ranks.try_run(&[counting(&[1])]), ErrorKind::Unsupported, "one rank");
}

#[test]
fn an_index_out_of_range_among_constants_is_the_models_fault() {
    let gather = graph("", [node("y = Gather w i")], "y").store("w", counting(&[2])).store("i", ints(&[2]));
    assert_fails(gather.into_model(21).try_run(&[]), ErrorKind::Model, "index 2 is out of range");
}

#[test]
fn a_sequence_in_a_function_and_an_early_reshape_are_unsupported() {
    let body = graph("x", [node("items = SequenceConstruct x x"), node("y = SequenceLength items")], "y");
    let mut calls = one_node_model(21, node("y = local.Count x"), []);
    calls.functions.push(function("Count", body));
    assert_fails(calls.parse(), ErrorKind::Unsupported, "sequences are not supported in functions");

    let reshape = one_node_model(4, node("y = Reshape x").with("shape", [1]), []);
    assert_fails(reshape.parse(), ErrorKind::Unsupported, "before opset 5");
}
