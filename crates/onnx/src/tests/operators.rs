//! Worked examples: the cases that engines get wrong, and the meanings of older opsets.

use inferrite_core::{DataType, Tensor, TensorInfo};

use super::harness::*;

#[test]
fn reductions_resolve_their_axes() {
    let mean = run_node(18, node("y = ReduceMean x axes"), [counting(&[1, 2, 2, 3]), ints(&[-2, -3])]);
    assert_eq!(mean, floats(&[1, 1, 1, 3], &[5.5, 6.5, 7.5]));
    let dropped = || node("y = ReduceSum x axes").with("keepdims", 0);
    assert_eq!(run_node(13, dropped(), [counting(&[2, 4, 3]), ints(&[])]), Tensor::scalar(300f32));
    assert_eq!(run_node(13, dropped(), [counting(&[3, 0]), ints(&[1])]), floats(&[3], &[0.0; 3]));
    let none = node("y = ReduceSumSquare x").with("noop_with_empty_axes", 1);
    assert_eq!(run_node(18, none, [counting(&[2])]), floats(&[2], &[1.0, 4.0]));
    let attribute = node("y = ReduceMax x").with("axes", [0]);
    assert_eq!(run_node(17, attribute, [counting(&[2, 2])]), floats(&[1, 2], &[3.0, 4.0]));
}

#[test]
fn a_long_sum_does_not_drift() {
    let row = Tensor::from_fn(TensorInfo::new(DataType::F32, &[1_000_003]).unwrap(), |_| 0.1).unwrap();
    let sum = run_node(13, node("y = ReduceSum x"), [row]).view().to_f64s()[0];
    assert!((sum - 100_000.3).abs() < 0.1, "{sum}");
}

#[test]
fn log_sum_exp_survives_extremes() {
    let rows = floats(&[2, 2], &[1000.0, 0.0, f32::NEG_INFINITY, f32::NEG_INFINITY]);
    let sums = run_node(18, node("y = ReduceLogSumExp x axes"), [rows, ints(&[1])]);
    assert_eq!(sums, floats(&[2, 1], &[1000.0, f32::NEG_INFINITY]));
    let running = run_node(29, node("y = LogCumSumExp x"), [floats(&[5], &[0.0; 5])]);
    assert_close(&running, &floats(&[5], &[1.0, 2.0, 3.0, 4.0, 5.0].map(f32::ln)));
}

#[test]
fn softmax_flattens_before_opset_13() {
    let softmax = |opset, x| run_node(opset, node("y = Softmax x").with("axis", 1), [x]);
    assert_eq!(softmax(13, floats(&[1, 2, 2], &[0.0; 4])), floats(&[1, 2, 2], &[0.5; 4]));
    assert_eq!(softmax(11, floats(&[1, 2, 2], &[0.0; 4])), floats(&[1, 2, 2], &[0.25; 4]));
    let channels = floats(&[1, 2, 1, 1], &[0.0, 3f32.ln()]);
    assert_close(&softmax(13, channels), &floats(&[1, 2, 1, 1], &[0.25, 0.75]));
}

#[test]
fn same_padding_follows_each_axis_and_its_side() {
    let conv = |side: &str, dilations, dims: [usize; 2], kernel: [usize; 2]| {
        let conv = node("y = Conv x w").with("auto_pad", side).with("dilations", dilations);
        let ones = floats(&[1, 1, kernel[0], kernel[1]], &vec![1.0; kernel[0] * kernel[1]]);
        run_node(21, conv, [counting(&[1, 1, dims[0], dims[1]]), ones]).values::<f32>().unwrap().to_vec()
    };
    assert_eq!(conv("SAME_UPPER", [1, 1], [1, 3], [1, 2]), [3.0, 5.0, 3.0]);
    assert_eq!(conv("SAME_LOWER", [1, 1], [1, 3], [1, 2]), [1.0, 3.0, 5.0]);
    assert_eq!(conv("SAME_UPPER", [1, 2], [2, 3], [2, 3]), [14.0, 7.0, 14.0, 10.0, 5.0, 10.0]);
}

#[test]
fn zeros_from_pad_beat_negative_inputs_in_a_max_pool() {
    let nodes = [node("padded = Pad x pads"), node("y = MaxPool padded").with("kernel_shape", [2])];
    let model = graph("x", nodes, "y").store("pads", ints(&[0, 0, 1, 0, 0, 1])).into_model(21);
    assert_eq!(model.run(&[floats(&[1, 1, 2], &[-1.0, -2.0])]), [floats(&[1, 1, 3], &[0.0, -1.0, 0.0])]);
}

