//! The tensors that a run returns, with their names.

use std::ops::Index;
use std::sync::Arc;

use inferrite_core::Tensor;

/// The results of a run, by name or in the model's order.
#[derive(Clone, Debug, PartialEq)]
pub struct Outputs {
    pub(crate) names: Arc<[String]>,
    pub(crate) tensors: Vec<Tensor>,
}

impl Outputs {
    /// The output of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter().find(|(known, _)| *known == name).map(|(_, tensor)| tensor)
    }

    /// How many outputs the model has.
    pub fn len(&self) -> usize {
        self.tensors.len()
    }

    /// Whether the model has no outputs.
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// Each output's name and contents.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.names.iter().map(String::as_str).zip(&self.tensors)
    }

    /// The tensors, in the model's order.
    pub fn into_tensors(self) -> Vec<Tensor> {
        self.tensors
    }
}

impl Index<usize> for Outputs {
    type Output = Tensor;

    /// Panics if the model has fewer outputs.
    fn index(&self, position: usize) -> &Tensor {
        &self.tensors[position]
    }
}

impl Index<&str> for Outputs {
    type Output = Tensor;

    /// Panics if the model has no such output.
    fn index(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|| panic!("no output {name:?} among {:?}", self.names))
    }
}
