//! A parsed model, and what it declares about its inputs and outputs.
//!
//! It is a class apart from the engine because it survives a `fork`: the child builds a new engine from it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use inferrite::{Backing, Dim, Limits, LoadOptions, Port, Quantization};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::error::to_exception;
use crate::signals;

#[pyclass(frozen, module = "inferrite._native")]
pub struct Model {
    pub model: inferrite::Model,
    /// Those that it was read under, which its engines get too.
    pub limits: Limits,
}

#[derive(FromPyObject)]
pub enum BytesOrPath {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

/// Lets a model's weights stay in a Python `bytes` object, without a copy.
pub struct PythonBytes(pub PyBackedBytes);

impl Backing for PythonBytes {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// An input or output, as the dict from which `_ports.py` makes a `Port`. `None` is what the model leaves open.
#[derive(IntoPyObject)]
pub struct DeclaredPort {
    name: String,
    /// Rust's name for the type, such as `f32`.
    dtype: Option<String>,
    shape: Option<Vec<DeclaredDim>>,
    quantization: Option<DeclaredQuantization>,
}

/// An `int`, or for a dynamic dimension its name or `None`.
#[derive(IntoPyObject)]
enum DeclaredDim {
    Fixed(usize),
    Dynamic(Option<String>),
}

#[derive(IntoPyObject)]
struct DeclaredQuantization {
    scales: Vec<f32>,
    zero_points: Vec<i32>,
    axis: Option<usize>,
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python<'_>,
        source: BytesOrPath,
        signature: Option<String>,
        mmap: bool,
        changed_limits: HashMap<String, usize>,
    ) -> PyResult<Self> {
        let limits = limits_with(changed_limits)?;
        let options = LoadOptions { signature, limits, ..LoadOptions::default() };
        let parse = move || match source {
            BytesOrPath::Bytes(bytes) => inferrite::Model::from_bytes_with(PythonBytes(bytes), &options),
            // SAFETY: whoever passes `mmap=True` is told that the file must not be rewritten.
            #[allow(unsafe_code)]
            BytesOrPath::Path(path) if mmap => unsafe { inferrite::Model::open_mapped(path, &options) },
            BytesOrPath::Path(path) => inferrite::Model::open_with(path, &options),
        };
        // Nothing stops parsing early, so nothing reads this. Its time is in proportion to the file's size.
        let abandoned = AtomicBool::new(false);
        let model = signals::load(py, &abandoned, parse)?.map_err(to_exception)?;
        Ok(Self { model, limits })
    }

    /// The same model with the inputs and outputs of a signature. `None` is the one that it was read for.
    fn signature(&self, py: Python<'_>, key: Option<&str>) -> PyResult<Self> {
        let model = py.detach(|| self.model.signature(key)).map_err(to_exception)?;
        Ok(Self { model, limits: self.limits })
    }

    /// Its file's contents, unless it has external data.
    fn to_bytes(&self, py: Python<'_>) -> PyResult<Option<Vec<u8>>> {
        py.detach(|| self.model.to_bytes()).map_err(to_exception)
    }

    fn input_names(&self) -> Vec<&str> {
        self.model.inputs().iter().map(|port| &*port.name).collect()
    }

    fn output_names(&self) -> Vec<&str> {
        self.model.outputs().iter().map(|port| &*port.name).collect()
    }
}

/// The default limits, with some changed by name.
pub fn limits_with(changed: HashMap<String, usize>) -> PyResult<Limits> {
    let mut limits = Limits::default();
    for (name, value) in changed {
        limits.set(&name, value).map_err(to_exception)?;
    }
    Ok(limits)
}

impl DeclaredPort {
    pub fn new(port: &Port) -> Self {
        let element = port.element.as_ref();
        let quantization = element.and_then(|element| element.quantization.as_ref());
        Self {
            name: port.name.clone(),
            dtype: element.map(|element| element.dtype.to_string()),
            shape: port.dims.as_ref().map(|dims| dims.iter().map(DeclaredDim::new).collect()),
            quantization: quantization.map(DeclaredQuantization::new),
        }
    }
}

impl DeclaredDim {
    fn new(dim: &Dim) -> Self {
        match dim {
            Dim::Fixed(size) => Self::Fixed(*size),
            Dim::Symbolic { name, .. } if name.is_empty() => Self::Dynamic(None),
            Dim::Symbolic { name, .. } => Self::Dynamic(Some(name.clone())),
        }
    }
}

impl DeclaredQuantization {
    fn new(quantization: &Quantization) -> Self {
        Self {
            scales: quantization.scales().into(),
            zero_points: quantization.zero_points().into(),
            axis: quantization.axis(),
        }
    }
}
