//! ONNX Runtime's `GroupQueryAttention`: all of a decoder's attention, in which several query heads share each
//! head of keys and values.
//!
//! 1. The new queries and keys are split into heads, and may be RMS-normalised.
//! 2. Their positions follow from the sequences' lengths (`positions.rs`), and a rotary embedding may rotate them.
//! 3. The new keys and values are written to the KV cache (`cache.rs`).
//! 4. Each query attends to the cached keys of its sequence, up to its own position and within an optional window.

mod cache;
mod inputs;
mod positions;

use inferrite_core::layer::{Axes, BinaryOp, CompareOp, LayerNorm};
use inferrite_core::lowering::RotaryEmbedding;
use inferrite_core::{Layer, StaticGraph, ValueId, ensure, ensure_supported, invalid};

use self::cache::{CacheBits, CacheEncoding, write_to_cache};
use self::inputs::GroupQueryInputs;
use self::positions::SequenceLengths;
use super::heads::{Qkv, merge_heads, step_count};
use super::mask::{Mask, SCORES_RANK, read_window_size};
use super::scoring::{SOFTMAX_OVER_KEYS, Scoring, weighted_sum};
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

/// Gives the result, the two KV caches and, if the model reads them, the scores.
pub fn group_query_attention(node: &mut OnnxNode) -> Outputs {
    let attention = GroupQueryAttention::read(node)?;
    node.expect_inputs(1, GroupQueryInputs::COUNT - 1)?;
    let inputs = GroupQueryInputs::parse(&node.inputs)?;
    ensure!(inputs.key.is_some() == inputs.value.is_some(), "key and value must be given together");
    let has_scales = inputs.key_scale.is_some() && inputs.value_scale.is_some();
    ensure!(has_scales || attention.cache_bits.is_none(), "a quantized cache needs k_scale and v_scale");

    let output_count = if attention.reported.is_some() { 4 } else { 3 };
    node.add_layer(Layer::lowering(node.op_type, output_count, move |graph, inputs| {
        attention.apply(graph, &GroupQueryInputs::parse(inputs)?)
    }))
}

/// What the fourth output holds.
#[derive(Clone, Copy)]
enum Reported {
    /// The scores before the softmax, with zeros for the keys that a query does not see.
    Scores,
    Weights,
}

struct GroupQueryAttention {
    query_heads: usize,
    kv_heads: usize,
    scoring: Scoring,
    is_causal: bool,
    /// How many keys a query sees, counting back from its own.
    window_size: Option<usize>,
    rotation: Option<RotaryEmbedding>,
    /// Whether heads have sinks even without that input. Their score is then zero.
    smooth_softmax: bool,
    query_epsilon: f32,
    key_epsilon: f32,
    /// `None` for a cache of floats.
    cache_bits: Option<CacheBits>,
    reported: Option<Reported>,
}

impl GroupQueryAttention {
    fn read(node: &mut OnnxNode) -> Result<Self> {
        node.supports_only("sliding_window_cache", false)?;
        let query_heads: usize = node.required_attr("num_heads")?;
        ensure!(query_heads > 0, "there must be at least one head");
        let is_causal = node.attr_or("causal", true)?;
        let window_size = read_window_size(node, "local_window_size")?;
        ensure!(window_size != Some(0), "a local_window_size of 0 hides every key");
        ensure_supported!(is_causal || window_size.is_none(), "local_window_size needs causal attention");
        let rotation = RotaryEmbedding { interleaved: node.attr_or("rotary_interleaved", false)? };
        let common_epsilon = node.attr_or("qk_norm_epsilon", 1e-6)?;
        Ok(Self {
            query_heads,
            kv_heads: node.required_attr("kv_num_heads")?,
            scoring: Scoring::read(node)?.with_softcap(node)?,
            is_causal,
            window_size,
            rotation: node.attr_or("do_rotary", false)?.then_some(rotation),
            smooth_softmax: node.attr_or::<i64>("smooth_softmax", 0)? == 1,
            query_epsilon: node.attr_or("q_norm_epsilon", common_epsilon)?,
            key_epsilon: node.attr_or("k_norm_epsilon", common_epsilon)?,
            cache_bits: read_cache_bits(node)?,
            reported: read_reported(node)?,
        })
    }

