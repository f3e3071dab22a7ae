//! Worked examples of convolutions, matrix products, pooling and attention.

use inferrite_core::layer::{
    Attention, Conv, DynamicRange, KeyWindow, MatMul, Padding, Pool, PoolKind, Rotary, TransposeConv, Window,
};

use crate::notation::{check, check_as, extents, refuse, refuse_values};

fn conv(strides: &[usize], dilations: &[usize], padding: Padding, groups: usize) -> Conv {
    Conv { window: Window { strides: strides.into(), dilations: dilations.into(), padding }, groups }
}

#[test]
fn matrix_products() {
    check(
        MatMul::default(),
        &["f32[2,1,1,5] ~0", "f32[2,5,2] ~1", "f32[2] 10 20"],
        "f32[2,2,1,2] 8.9375 18.6875 10.5625 18.9375 11.4375 16.625 11.4375 21.4375",
    );
    check(
        MatMul { transpose_a: true, ..MatMul::FULLY_CONNECTED },
        &["f16[3,2] ~0", "f16[2,3] ~1"],
        "f16[2,2] 0.0625 0.4375 1.125 0.875",
    );
    check(
        MatMul::default(),
        &["i64[1,2] 3037000501 1", "i64[2,1] 3037000501 1"],
        "i64[1,1] -9223372030635300614",
    );
    check(MatMul::default(), &["f32[1,0]", "f32[0,2]", "f32[2] 1 2"], "f32[1,2] 1 2");
    refuse(MatMul::default(), &["f32[1,2] ..", "f32[3,1] .."], "2 is not 3");
}

#[test]
fn quantized_sums_are_exact_and_round_once() {
    // 585 steps of the product are 6.5000005 of the output.
    check_as(
        MatMul::FULLY_CONNECTED,
        &["i8:0.052961245:0[1,2] 45 9", "i8:0.024093779:0[1,2] 10 15"],
        "i8:0.11484328:-126[1,1] -119",
    );
    check_as(MatMul::default(), &["u8:1:0[2,1] 5 7", "u8:0.5:0[1,1] 1"], "u8:1:3[2,1] 5 7");
    check_as(
        MatMul::default(),
        &["u8:1:255[1,2] 0 3", "i8:1,2:127,-5:1[2,2] -128 9 4 -7"],
        "i32[1,2] 96021 -3066",
    );
    check(MatMul::default(), &["i8:1:0[1,1] 1", "i8:1:0[1,1] 1", "i32[1] 2147483647"], "i8:1:0[1,1] -128");
    check_as(
        MatMul::default(),
        &["i16:0.5:0[1,2] 32767 -32768", "i8:0.25:0[2,1] 127 -128", "i64[1] 10000000000"],
        "i16:100000:0[1,1] 12510",
    );
}

#[test]
fn dynamic_range_products() {
    check(
        MatMul::default(),
        &["f32[2,2] 0.1 -0.7 30 11", "i8:0.5,2:0,0:1[2,2] 100 -3 7 90", "f32[2] 1 2"],
        "f32[2,2] 3.57098 -124.532 1539.71 1812.59",
    );
    check(
        MatMul { dynamic_range: DynamicRange::PerTensor, ..MatMul::default() },
        &["f32[2,2] 0.1 -0.7 30 11", "i8:0.5,2:0,0:1[2,2] 100 -3 7 90", "f32[2] 1 2"],
        "f32[2,2] 4.49137 -128.746 1538.23 1794.16",
    );
    check(
        conv(&[1], &[1], Padding::Valid, 1),
        &["f32[2,2,1] 0.1 -0.7 30 11", "i8:0.5:0[1,1,1] 100"],
        "f32[2,2,1] 5.01961 -34.9804 1500 552.941",
    );
}

#[test]
fn padding_is_a_zero_that_weights_multiply() {
    let padded = conv(&[1], &[1], Padding::SameUpper, 1);
    check(padded, &["f32[1,3,1] 1 2 3", "f32[2,3,1] inf 1 1 1 1 1"], "f32[1,3,2] nan 3 inf 6 inf 5");
}

