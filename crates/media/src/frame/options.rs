//! What a caller may choose.

use std::str::FromStr;

use super::{Error, named};
use crate::metadata::Normalization;

/// How frames become an input. What is `None` comes from the model's metadata, or else is as each field says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// How a frame gets the proportions of the input. Otherwise it is stretched.
    pub resize: Option<Resize>,
    /// How new pixels are made of the frame's. Otherwise [`Filter::Bilinear`] for a camera's frame, where time
    /// counts, and [`Filter::Antialiased`] for a photo's file.
    pub filter: Option<Filter>,
    /// The red, green and blue of a letterbox's bars. Otherwise black.
    pub bar_colour: Option<[u8; 3]>,
    /// How pixels are scaled. Otherwise bytes and plain integers get them as they are, `i8` gets them minus 128, and
    /// any other type is an error. So is a scaling that lies far outside a quantized input's range.
    pub scaling: Option<Scaling>,
    /// Whether the model takes blue first. Otherwise it takes red first.
    pub bgr: Option<bool>,
    /// Where the input has its channels. Otherwise its shape tells.
    pub layout: Option<Layout>,
    /// The input's whole shape, if the model leaves it open. Otherwise the file's suggestion, or 224 by 224.
    pub shape: Option<Vec<usize>>,
}

/// How a frame gets the proportions of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resize {
    /// Keeps all of it, and changes its proportions.
    Stretch,
    /// Keeps its proportions, and only its centre.
    Crop,
    /// Keeps all of it and its proportions, between bars.
    Letterbox,
}

named!(Resize, "way to resize", { Stretch = "stretch", Crop = "crop", Letterbox = "letterbox" | "pad" });

/// How new pixels are made of a frame's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// Bilinear, and widened to cover all the pixels that a new one replaces, as in Pillow and torchvision.
    Antialiased,
    /// From the nearest two by two pixels, as OpenCV's `INTER_LINEAR` and TensorFlow. It is many times faster.
    Bilinear,
}

named!(Filter, "filter", { Antialiased = "antialiased", Bilinear = "bilinear" });

/// Where an input has its channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Last, as in TensorFlow.
    Nhwc,
    /// Before the rows, as in PyTorch.
    Nchw,
}

named!(Layout, "layout", { Nhwc = "NHWC", Nchw = "NCHW" });

/// How a pixel, from 0 to 255, becomes the real number that a model takes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scaling {
    /// ImageNet's mean and deviation: torchvision, timm and most ONNX classifiers.
    Imagenet,
    /// From -1 to 1: Keras's MobileNets and Inception, and Google's ViT.
    Signed,
    /// From 0 to 1: YOLO, TensorFlow Hub and most of MediaPipe.
    Unit,
    /// From 0 to 255: models that do their own scaling. A plain `i8` cannot hold that, and gets each pixel minus 128.
    Pixels,
    /// CLIP's mean and deviation.
    Clip,
    /// A mean and a deviation out of 255, in the order of the model's channels.
    Custom(Normalization),
}

impl Scaling {
    /// A mean and a deviation as models' authors give them: out of 255 if any is above 1, and otherwise out of 1.
    pub fn from_statistics(mean: &[f64], std: &[f64]) -> Self {
        let factor = if mean.iter().chain(std).any(|&value| value > 1.0) { 1.0 } else { 255.0 };
        let out_of_255 = |values: &[f64]| values.iter().map(|value| value * factor).collect();
        Self::Custom(Normalization { mean: out_of_255(mean), std: out_of_255(std) })
    }

    /// In the order of the model's channels.
    pub(super) fn normalization(&self, bgr: bool) -> Normalization {
        let (mean, std): (&[f64], &[f64]) = match self {
            Self::Imagenet => (&[123.675, 116.28, 103.53], &[58.395, 57.12, 57.375]),
            Self::Signed => (&[127.5], &[127.5]),
            Self::Unit => (&[0.0], &[255.0]),
            Self::Pixels => (&[0.0], &[1.0]),
            Self::Clip => (&[122.7709, 116.746, 104.0937], &[68.5005, 66.6322, 70.3232]),
            Self::Custom(normalization) => return normalization.clone(),
        };
        let ordered = |rgb: &[f64]| if bgr { rgb.iter().rev().copied().collect() } else { rgb.to_vec() };
        Normalization { mean: ordered(mean), std: ordered(std) }
    }
}

/// Reads the name of a preset.
impl FromStr for Scaling {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        const NAMES: [&str; 5] = ["imagenet", "signed", "unit", "pixels", "clip"];
        let presets = [Self::Imagenet, Self::Signed, Self::Unit, Self::Pixels, Self::Clip];
        let found = NAMES.iter().zip(presets).find(|(known, _)| known.eq_ignore_ascii_case(name));
        let unknown = || Error::UnknownName { kind: "scaling", name: name.into(), known: &NAMES };
        found.map(|(_, preset)| preset).ok_or_else(unknown)
    }
}
