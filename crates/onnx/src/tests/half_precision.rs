//! An operator on `f16` or `bf16` gives its `f32` result, rounded once.

use std::sync::Arc;

use inferrite_core::{DataType, Layer, StaticGraph, Tensor, TensorInfo};
use inferrite_reference::Reference;

use super::harness::*;
use crate::proto;

/// The same numbers in another type.
fn converted(tensor: &Tensor, dtype: DataType) -> Tensor {
    let values = tensor.view().to_f64s();
    Tensor::from_fn(TensorInfo::plain(dtype, *tensor.info().shape()), |index| values[index]).unwrap()
}

/// Noise within `spread` of `centre`.
fn around(centre: f64, spread: f64, dims: &[usize], seed: usize) -> Tensor {
    let values = noise(dims, seed).view().to_f64s();
    let info = TensorInfo::new(DataType::F32, dims).unwrap();
    Tensor::from_fn(info, |index| centre + spread * values[index]).unwrap()
}

/// Runs a node on its `f32` inputs in each 16-bit type, both when they are stored and when a run gives them.
#[track_caller]
fn assert_rounds_once(node: proto::Node, inputs: &[Tensor]) {
    let given = graph(&node.input.join(" "), [node.clone()], &node.output.join(" ")).into_model(29);
    for dtype in [DataType::F16, DataType::BF16] {
        let retyped = |tensors: &[Tensor], from, to| -> Vec<Tensor> {
            let retype = |x: &Tensor| if x.info().dtype() == from { converted(x, to) } else { x.clone() };
            tensors.iter().map(retype).collect()
        };
        let narrow = retyped(inputs, DataType::F32, dtype);
        let wide = given.run(&retyped(&narrow, dtype, DataType::F32));
        let expected = retyped(&wide, DataType::F32, dtype);
        let finite = expected[0].view().to_f64s().into_iter().all(f64::is_finite);
        assert!(finite, "the case of {} must have a result that {dtype} holds", node.op_type);

        let stored = one_node_model(29, node.clone(), narrow[1..].to_vec());
        for found in [given.run(&narrow), stored.run(&narrow[..1])] {
            for (found, expected) in found.iter().zip(&expected) {
                assert_eq!(found.info(), expected.info(), "{}", node.op_type);
                assert_eq!(found.view().to_f64s(), expected.view().to_f64s(), "{} in {dtype}", node.op_type);
            }
        }
    }
}

#[test]
fn sums_and_products_may_overflow_on_the_way() {
    let large = |seed| around(50_000.0, 9000.0, &[8], seed);
    assert_rounds_once(node("y = Mean a b c"), &[large(1), large(2), large(3)]);
    assert_rounds_once(node("y = Sum a b c"), &[large(1), large(2), around(-60_000.0, 99.0, &[8], 3)]);
    let terms = [large(1), large(2), around(-60_000.0, 99.0, &[8], 3)];
    assert_rounds_once(node("y = com.microsoft.BiasAdd a b c"), &terms);

    let a = around(40.0, 5.0, &[3, 64], 1);
    let b = around(40.0, 5.0, &[64, 2], 2);
    let pair = [a.clone(), b.clone()];
    assert_rounds_once(node("y = Gemm a b").with("alpha", 0.1), &pair);
    assert_rounds_once(node("y = com.microsoft.FusedMatMul a b").with("alpha", 1e-9), &pair);
    let gemm = node("y = com.microsoft.FusedGemm a b").with("activation", "HardSigmoid");
    assert_rounds_once(gemm.with("activation_alpha", 1e-6), &pair);
    for dims in [&[2][..], &[3, 1]] {
        let c = around(-50_000.0, 99.0, dims, 3);
        assert_rounds_once(node("y = Gemm a b c").with("beta", 1.9), &[a.clone(), b.clone(), c]);
    }
    let small = around(0.0, 0.01, &[2, 4], 3);
    assert_rounds_once(node("y = Einsum a b c").with("equation", "ij,jk,kl->il"), &[a, b, small.clone()]);
    let rows = around(40_000.0, 99.0, &[3, 2], 1);
    assert_rounds_once(node("y = Einsum a b").with("equation", "ij,jk->k"), &[rows, small]);

    let image = around(200.0, 9.0, &[1, 2, 2, 2], 1);
    let filter = around(200.0, 9.0, &[1, 2, 1, 1], 2);
    let residual = around(-50_000.0, 99.0, &[1, 1, 2, 2], 3);
    let conv = node("y = com.microsoft.FusedConv x w _ z").with("activation", "Relu");
    assert_rounds_once(conv, &[image, filter, residual]);

    let bytes = |dims: &[usize], seed| converted(&around(200.0, 50.0, dims, seed), DataType::U8);
    let inputs = [bytes(&[2, 8], 1), bytes(&[8, 3], 2), Tensor::scalar(1e-4f32), around(2e-4, 1e-4, &[3], 3)];
    assert_rounds_once(node("y = com.microsoft.MatMulIntegerToFloat a b s t"), &inputs);

    // Three windows overlap in the middle pixel.
    let columns = floats(&[1, 3, 3], &[1.0, 2.0, 60_000.0, 3.0, 60_000.0, 4.0, -60_001.0, 5.0, 6.0]);
    assert_rounds_once(node("y = Col2Im x image block"), &[columns, ints(&[5]), ints(&[3])]);
}

