//! The two products of attention for a few queries, on keys and values as they lie.
//!
//! With so few queries, reading the keys and values takes longer than the arithmetic, and packing them would not
//! pay. Both kernels go through them once, in blocks that stay in the first-level cache while every query uses them.
//! A result depends only on its own query, and not on which others share the call.

use crate::product::prefetch;
use crate::vector::{Floats, InOut, SimdToken, dispatch, math};
use crate::{Isa, MatMut};

/// The queries in a tile. With four keys or four vectors of values, that makes twelve sums, which leaves AVX2 just
/// enough registers for the operands.
const TILE_QUERIES: usize = 3;
/// The keys in a tile of [`scores`].
const TILE_KEYS: usize = 4;
/// The vectors of values in a tile of [`weighted_sums`].
const TILE_VECTORS: usize = 4;
/// The keys or values in a block: a whole number of vectors of scores, on every tier.
const BLOCK_ROWS: usize = 16;
/// How many rows ahead of their use keys and values are prefetched.
const PREFETCH_ROWS: usize = 2 * BLOCK_ROWS;

/// A matrix that is read where it lies, such as one head's keys.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    /// The memory, from the start of the first row.
    pub data: &'a [f32],
    /// The number of rows.
    pub count: usize,
    /// The elements in each.
    pub len: usize,
    /// The distance between them.
    pub stride: usize,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    fn row(&self, index: usize) -> &'a [f32] {
        &self.data[index * self.stride..][..self.len]
    }

    /// Fetches the row that will be needed a while after this one.
    #[inline(always)]
    fn prefetch_after(&self, index: usize) {
        if index + PREFETCH_ROWS < self.count {
            prefetch(bytemuck::cast_slice(self.row(index + PREFETCH_ROWS)));
        }
    }
}

/// Writes the dot product of each query with each key. `output` has a row for each query, and a column for each key.
pub fn scores(isa: Isa, queries: Rows<'_>, keys: Rows<'_>, mut output: MatMut<'_, f32>) {
    assert!(queries.len == keys.len && output.rows() == queries.count && output.columns() == keys.count);
    dispatch!(isa, move s => for first_key in (0..keys.count).step_by(BLOCK_ROWS) {
        for first_query in (0..queries.count).step_by(TILE_QUERIES) {
            let tile = Tile { first_query, first_key };
            match queries.count - first_query {
                1 => score_block::<_, 1>(s, queries, keys, tile, &mut output),
                2 => score_block::<_, 2>(s, queries, keys, tile, &mut output),
                _ => score_block::<_, TILE_QUERIES>(s, queries, keys, tile, &mut output),
            }
        }
    });
}

/// Where a few queries meet a block of keys or values.
#[derive(Clone, Copy)]
struct Tile {
    first_query: usize,
    first_key: usize,
}

/// The lanes run along each dot product. So a vector of scores takes as many vectors of partial sums as it has
/// lanes, which are added up together at the end.
#[inline(always)]
fn score_block<S: SimdToken, const QUERIES: usize>(
    s: S,
    queries: Rows<'_>,
    keys: Rows<'_>,
    Tile { first_query, first_key }: Tile,
    output: &mut MatMut<'_, f32>,
) {
    let mut query_rows = [&queries.data[..0]; QUERIES];
    for (index, row) in query_rows.iter_mut().enumerate() {
        *row = &queries.row(first_query + index)[..keys.len];
    }
    let mut partial_sums = [[s.splat(0.0); BLOCK_ROWS]; QUERIES];
    for offset in (0..BLOCK_ROWS).step_by(TILE_KEYS) {
        let mut key_rows = [&keys.data[..0]; TILE_KEYS];
        for (index, row) in key_rows.iter_mut().enumerate() {
            let key = first_key + offset + index;
            // Beyond the last key, that one is done again and dropped.
            *row = keys.row(key.min(keys.count - 1));
            if first_query == 0 {
                keys.prefetch_after(key);
            }
        }
        let sums = lane_sums(s, query_rows, key_rows, keys.len);
        for (partial_sums, sums) in partial_sums.iter_mut().zip(sums) {
            partial_sums[offset..offset + TILE_KEYS].copy_from_slice(&sums);
        }
    }
    for (index, partial_sums) in partial_sums.iter().enumerate() {
        let row = &mut output.row(first_query + index)[first_key..];
        for offset in (0..BLOCK_ROWS).step_by(S::LANES) {
            if offset < row.len() {
                s.sum_each(&partial_sums[offset..offset + S::LANES]).store_up_to(&mut row[offset..]);
            }
        }
    }
}

