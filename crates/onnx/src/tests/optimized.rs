//! What ONNX Runtime's optimisers and quantizers write, against the operators that they started from.

use inferrite_core::{DataType, Tensor, TensorInfo};

use super::harness::*;

/// Bytes without a pattern.
fn bytes(dims: &[usize], seed: usize) -> Tensor {
    let info = TensorInfo::new(DataType::U8, dims).unwrap();
    Tensor::from_fn(info, |index| ((index + seed).pow(2) * 37 % 256) as f64).unwrap()
}

#[test]
fn every_form_of_a_padding_mask() {
    let flags = |dims: &[usize], flags: &[u8]| {
        Tensor::from_bools(dims, &Vec::from_iter(flags.iter().map(|&flag| flag == 1))).unwrap()
    };
    let per_sequence = |visible: [u8; 6]| flags(&[2, 1, 1, 3], &visible);
    let square = [1i32, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1];
    let cases = [
        (tensor(&[4], &[2i32, 3, 0, 1]), per_sequence([1, 1, 0, 0, 1, 1])),
        (tensor(&[8], &[2i32, 1, 0, 3, 6, 0, 3, 6]), per_sequence([1, 1, 0, 1, 0, 0])),
        (tensor(&[2, 3], &[2i32, -1, 0, 0, 1, 1]), per_sequence([1, 0, 0, 0, 1, 1])),
        (tensor(&[2, 1], &[0i32, 1]), per_sequence([1; 6])),
        (tensor(&[1, 1, 4, 4], &square), flags(&[3, 3], &[1, 0, 0, 1, 1, 0, 0, 1, 1])),
    ];
    for (mask, visible) in cases {
        let nodes = [
            node("y = com.microsoft.Attention x w _ mask")
                .with("num_heads", 2)
                .with("rotary_embedding_dim", 0),
            node("all = MatMul x w"),
            node("q k v = Split all").with("axis", -1).with("num_outputs", 3),
            node("expected = Attention q k v visible").with("q_num_heads", 2).with("kv_num_heads", 2),
        ];
        let x = noise(&[2, 3, 4], 1);
        let w = noise(&[4, 12], 2);
        assert_same(nodes, [("x", x), ("w", w), ("mask", mask), ("visible", visible)]);
    }
}

#[test]
fn packed_queries_keys_and_values() {
    for operands in ["qkv", "q kv"] {
        let mut nodes = vec![
            node(&format!("y = com.microsoft.MultiHeadAttention {operands}")).with("num_heads", 2),
            node("expected = com.microsoft.MultiHeadAttention q k v").with("num_heads", 2),
            node("kv = Concat k_part v_part").with("axis", 3),
            node("qkv = Concat q_part kv").with("axis", 3),
        ];
        nodes.extend(["q", "k", "v"].map(|name| node(&format!("{name}_part = Reshape {name} shape"))));
        let x = |seed| noise(&[1, 3, 4], seed);
        assert_same(nodes, [("q", x(1)), ("k", x(2)), ("v", x(3)), ("shape", ints(&[1, 3, 2, 1, 2]))]);
    }
}

#[test]
fn quantized_attention_with_a_scale_for_each_column() {
    // The `?` marks the output that is compared.
    for outputs in ["?", "_ ?"] {
        let call = |name, call: &str| {
            node(&format!("{} = com.microsoft.{call}", outputs.replace('?', name))).with("num_heads", 2)
        };
        let nodes = [
            call("y", "QAttention x w b x_scale w_scales length x_zero w_zeros past"),
            node("real_x = DequantizeLinear x x_scale x_zero"),
            node("real_w = DequantizeLinear w w_scales w_zeros"),
            call("expected", "Attention real_x real_w b length past"),
        ];
        let inputs = [
            ("x", bytes(&[1, 3, 4], 1)),
            ("w", bytes(&[4, 12], 2)),
            ("b", noise(&[12], 3)),
            ("x_scale", Tensor::scalar(0.01f32)),
            ("w_scales", floats(&[12], &[0.002, 0.003, 0.004].repeat(4))),
            ("length", tensor(&[1], &[4i32])),
            ("x_zero", Tensor::scalar(120u8)),
            ("w_zeros", bytes(&[12], 4)),
            ("past", noise(&[2, 1, 2, 2, 2], 5)),
        ];
        assert_same(nodes, inputs);
    }
}

