//! `GridSample`. A task finds the taps of a block of points, and then applies them to each of its channels.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Operation;
use inferrite_core::layer::{GridSample, Outside, Sampling};
use inferrite_kernels::grid::{BLOCK_POINTS, Beyond, Filter, Grid, PointTaps};
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::{Isa, MatMut, RegionSize};

use super::{Images, SamplingChain};
use crate::layers::workload::{LayerContext, LayerWorkload, OutputRegion};
use crate::parallel::Split;
use crate::ranges::{cut_at_multiples, cut_into};

const FLOAT: usize = size_of::<f32>();

/// The channels that are transposed together, of an image or of a block's results: a cache line of each pixel.
const GROUP_CHANNELS: usize = 16;

/// Where samples are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// In a channels-last image, with vectors along the channels.
    Pixels,
    /// In a planar image, one element at a time.
    Planes,
    /// In a channels-last copy of a few planes, which each task makes in its scratch.
    Staged,
}

/// How the layer would read planar images, unless they are better transposed as a whole.
pub(super) fn planar_source(layer: &GridSample, operation: &Operation<'_>) -> Option<Source> {
    /// Fewer channels leave most of a vector empty.
    const MIN_CHANNELS: usize = 5;
    /// A copy of more pixels does not stay in a core's cache.
    const MAX_STAGED_PIXELS: usize = 1 << 14;
    /// Reading a tap from a plane takes about as long as transposing this many pixels of it.
    const PIXELS_PER_TAP: usize = 3;

    let images = Images::read_by(operation);
    let taps = points_per_image(operation).saturating_mul(grid_for(layer, &images).taps_per_point());
    if images.channels < MIN_CHANNELS || taps < images.pixels / PIXELS_PER_TAP {
        Some(Source::Planes)
    } else {
        (images.pixels <= MAX_STAGED_PIXELS).then_some(Source::Staged)
    }
}

fn points_per_image(operation: &Operation<'_>) -> usize {
    let shape = operation.output().info.shape();
    shape[1..shape.rank() - 1].iter().copied().fold(1, usize::saturating_mul)
}

fn grid_for(layer: &GridSample, images: &Images) -> Grid {
    let filter = match layer.interpolation {
        Sampling::Nearest => Filter::Nearest,
        Sampling::Linear => Filter::Linear,
        Sampling::Cubic => Filter::Cubic,
    };
    let beyond = match layer.outside {
        Outside::Zeros => Beyond::Zeros,
        Outside::Border => Beyond::Border,
        Outside::Reflection => Beyond::Reflection,
    };
    Grid { extents: images.extents.clone(), filter, beyond, align_corners: layer.align_corners }
}

pub(super) fn create(context: LayerContext, layer: &GridSample, chain: &SamplingChain) -> LayerWorkload {
    let operands = chain.operands();
    let images = Images::read_by(chain.sample);
    if images.pixels == 0 || operands.has_empty_outputs() {
        return LayerWorkload::zeros(&operands);
    }
    // With one channel, the two layouts are the same.
    let is_one_plane = images.channels == 1;
    let is_planar = is_one_plane || chain.before.is_some();
    let sampler = Sampler {
        isa: context.cpu.isa,
        grid: grid_for(layer, &images),
        source: planar_source(layer, chain.sample).filter(|_| is_planar).unwrap_or(Source::Pixels),
        writes_planes: is_one_plane || chain.after.is_some(),
        points: points_per_image(chain.sample),
        images,
    };
    let algorithm = match sampler.source {
        Source::Pixels => "taps by pixel",
        Source::Planes => "taps by plane",
        Source::Staged => "taps by pixel, transposed in cache",
    };
    let rows = sampler.images.count * sampler.rows_per_image();
    LayerWorkload::by_regions(algorithm, &operands, rows, sampler.split(context), move |inputs, region| {
        sampler.fill_region(inputs, region);
    })
}

struct Sampler {
    isa: Isa,
    grid: Grid,
    images: Images,
    /// The points in each image.
    points: usize,
    source: Source,
    /// Whether the output has a row for each channel of each image, and not one for each point.
    writes_planes: bool,
}

/// The part of one image's results that a region holds.
struct Part {
    image: usize,
    channels: Range<usize>,
    points: Range<usize>,
}

impl Sampler {
    fn rows_per_image(&self) -> usize {
        if self.writes_planes { self.images.channels } else { self.points }
    }

    /// The floats in a task's copy of an image.
    fn staged_len(&self) -> usize {
        if self.source == Source::Staged { self.images.pixels * GROUP_CHANNELS } else { 0 }
    }

