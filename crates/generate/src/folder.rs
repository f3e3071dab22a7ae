//! Finds a model's files, in a folder on this machine or in a repository on Hugging Face.

use std::path::{Component, Path, PathBuf};
use std::{fmt, fs};

use inferrite::{LoadOptions, Model};
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The subfolder in which repositories keep their ONNX files, below the tokenizer and the configuration.
const ONNX_FOLDER: &str = "onnx";

/// The files that may hold the decoder, the preferred one first.
///
/// Full precision comes first, since precision is never lowered unasked. The last has no KV cache, and is slow.
const USUAL_MODEL_FILES: [&str; 8] = [
    "model.onnx",
    "decoder_model_merged.onnx",
    "model_fp16.onnx",
    "model_q4.onnx",
    "model_q4f16.onnx",
    "model_quantized.onnx",
    "decoder_model_merged_quantized.onnx",
    "decoder_model.onnx",
];

pub const TOKENIZER_FILE: &str = "tokenizer.json";

/// The folder that has a model's tokenizer and configuration.
pub struct Folder {
    /// A path on this machine, or with a `hub` the name `OWNER/REPO[/SUBFOLDER]`.
    path: PathBuf,
    /// The model's file within the folder, if the user has named it.
    named_model: Option<PathBuf>,
    #[cfg(feature = "hub")]
    hub: Option<inferrite_hub::Hub>,
}

impl Folder {
    /// Takes the path or the `hf:` name of a folder, or of an ONNX file in one.
    pub fn open(source: &Path) -> Result<Self> {
        let mut folder = match source.to_str().and_then(|source| source.strip_prefix("hf:")) {
            Some(name) => Self::on_hub(name)?,
            None => Self::local(source)?,
        };
        if folder.path.ends_with(ONNX_FOLDER) && folder.find(TOKENIZER_FILE)?.is_none() {
            folder.path.pop();
            folder.named_model = folder.named_model.map(|file| Path::new(ONNX_FOLDER).join(file));
        }
        Ok(folder)
    }

    fn local(source: &Path) -> Result<Self> {
        let unreadable = |cause| Error::Io { path: source.into(), cause };
        let is_file = fs::metadata(source).map_err(unreadable)?.is_file();
        // An absolute path shows the name of a folder that is given as `.`.
        Ok(Self::at(std::path::absolute(source).map_err(unreadable)?, is_file))
    }

    #[cfg(feature = "hub")]
    fn on_hub(name: &str) -> Result<Self> {
        let name = name.trim_end_matches('/');
        let parts = name.split('/').count();
        if parts < 2 {
            return Err(Error::Settings(format!("{name:?} is not of the form OWNER/REPO[/PATH]")));
        }
        let is_file = parts > 2 && name.ends_with(".onnx");
        Ok(Self { hub: Some(inferrite_hub::Hub::from_env()?), ..Self::at(name.into(), is_file) })
    }

    #[cfg(not(feature = "hub"))]
    fn on_hub(name: &str) -> Result<Self> {
        Err(Error::Settings(format!("cannot download {name}: this build does not have the feature `hub`")))
    }

    fn at(mut path: PathBuf, is_file: bool) -> Self {
        let named_model = path.file_name().filter(|_| is_file).map(PathBuf::from);
        if is_file {
            path.pop();
        }
        Self {
            path,
            named_model,
            #[cfg(feature = "hub")]
            hub: None,
        }
    }

    /// The path on this machine of a file that the folder may have, which is downloaded if need be.
    fn find(&self, file: impl AsRef<Path>) -> Result<Option<PathBuf>> {
        #[cfg(feature = "hub")]
        if let Some(hub) = &self.hub {
            return Ok(hub.fetch_if_present(&self.name_on_hub(file.as_ref()))?);
        }
        Ok(Some(self.path.join(file)).filter(|path| path.is_file()))
    }

    /// Like [`Self::find`], for a file that the folder must have.
    pub fn require(&self, file: &Path) -> Result<PathBuf> {
        #[cfg(feature = "hub")]
        if let Some(hub) = &self.hub {
            return Ok(hub.fetch(&self.name_on_hub(file))?);
        }
        self.find(file)?.ok_or_else(|| self.lacks(file.display()))
    }

