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

/// Writes a run in pieces of `N` bytes, of which the last overlaps the one before. `piece` gets their places.
#[inline(always)]
fn write<'a, const N: usize>(to: &mut [u8], piece: impl Fn(usize) -> &'a [u8]) {
    let (last, mut at) = (to.len() - N, 0);
    while at < last {
        to[at..][..N].copy_from_slice(&piece(at)[..N]);
        if N < 64 {
            break;
        }
        // This keeps the compiler from turning the loop into the call that it is here to avoid.
        std::hint::black_box(());
        at += N;
    }
    to[last..].copy_from_slice(&piece(last)[..N]);
}

#[inline(always)]
fn copy<const N: usize>(from: &[u8], to: &mut [u8]) {
    let from = &from[..to.len()];
    if N == 64 && to.len() >= LONG {
        return to.copy_from_slice(from);
    }
    write::<N>(
        to,
        #[inline(always)]
        move |at| &from[at..],
    );
}

/// Fills each row of `to` with the bytes that start at its place in `from`.
pub fn rows(isa: Isa, from: Strided<'_>, mut to: MatMut<'_, u8>) {
    dispatch!(isa, move _s => by_width!(to.columns(), PIECE => for row in 0..to.rows() {
        copy::<PIECE>(from.at(row), to.row(row));
    }));
}

/// Whether [`stream`] is faster than writing in place. Arm cores notice such writes by themselves.
pub const STREAMS: bool = cfg!(target_arch = "x86_64");

/// Fills `to` from dense rows without bringing it into the cache, which saves reading it first.
pub fn stream(mut from: &[u8], mut to: MatMut<'_, u8>) {
    assert!(from.len() == to.rows() * to.columns(), "the input and the output differ in size");
    to.for_each_run(|to| {
        let run;
        (run, from) = from.split_at(to.len());
        let head = to.as_ptr().align_offset(64).min(to.len());
        let (edge, rest) = to.split_at_mut(head);
        let (lines, tail) = rest.as_chunks_mut::<64>();
        edge.copy_from_slice(&run[..head]);
        tail.copy_from_slice(&run[run.len() - tail.len()..]);
        for (to, from) in
            lines.as_flattened_mut().as_chunks_mut::<16>().0.iter_mut().zip(run[head..].as_chunks().0)
        {
            #[cfg(target_arch = "x86_64")]
            #[allow(unsafe_code)]
            // SAFETY: SSE2 is part of the target, `to` is aligned, and nothing reaches it before the fence.
            unsafe {
                std::arch::x86_64::_mm_stream_si128(
                    to.as_mut_ptr().cast(),
                    bytemuck::cast::<[u8; 16], _>(*from),
                );
            }
            #[cfg(not(target_arch = "x86_64"))]
            {
                *to = *from;
            }
        }
    });
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: SSE is part of the target.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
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
            let piece = [pattern; PIECE.div_ceil(8)];
            write::<PIECE>(to.row(row), #[inline(always)] |_| bytemuck::bytes_of(&piece));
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
