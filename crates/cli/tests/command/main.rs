//! The command, from outside.

#![cfg(all(feature = "onnx", feature = "simd"))]

mod explain;
mod fixture;
#[cfg(feature = "hub")]
mod hub;
mod photos;
mod run;
