//! Layers that work along whole axes: reductions, running sums, and searches for extremes.

use std::fmt;

use super::operands::{self, Operands};
use crate::{DataType, Error, Extent, Result, Shape, TensorInfo, ensure};

/// A set of axes. An empty set reduces nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Axes(
    /// Bit `i` is set if the set holds axis `i`.
    u8,
);

impl Axes {
    /// These axes, in any order and with any repeats.
    pub fn new(axes: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut bits = 0;
        for axis in axes {
            if axis >= Shape::MAX_RANK {
                return Err(Error::Rank(axis.saturating_add(1)));
            }
            bits |= 1 << axis;
        }
        Ok(Self(bits))
    }

    /// Axes of `shape` that may count from the end.
    pub fn resolve(axes: &[i64], shape: &Shape) -> Result<Self> {
        let mut bits = 0;
        for &axis in axes {
            bits |= 1 << shape.axis(axis)?;
        }
        Ok(Self(bits))
    }

    /// Every axis of `shape`.
    pub fn all(shape: &Shape) -> Self {
        Self(((1u16 << shape.rank()) - 1) as u8)
    }

    /// Whether the set holds `axis`.
    pub fn contains(self, axis: usize) -> bool {
        axis < Shape::MAX_RANK && (self.0 >> axis) & 1 == 1
    }

    /// The axes in ascending order.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..Shape::MAX_RANK).filter(move |&axis| self.contains(axis))
    }

    /// The product of these dimensions of `shape`: how many elements a reduction combines into each result.
    #[track_caller]
    pub fn elements(self, shape: &Shape) -> usize {
        self.volume(shape).get()
    }

    /// Like [`Self::elements`], and it [pins](crate::symbolic) nothing.
    pub fn volume(self, shape: &Shape) -> Extent {
        self.iter().filter(|&axis| axis < shape.rank()).map(|axis| shape.extent(axis)).product()
    }

    /// `shape` with these axes set to 1 or removed.
    pub fn reduce(self, shape: &Shape, keep_dims: bool) -> Result<Shape> {
        self.check(shape)?;
        let extent =
            |(axis, old)| if self.contains(axis) { keep_dims.then_some(Extent::ONE) } else { Some(old) };
        Shape::collect(shape.extents().enumerate().filter_map(extent))
    }

    pub(super) fn check(self, shape: &Shape) -> Result<()> {
        self.iter().try_for_each(|axis| shape.check_axis(axis))
    }
}

impl fmt::Debug for Axes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// How a [`Reduce`] combines elements, and what it gives for none (along an empty axis).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReduceOp {
    /// The sum; 0 for none.
    Sum,
    /// The sum over the count; NaN for none. Integers are summed in 64 bits and truncate, and give 0 for none.
    Mean,
    /// The least, or NaN if any is NaN; the type's greatest value for none. On booleans, "all".
    Min,
    /// The greatest, or NaN if any is NaN; the type's least value for none. On booleans, "any".
    Max,
    /// The product; 1 for none.
    Product,
    /// The sum of squares; 0 for none.
    SumSquares,
}

/// Combines the elements along a set of axes, narrowing to the output's type once, at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduce {
    /// How elements combine.
    pub op: ReduceOp,
    /// The axes that are reduced.
    pub axes: Axes,
    /// Whether those axes stay in the result, with size 1.
    pub keep_dims: bool,
}

impl Reduce {
    pub(super) fn name(&self) -> &'static str {
        match self.op {
            ReduceOp::Sum => "ReduceSum",
            ReduceOp::Mean => "ReduceMean",
            ReduceOp::Min => "ReduceMin",
            ReduceOp::Max => "ReduceMax",
            ReduceOp::Product => "ReduceProduct",
            ReduceOp::SumSquares => "ReduceSumSquares",
        }
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x] = inputs.exactly()?;
        if matches!(self.op, ReduceOp::Min | ReduceOp::Max) {
            // On booleans, these are "all" and "any".
            operands::single_scale(x)?;
        } else {
            operands::numeric(x)?;
        }
        x.with_shape(&self.axes.reduce(x.shape(), self.keep_dims)?)
    }
}

/// One end of an ordering. NaN counts as the extreme in [`ArgReduce`], and as the greatest in [`TopK`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extreme {
    /// The least.
    Min,
    /// The greatest.
    Max,
}

/// The position of the extreme element along a set of axes, counted through them in row-major order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArgReduce {
    /// Which extreme.
    pub extreme: Extreme,
    /// The axes that are searched.
    pub axes: Axes,
    /// Whether those axes stay in the result, with size 1.
    pub keep_dims: bool,
    /// Whether the last of equal extremes wins. Otherwise the first does.
    pub last: bool,
    /// `I32` or `I64`.
    pub index_type: DataType,
}

impl ArgReduce {
    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x] = inputs.exactly()?;
        operands::single_scale(x)?;
        let output = TensorInfo::plain(self.index_type, self.axes.reduce(x.shape(), self.keep_dims)?);
        operands::indices(&output)?;
        let candidates = self.axes.volume(x.shape());
        ensure!(candidates > 0 || output.is_empty(), "{x} has no elements along axes {:?}", self.axes);
        let countable = self.index_type == DataType::I64 || candidates <= i32::MAX;
        ensure!(countable, "the positions along axes {:?} of {x} do not fit in i32", self.axes);
        Ok(output)
    }
}

/// Running sums or products along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cumulative {
    /// The axis to run along.
    pub axis: usize,
    /// Whether elements are multiplied. Otherwise they are added.
    pub product: bool,
    /// Whether each result leaves out its own element.
    pub exclusive: bool,
    /// Whether the run starts at the end.
    pub reverse: bool,
}

impl Cumulative {
    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x] = inputs.exactly()?;
        operands::numeric(x)?;
        x.shape().check_axis(self.axis)?;
        Ok(x.clone())
    }
}

/// The `k` most extreme elements along an axis, most extreme first, and their `i64` indices.
///
/// Equal elements keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopK {
    /// The axis that is searched.
    pub axis: usize,
    /// How many are kept.
    pub k: usize,
    /// Which extreme.
    pub extreme: Extreme,
}

impl TopK {
    pub(super) fn infer(&self, inputs: Operands) -> Result<Vec<TensorInfo>> {
        let [x] = inputs.exactly()?;
        operands::numeric(x)?;
        let shape = x.shape().with(self.axis, self.k)?;
        ensure!(
            x.shape().extent(self.axis) >= self.k,
            "{x} has fewer than {} elements along axis {}",
            self.k,
            self.axis
        );
        Ok(vec![x.with_shape(&shape)?, TensorInfo::plain(DataType::I64, shape)])
    }
}
