//! The crate, from outside.

#[cfg(feature = "audio")]
mod audio;
