//! What [`super::fork`] is built from. The `loom` test builds it from a model of the same.

pub(super) use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering, fence};
pub(super) use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use super::affinity;

/// The core that a thread was last seen on, as a number that no core has if the system does not say.
pub(super) fn current_core() -> u32 {
    affinity::current().map_or(u32::MAX, |core| core as u32)
}

/// Keeps a worker off its caller's core. The scheduler wakes it there when the other cores sleep deeply, and is
/// slow to move a thread that never rests, so the two could take turns for a whole run.
#[derive(Default)]
pub(super) struct Distance {
    moved: Option<Instant>,
}

impl Distance {
    pub fn keep_from(&mut self, core: u32) {
        /// With more threads than cores there is nowhere better, so it is not tried at every fork.
        const REST: Duration = Duration::from_millis(5);

        if core != u32::MAX && core == current_core() && self.moved.is_none_or(|moved| moved.elapsed() > REST)
        {
            affinity::leave(core as usize);
            self.moved = Some(Instant::now());
        }
    }
}

pub(super) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// Watches for `ready`, and gives up after `patience`.
#[inline]
pub(super) fn spin_until(patience: Duration, ready: impl Fn() -> bool) -> bool {
    /// After this long the gap is not one between layers, and another thread may have use for the core.
    const SELFISH: Duration = Duration::from_micros(50);

    let mut start = None;
    while !patience.is_zero() {
        for _ in 0..32 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        let waited = start.get_or_insert_with(Instant::now).elapsed();
        if waited >= patience {
            break;
        } else if waited >= SELFISH {
            std::thread::yield_now();
        }
    }
    ready()
}
