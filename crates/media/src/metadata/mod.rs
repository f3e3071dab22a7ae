//! What a model's file says of itself: how its inputs are prepared, and what its outputs mean.
//!
//! ```no_run
//! use inferrite_media::metadata::Metadata;
//!
//! let metadata = Metadata::of(&inferrite::Model::open("mobilenet_v2.tflite")?)?;
//! println!("{:?}", metadata.inputs[0].normalization);
//! # Ok::<(), inferrite_media::metadata::Error>(())
//! ```

mod calibration;
mod flatbuffer;
mod properties;
#[rustfmt::skip]
#[path = "schema_generated.rs"]
#[allow(unsafe_code, reason = "Planus declares one trait method `unsafe`; the bodies here are safe code")]
#[allow(dead_code, clippy::all)]
mod schema;
mod source;
mod tensor;

use std::collections::BTreeMap;

pub use calibration::{ScoreCalibration, ScoreTransformation, Sigmoid};
use inferrite::{Format, Model, RawMetadata};
use serde::Serialize;
use source::{Budget, PackedFiles};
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
    /// In that file, a value that is no string becomes JSON.
    pub properties: BTreeMap<String, String>,
    /// Class names that belong to no particular output, as Ultralytics' `names` do.
    pub labels: Option<Labels>,
    /// The names of the files that are packed into a TFLite model, which [`Self::read_file`] takes.
    pub files: Vec<String>,
    /// The names of entries that are meant for one library and are not read, such as MediaPipe's `DETECTOR_METADATA`.
    pub custom_entries: Vec<String>,
    /// What the file says that does not fit the model and was left out, each as a sentence.
    pub notes: Vec<String>,
    /// YOLOv5's exports do not name their author.
    #[serde(skip)]
    pub(crate) is_yolov5: bool,
}

impl Metadata {
    /// Reads what a model's file says. One that says nothing gives no error.
    ///
    /// It reads the file on each call, though none of the weights.
    pub fn of(model: &Model) -> Result<Self, Error> {
        let mut metadata = Self::empty_for(model);
        let Some(raw) = model.raw_metadata()? else { return Ok(metadata) };
        let mut budget = Budget::new();
        if model.format() == Some(Format::Tflite) {
            metadata.read_tflite(raw, &mut budget)?;
        } else {
            metadata.read_onnx(raw, &mut budget)?;
        }
        metadata.interpret_properties(model, &mut budget)?;
        Ok(metadata)
    }

    fn read_tflite(&mut self, mut raw: RawMetadata, budget: &mut Budget) -> Result<(), Error> {
        let entry = raw.entries.iter().find(|(name, _)| name == flatbuffer::ENTRY);
        let entry = entry.map(|(_, range)| budget.read(&mut raw.file, range)).transpose()?;
        let subgraph = flatbuffer::Subgraph::of(&raw);
        let mut files = PackedFiles::open(raw.file)?;
        if let Some(entry) = entry {
            flatbuffer::Reader { files: &mut files, budget }.read(&entry, &subgraph, self)?;
        }
        self.read_ultralytics_file(&mut files, budget)?;
        self.files = files.names;
        Ok(())
    }

    /// Unpacks one of a model's [`files`](Self::files), such as a vocabulary or the labels in another language.
    pub fn read_file(model: &Model, name: &str) -> Result<Vec<u8>, Error> {
        let raw = model.raw_metadata()?.ok_or_else(|| Error::MissingFile(name.into()))?;
        PackedFiles::open(raw.file)?.read(name, source::MAX_BYTES)
    }

    /// What a file that says nothing gives.
    pub fn empty_for(model: &Model) -> Self {
        let blank = |ports: &[inferrite::Port]| vec![TensorMetadata::default(); ports.len()];
        Self { inputs: blank(model.inputs()), outputs: blank(model.outputs()), ..Self::default() }
    }

    /// Whether Ultralytics exported the model. It then takes pixels from 0 to 1, letterboxed unless it is a classifier.
    pub fn is_ultralytics(&self) -> bool {
        self.author.as_deref() == Some("Ultralytics") || self.is_yolov5
    }
}

/// Why a model's metadata cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say what each variant and field is")]
pub enum Error {
    #[error(transparent)]
    Model(#[from] inferrite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("TFLITE_METADATA is damaged: {0}")]
    Damaged(String),
    #[error("the metadata takes more than {} MiB", source::MAX_BYTES >> 20)]
    TooLarge,
    #[error("the file {0:?} is not packed at the model's end, which may be cut short")]
    MissingFile(String),
    #[error("cannot unpack {name:?}: {cause}")]
    Unpack { name: String, cause: std::io::Error },
    #[error("the labels in {name:?}: {cause}")]
    Labels { name: String, cause: crate::labels::Error },
}

impl Error {
    /// Whether the file cannot be read, or its contents are at fault.
    pub fn kind(&self) -> inferrite::ErrorKind {
        match self {
            Self::Model(error) => error.kind(),
            Self::Io(_) => inferrite::ErrorKind::Io,
            _ => inferrite::ErrorKind::Model,
        }
    }
}
