//! Stopping a run from another thread, or from a signal handler.

use std::mem::MaybeUninit;

use inferrite::Canceller;

use crate::pointers::{create_handle, free_handle, required};
use crate::{InferriteRunner, InferriteStatus};

/// Stops one run of a runner. Any thread may use it, also while the runner is busy or after it is freed.
pub struct InferriteCanceller(Canceller);

/// Makes a canceller for the runner's next run, and no other. The runner must not be running.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_canceller_new(
    runner: Option<&InferriteRunner>,
    canceller: Option<&mut MaybeUninit<Option<Box<InferriteCanceller>>>>,
) -> InferriteStatus {
    create_handle(canceller, || Ok(InferriteCanceller(required(runner, "runner")?.runner.canceller())))
}

/// Makes the run end with INFERRITE_STATUS_CANCELLED before its next layer, even if it has not begun yet.
///
/// Once that run is over, or for NULL, this does nothing. A signal handler may call it.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_canceller_cancel(canceller: Option<&InferriteCanceller>) {
    if let Some(InferriteCanceller(canceller)) = canceller {
        canceller.cancel();
    }
}

/// Frees a canceller, unless it is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_canceller_free(canceller: Option<Box<InferriteCanceller>>) {
    free_handle(canceller);
}
