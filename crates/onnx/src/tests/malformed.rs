//! Files that must be refused, each with its cause.

use inferrite_core::{SharedBytes, Tensor};
use inferrite_runtime::Limits;
use prost::Message;

use super::control::function;
use super::loading::holding;
use super::sketch::*;
use crate::{Error, Options, proto};

#[test]
fn truncated_and_foreign_files_are_named_so() {
    let bytes = single(21, node("y = Add x w"), [counting(&[3])]).encode_to_vec();
    let foreign = [&b"\x1c\0\0\0TFL3\x14\0"[..], b"version https://git-lfs.github.com/spec/v1\n", b"{}"];
    for bytes in (0..bytes.len()).map(|len| &bytes[..len]).chain(foreign) {
        let result = crate::parse(SharedBytes::new(bytes.to_vec()), &Options::default());
        assert!(matches!(result, Err(Error::NotOnnx(_))), "{bytes:?} gave {result:?}");
    }
}

#[test]
fn one_error_lists_every_unsupported_operator() {
    let inner = graph("", [node("z = Hidden x")], "z");
    let branch = node("y = If c").with("then_branch", inner.clone()).with("else_branch", inner);
    let mut model =
        graph("x", [node("a = Odd x"), node("b = Odd a"), node("c = local.F b"), branch], "y").opset(21);
    model.functions = vec![function("F", graph("x", [node("y = org.Rare x")], "y"))];
    assert_eq!(model.parse().unwrap_err(), "unsupported operators: Hidden, Odd, org.Rare");
}

#[test]
fn a_future_opset_is_refused() {
    single(crate::LATEST_OPSET + 1, node("y = Abs x"), []).is_refused("the newest known is");
}

#[test]
fn bad_wiring() {
    let cases = [
        (vec![node("y = Add x h"), node("h = Neg y")], "cycle"),
        (vec![node("y = Neg y")], "cycle"),
        (vec![node("y = Add x nowhere")], "\"nowhere\" is not defined"),
        (vec![node("h = Neg x")], "output \"y\""),
        (vec![node("y = Neg x"), node("y = Abs x")], "\"y\" is written twice"),
        (vec![node("x y = Split x")], "cycle"),
        (vec![node("y = Add x")], "input 1 is missing"),
        (vec![node("y = Conv _ x")], "input 0 is missing"),
        (vec![node("y = Neg x x")], "at most 1 inputs, but has 2"),
        (vec![node("h y = Neg x")], "none for \"y\""),
        (vec![node("y = Concat").with("axis", 0)], "input 0 is missing"),
    ];
    for (nodes, reason) in cases {
        graph("x", nodes, "y").opset(21).is_refused(reason);
    }
    graph("x x", [], "x").opset(21).is_refused("\"x\" is defined twice");
    graph("x", [], "").opset(21).is_refused("no outputs");
}

#[test]
fn bad_attributes() {
    let cases = [
        (node("y = Relu x").with("slope", 0.5), "node \"y\" (Relu): attribute \"slope\" is not supported"),
        (node("y = Softmax x").with("axis", 0).with("axis", 1), "attribute \"axis\" is not supported"),
        (node("y = Softmax x").with("axis", 1.0), "attribute \"axis\": expected an integer"),
        (node("y = Concat x x"), "attribute \"axis\" is missing"),
        (node("y = Gelu x").with("approximate", "roughly"), "\"roughly\" is not supported"),
        (node("y = Cast x").with("to", 8), "string"),
        (node("y = ArgMax x").with("keepdims", 2), "expected 0 or 1"),
        (node("y = Conv x x").with("pads", [1, -1]), "from 0 to 2^31"),
        (node("y = Conv x x").with("strides", [0]), "strides must not be zero"),
        (node("y = Conv x x").with("group", 0), "at least one group"),
        (node("y = Conv x x").with("pads", [1, 1]).with("auto_pad", "VALID"), "cannot both be given"),
        (
            node("y = MaxPool x").with("kernel_shape", [2, 2]).with("strides", [1]),
            "does not fit 2 spatial axes",
        ),
        (node("y = RNN x x x").with("activations", vec!["Wiggle"]), "\"Wiggle\""),
        (node("y = ReduceSum x").with("axes", [0]), "attribute \"axes\" is not supported"),
    ];
    for (node, reason) in cases {
        graph("x", [node], "y").opset(21).is_refused(reason);
    }
}

#[test]
fn bad_tensors() {
    let four = || stored("", &counting(&[4]));
    let listed = proto::Tensor { raw_data: None, float_data: vec![1.0], ..four() };
    let cases = [
        (proto::Tensor { dims: vec![5], ..four() }, "tensor \"w\": f32[5] takes 20 bytes, but 16"),
        (proto::Tensor { dims: vec![-4], ..four() }, "negative extent"),
        (proto::Tensor { dims: vec![1; 9], ..four() }, "rank 9"),
        // The size wraps to the buffer's in 64 bits.
        (proto::Tensor { dims: vec![(1 << 62) + 1, 4], ..four() }, "too many elements"),
        (proto::Tensor { data_type: 17, ..four() }, "8-bit float"),
        (proto::Tensor { dims: vec![1 << 40], ..listed.clone() }, "but 1 are stored"),
        (listed, "has 4 elements, but 1 are stored"),
    ];
    for (tensor, reason) in cases {
        holding(tensor).is_refused(reason);
    }
}

