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
//! # Where to look
//!
//! | To | Use |
//! |---|---|
//! | Read a file | [`Model`], with [`LoadOptions`] |
//! | Choose backends, threads, precision and limits | [`EngineBuilder`] |
//! | Run a model | One [`Engine`], shared between threads, and a [`Runner`] for each thread |
//! | Run several signatures of a TFLite model | [`Runner::select`], [`Engine::signature`] |
//! | Pass data | [`Tensor`] owns it; [`TensorView`] and [`TensorMut`] borrow it |
//! | Pass buffers on the GPU, and not wait | [`Runner::start`], with [`DeviceTensor`]s |
//! | Handle a failure | [`Error::kind`] |
//! | See what runs where | [`Engine::describe`], [`Runner::observe`] |
//! | Build a model in code | [`GraphBuilder`], with the operators in [`layer`] and [`lowering`] |
//! | Add an operator | [`Layer::lowering`] or [`layer::CustomLayer`], registered in [`CustomOperators`] |
//! | Add a backend | [`backend`] |
//!
//! An operator or a backend reports failures as a [`core::Error`]. [`invalid!`] and [`ensure!`] make one for a
//! model that breaks a rule, and [`unsupported!`] and [`ensure_supported!`] for one that needs a missing feature.
//!
//! # Features
//!
//! The features `simd`, `opencl`, `onnx` and `tflite`, all on by default, each add a backend or a format.
//! `ndarray` adds conversions to and from that crate's arrays.

// Items of the inner crates are exported by name, so that making one public for a neighbouring crate does not add
// it to this API. A type that appears in the signature of an exported item must be exported too.
//
// The `#[doc(hidden)]` exports keep paths that release 0.1 had, and that new code has no need of. Add nothing to them.

#![cfg_attr(doctest, doc = include_str!("../README.md"))]
#![deny(unsafe_code)]

#[cfg(feature = "ndarray")]
mod arrays;
mod backends;
mod builder;
mod engine;
mod error;
mod file;
mod format;
mod model;
mod raw_metadata;
#[cfg(feature = "tflite")]
mod signatures;

#[cfg(feature = "ndarray")]
pub use arrays::{AsArray, AsTensor};
pub use backends::{AbsentBackend, BACKENDS, BackendChoice, StartedBackends};
pub use builder::EngineBuilder;
pub use engine::Engine;
pub use error::{Error, LoadError, Result};
pub use file::FileReader;
pub use format::Format;
pub use inferrite_core::backend::Precision;
pub use inferrite_core::{
    AlignedBytes, Attribute, Attributes, AxisSplit, Backing, Constant, ConstantData, ConstantId,
    CustomOperators, DataType, Dim, Element, ElementType, ErrorKind, Graph, GraphBuilder, Layer, Node,
    OptionalInput, Origin, Port, Quantization, Resizable, Shape, SharedBytes, State, StaticGraph, Tensor,
    TensorInfo, TensorMut, TensorView, ValueId, WeightFile, bf16, ensure, ensure_supported, f16, invalid,
    layer, lowering, quantized, unsupported,
};
pub use inferrite_runtime::{
    Canceller, Description, DeviceTensor, Input, Limits, Observed, Output, Outputs, Refusal, Runner,
    StatePort, ValueInfo, WorkloadInfo,
};
pub use model::{LoadOptions, Model};
pub use raw_metadata::RawMetadata;

pub mod backend {
    //! What a backend of your own implements, and how to run one layer on any backend.
    //!
    //! A [`Backend`] says which [`Operation`]s it supports, and turns those into immutable [`Workload`]s, which
    //! get their memory as [`Buffers`]. Pass it to [`EngineBuilder::backends`](crate::EngineBuilder::backends) in
    //! an `Arc`. The example `custom_backend` is a whole one.
    //!
    //! | To | Use |
    //! |---|---|
    //! | Pack weights once for all input shapes | [`WeightStore`], in the [`Context`] |
    //! | Count a lookup table against the memory limit | [`TableBudget`], in the [`Context`] |
    //! | Use the engine's threads | [`Executor`] |
    //! | Run on a device with its own memory | [`Domain`], [`Queue`], [`DeviceWorkload`] and [`Launch`] |
    //! | Run a layer without an engine | [`run_layer`] for one run, and [`PreparedLayer`] for many |
    //! | Test a fused chain | [`evaluate_chain`] |
    //! | Record a span that the profiler reads | The names in [`trace`] |

    pub use inferrite_core::backend::{
        Backend, Buffers, Built, Context, DeviceBuffer, DeviceWorkload, Domain, Executor, Implementation,
        KernelTiming, Launch, LayerBuilder, Operand, Operation, Precision, Prepared, PreparedLayer, Queue,
        Record, Region, RowWise, RowWorkload, Sequential, TableBudget, Unsupported, WeightStore, Workload,
        WorkloadId, evaluate, evaluate_chain, run_layer, trace,
    };
}

pub mod core {
    //! The error of tensors, graphs, operators and backends.
    //!
    //! Its [`Error`] converts to [`inferrite::Error`](crate::Error) with `?`.

    pub use inferrite_core::{Error, Result};
}

pub mod runtime {
    //! The error of planning and running, and the engine that lies inside an [`inferrite::Engine`](crate::Engine).
    //!
    //! Its [`Error`] converts to [`inferrite::Error`](crate::Error) with `?`.

    pub use inferrite_runtime::{
        Declined, Engine, Error, Interrupt, Pool, Result, Settings, SignatureSource, ThreadGroup, Tie,
        UnsupportedLayer,
    };
}

pub mod reference {
    //! The backend named `reference`: slow, runs every layer, and defines the right answer.

    pub use inferrite_reference::Reference;
}

#[cfg(feature = "simd")]
pub mod simd {
    //! The backend named `simd`, for NEON and AVX. Make it yourself to choose its instruction set.

    pub use inferrite_simd::{Isa, Simd};
}

#[cfg(feature = "opencl")]
pub mod opencl {
    //! The backend named `opencl`. Make it yourself to set its [`Options`], or to share it between engines.

    pub use inferrite_opencl::{
        CacheDir, Ceilings, CompileContext, DeviceInfo, DeviceKind, Error, ExternalQueue, OpenCl, Options,
        devices,
    };
}

#[cfg(feature = "onnx")]
pub mod onnx {
    //! The ONNX reader behind [`Model::open`](crate::Model::open). Call it yourself to supply external data from
    //! somewhere other than the model's folder.

    pub use inferrite_onnx::{Error, ExternalData, LATEST_OPSET, Options, operators, parse};
}

#[cfg(feature = "tflite")]
pub mod tflite {
    //! The TFLite reader behind [`Model::open`](crate::Model::open).

    pub use inferrite_tflite::{
        Contents, Error, ListedLevel, ListedQuantization, ListedSparsity, ListedSubgraph, ListedTensor,
        NamedTensor, Options, Signature, VARIABLE_TENSOR_PREFIX, operators, parse, signatures,
    };
}
