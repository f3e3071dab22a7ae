//! ONNX Runtime's `GroupQueryAttention`: a decoder's attention, with its rotary embedding and its caches.

use inferrite_core::layer::{Axes, BinaryOp, CompareOp, LayerNorm, Softmax};
use inferrite_core::lowering::RotaryEmbedding;
use inferrite_core::{DataType, Layer, StaticGraph, ValueId, ensure, invalid};

use super::bound;
use super::cache::{self, Encoding, Occupancy};
use super::heads::{Mask, Scoring, mix, pack, positions, unpack};
use super::microsoft::thirds;
use crate::Result;
use crate::node::{Lowered, Node, Outputs};

pub fn group_query_attention(n: &mut Node) -> Outputs {
    let attention = GroupQueryAttention::read(n)?;
    n.expect_inputs(1, 16)?;
    Inputs::parse(&n.inputs)?.check(&attention)?;
    let outputs = if attention.reported.is_some() { 4 } else { 3 };
    n.add(Layer::lowering(n.op, outputs, move |g, inputs| attention.apply(g, &Inputs::parse(inputs)?)))
}

struct Inputs {
    /// It also holds the keys and values, if those are absent.
    query: ValueId,
    key: Option<ValueId>,
    value: Option<ValueId>,
    past_key: Option<ValueId>,
    past_value: Option<ValueId>,
    /// Each sequence's length after this call, less one.
    last: ValueId,
    /// The greatest of those lengths, or a bound on it.
    total: ValueId,
    cos: Option<ValueId>,
    sin: Option<ValueId>,
    position_ids: Option<ValueId>,
    bias: Option<ValueId>,
    /// For each head, the score of a key that has no value.
    sinks: Option<ValueId>,
    key_scale: Option<ValueId>,
    value_scale: Option<ValueId>,
    query_gain: Option<ValueId>,
    key_gain: Option<ValueId>,
    /// How many of each sequence's queries are not padding.
    query_counts: Option<ValueId>,
}

impl Inputs {
    fn parse(inputs: &[Option<ValueId>]) -> Lowered<Self> {
        let optional = |index: usize| inputs.get(index).copied().flatten();
        let required = |index| optional(index).ok_or_else(|| invalid!("input {index} is missing"));
        Ok(Self {
            query: required(0)?,
            key: optional(1),
            value: optional(2),
            past_key: optional(3),
            past_value: optional(4),
            last: required(5)?,
            total: required(6)?,
            cos: optional(7),
            sin: optional(8),
            position_ids: optional(9),
            bias: optional(10),
            sinks: optional(11),
            key_scale: optional(12),
            value_scale: optional(13),
            query_gain: optional(14),
            key_gain: optional(15),
            query_counts: optional(16),
        })
    }

    fn check(&self, attention: &GroupQueryAttention) -> Lowered<()> {
        ensure!(self.key.is_some() == self.value.is_some(), "key and value must be given together");
        let scaled = self.key_scale.is_some() && self.value_scale.is_some();
        ensure!(scaled || attention.cache_bits.is_none(), "a quantized cache needs k_scale and v_scale");
        Ok(())
    }
}

/// What the fourth output holds.
#[derive(Clone, Copy)]
enum Reported {
    Scores,
    Weights,
}

struct GroupQueryAttention {
    heads: usize,
    key_heads: usize,
    scoring: Scoring,
    causal: bool,
    /// How many keys a query sees, counting back from its own.
    window: Option<usize>,
    rotation: Option<RotaryEmbedding>,
    /// Whether heads have sinks of zero by default.
    smooth: bool,
    query_epsilon: f32,
    key_epsilon: f32,
    /// The width of the integers in a quantized cache.
    cache_bits: Option<usize>,
    reported: Option<Reported>,
}

impl GroupQueryAttention {
    fn read(n: &mut Node) -> Result<Self> {
        n.only("sliding_window_cache", false)?;
        let heads: usize = n.required("num_heads")?;
        ensure!(heads > 0, "there must be at least one head");
        let (causal, window) = (n.or("causal", true)?, bound(n, "local_window_size")?);
        ensure!(window != Some(0), "a local_window_size of 0 hides every key");
        ensure!(causal || window.is_none(), "local_window_size needs causal attention");
        let rotation = RotaryEmbedding { interleaved: n.or("rotary_interleaved", false)? };
        let epsilon = n.or("qk_norm_epsilon", 1e-6)?;

        let kinds = [("NONE", false), ("PER_TENSOR", true), ("PER_CHANNEL", true)];
        let quantized = n.choice("k_quant_type", &kinds)?;
        ensure!(quantized == n.choice("v_quant_type", &kinds)?, "both caches must be quantized, or neither");
        let bits: usize = n.or("kv_cache_bit_width", 0)?;
        ensure!(!quantized || bits == 4 || bits == 8, "kv_cache_bit_width must be 4 or 8, not {bits}");

        let reported = match n.or::<i64>("qk_output", 0)? {
            0 => None,
            1 => Some(Reported::Scores),
            2 => Some(Reported::Weights),
            other => return Err(invalid!("qk_output must be 0, 1 or 2, not {other}").into()),
        };
        Ok(Self {
            heads,
            key_heads: n.required("kv_num_heads")?,
            scoring: Scoring { scale: n.or("scale", 0.0)?, cap: n.or("softcap", 0.0)?, precision: None },
            causal,
            window,
            rotation: n.or("do_rotary", false)?.then_some(rotation),
            smooth: n.or::<i64>("smooth_softmax", 0)? == 1,
            query_epsilon: n.or("q_norm_epsilon", epsilon)?,
            key_epsilon: n.or("k_norm_epsilon", epsilon)?,
            cache_bits: quantized.then_some(bits),
            reported: reported.filter(|_| n.wants(3)),
        })
    }

