//! What a file says of one input or output.

use serde::Serialize;

use super::ScoreCalibration;
use crate::labels::Labels;

/// What a file says of one input or output.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TensorMetadata {
    /// Its role, such as `image` or `score`. That need not be the tensor's name.
    pub name: Option<String>,
    /// What it holds, in prose.
    pub description: Option<String>,
    /// What it holds.
    pub content: Option<Content>,
    /// The channels of a picture.
    pub color_space: Option<ColorSpace>,
    /// What the four numbers of a box mean.
    pub box_format: Option<BoxFormat>,
    /// How a pixel, from 0 to 255, becomes the real number that the model takes.
    pub normalization: Option<Normalization>,
    /// The range of its values as they are stored, which for a quantized tensor are integers.
    pub stats: Option<Stats>,
    /// The names of the classes along its last axis, or of the class numbers that it holds.
    pub labels: Option<Labels>,
    /// The score below which a result should be dropped.
    pub score_threshold: Option<f32>,
    /// How to make its scores comparable between classes. The threshold is for the calibrated scores.
    pub score_calibration: Option<ScoreCalibration>,
}

/// The kind of data in a tensor.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Content {
    /// A picture.
    Image,
    /// A waveform.
    Audio {
        /// Samples a second, in each channel.
        sample_rate: u32,
        /// The channels, which are interleaved.
        channels: u32,
    },
    /// The boxes around objects.
    Boxes,
}

/// A value becomes `(value - mean) / std`. Each has one number, or one for each channel.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Normalization {
    /// What is subtracted.
    pub mean: Vec<f64>,
    /// The standard deviation, which the difference is divided by.
    pub std: Vec<f64>,
}

/// The channels of a picture, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ColorSpace {
    /// Brightness alone.
    Gray,
    /// Red, green and blue.
    Rgb,
    /// Blue, green and red.
    Bgr,
    /// Red, green, blue and opacity.
    Rgba,
    /// Blue, green, red and opacity.
    Bgra,
}

/// What the four numbers of a box mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BoxFormat {
    /// Which four numbers they are.
    pub kind: BoxKind,
    /// Where in the tensor each of those lies. Boundaries in the order top, left, bottom, right have `[1, 0, 3, 2]`.
    pub index: [usize; 4],
    /// Whether they count pixels of the model's input, and not fractions of its width and height.
    pub in_pixels: bool,
}

/// Four numbers that give a box.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BoxKind {
    /// Left, top, right and bottom.
    Boundaries,
    /// Left, top, width and height.
    UpperLeft,
    /// The centre's x and y, width and height.
    Center,
}

/// The range of a tensor's values. Each has one number, or one for each channel.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stats {
    /// The lowest value.
    pub min: Vec<f64>,
    /// The highest value.
    pub max: Vec<f64>,
}
