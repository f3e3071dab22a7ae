//! [`LanguageModel`]: opens a folder, and turns prompts into the tokens that a [`Generation`] starts from.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use inferrite::{Engine, EngineBuilder, LoadOptions};

use crate::config::Config;
use crate::decoder::Decoder;
use crate::folder::Folder;
use crate::tokenizer::Tokenizer;
use crate::{Error, Generation, Message, Options, Result, template};

/// A decoder with its tokenizer, chat template and stop tokens.
///
/// Clones are cheap and share the weights. Any number of threads may generate at once, each text with its own KV cache.
#[derive(Clone)]
pub struct LanguageModel {
    pub(crate) config: Arc<Config>,
    pub(crate) tokenizer: Arc<Tokenizer>,
    pub(crate) decoder: Decoder,
}

/// Tokens that a model can read, and go on from.
pub(crate) struct Prompt {
    pub tokens: Vec<u32>,
    /// Whether what follows is the same text, as against a message of its own, which starts without a space.
    pub is_continued: bool,
}

impl LanguageModel {
    /// Opens a folder, or `hf:OWNER/REPO[/SUBFOLDER]` on Hugging Face, and packs the model's weights.
    ///
    /// To choose among several ONNX files, give the path of one, such as `FOLDER/onnx/model_q4.onnx`.
    pub fn open(source: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(source, &Engine::builder(), &LoadOptions::default())
    }

    /// Like [`Self::open`], with the engine's backends, threads and limits, and the options for reading the ONNX file.
    pub fn open_with(source: impl AsRef<Path>, engine: &EngineBuilder, load: &LoadOptions) -> Result<Self> {
        let folder = Folder::open(source.as_ref())?;
        // Reading a tokenizer takes far more memory than keeping it, so it comes before the weights.
        let tokenizer = Tokenizer::read(&folder)?;
        let mut config = Config::read(&folder)?;
        // A model that was tuned for chat often has the token that ends its turn only in the tokenizer's configuration.
        config
            .stop_tokens
            .extend(config.special_tokens.get("eos_token").and_then(|token| tokenizer.id_of(token)));
        let exported = folder.open_model(config.model_file.as_deref(), load)?;
        let decoder = Decoder::new(exported.graph(), &config, engine)?;
        Ok(Self { config: config.into(), tokenizer: tokenizer.into(), decoder })
    }

    /// Continues a text, without the chat template.
    pub fn complete(&self, text: &str, options: &Options) -> Result<Generation> {
        options.check()?;
        Ok(Generation::new(self, self.text_prompt(text)?, self.decoder.new_cache(), options))
    }

    /// Writes the next message after these. For one turn after another, a [`Conversation`](crate::Conversation) is faster.
    pub fn reply(&self, messages: &[Message], options: &Options) -> Result<Generation> {
        options.check()?;
        Ok(Generation::new(self, self.chat_prompt(messages)?, self.decoder.new_cache(), options))
    }

    /// Whether it can [`reply`](Self::reply). A base model, such as GPT-2, can only [`complete`](Self::complete).
    pub fn has_chat_template(&self) -> bool {
        self.config.chat_template.is_some()
    }

    /// Whether it was exported with a KV cache. If not, it reads the whole text again for each token.
    pub fn has_kv_cache(&self) -> bool {
        self.decoder.has_kv_cache()
    }

    /// The most tokens that a prompt and its answer may have together, if the folder says.
    pub fn context_length(&self) -> Option<usize> {
        self.config.context_length
    }

    /// The engine that runs it, which tells its backends and threads.
    pub fn engine(&self) -> &Engine {
        &self.decoder.engine
    }

    fn text_prompt(&self, text: &str) -> Result<Prompt> {
        let start = self.config.special_tokens.get("bos_token");
        let has_start = start.is_some_and(|start| text.starts_with(start));
        let mut tokens = self.tokenizer.encode(text, !has_start)?;
        if tokens.is_empty() {
            tokens.extend(start.and_then(|start| self.tokenizer.id_of(start)));
        }
        self.check_length(&tokens)?;
        Ok(Prompt { tokens, is_continued: true })
    }

    pub(crate) fn chat_prompt(&self, messages: &[Message]) -> Result<Prompt> {
        let template = self.config.chat_template.as_ref().ok_or(Error::NoChatTemplate)?;
        if messages.is_empty() {
            return Err(Error::EmptyPrompt);
        }
        let text = template::render(template, &self.config.special_tokens, messages)?;
        // The template writes the special tokens itself.
        let tokens = self.tokenizer.encode(&text, false)?;
        self.check_length(&tokens)?;
        Ok(Prompt { tokens, is_continued: false })
    }

    fn check_length(&self, prompt: &[u32]) -> Result<()> {
        match self.context_length() {
            _ if prompt.is_empty() => Err(Error::EmptyPrompt),
            Some(context_length) if prompt.len() >= context_length => {
                Err(Error::PromptTooLong { tokens: prompt.len(), context_length })
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for LanguageModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LanguageModel").field("engine", self.engine()).finish_non_exhaustive()
    }
}
