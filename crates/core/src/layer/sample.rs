//! Layers that sample images at positions which are themselves a tensor, and so are known only at run time.

use super::operands::{self, Operands};
use super::resize::kernel_weight;
use super::{PadMode, Tap};
use crate::{Error, ErrorKind, Result, TensorInfo, ensure, invalid};

/// How a [`GridSample`] makes a value between pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    /// From the closest pixel; the even one on a tie.
    Nearest,
    /// From two neighbours along each axis.
    Linear,
    /// From four neighbours along each axis, with Keys' kernel of coefficient -0.75.
    Cubic,
}

/// What a [`GridSample`] finds beyond the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outside {
    /// Real zeros.
    Zeros,
    /// The closest pixel.
    Border,
    /// The image, mirrored at -1 and 1.
    Reflection,
}

/// Samples images at the points of a grid.
///
/// The grid is `[batch, output..., spatial axes]` and the result `[batch, output..., channels]`. A point's
/// coordinates run from -1 to 1, and list the last spatial axis first: `(x, y)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GridSample {
    /// How values are made.
    pub interpolation: Sampling,
    /// What lies beyond the image.
    pub outside: Outside,
    /// Whether -1 and 1 are the centres of the end pixels, and not their outer edges.
    pub align_corners: bool,
}

impl GridSample {
    /// The weighted pixels that make the value at a coordinate, along an axis of this extent. NaN has none.
    pub fn taps(&self, coordinate: f64, extent: usize) -> impl Iterator<Item = Tap> + use<> {
        let fraction = (coordinate + 1.0) / 2.0;
        let size = extent as f64;
        let position = match self.interpolation {
            Sampling::Nearest => self.nearest(coordinate as f32, extent as f32).into(),
            _ if self.align_corners => fraction * (size - 1.0),
            _ => fraction * size - 0.5,
        };
        // An infinite or huge coordinate must still give an index that does not overflow.
        let position = position.clamp(i32::MIN.into(), i32::MAX.into());
        // The offsets of the taps from the pixel at or before the position.
        let (offsets, cubic) = match self.interpolation {
            Sampling::Nearest => (0..=0, None),
            Sampling::Linear => (0..=1, None),
            Sampling::Cubic => (-1..=2, Some(-0.75)),
        };
        let mode = match self.outside {
            Outside::Zeros => PadMode::Constant,
            Outside::Border => PadMode::Edge,
            Outside::Reflection if self.align_corners => PadMode::Reflect,
            Outside::Reflection => PadMode::Symmetric,
        };
        offsets.filter_map(move |offset: i32| {
            let at = position.floor() + f64::from(offset);
            let weight = kernel_weight(cubic, (at - position).abs());
            let index = mode.source(at as isize, extent)?;
            (weight != 0.0).then_some(Tap { index, weight })
        })
    }

    /// The pixel closest to a coordinate. Near halfway between two, rounding errors decide which, so this does the
    /// same `f32` operations as ONNX Runtime.
    fn nearest(&self, coordinate: f32, extent: f32) -> f32 {
        let position = match self.align_corners {
            true => (coordinate + 1.0) / 2.0 * (extent - 1.0),
            false => ((coordinate + 1.0) * extent - 1.0) / 2.0,
        };
        position.round_ties_even()
    }

    pub(super) fn infer(inputs: Operands) -> Result<TensorInfo> {
        let [x, grid] = inputs.exactly()?;
        operands::real(x).and(operands::real(grid))?;
        let (image, points) = (x.shape(), grid.shape());
        let last = image.rank().saturating_sub(1);
        let ranks_agree =
            image.rank() > 2 && points.rank() == image.rank() && points.extent(last) == last - 1;
        ensure!(ranks_agree && points.extent(0) == image.extent(0), "grid {grid} does not fit {x}");
        x.with_shape(&points.with(last, image.extent(last))?)
    }
}

