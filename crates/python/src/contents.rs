//! A TFLite file's table of contents, from which `inferrite.Interpreter` gives LiteRT's details.

use std::collections::BTreeMap;

use inferrite::SharedBytes;
use inferrite::tflite::{self, ListedLevel, ListedTensor, NamedTensor};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::error::to_exception;
use crate::model::PythonBytes;

/// A file may have thousands of tensors, so each becomes a Python object only when it is asked for.
#[pyclass(frozen, module = "inferrite._native")]
pub struct Contents(tflite::Contents);

#[derive(IntoPyObject)]
struct SignatureEntry<'a> {
    key: &'a str,
    subgraph: i32,
    /// Each tensor's index by its name, sorted by the names as LiteRT has them.
    inputs: BTreeMap<&'a str, i32>,
    outputs: BTreeMap<&'a str, i32>,
    /// The indices in the order of an engine's inputs and outputs.
    ordered_inputs: Vec<i32>,
    ordered_outputs: Vec<i32>,
}

#[derive(IntoPyObject)]
struct SubgraphEntry<'a> {
    tensor_count: usize,
    has_variable_tensors: bool,
    inputs: &'a [i32],
    outputs: &'a [i32],
}

#[derive(IntoPyObject)]
struct TensorEntry<'a> {
    name: &'a str,
    element: &'a str,
    shape: &'a [i32],
    shape_signature: &'a [i32],
    is_variable: bool,
    is_constant: bool,
    scales: &'a [f32],
    zero_points: &'a [i64],
    axis: i32,
    block_size: i32,
    sparsity: Option<SparsityEntry<'a>>,
}

#[derive(IntoPyObject)]
struct SparsityEntry<'a> {
    traversal_order: &'a [i32],
    block_map: &'a [i32],
    levels: Vec<LevelEntry<'a>>,
}

/// A dense level's size, or a compressed one's segments and indices.
#[derive(IntoPyObject)]
enum LevelEntry<'a> {
    Dense(i32),
    Compressed(&'a [usize], &'a [usize]),
}

#[pymethods]
impl Contents {
    #[new]
    fn new(file: PyBackedBytes) -> PyResult<Self> {
        let contents = tflite::Contents::read(&SharedBytes::new(PythonBytes(file)));
        contents.map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn signatures(&self) -> Vec<SignatureEntry<'_>> {
        self.0.signatures.iter().map(SignatureEntry::new).collect()
    }

    fn subgraphs(&self) -> Vec<SubgraphEntry<'_>> {
        self.0.subgraphs.iter().map(SubgraphEntry::new).collect()
    }

    fn tensor(&self, subgraph: usize, index: usize) -> PyResult<TensorEntry<'_>> {
        self.listed(subgraph, index).map(TensorEntry::new)
    }

    /// A copy of the bytes that the file stores for a tensor.
    fn data<'py>(&self, py: Python<'py>, subgraph: usize, index: usize) -> PyResult<Bound<'py, PyBytes>> {
        let Some(data) = &self.listed(subgraph, index)?.data else { return Ok(PyBytes::new(py, &[])) };
        Ok(PyBytes::new(py, data.read().map_err(to_exception)?.bytes()))
    }
}

impl Contents {
    fn listed(&self, subgraph: usize, index: usize) -> PyResult<&ListedTensor> {
        let tensor = self.0.subgraphs.get(subgraph).and_then(|subgraph| subgraph.tensors.get(index));
        tensor.ok_or_else(|| PyIndexError::new_err(format!("subgraph {subgraph} has no tensor {index}")))
    }
}

impl<'a> SignatureEntry<'a> {
    fn new(signature: &'a tflite::Signature) -> Self {
        let by_name =
            |tensors: &'a [NamedTensor]| tensors.iter().map(|tensor| (&*tensor.name, tensor.index)).collect();
        let in_order = |tensors: &[NamedTensor]| tensors.iter().map(|tensor| tensor.index).collect();
        Self {
            key: &signature.key,
            subgraph: signature.subgraph,
            inputs: by_name(&signature.inputs),
            outputs: by_name(&signature.outputs),
            ordered_inputs: in_order(&signature.inputs),
            ordered_outputs: in_order(&signature.outputs),
        }
    }
}

impl<'a> SubgraphEntry<'a> {
    fn new(subgraph: &'a tflite::ListedSubgraph) -> Self {
        Self {
            tensor_count: subgraph.tensors.len(),
            has_variable_tensors: subgraph.tensors.iter().any(|tensor| tensor.is_variable),
            inputs: &subgraph.inputs,
            outputs: &subgraph.outputs,
        }
    }
}

impl<'a> TensorEntry<'a> {
    fn new(tensor: &'a ListedTensor) -> Self {
        let level = |level: &'a ListedLevel| match level {
            ListedLevel::Dense(size) => LevelEntry::Dense(*size),
            ListedLevel::Compressed { segments, indices } => LevelEntry::Compressed(segments, indices),
        };
        Self {
            name: &tensor.name,
            element: &tensor.element,
            shape: &tensor.shape,
            shape_signature: &tensor.shape_signature,
            is_variable: tensor.is_variable,
            is_constant: tensor.data.is_some(),
            scales: &tensor.quantization.scales,
            zero_points: &tensor.quantization.zero_points,
            axis: tensor.quantization.axis,
            block_size: tensor.quantization.block_size,
            sparsity: tensor.sparsity.as_ref().map(|sparsity| SparsityEntry {
                traversal_order: &sparsity.traversal_order,
                block_map: &sparsity.block_map,
                levels: sparsity.levels.iter().map(level).collect(),
            }),
        }
    }
}
