use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::allowance::Allowance;
use super::{Executor, Footprint};
use crate::{ConstantId, Error, Result};

/// The lowest precision that a backend may compute a model's `f32` layers in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// Nothing is lowered.
    #[default]
    F32,
    /// Operands may be `f16`, and short blocks of a sum too.
    F16,
    /// Operands may be `bf16`.
    BF16,
}

impl std::str::FromStr for Precision {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Self> {
        match name {
            "f32" => Ok(Self::F32),
            "f16" => Ok(Self::F16),
            "bf16" => Ok(Self::BF16),
            _ => Err(crate::invalid!("precision {name:?} is not f32, f16 or bf16")),
        }
    }
}

/// What an engine lends a backend while it makes a workload.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The lowest precision that the user permits.
    pub precision: Precision,
    /// For packing weights. The workload will be run on an executor with no more threads than this one.
    pub executor: &'a dyn Executor,
    /// Where packed weights are shared between plans.
    pub weights: &'a WeightStore,
}

/// Whatever backends prepare from constants, kept for as long as some workload holds it.
#[derive(Default)]
pub struct WeightStore {
    entries: Mutex<HashMap<Key, Entry>>,
    allowance: Mutex<Allowance>,
    /// The bytes of the tables of the plan that is being made, and their limit.
    tables: Mutex<Option<[usize; 2]>>,
    /// What the plan that is being made has asked for, as in [`Footprint::packed`].
    in_plan: Mutex<HashMap<usize, usize>>,
}

type Key = (TypeId, Vec<ConstantId>, Vec<u64>);

struct Entry {
    value: Weak<dyn Any + Send + Sync>,
    bytes: usize,
}

impl WeightStore {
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
        let key = (TypeId::of::<T>(), sources.into_iter().collect(), format.to_vec());
        let counted = |value: Arc<T>, bytes| {
            lock(&self.in_plan).insert(Arc::as_ptr(&value).addr(), bytes);
            value
        };
        let stored = |entries: &HashMap<Key, Entry>| {
            let Entry { value, bytes } = entries.get(&key)?;
            Some(counted(value.upgrade()?.downcast().ok()?, *bytes))
        };
        if let Some(stored) = stored(&lock(&self.entries)) {
            return Ok(stored);
        }
        let (value, bytes) = pack()?;
        let value = Arc::new(value);
        let mut entries = lock(&self.entries);
        // Another thread may have packed the same meanwhile.
        if let Some(stored) = stored(&entries) {
            return Ok(stored);
        }
        if entries.len() == entries.capacity() {
            entries.retain(|_, entry| entry.value.strong_count() > 0);
            let live = entries.len();
            entries.reserve(live);
        }
        entries.insert(key, Entry { value: Arc::downgrade(&value) as Weak<T>, bytes });
        Ok(counted(value, bytes))
    }

    /// Whether a faster form of a constant may take `bytes` more than its plain one. Each plan has 24 MiB for
    /// this, and its first to ask are served. Within a plan, the answer to one question never changes.
    ///
    /// Workloads are made in any order, so ask first in [`Backend::claim`](super::Backend::claim).
    pub fn grant(&self, source: ConstantId, bytes: usize) -> bool {
        lock(&self.allowance).grant(source, bytes)
    }

    /// Starts a plan, whose [tables](Self::reserve_table) may take `memory` bytes. Until then they have no limit.
    pub fn begin_plan(&self, memory: usize) {
        *lock(&self.allowance) = Allowance::default();
        *lock(&self.tables) = Some([0, memory]);
        lock(&self.in_plan).clear();
    }

    /// What has been asked for since the plan [began](Self::begin_plan).
    pub fn end_plan(&self) -> Footprint {
        let table_bytes = lock(&self.tables).map_or(0, |[reserved, _limit]| reserved);
        Footprint { packed: std::mem::take(&mut lock(&self.in_plan)), table_bytes }
    }

    /// Counts a table that a workload is about to work out, and whose size follows from extents or settings.
    /// A small file can ask for any number of those, each of any size.
    pub fn reserve_table(&self, bytes: usize) -> Result<()> {
        let Some([reserved, limit]) = &mut *lock(&self.tables) else { return Ok(()) };
        *reserved = reserved.saturating_add(bytes);
        Error::check_limit("memory", *reserved, *limit)
    }

    /// The size of everything that is still held.
    pub fn bytes(&self) -> usize {
        lock(&self.entries)
            .values()
            .filter(|entry| entry.value.strong_count() > 0)
            .map(|entry| entry.bytes)
            .sum()
    }
}

/// Nothing that the store guards is left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
