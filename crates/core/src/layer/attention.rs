//! Attention: two matrix products with a softmax between, over the keys that each query sees.

use std::ops::Range;

use super::operands::{self, Operands};
use crate::error::ensure_operands;
use crate::{DataType, Error, ErrorKind, Result, Shape, TensorInfo, ensure, invalid};

/// Multi-head (scaled dot-product) attention on floats: `softmax(scale * query x key' + mask) x value` for each head.
///
/// The query is `[batch, queries, heads, depth]` and the result `[batch, queries, heads, width]`: the layout that the
/// projections around it use. The key is `[batch, keys, key_heads, depth]` and the value
/// `[batch, keys, key_heads, width]`, unless they are [heads first](Self::heads_first). With fewer key heads than
/// heads, each serves a *group* of neighbouring heads. Optional inputs follow these three:
///
/// | Input | Type and shape | Effect |
/// |---|---|---|
/// | `mask` | Floats that broadcast to `[batch, heads, queries, keys]` | Added to the scaled products. The sum is rounded to `f32`, unless the type is `f64` |
/// | `hidden` | Booleans that broadcast likewise | Where true, the score is the mask alone, even if the product is NaN or infinite |
/// | `nan_weight` | One float | Replaces each weight that the softmax leaves NaN, as it does for a query whose scores are all -∞ |
/// | `lengths` | `i32` or `i64`: one, or one for each item of the batch | Only so many keys and values count, and the rest may hold anything. The last axis of `mask` and `hidden` may then be shorter than the keys. A length that is negative, or beyond either, is an error at run time |
/// | `starts` | Like `lengths` | The position of the first query among the keys. By default the queries are the last positions of the length |
/// | `sinks` | One float for each head | A score that takes part in the softmax, but has no value |
///
/// A query *sees* the keys within the length and within the [window](Self::window) around its position. One that sees
/// none gives zeros. A NaN or an infinity among the values within the length may reach queries that do not see it.
///
/// So a KV cache can be passed whole, at its capacity:
///
/// ```text
///            0 1 2 3 4 5 6 7      capacity 8, length 6, 2 queries, KeyWindow::sliding(3)
/// query 0    . . x x x .          position 4
/// query 1    . . . x x x          position 5
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// The factor on the products, usually `1 / sqrt(depth)`.
    pub scale: f32,
    /// Bounds each scaled product `x`, before the mask is added, as `softcap * tanh(x / softcap)`. It is positive.
    pub softcap: Option<f32>,
    /// Whether the key and the value are `[batch, key_heads, keys, _]`, as KV caches are.
    pub heads_first: bool,
    /// How far from its own position a query sees.
    pub window: KeyWindow,
    /// Whether a query's weights are zeros, and not NaN, if its mask is -∞ for every key that it sees.
    pub zero_if_masked: bool,
}

/// How many keys a query of an [`Attention`] sees on each side of its own position. `None` is without bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyWindow {
    /// The keys before the query's own.
    pub before: Option<usize>,
    /// The keys after it.
    pub after: Option<usize>,
}

impl KeyWindow {
    /// Every key.
    pub const ALL: Self = Self { before: None, after: None };
    /// No key after the query's own.
    pub const CAUSAL: Self = Self { before: None, after: Some(0) };

    /// The latest `size` keys up to the query's own, which it always includes.
    pub fn sliding(size: usize) -> Self {
        Self { before: Some(size.saturating_sub(1)), ..Self::CAUSAL }
    }

    /// The keys, of `length`, that the query at `position` sees. Neither end falls as the position rises.
    pub fn keys_seen(self, position: i64, length: usize) -> Range<usize> {
        let position = i128::from(position);
        let clamp = |key: i128| key.clamp(0, length as i128) as usize;
        let start = self.before.map_or(0, |before| clamp(position - before as i128));
        start..self.after.map_or(length, |after| clamp(position + after as i128 + 1))
    }
}

/// The sizes of an [`Attention`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttentionDims {
    /// The independent sequences.
    pub batch: usize,
    /// The queries of each.
    pub queries: usize,
    /// The keys that each has room for.
    pub keys: usize,
    /// The most keys that can count: all of them, unless `mask` or `hidden` is shorter.
    pub max_length: usize,
    /// The heads of the queries.
    pub heads: usize,
    /// The heads of the keys and the values.
    pub key_heads: usize,
    /// The features of a head of queries or keys.
    pub depth: usize,
    /// The features of a head of values.
    pub width: usize,
}

impl AttentionDims {
    /// How many heads share each key head.
    pub fn group(&self) -> usize {
        self.heads / self.key_heads.max(1)
    }

