//! A bound on the lookup tables that the workloads of one plan work out.

use std::sync::Mutex;

use crate::{Error, Result, lock};

/// Counts tables whose size follows from shapes or settings, such as the taps of a resize.
///
/// Weights are bounded by the size of the model's file. Such tables are not: a tiny file can ask for any number
/// of them, each of any size. So they count against the engine's `memory` limit.
#[derive(Debug)]
pub struct TableBudget {
    used_bytes: Mutex<usize>,
    limit_bytes: usize,
}

impl TableBudget {
    pub(super) fn new(limit_bytes: usize) -> Self {
        Self { used_bytes: Mutex::new(0), limit_bytes }
    }

    /// Counts a table of `count` entries, or fails if the plan's tables then pass the limit. Call it before the
    /// table is allocated.
    pub fn reserve<Entry>(&self, count: usize) -> Result<()> {
        let mut used_bytes = lock(&self.used_bytes);
        *used_bytes = used_bytes.saturating_add(count.saturating_mul(size_of::<Entry>()));
        Error::check_limit("memory", *used_bytes, self.limit_bytes)
    }

    pub(super) fn used_bytes(&self) -> usize {
        *lock(&self.used_bytes)
    }
}
