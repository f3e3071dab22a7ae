//! The command, from outside.

#![cfg(all(feature = "onnx", feature = "simd"))]

mod explain;
mod fixture;
#[cfg(feature = "hub")]
mod hub;
#[cfg(unix)]
mod interrupt;
#[cfg(all(unix, feature = "hub"))]
mod manual;
mod onnx_file;
mod photos;
mod run;
