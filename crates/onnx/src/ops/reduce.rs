//! Operators that combine or rank the elements along axes.

use inferrite_core::layer::{
    ArgReduce, Axes, CompareOp, Cumulative, Extreme, Reduce, ReduceOp, TopK, UnaryOp,
};
use inferrite_core::lowering::Stack;
use inferrite_core::{DataType, StaticGraph, Tensor, ValueId};

use super::Operator;
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("ArgMax", |n| arg_reduce(n, Extreme::Max)),
    ("ArgMin", |n| arg_reduce(n, Extreme::Min)),
    ("CumProd", |n| cumulative(n, true)),
    ("CumSum", |n| cumulative(n, false)),
    ("LogCumSumExp", log_cum_sum_exp),
    ("ReduceL1", |n| reduce(n, ReduceOp::Sum, l1)),
    ("ReduceL2", |n| reduce(n, ReduceOp::SumSquares, |g, x, reduce| then(g, x, reduce, UnaryOp::Sqrt))),
    ("ReduceLogSum", |n| reduce(n, ReduceOp::Sum, |g, x, reduce| then(g, x, reduce, UnaryOp::Log))),
    ("ReduceLogSumExp", |n| reduce(n, ReduceOp::Sum, log_sum_exp)),
    ("ReduceMax", |n| reduce(n, ReduceOp::Max, plain)),
    ("ReduceMean", |n| reduce(n, ReduceOp::Mean, plain)),
    ("ReduceMin", |n| reduce(n, ReduceOp::Min, plain)),
    ("ReduceProd", |n| reduce(n, ReduceOp::Product, plain)),
    ("ReduceSum", |n| reduce(n, ReduceOp::Sum, plain)),
    ("ReduceSumSquare", |n| reduce(n, ReduceOp::SumSquares, plain)),
    ("TopK", top_k),
];

fn reduce(n: &mut Node, op: ReduceOp, formula: fn(&mut StaticGraph, ValueId, Reduce) -> Lowered) -> Outputs {
    n.became_input(if n.op == "ReduceSum" { 13 } else { 18 }, "axes", 1)?;
    let (keep_dims, empty_is_none) = (n.or("keepdims", true)?, n.or("noop_with_empty_axes", false)?);
    n.lower(move |g, [x], [axes]| {
        let axes = match axes.filter(|&axes| g.info(axes).elements() > 0) {
            Some(axes) => Axes::resolve(&g.list(axes)?, &g.shape(x))?,
            None if empty_is_none => Axes::default(),
            None => Axes::all(&g.shape(x)),
        };
        formula(g, x, Reduce { op, axes, keep_dims })
    })
}

fn plain(g: &mut StaticGraph, x: ValueId, reduce: Reduce) -> Lowered {
    g.layer(reduce, [x])
}

fn l1(g: &mut StaticGraph, x: ValueId, sum: Reduce) -> Lowered {
    let magnitudes = g.unary(UnaryOp::Abs, x)?;
    g.layer(sum, [magnitudes])
}

fn then(g: &mut StaticGraph, x: ValueId, reduce: Reduce, finish: UnaryOp) -> Lowered {
    g.widened(x, |g, x| {
        let reduced = g.layer(reduce, [x])?;
        g.unary(finish, reduced)
    })
}

fn log_sum_exp(g: &mut StaticGraph, x: ValueId, sum: Reduce) -> Lowered {
    g.widened(x, |g, x| {
        // Subtracting the greatest element keeps `exp` from overflowing, but an infinite one would give NaN.
        let peak = g.reduce(ReduceOp::Max, x, sum.axes)?;
        let magnitude = g.unary(UnaryOp::Abs, peak)?;
        let finite = g.compare(CompareOp::Less, magnitude, f64::INFINITY)?;
        let peak = g.select(finite, peak, 0.0)?;
        let shifted = g.sub(x, peak)?;
        let powers = g.unary(UnaryOp::Exp, shifted)?;
        let logarithm = then(g, powers, sum, UnaryOp::Log)?;
        let peak = g.reshape(peak, &g.shape(logarithm))?;
        g.add(logarithm, peak)
    })
}

/// Each round doubles the length of the run that every element covers.
fn log_cum_sum_exp(n: &mut Node) -> Outputs {
    let axis = n.or("axis", 0)?;
    n.lower(move |g, [x], []| {
        let (shape, axis) = (g.shape(x), g.shape(x).axis(axis)?);
        let pairs = Reduce { op: ReduceOp::Sum, axes: Axes::new([0])?, keep_dims: false };
        g.widened(x, |g, mut x| {
            for reach in (0..usize::BITS).map(|round| 1 << round).take_while(|&reach| reach < shape[axis]) {
                let (done, later) = (g.slice(x, axis, 0..reach)?, g.slice(x, axis, reach..shape[axis])?);
                let earlier = g.slice(x, axis, 0..shape[axis] - reach)?;
                let both = g.layer(Stack { axis: 0 }, [earlier, later])?;
                let joined = log_sum_exp(g, both, pairs)?;
                x = g.concat(&[done, joined], axis)?;
            }
            Ok(x)
        })
    })
}

fn arg_reduce(n: &mut Node, extreme: Extreme) -> Outputs {
    let (axis, keep_dims, last) =
        (n.or("axis", 0)?, n.or("keepdims", true)?, n.or("select_last_index", false)?);
    n.lower(move |g, [x], []| {
        let axes = Axes::resolve(&[axis], &g.shape(x))?;
        g.layer(ArgReduce { extreme, axes, keep_dims, last, index_type: DataType::I64 }, [x])
    })
}

fn cumulative(n: &mut Node, product: bool) -> Outputs {
    let (exclusive, reverse) = (n.or("exclusive", false)?, n.or("reverse", false)?);
    n.lower(move |g, [x, axis], []| {
        g.layer(Cumulative { axis: g.shape(x).axis(g.int(axis)?)?, product, exclusive, reverse }, [x])
    })
}

fn top_k(n: &mut Node) -> Outputs {
    if n.opset < 10 {
        let k: i64 = n.required("k")?;
        n.supply(1, Tensor::scalar(k))?;
    }
    // Without `sorted`, any order is right.
    n.irrelevant("sorted");
    let (axis, largest) = (n.or("axis", -1)?, n.or("largest", true)?);
    let extreme = if largest { Extreme::Max } else { Extreme::Min };
    n.lower(move |g, [x, k], []| {
        let top = TopK { axis: g.shape(x).axis(axis)?, k: g.size(k, "size")?, extreme };
        let outputs = g.node(top.into(), vec![Some(x)], &[])?;
        Ok([outputs[0], outputs[1]])
    })
}
