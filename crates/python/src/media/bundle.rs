//! Files of several models. Each call opens the file anew, so that nothing is held across a `fork` or a pickle.

use std::io;

use inferrite_media::bundle::{Bundle, Error};
use pyo3::prelude::*;

use crate::error::exception_of_kind;
use crate::model::BytesOrPath;

/// The names of a bundle's models.
#[pyfunction]
pub fn bundle_models(py: Python<'_>, source: BytesOrPath) -> PyResult<Vec<String>> {
    with_bundle(py, source, |bundle| Ok(bundle.models().to_vec()))
}

/// The file of one of them. `None` is the only one.
#[pyfunction]
pub fn read_from_bundle(py: Python<'_>, source: BytesOrPath, name: Option<&str>) -> PyResult<Vec<u8>> {
    with_bundle(py, source, |bundle| bundle.read(bundle.choose(name)?))
}

/// Opens a bundle and does `work` with it, without the GIL.
fn with_bundle<T: Send>(
    py: Python<'_>,
    source: BytesOrPath,
    work: impl FnOnce(&Bundle) -> Result<T, Error> + Send,
) -> PyResult<T> {
    let place = match &source {
        BytesOrPath::Bytes(_) => String::new(),
        BytesOrPath::Path(path) => format!("{}: ", path.display()),
    };
    let outcome = py.detach(|| match source {
        BytesOrPath::Bytes(bytes) => work(&Bundle::from_bytes(bytes)?),
        BytesOrPath::Path(path) => work(&Bundle::open(path)?),
    });
    outcome.map_err(|error| {
        let message = format!("{place}{error}");
        match error {
            // The kind chooses the subclass, such as `FileNotFoundError`.
            Error::Io(error) => io::Error::new(error.kind(), message).into(),
            _ => exception_of_kind(error.kind(), message),
        }
    })
}
