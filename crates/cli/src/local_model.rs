//! From the `MODEL` argument to a file on this machine, which an `hf:` name is downloaded to, and
//! from that file to the model, which may be one of a bundle's.

use std::path::{Path, PathBuf};

#[cfg(feature = "media")]
use anyhow::Context;
use anyhow::Result;
use inferrite::{LoadOptions, Model};
#[cfg(feature = "media")]
use inferrite_media::bundle::{self, Bundle};

/// A model's file, and how it is to be read. Finding it is a step apart from loading it, so that `bench` can time
/// the loading without a download.
pub struct LocalModel {
    path: PathBuf,
    options: LoadOptions,
    /// The value of `--model`.
    #[cfg_attr(not(feature = "media"), expect(dead_code, reason = "there are no bundles then"))]
    name_in_bundle: Option<String>,
}

impl LocalModel {
    pub fn find(model: &Path, options: LoadOptions) -> Result<Self> {
        match model.to_str().and_then(|model| model.strip_prefix("hf:")) {
            Some(name) => Self::download(name, options),
            None => Ok(Self { path: model.into(), options, name_in_bundle: None }),
        }
    }

    #[cfg(feature = "media")]
    pub fn choosing(self, name_in_bundle: Option<String>) -> Self {
        Self { name_in_bundle, ..self }
    }

    pub fn load(&self) -> Result<Model> {
        #[cfg(feature = "media")]
        if let Some(bundle) = self.bundle()? {
            return self.load_from(&bundle).with_context(|| self.path.display().to_string());
        }
        let model = Model::open_with(&self.path, &self.options)?;
        #[cfg(feature = "media")]
        if self.name_in_bundle.is_some() {
            anyhow::bail!(
                "{} is a single model, and --model chooses among those of a bundle",
                self.path.display()
            );
        }
        Ok(model)
    }

    /// The models of a bundle that has several, unless one has been chosen.
    pub fn models_to_choose_from(&self) -> Result<Option<Vec<String>>> {
        #[cfg(feature = "media")]
        if self.name_in_bundle.is_none() {
            return Ok(self
                .bundle()?
                .map(|bundle| bundle.models().to_vec())
                .filter(|models| models.len() > 1));
        }
        Ok(None)
    }

    /// `None` if the file is no bundle.
    #[cfg(feature = "media")]
    fn bundle(&self) -> Result<Option<Bundle>> {
        let bundle = Bundle::is_bundle(&self.path).then(|| Bundle::open(&self.path));
        bundle.transpose().with_context(|| self.path.display().to_string())
    }

    #[cfg(feature = "media")]
    fn load_from(&self, bundle: &Bundle) -> Result<Model> {
        let name = match bundle.choose(self.name_in_bundle.as_deref()) {
            Err(error @ bundle::Error::NotChosen { .. }) => anyhow::bail!("{error}; add --model NAME"),
            chosen => chosen?,
        };
        bundle.model(name, &self.options).map_err(|error| match error {
            bundle::Error::Model(error) => anyhow::Error::new(error).context(format!("{name:?}")),
            other => other.into(),
        })
    }

    /// Fetches a model, and the files beside it that hold its weights.
    ///
    /// Only the model knows their names, so it is loaded again and again, each time to learn the next missing one.
    #[cfg(feature = "hub")]
    fn download(name: &str, options: LoadOptions) -> Result<Self> {
        let hub = inferrite_hub::Hub::from_env()?;
        let mut model = Self { path: hub.fetch(name)?, options, name_in_bundle: None };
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
