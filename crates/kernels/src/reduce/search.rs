//! The positions of extreme elements, for ArgMin and ArgMax.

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
