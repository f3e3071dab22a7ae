//! Combining the elements along the rows or the columns of matrices, for reductions and pooling.
//!
//! ```text
//!   Reduction::rows                      Reduction::columns
//!
//!   a a a a a a a → A                    a b c d
//!   b b b b b b b → B                    a b c d
//!   c c c c c c c → C                    a b c d
//!                                        ↓ ↓ ↓ ↓
//!   A vector holds terms of one          A B C D     A vector holds one term
//!   result, and its lanes are                        of several results.
//!   combined at the end.
//! ```
//!
//! [`Search`] gives the position of an extreme, [`Shortlist`] those of the candidates for the top `k`, and [`Scan`]
//! running totals.
//!
//! The order in which floats are combined follows from a call's sizes and the vector width, and from nothing else.

mod byte_extremes;
mod byte_lanes;
mod byte_sums;
mod floats;
pub(crate) mod fold;
mod integers;
mod scan;
mod search;
mod shortlist;

pub use byte_sums::{BYTE_SUM_LEN, BYTE_SUM_WIDTH, byte_row_sums, byte_sums};
use bytemuck::{cast_slice, cast_slice_mut};
pub use scan::{Scan, ScanType};
pub use search::Search;
pub use shortlist::Shortlist;

use crate::halves::HalfKernels;
use crate::{Isa, WriteMode};

/// How elements combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
#[non_exhaustive]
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
#[non_exhaustive]
pub enum Reduction {
    /// Of `f32`.
    Floats(Combine),
    /// Of `i64`. Arithmetic wraps.
    Integers(Combine),
    /// The least or the greatest byte: the one that is greatest as a `u8` once some bits are inverted in all.
    ExtremeByte {
        /// Those bits: 0 for the greatest `u8`, `0x80` for the greatest `i8`, and their complements for the least.
        flip: u8,
    },
    /// The greatest `f16`, or NaN if there is one.
    GreatestHalf(HalfKernels),
}

/// Where the terms of [`Reduction::columns`] lie. Distances count elements.
///
/// Term `t` of the result in row `r` and column `c` is `from[r * row_stride + t * term_stride + c]`.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// The results in a row.
    pub width: usize,
    /// The terms of each result: at least one.
    pub count: usize,
    /// The distance between the terms of a result.
    pub term_stride: usize,
    /// The distance between the first terms of neighbouring rows of results.
    pub row_stride: usize,
}

impl Terms {
    /// A dense matrix of `count` rows, whose columns give one row of results.
    pub fn dense(width: usize, count: usize) -> Self {
        Self { width, count, term_stride: width, row_stride: 0 }
    }
}

impl Reduction {
    fn element_size(self) -> usize {
        match self {
            Self::Floats(_) => size_of::<f32>(),
            Self::Integers(_) => size_of::<i64>(),
            Self::ExtremeByte { .. } => 1,
            Self::GreatestHalf(_) => size_of::<u16>(),
        }
    }

    /// The reduction that combines partial results of this one.
    pub fn of_partial_results(self) -> Self {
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
            Self::ExtremeByte { flip } => byte_extremes::rows(isa, flip, from, len, to),
            Self::GreatestHalf(_) => {
                let terms = Terms { width: 1, count: len, term_stride: 1, row_stride: len };
                self.columns(isa, from, terms, WriteMode::Overwrite, to);
            }
        }
    }

    /// Writes the combination of each result's terms to `to`, which holds whole rows of results.
    pub fn columns(self, isa: Isa, from: &[u8], terms: Terms, mode: WriteMode, to: &mut [u8]) {
        /// Rows narrower than this leave vectors partly empty.
        const NARROW: usize = 64;
        /// How many narrow rows are taken as one long one.
        const STACK: usize = 16;

        let Terms { width, count, .. } = terms;
        let is_tall_and_narrow = terms.term_stride == width && width < NARROW && count >= 4 * STACK;
        if !is_tall_and_narrow {
            return self.plain_columns(isa, from, terms, mode, to);
        }
        // Reading the matrix as one with `STACK` times the width fills the vectors, and leaves `STACK` rows of
        // partial results to combine.
        let size = self.element_size();
        let mut buffer = [0u64; NARROW * STACK];
        let partials = &mut cast_slice_mut(&mut buffer)[..STACK * width * size];
        let stacked = Terms::dense(STACK * width, count / STACK);
        for (row, to) in to.chunks_exact_mut(width * size).enumerate() {
            let from = &from[row * terms.row_stride * size..][..count * width * size];
            let (whole, rest) = from.split_at(stacked.count * partials.len());
            self.plain_columns(isa, whole, stacked, WriteMode::Overwrite, partials);
            if !rest.is_empty() {
                let last = Terms { width: rest.len() / size, count: 1, ..stacked };
                self.plain_columns(isa, rest, last, WriteMode::Accumulate, &mut partials[..rest.len()]);
            }
            self.of_partial_results().plain_columns(isa, partials, Terms { count: STACK, ..terms }, mode, to);
        }
    }

    /// [`Self::columns`] without stacking rows.
    fn plain_columns(self, isa: Isa, from: &[u8], terms: Terms, mode: WriteMode, to: &mut [u8]) {
        match self {
            Self::Floats(combine) => {
                floats::columns(isa, combine, cast_slice(from), terms, mode, cast_slice_mut(to))
            }
            Self::Integers(combine) => {
                integers::columns(isa, combine, cast_slice(from), terms, mode, cast_slice_mut(to))
            }
            Self::ExtremeByte { flip } => byte_extremes::columns(isa, flip, from, terms, mode, to),
            Self::GreatestHalf(kernels) => {
                kernels.greatest_in_columns(cast_slice(from), terms, mode, cast_slice_mut(to))
            }
        }
    }
}
