//! Why a model cannot be read, and whose fault that is.
//!
//! Only faults that show while the file is parsed come out here. Those that depend on shapes show when a plan is
//! made, as errors of the runtime.

use std::io;

use inferrite_core::ErrorKind;

use crate::LATEST_OPSET;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model cannot be read.
///
/// Its message is complete: it includes that of its [`source`](std::error::Error::source).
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
    /// A file with external data cannot be read.
    #[error("cannot read external data from {location:?}: {cause}")]
    ExternalData {
        /// The file, as the model names it.
        location: String,
        /// What the loader said.
        #[source]
        cause: io::Error,
    },
    /// Something in the model is malformed, is not implemented, or passes a limit: [`Error::kind`] says which.
    #[error("{0}")]
    Invalid(#[from] inferrite_core::Error),
    /// Any of the above, and the node, tensor or attribute that it is about.
    #[error("{place}: {cause}")]
    In {
        /// What was being read.
        place: String,
        /// What went wrong there.
        #[source]
        cause: Box<Error>,
    },
}

impl Error {
    /// Where its cause lies: in the model, in what Inferrite implements, in a limit, or in reading a file.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::NotOnnx(_) => ErrorKind::Model,
            Self::Opset(_) | Self::UnsupportedOperators(_) => ErrorKind::Unsupported,
            Self::ExternalData { .. } => ErrorKind::Io,
            // Core blames a tensor of the wrong length or type on the caller, who usually gave it. Here every
            // tensor comes from the file.
            Self::Invalid(cause) if cause.kind() == ErrorKind::Input => ErrorKind::Model,
            Self::Invalid(cause) => cause.kind(),
            Self::In { cause, .. } => cause.kind(),
        }
    }

    /// The error for bytes that Protocol Buffers cannot decode.
    pub(crate) fn undecodable(cause: prost::DecodeError) -> Self {
        // Only the message tells the cause. It lists the fields that the decoder was in, and subgraphs lie in `g`.
        let message = cause.to_string();
        if message.contains("recursion limit") && message.contains("Attribute.g") {
            let message = "the model's subgraphs nest beyond the decoder's recursion limit";
            return inferrite_core::Error::new(ErrorKind::Limit, message).into();
        }
        Self::NotOnnx(message)
    }

    /// Says where an error happened. A limit is passed by the model as a whole, so its error gets no place.
    pub(crate) fn within(self, place: String) -> Self {
        match self {
            Self::Invalid(inferrite_core::Error::Limit { .. }) => self,
            _ => Self::In { place, cause: Box::new(self) },
        }
    }
}

/// Like [`ensure!`](inferrite_core::ensure), for one of this crate's fixed limits.
macro_rules! ensure_within_limit {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(inferrite_core::Error::new(inferrite_core::ErrorKind::Limit, format!($($message)+)).into());
        }
    };
}
pub(crate) use ensure_within_limit;
