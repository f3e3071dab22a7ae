//! Finding the tiles of floats that Winograd's algorithm would get wrong.
//!
//! The transforms mix all the pixels under a tile, and only cancellation takes a pixel back out of the outputs
//! whose windows do not hold it. So every output's rounding error is in proportion to the tile's largest pixel,
//! and a NaN or an infinity reaches them all. That is harmless while the pixels are of similar size. Other tiles,
//! such as those with a no-data value of -9999, are marked here and recomputed by the [fallback](super::fallback).
//!
//! A pixel's size is measured by its *energy*: the sum of its channels' squares, each weighted by how much the
//! filter makes of that channel. Whether a tile is marked depends only on the pixels under it, and so not on threads.

use std::ops::Range;

use inferrite_core::layer::WindowAxis;
use inferrite_kernels::Isa;
use inferrite_kernels::product::winograd::pixel_energies;

use super::filter_stats::FilterStats;
use crate::products::geometry::{Geometry, inputs_under};
use crate::products::scratch::{take, total_bytes};

/// A pixel is *comparable* to its tile's largest if that has at most this many times its energy: a factor of 16
/// between their values. Within the tiles of ResNets on photos, that factor stays below 8.
const MAX_ENERGY_RATIO: f32 = 16.0 * 16.0;

/// Pixels up to this energy are of a size that networks' activations have, and no-data values do not.
const ORDINARY_ENERGY: f32 = 64.0 * 64.0;

/// The search through one image, a row of tiles at a time, so that it reads lines just before the transforms do.
pub(super) struct Screen<'a> {
    isa: Isa,
    geometry: &'a Geometry,
    /// The side of an output tile.
    side: usize,
    image: &'a [f32],
    filter: FilterStats<&'a [f32]>,
    /// The energies of the input lines under a row of tiles, as a ring.
    energies: &'a mut [f32],
    /// The least and the greatest of those in each column.
    least: &'a mut [f32],
    greatest: &'a mut [f32],
    /// For each tile of the image, whether it needs the fallback. Only the screened rows are set.
    marks: &'a mut [u8],
    /// The first input line that has not been measured, and the first row of tiles that has not been screened.
    next_line: usize,
    next_row: usize,
}

/// The bytes of a screen's buffers.
struct BufferSizes {
    energies: usize,
    /// Each of `least` and `greatest`.
    line: usize,
    marks: usize,
}

impl BufferSizes {
    fn new(Geometry { y, x, .. }: &Geometry, side: usize) -> Self {
        let line = x.input * size_of::<f32>();
        Self { energies: (side + 2) * line, line, marks: y.output.div_ceil(side) * x.output.div_ceil(side) }
    }
}

impl<'a> Screen<'a> {
    pub fn scratch_bytes(geometry: &Geometry, side: usize) -> usize {
        let BufferSizes { energies, line, marks } = BufferSizes::new(geometry, side);
        total_bytes([energies, line, line, marks])
    }

    /// A screen that starts at the row of tiles `first_row`.
    pub fn new(
        isa: Isa,
        geometry: &'a Geometry,
        side: usize,
        image: &'a [f32],
        filter: FilterStats<&'a [f32]>,
        first_row: usize,
        mut scratch: &'a mut [u8],
    ) -> Self {
        let sizes = BufferSizes::new(geometry, side);
        Self {
            isa,
            geometry,
            side,
            image,
            filter,
            energies: take(&mut scratch, sizes.energies),
            least: take(&mut scratch, sizes.line),
            greatest: take(&mut scratch, sizes.line),
            marks: take(&mut scratch, sizes.marks),
            next_line: 0,
            next_row: first_row,
        }
    }

    pub fn tile_side(&self) -> usize {
        self.side
    }

    /// Screens the rows that hold the tiles before `end`, counted through the image.
    pub fn advance_to(&mut self, end: usize) {
        while self.next_row * self.tiles_across() < end {
            self.screen_row(self.next_row);
            self.next_row += 1;
        }
    }

    /// Whether a tile that has been screened needs the fallback.
    pub fn is_marked(&self, tile: usize) -> bool {
        self.marks[tile] != 0
    }

    /// The output columns of each run of marked tiles in a row that has been screened.
    pub fn marked_columns(&self, row: usize) -> impl Iterator<Item = Range<usize>> {
        let marks = &self.marks[row * self.tiles_across()..][..self.tiles_across()];
        let mut end = 0;
        marks.chunk_by(u8::eq).filter_map(move |run| {
            let start = end;
            end = self.geometry.x.output.min(start + run.len() * self.side);
            (run[0] != 0).then_some(start..end)
        })
    }

    fn tiles_across(&self) -> usize {
        self.geometry.x.output.div_ceil(self.side)
    }

    /// Where an input line's energies lie in the ring.
    fn slot(&self, line: usize) -> Range<usize> {
        let start = line % (self.side + 2) * self.geometry.x.input;
        start..start + self.geometry.x.input
    }

