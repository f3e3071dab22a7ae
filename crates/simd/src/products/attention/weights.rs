//! Turning the products of queries and keys into weights.

use std::ops::Range;

use inferrite_core::layer::KeyWindow;
use inferrite_kernels::{attention, softmax};

use super::operands::{Operands, Query, Sequence};

/// Replaces the products of consecutive queries of one head, from `first` on, by their weights.
///
/// Each row of `scores` is [for](super::operands::Layout::row_len) `keys`, which must not be empty and must include all
/// that its query sees. The others get a weight of zero, whatever their place holds.
pub(super) fn normalize(
    operands: &Operands<'_>,
    sequence: &Sequence,
    first: Query,
    keys: Range<usize>,
    scores: &mut [f32],
) {
    let layout = operands.layout;
    if layout.attention.window == KeyWindow::ALL && layout.sinks_input.is_none() {
        return normalize_rows(operands, first, keys, scores);
    }
    for (index, row) in (first.index..).zip(scores.chunks_exact_mut(layout.row_len(keys.len()))) {
        let seen = sequence.keys_seen(index);
        if seen.is_empty() {
            row.fill(0.0);
            continue;
        }
        let (before, rest) = row.split_at_mut(seen.start - keys.start);
        before.fill(0.0);
        normalize_rows(
            operands,
            Query { index, ..first },
            seen.clone(),
            &mut rest[..layout.row_len(seen.len())],
        );
        rest[seen.len()..].fill(0.0);
    }
}

/// [`normalize`] for queries that all see exactly these keys.
fn normalize_rows(operands: &Operands<'_>, first: Query, keys: Range<usize>, scores: &mut [f32]) {
    let layout = operands.layout;
    let isa = layout.format.isa();
    let row_len = layout.row_len(keys.len());
    let queries = || (first.index..).map(|index| Query { index, ..first });
    // A uniform mask has only one term, which stands for all.
    let mask_terms = |query| {
        let Some(mask) = &layout.mask else { return &[0.0][..] };
        &operands.mask_from::<f32>(mask, query, keys.start)[..if mask.is_uniform { 1 } else { keys.len() }]
    };

    let mut scale = layout.attention.scale;
    if let Some(cap) = layout.attention.softcap {
        attention::softcap(isa, scores, scale, cap);
        scale = 1.0;
    }
    if let Some(hidden) = &layout.hidden {
        for (query, row) in queries().zip(scores.chunks_exact_mut(row_len)) {
            let flags = operands.mask_from::<u8>(hidden, query, keys.start);
            if !hidden.is_uniform {
                softmax::clear_flagged(isa, &mut row[..keys.len()], flags);
            } else if flags[0] != 0 {
                row.fill(0.0);
            }
        }
    }

    match (&layout.mask, layout.sinks_input) {
        (None, None) => softmax::rows_in_place(isa, scores, row_len, scale, None),
        (Some(mask), None) if !mask.is_uniform => {
            let rows = softmax::Mask {
                values: operands.mask_from(mask, first, keys.start),
                stride: mask.query_stride,
            };
            softmax::rows_in_place(isa, scores, row_len, scale, Some(rows));
        }
        (_, sinks) => {
            for (query, row) in queries().zip(scores.chunks_exact_mut(row_len)) {
                match mask_terms(query) {
                    &[term] => row.iter_mut().for_each(|score| *score = *score * scale + term),
                    terms => {
                        row.iter_mut().zip(terms).for_each(|(score, term)| *score = *score * scale + term)
                    }
                }
                if let Some(sinks) = sinks {
                    row[keys.len()] = operands.floats(sinks)[query.head];
                }
            }
            softmax::rows_in_place(isa, scores, row_len, 1.0, None);
        }
    }

    // A row's weights are divided by one sum, so all of them are NaN or none is.
    for (query, row) in queries().zip(scores.chunks_exact_mut(row_len)).filter(|(_, row)| row[0].is_nan()) {
        if layout.attention.zero_if_masked && mask_terms(query).iter().all(|&term| term == f32::NEG_INFINITY)
        {
            row.fill(0.0);
        } else if let Some(input) = layout.nan_weight_input {
            row.fill(operands.floats(input)[0]);
        }
    }
}
