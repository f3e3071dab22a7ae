//! Sampling an image at points whose coordinates are known only at run time.
//!
//! [`PointTaps::find`] works out which pixels make each point of a block, and with what weights, a vector of points
//! at a time. Those taps then serve every channel.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::resample::{Pooling, blend};
use crate::vector::{Floats, Ints, SimdToken, dispatch};
use crate::{Isa, MatMut};

/// The most points in a block.
pub const BLOCK_POINTS: usize = 128;

/// The greatest extent of an image. Positions are floats, which must hold half pixels well beyond its ends.
pub const MAX_EXTENT: usize = 1 << 22;

/// How a value is made between pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// From the closest pixel; the even one on a tie.
    Nearest,
    /// From two pixels along each axis.
    Linear,
    /// From four along each axis, with Keys' kernel of coefficient -0.75.
    Cubic,
}

/// What lies beyond the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Beyond {
    /// Zeros.
    Zeros,
    /// The closest pixel.
    Border,
    /// The image, mirrored at the coordinates -1 and 1.
    Reflection,
}

/// How coordinates from -1 to 1 become pixels.
#[derive(Clone, Debug)]
pub struct Grid {
    /// The image's size along each spatial axis. It has from 1 to `i32::MAX` pixels.
    pub extents: Vec<usize>,
    /// How values are made.
    pub filter: Filter,
    /// What lies beyond the image.
    pub beyond: Beyond,
    /// Whether -1 and 1 are the centres of the end pixels, and not their outer edges.
    pub align_corners: bool,
}

impl Grid {
    /// How many pixels make a point.
    pub fn taps_per_point(&self) -> usize {
        let per_axis: usize = match self.filter {
            Filter::Nearest => 1,
            Filter::Linear => 2,
            Filter::Cubic => 4,
        };
        per_axis.pow(self.extents.len() as u32)
    }
}

/// The taps of a block of points. Row `i` of each table has tap `i` of every point.
///
/// A tap whose weight is zero does not count, whatever its pixel holds.
#[derive(Debug)]
pub struct PointTaps<'a> {
    pixels: &'a mut [[u32; BLOCK_POINTS]],
    weights: &'a mut [[f32; BLOCK_POINTS]],
}

impl<'a> PointTaps<'a> {
    /// The floats of memory that the taps take.
    pub fn memory_len(grid: &Grid) -> usize {
        2 * grid.taps_per_point() * BLOCK_POINTS
    }

    /// The taps of up to [`BLOCK_POINTS`] points, each of which lists its coordinates from the last axis to the
    /// first. `memory` has [`Self::memory_len`] floats. A point with a NaN has no taps that count.
    pub fn find(isa: Isa, grid: &Grid, coordinates: &[f32], memory: &'a mut [f32]) -> Self {
        let (pixels, weights) = memory.split_at_mut(memory.len() / 2);
        let mut taps = Self { pixels: cast_slice_mut(pixels), weights: cast_slice_mut(weights) };
        dispatch!(isa, s => match grid.filter {
            Filter::Nearest => taps.fill::<_, 1>(s, grid, coordinates),
            Filter::Linear => taps.fill::<_, 2>(s, grid, coordinates),
            Filter::Cubic => taps.fill::<_, 4>(s, grid, coordinates),
        });
        taps
    }

    /// Axis by axis, each tap over the earlier axes becomes `TAPS` of them.
    #[inline(always)]
    fn fill<S: SimdToken, const TAPS: usize>(&mut self, s: S, grid: &Grid, coordinates: &[f32]) {
        let rank = grid.extents.len();
        let points = coordinates.len() / rank;
        let mut along_axis = [0.0; BLOCK_POINTS];
        for (axis, &extent) in grid.extents.iter().enumerate() {
            for (index, coordinate) in along_axis[..points].iter_mut().enumerate() {
                *coordinate = coordinates[index * rank + rank - 1 - axis];
            }
            for vector in 0..points.div_ceil(S::LANES) {
                let at = vector * S::LANES;
                let taps = axis_taps::<S, TAPS>(s, grid, extent as f32, s.load(&along_axis[at..]));
                // From the last, so that no tap is overwritten before it is read.
                for outer in (0..TAPS.pow(axis as u32)).rev() {
                    let (mut first_pixel, mut outer_weight) = (s.splat_i32(0), s.splat(1.0));
                    if axis > 0 {
                        let line = s.load_i32(cast_slice(&self.pixels[outer][at..]));
                        first_pixel = line * s.splat_i32(extent as i32);
                        outer_weight = s.load(&self.weights[outer][at..]);
                    }
                    for (tap, &[index, weight]) in taps.iter().enumerate() {
                        let row = outer * TAPS + tap;
                        let pixel = first_pixel + index.round_to_i32();
                        pixel.as_f32().store(cast_slice_mut(&mut self.pixels[row][at..]));
                        (outer_weight * weight).store(&mut self.weights[row][at..]);
                    }
                }
            }
        }
    }

