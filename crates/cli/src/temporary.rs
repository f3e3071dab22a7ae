//! Temporary files that are removed even if a signal ends the command.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Context;

/// Every temporary file that exists. Whoever makes, renames or removes one holds this lock meanwhile.
static EXISTING: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

fn existing() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    EXISTING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A hidden file that is removed unless it gets its final name.
pub struct TemporaryFile(PathBuf);

impl TemporaryFile {
    /// Makes an empty file, and opens it for writing.
    pub fn create_in(folder: &Path) -> io::Result<(Self, File)> {
        #[cfg(unix)]
        signals::watch()?;
        let mut existing = existing();
        // `File::create_new` gives the usual permissions, where a temporary file would be private.
        let (file, path) = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?.keep()?;
        existing.insert(path.clone());
        Ok((Self(path), file))
    }
}

/// A temporary file that has been written, and the name that it is to get.
pub struct PendingRename {
    pub from: TemporaryFile,
    pub to: PathBuf,
}

/// Gives files their final names. A signal that comes meanwhile waits until all have them.
pub fn rename_all(renames: &[PendingRename]) -> anyhow::Result<()> {
    let mut existing = existing();
    for PendingRename { from: TemporaryFile(from), to } in renames {
        fs::rename(from, to).with_context(|| format!("cannot write {}", to.display()))?;
        existing.remove(from);
    }
    Ok(())
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        let mut existing = existing();
        if existing.remove(&self.0) {
            _ = fs::remove_file(&self.0);
        }
    }
}

#[cfg(unix)]
mod signals {
    //! A thread that waits for the signals that end the command.

    use std::ffi::c_int;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::{fs, io, ptr, thread};

    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    use signal_hook::iterator::Signals;

    /// From now on, a signal that ends the command removes the temporary files first.
    pub fn watch() -> io::Result<()> {
        static WATCHING: AtomicBool = AtomicBool::new(false);

        if WATCHING.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let fatal = [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal));
        let mut signals = Signals::new(fatal)?;
        thread::Builder::new().spawn(move || {
            for signal in signals.forever() {
                // The lock is held to the end, so that no other file appears.
                let existing = super::existing();
                existing.iter().for_each(|path| _ = fs::remove_file(path));
                // Dying of the signal, rather than exiting, tells a shell to leave its loop too.
                _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        })?;
        Ok(())
    }

    /// `nohup` and a script's `&` start a command with signals ignored, and those must stay so.
    #[allow(unsafe_code)]
    fn is_ignored(signal: c_int) -> bool {
        // SAFETY: zeros are a valid `sigaction`, and without a new action the call only reports the current one.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
        }
    }
}
