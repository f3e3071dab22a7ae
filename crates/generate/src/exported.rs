//! Wraps an exported decoder in a graph that is the same for every exporter.
//!
//! ```text
//! token ids, positions, mask ──> ┌──────────┐ ──> logits ──> the last position's, in f32
//!                                │ exported │
//!                      past ──>  └──────────┘ ──> present, which is tied to past
//! ```
//!
//! An exported decoder scores the vocabulary at every position of a prompt, of which only the last is wanted. The
//! engine moves the slice of that position above the vocabulary's matrix product, so the others are never computed.

use inferrite::layer::SliceAxis;
use inferrite::{DataType, Dim, Graph, GraphBuilder, Layer, Port, Tensor, TensorInfo, ValueId};

use crate::config::Config;
use crate::{Error, Result};

/// Stands for the part that a cache's input and output have in common, such as the number of their layer.
const PLACEHOLDER: &str = "%d";

/// What a run gives to an input of the wrapped graph. Integers are `i64`, and the batch size is 1.
#[derive(Clone, Copy, PartialEq)]
pub enum Feed {
    /// The new tokens.
    Tokens,
    /// The position of each new token.
    Positions,
    /// The same, without an axis for the batch.
    FlatPositions,
    /// A one for each earlier and each new token.
    Mask,
    /// A zero for each new token, which says that it is text.
    TokenTypes,
    /// Whether the cache has any tokens. A merged decoder has a branch for each case.
    HasPast,
}

/// The usual name of each feed's port.
pub const FEEDS: [(&str, Feed); 6] = [
    ("input_ids", Feed::Tokens),
    ("position_ids", Feed::Positions),
    ("cache_position", Feed::FlatPositions),
    ("attention_mask", Feed::Mask),
    ("token_type_ids", Feed::TokenTypes),
    ("use_cache_branch", Feed::HasPast),
];

/// How many tokens the model can read in one run.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// Any number, after those in its cache.
    Chunks,
    /// Only one.
    SingleTokens,
    /// Any number into an empty cache, and then one at a time: a merged decoder's second branch may have no causal mask.
    PromptThenSingleTokens,
    /// The whole text, since it has no cache.
    WholeText,
}

/// The names of the two ports of one tensor of the cache.
pub struct CachePorts {
    pub past: String,
    pub present: String,
}

/// A decoder whose one output, besides its caches, is the next token's logits.
pub struct Wrapped {
    pub graph: Graph,
    /// For each input that is not a cache, in order.
    pub feeds: Vec<Feed>,
    pub caches: Vec<CachePorts>,
    pub reading: Reading,
}

pub fn wrap(exported: &Graph, config: &Config) -> Result<Wrapped> {
    let logits_name = config.port_name("logits");
    let logits = output_position(exported, logits_name).ok_or_else(|| {
        let outputs: Vec<_> = exported.outputs().iter().map(|port| &port.name).collect();
        Error::Unsupported(format!("it has no output {logits_name:?} as a decoder has, but {outputs:?}"))
    })?;

    let mut builder = GraphBuilder::new();
    let (mut inputs, mut feeds, mut caches, mut cache_outputs) = (vec![], vec![], vec![], vec![]);
    for port in exported.inputs() {
        let dtype = port.element.as_ref().map_or(DataType::I64, |element| element.dtype);
        inputs.push(if let Some(present) = present_of(&port.name, exported, config) {
            cache_outputs.push(present);
            caches.push(CachePorts {
                past: port.name.clone(),
                present: exported.outputs()[present].name.clone(),
            });
            builder.declare_input(&port.name, port.element.clone(), cache_dims(port, config))
        } else if matches!(&*port.name, "num_logits_to_keep" | "logits_to_keep") {
            let dims = vec![1; rank(port).unwrap_or(0)];
            builder.constant(Tensor::from_fn(TensorInfo::new(dtype, &dims)?, |_| 1.0)?)
        } else {
            let feed = feed_of(port, config)?;
            feeds.push(feed);
            add_input(&mut builder, &port.name, feed, dtype)
        });
    }
    let reading = reading(exported, config, &feeds, !caches.is_empty())?;

    let outputs = builder.inline(exported, &inputs)?;
    let next_logits = builder.layer(last_position(), [outputs[logits]]);
    builder.output(logits_name, next_logits);
    for (cache, position) in caches.iter().zip(cache_outputs) {
        builder.output(&cache.present, outputs[position]);
    }
    Ok(Wrapped { graph: builder.finish()?, feeds, caches, reading })
}

fn output_position(graph: &Graph, name: &str) -> Option<usize> {
    graph.outputs().iter().position(|port| port.name == name)
}

fn rank(port: &Port) -> Option<usize> {
    port.dims.as_ref().map(Vec::len)
}

/// The position of the output that is the next value of an input, if that input is a part of the cache.
fn present_of(input: &str, graph: &Graph, config: &Config) -> Option<usize> {
    let patterns = [
        (config.port_name("past_key_names"), config.port_name("present_key_names")),
        (config.port_name("past_value_names"), config.port_name("present_value_names")),
        (config.port_name("past_names"), config.port_name("present_names")),
        ("past_key_values%d", "present%d"),
        ("past%d", "present%d"),
    ];
    patterns.into_iter().find_map(|(past, present)| {
        let (before, after) = past.split_once(PLACEHOLDER)?;
        let common = input.strip_prefix(before)?.strip_suffix(after)?;
        output_position(graph, &present.replace(PLACEHOLDER, common))
    })
}

