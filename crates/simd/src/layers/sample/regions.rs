//! `RoiAlign`. The samples of a bin lie on a lattice, so its taps are every pairing of a few rows with a few columns.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Operation};
use inferrite_core::layer::{RegionAxis, RoiAlign};
use inferrite_core::{DataType, Error, Result};
use inferrite_kernels::Isa;
use inferrite_kernels::resample::{self, Pooling, Tap};

use super::{Images, SamplingChain};
use crate::layers::workload::{LayerContext, LayerWorkload, OutputRegion, as_rows, for_each_region};
use crate::parallel::Split;
use crate::ranges::cut_at_multiples;

/// About how many taps a bin has. If the samples follow the regions' sizes, only a run can tell.
fn taps_per_bin(layer: &RoiAlign) -> usize {
    let samples_per_side = if layer.sampling_ratio == 0 { 2 } else { layer.sampling_ratio };
    4 * samples_per_side * samples_per_side
}

fn bin_count(layer: &RoiAlign, operation: &Operation<'_>) -> usize {
    layer.output.into_iter().fold(operation.input(2).info.elements(), usize::saturating_mul)
}

/// Whether reading planar images one element at a time is faster than transposing them.
pub(super) fn is_sparse(layer: &RoiAlign, operation: &Operation<'_>) -> bool {
    /// Reading a tap from a plane takes about as long as transposing this many pixels of it.
    const PIXELS_PER_TAP: usize = 2;

    let Images { count, pixels, .. } = Images::read_by(operation);
    let taps = bin_count(layer, operation).saturating_mul(taps_per_bin(layer));
    taps < count.saturating_mul(pixels) / PIXELS_PER_TAP
}

pub(super) fn create(context: LayerContext, layer: &RoiAlign, chain: &SamplingChain) -> LayerWorkload {
    let pooler = Pooler {
        isa: context.cpu.isa,
        layer: *layer,
        images: Images::read_by(chain.sample),
        is_planar: chain.before.is_some(),
        has_wide_indices: chain.sample.input(2).info.dtype() == DataType::I64,
    };
    let regions = chain.sample.input(2).info.elements();
    let bins = bin_count(layer, chain.sample);
    let cycles = bins.saturating_mul(taps_per_bin(layer)).saturating_mul(4 + pooler.images.channels / 8);
    let most_samples = if layer.sampling_ratio > 0 { layer.sampling_ratio } else { RoiAlign::MAX_SAMPLES };
    // Two taps for each sample, down and across.
    let split = Split { scratch: 4 * most_samples * size_of::<Tap>(), ..context.split_rows(bins, cycles) };

    let algorithm = if pooler.is_planar { "taps by plane" } else { "taps by pixel" };
    LayerWorkload::new(algorithm, &chain.operands(), split.scratch_bytes(), move |buffers, executor| {
        let Buffers { inputs, outputs, scratch } = buffers;
        // Tasks cannot fail, so the regions are checked first.
        (0..regions).try_for_each(|index| pooler.region(inputs, index).map(drop))?;
        for_each_region(&split, executor, as_rows(outputs[0], bins), scratch, |part| {
            pooler.fill(inputs, part)
        });
        Ok(())
    })
}

struct Pooler {
    isa: Isa,
    layer: RoiAlign,
    images: Images,
    is_planar: bool,
    /// Whether the regions' images are named by `i64`, and not `i32`.
    has_wide_indices: bool,
}

/// A region of interest.
struct Region {
    image: usize,
    down: RegionAxis,
    across: RegionAxis,
}

impl Pooler {
    fn region(&self, inputs: &[&[u8]], index: usize) -> Result<Region> {
        let image = match self.has_wide_indices {
            true => cast_slice::<_, i64>(inputs[2])[index],
            false => cast_slice::<_, i32>(inputs[2])[index].into(),
        };
        let Images { count, extents, .. } = &self.images;
        let [left, top, right, bottom]: [f32; 4] = cast_slice(inputs[1])[index];
        let is_image = usize::try_from(image).is_ok_and(|image| image < *count);
        if !is_image {
            return Err(Error::IndexOutOfRange { index: image, len: *count });
        }
        Ok(Region {
            image: image as usize,
            down: self.layer.region_axis([top, bottom], self.layer.output[0], extents[0])?,
            across: self.layer.region_axis([left, right], self.layer.output[1], extents[1])?,
        })
    }

    /// Pools the bins that are the rows of `part`.
    fn fill(&self, inputs: &[&[u8]], mut part: OutputRegion<'_>) {
        let taps: &mut [Tap] = cast_slice_mut(part.scratch);
        let (row_taps, column_taps) = taps.split_at_mut(taps.len() / 2);
        let [bins_down, bins_across] = self.layer.output;
        let pooling = if self.layer.max { Pooling::Max } else { Pooling::Sum };
        for bins in cut_at_multiples(part.first_row..part.first_row + part.bytes.rows(), bins_across) {
            let line = bins.start / bins_across;
            let Ok(region) = self.region(inputs, line / bins_down) else { continue };
            let image = self.images.image(inputs[0], region.image);
            let rows = self.bin_taps(&region.down, line % bins_down, row_taps);
            for bin in bins {
                let columns = self.bin_taps(&region.across, bin - line * bins_across, column_taps);
                let to = cast_slice_mut(part.bytes.row(bin - part.first_row));
                if rows.is_empty() || columns.is_empty() {
                    to.fill(0.0);
                } else if self.is_planar {
                    self.pool_planes(rows, columns, image, to);
                } else {
                    resample::window(self.isa, pooling, [rows, columns], image, self.images.extents[1], to);
                }
            }
        }
    }

    /// The taps of a bin along one axis. For a mean, neighbouring samples share a tap on the same pixel.
    fn bin_taps<'a>(&self, axis: &RegionAxis, bin: usize, memory: &'a mut [Tap]) -> &'a [Tap] {
        let share = if self.layer.max { 1.0 } else { 1.0 / axis.samples_per_bin() as f32 };
        let mut count: usize = 0;
        axis.taps(bin).for_each(|tap| {
            let tap = Tap { index: tap.index as u32, weight: tap.weight as f32 * share };
            let recent = &mut memory[count.saturating_sub(2)..count];
            match recent.iter_mut().find(|earlier| !self.layer.max && earlier.index == tap.index) {
                Some(earlier) => earlier.weight += tap.weight,
                None => {
                    memory[count] = tap;
                    count += 1;
                }
            }
        });
        &memory[..count]
    }

    /// [`resample::window`] for a planar image.
    fn pool_planes(&self, rows: &[Tap], columns: &[Tap], image: &[f32], to: &mut [f32]) {
        let is_max = self.layer.max;
        for (to, plane) in to.iter_mut().zip(image.chunks_exact(self.images.pixels)) {
            *to = rows.iter().fold(if is_max { f32::NEG_INFINITY } else { 0.0 }, |pooled, row| {
                let line = &plane[row.index as usize * self.images.extents[1]..];
                let terms =
                    columns.iter().map(|column| row.weight * column.weight * line[column.index as usize]);
                if is_max { terms.fold(pooled, f32::max) } else { pooled + terms.sum::<f32>() }
            });
        }
    }
}
