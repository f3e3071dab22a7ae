//! Reads TensorFlow Lite (LiteRT) models into Inferrite graphs.
//!
//! ```
//! use inferrite_core::SharedBytes;
//! use inferrite_tflite::{Options, parse};
//!
//! let graph = parse(SharedBytes::new(std::fs::read("tests/relu.tflite")?), &Options::default())?;
//! assert_eq!(graph.inputs()[0].name, "x");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The graph's weights point into the bytes that it was read from.
//!
//! # Reading the code
//!
//! A `.tflite` file is a FlatBuffer. It has subgraphs, and each of those lists tensors, and operators that
//! refer to the tensors by index. A constant tensor points to a buffer of bytes. Such a file becomes layers in
//! two stages:
//!
//! 1. **Translation** happens once, in [`parse`]. It checks the file, and adds a node or a few to a
//!    [`Graph`] for each operator. Shapes are not known yet, since a caller may resize the inputs. So whatever
//!    depends on a shape is put into a closure, and added as a [lowering](inferrite_core::layer::Lowering).
//! 2. **Lowering** happens whenever the runtime plans the graph for a set of input shapes. The closures are then
//!    called with a [`StaticGraph`](inferrite_core::StaticGraph), and add the layers that backends see.
//!
//! | Module | Its job |
//! |---|---|
//! | `schema` | The FlatBuffer's accessors, generated from `schema.fbs` |
//! | `file` | `ModelFile`: access to tables and buffers that checks indices, and bounds the work |
//! | `signature` | Picks the subgraph to read, and names its inputs and outputs |
//! | `contents` | Lists a file's signatures, subgraphs and tensors, without translating it |
//! | `tensor` | `FileTensor`: a tensor's type, shape, scales and zero points, as the file declares them |
//! | `weights` | A constant tensor's contents: plain, bit-packed, sparse or quantized in blocks |
//! | `translator` | `GraphTranslator`: walks a subgraph's operators, and tracks the value of each tensor |
//! | `operator` | `FileOperator`: one operator's inputs and outputs, and the ways to add layers for it |
//! | `ops` | The table of operators, and a function that translates each |
//! | `quantization` | Applies LiteRT's rules for scales and zero points around each of those functions |
//! | `variables` | Resource variables, as the graph's state |
//! | `sharing` | The weights and variables that signatures have in common |
//! | `flexbuffer` | The options of custom operators |
//! | `outline`, `metadata` | Where in a file the weights lie, and the metadata |
//!
//! ## An example: an `int8` `CONV_2D`
//!
//! ```text
//! in the file    CONV_2D { SAME, strides, dilations, RELU6 } (input, filter, bias) -> output
//! after parse    Lowering "CONV_2D" (input, filter, bias) ──► Unary(Clamp 0..6)
//! in a plan      Conv { window, groups } (input, filter, bias) ──► Unary(Clamp 0..6)
//! ```
//!
//! 1. `GraphTranslator::translate_operator` looks up the operator's tensors. The input has the value that an
//!    earlier operator gave it. The filter and the bias are new, so `weights::load` adds them as constants that
//!    point into the file. `FileTensor::read` has put the scales and zero points into each one's type: one pair
//!    each for the input and the output, and usually one for each output channel of the filter.
//! 2. `ops::translate` finds `CONV_2D` in the table, checks the number of inputs, and calls its function through
//!    `quantization::translate`. That has nothing to adjust here, unless a scale is zero or negative.
//! 3. `ops::convolution::conv_2d` makes a [`Window`](inferrite_core::layer::Window) of the strides, the dilations
//!    and the padding. `SAME` becomes `Padding::SameUpper`, which core turns into numbers once it has the image's
//!    size. `conv` then adds a lowering that holds the window and the output's type.
//! 4. The fused activation follows as a layer of its own, whose output has the same scale and zero point. Backends
//!    fuse the two again.
//! 5. When a plan is made, the lowering adds a [`Conv`](inferrite_core::layer::Conv). The filter is
//!    `[outputs, height, width, inputs]` in both the file and the layer, so it stays as it is, and `groups` is
//!    the input's channels divided by the filter's. The `int32` bias stays too: it counts in steps of the
//!    input's scale times the filter's.
//! 6. `ops::product::add_product` adds the layer with `StaticGraph::layer_as` and the output tensor's type.
//!    That is how it gets the output's scale and zero point, to which it requantizes its sums.

#![deny(unsafe_code)]

mod contents;
mod error;
mod file;
mod flexbuffer;
mod metadata;
mod operator;
mod ops;
mod options;
mod outline;
mod quantization;
#[rustfmt::skip]
#[path = "schema_generated.rs"]
#[allow(unsafe_code, reason = "Planus declares one trait method `unsafe`; the bodies here are safe code")]
#[allow(dead_code, clippy::all)]
mod schema;
mod sharing;
mod signature;
mod tensor;
mod translator;
mod variables;
mod weights;

use std::sync::Arc;

pub use contents::{Contents, ListedLevel, ListedQuantization, ListedSparsity, ListedSubgraph, ListedTensor};
pub use error::Error;
use error::{CoreResult, Result};
use file::ModelFile;
pub use file::builtin_name;
use inferrite_core::{Graph, SharedBytes};
pub use metadata::{MetadataPlaces, metadata_places};
pub use options::Options;
pub use outline::weight_ranges;
pub use sharing::Weights;
use signature::EntryPoint;
pub use signature::{NamedTensor, Signature, signatures};

/// How the name of a variable tensor's state starts, as in `subgraph 0/cell`. A resource variable's is its own.
pub const VARIABLE_TENSOR_PREFIX: &str = "subgraph ";

/// Whether the bytes start as a TFLite file does.
pub fn is_tflite(bytes: &[u8]) -> bool {
    // A FlatBuffer's identifier follows the offset of its root table.
    bytes.get(4..8) == Some(b"TFL3")
}

/// The builtin and custom operators that [`parse`] knows.
pub fn operators() -> impl Iterator<Item = &'static str> {
    ops::names()
}

/// Reads and validates a model.
pub fn parse(bytes: SharedBytes, options: &Options) -> Result<Graph, Error> {
    read_graph(&ModelFile::open(&bytes, options)?)
}

/// Like [`parse`], for one of several signatures that are to share packed weights.
///
/// Every call with the same `weights` must be for the same file.
pub fn parse_sharing(bytes: SharedBytes, weights: &Arc<Weights>, options: &Options) -> Result<Graph, Error> {
    let mut file = ModelFile::open(&bytes, options)?;
    file.weights = weights.clone();
    read_graph(&file)
}

/// Like [`parse`], for a model whose weights lie elsewhere. `buffers` stands in for the file's own list of buffers.
pub fn parse_with_buffers(
    bytes: SharedBytes,
    buffers: &[SharedBytes],
    options: &Options,
) -> Result<Graph, Error> {
    let mut file = ModelFile::open(&bytes, options)?;
    file.use_buffers(buffers);
    read_graph(&file)
}

fn read_graph<'a>(file: &'a ModelFile<'a>) -> Result<Graph> {
    let entry_point = EntryPoint::choose(file)?;
    ops::check_supported(file, entry_point.subgraph)?;
    translator::translate_model(file, &entry_point)
}
