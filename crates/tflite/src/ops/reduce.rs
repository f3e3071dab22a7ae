//! Operators that run along axes: reductions, cumulative sums, softmax and top-k.

use inferrite_core::ValueId;
use inferrite_core::layer::{ArgReduce, Axes, Cumulative, Extreme, Reduce, ReduceOp, Softmax, TopK};

use super::{OperatorDef, def};
use crate::Result;
use crate::operator::{FileOperator, builtin_options};

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("ARG_MAX", 2..=2, |op| arg_reduce(op, Extreme::Max)),
    def("ARG_MIN", 2..=2, |op| arg_reduce(op, Extreme::Min)),
    def("CUMSUM", 2..=2, cumsum),
    def("LOG_SOFTMAX", 1..=1, log_softmax),
    def("MEAN", 2..=2, |op| reduce(op, ReduceOp::Mean)),
    // Of booleans, the least is whether all are true, and the greatest whether any is.
    def("REDUCE_ALL", 2..=2, |op| reduce(op, ReduceOp::Min)),
    def("REDUCE_ANY", 2..=2, |op| reduce(op, ReduceOp::Max)),
    def("REDUCE_MAX", 2..=2, |op| reduce(op, ReduceOp::Max)),
    def("REDUCE_MIN", 2..=2, |op| reduce(op, ReduceOp::Min)),
    def("REDUCE_PROD", 2..=2, |op| reduce(op, ReduceOp::Product)),
    def("SOFTMAX", 1..=1, softmax),
    def("SUM", 2..=2, |op| reduce(op, ReduceOp::Sum)),
    def("TOPK_V2", 2..=2, top_k),
];

/// An empty list of axes reduces nothing, and so does any list on a scalar.
fn reduce(op: &mut FileOperator, function: ReduceOp) -> Result<Vec<ValueId>> {
    let keep_dims = builtin_options!(op, Reducer).value()?;
    let output_type = op.output_type()?;
    op.lower(move |graph, [x, axes]| {
        let shape = graph.shape(x);
        let axes =
            if shape.rank() == 0 { Axes::default() } else { Axes::resolve(&graph.ints(axes)?, &shape)? };
        graph.layer_as(Reduce { op: function, axes, keep_dims }, [x], &output_type)
    })
}

fn arg_reduce(op: &mut FileOperator, extreme: Extreme) -> Result<Vec<ValueId>> {
    let index_type = op.output_type()?.dtype;
    op.lower(move |graph, [x, axis]| {
        let axes = Axes::resolve(&[graph.int(axis)?], &graph.shape(x))?;
        graph.layer(ArgReduce { extreme, axes, keep_dims: false, last: false, index_type }, [x])
    })
}

fn cumsum(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, Cumsum);
    let exclusive = options.exclusive()?;
    let reverse = options.reverse()?;
    let output_type = op.output_type()?;
    op.lower(move |graph, [x, axis]| {
        let axis = graph.shape(x).axis(graph.int(axis)?)?;
        graph.layer_as(Cumulative { axis, product: false, exclusive, reverse }, [x], &output_type)
    })
}

fn softmax(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let beta = builtin_options!(op, Softmax).beta()?;
    along_last_axis(op, move |axis| Softmax { axis, beta, log: false })
}

fn log_softmax(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    along_last_axis(op, |axis| Softmax { axis, beta: 1.0, log: true })
}

/// Adds a lowering to the layer that `softmax_along` gives for the input's last axis.
fn along_last_axis(
    op: &mut FileOperator,
    softmax_along: impl Fn(usize) -> Softmax + Send + Sync + 'static,
) -> Result<Vec<ValueId>> {
    let output_type = op.output_type()?;
    op.lower(move |graph, [x]| graph.layer_as(softmax_along(graph.shape(x).axis(-1)?), [x], &output_type))
}

/// Gives the `k` greatest values along the last axis, and their indices.
fn top_k(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower_many(2, |graph, inputs| {
        let [x, k] = graph.required(inputs)?;
        let top_k = TopK { axis: graph.shape(x).axis(-1)?, k: graph.size(k, "k")?, extreme: Extreme::Max };
        graph.node(top_k.into(), vec![Some(x)], &[])
    })
}
