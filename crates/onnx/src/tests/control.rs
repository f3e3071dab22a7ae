//! Subgraphs, functions and sequences.

use inferrite_core::Tensor;

use super::harness::*;
use crate::proto;

/// Branches that capture different values, from one and two levels up.
pub fn branches() -> proto::Model {
    let inner = node("t = If c")
        .with("then_branch", graph("", [node("u = Add x w")], "u"))
        .with("else_branch", graph("", [], "x"));
    let outer = node("y = If c")
        .with("then_branch", graph("", [inner], "t"))
        .with("else_branch", graph("", [node("u = Concat n n").with("axis", 0)], "u"));
    graph("c x", [outer, node("n = Neg x")], "y").store("w", floats(&[], &[10.0])).into_model(21)
}

#[test]
fn branches_capture_values_and_weights() {
    assert_eq!(branches().run(&[boolean(true), counting(&[2])]), [floats(&[2], &[11.0, 12.0])]);
    assert_eq!(branches().run(&[boolean(false), counting(&[1])]), [floats(&[2], &[-1.0, -1.0])]);
}

/// Doubles `x` until it reaches 10, at most `n` times.
pub fn doubling() -> proto::Model {
    let body = graph("i go v", [node("twice = Add v v"), node("more = Less twice limit")], "more twice i");
    let repeat = node("y steps = Loop n yes x").with("body", body);
    graph("n x", [repeat], "y steps")
        .store("yes", boolean(true))
        .store("limit", Tensor::scalar(10f32))
        .into_model(21)
}

#[test]
fn a_loop_ends_by_its_count_or_its_condition() {
    let run = |most: i64| doubling().run(&[Tensor::scalar(most), Tensor::scalar(1f32)]);
    assert_eq!(run(2), [Tensor::scalar(4f32), ints(&[0, 1])]);
    assert_eq!(run(100), [Tensor::scalar(16f32), ints(&[0, 1, 2, 3])]);
}

/// Sums each row from its end.
pub fn suffix_sums() -> proto::Model {
    let scan = node("total y = Scan start x")
        .with("body", graph("sum column", [node("next = Add sum column")], "next next"))
        .with("num_scan_inputs", 1)
        .with("scan_input_axes", [-1])
        .with("scan_input_directions", [1])
        .with("scan_output_axes", [1])
        .with("scan_output_directions", [1]);
    graph("x", [scan], "total y").store("start", floats(&[2], &[0.0; 2])).into_model(21)
}

#[test]
fn a_scan_runs_backwards_along_an_inner_axis() {
    let expected = [floats(&[2], &[6.0, 15.0]), floats(&[2, 3], &[6.0, 5.0, 3.0, 15.0, 11.0, 6.0])];
    assert_eq!(suffix_sums().run(&[counting(&[2, 3])]), expected);
}

/// Calls a function with and without its attribute and its optional input.
pub fn calls() -> proto::Model {
    let alpha = proto::Attribute { ref_attr_name: "slope".into(), ..0.0.into() };
    let nodes = [node("h = LeakyRelu x").with("alpha", alpha), node("y = Clip h _ most")];
    let mut leak = function("Leak", graph("x most", nodes, "y"));
    leak.attribute_proto = node("_ = _").with("slope", 0.5).attribute;
    let nodes = [node("a = local.Leak x"), node("b = local.Leak x one").with("slope", 0.25)];
    proto::Model {
        functions: vec![leak],
        ..graph("x", nodes, "a b").store("one", Tensor::scalar(1f32)).into_model(21)
    }
}

#[test]
fn functions_take_attributes_defaults_and_optional_inputs() {
    let expected = [floats(&[2], &[-2.0, 4.0]), floats(&[2], &[-1.0, 1.0])];
    assert_eq!(calls().run(&[floats(&[2], &[-4.0, 4.0])]), expected);
}

#[test]
fn a_function_has_its_own_opset() {
    let mut squeeze = function("Old", graph("x", [node("y = Squeeze x").with("axes", [0])], "y"));
    squeeze.opset_import = vec![proto::OperatorSet { domain: "ai.onnx".into(), version: 11 }];
    let model = proto::Model { functions: vec![squeeze], ..one_node_model(21, node("y = local.Old x"), []) };
    assert_eq!(model.run(&[counting(&[1, 1, 2])]), [counting(&[1, 2])]);
}

/// Repeats each element of `x` as often as `counts` says, the way that PyTorch exports it.
pub fn repeat_interleave() -> proto::Model {
    let step = [
        node("item = SequenceAt items i"),
        node("count = SequenceAt repeats i"),
        node("run = Expand item count"),
        node("longer = SequenceInsert done run"),
        node("passed = Identity longer"),
    ];
    let nodes = [
        node("items = SplitToSequence x"),
        node("repeats = SplitToSequence counts"),
        node("n = SequenceLength items"),
        node("none = SequenceEmpty"),
        node("runs = Loop n _ none").with("body", graph("i go done", step, "go passed")),
        node("y = ConcatFromSequence runs").with("axis", 0),
    ];
    graph("x counts", nodes, "y").into_model(21)
}

#[test]
fn a_loop_collects_items_of_different_lengths() {
    let outputs = repeat_interleave().run(&[counting(&[3]), ints(&[2, 0, 3])]);
    assert_eq!(outputs, [floats(&[5], &[1.0, 1.0, 3.0, 3.0, 3.0])]);
}

#[test]
fn sequences_are_split_edited_and_chosen_by_branches() {
    let edit = node("edited = If c")
        .with("then_branch", graph("", [node("s = SequenceErase parts zero")], "s"))
        .with("else_branch", graph("", [node("s = SequenceConstruct x x")], "s"));
    let nodes = [
        node("parts = SplitToSequence x two").with("axis", -1),
        edit,
        node("last = SequenceAt edited back"),
        node("all = ConcatFromSequence edited").with("axis", 1),
    ];
    let positions = [("zero", 0i64), ("two", 2), ("back", -1)].into_iter();
    let store = |graph: proto::Graph, (name, value)| graph.store(name, Tensor::scalar(value));
    let model = positions.fold(graph("c x", nodes, "last all"), store).into_model(21);
    let expected = [floats(&[2, 1], &[5.0, 10.0]), floats(&[2, 3], &[3.0, 4.0, 5.0, 8.0, 9.0, 10.0])];
    assert_eq!(model.run(&[boolean(true), counting(&[2, 5])]), expected);
    assert_eq!(
        model.run(&[boolean(false), counting(&[1, 1])]),
        [counting(&[1, 1]), floats(&[1, 2], &[1.0; 2])]
    );
}

#[test]
fn sequence_operators_may_name_the_standard_domain() {
    let nodes = [node("items = ai.onnx.SequenceConstruct x x"), node("y = ai.onnx.SequenceLength items")];
    assert_eq!(graph("x", nodes, "y").into_model(21).run(&[counting(&[3])]), [Tensor::scalar(2i64)]);
}
