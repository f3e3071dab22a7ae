//! How one caller shares its tasks with the pool's threads.
//!
//! The caller stores its job, then publishes how many tasks are unclaimed. A worker looks at the job only once
//! it has claimed a task, and the caller returns only once every claimed task is reported done. So the job
//! outlives every use of it, and a worker that is slow to wake is never waited for.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{LockResult, PoisonError};
use std::time::Duration;

use super::sync::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use super::sync::{AtomicBool, AtomicIsize, AtomicUsize, Condvar, Mutex, UnsafeCell, fence, spin_until};

/// Given a worker's number, runs each task that the iterator claims for it.
pub(super) type Work<'a> = dyn Fn(usize, &mut dyn Iterator<Item = usize>) + Sync + 'a;

pub(super) struct Forks {
    offer: Line<Offer>,
    /// How many tasks the workers have finished.
    done: Line<AtomicUsize>,
    /// Whether some caller has a fork under way.
    busy: Line<AtomicBool>,
    idle_workers: Sleepers,
    waiting_caller: Sleepers,
    panicked: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    spin: Duration,
}

/// All that a spinning worker reads, on one cache line.
struct Offer {
    /// Counts down, and past zero when several claim the last task.
    unclaimed: AtomicIsize,
    job: UnsafeCell<Job>,
    stopped: AtomicBool,
}

#[derive(Clone, Copy)]
struct Job {
    work: *const Work<'static>,
    count: usize,
}

/// Keeps a value off the cache lines of its neighbours.
#[repr(align(128))]
struct Line<T>(T);

// SAFETY: only the job is neither. It points to something `Sync`, and the protocol above orders its uses.
unsafe impl Send for Forks {}
// SAFETY: as for `Send`.
unsafe impl Sync for Forks {}

impl Forks {
    pub fn new(spin: Duration) -> Self {
        let nothing: &'static Work<'static> = &|_, _| {};
        let job = UnsafeCell::new(Job { work: nothing, count: 0 });
        Self {
            offer: Line(Offer { unclaimed: AtomicIsize::new(0), job, stopped: AtomicBool::new(false) }),
            done: Line(AtomicUsize::new(0)),
            busy: Line(AtomicBool::new(false)),
            idle_workers: Sleepers::new(),
            waiting_caller: Sleepers::new(),
            panicked: AtomicBool::new(false),
            panic: Mutex::new(None),
            spin,
        }
    }

    /// Runs `count` tasks, which is at least one, as worker 0 and on whichever workers come in time.
    pub fn fork(&self, count: usize, work: &Work<'_>) {
        let shared = isize::try_from(count - 1).ok();
        let Some(shared) = shared.filter(|_| !self.busy.0.swap(true, Acquire)) else {
            return work(0, &mut (0..count));
        };
        // SAFETY: only the lifetime changes, and nothing follows the pointer once this call has returned.
        let erased = unsafe { std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work) };
        // SAFETY: `busy` keeps other callers out, and no worker holds a claim between forks.
        self.offer.0.job.with_mut(|job| unsafe { *job = Job { work: erased, count } });
        self.done.0.store(0, Relaxed);
        self.offer.0.unclaimed.swap(shared, Release);
        self.idle_workers.wake();

        let others = count - self.take_part(0, work, count, 0);
        let finished = || self.done.0.load(Acquire) == others;
        while !spin_until(self.spin, finished) {
            self.waiting_caller.sleep_unless(finished);
        }
        let panic = self.panicked.load(Relaxed).then(|| {
            self.panicked.store(false, Relaxed);
            unpoisoned(self.panic.lock()).take()
        });
        self.busy.0.store(false, Release);
        if let Some(panic) = panic.flatten() {
            resume_unwind(panic);
        }
    }

    /// The life of a pool thread, until [`Self::stop`].
    pub fn serve(&self, worker: usize) {
        let Offer { unclaimed, job, stopped } = &self.offer.0;
        let called = || unclaimed.load(Relaxed) > 0 || stopped.load(Relaxed);
        while !stopped.load(Relaxed) {
            if !spin_until(self.spin, called) {
                self.idle_workers.sleep_unless(called);
            } else if let Some(left) = self.claim() {
                // SAFETY: the claim keeps the caller in `fork`, and its job alive and unchanged, until the
                // task is added to `done`.
                let (work, count) = job.with(|job| unsafe { (&*(*job).work, (*job).count) });
                let ran = self.take_part(worker, work, count, count - left);
                self.done.0.fetch_add(ran, Release);
                self.waiting_caller.wake();
            }
        }
    }

    pub fn stop(&self) {
        self.offer.0.stopped.store(true, Relaxed);
        self.idle_workers.wake();
    }

    /// Takes a task, and says how many were left before.
    fn claim(&self) -> Option<usize> {
        let unclaimed = &self.offer.0.unclaimed;
        if unclaimed.load(Relaxed) <= 0 {
            return None;
        }
        usize::try_from(unclaimed.fetch_sub(1, AcqRel)).ok().filter(|&left| left > 0)
    }

    /// Runs the task `first` and all others that it can claim, and counts them. After a panic it only counts.
    fn take_part(&self, worker: usize, work: &Work<'_>, count: usize, first: usize) -> usize {
        let mut claimed = 0;
        let later = std::iter::from_fn(|| self.claim()).map(|left| count - left);
        let mut tasks = std::iter::once(first).chain(later).inspect(|_| claimed += 1);
        let outcome = catch_unwind(AssertUnwindSafe(|| work(worker, &mut tasks)));
        if let Err(panic) = outcome {
            tasks.for_each(drop);
            // Dropping an earlier payload could panic again, with tasks still running.
            std::mem::forget(unpoisoned(self.panic.lock()).replace(panic));
            self.panicked.store(true, Relaxed);
        }
        claimed
    }
}

/// Where threads sleep. Waking costs no system call while none does.
struct Sleepers {
    any: AtomicBool,
    lock: Mutex<()>,
    bell: Condvar,
}

impl Sleepers {
    fn new() -> Self {
        Self { any: AtomicBool::new(false), lock: Mutex::new(()), bell: Condvar::new() }
    }

    /// Sleeps until the next [`Self::wake`] at the latest.
    fn sleep_unless(&self, ready: impl Fn() -> bool) {
        let guard = unpoisoned(self.lock.lock());
        self.any.store(true, Relaxed);
        // With the fence in `wake`: either this thread sees the news, or that one sees `any`.
        fence(SeqCst);
        if !ready() {
            drop(self.bell.wait(guard));
        }
    }

    fn wake(&self) {
        fence(SeqCst);
        if self.any.load(Relaxed) {
            let guard = unpoisoned(self.lock.lock());
            self.any.store(false, Relaxed);
            drop(guard);
            self.bell.notify_all();
        }
    }
}

fn unpoisoned<T>(result: LockResult<T>) -> T {
    result.unwrap_or_else(PoisonError::into_inner)
}
