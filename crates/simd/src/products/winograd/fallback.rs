//! Recomputing, with the implicit GEMM, the tiles of floats that the [screen](super::screen) marks.

use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::Context;
use inferrite_kernels::MatMut;

use super::filter_stats::FilterStats;
use super::screen::Screen;
use crate::products::fused::FusedProduct;
use crate::products::gemm::ImplicitGemm;
use crate::products::geometry::Geometry;
use crate::products::stage::OutputIndex;

/// What a float layer keeps beside its transformed weights, to find and recompute inaccurate tiles.
pub(super) struct Fallback {
    /// The same layer, with the same epilogue.
    pub gemm: ImplicitGemm,
    stats: Arc<Option<FilterStats<Vec<f32>>>>,
}

impl Fallback {
    pub fn new(gemm: ImplicitGemm, product: &FusedProduct<'_>, context: &Context<'_>) -> Result<Self> {
        let channels = product.geometry.input_channels;
        let stats = context.weights.get_or_pack([product.filter.constant.id()], &[], || {
            Ok((FilterStats::of(gemm.weights(), channels), channels * size_of::<f32>()))
        })?;
        Ok(Self { gemm, stats })
    }

    /// What the screen needs, or `None` if the filter needs the fallback for every tile.
    pub fn filter_stats(&self) -> Option<FilterStats<&[f32]>> {
        (*self.stats).as_ref().map(FilterStats::borrowed)
    }
}

/// Computes a block of the output by direct sums, given its first element and the thread's scratch.
pub(super) type DirectSums<'a> = dyn Fn(OutputIndex, MatMut<'_, u8>, &mut [u8]) + 'a;

/// Overwrites the marked tiles of `output`, which is whole lines of one image from `at` on.
pub(super) fn recompute(
    direct_sums: &DirectSums<'_>,
    geometry: &Geometry,
    screen: &Screen<'_>,
    at: OutputIndex,
    mut output: MatMut<'_, u8>,
    scratch: &mut [u8],
) {
    let width = geometry.x.output;
    let side = screen.tile_side();
    let top = geometry.locate(at.pixel).line;
    let bottom = top + output.rows() / width;
    for tile_row in top / side..bottom.div_ceil(side) {
        let lines = top.max(tile_row * side)..bottom.min((tile_row + 1) * side);
        for columns in screen.marked_columns(tile_row) {
            // Whole lines adjoin, and are then one run of pixels.
            let lines_per_call = if columns.len() == width { lines.len() } else { 1 };
            for line in lines.clone().step_by(lines_per_call) {
                let start = (line - top) * width + columns.start;
                let target = output.block(start..start + lines_per_call * columns.len(), 0..output.columns());
                direct_sums(at.plus_pixels(start), target, scratch);
            }
        }
    }
}
