//! Inferrite's C library. `include/inferrite.h` is generated from this crate, and `docs/c.md` explains it.
//!
//! The doc comments of public items become the header's comments, so they speak of NULL and use C's names.
//!
//! # Pointer rules
//!
//! Every function relies on the same things: a pointer is null or points to what its type and any length beside it
//! say, strings end in a zero byte, and a handle has not been freed.
//!
//! # A whole program
//!
//! ```c
#![doc = include_str!("../examples/run.c")]
//! ```

#![expect(clippy::missing_safety_doc, reason = "the pointer rules above hold for all")]

mod backends;
mod canceller;
mod device_memory;
mod engine;
#[cfg(feature = "media")]
mod media;
mod options;
mod pointers;
/// cbindgen:ignore
mod release_0_1;
mod runner;
mod signatures;
mod state;
mod status;
mod tensor;

use std::ffi::c_char;

pub use backends::*;
pub use canceller::*;
pub use device_memory::*;
pub use engine::*;
#[cfg(feature = "media")]
pub use media::*;
pub use options::{INFERRITE_NO_SPIN, InferriteOptions};
pub use runner::*;
pub use signatures::*;
pub use state::*;
pub use status::*;
pub use tensor::*;

/// The library's version, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
