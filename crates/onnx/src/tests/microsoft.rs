//! ONNX Runtime's operators, against the standard ones that they stand for.

use inferrite_core::Tensor;

use super::harness::*;
use crate::proto;

fn standard_attention(text: &str, key_heads: i64) -> proto::Node {
    node(text).with("q_num_heads", 2).with("kv_num_heads", key_heads).with("is_causal", 1)
}

#[test]
fn attention_with_a_cache() {
    let inputs = |key_heads| {
        let new = [1, 3, 4 * key_heads];
        let past = [1, key_heads, 2, 4];
        [
            ("q", noise(&[1, 3, 8], 1)),
            ("k", noise(&new, 2)),
            ("v", noise(&new, 3)),
            ("past_k", noise(&past, 4)),
            ("past_v", noise(&past, 5)),
            ("last", tensor(&[1], &[4i32])),
            ("total", Tensor::scalar(5i32)),
        ]
    };
    // The `?` marks the output that is compared.
    for outputs in ["?", "_ ?", "_ _ ?"] {
        let call = |name, call: &str| format!("{} = {call}", outputs.replace('?', name));
        let expected =
            |key_heads| standard_attention(&call("expected", "Attention q k v _ past_k past_v"), key_heads);
        let multi_head = node(&call("y", "com.microsoft.MultiHeadAttention q k v _ _ _ past_k past_v"));
        assert_same([multi_head.with("num_heads", 2).with("unidirectional", 1), expected(2)], inputs(2));
        let grouped = node(&call("y", "com.microsoft.GroupQueryAttention q k v past_k past_v last total"));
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
    let length = tensor(&[1], &[2i32]);
    let visible = Tensor::from_bools(&[3], &[true, true, false]).unwrap();
    let x = noise(&[1, 3, 4], 1);
    let w = noise(&[4, 12], 2);
    let b = noise(&[12], 3);
    assert_same(nodes, [("x", x), ("w", w), ("b", b), ("length", length), ("visible", visible)]);
}

#[test]
fn rotation_from_a_first_position() {
    let nodes = [
        node("y = com.microsoft.RotaryEmbedding x first cos sin"),
        node("expected = RotaryEmbedding x cos sin all").with("num_heads", 2),
    ];
    let x = noise(&[1, 2, 8], 1);
    let cos = noise(&[5, 2], 2);
    let sin = noise(&[5, 2], 3);
    let first = ints(&[3]);
    let all = tensor(&[1, 2], &[3i64, 4]);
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
    let a = floats(&[1, 3], &[1.0, 10.0, 100.0]);
    let packed = tensor(&[1, 2, 1], &[0xa9u8, 0xf7]);
    let scales = floats(&[2], &[1.0, 2.0]);
    let centred = run_node(21, product("a b scales"), [a.clone(), packed.clone(), scales.clone()]);
    assert_eq!(centred, floats(&[1, 1], &[1.0 + 20.0 - 200.0]));
    let shifted = run_node(21, product("a b scales zeros"), [a, packed, scales, tensor(&[1], &[0x49u8])]);
    assert_eq!(shifted, floats(&[1, 1], &[10.0 + 600.0]));
}

#[test]
fn quantized_operators_are_their_float_ones_between_conversions() {
    // `s` and `t` are the scales of the input and the output, and `z` is the zero point of both.
    let cases = [
        (node("y = com.microsoft.QLinearAdd x s z x s z t z"), node("real_y = Add real_x real_x")),
        (node("y = com.microsoft.QLinearMul x s z x s z t z"), node("real_y = Mul real_x real_x")),
        (node("y = com.microsoft.QLinearSigmoid x s z t z"), node("real_y = Sigmoid real_x")),
        (node("y = com.microsoft.QLinearLeakyRelu x s z t z"), node("real_y = LeakyRelu real_x")),
        (
            node("y = com.microsoft.QLinearSoftmax x s z t z").with("opset", 13),
            node("real_y = Softmax real_x"),
        ),
        (
            node("y = com.microsoft.QLinearAveragePool x s z t z").with("kernel_shape", [2]),
            node("real_y = AveragePool real_x").with("kernel_shape", [2]),
        ),
        (
            node("y = com.microsoft.QLinearGlobalAveragePool x s z t z"),
            node("real_y = GlobalAveragePool real_x"),
        ),
        (
            node("y = com.microsoft.QLinearConcat t z x s z x s z").with("axis", 1),
            node("real_y = Concat real_x real_x").with("axis", 1),
        ),
    ];
    for (quantized, real) in cases {
        let nodes = [
            quantized,
            node("real_x = DequantizeLinear x s z"),
            real,
            node("expected = QuantizeLinear real_y t z"),
        ];
        let x = tensor(&[1, 2, 2], &[90u8, 103, 117, 140]);
        let zero = Tensor::scalar(100u8);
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
