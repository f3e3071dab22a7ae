//! [`Model`]: from a file or its bytes to a graph, through the reader of its format.
//!
//! The `file` module opens files, `format` tells which reader they need, and this one calls that reader.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use inferrite_runtime::SignatureSource;

use crate::backend::trace::{LOAD, TARGET};
use crate::file::{Access, ModelFile, Reopenable};
#[cfg(feature = "tflite")]
use crate::signatures::FileSignatures;
use crate::{Backing, CustomOperators, Error, Format, Graph, Limits, LoadError, Port, Result, SharedBytes};

/// A parsed and validated model. Clones share it.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) graph: Arc<Graph>,
    format: Option<Format>,
    /// Absent if it was built in code.
    pub(crate) file: Option<Reopenable>,
    external_files: Arc<[PathBuf]>,
    /// Present if it is from a file that has any.
    #[cfg(feature = "tflite")]
    signatures: Option<Arc<FileSignatures>>,
}

/// How a model is read.
///
/// Releases may add fields, so use the `with_` methods, or end a literal with `..Default::default()`.
///
/// ```no_run
/// use inferrite::{LoadOptions, Model};
///
/// let encoder = Model::open_with("model.tflite", &LoadOptions::default().with_signature("encode"))?;
/// # Ok::<(), inferrite::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// Operators that the application provides.
    pub custom: CustomOperators,
    /// The signature of a TFLite model to start with, in place of its first subgraph. A runner can
    /// [select](crate::Runner::select) any other.
    pub signature: Option<String>,
    /// Of these limits, `nodes`, `subgraph_depth` and `memory` apply while reading.
    pub limits: Limits,
}

impl LoadOptions {
    /// Sets [`custom`](Self::custom).
    #[must_use]
    pub fn with_custom(self, custom: CustomOperators) -> Self {
        Self { custom, ..self }
    }

    /// Sets [`signature`](Self::signature).
    #[must_use]
    pub fn with_signature(self, signature: impl Into<String>) -> Self {
        Self { signature: Some(signature.into()), ..self }
    }

    /// Sets [`limits`](Self::limits).
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }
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

    /// Like [`Self::open`], with custom operators, a signature or limits.
    pub fn open_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Self::load(ModelFile { path: path.as_ref(), access: Access::Checked }, options)
    }

    pub(crate) fn load(file: ModelFile<'_>, options: &LoadOptions) -> Result<Self> {
        let _span = tracing::debug_span!(target: TARGET, LOAD).entered();
        let model = file.open().and_then(|source| parse(source, Some(file), options));
        model.map_err(|cause| Error::Load { path: Some(file.path.to_owned()), cause })
    }

    /// Reads a model from a `Vec<u8>` or a `&'static [u8]`. It cannot have external data.
    pub fn from_bytes(bytes: impl Backing) -> Result<Self> {
        Self::from_bytes_with(bytes, &LoadOptions::default())
    }

    /// Like [`Self::from_bytes`], with custom operators, a signature or limits.
    pub fn from_bytes_with(bytes: impl Backing, options: &LoadOptions) -> Result<Self> {
        let _span = tracing::debug_span!(target: TARGET, LOAD).entered();
        parse(SharedBytes::new(bytes).into(), None, options)
            .map_err(|cause| Error::Load { path: None, cause })
    }

    /// The signatures of a TFLite file, whose keys [`LoadOptions::signature`] takes. An ONNX file has none.
    ///
    /// It reads no weights, and works for a model that Inferrite cannot run. For a file that is in memory, use
    /// [`tflite::signatures`](crate::tflite::signatures).
    #[cfg(feature = "tflite")]
    pub fn signatures(path: impl AsRef<Path>) -> Result<Vec<crate::tflite::Signature>> {
        let path = path.as_ref();
        let read = || {
            let bytes = ModelFile { path, access: Access::Checked }.open()?.bytes()?;
            match Format::identify(&bytes)? {
                Format::Onnx => Ok(Vec::new()),
                Format::Tflite => {
                    crate::tflite::signatures(&bytes).map_err(|error| LoadError::Tflite(error.into()))
                }
            }
        };
        read().map_err(|cause| Error::Load { path: Some(path.to_owned()), cause })
    }

    /// The same model, as if it had been opened with this [`LoadOptions::signature`]. `None` gives a clone.
    ///
    /// The two share their file and their weights. To run a signature, use
    /// [`Engine::signature`](crate::Engine::signature), which shares the packed weights too.
    pub fn signature<'a>(&self, key: impl Into<Option<&'a str>>) -> Result<Self> {
        let Some(key) = key.into() else { return Ok(self.clone()) };
        #[cfg(feature = "tflite")]
        if let Some(signatures) = &self.signatures {
            let (graph, signatures) =
                signatures.starting_with(key).map_err(|cause| Error::Load { path: None, cause })?;
            return Ok(Self {
                graph: Arc::new(graph),
                signatures: Some(Arc::new(signatures)),
                ..self.clone()
            });
        }
        Err(crate::runtime::Error::UnknownSignature { name: key.into(), known: Vec::new() }.into())
    }

    /// The same model with inputs that take any shape, even where its file fixes one.
    ///
    /// That runs a fully convolutional model on another size of image. A shape that the layers do not fit is an
    /// error of the run. An engine for such a model makes no plan as it is built.
    #[must_use]
    pub fn with_resizable_inputs(mut self) -> Self {
        Arc::make_mut(&mut self.graph).allow_any_input_shapes();
        #[cfg(feature = "tflite")]
        if let Some(signatures) = &mut self.signatures {
            Arc::make_mut(signatures).has_resizable_inputs = true;
        }
        self
    }

    /// What gives an engine the model's other graphs.
    pub(crate) fn signature_source(&self) -> Option<Arc<dyn SignatureSource>> {
        #[cfg(feature = "tflite")]
        if let Some(signatures) = &self.signatures {
            return Some(signatures.clone());
        }
        None
    }

    /// Its layers, and the tensors between them.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The name, type and shape of each tensor that a run takes.
    pub fn inputs(&self) -> &[Port] {
        self.graph.inputs()
    }

    /// The name, type and shape of each tensor that a run gives, as far as the model declares them.
    ///
    /// [`Engine::outputs`](crate::Engine::outputs) has the shapes that its layers give.
    pub fn outputs(&self) -> &[Port] {
        self.graph.outputs()
    }

    /// A copy of its file as that was when it was opened, even if it has been deleted since. It is `None` for a model
    /// that has external data, or was built in code.
    pub fn to_bytes(&self) -> Result<Option<Vec<u8>>> {
        let bytes =
            self.file.as_ref().filter(|_| self.external_files.is_empty()).map(Reopenable::to_vec).transpose();
        bytes.map_err(|cause| Error::Load { path: None, cause: cause.into() })
    }

    /// The real paths of the files that hold an ONNX model's external data.
    pub fn external_files(&self) -> &[PathBuf] {
        &self.external_files
    }

    /// The format that it was read from, unless it was built in code.
    pub fn format(&self) -> Option<Format> {
        self.format
    }
}