#[test]
fn normalisations_keep_their_precision() {
    let vector = |seed| around(1.0, 0.5, &[4], seed);
    let large = |seed| around(40_000.0, 20_000.0, &[2, 4, 4], seed);
    for name in ["LayerNormalization", "RMSNormalization"] {
        assert_rounds_once(node(&format!("y = {name} x s")).with("epsilon", 1e-12), &[large(1), vector(2)]);
    }
    assert_rounds_once(node("y = InstanceNormalization x s b"), &[large(1), vector(2), vector(3)]);
    let groups = node("y = GroupNormalization x s b").with("num_groups", 2);
    assert_rounds_once(groups, &[large(1), vector(2), vector(3)]);
    assert_rounds_once(node("y = LRN x").with("size", 3), &[large(1)]);
    assert_rounds_once(node("y = LpNormalization x"), &[large(1)]);
    assert_rounds_once(node("y = MeanVarianceNormalization x").with("axes", [0, 2]), &[large(1)]);

    let skip = [large(1), large(2), vector(3), vector(4)];
    assert_rounds_once(node("y = com.microsoft.SkipLayerNormalization x skip s b"), &skip);
    assert_rounds_once(node("y = com.microsoft.SkipSimplifiedLayerNormalization x skip s b"), &skip);
    let tokens = tensor(&[1, 2], &[2i32, 0]);
    let table = |seed| around(40_000.0, 20_000.0, &[3, 4], seed);
    let embed = node("y = com.microsoft.EmbedLayerNormalization ids _ words places _ s b");
    assert_rounds_once(embed, &[tokens, table(1), table(2), vector(3), vector(4)]);
}

#[test]
fn a_batch_norm_with_a_mean_far_above_its_deviation() {
    for dtype in [DataType::F16, DataType::BF16] {
        let one = |value| converted(&floats(&[1], &[value]), dtype);
        let x = converted(&floats(&[2, 1], &[49_152.0, 49_408.0]), dtype);
        let norm = node("y = BatchNormalization x s b mean variance").with("epsilon", 0.0);
        let y = run_node(21, norm, [x, one(3.0), one(0.125), one(49_152.0), one(0.003_906_25)]);
        assert_eq!(y, converted(&floats(&[2, 1], &[0.125, 12_288.125]), dtype));
    }
}

#[test]
fn an_input_may_lie_beyond_the_range_of_its_scale() {
    for (input, magnitude, result) in
        [(DataType::F32, 1e6, DataType::F16), (DataType::F64, 1e60, DataType::F32)]
    {
        let x = converted(&tensor(&[2], &[magnitude, -magnitude]), input);
        let scale = converted(&floats(&[2], &[2.0, 3.0]), result);
        let y = run_node(23, node("y = RMSNormalization x s"), [x, scale]);
        assert_eq!(y, converted(&floats(&[2], &[2.0, -3.0]), result));
    }
}

