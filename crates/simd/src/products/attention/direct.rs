//! Attention for one query or a few, which takes as long as reading the keys and values does.
//!
//! The queries of all the heads in a group become the rows of one matrix, so each key and value is read once.

use inferrite_kernels::MatMut;
use inferrite_kernels::attention::{Rows, scores, weighted_sums};

use super::Group;
use super::operands::{Layout, Operands, Query};
use super::weights::normalize;
use crate::products::scratch::{take, total_bytes};

/// The bytes of a group's queries, of their scores and of their results.
fn buffer_bytes(layout: &Layout) -> [usize; 3] {
    let dims = &layout.dims;
    let rows = dims.group() * dims.queries;
    [dims.depth, layout.row_len(dims.max_length), dims.width].map(|len| rows * len * size_of::<f32>())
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
    let (isa, depth, width) = (layout.format.isa(), layout.dims.depth, layout.dims.width);
    let item = group.sequence.item;
    let keys = group.sequence.keys_seen_by_any(group.queries.clone());
    if keys.is_empty() {
        return output.for_each_run(|results| results.fill(0.0));
    }
    let [queries, weights, results] = buffer_bytes(layout).map(|bytes| take::<f32>(&mut scratch, bytes));
    let query_count = group.queries.len();
    let rows = group.heads.len() * query_count;
    let row_len = layout.row_len(keys.len());

    for (head, rows) in group.heads.clone().zip(queries.chunks_exact_mut(query_count * depth)) {
        let source = operands.rows(layout.queries, item, head, group.queries.clone());
        for (row, source) in rows.chunks_exact_mut(depth).zip(source.data.chunks(source.stride)) {
            row.copy_from_slice(&source[..depth]);
        }
    }
    scores(
        isa,
        Rows { data: queries, count: rows, len: depth, stride: depth },
        operands.rows(layout.keys, item, group.key_head, keys.clone()),
        MatMut::new(weights, rows, row_len).block(0..rows, 0..keys.len()),
    );
    for (head, weights) in group.heads.clone().zip(weights.chunks_exact_mut(query_count * row_len)) {
        let first = Query { item, head, index: group.queries.start };
        normalize(operands, &group.sequence, first, keys.clone(), weights);
    }
    weighted_sums(
        isa,
        Rows { data: weights, count: rows, len: keys.len(), stride: row_len },
        operands.rows(layout.values, item, group.key_head, keys),
        MatMut::new(results, rows, width),
    );
    for (row, result) in results.chunks_exact(width).take(rows).enumerate() {
        output.row(row % query_count)[row / query_count * width..][..width].copy_from_slice(result);
    }
}