    /// Samples an image whose pixels start `pixel_stride` apart. `to` has a row of channels for each point.
    pub fn sample_pixels(&self, isa: Isa, image: &[f32], pixel_stride: usize, mut to: MatMut<'_, f32>) {
        let (pixels, weights) = (&*self.pixels, &self.weights[..self.pixels.len()]);
        assert!(to.rows() <= BLOCK_POINTS);
        dispatch!(isa, move s => for point in 0..to.rows().min(BLOCK_POINTS) {
            blend(s, Pooling::Sum, [1, pixels.len()], image, to.row(point), #[inline(always)] |_, tap| {
                let weight = weights[tap][point];
                if weight == 0.0 { None } else { Some((pixels[tap][point] as usize * pixel_stride, weight)) }
            });
        });
    }

    /// Samples planes of `plane_len` pixels. `to` has a row of points for each plane.
    pub fn sample_planes(&self, isa: Isa, planes: &[f32], plane_len: usize, mut to: MatMut<'_, f32>) {
        dispatch!(isa, move s => for channel in 0..to.rows() {
            self.sample_plane(s, &planes[channel * plane_len..][..plane_len], to.row(channel));
        });
    }

    #[inline(always)]
    fn sample_plane<S: SimdToken>(&self, s: S, plane: &[f32], to: &mut [f32]) {
        let zero = s.splat(0.0);
        let (mut values, mut sums) = ([0.0; BLOCK_POINTS], [0.0; BLOCK_POINTS]);
        for (pixels, weights) in self.pixels.iter().zip(&*self.weights) {
            // NEON has no gather, and on many x86 cores it is slower than single loads.
            let count = to.len().next_multiple_of(4);
            for (values, pixels) in values[..count].chunks_exact_mut(4).zip(pixels.chunks_exact(4)) {
                for (value, &pixel) in values.iter_mut().zip(pixels) {
                    *value = plane[pixel as usize];
                }
            }
            for vector in 0..to.len().div_ceil(S::LANES) {
                let at = vector * S::LANES;
                let weight = s.load(&weights[at..]);
                let value = S::F32::select(weight.equals(zero), zero, s.load(&values[at..]));
                value.mul_add(weight, s.load(&sums[at..])).store(&mut sums[at..]);
            }
        }
        to.copy_from_slice(&sums[..to.len()]);
    }
}

/// The index and the weight of each tap along an axis. Every index lies within the image.
#[inline(always)]
fn axis_taps<S: SimdToken, const TAPS: usize>(
    s: S,
    grid: &Grid,
    extent: f32,
    coordinate: S::F32,
) -> [[S::F32; 2]; TAPS] {
    /// Positions that are farther out than this are moved in to it.
    const FAR: f32 = 1.5 * MAX_EXTENT as f32;

    let (zero, half, one) = (s.splat(0.0), s.splat(0.5), s.splat(1.0));
    let last = extent - 1.0;
    // The pixels between the coordinates -1 and 1.
    let span = if grid.align_corners { last } else { extent };
    // An infinite coordinate has no position either, if the span is zero.
    let offset = coordinate * s.splat(span);
    let is_number = offset.equals(offset);
    let coordinate = clamp(s, S::F32::select(is_number, coordinate, zero), -FAR, FAR);

    // Near halfway between two pixels, rounding errors decide which is nearest. These are ONNX Runtime's.
    let position = match grid.align_corners {
        true => (coordinate + one) * half * s.splat(span),
        false => ((coordinate + one) * s.splat(span) - one) * half,
    };
    let position = clamp(s, position, -FAR, FAR);
    let nearest = position.round_to_i32().to_f32();
    let before = S::F32::select(position.less_than(nearest), nearest - one, nearest);
    // Starting from the coordinate again keeps the low bits that a large position has no room for.
    let fraction = clamp(s, coordinate.mul_add(s.splat(span / 2.0), s.splat(last / 2.0) - before), 0.0, 1.0);

    let mut taps = [[zero; 2]; TAPS];
    for (tap, slot) in taps.iter_mut().enumerate() {
        let offset = s.splat(tap as f32 - ((TAPS - 1) / 2) as f32);
        let at = if TAPS == 1 { nearest } else { before + offset };
        let distance = if tap < TAPS / 2 { fraction - offset } else { offset - fraction };
        let mut weight = match (TAPS, tap) {
            (1, _) => one,
            (2, 0) => one - fraction,
            (2, _) => fraction,
            (_, 1 | 2) => distance.mul_add(s.splat(1.25), s.splat(-2.25)).mul_add(distance * distance, one),
            _ => s.splat(-0.75) * (distance - one) * (distance - s.splat(2.0)) * (distance - s.splat(2.0)),
        };
        let index = match grid.beyond {
            Beyond::Zeros | Beyond::Border => at,
            Beyond::Reflection => {
                // The first mirror lies at pixel 0, or at its outer edge.
                let mirror = s.splat(if grid.align_corners { 0.0 } else { -0.5 });
                let period = (2.0 * span).max(1.0);
                let periods = ((at - mirror) * s.splat(1.0 / period)).round_to_i32().to_f32();
                let phase = at - mirror - periods * s.splat(period);
                let distance = phase.at_least(zero - phase);
                distance.at_most(s.splat(period) - distance) + mirror
            }
        };
        let index = clamp(s, index, 0.0, last);
        if grid.beyond == Beyond::Zeros {
            weight = S::F32::select(index.equals(at), weight, zero);
        }
        *slot = [index, S::F32::select(is_number, weight, zero)];
    }
    taps
}

#[inline(always)]
fn clamp<S: SimdToken>(s: S, x: S::F32, least: f32, greatest: f32) -> S::F32 {
    x.at_least(s.splat(least)).at_most(s.splat(greatest))
}
