//! The error of loading a model or building an engine, which wraps those of the inner crates.
//!
//! ```text
//! Error ─┬─ Load ──── LoadError ──── io::Error, onnx::Error or tflite::Error
//!        ├─ UnknownBackend
//!        ├─ Backend ─ core::Error ──── opencl::Error
//!        └─ Runtime ─ runtime::Error ─ core::Error
//! ```
//!
//! Each wrapper takes its [`ErrorKind`] from what it wraps.

use std::path::PathBuf;

use crate::{BACKENDS, ErrorKind, Format, runtime};

/// The result of loading a model or building an engine. With `?`, the errors of tensors, graphs and runs convert
/// to its [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Anything that can go wrong between a file and its outputs. Most callers need only its [`kind`](Self::kind).
///
/// Its message is complete: it includes that of its [`source`](std::error::Error::source).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A model cannot be read.
    #[error("{}: {cause}", path.as_ref().map_or("the model".into(), |path| path.display().to_string()))]
    Load {
        /// Its file, if it has one.
        path: Option<PathBuf>,
        /// What is wrong with it.
        #[source]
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
        /// Its own error, with the kind that it gave that.
        #[source]
        cause: crate::core::Error,
    },
    /// Planning or running failed.
    #[error(transparent)]
    Runtime(#[from] runtime::Error),
}

impl Error {
    /// Whether the file, the model, the caller or the device is at fault.
    ///
    /// ```
    /// use inferrite::{ErrorKind, Model};
    ///
    /// assert_eq!(Model::open("absent.onnx").unwrap_err().kind(), ErrorKind::Io);
    /// assert_eq!(Model::from_bytes(b"<html>".to_vec()).unwrap_err().kind(), ErrorKind::Model);
    /// ```
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Load { cause, .. } => cause.kind(),
            Self::UnknownBackend(_) => ErrorKind::Settings,
            Self::Backend { cause, .. } => cause.kind(),
            Self::Runtime(error) => error.kind(),
        }
    }

    /// The file of external data whose absence keeps an ONNX model from loading, as the model names it.
    ///
    /// A program that downloads models fetches that file, and opens the model again.
    pub fn missing_external_data(&self) -> Option<&str> {
        #[cfg(feature = "onnx")]
        if let Self::Load { cause: LoadError::Onnx(error), .. } = self {
            use crate::onnx::Error::{ExternalData, In};

            let mut error = &**error;
            while let In { cause, .. } = error {
                error = cause;
            }
            if let ExternalData { location, cause } = error
                && cause.kind() == std::io::ErrorKind::NotFound
            {
                return Some(location);
            }
        }
        None
    }
}

impl From<crate::core::Error> for Error {
    fn from(error: crate::core::Error) -> Self {
        Self::Runtime(error.into())
    }
}

/// Why a model cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The file cannot be opened or read.
    #[error("{0}")]
    Io(#[from] std::io::Error),
    /// The file stands in for a model that was never downloaded.
    #[error("this is a Git LFS pointer, not the model itself: fetch the model with `git lfs pull`")]
    LfsPointer,
    /// The file is not a model. The text says what it is, such as "an empty file".
    #[error("expected a TFLite or ONNX model, found {0}")]
    Foreign(&'static str),
    /// The format's Cargo feature is off.
    #[error("this build cannot read {0} models")]
    Disabled(Format),
    /// A signature was asked of a format that has none.
    #[error("only TFLite models have signatures")]
    Signature,
    /// The TFLite reader refuses it.
    #[cfg(feature = "tflite")]
    #[error(transparent)]
    Tflite(Box<crate::tflite::Error>),
    /// The ONNX reader refuses it.
    #[cfg(feature = "onnx")]
    #[error(transparent)]
    Onnx(Box<crate::onnx::Error>),
}

impl LoadError {
    /// Whether the file, the model or the caller's options are at fault.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Io(_) => ErrorKind::Io,
            Self::LfsPointer | Self::Foreign(_) => ErrorKind::Model,
            Self::Disabled(_) => ErrorKind::Unsupported,
            Self::Signature => ErrorKind::Settings,
            #[cfg(feature = "tflite")]
            Self::Tflite(error) => error.kind(),
            #[cfg(feature = "onnx")]
            Self::Onnx(error) => error.kind(),
        }
    }
}
