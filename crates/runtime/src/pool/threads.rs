//! The [`Pool`]: an engine's threads, as the [`Executor`] that workloads fork on.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use inferrite_core::backend::trace::{TARGET, TASK, field};
use inferrite_core::backend::{Executor, WorkloadId};
use tracing::{Dispatch, Span, trace_span};

use super::affinity;
use super::fork::{ForkJoin, Tasks};
use super::topology::Topology;
use crate::error::{Error, Result};
use crate::settings::Settings;

/// More threads than any machine has use for.
const MAX_THREADS: usize = 4096;

/// A fork-join pool. Each engine has its own.
///
/// The caller works too, as worker 0, and each of the pool's threads keeps its own number. A caller that finds
/// the pool busy runs all its tasks itself. A task's panic is passed on to the caller.
pub struct Pool {
    fork_join: Arc<ForkJoin>,
    workers: Vec<JoinHandle<()>>,
    /// How many runners are executing a plan at this moment.
    callers: AtomicUsize,
}

/// Counts a runner among a pool's callers, until it is dropped.
pub(crate) struct CallerGuard<'a>(&'a Pool);

impl Drop for CallerGuard<'_> {
    fn drop(&mut self) {
        self.0.callers.fetch_sub(1, Ordering::Relaxed);
    }
}

/// How many threads a pool has, and where they may run.
struct ThreadChoice {
    /// The caller included.
    count: usize,
    pinning: Pinning,
}

enum Pinning {
    /// Wherever the system puts them.
    Anywhere,
    /// Each on any of these cores.
    AnyOf(Vec<usize>),
    /// Each on one of these cores, round-robin by its number. The first core is left for the caller.
    OneEach(Vec<usize>),
}

impl ThreadChoice {
    fn new(settings: &Settings) -> Result<Self> {
        if let Some(cores) = &settings.affinity {
            affinity::check_allowed(cores)?;
            let count = settings.threads.unwrap_or(cores.len());
            return Ok(Self { count, pinning: Pinning::OneEach(cores.clone()) });
        }
        // With no thread to place, the machine's topology is not worth reading.
        if settings.threads == Some(1) {
            return Ok(Self { count: 1, pinning: Pinning::Anywhere });
        }
        let topology = Topology::of_this_machine();
        let count = settings.threads.unwrap_or(topology.threads);
        let pinning = match topology.fast_cores {
            Some(fast_cores) if count <= fast_cores.len() => Pinning::AnyOf(fast_cores),
            _ => Pinning::Anywhere,
        };
        Ok(Self { count, pinning })
    }

    /// The cores that a worker is confined to, if it is.
    fn cores_of(&self, worker: usize) -> Option<Vec<usize>> {
        match &self.pinning {
            Pinning::Anywhere => None,
            Pinning::AnyOf(cores) => Some(cores.clone()),
            Pinning::OneEach(cores) => Some(vec![cores[worker % cores.len()]]),
        }
    }
}

impl Pool {
    /// Starts the threads that [`Settings::threads`], [`Settings::affinity`] and [`Settings::spin`] describe.
    pub fn new(settings: &Settings) -> Result<Self> {
        let threads = ThreadChoice::new(settings)?;
        if !(1..=MAX_THREADS).contains(&threads.count) {
            let message = format!("threads must be from 1 to {MAX_THREADS}, not {}", threads.count);
            return Err(Error::Settings(message));
        }

        // If a thread cannot start, dropping this stops those that have.
        let mut pool = Self {
            fork_join: Arc::new(ForkJoin::new(settings.spin)),
            workers: Vec::new(),
            callers: AtomicUsize::new(0),
        };
        // A thread allocates as it starts, which must be over before any run. Nothing is sent on this channel: each
        // thread drops its sender when it is ready, and the channel closes with the last.
        let (still_starting, all_started) = mpsc::channel::<()>();
        for worker in 1..threads.count {
            let still_starting = still_starting.clone();
            let fork_join = pool.fork_join.clone();
            let cores = threads.cores_of(worker);
            let thread = std::thread::Builder::new().name(format!("inferrite-{worker}")).spawn(move || {
                if let Some(cores) = cores {
                    affinity::confine_this_thread(&cores);
                }
                drop(still_starting);
                fork_join.serve(worker);
            });
            pool.workers.push(thread.map_err(Error::Thread)?);
        }
        drop(still_starting);
        let _closed = all_started.recv();
        Ok(pool)
    }

    /// Counts a runner as being at work, until the guard is dropped. A pool without workers need not count.
    pub(crate) fn register_caller(&self) -> Option<CallerGuard<'_>> {
        if self.workers.is_empty() {
            return None;
        }
        self.callers.fetch_add(1, Ordering::Relaxed);
        Some(CallerGuard(self))
    }

    /// The pool, with a span under `parent` for each thread's share of each fork.
    pub(crate) fn traced<'a>(&'a self, parent: &'a Span, workload: WorkloadId) -> TracedPool<'a> {
        TracedPool {
            pool: self,
            parent,
            workload,
            subscriber: tracing::dispatcher::get_default(Dispatch::clone),
        }
    }

    fn fork(&self, tasks: Tasks<'_>) {
        if tasks.count <= 1 || self.workers.is_empty() || self.is_crowded() {
            tasks.run_on_caller();
        } else {
            self.fork_join.fork(tasks);
        }
    }

    /// Whether the callers alone fill more than half the cores. Workers would then only take cores from them.
    fn is_crowded(&self) -> bool {
        2 * self.callers.load(Ordering::Relaxed) > self.threads()
    }
}

impl Executor for Pool {
    fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.fork(Tasks { count, run: task, wrap_share: None });
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.fork_join.stop();
        // Workers catch the panics of their tasks, so there is no failure to report.
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads()).finish()
    }
}

/// The executor of a workload that is being traced. See [`Pool::traced`].
pub(crate) struct TracedPool<'a> {
    pool: &'a Pool,
    parent: &'a Span,
    workload: WorkloadId,
    /// The caller's subscriber, which need not be the global one that the pool's threads would use.
    subscriber: Dispatch,
}

impl Executor for TracedPool<'_> {
    fn threads(&self) -> usize {
        self.pool.threads()
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        let in_span = |worker: usize, run_share: &mut dyn FnMut()| {
            let _subscriber = tracing::dispatcher::set_default(&self.subscriber);
            let span = trace_span!(
                target: TARGET,
                parent: self.parent,
                TASK,
                { field::ID } = self.workload.0,
                { field::WORKER } = worker as u64
            );
            span.in_scope(run_share);
        };
        self.pool.fork(Tasks { count, run: task, wrap_share: Some(&in_span) });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::time::Duration;

    use super::*;

    #[test]
    fn callers_that_fill_the_cores_work_alone() -> Result<()> {
        let pool = Pool::new(&Settings::default().with_threads(2))?;
        let _first = pool.register_caller();
        let second = pool.register_caller();
        pool.run(8, &|_, worker| {
            assert_eq!(worker, 0);
            std::thread::sleep(Duration::from_millis(1));
        });

        drop(second);
        // This returns only if the two tasks run at the same time.
        let both = Barrier::new(2);
        pool.run(2, &|_, _| _ = both.wait());
        Ok(())
    }
}
