//! How tensors, inputs and an application's operators get into the graph.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::layer::UnaryOp;
use inferrite_core::{AlignedBytes, Attribute, CustomOperators, ErrorKind, SharedBytes, Tensor, f16};
use inferrite_runtime::Limits;
use prost::Message;

use super::harness::*;
use crate::{Options, proto};

/// An `f32` tensor whose contents are external data.
fn external(dims: &[i64], entries: &[(&str, &str)]) -> proto::Tensor {
    let entry = |&(key, value): &(&str, &str)| proto::Entry { key: key.into(), value: value.into() };
    let external_data = entries.iter().map(entry).collect();
    proto::Tensor { dims: dims.into(), data_type: 1, data_location: 1, external_data, ..Default::default() }
}

#[test]
fn weights_stay_in_the_file() {
    let bytes = model_holding(stored("", &tensor(&[3], &[7u8, 8, 9]))).encode_to_vec();
    let file = SharedBytes::new(AlignedBytes::copy_of(&bytes));
    let graph = crate::parse(file.clone(), &Options::default()).unwrap();
    let data = graph.constant(graph.outputs()[0].value).unwrap().read().unwrap();
    assert_eq!(data.bytes(), [7, 8, 9]);
    assert!(file.as_ptr_range().contains(&data.bytes().as_ptr()));
}

#[test]
fn listed_values_are_narrowed_to_their_type() {
    let listed = |data_type, int32_data: &[i32]| {
        let tensor =
            proto::Tensor { dims: vec![2], data_type, int32_data: int32_data.into(), ..Default::default() };
        model_holding(tensor).run(&[]).swap_remove(0)
    };
    // These type codes are `i8`, `f16` and `bool`.
    assert_eq!(listed(3, &[-5, 100]), tensor(&[2], &[-5i8, 100]));
    assert_eq!(listed(10, &[0x3c00, 0xc000]), tensor(&[2], &[f16::ONE, f16::from_f32(-2.0)]));
    assert_eq!(listed(9, &[1, 0]), Tensor::from_bools(&[2], &[true, false]).unwrap());
}

#[test]
fn sparse_weights_are_made_dense() {
    for indices in [ints(&[1, 5]), tensor(&[2, 2], &[0i64, 1, 1, 2])] {
        let values = Some(stored("w", &floats(&[2], &[4.0, 9.0])));
        let indices = Some(stored("", &indices));
        let sparse_initializer = vec![proto::SparseTensor { values, indices, dims: vec![2, 3] }];
        let model = proto::Graph { sparse_initializer, ..graph("", [], "w") }.into_model(21);
        assert_eq!(model.run(&[]), [floats(&[2, 3], &[0.0, 4.0, 0.0, 0.0, 0.0, 9.0])]);
    }
}

#[test]
fn external_data_is_opened_once_and_checked() {
    let opened = Arc::new(AtomicUsize::new(0));
    let count = opened.clone();
    let load = move |location: &str| {
        count.fetch_add(1, Ordering::Relaxed);
        let file = (location == "w.bin").then(|| SharedBytes::new(counting(&[4]).bytes().to_vec()));
        file.ok_or_else(|| io::Error::from(io::ErrorKind::NotFound))
    };
    let options = Options::default().with_external_data(load);
    let part = |name: &str, offset| proto::Tensor {
        name: name.into(),
        ..external(&[2], &[("location", "w.bin"), ("offset", offset)])
    };
    let sum = graph("", [node("y = Add a b")], "y");
    let model = proto::Graph { initializer: vec![part("a", "0"), part("b", "8")], ..sum }.into_model(21);
    let outputs = execute(model.parse_with(&options).unwrap(), &[], Limits::default()).unwrap();
    assert_eq!(outputs, [floats(&[2], &[4.0, 6.0])]);
    assert_eq!(opened.load(Ordering::Relaxed), 1);
    assert_fails(model.parse(), ErrorKind::Io, "not opened from a folder");
    let elsewhere = model_holding(external(&[2], &[("location", "other.bin")]));
    assert_fails(
        elsewhere.parse_with(&options),
        ErrorKind::Io,
        "cannot read external data from \"other.bin\"",
    );

    let faults: [(&[_], _); 5] = [
        (&[], "no location"),
        (&[("location", "w.bin"), ("offset", "12")], "has 16 bytes, too few for 8 at 12"),
        (&[("location", "w.bin"), ("offset", "18446744073709551615")], "too few"),
        (&[("location", "w.bin"), ("offset", "-1")], "is not a size"),
        (&[("location", "w.bin"), ("length", "4")], "takes 8 bytes"),
    ];
    for (entries, reason) in faults {
        assert_fails(model_holding(external(&[2], entries)).parse_with(&options), ErrorKind::Model, reason);
    }
}

#[test]
fn inputs_keep_their_symbols_and_leave_out_weights() {
    let dim = |dim_value, name: &str| proto::Dimension { dim_value, dim_param: name.into() };
    let shape = Some(proto::Shape { dim: vec![dim(None, "batch"), dim(Some(-1), ""), dim(Some(3), "")] });
    let mut sum = graph("x w", [node("y = Add x w")], "y").store("w", counting(&[3]));
    sum.input[0].r#type = Some(proto::Type {
        tensor_type: Some(proto::TensorType { elem_type: 1, shape }),
        ..Default::default()
    });
    let graph = sum.into_model(9).parse().unwrap();
    assert_eq!(Vec::from_iter(graph.inputs().iter().map(ToString::to_string)), ["f32[batch, ?, 3]"]);
}

#[test]
fn nodes_are_sorted_and_unused_ones_left_out() {
    let nodes = [node("y = Neg h"), node("unused = Exp x"), node("h = Abs x")];
    let graph = graph("x", nodes, "y").into_model(21).parse().unwrap();
    let origins = graph.nodes().iter().map(|node| (node.origins[0].index, node.origins[0].to_string()));
    assert_eq!(Vec::from_iter(origins), [(2, "\"h\" (Abs)".into()), (0, "\"y\" (Neg)".into())]);
    assert_eq!(graph.name(graph.nodes()[0].outputs[0]).map(|name| &**name), Some("h"));
}

#[test]
fn a_long_chain_in_reverse_order_needs_no_stack() {
    const LEN: usize = 30_000;

    let nodes: Vec<_> = (0..LEN).rev().map(|index| node(&format!("v{} = Neg v{index}", index + 1))).collect();
    assert_eq!(graph("v0", nodes, &format!("v{LEN}")).into_model(21).parse().unwrap().nodes().len(), LEN);
}

#[test]
fn an_application_adds_an_operator() {
    let mut operators = CustomOperators::default();
    operators.register("Scale", |attributes| match attributes.get("by") {
        Some(&Attribute::Float(scale)) => Ok(UnaryOp::Linear { scale, offset: 0.0 }.into()),
        _ => Err(inferrite_core::invalid!("no factor")),
    });
    let options = Options::default().with_custom_operators(operators);
    let model = one_node_model(21, node("y = org.example.Scale x").with("by", 3.0), []);
    let outputs = execute(model.parse_with(&options).unwrap(), &[counting(&[2])], Limits::default());
    assert_eq!(outputs.unwrap(), [floats(&[2], &[3.0, 6.0])]);
    assert_fails(model.parse(), ErrorKind::Unsupported, "unsupported operators: org.example.Scale");
}
