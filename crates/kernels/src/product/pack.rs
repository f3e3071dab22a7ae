//! Laying out one panel of a right-hand matrix: step by step, with every column's part of a step together.
//! Columns are padded with zeros to whole vectors.

use super::Format;
use crate::vector::{Floats, Simd, dispatch};

/// Packs `columns` columns that lie `pitch` bytes apart in `source`, each with its `steps` steps in order.
pub fn pack_columns(
    format: Format,
    source: &[u8],
    pitch: usize,
    columns: usize,
    steps: usize,
    panel: &mut [u8],
) {
    let (width, step) = (columns.next_multiple_of(format.isa().lanes()), format.step());
    let panel = &mut panel[..width * steps * step];
    match step {
        4 => {
            let (source, panel) = (bytemuck::cast_slice(source), bytemuck::cast_slice_mut(panel));
            dispatch!(format.isa(), s => transpose_words(s, source, pitch / 4, columns, steps, panel));
        }
        2 => transpose_units::<2>(source, pitch, columns, width, panel),
        _ => transpose_units::<8>(source, pitch, columns, width, panel),
    }
}

/// Packs `columns` columns of an `f32` matrix whose `rows` rows lie `pitch` elements apart in `source`.
pub fn pack_rows(
    format: Format,
    source: &[f32],
    pitch: usize,
    columns: usize,
    rows: usize,
    panel: &mut [u8],
) {
    let width = columns.next_multiple_of(format.isa().lanes());
    let panel: &mut [f32] = bytemuck::cast_slice_mut(&mut panel[..width * rows * 4]);
    dispatch!(format.isa(), s => copy_rows(s, source, pitch, columns, panel));
}

#[inline(always)]
fn copy_rows<S: Simd>(s: S, source: &[f32], pitch: usize, columns: usize, panel: &mut [f32]) {
    for (k, packed) in panel.chunks_exact_mut(columns.next_multiple_of(S::LANES)).enumerate() {
        let row = &source[k * pitch..][..columns];
        for (v, vector) in packed.chunks_exact_mut(S::LANES).enumerate() {
            s.load_partial(&row[v * S::LANES..]).store(vector);
        }
    }
}

#[inline(always)]
fn transpose_words<S: Simd>(
    s: S,
    source: &[f32],
    pitch: usize,
    columns: usize,
    steps: usize,
    panel: &mut [f32],
) {
    let width = columns.next_multiple_of(S::LANES);
    for first in (0..width).step_by(S::LANES) {
        for k in (0..steps).step_by(S::LANES) {
            let mut square = [s.splat(0.0); 16];
            let square = &mut square[..S::LANES];
            for (column, vector) in (first..columns).zip(square.iter_mut()) {
                *vector = s.load_partial(&source[column * pitch + k..column * pitch + steps]);
            }
            s.transpose(square);
            for (k, vector) in (k..steps).zip(square.iter()) {
                vector.store(&mut panel[k * width + first..]);
            }
        }
    }
}

fn transpose_units<const STEP: usize>(
    source: &[u8],
    pitch: usize,
    columns: usize,
    width: usize,
    panel: &mut [u8],
) {
    for (k, packed) in panel.as_chunks_mut::<STEP>().0.chunks_exact_mut(width).enumerate() {
        for (column, unit) in packed[..columns].iter_mut().enumerate() {
            unit.copy_from_slice(&source[column * pitch + k * STEP..][..STEP]);
        }
        packed[columns..].fill([0; STEP]);
    }
}
