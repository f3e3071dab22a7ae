//! Takes photos, recordings and camera frames to a model, and its outputs to answers.

#![forbid(unsafe_code)]

pub mod answer;
#[cfg(feature = "audio")]
pub mod audio;
pub mod bundle;
#[cfg(feature = "photo")]
mod draw;
pub mod frame;
pub mod labels;
pub mod metadata;
#[cfg(feature = "photo")]
pub mod photo;
