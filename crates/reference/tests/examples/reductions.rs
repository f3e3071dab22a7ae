//! Worked examples of reductions, rankings, running sums and normalizations.

use inferrite_core::backend::run_layer;
use inferrite_core::layer::{
    ArgReduce, Axes, Cumulative, Extreme, LayerNorm, Reduce, ReduceOp, Softmax, TopK,
};
use inferrite_core::{DataType, Shape, TensorView};
use inferrite_reference::Reference;

use crate::notation::{check, check_as, refuse};

fn axes(axes: &[usize]) -> Axes {
    Axes::new(axes.iter().copied()).unwrap()
}

fn reduce(op: ReduceOp, along: &[usize]) -> Reduce {
    Reduce { op, axes: axes(along), keep_dims: false }
}

#[test]
fn reductions_over_any_axes() {
    check(reduce(ReduceOp::Sum, &[0, 2]), &["f32[2,3,2] ~1"], "f32[3] 0.5 -2 1");
    check(reduce(ReduceOp::Mean, &[0, 2]), &["f32[2,3,2] ~1"], "f32[3] 0.125 -0.5 0.25");
    check(reduce(ReduceOp::Min, &[0, 2]), &["f32[2,3,2] ~1"], "f32[3] -1 -1.25 -0.5");
    check(reduce(ReduceOp::Max, &[0, 2]), &["f32[2,3,2] ~1"], "f32[3] 1.25 0.25 1");
    check(reduce(ReduceOp::Product, &[0, 2]), &["f32[2,3,2] ~1"], "f32[3] 0.46875 -0.0585938 0");
    check(reduce(ReduceOp::SumSquares, &[0, 2]), &["f32[2,3,2] ~1"], "f32[3] 3.375 2.25 1.5");
    check(reduce(ReduceOp::Sum, &[1]), &["f32[2,4,3] .."], "f32[2,3] 18 22 26 66 70 74");
    check(reduce(ReduceOp::Sum, &[2, 1, 0]), &["f32[2,4,3] .."], "f32[] 276");
    check(reduce(ReduceOp::SumSquares, &[]), &["f32[2] 2 3"], "f32[2] 4 9");
    let from_the_end = Axes::resolve(&[-2, -3], &Shape::new(&[1, 2, 2, 3]).unwrap()).unwrap();
    check(
        Reduce { op: ReduceOp::Mean, axes: from_the_end, keep_dims: true },
        &["f32[1,2,2,3] .."],
        "f32[1,1,1,3] 4.5 5.5 6.5",
    );
    check(reduce(ReduceOp::Max, &[1]), &["f32[2,2] NaN 1 2 NaN"], "f32[2] NaN NaN");
    check(reduce(ReduceOp::Min, &[1]), &["bool[2,2] 1 2 1 0"], "bool[2] 1 0");
}

#[test]
fn reductions_of_nothing() {
    check(reduce(ReduceOp::Sum, &[1]), &["f32[2,0]"], "f32[2] 0 0");
    check(reduce(ReduceOp::Mean, &[1]), &["f32[2,0]"], "f32[2] NaN NaN");
    check(reduce(ReduceOp::Mean, &[1]), &["i32[2,0]"], "i32[2] 0 0");
    check(reduce(ReduceOp::Product, &[1]), &["i8[2,0]"], "i8[2] 1 1");
    check(reduce(ReduceOp::Max, &[1]), &["f16[2,0]"], "f16[2] -inf -inf");
    check(reduce(ReduceOp::Min, &[1]), &["u16[2,0]"], "u16[2] 65535 65535");
    check(reduce(ReduceOp::Max, &[1]), &["i8:0.5:3[2,0]"], "i8:0.5:3[2] -128 -128");
}

#[test]
fn reductions_narrow_once() {
    check(reduce(ReduceOp::Sum, &[0, 1]), &["f16[2,2] 2048 1 1 0"], "f16[] 2050");
    check(reduce(ReduceOp::Mean, &[0]), &["i8[3] -128 -128 -127"], "i8[] -127");
    check(reduce(ReduceOp::Sum, &[0]), &["u8[2] 200 100"], "u8[] 44");
    check_as(reduce(ReduceOp::Mean, &[0, 1]), &["u8:0.5:128[2,2] 255 255 255 0"], "i8:0.3:-9[] 96");
}

