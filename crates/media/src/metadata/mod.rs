//! What a model's file says of itself: how its inputs are prepared, and what its outputs mean.

use std::collections::BTreeMap;

use crate::labels::Labels;

/// What a model's file says of itself. Anything may be absent.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Metadata {
    /// What its author calls the model.
    pub name: Option<String>,
    /// What the model does.
    pub description: Option<String>,
    /// The version of the model.
    pub version: Option<String>,
    /// Who made it.
    pub author: Option<String>,
    /// The terms of its use.
    pub license: Option<String>,
    /// One for each of the model's inputs, in their order.
    pub inputs: Vec<TensorMetadata>,
    /// One for each of the model's outputs, in their order.
    pub outputs: Vec<TensorMetadata>,
    /// ONNX's `metadata_props`, or the top-level entries of the file that Ultralytics appends to a TFLite model, as text.
    pub properties: BTreeMap<String, String>,
    /// Class names that belong to no particular output, as Ultralytics' `names` do.
    pub labels: Option<Labels>,
}

/// What a file says of one input or output.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TensorMetadata {
    /// Its role, such as `image` or `score`. That need not be the tensor's name.
    pub name: Option<String>,
    /// What it holds, in prose.
    pub description: Option<String>,
    /// What it holds.
    pub content: Option<Content>,
    /// How a pixel, from 0 to 255, becomes the real number that the model takes.
    pub normalization: Option<Normalization>,
    /// The names of the classes along its last axis, or of the class numbers that it holds.
    pub labels: Option<Labels>,
    /// The score below which a result should be dropped.
    pub score_threshold: Option<f32>,
}

/// The kind of data in a tensor.
#[derive(Clone, Debug, PartialEq)]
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
#[derive(Clone, Debug, PartialEq)]
pub struct Normalization {
    /// What is subtracted.
    pub mean: Vec<f64>,
    /// The standard deviation, which the difference is divided by.
    pub std: Vec<f64>,
}

impl Metadata {
    /// Reads what a model's file says. One that says nothing gives no error.
    pub fn of(model: &inferrite::Model) -> Result<Self, Error> {
        Ok(Self::empty_for(model))
    }

    /// What a file that says nothing gives.
    pub fn empty_for(model: &inferrite::Model) -> Self {
        let blank = |ports: &[inferrite::Port]| vec![TensorMetadata::default(); ports.len()];
        Self { inputs: blank(model.inputs()), outputs: blank(model.outputs()), ..Self::default() }
    }

    /// Whether Ultralytics exported the model. It then takes pixels from 0 to 1, letterboxed unless it is a classifier.
    pub fn is_ultralytics(&self) -> bool {
        self.author.as_deref() == Some("Ultralytics")
    }
}

/// Why a model's metadata cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {}
