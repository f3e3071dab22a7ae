//! Copies of many runs of bytes, which stay fast when the runs are short.

use crate::vector::dispatch;
use crate::{Isa, MatMut};

/// Evenly spaced places in a slice.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a> {
    /// The slice.
    pub bytes: &'a [u8],
    /// The first place.
    pub start: usize,
    /// The distance to each next one.
    pub stride: isize,
}

impl<'a> Strided<'a> {
    /// The start of `bytes`, again and again.
    pub fn same(bytes: &'a [u8]) -> Self {
        Self { bytes, start: 0, stride: 0 }
    }

    #[inline(always)]
    fn at(&self, index: usize) -> &'a [u8] {
        &self.bytes[self.start.wrapping_add_signed(index as isize * self.stride)..]
    }
}

/// From this many bytes on, `memcpy` repays its call.
const LONG: usize = 1024;

/// Runs the body with the greatest power of two, up to 64, that `width` holds.
macro_rules! by_width {
    ($width:expr, $piece:ident => $body:expr) => {
        by_width!(@match $width, $piece, $body; 1..2 => 1, 2..4 => 2, 4..8 => 4, 8..16 => 8, 16..32 => 16, 32..64 => 32, 64.. => 64)
    };
    (@match $width:expr, $piece:ident, $body:expr; $($range:pat => $bytes:literal),*) => {
        match $width {
            0 => {}
            $($range => {
                const $piece: usize = $bytes;
                $body
            })*
        }
    };
}

/// Copies a run in pieces of `N` bytes, of which the last overlaps the one before.
#[inline(always)]
fn copy<const N: usize>(from: &[u8], to: &mut [u8]) {
    let from = &from[..to.len()];
    if N == 64 && to.len() >= LONG {
        return to.copy_from_slice(from);
    }
    let (last, mut at) = (to.len() - N, 0);
    while at < last {
        to[at..][..N].copy_from_slice(&from[at..][..N]);
        if N < 64 {
            break;
        }
        // This keeps the compiler from turning the loop into the call that it is here to avoid.
        std::hint::black_box(());
        at += N;
    }
    to[last..].copy_from_slice(&from[last..]);
}

/// Fills each row of `to` with the bytes that start at its place in `from`.
pub fn rows(isa: Isa, from: Strided<'_>, mut to: MatMut<'_, u8>) {
    dispatch!(isa, move _s => by_width!(to.columns(), PIECE => for row in 0..to.rows() {
        copy::<PIECE>(from.at(row), to.row(row));
    }));
}

/// Fills each run of `width` bytes of `to` with those that start at its index, times `unit`, in `from`.
pub fn picks(isa: Isa, from: &[u8], indices: &[usize], unit: usize, width: usize, to: &mut [u8]) {
    dispatch!(isa, move _s => by_width!(width, PIECE => for (to, index) in to.chunks_exact_mut(width).zip(indices) {
        copy::<PIECE>(&from[index * unit..], to);
    }));
}

/// Fills each row of `to` with repeats of the element, of 1, 2, 4 or 8 bytes, at its place in `from`.
pub fn repeat(isa: Isa, size: usize, from: Strided<'_>, mut to: MatMut<'_, u8>) {
    dispatch!(isa, move _s => by_width!(to.columns(), PIECE => {
        let mut pattern = 0;
        for row in 0..to.rows() {
            if row == 0 || from.stride != 0 {
                pattern = repeated(&from.at(row)[..size]);
            }
            let (words, to) = ([pattern; PIECE.div_ceil(8)], to.row(row));
            let (piece, last) = (&bytemuck::bytes_of(&words)[..PIECE], to.len() - PIECE);
            to.chunks_exact_mut(PIECE).for_each(|to| to.copy_from_slice(piece));
            to[last..].copy_from_slice(piece);
        }
    }));
}

#[inline(always)]
fn repeated(element: &[u8]) -> u64 {
    match *element {
        [a, b, c, d] => u64::from(u32::from_ne_bytes([a, b, c, d])) * 0x1_0000_0001,
        [a] => u64::from(a) * 0x0101_0101_0101_0101,
        [a, b] => u64::from(u16::from_ne_bytes([a, b])) * 0x1_0001_0001_0001,
        _ => bytemuck::pod_read_unaligned(element),
    }
}
