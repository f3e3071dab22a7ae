//! The command, from outside.

#![cfg(all(feature = "onnx", feature = "simd"))]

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
#[cfg(all(unix, feature = "generate", feature = "hub"))]
mod manual;
#[cfg(feature = "media")]
mod metadata;
mod onnx_file;
mod photos;
#[cfg(feature = "media")]
mod recordings;
mod run;
mod tensor_files;
