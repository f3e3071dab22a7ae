//! Attention for many queries, on the GEMM.
//!
//! ```text
//! pack the group's keys and values into panels
//! for each head of the group, and each block of 24 queries
//!     scores  = queries x keysᵀ           in scratch, only for the panels of keys that the block sees
//!     weights = softmax(scale x scores + mask)
//!     output  = weights x values
//! ```

use std::ops::Range;

use bytemuck::cast_slice;
use inferrite_core::layer::KeyWindow;
use inferrite_kernels::MatMut;
use inferrite_kernels::product::{
    FloatEpilogue, Lhs, Panels, ProductFormat, multiply_floats, pack_columns, pack_rows, prefetch,
};

use super::Group;
use super::operands::{Layout, Operands, Query};
use super::weights::normalize;
use crate::products::scratch::{take, total_bytes};
use crate::ranges::{cut_at_multiples, cut_into};

/// The queries whose scores are held at once: a whole number of tiles of 4, 6 or 8 rows.
pub(super) const QUERIES: usize = 24;

const F32_BYTES: usize = size_of::<f32>();

/// The bytes of the packed keys, the packed values and a block's scores.
fn buffer_bytes(Layout { format, dims, .. }: &Layout) -> [usize; 3] {
    [
        format.packed_bytes(dims.max_length, dims.depth),
        format.packed_bytes(dims.width, dims.max_length),
        // There is room for a sink in each row.
        QUERIES * (dims.max_length + 1) * F32_BYTES,
    ]
}

pub(super) fn scratch_bytes(layout: &Layout) -> usize {
    total_bytes(buffer_bytes(layout))
}

/// Fills `output`, which has a row for each of the group's queries, with its heads side by side.
pub(super) fn run(
    operands: &Operands<'_>,
    group: &Group,
    mut output: MatMut<'_, f32>,
    mut scratch: &mut [u8],
) {
    let layout = operands.layout;
    let width = layout.dims.width;
    let Group { sequence, queries, .. } = group;
    // With a window, a query's block decides which values it meets with a weight of zero. Those blocks have fixed
    // places, so that not even a NaN depends on how the queries are divided among threads.
    let origin = if layout.attention.window == KeyWindow::ALL { queries.start } else { 0 };
    let keys_for = |queries: &Range<usize>| {
        let start = queries.start - (queries.start - origin) % QUERIES;
        let end = origin + (queries.end - origin).next_multiple_of(QUERIES);
        sequence.keys_seen_by_any(start..end.min(layout.dims.queries))
    };

    let [key_bytes, value_bytes, score_bytes] = buffer_bytes(layout);
    let packed = Packed::new(
        operands,
        group,
        keys_for(queries),
        take(&mut scratch, key_bytes),
        take(&mut scratch, value_bytes),
    );
    let scores = take::<f32>(&mut scratch, score_bytes);

    for (position, head) in group.heads.clone().enumerate() {
        for block in cut_at_multiples(queries.start - origin..queries.end - origin, QUERIES) {
            let block = origin + block.start..origin + block.end;
            let rows = block.start - queries.start..block.end - queries.start;
            let mut output = output.block(rows, position * width..(position + 1) * width);
            let seen = keys_for(&block);
            if seen.is_empty() {
                output.for_each_run(|results| results.fill(0.0));
                continue;
            }
            prefetch_head(operands, group, head + 1, block.clone());

            let keys = packed.whole_panels(&seen);
            let row_len = layout.row_len(keys.len());
            let scores = &mut scores[..block.len() * row_len];
            let rows = operands.rows(layout.queries, sequence.item, head, block.clone());
            let lhs = Lhs::matrix(cast_slice(rows.data), rows.stride * F32_BYTES, rows.len);
            packed.multiply_keys(&lhs, keys.clone(), MatMut::new(scores, block.len(), row_len));
            normalize(
                operands,
                sequence,
                Query { item: sequence.item, head, index: block.start },
                keys.clone(),
                scores,
            );
            let weights =
                Lhs::matrix(cast_slice(&scores[seen.start - keys.start..]), row_len * F32_BYTES, seen.len());
            packed.multiply_values(&weights, seen.start, output);
        }
    }
}