#[test]
fn quantized_embeddings_with_and_without_segments() {
    // `s` and `t` are scales, and `z` and `o` zero points. The letters of the second call are the dequantized
    // weights.
    let calls = [
        ("ids ids words places kinds gain shift _ s t s t s z z o o z", "ids ids w p k g b"),
        ("ids _ words places _ gain shift _ s t _ t s z z _ o z", "ids _ w p _ g b"),
    ];
    for (quantized, real) in calls {
        let nodes = [
            node(&format!("y = com.microsoft.QEmbedLayerNormalization {quantized}")),
            node("w = DequantizeLinear words s z"),
            node("p = DequantizeLinear places t z"),
            node("k = DequantizeLinear kinds s o"),
            node("g = DequantizeLinear gain t o"),
            node("b = DequantizeLinear shift s z"),
            node(&format!("expected = com.microsoft.EmbedLayerNormalization {real}")),
        ];
        let inputs = [
            ("ids", tensor(&[1, 3], &[2i32, 0, 1])),
            ("words", bytes(&[3, 4], 1)),
            ("places", bytes(&[5, 4], 2)),
            ("kinds", bytes(&[3, 4], 3)),
            ("gain", bytes(&[4], 4)),
            ("shift", bytes(&[4], 5)),
            ("s", Tensor::scalar(0.02f32)),
            ("t", Tensor::scalar(0.01f32)),
            ("z", Tensor::scalar(128u8)),
            ("o", Tensor::scalar(90u8)),
        ];
        assert_same(nodes, inputs);
    }
}

#[test]
fn every_activation_of_a_fused_gemm() {
    // ONNX Runtime's results for -1, 0.5 and 2.
    let cases = [
        ("Relu", [0.0, 0.5, 2.0]),
        ("Elu", [-0.190, 0.5, 2.0]),
        ("Celu", [-0.289, 0.5, 2.0]),
        ("HardSigmoid", [0.4, 0.85, 1.0]),
        ("LeakyRelu", [-0.3, 0.5, 2.0]),
        ("Selu", [-0.379, 1.0, 4.0]),
        ("Sigmoid", [0.269, 0.622, 0.881]),
        ("Softplus", [0.313, 0.974, 2.127]),
        ("Softsign", [-0.5, 0.333, 0.667]),
        ("Tanh", [-0.762, 0.462, 0.964]),
        ("ScaledTanh", [-0.181, 0.101, 0.266]),
        ("ParametricSoftplus", [0.121, 0.265, 0.486]),
        ("ThresholdedRelu", [0.0, 0.5, 2.0]),
    ];
    for (name, expected) in cases {
        let gemm = node("y = com.microsoft.FusedGemm a b").with("activation", name).with("alpha", 0.5);
        let gemm =
            gemm.with("activation_alpha", 0.3).with("activation_beta", 0.7).with("activation_gamma", 2.0);
        let y = run_node(21, gemm, [floats(&[3, 1], &[-1.0, 0.5, 2.0]), floats(&[1, 1], &[2.0])]);
        let rounded: Vec<_> = y.view().to_f64s().iter().map(|y| (y * 1000.0).round() / 1000.0).collect();
        assert_eq!(rounded, expected, "{name}");
    }
}

#[test]
fn fused_products_and_gates() {
    let cases = [
        ("BiasAdd x b w", vec![node("expected = Sum x b w")]),
        ("TransposeMatMul x w", vec![node("expected = MatMul x w")]),
        (
            "GemmFastGelu x w b",
            vec![node("z = Gemm x w b"), node("expected = Gelu z").with("approximate", "tanh")],
        ),
        (
            "BiasSplitGelu x b",
            vec![
                node("z = Add x b"),
                node("values gates = Split z").with("axis", 1).with("num_outputs", 2),
                node("open = Gelu gates"),
                node("expected = Mul values open"),
            ],
        ),
    ];
    for (call, mut nodes) in cases {
        nodes.push(node(&format!("y = com.microsoft.{call}")));
        assert_same(nodes, [("x", noise(&[4, 4], 1)), ("w", noise(&[4, 4], 2)), ("b", noise(&[4], 3))]);
    }
}

