//! Resizing, and the one definition of which input elements make each output element.
//!
//! Every backend builds its tables from [`Resize::taps`], so all of them pick the same pixels. A tap is one input
//! element with its weight.

use super::operands::{self, Operands};
use crate::{Extent, Result, Shape, TensorInfo, ensure};

/// Which neighbour is nearest to a fractional position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// The one before.
    Floor,
    /// The one after.
    Ceil,
    /// The closer one; the one before on a tie.
    HalfDown,
    /// The closer one; the one after on a tie.
    HalfUp,
}

/// How a value is made for a position between elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    /// From one neighbour.
    Nearest(Rounding),
    /// From two neighbours along each axis.
    Linear,
    /// From four neighbours along each axis, with Keys' kernel of this coefficient (often -0.75).
    Cubic(f32),
}

/// Where output index `i` lies in the input.
///
/// Positions are computed in `f32`, in the order of the formulas below. That order decides the nearest
/// neighbour of a position that is meant to be whole or half. [`Stepped`](Self::Stepped) agrees with LiteRT,
/// and the others with ONNX Runtime.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coordinates {
    /// `i / scale`
    Asymmetric,
    /// `(i + 0.5) / scale - 0.5`
    HalfPixel,
    /// `HalfPixel`, centred where the output's extent was rounded.
    HalfPixelSymmetric,
    /// `HalfPixel`, but 0 for an output of extent 1.
    PytorchHalfPixel,
    /// `(i + 0.5) / scale`, which TensorFlow's nearest-neighbour resize rounds down.
    PixelCenter,
    /// The first and last elements of input and output coincide.
    AlignCorners,
    /// As `AlignCorners`, on the part between two fractions of the input. Outside it lies [`Resize::fill`].
    Crop(f32, f32),
    /// `i * step`, where `step` is the old extent over the new one. [`ResizeAxis::scale`] plays no part.
    Stepped {
        /// Whether `step` is the ratio of the extents less one, so that the last elements coincide.
        align_corners: bool,
        /// Whether the position is `(i + 0.5) * step`, from which interpolation then subtracts 0.5.
        half_pixel: bool,
    },
}

/// How far from halfway a position may lie and still be a tie, as in ONNX Runtime.
const TIE_TOLERANCE: f32 = 1e-6;

/// How one axis is resized.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResizeAxis {
    /// The axis.
    pub axis: usize,
    /// Its new extent.
    pub len: Extent,
    /// The magnification, where it is not `len` over the old extent.
    pub scale: Option<f32>,
    /// Where outputs lie in the input.
    pub coordinates: Coordinates,
}

/// One input element's share in an output element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tap {
    /// The input index.
    pub index: usize,
    /// Its weight.
    pub weight: f64,
}

/// Resamples some axes of a tensor, each independently.
#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    /// The axes that change.
    pub axes: Vec<ResizeAxis>,
    /// How values are made.
    pub interpolation: Interpolation,
    /// Whether shrinking widens the kernel to cover every input element.
    pub antialias: bool,
    /// Whether taps beyond the ends are dropped. Otherwise they read the first or last element.
    pub exclude_outside: bool,
    /// The value outside the input, for [`Coordinates::Crop`].
    pub fill: f32,
}

/// How wide the interpolation kernel is along one axis.
struct Support {
    /// What distances are multiplied by. Antialiasing makes it less than 1, which widens the kernel.
    distance_scale: f64,
    /// How far the kernel then reaches to each side, in input elements.
    reach: f64,
}

impl Resize {
    /// Resizes the height and width of channels-last images.
    pub fn image(
        [height, width]: [impl Into<Extent>; 2],
        interpolation: Interpolation,
        coordinates: Coordinates,
    ) -> Self {
        let axes = [(1, height), (2, width)].map(|(axis, len)| ResizeAxis {
            axis,
            len: len.into(),
            scale: None,
            coordinates,
        });
        Self { axes: axes.into(), interpolation, antialias: false, exclude_outside: false, fill: 0.0 }
    }

    /// The weighted input elements that make output `index` along an axis whose old extent is `extent`.
    ///
    /// No weight is zero. No taps at all mean [`Self::fill`].
    pub fn taps(&self, axis: &ResizeAxis, extent: usize, index: usize) -> Vec<Tap> {
        let last = extent as f64 - 1.0;
        let position = axis.position(extent, index, self.interpolation);
        if matches!(axis.coordinates, Coordinates::Crop(..)) && !(0.0..=last).contains(&position.into()) {
            return Vec::new();
        }
        let clamped = |at: f64| at.clamp(0.0, last) as usize;
        let cubic = match self.interpolation {
            Interpolation::Nearest(rounding) => {
                let stepped = matches!(axis.coordinates, Coordinates::Stepped { .. });
                let nearest = rounding.apply(position, if stepped { 0.0 } else { TIE_TOLERANCE });
                return vec![Tap { index: clamped(nearest.into()), weight: 1.0 }];
            }
            Interpolation::Linear => None,
            Interpolation::Cubic(coefficient) => Some(f64::from(coefficient)),
        };
        let Support { distance_scale, reach } = self.support(axis, extent);
        let position = f64::from(position).clamp(-reach, last + reach);
        let within_reach = (position - reach).ceil() as i64..=(position + reach).floor() as i64;
        let mut taps: Vec<_> = within_reach
            .map(|at| at as f64)
            .filter(|at| !self.exclude_outside || (0.0..=last).contains(at))
            .map(|at| Tap {
                index: clamped(at),
                weight: kernel_weight(cubic, (at - position).abs() * distance_scale),
            })
            .filter(|tap| tap.weight != 0.0)
            .collect();
        let total: f64 = taps.iter().map(|tap| tap.weight).sum();
        taps.iter_mut().for_each(|tap| tap.weight /= total);
        taps
    }

