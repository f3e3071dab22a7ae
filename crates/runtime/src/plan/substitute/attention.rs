//! [`Attention`] as its two matrix products and its softmax, with a mask built for the lengths and the window.
//!
//! The scores are `[batch, heads, queries, keys]`. For the products, the queries of a group's heads are stacked into
//! one matrix, so that keys and values are not repeated.

use inferrite_core::layer::{Attention, Axes, BinaryOp, CompareOp, MatMul, ReduceOp, Softmax, UnaryOp};
use inferrite_core::{DataType, Layer, Result, StaticGraph, ValueId};

/// Between `[batch, position, head, feature]` and `[batch, head, position, feature]`, in either direction.
const SWAP_HEADS_AND_POSITIONS: [usize; 4] = [0, 2, 1, 3];
/// From `[batch, position, head, feature]` to `[batch, head, feature, position]`.
const POSITIONS_LAST: [usize; 4] = [0, 2, 3, 1];
const SCORES_RANK: usize = 4;
/// The axis of the keys in the scores.
const KEY_AXIS: usize = 3;

pub(super) fn decompose(
    graph: &mut StaticGraph,
    attention: Attention,
    inputs: &[Option<ValueId>],
) -> Result<ValueId> {
    let ([query, key, value], [mask, hidden, nan_weight, lengths, starts, sinks]) =
        graph.unpack_inputs(inputs)?;
    let [batch, queries, heads, depth] = graph.dims(query)?;
    let [_, _, _, width] = graph.dims(value)?;
    let key_heads = graph.shape(key)[attention.key_head_axis()];
    let group_rows = heads / key_heads * queries;

    // Keys beyond the end of a mask are beyond every length.
    let mut keys = graph.shape(key)[attention.key_axis()];
    for mask in mask.into_iter().chain(hidden) {
        keys = graph
            .shape(mask)
            .last()
            .filter(|&&covered| covered != 1)
            .map_or(keys, |&covered| covered.min(keys));
    }
    let mut key = graph.slice(key, attention.key_axis(), 0..keys)?;
    let mut value = graph.slice(value, attention.key_axis(), 0..keys)?;
    let lengths = lengths.map(|lengths| checked_lengths(graph, lengths, keys)).transpose()?;
    if !attention.heads_first {
        key = graph.transpose(key, &POSITIONS_LAST)?;
        value = graph.transpose(value, &SWAP_HEADS_AND_POSITIONS)?;
    }
    if let Some(lengths) = lengths {
        // Even a weight of zero would pass on a NaN from beyond the length.
        let rows = graph.iota(keys, 1)?;
        let counts = graph.compare(CompareOp::Less, rows, lengths)?;
        value = graph.select(counts, value, 0.0)?;
    }

    let query = graph.transpose(query, &SWAP_HEADS_AND_POSITIONS)?;
    let query = graph.reshape(query, &[batch, key_heads, group_rows, depth])?;
    let products =
        graph.layer(MatMul { transpose_b: attention.heads_first, ..MatMul::default() }, [query, key])?;
    let products = graph.reshape(products, &[batch, heads, queries, keys])?;
    let mut scores = graph.mul(products, attention.scale)?;
    if let Some(softcap) = attention.softcap {
        scores = graph.div(scores, softcap)?;
        scores = graph.unary(UnaryOp::Tanh, scores)?;
        scores = graph.mul(scores, softcap)?;
    }
    if let Some(hidden) = hidden {
        let zero = graph.scalar(graph.dtype(scores), 0.0)?;
        scores = graph.layer(Layer::Select, [hidden, zero, scores])?;
    }
    scores = graph.add_bias(scores, mask)?;
    let is_seen = keys_seen(graph, attention, scores, lengths, starts)?;
    if let Some(is_seen) = is_seen {
        scores = graph.select(is_seen, scores, f64::NEG_INFINITY)?;
    }

    let mut weights = softmax(graph, scores, sinks)?;
    if let Some(replacement) = nan_weight {
        let replacement = graph.reshape(replacement, &[])?;
        let is_nan = graph.layer(CompareOp::NotEqual, [weights, weights])?;
        weights = graph.layer(Layer::Select, [is_nan, replacement, weights])?;
    }
    if let Some(is_seen) = is_seen {
        weights = graph.select(is_seen, weights, 0.0)?;
    }
    if let Some(mask) = mask.filter(|_| attention.zero_if_masked) {
        let has_key = has_unmasked_key(graph, mask, is_seen)?;
        weights = graph.select(has_key, weights, 0.0)?;
    }

    let weights = graph.reshape(weights, &[batch, key_heads, group_rows, keys])?;
    let mixed = graph.layer(MatMul::default(), [weights, value])?;
    let mixed = graph.reshape(mixed, &[batch, heads, queries, width])?;
    graph.transpose(mixed, &SWAP_HEADS_AND_POSITIONS)
}

