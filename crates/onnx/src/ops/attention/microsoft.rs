//! ONNX Runtime's attention operators.

use inferrite_core::layer::{BinaryOp, CompareOp, MatMul};
use inferrite_core::lowering::{RotaryEmbedding, Stack};
use inferrite_core::{DataType, StaticGraph, ValueId, ensure, invalid};

use super::heads::{Mask, Scoring, extend, pack, positions, unpack};
use super::{grouped, position_bias, stateful};
use crate::Result;
use crate::node::{Lowered, Node, Outputs};
use crate::ops::Operator;
use crate::ops::quantized_product::ScaledIntegers;

pub const OPERATORS: &[Operator] = &[
    ("Attention", self_attention),
    ("CausalConvWithState", stateful::microsoft_causal_conv),
    ("GroupQueryAttention", grouped::group_query_attention),
    ("MultiHeadAttention", multi_head_attention),
    ("QAttention", quantized_self_attention),
    ("RelativePositionBias", position_bias::relative_position_bias),
    ("RotaryEmbedding", rotary_embedding),
];

/// What `Attention`, `QAttention` and `MultiHeadAttention` do once they have queries, keys and values.
struct MultiHead {
    heads: usize,
    scoring: Scoring,
    causal: bool,
    /// What is added to the scores of the padding.
    penalty: f32,
    /// Whether the model reads the scores.
    reports_scores: bool,
}

/// The optional operands of [`MultiHead`].
struct Context {
    /// In any form that [`unpadded`] reads.
    padding: Option<ValueId>,
    /// Added to the scores.
    bias: Option<ValueId>,
    past_key: Option<ValueId>,
    past_value: Option<ValueId>,
}

impl MultiHead {
    fn read(n: &mut Node) -> Result<Self> {
        Ok(Self {
            heads: n.required("num_heads")?,
            scoring: Scoring { scale: n.or("scale", 0.0)?, ..Scoring::default() },
            causal: n.or("unidirectional", false)?,
            penalty: n.or("mask_filter_value", -10_000.0)?,
            reports_scores: n.wants(3),
        })
    }

    /// The result, the new caches of keys and values, and the scores if the model reads them.
    fn apply(
        &self,
        g: &mut StaticGraph,
        [query, key, value]: [ValueId; 3],
        context: Context,
    ) -> Lowered<[ValueId; 4]> {
        let (query, key, value) =
            (unpack(g, query, self.heads)?, unpack(g, key, self.heads)?, unpack(g, value, self.heads)?);
        let new_keys = g.shape(key)[1];
        let ([key, present_key], [value, present_value]) =
            (extend(g, context.past_key, key)?, extend(g, context.past_value, value)?);
        let ([batch, queries, ..], keys) = (g.dims::<4>(query)?, g.shape(key)[1]);

        let mut mask = Mask::over(g, key)?;
        if let Some(padding) = context.padding
            && let Some(visible) = unpadded(g, padding, batch, queries, keys)?
        {
            mask.penalize(g, visible, self.penalty.into())?;
        }
        context.bias.map_or(Ok(()), |bias| mask.add(g, bias))?;
        if self.causal && queries > 1 {
            let first = g.scalar(DataType::I64, (keys - new_keys) as f64)?;
            let positions = positions(g, queries, first)?;
            mask.window(g, positions, [None, Some(0)])?;
            // A query in the padding before a sequence sees only padding, which may be at -∞ too.
            if context.bias.is_some() || (context.padding.is_some() && self.penalty.is_infinite()) {
                mask.may_hide_everything();
            }
        }
        let y = self.scoring.attend(g, [query, key, value], &mask)?;
        let y = pack(g, y, 3)?;
        if !self.reports_scores {
            return Ok([y, present_key, present_value, y]);
        }
        let [_, _, scores, _] = self.scoring.stages(g, query, key, &mask)?;
        Ok([y, present_key, present_value, g.cast(scores, g.dtype(query))?])
    }
}