    fn apply(&self, graph: &mut StaticGraph, inputs: &GroupQueryInputs) -> Lowered<Vec<ValueId>> {
        let Qkv { query, key, value } = self.new_heads(graph, inputs)?;
        let mut query = normalize_heads(graph, query, inputs.query_gain, self.query_epsilon)?;
        let mut key = normalize_heads(graph, key, inputs.key_gain, self.key_epsilon)?;

        let lengths = SequenceLengths::new(graph, inputs, query)?;
        let query_positions = lengths.positions_of(graph, query)?;
        let key_positions = lengths.positions_of(graph, key)?;
        if let Some(rotation) = self.rotation {
            let mut rotate = |heads, positions| {
                let rows = lengths.rotary_rows(graph, positions, inputs.position_ids)?;
                graph.layer(rotation, [Some(heads), inputs.cos, inputs.sin, Some(rows)])
            };
            query = rotate(query, query_positions)?;
            key = rotate(key, key_positions)?;
        }

        let mut write = |past, new, scale: Option<ValueId>| {
            let encoding = scale.zip(self.cache_bits).map(|(scale, bits)| CacheEncoding { scale, bits });
            write_to_cache(graph, past, new, key_positions, &lengths, encoding)
        };
        let keys = write(inputs.past_key, key, inputs.key_scale)?;
        let values = write(inputs.past_value, value, inputs.value_scale)?;

        let mut mask = Mask::new(graph, keys.heads)?;
        let is_visible = self.visible_keys(graph, &mask, query_positions, &lengths)?;
        mask.exclude_unless(graph, is_visible)?;
        // The window of a query in the padding may hold nothing but padding.
        let may_have_padding = step_count(graph, query) > 1 || inputs.query_counts.is_some();
        mask.may_hide_all_keys = self.window_size.is_some() && may_have_padding;
        if let Some(score_bias) = inputs.score_bias {
            mask.add_bias(graph, score_bias)?;
        }

        let has_sinks = self.smooth_softmax || inputs.sinks.is_some();
        if !has_sinks && self.reported.is_none() {
            let y = self.scoring.attend(graph, Qkv { query, key: keys.heads, value: values.heads }, &mask)?;
            return Ok(vec![merge_heads(graph, y)?, keys.present, values.present]);
        }
        let stages = self.scoring.stages(graph, query, keys.heads, &mask)?;
        let weights =
            if has_sinks { softmax_with_sinks(graph, stages.masked, inputs.sinks)? } else { stages.weights };
        let y = weighted_sum(graph, weights, values.heads, graph.dtype(query))?;
        let mut outputs = vec![merge_heads(graph, y)?, keys.present, values.present];
        if let Some(reported) = self.reported {
            let scores = match reported {
                Reported::Scores => graph.select(is_visible, stages.masked, 0.0)?,
                Reported::Weights => weights,
            };
            outputs.push(graph.cast(scores, graph.dtype(query))?);
        }
        Ok(outputs)
    }

    /// The heads of the queries, and of the new keys and values.
    fn new_heads(&self, graph: &mut StaticGraph, inputs: &GroupQueryInputs) -> Lowered<Qkv> {
        let [_, _, width] = graph.dims(inputs.query)?;
        let operands = match (inputs.key, inputs.value) {
            (Some(key), Some(value)) => Qkv { query: inputs.query, key, value },
            _ => {
                let depth = width / (self.query_heads + 2 * self.kv_heads);
                let kv_width = self.kv_heads * depth;
                Qkv::split(
                    graph,
                    inputs.query,
                    Qkv { query: self.query_heads * depth, key: kv_width, value: kv_width },
                )?
            }
        };
        operands.split_heads(graph, self.query_heads, self.kv_heads)
    }