/// The dimensions of a cache, with the sizes that the file leaves open and the configuration knows.
fn cache_dims(port: &Port, config: &Config) -> Option<Vec<Dim>> {
    let mut dims = port.dims.clone()?;
    if let [batch, heads, steps @ Dim::Symbolic { .. }, head_size] = &mut dims[..] {
        let is_sliding = matches!(steps, Dim::Symbolic { name, .. } if name.contains("sliding"));
        let sizes = [
            (batch, Some(1)),
            (heads, config.key_value_heads),
            (steps, config.sliding_cache_length.filter(|_| is_sliding)),
            (head_size, config.head_size),
        ];
        for (dim, size) in sizes {
            if let (Dim::Symbolic { .. }, Some(size)) = (&dim, size) {
                *dim = Dim::Fixed(size);
            }
        }
    }
    Some(dims)
}

fn feed_of(port: &Port, config: &Config) -> Result<Feed> {
    let fits = |&(key, feed): &(&str, Feed)| {
        config.port_name(key) == port.name && rank(port).is_none_or(|rank| rank == feed.dims().len())
    };
    FEEDS.into_iter().find(fits).map(|(_, feed)| feed).ok_or_else(|| {
        Error::Unsupported(format!(
            "its input {:?} ({port}) is not one that a decoder of text has",
            port.name
        ))
    })
}

impl Feed {
    fn dims(self) -> Vec<Dim> {
        match self {
            Self::Tokens | Self::Positions | Self::TokenTypes => vec![1.into(), Dim::symbol("new_tokens")],
            Self::FlatPositions => vec![Dim::symbol("new_tokens")],
            Self::Mask => vec![1.into(), Dim::symbol("all_tokens")],
            Self::HasPast => vec![1.into()],
        }
    }
}

/// Adds an input, and gives its value in the type that the exported graph wants.
fn add_input(builder: &mut GraphBuilder, name: &str, feed: Feed, wanted: DataType) -> ValueId {
    let fed = if feed == Feed::HasPast { DataType::Bool } else { DataType::I64 };
    let input = builder.input(name, fed, feed.dims());
    let cast = Layer::lowering("Cast", 1, move |graph, inputs| {
        let [input] = graph.required(inputs)?;
        Ok(vec![graph.cast(input, wanted)?])
    });
    if fed == wanted { input } else { builder.layer(cast, [input]) }
}

/// Tells how a model reads tokens, and refuses one that cannot read a text that grows.
fn reading(exported: &Graph, config: &Config, feeds: &[Feed], has_cache: bool) -> Result<Reading> {
    let refuse = |reason: String| Err(Error::Unsupported(reason));
    let name = config.port_name("input_ids");
    let Some(tokens) = exported.inputs().iter().find(|port| port.name == name) else {
        return refuse(format!("it has no input {name:?}"));
    };
    if let Some(optional) = exported.optional_inputs().first() {
        let name = &optional.port.name;
        return refuse(format!(
            "it lists its weight {name:?} as an input too: export it without such inputs"
        ));
    }
    // An encoder such as BERT has the same ports as a decoder without a cache, so only the configuration tells.
    let is_causal = |name: &String| name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel");
    if !has_cache && !config.architectures.iter().any(is_causal) {
        let architectures = &config.architectures;
        return refuse(format!(
            "it has no KV cache, and none of its architectures {architectures:?} is a decoder"
        ));
    }
    match tokens.dims.as_deref() {
        Some([_, Dim::Fixed(1)]) if has_cache => Ok(Reading::SingleTokens),
        Some([_, Dim::Fixed(length)]) => refuse(format!("it was exported for exactly {length} tokens")),
        _ if !has_cache => Ok(Reading::WholeText),
        _ if feeds.contains(&Feed::HasPast) => Ok(Reading::PromptThenSingleTokens),
        _ => Ok(Reading::Chunks),
    }
}

/// From logits `[1, positions, vocabulary]` to those of the last position, in `f32`.
fn last_position() -> Layer {
    Layer::lowering("LastPosition", 1, |graph, inputs| {
        let [mut logits] = graph.required(inputs)?;
        // Some exports keep only the last position themselves, and drop its axis.
        if graph.info(logits).rank() == 3 {
            // `graph.slice` would gather from a start that moves, and the engine hoists only a true slice.
            let mut axes = SliceAxis::all_of(&graph.shape(logits));
            let positions = axes[1].len;
            axes[1] = SliceAxis::range(positions - 1..positions);
            logits = graph.layer(Layer::Slice(axes), [logits])?;
        }
        let shape = graph.shape(logits);
        if shape.extents().rev().skip(1).any(|extent| extent != 1) {
            let message = format!("logits of shape {shape} are not [batch, positions, vocabulary]");
            return Err(inferrite::core::Error::new(inferrite::ErrorKind::Unsupported, message));
        }
        Ok(vec![graph.cast(logits, DataType::F32)?])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sliding_cache_gets_a_fixed_length() {
        let config = Config { sliding_cache_length: Some(512), head_size: Some(64), ..Config::default() };
        let dims_with = |steps: &str| {
            let dims = vec![Dim::symbol("batch"), 2.into(), Dim::symbol(steps), Dim::symbol("width")];
            let mut builder = GraphBuilder::new();
            let past = builder.input("past", DataType::F32, dims);
            builder.output("present", past);
            cache_dims(&builder.finish().unwrap().inputs()[0], &config)
        };
        assert_eq!(dims_with("past_sliding_length"), Some([1, 2, 512, 64].map(Dim::Fixed).into()));
        assert_eq!(
            dims_with("past_length"),
            Some(vec![1.into(), 2.into(), Dim::symbol("past_length"), 64.into()])
        );
    }
}