/// Fetches some of a head's queries and, if it starts a group, a like share of its keys and values. Unless they are
/// heads first, they lie too far apart for the CPU to foresee.
fn prefetch_head(operands: &Operands<'_>, group: &Group, head: usize, queries: Range<usize>) {
    let Layout { dims, attention, .. } = operands.layout;
    let fetch = |tensor, head, tokens| {
        let rows = operands.rows(tensor, group.sequence.item, head, tokens);
        for row in 0..rows.count {
            prefetch(cast_slice(&rows.data[row * rows.stride..][..rows.len]));
        }
    };
    if head == dims.heads {
        return;
    }
    fetch(operands.layout.queries, head, queries.clone());
    if head == group.heads.end && !attention.heads_first {
        let key_for = |query: usize| query * group.sequence.length / dims.queries;
        for tensor in [operands.layout.keys, operands.layout.values] {
            fetch(tensor, head / dims.group(), key_for(queries.start)..key_for(queries.end));
        }
    }
}

/// Some keys, packed with a column for each, and their values, packed with a row for each. A panel starts after all
/// the columns before it.
struct Packed<'a> {
    format: ProductFormat,
    tokens: Range<usize>,
    keys_per_panel: usize,
    keys: &'a [u8],
    values: &'a [u8],
}

impl<'a> Packed<'a> {
    fn new(
        operands: &Operands<'_>,
        group: &Group,
        tokens: Range<usize>,
        keys: &'a mut [u8],
        values: &'a mut [u8],
    ) -> Self {
        let layout = operands.layout;
        let format = layout.format;
        let keys_per_panel = format.panel_width(tokens.len());
        if !tokens.is_empty() {
            let source = operands.rows(layout.keys, group.sequence.item, group.key_head, tokens.clone());
            for columns in cut_into(source.count, keys_per_panel) {
                let first = cast_slice(&source.data[columns.start * source.stride..]);
                let panel = &mut keys[columns.start * source.len * F32_BYTES..];
                pack_columns(format, first, source.stride * F32_BYTES, columns.len(), source.len, panel);
            }
            let source = operands.rows(layout.values, group.sequence.item, group.key_head, tokens.clone());
            for columns in cut_into(source.len, format.panel_width(source.len)) {
                let panel = &mut values[columns.start * source.count * F32_BYTES..];
                pack_rows(
                    format,
                    &source.data[columns.start..],
                    source.stride,
                    columns.len(),
                    source.count,
                    panel,
                );
            }
        }
        Self { format, tokens, keys_per_panel, keys, values }
    }

    /// The keys of all the panels that hold any of `keys`.
    fn whole_panels(&self, keys: &Range<usize>) -> Range<usize> {
        let first = self.tokens.start;
        let end = first + (keys.end - first).next_multiple_of(self.keys_per_panel);
        keys.start - (keys.start - first) % self.keys_per_panel..end.min(self.tokens.end)
    }

    /// Writes the products of queries and [whole panels](Self::whole_panels) of keys to the start of each row.
    fn multiply_keys(&self, queries: &Lhs<'_>, keys: Range<usize>, mut scores: MatMut<'_, f32>) {
        let skipped = keys.start - self.tokens.start;
        for columns in cut_into(keys.len(), self.keys_per_panel) {
            let panel =
                Panels::single(&self.keys[(skipped + columns.start) * queries.span_steps * F32_BYTES..]);
            let target = scores.block(0..scores.rows(), columns);
            multiply_floats(self.format, queries, panel, &FloatEpilogue::default(), target);
        }
    }

    /// Writes the product of weights and the values from that of `first_key` on.
    fn multiply_values(&self, weights: &Lhs<'_>, first_key: usize, mut output: MatMut<'_, f32>) {
        for columns in cut_into(output.columns(), self.format.panel_width(output.columns())) {
            let skipped = self.format.packed_bytes(columns.len(), first_key - self.tokens.start);
            let panel =
                Panels::single(&self.values[columns.start * self.tokens.len() * F32_BYTES + skipped..]);
            let target = output.block(0..output.rows(), columns);
            multiply_floats(self.format, weights, panel, &FloatEpilogue::default(), target);
        }
    }
}