/// Whether a query sees a key, from a padding mask. `None` if the mask cannot tell one key from another.
fn unpadded(
    g: &mut StaticGraph,
    padding: ValueId,
    batch: usize,
    queries: usize,
    keys: usize,
) -> Lowered<Option<ValueId>> {
    let numbers = g.cast(padding, DataType::I64)?;
    // Compares the index of each key with the numbers from `first` on, of which each sequence has one.
    let keys_against = |g: &mut StaticGraph, op, first: usize| {
        let bounds = g.slice(numbers, 0, first..first + batch)?;
        let (indices, bounds) = (g.iota(keys, 0)?, g.along_axis(bounds, 0, 4)?);
        g.compare(op, indices, bounds)
    };
    let flags = match *g.shape(padding) {
        // The length of each sequence. The longer form adds offsets, which only packed sequences need.
        [count] if count == batch || count == 3 * batch + 2 => {
            return keys_against(g, CompareOp::Less, 0).map(Some);
        }
        // Where each sequence ends, and then where each starts.
        [count] if count == 2 * batch => {
            let before_end = keys_against(g, CompareOp::Less, 0)?;
            let from_start = keys_against(g, CompareOp::GreaterOrEqual, batch)?;
            return g.binary(BinaryOp::And, before_end, from_start).map(Some);
        }
        [_, 1] if keys > 1 => return Ok(None),
        [count, columns] => g.reshape(numbers, &[count, 1, 1, columns])?,
        [count, rows, columns] => g.reshape(numbers, &[count, 1, rows, columns])?,
        // A square for the longest sequence that the model takes.
        [_, 1, rows, columns] if rows == columns && (queries..=rows).contains(&keys) => {
            let own_rows = g.slice(numbers, 2, keys - queries..keys)?;
            g.slice(own_rows, 3, 0..keys)?
        }
        _ => {
            return Err(invalid!(
                "a mask of {} does not fit {batch} sequences of {keys} keys",
                g.info(padding)
            ));
        }
    };
    g.compare(CompareOp::Greater, flags, 0.0).map(Some)
}

/// Cuts the last axis into the parts for queries, keys and values.
pub fn thirds(g: &mut StaticGraph, x: ValueId, [query, key, value]: [usize; 3]) -> Lowered<[ValueId; 3]> {
    let axis = g.shape(x).axis(-1)?;
    ensure!(g.shape(x)[axis] == query + key + value, "{} is not {query} + {key} + {value} wide", g.info(x));
    let end = query + key;
    Ok([g.slice(x, axis, 0..query)?, g.slice(x, axis, query..end)?, g.slice(x, axis, end..end + value)?])
}

/// What `Attention` and `QAttention` do after their projections. Their one cache stacks the keys and the values.
struct SelfAttention {
    attention: MultiHead,
    gives_cache: bool,
}

impl SelfAttention {
    fn read(n: &mut Node) -> Result<Self> {
        n.only("do_rotary", false)?;
        n.irrelevant("rotary_embedding_dim");
        n.only("past_present_share_buffer", false)?;
        Ok(Self { attention: MultiHead::read(n)?, gives_cache: n.wants(1) })
    }

    fn apply(
        &self,
        g: &mut StaticGraph,
        operands: [ValueId; 3],
        padding: Option<ValueId>,
        bias: Option<ValueId>,
        past: Option<ValueId>,
    ) -> Lowered<[ValueId; 2]> {
        let mut half = |index| {
            let Some(past) = past else { return Ok(None) };
            let half = g.slice(past, 0, index..index + 1)?;
            g.reshape(half, &g.shape(half)[1..]).map(Some)
        };
        let context = Context { padding, bias, past_key: half(0)?, past_value: half(1)? };
        let [y, keys, values, _] = self.attention.apply(g, operands, context)?;
        Ok([y, if self.gives_cache { g.layer(Stack { axis: 0 }, [keys, values])? } else { y }])
    }
}

fn self_attention(n: &mut Node) -> Outputs {
    let (attention, widths) = (SelfAttention::read(n)?, n.get::<Vec<usize>>("qkv_hidden_sizes")?);
    let widths = widths.map(<[usize; 3]>::try_from).transpose();
    let widths = widths.map_err(|widths| invalid!("qkv_hidden_sizes {widths:?} must be three sizes"))?;
    n.lower(move |g, [x, weights], [bias, padding, past, score_bias]| {
        let widths = widths.unwrap_or([g.dims::<2>(weights)?[1] / 3; 3]);
        let biases = bias.map(|bias| thirds(g, bias, widths)).transpose()?;
        let mut operands = thirds(g, weights, widths)?;
        for (index, operand) in operands.iter_mut().enumerate() {
            *operand =
                g.layer(MatMul::default(), [Some(x), Some(*operand), biases.map(|biases| biases[index])])?;
        }
        attention.apply(g, operands, padding, score_bias, past)
    })
}

