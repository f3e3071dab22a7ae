//! [`Attention`] in simpler layers: for backends that decline it, and for operators that give or change the scores.
//!
//! The scores are `[batch, heads, queries, keys]`, and a mask is built for the lengths and the window. For the two
//! products, the queries of a group's heads are stacked into one matrix, so that keys and values are not repeated.

use super::Inputs;
use crate::layer::{Attention, Axes, BinaryOp, CompareOp, KeyWindow, MatMul, ReduceOp, Softmax, UnaryOp};
use crate::{DataType, Extent, Layer, Result, StaticGraph, ValueId, ensure};

/// Between `[batch, position, head, feature]` and `[batch, head, position, feature]`, in either direction.
const SWAP_HEADS_AND_POSITIONS: [usize; 4] = [0, 2, 1, 3];
/// From `[batch, position, head, feature]` to `[batch, head, feature, position]`.
const POSITIONS_LAST: [usize; 4] = [0, 2, 3, 1];
const SCORES_RANK: usize = 4;
/// The axis of the keys in the scores.
const KEY_AXIS: usize = 3;

/// The stages of an [`Attention`] that is [spelled out](Attention::stages). Those that nothing reads are not computed.
///
/// Scores and weights are `[batch, heads, queries, keys]`. They end where a mask does, if that is shorter than the keys.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AttentionStages {
    /// The scaled products of queries and keys.
    pub products: ValueId,
    /// Those after the softcap.
    pub capped: ValueId,
    /// Those with the mask, and -∞ for the keys that a query does not see.
    pub masked: ValueId,
    /// Booleans that broadcast to the scores: whether a query sees a key. `None` if each sees all.
    pub is_seen: Option<ValueId>,
    /// What the values are multiplied by.
    pub weights: ValueId,
    /// What the layer gives.
    pub result: ValueId,
}

