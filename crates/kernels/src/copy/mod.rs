//! Copies of many runs of bytes, which stay fast when the runs are short.
//!
//! A call to `memcpy` costs more than a short run does. So each function picks a *piece* once, the greatest power
//! of two up to 64 bytes that fits a run, and moves whole pieces with single loads and stores:
//!
//! ```text
//!   a run of 13 bytes     x x x x x x x x x x x x x
//!   two pieces of 8       └─────────────┘
//!                                   └─────────────┘     The last overlaps the one before.
//! ```
//!
//! Rows of a few bytes each go faster still, several at a time, in the private module `shuffle`.

#![allow(unsafe_code, reason = "checking the bounds of each short run would cost more than copying it")]

mod shuffle;

use crate::vector::dispatch;
use crate::{Isa, MatMut};

/// Evenly spaced offsets in a slice, at which the runs start.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a> {
    /// The slice.
    pub bytes: &'a [u8],
    /// The offset of the first run.
    pub start: usize,
    /// The distance from each run to the next, which may be zero or negative.
    pub stride: isize,
}

impl<'a> Strided<'a> {
    /// Runs that all start at the first byte.
    pub fn same(bytes: &'a [u8]) -> Self {
        Self { bytes, start: 0, stride: 0 }
    }

    /// The runs after the first `count`.
    #[inline(always)]
    fn skip(self, count: usize) -> Self {
        Self { start: self.start.wrapping_add_signed(count as isize * self.stride), ..self }
    }

    #[inline(always)]
    fn at(&self, index: usize) -> &'a [u8] {
        &self.bytes[self.skip(index).start..]
    }

    /// Whether this many runs, at least one, lie within the slice. They do if the first and the last do.
    #[inline(always)]
    fn holds(&self, runs: usize, width: usize) -> bool {
        let distance = isize::try_from(runs - 1).ok().and_then(|steps| steps.checked_mul(self.stride));
        let last = distance.and_then(|distance| self.start.checked_add_signed(distance));
        let end = last.and_then(|last| last.max(self.start).checked_add(width));
        end.is_some_and(|end| end <= self.bytes.len())
    }
}

/// From this many bytes on, `memcpy` repays its call.
const MEMCPY_BYTES: usize = 1024;

/// `with_piece!(width, PIECE => body)` runs the body with the piece for runs of `width` bytes, as a constant.
macro_rules! with_piece {
    ($width:expr, $piece:ident => $body:expr) => {
        with_piece!(@first_that_fits $width, $piece, $body; 64, 32, 16, 8, 4, 2, 1)
    };
    (@first_that_fits $width:expr, $piece:ident, $body:expr; $($bytes:literal),*) => {
        match $width {
            $(width if width >= $bytes => {
                const $piece: usize = $bytes;
                $body
            })*
            _ => {}
        }
    };
}

/// Copies a run in pieces of `N` bytes, of which the last overlaps the one before.
#[inline(always)]
fn copy<const N: usize>(from: &[u8], to: &mut [u8]) {
    let from = &from[..to.len()];
    if N == 64 && to.len() >= MEMCPY_BYTES {
        return to.copy_from_slice(from);
    }
    let last = to.len().checked_sub(N).expect("a piece fits its run");
    let mut at = 0;
    while at < last {
        // SAFETY: a piece that starts before the last lies within both slices.
        unsafe { std::ptr::copy_nonoverlapping(from.as_ptr().add(at), to.as_mut_ptr().add(at), N) };
        // A piece under 64 bytes is over half of its run, so the last piece covers the rest.
        if N < 64 {
            break;
        }
        // This keeps the compiler from turning the loop into the call that it is here to avoid.
        std::hint::black_box(());
        at += N;
    }
    to[last..].copy_from_slice(&from[last..]);
}

/// Fills `to` from the start of `from`.
#[inline]
pub fn run(isa: Isa, from: &[u8], to: &mut [u8]) {
    dispatch!(isa, move _s => with_piece!(to.len(), PIECE => copy::<PIECE>(from, to)));
}

/// Fills each row of `to` with the bytes that start at its offset in `from`.
pub fn rows(isa: Isa, from: Strided<'_>, mut to: MatMut<'_, u8>) {
    #[inline(always)]
    fn in_pieces<const N: usize>(from: Strided<'_>, mut to: MatMut<'_, u8>) {
        let first = from.bytes.as_ptr().wrapping_add(from.start);
        for row in 0..to.rows() {
            // SAFETY: `rows` has checked that all runs lie within the slice.
            let run =
                unsafe { std::slice::from_raw_parts(first.offset(row as isize * from.stride), to.columns()) };
            copy::<N>(run, to.row(row));
        }
    }

    if to.rows() == 0 || to.columns() == 0 {
        return;
    }
    assert!(from.holds(to.rows(), to.columns()), "the runs do not fit");
    if to.columns() == 4
        && from.stride == -4
        && let Some(to) = to.reborrow().into_dense()
    {
        return reverse_words(&from.bytes[from.start + 4 - to.len()..from.start + 4], to);
    }
    let done = shuffle::leading_rows(isa, from, &[0], to.columns(), to.reborrow());
    let (from, to) = (from.skip(done), to.block(done..to.rows(), 0..to.columns()));
    dispatch!(isa, move _s => with_piece!(to.columns(), PIECE => in_pieces::<PIECE>(from, to)));
}

