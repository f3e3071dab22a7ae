//! The command, from outside.

#![cfg(all(feature = "onnx", feature = "simd"))]

#[cfg(feature = "media")]
mod answers;
#[cfg(all(target_os = "linux", feature = "opencl"))]
mod devices;
mod explain;
mod fixture;
#[cfg(feature = "generate")]
mod generate;
#[cfg(feature = "hub")]
mod hub;
#[cfg(unix)]
mod interrupt;
#[cfg(all(unix, feature = "generate", feature = "hub", feature = "media"))]
mod manual;
#[cfg(feature = "media")]
mod metadata;
mod onnx_file;
#[cfg(feature = "media")]
mod photos;
#[cfg(feature = "media")]
mod recordings;
mod run;
mod tensor_files;