    /// Checks an element of the `lengths` input.
    pub fn length(&self, given: i64) -> Result<usize> {
        let most = self.max_length;
        usize::try_from(given).ok().filter(|&length| length <= most).ok_or_else(|| {
            Error::new(ErrorKind::Input, format!("a sequence of {given} keys does not fit in {most}"))
        })
    }
}

impl Attention {
    /// The position of `mask` among the inputs.
    pub const MASK: usize = 3;
    /// The position of `hidden` among the inputs.
    pub const HIDDEN: usize = 4;
    /// The position of `nan_weight` among the inputs.
    pub const NAN_WEIGHT: usize = 5;
    /// The position of `lengths` among the inputs.
    pub const LENGTHS: usize = 6;
    /// The position of `starts` among the inputs.
    pub const STARTS: usize = 7;
    /// The position of `sinks` among the inputs.
    pub const SINKS: usize = 8;

    /// Plain attention, in which every query sees every key.
    pub const fn new(scale: f32) -> Self {
        Self { scale, softcap: None, heads_first: false, window: KeyWindow::ALL, zero_if_masked: false }
    }

    /// The axis of the key and of the value that has one position for each key.
    pub fn key_axis(&self) -> usize {
        if self.heads_first { 2 } else { 1 }
    }

    /// The axis of the key and of the value that has one position for each key head.
    pub fn key_head_axis(&self) -> usize {
        if self.heads_first { 1 } else { 2 }
    }

    /// The sizes of a validated layer, given the shape of each input that is present.
    pub fn dims<'a>(&self, shape_of: impl Fn(usize) -> Option<&'a Shape>) -> AttentionDims {
        let size = |input: usize, axis: usize| shape_of(input).map_or(0, |shape| shape[axis]);
        let keys = size(1, self.key_axis());
        let mask_lengths = [Self::MASK, Self::HIDDEN].into_iter().filter_map(|input| shape_of(input)?.last());
        AttentionDims {
            batch: size(0, 0),
            queries: size(0, 1),
            keys,
            max_length: mask_lengths.copied().filter(|&length| length != 1).fold(keys, usize::min),
            heads: size(0, 2),
            key_heads: size(1, self.key_head_axis()),
            depth: size(0, 3),
            width: size(2, 3),
        }
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let ([query, key, value], [mask, hidden, nan_weight, lengths, starts, sinks]) = inputs.split()?;
        ensure_operands!(query.dtype().is_float(), "needs floats, not {query}");
        for other in [key, value].into_iter().chain(mask).chain(nan_weight).chain(sinks) {
            operands::identical(query, other)?;
        }
        if let Some(hidden) = hidden {
            ensure_operands!(
                hidden.dtype() == DataType::Bool,
                "hidden scores are marked by booleans, not {hidden}"
            );
        }
        if let Some(weight) = nan_weight {
            ensure!(weight.is_single(), "a single value replaces NaN weights, not {weight}");
        }
        if let Some(softcap) = self.softcap {
            ensure!(
                softcap > 0.0 && softcap.is_finite(),
                "the softcap {softcap} must be positive and finite"
            );
        }

        let misfit = || invalid!("query {query}, key {key} and value {value} do not fit together");
        if query.rank() != 4 || value.rank() != 4 {
            return Err(misfit());
        }
        let [batch, queries, heads, depth] = [0, 1, 2, 3].map(|axis| query.shape().extent(axis));
        let keys = value.shape().extent(self.key_axis());
        let key_heads = value.shape().extent(self.key_head_axis());
        if value.shape().extent(0) != batch || *key.shape() != value.shape().with(3, depth)? {
            return Err(misfit());
        }
        ensure!(
            heads.is_identical(key_heads) || heads.is_multiple_of(key_heads),
            "{heads} heads cannot share {key_heads}"
        );

        for numbers in lengths.into_iter().chain(starts) {
            operands::indices(numbers)?;
            let count = numbers.volume();
            ensure!(count == batch || count == 1, "{numbers} must hold one number, or {batch}");
        }
        if let Some(sinks) = sinks {
            ensure!(sinks.volume() == heads, "{sinks} must hold a sink for each of {heads} heads");
        }
        for mask in mask.into_iter().chain(hidden) {
            let covered = match mask.shape().extents().next_back() {
                Some(covered) if lengths.is_some() && covered <= keys => covered,
                _ => keys,
            };
            let scores = Shape::collect([batch, heads, queries, covered])?;
            ensure!(mask.shape().broadcasts_to(&scores), "mask {mask} does not broadcast to {scores}");
        }
        query.with_shape(&query.shape().with(3, value.shape().extent(3))?)
    }
}
