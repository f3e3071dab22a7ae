use crate::{Error, ErrorKind, LoadError};

impl Error {
    /// Where its cause lies.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Load { cause: LoadError::Io(_), .. } => ErrorKind::Io,
            Self::Load { .. } => ErrorKind::Model,
            Self::UnknownBackend(_) => ErrorKind::Settings,
            Self::Backend { .. } => ErrorKind::Device,
            Self::Runtime(error) => error.kind(),
        }
    }
}