    /// Measures the input lines under a row of tiles that are not in the ring yet, and marks the tiles.
    fn screen_row(&mut self, row: usize) {
        let Geometry { y, x, input_channels: channels, .. } = self.geometry;
        let side = self.side;
        let lines = inputs_under(y, row * side, side).inside;
        self.least.fill(f32::INFINITY);
        self.greatest.fill(0.0);
        for line in lines.clone() {
            let slot = self.slot(line);
            let energies = &mut self.energies[slot];
            if line >= self.next_line {
                let pixels = &self.image[line * x.input * channels..];
                pixel_energies(self.isa, pixels, self.filter.channel_factors, energies);
            }
            for ((least, greatest), &energy) in self.least.iter_mut().zip(&mut *self.greatest).zip(&*energies)
            {
                *least = lesser(*least, energy);
                *greatest = greater(*greatest, energy);
            }
        }
        self.next_line = lines.end;
        let across = self.tiles_across();
        for column in 0..across {
            self.marks[row * across + column] = u8::from(!self.is_safe(row * side, column * side));
        }
    }

    /// Whether the transforms are accurate for the tile whose first output is at `top` and `left`.
    fn is_safe(&self, top: usize, left: usize) -> bool {
        let Geometry { y, x, .. } = self.geometry;
        let columns = inputs_under(x, left, self.side).inside;
        let least = self.least[columns.clone()].iter().copied().fold(f32::INFINITY, lesser);
        let greatest = self.greatest[columns].iter().copied().fold(0.0, greater);
        let is_comparable = |energy: f32| greatest <= MAX_ENERGY_RATIO * energy;
        // Where outputs ignore some channels, large pixels that look alike may still hide an outlier.
        let max_energy = if self.filter.has_ignored_channels { ORDINARY_ENERGY } else { f32::MAX };
        if greatest > max_energy {
            return false;
        }
        if is_comparable(least) {
            return true;
        }
        // Sparse activations have pixels that are zero, or nearly, so it is enough that each window holds one
        // comparable pixel. That is not trusted for large values, since the pixel may lie under a weight of zero.
        let window_is_safe = |line: usize, column: usize| {
            inputs_under(y, line, 1).inside.any(|line| {
                let energies = &self.energies[self.slot(line)][inputs_under(x, column, 1).inside];
                energies.iter().copied().any(is_comparable)
            })
        };
        let outputs = |axis: &WindowAxis, first: usize| first..axis.output.min(first + self.side);
        greatest <= ORDINARY_ENERGY
            && outputs(y, top).all(|line| outputs(x, left).all(|column| window_is_safe(line, column)))
    }
}

/// Energies are never NaN, so this can be one instruction, which `f32::min` is not.
fn lesser(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[cfg(test)]
mod tests {
    use inferrite_core::AlignedBytes;

    use super::*;

    const SIZE: usize = 14;
    const CHANNELS: usize = 19;

    /// The marked tiles, of four by four, in a padded image whose value is given by line, column and channel.
    fn marked(value: impl Fn(usize, usize, usize) -> f32) -> Vec<usize> {
        let axis = WindowAxis {
            input: SIZE,
            output: SIZE,
            kernel: 3,
            pad_before: 1,
            pad_after: 1,
            ..WindowAxis::UNIT
        };
        let geometry = Geometry::conv(1, &[axis; 2], CHANNELS, CHANNELS, 1);
        let image: Vec<_> = (0..SIZE * SIZE * CHANNELS)
            .map(|at| value(at / CHANNELS / SIZE, at / CHANNELS % SIZE, at % CHANNELS))
            .collect();
        let mut scratch = AlignedBytes::zeroed(Screen::scratch_bytes(&geometry, 4)).unwrap();
        let filter = FilterStats { channel_factors: &[1.0; CHANNELS][..], has_ignored_channels: false };
        let mut screen = Screen::new(Isa::best(), &geometry, 4, &image, filter, 0, &mut scratch);
        screen.advance_to(16);
        (0..16).filter(|&tile| screen.is_marked(tile)).collect()
    }

    fn noise(line: usize, column: usize, channel: usize) -> f32 {
        (((line * SIZE + column) * CHANNELS + channel).pow(2) as f32).sin()
    }

    #[test]
    fn ordinary_data_is_not_marked() {
        for scale in [0.0, 1e-6, 1.0, 1e6] {
            assert_eq!(marked(|y, x, c| scale * noise(y, x, c)), [0; 0], "noise of size {scale}");
            assert_eq!(marked(|_, _, _| scale), [0; 0], "a flat image of {scale}");
        }
        // Nine in ten values are zero, and so are many whole pixels.
        assert_eq!(marked(|y, x, c| 20.0 * (noise(y, x, c) - 0.95).max(0.0)), [0; 0]);
    }

    #[test]
    fn only_the_tiles_over_an_outlier_are_marked() {
        for outlier in [f32::NAN, -f32::NAN, f32::INFINITY, -9999.0, -1e20, f32::MAX] {
            let with_outlier_at =
                |place| marked(|y, x, c| if (y, x, c) == place { outlier } else { noise(y, x, c) });
            assert_eq!(with_outlier_at((5, 6, 0)), [5]);
            assert_eq!(with_outlier_at((4, 7, CHANNELS - 1)), [1, 2, 5, 6]);
        }
    }

    #[test]
    fn only_the_edge_of_a_region_is_marked() {
        for fill in [0.0, -9999.0] {
            assert_eq!(marked(|y, x, c| if y < 6 { fill } else { noise(y, x, c) }), [4, 5, 6, 7]);
        }
    }
}
