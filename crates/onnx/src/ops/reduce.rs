//! Operators that combine or rank the elements along axes.

use inferrite_core::layer::{
    ArgReduce, Axes, CompareOp, Cumulative, Extreme, Reduce, ReduceOp, TopK, UnaryOp,
};
use inferrite_core::lowering::Stack;
use inferrite_core::{DataType, StaticGraph, Tensor, ValueId};

use super::Operator;
use super::common::{in_wide_floats, int_list, unless_empty};
use super::wide_reduce::{self, WideReduction, has_wide_integers};
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("ArgMax", |node| arg_reduce(node, Extreme::Max)),
    ("ArgMin", |node| arg_reduce(node, Extreme::Min)),
    ("CumProd", |node| cumulative(node, ReduceOp::Product)),
    ("CumSum", |node| cumulative(node, ReduceOp::Sum)),
    ("LogCumSumExp", log_cum_sum_exp),
    ("ReduceL1", |node| reduce_with(node, ReduceOp::Sum, l1_norm)),
    ("ReduceL2", |node| reduce_with(node, ReduceOp::SumSquares, l2_norm)),
    ("ReduceLogSum", |node| reduce_with(node, ReduceOp::Sum, log_sum)),
    ("ReduceLogSumExp", |node| reduce_with(node, ReduceOp::Sum, log_sum_exp)),
    ("ReduceMax", |node| reduce(node, ReduceOp::Max)),
    ("ReduceMean", |node| reduce(node, ReduceOp::Mean)),
    ("ReduceMin", |node| reduce(node, ReduceOp::Min)),
    ("ReduceProd", |node| reduce(node, ReduceOp::Product)),
    ("ReduceSum", |node| reduce(node, ReduceOp::Sum)),
    ("ReduceSumSquare", |node| reduce(node, ReduceOp::SumSquares)),
    ("TopK", top_k),
];

/// A reduction that is one layer.
fn reduce(node: &mut OnnxNode, op: ReduceOp) -> Outputs {
    reduce_with(node, op, |graph, x, reduction| graph.layer(reduction, [x]))
}

/// A formula around a reduction. It is given the layer that does `op` over the node's axes.
fn reduce_with(
    node: &mut OnnxNode,
    op: ReduceOp,
    formula: fn(&mut StaticGraph, ValueId, Reduce) -> Lowered,
) -> Outputs {
    let first_opset_with_axes_input = if node.op_type == "ReduceSum" { 13 } else { 18 };
    if node.opset < first_opset_with_axes_input {
        node.move_attr_to_input("axes", 1)?;
    }
    let keep_dims = node.attr_or("keepdims", true)?;
    let noop_with_empty_axes = node.attr_or("noop_with_empty_axes", false)?;
    node.lower(move |graph, [x], [axes]| {
        let axes = match unless_empty(graph, axes) {
            Some(axes) => Axes::resolve(&int_list(graph, axes)?, &graph.shape(x))?,
            None if noop_with_empty_axes => Axes::default(),
            None => Axes::all(&graph.shape(x)),
        };
        formula(graph, x, Reduce { op, axes, keep_dims })
    })
}

/// `sum(|x|)`
fn l1_norm(graph: &mut StaticGraph, x: ValueId, sum: Reduce) -> Lowered {
    let magnitudes = graph.unary(UnaryOp::Abs, x)?;
    graph.layer(sum, [magnitudes])
}

/// `sqrt(sum(x^2))`
fn l2_norm(graph: &mut StaticGraph, x: ValueId, sum_of_squares: Reduce) -> Lowered {
    if has_wide_integers(graph, x) {
        return wide_reduce::apply(graph, WideReduction::L2, x, sum_of_squares);
    }
    in_wide_floats(graph, x, |graph, x| {
        let total = graph.layer(sum_of_squares, [x])?;
        graph.unary(UnaryOp::Sqrt, total)
    })
}

/// `log(sum(x))`
fn log_sum(graph: &mut StaticGraph, x: ValueId, sum: Reduce) -> Lowered {
    if has_wide_integers(graph, x) {
        return wide_reduce::apply(graph, WideReduction::LogSum, x, sum);
    }
    in_wide_floats(graph, x, |graph, x| {
        let total = graph.layer(sum, [x])?;
        graph.unary(UnaryOp::Log, total)
    })
}