    fn split(&self, context: LayerContext) -> Split {
        let Images { count, channels, .. } = self.images;
        let cycles_per_point = self.grid.taps_per_point().saturating_mul(3 + channels / 4);
        let cycles = (count * self.points).saturating_mul(cycles_per_point);
        let (task_channels, task_points) = if self.source == Source::Staged {
            // Tasks that share a group of planes each copy it, so they share only if threads would be idle.
            let groups = count * channels.div_ceil(GROUP_CHANNELS);
            let sharers = context.cpu.threads_for(cycles, context.executor).div_ceil(groups);
            (channels.min(GROUP_CHANNELS), self.points.div_ceil(sharers))
        } else {
            (channels, context.items_per_task(count * self.points, cycles).next_multiple_of(BLOCK_POINTS))
        };
        let region = if self.writes_planes {
            RegionSize {
                rows: task_channels * (task_points / self.points).max(1),
                columns: task_points * FLOAT,
            }
        } else {
            RegionSize { rows: task_points, columns: task_channels * FLOAT }
        };
        let floats = PointTaps::memory_len(&self.grid) + GROUP_CHANNELS * BLOCK_POINTS + self.staged_len();
        Split { scratch: floats * FLOAT, ..context.split_regions(region, cycles) }
    }

    fn fill_region(&self, inputs: &[&[u8]], region: OutputRegion<'_>) {
        let OutputRegion { first_row, first_byte, bytes, scratch } = region;
        let mut output = bytes.cast::<f32>();
        let width = output.columns();
        let columns = first_byte / FLOAT..first_byte / FLOAT + width;
        for rows in cut_at_multiples(first_row..first_row + output.rows(), self.rows_per_image()) {
            let image = rows.start / self.rows_per_image();
            let top = image * self.rows_per_image();
            let own_rows = rows.start - top..rows.end - top;
            let part = match self.writes_planes {
                true => Part { image, channels: own_rows, points: columns.clone() },
                false => Part { image, channels: columns.clone(), points: own_rows },
            };
            let to = output.block(rows.start - first_row..rows.end - first_row, 0..width);
            self.fill_part(inputs, part, cast_slice_mut(scratch), to);
        }
    }

    fn fill_part(&self, inputs: &[&[u8]], part: Part, scratch: &mut [f32], mut to: MatMut<'_, f32>) {
        let Self { isa, source, .. } = *self;
        let (staged, rest) = scratch.split_at_mut(self.staged_len());
        let (tile, tap_memory) = rest.split_at_mut(GROUP_CHANNELS * BLOCK_POINTS);
        let (pixels, channels) = (self.images.pixels, part.channels.len());

        let channel_stride = if source == Source::Pixels { 1 } else { pixels };
        let mut image = &self.images.image(inputs[0], part.image)[part.channels.start * channel_stride..];
        if source == Source::Staged {
            let copy = MatMut::new(staged, pixels, channels).cast();
            transpose(isa, FLOAT, cast_slice(image), pixels * FLOAT, copy);
            image = staged;
        }
        let sample = |taps: &PointTaps, first_channel: usize, to: MatMut<'_, f32>| match source {
            Source::Pixels => taps.sample_pixels(isa, &image[first_channel..], self.images.channels, to),
            Source::Staged => taps.sample_pixels(isa, &image[first_channel..], channels, to),
            Source::Planes => taps.sample_planes(isa, &image[first_channel * pixels..], pixels, to),
        };

        let rank = self.grid.extents.len();
        let grid = &cast_slice(inputs[1])[(part.image * self.points + part.points.start) * rank..];
        for points in cut_into(part.points.len(), BLOCK_POINTS) {
            let coordinates = &grid[points.start * rank..points.end * rank];
            let taps = PointTaps::find(isa, &self.grid, coordinates, tap_memory);
            if self.writes_planes == (source == Source::Planes) {
                sample(&taps, 0, self.block(&mut to, 0..channels, points));
                continue;
            }
            // The samples come in the other layout than the output's.
            for group in cut_into(channels, GROUP_CHANNELS) {
                let block = self.block(&mut to, group.clone(), points.clone());
                sample(&taps, group.start, MatMut::new(tile, block.columns(), block.rows()));
                transpose(isa, FLOAT, cast_slice(tile), block.rows() * FLOAT, block.cast());
            }
        }
    }

    fn block<'a>(
        &self,
        output: &'a mut MatMut<'_, f32>,
        channels: Range<usize>,
        points: Range<usize>,
    ) -> MatMut<'a, f32> {
        if self.writes_planes { output.block(channels, points) } else { output.block(points, channels) }
    }
}
