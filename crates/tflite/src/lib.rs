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

#![deny(unsafe_code)]

mod blockwise;
mod declaration;
mod error;
mod file;
mod flexbuffer;
mod grids;
mod op;
mod ops;
mod outline;
#[rustfmt::skip]
#[path = "schema_generated.rs"]
#[allow(unsafe_code, reason = "Planus declares one trait method `unsafe`; the bodies here are safe code")]
#[allow(dead_code, clippy::all)]
mod schema;
mod scope;
mod signature;
mod sparse;
mod stored;
mod variables;

pub use error::Error;
use error::Result;
use inferrite_core::{CustomOperators, Graph, SharedBytes};
pub use outline::weight_ranges;

/// How a model is read.
#[derive(Clone, Debug)]
pub struct Options {
    /// Operators that the application provides, by custom code or builtin name.
    ///
    /// A factory gets the entries of the operator's FlexBuffers options, and their bytes as `custom_options`.
    pub custom_operators: CustomOperators,
    /// The signature to read, which also names the inputs and outputs. Without one, the first subgraph is
    /// read, and they have the names of their tensors.
    pub signature: Option<String>,
    /// The `nodes` limit: the most operators and variables that are read, counting a subgraph's for each use.
    pub max_nodes: usize,
    /// The `subgraph_depth` limit: how deeply subgraphs may nest.
    pub max_depth: usize,
    /// The `memory` limit: the most bytes that the model's variables may take.
    pub max_state_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            custom_operators: CustomOperators::default(),
            signature: None,
            max_nodes: 1_000_000,
            max_depth: 32,
            max_state_bytes: 1 << 30,
        }
    }
}

/// Whether the bytes start as a TFLite file does.
pub fn is_tflite(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"TFL3")
}

/// The builtin and custom operators that [`parse`] knows.
pub fn operators() -> impl Iterator<Item = &'static str> {
    ops::names()
}

/// Reads and validates a model.
pub fn parse(bytes: SharedBytes, options: &Options) -> Result<Graph, Error> {
    let file = file::File::open(&bytes, options)?;
    let signature = signature::Signature::choose(&file)?;
    ops::check_supported(&file, signature.subgraph)?;
    scope::Scope::model(&file, &signature)
}
