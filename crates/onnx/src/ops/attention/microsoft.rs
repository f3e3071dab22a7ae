//! ONNX Runtime's attention operators.

use inferrite_core::layer::{CompareOp, Gather, MatMul, PadMode, Scatter, ScatterOp};
use inferrite_core::lowering::{RotaryEmbedding, Stack};
use inferrite_core::{DataType, StaticGraph, ValueId, ensure, invalid};

use super::bound;
use super::heads::{Mask, Scoring, extend, pack, positions, swap, unpack};
use crate::Result;
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};
use crate::ops::Operator;
use crate::ops::shape::pad_or_crop;

pub const OPERATORS: &[Operator] = &[
    ("Attention", self_attention),
    ("GroupQueryAttention", group_query_attention),
    ("MultiHeadAttention", multi_head_attention),
    ("RotaryEmbedding", rotary_embedding),
];

/// What `Attention` and `MultiHeadAttention` do once they have queries, keys and values.
struct MultiHead {
    heads: usize,
    scoring: Scoring,
    causal: bool,
    penalty: f32,
}

impl MultiHead {
    fn read(n: &mut Node) -> Result<Self> {
        Ok(Self {
            heads: n.required("num_heads")?,
            scoring: Scoring { scale: n.or("scale", 0.0)?, ..Scoring::default() },
            causal: n.or("unidirectional", false)?,
            penalty: n.or("mask_filter_value", -10_000.0)?,
        })
    }

    /// The result, and the new caches of keys and values.
    fn apply(
        &self,
        g: &mut StaticGraph,
        [query, key, value]: [ValueId; 3],
        [padding, bias, past_key, past_value]: [Option<ValueId>; 4],
    ) -> Lowered<[ValueId; 3]> {
        let (query, key, value) =
            (unpack(g, query, self.heads)?, unpack(g, key, self.heads)?, unpack(g, value, self.heads)?);
        let new_keys = g.shape(key)[1];
        let ([key, present_key], [value, present_value]) =
            (extend(g, past_key, key)?, extend(g, past_value, value)?);
        let ([batch, queries, ..], keys) = (g.dims::<4>(query)?, g.shape(key)[1]);

        let mut mask = Mask::over(g, key)?;
        if let Some(padding) = padding {
            let visible = match *g.shape(padding) {
                [count] if count == batch => {
                    let lengths = g.cast(padding, DataType::I64)?;
                    let lengths = g.along(lengths, 0, 4)?;
                    mask.keys(g, CompareOp::Less, lengths)?
                }
                [count, keys] => g.reshape(padding, &[count, 1, 1, keys])?,
                [count, queries, keys] => g.reshape(padding, &[count, 1, queries, keys])?,
                _ => return Err(invalid!("a mask of {} is not supported", g.info(padding))),
            };
            mask.penalize(g, visible, self.penalty.into())?;
        }
        bias.map_or(Ok(()), |bias| mask.add(g, bias))?;
        if self.causal && queries > 1 {
            let first = g.scalar(DataType::I64, (keys - new_keys) as f64)?;
            let positions = positions(g, queries, first)?;
            mask.window(g, positions, [None, Some(0)])?;
        }
        let y = self.scoring.attend(g, [query, key, value], &mask)?;
        Ok([pack(g, y, 3)?, present_key, present_value])
    }
}

/// Cuts the last axis into the parts for queries, keys and values.
fn thirds(g: &mut StaticGraph, x: ValueId, [query, key, value]: [usize; 3]) -> Lowered<[ValueId; 3]> {
    let axis = g.shape(x).axis(-1)?;
    ensure!(g.shape(x)[axis] == query + key + value, "{} is not {query} + {key} + {value} wide", g.info(x));
    let end = query + key;
    Ok([g.slice(x, axis, 0..query)?, g.slice(x, axis, query..end)?, g.slice(x, axis, end..end + value)?])
}

fn self_attention(n: &mut Node) -> Outputs {
    n.only("do_rotary", false)?;
    n.only("past_present_share_buffer", false)?;
    let (attention, widths, caches) =
        (MultiHead::read(n)?, n.get::<Vec<usize>>("qkv_hidden_sizes")?, n.wants(1));
    let widths = widths.map(<[usize; 3]>::try_from).transpose();
    let widths = widths.map_err(|widths| invalid!("qkv_hidden_sizes {widths:?} must be three sizes"))?;
    n.lower(move |g, [x, weights], [bias, padding, past, scores]| {
        let widths = widths.unwrap_or([g.dims::<2>(weights)?[1] / 3; 3]);
        let biases = bias.map(|bias| thirds(g, bias, widths)).transpose()?;
        let mut operands = thirds(g, weights, widths)?;
        for (index, operand) in operands.iter_mut().enumerate() {
            *operand =
                g.layer(MatMul::default(), [Some(x), Some(*operand), biases.map(|biases| biases[index])])?;
        }
        let mut half = |index| {
            let Some(past) = past else { return Ok(None) };
            let half = g.slice(past, 0, index..index + 1)?;
            g.reshape(half, &g.shape(half)[1..]).map(Some)
        };
        let optional = [padding, scores, half(0)?, half(1)?];
        let [y, keys, values] = attention.apply(g, operands, optional)?;
        Ok([y, if caches { g.layer(Stack { axis: 0 }, [keys, values])? } else { y }])
    })
}

