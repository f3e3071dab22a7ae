//! Which neighbour is nearest where rounding decides it. The answers are ONNX Runtime's.

use super::harness::*;
use crate::proto;

/// A `Resize` that picks the nearest neighbour.
fn nearest(inputs: &str, coordinates: &str, rounding: &str) -> proto::Node {
    node(&format!("y = Resize {inputs}"))
        .with("coordinate_transformation_mode", coordinates)
        .with("nearest_mode", rounding)
}

#[test]
fn positions_are_computed_in_single_precision() {
    // The input counts from 1 to its size.
    let cases: [(&str, &str, usize, f32, &[f32]); 11] = [
        ("asymmetric", "floor", 12, 1.0 / 3.0, &[1.0, 4.0, 7.0, 10.0]),
        ("asymmetric", "floor", 5, 2.0 / 3.0, &[1.0, 2.0, 4.0]),
        ("asymmetric", "ceil", 7, 1.4, &[1.0, 2.0, 3.0, 4.0, 4.0, 5.0, 6.0, 6.0, 7.0]),
        ("asymmetric", "round_prefer_ceil", 3, 2.0 / 3.0, &[1.0, 3.0]),
        ("half_pixel", "floor", 4, 0.6, &[1.0, 3.0]),
        ("half_pixel", "ceil", 4, 1.4, &[1.0, 2.0, 3.0, 3.0, 4.0]),
        ("half_pixel_symmetric", "floor", 5, 0.6, &[1.0, 2.0, 4.0]),
        ("half_pixel_symmetric", "round_prefer_floor", 5, 2.0 / 3.0, &[1.0, 3.0, 4.0]),
        ("half_pixel_symmetric", "round_prefer_ceil", 5, 2.0 / 3.0, &[2.0, 3.0, 5.0]),
        ("tf_half_pixel_for_nn", "round_prefer_floor", 4, 1.4, &[1.0, 2.0, 3.0, 3.0, 4.0]),
        ("tf_half_pixel_for_nn", "round_prefer_ceil", 4, 0.6, &[2.0, 4.0]),
    ];
    for (coordinates, rounding, size, scale, expected) in cases {
        let resize = nearest("x _ scales", coordinates, rounding);
        let y = run_node(19, resize, [counting(&[size]), floats(&[1], &[scale])]);
        assert_eq!(y.values::<f32>().unwrap(), expected, "{coordinates}, {rounding}, by {scale}");
    }
}

#[test]
fn sizes_become_a_scale_that_divides() {
    // LiteRT, which multiplies by the inverse ratio, picks 13 here.
    let y = run_node(19, nearest("x _ _ sizes", "asymmetric", "floor"), [counting(&[26]), ints(&[22])]);
    assert_eq!(y.values::<f32>().unwrap()[11], 14.0);
}

#[test]
fn early_opsets_round_in_the_same_precision() {
    let y = run_node(9, node("y = Upsample x scales"), [counting(&[6]), floats(&[1], &[1.2])]);
    assert_eq!(y, floats(&[7], &[1.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    let y = run_node(10, node("y = Resize x scales"), [counting(&[12]), floats(&[1], &[0.6])]);
    assert_eq!(y, floats(&[7], &[1.0, 3.0, 5.0, 6.0, 8.0, 10.0, 11.0]));
}

#[test]
fn a_position_very_close_to_halfway_is_a_tie() {
    let second = |position: f32| {
        let resize = nearest("x _ scales", "asymmetric", "round_prefer_floor");
        run_node(19, resize, [counting(&[3]), floats(&[1], &[position.recip()])]).values::<f32>().unwrap()[1]
    };
    assert_eq!([second(0.500_000_5), second(0.500_002)], [1.0, 2.0]);
}

#[test]
fn scales_move_nothing_unless_a_size_changes() {
    let resize = |scales| {
        run_node(19, nearest("x _ scales", "half_pixel", "floor"), [counting(&[1, 5]), floats(&[2], scales)])
    };
    assert_eq!(resize(&[1.0, 1.15]), counting(&[1, 5]));
    assert_eq!(resize(&[2.0, 1.15]).values::<f32>().unwrap()[..5], [1.0, 1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn a_grid_is_rounded_before_its_nearest_pixel_is_picked() {
    // Adding 1 loses the first coordinate, which leaves a tie between the two pixels.
    let x = counting(&[1, 1, 1, 2]);
    let grid = floats(&[1, 1, 2, 2], &[5e-8, 0.0, 2e-7, 0.0]);
    let y = run_node(20, node("y = GridSample x grid").with("mode", "nearest"), [x, grid]);
    assert_eq!(y, floats(&[1, 1, 1, 2], &[1.0, 2.0]));
}

/// Resizes a row of integers linearly.
fn blended<T: inferrite_core::Element>(row: &[T], len: i64, antialias: i64) -> Vec<T> {
    let resize = node("y = Resize x _ _ sizes").with("mode", "linear").with("antialias", antialias);
    run_node(19, resize, [tensor(&[1, row.len()], row), ints(&[1, len])]).values().unwrap().to_vec()
}

#[test]
fn integers_are_truncated_unless_the_resize_antialiases() {
    assert_eq!(blended(&[0u8, 7], 4, 0), [0, 1, 5, 7]);
    assert_eq!(blended(&[0i32, -7], 4, 0), [0, -1, -5, -7]);
    assert_eq!(blended(&[600_000i32, 600_001], 4, 0), [600_000, 600_000, 600_000, 600_001]);
    assert_eq!(blended(&[0u8, 7], 4, 1), [0, 2, 5, 7]);
}

#[test]
fn equal_integers_keep_their_value() {
    assert_eq!(blended(&[255u8; 7], 45, 0), [255; 45]);
    assert_eq!(blended(&[-4001i32; 7], 45, 0), [-4001; 45]);
}

#[test]
fn outputs_outside_a_crop_are_exactly_the_fill_value() {
    let resize = node("y = Resize x roi _ sizes")
        .with("mode", "cubic")
        .with("coordinate_transformation_mode", "tf_crop_and_resize")
        .with("extrapolation_value", f32::INFINITY);
    let inputs = [floats(&[5, 5], &[1.0; 25]), floats(&[4], &[-0.3, -0.3, 1.3, 1.3]), ints(&[7, 7])];
    let y = run_node(19, resize, inputs);
    assert_eq!(y.values::<f32>().unwrap().iter().filter(|&&y| y == f32::INFINITY).count(), 40);
}
