//! Reductions of integers, in loops that the compiler vectorises.

use super::{Combine, Terms};
use crate::Isa;
use crate::quantize::ByteQuantization;
use crate::vector::dispatch;

/// Runs the body with the neutral result, and the function that adds an element to a result.
macro_rules! with_step {
    ($combine:expr, $neutral:ident, $step:ident => $body:expr) => {
        with_step!(@match $combine, $neutral, $step, $body;
            Sum 0, i64::wrapping_add;
            SumSquares 0, |sum: i64, x: i64| sum.wrapping_add(x.wrapping_mul(x));
            Product 1, i64::wrapping_mul;
            Min i64::MAX, i64::min;
            Max i64::MIN, i64::max)
    };
    (@match $combine:expr, $neutral:ident, $step:ident, $body:expr; $($variant:ident $none:expr, $function:expr);*) => {
        match $combine {
            $(Combine::$variant => {
                let ($neutral, $step) = ($none, $function);
                $body
            })*
        }
    };
}

pub fn rows(isa: Isa, combine: Combine, from: &[i64], len: usize, to: &mut [i64]) {
    dispatch!(isa, move _s => with_step!(combine, neutral, step => for (to, row) in to.iter_mut().zip(from.chunks_exact(len)) {
        *to = neutral;
        for &x in row {
            *to = step(*to, x);
        }
    }));
}

pub fn columns(isa: Isa, combine: Combine, from: &[i64], terms: Terms, resume: bool, to: &mut [i64]) {
    dispatch!(isa, move _s => with_step!(combine, neutral, step => for (row, to) in to.chunks_exact_mut(terms.width).enumerate() {
        if !resume {
            to.fill(neutral);
        }
        for term in 0..terms.count {
            for (to, &x) in to.iter_mut().zip(&from[row * terms.step + term * terms.stride..]) {
                *to = step(*to, x);
            }
        }
    }));
}

pub fn byte_rows(isa: Isa, flip: u8, from: &[u8], len: usize, to: &mut [u8]) {
    dispatch!(isa, move _s => for (to, row) in to.iter_mut().zip(from.chunks_exact(len)) {
        let mut greatest = 0;
        for x in row {
            greatest = (x ^ flip).max(greatest);
        }
        *to = greatest ^ flip;
    });
}

pub fn byte_columns(isa: Isa, flip: u8, from: &[u8], terms: Terms, resume: bool, to: &mut [u8]) {
    #[inline(always)]
    fn include<const N: usize>(found: &mut [u8; N], flip: u8, bytes: &[u8]) {
        for (found, x) in found.iter_mut().zip(&bytes[..N]) {
            *found = (x ^ flip).max(*found);
        }
    }

    /// Takes `N` columns at a time. Doing some twice does no harm, so the last step overlaps the one before.
    #[inline(always)]
    fn greatest<const N: usize>(flip: u8, from: &[u8], terms: Terms, resume: bool, to: &mut [u8]) {
        for (row, to) in to.chunks_exact_mut(terms.width).enumerate() {
            for column in (0..terms.width).step_by(N) {
                let column = column.min(terms.width - N);
                let (from, to, mut found) =
                    (&from[row * terms.step + column..], &mut to[column..][..N], [0u8; N]);
                if resume {
                    include(&mut found, flip, to);
                }
                for term in 0..terms.count {
                    include(&mut found, flip, &from[term * terms.stride..]);
                }
                for (to, found) in to.iter_mut().zip(found) {
                    *to = found ^ flip;
                }
            }
        }
    }
    match terms.width {
        64.. => dispatch!(isa, move _s => greatest::<64>(flip, from, terms, resume, to)),
        16.. => greatest::<16>(flip, from, terms, resume, to),
        _ => greatest::<1>(flip, from, terms, resume, to),
    }
}

/// [`Reduction::columns`](super::Reduction::columns) for the sums of bytes' steps from their zero point.
///
/// Rows must be at least [`BYTE_SUM_WIDTH`] wide.
pub fn byte_sums(isa: Isa, grid: ByteQuantization, from: &[u8], terms: Terms, resume: bool, to: &mut [f32]) {
    /// The sum of this many bytes fits 16 bits.
    const RUN: usize = 256;
    const N: usize = BYTE_SUM_WIDTH;

    let (Terms { width, count, stride, step }, flip) = (terms, grid.flip());
    let zero = grid.zero_point + i32::from(flip);
    if !resume {
        to.fill(0.0);
    }
    dispatch!(isa, move _s => for (row, to) in to.chunks_exact_mut(width).enumerate() {
        for first in (0..count).step_by(RUN) {
            let run = RUN.min(count - first);
            for wanted in (0..width).step_by(N) {
                // The last step overlaps the one before.
                let (column, mut sums) = (wanted.min(width - N), [0u16; N]);
                for term in first..first + run {
                    let bytes = &from[row * step + term * stride + column..][..N];
                    for lane in 0..N {
                        sums[lane] = sums[lane].wrapping_add((bytes[lane] ^ flip).into());
                    }
                }
                let (to, done) = (&mut to[column..][..N], (wanted - column) as i32);
                for lane in 0..N {
                    let steps = i32::from(sums[lane]).wrapping_sub(zero * run as i32);
                    to[lane] += if lane as i32 >= done { steps as f32 } else { 0.0 };
                }
            }
        }
    });
}

/// The columns that [`byte_sums`] takes at a time.
pub const BYTE_SUM_WIDTH: usize = 32;
