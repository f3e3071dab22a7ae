//! `GridSample` and `RoiAlign`, which read channels-last images at points that another tensor gives.
//!
//! A value between pixels is a weighted sum of [`Tap`]s. They are found along each spatial axis alone and then
//! [combined](combine_taps), starting from the image's index in the batch, so that a tap's index ends as that of a
//! pixel among all images.

use inferrite_core::layer::{GridSample, RoiAlign, Tap};
use inferrite_core::{Error, Result};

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
        let down = align.region_axis([top as f32, bottom as f32], bins_down, height)?;
        let across = align.region_axis([left as f32, right as f32], bins_across, width)?;
        let samples = down.samples_per_bin() * across.samples_per_bin();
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
