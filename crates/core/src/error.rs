use crate::backend::{Unsupported, WorkloadId};
use crate::{DataType, Shape, TensorInfo, ValueId};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can go wrong with a tensor, a layer, a graph or a workload.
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
    /// A layer's descriptor and operands do not fit together, or a graph is malformed.
    #[error("{0}")]
    Invalid(String),
    /// A gather or scatter index lies outside its axis.
    #[error("index {index} is out of range for an axis of length {len}")]
    IndexOutOfRange {
        /// The index as given.
        index: i64,
        /// The axis's length.
        len: usize,
    },
    /// A [`Lowering`](crate::layer::Lowering) needs the contents of a value that only a run produces. The
    /// runtime answers this by cutting its plan there.
    #[error("{0} is not known before the model runs")]
    NotKnown(ValueId),
    /// Weights cannot be read from a model's file, or it has changed since it was opened.
    #[error("{}: {cause}", path.display())]
    File {
        /// The model's file, or that of its external data.
        path: std::path::PathBuf,
        /// What is wrong with it.
        cause: std::io::Error,
    },
    /// An allocation failed.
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
    /// A backend's own failure, such as a lost device.
    #[error(transparent)]
    Backend(Box<dyn std::error::Error + Send + Sync>),
    /// A failure that showed only when the host waited for a device. The runtime names the workload's layer.
    #[error("{cause}")]
    InWorkload {
        /// The workload that it happened in, or else the last that it may have.
        workload: WorkloadId,
        /// What went wrong there.
        cause: Box<Error>,
    },
    /// Any of the above, and the layer it happened in.
    #[error("layer {layer}: {cause}")]
    InLayer {
        /// The layer's name, operator and, where known, inputs.
        layer: String,
        /// What went wrong there.
        cause: Box<Error>,
    },
}

impl Error {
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

    /// Names the layer that this error happened in.
    pub fn in_layer(self, layer: impl std::fmt::Display) -> Self {
        Self::InLayer { layer: layer.to_string(), cause: Box::new(self) }
    }
}

/// Makes an [`Error::Invalid`] from a format string.
#[macro_export]
macro_rules! invalid {
    ($($message:tt)+) => { $crate::Error::Invalid(format!($($message)+)) };
}

/// Returns an [`Error::Invalid`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::invalid!($($message)+).into());
        }
    };
}