/// Only the projections are in integers.
fn quantized_self_attention(n: &mut Node) -> Outputs {
    let attention = SelfAttention::read(n)?;
    n.lower(move |g, [x, weights], [bias, x_scale, weight_scale, padding, x_zero, weight_zero, past]| {
        let (x_scale, weight_scale) =
            x_scale.zip(weight_scale).ok_or_else(|| invalid!("it needs both scales"))?;
        let width = g.dims::<2>(weights)?[1] / 3;
        let x = ScaledIntegers { stored: x, scale: x_scale, zero_point: x_zero };
        let weights = ScaledIntegers { stored: weights, scale: weight_scale, zero_point: weight_zero };
        let projected = x.times(g, weights)?;
        let projected = g.add_bias(projected, bias)?;
        let operands = thirds(g, projected, [width; 3])?;
        attention.apply(g, operands, padding, None, past)
    })
}

fn multi_head_attention(n: &mut Node) -> Outputs {
    let attention = MultiHead::read(n)?;
    n.lower(move |g, [query], [key, value, bias, padding, score_bias, past_key, past_value]| {
        let mut operands = match (key, value) {
            (Some(key), Some(value)) => [query, key, value],
            (Some(both), None) => {
                let [key, value] = separate(g, both)?;
                [query, key, value]
            }
            (None, None) => separate(g, query)?,
            (None, Some(_)) => return Err(invalid!("it has values, but no keys")),
        };
        if let Some(bias) = bias {
            let ([_, _, width], total) = (g.dims(operands[0])?, g.info(bias).elements());
            let biases = thirds(g, bias, [width, width, total.saturating_sub(2 * width)])?;
            // Keys and values that come as heads are from a cache, and have their bias already.
            for (operand, bias) in operands.iter_mut().zip(biases) {
                *operand = g.add_bias(*operand, Some(bias).filter(|_| g.rank(*operand) == 3))?;
            }
        }
        attention.apply(g, operands, Context { padding, bias: score_bias, past_key, past_value })
    })
}

/// The operands in `[batch, steps, heads, N, depth]`, each as `[batch, steps, heads * depth]`.
fn separate<const N: usize>(g: &mut StaticGraph, packed: ValueId) -> Lowered<[ValueId; N]> {
    let [batch, steps, heads, count, depth] = g.dims(packed)?;
    ensure!(count == N, "{} does not pack {N} operands", g.info(packed));
    let mut operands = [packed; N];
    for (index, operand) in operands.iter_mut().enumerate() {
        let part = g.slice(packed, 3, index..index + 1)?;
        *operand = g.reshape(part, &[batch, steps, heads * depth])?;
    }
    Ok(operands)
}

fn rotary_embedding(n: &mut Node) -> Outputs {
    n.only("scale", 1.0f32)?;
    n.only("is_packed_batching", false)?;
    let (heads, turned): (usize, usize) = (n.or("num_heads", 0)?, n.or("rotary_embedding_dim", 0)?);
    let rotate = RotaryEmbedding { interleaved: n.or("interleaved", false)? };
    n.lower(move |g, [x, given, cos, sin], []| {
        let ([_, pairs], width) = (g.dims(cos)?, g.shape(x)[g.shape(x).axis(-1)?]);
        ensure!(
            pairs > 0 && [0, 2 * pairs].contains(&turned),
            "{} does not fit rotary_embedding_dim",
            g.info(cos)
        );
        let y = unpack(g, x, if heads == 0 { width / (2 * pairs) } else { heads })?;
        let steps = g.shape(y)[1];
        // A single position is that of the first step.
        let places = if g.rank(given) == 2 {
            given
        } else {
            let positions = positions(g, steps, given)?;
            g.reshape(positions, &[1, steps])?
        };
        let y = g.layer(rotate, [y, cos, sin, places])?;
        pack(g, y, g.rank(x))
    })
}
