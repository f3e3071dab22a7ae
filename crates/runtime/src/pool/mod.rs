//! The threads that workloads split their work over.
//!
//! | Module | Its job |
//! |---|---|
//! | [`threads`] | The [`Pool`]: starts and stops the threads, and decides whether a fork is worth it |
//! | [`fork`] | The protocol by which a caller and the threads share the tasks of one fork |
//! | [`sync`] | What that protocol needs from the system, which its model-checking test replaces |
//! | [`topology`] | How many threads suit this machine, and on which cores |
//! | [`affinity`] | The system calls that tie threads to cores |

mod affinity;
#[allow(unsafe_code)]
mod fork;
mod sync;
mod threads;
mod topology;

pub use threads::Pool;
