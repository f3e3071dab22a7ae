use inferrite_runtime::Error as Runtime;

use crate::{Error, ErrorKind, LoadError};

impl Error {
    /// Where its cause lies.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Load { cause: LoadError::Io(_), .. } => ErrorKind::Io,
            Self::Load { .. } => ErrorKind::Model,
            Self::UnknownBackend(_) | Self::Runtime(Runtime::Settings(_)) => ErrorKind::Settings,
            Self::Backend { .. } => ErrorKind::Device,
            Self::Runtime(Runtime::Unsupported(_)) => ErrorKind::Unsupported,
            Self::Runtime(Runtime::Cancelled) => ErrorKind::Cancelled,
            Self::Runtime(Runtime::Thread(_)) => ErrorKind::Limit,
            Self::Runtime(Runtime::Core(error)) => error.kind(),
            Self::Runtime(_) => ErrorKind::Input,
        }
    }
}
