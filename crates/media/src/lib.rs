//! Takes photos, recordings and camera frames to a model, and its outputs to answers.

#![deny(unsafe_code)]

pub mod answer;
mod archive;
#[cfg(feature = "audio")]
pub mod audio;
pub mod bundle;
pub mod frame;
pub mod labels;
pub mod metadata;
#[cfg(feature = "photo")]
pub mod photo;