/// Copies elements of four bytes in the opposite order. It needs no table, and so suits the short borders that
/// reflect an image.
fn reverse_words(from: &[u8], to: &mut [u8]) {
    let (from_rest, from_vectors) = from.as_rchunks::<16>();
    let (to_vectors, to_rest) = to.as_chunks_mut::<16>();
    for (to, &from) in to_vectors.iter_mut().zip(from_vectors.iter().rev()) {
        let [a, b, c, d]: [u32; 4] = bytemuck::cast(from);
        *to = bytemuck::cast([d, c, b, a]);
    }
    for (to, from) in to_rest.as_chunks_mut::<4>().0.iter_mut().zip(from_rest.as_chunks().0.iter().rev()) {
        *to = *from;
    }
}

/// Fills each row of `to` with a run of `width` bytes for each of `offsets`, which count from the row's own offset
/// in `from`.
pub fn pattern(isa: Isa, from: Strided<'_>, offsets: &[usize], width: usize, mut to: MatMut<'_, u8>) {
    #[inline(always)]
    fn in_pieces<const N: usize>(from: Strided<'_>, offsets: &[usize], width: usize, mut to: MatMut<'_, u8>) {
        for row in 0..to.rows() {
            let (source, target) = (from.at(row).as_ptr(), to.row(row).as_mut_ptr());
            for (index, &offset) in offsets.iter().enumerate() {
                // SAFETY: `pattern` has checked that all runs lie within the slice, and that they fill a row.
                unsafe {
                    let run = std::slice::from_raw_parts(source.add(offset), width);
                    copy::<N>(run, std::slice::from_raw_parts_mut(target.add(index * width), width));
                }
            }
        }
    }

    assert!(offsets.len().checked_mul(width) == Some(to.columns()), "the runs do not fill a row");
    if to.rows() == 0 || to.columns() == 0 {
        return;
    }
    let greatest =
        dispatch!(isa, move _s => offsets.iter().fold(0, |greatest, &offset| offset.max(greatest)));
    assert!(from.holds(to.rows(), greatest.saturating_add(width)), "the runs do not fit");
    if offsets.windows(2).all(|pair| pair[1] == pair[0] + width) {
        return rows(isa, Strided { start: from.start + offsets[0], ..from }, to);
    }
    let done = shuffle::leading_rows(isa, from, offsets, width, to.reborrow());
    let (from, to) = (from.skip(done), to.block(done..to.rows(), 0..to.columns()));
    // A width that the compiler knows makes each run one load and one store.
    dispatch!(isa, move _s => with_piece!(width, PIECE => if PIECE <= 16 && width == PIECE {
        in_pieces::<PIECE>(from, offsets, PIECE, to)
    } else {
        in_pieces::<PIECE>(from, offsets, width, to)
    }));
}

/// Fills run `i` of `to`, which has `width` bytes, from the offset `indices[i] * index_bytes` of `from`.
pub fn gather(isa: Isa, from: &[u8], indices: &[usize], index_bytes: usize, width: usize, to: &mut [u8]) {
    dispatch!(isa, move _s => with_piece!(width, PIECE => {
        for (to, index) in to.chunks_exact_mut(width).zip(indices) {
            copy::<PIECE>(&from[index * index_bytes..], to);
        }
    }));
}

/// Fills each row of `to` with repeats of the element at its offset in `from`. `size` is 1, 2, 4 or 8 bytes.
pub fn repeat(isa: Isa, size: usize, from: Strided<'_>, mut to: MatMut<'_, u8>) {
    /// Rows of up to this many words of four bytes are filled by two stores of a length that the compiler knows.
    const MAX_SHORT_ROW: usize = 32;

    let (rows, words) = (to.rows(), to.columns() / 4);
    if (size, from.stride) == (4, 4) && rows > 1 && (1..=MAX_SHORT_ROW).contains(&words) {
        // A column of floats, such as a factor for each short row.
        let column = &from.at(0).as_chunks::<4>().0[..rows];
        return dispatch!(isa, move _s => with_piece!(to.columns(), PIECE => {
            for (row, &word) in column.iter().enumerate() {
                let words = [u32::from_ne_bytes(word); PIECE.div_ceil(4)];
                let (piece, to) = (&bytemuck::bytes_of(&words)[..PIECE], to.row(row));
                let last = to.len() - PIECE;
                to[..PIECE].copy_from_slice(piece);
                to[last..].copy_from_slice(piece);
            }
        }));
    }
    dispatch!(isa, move _s => with_piece!(to.columns(), PIECE => {
        let mut pattern = 0;
        for row in 0..to.rows() {
            if row == 0 || from.stride != 0 {
                pattern = repeated(&from.at(row)[..size]);
            }
            let words = [pattern; PIECE.div_ceil(8)];
            let piece = &bytemuck::bytes_of(&words)[..PIECE];
            let to = to.row(row);
            let last = to.len() - PIECE;
            to.chunks_exact_mut(PIECE).for_each(|to| to.copy_from_slice(piece));
            to[last..].copy_from_slice(piece);
        }
    }));
}

/// Eight bytes, filled with copies of an element.
#[inline(always)]
fn repeated(element: &[u8]) -> u64 {
    match *element {
        [a, b, c, d] => u64::from(u32::from_ne_bytes([a, b, c, d])) * 0x1_0000_0001,
        [a] => u64::from(a) * 0x0101_0101_0101_0101,
        [a, b] => u64::from(u16::from_ne_bytes([a, b])) * 0x1_0001_0001_0001,
        _ => bytemuck::pod_read_unaligned(element),
    }
}