/// Divides regions of images into bins, and pools bilinear samples in each.
///
/// The regions are `[regions, 4]`, as `(left, top, right, bottom)`, and the `i32` or `i64` indices `[regions]`
/// say which image each is in. The result is `[regions, height, width, channels]`. A sample more than a pixel
/// outside the image is zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RoiAlign {
    /// The number of bins down and across.
    pub output: [usize; 2],
    /// The samples along each side of a bin; 0 for one in each pixel that the bin spans.
    pub sampling_ratio: usize,
    /// What turns a region's coordinates into pixels.
    pub spatial_scale: f32,
    /// Whether pixel centres lie at halves. If not, a region is at least a pixel wide and high.
    pub half_pixel: bool,
    /// Whether a bin is the greatest weighted pixel of any sample, as ONNX has it, and not the samples' mean.
    pub max: bool,
}

impl RoiAlign {
    /// The most samples along one side of a bin. A region that needs more is an error at run time.
    pub const MAX_SAMPLES: usize = 1 << 12;

    /// Divides one axis of a region into `bins`. `edges` are its start and end, as the regions' tensor has them.
    ///
    /// # Errors
    /// If a bin needs more than [`Self::MAX_SAMPLES`].
    #[inline]
    pub fn region_axis(&self, edges: [f32; 2], bins: usize, image_size: usize) -> Result<RegionAxis> {
        let pixel_offset = if self.half_pixel { 0.5 } else { 0.0 };
        let [start, end] = edges.map(|edge| edge * self.spatial_scale - pixel_offset);
        let region_size = if self.half_pixel { end - start } else { (end - start).max(1.0) };
        let bin_size = region_size / bins as f32;
        let samples_per_bin =
            if self.sampling_ratio > 0 { self.sampling_ratio } else { bin_size.ceil() as usize };
        if samples_per_bin > Self::MAX_SAMPLES {
            let message = format!("a region from {start} to {end} is too large to sample");
            return Err(Error::new(ErrorKind::Input, message));
        }
        Ok(RegionAxis { start, bin_size, samples_per_bin, image_size })
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x, regions, images] = inputs.exactly()?;
        operands::real(x).and(operands::real(regions)).and(operands::indices(images))?;
        let Self { spatial_scale, sampling_ratio, .. } = *self;
        ensure!(spatial_scale.is_finite(), "the spatial scale {spatial_scale} is not finite");
        ensure!(
            sampling_ratio <= Self::MAX_SAMPLES,
            "the sampling ratio {sampling_ratio} must not exceed {}",
            Self::MAX_SAMPLES
        );
        match (&**x.shape(), &**images.shape()) {
            (&[_, (1..), (1..), channels], &[count]) if **regions.shape() == [count, 4] => {
                x.with_shape(&[count, self.output[0], self.output[1], channels])
            }
            _ => Err(invalid!("regions {regions} and indices {images} do not fit {x}")),
        }
    }
}

/// A region of a [`RoiAlign`] along one axis of its image, divided into bins that each have evenly spaced samples.
///
/// Positions are in pixels, and in `f32` as in ONNX Runtime. That decides the number of samples, which is rounded
/// up, and the side of the image's border on which each falls.
#[derive(Clone, Copy, Debug)]
pub struct RegionAxis {
    start: f32,
    bin_size: f32,
    samples_per_bin: usize,
    image_size: usize,
}

impl RegionAxis {
    /// How many samples each bin has along this axis.
    #[inline]
    pub fn samples_per_bin(&self) -> usize {
        self.samples_per_bin
    }

    /// The taps of all samples of a bin: two for each.
    #[inline]
    pub fn taps(&self, bin: usize) -> impl Iterator<Item = Tap> {
        let bin_start = self.start + bin as f32 * self.bin_size;
        (0..self.samples_per_bin).flat_map(move |sample| {
            let position = bin_start + (sample as f32 + 0.5) * self.bin_size / self.samples_per_bin as f32;
            self.linear_taps(position.into())
        })
    }

    /// The two pixels around a position. One that is more than a pixel outside the image has weights of zero.
    #[inline]
    fn linear_taps(&self, position: f64) -> [Tap; 2] {
        if !(-1.0..=self.image_size as f64).contains(&position) {
            return [Tap { index: 0, weight: 0.0 }; 2];
        }
        let last = self.image_size - 1;
        let position = position.clamp(0.0, last as f64);
        let index = position as usize;
        let fraction = position - index as f64;
        [Tap { index, weight: 1.0 - fraction }, Tap { index: (index + 1).min(last), weight: fraction }]
    }
}
