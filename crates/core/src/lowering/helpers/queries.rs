//! What a lowering can find out about its inputs: which are there, their types and shapes, and their contents.

use crate::error::ensure_operands;
use crate::{DataType, ElementType, Extent, Result, Shape, StaticGraph, ValueId, ensure, invalid};

impl StaticGraph {
    /// A lowering's `N` required inputs and the `M` optional ones after them. More than those are an error.
    ///
    /// The pattern gives both numbers: `let ([x, weights], [bias]) = graph.unpack_inputs(inputs)?`.
    pub fn unpack_inputs<const N: usize, const M: usize>(
        &self,
        inputs: &[Option<ValueId>],
    ) -> Result<([ValueId; N], [Option<ValueId>; M])> {
        ensure_operands!(inputs.len() <= N + M, "takes at most {} inputs, but has {}", N + M, inputs.len());
        let optional = std::array::from_fn(|index| inputs.get(N + index).copied().flatten());
        Ok((self.required(inputs)?, optional))
    }

    /// The inputs of a lowering that takes exactly `N`. Unlike [`required`](Self::required), it refuses more.
    pub fn exact_inputs<const N: usize>(&self, inputs: &[Option<ValueId>]) -> Result<[ValueId; N]> {
        let (required, []) = self.unpack_inputs(inputs)?;
        Ok(required)
    }

    /// A copy of a value's shape, which can be kept while layers are added.
    pub fn shape(&self, x: ValueId) -> Shape {
        *self.info(x).shape()
    }

    /// The number of a value's dimensions.
    pub fn rank(&self, x: ValueId) -> usize {
        self.info(x).rank()
    }

    /// The dimensions of a value whose rank must be `N`: `let [batch, height, width, channels] = graph.dims(x)?`.
    #[track_caller]
    pub fn dims<const N: usize>(&self, x: ValueId) -> Result<[usize; N]> {
        (*self.shape(x)).try_into().map_err(|_| invalid!("{} must have {N} axes", self.info(x)))
    }

    /// Like [`Self::dims`], and it [pins](crate::symbolic) none of them.
    pub fn dim_extents<const N: usize>(&self, x: ValueId) -> Result<[Extent; N]> {
        let shape = self.info(x).shape();
        ensure!(shape.rank() == N, "{} must have {N} axes", self.info(x));
        Ok(std::array::from_fn(|axis| shape.extent(axis)))
    }

    /// The shape that a list of integers spells.
    pub fn shape_from(&self, list: ValueId) -> Result<Shape> {
        Shape::collect(self.extents(list)?)
    }

    /// The type in which a value's elements are stored.
    pub fn dtype(&self, x: ValueId) -> DataType {
        self.info(x).dtype()
    }

    /// A copy of a value's type, together with its scales and zero points if it is quantized.
    pub fn element_type(&self, x: ValueId) -> ElementType {
        self.info(x).element().clone()
    }

    /// The stored [contents](Self::contents) of a tensor with one element, of any type.
    #[track_caller]
    pub fn float(&self, x: ValueId) -> Result<f64> {
        ensure!(self.info(x).is_single(), "expected a single value, found {}", self.info(x));
        Ok(self.floats(x)?[0])
    }

    /// The [contents](Self::contents) of a tensor with one integer that must not be negative, such as a count.
    /// An error calls it `what`.
    #[track_caller]
    pub fn size(&self, x: ValueId, what: &str) -> Result<usize> {
        non_negative(self.int(x)?, what)
    }

    /// The [contents](Self::contents) of a list of integers that must not be negative, such as a shape. An error
    /// calls the offending one `what`.
    #[track_caller]
    pub fn sizes(&self, x: ValueId, what: &str) -> Result<Vec<usize>> {
        self.ints(x)?.into_iter().map(|number| non_negative(number, what)).collect()
    }
}

/// A size or count that a model gives as a signed number. An error calls it `what`.
///
/// With 32-bit addresses it is cut down to `isize::MAX`. That is still more than any extent, so a number that stands
/// for "all of them" keeps its meaning, and a size is still refused.
pub fn non_negative(number: impl Into<i64>, what: &str) -> Result<usize> {
    let number = number.into();
    usize::try_from(number.min(isize::MAX as i64)).map_err(|_| invalid!("{what} {number} is negative"))
}
