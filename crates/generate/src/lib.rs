//! Generates text with a language model that Optimum or onnxruntime-genai has exported to ONNX.
//!
//! ```no_run
//! use inferrite_generate::{LanguageModel, Message, Options};
//!
//! let model = LanguageModel::open("SmolLM2-135M-Instruct")?;
//! let options = Options::default().with_max_tokens(100);
//! for piece in model.reply(&[Message::user("Why is the sky blue?")], &options)? {
//!     print!("{}", piece?);
//! }
//! # Ok::<(), inferrite_generate::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Continue a text | [`LanguageModel::complete`] |
//! | Answer messages, through the chat template | [`LanguageModel::reply`] |
//! | Answer turn by turn, without reading earlier turns again | [`Conversation`] |
//! | Choose the length and the sampling | [`Options`] |
//! | Choose backends, threads and limits | [`LanguageModel::open_with`] |
//!
//! The feature `hub` downloads `hf:` names, and `simd` adds the fast CPU backend. Both are on by default.

// From a folder to a model:  folder ─> config, template, tokenizer, and exported ─> decoder
// From a prompt to text:     template ─> tokenizer ─> decoder ⇄ sampling ─> tokenizer, driven by generation

#![forbid(unsafe_code)]

mod config;
mod conversation;
mod decoder;
mod error;
mod exported;
mod folder;
mod generation;
mod model;
mod options;
mod sampling;
mod template;
mod tokenizer;

pub use conversation::Conversation;
pub use error::{Error, Result};
pub use generation::{Generation, Statistics, StopReason};
pub use model::LanguageModel;
pub use options::Options;
pub use template::Message;
