//! Which cores a thread may run on. Only Linux and Android let a program ask and choose: elsewhere these do nothing.

use crate::error::{Error, Result};

/// Checks that the process may use each of these cores.
pub(super) fn check_allowed(cores: &[usize]) -> Result<()> {
    let allowed =
        allowed_cores().ok_or_else(|| Error::Settings("this system has no thread affinity".into()))?;
    if cores.is_empty() || cores.iter().any(|core| !allowed.contains(core)) {
        return Err(Error::Settings(format!("the affinity {cores:?} must be some of the cores {allowed:?}")));
    }
    Ok(())
}

pub(super) use system::{allowed_cores, confine_this_thread, current_core, move_this_thread_off};

#[cfg(any(target_os = "linux", target_os = "android"))]
mod system {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

    pub fn current_core() -> Option<usize> {
        Some(sched_getcpu())
    }

    /// The cores that this thread may run on.
    pub fn allowed_cores() -> Option<Vec<usize>> {
        let set = sched_getaffinity(None).ok()?;
        Some((0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect())
    }

    /// Lets this thread run only on these cores, which must be among the [`allowed_cores`].
    pub fn confine_this_thread(cores: &[usize]) {
        let mut set = CpuSet::new();
        cores.iter().for_each(|&core| set.set(core));
        // This fails only if the cores have gone offline since, and then any other will do.
        let _ = sched_setaffinity(None, &set);
    }

    /// Moves this thread off a core, if it may use another, and then lets it run anywhere that it could before.
    /// This happens during runs, so it must not allocate.
    pub fn move_this_thread_off(core: usize) {
        let Ok(all) = sched_getaffinity(None) else { return };
        let mut others = all;
        if core < CpuSet::MAX_CPU {
            others.unset(core);
        }
        if sched_setaffinity(None, &others).is_ok() {
            let _ = sched_setaffinity(None, &all);
        }
    }
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
mod system {
    pub fn allowed_cores() -> Option<Vec<usize>> {
        None
    }

    pub fn current_core() -> Option<usize> {
        None
    }

    pub fn confine_this_thread(_: &[usize]) {}

    pub fn move_this_thread_off(_: usize) {}
}
