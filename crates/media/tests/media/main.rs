//! The crate's tests, in one program because each takes time to link.

mod frame_allocation;
mod frame_inputs;
mod frames;
#[cfg(feature = "photo")]
mod photos;
#[cfg(feature = "audio")]
mod audio;
