//! Lets Ctrl-C stop a load or a run.
//!
//! Python only notes a signal, and calls its handler when the main thread next asks for that.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// How often signals are looked for. Each look takes the GIL, which can cost 5 ms beside a busy thread.
const INTERVAL: Duration = Duration::from_millis(100);

/// Loads on another thread, so that this one can answer a signal at once, even during a slow read.
///
/// If a handler raises, `abandoned` is set, and the work is left to notice that and end.
pub fn load<T: Send + 'static>(
    py: Python<'_>,
    abandoned: &AtomicBool,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    // As much as a main thread has, which OpenCL compilers count on.
    const STACK_BYTES: usize = 8 << 20;

    let (sender, receiver) = mpsc::channel();
    let loader = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || _ = sender.send(work()))?;
    py.detach(move || {
        loop {
            match receiver.recv_timeout(INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {
                    // A daemon thread may outlive the interpreter.
                    Python::try_attach(|py| py.check_signals())
                        .unwrap_or(Ok(()))
                        .inspect_err(|_| abandoned.store(true, Ordering::Relaxed))?;
                }
                received => {
                    loader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                    return Ok(received.expect("a loader that has not panicked has sent its result"));
                }
            }
        }
    })
}

/// What this thread's run knows of signals.
enum Watch {
    /// It is not running, or is not the main thread.
    Off,
    NextLookAt(Instant),
    Raised(PyErr),
}

thread_local! {
    static WATCH: RefCell<Watch> = const { RefCell::new(Watch::Off) };
    /// The addresses of the engines that this thread is inside a call of: several only within a signal's handler.
    static ENTERED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

/// Marks an engine as entered by this thread, until it is dropped.
struct Entry;

impl Entry {
    /// The interrupted call may hold the engine's locks, so a second one could wait for ever.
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

impl Drop for Entry {
    fn drop(&mut self) {
        ENTERED.with_borrow_mut(Vec::pop);
    }
}

/// Uses `engine` on this thread without the GIL. If a handler raises while it [asks](should_stop), so does this.
pub fn run<E, T: Send>(py: Python<'_>, engine: &E, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    let _entry = Entry::new(engine)?;
    WATCH.set(Watch::NextLookAt(Instant::now() + INTERVAL));
    let result = py.detach(work);
    match WATCH.replace(Watch::Off) {
        Watch::Raised(exception) => Err(exception),
        _ => Ok(result),
    }
}

/// For the engine to ask between layers.
pub fn should_stop() -> bool {
    let is_due = |watch: &Watch| matches!(watch, Watch::NextLookAt(time) if Instant::now() >= *time);
    if WATCH.with_borrow(is_due) {
        // A handler may run another engine, so nothing is borrowed meanwhile.
        let next = Python::try_attach(|py| look(py).unwrap_or_else(Watch::Raised));
        WATCH.set(next.unwrap_or(Watch::Off));
    }
    WATCH.with_borrow(|watch| matches!(watch, Watch::Raised(_)))
}

fn look(py: Python<'_>) -> PyResult<Watch> {
    py.check_signals()?;
    let threading = py.import("threading")?;
    let is_main = threading.call_method0("current_thread")?.is(&threading.call_method0("main_thread")?);
    Ok(if is_main { Watch::NextLookAt(Instant::now() + INTERVAL) } else { Watch::Off })
}
