//! Gathers what a folder's JSON files say about its model.
//!
//! | File | Written by | What it gives |
//! |---|---|---|
//! | `genai_config.json` | onnxruntime-genai | What the next two give, and the names of the model's file and ports |
//! | `config.json` | Optimum | The architecture, the context length and the size of the heads |
//! | `generation_config.json` | Optimum | Stop tokens and sampling |
//! | `tokenizer_config.json`, `special_tokens_map.json` | Both | Special tokens, and in older folders the chat template |

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::folder::Folder;
use crate::sampling::Sampling;
use crate::{Error, Result};

/// What generating needs to know besides the graph and the vocabulary.
#[derive(Default)]
pub struct Config {
    pub model_file: Option<String>,
    /// The names of the graph's ports, by the keys that `genai_config.json` has for them.
    pub port_names: BTreeMap<String, Value>,
    pub architectures: Vec<String>,
    pub context_length: Option<usize>,
    /// LongRoPE, as in Phi-3, rotates all keys by other angles once a text has more tokens than this.
    pub short_rope_length: Option<usize>,
    /// The fixed size of the caches that hold only a sliding window, as some of Gemma's do.
    pub sliding_cache_length: Option<usize>,
    pub key_value_heads: Option<usize>,
    pub head_size: Option<usize>,
    pub stop_tokens: Vec<u32>,
    /// Whether the model's authors recommend sampling, as against greedy decoding.
    pub samples: bool,
    pub sampling: Sampling,
    /// The text of each special token by its role, such as `bos_token`.
    pub special_tokens: BTreeMap<String, String>,
    pub chat_template: Option<String>,
}

impl Config {
    pub fn read(folder: &Folder) -> Result<Self> {
        let mut config = match folder.read_json("genai_config.json")? {
            Some(genai) => Self::from_genai(genai)?,
            None => Self::from_transformers(
                folder.read_json("config.json")?.unwrap_or_default(),
                folder.read_json("generation_config.json")?.unwrap_or_default(),
            )?,
        };
        let tokenizer: TokenizerConfig = folder.read_json("tokenizer_config.json")?.unwrap_or_default();
        config.special_tokens = special_tokens(&tokenizer.others);
        if config.special_tokens.is_empty() {
            config.special_tokens =
                special_tokens(&folder.read_json("special_tokens_map.json")?.unwrap_or_default());
        }
        config.context_length = config.context_length.or(tokenizer.max_length());
        config.chat_template =
            folder.read_text("chat_template.jinja")?.or_else(|| tokenizer.chat_template?.into_default());
        Ok(config)
    }

    fn from_genai(GenaiConfig { model, search }: GenaiConfig) -> Result<Self> {
        if model.encoder.is_some() {
            return Err(encoder_decoder_error());
        }
        let GenaiDecoder { filename, head_size, num_key_value_heads, inputs, outputs, sliding_window } =
            model.decoder;
        Ok(Self {
            model_file: filename,
            port_names: inputs.into_iter().chain(outputs).collect(),
            context_length: model.context_length,
            // The file has no field for this. Like onnxruntime-genai, go by the architecture.
            short_rope_length: match model.architecture.as_deref() {
                Some("phi3" | "phimoe") => Some(4096),
                Some("phi3small") => Some(8192),
                _ => None,
            },
            sliding_cache_length: sliding_window
                .and_then(|window| window.window_size.checked_add(window.cache_slack?)),
            key_value_heads: num_key_value_heads,
            head_size,
            stop_tokens: model.eos_token_id.map(TokenIds::into_vec).unwrap_or_default(),
            samples: search.do_sample == Some(true),
            sampling: search.sampling(),
            ..Self::default()
        })
    }

    fn from_transformers(mut outer: ModelConfig, generation: GenerationConfig) -> Result<Self> {
        if outer.is_encoder_decoder == Some(true) {
            return Err(encoder_decoder_error());
        }
        let architectures = outer.architectures.take().unwrap_or_default();
        let outer_stop_tokens = outer.eos_token_id.take();
        let model = outer.text_config.take().map_or(outer, |text| *text);
        let (heads, short_rope_length) = (model.num_attention_heads, model.short_rope_length());
        let (samples, sampling) = (generation.do_sample == Some(true), generation.sampling());
        let stop_tokens = generation.eos_token_id.or(outer_stop_tokens).or(model.eos_token_id);
        Ok(Self {
            architectures,
            context_length: model.max_position_embeddings.or(model.n_positions).or(model.max_seq_len),
            short_rope_length,
            key_value_heads: model.num_key_value_heads.or(heads),
            head_size: model.head_dim.or_else(|| model.hidden_size?.checked_div(heads?)),
            stop_tokens: stop_tokens.map(TokenIds::into_vec).unwrap_or_default(),
            samples,
            sampling,
            ..Self::default()
        })
    }

    /// The name of the port that has this key in `genai_config.json`. The key is its usual name too.
    pub fn port_name<'a>(&'a self, key: &'a str) -> &'a str {
        self.port_names.get(key).and_then(Value::as_str).unwrap_or(key)
    }
}