    fn apply(&self, g: &mut StaticGraph, inputs: &Inputs) -> Lowered<Vec<ValueId>> {
        let [query, key, value] = self.heads(g, inputs)?;
        let mut query = normalized(g, query, inputs.query_gain, self.query_epsilon)?;
        let mut key = normalized(g, key, inputs.key_gain, self.key_epsilon)?;

        let timeline = Timeline::new(g, inputs, g.dims(query)?)?;
        let (query_places, key_places) = (timeline.places(g, query)?, timeline.places(g, key)?);
        if let Some(rotation) = self.rotation {
            for (x, places) in [(&mut query, query_places), (&mut key, key_places)] {
                let angles = timeline.rotary_positions(g, places, inputs.position_ids)?;
                *x = g.layer(rotation, [Some(*x), inputs.cos, inputs.sin, Some(angles)])?;
            }
        }

        let occupancy = Occupancy { places: key_places, last: timeline.last, total: timeline.total };
        let encoding = |scale: Option<ValueId>| {
            scale.zip(self.cache_bits).map(|(scale, bits)| Encoding { scale, packed: bits == 4 })
        };
        let keys = cache::update(g, inputs.past_key, key, &occupancy, encoding(inputs.key_scale))?;
        let values = cache::update(g, inputs.past_value, value, &occupancy, encoding(inputs.value_scale))?;

        let mut mask = Mask::over(g, keys.heads)?;
        let visible = self.visible(g, &mask, query_places, timeline.last)?;
        mask.exclude(g, visible)?;
        if self.window.is_some() && (g.shape(query)[1] > 1 || inputs.query_counts.is_some()) {
            // The window of a query in the padding may hold nothing else.
            mask.may_hide_everything();
        }
        if let Some(bias) = inputs.bias {
            mask.add(g, bias)?;
        }

        let has_sinks = self.smooth || inputs.sinks.is_some();
        if !has_sinks && self.reported.is_none() {
            let y = self.scoring.attend(g, [query, keys.heads, values.heads], &mask)?;
            return Ok(vec![pack(g, y, 3)?, keys.present, values.present]);
        }
        let [_, _, scores, mut weights] = self.scoring.stages(g, query, keys.heads, &mask)?;
        if has_sinks {
            weights = softmax_with_sinks(g, scores, inputs.sinks)?;
        }
        let y = mix(g, weights, values.heads, g.dtype(query))?;
        let mut outputs = vec![pack(g, y, 3)?, keys.present, values.present];
        if let Some(reported) = self.reported {
            let reported = match reported {
                Reported::Scores => g.select(visible, scores, 0.0)?,
                Reported::Weights => weights,
            };
            outputs.push(g.cast(reported, g.dtype(query))?);
        }
        Ok(outputs)
    }

    /// The heads of the queries, and of the new keys and values.
    fn heads(&self, g: &mut StaticGraph, inputs: &Inputs) -> Lowered<[ValueId; 3]> {
        let [_, _, width] = g.dims(inputs.query)?;
        let [query, key, value] = match inputs.key.zip(inputs.value) {
            Some((key, value)) => [inputs.query, key, value],
            None => {
                let depth = width / (self.heads + 2 * self.key_heads);
                thirds(
                    g,
                    inputs.query,
                    [self.heads, self.key_heads, self.key_heads].map(|heads| heads * depth),
                )?
            }
        };
        Ok([
            unpack(g, query, self.heads)?,
            unpack(g, key, self.key_heads)?,
            unpack(g, value, self.key_heads)?,
        ])
    }