/// `log(sum(exp(x - peak))) + peak`. With the greatest element as the peak, `exp` cannot overflow.
fn log_sum_exp(graph: &mut StaticGraph, x: ValueId, sum: Reduce) -> Lowered {
    if has_wide_integers(graph, x) {
        return wide_reduce::apply(graph, WideReduction::LogSumExp, x, sum);
    }
    in_wide_floats(graph, x, |graph, x| {
        let peak = graph.reduce(ReduceOp::Max, x, sum.axes)?;
        // Subtracting an infinite peak would give NaN.
        let magnitude = graph.unary(UnaryOp::Abs, peak)?;
        let is_finite = graph.compare(CompareOp::Less, magnitude, f64::INFINITY)?;
        let peak = graph.select(is_finite, peak, 0.0)?;

        let shifted = graph.sub(x, peak)?;
        let powers = graph.unary(UnaryOp::Exp, shifted)?;
        let logarithm = log_sum(graph, powers, sum)?;
        let peak = graph.reshape(peak, &graph.shape(logarithm))?;
        graph.add(logarithm, peak)
    })
}

/// `log(cumsum(exp(x)))`, as a Hillis-Steele scan. Each round combines every element with the one `covered` places
/// before it, and so doubles the number of inputs that it covers.
fn log_cum_sum_exp(node: &mut OnnxNode) -> Outputs {
    let axis = node.attr_or("axis", 0)?;
    node.lower(move |graph, [x], []| {
        let axis = graph.shape(x).axis(axis)?;
        let len = graph.shape(x)[axis];
        let sum_of_pairs = Reduce { op: ReduceOp::Sum, axes: Axes::new([0])?, keep_dims: false };
        in_wide_floats(graph, x, |graph, mut x| {
            let mut covered = 1;
            while covered < len {
                let finished = graph.slice(x, axis, 0..covered)?;
                let later = graph.slice(x, axis, covered..len)?;
                let earlier = graph.slice(x, axis, 0..len - covered)?;
                let pairs = graph.layer(Stack { axis: 0 }, [earlier, later])?;
                let combined = log_sum_exp(graph, pairs, sum_of_pairs)?;
                x = graph.concat(&[finished, combined], axis)?;
                covered *= 2;
            }
            Ok(x)
        })
    })
}

fn arg_reduce(node: &mut OnnxNode, extreme: Extreme) -> Outputs {
    let axis = node.attr_or("axis", 0)?;
    let keep_dims = node.attr_or("keepdims", true)?;
    let last = node.attr_or("select_last_index", false)?;
    node.lower(move |graph, [x], []| {
        let axes = Axes::resolve(&[axis], &graph.shape(x))?;
        graph.layer(ArgReduce { extreme, axes, keep_dims, last, index_type: DataType::I64 }, [x])
    })
}

/// A running sum or product.
fn cumulative(node: &mut OnnxNode, op: ReduceOp) -> Outputs {
    let exclusive = node.attr_or("exclusive", false)?;
    let reverse = node.attr_or("reverse", false)?;
    node.lower(move |graph, [x, axis], []| {
        let axis = graph.shape(x).axis(graph.int(axis)?)?;
        graph.layer(Cumulative { axis, product: op == ReduceOp::Product, exclusive, reverse }, [x])
    })
}

fn top_k(node: &mut OnnxNode) -> Outputs {
    if node.opset < 10 {
        let k: i64 = node.required_attr("k")?;
        node.supply_input(1, Tensor::scalar(k))?;
    }
    // The results are always sorted. Without this attribute, any order is right.
    node.ignore_attr("sorted");
    let axis = node.attr_or("axis", -1)?;
    let extreme = if node.attr_or("largest", true)? { Extreme::Max } else { Extreme::Min };
    node.lower(move |graph, [x, k], []| {
        let top_k = TopK { axis: graph.shape(x).axis(axis)?, k: graph.size(k, "k")?, extreme };
        let values_and_indices = graph.node(top_k.into(), vec![Some(x)], &[])?;
        Ok([values_and_indices[0], values_and_indices[1]])
    })
}
