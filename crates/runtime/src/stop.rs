//! The two ways to end work early: cancelling one run, and interrupting whatever an engine is doing.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, Result, Settings};

/// Stops one run of a [`Runner`](crate::Runner) from any thread.
#[derive(Clone, Debug)]
pub struct Canceller {
    /// The number of the run that it stops.
    pub(crate) run: u64,
    /// The number of its runner's last run that was cancelled.
    pub(crate) cancelled: Arc<AtomicU64>,
}

impl Canceller {
    /// Makes the run end with [`Error::Cancelled`] before it plans or runs another layer, even if it has not
    /// begun yet. Once that run is over, this does nothing.
    pub fn cancel(&self) {
        self.cancelled.fetch_max(self.run, Ordering::Relaxed);
    }
}

/// A question that an engine asks before it plans or runs each layer. See [`Settings::interrupt`].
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

/// Everything that may stop the work in hand.
#[derive(Clone, Copy)]
pub(crate) struct Stop<'a> {
    canceller: Option<&'a Canceller>,
    interrupt: Option<&'a Interrupt>,
}

impl<'a> Stop<'a> {
    /// `canceller` is that of the current run, if this is one.
    pub fn new(settings: &'a Settings, canceller: Option<&'a Canceller>) -> Self {
        Self { canceller, interrupt: settings.interrupt.as_ref() }
    }

    #[inline]
    pub fn is_requested(self) -> bool {
        self.canceller.is_some_and(|canceller| canceller.cancelled.load(Ordering::Relaxed) == canceller.run)
            || self.interrupt.is_some_and(|Interrupt(should_stop)| should_stop())
    }

    #[inline]
    pub fn check(self) -> Result<()> {
        if self.is_requested() { Err(Error::Cancelled) } else { Ok(()) }
    }
}