/// Integers for the items of the batch, as `i64` that broadcast to the scores.
fn per_item(graph: &mut StaticGraph, numbers: ValueId) -> Result<ValueId> {
    let numbers = graph.cast(numbers, DataType::I64)?;
    graph.along_axis(numbers, 0, SCORES_RANK)
}

/// The lengths [for each item](per_item). They are looked up among the valid ones, so that any other fails the run.
fn checked_lengths(graph: &mut StaticGraph, lengths: ValueId, keys: usize) -> Result<ValueId> {
    let lengths = per_item(graph, lengths)?;
    // A gather would count a negative index from the end.
    let is_natural = graph.compare(CompareOp::GreaterOrEqual, lengths, 0)?;
    let indices = graph.select(is_natural, lengths, i32::MIN)?;
    let valid = graph.iota(keys + 1, 0)?;
    graph.gather(valid, 0, indices)
}

/// Whether each of the scores is of a key that its query sees. `None` if all are.
fn keys_seen(
    graph: &mut StaticGraph,
    attention: Attention,
    scores: ValueId,
    lengths: Option<ValueId>,
    starts: Option<ValueId>,
) -> Result<Option<ValueId>> {
    let [_, _, queries, keys] = graph.dims(scores)?;
    let key_positions = graph.iota(keys, 0)?;
    let mut conditions = Vec::new();
    if let Some(lengths) = lengths {
        conditions.push(graph.compare(CompareOp::Less, key_positions, lengths)?);
    }
    let window = attention.window;
    if window.before.is_some() || window.after.is_some() {
        let start = match (starts, lengths) {
            (Some(starts), _) => per_item(graph, starts)?,
            (None, Some(lengths)) => graph.sub(lengths, queries as f64)?,
            (None, None) => graph.scalar(DataType::I64, keys as f64 - queries as f64)?,
        };
        let offsets = graph.iota(queries, 1)?;
        let query_positions = graph.add(offsets, start)?;
        let distances = graph.sub(key_positions, query_positions)?;
        if let Some(before) = window.before {
            conditions.push(graph.compare(CompareOp::GreaterOrEqual, distances, -(before as f64))?);
        }
        if let Some(after) = window.after {
            conditions.push(graph.compare(CompareOp::LessOrEqual, distances, after as f64)?);
        }
    }
    let Some((&first, others)) = conditions.split_first() else { return Ok(None) };
    others.iter().try_fold(first, |all, &other| graph.binary(BinaryOp::And, all, other)).map(Some)
}

/// The softmax over the keys. A sink competes with them, and its own weight is then dropped.
fn softmax(graph: &mut StaticGraph, scores: ValueId, sinks: Option<ValueId>) -> Result<ValueId> {
    let Some(sinks) = sinks else { return graph.layer(Softmax::along(KEY_AXIS), [scores]) };
    let [batch, heads, queries, keys] = graph.dims(scores)?;
    let sinks = graph.along_axis(sinks, 1, SCORES_RANK)?;
    let sinks = graph.broadcast(sinks, &[batch, heads, queries, 1])?;
    let with_sinks = graph.concat(&[scores, sinks], KEY_AXIS)?;
    let weights = graph.layer(Softmax::along(KEY_AXIS), [with_sinks])?;
    graph.slice(weights, KEY_AXIS, 0..keys)
}

/// For each query, whether its mask is above -∞ for any key that it sees.
fn has_unmasked_key(graph: &mut StaticGraph, mut mask: ValueId, is_seen: Option<ValueId>) -> Result<ValueId> {
    if let Some(is_seen) = is_seen {
        mask = graph.select(is_seen, mask, f64::NEG_INFINITY)?;
    }
    if let Some(key_axis) = graph.rank(mask).checked_sub(1) {
        mask = graph.reduce(ReduceOp::Max, mask, Axes::new([key_axis])?)?;
    }
    graph.compare(CompareOp::NotEqual, mask, f64::NEG_INFINITY)
}
