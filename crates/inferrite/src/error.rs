use std::path::PathBuf;

use crate::{BACKENDS, Format};

/// The result of loading a model or building an engine. Every other error of this crate converts to its own.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Anything that can go wrong between a file and its outputs.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A model cannot be read.
    #[error("{}: {cause}", path.as_ref().map_or("the model".into(), |path| path.display().to_string()))]
    Load {
        /// Its file, if it has one.
        path: Option<PathBuf>,
        /// What is wrong with it.
        cause: LoadError,
    },
    /// No built-in backend has this name.
    #[error("there is no backend {0:?}; this build has {list}", list = BACKENDS.join(", "))]
    UnknownBackend(String),
    /// A backend cannot start, for instance without a driver.
    #[error("the {name} backend is not available: {cause}")]
    Backend {
        /// The backend's name.
        name: &'static str,
        /// Its own error.
        cause: Cause,
    },
    /// Planning or running failed.
    #[error(transparent)]
    Runtime(#[from] inferrite_runtime::Error),
}

impl From<inferrite_core::Error> for Error {
    fn from(error: inferrite_core::Error) -> Self {
        Self::Runtime(error.into())
    }
}

/// Why a model cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The file cannot be opened.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The file stands in for a model that was never downloaded.
    #[error("this is a Git LFS pointer, not the model itself: fetch the model with `git lfs pull`")]
    LfsPointer,
    /// The file is something else, such as "an empty file".
    #[error("expected a TFLite or ONNX model, found {0}")]
    Foreign(&'static str),
    /// The format's feature is off.
    #[error("this build cannot read {0} models")]
    Disabled(Format),
    /// A signature was asked of a format that has none.
    #[error("only TFLite models have signatures")]
    Signature,
    /// The TFLite reader refuses it.
    #[cfg(feature = "tflite")]
    #[error(transparent)]
    Tflite(Box<inferrite_tflite::Error>),
    /// The ONNX reader refuses it.
    #[cfg(feature = "onnx")]
    #[error(transparent)]
    Onnx(Box<inferrite_onnx::Error>),
}