impl From<Graph> for Model {
    fn from(graph: Graph) -> Self {
        Self {
            graph: Arc::new(graph),
            format: None,
            file: None,
            external_files: Arc::default(),
            #[cfg(feature = "tflite")]
            signatures: None,
        }
    }
}

impl From<&Model> for Model {
    fn from(model: &Self) -> Self {
        model.clone()
    }
}

/// Gives a model's bytes to the reader of their format. `file` is where they lie, unless the caller supplied them.
#[cfg_attr(not(feature = "onnx"), expect(unused_variables, reason = "only ONNX has external data"))]
fn parse(source: Reopenable, file: Option<ModelFile<'_>>, options: &LoadOptions) -> Result<Model, LoadError> {
    let bytes = source.bytes()?;
    let format = Format::identify(&bytes)?;
    let model: Result<Model, LoadError> = match format {
        Format::Onnx if options.signature.is_some() => Err(LoadError::Signature),
        #[cfg(feature = "onnx")]
        Format::Onnx => parse_onnx(source, &bytes, file, options),
        #[cfg(feature = "tflite")]
        Format::Tflite => parse_tflite(source, &bytes, options),
        #[cfg(not(all(feature = "onnx", feature = "tflite")))]
        _ => Err(LoadError::Disabled(format)),
    };
    // In a mapped file, reading a field between two weights has brought in the pages around it too.
    bytes.release();
    Ok(Model { format: Some(format), ..model? })
}

#[cfg(feature = "onnx")]
fn parse_onnx(
    source: Reopenable,
    bytes: &SharedBytes,
    file: Option<ModelFile<'_>>,
    options: &LoadOptions,
) -> Result<Model, LoadError> {
    let (opened, external_files) = std::sync::mpsc::channel();
    let options = crate::onnx::Options {
        custom_operators: options.custom.clone(),
        external_data: file.map(|file| file.external_data_reader(opened)),
        max_nodes: options.limits.nodes,
        max_depth: options.limits.subgraph_depth,
    };
    let graph = crate::onnx::parse(bytes.clone(), &options).map_err(|error| LoadError::Onnx(error.into()))?;
    Ok(Model { file: Some(source), external_files: external_files.try_iter().collect(), ..graph.into() })
}

#[cfg(feature = "tflite")]
fn parse_tflite(source: Reopenable, bytes: &SharedBytes, options: &LoadOptions) -> Result<Model, LoadError> {
    let options = crate::tflite::Options {
        custom_operators: options.custom.clone(),
        signature: options.signature.clone(),
        max_nodes: options.limits.nodes,
        max_depth: options.limits.subgraph_depth,
        max_state_bytes: options.limits.memory,
    };
    let (graph, signatures) = FileSignatures::read_first(source.clone(), bytes, options)?;
    Ok(Model { file: Some(source), signatures: signatures.map(Arc::new), ..graph.into() })
}