#[test]
fn max_pool_indices_count_through_planes_and_skip_padding() {
    let pool = node("y at = MaxPool x").with("kernel_shape", [2]).with("pads", [1, 0]);
    let outputs = one_node_model(21, pool, []).run(&[floats(&[1, 2, 2], &[-1.0, -2.0, -4.0, -3.0])]);
    assert_eq!(outputs[1], tensor(&[1, 2, 2], &[0i64, 0, 2, 3]));
}

#[test]
fn a_grouped_transposed_convolution_keeps_its_groups_apart() {
    let conv =
        node("y = ConvTranspose x w").with("group", 2).with("strides", [2]).with("output_padding", [1]);
    let y = run_node(21, conv, [floats(&[1, 2, 1], &[1.0, 10.0]), counting(&[2, 2, 1])]);
    assert_eq!(y, floats(&[1, 4, 2], &[1.0, 0.0, 2.0, 0.0, 30.0, 0.0, 40.0, 0.0]));
}

#[test]
fn transpose_tells_a_cycle_from_its_inverse() {
    let transposed =
        |perm| run_node(21, node("y = Transpose x").with("perm", perm), [counting(&[2, 3, 5, 7])]);
    let forward = transposed([0, 2, 3, 1]);
    let backward = transposed([0, 3, 1, 2]);
    assert_eq!(**forward.info().shape(), [2, 5, 7, 3]);
    assert_eq!(**backward.info().shape(), [2, 7, 3, 5]);
    assert_eq!(forward.values::<f32>().unwrap()[..4], [1.0, 36.0, 71.0, 2.0]);
    assert_eq!(backward.values::<f32>().unwrap()[..3], [1.0, 8.0, 15.0]);
}

#[test]
fn settings_that_were_attributes_once() {
    let cases = [
        (node("y = Slice x").with("starts", [-2]).with("ends", [100]), &[2.0, 3.0][..]),
        (node("y = Pad x").with("pads", [1, -1]).with("value", 9.0), &[9.0, 1.0, 2.0]),
        (node("y = Clip x").with("max", 2.5), &[1.0, 2.0, 2.5]),
        (node("y z = Split x").with("split", [2, 1]), &[1.0, 2.0]),
        (node("y z = TopK x").with("k", 2), &[3.0, 2.0]),
        (node("y = Upsample x").with("scales", vec![2.0]), &[1.0, 1.0, 2.0, 2.0, 3.0, 3.0]),
    ];
    for (node, expected) in cases {
        assert_eq!(run_node(7, node, [counting(&[3])]), floats(&[expected.len()], expected));
    }
}

#[test]
fn the_nearest_neighbour_depends_on_the_opset() {
    let inputs = || [counting(&[4]), floats(&[1], &[0.6])];
    assert_eq!(run_node(10, node("y = Resize x scales"), inputs()), floats(&[2], &[1.0, 3.0]));
    let floor = node("y = Resize x _ scales").with("coordinate_transformation_mode", "asymmetric");
    assert_eq!(run_node(13, floor.with("nearest_mode", "floor"), inputs()), floats(&[2], &[1.0, 2.0]));
}

#[test]
fn a_backward_slice_clamps_its_start_to_the_first_element() {
    let slice = |start, end| {
        let bounds = [counting(&[3]), ints(&[start]), ints(&[end]), ints(&[-1])];
        run_node(21, node("y = Slice x starts ends _ steps"), bounds).values::<f32>().unwrap().to_vec()
    };
    assert_eq!(slice(i64::MAX, i64::MIN), [3.0, 2.0, 1.0]);
    assert_eq!(slice(-100, -200), [1.0]);
}

#[test]
fn large_integers_are_clipped_exactly() {
    let bound = (1 << 55) + 1;
    let clipped =
        run_node(21, node("y = Clip x _ max"), [ints(&[i64::MAX, 5]), Tensor::scalar::<i64>(bound)]);
    assert_eq!(clipped, ints(&[bound, 5]));
}

/// Exporters write the largest `i64` for "no limit".
#[test]
fn suppression_may_keep_any_number_of_boxes() {
    for most in [2, 1 << 32, i64::MAX] {
        let boxes = floats(&[1, 2, 4], &[0.0, 0.0, 1.0, 1.0, 2.0, 2.0, 3.0, 3.0]);
        let inputs = [boxes, floats(&[1, 1, 2], &[0.25, 0.75]), ints(&[most])];
        let kept = run_node(11, node("y = NonMaxSuppression boxes scores most"), inputs);
        assert_eq!(kept, tensor::<i64>(&[2, 3], &[0, 0, 1, 0, 0, 0]));
    }
}

