//! Inferrite's C library. `include/inferrite.h` is generated from this crate, and `docs/c.md` explains it.
//!
//! Every function that takes pointers relies on the same things: each is null or points to what its type and
//! any length beside it say, strings end in a zero byte, and a handle has not been freed.
//!
//! # A whole program
//!
//! ```c
#![doc = include_str!("../examples/run.c")]
//! ```

#![expect(clippy::missing_safety_doc, reason = "the conditions are the same for all, and stated above")]

mod canceller;
mod engine;
mod pointers;
mod runner;
mod status;
mod tensor;

use std::ffi::c_char;

pub use canceller::*;
pub use engine::*;
pub use runner::*;
pub use status::*;
pub use tensor::*;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
