//! Several graphs in one engine: the signatures of a TFLite file, such as `encode` and `decode`.
//!
//! ```text
//! Engine ─┬─ the parts of one graph ──────────────────────┐
//!         └─ Signatures ─┬─ the parts of the first graph ─┼──> Planner: backends, threads, packed weights
//!                        ├─ the parts of "decode" ────────┘
//!                        └─ "encode", not read yet
//! ```
//!
//! A signature is read and planned when it is first asked for. So one that is never used costs nothing, and cannot
//! make another fail.

use std::sync::{Arc, OnceLock};

use inferrite_core::Graph;

use crate::engine::EngineParts;
use crate::error::{Error, Result};

/// Gives an engine the graphs of a model's signatures.
///
/// The graphs share packed weights as far as their constants have the same [ids](inferrite_core::ConstantId). In a
/// runner, their [states](Graph::states) of the same name are one.
pub trait SignatureSource: Send + Sync {
    /// The names of the signatures.
    fn keys(&self) -> &[String];

    /// The signature whose graph the engine is built with, if that is one of them.
    fn first_key(&self) -> Option<&str>;

    /// The graph of one of the [keys](Self::keys).
    fn read(&self, key: &str) -> inferrite_core::Result<Graph>;

    /// At least the size of the constants that the graphs store between them. The engine's limits allow for it.
    fn weight_bytes(&self) -> usize;
}

/// All graphs of an engine.
pub(crate) struct Signatures {
    /// The graph that the engine was built with.
    first: Arc<EngineParts>,
    source: Option<Arc<dyn SignatureSource>>,
    /// In the order of the source's keys.
    prepared: Vec<OnceLock<Arc<EngineParts>>>,
}

impl Signatures {
    pub fn new(first: Arc<EngineParts>, source: Option<Arc<dyn SignatureSource>>) -> Self {
        let mut prepared = Vec::new();
        if let Some(source) = &source {
            let is_first = |key: &String| source.first_key() == Some(key);
            let slot = |key| if is_first(key) { first.clone().into() } else { OnceLock::new() };
            prepared.extend(source.keys().iter().map(slot));
        }
        Self { first, source, prepared }
    }

    pub fn keys(&self) -> &[String] {
        self.source.as_ref().map_or(&[], |source| source.keys())
    }

    /// The parts of a signature, or for `None` those of the first graph.
    pub fn get_or_prepare(&self, key: Option<&str>) -> Result<&Arc<EngineParts>> {
        let Some(key) = key else { return Ok(&self.first) };
        let position = self.keys().iter().position(|known| known == key);
        let (Some(position), Some(source)) = (position, &self.source) else {
            return Err(Error::UnknownSignature { name: key.to_owned(), known: self.keys().to_vec() });
        };
        let slot = &self.prepared[position];
        if let Some(parts) = slot.get() {
            return Ok(parts);
        }
        // Two threads may both get here. They find each other's packed weights, and the later result is dropped.
        let parts = self.first.sibling(source.read(key)?)?;
        Ok(slot.get_or_init(|| Arc::new(parts)))
    }
}
