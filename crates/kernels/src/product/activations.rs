//! Bringing 8-bit activations into the form that a multiplying instruction takes.
//!
//! `sdot` takes signed bytes and `vpdpbusd` unsigned ones, whatever the model stores. So each function first XORs
//! every byte with `sign_flip`: `0x80` turns `i8` into `u8` by adding 128, or back by subtracting it, and 0 keeps
//! the type. The caller moves the zero point by the same amount.

#![allow(unsafe_code, reason = "rows of bytes are not aligned for the words that vectors are loaded as")]

use super::Word;
use super::bytes::ByteOps;
use crate::Isa;
use crate::vector::{Floats, Ints, SimdToken, dispatch};

/// Fills `target` from `source`, with the bits of `sign_flip` flipped.
pub fn flip(isa: Isa, source: &[u8], sign_flip: u8, target: &mut [u8]) {
    dispatch!(isa, s => flip_with(s, &source[..target.len()], sign_flip, target));
}

/// Extends flipped bytes with zeros, to 16 bits.
pub fn widen(isa: Isa, source: &[u8], sign_flip: u8, target: &mut [u8]) {
    dispatch!(isa, _s => for (to, from) in target.as_chunks_mut().0.iter_mut().zip(source) {
        *to = u16::from(from ^ sign_flip).to_ne_bytes();
    });
}

/// Makes word `i` of the flipped bytes at position `i` of four lines, for the depthwise kernels.
pub fn interleave_quads(isa: Isa, lines: [&[u8]; 4], sign_flip: u8, target: &mut [Word]) {
    dispatch!(isa, s => interleave_quads_with(s, lines, sign_flip, target));
}

/// Makes word `i` of the flipped bytes at position `i` of two lines, each extended with zeros to 16 bits.
pub fn interleave_pairs(isa: Isa, upper: &[u8], lower: &[u8], sign_flip: u8, target: &mut [Word]) {
    dispatch!(isa, _s => for ((to, a), b) in target.iter_mut().zip(upper).zip(lower) {
        *to = bytemuck::cast([u16::from(a ^ sign_flip), u16::from(b ^ sign_flip)]);
    });
}

/// The bytes in a vector.
const fn vector_bytes<S: SimdToken>() -> usize {
    size_of::<Word>() * S::LANES
}

/// The starts of vectors that cover `len` bytes, if there is room for one. The last overlaps the one before.
#[inline(always)]
fn vector_starts<S: SimdToken>(len: usize) -> Option<impl Iterator<Item = usize>> {
    let last = len.checked_sub(vector_bytes::<S>())?;
    Some((0..len.div_ceil(vector_bytes::<S>())).map(move |index| last.min(index * vector_bytes::<S>())))
}

#[inline(always)]
pub(super) fn load_flipped<S: SimdToken>(s: S, bytes: &[u8], at: usize, sign_flip: u8) -> S::I32 {
    // SAFETY: slicing checks the length.
    let words = unsafe { s.read(bytes[at..at + vector_bytes::<S>()].as_ptr().cast()) };
    words.to_bits() ^ s.splat_i32(i32::from_ne_bytes([sign_flip; 4]))
}

#[inline(always)]
fn flip_with<S: SimdToken>(s: S, source: &[u8], sign_flip: u8, target: &mut [u8]) {
    let Some(starts) = vector_starts::<S>(target.len()) else {
        target.iter_mut().zip(source).for_each(|(to, from)| *to = from ^ sign_flip);
        return;
    };
    for at in starts {
        let flipped = load_flipped(s, source, at, sign_flip);
        // SAFETY: slicing checks the length.
        unsafe { flipped.as_f32().write(target[at..at + vector_bytes::<S>()].as_mut_ptr().cast()) };
    }
}

#[inline(always)]
fn interleave_quads_with<S: ByteOps>(s: S, lines: [&[u8]; 4], sign_flip: u8, target: &mut [Word]) {
    let len = target.len();
    let [a, b, c, d] = [&lines[0][..len], &lines[1][..len], &lines[2][..len], &lines[3][..len]];
    let Some(starts) = vector_starts::<S>(len) else {
        for (at, word) in target.iter_mut().enumerate() {
            *word = Word::from_ne_bytes([a[at], b[at], c[at], d[at]]) ^ Word::from_ne_bytes([sign_flip; 4]);
        }
        return;
    };
    for at in starts {
        let lines = [
            load_flipped(s, a, at, sign_flip),
            load_flipped(s, b, at, sign_flip),
            load_flipped(s, c, at, sign_flip),
            load_flipped(s, d, at, sign_flip),
        ];
        let vectors = target[at..at + vector_bytes::<S>()].chunks_exact_mut(S::LANES);
        for (words, to) in s.interleave(lines).into_iter().zip(vectors) {
            words.as_f32().store(bytemuck::cast_slice_mut(to));
        }
    }
}
