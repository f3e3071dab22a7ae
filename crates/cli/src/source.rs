//! Where a model comes from.

use std::path::{Path, PathBuf};

use anyhow::Result;
use inferrite::{LoadOptions, Model};

/// A model's file on this machine.
pub struct Source {
    path: PathBuf,
    options: LoadOptions,
}

impl Source {
    pub fn new(model: &Path, options: LoadOptions) -> Result<Self> {
        let path = match model.to_str().and_then(|model| model.strip_prefix("hf:")) {
            Some(name) => download(name)?,
            None => model.into(),
        };
        Ok(Self { path, options })
    }

    pub fn load(&self) -> Result<Model> {
        Ok(Model::open_with(&self.path, &self.options)?)
    }
}

#[cfg(feature = "hub")]
fn download(name: &str) -> Result<PathBuf> {
    Ok(inferrite_hub::Hub::from_env()?.fetch(name)?)
}

#[cfg(not(feature = "hub"))]
fn download(name: &str) -> Result<PathBuf> {
    anyhow::bail!("cannot download {name}: this build does not have the feature `hub`")
}
