use std::fmt;
use std::path::Path;
use std::sync::Arc;

use inferrite_core::backend::trace::{LOAD, TARGET};
use inferrite_core::{Backing, CustomOperators, Graph, Port, SharedBytes};

use crate::file::Access;
use crate::{Error, Limits, LoadError, Result};

/// A parsed and validated model. Clones share it.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) graph: Arc<Graph>,
    format: Option<Format>,
}

/// A kind of model file. It is told by a file's contents, never by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// ONNX.
    Onnx,
    /// TensorFlow Lite, also called LiteRT.
    Tflite,
}

/// How a model is read.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// Operators that the application provides.
    pub custom: CustomOperators,
    /// The signature of a TFLite model to use, in place of its first subgraph.
    pub signature: Option<String>,
    /// Of these, `nodes`, `subgraph_depth` and `memory` apply while reading.
    pub limits: Limits,
}

impl Model {
    /// Opens a `.tflite` or `.onnx` file. ONNX external data must lie in the same folder or below it.
    ///
    /// Weights stay in the files until an engine needs them: as it is built, or in a run with new shapes. If
    /// they have been overwritten by then, that is an error of the kind [`Io`](crate::ErrorKind::Io), and
    /// never a wrong answer.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &LoadOptions::default())
    }

    /// [`Self::open`], with options.
    pub fn open_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Self::load(path.as_ref(), Access::Checked, options)
    }

    pub(crate) fn load(path: &Path, access: Access, options: &LoadOptions) -> Result<Self> {
        let _span = tracing::debug_span!(target: TARGET, LOAD).entered();
        let model = access.model(path).and_then(|bytes| parse(bytes, Some((path, access)), options));
        model.map_err(|cause| Error::Load { path: Some(path.to_owned()), cause })
    }

    /// Reads a model from a `Vec<u8>` or a `&'static [u8]`. It cannot have external data.
    pub fn from_bytes(bytes: impl Backing) -> Result<Self> {
        Self::from_bytes_with(bytes, &LoadOptions::default())
    }

    /// [`Self::from_bytes`], with options.
    pub fn from_bytes_with(bytes: impl Backing, options: &LoadOptions) -> Result<Self> {
        let _span = tracing::debug_span!(target: TARGET, LOAD).entered();
        parse(SharedBytes::new(bytes), None, options).map_err(|cause| Error::Load { path: None, cause })
    }

    /// Its layers.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// What a run takes.
    pub fn inputs(&self) -> &[Port] {
        self.graph.inputs()
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[Port] {
        self.graph.outputs()
    }

    /// The format that it was read from, unless it was built in code.
    pub fn format(&self) -> Option<Format> {
        self.format
    }
}

impl From<Graph> for Model {
    fn from(graph: Graph) -> Self {
        Self { graph: Arc::new(graph), format: None }
    }
}

impl From<&Model> for Model {
    fn from(model: &Self) -> Self {
        model.clone()
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Onnx => "ONNX",
            Self::Tflite => "TFLite",
        })
    }
}

pub(crate) fn is_lfs_pointer(bytes: &[u8]) -> bool {
    bytes.starts_with(b"version https://git-lfs")
}

pub(crate) fn identify(bytes: &[u8]) -> Result<Format, LoadError> {
    Err(LoadError::Foreign(match bytes {
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => return Ok(Format::Tflite),
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => "a model in ONNX Runtime's own format",
        _ if is_lfs_pointer(bytes) => return Err(LoadError::LfsPointer),
        // ONNX has no mark, but starts with the tag of one of a model's fields: nearly always the first.
        [0x08 | 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42 | 0x72, ..] => return Ok(Format::Onnx),
        [] => "an empty file",
        [b'P', b'K', 3, 4, ..] => "a zip archive",
        [0x1f, 0x8b, ..] => "a gzip archive",
        [b'<', ..] => "HTML or XML",
        _ => "something else",
    }))
}

#[cfg_attr(not(feature = "onnx"), expect(unused_variables, reason = "only ONNX needs all of them"))]
fn parse(
    bytes: SharedBytes,
    file: Option<(&Path, Access)>,
    options: &LoadOptions,
) -> Result<Model, LoadError> {
    let (format, LoadOptions { custom, signature, limits }) = (identify(&bytes)?, options);
    let graph: Result<Graph, _> = match format {
        Format::Onnx if signature.is_some() => Err(LoadError::Signature),
        #[cfg(feature = "tflite")]
        Format::Tflite => {
            let options = inferrite_tflite::Options {
                custom_operators: custom.clone(),
                signature: signature.clone(),
                max_nodes: limits.nodes,
                max_depth: limits.subgraph_depth,
                max_state_bytes: limits.memory,
            };
            inferrite_tflite::parse(bytes.clone(), &options).map_err(|error| LoadError::Tflite(error.into()))
        }
        #[cfg(feature = "onnx")]
        Format::Onnx => {
            let beside = |(model, access): (&Path, Access)| -> Arc<inferrite_onnx::ExternalData> {
                let model = model.to_owned();
                Arc::new(move |location| crate::file::external::read(&model, location, access))
            };
            let options = inferrite_onnx::Options {
                custom_operators: custom.clone(),
                external_data: file.map(beside),
                max_nodes: limits.nodes,
                max_depth: limits.subgraph_depth,
            };
            inferrite_onnx::parse(bytes.clone(), &options).map_err(|error| LoadError::Onnx(error.into()))
        }
        #[cfg(not(all(feature = "onnx", feature = "tflite")))]
        _ => Err(LoadError::Disabled(format)),
    };
    // In a mapped file, reading a field between two weights brings in the pages around it too.
    bytes.release();
    Ok(Model { graph: Arc::new(graph?), format: Some(format) })
}
