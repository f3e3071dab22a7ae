//! ONNX Runtime's operators, against the standard ones that they stand for.

use inferrite_core::Tensor;

use super::sketch::*;
use crate::proto;

/// Asserts that the outputs `y` and `expected` agree.
#[track_caller]
pub fn assert_same<const N: usize>(nodes: impl Into<Vec<proto::Node>>, inputs: [(&str, Tensor); N]) {
    let names = inputs.each_ref().map(|(name, _)| *name).join(" ");
    let outputs = graph(&names, nodes, "y expected").opset(24).run(&inputs.map(|(_, tensor)| tensor));
    assert_close(&outputs[0], &outputs[1]);
}

fn standard_attention(text: &str, key_heads: i64) -> proto::Node {
    node(text).with("q_num_heads", 2).with("kv_num_heads", key_heads).with("is_causal", 1)
}

#[test]
fn attention_with_a_cache() {
    let inputs = |key_heads| {
        let (new, past) = ([1, 3, 4 * key_heads], [1, key_heads, 2, 4]);
        let (last, total) = (("last", tensor(&[1], &[4i32])), ("total", Tensor::scalar(5i32)));
        let (k, v, pk, pv) = (noise(&new, 2), noise(&new, 3), noise(&past, 4), noise(&past, 5));
        [("q", noise(&[1, 3, 8], 1)), ("k", k), ("v", v), ("pk", pk), ("pv", pv), last, total]
    };
    for outputs in ["?", "_ ?", "_ _ ?"] {
        let call = |name, call: &str| format!("{} = {call}", outputs.replace('?', name));
        let expected =
            |key_heads| standard_attention(&call("expected", "Attention q k v _ pk pv"), key_heads);
        let multi_head = node(&call("y", "com.microsoft.MultiHeadAttention q k v _ _ _ pk pv"));
        assert_same([multi_head.with("num_heads", 2).with("unidirectional", 1), expected(2)], inputs(2));
        let grouped = node(&call("y", "com.microsoft.GroupQueryAttention q k v pk pv last total"));
        assert_same([grouped.with("num_heads", 2).with("kv_num_heads", 1), expected(1)], inputs(1));
    }
}

#[test]
fn attention_with_its_projections_and_a_padding_mask() {
    let nodes = [
        node("y = com.microsoft.Attention x w b length").with("num_heads", 2),
        node("product = MatMul x w"),
        node("all = Add product b"),
        node("q k v = Split all").with("axis", -1).with("num_outputs", 3),
        node("expected = Attention q k v visible").with("q_num_heads", 2).with("kv_num_heads", 2),
    ];
    let (length, visible) = (tensor(&[1], &[2i32]), Tensor::from_bools(&[3], &[true, true, false]).unwrap());
    let (x, w, b) = (noise(&[1, 3, 4], 1), noise(&[4, 12], 2), noise(&[12], 3));
    assert_same(nodes, [("x", x), ("w", w), ("b", b), ("length", length), ("visible", visible)]);
}

#[test]
fn rotation_from_a_first_position() {
    let nodes = [
        node("y = com.microsoft.RotaryEmbedding x first cos sin"),
        node("expected = RotaryEmbedding x cos sin all").with("num_heads", 2),
    ];
    let (x, cos, sin) = (noise(&[1, 2, 8], 1), noise(&[5, 2], 2), noise(&[5, 2], 3));
    let (first, all) = (ints(&[3]), tensor(&[1, 2], &[3i64, 4]));
    assert_same(nodes, [("x", x), ("cos", cos), ("sin", sin), ("first", first), ("all", all)]);
}

