use std::ops::RangeInclusive;

use proptest::prelude::*;

/// The random decisions that a case is made from.
///
/// Generators are plain functions that draw from this. Proptest shrinks the bytes towards zero, so a generator
/// lists its simplest option first.
#[derive(Clone, Debug)]
pub struct Choices(std::vec::IntoIter<u8>);

impl Choices {
    pub fn strategy() -> impl Strategy<Value = Self> {
        prop::collection::vec(any::<u8>(), 512).prop_map(|bytes| Self(bytes.into_iter()))
    }

    /// A number below `count`, or zero if there is none.
    pub fn below(&mut self, count: usize) -> usize {
        let mut byte = || usize::from(self.0.next().unwrap_or(0));
        if count <= 64 { (byte() * count) >> 8 } else { ((byte() << 8 | byte()) * count) >> 16 }
    }

    pub fn range(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() + 1 - range.start())
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn flag(&mut self) -> bool {
        self.one_in(2)
    }

    /// An extent from 1 to `most`: tiny, beside a multiple of a vector's or a tile's width, or anything.
    pub fn extent(&mut self, most: usize) -> usize {
        let most = most.max(1);
        match self.below(4) {
            0 => self.range(1..=most.min(5)),
            1 | 2 => {
                let width = self.pick(&[4, 6, 8, 16, 16, 32, 64]);
                let beside = self.range(1..=(most / width).max(1)) * width + self.pick(&[1, 1, 0, 2]) - 1;
                if beside <= most { beside } else { self.range(1..=most) }
            }
            _ => self.range(1..=most),
        }
    }

    /// Whether a case should be large enough to cross cache blocks and be split over threads.
    pub fn large(&mut self) -> bool {
        self.one_in(8)
    }

    /// The extents of a tensor with at least `least` axes. Some are large, and a few empty.
    pub fn dims(&mut self, least: usize) -> Vec<usize> {
        let rank = self.pick(&[0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, 6, 7, 8]).max(least);
        let budget = if self.large() { 100_000 } else { 2_000 };
        let mut dims = self.dims_within(rank, budget);
        if rank > 0 && self.one_in(24) {
            dims[self.below(rank)] = 0;
        }
        dims
    }

    /// `rank` extents whose product is at most `budget`.
    pub fn dims_within(&mut self, rank: usize, mut budget: usize) -> Vec<usize> {
        let mut extent = |left: usize| {
            let even = (budget as f64).powf(1.0 / left as f64) as usize;
            let extent = if left == 1 && self.flag() { budget } else { self.extent((2 * even).min(budget)) };
            budget /= extent;
            extent
        };
        let dims: Vec<_> = (1..=rank).rev().map(&mut extent).collect();
        self.permutation(rank).into_iter().map(|axis| dims[axis]).collect()
    }

    /// Extents that broadcast to `dims`: the same, a single element, one channel vector, or any mixture.
    pub fn broadcastable(&mut self, dims: &[usize]) -> Vec<usize> {
        match self.below(6) {
            0 | 1 => dims.to_vec(),
            2 => Vec::new(),
            3 => dims.last().copied().into_iter().collect(),
            _ => {
                let first = if self.flag() { self.below(dims.len()) } else { 0 };
                dims[first..].iter().map(|&dim| if self.flag() { 1 } else { dim }).collect()
            }
        }
    }

    pub fn permutation(&mut self, rank: usize) -> Vec<usize> {
        let mut left: Vec<_> = (0..rank).collect();
        (0..rank).map(|_| left.remove(self.below(left.len()))).collect()
    }

    /// A source of as many numbers in `[0, 1)` as a tensor needs, for the price of one choice.
    pub fn noise(&mut self) -> impl FnMut() -> f64 + use<> {
        let mut state = (self.below(64) + 64 * self.0.len()) as u64;
        move || {
            state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let mixed = (state ^ state >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            ((mixed ^ mixed >> 29).wrapping_mul(0x94d0_49bb_1331_11eb) >> 11) as f64 / (1u64 << 53) as f64
        }
    }
}
