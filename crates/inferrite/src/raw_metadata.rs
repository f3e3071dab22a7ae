//! Where in its file a model's metadata lies. What the metadata means is left to the crate `inferrite-media`.

use std::ops::Range;

use crate::{Error, FileReader, LoadError, Model, Result};

/// A model's file, and the places of the metadata in it. What is absent has an empty range.
#[derive(Debug)]
#[non_exhaustive]
pub struct RawMetadata {
    /// The file as it was when it was opened, without any external data.
    pub file: FileReader,
    /// The name and the bytes of each of TFLite's `metadata`, or of ONNX's `metadata_props`.
    pub entries: Vec<(String, Range<u64>)>,
    /// ONNX's `doc_string`.
    pub doc_string: Range<u64>,
    /// ONNX's `producer_name`.
    pub producer_name: Range<u64>,
    /// ONNX's `producer_version`.
    pub producer_version: Range<u64>,
    /// The subgraph of a TFLite file that the model was read from.
    pub subgraph: usize,
    /// For each input of that subgraph, its position in [`Model::inputs`]. A signature has an order of its own.
    pub subgraph_inputs: Vec<Option<usize>>,
    /// For each output of that subgraph, its position in [`Model::outputs`].
    pub subgraph_outputs: Vec<Option<usize>>,
}

impl Model {
    /// Finds the metadata in the model's file, and reads no weights. It is `None` for a model that was built in code.
    ///
    /// Most programs want `Metadata::of` in the crate `inferrite-media`, which interprets it.
    pub fn raw_metadata(&self) -> Result<Option<RawMetadata>> {
        self.find_metadata().map_err(|cause| Error::Load { path: None, cause })
    }

    fn find_metadata(&self) -> Result<Option<RawMetadata>, LoadError> {
        let Some(file) = &self.file else { return Ok(None) };
        let blank = RawMetadata {
            file: file.reader()?,
            entries: Vec::new(),
            doc_string: 0..0,
            producer_name: 0..0,
            producer_version: 0..0,
            subgraph: 0,
            subgraph_inputs: Vec::new(),
            subgraph_outputs: Vec::new(),
        };
        Ok(Some(match self.format() {
            #[cfg(feature = "onnx")]
            Some(crate::Format::Onnx) => {
                let places = inferrite_onnx::metadata_places(&mut file.reader()?)?;
                RawMetadata {
                    entries: places.properties,
                    doc_string: places.doc_string,
                    producer_name: places.producer_name,
                    producer_version: places.producer_version,
                    ..blank
                }
            }
            #[cfg(feature = "tflite")]
            Some(crate::Format::Tflite) => {
                let options = crate::tflite::Options {
                    signature: self
                        .signature_source()
                        .and_then(|source| source.first_key().map(String::from)),
                    ..Default::default()
                };
                let bytes = file.bytes()?;
                let places = inferrite_tflite::metadata_places(&bytes, &options);
                bytes.release();
                let places = places.map_err(|error| LoadError::Tflite(error.into()))?;
                RawMetadata {
                    entries: places.entries,
                    subgraph: places.subgraph,
                    subgraph_inputs: places.inputs,
                    subgraph_outputs: places.outputs,
                    ..blank
                }
            }
            _ => blank,
        }))
    }
}
