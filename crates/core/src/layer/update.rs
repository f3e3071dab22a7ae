//! [`Update`], the layer that writes to a cache.

use super::operands::{self, Operands};
use crate::{Result, TensorInfo, ensure};

/// `x`, with `rows` in the place of those that start at an offset along an axis.
///
/// `rows` has the type of `x`, and its shape but along that axis. The offsets are `i32` or `i64`: one for the whole
/// tensor, or one for each index of the first axis. One at which the rows do not fit is an error at run time.
///
/// The runtime writes the rows into the memory of `x` where it can, and then copies nothing else: see
/// [`Workload::can_update_in_place`](crate::backend::Workload::can_update_in_place).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Update {
    /// The axis along which the offsets count.
    pub axis: usize,
}

impl Update {
    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x, rows, offsets] = inputs.exactly()?;
        let axis = self.axis;
        operands::identical(x, rows)?;
        operands::indices(offsets)?;
        x.shape().check_axis(axis)?;
        let fits_along = |other: usize| {
            let (part, whole) = (rows.shape().extent(other), x.shape().extent(other));
            if other == axis { part <= whole } else { part == whole }
        };
        ensure!(
            rows.rank() == x.rank() && (0..x.rank()).all(fits_along),
            "the rows {rows} do not fit {x} along axis {axis}"
        );
        let count = offsets.volume();
        ensure!(
            count == 1 || (axis > 0 && count == x.shape().extent(0)),
            "the offsets {offsets} are neither one, nor one for each item of {x}"
        );
        Ok(x.clone())
    }
}