#[test]
fn results_may_be_empty() {
    assert_eq!(
        run_node(21, node("y = NonZero x"), [floats(&[3, 4], &[0.0; 12])]),
        tensor::<i64>(&[2, 0], &[])
    );
    let mismatched =
        run_node(21, node("y = Concat x none").with("axis", 0), [counting(&[2, 2]), counting(&[0])]);
    assert_eq!(mismatched, counting(&[2, 2]));
}

#[test]
fn both_directions_of_a_recurrence_stop_at_each_length() {
    let rnn = node("y last = RNN x w r _ lengths")
        .with("direction", "bidirectional")
        .with("activations", vec!["Relu", "Affine"])
        .with("activation_alpha", vec![2.0]);
    let ones = || floats(&[2, 1, 1], &[1.0; 2]);
    let outputs =
        one_node_model(21, rnn, [ones(), ones(), tensor(&[1], &[2i32])]).run(&[counting(&[3, 1, 1])]);
    assert_eq!(
        outputs,
        [floats(&[3, 2, 1, 1], &[1.0, 10.0, 3.0, 4.0, 0.0, 0.0]), floats(&[2, 1, 1], &[3.0, 10.0])]
    );
}

#[test]
fn a_query_that_sees_no_key_gives_zeros() {
    let visible = Tensor::from_bools(&[2, 2], &[false, false, false, true]).unwrap();
    let inputs = [noise(&[1, 1, 2, 2], 1), noise(&[1, 1, 2, 2], 2), counting(&[1, 1, 2, 1]), visible];
    assert_eq!(run_node(23, node("y = Attention q k v mask"), inputs), floats(&[1, 1, 2, 1], &[0.0, 2.0]));
}

#[test]
fn a_sliding_window_averages_its_own_keys() {
    let attention = node("y = Attention q k v").with("left_window_size", 1).with("is_causal", 1);
    let inputs = [floats(&[1, 1, 3, 1], &[0.0; 3]), counting(&[1, 1, 3, 1]), counting(&[1, 1, 3, 1])];
    assert_close(&run_node(25, attention, inputs), &floats(&[1, 1, 3, 1], &[1.0, 1.5, 2.5]));
}

#[test]
fn expm1_and_log1p_are_exact_near_zero() {
    for op in ["y = Expm1 x", "y = Log1p x"] {
        let y = run_node(29, node(op), [floats(&[1], &[1e-10])]).view().to_f64s()[0];
        assert!((y / 1e-10 - 1.0).abs() < 1e-6, "{op} gave {y}");
    }
}

#[test]
fn rows_choose_their_matrices_whether_they_are_few_or_many() {
    let product =
        |x, chosen| run_node(29, node("y = GroupedMatMul x w chosen"), [x, counting(&[3, 1, 1]), chosen]);
    assert_eq!(product(floats(&[1, 1], &[10.0]), tensor(&[1, 1], &[2i64])), floats(&[1, 1, 1], &[30.0]));
    let many = product(floats(&[2, 1], &[1.0, 10.0]), tensor(&[2, 2], &[2i64, 0, 1, 2]));
    assert_eq!(many, floats(&[2, 2, 1], &[3.0, 1.0, 20.0, 30.0]));
}

#[test]
fn col2im_joins_patches_and_adds_overlaps() {
    let col2im = |stride: i64, pads: [i64; 4], image: &[i64]| {
        let col2im = node("y = Col2Im x image block").with("strides", [stride; 2]).with("pads", pads);
        run_node(18, col2im, [counting(&[1, 4, 2]), ints(image), ints(&[2, 2])])
    };
    // The two windows hold 1 3 / 5 7 and 2 4 / 6 8.
    assert_eq!(col2im(2, [0; 4], &[2, 4]), floats(&[1, 1, 2, 4], &[1.0, 3.0, 2.0, 4.0, 5.0, 7.0, 6.0, 8.0]));
    assert_eq!(col2im(1, [0; 4], &[2, 3]), floats(&[1, 1, 2, 3], &[1.0, 5.0, 4.0, 5.0, 13.0, 8.0]));
    assert_eq!(col2im(2, [0, 0, 0, 1], &[2, 3]), floats(&[1, 1, 2, 3], &[1.0, 3.0, 2.0, 5.0, 7.0, 6.0]));
    assert_eq!(col2im(2, [1, 1, 0, 0], &[1, 3]), floats(&[1, 1, 1, 3], &[7.0, 6.0, 8.0]));
}

