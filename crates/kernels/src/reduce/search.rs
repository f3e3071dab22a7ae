//! The positions of extreme elements.

use super::fold::{Max, Min, fold_row};
use crate::Isa;
use crate::vector::{Floats, Simd, dispatch};

/// What to look for. NaN counts as more extreme than any number.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    /// Whether it is the greatest element, and not the least.
    pub greatest: bool,
    /// Whether the last of equal extremes wins, and not the first.
    pub last: bool,
}

/// Writes the position of the extreme in each row of `len` elements, at least one.
pub fn search_rows(isa: Isa, search: Search, from: &[f32], len: usize, to: &mut [u32]) {
    dispatch!(isa, move s => for (to, row) in to.iter_mut().zip(from.chunks_exact(len)) {
        *to = position(s, search, row) as u32;
    });
}

#[inline(always)]
fn position<S: Simd>(s: S, search: Search, row: &[f32]) -> usize {
    let extreme = if search.greatest { fold_row(s, Max, row) } else { fold_row(s, Min, row) };
    let (vectors, all) = (row.len().div_ceil(S::LANES), (1 << S::LANES) - 1);
    for step in 0..vectors {
        let start = if search.last { vectors - 1 - step } else { step } * S::LANES;
        let x = s.load_up_to(&row[start..]);
        let hits = s.mask_bits(x.equals(extreme)) | (s.mask_bits(x.equals(x)) ^ all);
        match hits & s.mask_bits(s.first(row.len() - start)) {
            0 => {}
            hits => return start + if search.last { hits.ilog2() } else { hits.trailing_zeros() } as usize,
        }
    }
    unreachable!("the extreme is one of the elements")
}

/// Writes the position of the extreme in each column of `count` rows, at least one, that start `stride` apart.
pub fn search_columns(isa: Isa, search: Search, from: &[f32], [count, stride]: [usize; 2], to: &mut [u32]) {
    let reverse = if search.greatest { 0 } else { -1 };
    dispatch!(isa, move _s => columns(search, from, count, stride, to, #[inline(always)] |x| {
        let (sign, size) = (x.to_bits() as i32 >> 31 ^ reverse, x.abs().to_bits() as i32);
        if x.is_nan() { i32::MAX } else { (size ^ sign) - sign }
    }));
}

/// [`search_columns`] for integers.
pub fn search_integer_columns(
    isa: Isa,
    search: Search,
    from: &[i64],
    [count, stride]: [usize; 2],
    to: &mut [u32],
) {
    let reverse = if search.greatest { 0 } else { -1 };
    dispatch!(isa, move _s => columns(search, from, count, stride, to, #[inline(always)] |x| x ^ reverse));
}

/// The element with the greatest `key` wins.
#[inline(always)]
fn columns<T: Copy, K: Copy + Ord>(
    search: Search,
    from: &[T],
    count: usize,
    stride: usize,
    to: &mut [u32],
    key: impl Fn(T) -> K,
) {
    const WIDTH: usize = 256;

    // Going backwards, the last of equal extremes is met first.
    let row = |step: usize| if search.last { count - 1 - step } else { step };
    let mut best = [key(from[0]); WIDTH];
    for (index, to) in to.chunks_mut(WIDTH).enumerate() {
        for step in 0..count {
            let from = &from[row(step) * stride + index * WIDTH..][..to.len()];
            for ((to, best), &x) in to.iter_mut().zip(&mut best).zip(from) {
                let wins = (step == 0) | (key(x) > *best);
                (*to, *best) = if wins { (row(step) as u32, key(x)) } else { (*to, *best) };
            }
        }
    }
}
