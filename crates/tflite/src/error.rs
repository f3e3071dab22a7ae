//! The crate's error type, and how an error gets its [`ErrorKind`].
//!
//! | Kind | Cause |
//! |---|---|
//! | `Model` | The file is damaged, or breaks a rule of the format |
//! | `Unsupported` | It is valid, but uses an operator, type, option or quantization that is not implemented |
//! | `Settings` | The caller asked for a signature that the model lacks |
//! | `Limit` | The model passes a limit of the options, or would take unreasonable memory or time |

use inferrite_core::ErrorKind;

/// The result of reading or translating a part of the file.
pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// The result of a lowering, or of a part of one. The runtime calls those, so their errors are core's.
pub(crate) type CoreResult<T> = inferrite_core::Result<T>;

/// Why a file cannot be read as a model.
///
/// Its message is complete: it includes that of its [`source`](std::error::Error::source).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is of another kind.
    #[error("not a TFLite model: the file lacks the identifier \"TFL3\"")]
    NotTflite,
    /// An offset, length or tag in the file leads nowhere.
    #[error("the file is truncated or damaged: {0}")]
    Damaged(String),
    /// Every operator that the model uses and Inferrite lacks.
    #[error("unsupported operators: {}", .0.join(", "))]
    UnsupportedOperators(Vec<String>),
    /// The model lacks the signature that was asked for.
    #[error("there is no signature {wanted:?}: the model has {known:?}")]
    UnknownSignature {
        /// The key asked for.
        wanted: String,
        /// The model's keys.
        known: Vec<String>,
    },
    /// Parts of the model do not fit together, use a feature that is not implemented, or pass a limit.
    /// [`Error::kind`] says which.
    #[error("{0}")]
    Invalid(#[from] inferrite_core::Error),
    /// Any of the above, and the tensor that it concerns.
    #[error("tensor {name:?}: {cause}")]
    InTensor {
        /// The tensor's name.
        name: String,
        /// What is wrong with it.
        #[source]
        cause: Box<Error>,
    },
    /// Any of the above, and the operator that it concerns.
    #[error("operator {index} ({op}): {cause}")]
    InOperator {
        /// The operator's position in its subgraph.
        index: usize,
        /// Its builtin name or custom code.
        op: String,
        /// What is wrong with it.
        #[source]
        cause: Box<Error>,
    },
}

impl Error {
    /// Where its cause lies: in the file, in what Inferrite implements, in the options, or in a limit.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::NotTflite | Self::Damaged(_) => ErrorKind::Model,
            Self::UnsupportedOperators(_) => ErrorKind::Unsupported,
            Self::UnknownSignature { .. } => ErrorKind::Settings,
            // Core blames a tensor of the wrong length or type on the caller, but here each comes from the file.
            Self::Invalid(cause) if cause.kind() == ErrorKind::Input => ErrorKind::Model,
            Self::Invalid(cause) => cause.kind(),
            Self::InTensor { cause, .. } | Self::InOperator { cause, .. } => cause.kind(),
        }
    }

    /// Names the tensor that this error concerns.
    pub(crate) fn in_tensor(self, name: &str) -> Self {
        Self::InTensor { name: name.into(), cause: Box::new(self) }
    }
}

impl From<planus::Error> for Error {
    fn from(error: planus::Error) -> Self {
        Self::Damaged(format!("{} at {}", error.error_kind, error.source_location))
    }
}
