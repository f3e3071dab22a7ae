//! Ctrl-C in a conversation: it ends the answer that is being written, and at any other time the command.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

#[derive(Clone, Default)]
pub struct Interruption {
    is_requested: Arc<AtomicBool>,
    is_idle: Arc<AtomicBool>,
}

impl Interruption {
    /// Starts to handle Ctrl-C, on Unix.
    pub fn watch(&self) -> io::Result<()> {
        self.is_idle.store(true, SeqCst);
        #[cfg(unix)]
        {
            use signal_hook::consts::SIGINT;
            signal_hook::flag::register_conditional_default(SIGINT, self.is_idle.clone())?;
            signal_hook::flag::register(SIGINT, self.is_requested.clone())?;
        }
        Ok(())
    }

    /// Does some work during which Ctrl-C only sets [`Self::is_requested`].
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.is_requested.store(false, SeqCst);
        self.is_idle.store(false, SeqCst);
        let result = work();
        self.is_idle.store(true, SeqCst);
        result
    }

    pub fn is_requested(&self) -> bool {
        self.is_requested.load(SeqCst)
    }
}
