//! Operators that run along axes.

use inferrite_core::layer::{ArgReduce, Axes, Cumulative, Extreme, Reduce, ReduceOp, Softmax, TopK};

use super::{Entry, count};
use crate::op::{Op, Outputs, options};

pub const OPERATORS: &[Entry] = &[
    ("ARG_MAX", 2..=2, |op| arg_reduce(op, Extreme::Max)),
    ("ARG_MIN", 2..=2, |op| arg_reduce(op, Extreme::Min)),
    ("CUMSUM", 2..=2, cumsum),
    ("LOG_SOFTMAX", 1..=1, |op| softmax(op, 1.0, true)),
    ("MEAN", 2..=2, |op| reduce(op, ReduceOp::Mean)),
    ("REDUCE_ALL", 2..=2, |op| reduce(op, ReduceOp::Min)),
    ("REDUCE_ANY", 2..=2, |op| reduce(op, ReduceOp::Max)),
    ("REDUCE_MAX", 2..=2, |op| reduce(op, ReduceOp::Max)),
    ("REDUCE_MIN", 2..=2, |op| reduce(op, ReduceOp::Min)),
    ("REDUCE_PROD", 2..=2, |op| reduce(op, ReduceOp::Product)),
    ("SOFTMAX", 1..=1, |op| softmax(op, options!(op, Softmax).beta()?, false)),
    ("SUM", 2..=2, |op| reduce(op, ReduceOp::Sum)),
    ("TOPK_V2", 2..=2, top_k),
];

/// An empty list of axes reduces nothing, and so does any list on a scalar.
fn reduce(op: &mut Op, function: ReduceOp) -> Outputs {
    let (keep_dims, element) = (options!(op, Reducer).value()?, op.output_type()?);
    op.lower(move |graph, [x, axes]| {
        let shape = graph.info(x).shape();
        let axes = if shape.is_empty() { Axes::default() } else { Axes::resolve(&graph.ints(axes)?, shape)? };
        graph.layer_as(Reduce { op: function, axes, keep_dims }, [x], &element)
    })
}

fn arg_reduce(op: &mut Op, extreme: Extreme) -> Outputs {
    let index_type = op.output_type()?.dtype;
    op.lower(move |graph, [x, axis]| {
        let axes = Axes::resolve(&[graph.int(axis)?], graph.info(x).shape())?;
        graph.layer(ArgReduce { extreme, axes, keep_dims: false, last: false, index_type }, [x])
    })
}

fn cumsum(op: &mut Op) -> Outputs {
    let o = options!(op, Cumsum);
    let (exclusive, reverse, element) = (o.exclusive()?, o.reverse()?, op.output_type()?);
    op.lower(move |graph, [x, axis]| {
        let axis = graph.info(x).shape().axis(graph.int(axis)?)?;
        graph.layer_as(Cumulative { axis, product: false, exclusive, reverse }, [x], &element)
    })
}

fn softmax(op: &mut Op, beta: f32, log: bool) -> Outputs {
    let element = op.output_type()?;
    op.lower(move |graph, [x]| {
        let axis = graph.info(x).shape().axis(-1)?;
        graph.layer_as(Softmax { axis, beta, log }, [x], &element)
    })
}

fn top_k(op: &mut Op) -> Outputs {
    op.lower_all(2, |graph, inputs| {
        let [x, k] = graph.required(inputs)?;
        let (axis, k) = (graph.info(x).shape().axis(-1)?, count(graph.int(k)?, "k")?);
        graph.node(TopK { axis, k, extreme: Extreme::Max }.into(), vec![Some(x)], &[])
    })
}
