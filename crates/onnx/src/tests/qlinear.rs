//! ONNX Runtime's operators on quantized tensors, and scales of zero or below.

use inferrite_core::Tensor;

use super::harness::*;
use crate::proto;

fn scale(value: f32) -> Tensor {
    Tensor::scalar(value)
}

/// A `QGemm` whose sums, before the bias, are `[[7, 1], [-4, 8]]`. A's scale is 0.5.
fn qgemm(node: proto::Node, b_scales: [f32; 2], more: &[Tensor]) -> Tensor {
    let a = tensor(&[2, 2], &[13u8, 11, 10, 6]);
    let b = tensor(&[2, 2], &[3i8, 0, 2, -3]);
    let b_zeros = tensor(&[2], &[1i8, -1]);
    let stored = [scale(0.5), Tensor::scalar(10u8), b, floats(&[2], &b_scales), b_zeros];
    one_node_model(21, node, stored.into_iter().chain(more.iter().cloned())).run(&[a]).remove(0)
}

#[test]
fn qgemm_scales_its_sums_and_any_bias_by_alpha() {
    let to_floats = || node("y = com.microsoft.QGemm a as az b bs bz c").with("alpha", 0.5);
    let to_bytes = || node("y = com.microsoft.QGemm a as az b bs bz c ys yz").with("alpha", 0.5);
    let cases = [
        (Tensor::scalar(1i32), [8.0, 4.0, -3.0, 18.0]),
        (tensor(&[2], &[1i32, -1]), [8.0, 0.0, -3.0, 14.0]),
        (tensor(&[2, 1], &[1i32, -1]), [8.0, 4.0, -5.0, 14.0]),
        (tensor(&[2, 2], &[0i32, 1, 2, 3]), [7.0, 4.0, -2.0, 22.0]),
    ];
    for (bias, expected) in cases {
        let more = [bias, scale(0.5), Tensor::scalar(100u8)];
        assert_eq!(qgemm(to_floats(), [4.0, 8.0], &more[..1]), floats(&[2, 2], &expected));
        let bytes = expected.map(|real: f32| (2.0 * real + 100.0) as u8);
        assert_eq!(qgemm(to_bytes(), [4.0, 8.0], &more), tensor(&[2, 2], &bytes));
    }
}

#[test]
fn qgemm_transposes_and_takes_factors_of_any_sign() {
    let transposed = node("y = com.microsoft.QGemm a as az b bs bz").with("transA", 1).with("transB", 1);
    assert_eq!(qgemm(transposed, [2.0, 2.0], &[]), floats(&[2, 2], &[6.0, 9.0, 6.0, 11.0]));
    let more = [tensor(&[2], &[1i32, -1]), scale(1.0), Tensor::scalar(100u8)];
    for (alpha, expected) in [(1.0, [92u8, 100, 103, 100]), (-1.0, [108, 100, 97, 100]), (0.0, [100; 4])] {
        let node = node("y = com.microsoft.QGemm a as az b bs bz c ys yz").with("alpha", alpha);
        assert_eq!(qgemm(node, [-2.0, 0.0], &more), tensor(&[2, 2], &expected), "alpha {alpha}");
    }
}

#[test]
fn qlinear_where_requantizes_both_sides() {
    let condition = Tensor::from_bools(&[2, 1], &[true, false]).unwrap();
    let if_true = [tensor(&[2], &[5i8, 127]), scale(1.0), Tensor::scalar(1i8)];
    let if_false = [Tensor::scalar(-9i8), scale(0.25), Tensor::scalar(3i8)];
    let stored = [&if_true[..], &if_false, &[scale(0.5), Tensor::scalar(-2i8)]].concat();
    let model = one_node_model(21, node("y = com.microsoft.QLinearWhere c a as az b bs bz ys yz"), stored);
    assert_eq!(model.run(&[condition])[0], tensor(&[2, 2], &[6i8, 127, -8, -8]));
}

#[test]
fn dequantizing_multiplies_by_scales_of_any_sign() {
    let x = tensor(&[2, 3], &[0u8, 0, 0, 255, 255, 255]);
    let scales = floats(&[3], &[0.5, 0.0, -0.25]);
    let y = run_node(21, node("y = DequantizeLinear x s z"), [x, scales, tensor(&[3], &[1u8, 2, 3])]);
    assert_eq!(y, floats(&[2, 3], &[-0.5, 0.0, 0.75, 127.0, 0.0, -63.0]));
}

#[test]
fn quantizing_divides_by_scales_of_any_sign() {
    for (divisor, expected) in [(-0.5, [9i8, 3, -3]), (0.0, [-128, -128, 127])] {
        let inputs = [floats(&[3], &[-3.0, 0.0, 3.0]), scale(divisor), Tensor::scalar(3i8)];
        assert_eq!(run_node(21, node("y = QuantizeLinear x s z"), inputs), tensor(&[3], &expected));
    }
}

#[test]
fn a_convolution_and_its_bias_follow_the_signs_of_the_scales() {
    for (x_scale, y_scale, expected) in
        [(0.5, 2.0, [11i8, 3, -22]), (-0.5, 2.0, [-5, 3, 28]), (0.5, -2.0, [-5, 3, 28])]
    {
        let inputs = [
            tensor(&[1, 1, 1], &[21i8]),
            scale(x_scale),
            Tensor::scalar(1i8),
            tensor(&[3, 1, 1], &[4i8, 8, 8]),
            floats(&[3], &[0.25, 0.0, -0.5]),
            tensor(&[3], &[0i8; 3]),
            scale(y_scale),
            Tensor::scalar(3i8),
            tensor(&[3], &[48i32, 40, 40]),
        ];
        let y = run_node(21, node("y = QLinearConv x xs xz w ws wz ys yz bias"), inputs);
        assert_eq!(y, tensor(&[1, 3, 1], &expected), "from scale {x_scale} to {y_scale}");
    }
}
