//! Narrows a row down to the few elements that can be among its `k` greatest or least, for TopK.
//!
//! The row is dealt out to about `2 * k` columns, and each column's greatest element is found. At least `k` elements
//! reach the `k`th greatest of those, so no element below that *bound* can be among the best. Of random numbers,
//! about `1.4 * k` are left.
//!
//! ```text
//!   k = 2      3 1 4 1
//!              5 9 2 6
//!              5 3 5 8
//!              ↓ ↓ ↓ ↓
//!              5 9 5 8      The second greatest is 8, which only 9 and 8 reach.
//! ```

use super::fold::{FastMax, Fold};
use crate::Isa;
use crate::vector::{Floats, Ints, SimdToken, dispatch};

/// The columns that are taken at a time: a cache line, and the widest vector.
const STRIP: usize = 16;

/// What to look for.
#[derive(Clone, Copy, Debug)]
pub struct Shortlist {
    /// How many elements are wanted: at least one.
    pub k: usize,
    /// Whether they are the greatest, and not the least.
    pub greatest: bool,
    /// Up to this magnitude, equal floats stand for equal elements. Beyond it they may be different ones, rounded.
    pub exact_up_to: f32,
}

impl Shortlist {
    /// The length of the scratch that [`Self::positions`] needs, and the least length of a row.
    pub fn columns(self) -> usize {
        (2 * self.k).next_multiple_of(STRIP)
    }

    /// Writes the positions of the candidates to the start of `to`, in ascending order, and gives their count.
    ///
    /// They include the best `k`, where the first of equal elements wins, and every NaN. `to` must be as long as
    /// the row, whose positions must fit a `u32`.
    pub fn positions(self, isa: Isa, row: &[f32], scratch: &mut [f32], to: &mut [u32]) -> usize {
        let maxima = &mut scratch[..self.columns()];
        dispatch!(isa, move s => {
            self.column_maxima(s, row, maxima);
            let bound = self.kth_greatest(s, maxima);
            self.reaching(s, row, bound, to)
        })
    }

    /// The least elements are found as the greatest of the negated ones.
    #[inline(always)]
    fn oriented<S: SimdToken>(self, s: S, x: S::F32) -> S::F32 {
        (x.to_bits() ^ s.splat_i32(if self.greatest { 0 } else { i32::MIN })).as_f32()
    }

    /// Leaves out NaN, and the elements after the last whole strip. That can only lower the bound.
    #[inline(always)]
    fn column_maxima<S: SimdToken>(self, s: S, row: &[f32], maxima: &mut [f32]) {
        let columns = maxima.len();
        for (strip, maxima) in maxima.chunks_exact_mut(STRIP).enumerate() {
            let mut found = [s.splat(f32::NEG_INFINITY); STRIP / 4];
            let found = &mut found[..STRIP / S::LANES];
            let mut start = strip * STRIP;
            while let Some(line) = row.get(start..start + STRIP) {
                for (index, found) in found.iter_mut().enumerate() {
                    let x = self.oriented(s, s.load(&line[index * S::LANES..]));
                    *found = S::F32::select(found.less_than(x), x, *found);
                }
                start += columns;
            }
            for (index, found) in found.iter().enumerate() {
                found.store(&mut maxima[index * S::LANES..]);
            }
        }
    }

    /// There must be no NaN.
    #[inline(always)]
    fn kth_greatest<S: SimdToken>(self, s: S, numbers: &mut [f32]) -> f32 {
        /// Up to this many vectors, comparing all pairs is faster than the mispredicted branches of a quickselect.
        const FEW_VECTORS: usize = 4;

        if numbers.len() > FEW_VECTORS * S::LANES {
            return *numbers.select_nth_unstable_by(numbers.len() - self.k, f32::total_cmp).1;
        }
        // It is the greatest of those that at least `k` numbers reach.
        let mut best = s.splat(f32::NEG_INFINITY);
        for vector in numbers.chunks_exact(S::LANES) {
            let x = s.load(vector);
            let mut reached_by = s.splat_i32(0);
            for &other in &*numbers {
                let one_if_reached =
                    S::F32::select(s.splat(other).less_than(x), s.splat(0.0), s.splat_i32(1).as_f32());
                reached_by = reached_by + one_if_reached.to_bits();
            }
            let too_few = reached_by.to_f32().less_than(s.splat(self.k as f32));
            best = S::F32::select(too_few, best, best.at_least(x));
        }
        FastMax.across(s, best).first_lane()
    }

    /// Lists the positions of the elements that are not below `bound`, and gives their count.
    ///
    /// Once `k` numbers are listed, one that only equals the bound has lost. That keeps the list short in a row of
    /// many equal elements, such as zeros or masked scores.
    #[inline(always)]
    fn reaching<S: SimdToken>(self, s: S, row: &[f32], bound: f32, to: &mut [u32]) -> usize {
        /// The elements that are compared before a branch on the outcome, which cannot be predicted.
        const BLOCK: usize = u64::BITS as usize;

        let later_bound = if bound.abs() <= self.exact_up_to { bound.next_up() } else { bound };
        let (mut count, mut numbers) = (0, 0);
        for (index, block) in row.chunks(BLOCK).enumerate() {
            let bound = s.splat(if numbers < self.k { bound } else { later_bound });
            let mut below = 0;
            if let Some(block) = block.first_chunk::<BLOCK>() {
                for vector in 0..BLOCK / S::LANES {
                    let x = self.oriented(s, s.load(&block[vector * S::LANES..]));
                    below |= u64::from(s.mask_bits(x.less_than(bound))) << (vector * S::LANES);
                }
            } else {
                below = u64::MAX << block.len();
                for (vector, elements) in block.chunks(S::LANES).enumerate() {
                    let x = self.oriented(s, s.load_up_to(elements));
                    below |= u64::from(s.mask_bits(x.less_than(bound))) << (vector * S::LANES);
                }
            }
            let mut hits = !below;
            while hits != 0 {
                let offset = hits.trailing_zeros() as usize;
                to[count] = (index * BLOCK + offset) as u32;
                count += 1;
                numbers += usize::from(!block[offset].is_nan());
                hits &= hits - 1;
            }
        }
        count
    }
}
