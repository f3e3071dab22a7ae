//! What a backend may use while it makes the workloads of a plan.
//!
//! The runtime owns, for each plan, one [`PlanResources`], and lends it to the backends as a [`Context`].

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use super::{Executor, Precision, TableBudget, WeightCache, WeightStore};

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

impl Context<'_> {
    /// The `T` that all workloads of this plan share. Each plan starts with `T::default()`.
    ///
    /// A backend keeps its decisions about a whole plan here, such as a budget for faster but larger forms of
    /// weights. Workloads are made in any order, so decide in [`Backend::claim`](super::Backend::claim), which
    /// is called in the model's order.
    pub fn plan_state<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.weights.plan_state.get_or_insert_with(T::default)
    }

    /// Where this plan's lookup tables are counted against the memory limit.
    pub fn tables(&self) -> Arc<TableBudget> {
        self.weights.plan_state.get_or_insert_with(|| TableBudget::new(usize::MAX))
    }
}

/// The engine's side of a [`Context`]: it sets the limit, and learns what the plan holds. The default shares no
/// weights, and has no limit.
pub struct PlanResources {
    weights: WeightStore,
    tables: Arc<TableBudget>,
}

/// The memory that the workloads of one plan hold.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Footprint {
    /// The size of each packed constant, by its address. Other plans may hold the same ones.
    pub packed: HashMap<usize, usize>,
    /// The size of the [tables](TableBudget), which no other plan shares.
    pub table_bytes: usize,
}

impl PlanResources {
    /// For a plan that shares packed weights through `cache`, and whose tables may take `max_table_bytes`.
    pub fn new(cache: &WeightCache, max_table_bytes: usize) -> Self {
        let weights = WeightStore::new(cache.clone());
        let tables = weights.plan_state.get_or_insert_with(|| TableBudget::new(max_table_bytes));
        Self { weights, tables }
    }

    /// Lends these to a backend.
    pub fn context<'a>(&'a self, precision: Precision, executor: &'a dyn Executor) -> Context<'a> {
        Context { precision, executor, weights: &self.weights }
    }

    /// What the workloads that were made so far hold.
    pub fn footprint(&self) -> Footprint {
        Footprint { packed: self.weights.sizes(), table_bytes: self.tables.used_bytes() }
    }
}

impl Default for PlanResources {
    fn default() -> Self {
        Self::new(&WeightCache::default(), usize::MAX)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::backend::Sequential;
    use crate::{Constant, ErrorKind, Result, Tensor};

    #[test]
    fn plans_share_packed_weights_while_one_holds_them() -> Result<()> {
        let cache = WeightCache::default();
        let source = Constant::from(Tensor::scalar(1u8)).id();
        let pack_in_new_plan = |value: u32| {
            let plan = PlanResources::new(&cache, usize::MAX);
            let packed = plan.weights.get_or_pack([source], &[], || Ok((value, 100)))?;
            assert_eq!(plan.footprint().packed.into_values().collect::<Vec<_>>(), [100]);
            Result::<_>::Ok(packed)
        };
        let first = pack_in_new_plan(1)?;
        assert_eq!((*pack_in_new_plan(2)?, cache.bytes()), (1, 100));
        drop(first);
        assert_eq!(cache.bytes(), 0);
        assert_eq!(*pack_in_new_plan(3)?, 3);
        Ok(())
    }

    #[test]
    fn tables_and_states_start_afresh_in_each_plan() {
        let cache = WeightCache::default();
        for _ in 0..2 {
            let plan = PlanResources::new(&cache, 40);
            let context = plan.context(Precision::F32, &Sequential);
            assert!(context.tables().reserve::<u32>(10).is_ok());
            assert_eq!(context.tables().reserve::<u8>(1).unwrap_err().kind(), ErrorKind::Limit);
            let count = || context.plan_state::<AtomicUsize>().fetch_add(1, Ordering::Relaxed);
            assert_eq!([count(), count()], [0, 1]);
        }
    }
}
