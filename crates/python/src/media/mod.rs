//! Metadata, bundles and camera frames, from the crate `inferrite-media`.

mod buffers;
mod bundle;
mod converter;

use inferrite::ErrorKind;
use inferrite_media::metadata::{Error, Metadata};
use pyo3::prelude::*;

use crate::error::{exception_of_kind, to_exception};
use crate::model::Model;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(metadata_json, module)?)?;
    module.add_function(wrap_pyfunction!(bundle::bundle_models, module)?)?;
    module.add_function(wrap_pyfunction!(bundle::read_from_bundle, module)?)?;
    module.add_function(wrap_pyfunction!(converter::pixel_format, module)?)?;
    module.add_function(wrap_pyfunction!(converter::takes_picture, module)?)?;
    module.add_class::<converter::FrameConverter>()
}

/// What `_metadata.py` makes its classes from.
#[pyfunction]
fn metadata_json(py: Python<'_>, model: &Model) -> PyResult<String> {
    let metadata = read_metadata(py, &model.model)?;
    serde_json::to_string(&metadata)
        .map_err(|error| exception_of_kind(ErrorKind::Internal, error.to_string()))
}

fn read_metadata(py: Python<'_>, model: &inferrite::Model) -> PyResult<Metadata> {
    py.detach(|| Metadata::of(model)).map_err(|error| match error {
        Error::Model(error) => to_exception(error),
        Error::Io(error) => error.into(),
        _ => exception_of_kind(error.kind(), error.to_string()),
    })
}