#[test]
fn operators_on_channels_last_images() {
    let microsoft = |call| node(&format!("y = com.microsoft.{call}"));
    let cases = [
        (microsoft("NhwcConv x w_last b"), vec![node("z = Conv image w b")]),
        (
            microsoft("NhwcFusedConv x w b").with("activation", "Tanh"),
            vec![node("sums = com.microsoft.FusedConv image w b"), node("z = Tanh sums")],
        ),
        (
            microsoft("NhwcMaxPool x").with("kernel_shape", [2, 1]),
            vec![node("z = MaxPool image").with("kernel_shape", [2, 1])],
        ),
        (
            microsoft("GroupNorm x b b").with("groups", 2).with("activation", 1),
            vec![
                node("normal = GroupNormalization image b b").with("num_groups", 2),
                node("z = Swish normal"),
            ],
        ),
        (
            microsoft("SkipGroupNorm x b b x").with("groups", 2).with("activation", 0),
            vec![node("sum = Add image image"), node("z = GroupNormalization sum b b").with("num_groups", 2)],
        ),
    ];
    for (channels_last, mut nodes) in cases {
        let turn = |text| node(text).with("perm", [0, 2, 3, 1]);
        let turns = ["x = Transpose image", "w_last = Transpose w", "expected = Transpose z"].map(turn);
        nodes.extend(turns.into_iter().chain([channels_last]));
        let image = noise(&[1, 4, 3, 2], 1);
        let w = noise(&[4, 4, 2, 1], 2);
        assert_same(nodes, [("image", image), ("w", w), ("b", noise(&[4], 3))]);
    }
}

#[test]
fn a_quantized_convolution_of_a_channels_last_image() {
    let nodes = [
        node("x = Transpose image").with("perm", [0, 2, 3, 1]),
        node("y = com.microsoft.QLinearConv x scale zero w scale zero y_scale zero").with("channels_last", 1),
        node("standard = QLinearConv image scale zero w scale zero y_scale zero"),
        node("expected = Transpose standard").with("perm", [0, 2, 3, 1]),
    ];
    let inputs = [
        ("image", bytes(&[1, 2, 3, 4], 1)),
        ("w", bytes(&[3, 2, 2, 1], 2)),
        ("scale", Tensor::scalar(0.1f32)),
        ("y_scale", Tensor::scalar(3f32)),
        ("zero", Tensor::scalar(128u8)),
    ];
    assert_same(nodes, inputs);
}

#[test]
fn a_causal_convolution_in_both_layouts() {
    let filter = floats(&[1, 1, 2], &[10.0, 1.0]);
    let state = floats(&[1, 1, 1], &[1.0]);
    for (channels_last, dims) in [(0, [1, 1, 2]), (1, [1, 2, 1])] {
        let conv = node("y next = com.microsoft.CausalConvWithState x w _ state").with("ndim", 1);
        let model =
            one_node_model(21, conv.with("channels_last", channels_last), [filter.clone(), state.clone()]);
        let outputs = model.run(&[floats(&dims, &[2.0, 3.0])]);
        assert_eq!(outputs, [floats(&dims, &[12.0, 23.0]), floats(&[1, 1, 1], &[3.0])]);
    }
}

#[test]
fn distances_fall_into_the_buckets_of_t5() {
    // The first head's bias is one more than the bucket, and the second head's is nine more.
    let first_row_and_column = |bidirectional| {
        let bias = node("y = com.microsoft.RelativePositionBias table queries keys").with("max_distance", 8);
        let inputs = [counting(&[8, 2]), Tensor::scalar(9i64), Tensor::scalar(9i64)];
        let y = run_node(21, bias.with("is_bidirectional", bidirectional), inputs).view().to_f64s();
        assert_eq!((y.len(), y[81]), (2 * 81, 9.0));
        (y[..9].to_vec(), Vec::from_iter(y[..81].iter().copied().step_by(9)))
    };
    let (later, earlier) = first_row_and_column(1);
    assert_eq!(later, [1.0, 6.0, 7.0, 7.0, 8.0, 8.0, 8.0, 8.0, 8.0]);
    assert_eq!(earlier, [1.0, 2.0, 3.0, 3.0, 4.0, 4.0, 4.0, 4.0, 4.0]);
    let (later, earlier) = first_row_and_column(0);
    assert_eq!(later, [1.0; 9]);
    assert_eq!(earlier, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 8.0]);
}
