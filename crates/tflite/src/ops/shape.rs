//! Operators that read or change shapes, or make tensors from them.

use inferrite_core::{DataType, Layer, Shape, Tensor, TensorInfo};

use super::{Entry, counts, zeros};
use crate::op::{Op, Outputs, options};

pub const OPERATORS: &[Entry] = &[
    ("BROADCAST_ARGS", 2..=2, broadcast_args),
    ("RESHAPE", 1..=2, reshape),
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

fn zeros_like(op: &mut Op) -> Outputs {
    let element = op.output_type()?;
    op.lower(move |graph, [x]| {
        let shape = *graph.info(x).shape();
        zeros(graph, &element, &shape)
    })
}

fn broadcast_args(op: &mut Op) -> Outputs {
    op.lower(|graph, [a, b]| {
        let shape = Shape::new(&counts(graph, a, "extent")?)?.broadcast(&Shape::new(&counts(graph, b, "extent")?)?)?;
        let info = TensorInfo::new(DataType::I64, &[shape.rank()])?;
        Ok(graph.constant(Tensor::from_fn(info, |axis| shape[axis] as f64)?))
    })
}
