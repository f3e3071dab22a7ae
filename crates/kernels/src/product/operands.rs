//! Bringing 8-bit activations into the form that a multiplying instruction takes.
//!
//! Each function first flips the bits of `mask` in every byte: `0x80` turns signed into unsigned, and back.

#![allow(unsafe_code, reason = "rows of bytes are not aligned for the words that vectors are loaded as")]

use super::bytes::Bytes;
use crate::Isa;
use crate::vector::{Floats, Ints, Simd, dispatch};

/// Copies bytes.
pub fn flip(isa: Isa, source: &[u8], mask: u8, target: &mut [u8]) {
    dispatch!(isa, s => flip_with(s, &source[..target.len()], mask, target));
}

/// Extends bytes with zeros, to 16 bits.
pub fn widen(isa: Isa, source: &[u8], mask: u8, target: &mut [u8]) {
    dispatch!(isa, _s => for (to, from) in target.as_chunks_mut().0.iter_mut().zip(source) {
        *to = u16::from(from ^ mask).to_ne_bytes();
    });
}

/// Makes a word of the bytes at each position of four rows.
pub fn interleave_quads(isa: Isa, rows: [&[u8]; 4], mask: u8, target: &mut [f32]) {
    dispatch!(isa, s => interleave_quads_with(s, rows, mask, target));
}

/// Makes a word of the bytes at each position of two rows, extended with zeros.
pub fn interleave_pairs(isa: Isa, [upper, lower]: [&[u8]; 2], mask: u8, target: &mut [f32]) {
    dispatch!(isa, _s => for ((to, a), b) in target.iter_mut().zip(upper).zip(lower) {
        *to = bytemuck::cast([u16::from(a ^ mask), u16::from(b ^ mask)]);
    });
}

/// The starts of vectors of bytes that cover `len`, if there is room for one. The last overlaps the one before.
#[inline(always)]
fn vectors<S: Simd>(len: usize) -> Option<impl Iterator<Item = usize>> {
    let last = len.checked_sub(4 * S::LANES)?;
    Some((0..len.div_ceil(4 * S::LANES)).map(move |index| last.min(index * 4 * S::LANES)))
}

#[inline(always)]
fn load_flipped<S: Simd>(s: S, bytes: &[u8], at: usize, mask: u8) -> S::I32 {
    // SAFETY: slicing checks the length.
    let words = unsafe { s.read(bytes[at..at + 4 * S::LANES].as_ptr().cast()) };
    words.to_bits() ^ s.splat_i32(i32::from_ne_bytes([mask; 4]))
}

#[inline(always)]
fn flip_with<S: Simd>(s: S, source: &[u8], mask: u8, target: &mut [u8]) {
    let Some(starts) = vectors::<S>(target.len()) else {
        return target.iter_mut().zip(source).for_each(|(to, from)| *to = from ^ mask);
    };
    for at in starts {
        // SAFETY: slicing checks the length.
        unsafe {
            load_flipped(s, source, at, mask)
                .as_f32()
                .write(target[at..at + 4 * S::LANES].as_mut_ptr().cast())
        };
    }
}

#[inline(always)]
fn interleave_quads_with<S: Bytes>(s: S, rows: [&[u8]; 4], mask: u8, target: &mut [f32]) {
    let len = target.len();
    let [a, b, c, d] = [&rows[0][..len], &rows[1][..len], &rows[2][..len], &rows[3][..len]];
    let Some(starts) = vectors::<S>(len) else {
        for (at, word) in target.iter_mut().enumerate() {
            *word = f32::from_ne_bytes([a[at] ^ mask, b[at] ^ mask, c[at] ^ mask, d[at] ^ mask]);
        }
        return;
    };
    for at in starts {
        let rows = [
            load_flipped(s, a, at, mask),
            load_flipped(s, b, at, mask),
            load_flipped(s, c, at, mask),
            load_flipped(s, d, at, mask),
        ];
        for (words, to) in
            s.interleave(rows).into_iter().zip(target[at..at + 4 * S::LANES].chunks_exact_mut(S::LANES))
        {
            words.as_f32().store(to);
        }
    }
}