#[test]
fn bad_values_are_errors_of_the_run() {
    let cases = [
        (node("y = Gather x i"), ints(&[2]), "index 2 is out of range"),
        (node("y = Gather x i"), ints(&[i64::MIN]), "out of range"),
        (node("y = Reshape x i"), ints(&[4, -1]), "cannot be reshaped"),
        (node("y = Reshape x i"), ints(&[1, 6, 0]), "no axis 2"),
        (node("y = Expand x i"), ints(&[i64::MAX, 2, 3]), "too many elements"),
        (node("y = Tile x i"), ints(&[-1, 1]), "negative"),
        (node("y = Unsqueeze x i"), ints(&[0, 0]), "twice"),
        (node("y = ReduceSum x i"), ints(&[2]), "axis 2 does not exist"),
        (node("y = Pad x i"), ints(&[i64::MIN, 0, 0, 0]), "remove more than 2"),
        (node("y z = Split x i"), ints(&[1, 2]), "cannot be split"),
        (node("y z = TopK x i"), Tensor::scalar(4i64), "fewer than 4"),
    ];
    for (node, operand, reason) in cases {
        assert_mentions(&single(21, node, [operand]).try_run(&[counting(&[2, 3])]).unwrap_err(), reason);
    }
}

#[test]
fn bad_subgraphs() {
    let giving = |outputs| graph("", [node("a = Neg x"), node("b = Abs x")], outputs);
    let branch = |then, otherwise| node("y = If x").with("then_branch", then).with("else_branch", otherwise);
    let cases = [
        (branch(giving("a"), giving("a b")), "a branch has 2 outputs"),
        (branch(giving("a"), graph("own", [], "own")), "must not have inputs"),
        (branch(giving("a"), giving("y")), "cycle"),
        (branch(giving("a"), giving("elsewhere")), "\"elsewhere\" is not defined"),
        (node("y = Loop _ x x").with("body", graph("i go", [], "go")), "takes 2 inputs"),
        (node("y = Loop _ x x").with("body", graph("i go v", [], "go")), "must give a condition and 1"),
        (node("y = Scan x").with("body", giving("a")).with("num_scan_inputs", 2), "cannot scan 2 of 1"),
    ];
    for (node, reason) in cases {
        graph("x", [node], "y").opset(21).is_refused(reason);
    }
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| {
        let wrap = |inner, _| {
            let branch = node("y = If x").with("then_branch", inner).with("else_branch", graph("", [], "x"));
            graph("", [branch], "y")
        };
        proto::Graph { input: graph("x", [], "").input, ..(0..depth).fold(graph("", [], "x"), wrap) }
            .opset(21)
    };
    let options = Options { max_depth: 3, ..Options::default() };
    assert!(nested(3).parse_with(&options).is_ok());
    assert_mentions(&nested(4).parse_with(&options).unwrap_err(), "the `subgraph_depth` limit is 3");
    nested(60).is_refused("recursion limit");
}

#[test]
fn functions_cannot_recurse_or_multiply_without_bound() {
    let mut model = single(21, node("y = local.F0 x"), []);
    let calling = |index, next| {
        let calls = [node(&format!("h = local.F{next} x")), node(&format!("y = local.F{next} h"))];
        function(&format!("F{index}"), graph("x", calls, "y"))
    };
    model.functions = vec![calling(0, 1), calling(1, 0)];
    model.is_refused("the `subgraph_depth` limit");

    model.functions = (0..30).map(|index| calling(index, index + 1)).collect();
    model.functions.push(function("F30", graph("x", [node("y = Neg x")], "y")));
    let options = Options { max_nodes: 1000, ..Options::default() };
    assert_mentions(&model.parse_with(&options).unwrap_err(), "the `nodes` limit is 1000");
}

#[test]
fn large_scales_cannot_be_copied_without_bound() {
    let nodes: Vec<_> =
        (0..100).map(|index| node(&format!("v{} = QuantizeLinear v{index} s", index + 1))).collect();
    let model = graph("v0", nodes, "v100").store("s", counting(&[6400])).opset(21);
    let options = Options { max_nodes: 1000, ..Options::default() };
    assert_mentions(&model.parse_with(&options).unwrap_err(), "the `nodes` limit is 1000");
}

#[test]
fn the_tables_of_all_operators_count_against_the_memory_limit() {
    let nodes = ["a = HannWindow n", "b = HammingWindow n", "y = Add a b"].map(node);
    let model = graph("", nodes, "y").store("n", Tensor::scalar(100_000i64)).opset(21);
    let within = |memory| execute(model.parse().unwrap(), &[], Limits { memory, ..Limits::default() });
    assert_mentions(&within(799_999).unwrap_err(), "the `memory` limit is 799999");
    assert_eq!(within(2_000_000).unwrap()[0].info().elements(), 100_000);
}

#[test]
fn each_of_many_outputs_counts() {
    let model = single(21, node(&format!("y {} = Split x", "_ ".repeat(5000).trim())), []);
    let options = Options { max_nodes: 1000, ..Options::default() };
    assert_mentions(&model.parse_with(&options).unwrap_err(), "the `nodes` limit is 1000");
}
