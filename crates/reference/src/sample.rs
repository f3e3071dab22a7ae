//! Layers that read images at points that another tensor gives.

use inferrite_core::layer::{GridSample, RoiAlign, Tap};
use inferrite_core::{Error, Result, ensure};

use crate::operand::{Input, Output, zeros};

pub fn grid_sample(sample: &GridSample, x: Input, grid: Input, y: &mut Output) -> Result<()> {
    let (spatial, channels) = (&x.shape()[1..x.info.rank() - 1], x.shape()[x.info.rank() - 1]);
    let (pixels, mut sums) = (x.numbers::<f64>()?, zeros::<f64>(channels)?);
    let points = y.info.elements() / channels / x.shape()[0];
    let (mut taps, mut outer) = (Vec::new(), Vec::new());
    for (point, coordinates) in grid.numbers::<f64>()?.chunks_exact(spatial.len()).enumerate() {
        taps.clear();
        taps.push(Tap { index: point / points, weight: 1.0 });
        for (&extent, &coordinate) in spatial.iter().zip(coordinates.iter().rev()) {
            std::mem::swap(&mut taps, &mut outer);
            taps.clear();
            for inner in sample.taps(coordinate, extent) {
                taps.extend(outer.iter().map(|&outer| within(outer, extent, inner)));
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

/// Joins the tap of the leading axes with one along the next axis, of this extent.
fn within(outer: Tap, extent: usize, inner: Tap) -> Tap {
    Tap { index: outer.index * extent + inner.index, weight: outer.weight * inner.weight }
}

pub fn roi_align(align: &RoiAlign, x: Input, regions: Input, images: Input, y: &mut Output) -> Result<()> {
    let [batch, height, width, channels] = std::array::from_fn(|axis| x.shape()[axis]);
    let (pixels, mut pooled, mut written) = (x.numbers::<f64>()?, zeros::<f64>(channels)?, 0);
    for (region, image) in regions.numbers::<f64>()?.chunks_exact(4).zip(images.numbers::<i128>()?) {
        let index = usize::try_from(image).ok().filter(|&index| index < batch);
        let image = Tap {
            index: index.ok_or(Error::IndexOutOfRange { index: image as i64, len: batch })?,
            weight: 1.0,
        };
        for bin in 0..align.output[0] * align.output[1] {
            let rows =
                bin_taps(align, [region[1], region[3]], [bin / align.output[1], align.output[0]], height)?;
            let columns =
                bin_taps(align, [region[0], region[2]], [bin % align.output[1], align.output[1]], width)?;
            let samples = rows.len() * columns.len() / 4;
            pooled.fill(if align.max && samples > 0 { f64::NEG_INFINITY } else { 0.0 });
            for row in rows.into_iter().map(|row| within(image, height, row)) {
                for tap in columns.iter().map(|&column| within(row, width, column)) {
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

/// Two taps for each sample that one of a region's bins has along an axis of this extent.
fn bin_taps(align: &RoiAlign, bounds: [f64; 2], [bin, bins]: [usize; 2], extent: usize) -> Result<Vec<Tap>> {
    // The number of samples is a ceiling, which must come out as it does in the precision of the regions.
    let [start, end] =
        bounds.map(|at| at as f32 * align.spatial_scale - if align.half_pixel { 0.5 } else { 0.0 });
    let size = if align.half_pixel { end - start } else { (end - start).max(1.0) } / bins as f32;
    let samples = if align.sampling_ratio > 0 { align.sampling_ratio } else { size.ceil() as usize };
    ensure!(samples <= RoiAlign::MAX_SAMPLES, "a region from {start} to {end} is too large to sample");

    let taps = |sample: usize| {
        // So must the side of the image's border that a sample falls on.
        let position = f64::from(start + bin as f32 * size + (sample as f32 + 0.5) * size / samples as f32);
        if !(-1.0..=extent as f64).contains(&position) {
            return [Tap { index: 0, weight: 0.0 }; 2];
        }
        let position = position.clamp(0.0, extent as f64 - 1.0);
        let (index, weight) = (position as usize, position.fract());
        [Tap { index, weight: 1.0 - weight }, Tap { index: (index + 1).min(extent - 1), weight }]
    };
    Ok((0..samples).flat_map(taps).collect())
}
