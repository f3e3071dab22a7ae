//! What stands for guard pages on systems without `mmap`.

use inferrite_core::Result;
use inferrite_core::backend::{Buffers, Executor, Workload};

pub fn allocating<T>(make: impl FnOnce() -> T) -> T {
    make()
}

pub fn run(
    workload: &dyn Workload,
    buffers: Buffers<'_, '_>,
    executor: &dyn Executor,
    _: bool,
) -> Result<()> {
    workload.run(buffers, executor)
}
