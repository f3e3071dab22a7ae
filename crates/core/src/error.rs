//! The errors of this crate, and the kinds that every Inferrite crate sorts its errors into.
//!
//! An error gets its kind where it arises, since only there is it known whether the file, the caller or the
//! device is at fault. Wrappers such as [`Error::InLayer`] add the place, and keep the kind.

use crate::backend::{Unsupported, WorkloadId};
use crate::{DataType, Shape, TensorInfo, ValueId};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Where the cause of an error lies, for callers that do not need the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file cannot be read, or has changed since the model was opened.
    Io,
    /// The model is corrupt, or breaks its format's rules.
    Model,
    /// The model is sound, but needs an operator, a type or a setting that is not implemented, or that none of
    /// the listed backends runs.
    Unsupported,
    /// A tensor that the caller gave is missing, or has the wrong name, type, shape or values.
    Input,
    /// An option that the caller chose cannot be used.
    Settings,
    /// A backend cannot start, or its device has failed.
    Device,
    /// One of the adjustable limits was passed, or the system has no more memory or threads.
    Limit,
    /// The caller stopped the work.
    Cancelled,
    /// A bug in Inferrite, or a backend that does not keep to its contract.
    Internal,
}

/// What can go wrong with a tensor, a layer, a graph or a workload.
///
/// Its message is complete: it includes that of its [`source`](std::error::Error::source).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A shape has more dimensions than [`Shape::MAX_RANK`].
    #[error("rank {0} is above the limit of {max}", max = Shape::MAX_RANK)]
    Rank(usize),
    /// A shape has more elements than can be addressed.
    #[error("shape {0:?} has too many elements")]
    TooLarge(Vec<usize>),
    /// A buffer does not have its tensor's length.
    #[error("{info} takes {} bytes, but {found} were given", info.byte_len())]
    ByteLength {
        /// The tensor that the buffer was meant for.
        info: Box<TensorInfo>,
        /// The buffer's length.
        found: usize,
    },
    /// A buffer does not start at a multiple of its element's size.
    #[error("the buffer is not aligned for {0}")]
    Misaligned(DataType),
    /// A tensor was read as a type that it does not hold.
    #[error("expected {expected}, found {found}")]
    DataType {
        /// The type asked for.
        expected: DataType,
        /// The type held.
        found: DataType,
    },
    /// Scales or zero points that describe no quantization.
    #[error("bad quantization: {0}")]
    Quantization(String),
    /// A layer's inputs are too many, too few or of the wrong types, so that no shapes would make them fit.
    #[error("{0}")]
    Operands(String),
    /// A gather or scatter index lies outside its axis.
    #[error("index {index} is out of range for an axis of length {len}")]
    IndexOutOfRange {
        /// The index as given.
        index: i64,
        /// The axis's length.
        len: usize,
    },
    /// A [`Lowering`](crate::layer::Lowering) needs the contents of a value that only a run produces. The
    /// runtime then runs the layers before it, and calls the lowering again.
    #[error("{0} is not known before the model runs")]
    NotKnown(ValueId),
    /// Weights cannot be read from a model's file, or it has changed since it was opened.
    #[error("{}: {cause}", path.display())]
    File {
        /// The model's file, or that of its external data.
        path: std::path::PathBuf,
        /// What is wrong with it.
        #[source]
        cause: std::io::Error,
    },
    /// An allocation of this many bytes failed.
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),
    /// A model needs more than one of the engine's adjustable limits allows.
    #[error("the `{name}` limit is {max}, but the model needs at least {needed}")]
    Limit {
        /// The limit's name.
        name: &'static str,
        /// How much was needed when the limit was passed.
        needed: u64,
        /// The most that it allows.
        max: u64,
    },
    /// A backend was asked for a workload that it declines.
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    /// An error of a backend's own type, such as a lost device. [`Error::backend`] makes one.
    #[error("{cause}")]
    Backend {
        /// Where the cause lies. For a failure of the device, that is [`ErrorKind::Device`].
        kind: ErrorKind,
        /// The backend's error, which callers can downcast.
        #[source]
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    /// Any other error: a kind and a message, with no details for a program to act on. [`Error::new`] makes one.
    #[error("{message}")]
    Other {
        /// Where the cause lies.
        kind: ErrorKind,
        /// What is wrong, with the offending value.
        message: String,
    },
    /// A failure that showed only when the host waited for a device. The runtime names the workload's layer.
    #[error("{cause}")]
    InWorkload {
        /// The workload that failed. If the device cannot tell, the last one that was queued.
        workload: WorkloadId,
        /// What went wrong there.
        #[source]
        cause: Box<Error>,
    },
    /// Any of the above, and the layer it happened in.
    #[error("layer {layer}: {cause}")]
    InLayer {
        /// The layer's name, operator and, where known, inputs.
        layer: String,
        /// What went wrong there.
        #[source]
        cause: Box<Error>,
    },
}

