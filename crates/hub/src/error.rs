//! Why a file could not be fetched, and why one attempt at it failed.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use inferrite_core::ErrorKind;

/// Why a file could not be fetched. Its message includes that of its [`source`](std::error::Error::source).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The name does not have the form `OWNER/REPO/PATH`.
    #[error("{0:?} is not of the form OWNER/REPO/PATH")]
    Name(String),
    /// The user has no cache folder.
    #[error("there is no cache folder: set HF_HOME or INFERRITE_CACHE_DIR")]
    NoCache,
    /// This file is not in the cache, and downloads are turned off.
    #[error("{0} is not in the cache, and HF_HUB_OFFLINE forbids downloading it")]
    Offline(String),
    /// The hub does not have the file, or does not show it to this user.
    #[error("{url} does not exist, or needs a token in HF_TOKEN or from `hf auth login` (status {status})")]
    NotFound {
        /// What was asked for.
        url: String,
        /// The answer's HTTP status.
        status: u16,
    },
    /// The transfer or the cache failed.
    #[error("cannot download {url} to {}: {cause}", path.display())]
    Download {
        /// What was asked for.
        url: String,
        /// Where it was to be kept.
        path: PathBuf,
        /// What went wrong.
        #[source]
        cause: io::Error,
    },
    /// The hub kept giving this file and its companions from different commits.
    #[error("the hub gives {0} and the files that it needs from different commits")]
    MixedCommits(String),
}

impl Error {
    /// [`Settings`](ErrorKind::Settings) if the name or the environment cannot be used, and [`Io`](ErrorKind::Io)
    /// if the file cannot be had.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Name(_) | Self::NoCache => ErrorKind::Settings,
            Self::Offline(_) | Self::NotFound { .. } | Self::Download { .. } | Self::MixedCommits(_) => {
                ErrorKind::Io
            }
        }
    }
}

/// Why one attempt at a download failed, which decides whether another is made.
#[derive(Debug)]
pub(crate) enum AttemptError {
    /// The hub hides or denies the file, with this HTTP status.
    NotFound { status: u16 },
    /// Another attempt may succeed.
    Transient {
        cause: io::Error,
        /// How long the server has asked the client to wait.
        retry_after: Option<Duration>,
    },
    /// Another attempt would fail in the same way.
    Permanent(io::Error),
}

impl AttemptError {
    pub fn transient(message: impl Into<String>) -> Self {
        Self::Transient { cause: io::Error::other(message.into()), retry_after: None }
    }

    pub fn permanent(message: impl Into<String>) -> Self {
        Self::Permanent(io::Error::other(message.into()))
    }
}

/// For errors of the disk. Those of the network arrive as [`ureq::Error`].
impl From<io::Error> for AttemptError {
    fn from(cause: io::Error) -> Self {
        Self::Permanent(cause)
    }
}

impl From<ureq::Error> for AttemptError {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::{ConnectionFailed, HostNotFound, Io, Protocol, Timeout};

        let cause = match error {
            Timeout(_) => io::Error::new(
                io::ErrorKind::TimedOut,
                "timed out waiting for the server (HF_HUB_DOWNLOAD_TIMEOUT sets the seconds)",
            ),
            // A certificate that is not trusted shows as invalid data.
            Io(cause) if cause.kind() == io::ErrorKind::InvalidData => return Self::Permanent(cause),
            Io(_) | Protocol(_) | ConnectionFailed | HostNotFound => error.into_io(),
            _ => return Self::Permanent(error.into_io()),
        };
        Self::Transient { cause, retry_after: None }
    }
}