#[test]
fn fused_float_operators() {
    let sum = || [node("biased = Add x b"), node("sum = Add biased m")];
    let cases = [
        ("BiasGelu x b", node("expected = Gelu biased")),
        ("FastGelu x b", node("expected = Gelu biased").with("approximate", "tanh")),
        ("QuickGelu x", node("expected = Swish x").with("alpha", 1.702)),
        ("FusedMatMul x m", node("expected = MatMul x m")),
        (
            "SkipLayerNormalization x m s s b",
            node("expected = LayerNormalization sum s s").with("epsilon", 1e-12),
        ),
        (
            "SkipSimplifiedLayerNormalization x m s b",
            node("expected = RMSNormalization sum s").with("epsilon", 1e-12),
        ),
    ];
    for (call, expected) in cases {
        let inputs = [
            ("x", noise(&[3, 3], 1)),
            ("m", noise(&[3, 3], 2)),
            ("s", noise(&[3], 3)),
            ("b", noise(&[3], 4)),
        ];
        assert_same([sum(), [node(&format!("y = com.microsoft.{call}")), expected]].concat(), inputs);
    }
}

#[test]
fn four_bit_weights_start_at_the_low_end_of_a_byte() {
    let product = |inputs| {
        node(&format!("y = com.microsoft.MatMulNBits {inputs}"))
            .with("K", 3)
            .with("N", 1)
            .with("block_size", 2)
    };
    let (a, packed, scales) = (
        floats(&[1, 3], &[1.0, 10.0, 100.0]),
        tensor(&[1, 2, 1], &[0xa9u8, 0xf7]),
        floats(&[2], &[1.0, 2.0]),
    );
    let centred = apply(21, product("a b scales"), [a.clone(), packed.clone(), scales.clone()]);
    assert_eq!(centred, floats(&[1, 1], &[1.0 + 20.0 - 200.0]));
    let shifted = apply(21, product("a b scales zeros"), [a, packed, scales, tensor(&[1], &[0x49u8])]);
    assert_eq!(shifted, floats(&[1, 1], &[10.0 + 600.0]));
}

#[test]
fn quantized_operators_are_their_float_ones_between_grids() {
    let cases = [
        (node("y = com.microsoft.QLinearAdd x s z x s z t z"), node("r = Add d d")),
        (node("y = com.microsoft.QLinearMul x s z x s z t z"), node("r = Mul d d")),
        (node("y = com.microsoft.QLinearSigmoid x s z t z"), node("r = Sigmoid d")),
        (node("y = com.microsoft.QLinearLeakyRelu x s z t z"), node("r = LeakyRelu d")),
        (node("y = com.microsoft.QLinearSoftmax x s z t z").with("opset", 13), node("r = Softmax d")),
        (node("y = com.microsoft.QLinearGlobalAveragePool x s z t z"), node("r = GlobalAveragePool d")),
        (
            node("y = com.microsoft.QLinearConcat t z x s z x s z").with("axis", 1),
            node("r = Concat d d").with("axis", 1),
        ),
    ];
    for (quantized, real) in cases {
        let nodes =
            [quantized, node("d = DequantizeLinear x s z"), real, node("expected = QuantizeLinear r t z")];
        let (x, zero) = (tensor(&[1, 2, 2], &[90u8, 103, 117, 140]), Tensor::scalar(100u8));
        assert_same(
            nodes,
            [("x", x), ("s", Tensor::scalar(0.05f32)), ("t", Tensor::scalar(0.031f32)), ("z", zero)],
        );
    }
}

#[test]
fn an_lstm_with_quantized_weights() {
    let nodes = [
        node("y = com.microsoft.DynamicQuantizeLSTM x q q _ _ _ _ _ s z s z"),
        node("real = DequantizeLinear q s z"),
        node("w = Transpose real").with("perm", [0, 2, 1]),
        node("expected = LSTM x w w"),
    ];
    let q = tensor(&[1, 2, 8], &Vec::from_iter((0..16u8).map(|index| index * 13)));
    assert_same(
        nodes,
        [("x", noise(&[3, 1, 2], 1)), ("q", q), ("s", floats(&[1], &[0.01])), ("z", tensor(&[1], &[90u8]))],
    );
}