impl Error {
    /// An error of any kind. [`invalid!`](crate::invalid) and [`unsupported!`](crate::unsupported) are short for
    /// the two commonest.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::Other { kind, message: message.into() }
    }

    /// Wraps an error of a backend's own type, which becomes this one's [`source`](std::error::Error::source).
    pub fn backend(kind: ErrorKind, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Backend { kind, cause: cause.into() }
    }

    /// Where its cause lies.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Other { kind, .. } | Self::Backend { kind, .. } => *kind,
            Self::InLayer { cause, .. } | Self::InWorkload { cause, .. } => cause.kind(),
            Self::ByteLength { .. }
            | Self::Misaligned(_)
            | Self::DataType { .. }
            | Self::IndexOutOfRange { .. } => ErrorKind::Input,
            Self::Quantization(_) | Self::Operands(_) => ErrorKind::Model,
            Self::Rank(_) | Self::NotKnown(_) | Self::Unsupported(_) => ErrorKind::Unsupported,
            Self::TooLarge(_) | Self::OutOfMemory(_) | Self::Limit { .. } => ErrorKind::Limit,
            Self::File { .. } => ErrorKind::Io,
        }
    }

    /// Gives an [`Error::Limit`] if `needed` is above `max`.
    pub fn check_limit(name: &'static str, needed: usize, max: usize) -> Result<()> {
        if needed <= max { Ok(()) } else { Err(Self::Limit { name, needed: needed as u64, max: max as u64 }) }
    }

    /// The error itself, without the layers that it happened in.
    pub fn root_cause(&self) -> &Self {
        match self {
            Self::InLayer { cause, .. } | Self::InWorkload { cause, .. } => cause.root_cause(),
            other => other,
        }
    }

    pub(crate) fn missing_input(position: usize) -> Self {
        Self::Operands(format!("input {position} is missing"))
    }

    /// Turns a `Model` error into an `Input` error, where what failed a check came from the caller and not a file.
    pub(crate) fn blame_caller(self) -> Self {
        if self.kind() == ErrorKind::Model { Self::new(ErrorKind::Input, self.to_string()) } else { self }
    }

    /// The reverse, for a lowering. A tensor of the wrong length or type is usually a caller's mistake, but those
    /// that a lowering reads are the model's.
    pub(crate) fn blame_model(self) -> Self {
        match self {
            Self::ByteLength { .. } | Self::Misaligned(_) | Self::DataType { .. } => {
                Self::new(ErrorKind::Model, self.to_string())
            }
            other => other,
        }
    }

    /// Names the layer that this error happened in.
    pub fn in_layer(self, layer: impl std::fmt::Display) -> Self {
        Self::InLayer { layer: layer.to_string(), cause: Box::new(self) }
    }
}

/// Makes an error of the kind [`Model`](ErrorKind::Model) from a format string: the model breaks a rule.
#[macro_export]
macro_rules! invalid {
    ($($message:tt)+) => { $crate::Error::new($crate::ErrorKind::Model, format!($($message)+)) };
}

/// Makes an error of the kind [`Unsupported`](ErrorKind::Unsupported) from a format string: the model is sound,
/// but asks for something that is not implemented.
#[macro_export]
macro_rules! unsupported {
    ($($message:tt)+) => { $crate::Error::new($crate::ErrorKind::Unsupported, format!($($message)+)) };
}

/// Returns an [`invalid!`] error unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::invalid!($($message)+).into());
        }
    };
}

/// Returns an [`unsupported!`] error unless the condition holds.
#[macro_export]
macro_rules! ensure_supported {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::unsupported!($($message)+).into());
        }
    };
}

/// Returns an [`Error::Operands`] unless the condition holds.
macro_rules! ensure_operands {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Operands(format!($($message)+)));
        }
    };
}
pub(crate) use ensure_operands;
