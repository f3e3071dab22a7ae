//! [`Generation`]: the loop that reads a prompt, and then chooses and reads one token after another.

use std::fmt;
use std::time::{Duration, Instant};

use crate::decoder::Cache;
use crate::model::Prompt;
use crate::sampling::Sampler;
use crate::tokenizer::Detokenizer;
use crate::{LanguageModel, Options, Result};

/// One answer, as an iterator over its pieces of text. The model runs only while the next piece is asked for.
///
/// A piece is never empty, and never ends within a character. After an error there are no more.
pub struct Generation {
    model: LanguageModel,
    cache: Cache,
    sampler: Sampler,
    detokenizer: Detokenizer,
    max_tokens: usize,
    ignore_stop: bool,
    /// The prompt's tokens, and then the generated ones.
    tokens: Vec<u32>,
    text: String,
    statistics: Statistics,
    stop_reason: Option<StopReason>,
    has_failed: bool,
}

/// Why an answer has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// The model has ended it, with one of its stop tokens.
    StopToken,
    /// It has [`Options::max_tokens`] tokens.
    MaxTokens,
    /// The prompt and the answer fill the model's context.
    ContextFull,
}

impl StopReason {
    /// `stop_token`, `max_tokens` or `context_full`.
    pub fn name(self) -> &'static str {
        match self {
            Self::StopToken => "stop_token",
            Self::MaxTokens => "max_tokens",
            Self::ContextFull => "context_full",
        }
    }
}

/// The counts and times of an answer so far. Times leave out what the caller does between the pieces.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Statistics {
    /// The prompt's tokens, with those of the chat template and of a conversation's earlier turns.
    pub prompt_tokens: usize,
    /// How many of those were in the KV cache already.
    pub cached_tokens: usize,
    /// The answer's tokens, without the stop token that ends it.
    pub generated_tokens: usize,
    /// From starting to read the prompt until the first token was chosen.
    pub prompt_time: Duration,
    /// The steps after that, each of which reads one token and chooses the next.
    pub decoding_steps: usize,
    /// The time of those steps.
    pub decoding_time: Duration,
}

impl Statistics {
    /// How fast the tokens that were not cached were read. It is `None` before the first token.
    pub fn prompt_tokens_per_second(&self) -> Option<f64> {
        rate(self.prompt_tokens - self.cached_tokens, self.prompt_time)
    }

    /// How fast tokens came after the first. It is `None` before the second.
    pub fn tokens_per_second(&self) -> Option<f64> {
        rate(self.decoding_steps, self.decoding_time)
    }
}

fn rate(count: usize, time: Duration) -> Option<f64> {
    (!time.is_zero()).then(|| count as f64 / time.as_secs_f64())
}

impl Generation {
    /// `cache` may hold any text. What that has in common with the prompt is not read again.
    pub(crate) fn new(model: &LanguageModel, prompt: Prompt, cache: Cache, options: &Options) -> Self {
        Self {
            model: model.clone(),
            cache,
            sampler: options.sampler(&model.config),
            detokenizer: Detokenizer::after(if prompt.is_continued { &prompt.tokens } else { &[] }),
            max_tokens: options.max_tokens,
            ignore_stop: options.ignore_stop,
            statistics: Statistics { prompt_tokens: prompt.tokens.len(), ..Statistics::default() },
            tokens: prompt.tokens,
            text: String::new(),
            stop_reason: None,
            has_failed: false,
        }
    }

    /// Generates the rest of the answer, and gives all of it. An error ends the answer, so a call after one gives
    /// the text as far as it got.
    pub fn finish(&mut self) -> Result<&str> {
        self.try_for_each(|piece| piece.map(drop))?;
        Ok(&self.text)
    }

    /// The pieces so far, joined. Special tokens have no text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The ids of the tokens so far, without the prompt's and the stop token that ends the answer.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens[self.statistics.prompt_tokens..]
    }

    /// Why the answer has ended. It is `None` until then, and after an error.
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.stop_reason
    }

    /// The counts and times so far.
    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    pub(crate) fn into_cache(self) -> Cache {
        self.cache
    }

    /// Generates one token, and gives the text that it adds, which may be none.
    fn step(&mut self) -> Result<String> {
        let start = Instant::now();
        let is_first = self.tokens().is_empty();
        if is_first {
            self.statistics.cached_tokens = self.cache.keep_start_of(&self.tokens)?;
        }
        self.cache.read(&self.tokens)?;
        let token = self.sampler.choose(self.cache.logits()?)?;
        let piece = self.accept(token)?;
        if is_first {
            self.statistics.prompt_time = start.elapsed();
        } else {
            self.statistics.decoding_steps += 1;
            self.statistics.decoding_time += start.elapsed();
        }
        Ok(piece)
    }

    /// Adds a token to the answer or ends that, and gives the text that has become complete.
    fn accept(&mut self, token: u32) -> Result<String> {
        let LanguageModel { config, tokenizer, .. } = &self.model;
        let mut piece = String::new();
        if config.stop_tokens.contains(&token) && !self.ignore_stop {
            self.stop_reason = Some(StopReason::StopToken);
        } else {
            piece = self.detokenizer.push(token, tokenizer)?;
            self.tokens.push(token);
            self.statistics.generated_tokens += 1;
            if self.statistics.generated_tokens == self.max_tokens {
                self.stop_reason = Some(StopReason::MaxTokens);
            } else if Some(self.tokens.len()) == config.context_length {
                self.stop_reason = Some(StopReason::ContextFull);
            }
        }
        if self.stop_reason.is_some() {
            piece += &self.detokenizer.finish(tokenizer)?;
        }
        self.text += &piece;
        Ok(piece)
    }
}

impl Iterator for Generation {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.stop_reason.is_none() && !self.has_failed {
            let piece = self.step();
            self.has_failed = piece.is_err();
            if !piece.as_ref().is_ok_and(String::is_empty) {
                return Some(piece);
            }
        }
        None
    }
}

impl fmt::Debug for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generation").field("text", &self.text).finish_non_exhaustive()
    }
}
