pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file cannot be read as a model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is of another kind.
    #[error("not a TFLite model: the file lacks the mark \"TFL3\"")]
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
    #[error(transparent)]
    Invalid(#[from] inferrite_core::Error),
    /// Any of the above, and the tensor that it concerns.
    #[error("tensor {name:?}: {cause}")]
    InTensor {
        /// The tensor's name.
        name: String,
        /// What is wrong with it.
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
        cause: Box<Error>,
    },
}

impl Error {
    pub(crate) fn in_tensor(self, name: &str) -> Self {
        Self::InTensor { name: name.into(), cause: Box::new(self) }
    }
}

impl From<planus::Error> for Error {
    fn from(error: planus::Error) -> Self {
        Self::Damaged(format!("{} at {}", error.error_kind, error.source_location))
    }
}
