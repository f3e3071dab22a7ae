//! Lets Ctrl-C stop a load or a run.
//!
//! Python only notes a signal when it comes. It calls the handler when the main thread next checks for signals,
//! which native code must do itself. There are two ways here:
//!
//! - [`load`] puts the work on another thread, and checks while it waits.
//! - [`run`] works on the calling thread, since a new one would cost more than a small model's run. The engine
//!   calls [`should_stop`] between layers, and that checks whenever enough time has passed.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// How often signals are checked for. Each check takes the GIL, which can cost 5 ms beside a busy thread.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Loads on another thread, so that this one can answer a signal at once, even during a slow read.
///
/// If a handler raises, `abandoned` is set, and the work is left to notice that and end.
pub fn load<T: Send + 'static>(
    py: Python<'_>,
    abandoned: &AtomicBool,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    /// As much as a main thread has, which OpenCL compilers count on.
    const STACK_BYTES: usize = 8 << 20;

    let (sender, receiver) = mpsc::channel();
    let loader = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || _ = sender.send(work()))?;
    py.detach(move || {
        loop {
            match receiver.recv_timeout(CHECK_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {
                    // Attaching fails if this is a daemon thread that has outlived the interpreter.
                    if let Some(Err(exception)) = Python::try_attach(|py| py.check_signals()) {
                        abandoned.store(true, Ordering::Relaxed);
                        return Err(exception);
                    }
                }
                received => {
                    loader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                    return Ok(received.expect("a loader that has not panicked has sent its result"));
                }
            }
        }
    })
}

/// Where this thread's run stands with signals.
enum SignalState {
    /// No check is needed: the thread is not in a run, or is not the main thread.
    Off,
    NextCheckAt(Instant),
    /// A handler has raised this, so the run is to stop and pass it on.
    Raised(PyErr),
}

thread_local! {
    static STATE: RefCell<SignalState> = const { RefCell::new(SignalState::Off) };
    /// The addresses of the engines that this thread is inside a call of: several only within a signal's handler.
    static ENTERED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

/// Marks an engine as entered by this thread, until it is dropped.
struct Entered;

impl Entered {
    /// Fails if the engine is entered already. The interrupted call may hold its locks, so a second call could wait
    /// for ever.
    fn new<E>(engine: &E) -> PyResult<Self> {
        let address = std::ptr::from_ref(engine).addr();
        if ENTERED.with_borrow(|entered| entered.contains(&address)) {
            return Err(PyRuntimeError::new_err(
                "a signal handler cannot use the engine that it has interrupted",
            ));
        }
        ENTERED.with_borrow_mut(|entered| entered.push(address));
        Ok(Self)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        ENTERED.with_borrow_mut(Vec::pop);
    }
}

/// Does `work` with `engine` on this thread, without the GIL. If a signal's handler raises meanwhile, so does this.
pub fn run<E, T: Send>(py: Python<'_>, engine: &E, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    let _entered = Entered::new(engine)?;
    STATE.set(SignalState::NextCheckAt(Instant::now() + CHECK_INTERVAL));
    let result = py.detach(work);
    match STATE.replace(SignalState::Off) {
        SignalState::Raised(exception) => Err(exception),
        _ => Ok(result),
    }
}

/// Whether a signal's handler has raised during this thread's run. The engine asks this between layers.
pub fn should_stop() -> bool {
    let is_due =
        |state: &SignalState| matches!(state, SignalState::NextCheckAt(time) if Instant::now() >= *time);
    if STATE.with_borrow(is_due) {
        // A handler may run another engine, so nothing is borrowed meanwhile.
        let next = Python::try_attach(|py| check_signals(py).unwrap_or_else(SignalState::Raised));
        STATE.set(next.unwrap_or(SignalState::Off));
    }
    STATE.with_borrow(|state| matches!(state, SignalState::Raised(_)))
}

/// Runs the handlers of pending signals, and says when to check next. Only the main thread ever has any.
fn check_signals(py: Python<'_>) -> PyResult<SignalState> {
    py.check_signals()?;
    let threading = py.import("threading")?;
    let is_main = threading.call_method0("current_thread")?.is(&threading.call_method0("main_thread")?);
    Ok(if is_main { SignalState::NextCheckAt(Instant::now() + CHECK_INTERVAL) } else { SignalState::Off })
}
