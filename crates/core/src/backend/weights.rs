//! Packed weights, shared between the plans of an engine.
//!
//! A backend rearranges ("packs") weights into the layout that its kernels read. That is slow and the result is
//! large, so it is done once, however many input shapes the engine meets:
//!
//! ```text
//! plan for [1, 16] ── workload ──┐
//!                                ├── Arc ──> packed weights <── Weak ── WeightCache
//! plan for [1, 32] ── workload ──┘
//! ```
//!
//! The workloads own the packed weights, so those are freed with the last plan that uses them. The engine has one
//! [`WeightCache`], which backends reach through the [`WeightStore`] of the plan that is being made.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use super::plan_state::PlanState;
use crate::{ConstantId, Result, lock};

/// An engine's index of everything that its backends have packed. Clones share it.
#[derive(Clone, Default)]
pub struct WeightCache(Arc<Mutex<HashMap<Key, Entry>>>);

/// Everything that a packing depends on.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    packed_type: TypeId,
    sources: Vec<ConstantId>,
    format: Vec<u64>,
}

struct Entry {
    packed: Weak<dyn Any + Send + Sync>,
    bytes: usize,
}

impl WeightCache {
    /// The size of everything that some workload still holds.
    pub fn bytes(&self) -> usize {
        lock(&self.0).values().filter(|entry| entry.is_live()).map(|entry| entry.bytes).sum()
    }
}

impl Entry {
    fn is_live(&self) -> bool {
        self.packed.strong_count() > 0
    }
}

/// Where the backends of one plan keep what they prepare. The default shares nothing with any other plan.
#[derive(Default)]
pub struct WeightStore {
    cache: WeightCache,
    /// The size of each packing that this plan uses, by its address: its [`Footprint`](super::Footprint).
    used: Mutex<HashMap<usize, usize>>,
    /// What is kept for this plan alone, through [`Context::plan_state`](super::Context::plan_state).
    pub(super) plan_state: PlanState,
}

impl WeightStore {
    pub(super) fn new(cache: WeightCache) -> Self {
        Self { cache, ..Self::default() }
    }

    /// The `T` that was made from `sources` in this `format`, or else the one that `pack` makes now.
    ///
    /// The type tells backends and kinds of packing apart, and `format` holds every other number that the
    /// result depends on. To keep new shapes cheap, those must not include a batch size, a sequence length or a
    /// thread count. `pack` also gives the bytes that its result occupies.
    pub fn get_or_pack<T: Any + Send + Sync>(
        &self,
        sources: impl IntoIterator<Item = ConstantId>,
        format: &[u64],
        pack: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        let key = Key {
            packed_type: TypeId::of::<T>(),
            sources: sources.into_iter().collect(),
            format: format.into(),
        };
        if let Some(packed) = self.find(&lock(&self.cache.0), &key) {
            return Ok(packed);
        }

        // The cache is not locked while this thread packs, so another may pack the same and finish first.
        let (packed, bytes) = pack()?;
        let mut entries = lock(&self.cache.0);
        if let Some(packed) = self.find(&entries, &key) {
            return Ok(packed);
        }
        // Before the table grows, drop the entries whose packings have been freed.
        if entries.len() == entries.capacity() {
            entries.retain(|_, entry| entry.is_live());
            // Room for as many again, so that the table is not swept at every insertion.
            let live = entries.len();
            entries.reserve(live);
        }
        let packed = Arc::new(packed);
        entries.insert(key, Entry { packed: Arc::downgrade(&packed) as Weak<T>, bytes });
        Ok(self.note_use(packed, bytes))
    }

    fn find<T: Any + Send + Sync>(&self, entries: &HashMap<Key, Entry>, key: &Key) -> Option<Arc<T>> {
        let entry = entries.get(key)?;
        Some(self.note_use(entry.packed.upgrade()?.downcast().ok()?, entry.bytes))
    }

    fn note_use<T>(&self, packed: Arc<T>, bytes: usize) -> Arc<T> {
        lock(&self.used).insert(Arc::as_ptr(&packed).addr(), bytes);
        packed
    }

    /// The size of each packing that this plan uses, by its address.
    pub(super) fn sizes(&self) -> HashMap<usize, usize> {
        lock(&self.used).clone()
    }
}
