//! Combining the elements along the rows or the columns of matrices.

mod floats;
pub(crate) mod fold;
mod integers;
mod search;

use bytemuck::{cast_slice, cast_slice_mut};
pub use integers::{BYTE_SUM_WIDTH, byte_sums};
pub use search::{Search, search_columns, search_integer_columns, search_rows};

use crate::Isa;

/// How elements combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Combine {
    Sum,
    SumSquares,
    Product,
    /// NaN if there is one.
    Min,
    /// NaN if there is one.
    Max,
}

/// A way of combining elements, and their type. Slices of bytes must be aligned for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// Of `f32`.
    Floats(Combine),
    /// Of `i64`. Arithmetic wraps.
    Integers(Combine),
    /// The byte that is greatest as a `u8` once these bits are inverted in all of them.
    Bytes {
        /// 0 for the greatest `u8`, `0x80` for the greatest `i8`, and the opposites for the least.
        flip: u8,
    },
}

/// Where the terms of some rows of results lie. Distances count elements.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// The results in a row. Their terms are neighbours too.
    pub width: usize,
    /// The terms of each result: at least one.
    pub count: usize,
    /// The distance between the terms of a result.
    pub stride: usize,
    /// The distance between the first terms of neighbouring rows.
    pub step: usize,
}

impl Reduction {
    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Self::Floats(_) => 4,
            Self::Integers(_) => 8,
            Self::Bytes { .. } => 1,
        }
    }

    /// The reduction that combines partial results of this one.
    pub fn merging(self) -> Self {
        match self {
            Self::Floats(Combine::SumSquares) => Self::Floats(Combine::Sum),
            Self::Integers(Combine::SumSquares) => Self::Integers(Combine::Sum),
            _ => self,
        }
    }

    /// Fills each element of `to` with the combination of a row of `len` elements of `from`, at least one.
    pub fn rows(self, isa: Isa, from: &[u8], len: usize, to: &mut [u8]) {
        match self {
            Self::Floats(combine) => floats::rows(isa, combine, cast_slice(from), len, cast_slice_mut(to)),
            Self::Integers(combine) => {
                integers::rows(isa, combine, cast_slice(from), len, cast_slice_mut(to))
            }
            Self::Bytes { flip } => integers::byte_rows(isa, flip, from, len, to),
        }
    }

    /// Fills each row of `to` with the combination of its terms and, with `resume`, of what it holds.
    pub fn columns(self, isa: Isa, from: &[u8], terms: Terms, resume: bool, to: &mut [u8]) {
        // Tall, narrow matrices are combined several rows at a time, which fills the vectors.
        const STACK: usize = 16;
        let (Terms { width, count, .. }, size) = (terms, self.size());
        if terms.stride != width || width >= 64 || count < 4 * STACK {
            return self.wide_columns(isa, from, terms, resume, to);
        }
        let mut buffer = [0u64; 64 * STACK];
        let stack = &mut cast_slice_mut(&mut buffer)[..STACK * width * size];
        let stacked = Terms { width: STACK * width, count: count / STACK, stride: STACK * width, step: 0 };
        for (row, to) in to.chunks_exact_mut(width * size).enumerate() {
            let from = &from[row * terms.step * size..][..count * width * size];
            let (whole, rest) = from.split_at(stacked.count * stack.len());
            self.wide_columns(isa, whole, stacked, false, stack);
            if !rest.is_empty() {
                let last = Terms { width: rest.len() / size, count: 1, ..stacked };
                self.wide_columns(isa, rest, last, true, &mut stack[..rest.len()]);
            }
            self.merging().wide_columns(isa, stack, Terms { count: STACK, ..terms }, resume, to);
        }
    }

    fn wide_columns(self, isa: Isa, from: &[u8], terms: Terms, resume: bool, to: &mut [u8]) {
        match self {
            Self::Floats(combine) => {
                floats::columns(isa, combine, cast_slice(from), terms, resume, cast_slice_mut(to))
            }
            Self::Integers(combine) => {
                integers::columns(isa, combine, cast_slice(from), terms, resume, cast_slice_mut(to))
            }
            Self::Bytes { flip } => integers::byte_columns(isa, flip, from, terms, resume, to),
        }
    }
}
