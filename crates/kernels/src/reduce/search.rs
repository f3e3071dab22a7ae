//! The positions of extreme elements, for ArgMin and ArgMax.

use super::byte_extremes;
use super::fold::{Max, Min, fold_row};
use crate::Isa;
use crate::vector::{Floats, SimdToken, dispatch};

/// What to look for. NaN counts as more extreme than any number.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    /// Whether it is the greatest element, and not the least.
    pub greatest: bool,
    /// Whether the last of equal extremes wins, and not the first.
    pub last: bool,
}

impl Search {
    /// Writes the position of the extreme in each row of `len` elements, at least one.
    pub fn rows(self, isa: Isa, from: &[f32], len: usize, to: &mut [u32]) {
        dispatch!(isa, move s => for (to, row) in to.iter_mut().zip(from.chunks_exact(len)) {
            *to = self.position_in_row(s, row) as u32;
        });
    }

    /// Finds the extreme's value, and then where it is. Two passes of vectors beat one that tracks positions.
    #[inline(always)]
    fn position_in_row<S: SimdToken>(self, s: S, row: &[f32]) -> usize {
        let extreme = if self.greatest { fold_row(s, Max, row) } else { fold_row(s, Min, row) };
        let vectors = row.len().div_ceil(S::LANES);
        let all_lanes = (1 << S::LANES) - 1;
        for visited in 0..vectors {
            let start = if self.last { vectors - 1 - visited } else { visited } * S::LANES;
            let x = s.load_up_to(&row[start..]);
            let nan_lanes = s.mask_bits(x.equals(x)) ^ all_lanes;
            let lanes_in_row = s.mask_bits(s.first(row.len() - start));
            let hits = (s.mask_bits(x.equals(extreme)) | nan_lanes) & lanes_in_row;
            if hits != 0 {
                let lane = if self.last { hits.ilog2() } else { hits.trailing_zeros() };
                return start + lane as usize;
            }
        }
        unreachable!("the extreme is one of the elements")
    }

    /// The shortest row that [`Self::byte_rows`] takes.
    pub const MIN_BYTE_LEN: usize = byte_extremes::VECTOR;

    /// [`Self::rows`] for `i8` if `signed`, and otherwise `u8`, in rows of at least [`Self::MIN_BYTE_LEN`].
    pub fn byte_rows(self, isa: Isa, signed: bool, from: &[u8], len: usize, to: &mut [u32]) {
        let flip = if signed { 0x80 } else { 0 } ^ self.inverting_mask() as u8;
        dispatch!(isa, move _s => for (to, row) in to.iter_mut().zip(from.chunks_exact(len)) {
            *to = byte_extremes::position(row, byte_extremes::extreme(row, flip), self.last) as u32;
        });
    }

    /// Writes the position of the extreme in each column of `rows` rows, at least one, that start `stride` apart.
    pub fn columns(self, isa: Isa, from: &[f32], rows: usize, stride: usize, to: &mut [u32]) {
        let invert = self.inverting_mask();
        dispatch!(isa, move _s => self.columns_by_key(from, rows, stride, to, #[inline(always)] |x| {
            // The bits of floats' magnitudes are in their order. With `negate` all ones, `(m ^ negate) - negate`
            // is `-m`, so both zeros get the same key.
            let negate = (x.to_bits() as i32 >> 31) ^ invert;
            let magnitude = x.abs().to_bits() as i32;
            if x.is_nan() { i32::MAX } else { (magnitude ^ negate) - negate }
        }));
    }

    /// [`Self::columns`] for integers.
    pub fn integer_columns(self, isa: Isa, from: &[i64], rows: usize, stride: usize, to: &mut [u32]) {
        let invert = i64::from(self.inverting_mask());
        dispatch!(isa, move _s => self.columns_by_key(from, rows, stride, to, #[inline(always)] |x| x ^ invert));
    }

    /// [`Self::rows`] for integers.
    pub fn integer_rows(self, isa: Isa, from: &[i64], len: usize, to: &mut [u32]) {
        let invert = i64::from(self.inverting_mask());
        dispatch!(isa, move _s => for (to, row) in to.iter_mut().zip(from.chunks_exact(len)) {
            let mut best_key = i64::MIN;
            for x in row {
                best_key = best_key.max(x ^ invert);
            }
            let is_best = |x: &i64| *x == best_key ^ invert;
            let position = if self.last { row.iter().rposition(is_best) } else { row.iter().position(is_best) };
            *to = position.expect("the extreme is one of the elements") as u32;
        });
    }

    /// [`Self::integer_columns`] for whole matrices of `rows` rows, whose `width` is too little for vectors.
    pub fn narrow_integer_columns(self, from: &[i64], rows: usize, width: usize, to: &mut [u32]) {
        let invert = i64::from(self.inverting_mask());
        for (matrix, to) in from.chunks_exact(rows * width).zip(to.chunks_exact_mut(width)) {
            for (column, to) in to.iter_mut().enumerate() {
                let mut best = (0, i64::MIN);
                for row in 0..rows {
                    let key = matrix[row * width + column] ^ invert;
                    let wins = if self.last { key >= best.1 } else { key > best.1 };
                    best = std::hint::select_unpredictable(wins, (row as u32, key), best);
                }
                *to = best.0;
            }
        }
    }

    /// All ones if the least element is sought. Inverting an integer's bits reverses the order.
    fn inverting_mask(self) -> i32 {
        if self.greatest { 0 } else { -1 }
    }

    /// Finds the element with the greatest `key` in each column. It has no branches, so the compiler
    /// vectorises it.
    #[inline(always)]
    fn columns_by_key<T: Copy, K: Copy + Ord>(
        self,
        from: &[T],
        rows: usize,
        stride: usize,
        to: &mut [u32],
        key: impl Fn(T) -> K,
    ) {
        /// The columns whose best keys are kept at a time.
        const STRIP: usize = 256;

        let mut best_keys = [key(from[0]); STRIP];
        for (strip, to) in to.chunks_mut(STRIP).enumerate() {
            for visited in 0..rows {
                // Going backwards, the last of equal extremes is met first.
                let row = if self.last { rows - 1 - visited } else { visited };
                let from = &from[row * stride + strip * STRIP..][..to.len()];
                for ((to, best), &x) in to.iter_mut().zip(&mut best_keys).zip(from) {
                    let wins = (visited == 0) | (key(x) > *best);
                    (*to, *best) = if wins { (row as u32, key(x)) } else { (*to, *best) };
                }
            }
        }
    }
}
