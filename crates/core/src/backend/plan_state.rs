//! Values that last while the workloads of one plan are made, such as budgets. Each is found by its type.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::lock;

#[derive(Default)]
pub(super) struct PlanState(Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl PlanState {
    /// The plan's `T`, which `initial` makes if there is none yet.
    pub fn get_or_insert_with<T: Any + Send + Sync>(&self, initial: impl FnOnce() -> T) -> Arc<T> {
        let mut values = lock(&self.0);
        let value = values.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(initial()));
        value.clone().downcast().expect("each value is stored under its own type")
    }
}
