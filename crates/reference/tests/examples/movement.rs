//! Worked examples of the layers that move, gather and scatter elements.

use inferrite_core::layer::{Gather, Pad, PadMode, Scatter, ScatterOp, SliceAxis, Transpose, Update};
use inferrite_core::{Layer, Shape, Tensor};

use crate::notation::{check, graph, refuse, refuse_values, results, tensor};

#[test]
fn a_transpose_is_not_its_inverse() {
    check(
        Transpose::from_sources(&[1, 2, 0]),
        &["u8[2,3,4] .."],
        "u8[3,4,2] 0 12 1 13 2 14 3 15 4 16 5 17 6 18 7 19 8 20 9 21 10 22 11 23",
    );
    check(
        Transpose::from_destinations(&[1, 2, 0]),
        &["f16[2,3,4] .."],
        "f16[4,2,3] 0 4 8 12 16 20 1 5 9 13 17 21 2 6 10 14 18 22 3 7 11 15 19 23",
    );
    check(
        Transpose::to_channels_last(4),
        &["i64[1,2,3,4] .."],
        "i64[1,3,4,2] 0 12 1 13 2 14 3 15 4 16 5 17 6 18 7 19 8 20 9 21 10 22 11 23",
    );
    check(
        Transpose::to_channels_first(4),
        &["f32[1,2,3,4] .."],
        "f32[1,4,2,3] 0 4 8 12 16 20 1 5 9 13 17 21 2 6 10 14 18 22 3 7 11 15 19 23",
    );
    check(
        Transpose::from_sources(&[7, 6, 5, 4, 3, 2, 1, 0]),
        &["i16[2,1,1,2,1,1,1,2] .."],
        "i16[2,1,1,1,2,1,1,2] 0 4 2 6 1 5 3 7",
    );
    check(Transpose::from_sources(&[1, 0]), &["i8:1,2:0,0:0[2,2] .."], "i8:1,2:0,0:1[2,2] 0 2 1 3");
    refuse(Transpose::from_sources(&[1, 1]), &["f32[2,2] .."], "not a permutation");
}

#[test]
fn a_transpose_wider_than_one_band() {
    let mut graph = graph();
    let x = graph.constant(tensor("i32[150,3] .."));
    let y = graph.transpose(x, &[1, 0]).unwrap();
    let expected: Vec<i32> = (0..3).flat_map(|column| (0..150).map(move |row| row * 3 + column)).collect();
    assert_eq!(results(&graph, &[y]).unwrap(), [Tensor::from_slice(&[3, 150], &expected).unwrap()]);
}

#[test]
fn slices_and_joins() {
    let backwards = |start: usize, len: usize| SliceAxis { start: start.into(), len: len.into(), step: -2 };
    check(Layer::Slice(vec![backwards(2, 2), backwards(3, 2)]), &["i32[3,4] .."], "i32[2,2] 11 9 3 1");
    check(Layer::Slice(vec![SliceAxis::range(0..0), SliceAxis::range(0..1)]), &["f32[1,2] .."], "f32[0,1]");
    check(
        Layer::Broadcast(Shape::new(&[2, 2, 3]).unwrap()),
        &["u8[2,1] .."],
        "u8[2,2,3] 0 0 0 1 1 1 0 0 0 1 1 1",
    );
    check(Layer::Concat(1), &["i16[2,1] 8 9", "i16[2,0]", "i16[2,2] .."], "i16[2,3] 8 0 1 9 2 3");
    check(Layer::Reshape(vec![-1, 2]), &["f32[4] .."], "f32[2,2] ..");
}

#[test]
fn padding() {
    let pad = |mode| Pad { amounts: vec![[1, 0], [4, 1]], mode };
    check(
        pad(PadMode::Constant),
        &["i32[2,3] 1 2 3 4 5 6"],
        "i32[3,8] 0 0 0 0 0 0 0 0 0 0 0 0 1 2 3 0 0 0 0 0 4 5 6 0",
    );
    check(
        pad(PadMode::Reflect),
        &["i32[2,3] 1 2 3 4 5 6"],
        "i32[3,8] 4 5 6 5 4 5 6 5 1 2 3 2 1 2 3 2 4 5 6 5 4 5 6 5",
    );
    check(
        pad(PadMode::Symmetric),
        &["i32[2,3] 1 2 3 4 5 6"],
        "i32[3,8] 3 3 2 1 1 2 3 3 3 3 2 1 1 2 3 3 6 6 5 4 4 5 6 6",
    );
    check(
        pad(PadMode::Edge),
        &["i32[2,3] 1 2 3 4 5 6"],
        "i32[3,8] 1 1 1 1 1 2 3 3 1 1 1 1 1 2 3 3 4 4 4 4 4 5 6 6",
    );
    check(
        pad(PadMode::Wrap),
        &["i32[2,3] 1 2 3 4 5 6"],
        "i32[3,8] 6 4 5 6 4 5 6 4 3 1 2 3 1 2 3 1 6 4 5 6 4 5 6 4",
    );
    check(pad(PadMode::Constant), &["u8:0.5:7[1,1] 1"], "u8:0.5:7[2,6] 7 7 7 7 7 7 7 7 7 7 1 7");
    check(pad(PadMode::Constant), &["f32[0,0]", "f32[] -2"], "f32[1,5] -2 -2 -2 -2 -2");
}

