//! Runs a decoder on a text that grows, reading each token once.
//!
//! The KV cache is tied, so it stays in the runner and grows in place. The inputs and the logits lie in buffers that
//! are kept from step to step.

use std::sync::Arc;

use inferrite::{DataType, Engine, EngineBuilder, Graph, Runner, Tensor, TensorInfo, TensorView};

use crate::Result;
use crate::config::Config;
use crate::exported::{FEEDS, Feed, Reading, Wrapped, wrap};

/// The most tokens of a prompt that one run reads. Intermediate tensors grow with it, and speed no longer does.
const CHUNK_TOKENS: usize = 512;

/// A decoder's engine, which all texts share.
#[derive(Clone)]
pub struct Decoder {
    pub engine: Engine,
    feeds: Arc<[Feed]>,
    reading: Reading,
    /// See [`Config::short_rope_length`].
    short_rope_length: usize,
}

impl Decoder {
    pub fn new(exported: &Graph, config: &Config, builder: &EngineBuilder) -> Result<Self> {
        let Wrapped { graph, feeds, caches, reading } = wrap(exported, config)?;
        let builder =
            caches.into_iter().fold(builder.clone(), |builder, cache| builder.tie(cache.present, cache.past));
        let short_rope_length = config.short_rope_length.unwrap_or(usize::MAX);
        let decoder = Self { engine: builder.build(graph)?, feeds: feeds.into(), reading, short_rope_length };
        decoder.warm_up(config.context_length)?;
        Ok(decoder)
    }

    /// Reads a short prompt and one more token, and plans for a longer prompt.
    ///
    /// An engine packs its weights, rewrites its graph and finds what it cannot run only when it meets each kind of
    /// run. All that belongs to loading.
    fn warm_up(&self, context_length: Option<usize>) -> Result<()> {
        const SHORT_TEXT: [u32; 4] = [0; 4];
        /// More than a new cache has room for, which makes it another kind of run.
        const LONGER_PROMPT: [u32; 40] = [0; 40];

        let mut cache = self.new_cache();
        cache.read(&SHORT_TEXT[1..])?;
        cache.read(&SHORT_TEXT)?;
        if self.reading == Reading::Chunks
            && context_length.is_some_and(|length| length > LONGER_PROMPT.len())
        {
            cache.buffers.fill(0, &LONGER_PROMPT);
            let infos = self.feeds.iter().map(|&feed| Ok(cache.buffers.view(feed)?.info().clone()));
            self.engine.outputs_for(&infos.collect::<Result<Vec<_>>>()?)?;
        }
        Ok(())
    }

    pub fn has_kv_cache(&self) -> bool {
        self.reading != Reading::WholeText
    }

    pub fn new_cache(&self) -> Cache {
        Cache {
            decoder: self.clone(),
            runner: self.engine.runner(),
            tokens: Vec::new(),
            buffers: InputBuffers::default(),
            outputs: Vec::new(),
        }
    }
}

/// The tokens of one text that a decoder has read, and what it has computed from them.
pub struct Cache {
    decoder: Decoder,
    runner: Runner,
    tokens: Vec<u32>,
    buffers: InputBuffers,
    /// Those of the last run: only the logits.
    outputs: Vec<Tensor>,
}

impl Cache {
    /// Forgets all but the start that the cached text has in common with `text`, and gives the length of that.
    ///
    /// The last token of `text` is never kept, since its logits must be computed.
    pub fn keep_start_of(&mut self, text: &[u32]) -> Result<usize> {
        let reusable = &text[..text.len().saturating_sub(1)];
        let common = self.tokens.iter().zip(reusable).take_while(|(cached, new)| cached == new).count();
        let is_long = |length: usize| length > self.decoder.short_rope_length;
        let can_go_on = match self.decoder.reading {
            _ if is_long(self.tokens.len()) && !is_long(common) => false,
            Reading::Chunks | Reading::SingleTokens => true,
            Reading::PromptThenSingleTokens => common == reusable.len(),
            Reading::WholeText => false,
        };
        if can_go_on && common == self.tokens.len() {
            return Ok(common);
        }
        if can_go_on && common > 0 && self.has_a_row_for_each_token() {
            self.runner.truncate_state(common)?;
            self.tokens.truncate(common);
        } else {
            self.clear();
        }
        Ok(self.tokens.len())
    }

