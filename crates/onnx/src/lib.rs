//! Reads ONNX models into Inferrite graphs.
//!
//! ```
//! use inferrite_core::SharedBytes;
//!
//! let file = SharedBytes::new(std::fs::read("tests/relu.onnx")?);
//! let graph = inferrite_onnx::parse(file, &inferrite_onnx::Options::default())?;
//! assert_eq!(graph.inputs()[0].name, "x");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # How a file becomes a graph
//!
//! | Stage | What happens | In |
//! |---|---|---|
//! | Decode | Protocol Buffers become structs, whose raw tensors still point into the file | `proto_generated.rs` |
//! | Rewrite | Some idioms become one node, and each sequence two tensors | `idioms.rs`, `ops/sequence/` |
//! | Walk | Nodes are put in order, names are resolved, and functions are expanded | `import/`, `order.rs` |
//! | Import | A function for each operator reads a node's attributes, and adds its layers | `ops/`, `node.rs` |
//!
//! No shape is known during any of this. So most operators become a [`Lowering`](inferrite_core::layer::Lowering),
//! which is expanded each time that a plan is made.
//!
//! ## An example: a `Conv` between `DequantizeLinear` and `QuantizeLinear` (QDQ)
//!
//! ```text
//! in the file      x: u8 ─ DequantizeLinear ─ Conv ─ QuantizeLinear ─ y: u8
//! lowered          x ─ Reinterpret ─ Dequantize ─ Transpose ─ Conv ─ Transpose ─ Quantize ─ Reinterpret ─ y
//! after rewrites   x ─ Reinterpret ─ Transpose ─ Conv, in integers ─ Transpose ─ Reinterpret ─ y
//! ```
//!
//! 1. This crate does not look for the pattern. Each node becomes a lowering of its own, and so does the
//!    `DequantizeLinear` of the filter, and of the bias.
//! 2. ONNX's integers are plain. `ops/quantized/linear.rs` reinterprets them as a type that has the node's scale and
//!    zero point, and adds a `Dequantize`. `QuantizeLinear` does the reverse.
//! 3. `ops/conv/mod.rs` adds a float [`Conv`](inferrite_core::layer::Conv), with transposes of the image and the
//!    filter to channels-last, and of the result back.
//! 4. The runtime's rewrites cancel the transposes between neighbouring layers (`passes/layout.rs`). They then merge
//!    the `Conv` with the `Dequantize` and `Quantize` layers around it (`passes/integer.rs`).
//!
//! Scales that a run computes, and scales for blocks, are applied by arithmetic in step 2. The `Conv` then stays in
//! floats.

#![forbid(unsafe_code)]

mod attributes;
mod error;
mod idioms;
mod import;
mod metadata;
mod node;
mod ops;
mod order;
mod outline;
#[path = "proto_generated.rs"]
mod proto;
mod tensor;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::{fmt, io};

pub use error::Error;
use inferrite_core::{CustomOperators, Graph, SharedBytes};
pub use metadata::{MetadataPlaces, metadata_places};
pub use outline::weight_ranges;
use prost::Message;
use prost::bytes::Bytes;

use error::Result;

/// The newest version of ONNX's standard operator set that is understood.
pub const LATEST_OPSET: i64 = 29;

/// Gives the whole of the file that a model names as the location of some of its weights.
///
/// The location is the model's own text: the loader decides which files a model may read.
pub type ExternalData = dyn Fn(&str) -> io::Result<SharedBytes> + Send + Sync;

/// How a model is read.
///
/// Releases add fields. So start from [`Options::default`] and use the `with_` methods, or end a literal with
/// `..Options::default()`.
///
/// ```
/// let options = inferrite_onnx::Options::default().with_max_nodes(10_000).with_max_depth(4);
/// assert_eq!(options.max_nodes, 10_000);
/// ```
#[derive(Clone)]
pub struct Options {
    /// Operators of the application's own, by operator type.
    pub custom_operators: CustomOperators,
    /// Finds weights that are stored outside the model. Without it, such a model is refused.
    pub external_data: Option<Arc<ExternalData>>,
    /// The `nodes` limit: the most nodes, once functions are expanded. Large functions, arguments and lists of
    /// scales count as several nodes at each use.
    pub max_nodes: usize,
    /// The `subgraph_depth` limit: how deeply subgraphs and function calls may nest.
    pub max_depth: usize,
}

impl Options {
    /// Sets [`custom_operators`](Self::custom_operators).
    #[must_use]
    pub fn with_custom_operators(self, custom_operators: CustomOperators) -> Self {
        Self { custom_operators, ..self }
    }

    /// Sets the loader of [`external_data`](Self::external_data).
    #[must_use]
    pub fn with_external_data(
        self,
        load: impl Fn(&str) -> io::Result<SharedBytes> + Send + Sync + 'static,
    ) -> Self {
        Self { external_data: Some(Arc::new(load)), ..self }
    }

    /// Sets [`max_nodes`](Self::max_nodes).
    #[must_use]
    pub fn with_max_nodes(self, max_nodes: usize) -> Self {
        Self { max_nodes, ..self }
    }

    /// Sets [`max_depth`](Self::max_depth).
    #[must_use]
    pub fn with_max_depth(self, max_depth: usize) -> Self {
        Self { max_depth, ..self }
    }
}

impl Default for Options {
    fn default() -> Self {
        let custom_operators = CustomOperators::default();
        Self { custom_operators, external_data: None, max_nodes: 1_000_000, max_depth: 32 }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("custom_operators", &self.custom_operators)
            .field("max_nodes", &self.max_nodes)
            .field("max_depth", &self.max_depth)
            .finish_non_exhaustive()
    }
}

/// Reads a model. Its weights are neither copied nor touched: the graph shares `file`.
pub fn parse(file: SharedBytes, options: &Options) -> Result<Graph> {
    let mut model = proto::Model::decode(Bytes::from_owner(file.clone())).map_err(Error::undecodable)?;
    if let Some(graph) = &mut model.graph {
        idioms::fuse_dynamic_products(graph);
        ops::sequence::pair_with_shapes(graph);
    }
    import::import_model(&model, file, options)
}

/// The domain and type of each built-in operator. The standard domain is the empty string.
pub fn operators() -> impl Iterator<Item = (&'static str, &'static str)> {
    ops::all().map(|(domain, (op_type, _))| (domain, op_type))
}