#[test]
fn a_long_row_neither_drifts_nor_loses_elements() {
    let sum = |row: &[f32]| {
        let row = TensorView::new(&[row.len()], row).unwrap();
        run_layer(&Reference, reduce(ReduceOp::Sum, &[0]), &[row]).unwrap()[0].values::<f32>().unwrap()[0]
    };
    assert_eq!(sum(&vec![7.0; 1_000_003]), 7_000_021.0);
    assert_eq!(sum(&vec![0.1; 1_000_003]), 100_000.305);
}

#[test]
fn positions_of_extremes() {
    let arg = |extreme, along, last| ArgReduce {
        extreme,
        axes: axes(along),
        keep_dims: false,
        last,
        index_type: DataType::I32,
    };
    check(arg(Extreme::Max, &[0], false), &["i8[3,2] 1 5 7 5 7 0"], "i32[2] 1 0");
    check(arg(Extreme::Max, &[0], true), &["i8[3,2] 1 5 7 5 7 0"], "i32[2] 2 1");
    check(arg(Extreme::Min, &[0], false), &["f32[4] -inf NaN 0 NaN"], "i32[] 1");
    check(arg(Extreme::Min, &[0, 2], false), &["f32[2,2,3] ~2"], "i32[2] 4 1");
    refuse(arg(Extreme::Min, &[0], false), &["f32[0]"], "no elements");
    check(
        TopK { axis: 0, k: 3, extreme: Extreme::Max },
        &["f32[4] 2 NaN 1 2"],
        "f32[3] NaN 2 2; i64[3] 1 0 3",
    );
    check(
        TopK { axis: 0, k: 2, extreme: Extreme::Min },
        &["i32[3,2] ~0"],
        "i32[2,2] -5 -3 -2 2; i64[2,2] 0 2 1 0",
    );
}

#[test]
fn running_sums_and_products() {
    let sums = Cumulative { axis: 0, product: false, exclusive: false, reverse: false };
    check(sums, &["i32[3,2] .."], "i32[3,2] 0 1 2 4 6 9");
    check(Cumulative { exclusive: true, reverse: true, ..sums }, &["f32[3,2] .."], "f32[3,2] 6 8 4 5 0 0");
    check(Cumulative { product: true, exclusive: true, ..sums }, &["f32[3] 2 3 4"], "f32[3] 1 2 6");
}

#[test]
fn softmax() {
    check(
        Softmax::along(1),
        &["f32[2,3,1,1] 4 5 8 2 9 15"],
        "f32[2,3,1,1] 0.0171478 0.0466126 0.93624 2.25474e-06 0.00247262 0.997525",
    );
    check(
        Softmax { beta: 1e-4, ..Softmax::along(1) },
        &["f32[1,4] 1 2 10 20"],
        "f32[1,4] 0.249819 0.249844 0.250044 0.250294",
    );
    check(
        Softmax { beta: -2.0, log: true, axis: 0 },
        &["f32[2,2] 1000 0 1001 900"],
        "f32[2,2] -0.126928 0 -2.12693 -1800",
    );
    check(Softmax::along(0), &["f32[2] -inf 0"], "f32[2] 0 1");
    check_as(Softmax::along(0), &["i8:0.1:3[3] -20 0 9"], "u8:0.00390625:0[3] 10 71 175");
}

#[test]
fn layer_and_rms_norm() {
    let norm = |along, center| LayerNorm { axes: axes(along), epsilon: 0.01, center };
    check(
        norm(&[1], true),
        &["f32[2,3] ~0", "f32[3] 1 2 3", "f32[3] ~1"],
        "f32[2,3] -1.65133 3.78292 -0.0953985 0.715661 1.25 -3.39698",
    );
    check(norm(&[0], false), &["f32[2,2] ~0", "-", "f32[] 1"], "f32[2,2] -0.305879 1.52235 0.477648 2.30588");
    check(norm(&[0], true), &["f32[2] 1000000 1000001"], "f32[2] -0.980581 0.980581");
}
