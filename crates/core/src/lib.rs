//! Tensors, layers, graphs and the backend traits of the Inferrite inference engine.
//!
//! A front end describes a model as a [`Graph`] of [`Layer`]s, whose input dimensions may be symbolic.
//! Replaying it for concrete shapes gives a [`StaticGraph`], and a [`backend::Backend`] turns each of that
//! graph's layers into a workload.
//!
//! ```
//! use inferrite_core::layer::{BinaryOp, Softmax};
//! use inferrite_core::{DataType, Dim, GraphBuilder, Tensor};
//!
//! let mut builder = GraphBuilder::new();
//! let x = builder.input("x", DataType::F32, [Dim::symbol("batch"), Dim::Fixed(3)]);
//! let bias = builder.constant(Tensor::from_slice(&[3], &[0.5f32, 0.0, -0.5])?);
//! let logits = builder.layer(BinaryOp::Add, [x, bias]);
//! let scores = builder.layer(Softmax::along(1), [logits]);
//! builder.output("scores", scores);
//! let graph = builder.finish()?;
//! assert_eq!(graph.nodes().len(), 2);
//! # Ok::<(), inferrite_core::Error>(())
//! ```

#![forbid(unsafe_code)]

pub mod backend;
mod error;
mod graph;
pub mod layer;
pub mod lowering;
pub mod quantized;
pub mod symbolic;
mod tensor;

pub use error::{Error, ErrorKind, Result};
pub use graph::{
    Attribute, Attributes, CustomOperators, Dim, Graph, GraphBuilder, GraphFamily, Node, OptionalInput,
    Origin, Port, Resizable, State, StaticGraph, Supplied, ValueId,
};
pub use half::{bf16, f16};
pub use layer::Layer;
pub use symbolic::Extent;
pub use tensor::{
    AlignedBytes, AxisSplit, Backing, BitPacking, BlockData, BlockQuantization, Blocks, Constant,
    ConstantData, ConstantId, DataType, Element, ElementType, Quantization, Shape, SharedBytes,
    StatedQuantization, Tensor, TensorInfo, TensorMut, TensorView, ToShape, WeightFile,
};

/// Locks a mutex, poisoned or not: nothing that this crate guards is left half-changed by a panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
