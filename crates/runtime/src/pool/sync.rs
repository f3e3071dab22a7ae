//! What [`super::fork`] is built from. The `loom` test builds it from a model of the same.

pub(super) use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering, fence};
pub(super) use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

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
