use inferrite_core::Error as Core;
use inferrite_runtime::Error as Runtime;

use crate::{Error, LoadError};

/// Where the cause of an [`Error`] lies, for callers that do not need the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A file cannot be read, or has changed since the model was opened.
    Io,
    /// The model is malformed or not understood, or its layers do not fit the shapes of these inputs.
    Model,
    /// None of the listed backends runs one of its layers.
    Unsupported,
    /// A tensor is missing, or has the wrong name, type, shape or values.
    Input,
    /// The settings cannot be used.
    Settings,
    /// A backend cannot start, or its device has failed.
    Device,
    /// One of the [`Limits`](crate::Limits) was passed, or the system has no more memory or threads.
    Limit,
    /// The run was cancelled.
    Cancelled,
}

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
            Self::Runtime(Runtime::Core(error)) => match error.root_cause() {
                Core::Limit { .. } | Core::OutOfMemory(_) => ErrorKind::Limit,
                Core::File { .. } => ErrorKind::Io,
                Core::Backend(_) => ErrorKind::Device,
                Core::Unsupported(_) => ErrorKind::Unsupported,
                Core::IndexOutOfRange { .. } => ErrorKind::Input,
                _ if matches!(error, Core::InLayer { .. } | Core::Invalid(_)) => ErrorKind::Model,
                _ => ErrorKind::Input,
            },
            Self::Runtime(_) => ErrorKind::Input,
        }
    }
}
