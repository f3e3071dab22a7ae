//! Direct sums for the tiles of floats that the [screen](super::screen) marks.

use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::Context;
use inferrite_kernels::MatMut;

use super::screen::Screen;
use super::survey::{Survey, survey};
use crate::products::dense::Dense;
use crate::products::geometry::Geometry;
use crate::products::stage::{Call, Stage};
use crate::products::unit::Unit;

pub(super) struct Fallback {
    /// The same layer, with the same epilogue.
    pub direct: Dense,
    survey: Arc<Option<Survey>>,
}

impl Fallback {
    pub fn new(direct: Dense, unit: &Unit<'_>, context: &Context<'_>) -> Result<Self> {
        let channels = unit.geometry.channels;
        let make = || Ok((survey(direct.panels(), channels), channels * size_of::<f32>()));
        let survey = context.weights.get_or_pack([unit.filter.constant.id()], &[], make)?;
        Ok(Self { direct, survey })
    }

    /// None if the filter needs direct sums for every tile.
    pub fn survey(&self) -> Option<&Survey> {
        (*self.survey).as_ref()
    }

    /// Overwrites the marked tiles of `output`, which is whole lines of one image from `[pixel, channel]` on.
    pub fn recompute(
        &self,
        call: &Call<'_>,
        geometry: &Geometry,
        screen: &Screen<'_>,
        [pixel, channel]: [usize; 2],
        mut output: MatMut<'_, u8>,
        scratch: &mut [u8],
    ) {
        let (width, side, [_, top, _]) = (geometry.x.output, screen.side(), geometry.locate(pixel));
        let bottom = top + output.rows() / width;
        for row in top / side..bottom.div_ceil(side) {
            let lines = top.max(row * side)..bottom.min((row + 1) * side);
            for columns in screen.marked_columns(row) {
                // Whole lines adjoin, and are then one run of pixels.
                let together = if columns.len() == width { lines.len() } else { 1 };
                for line in lines.clone().step_by(together) {
                    let start = (line - top) * width + columns.start;
                    let target = output.block(start..start + together * columns.len(), 0..output.columns());
                    self.direct.run(call, [pixel + start, channel], target, scratch);
                }
            }
        }
    }
}
