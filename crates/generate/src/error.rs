//! Why a language model cannot be opened, or cannot go on.

use std::io;
use std::path::PathBuf;

use inferrite::ErrorKind;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Anything that can go wrong between a folder and its text. Most callers need only its [`kind`](Self::kind).
///
/// Its message is complete: it includes that of its [`source`](std::error::Error::source).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The folder, or a file in it, cannot be read.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The folder or the file.
        path: PathBuf,
        /// What went wrong.
        #[source]
        cause: io::Error,
    },
    /// The folder lacks a file that every language model needs.
    #[error("{folder} has no {wanted}")]
    Missing {
        /// The folder's path, or its `hf:` name.
        folder: String,
        /// What was looked for.
        wanted: String,
    },
    /// A tokenizer's or a configuration's file breaks its format's rules.
    #[error("{}: {reason}", path.display())]
    Corrupt {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// The model is not one that continues text from token ids alone.
    #[error("cannot generate text with this model: {0}")]
    Unsupported(String),
    /// Messages were given to a model that only continues text.
    #[error("the model has no chat template, so it can continue a text but not answer messages")]
    NoChatTemplate,
    /// The chat template is not valid, or fails as it runs.
    #[error("the chat template fails: {0}")]
    Template(String),
    /// The chat template does not take these messages, as when the model knows no system message.
    #[error("the chat template refuses the messages: {0}")]
    Refused(String),
    /// The tokenizer fails on a text or on tokens.
    #[error("the tokenizer fails: {0}")]
    Tokenizer(String),
    /// The prompt has no tokens, and the model has no token that starts a text.
    #[error("the prompt is empty")]
    EmptyPrompt,
    /// The prompt leaves no room for an answer.
    #[error(
        "the prompt is too long: it has {tokens} tokens, and the model's context holds {context_length}, \
         the answer included"
    )]
    PromptTooLong {
        /// The prompt's tokens, with those of the chat template and of a conversation's earlier turns.
        tokens: usize,
        /// The most tokens that the model can attend to.
        context_length: usize,
    },
    /// The model gives no token a finite score, as when it overflows in 16 bits.
    #[error("the model's logits are not finite")]
    NotFinite,
    /// An option cannot be used.
    #[error("{0}")]
    Settings(String),
    /// A file cannot be downloaded.
    #[cfg(feature = "hub")]
    #[error(transparent)]
    Hub(#[from] inferrite_hub::Error),
    /// The engine cannot load or run the model.
    #[error(transparent)]
    Engine(#[from] inferrite::Error),
}

impl Error {
    /// Whether the folder, the model, the caller or the device is at fault.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Io { .. } | Self::Missing { .. } => ErrorKind::Io,
            Self::Corrupt { .. } | Self::Template(_) | Self::Tokenizer(_) | Self::NotFinite => {
                ErrorKind::Model
            }
            Self::Unsupported(_) => ErrorKind::Unsupported,
            Self::NoChatTemplate | Self::Refused(_) | Self::EmptyPrompt | Self::PromptTooLong { .. } => {
                ErrorKind::Input
            }
            Self::Settings(_) => ErrorKind::Settings,
            #[cfg(feature = "hub")]
            Self::Hub(error) => error.kind(),
            Self::Engine(error) => error.kind(),
        }
    }
}

impl From<inferrite::core::Error> for Error {
    fn from(error: inferrite::core::Error) -> Self {
        Self::Engine(error.into())
    }
}

impl From<inferrite::runtime::Error> for Error {
    fn from(error: inferrite::runtime::Error) -> Self {
        Self::Engine(error.into())
    }
}
