//! `GridSample` and `RoiAlign`, which read channels-last images at points that another tensor gives.
//!
//! A value between pixels is a weighted sum of [`Tap`]s. They are found along each spatial axis alone and then
//! [combined](combine_taps), starting from the image's index in the batch, so that a tap's index ends as that of a
//! pixel among all images.

use inferrite_core::layer::{GridSample, RoiAlign, Tap};
use inferrite_core::{Error, ErrorKind, Result};

use crate::memory::try_zeros;
use crate::tensor::{InputTensor, OutputTensor};

pub fn grid_sample(
    sample: &GridSample,
    x: InputTensor,
    grid: InputTensor,
    y: &mut OutputTensor,
) -> Result<()> {
    let spatial = &x.shape()[1..x.info.rank() - 1];
    let channels = x.shape()[x.info.rank() - 1];
    let points_per_image = y.info.elements() / channels / x.shape()[0];
    let pixels = x.read_all::<f64>()?;
    let mut sums = try_zeros::<f64>(channels)?;
    let mut taps = Vec::new();
    let mut outer_taps = Vec::new();
    for (point, coordinates) in grid.read_all::<f64>()?.chunks_exact(spatial.len()).enumerate() {
        taps.clear();
        taps.push(Tap { index: point / points_per_image, weight: 1.0 });
        // A point lists its coordinates as `(x, y)`: the last axis first.
        for (&size, &coordinate) in spatial.iter().zip(coordinates.iter().rev()) {
            std::mem::swap(&mut taps, &mut outer_taps);
            taps.clear();
            for inner in sample.taps(coordinate, size) {
                taps.extend(outer_taps.iter().map(|&outer| combine_taps(outer, size, inner)));
            }
        }
        sums.fill(0.0);
        for tap in &taps {
            sums.iter_mut().zip(&pixels[tap.index * channels..]).for_each(|(sum, x)| *sum += tap.weight * x);
        }
        y.write(point * channels, &sums);
    }
    Ok(())
}

/// Extends a tap over the leading axes by one along the next axis, which has this `size`.
fn combine_taps(outer: Tap, size: usize, inner: Tap) -> Tap {
    Tap { index: outer.index * size + inner.index, weight: outer.weight * inner.weight }
}

/// A bilinear sample has two taps along each axis.
const TAPS_PER_SAMPLE: usize = 2;

pub fn roi_align(
    align: &RoiAlign,
    x: InputTensor,
    regions: InputTensor,
    image_indices: InputTensor,
    y: &mut OutputTensor,
) -> Result<()> {
    let [batch, height, width, channels] = std::array::from_fn(|axis| x.shape()[axis]);
    let [bins_down, bins_across] = align.output;
    let pixels = x.read_all::<f64>()?;
    let regions = regions.read_all::<f64>()?;
    let mut pooled = try_zeros::<f64>(channels)?;
    let mut written = 0;
    for (&[left, top, right, bottom], image) in
        regions.as_chunks().0.iter().zip(image_indices.read_all::<i128>()?)
    {
        let image = match usize::try_from(image) {
            Ok(index) if index < batch => Tap { index, weight: 1.0 },
            _ => return Err(Error::IndexOutOfRange { index: image as i64, len: batch }),
        };
        let down = RegionAxis::new(align, top, bottom, bins_down, height)?;
        let across = RegionAxis::new(align, left, right, bins_across, width)?;
        let samples = down.samples_per_bin * across.samples_per_bin;
        for bin in 0..bins_down * bins_across {
            let columns: Vec<_> = across.taps(bin % bins_across).collect();
            pooled.fill(if align.max && samples > 0 { f64::NEG_INFINITY } else { 0.0 });
            for row in down.taps(bin / bins_across).map(|row| combine_taps(image, height, row)) {
                for tap in columns.iter().map(|&column| combine_taps(row, width, column)) {
                    for (pooled, x) in pooled.iter_mut().zip(&pixels[tap.index * channels..]) {
                        let term = tap.weight * x;
                        *pooled = if align.max { pooled.max(term) } else { *pooled + term / samples as f64 };
                    }
                }
            }
            y.write(written, &pooled);
            written += channels;
        }
    }
    Ok(())
}

/// A region along one axis of its image, divided into bins that each have evenly spaced samples.
///
/// Positions are in pixels, and in `f32` as in ONNX Runtime. That decides the number of samples, which is rounded
/// up, and the side of the image's border on which each falls.
struct RegionAxis {
    start: f32,
    bin_size: f32,
    samples_per_bin: usize,
    image_size: usize,
}

impl RegionAxis {
    /// `start` and `end` are as the regions' tensor has them.
    fn new(align: &RoiAlign, start: f64, end: f64, bins: usize, image_size: usize) -> Result<Self> {
        let pixel_offset = if align.half_pixel { 0.5 } else { 0.0 };
        let [start, end] = [start, end].map(|edge| edge as f32 * align.spatial_scale - pixel_offset);
        let region_size = if align.half_pixel { end - start } else { (end - start).max(1.0) };
        let bin_size = region_size / bins as f32;
        let samples_per_bin =
            if align.sampling_ratio > 0 { align.sampling_ratio } else { bin_size.ceil() as usize };
        if samples_per_bin > RoiAlign::MAX_SAMPLES {
            let message = format!("a region from {start} to {end} is too large to sample");
            return Err(Error::new(ErrorKind::Input, message));
        }
        Ok(Self { start, bin_size, samples_per_bin, image_size })
    }

    /// The taps of all samples of a bin.
    fn taps(&self, bin: usize) -> impl Iterator<Item = Tap> {
        let bin_start = self.start + bin as f32 * self.bin_size;
        (0..self.samples_per_bin).flat_map(move |sample| {
            let position = bin_start + (sample as f32 + 0.5) * self.bin_size / self.samples_per_bin as f32;
            self.linear_taps(position.into())
        })
    }

    /// The two pixels around a position. One that is more than a pixel outside the image has weights of zero.
    fn linear_taps(&self, position: f64) -> [Tap; TAPS_PER_SAMPLE] {
        if !(-1.0..=self.image_size as f64).contains(&position) {
            return [Tap { index: 0, weight: 0.0 }; TAPS_PER_SAMPLE];
        }
        let last = self.image_size - 1;
        let position = position.clamp(0.0, last as f64);
        let index = position as usize;
        let fraction = position.fract();
        [Tap { index, weight: 1.0 - fraction }, Tap { index: (index + 1).min(last), weight: fraction }]
    }
}