#[test]
fn gathers() {
    check(
        Gather::Slices { axis: 1, batch_dims: 0 },
        &["f32[2,3,2] ..", "i32[1,2] -1 0"],
        "f32[2,1,2,2] 4 5 0 1 10 11 6 7",
    );
    check(
        Gather::Slices { axis: 2, batch_dims: 1 },
        &["u8[2,2,3] ..", "i64[2,2] 2 0 1 1"],
        "u8[2,2,2] 2 0 5 3 7 7 10 10",
    );
    check(Gather::Elements { axis: 0 }, &["i64[3,3] ..", "i64[2,2] 2 0 -1 1"], "i64[2,2] 6 1 6 4");
    check(
        Gather::Nd { batch_dims: 1 },
        &["f32[2,3,2] ..", "i64[2,2,1] 2 0 -2 1"],
        "f32[2,2,2] 4 5 0 1 8 9 8 9",
    );
    check(Gather::Nd { batch_dims: 0 }, &["f32[2,3] ..", "i64[2] 1 -1"], "f32[] 5");
    refuse_values(
        Gather::Slices { axis: 0, batch_dims: 0 },
        &["f32[3] ..", "i32[] -4"],
        "index -4 is out of range",
    );
}

#[test]
fn updates() {
    let along = |axis| Update { axis };
    check(along(0), &["f32[3,2] ..", "f32[1,2] 8 9", "i64[] 2"], "f32[3,2] 0 1 2 3 8 9");
    check(along(1), &["i16[2,3] ..", "i16[2,2] 6 7 8 9", "i32[1] 1"], "i16[2,3] 0 6 7 3 8 9");
    check(
        along(2),
        &["u8[2,2,2] ..", "u8[2,2,1] 10 11 12 13", "i64[2] 1 0"],
        "u8[2,2,2] 0 10 2 11 12 5 13 7",
    );
    check(along(0), &["f32[2] ..", "f32[0]", "i64[] 2"], "f32[2] 0 1");
    refuse_values(along(0), &["f32[3] ..", "f32[2] ..", "i64[] 2"], "index 3 is out of range");
    refuse_values(along(0), &["f32[3] ..", "f32[2] ..", "i64[] -1"], "index -1 is out of range");
}

#[test]
fn scatters() {
    let rows = |op| Scatter { places: Gather::Nd { batch_dims: 0 }, op };
    check(
        rows(ScatterOp::Replace),
        &["f32[2,2] ..", "i64[2,1] 1 -1", "f32[2,2] 5 1 4 -2"],
        "f32[2,2] 0 1 4 -2",
    );
    check(rows(ScatterOp::Add), &["f32[2,2] ..", "i64[2,1] 1 -1", "f32[2,2] 5 1 4 -2"], "f32[2,2] 0 1 11 2");
    check(rows(ScatterOp::Mul), &["f32[2,2] ..", "i64[2,1] 1 -1", "f32[2,2] 5 1 4 -2"], "f32[2,2] 0 1 40 -6");
    check(rows(ScatterOp::Min), &["f32[2,2] ..", "i64[2,1] 1 -1", "f32[2,2] 5 1 4 -2"], "f32[2,2] 0 1 2 -2");
    check(rows(ScatterOp::Max), &["f32[2,2] ..", "i64[2,1] 1 -1", "f32[2,2] 5 1 4 -2"], "f32[2,2] 0 1 5 3");
    check(
        Scatter { places: Gather::Elements { axis: 1 }, op: ScatterOp::Add },
        &["i32[2,3] ..", "i64[1,2] 2 2", "i32[1,2] 10 20"],
        "i32[2,3] 0 1 32 3 4 5",
    );
    refuse_values(rows(ScatterOp::Add), &["f32[2] ..", "i64[1] 2", "f32[] 1"], "index 2 is out of range");
}

#[test]
fn non_zero_counts_its_rows() {
    check(Layer::NonZero, &["f32[2,2] 0 NaN 3 -0"], "i64[4,2] 0 1 1 0 0 0 0 0; i64[] 2");
    check(Layer::NonZero, &["bool[1,2] 0 0"], "i64[2,2] 0 0 0 0; i64[] 0");
    check(Layer::NonZero, &["u8:1:5[2] 5 0"], "i64[2,1] 1 0; i64[] 1");
    check(Layer::NonZero, &["i32[] 4"], "i64[1,0]; i64[] 1");
}
