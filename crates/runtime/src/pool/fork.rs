//! How one caller shares its tasks with the pool's threads.
//!
//! The caller stores its job, then publishes how many tasks are unclaimed. A worker looks at the job only once
//! it has claimed a task, and the caller returns only once every claimed task is reported done. So the job
//! outlives every use of it, and a worker that is slow to wake is never waited for.

use std::any::Any;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{LockResult, PoisonError};
use std::time::Duration;

use super::sync::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use super::sync::{
    AtomicBool, AtomicIsize, AtomicUsize, Condvar, Distance, Mutex, UnsafeCell, current_core, fence,
    spin_until,
};

/// The tasks of one fork.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub count: usize,
    /// Takes a task's index and its worker's number.
    pub task: &'a (dyn Fn(usize, usize) + Sync),
    pub around: Option<&'a Around<'a>>,
}

/// Takes the number of a pool thread, and calls what runs that thread's share of the tasks.
pub(super) type Around<'a> = dyn Fn(usize, &mut dyn FnMut()) + Sync + 'a;

impl Job<'_> {
    pub fn run_alone(&self) {
        (0..self.count).for_each(|index| (self.task)(index, 0));
    }
}

pub(super) struct Forks {
    offer: Line<Offer>,
    /// How many tasks the workers have ever finished. Resetting it would cost each fork a cache miss.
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
    /// The job, whose references dangle between forks, and its caller's core.
    job: UnsafeCell<MaybeUninit<(Job<'static>, u32)>>,
    stopped: AtomicBool,
}

/// Keeps a value off the cache lines of its neighbours.
#[repr(align(128))]
struct Line<T>(T);

// SAFETY: only the job's cell is not `Sync`, and the protocol above orders its uses.
unsafe impl Sync for Forks {}

impl Forks {
    pub fn new(spin: Duration) -> Self {
        let job = UnsafeCell::new(MaybeUninit::uninit());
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

    /// Runs a job of at least one task, as worker 0 and on whichever workers come in time.
    pub fn fork(&self, job: Job<'_>) {
        let shared = isize::try_from(job.count - 1).ok();
        let Some(shared) = shared.filter(|_| !self.busy.0.swap(true, Acquire)) else {
            return job.run_alone();
        };
        let done_before = self.done.0.load(Relaxed);
        // SAFETY: `busy` keeps other callers out, and no worker holds a claim between forks. The cast changes only
        // the lifetime, and nothing uses the job once this call has returned.
        self.offer
            .0
            .job
            .with_mut(|slot| unsafe { slot.cast::<(Job<'_>, u32)>().write((job, current_core())) });
        self.offer.0.unclaimed.swap(shared, Release);
        self.idle_workers.wake();

        let others = job.count - self.take_part(0, &Job { around: None, ..job }, 0);
        let finished = || self.done.0.load(Acquire).wrapping_sub(done_before) == others;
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
        let mut distance = Distance::default();
        while !stopped.load(Relaxed) {
            if !spin_until(self.spin, called) {
                self.idle_workers.sleep_unless(called);
            } else if let Some(left) = self.claim() {
                // SAFETY: the claim keeps the caller in `fork`, and its job alive and unchanged, until the
                // task is added to `done`.
                let (job, core) = job.with(|job| unsafe { (*job).assume_init() });
                distance.keep_from(core);
                let ran = self.take_part(worker, &job, job.count - left);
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
    fn take_part(&self, worker: usize, job: &Job<'_>, first: usize) -> usize {
        let mut claimed = 0;
        let later = std::iter::from_fn(|| self.claim()).map(|left| job.count - left);
        let mut tasks = std::iter::once(first).chain(later).inspect(|_| claimed += 1);
        let mut share = || tasks.by_ref().for_each(|index| (job.task)(index, worker));
        let outcome = catch_unwind(AssertUnwindSafe(|| match job.around {
            Some(around) => around(worker, &mut share),
            None => share(),
        }));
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