impl Attention {
    /// Adds the matrix products, the softmax and the other layers that compute the same as this one on `inputs`.
    pub fn stages(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<AttentionStages> {
        let infos: Vec<_> = inputs.iter().map(|input| input.map(|input| graph.info(input))).collect();
        Layer::Attention(*self).infer(&infos)?;
        let ([query, mut key, mut value], [mask, hidden, nan_weight, lengths, starts, sinks]) =
            graph.unpack_inputs(inputs)?;

        // Keys beyond the end of a mask are beyond every length.
        let mut keys = graph.shape(key).extent(self.key_axis());
        for mask in mask.into_iter().chain(hidden) {
            if let Some(covered) = graph.shape(mask).extents().next_back()
                && covered < keys
                && covered != 1
            {
                keys = covered;
                key = graph.slice(key, self.key_axis(), Extent::ZERO..keys)?;
                value = graph.slice(value, self.key_axis(), Extent::ZERO..keys)?;
            }
        }
        let lengths = lengths.map(|lengths| checked_lengths(graph, lengths, keys)).transpose()?;
        if !self.heads_first {
            value = graph.transpose(value, &SWAP_HEADS_AND_POSITIONS)?;
        }
        if let Some(lengths) = lengths {
            // Even a weight of zero would pass on a NaN from beyond the length.
            let rows = graph.iota(keys, 1)?;
            let counts = graph.compare(CompareOp::Less, rows, lengths)?;
            value = graph.select(counts, value, 0.0)?;
        }

        let query = graph.transpose(query, &SWAP_HEADS_AND_POSITIONS)?;
        if !self.heads_first {
            key = graph.transpose(key, &POSITIONS_LAST)?;
        }
        let products = graph.grouped_matmul(query, key, self.heads_first)?;
        let products = graph.scale(products, self.scale)?;
        let mut capped = products;
        if let Some(softcap) = self.softcap {
            capped = graph.div(capped, softcap)?;
            capped = graph.unary(UnaryOp::Tanh, capped)?;
            capped = graph.mul(capped, softcap)?;
        }
        let mut masked = capped;
        if let Some(hidden) = hidden {
            let zero = graph.scalar(graph.dtype(masked), 0.0)?;
            masked = graph.layer(Layer::Select, [hidden, zero, masked])?;
        }
        masked = graph.add_bias(masked, mask)?;
        let is_seen = keys_seen(graph, self.window, masked, lengths, starts)?;
        if let Some(is_seen) = is_seen {
            masked = graph.select(is_seen, masked, f64::NEG_INFINITY)?;
        }

        let mut weights = softmax(graph, masked, sinks)?;
        if let Some(replacement) = nan_weight {
            let replacement = graph.reshape(replacement, &[])?;
            let is_nan = graph.layer(CompareOp::NotEqual, [weights, weights])?;
            weights = graph.layer(Layer::Select, [is_nan, replacement, weights])?;
        }
        if let Some(is_seen) = is_seen {
            weights = graph.select(is_seen, weights, 0.0)?;
        }
        if let Some(mask) = mask.filter(|_| self.zero_if_masked) {
            let has_key = has_unmasked_key(graph, mask, is_seen)?;
            weights = graph.select(has_key, weights, 0.0)?;
        }

        let mixed = graph.grouped_matmul(weights, value, false)?;
        let result = graph.transpose(mixed, &SWAP_HEADS_AND_POSITIONS)?;
        Ok(AttentionStages { products, capped, masked, is_seen, weights, result })
    }
}

impl StaticGraph {
    /// The matrix product `[batch, heads, m, k] x [batch, shared_heads, k, n]`, in which each matrix of `b` serves a
    /// group of neighbouring heads. With `transpose_b`, those are stored as `[n, k]`.
    pub fn grouped_matmul(&mut self, a: ValueId, b: ValueId, transpose_b: bool) -> Result<ValueId> {
        let [batch, heads, rows, depth] = self.dim_extents(a)?;
        let [_, shared_heads, _, _] = self.dim_extents(b)?;
        let matmul = MatMul { transpose_b, ..MatMul::default() };
        if heads == shared_heads {
            return self.layer(matmul, [a, b]);
        }
        ensure!(heads.is_multiple_of(shared_heads), "{heads} heads cannot share {shared_heads}");
        let stacked = self.reshape(a, &[batch, shared_heads, heads / shared_heads * rows, depth])?;
        let product = self.layer(matmul, [stacked, b])?;
        self.reshape(product, &[batch, heads, rows, self.shape(product).extent(3)])
    }
}

/// Integers for the items of the batch, as `i64` that broadcast to the scores.
fn per_item(graph: &mut StaticGraph, numbers: ValueId) -> Result<ValueId> {
    let numbers = graph.cast(numbers, DataType::I64)?;
    graph.along_axis(numbers, 0, SCORES_RANK)
}

/// The lengths [for each item](per_item). They are looked up among the valid ones, so that any other fails the run.
fn checked_lengths(graph: &mut StaticGraph, lengths: ValueId, keys: Extent) -> Result<ValueId> {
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
    window: KeyWindow,
    scores: ValueId,
    lengths: Option<ValueId>,
    starts: Option<ValueId>,
) -> Result<Option<ValueId>> {
    let [_, _, queries, keys] = graph.dim_extents(scores)?;
    let key_positions = graph.iota(keys, 0)?;
    let mut conditions = Vec::new();
    if let Some(lengths) = lengths {
        conditions.push(graph.compare(CompareOp::Less, key_positions, lengths)?);
    }
    if window != KeyWindow::ALL {
        let start = match (starts, lengths) {
            (Some(starts), _) => per_item(graph, starts)?,
            (None, Some(lengths)) => {
                let queries = graph.extent_list(DataType::I64, &[], &[queries])?;
                graph.sub(lengths, queries)?
            }
            (None, None) => graph.extent_list(DataType::I64, &[], &[keys - queries])?,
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
    let [batch, heads, queries, keys] = graph.dim_extents(scores)?;
    let sinks = graph.along_axis(sinks, 1, SCORES_RANK)?;
    let sinks = graph.broadcast(sinks, &[batch, heads, queries, Extent::ONE])?;
    let with_sinks = graph.concat(&[scores, sinks], KEY_AXIS)?;
    let weights = graph.layer(Softmax::along(KEY_AXIS), [with_sinks])?;
    graph.slice(weights, KEY_AXIS, Extent::ZERO..keys)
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
