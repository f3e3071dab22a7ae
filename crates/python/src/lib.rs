//! `inferrite._native`: what the Python package cannot do in Python. `_native.pyi` has its types.
//!
//! Users never see these classes. The package in `python/inferrite` checks their arguments, converts their arrays
//! and handles pickling; this crate parses, runs without the GIL, and lends memory to and from NumPy.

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
    module.add_class::<arrays::OutputArray>()?;
    module.add_class::<profile::Profile>()
}
