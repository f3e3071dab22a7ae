//! Packing weights into panels, in the order in which a tile reads them.
//!
//! A panel goes step by step, with every column's part of a step side by side. For `sdot`, a step is four bytes and
//! a vector has four lanes. With `c2[0..4]` for the first four weights of column 2, a panel of seven columns is:
//!
//! ```text
//!          <──────────── vector 0 ────────────>   <──────────── vector 1 ────────────>
//! step 0   c0[0..4] c1[0..4] c2[0..4] c3[0..4]    c4[0..4] c5[0..4] c6[0..4] zeros
//! step 1   c0[4..8] c1[4..8] c2[4..8] c3[4..8]    c4[4..8] c5[4..8] c6[4..8] zeros
//! ...
//! ```
//!
//! So the innermost loop reads the panel once from start to end, and each lane that it loads belongs to the column
//! whose sum is in that lane. Columns are padded with zeros to whole vectors. Other instructions differ only in the
//! size of a step (2, 4 or 8 bytes) and the number of lanes, except that of Armv8.0 for bytes: see
//! `instruction/neon/byte_pairs.rs`.

use bytemuck::{cast_slice, cast_slice_mut};

use super::activations::load_flipped;
use super::bytes::ByteOps;
use super::words::MAX_LANES;
use super::{DeferredWeights, ProductFormat, Word};
use crate::vector::{Floats, Ints, SimdToken, dispatch};

/// The right-hand side of one GEMM call: packed panels that lie side by side.
#[derive(Clone, Copy, Debug)]
pub struct Panels<'a> {
    /// What [`pack_columns`] or [`pack_rows`] wrote for each. More may follow, and is prefetched.
    pub packed: &'a [u8],
    /// The columns in each panel but the last, which may have fewer: see [`ProductFormat::panel_width`].
    pub width: usize,
    /// The distance between panels, in bytes.
    pub pitch: usize,
    /// The weights that were taken out of each, if the format [saturates](ProductFormat::saturates).
    pub deferred: &'a [Vec<DeferredWeights>],
}

impl<'a> Panels<'a> {
    /// One panel, which holds all its weights.
    pub fn single(packed: &'a [u8]) -> Self {
        Self { packed, width: usize::MAX, pitch: 0, deferred: &[] }
    }

    /// The panels after the first `count`.
    #[inline]
    pub fn skip(self, count: usize) -> Self {
        let deferred = self.deferred.get(count..).unwrap_or_default();
        Self { packed: &self.packed[count * self.pitch..], deferred, ..self }
    }
}

/// Packs `columns` columns that lie `pitch` bytes apart in `source`, each with its `steps` steps in order.
///
/// `panel` needs [`ProductFormat::packed_bytes`]. It must be multiplied with exactly that many steps, since an
/// instruction may keep more after the last.
pub fn pack_columns(
    format: ProductFormat,
    source: &[u8],
    pitch: usize,
    columns: usize,
    steps: usize,
    panel: &mut [u8],
) {
    let width = columns.next_multiple_of(format.lanes());
    let step_bytes = format.step_bytes();
    let (panel, _after_steps) = panel.split_at_mut(width * steps * step_bytes);
    match step_bytes {
        4 => {
            let source = cast_slice(source);
            let panel = cast_slice_mut(panel);
            dispatch!(format.isa(), s => transpose_words(s, source, pitch / 4, columns, (steps, 1), panel));
        }
        2 => transpose_steps::<2>(source, pitch, columns, width, panel),
        _ => transpose_steps::<8>(source, pitch, columns, width, panel),
    }
    #[cfg(target_arch = "aarch64")]
    if format.facts().panels_end_with_offsets {
        super::instruction::neon::arrange_pairs(panel, cast_slice_mut(&mut _after_steps[..width * 4]));
    }
}

/// Packs `columns` output channels of an `f32` filter that is stored `[output][channel][tap]`. The panel's steps go
/// `[tap][channel]`, as patches do.
pub fn pack_channels_first(
    format: ProductFormat,
    source: &[f32],
    columns: usize,
    channels: usize,
    taps: usize,
    panel: &mut [u8],
) {
    let (source, panel) = (cast_slice(source), cast_slice_mut(panel));
    dispatch!(format.isa(), s => transpose_words(s, source, channels * taps, columns, (channels, taps), panel));
}

/// Packs `columns` columns of a matrix of bytes whose `rows` rows lie `pitch` apart in `source`, and XORs each with
/// `sign_flip`. The format must be one whose panels are nothing but steps of four bytes.
///
/// The columns that pad the last vector get the bytes that follow in `source`, and so their sums mean nothing.
pub fn pack_byte_rows(
    format: ProductFormat,
    source: &[u8],
    pitch: usize,
    columns: usize,
    rows: usize,
    sign_flip: u8,
    panel: &mut [u8],
) {
    let width = columns.next_multiple_of(format.lanes());
    let panel = &mut cast_slice_mut(panel)[..width * format.steps(rows)];
    dispatch!(format.isa(), move s => interleave_rows(s, source, (pitch, rows), width, sign_flip, panel));
}