fn encoder_decoder_error() -> Error {
    Error::Unsupported("it has an encoder and a decoder, and only a decoder alone is supported".into())
}

/// The entries such as `"bos_token": "<s>"`, of which older files have the form `{"content": "<s>", …}`.
fn special_tokens(entries: &BTreeMap<String, Value>) -> BTreeMap<String, String> {
    let text = |token: &Value| token.get("content").unwrap_or(token).as_str().map(String::from);
    let tokens = entries.iter().filter(|(role, _)| role.ends_with("_token"));
    tokens.filter_map(|(role, token)| Some((role.clone(), text(token)?))).collect()
}

#[derive(Deserialize)]
struct GenaiConfig {
    model: GenaiModel,
    #[serde(default)]
    search: GenerationConfig,
}

#[derive(Deserialize)]
struct GenaiModel {
    #[serde(rename = "type")]
    architecture: Option<String>,
    context_length: Option<usize>,
    eos_token_id: Option<TokenIds>,
    decoder: GenaiDecoder,
    encoder: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GenaiDecoder {
    filename: Option<String>,
    head_size: Option<usize>,
    num_key_value_heads: Option<usize>,
    inputs: BTreeMap<String, Value>,
    outputs: BTreeMap<String, Value>,
    sliding_window: Option<GenaiWindow>,
}

#[derive(Deserialize)]
struct GenaiWindow {
    window_size: usize,
    /// The room beyond the window. Only exports whose caches evict old tokens state it.
    cache_slack: Option<usize>,
}

/// `config.json`. Architectures have different words for the context length.
#[derive(Default, Deserialize)]
struct ModelConfig {
    architectures: Option<Vec<String>>,
    is_encoder_decoder: Option<bool>,
    eos_token_id: Option<TokenIds>,
    max_position_embeddings: Option<usize>,
    n_positions: Option<usize>,
    max_seq_len: Option<usize>,
    hidden_size: Option<usize>,
    head_dim: Option<usize>,
    num_attention_heads: Option<usize>,
    num_key_value_heads: Option<usize>,
    /// The decoder's part of a model that also takes images or sound.
    text_config: Option<Box<ModelConfig>>,
    original_max_position_embeddings: Option<usize>,
    /// Older files have the first of these two, and newer ones the second.
    rope_scaling: Option<Value>,
    rope_parameters: Option<Value>,
}

impl ModelConfig {
    fn short_rope_length(&self) -> Option<usize> {
        let mut ropes = self.rope_scaling.iter().chain(&self.rope_parameters);
        let long_rope = ropes.find(|rope| rope.get("long_factor").is_some())?;
        let stated_within = || long_rope.get("original_max_position_embeddings")?.as_u64()?.try_into().ok();
        self.original_max_position_embeddings.or_else(stated_within)
    }
}

/// `generation_config.json`, or the part `search` of `genai_config.json`.
#[derive(Default, Deserialize)]
struct GenerationConfig {
    eos_token_id: Option<TokenIds>,
    do_sample: Option<bool>,
    temperature: Option<f32>,
    top_k: Option<i64>,
    top_p: Option<f32>,
}

impl GenerationConfig {
    /// Some files turn a filter off with a value that is out of its range, such as a `top_k` of -1.
    fn sampling(&self) -> Sampling {
        let neutral = Sampling::default();
        Sampling {
            temperature: self.temperature.filter(|&value| value >= 0.0).unwrap_or(neutral.temperature),
            top_k: self.top_k.and_then(|count| count.try_into().ok()).unwrap_or(neutral.top_k),
            top_p: self.top_p.filter(|&share| share > 0.0 && share <= 1.0).unwrap_or(neutral.top_p),
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token id or a list of them")]
enum TokenIds {
    One(i64),
    Several(Vec<i64>),
}

impl TokenIds {
    /// Leaves out the -1 that stands for no token.
    fn into_vec(self) -> Vec<u32> {
        let ids = match self {
            Self::One(id) => vec![id],
            Self::Several(ids) => ids,
        };
        ids.into_iter().filter_map(|id| id.try_into().ok()).collect()
    }
}

#[derive(Default, Deserialize)]
struct TokenizerConfig {
    chat_template: Option<ChatTemplates>,
    model_max_length: Option<f64>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

impl TokenizerConfig {
    /// A tokenizer that knows of no limit states 10^30.
    fn max_length(&self) -> Option<usize> {
        self.model_max_length.filter(|&length| length < f64::from(u32::MAX)).map(|length| length as usize)
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a chat template or a list of named ones")]
enum ChatTemplates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

impl ChatTemplates {
    /// The template for plain conversations. The others of a list are for tools or documents.
    fn into_default(self) -> Option<String> {
        match self {
            Self::One(template) => Some(template),
            Self::Named(list) => {
                list.into_iter().find(|named| named.name == "default").map(|named| named.template)
            }
        }
    }
}