    /// The contents of a text file that the folder may have.
    pub fn read_text(&self, file: &str) -> Result<Option<String>> {
        self.find(file)?.as_deref().map(read_text).transpose()
    }

    /// The contents of a JSON file that the folder may have.
    pub fn read_json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        let Some(path) = self.find(file)? else { return Ok(None) };
        serde_json::from_str(&read_text(&path)?)
            .map_err(|error| Error::Corrupt { path, reason: error.to_string() })
    }

    /// Opens the file that the user has named, or else the `configured` one, or else the best that there is.
    pub fn open_model(&self, configured: Option<&str>, options: &LoadOptions) -> Result<Model> {
        let file = match (&self.named_model, configured) {
            (Some(file), _) => file.clone(),
            (None, Some(file)) => self.check_inside(file)?,
            (None, None) => self.choose_model()?,
        };
        let path = self.require(&file)?;
        let opened = Model::open_with(path, options);
        #[cfg(feature = "hub")]
        if let Some(hub) = &self.hub {
            // Only the model knows the names of the files with its weights, so each attempt tells the next one.
            let (mut opened, mut data_files) = (opened, Vec::new());
            while let Some(missing) = opened.as_ref().err().and_then(inferrite::Error::missing_external_data)
                && !data_files.iter().any(|known| known == missing)
            {
                data_files.push(missing.to_owned());
                opened = Model::open_with(hub.fetch_with(&self.name_on_hub(&file), &data_files)?, options);
            }
            return Ok(opened?);
        }
        Ok(opened?)
    }

    /// The error for a file that the folder should have.
    fn lacks(&self, wanted: impl fmt::Display) -> Error {
        #[cfg(feature = "hub")]
        if self.hub.is_some() {
            return Error::Missing {
                folder: format!("hf:{}", self.path.display()),
                wanted: wanted.to_string(),
            };
        }
        Error::Missing { folder: self.path.display().to_string(), wanted: wanted.to_string() }
    }

    /// Refuses a name from a configuration that would lead out of the folder.
    fn check_inside(&self, file: &str) -> Result<PathBuf> {
        let parts = Path::new(file).components().filter(|&part| part != Component::CurDir);
        if parts.clone().all(|part| matches!(part, Component::Normal(_))) {
            return Ok(parts.collect());
        }
        let reason =
            format!("the configuration names the model's file {file:?}, which is outside the folder");
        Err(Error::Corrupt { path: self.path.clone(), reason })
    }

    fn choose_model(&self) -> Result<PathBuf> {
        for name in USUAL_MODEL_FILES {
            for file in [name.into(), Path::new(ONNX_FOLDER).join(name)] {
                if self.find(&file)?.is_some() {
                    return Ok(file);
                }
            }
        }
        match &self.local_onnx_files()[..] {
            [] => Err(self.lacks(
                "model.onnx or other ONNX file with a usual name: name the file itself, or export the model \
                 with Optimum or onnxruntime-genai",
            )),
            [only] => Ok(only.clone()),
            several => Err(self.lacks(format!("model.onnx: name one of its files {several:?}"))),
        }
    }

    /// The ONNX files in the folder and in its [`ONNX_FOLDER`]. A repository on the hub is not listed.
    fn local_onnx_files(&self) -> Vec<PathBuf> {
        #[cfg(feature = "hub")]
        if self.hub.is_some() {
            return Vec::new();
        }
        let mut files = Vec::new();
        for subfolder in ["", ONNX_FOLDER].map(Path::new) {
            let entries = fs::read_dir(self.path.join(subfolder)).into_iter().flatten().flatten();
            files.extend(entries.map(|entry| subfolder.join(entry.file_name())));
        }
        files.retain(|file| file.extension().is_some_and(|extension| extension == "onnx"));
        files.sort();
        files
    }

    #[cfg(feature = "hub")]
    fn name_on_hub(&self, file: &Path) -> String {
        self.path.join(file).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(|cause| Error::Io { path: path.into(), cause })
}