#[inline(always)]
fn interleave_rows<S: ByteOps>(
    s: S,
    source: &[u8],
    (pitch, rows): (usize, usize),
    width: usize,
    sign_flip: u8,
    panel: &mut [f32],
) {
    let vector_bytes = size_of::<Word>() * S::LANES;
    for (step, words) in panel.chunks_exact_mut(width).enumerate() {
        for (index, words) in words.chunks_mut(vector_bytes).enumerate() {
            let mut lines = [s.splat_i32(0); 4];
            for (row, line) in (4 * step..).zip(&mut lines) {
                let start = row * pitch + index * vector_bytes;
                if row >= rows {
                    continue;
                }
                *line = if start + vector_bytes <= source.len() {
                    load_flipped(s, source, start, sign_flip)
                } else {
                    let mut last = [0; size_of::<Word>() * MAX_LANES];
                    last[..source.len() - start].copy_from_slice(&source[start..]);
                    load_flipped(s, &last, 0, sign_flip)
                };
            }
            for (v, vector) in s.interleave(lines).into_iter().enumerate() {
                if let Some(to) = words.get_mut(v * S::LANES..(v + 1) * S::LANES) {
                    vector.as_f32().store(to);
                }
            }
        }
    }
}

/// Packs `columns` columns of an `f32` matrix whose `rows` rows lie `pitch` elements apart in `source`. A step is
/// one row here, so nothing needs transposing.
pub fn pack_rows(
    format: ProductFormat,
    source: &[f32],
    pitch: usize,
    columns: usize,
    rows: usize,
    panel: &mut [u8],
) {
    let width = columns.next_multiple_of(format.isa().lanes());
    let panel: &mut [f32] = cast_slice_mut(&mut panel[..width * rows * size_of::<f32>()]);
    dispatch!(format.isa(), s => copy_rows(s, source, pitch, columns, panel));
}

#[inline(always)]
fn copy_rows<S: SimdToken>(s: S, source: &[f32], pitch: usize, columns: usize, panel: &mut [f32]) {
    for (step, packed) in panel.chunks_exact_mut(columns.next_multiple_of(S::LANES)).enumerate() {
        let row = &source[step * pitch..][..columns];
        for (v, vector) in packed.chunks_exact_mut(S::LANES).enumerate() {
            s.load_partial(&row[v * S::LANES..]).store(vector);
        }
    }
}

/// Packs steps of one word, transposing a square of `LANES` columns by `LANES` steps at a time in registers.
///
/// A column is stored `[channel][tap]`, and packed `[tap][channel]`. With one tap, it keeps its order.
#[inline(always)]
fn transpose_words<S: SimdToken>(
    s: S,
    source: &[Word],
    pitch: usize,
    columns: usize,
    (channels, taps): (usize, usize),
    panel: &mut [Word],
) {
    let (width, steps) = (columns.next_multiple_of(S::LANES), channels * taps);
    for first_column in (0..width).step_by(S::LANES) {
        let (mut channel, mut tap) = (0, 0);
        for first_step in (0..steps).step_by(S::LANES) {
            let mut square = [s.splat(0.0); MAX_LANES];
            let square = &mut square[..S::LANES];
            for (column, vector) in (first_column..columns).zip(square.iter_mut()) {
                *vector =
                    s.load_partial(cast_slice(&source[column * pitch + first_step..column * pitch + steps]));
            }
            s.transpose(square);
            for (_, vector) in (first_step..steps).zip(square.iter()) {
                vector.store(cast_slice_mut(&mut panel[(tap * channels + channel) * width + first_column..]));
                (channel, tap) = if tap + 1 == taps { (channel + 1, 0) } else { (channel, tap + 1) };
            }
        }
    }
}

/// Packs steps of any size, one at a time. `width` is `columns` with its padding.
fn transpose_steps<const STEP_BYTES: usize>(
    source: &[u8],
    pitch: usize,
    columns: usize,
    width: usize,
    panel: &mut [u8],
) {
    for (step, packed) in panel.as_chunks_mut::<STEP_BYTES>().0.chunks_exact_mut(width).enumerate() {
        for (column, target) in packed[..columns].iter_mut().enumerate() {
            target.copy_from_slice(&source[column * pitch + step * STEP_BYTES..][..STEP_BYTES]);
        }
        packed[columns..].fill([0; STEP_BYTES]);
    }
}
