use super::emit::{Inputs, only};
use crate::layer::Axes;
use crate::{DataType, Result, Shape, StaticGraph, Tensor, ValueId, ensure};

lowerings!(Squeeze, ExpandDims, Flatten, ShapeOf, Rank);

/// Removes axes of extent 1.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Squeeze {
    /// The axes to remove; `None` for all that can be.
    pub axes: Option<Vec<i64>>,
}

impl Squeeze {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let (x, shape) = only(graph, inputs)?;
        let axes = match &self.axes {
            Some(axes) => Axes::resolve(axes, &shape)?,
            None => Axes::new((0..shape.rank()).filter(|&axis| shape[axis] == 1))?,
        };
        ensure!(axes.elements(&shape) == 1, "axes {axes:?} of shape {shape} do not all have extent 1");
        graph.reshape(x, &axes.reduce(&shape, false)?)
    }
}

/// Inserts axes of extent 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpandDims {
    /// Where the new axes are in the result.
    pub axes: Vec<i64>,
}

impl ExpandDims {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let (x, shape) = only(graph, inputs)?;
        let rank = shape.rank() + self.axes.len();
        let new = Axes::resolve(&self.axes, &Shape::collect((0..rank).map(|_| 1))?)?;
        ensure!(new.iter().count() == self.axes.len(), "axes {:?} name one axis twice", self.axes);
        let mut dims = shape.to_vec();
        new.iter().for_each(|axis| dims.insert(axis, 1));
        graph.reshape(x, &dims)
    }
}

/// Makes a matrix of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flatten {
    /// The axes before this one become the rows. It may equal the rank.
    pub axis: i64,
}

impl Flatten {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let (x, shape) = only(graph, inputs)?;
        let axis = if self.axis == shape.rank() as i64 { shape.rank() } else { shape.axis(self.axis)? };
        graph.reshape(x, &[&shape[..axis], &shape[axis..]].map(|dims| dims.iter().product()))
    }
}

/// The extents of a tensor, as a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShapeOf {
    /// The result's type.
    pub dtype: DataType,
}

impl ShapeOf {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let dims: Vec<_> = only(graph, inputs)?.1.iter().map(|&dim| dim as i64).collect();
        let dims = graph.constant(Tensor::from_slice(&[dims.len()], &dims)?);
        graph.convert(dims, &self.dtype.into())
    }
}

/// The number of a tensor's axes, as a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    /// The result's type.
    pub dtype: DataType,
}

impl Rank {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        graph.scalar(self.dtype, only(graph, inputs)?.1.rank() as f64)
    }
}
