//! What a model's file says of itself: how its inputs are prepared, and what its outputs mean.

mod calibration;
mod tensor;

use std::collections::BTreeMap;

pub use calibration::{ScoreCalibration, ScoreTransformation, Sigmoid};
use serde::Serialize;
pub use tensor::{BoxFormat, BoxKind, ColorSpace, Content, Normalization, Stats, TensorMetadata};

use crate::labels::Labels;

/// What a model's file says of itself. Anything may be absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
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
    /// The program that wrote an ONNX file, and its version.
    pub producer: Option<String>,
    /// One for each of the model's inputs, in their order.
    pub inputs: Vec<TensorMetadata>,
    /// One for each of the model's outputs, in their order.
    pub outputs: Vec<TensorMetadata>,
    /// ONNX's `metadata_props`, or the top-level entries of the file that Ultralytics appends to a TFLite model, as text.
    pub properties: BTreeMap<String, String>,
    /// Class names that belong to no particular output, as Ultralytics' `names` do.
    pub labels: Option<Labels>,
    /// The names of the files that are packed into a TFLite model.
    pub files: Vec<String>,
    /// The names of entries that are meant for one library and are not read, such as MediaPipe's `DETECTOR_METADATA`.
    pub custom_entries: Vec<String>,
    /// What the file says that does not fit the model and was left out, each as a sentence.
    pub notes: Vec<String>,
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