    fn clear(&mut self) {
        self.runner.reset_state();
        self.tokens.clear();
    }

    /// Whether the states can be cut back. Those of recurrent layers and of sliding windows cannot.
    fn has_a_row_for_each_token(&self) -> bool {
        let all_grow = self.decoder.engine.states().iter().all(|state| state.axis.is_some());
        all_grow && self.runner.state_length() == self.tokens.len()
    }

    /// Reads the rest of a text that starts with the cached one. After an error, a whole number of chunks is cached.
    pub fn read(&mut self, text: &[u32]) -> Result<()> {
        let chunk_tokens = match self.decoder.reading {
            Reading::Chunks => CHUNK_TOKENS,
            Reading::SingleTokens => 1,
            Reading::PromptThenSingleTokens => usize::MAX,
            Reading::WholeText => return self.run(text),
        };
        // A run chooses its rotary angles by the length that it reaches. So a text that has outgrown the short ones
        // is read again from its start, in one run as far as it must.
        let short_length = self.decoder.short_rope_length;
        if self.tokens.len() <= short_length && text.len() > short_length && chunk_tokens > 1 {
            self.clear();
            let start = &text[..text.len().min(chunk_tokens.max(short_length + 1))];
            self.run(start)?;
            self.tokens.extend_from_slice(start);
        }
        for chunk in text[self.tokens.len()..].chunks(chunk_tokens) {
            self.run(chunk)?;
            self.tokens.extend_from_slice(chunk);
        }
        Ok(())
    }

    /// The score of each token for coming after the text that was last read.
    pub fn logits(&self) -> Result<&[f32]> {
        Ok(self.outputs[0].values()?)
    }

    fn run(&mut self, new_tokens: &[u32]) -> Result<()> {
        self.buffers.fill(self.tokens.len(), new_tokens);
        let feeds = &self.decoder.feeds;
        let unused = TensorView::new::<i64>(&[0], &[])?;
        let mut inputs: [_; FEEDS.len()] = std::array::from_fn(|_| unused.clone());
        for (input, &feed) in inputs.iter_mut().zip(feeds.iter()) {
            *input = self.buffers.view(feed)?;
        }
        Ok(self.runner.run_reusing(&inputs[..feeds.len()], &mut self.outputs)?)
    }
}

/// The contents of each [`Feed`].
#[derive(Default)]
struct InputBuffers {
    tokens: Vec<i64>,
    positions: Vec<i64>,
    mask: Vec<i64>,
    token_types: Vec<i64>,
    has_past: [u8; 1],
}

impl InputBuffers {
    fn fill(&mut self, past_length: usize, new_tokens: &[u32]) {
        let length = past_length + new_tokens.len();
        self.tokens.clear();
        self.tokens.extend(new_tokens.iter().copied().map(i64::from));
        self.positions.clear();
        self.positions.extend(past_length as i64..length as i64);
        self.mask.resize(length, 1);
        self.token_types.resize(new_tokens.len(), 0);
        self.has_past = [(past_length > 0).into()];
    }

    fn view(&self, feed: Feed) -> inferrite::core::Result<TensorView<'_>> {
        let row = match feed {
            Feed::Tokens => &self.tokens,
            Feed::Positions => &self.positions,
            Feed::Mask => &self.mask,
            Feed::TokenTypes => &self.token_types,
            Feed::FlatPositions => return TensorView::new(&[self.positions.len()], &self.positions),
            Feed::HasPast => {
                return TensorView::from_bytes(TensorInfo::new(DataType::Bool, &[1])?, &self.has_past);
            }
        };
        TensorView::new(&[1, row.len()], row)
    }
}
