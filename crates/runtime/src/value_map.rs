//! A hash map keyed by [`ValueId`], with a hash that is cheap enough for the inner loops of planning.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasherDefault, Hasher};

use inferrite_core::ValueId;

/// A map for the values of one segment, which may be few among a graph's many.
pub(crate) type ValueMap<T> = HashMap<ValueId, T, BuildHasherDefault<IdHasher>>;

/// A set of such values.
pub(crate) type ValueSet = HashSet<ValueId, BuildHasherDefault<IdHasher>>;

/// 2⁶⁴ divided by the golden ratio: the multiplier of Fibonacci hashing.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Hashes with one multiplication. That is enough for ids, which this library counts out and no file can choose.
#[derive(Default)]
pub(crate) struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write_usize(&mut self, id: usize) {
        // The product's high bits are the well-mixed ones, and the table picks a bucket by the low bits.
        self.0 = (self.0 ^ id as u64).wrapping_mul(GOLDEN_RATIO).rotate_left(26);
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
