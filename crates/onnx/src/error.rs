use std::io;

use crate::LATEST_OPSET;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are of another format, or cut short.
    #[error("not an ONNX model, or a truncated one: {0}")]
    NotOnnx(String),
    /// The model needs a later version of the standard operators than [`LATEST_OPSET`].
    #[error("opset {0} is not supported: the newest known is {LATEST_OPSET}")]
    Opset(i64),
    /// Every operator of the model that is not built in, a function of the model or registered.
    #[error("unsupported operators: {}", .0.join(", "))]
    UnsupportedOperators(Vec<String>),
    /// A file with external data cannot be had.
    #[error("cannot read external data from {location:?}: {cause}")]
    ExternalData {
        /// The file, as the model names it.
        location: String,
        /// What the loader said.
        cause: io::Error,
    },
    /// Something in the model is malformed, is not implemented, or passes a limit.
    #[error(transparent)]
    Invalid(#[from] inferrite_core::Error),
    /// Any of the above, and the node, tensor or attribute that it is about.
    #[error("{place}: {cause}")]
    In {
        /// What was being read.
        place: String,
        /// What went wrong there.
        cause: Box<Error>,
    },
}

impl Error {
    /// Says where an error happened, unless it is about the whole model.
    pub(crate) fn within(self, place: String) -> Self {
        match self {
            Self::Invalid(inferrite_core::Error::Limit { .. }) => self,
            _ => Self::In { place, cause: Box::new(self) },
        }
    }
}
