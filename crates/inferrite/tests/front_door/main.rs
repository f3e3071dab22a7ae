//! The `inferrite` crate as its users see it.

#[cfg(feature = "onnx")]
mod changed_files;
#[cfg(feature = "onnx")]
mod errors;
mod examples;
mod loading;
#[cfg(feature = "onnx")]
mod onnx_file;
#[cfg(feature = "opencl")]
mod opencl_buffers;
mod release_0_1;

/// The result of a test that meets errors of several types.
type TestResult<T = ()> = Result<T, Box<dyn std::error::Error>>;
