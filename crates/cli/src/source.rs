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
        match model.to_str().and_then(|model| model.strip_prefix("hf:")) {
            Some(name) => Self::download(name, options),
            None => Ok(Self { path: model.into(), options }),
        }
    }

    pub fn load(&self) -> Result<Model> {
        Ok(Model::open_with(&self.path, &self.options)?)
    }

    /// Fetches a model, and the files beside it that hold its weights.
    #[cfg(feature = "hub")]
    fn download(name: &str, options: LoadOptions) -> Result<Self> {
        let hub = inferrite_hub::Hub::from_env()?;
        let mut source = Self { path: hub.fetch(name)?, options };
        let mut data_files = Vec::new();
        while let Some(file) = source.missing_file().filter(|file| !data_files.contains(file)) {
            data_files.push(file);
            source.path = hub.fetch_with(name, &data_files)?;
        }
        Ok(source)
    }

    #[cfg(not(feature = "hub"))]
    fn download(name: &str, _: LoadOptions) -> Result<Self> {
        anyhow::bail!("cannot download {name}: this build does not have the feature `hub`")
    }

    /// The file of external data whose absence keeps the model from loading.
    #[cfg(feature = "hub")]
    fn missing_file(&self) -> Option<String> {
        #[cfg(feature = "onnx")]
        if let Err(inferrite::Error::Load { cause: inferrite::LoadError::Onnx(mut error), .. }) =
            Model::open_with(&self.path, &self.options)
        {
            use inferrite::onnx::Error;
            while let Error::In { cause, .. } = *error {
                error = cause;
            }
            if let Error::ExternalData { location, cause } = *error {
                return (cause.kind() == std::io::ErrorKind::NotFound).then_some(location);
            }
        }
        None
    }
}
