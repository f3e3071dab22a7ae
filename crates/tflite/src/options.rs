//! What an application can choose about reading a model.

use inferrite_core::CustomOperators;

/// How a model is read.
///
/// Releases add fields, so start from the default: use the `with_` methods, or `..Options::default()`.
///
/// ```
/// let options = inferrite_tflite::Options::default().with_signature("encode").with_max_nodes(10_000);
/// assert_eq!(options.signature.as_deref(), Some("encode"));
/// ```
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

impl Options {
    /// Sets [`custom_operators`](Self::custom_operators).
    #[must_use]
    pub fn with_custom_operators(self, custom_operators: CustomOperators) -> Self {
        Self { custom_operators, ..self }
    }

    /// Sets the [`signature`](Self::signature) to read, by its key.
    #[must_use]
    pub fn with_signature(self, key: impl Into<String>) -> Self {
        Self { signature: Some(key.into()), ..self }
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

    /// Sets [`max_state_bytes`](Self::max_state_bytes).
    #[must_use]
    pub fn with_max_state_bytes(self, max_state_bytes: usize) -> Self {
        Self { max_state_bytes, ..self }
    }
}
