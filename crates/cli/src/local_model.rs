//! From the `MODEL` argument to a file on this machine, which an `hf:` name is downloaded to.

use std::path::{Path, PathBuf};

use anyhow::Result;
use inferrite::{LoadOptions, Model};

/// A model's file, and how it is to be read. Finding it is a step apart from loading it, so that `bench` can time
/// the loading without a download.
pub struct LocalModel {
    path: PathBuf,
    options: LoadOptions,
}

impl LocalModel {
    pub fn find(model: &Path, options: LoadOptions) -> Result<Self> {
        match model.to_str().and_then(|model| model.strip_prefix("hf:")) {
            Some(name) => Self::download(name, options),
            None => Ok(Self { path: model.into(), options }),
        }
    }

    pub fn load(&self) -> Result<Model> {
        Ok(Model::open_with(&self.path, &self.options)?)
    }

    /// Fetches a model, and the files beside it that hold its weights.
    ///
    /// Only the model knows their names, so it is loaded again and again, each time to learn the next missing one.
    #[cfg(feature = "hub")]
    fn download(name: &str, options: LoadOptions) -> Result<Self> {
        let hub = inferrite_hub::Hub::from_env()?;
        let mut model = Self { path: hub.fetch(name)?, options };
        let mut data_files = Vec::new();
        while let Err(error) = Model::open_with(&model.path, &model.options)
            && let Some(file) = error.missing_external_data().map(String::from)
            && !data_files.contains(&file)
        {
            data_files.push(file);
            model.path = hub.fetch_with(name, &data_files)?;
        }
        Ok(model)
    }

    #[cfg(not(feature = "hub"))]
    fn download(name: &str, _: LoadOptions) -> Result<Self> {
        anyhow::bail!("cannot download {name}: this build does not have the feature `hub`")
    }
}
