//! The rotation with which a transformer tells its queries and keys their positions.

use super::operands::{self, Operands};
use crate::error::ensure_operands;
use crate::{Result, TensorInfo, ensure};

/// Rotary position embedding, on floats: each pair `(a, b)` of features along the last axis of `x` becomes
/// `(a * cos - b * sin, b * cos + a * sin)`. Features beyond the pairs stay as they are.
///
/// `cos` and `sin` have one shape, whose other axes broadcast to those of `x`. Its last axis has an element for each
/// pair or else, unless the pairs are interleaved, for each of their features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotary {
    /// How many pairs are rotated.
    pub pairs: usize,
    /// Whether a pair is two neighbours. Otherwise it is features `i` and `i + pairs`.
    pub interleaved: bool,
}

impl Rotary {
    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x, cos, sin] = inputs.exactly()?;
        ensure_operands!(x.dtype().is_float(), "needs floats, not {x}");
        operands::identical(x, cos)?;
        operands::identical(x, sin)?;
        let Self { pairs, interleaved } = *self;
        let features = pairs.saturating_mul(2);
        let depth = x.shape().extents().next_back();
        ensure!(depth.is_some_and(|depth| depth >= features), "{x} has no room for {pairs} pairs");

        let width = cos.shape().extents().next_back();
        let width = width.filter(|&width| width == pairs || (!interleaved && width == features));
        let rows = width.map(|width| x.shape().with(x.rank() - 1, width)).transpose()?;
        let fits = cos.shape() == sin.shape() && rows.is_some_and(|rows| cos.shape().broadcasts_to(&rows));
        ensure!(fits, "the tables {cos} and {sin} do not fit {pairs} pairs of {x}");
        Ok(x.clone())
    }
}