    /// `[batch, 1, queries or 1, keys]`: whether a query sees a key.
    fn visible_keys(
        &self,
        graph: &mut StaticGraph,
        mask: &Mask,
        query_positions: ValueId,
        lengths: &SequenceLengths,
    ) -> Lowered {
        let last = graph.along_axis(lengths.last_positions, 0, SCORES_RANK)?;
        if !self.is_causal {
            return mask.compare_key_positions(graph, CompareOp::LessOrEqual, last);
        }
        let [batch, queries] = graph.dims(query_positions)?;
        let own_position = graph.reshape(query_positions, &[batch, 1, queries, 1])?;
        // A query in the padding sees no more than the last token of its sequence does.
        let last_visible = graph.binary(BinaryOp::Min, own_position, last)?;
        let is_not_later = mask.compare_key_positions(graph, CompareOp::LessOrEqual, last_visible)?;
        let Some(window_size) = self.window_size else { return Ok(is_not_later) };
        let before_window = graph.sub(own_position, window_size as f64)?;
        let is_recent = mask.compare_key_positions(graph, CompareOp::Greater, before_window)?;
        graph.binary(BinaryOp::And, is_not_later, is_recent)
    }
}

fn read_cache_bits(node: &mut OnnxNode) -> Result<Option<CacheBits>> {
    // `PER_TENSOR` and `PER_CHANNEL` differ only in the number of scales, which the scales' shape gives too.
    let is_quantized = [("NONE", false), ("PER_TENSOR", true), ("PER_CHANNEL", true)];
    let keys_are_quantized = node.attr_choice("k_quant_type", &is_quantized)?;
    let values_are_quantized = node.attr_choice("v_quant_type", &is_quantized)?;
    ensure_supported!(
        keys_are_quantized == values_are_quantized,
        "both caches must be quantized, or neither"
    );
    match node.attr_or::<usize>("kv_cache_bit_width", 0)? {
        _ if !keys_are_quantized => Ok(None),
        4 => Ok(Some(CacheBits::Four)),
        8 => Ok(Some(CacheBits::Eight)),
        bits => Err(invalid!("kv_cache_bit_width must be 4 or 8, not {bits}").into()),
    }
}

/// `None` if there is no fourth output, or the model does not read it.
fn read_reported(node: &mut OnnxNode) -> Result<Option<Reported>> {
    let reported = match node.attr_or::<i64>("qk_output", 0)? {
        0 => return Ok(None),
        1 => Reported::Scores,
        2 => Reported::Weights,
        other => return Err(invalid!("qk_output must be 0, 1 or 2, not {other}").into()),
    };
    Ok(node.wants_output(3).then_some(reported))
}

/// The RMS normalisation of each head, if there is a gain for it.
fn normalize_heads(graph: &mut StaticGraph, heads: ValueId, gain: Option<ValueId>, epsilon: f32) -> Lowered {
    let Some(gain) = gain else { return Ok(heads) };
    graph.layer(LayerNorm { axes: Axes::new([3])?, epsilon, center: false }, [heads, gain])
}

/// The softmax of scores that compete with one more for each head, whose own weight is then dropped.
fn softmax_with_sinks(graph: &mut StaticGraph, scores: ValueId, sinks: Option<ValueId>) -> Lowered {
    let [batch, heads, queries, keys] = graph.dims(scores)?;
    let sinks = match sinks {
        Some(sinks) => graph.reshape(sinks, &[heads, 1, 1])?,
        None => graph.scalar(graph.dtype(scores), 0.0)?,
    };
    let sinks = graph.cast(sinks, graph.dtype(scores))?;
    let sink_column = graph.broadcast(sinks, &[batch, heads, queries, 1])?;
    let with_sinks = graph.concat(&[scores, sink_column], 3)?;
    let weights = graph.layer(SOFTMAX_OVER_KEYS, [with_sinks])?;
    graph.slice(weights, 3, 0..keys)
}
