use std::io;
use std::path::PathBuf;

/// Why a file could not be fetched.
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
        cause: io::Error,
    },
    /// The hub kept giving this file and its companions from different commits.
    #[error("the hub gives {0} and the files that it needs from different commits")]
    MixedCommits(String),
}

/// Why one attempt at a download failed.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The HTTP status with which the hub hid or denied the file.
    NotFound(u16),
    /// Another attempt may succeed.
    Transient {
        cause: io::Error,
        /// The seconds that the server asked to be left alone for.
        retry_after: Option<u64>,
    },
    Permanent(io::Error),
}

impl Failure {
    pub fn transient(message: impl Into<String>) -> Self {
        Self::Transient { cause: io::Error::other(message.into()), retry_after: None }
    }

    pub fn permanent(message: impl Into<String>) -> Self {
        Self::Permanent(io::Error::other(message.into()))
    }
}

/// For errors of the disk. Those of the network arrive as [`ureq::Error`].
impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Permanent(cause)
    }
}

impl From<ureq::Error> for Failure {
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
