//! `inferrite._native`: what the Python package cannot do in Python. `_native.pyi` has its types.
//!
//! Users never see these classes. The package in `python/inferrite` checks their arguments, converts their arrays
//! and handles pickling; this crate parses, runs without the GIL, and lends memory to and from NumPy.

#![deny(unsafe_code)]

mod arrays;
mod contents;
mod delegate;
mod engine;
mod error;
#[cfg(feature = "generate")]
mod generate;
#[cfg(feature = "media")]
mod media;
mod model;
mod opencl;
mod profile;
mod runners;
mod signals;
mod spares;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("BACKENDS", inferrite::BACKENDS)?;
    module.add_class::<model::Model>()?;
    module.add_class::<contents::Contents>()?;
    module.add_class::<delegate::Delegate>()?;
    module.add_class::<engine::Engine>()?;
    #[cfg(feature = "generate")]
    {
        module.add_class::<generate::LanguageModel>()?;
        module.add_class::<generate::Conversation>()?;
        module.add_class::<generate::Generation>()?;
    }
    #[cfg(feature = "media")]
    media::add_to(module)?;
    module.add_class::<arrays::OwnedArray>()?;
    module.add_class::<profile::Profile>()
}
