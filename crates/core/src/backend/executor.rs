//! The threads that a workload may use. The runtime's pool implements this, so that backends need no threads of
//! their own.

/// Runs the tasks of a workload, on several threads if it has them.
pub trait Executor: Sync {
    /// The most tasks that run at once.
    fn threads(&self) -> usize;

    /// Calls `task(index, worker)` once for each index below `count`, and returns when all are done.
    ///
    /// `worker` is below [`Self::threads`], and differs between calls that run at the same time.
    fn run(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync));

    /// Whether the caller wants the run to end. A workload that can take very long asks now and then, from any
    /// thread, and then fails with an error of the kind [`Cancelled`](crate::ErrorKind::Cancelled).
    fn should_stop(&self) -> bool {
        false
    }
}

/// Runs every task on the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sequential;

impl Executor for Sequential {
    fn threads(&self) -> usize {
        1
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        (0..count).for_each(|index| task(index, 0));
    }
}