    /// The most [taps](Self::taps) that an output has along an axis.
    pub fn max_taps(&self, axis: &ResizeAxis, extent: usize) -> usize {
        (2.0 * self.support(axis, extent).reach + 1.0) as usize
    }

    fn support(&self, axis: &ResizeAxis, extent: usize) -> Support {
        let radius = match self.interpolation {
            Interpolation::Nearest(_) => 0.0,
            Interpolation::Linear => 1.0,
            Interpolation::Cubic(_) => 2.0,
        };
        // However small a model's scale is, the kernel gets little wider than the input.
        let least = 1.0 / (extent as f64 + 1.0);
        let distance_scale = if self.antialias { axis.magnification(extent).clamp(least, 1.0) } else { 1.0 };
        Support { distance_scale, reach: radius / distance_scale }
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x] = inputs.exactly()?;
        let nearest = matches!(self.interpolation, Interpolation::Nearest(_));
        if nearest { operands::single_scale(x) } else { operands::real(x) }?;
        if let Interpolation::Cubic(coefficient) = self.interpolation {
            ensure!(coefficient.is_finite(), "the cubic coefficient {coefficient} is not finite");
        }
        let mut shape: Shape = *x.shape();
        for (index, axis) in self.axes.iter().enumerate() {
            shape = shape.with(axis.axis, axis.len)?;
            let is_repeated = self.axes[..index].iter().any(|earlier| earlier.axis == axis.axis);
            ensure!(!is_repeated, "axis {} is resized twice", axis.axis);
            axis.check(x)?;
        }
        x.with_shape(&shape)
    }
}

/// The weight of an element at distance `d`: linear, or Keys' cubic with this coefficient.
pub(super) fn kernel_weight(cubic: Option<f64>, d: f64) -> f64 {
    match cubic {
        None => (1.0 - d).max(0.0),
        Some(a) if d < 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
        Some(a) if d < 2.0 => a * (d - 1.0) * (d - 2.0) * (d - 2.0),
        Some(_) => 0.0,
    }
}

impl ResizeAxis {
    /// Checks the settings for an axis that `x` has.
    fn check(&self, x: &TensorInfo) -> Result<()> {
        let Self { axis, len, scale, coordinates } = *self;
        if let Some(scale) = scale {
            ensure!(
                scale.is_finite() && scale > 0.0,
                "scale {scale} of axis {axis} must be positive and finite"
            );
        }
        if let Coordinates::Crop(start, end) = coordinates {
            let is_finite = start.is_finite() && end.is_finite();
            ensure!(is_finite, "the crop of axis {axis} from {start} to {end} is not finite");
        }
        ensure!(
            x.shape().extent(axis) > 0 || len == 0,
            "axis {axis} of {x} is empty, and cannot be resized to {len}"
        );
        Ok(())
    }

    /// The factor by which the axis grows, if its old size is `extent`.
    fn magnification(&self, extent: usize) -> f64 {
        self.scale.map_or(self.len.get() as f64 / extent as f64, f64::from)
    }

    /// Where output `index` lies in an input of size `extent`, by the formulas of [`Coordinates`].
    fn position(&self, extent: usize, index: usize, interpolation: Interpolation) -> f32 {
        let i = index as f32;
        let input = extent as f32;
        let output = self.len.get() as f32;
        let scale = self.scale.unwrap_or(output / input);
        match self.coordinates {
            Coordinates::Asymmetric => i / scale,
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.len == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => (i + 0.5) / scale - 0.5,
            Coordinates::HalfPixelSymmetric => {
                let offset = input / 2.0 * (1.0 - output / (scale * input));
                // This one sum is in double precision in ONNX Runtime.
                (f64::from(offset) + (f64::from(i) + 0.5) / f64::from(scale) - 0.5) as f32
            }
            Coordinates::PixelCenter => (i + 0.5) / scale,
            // On a long axis the product below is rounded, which would move elements that should stay.
            Coordinates::AlignCorners if self.len == extent => i,
            Coordinates::AlignCorners => i * (input - 1.0) / (output - 1.0),
            Coordinates::Crop(start, end) if self.len == 1 => 0.5 * (start + end) * (input - 1.0),
            Coordinates::Crop(start, end) => {
                start * (input - 1.0) + i * (end - start) * (input - 1.0) / (output - 1.0)
            }
            Coordinates::Stepped { align_corners, half_pixel } => {
                let step = if align_corners && self.len > 1 {
                    (input - 1.0) / (output - 1.0)
                } else {
                    input / output
                };
                match interpolation {
                    _ if !half_pixel => i * step,
                    Interpolation::Nearest(_) => (i + 0.5) * step,
                    Interpolation::Linear | Interpolation::Cubic(_) => (i + 0.5) * step - 0.5,
                }
            }
        }
    }
}

impl Rounding {
    /// A position within `tolerance` of halfway is a tie.
    fn apply(self, position: f32, tolerance: f32) -> f32 {
        let is_tie = (position - position.floor() - 0.5).abs() <= tolerance;
        match self {
            Self::Floor => position.floor(),
            Self::Ceil => position.ceil(),
            Self::HalfDown if is_tie => position.floor(),
            Self::HalfUp if is_tie => position.ceil(),
            Self::HalfDown | Self::HalfUp => position.round(),
        }
    }
}
