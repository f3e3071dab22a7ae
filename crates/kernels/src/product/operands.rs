//! Bringing 8-bit activations into the form that a multiplying instruction takes.
//!
//! Each function first flips the bits of `mask` in every byte: `0x80` turns signed into unsigned, and back.

use crate::Isa;
use crate::vector::dispatch;

/// Copies bytes.
pub fn flip(isa: Isa, source: &[u8], mask: u8, target: &mut [u8]) {
    dispatch!(isa, _s => in_chunks([source], target.as_chunks_mut().0, #[inline(always)] |[a]| [a ^ mask]));
}

/// Extends bytes with zeros, to 16 bits.
pub fn widen(isa: Isa, source: &[u8], mask: u8, target: &mut [u8]) {
    dispatch!(isa, _s => in_chunks([source], target.as_chunks_mut().0, #[inline(always)] |[a]| {
        u16::from(a ^ mask).to_ne_bytes()
    }));
}

/// Makes a word of the bytes at each position of four rows.
pub fn interleave_quads(isa: Isa, rows: [&[u8]; 4], mask: u8, target: &mut [u8]) {
    dispatch!(isa, _s => in_chunks(rows, target.as_chunks_mut().0, #[inline(always)] |[a, b, c, d]| {
        [a ^ mask, b ^ mask, c ^ mask, d ^ mask]
    }));
}

/// Makes a word of the bytes at each position of two rows, extended with zeros.
pub fn interleave_pairs(isa: Isa, rows: [&[u8]; 2], mask: u8, target: &mut [u8]) {
    dispatch!(isa, _s => in_chunks(rows, target.as_chunks_mut().0, #[inline(always)] |[a, b]| {
        bytemuck::cast::<_, [u8; 4]>([u16::from(a ^ mask), u16::from(b ^ mask)])
    }));
}

/// Maps in chunks of a fixed length, which the compiler turns into whole vectors. The last chunk overlaps the
/// one before, so only short rows take a scalar loop.
#[inline(always)]
fn in_chunks<const ROWS: usize, const BYTES: usize>(
    rows: [&[u8]; ROWS],
    target: &mut [[u8; BYTES]],
    map: impl Fn([u8; ROWS]) -> [u8; BYTES],
) {
    #[inline(always)]
    fn run<const CHUNK: usize, const ROWS: usize, const BYTES: usize>(
        rows: [&[u8]; ROWS],
        target: &mut [[u8; BYTES]],
        map: impl Fn([u8; ROWS]) -> [u8; BYTES],
    ) {
        for chunk in 0..target.len().div_ceil(CHUNK) {
            let start = (chunk * CHUNK).min(target.len() - CHUNK);
            let mut sources = [[0; CHUNK]; ROWS];
            for (source, row) in sources.iter_mut().zip(rows) {
                source.copy_from_slice(&row[start..start + CHUNK]);
            }
            for (index, unit) in target[start..start + CHUNK].iter_mut().enumerate() {
                *unit = map(std::array::from_fn(|row| sources[row][index]));
            }
        }
    }

    match target.len() {
        64.. => run::<64, ROWS, BYTES>(rows, target, map),
        _ => run::<1, ROWS, BYTES>(rows, target, map),
    }
}
