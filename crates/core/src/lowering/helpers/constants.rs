//! Constants that follow a pattern.
//!
//! They are written as layers on a scalar, which the graph folds. So a large one is only a recipe: it takes no
//! memory until it is read, and is the same constant in every plan.

use crate::layer::Cumulative;
use crate::{
    DataType, ElementType, Extent, Result, Shape, StaticGraph, Supplied, TensorInfo, ToShape, ValueId,
};

/// Writing up to this many positions takes less time than folding the two layers that would give them.
const MAX_WRITTEN_POSITIONS: usize = 64;

impl StaticGraph {
    /// A constant that holds one number everywhere. For a quantized type, that is the stored integer.
    pub fn full(
        &mut self,
        element: impl Into<ElementType>,
        dims: &(impl ToShape + ?Sized),
        number: f64,
    ) -> Result<ValueId> {
        let scalar = self.numbers(TensorInfo::new(element.into(), &[])?, |_| number)?;
        self.broadcast(scalar, dims)
    }

    /// A constant that stands for zero everywhere. For a quantized type, it holds the zero point.
    pub fn zeros(
        &mut self,
        element: impl Into<ElementType>,
        dims: &(impl ToShape + ?Sized),
    ) -> Result<ValueId> {
        let element = element.into();
        let zero_point = element.quantization.as_ref().map_or(0, |quantization| quantization.zero_point(0));
        self.full(element, dims, zero_point.into())
    }

    /// A constant of an integer type, in which each element is its own index along `axis`.
    pub fn positions(
        &mut self,
        dtype: DataType,
        dims: &(impl ToShape + ?Sized),
        axis: usize,
    ) -> Result<ValueId> {
        let shape = dims.to_shape()?;
        shape.check_axis(axis)?;
        if !shape.is_fixed() {
            let along_axis = self.iota(shape.extent(axis), shape.rank() - axis - 1)?;
            let along_axis = self.cast(along_axis, dtype)?;
            return self.broadcast(along_axis, &shape);
        }
        if shape.elements() <= MAX_WRITTEN_POSITIONS {
            let split = shape.around(axis);
            let position = |index: usize| (index / split.inner % split.len) as f64;
            return self.numbers(TensorInfo::plain(dtype, shape), position);
        }
        let ones = self.full(dtype, dims, 1.0)?;
        self.sum_of_earlier(ones, axis)
    }

    /// `0, 1, ... len - 1` as `i64`, followed by `trailing_axes` axes of size 1. It broadcasts along the axis that
    /// has that many after it.
    pub fn iota(&mut self, len: impl Into<Extent>, trailing_axes: usize) -> Result<ValueId> {
        let len = len.into();
        let shape = Shape::collect([len].into_iter().chain(std::iter::repeat_n(Extent::ONE, trailing_axes)))?;
        if len.is_fixed() {
            return self.positions(DataType::I64, &shape, 0);
        }
        let vector = self.supplied(TensorInfo::new(DataType::I64, &[len])?, Supplied::Positions { len });
        self.reshape(vector, &shape)
    }

    /// `0, step, 2 * step, ...`: a vector of `len` elements, in the type of the scalar `step`.
    pub fn multiples(&mut self, step: ValueId, len: impl Into<Extent>) -> Result<ValueId> {
        let len = len.into();
        let steps = self.broadcast(step, &[len])?;
        self.sum_of_earlier(steps, 0)
    }

    /// Replaces each element by the sum of those before it along an axis.
    fn sum_of_earlier(&mut self, x: ValueId, axis: usize) -> Result<ValueId> {
        self.layer(Cumulative { axis, product: false, exclusive: true, reverse: false }, [x])
    }
}