/// For each query and key, of `depth` elements, a vector whose lanes add up to their dot product.
#[inline(always)]
fn lane_sums<S: SimdToken, const QUERIES: usize>(
    s: S,
    queries: [&[f32]; QUERIES],
    keys: [&[f32]; TILE_KEYS],
    depth: usize,
) -> [[S::F32; TILE_KEYS]; QUERIES] {
    let mut sums = [[s.splat(0.0); TILE_KEYS]; QUERIES];
    let mut at = 0;
    while at + S::LANES <= depth {
        for (k, key) in keys.iter().enumerate() {
            let key = s.load(&key[at..at + S::LANES]);
            for (sums, query) in sums.iter_mut().zip(queries) {
                sums[k] = key.mul_add(s.load(&query[at..at + S::LANES]), sums[k]);
            }
        }
        at += S::LANES;
    }
    if at < depth {
        for (k, key) in keys.iter().enumerate() {
            let key = s.load_partial(&key[at..]);
            for (sums, query) in sums.iter_mut().zip(queries) {
                sums[k] = key.mul_add(s.load_partial(&query[at..]), sums[k]);
            }
        }
    }
    sums
}

/// Writes, for each row of `weights`, the sum of the values with those weights. Terms are added in order.
pub fn weighted_sums(isa: Isa, weights: Rows<'_>, values: Rows<'_>, mut output: MatMut<'_, f32>) {
    assert!(weights.len == values.count && output.rows() == weights.count && output.columns() == values.len);
    output.for_each_run(|sums| sums.fill(0.0));
    dispatch!(isa, move s => for first_key in (0..values.count).step_by(BLOCK_ROWS) {
        for first_query in (0..weights.count).step_by(TILE_QUERIES) {
            let tile = Tile { first_query, first_key };
            match weights.count - first_query {
                1 => add_block::<_, 1>(s, weights, values, tile, &mut output),
                2 => add_block::<_, 2>(s, weights, values, tile, &mut output),
                _ => add_block::<_, TILE_QUERIES>(s, weights, values, tile, &mut output),
            }
        }
    });
}

/// Adds a block of values to the sums of some queries: in whole tiles, and then a vector at a time.
#[inline(always)]
fn add_block<S: SimdToken, const QUERIES: usize>(
    s: S,
    weights: Rows<'_>,
    values: Rows<'_>,
    tile: Tile,
    output: &mut MatMut<'_, f32>,
) {
    let tile_len = TILE_VECTORS * S::LANES;
    let mut column = 0;
    while column + tile_len <= values.len {
        add_columns::<S, QUERIES, TILE_VECTORS>(s, weights, values, tile, column, tile_len, output);
        column += tile_len;
    }
    while column < values.len {
        add_columns::<S, QUERIES, 1>(
            s,
            weights,
            values,
            tile,
            column,
            S::LANES.min(values.len - column),
            output,
        );
        column += S::LANES;
    }
}

/// [`add_block`] for the `len` columns from `column` on, which take `VECTORS` vectors.
#[inline(always)]
fn add_columns<S: SimdToken, const QUERIES: usize, const VECTORS: usize>(
    s: S,
    weights: Rows<'_>,
    values: Rows<'_>,
    Tile { first_query, first_key }: Tile,
    column: usize,
    len: usize,
    output: &mut MatMut<'_, f32>,
) {
    let count = BLOCK_ROWS.min(values.count - first_key);
    let mut sums = [[s.splat(0.0); VECTORS]; QUERIES];
    let mut weight_rows = [&weights.data[..0]; QUERIES];
    for (index, sums) in sums.iter_mut().enumerate() {
        weight_rows[index] = &weights.row(first_query + index)[first_key..][..count];
        let earlier = &output.row(first_query + index)[column..][..len];
        for (v, sum) in sums.iter_mut().enumerate() {
            *sum = s.load_up_to(&earlier[v * S::LANES..]);
        }
    }
    for key in 0..count {
        if first_query == 0 && column == 0 {
            values.prefetch_after(first_key + key);
        }
        let row = &values.data[(first_key + key) * values.stride + column..][..len];
        for v in 0..VECTORS {
            let value = s.load_up_to(&row[v * S::LANES..]);
            for (sums, weights) in sums.iter_mut().zip(weight_rows) {
                sums[v] = value.mul_add(s.splat(weights[key]), sums[v]);
            }
        }
    }
    for (index, sums) in sums.iter().enumerate() {
        let target = &mut output.row(first_query + index)[column..][..len];
        for (v, sum) in sums.iter().enumerate() {
            sum.store_up_to(&mut target[v * S::LANES..]);
        }
    }
}

/// Replaces each score `x` by `cap * tanh(scale * x / cap)`.
pub fn softcap(isa: Isa, scores: &mut [f32], scale: f32, cap: f32) {
    dispatch!(isa, move s => InOut::in_place(scores).map(s, 0.0, #[inline(always)] |x| {
        math::tanh(s, x * s.splat(scale) / s.splat(cap)) * s.splat(cap)
    }));
}
