//! Scales, zero points and integer products.

use inferrite_core::{ErrorKind, Tensor};

use super::harness::*;
use crate::proto;

#[test]
fn stored_and_computed_scales_quantize_alike() {
    let inputs =
        [floats(&[2, 2], &[0.25, 3.0, 0.75, -1000.0]), floats(&[2], &[0.5, 2.0]), tensor(&[2], &[3i8, -1])];
    let nodes = [node("q = QuantizeLinear x s z").with("axis", -1), node("y = DequantizeLinear q s z")];
    let expected = [tensor(&[2, 2], &[3i8, 1, 5, -128]), floats(&[2, 2], &[0.0, 4.0, 1.0, -254.0])];
    assert_eq!(graph("x s z", nodes.clone(), "q y").into_model(21).run(&inputs), expected);
    let stored = graph("x", nodes, "q y").store("s", inputs[1].clone()).store("z", inputs[2].clone());
    assert_eq!(stored.into_model(21).run(&inputs[..1]), expected);
}

#[test]
fn bad_scales_are_refused_at_load_by_the_name_of_their_tensor() {
    let cases = [
        (&[1.0, f32::NAN][..], "scale NaN"),
        (&[f32::INFINITY], "scale inf"),
        (&[1.0; 3], "3 scales do not match axis 1"),
    ];
    for (scales, reason) in cases {
        let graph = graph("", [node("y = DequantizeLinear weights s")], "y");
        let graph =
            graph.store("weights", tensor(&[3, 2], &[0i8; 6])).store("s", floats(&[scales.len()], scales));
        let reason = format!("tensor \"weights\": bad quantization: {reason}");
        assert_fails(graph.into_model(21).parse(), ErrorKind::Model, &reason);
    }
    let model = one_node_model(21, node("q = QuantizeLinear x s"), [Tensor::scalar(f32::NAN)]);
    assert_fails(model.parse(), ErrorKind::Model, "tensor \"q\": bad quantization");
}

#[test]
fn zero_points_of_a_run_are_corrected_exactly() {
    // Less their zero points, the input is (-200, 55) and the weights are (100, -100).
    let conv = node("y = ConvInteger x w zx zw").with("pads", [1, 0]);
    let cases = [
        (node("y = MatMulInteger x w zx zw"), [&[1, 2][..], &[2, 1]], tensor(&[1, 1], &[-25_500i32])),
        (conv, [&[1, 1, 2], &[1, 1, 2]], tensor(&[1, 1, 2], &[20_000i32, -25_500])),
    ];
    for (node, [x_dims, w_dims], expected) in cases {
        let operands = [
            tensor(x_dims, &[0u8, 255]),
            Tensor::scalar(200u8),
            Tensor::scalar(27i8),
            tensor(w_dims, &[127i8, -73]),
        ];
        // The run gives this many of the operands, and the model stores the rest.
        for given in 1..=3 {
            let names = ["x", "zx", "zw", "w"];
            let mut graph = graph(&names[..given].join(" "), [node.clone()], "y");
            for (name, operand) in names.iter().zip(&operands).skip(given) {
                graph = graph.store(name, operand.clone());
            }
            assert_eq!(graph.into_model(21).run(&operands[..given])[0], expected, "with {given} inputs");
        }
    }
}

/// A product as ONNX Runtime's dynamic quantization writes it.
pub fn dynamic_product(outputs: &str) -> proto::Graph {
    let nodes = [
        node("q scale zero = DynamicQuantizeLinear x"),
        node("sums = MatMulInteger q w zero w_zero"),
        node("real = Cast sums").with("to", 1),
        node("scales = Mul scale w_scale"),
        node("y = Mul real scales"),
    ];
    graph("x", nodes, outputs)
        .store("w", tensor(&[3, 2], &[100i8, -128, 7, 0, -50, 127]))
        .store("w_zero", tensor(&[2], &[0i8, 3]))
        .store("w_scale", floats(&[2], &[0.01, 0.02]))
}

#[test]
fn a_dynamically_quantized_product_is_one_layer_with_the_same_result() {
    let fused = dynamic_product("y").into_model(13);
    assert_eq!(fused.parse().unwrap().nodes().len(), 1);
    // An `Identity` in its middle keeps the pattern from being recognised.
    let mut spelled_out = dynamic_product("y");
    spelled_out.node[4].input[0] = "hidden".into();
    spelled_out.node.push(node("hidden = Identity real"));
    let x = [noise(&[2, 4, 3], 1)];
    let spelled_out = spelled_out.into_model(13);
    assert_eq!(spelled_out.parse().unwrap().nodes().len(), 5);
    assert_eq!(fused.run(&x), spelled_out.run(&x));
    assert_eq!(dynamic_product("y sums").into_model(13).run(&x)[0], fused.run(&x)[0]);
}

#[test]
fn a_quantized_convolution_has_a_scale_for_each_output() {
    let half = || Tensor::scalar(0.5f32);
    let zero = || Tensor::scalar(10u8);
    let x = tensor(&[1, 2, 1], &[14u8, 8]);
    let w = tensor(&[2, 2, 1], &[1i8, 1, 3, -1]);
    let inputs = [
        x,
        half(),
        zero(),
        w,
        floats(&[2], &[1.0, 4.0]),
        tensor(&[2], &[0i8; 2]),
        half(),
        zero(),
        tensor(&[2], &[5i32, -2]),
    ];
    let y = run_node(21, node("y = QLinearConv x xs xz w ws wz ys yz bias"), inputs);
    assert_eq!(y, tensor(&[1, 2, 1], &[17u8, 58]));
}

#[test]
fn a_run_may_give_a_zero_point_for_each_output() {
    // Less their zero points, the input is (-200, 55), and the weights are (100, -100) and (3, 4).
    let product = |text: &str, x_dims: &[usize], weights: Tensor| {
        let inputs = [tensor(x_dims, &[0u8, 255]), weights, Tensor::scalar(200u8), tensor(&[2], &[27i8, -2])];
        let sums = graph("x w zx zw", [node(text)], "y").into_model(21).run(&inputs).remove(0);
        sums.values::<i32>().unwrap().to_vec()
    };
    let matrix = tensor(&[2, 2], &[127i8, 1, -73, 2]);
    assert_eq!(product("y = MatMulInteger x w zx zw", &[1, 2], matrix), [-25_500, -380]);
    let filters = tensor(&[2, 1, 2], &[127i8, -73, 1, 2]);
    assert_eq!(product("y = ConvInteger x w zx zw", &[1, 1, 2], filters), [-25_500, -380]);
}

#[test]
fn computed_scales_for_blocks_reach_a_short_last_block() {
    let x = floats(&[2, 3], &[1.0, -300.0, 6.0, f32::NAN, 2.5, 1000.0]);
    let inputs = [x, floats(&[2, 2], &[0.5, 2.0, 1.0, 4.0]), tensor(&[2, 2], &[1i8, -1, 0, 3])];
    let nodes = ["q = QuantizeLinear x s z", "y = DequantizeLinear q s z"];
    let nodes = nodes.map(|text| node(text).with("block_size", 2));
    let expected = [
        tensor(&[2, 3], &[3i8, -128, 2, -128, 2, 127]),
        floats(&[2, 3], &[1.0, -64.5, 6.0, -128.0, 2.0, 496.0]),
    ];
    assert_eq!(graph("x s z", nodes, "q y").into_model(21).run(&inputs), expected);
}
