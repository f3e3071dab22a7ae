//! `inferrite._native`: what the Python package cannot do in Python. `_native.pyi` has its types.

#![deny(unsafe_code)]

mod arrays;
mod engine;
mod error;
mod model;
mod profile;
mod signals;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("BACKENDS", inferrite::BACKENDS)?;
    module.add_class::<model::Model>()?;
    module.add_class::<engine::Engine>()?;
    module.add_class::<arrays::Output>()?;
    module.add_class::<profile::Profile>()
}
