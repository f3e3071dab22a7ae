//! The runners behind an engine's calls.
//!
//! Rust gives each thread a runner of its own. Python's callers know of no runners, so each call borrows an idle
//! one, or makes another. A state has only one, for it to carry from call to call.

use std::sync::{Mutex, MutexGuard, PoisonError};

use inferrite::Runner;
use inferrite::runtime::Result;

/// The runners of one state, and so of all signatures that share it.
pub struct Runners {
    /// For the signatures that have state. A call holds its lock throughout, so callers take turns.
    with_state: Mutex<Runner>,
    /// For those that have none.
    idle: Mutex<Vec<Runner>>,
}

impl Runners {
    pub fn new(engine: &inferrite::Engine) -> Self {
        Self { with_state: Mutex::new(engine.runner()), idle: Mutex::default() }
    }

    /// Lends a runner that has `signature` selected. `engine` is that signature's.
    pub fn lend<T>(
        &self,
        engine: &inferrite::Engine,
        signature: Option<&str>,
        work: impl FnOnce(&mut Runner) -> Result<T>,
    ) -> Result<T> {
        if !engine.states().is_empty() {
            return work(lock(&self.with_state).select(signature)?);
        }
        let mut runner = lock(&self.idle).pop().unwrap_or_else(|| engine.runner());
        let result = runner.select(signature).and_then(work);
        lock(&self.idle).push(runner);
        result
    }

    pub fn reset_state(&self) {
        lock(&self.with_state).reset_state();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
