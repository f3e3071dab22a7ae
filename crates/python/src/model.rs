use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use inferrite::{Backing, Dim, Limits, LoadOptions, Port};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::error::raise;
use crate::signals;

#[pyclass(frozen, module = "inferrite._native")]
pub struct Model {
    pub model: inferrite::Model,
    pub limits: Limits,
}

#[derive(FromPyObject)]
enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

struct Bytes(PyBackedBytes);

impl Backing for Bytes {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

#[derive(IntoPyObject)]
enum Extent {
    Fixed(usize),
    Symbolic(Option<String>),
}

/// A name, a type, a shape, and scales with their zero points and axis.
type Declaration = (String, Option<String>, Option<Vec<Extent>>, Option<(Vec<f32>, Vec<i32>, Option<usize>)>);

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python<'_>,
        source: Source,
        signature: Option<String>,
        mmap: bool,
        changed_limits: HashMap<String, usize>,
    ) -> PyResult<Self> {
        let mut limits = Limits::default();
        changed_limits.iter().try_for_each(|(name, &value)| limits.set(name, value)).map_err(raise)?;
        let options = LoadOptions { signature, limits, ..LoadOptions::default() };
        let parse = move || match source {
            Source::Bytes(bytes) => inferrite::Model::from_bytes_with(Bytes(bytes), &options),
            // SAFETY: whoever passes `mmap=True` is told that the file must not be rewritten.
            #[allow(unsafe_code)]
            Source::Path(path) if mmap => unsafe { inferrite::Model::open_mapped(path, &options) },
            Source::Path(path) => inferrite::Model::open_with(path, &options),
        };
        // Parsing takes time in proportion to the file, and nothing stops it early.
        let model = signals::load(py, &AtomicBool::new(false), parse)?.map_err(raise)?;
        Ok(Self { model, limits })
    }

    fn inputs(&self) -> Vec<Declaration> {
        self.model.inputs().iter().map(declaration).collect()
    }

    fn optional_inputs(&self) -> Vec<Declaration> {
        self.model.graph().optional_inputs().iter().map(|input| declaration(&input.port)).collect()
    }

    fn outputs(&self) -> Vec<Declaration> {
        self.model.outputs().iter().map(declaration).collect()
    }
}

fn declaration(Port { name, element, dims, .. }: &Port) -> Declaration {
    let extent = |dim: &Dim| match dim {
        Dim::Fixed(extent) => Extent::Fixed(*extent),
        Dim::Symbolic { name, .. } => Extent::Symbolic((!name.is_empty()).then(|| name.clone())),
    };
    let quantization = element.as_ref().and_then(|element| element.quantization.as_ref());
    (
        name.clone(),
        element.as_ref().map(|element| element.dtype.to_string()),
        dims.as_ref().map(|dims| dims.iter().map(extent).collect()),
        quantization.map(|grid| (grid.scales().into(), grid.zero_points().into(), grid.axis())),
    )
}
