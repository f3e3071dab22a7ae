//! Reductions of `i64`, in loops that the compiler vectorises.

use super::{Combine, Terms};
use crate::vector::dispatch;
use crate::{Isa, WriteMode};

/// `with_combine!(combine, neutral, include => body)` compiles the body for each way of combining. `neutral` is
/// the result for no elements, and `include(result, x)` takes one more element in.
macro_rules! with_combine {
    ($combine:expr, $neutral:ident, $include:ident => $body:expr) => {
        with_combine!(@match $combine, $neutral, $include, $body;
            Sum 0, i64::wrapping_add;
            SumSquares 0, |sum: i64, x: i64| sum.wrapping_add(x.wrapping_mul(x));
            Product 1, i64::wrapping_mul;
            Min i64::MAX, i64::min;
            Max i64::MIN, i64::max)
    };
    (
        @match $combine:expr, $neutral:ident, $include:ident, $body:expr;
        $($variant:ident $none:expr, $function:expr);*
    ) => {
        match $combine {
            $(Combine::$variant => {
                let ($neutral, $include) = ($none, $function);
                $body
            })*
        }
    };
}

/// The rows of [`Reduction::Integers`](super::Reduction::Integers).
pub fn rows(isa: Isa, combine: Combine, from: &[i64], len: usize, to: &mut [i64]) {
    dispatch!(isa, move _s => with_combine!(combine, neutral, include => {
        for (to, row) in to.iter_mut().zip(from.chunks_exact(len)) {
            *to = neutral;
            for &x in row {
                *to = include(*to, x);
            }
        }
    }));
}

/// The columns of [`Reduction::Integers`](super::Reduction::Integers).
pub fn columns(isa: Isa, combine: Combine, from: &[i64], terms: Terms, mode: WriteMode, to: &mut [i64]) {
    dispatch!(isa, move _s => with_combine!(combine, neutral, include => {
        for (row, to) in to.chunks_exact_mut(terms.width).enumerate() {
            if mode == WriteMode::Overwrite {
                to.fill(neutral);
            }
            for term in 0..terms.count {
                let from = &from[row * terms.row_stride + term * terms.term_stride..];
                for (to, &x) in to.iter_mut().zip(from) {
                    *to = include(*to, x);
                }
            }
        }
    }));
}