    /// `[batch, 1, queries or 1, keys]`: whether a query sees a key.
    fn visible(&self, g: &mut StaticGraph, mask: &Mask, query_places: ValueId, last: ValueId) -> Lowered {
        let last = g.along_axis(last, 0, 4)?;
        if !self.causal {
            return mask.keys(g, CompareOp::LessOrEqual, last);
        }
        let [batch, queries] = g.dims(query_places)?;
        let own = g.reshape(query_places, &[batch, 1, queries, 1])?;
        // A query in the padding sees no more than the last token of its sequence does.
        let latest = g.binary(BinaryOp::Min, own, last)?;
        let reached = mask.keys(g, CompareOp::LessOrEqual, latest)?;
        let Some(window) = self.window else { return Ok(reached) };
        let forgotten = g.sub(own, window as f64)?;
        let recent = mask.keys(g, CompareOp::Greater, forgotten)?;
        g.binary(BinaryOp::And, reached, recent)
    }
}

/// Where the tokens of a call stand in their sequences.
struct Timeline {
    /// `i64[batch]`: the place of each sequence's last token.
    last: ValueId,
    total: usize,
    start: Start,
}

enum Start {
    /// The call holds whole sequences from their start, each of which may be padded at its end.
    FirstPrompt,
    /// Each sequence has so many new tokens, which end at `last`, and then padding.
    Counted(ValueId),
    /// The new tokens end at `last`, unless a sequence is shorter than the call and so is padded.
    Continued,
}

impl Timeline {
    fn new(g: &mut StaticGraph, inputs: &Inputs, [batch, queries, ..]: [usize; 4]) -> Lowered<Self> {
        let total = g.size(inputs.total, "size")?;
        let mut per_sequence = |numbers| {
            let numbers = g.reshape(numbers, &[batch])?;
            g.cast(numbers, DataType::I64)
        };
        let start = match inputs.query_counts {
            Some(counts) => Start::Counted(per_sequence(counts)?),
            None if total == queries => Start::FirstPrompt,
            None => Start::Continued,
        };
        Ok(Self { last: per_sequence(inputs.last)?, total, start })
    }

    /// `[batch, steps]`: the place of each step of some new heads.
    fn places(&self, g: &mut StaticGraph, heads: ValueId) -> Lowered {
        let [batch, steps, _, _] = g.dims(heads)?;
        let end = g.add(self.last, 1.0)?;
        let first = match self.start {
            Start::FirstPrompt => g.full(DataType::I64, &[batch], 0.0)?,
            Start::Counted(counts) => g.sub(end, counts)?,
            Start::Continued => {
                g.sub(end, steps as f64).and_then(|first| g.binary(BinaryOp::Max, first, 0.0))?
            }
        };
        let places = positions(g, steps, first)?;
        g.reshape(places, &[batch, steps])
    }

    /// The rows of the rotary tables for the steps at `places`.
    fn rotary_positions(&self, g: &mut StaticGraph, places: ValueId, given: Option<ValueId>) -> Lowered {
        let [batch, steps] = g.dims(places)?;
        match (given, &self.start) {
            // The very first position is where every sequence starts.
            (Some(given), Start::FirstPrompt) => {
                let all = g.reshape(given, &[g.info(given).elements()])?;
                let first = g.slice(all, 0, 0..1)?;
                let first = g.cast(first, DataType::I64)?;
                g.add(places, first)
            }
            (Some(given), _) => {
                let [rows, columns] = g.dims(given)?;
                let fits =
                    rows == batch && (columns == steps || steps == 0 || (batch == 1 && columns > steps));
                ensure!(fits, "position_ids {} must have shape [{batch}, {steps}]", g.info(given));
                g.slice(given, 1, 0..steps)
            }
            // The padding may reach beyond the tables.
            (None, Start::Counted(_)) => {
                let last = g.along_axis(self.last, 0, 2)?;
                g.binary(BinaryOp::Min, places, last)
            }
            (None, _) => Ok(places),
        }
    }
}

/// The RMS norm of each head, if there is a gain for it.
fn normalized(g: &mut StaticGraph, heads: ValueId, gain: Option<ValueId>, epsilon: f32) -> Lowered {
    let Some(gain) = gain else { return Ok(heads) };
    g.layer(LayerNorm { axes: Axes::new([3])?, epsilon, center: false }, [heads, gain])
}

/// The softmax of scores that compete with one more for each head, which is zero by default.
fn softmax_with_sinks(g: &mut StaticGraph, scores: ValueId, sinks: Option<ValueId>) -> Lowered {
    let [batch, heads, queries, keys] = g.dims(scores)?;
    let sinks = match sinks {
        Some(sinks) => g.reshape(sinks, &[heads, 1, 1])?,
        None => g.scalar(g.dtype(scores), 0.0)?,
    };
    let sinks = g.cast(sinks, g.dtype(scores))?;
    let column = g.broadcast(sinks, &[batch, heads, queries, 1])?;
    let all = g.concat(&[scores, column], 3)?;
    let weights = g.layer(Softmax::along(3), [all])?;
    g.slice(weights, 3, 0..keys)
}
