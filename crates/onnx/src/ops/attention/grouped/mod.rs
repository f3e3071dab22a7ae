//! ONNX Runtime's `GroupQueryAttention`: all of a decoder's attention, in which several query heads share each
//! head of keys and values.
//!
//! 1. The new queries and keys are split into heads, and may be RMS-normalised.
//! 2. Their positions follow from the sequences' lengths (`positions.rs`), and a rotary embedding may rotate them.
//! 3. The new keys and values are written to the KV cache (`cache.rs`), which may evict old ones (`windowed.rs`).
//! 4. Each query attends to the cached keys of its sequence, up to its own position and within an optional window.

mod cache;
mod inputs;
mod positions;
mod windowed;

use inferrite_core::layer::{Axes, KeyWindow, LayerNorm};
use inferrite_core::lowering::RotaryEmbedding;
use inferrite_core::{Extent, Layer, StaticGraph, ValueId, ensure, ensure_supported, invalid};

use self::cache::{CacheBits, CacheEncoding, Placement, write_to_cache};
use self::inputs::GroupQueryInputs;
use self::positions::SequenceLengths;
use self::windowed::{Eviction, rows_from};
use super::heads::{Qkv, STEP_AXIS, merge_heads};
use super::mask::{Mask, SCORES_RANK, read_window_size};
use super::scoring::Scoring;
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
    /// Whether the cache has room only for the window, or a little more.
    is_windowed: bool,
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
        let query_heads: usize = node.required_attr("num_heads")?;
        ensure!(query_heads > 0, "there must be at least one head");
        let is_causal = node.attr_or("causal", true)?;
        let window_size = read_window_size(node, "local_window_size")?;
        ensure!(window_size != Some(0), "a local_window_size of 0 hides every key");
        ensure_supported!(is_causal || window_size.is_none(), "local_window_size needs causal attention");
        let is_windowed = node.attr_or("sliding_window_cache", false)?;
        ensure!(!is_windowed || window_size.is_some(), "sliding_window_cache needs a local_window_size");
        let reported = read_reported(node)?;
        ensure_supported!(
            !is_windowed || reported.is_none(),
            "qk_output with sliding_window_cache is not supported"
        );
        let rotation = RotaryEmbedding { interleaved: node.attr_or("rotary_interleaved", false)? };
        let common_epsilon = node.attr_or("qk_norm_epsilon", 1e-6)?;
        Ok(Self {
            query_heads,
            kv_heads: node.required_attr("kv_num_heads")?,
            scoring: Scoring::read(node)?.with_softcap(node)?,
            is_causal,
            window_size,
            is_windowed,
            rotation: node.attr_or("do_rotary", false)?.then_some(rotation),
            smooth_softmax: node.attr_or::<i64>("smooth_softmax", 0)? == 1,
            query_epsilon: node.attr_or("q_norm_epsilon", common_epsilon)?,
            key_epsilon: node.attr_or("k_norm_epsilon", common_epsilon)?,
            cache_bits: read_cache_bits(node)?,
            reported,
        })
    }

    fn apply(&self, graph: &mut StaticGraph, inputs: &GroupQueryInputs) -> Lowered<Vec<ValueId>> {
        let Qkv { query, key, value } = self.new_heads(graph, inputs)?;
        let mut query = normalize_heads(graph, query, inputs.query_gain, self.query_epsilon)?;
        let mut key = normalize_heads(graph, key, inputs.key_gain, self.key_epsilon)?;

        let lengths = SequenceLengths::new(graph, inputs, query, key)?;
        let first_query = lengths.first_positions(graph, query)?;
        let first_key = lengths.first_positions(graph, key)?;
        if let Some(rotation) = self.rotation {
            let mut rotate = |heads, first| {
                let rows = lengths.rotary_rows(graph, inputs, heads, first)?;
                graph.layer(rotation, [Some(heads), inputs.cos, inputs.sin, Some(rows)])
            };
            query = rotate(query, first_query)?;
            key = rotate(key, first_key)?;
        }

        let placement = match self.window_size.filter(|_| self.is_windowed) {
            Some(window) => {
                let past =
                    inputs.past_key.ok_or_else(|| invalid!("sliding_window_cache needs a past_key"))?;
                Placement::Windowed(Eviction::new(graph, past, window, &lengths, first_key)?)
            }
            None => {
                let total = graph.extent(inputs.total_length)?;
                ensure!(total >= 0, "total_sequence_length {total} is negative");
                Placement::Whole { offsets: first_key, total }
            }
        };
        let mut write = |past, new, scale: Option<ValueId>| {
            let encoding = scale.zip(self.cache_bits).map(|(scale, bits)| CacheEncoding { scale, bits });
            write_to_cache(graph, past, new, &placement, encoding)
        };
        let keys = write(inputs.past_key, key, inputs.key_scale)?;
        let values = write(inputs.past_value, value, inputs.value_scale)?;

        let mut operands = Qkv { query, key: keys.heads, value: values.heads };
        let mask = self.mask(graph, inputs, keys.heads, &placement, [first_query, lengths.lengths])?;
        let (Some(reported), Placement::Whole { total, .. }) = (self.reported, placement) else {
            let y = self.scoring.attend(graph, operands, &mask)?;
            return Ok(vec![merge_heads(graph, y)?, keys.present, values.present]);
        };
        operands.key = graph.slice(operands.key, STEP_AXIS, Extent::ZERO..total)?;
        operands.value = graph.slice(operands.value, STEP_AXIS, Extent::ZERO..total)?;
        let stages = self.scoring.stages(graph, operands, &mask)?;
        let scores = match (reported, stages.is_seen) {
            (Reported::Scores, Some(is_seen)) => graph.select(is_seen, stages.masked, 0.0)?,
            (Reported::Scores, None) => stages.masked,
            (Reported::Weights, _) => stages.weights,
        };
        let y = graph.convert_like(stages.result, query)?;
        Ok(vec![merge_heads(graph, y)?, keys.present, values.present, graph.convert_like(scores, query)?])
    }

    /// The mask over the cached `keys`, for queries from the positions `starts` on in sequences of these `lengths`.
    fn mask(
        &self,
        graph: &mut StaticGraph,
        inputs: &GroupQueryInputs,
        keys: ValueId,
        placement: &Placement,
        [mut starts, mut lengths]: [ValueId; 2],
    ) -> Lowered<Mask> {
        let mut bias = inputs.score_bias;
        if let Placement::Windowed(Eviction { first_read, .. }) = *placement {
            starts = graph.sub(starts, first_read)?;
            lengths = graph.sub(lengths, first_read)?;
            // The bias has a column for every position, evicted or not.
            if let Some(all_columns) = bias {
                let [batch, _, rows, _] = graph.dim_extents(keys)?;
                let all_columns = graph.broadcast(all_columns, &graph.shape(all_columns).with(0, batch)?)?;
                bias = Some(rows_from(graph, all_columns, SCORES_RANK - 1, first_read, rows)?);
            }
        }

        let mut mask = Mask::new(graph.dtype(keys));
        mask.lengths = Some(lengths);
        if self.is_causal {
            mask.window = self.window_size.map_or(KeyWindow::CAUSAL, KeyWindow::sliding);
            mask.starts = Some(starts);
        }
        if let Some(bias) = bias {
            mask.add_bias(graph, bias)?;
        }
        mask.sinks = match inputs.sinks {
            None if self.smooth_softmax => Some(graph.zeros(graph.dtype(keys), &[self.query_heads])?),
            sinks => sinks,
        };
        Ok(mask)
    }

    /// The heads of the queries, and of the new keys and values.
    fn new_heads(&self, graph: &mut StaticGraph, inputs: &GroupQueryInputs) -> Lowered<Qkv> {
        let [_, _, width] = graph.dim_extents(inputs.query)?;
        let operands = match (inputs.key, inputs.value) {
            (Some(key), Some(value)) => Qkv { query: inputs.query, key, value },
            _ => {
                let depth = width.get() / (self.query_heads + 2 * self.kv_heads);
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