#[test]
fn convolutions() {
    check(
        conv(&[1], &[2], Padding::SameUpper, 1),
        &["f32[1,6,2] ~0", "f32[1,3,2] ~1", "f32[1] 10"],
        "f32[1,6,1] 9.5625 9.9375 10.875 11.8125 8.125 10.375",
    );
    check(
        conv(&[1, 1], &[2, 3], Padding::SameUpper, 1),
        &["f32[1,3,4,1] ~0", "f32[1,3,2,1] ~1"],
        "f32[1,3,4,1] 0.375 -2.25 0.875 -0.375 -0.75 0.0625 -0.1875 0.25 -0.4375 2.875 -0.0625 0.1875",
    );
    check(
        conv(&[2, 1], &[1, 1], Padding::SameUpper, 1),
        &["f32[1,4,3,1] ~0", "f32[1,3,4,1] ~1"],
        "f32[1,2,3,1] -2.625 2.375 0.625 1.3125 1.25 -1.5",
    );
    check(
        conv(&[2], &[1], Padding::SameLower, 2),
        &["f32[2,2,4] ~0", "f32[4,3,2] ~1"],
        "f32[2,1,4] -0.4375 0.1875 1.625 0.75 -0.3125 -0.1875 -1.3125 -0.625",
    );
    check(
        conv(&[1; 3], &[1; 3], Padding::Valid, 1),
        &["f32[1,3,2,3,2] ~0", "f32[1,2,2,2,2] ~1"],
        "f32[1,2,1,2,1] 2.6875 1.5625 -4.75 1",
    );
    refuse(
        conv(&[1], &[1], Padding::Valid, 2),
        &["f32[1,1,3] ..", "f32[2,1,1] .."],
        "does not fit the channels",
    );
}

#[test]
fn filter_scales_follow_the_output_channels() {
    check_as(
        conv(&[1, 1], &[1, 1], Padding::Valid, 2),
        &["i8:0.5:3[1,1,1,2] 43 -17", "i8:0.01,1:0,0:0[2,1,1,1] 120 3"],
        "i8:0.5:-5[1,1,1,2] 43 -65",
    );
    // The bias counts in steps of the product, whatever scale it claims, and padding is the zero point.
    check_as(
        conv(&[1], &[1], Padding::SameUpper, 1),
        &["u8:0.02:9[1,2,2] 0 255 77 3", "i8:0.005,0.06:0,2:0[2,2,2] ~1", "i32:7:0[2] 900 -40"],
        "i8:0.013:4[1,2,2] 21 -85 10 14",
    );
}

#[test]
fn transposed_convolutions() {
    let grow = |crop, output, groups| TransposeConv {
        strides: vec![2, 1],
        dilations: vec![1, 2],
        crop,
        output,
        groups,
    };
    check(
        grow(vec![1, 0], extents(&[3, 4]), 1),
        &["f32[1,2,2,2] ~0", "f32[1,3,2,2] ~1", "f32[1] 10"],
        "f32[1,3,4,1] 8.75 9.5 11.625 11.4375 8.625 8.0625 9.75 9.375 10.25 11 9.1875 9",
    );
    check(
        grow(vec![-1, 0], extents(&[3, 1]), 2),
        &["f32[1,1,1,2] 2 3", "f32[2,1,1,1] 5 7", "f32[2] 1 -1"],
        "f32[1,3,1,2] 1 -1 11 20 1 -1",
    );
}

#[test]
fn pooling() {
    let pool = |kind| Pool::new(kind, &[3], Window::new(&[2], Padding::Explicit(vec![[1, 1]])));
    check(pool(PoolKind::Max), &["i8[1,3,1] -5 -7 -6"], "i8[1,2,1] -5 -6");
    check(pool(PoolKind::Average), &["f32[1,4,2] .."], "f32[1,2,2] 1 2 4 5");
    check(
        Pool { count_padding: true, round_up: true, ..pool(PoolKind::Average) },
        &["f32[1,4,2] .."],
        "f32[1,3,2] 0.666667 1.33333 4 5 3 3.5",
    );
    check(pool(PoolKind::L2), &["f32[1,2,1] 1 7"], "f32[1,1,1] 5");
    check_as(pool(PoolKind::Average), &["u8:0.5:9[1,4,1] 0 255 7 30"], "u8:0.3:1[1,2,1] 198 148");
    check(
        Pool::new(
            PoolKind::Max,
            &[2, 1, 2],
            Window { dilations: vec![1, 1, 2], ..Window::new(&[1; 3], Padding::Valid) },
        ),
        &["f32[1,2,2,4,1] ~0"],
        "f32[1,1,2,2,1] -0.25 1.25 1.25 0.25",
    );
}

