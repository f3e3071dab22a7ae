//! Operators that read a shape, or change it without moving any element.

use super::Inputs;
use crate::layer::Axes;
use crate::{DataType, Extent, Result, Shape, StaticGraph, ValueId, ensure};

impl_lowering!(Squeeze, ExpandDims, Flatten, ShapeOf, Rank);

/// Removes axes of size 1.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Squeeze {
    /// The axes to remove; `None` for all that can be.
    pub axes: Option<Vec<i64>>,
}

impl Squeeze {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let axes = match &self.axes {
            Some(axes) => Axes::resolve(axes, &shape)?,
            None => Axes::new((0..shape.rank()).filter(|&axis| shape.extent(axis) == 1))?,
        };
        ensure!(axes.volume(&shape) == 1, "axes {axes:?} of shape {shape} do not all have size 1");
        graph.reshape(x, &axes.reduce(&shape, false)?)
    }
}

/// Inserts axes of size 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpandDims {
    /// Where the new axes are in the result.
    pub axes: Vec<i64>,
}

impl ExpandDims {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let rank = shape.rank() + self.axes.len();
        // The axes count in the result, of which only the rank is known yet.
        let new_axes = Axes::resolve(&self.axes, &Shape::collect(std::iter::repeat_n(1, rank))?)?;
        ensure!(new_axes.iter().count() == self.axes.len(), "axes {:?} name one axis twice", self.axes);
        let mut dims = Vec::from_iter(shape.extents());
        for axis in new_axes.iter() {
            dims.insert(axis, Extent::ONE);
        }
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
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let axis = if self.axis == shape.rank() as i64 { shape.rank() } else { shape.axis(self.axis)? };
        let rows: Extent = shape.extents().take(axis).product();
        let columns = shape.extents().skip(axis).product();
        graph.reshape(x, &[rows, columns])
    }
}

/// The dimensions of a tensor, as a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShapeOf {
    /// The result's type.
    pub dtype: DataType,
}

impl ShapeOf {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let extents = Vec::from_iter(graph.shape(x).extents());
        graph.extent_list(self.dtype, &[extents.len()], &extents)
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
        let [x] = graph.exact_inputs(inputs)?;
        graph.scalar(self.dtype, graph.rank(x) as f64)
    }
}
