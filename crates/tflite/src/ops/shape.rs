//! Operators that read or change shapes, or make tensors from them.

use inferrite_core::lowering::{ExpandDims, Fill, Range, Rank, ShapeOf, Squeeze};
use inferrite_core::{DataType, Extent, ValueId};

use super::{OperatorDef, def};
use crate::Result;
use crate::operator::{FileOperator, builtin_options};

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("BROADCAST_ARGS", 2..=2, broadcast_args),
    def("EXPAND_DIMS", 2..=2, expand_dims),
    def("FILL", 2..=2, |op| op.lower(|graph, [dims, value]| graph.layer(Fill, [dims, value]))),
    def("RANGE", 3..=3, |op| op.layer(Range)),
    def("RANK", 1..=1, |op| op.lower(|graph, [x]| graph.layer(Rank { dtype: DataType::I32 }, [x]))),
    def("RESHAPE", 1..=2, reshape),
    def("SHAPE", 1..=1, |op| op.lower(|graph, [x]| graph.layer(ShapeOf { dtype: DataType::I64 }, [x]))),
    def("SQUEEZE", 1..=1, squeeze),
    def("ZEROS_LIKE", 1..=1, zeros_like),
];

/// A file gives the new shape as a second input, in the options, or in both. An input that is a vector wins.
fn reshape(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let mut option_dims: Vec<_> =
        op.file().iter(builtin_options!(op, Reshape).values())?.map(Extent::from).collect();
    // Early converters wrote a scalar's shape like this.
    if option_dims == [0] {
        option_dims.clear();
    }
    op.lower_with_optional(move |graph, [x], [input_dims]| {
        let dims = match input_dims {
            Some(dims) if graph.rank(dims) == 1 || option_dims.is_empty() => graph.extents(dims)?,
            _ => option_dims.clone(),
        };
        graph.reshape(x, &graph.info(x).shape_with_rest(&dims)?)
    })
}

/// Without a list of axes, it removes every axis of size 1.
fn squeeze(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let mut axes: Vec<_> = op.file().iter(builtin_options!(op, Squeeze).values())?.map(i64::from).collect();
    axes.dedup();
    let axes = if axes.is_empty() { None } else { Some(axes) };
    op.lower(move |graph, [x]| graph.layer(Squeeze { axes: axes.clone() }, [x]))
}

fn expand_dims(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [x, axis]| graph.layer(ExpandDims { axes: vec![graph.int(axis)?] }, [x]))
}

fn zeros_like(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let output_type = op.output_type()?;
    op.lower(move |graph, [x]| graph.zeros(output_type.clone(), &graph.shape(x)))
}

/// Takes two shapes, and gives the shape that they broadcast to.
fn broadcast_args(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [a, b]| {
        let shape = graph.shape_from(a)?.broadcast(&graph.shape_from(b)?)?;
        graph.extent_list(DataType::I32, &[shape.rank()], &Vec::from_iter(shape.extents()))
    })
}
