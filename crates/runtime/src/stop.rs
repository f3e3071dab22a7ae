//! The two ways to end work early: cancelling one run, and interrupting whatever an engine is doing.
//!
//! Both are polled, through a [`StopCheck`], before each layer is planned or run. A workload that has started
//! is not stopped, unless it polls too, through its [`Stoppable`] executor. Recurrences do.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use inferrite_core::backend::Executor;

use crate::error::{Error, Result};

/// Stops one run of a [`Runner`](crate::Runner) from any thread.
#[derive(Clone, Debug)]
pub struct Canceller {
    /// The number of the run that it stops. A runner numbers its runs from 1.
    run: u64,
    /// The number of the runner's latest run that was cancelled, or 0. All its cancellers share this.
    cancelled: Arc<AtomicU64>,
}

impl Canceller {
    /// The canceller of a new runner's first run.
    pub(crate) fn for_first_run() -> Self {
        Self { run: 1, cancelled: Arc::default() }
    }

    /// Makes this the canceller of the following run. Clones that were handed out before do not affect that one.
    pub(crate) fn advance(&mut self) {
        self.run += 1;
    }

    #[inline]
    fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed) == self.run
    }

    /// Makes the run end with [`Error::Cancelled`] before it plans or runs another layer, even if it has not
    /// begun yet. Once that run is over, this does nothing.
    pub fn cancel(&self) {
        self.cancelled.fetch_max(self.run, Ordering::Relaxed);
    }
}

/// A callback that an engine polls before it plans or runs each layer. See
/// [`Settings::interrupt`](crate::Settings::interrupt).
#[derive(Clone)]
pub struct Interrupt(Arc<dyn Fn() -> bool + Send + Sync>);

impl Interrupt {
    /// `should_stop` is called very often, and from any thread that is working for the engine.
    pub fn new(should_stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(should_stop))
    }
}

impl fmt::Debug for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Interrupt")
    }
}

/// Tells whether the work in hand should stop.
#[derive(Clone, Copy)]
pub(crate) struct StopCheck<'a> {
    /// That of the current run. Building an engine and describing it have none.
    pub canceller: Option<&'a Canceller>,
    pub interrupt: Option<&'a Interrupt>,
}

impl StopCheck<'_> {
    #[inline]
    pub fn is_requested(self) -> bool {
        self.canceller.is_some_and(Canceller::is_cancelled)
            || self.interrupt.is_some_and(|Interrupt(should_stop)| should_stop())
    }

    /// Gives [`Error::Cancelled`] if a stop is requested.
    #[inline]
    pub fn check(self) -> Result<()> {
        if self.is_requested() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// An executor through which a workload can also learn that its run should stop.
pub(crate) struct Stoppable<'a> {
    pub threads: &'a dyn Executor,
    pub stop: StopCheck<'a>,
}

impl Executor for Stoppable<'_> {
    fn threads(&self) -> usize {
        self.threads.threads()
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.threads.run(count, task);
    }

    fn should_stop(&self) -> bool {
        self.stop.is_requested()
    }
}
