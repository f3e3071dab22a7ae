//! A neural-network inference engine for TFLite and ONNX models on CPUs and OpenCL GPUs.
//!
//! ```no_run
//! use inferrite::{Engine, Model, TensorView};
//!
//! let model = Model::open("mobilenet_v2.tflite")?;
//! let engine = Engine::builder().backends(["simd", "reference"]).threads(4).build(model)?;
//! let mut runner = engine.runner();
//!
//! let pixels = vec![0.0f32; 224 * 224 * 3];
//! let outputs = runner.run([("input", TensorView::new(&[1, 224, 224, 3], &pixels)?)])?;
//! let scores = outputs[0].values::<f32>()?;
//! # Ok::<(), inferrite::Error>(())
//! ```
//!
//! A [`GraphBuilder`] makes a model in code:
//!
//! ```
//! use inferrite::{DataType, Engine, GraphBuilder, TensorView, layer::UnaryOp};
//!
//! let mut builder = GraphBuilder::new();
//! let x = builder.input("x", DataType::F32, [2]);
//! let y = builder.layer(UnaryOp::RELU, [x]);
//! builder.output("y", y);
//!
//! let engine = Engine::new(builder.finish()?)?;
//! let outputs = engine.runner().run([("x", TensorView::new(&[2], &[-1.0f32, 2.0])?)])?;
//! assert_eq!(outputs["y"].values::<f32>()?, [0.0, 2.0]);
//! # Ok::<(), inferrite::Error>(())
//! ```
//!
//! An [`Engine`] can be shared between threads, each with a [`Runner`] of its own. The [`backend`] module has
//! what a backend of your own implements.
//!
//! The features `simd`, `opencl`, `onnx` and `tflite`, all on by default, each add a backend or a format.
//! `ndarray` adds conversions to and from that crate's arrays.

#![cfg_attr(doctest, doc = include_str!("../README.md"))]
#![deny(unsafe_code)]

#[cfg(feature = "ndarray")]
mod arrays;
mod engine;
mod error;
mod file;
mod kind;
mod model;

#[cfg(feature = "ndarray")]
pub use arrays::{AsArray, AsTensor};
pub use engine::{BACKENDS, BackendChoice, Engine, EngineBuilder};
pub use error::{Error, LoadError, Result};
pub use inferrite_core as core;
pub use inferrite_core::backend::Precision;
pub use inferrite_core::*;
#[cfg(feature = "onnx")]
pub use inferrite_onnx as onnx;
#[cfg(feature = "opencl")]
pub use inferrite_opencl as opencl;
pub use inferrite_reference as reference;
pub use inferrite_registry as registry;
pub use inferrite_runtime as runtime;
pub use inferrite_runtime::{
    Canceller, Description, Interrupt, Limits, Observed, Outputs, Refusal, Runner, ValueInfo, WorkloadInfo,
};
#[cfg(feature = "simd")]
pub use inferrite_simd as simd;
#[cfg(feature = "tflite")]
pub use inferrite_tflite as tflite;
pub use model::{Format, LoadOptions, Model};
