//! Transforming the sums of a block of tiles back into pixels, and applying the epilogue to those.

use std::ops::Range;

use inferrite_kernels::MatMut;
use inferrite_kernels::product::winograd::{floats, integers};
use inferrite_kernels::product::{self, ByteEpilogue, Clamp, StridedRows};

use super::{RunFilter, Winograd};
use crate::products::epilogue::Epilogue;
use crate::products::stage::{OutputIndex, StageInputs};
use crate::ranges::cut_offsets;

/// Where the results of a block of tiles and one panel go.
pub(super) struct PanelOutput<'a> {
    /// The block's tiles, counted through the image.
    pub tiles: Range<usize>,
    /// The lines of the image that `pixels` covers. Tiles may reach beyond them.
    pub lines: Range<usize>,
    /// The first element of `pixels`.
    pub at: OutputIndex,
    /// Whole lines of the panel's channels.
    pub pixels: MatMut<'a, u8>,
}

impl Winograd {
    /// Transforms each tile's sums straight into the output.
    pub(super) fn finish_floats(
        &self,
        inputs: &StageInputs<'_>,
        filter: &RunFilter<'_>,
        sums: &[f32],
        output: PanelOutput<'_>,
    ) {
        let PanelOutput { tiles, lines, at, pixels } = output;
        let mut pixels = pixels.cast::<f32>();
        let isa = self.format.isa();
        let line_width = self.geometry.x.output;
        let padded_channels = pixels.columns().next_multiple_of(isa.lanes());
        for (index, tile) in tiles.enumerate() {
            let corner = self.corner(tile);
            let part = floats::TilePart {
                top: lines.start.saturating_sub(corner.line),
                bottom: lines.end - corner.line,
                columns: line_width - corner.column,
                line_width,
            };
            let first_pixel = corner.line.saturating_sub(lines.start) * line_width + corner.column;
            let epilogue = floats::OutputEpilogue {
                bias: &filter.float_bias[at.channel..],
                residual: filter
                    .epilogue
                    .and_then(|epilogue| epilogue.residual_rows(inputs, at.plus_pixels(first_pixel))),
                clamp: filter.epilogue.and_then(|epilogue| epilogue.clamp).unwrap_or(Clamp::UNBOUNDED),
            };
            let sums = StridedRows { data: &sums[index * padded_channels..], stride: self.sums_stride() };
            let target = pixels.block(first_pixel..pixels.rows(), 0..pixels.columns());
            floats::transform_output(self.variant, isa, sums, part, &epilogue, target);
        }
    }

    /// Transforms all tiles' sums into `pixel_sums`, and then requantizes each line of neighbouring tiles at once.
    pub(super) fn finish_bytes(
        &self,
        inputs: &StageInputs<'_>,
        epilogue: &Epilogue,
        sums: &[i32],
        pixel_sums: &mut [i32],
        output: PanelOutput<'_>,
    ) {
        let PanelOutput { tiles, lines, at, mut pixels } = output;
        let requantize = epilogue.requantize(at.channel).expect("integer results are bytes here");
        let isa = self.format.isa();
        let side = self.variant.tile_side();
        let line_width = self.geometry.x.output;
        let channels = pixels.columns();
        let padded_channels = channels.next_multiple_of(isa.lanes());

        let pixel_sums = &mut pixel_sums[..side * side * tiles.len() * padded_channels];
        let sums = StridedRows { data: sums, stride: self.sums_stride() };
        let bias = &epilogue.terms.integer_bias[at.channel..][..channels];
        integers::transform_output(self.variant, isa, sums, bias, pixel_sums);

        for neighbours in cut_offsets(tiles.start, tiles.len(), self.tiles_across()) {
            let corner = self.corner(tiles.start + neighbours.start);
            let count = (side * neighbours.len()).min(line_width - corner.column);
            for y in (0..side).filter(|y| lines.contains(&(corner.line + y))) {
                let first_pixel = (corner.line + y - lines.start) * line_width + corner.column;
                let residual = epilogue.quantized_residual(inputs, at.plus_pixels(first_pixel));
                let first_sum = side * (y * tiles.len() + neighbours.start) * padded_channels;
                product::requantize(
                    isa,
                    StridedRows { data: &pixel_sums[first_sum..], stride: padded_channels },
                    &ByteEpilogue { correction: None, requantize, residual },
                    pixels.block(first_pixel..first_pixel + count, 0..channels),
                );
            }
        }
    }
}
