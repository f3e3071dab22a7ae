//! Seeded random choices, which favour the numbers that code tends to get wrong.

use inferrite_core::DataType;

use crate::constants::encode;

/// Zeros, a subnormal, numbers beyond the range of `f16` and of `i32`, infinity and NaN.
const SPECIAL_FLOATS: [f32; 11] =
    [0.0, -0.0, 1e-40, 1e-20, 1e-6, 1e5, 3e9, 1e20, f32::MAX, f32::INFINITY, f32::NAN];

/// The random number generator of the mutators.
pub struct FuzzRng(fastrand::Rng);

impl FuzzRng {
    /// The same seed gives the same choices.
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// A number below `end`, or zero if `end` is.
    pub fn below(&mut self, end: usize) -> usize {
        self.0.usize(..end.max(1))
    }

    /// True once in `count` times.
    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    /// One of the items, if there are any.
    pub fn pick<I: IntoIterator<IntoIter: ExactSizeIterator>>(&mut self, items: I) -> Option<I::Item> {
        self.0.choice(items)
    }

    /// One of the choices, each with a chance in proportion to the number beside it.
    pub fn weighted<T: Copy>(&mut self, choices: &[(usize, T)]) -> T {
        let mut rest = self.below(choices.iter().map(|(weight, _)| weight).sum());
        for &(weight, choice) in choices {
            if rest < weight {
                return choice;
            }
            rest -= weight;
        }
        panic!("there is nothing to choose from")
    }

    /// An integer of `bits` bits: a neighbour of `old`, a small one, an extreme, or one beside a power of two.
    pub fn integer(&mut self, old: i64, bits: u32) -> i64 {
        let greatest = i64::MAX >> (64 - bits);
        match self.below(10) {
            0 | 1 => old.wrapping_add(self.0.i64(-2..=2)),
            2..=5 => self.0.i64(-3..=8),
            6 => self.0.i64(0..=70),
            7 => [greatest, greatest - 1, -greatest, -greatest - 1][self.below(4)],
            _ => {
                let near_power_of_two = (1 << self.0.u32(..bits - 1)) + self.0.i64(-1..=1);
                if self.one_in(4) { -near_power_of_two } else { near_power_of_two }
            }
        }
    }

    /// An extent: mostly a tiny one, or one around the size of a kernel's tile, and now and then any integer.
    pub fn extent(&mut self, old: i64, bits: u32) -> i64 {
        match self.below(8) {
            0 => self.integer(old, bits),
            1 | 2 => self.0.i64(5..=70),
            _ => self.0.i64(0..=4),
        }
    }

    /// One of [`SPECIAL_FLOATS`] or a small multiple of 1/8, of either sign.
    pub fn float(&mut self) -> f32 {
        let magnitude = if self.one_in(2) {
            SPECIAL_FLOATS[self.below(SPECIAL_FLOATS.len())]
        } else {
            self.0.u8(1..=24) as f32 / 8.0
        };
        if self.one_in(4) { -magnitude } else { magnitude }
    }

    /// Removes, repeats or swaps items of a list, or cuts it short.
    pub fn rearrange<T: Clone>(&mut self, items: &mut Vec<T>) -> Option<()> {
        let at = self.pick(0..items.len())?;
        let other = self.below(items.len());
        match self.below(7) {
            0 | 1 => drop(items.remove(at)),
            2 | 3 => items.insert(other, items[at].clone()),
            4 | 5 => items.swap(at, other),
            _ => items.truncate(at),
        }
        Some(())
    }

    /// Changes one integer of a list, or its length. `new_number` gives an entry's replacement.
    pub fn mutate_list(
        &mut self,
        list: &mut Vec<i64>,
        new_number: impl FnOnce(&mut Self, i64) -> i64,
    ) -> Option<()> {
        match self.below(6) {
            0 => self.rearrange(list)?,
            1 => list.insert(self.below(list.len() + 1), new_number(self, 1)),
            _ => {
                let entry = self.pick(list)?;
                *entry = new_number(self, *entry);
            }
        }
        Some(())
    }

    /// Changes one element of a tensor's bytes.
    pub fn mutate_element(&mut self, dtype: DataType, bytes: &mut [u8]) -> Option<()> {
        let element = self.pick(bytes.chunks_exact_mut(dtype.size()))?;
        if dtype.is_float() {
            element.copy_from_slice(&encode(dtype, &[self.float().into()]));
        } else {
            // Axes, sizes and indices are mostly small, so the lowest byte stands for the old value.
            let number = self.integer((element[0] as i8).into(), 8 * dtype.size() as u32);
            element.copy_from_slice(&number.to_le_bytes()[..dtype.size()]);
        }
        Some(())
    }

    /// Adds an item to a list, and drops a random one if the list then has more than `capacity`.
    pub fn push_bounded<T>(&mut self, items: &mut Vec<T>, item: T, capacity: usize) {
        items.push(item);
        if items.len() > capacity {
            items.swap_remove(self.below(capacity));
        }
    }
}