fn multi_head_attention(n: &mut Node) -> Outputs {
    let attention = MultiHead::read(n)?;
    n.lower(move |g, [query, key, value], [bias, padding, scores, past_key, past_value]| {
        let mut operands = [query, key, value];
        if let Some(bias) = bias {
            let ([_, _, width], total) = (g.dims(query)?, g.info(bias).elements());
            let biases = thirds(g, bias, [width, width, total.saturating_sub(2 * width)])?;
            // Keys and values that come as heads are from a cache, and have their bias already.
            for (operand, bias) in operands.iter_mut().zip(biases) {
                *operand = g.biased(*operand, Some(bias).filter(|_| g.rank(*operand) == 3))?;
            }
        }
        attention.apply(g, operands, [padding, scores, past_key, past_value])
    })
}

fn group_query_attention(n: &mut Node) -> Outputs {
    let (heads, key_heads): (usize, usize) = (n.required("num_heads")?, n.required("kv_num_heads")?);
    let scoring = Scoring { scale: n.or("scale", 0.0)?, cap: n.or("softcap", 0.0)?, precision: None };
    let before = bound(n, "local_window_size")?.map(|size| size.saturating_sub(1));
    let (rotates, interleaved) = (n.or("do_rotary", false)?, n.or("rotary_interleaved", false)?);
    ensure!(n.or::<i64>("smooth_softmax", 0)? != 1, "smooth_softmax is not supported");
    n.only::<i64>("qk_output", 0)?;
    ensure!(heads > 0 && n.input(5).and(n.input(6)).is_some(), "it needs heads and sequence lengths");

    n.lower(move |g, [query], [key, value, past_key, past_value, last, total, cos, sin, given, bias]| {
        let ([last, total], [batch, queries, width]) = (g.required(&[last, total])?, g.dims(query)?);
        let [query, key, value] = match key.zip(value) {
            Some((key, value)) => [query, key, value],
            None => thirds(
                g,
                query,
                [heads, key_heads, key_heads].map(|own| width / (heads + 2 * key_heads) * own),
            )?,
        };
        let (mut query, mut key, value) =
            (unpack(g, query, heads)?, unpack(g, key, key_heads)?, unpack(g, value, key_heads)?);

        // A first prompt starts at zero and may be padded at its end. Later tokens end at `last`.
        let (total, last) = (g.size(total)?, g.cast(last, DataType::I64)?);
        let first = if total == queries {
            g.full(DataType::I64, &[batch], 0.0)?
        } else {
            g.sub(last, queries as f64 - 1.0)?
        };
        let positions = positions(g, queries, first)?;
        let places = g.reshape(positions, &[batch, queries])?;
        if rotates {
            for x in [&mut query, &mut key] {
                *x =
                    g.layer(RotaryEmbedding { interleaved }, [Some(*x), cos, sin, given.or(Some(places))])?;
            }
        }
        let (present_key, present_value) =
            (store(g, past_key, key, places, total)?, store(g, past_value, value, places, total)?);
        let mut filled = |cache| g.slice(cache, 2, 0..total).and_then(|cache| swap(g, cache));
        let (key, value) = (filled(present_key)?, filled(present_value)?);

        let mut mask = Mask::over(g, key)?;
        mask.window(g, positions, [before, Some(0)])?;
        bias.map_or(Ok(()), |bias| mask.add(g, bias))?;
        let y = scoring.attend(g, [query, key, value], &mask)?;
        Ok([pack(g, y, 3)?, present_key, present_value])
    })
}

/// Writes heads at `[batch, steps]` places of a cache, which grows to at least `total` steps.
fn store(g: &mut StaticGraph, past: Option<ValueId>, new: ValueId, places: ValueId, total: usize) -> Lowered {
    let new = swap(g, new)?;
    let past = past.map_or_else(|| g.slice(new, 2, 0..0), Ok)?;
    let growth = total.saturating_sub(g.dims::<4>(past)?[2]) as i64;
    let cache = pad_or_crop(g, past, &[[0; 2], [0; 2], [0, growth], [0; 2]], PadMode::Constant, None)?;
    g.layer(
        Scatter { places: Gather::Slices { axis: 2, batch_dims: 1 }, op: ScatterOp::Replace },
        [cache, places, new],
    )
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