#[test]
fn quantizing_rounds_its_input_only_to_a_stated_precision() {
    const FLOAT16: i64 = 10;

    let inputs =
        [floats(&[1], &[2049.0]), converted(&Tensor::scalar(1f32), DataType::F16), Tensor::scalar(0i16)];
    let quantize = node("y = QuantizeLinear x scale zero");
    assert_eq!(run_node(23, quantize.clone(), inputs.clone()), tensor(&[1], &[2049i16]));
    assert_eq!(run_node(23, quantize.with("precision", FLOAT16), inputs), tensor(&[1], &[2048i16]));
}

#[test]
fn functions_and_reductions_round_once() {
    let x = around(0.0, 4.0, &[1, 8, 8], 1);
    let functions =
        "Celu Expm1 Mish Selu Shrink Softsign com.microsoft.QuickGelu LogCumSumExp ReduceLogSumExp";
    for name in functions.split(' ') {
        assert_rounds_once(node(&format!("y = {name} x")), std::slice::from_ref(&x));
    }
    assert_rounds_once(node("y = Swish x").with("alpha", 1.3), std::slice::from_ref(&x));
    for name in
        ["GeGLU", "SwiGLU", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", "com.microsoft.BiasSplitGelu"]
    {
        assert_rounds_once(node(&format!("y = {name} x other")), &[x.clone(), around(0.0, 4.0, &[8], 2)]);
    }
    // The nearest `f16` and `bf16` to this threshold lie above it.
    assert_rounds_once(node("y = ThresholdedRelu x").with("alpha", 0.3), &[floats(&[1], &[0.3])]);

    let large = [around(9000.0, 999.0, &[1, 2, 8], 1)];
    for name in ["ReduceL2", "ReduceLogSum", "ReduceMean", "GlobalLpPool", "GlobalAveragePool"] {
        assert_rounds_once(node(&format!("y = {name} x")), &large);
    }
    assert_rounds_once(node("y = LpPool x").with("kernel_shape", [3]), &large);
}

#[test]
fn recurrences_keep_their_state_in_f32() {
    for (name, gates) in [("RNN", 1), ("GRU", 3), ("LSTM", 4)] {
        let weights = |seed| noise(&[1, 2 * gates, 2], seed);
        let inputs = [noise(&[9, 1, 2], 1), weights(2), weights(3), noise(&[1, 4 * gates], 4)];
        assert_rounds_once(node(&format!("y last = {name} x w r b")), &inputs);
    }
}

#[test]
fn sampling_and_spectra_round_once() {
    let theta = noise(&[1, 2, 3], 1);
    assert_rounds_once(node("y = AffineGrid theta size"), &[theta, ints(&[1, 1, 3, 7])]);
    let deform = [noise(&[1, 1, 3, 90], 1), noise(&[1, 1, 2, 2], 2), noise(&[1, 8, 2, 89], 3)];
    assert_rounds_once(node("y = DeformConv x w offsets"), &deform);
    let signal = [noise(&[1, 12, 1], 1), Tensor::scalar(4i64), noise(&[5], 2)];
    assert_rounds_once(node("y = STFT x step window"), &signal);
    let conv = node("y = CausalConvWithState x w").with("activation", "silu");
    assert_rounds_once(conv, &[noise(&[1, 2, 9], 1), noise(&[2, 1, 3], 2)]);
}

#[test]
fn attention_rounds_once() {
    let x = |seed| noise(&[1, 4, 8], seed);
    let rotate = node("y = RotaryEmbedding x cos sin").with("num_heads", 2);
    assert_rounds_once(rotate, &[x(1), noise(&[1, 4, 2], 2), noise(&[1, 4, 2], 3)]);

    // The first query sees nothing but padding, whose penalty no 16-bit type holds.
    let padded = node("y = com.microsoft.MultiHeadAttention q k v b mask").with("num_heads", 2);
    let padded = padded.with("unidirectional", 1).with("mask_filter_value", f32::MIN);
    assert_rounds_once(padded, &[x(1), x(2), x(3), noise(&[24], 4), tensor(&[1, 4], &[0i32, 1, 1, 1])]);
    // Nor does `f16` hold the sum of these two masks.
    let masked = node("y = com.microsoft.MultiHeadAttention q k v _ mask bias").with("num_heads", 2);
    let bias = around(-60_000.0, 0.0, &[1, 1, 4, 4], 4);
    assert_rounds_once(masked, &[x(1), x(2), x(3), tensor(&[1], &[0i32]), bias]);

    let mut weights = noise(&[8, 24], 2).view().to_f64s();
    weights.iter_mut().step_by(24).for_each(|first_query_feature| *first_query_feature = 60_000.0);
    let weights = converted(&tensor(&[8, 24], &weights), DataType::F32);
    let projected = node("y = com.microsoft.Attention x w").with("num_heads", 2).with("scale", 1e-5);
    assert_rounds_once(projected, &[around(1.0, 0.5, &[1, 4, 8], 1), weights]);
    let capped =
        node("y = Attention q k v").with("q_num_heads", 2).with("kv_num_heads", 2).with("softcap", 2.0);
    assert_rounds_once(capped, &[around(0.0, 999.0, &[1, 4, 8], 1), around(0.0, 999.0, &[1, 4, 8], 2), x(3)]);
}

/// The shapes of the tensors that are cast to `f32` when a node is lowered for `f16` inputs.
fn widened_shapes(node: proto::Node, inputs: &[Tensor]) -> Vec<Vec<usize>> {
    let model = graph(&node.input.join(" "), [node.clone()], &node.output.join(" ")).into_model(24);
    let imported = model.parse().unwrap().nodes()[0].clone();
    let mut lowered = StaticGraph::new(Arc::new(Reference));
    let mut infos = inputs.iter().map(|x| match x.info().dtype() {
        DataType::F32 => TensorInfo::plain(DataType::F16, *x.info().shape()),
        _ => x.info().clone(),
    });
    let operands = imported.inputs.iter().map(|input| input.map(|_| lowered.input(infos.next().unwrap())));
    let operands = operands.collect();
    lowered.node(imported.layer, operands, &[]).unwrap();
    let casts = lowered.nodes.iter().filter(|node| matches!(node.layer, Layer::Cast(DataType::F32)));
    casts.map(|cast| lowered.info(cast.outputs[0]).shape().to_vec()).collect()
}

#[test]
fn one_computing_layer_gains_no_casts() {
    let matrix = counting(&[2, 2]);
    let image = counting(&[1, 2, 2, 2]);
    let cases = [
        (node("y = Gemm a b c"), vec![matrix.clone(), matrix.clone(), counting(&[2])]),
        (node("y = Einsum a b").with("equation", "ij,kj->ki"), vec![matrix.clone(); 2]),
        (node("y = Sum a b"), vec![matrix.clone(); 2]),
        (node("y = Max a b c"), vec![matrix.clone(); 3]),
        (node("y = ReduceL1 x"), vec![matrix.clone()]),
        (node("y = Trilu x"), vec![matrix]),
        (node("y = com.microsoft.FusedConv x w").with("activation", "Relu"), vec![image.clone(); 2]),
        (node("y = Attention q k v").with("is_causal", 1), vec![image; 3]),
    ];
    for (node, inputs) in cases {
        let name = node.op_type.clone();
        assert!(widened_shapes(node, &inputs).is_empty(), "{name}");
    }
}

#[test]
fn only_the_rows_that_an_embedding_looks_up_are_widened() {
    let embed = node("y = com.microsoft.EmbedLayerNormalization ids _ words places _ s");
    let inputs = [tensor(&[1, 2], &[2i32, 0]), counting(&[50, 4]), counting(&[50, 4]), counting(&[4])];
    let mut shapes = widened_shapes(embed, &inputs);
    shapes.sort();
    assert_eq!(shapes, [vec![1, 2, 4], vec![2, 4], vec![4]]);
}
