//! What a caller chooses for one answer.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use crate::config::Config;
use crate::sampling::{Sampler, Sampling};
use crate::{Error, Result};

/// How long an answer may be, and how its tokens are chosen.
///
/// What is left as `None` is as the model's folder recommends. Unless that asks for sampling, decoding is greedy until
/// one of `temperature`, `top_k` and `top_p` is set.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The most tokens to generate. The default is [`Self::DEFAULT_MAX_TOKENS`].
    pub max_tokens: usize,
    /// Divides the logits, so that a higher one gives more varied text. 0 always takes the likeliest token.
    pub temperature: Option<f32>,
    /// Samples among this many of the likeliest tokens. 0 keeps all.
    pub top_k: Option<usize>,
    /// Samples among the fewest likeliest tokens whose probabilities add up to this. 1 keeps all.
    pub top_p: Option<f32>,
    /// Makes sampling repeatable. Without it, each answer is different.
    pub seed: Option<u64>,
    /// Goes on past the model's stop tokens, as a benchmark needs.
    pub ignore_stop: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_tokens: Self::DEFAULT_MAX_TOKENS,
            temperature: None,
            top_k: None,
            top_p: None,
            seed: None,
            ignore_stop: false,
        }
    }
}

impl Options {
    /// Long enough for most answers, and it ends those of a model that repeats itself.
    pub const DEFAULT_MAX_TOKENS: usize = 1024;

    /// Sets [`max_tokens`](Self::max_tokens).
    #[must_use]
    pub fn with_max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }

    /// Sets [`temperature`](Self::temperature).
    #[must_use]
    pub fn with_temperature(self, temperature: f32) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Sets [`top_k`](Self::top_k).
    #[must_use]
    pub fn with_top_k(self, top_k: usize) -> Self {
        Self { top_k: Some(top_k), ..self }
    }

    /// Sets [`top_p`](Self::top_p).
    #[must_use]
    pub fn with_top_p(self, top_p: f32) -> Self {
        Self { top_p: Some(top_p), ..self }
    }

    /// Sets [`seed`](Self::seed).
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Sets [`ignore_stop`](Self::ignore_stop).
    #[must_use]
    pub fn with_ignore_stop(self, ignore_stop: bool) -> Self {
        Self { ignore_stop, ..self }
    }

    /// Refuses values that are out of range. Generating does so too, but this needs no model.
    pub fn check(&self) -> Result<()> {
        let refuse = |message| Err(Error::Settings(message));
        match *self {
            Self { max_tokens: 0, .. } => refuse("the most tokens to generate must be 1 or more".into()),
            Self { temperature: Some(value), .. } if !(value >= 0.0 && value.is_finite()) => {
                refuse(format!("the temperature must be finite and 0 or more, not {value}"))
            }
            Self { top_p: Some(value), .. } if !(value > 0.0 && value <= 1.0) => {
                refuse(format!("top-p must be above 0 and at most 1, not {value}"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn sampler(&self, config: &Config) -> Sampler {
        let recommended = config.sampling;
        let samples = config.samples || self.top_k.is_some() || self.top_p.is_some();
        // Some folders state greedy decoding as a `top_k` of 1, which must not undo a caller's request to sample.
        let asks_to_sample = self.temperature.is_some() || self.top_p.is_some();
        let default_top_k = if asks_to_sample && recommended.top_k == 1 { 0 } else { recommended.top_k };
        let sampling = Sampling {
            temperature: self.temperature.unwrap_or(if samples { recommended.temperature } else { 0.0 }),
            top_k: self.top_k.unwrap_or(default_top_k),
            top_p: self.top_p.unwrap_or(recommended.top_p),
        };
        // Forked processes share the hasher's random keys, so the time is mixed in.
        Sampler::new(sampling, self.seed.unwrap_or_else(|| RandomState::new().hash_one(SystemTime::now())))
    }
}
