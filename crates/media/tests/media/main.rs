//! The crate's tests, in one program because each takes time to link.

mod answers;
#[cfg(feature = "audio")]
mod audio;
mod bundle;
mod frame_allocation;
mod frame_inputs;
mod frames;
mod labels;
mod metadata;
mod model_files;
mod mutation;
#[cfg(feature = "photo")]
mod photos;
