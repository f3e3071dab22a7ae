//! How an application teaches the front ends its own operators: by name, with a function that makes the layer.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::{Constant, Layer, Result};

/// A setting that a model file gives to an operator.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant is named after what it holds")]
#[non_exhaustive]
pub enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Bytes(Vec<u8>),
    Tensor(Constant),
}

/// An operator's settings, by name.
pub type Attributes = BTreeMap<String, Attribute>;

type Factory = dyn Fn(&Attributes) -> Result<Layer> + Send + Sync;

/// Operators that an application adds to those that the front ends know.
#[derive(Clone, Default)]
pub struct CustomOperators(BTreeMap<String, Arc<Factory>>);

impl CustomOperators {
    /// Has `factory` make the layer for each use of the operator `name`: a TFLite custom code or an ONNX
    /// operator type. It takes precedence over a built-in one of that name.
    pub fn register(
        &mut self,
        name: impl Into<String>,
        factory: impl Fn(&Attributes) -> Result<Layer> + Send + Sync + 'static,
    ) -> &mut Self {
        self.0.insert(name.into(), Arc::new(factory));
        self
    }

    /// The factory for an operator, if one is registered.
    pub fn get(&self, name: &str) -> Option<&Factory> {
        self.0.get(name).map(Arc::as_ref)
    }
}

impl fmt::Debug for CustomOperators {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
