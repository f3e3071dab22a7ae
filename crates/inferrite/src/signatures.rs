//! Reads the further signatures of a TFLite model, when an engine asks for them.

use std::fmt;
use std::sync::Arc;

use inferrite_runtime::SignatureSource;
use inferrite_tflite::{Options, Weights};

use crate::file::Reopenable;
use crate::{Graph, LoadError, SharedBytes, core};

/// A file, and all that is needed to read another of its graphs as the first was read.
#[derive(Clone)]
pub(crate) struct FileSignatures {
    file: Reopenable,
    file_len: usize,
    /// Its `signature` is the first graph's.
    options: Options,
    weights: Arc<Weights>,
    keys: Vec<String>,
    /// See [`Model::with_resizable_inputs`](crate::Model::with_resizable_inputs).
    pub has_resizable_inputs: bool,
}

impl FileSignatures {
    /// Reads the graph that the options choose from `bytes`, which `file` has given. The second result is `None`
    /// if the file has no signatures.
    pub fn read_first(
        file: Reopenable,
        bytes: &SharedBytes,
        options: Options,
    ) -> Result<(Graph, Option<Self>), LoadError> {
        let weights = Arc::default();
        let graph = inferrite_tflite::parse_sharing(bytes.clone(), &weights, &options)
            .map_err(|error| LoadError::Tflite(error.into()))?;
        // The first subgraph is usable even if the list of signatures is damaged.
        let signatures = inferrite_tflite::signatures(bytes).unwrap_or_default();
        let keys: Vec<_> = signatures.into_iter().map(|signature| signature.key).collect();
        if keys.is_empty() {
            return Ok((graph, None));
        }
        let file_len = bytes.len();
        Ok((graph, Some(Self { file, file_len, options, weights, keys, has_resizable_inputs: false })))
    }

    /// As [`read_first`](Self::read_first) would give for another key, but with the weights that these have.
    pub fn starting_with(&self, key: &str) -> Result<(Graph, Self), LoadError> {
        Ok((
            self.read_graph(key)?,
            Self { options: self.options.clone().with_signature(key), ..self.clone() },
        ))
    }

    fn read_graph(&self, key: &str) -> Result<Graph, LoadError> {
        let bytes = self.file.bytes()?;
        let options = self.options.clone().with_signature(key);
        let graph = inferrite_tflite::parse_sharing(bytes.clone(), &self.weights, &options);
        bytes.release();
        let mut graph = graph.map_err(|error| LoadError::Tflite(error.into()))?;
        if self.has_resizable_inputs {
            graph.allow_any_input_shapes();
        }
        Ok(graph)
    }
}

impl SignatureSource for FileSignatures {
    fn keys(&self) -> &[String] {
        &self.keys
    }

    fn first_key(&self) -> Option<&str> {
        self.options.signature.as_deref()
    }

    fn read(&self, key: &str) -> core::Result<Graph> {
        self.read_graph(key)
            .map_err(|error| core::Error::new(error.kind(), format!("signature {key:?}: {error}")))
    }

    fn weight_bytes(&self) -> usize {
        self.file_len
    }
}

impl fmt::Debug for FileSignatures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.keys).finish()
    }
}