#[test]
fn tiles_repeat_along_any_number_of_axes() {
    for (dims, repeats) in [([2, 1, 3, 2, 2], [2, 3, 2, 2, 3]), ([2, 3, 2, 2, 130], [1, 2, 1, 3, 2])] {
        let tiled =
            run_node(13, node("y = Tile x repeats"), [counting(&dims), ints(&repeats.map(|n| n as i64))]);
        let sizes: Vec<_> = dims.iter().zip(repeats).map(|(len, count)| len * count).collect();
        let source = |position: usize| {
            let coordinate =
                |axis: usize| position / sizes[axis + 1..].iter().product::<usize>() % dims[axis];
            (0..dims.len()).fold(0, |offset, axis| offset * dims[axis] + coordinate(axis))
        };
        let expected: Vec<_> =
            (0..sizes.iter().product()).map(|position| source(position) as f32 + 1.0).collect();
        assert_eq!(tiled, floats(&sizes, &expected));
    }
}

#[test]
fn formulas_on_wide_integers_are_truncated_and_saturated() {
    let x = tensor(&[2, 3], &[3, 1, i32::MAX, -4, 1, i32::MIN]);
    assert_eq!(
        run_node(18, node("y = ReduceL2 x axes"), [x, ints(&[0])]),
        tensor(&[1, 3], &[5, 1, i32::MAX])
    );
    let reduce = |text, row: &[i64]| run_node(18, node(text), [ints(row)]);
    assert_eq!(reduce("y = ReduceLogSum x", &[1, 2, 3, 4, 11]), ints(&[3]));
    assert_eq!(reduce("y = ReduceLogSumExp x", &[900, 900, 899, 899, -900]), ints(&[901]));
    assert_eq!(reduce("y = ReduceLogSumExp x", &[-5, -500]), ints(&[-5]));
    for (bias, expected) in [(1.5f32, [-3, 0, 0, 0, 3]), (2.5, [-2, 0, 0, 0, 2]), (3.5, [-1, 1, 0, -1, 1])] {
        let shrink = node("y = Shrink x").with("lambd", 1.5f32).with("bias", bias);
        assert_eq!(run_node(9, shrink, [ints(&[-5, -2, 1, 2, 5])]), ints(&expected));
    }
}

#[test]
fn suppression_without_a_limit_keeps_every_box_that_passes() {
    const BOXES: usize = 300;
    const CLASSES: usize = 220;

    // No two boxes overlap, and only the last class has scores above the threshold.
    let sides: Vec<_> =
        (0..BOXES).flat_map(|at| [0, 2 * at, 1, 2 * at + 1].map(|side| side as f32)).collect();
    for passing in [0, 256, 257] {
        let mut scores = vec![0.0; CLASSES * BOXES];
        scores[(CLASSES - 1) * BOXES..][..passing].fill(1.0);
        let (boxes, scores) = (floats(&[1, BOXES, 4], &sides), floats(&[1, CLASSES, BOXES], &scores));
        let inputs = [boxes, scores, ints(&[i64::MAX]), floats(&[1], &[0.5]), floats(&[1], &[0.5])];
        let suppression = node("y = NonMaxSuppression boxes scores most overlap least");
        let picked = graph("boxes scores most overlap least", [suppression], "y").into_model(11).run(&inputs);
        let rows: Vec<_> = (0..passing).flat_map(|at| [0, CLASSES as i64 - 1, at as i64]).collect();
        assert_eq!(picked, [tensor(&[passing, 3], &rows)]);
    }
}

#[test]
fn a_large_determinant_survives_rows_of_very_different_sizes() {
    // The identity, but for a first block of [[1e-20, 0], [1e20, 1e20]].
    let mut matrix: Vec<_> = (0..400).map(|at| if at % 21 == 0 { 1.0 } else { 0.0 }).collect();
    [matrix[0], matrix[20], matrix[21]] = [1e-20, 1e20, 1e20];
    let y = run_node(19, node("y = Det x"), [floats(&[20, 20], &matrix)]);
    assert!((y.values::<f32>().unwrap()[0] - 1.0).abs() < 1e-5);
}

#[test]
fn an_empty_tensor_may_be_tiled_any_number_of_times() {
    let y = run_node(19, node("y = Tile x repeats"), [floats(&[0, 3], &[]), ints(&[1 << 30, 1 << 20])]);
    assert_eq!(**y.info().shape(), [0, 3 << 20]);
}