#[test]
fn attention() {
    check(
        Attention::new(0.5),
        &["f32[1,2,2,3] ~0", "f32[1,3,2,3] ~1", "f32[1,3,2,2] ~2", "f32[2,3] 0 -inf 0 1 0 -2"],
        "f32[1,2,2,2] 0.312728 -0.687272 1.19828 0.198276 -0.0124129 -0.365893 0.694037 -0.305963",
    );
    // The last key is hidden. The second query sees none, and so has the replacement for each of its weights.
    check(
        Attention::new(1.0),
        &[
            "f32[1,2,1,1] 1 1",
            "f32[1,3,1,1] 2 2 nan",
            "f32[1,3,1,1] 1 3 8",
            "f32[2,3] 0 0 -inf -inf -inf -inf",
            "bool[3] 0 0 1",
            "f32[] 0.5",
        ],
        "f32[1,2,1,1] 2 6",
    );
}

/// Keys of zero make a result the mean of the values that its query sees.
#[test]
fn attention_over_a_cache() {
    let cached = |window| Attention { heads_first: true, window, ..Attention::new(1.0) };
    let operands = |more: &[&'static str]| {
        let key = "f32[1,2,5,1] 0 0 0 0 nan 0 0 0 0 nan";
        [&["f32[1,2,4,1] ~0", key, "f32[1,2,5,1] 1 2 4 8 nan 10 20 40 80 nan"], more].concat()
    };
    let of_four = operands(&["-", "-", "-", "i32[] 4"]);
    check(cached(KeyWindow::ALL), &of_four, "f32[1,2,4,1] 3.75 3.75 37.5 37.5 3.75 3.75 37.5 37.5");
    check(cached(KeyWindow::sliding(2)), &of_four, "f32[1,2,4,1] 3 3 30 30 6 6 60 60");
    // The mask covers only the keys that count.
    let masked = operands(&["f32[3] 0 -inf 0", "-", "-", "i64[1] 3"]);
    check(cached(KeyWindow::CAUSAL), &masked, "f32[1,2,4,1] 1 1 10 10 2.5 2.5 25 25");
    let alone = Attention { zero_if_masked: true, ..cached(KeyWindow::sliding(1)) };
    check(alone, &masked, "f32[1,2,4,1] 0 0 0 0 4 4 40 40");
    // The first query comes before every key. A sink of zero takes as much weight as a key does.
    let with_sinks = operands(&["-", "-", "-", "i32[] 4", "i32[] -1", "f32[4] 0 -inf 0 -inf"]);
    check(cached(KeyWindow::CAUSAL), &with_sinks, "f32[1,2,4,1] 0 0 0 0 0.5 1 5 10");

    let too_long = operands(&["f32[3] 0 0 0", "-", "-", "i32[] 4"]);
    refuse_values(cached(KeyWindow::ALL), &too_long, "a sequence of 4 keys does not fit in 3");
    refuse_values(cached(KeyWindow::ALL), &operands(&["-", "-", "-", "i32[] -1"]), "-1 keys");
}

#[test]
fn a_softcap_bounds_the_scores() {
    // The scores are 2 and -2, so the first weight is 1 / (1 + exp(-4)).
    let capped = Attention { softcap: Some(2.0), ..Attention::new(1.0) };
    check(capped, &["f32[1,1,1,1] 1", "f32[1,2,1,1] 100 -100", "f32[1,2,1,1] 1 0"], "f32[1,1,1,1] 0.982014");
}

#[test]
fn rotary() {
    // A quarter turn and a half turn. The fifth feature is in no pair.
    let turns = ["f32[1,5] 1 2 3 4 5", "f32[2] 0 -1", "f32[2] 1 0"];
    check(Rotary { pairs: 2, interleaved: false }, &turns, "f32[1,5] -3 -2 1 -4 5");
    check(Rotary { pairs: 2, interleaved: true }, &turns, "f32[1,5] -2 1 -3 -4 5");
    // Tables for each feature, with a row for each index of the first axis.
    let tables = ["f32[2,1,2] 1 2 3 4", "f32[2,1,2] 1 10 0 0", "f32[2,1,2] 0 0 1 10"];
    check(Rotary { pairs: 1, interleaved: false }, &tables, "f32[2,1,2] 1 20 -4 30");
    refuse(Rotary { pairs: 3, interleaved: false }, &turns, "no room for 3 pairs");
}
