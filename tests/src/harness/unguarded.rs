//! The functions of `guard.rs` without any guard pages, for systems that have no `mmap`.

use inferrite_core::Result;
use inferrite_core::backend::{Buffers, Executor, Workload};

pub fn with_guarded_allocations<T>(make: impl FnOnce() -> T) -> T {
    make()
}

pub fn run(
    workload: &dyn Workload,
    buffers: Buffers<'_, '_>,
    executor: &dyn Executor,
    _side: super::GuardSide,
) -> Result<()> {
    workload.run(buffers, executor)
}
