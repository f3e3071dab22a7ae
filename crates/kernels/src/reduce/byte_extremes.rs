//! The least or the greatest of some bytes: the one that is greatest once the bits of `flip` are inverted in all.
//!
//! Reading a byte twice changes no extreme, so a last vector overlaps the one before, and is never partial.

use wide::u8x16;

use super::Terms;
use super::byte_lanes::{MAX_VECTOR_BYTES, MaxBytes, load_packed, store_packed};
use crate::vector::baseline::Baseline;
use crate::vector::{SimdToken, dispatch};
use crate::{Isa, WriteMode};

/// The bytes in the narrowest vector.
pub const VECTOR: usize = 16;

#[inline(always)]
fn load(from: &[u8], start: usize) -> u8x16 {
    bytemuck::pod_read_unaligned(&from[start..start + VECTOR])
}

/// The rows of [`Reduction::ExtremeByte`](super::Reduction::ExtremeByte).
pub fn rows(isa: Isa, flip: u8, from: &[u8], len: usize, to: &mut [u8]) {
    if len >= VECTOR {
        return dispatch!(isa, move _s => for (to, row) in to.iter_mut().zip(from.chunks_exact(len)) {
            *to = extreme(row, flip);
        });
    }
    // A vector reaches into the next rows, which are masked out.
    let in_row = u8x16::from(std::array::from_fn::<_, VECTOR, _>(|lane| if lane < len { 0xff } else { 0 }));
    for (row, to) in to.iter_mut().enumerate() {
        let from = &from[row * len..];
        let greatest = if from.len() >= VECTOR {
            ((load(from, 0) ^ u8x16::splat(flip)) & in_row).reduce_max()
        } else {
            greatest_flipped(&from[..len], flip)
        };
        *to = greatest ^ flip;
    }
}

/// A plain loop, which the compiler vectorises for the tier's width.
#[inline(always)]
fn greatest_flipped(bytes: &[u8], flip: u8) -> u8 {
    let mut greatest = 0;
    for x in bytes {
        greatest = (x ^ flip).max(greatest);
    }
    greatest
}

/// The extreme of a row of at least [`VECTOR`] bytes.
#[inline(always)]
pub fn extreme(row: &[u8], flip: u8) -> u8 {
    /// The compiler's loop takes up to four of the widest vectors in a turn, and is slow on what is left.
    const TURN: usize = 256;

    let (turns, rest) = row.split_at(row.len() - row.len() % TURN);
    let flips = u8x16::splat(flip);
    let mut greatest = load(row, row.len() - VECTOR) ^ flips;
    for bytes in rest.chunks_exact(VECTOR) {
        greatest = greatest.max(load(bytes, 0) ^ flips);
    }
    greatest.reduce_max().max(greatest_flipped(turns, flip)) ^ flip
}

/// Where `wanted` first or last occurs in a row of at least [`VECTOR`] bytes, which must hold it.
#[inline(always)]
pub fn position(row: &[u8], wanted: u8, last: bool) -> usize {
    /// The bytes that are compared before a branch on the outcome, which cannot be predicted.
    const BLOCK: usize = 64;

    let block_len = BLOCK.min(row.len());
    let blocks = row.len().div_ceil(BLOCK);
    for visited in 0..blocks {
        let start = (if last { blocks - 1 - visited } else { visited } * BLOCK).min(row.len() - block_len);
        let block = &row[start..][..block_len];
        let mut hits = 0;
        for vector in 0..BLOCK / VECTOR {
            let offset = (vector * VECTOR).min(block_len - VECTOR);
            hits |= u64::from(load(block, offset).simd_eq(u8x16::splat(wanted)).to_bitmask()) << offset;
        }
        if hits != 0 {
            return start + if last { hits.ilog2() } else { hits.trailing_zeros() } as usize;
        }
    }
    unreachable!("the row holds the byte")
}

/// The columns of [`Reduction::ExtremeByte`](super::Reduction::ExtremeByte).
pub fn columns(isa: Isa, flip: u8, from: &[u8], terms: Terms, mode: WriteMode, to: &mut [u8]) {
    let narrowest = Baseline::new(isa);
    match terms.width {
        MAX_VECTOR_BYTES.. => {
            dispatch!(isa, move s => in_groups::<_, MAX_VECTOR_BYTES>(s, flip, from, terms, mode, to))
        }
        32.. => in_groups::<_, 32>(narrowest, flip, from, terms, mode, to),
        VECTOR.. => in_groups::<_, VECTOR>(narrowest, flip, from, terms, mode, to),
        _ => narrow_columns(flip, from, terms, mode, to),
    }
}

/// Takes `N` columns at a time, which are one to four vectors.
#[inline(always)]
fn in_groups<S: SimdToken<I32: MaxBytes>, const N: usize>(
    s: S,
    flip: u8,
    from: &[u8],
    terms: Terms,
    mode: WriteMode,
    to: &mut [u8],
) {
    let Terms { width, count, term_stride, row_stride } = terms;
    let vector_bytes = 4 * S::LANES;
    let flips = s.splat_i32(i32::from_ne_bytes([flip; 4]));
    // The first term starts a result, unless the output does.
    let first_term = usize::from(mode == WriteMode::Overwrite);
    let (mut row_start, mut rest) = (0, to);
    while let Some(to) = rest.split_off_mut(..width) {
        let mut next_column = 0;
        while next_column < width {
            let column = next_column.min(width - N);
            let start = row_start + column;
            let to = &mut to[column..column + N];
            let first = if mode == WriteMode::Overwrite { &from[start..start + N] } else { &*to };
            let mut found = [flips; 4];
            let found = &mut found[..N / vector_bytes];
            for (index, found) in found.iter_mut().enumerate() {
                *found = load_packed(s, &first[index * vector_bytes..]) ^ flips;
            }
            for term in first_term..count {
                let start = start + term * term_stride;
                let bytes = &from[start..start + N];
                for (index, found) in found.iter_mut().enumerate() {
                    *found = found.max_bytes(load_packed(s, &bytes[index * vector_bytes..]) ^ flips);
                }
            }
            for (index, &found) in found.iter().enumerate() {
                store_packed::<S>(found ^ flips, &mut to[index * vector_bytes..]);
            }
            next_column += N;
        }
        row_start += row_stride;
    }
}

/// For rows of results that are narrower than a vector. Each is computed and stored as a whole one all the same,
/// and the next rows overwrite the surplus. The last rows have no room for that, and go a column at a time.
fn narrow_columns(flip: u8, from: &[u8], terms: Terms, mode: WriteMode, to: &mut [u8]) {
    let Terms { width, count, term_stride, row_stride } = terms;
    let flips = u8x16::splat(flip);
    let reach = (count - 1) * term_stride + VECTOR;
    let (mut read, mut written) = (0, 0);
    while mode == WriteMode::Overwrite && written + VECTOR <= to.len() && read + reach <= from.len() {
        let mut greatest = load(from, read) ^ flips;
        for term in 1..count {
            greatest = greatest.max(load(from, read + term * term_stride) ^ flips);
        }
        to[written..written + VECTOR].copy_from_slice(&(greatest ^ flips).to_array());
        read += row_stride;
        written += width;
    }
    for to in to[written..].chunks_exact_mut(width) {
        for (column, to) in to.iter_mut().enumerate() {
            let mut greatest = if mode == WriteMode::Overwrite { 0 } else { *to ^ flip };
            for term in 0..count {
                greatest = greatest.max(from[read + term * term_stride + column] ^ flip);
            }
            *to = greatest ^ flip;
        }
        read += row_stride;
    }
}
