//! Attention, and the other operators of transformers.

mod cache;
mod grouped;
mod heads;
pub mod microsoft;
mod position_bias;
mod stateful;

use inferrite_core::layer::{CompareOp, PadMode, Softmax};
use inferrite_core::lowering::RotaryEmbedding;
use inferrite_core::{DataType, StaticGraph, ValueId, ensure};

use self::heads::{Mask, Scoring, extend, mix, pack, positions, swap, unpack};
use super::Operator;
use super::shape::pad_or_crop;
use crate::Result;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Attention", attention),
    ("CausalConvWithState", stateful::causal_conv),
    ("LinearAttention", stateful::linear_attention),
    ("RotaryEmbedding", rotary_embedding),
];

pub const PREVIEW_OPERATORS: &[Operator] = &[("FlexAttention", flex_attention)];

/// An attribute that is a size, or -1 for no bound.
fn bound(n: &mut Node, name: &str) -> Result<Option<usize>> {
    let given: i64 = n.or(name, -1)?;
    ensure!(given >= -1, "attribute {name:?} must be -1 or a size, not {given}");
    Ok(given.try_into().ok())
}

fn scoring(n: &mut Node) -> Result<Scoring> {
    Ok(Scoring { scale: n.or("scale", 0.0)?, cap: 0.0, precision: n.get("softmax_precision")? })
}

fn attention(n: &mut Node) -> Outputs {
    let scoring = Scoring { cap: n.or("softcap", 0.0)?, ..scoring(n)? };
    let (query_heads, key_heads) = (n.or("q_num_heads", 0)?, n.or("kv_num_heads", 0)?);
    let (before, after) = (bound(n, "left_window_size")?, bound(n, "right_window_size")?);
    let after = if n.or("is_causal", false)? { Some(0) } else { after };
    let stage: usize = n.or("qk_matmul_output_mode", 0)?;
    ensure!(stage < 4, "qk_matmul_output_mode {stage} is not supported");
    ensure!(n.input(4).is_some() == n.input(5).is_some(), "past_key and past_value must be given together");
    let stage = n.wants(3).then_some(stage);

    n.lower(move |g, [q, k, v], [given, past_key, past_value, lengths]| {
        let (query, key, value) =
            (unpack(g, q, query_heads)?, unpack(g, k, key_heads)?, unpack(g, v, key_heads)?);
        let new_keys = g.shape(key)[1];
        let ([key, present_key], [value, present_value]) =
            (extend(g, past_key, key)?, extend(g, past_value, value)?);
        let (queries, keys) = (g.shape(query)[1], g.shape(key)[1]);

        let mut mask = Mask::over(g, key)?;
        if let Some(given) = given {
            add_mask(g, &mut mask, given, keys)?;
        }
        let mut first = g.scalar(DataType::I64, (keys - new_keys) as f64)?;
        if let Some(lengths) = lengths {
            let ends = g.along_axis(lengths, 0, 4)?;
            let visible = mask.keys(g, CompareOp::Less, ends)?;
            mask.exclude(g, visible)?;
            first = g.sub(lengths, queries as f64)?;
        }
        let positions = positions(g, queries, first)?;
        mask.window(g, positions, [before, after])?;
        if given.or(lengths).is_some() || (before.is_some() && queries > new_keys) {
            mask.may_hide_everything();
        }

        let (y, scores) = match stage {
            None => (scoring.attend(g, [query, key, value], &mask)?, q),
            Some(stage) => {
                let stages = scoring.stages(g, query, key, &mask)?;
                (mix(g, stages[3], value, g.dtype(q))?, g.cast(stages[stage], g.dtype(q))?)
            }
        };
        Ok([pack(g, y, g.rank(q))?, present_key, present_value, scores])
    })
}

/// Adds a mask of truth values or of biases, which hides any keys beyond its end.
fn add_mask(g: &mut StaticGraph, mask: &mut Mask, given: ValueId, keys: usize) -> Lowered<()> {
    let (shape, boolean) = (g.shape(given), g.dtype(given) == DataType::Bool);
    let mut amounts = vec![[0; 2]; shape.rank()];
    if let (Some(last), Some(&len)) = (amounts.last_mut(), shape.last()) {
        last[1] = keys.saturating_sub(len) as i64;
    }
    let hidden = g.scalar(g.dtype(given), if boolean { 0.0 } else { f64::NEG_INFINITY })?;
    let given = pad_or_crop(g, given, &amounts, PadMode::Constant, Some(hidden))?;
    if boolean { mask.penalize(g, given, f64::NEG_INFINITY) } else { mask.add(g, given) }
}

fn flex_attention(n: &mut Node) -> Outputs {
    let scoring = scoring(n)?;
    n.expect_inputs(3, 0)?;
    let operands = n.inputs.clone();
    let mut scores = n.lower(move |g, [q, k, _], []| {
        let (query, key) = (swap(g, q)?, swap(g, k)?);
        let products = scoring.products(g, query, key)?;
        g.cast(products, scoring.precision.unwrap_or(g.dtype(products)))
    })?[0];
    scores = modify(n, "score_mod", scores)?;
    scores = n.builder.layer(Softmax::along(3), [scores]);
    n.inputs = vec![Some(modify(n, "prob_mod", scores)?), operands[2]];
    n.lower(|g, [weights, v], []| {
        let value = swap(g, v)?;
        let y = mix(g, weights, value, g.dtype(v))?;
        swap(g, y)
    })
}

/// Passes a value through a graph attribute, if there is one.
fn modify(n: &mut Node, name: &str, x: ValueId) -> Result<ValueId> {
    if !n.has(name) {
        return Ok(x);
    }
    let ([graph], captures) = n.subgraphs([name])?;
    let outputs = n.builder.inline(&graph, &[&[x], &captures[..]].concat())?;
    ensure!(outputs.len() == 1, "{name} must have one output");
    Ok(outputs[0])
}

fn rotary_embedding(n: &mut Node) -> Outputs {
    let (heads, turned) = (n.or("num_heads", 0)?, n.or("rotary_embedding_dim", 0)?);
    let rotate = RotaryEmbedding { interleaved: n.or("interleaved", false)? };
    n.lower(move |g, [x, cos, sin], [positions]| {
        let y = unpack(g, x, heads)?;
        let pairs = if turned == 0 { g.shape(y)[3] } else { turned } / 2;
        let mut columns = |table| g.slice(table, g.shape(table).axis(-1)?, 0..pairs);
        let inputs = [Some(y), Some(columns(cos)?), Some(columns(sin)?), positions];
        let y = g.layer(rotate, inputs)?;
        pack(g, y, g.rank(x))
    })
}
