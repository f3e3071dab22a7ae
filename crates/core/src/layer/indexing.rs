//! Layers that read or write at positions that a tensor of indices names.

use super::operands::{self, Operands};
use crate::{DataType, Result, Shape, TensorInfo, ensure};

/// Reads the parts of a tensor that `i32` or `i64` indices name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gather {
    /// Each index picks a slice along `axis`, as NumPy's `take` does.
    Slices {
        /// The axis that is indexed.
        axis: usize,
        /// How many leading axes the tensor and the indices share.
        batch_dims: usize,
    },
    /// Each index picks one element along `axis`; the result has the shape of the indices.
    Elements {
        /// The axis that is indexed.
        axis: usize,
    },
    /// Each row of the indices holds the leading coordinates of a slice.
    Nd {
        /// How many leading axes the tensor and the indices share.
        batch_dims: usize,
    },
}

impl Gather {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Slices { .. } => "Gather",
            Self::Elements { .. } => "GatherElements",
            Self::Nd { .. } => "GatherNd",
        }
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x, indices] = inputs.exactly()?;
        operands::single_scale(x)?;
        x.with_shape(&self.picked(x.shape(), indices)?)
    }

    /// The shape of what `indices` pick from a tensor of shape `x`.
    fn picked(&self, x: &Shape, indices: &TensorInfo) -> Result<Shape> {
        operands::indices(indices)?;
        let index_shape = indices.shape();
        let shares_batch = |batch_dims: usize| {
            batch_dims <= index_shape.rank()
                && index_shape.extents().take(batch_dims).eq(x.extents().take(batch_dims))
        };
        match *self {
            Self::Slices { axis, batch_dims } => {
                x.check_axis(axis)?;
                ensure!(
                    batch_dims <= axis && shares_batch(batch_dims),
                    "indices {indices} and shape {x} do not share {batch_dims} batch dimensions before axis {axis}"
                );
                let picks = index_shape.extents().skip(batch_dims);
                Shape::collect(x.extents().take(axis).chain(picks).chain(x.extents().skip(axis + 1)))
            }
            Self::Elements { axis } => {
                x.check_axis(axis)?;
                let stays_inside =
                    |other: usize| other == axis || index_shape.extent(other) <= x.extent(other);
                let fits = index_shape.rank() == x.rank() && (0..x.rank()).all(stays_inside);
                ensure!(fits, "indices {indices} along axis {axis} do not fit shape {x}");
                Ok(*index_shape)
            }
            Self::Nd { batch_dims } => {
                ensure!(
                    batch_dims < index_shape.rank() && shares_batch(batch_dims),
                    "the rows of indices {indices} and shape {x} do not share {batch_dims} batch dimensions"
                );
                let rows = index_shape.extents().take(index_shape.rank() - 1);
                let coordinates = index_shape[index_shape.rank() - 1];
                let axes = x.rank() - batch_dims;
                ensure!(
                    coordinates <= axes,
                    "indices {indices} have {coordinates} coordinates, but shape {x} has {axes} axes to index"
                );
                Shape::collect(rows.chain(x.extents().skip(batch_dims + coordinates)))
            }
        }
    }
}

/// How a [`Scatter`] combines an update with what is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the others are the binary operations of those names")]
pub enum ScatterOp {
    /// The update replaces it; of several for one place, the last wins.
    Replace,
    Add,
    Mul,
    Min,
    Max,
}

/// A copy of a tensor with updates, in row-major order, at the places that a [`Gather`] would read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scatter {
    /// How the indices name places. The updates have the shape of this gather's result.
    pub places: Gather,
    /// How an update combines with what is there.
    pub op: ScatterOp,
}

impl Scatter {
    pub(super) fn name(&self) -> &'static str {
        match self.places {
            Gather::Slices { .. } => "Scatter",
            Gather::Elements { .. } => "ScatterElements",
            Gather::Nd { .. } => "ScatterNd",
        }
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x, indices, updates] = inputs.exactly()?;
        operands::identical(x, updates)?;
        let expected = self.places.picked(x.shape(), indices)?;
        ensure!(*updates.shape() == expected, "updates {updates} must have shape {expected}");
        Ok(x.clone())
    }
}

pub(super) fn infer_non_zero(inputs: Operands) -> Result<Vec<TensorInfo>> {
    let [x] = inputs.exactly()?;
    operands::single_scale(x)?;
    let coordinates = TensorInfo::new(DataType::I64, &[x.volume(), x.rank().into()])?;
    Ok(vec![coordinates, TensorInfo::plain(DataType::I64, Shape::SCALAR)])
}
