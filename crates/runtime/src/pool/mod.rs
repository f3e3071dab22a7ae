//! The threads that workloads fork on.

mod affinity;
#[allow(unsafe_code)]
mod fork;
mod sync;
mod topology;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;

use fork::{Forks, Job};
use inferrite_core::backend::trace::{TARGET, TASK, field};
use inferrite_core::backend::{Executor, WorkloadId};
use topology::Topology;
use tracing::{Dispatch, Span, trace_span};

use crate::{Error, Result, Settings};

/// More threads than any machine has use for.
const MAX_THREADS: usize = 4096;

/// A fork-join pool. Each engine has its own.
///
/// The caller works too, as worker 0, and each of the pool's threads keeps its own number. A caller that finds
/// the pool busy runs all its tasks itself. A task's panic is passed on to the caller.
pub struct Pool {
    forks: Arc<Forks>,
    workers: Vec<JoinHandle<()>>,
    /// How many runners are at work. If they fill most of the cores, a fork would only wait for its turn.
    callers: AtomicUsize,
}

/// Counts a runner among a pool's callers, until it is dropped.
pub(crate) struct Caller<'a>(&'a Pool);

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.0.callers.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Pool {
    /// Starts the threads that [`Settings::threads`], [`Settings::affinity`] and [`Settings::spin`] describe.
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut cores: Vec<Vec<usize>> = Vec::new();
        let threads = match (&settings.affinity, settings.threads) {
            (Some(pinned), threads) => {
                affinity::check(pinned)?;
                cores.extend(pinned.iter().map(|&core| vec![core]));
                threads.unwrap_or(pinned.len())
            }
            (None, Some(1)) => 1,
            (None, threads) => {
                let topology = Topology::of_this_machine();
                let threads = threads.unwrap_or(topology.threads);
                cores.extend(topology.fast.filter(|fast| threads <= fast.len()));
                threads
            }
        };
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Settings(format!("threads must be from 1 to {MAX_THREADS}, not {threads}")));
        }

        let mut pool =
            Self { forks: Arc::new(Forks::new(settings.spin)), workers: Vec::new(), callers: 0.into() };
        let (starting, started) = std::sync::mpsc::channel::<()>();
        for worker in 1..threads {
            let starting = starting.clone();
            let (forks, cores) = (pool.forks.clone(), cores.get(worker % cores.len().max(1)).cloned());
            let thread = std::thread::Builder::new().name(format!("inferrite-{worker}")).spawn(move || {
                cores.inspect(|cores| affinity::confine_this_thread(cores));
                drop(starting);
                forks.serve(worker);
            });
            pool.workers.push(thread.map_err(Error::Thread)?);
        }
        // A thread allocates as it starts, which must be over before any run. This ends with the last sender.
        drop(starting);
        started.iter().for_each(drop);
        Ok(pool)
    }

    pub(crate) fn join(&self) -> Option<Caller<'_>> {
        (!self.workers.is_empty()).then(|| {
            self.callers.fetch_add(1, Ordering::Relaxed);
            Caller(self)
        })
    }

    /// The pool, with a span under `parent` for each thread's share of each fork.
    pub(crate) fn traced<'a>(&'a self, parent: &'a Span, id: WorkloadId) -> Traced<'a> {
        Traced { pool: self, parent, id, dispatch: tracing::dispatcher::get_default(Dispatch::clone) }
    }

    fn fork(&self, job: Job<'_>) {
        let crowded = || 2 * self.callers.load(Ordering::Relaxed) > self.threads();
        if job.count <= 1 || self.workers.is_empty() || crowded() {
            job.run_alone()
        } else {
            self.forks.fork(job)
        }
    }
}

impl Executor for Pool {
    fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.fork(Job { count, task, around: None });
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.forks.stop();
        // Workers catch the panics of their tasks, so there is no failure to report.
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads()).finish()
    }
}

pub(crate) struct Traced<'a> {
    pool: &'a Pool,
    parent: &'a Span,
    id: WorkloadId,
    /// The caller's subscriber, which need not be the global one.
    dispatch: Dispatch,
}

impl Executor for Traced<'_> {
    fn threads(&self) -> usize {
        self.pool.threads()
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        let around = |worker: usize, share: &mut dyn FnMut()| {
            let _subscriber = tracing::dispatcher::set_default(&self.dispatch);
            let (parent, id, n) = (self.parent, self.id.0, worker as u64);
            trace_span!(target: TARGET, parent: parent, TASK, { field::ID } = id, { field::WORKER } = n)
                .in_scope(share);
        };
        self.pool.fork(Job { count, task, around: Some(&around) });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::time::Duration;

    use super::*;

    #[test]
    fn callers_that_fill_the_cores_work_alone() -> Result<()> {
        let pool = Pool::new(&Settings { threads: Some(2), ..Settings::default() })?;
        let (_first, second) = (pool.join(), pool.join());
        pool.run(8, &|_, worker| {
            assert_eq!(worker, 0);
            std::thread::sleep(Duration::from_millis(1));
        });

        drop(second);
        let both = Barrier::new(2);
        pool.run(2, &|_, _| _ = both.wait());
        Ok(())
    }
}
