use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use inferrite_core::ValueId;

/// A map for the values of one segment, which may be few among a graph's many.
pub(crate) type ValueMap<T> = HashMap<ValueId, T, BuildHasherDefault<IdHasher>>;

/// Ids are counted out by this library, so one multiplication spreads them well enough.
#[derive(Default)]
pub(crate) struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write_usize(&mut self, id: usize) {
        self.0 = (self.0 ^ id as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26);
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
