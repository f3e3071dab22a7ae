//! Operators that read or change shapes, or make tensors from them.

use inferrite_core::lowering::{ExpandDims, Fill, Range, Rank, ShapeOf, Squeeze};
use inferrite_core::{DataType, Layer, Shape, Tensor, TensorInfo};

use super::{Entry, counts, zeros};
use crate::op::{Op, Outputs, options};

pub const OPERATORS: &[Entry] = &[
    ("BROADCAST_ARGS", 2..=2, broadcast_args),
    ("EXPAND_DIMS", 2..=2, expand_dims),
    ("FILL", 2..=2, |op| op.lower(|graph, [dims, value]| graph.layer(Fill, [dims, value]))),
    ("RANGE", 3..=3, |op| op.layer(Range)),
    ("RANK", 1..=1, |op| op.lower(|graph, [x]| graph.layer(Rank { dtype: DataType::I32 }, [x]))),
    ("RESHAPE", 1..=2, reshape),
    ("SHAPE", 1..=1, |op| op.lower(|graph, [x]| graph.layer(ShapeOf { dtype: DataType::I64 }, [x]))),
    ("SQUEEZE", 1..=1, squeeze),
    ("ZEROS_LIKE", 1..=1, zeros_like),
];

/// The shape is the second input if that is a vector, and an option if not.
fn reshape(op: &mut Op) -> Outputs {
    let mut listed = op.scope.file.list(options!(op, Reshape).values())?;
    // Early converters wrote a scalar's shape like this.
    if listed == [0] {
        listed.clear();
    }
    op.lower_all(1, move |graph, inputs| {
        let dims = match inputs.get(1) {
            Some(&Some(dims)) if graph.info(dims).rank() == 1 || listed.is_empty() => graph.ints(dims)?,
            _ => listed.iter().map(|&dim| dim.into()).collect(),
        };
        Ok(vec![graph.layer(Layer::Reshape(dims), [inputs[0]])?])
    })
}

fn squeeze(op: &mut Op) -> Outputs {
    let mut axes: Vec<i64> = op.scope.file.tables(options!(op, Squeeze).values())?.map(i64::from).collect();
    axes.dedup();
    let axes = Some(axes).filter(|axes| !axes.is_empty());
    op.lower(move |graph, [x]| graph.layer(Squeeze { axes: axes.clone() }, [x]))
}

fn expand_dims(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, axis]| graph.layer(ExpandDims { axes: vec![graph.int(axis)?] }, [x]))
}

fn zeros_like(op: &mut Op) -> Outputs {
    let element = op.output_type()?;
    op.lower(move |graph, [x]| {
        let shape = *graph.info(x).shape();
        zeros(graph, &element, &shape)
    })
}

fn broadcast_args(op: &mut Op) -> Outputs {
    op.lower(|graph, [a, b]| {
        let shape = Shape::new(&counts(graph, a, "extent")?)?
            .broadcast(&Shape::new(&counts(graph, b, "extent")?)?)?;
        let info = TensorInfo::new(DataType::I64, &[shape.rank()])?;
        Ok(graph.constant(Tensor::from_fn(info, |axis| shape[axis] as f64)?))
    })
}
