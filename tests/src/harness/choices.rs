//! The random decisions that a case is made from.
//!
//! Generators are plain functions and not proptest strategies. Each decision consumes a byte or two of one random
//! string, and it is that string which proptest shrinks, towards zeros. A zero picks the first option, so a
//! generator lists its simplest option first. It lists an option several times to make it likelier.

use std::ops::RangeInclusive;

use proptest::prelude::*;

/// How many random bytes a case has. Once they are used up, every decision takes its first option.
const BYTES: usize = 512;

/// The random bytes that a generator has not used yet.
#[derive(Clone, Debug)]
pub struct Choices(std::vec::IntoIter<u8>);

impl Choices {
    pub fn strategy() -> impl Strategy<Value = Self> {
        prop::collection::vec(any::<u8>(), BYTES).prop_map(|bytes| Self(bytes.into_iter()))
    }

    /// A number below `count`, or zero if `count` is.
    pub fn below(&mut self, count: usize) -> usize {
        let mut byte = || usize::from(self.0.next().unwrap_or(0));
        // Scaling, unlike a remainder, makes smaller bytes give smaller numbers. One byte is too uneven
        // for many options.
        if count <= 64 { (byte() * count) >> 8 } else { ((byte() << 8 | byte()) * count) >> 16 }
    }

    pub fn range(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() + 1 - range.start())
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// True once in `count` times. It shrinks to false.
    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    /// True half of the time.
    pub fn flag(&mut self) -> bool {
        self.one_in(2)
    }

    /// A size from 1 to `most`: tiny, anything, or where kernels go wrong: at or next to a multiple of a vector's
    /// or a tile's width.
    pub fn extent(&mut self, most: usize) -> usize {
        let most = most.max(1);
        match self.below(4) {
            0 => self.range(1..=most.min(5)),
            1 | 2 => {
                let width = self.pick(&[4, 6, 8, 16, 16, 32, 64]);
                let multiple = self.range(1..=(most / width).max(1)) * width;
                let near_multiple = multiple.saturating_add_signed(self.pick(&[0, 0, -1, 1]));
                if near_multiple <= most { near_multiple } else { self.range(1..=most) }
            }
            _ => self.range(1..=most),
        }
    }

    /// Whether a case should be large enough to cross cache blocks and be split over threads.
    pub fn large(&mut self) -> bool {
        self.one_in(8)
    }

    /// A shape with at least `min_rank` axes. Some are large, and a few empty.
    pub fn dims(&mut self, min_rank: usize) -> Vec<usize> {
        let rank = self.pick(&[0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, 6, 7, 8]).max(min_rank);
        let budget = if self.large() { 100_000 } else { 2_000 };
        let mut dims = self.dims_within(rank, budget);
        if rank > 0 && self.one_in(24) {
            dims[self.below(rank)] = 0;
        }
        dims
    }

    /// A shape of this rank with at most `budget` elements.
    pub fn dims_within(&mut self, rank: usize, mut budget: usize) -> Vec<usize> {
        let mut dims = Vec::new();
        for axes_left in (1..=rank).rev() {
            let even_share = (budget as f64).powf(1.0 / axes_left as f64) as usize;
            let takes_the_rest = axes_left == 1 && self.flag();
            let size = if takes_the_rest { budget } else { self.extent((2 * even_share).min(budget)) };
            budget /= size;
            dims.push(size);
        }
        self.permutation(rank).into_iter().map(|axis| dims[axis]).collect()
    }

    /// A shape that broadcasts to `dims`: the same, a single element, one channel vector, or any mixture.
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

    /// The numbers below `rank` in any order. It shrinks to their own.
    pub fn permutation(&mut self, rank: usize) -> Vec<usize> {
        let mut left: Vec<_> = (0..rank).collect();
        (0..rank).map(|_| left.remove(self.below(left.len()))).collect()
    }

    /// A source of as many numbers in `[0, 1)` as a tensor needs, for the price of one byte.
    ///
    /// It is a generator in the manner of SplitMix64, seeded by that byte and its position, so that no
    /// two are the same.
    pub fn noise(&mut self) -> impl FnMut() -> f64 + use<> {
        let mut state = (self.below(64) + 64 * self.0.len()) as u64;
        move || {
            state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let mixed = (state ^ state >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            ((mixed ^ mixed >> 29).wrapping_mul(0x94d0_49bb_1331_11eb) >> 11) as f64 / (1u64 << 53) as f64
        }
    }
}
