//! MediaPipe's `.task` files: zip archives of models, and of further such archives.
//!
//! ```no_run
//! use inferrite::LoadOptions;
//! use inferrite_media::bundle::Bundle;
//!
//! let bundle = Bundle::open("hand_landmarker.task")?;
//! println!("{:?}", bundle.models());
//! let detector = bundle.model("hand_detector", &LoadOptions::default())?;
//! # Ok::<(), inferrite_media::bundle::Error>(())
//! ```
//!
//! A model is unpacked into memory. Nothing is written to disk, so the names in a bundle never become paths.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Cursor, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use inferrite::{LoadOptions, Model};
use zip::ZipArchive;
use zip::result::ZipError;

use crate::archive::{file_names, unpack};

/// The most models and inner bundles, together. MediaPipe's largest bundles have about ten.
const MAX_PARTS: usize = 256;
/// How deeply bundles may lie within each other. MediaPipe's go one deep.
const MAX_DEPTH: usize = 4;

/// Enough for the zeros that align the first model to the largest usual page, and for the archive's start.
const START_BYTES: u64 = 64 << 10;

/// What a bundle of any size may unpack to.
const BASE_UNPACKED_BYTES: u64 = 32 << 20;
/// What each of its bytes adds to that. Weights compress far less, and MediaPipe does not compress them at all.
const UNPACKED_BYTES_PER_BYTE: u64 = 16;

trait Stream: Read + Seek + Send {}

impl<T: Read + Seek + Send> Stream for T {}

type Archive = ZipArchive<Box<dyn Stream>>;

/// A file of several models. It has at least one.
pub struct Bundle {
    models: Vec<String>,
    /// One for each of `models`.
    places: Vec<Place>,
    /// The bundle itself, and then those within it.
    archives: Mutex<Vec<Archive>>,
    /// How many more bytes may be unpacked at one time.
    spare_bytes: u64,
}

/// Where a model lies.
struct Place {
    archive: usize,
    file: usize,
}

impl Bundle {
    /// Whether a file starts as a bundle does. One that cannot be read does not.
    pub fn is_bundle(path: impl AsRef<Path>) -> bool {
        open_regular_file(path.as_ref())
            .is_ok_and(|file| Self::is_bundle_bytes(&first_bytes(file, START_BYTES)))
    }

    /// Whether bytes start as a bundle does.
    pub fn is_bundle_bytes(bytes: &[u8]) -> bool {
        // MediaPipe puts zeros in front of the archive, to align the models in it.
        bytes.iter().skip_while(|&&byte| byte == 0).take(4).eq(b"PK\x03\x04")
    }

    /// Lists the models in a file. An error does not repeat its path.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(Box::new(BufReader::new(open_regular_file(path.as_ref())?)))
    }

    /// Lists the models in a file's contents, such as a `Vec<u8>`.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self, Error> {
        Self::new(Box::new(Cursor::new(bytes)))
    }

    fn new(mut stream: Box<dyn Stream>) -> Result<Self, Error> {
        let size = stream.seek(SeekFrom::End(0))?;
        let mut bundle = Self {
            models: Vec::new(),
            places: Vec::new(),
            archives: Mutex::default(),
            spare_bytes: size.saturating_mul(UNPACKED_BYTES_PER_BYTE).saturating_add(BASE_UNPACKED_BYTES),
        };
        let mut archives = Vec::new();
        bundle.add_archive(&mut archives, stream, "", 0)?;
        if bundle.models.is_empty() {
            return Err(Error::NoModels);
        }
        Ok(Self { archives: archives.into(), ..bundle })
    }

    /// Lists the models of an archive, with `prefix` before their names, and those of the bundles in it.
    fn add_archive(
        &mut self,
        archives: &mut Vec<Archive>,
        stream: Box<dyn Stream>,
        prefix: &str,
        depth: usize,
    ) -> Result<(), Error> {
        let archive = archives.len();
        archives.push(open_archive(stream)?);
        for (file, name) in file_names(&archives[archive])?.into_iter().enumerate() {
            // The archives that macOS makes have a file of attributes for each file, under almost its name.
            if name.starts_with("__MACOSX/") || file_name(&name).starts_with("._") {
                continue;
            }
            // The bundles of language models give them names without an extension.
            let start = archives[archive].by_index(file).map(|file| first_bytes(file, 8)).unwrap_or_default();
            if name.ends_with(".tflite") || name.ends_with(".onnx") || start.get(4..8) == Some(b"TFL3") {
                self.models.push(format!("{prefix}{name}"));
                self.places.push(Place { archive, file });
            } else if name.ends_with(".task") {
                if depth == MAX_DEPTH {
                    return Err(Error::TooDeep);
                }
                let name = format!("{prefix}{name}");
                let bytes = unpack(&mut archives[archive], file, self.spare_bytes)
                    .map_err(|cause| Error::Unpack { name: name.clone(), cause })?;
                self.spare_bytes -= bytes.len() as u64;
                self.add_archive(archives, Box::new(Cursor::new(bytes)), &format!("{name}/"), depth + 1)?;
            }
            if self.models.len() + archives.len() > MAX_PARTS {
                return Err(Error::TooManyModels);
            }
        }
        Ok(())
    }

    /// The names of the models. One in an inner bundle is called like `hand_landmarker.task/hand_detector.tflite`.
    pub fn models(&self) -> &[String] {
        &self.models
    }

    /// The full name of the model that `name` stands for, or without a name that of the only model.
    ///
    /// What follows the last `/` or `\` is enough, with its extension or without, if only one model has it.
    pub fn choose(&self, name: Option<&str>) -> Result<&str, Error> {
        match (name, &*self.models) {
            (Some(name), _) => Ok(&self.models[self.position(name)?]),
            (None, [only]) => Ok(only),
            (None, models) => Err(Error::NotChosen { models: models.to_vec() }),
        }
    }

    fn position(&self, name: &str) -> Result<usize, Error> {
        if let Some(exact) = self.models.iter().position(|model| model == name) {
            return Ok(exact);
        }
        let fits = |&position: &usize| {
            let file_name = file_name(&self.models[position]);
            file_name == name || file_name.rsplit_once('.').is_some_and(|(stem, _)| stem == name)
        };
        let fitting: Vec<_> = (0..self.models.len()).filter(fits).collect();
        match *fitting {
            [only] => Ok(only),
            [] => Err(Error::UnknownModel { name: name.into(), models: self.models.clone() }),
            _ => {
                let models = fitting.iter().map(|&position| self.models[position].clone()).collect();
                Err(Error::AmbiguousName { name: name.into(), models })
            }
        }
    }

    /// The file of a model, whose name may be shortened as for [`Self::choose`].
    pub fn read(&self, name: &str) -> Result<Vec<u8>, Error> {
        let position = self.position(name)?;
        let Place { archive, file } = self.places[position];
        // Each read starts with a seek, so a panic in another leaves nothing behind.
        let mut archives = self.archives.lock().unwrap_or_else(PoisonError::into_inner);
        unpack(&mut archives[archive], file, self.spare_bytes)
            .map_err(|cause| Error::Unpack { name: self.models[position].clone(), cause })
    }

    /// Loads a model, whose name may be shortened as for [`Self::choose`].
    pub fn model(&self, name: &str, options: &LoadOptions) -> Result<Model, Error> {
        Ok(Model::from_bytes_with(self.read(name)?, options)?)
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bundle").field("models", &self.models).finish_non_exhaustive()
    }
}

/// A name without its folders. Some of Windows' tools separate those with backslashes.
fn file_name(name: &str) -> &str {
    name.rsplit(['/', '\\']).next().unwrap_or_default()
}

fn open_archive(mut stream: Box<dyn Stream>) -> Result<Archive, Error> {
    stream.rewind()?;
    let start = first_bytes(&mut stream, START_BYTES);
    if !Bundle::is_bundle_bytes(&start) {
        return Err(Error::NotZip);
    }
    let damaged = |cause| match cause {
        ZipError::Io(cause) if cause.kind() != ErrorKind::UnexpectedEof => Error::Io(cause),
        cause => Error::Damaged(cause.to_string()),
    };
    let mut archive = ZipArchive::new(stream).map_err(damaged)?;
    // An archive's list of files is at its end. If that is cut off, the list of an archive within it is found instead.
    let padding = start.iter().take_while(|&&byte| byte == 0).count() as u64;
    let lists_first_file = (0..archive.len())
        .any(|file| archive.by_index_raw(file).is_ok_and(|file| file.header_start() == padding));
    if !lists_first_file {
        return Err(Error::Damaged("its list of files is missing".into()));
    }
    // The start of each file is unpacked, which takes one pass over the archive only if no two share their bytes.
    if archive.has_overlapping_files().map_err(damaged)? {
        return Err(Error::Damaged("its files overlap".into()));
    }
    Ok(archive)
}

fn open_regular_file(path: &Path) -> io::Result<File> {
    // Opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file"));
    }
    File::open(path)
}

/// The start of a file, or as much of that as can be read.
fn first_bytes(file: impl Read, count: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    _ = file.take(count).read_to_end(&mut bytes);
    bytes
}

/// Why a bundle, or a model in it, cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say what each variant and field is")]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a bundle is a zip archive, and this is none")]
    NotZip,
    #[error("the bundle is cut short or damaged: {0}")]
    Damaged(String),
    #[error("it is a zip archive without a TFLite or ONNX model in it")]
    NoModels,
    #[error("the bundle has more than {MAX_PARTS} models and inner bundles")]
    TooManyModels,
    #[error("the bundle has others within it, more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("cannot unpack {name:?}: {cause}")]
    Unpack { name: String, cause: io::Error },
    #[error("the bundle has several models, and none is chosen: {models:?}")]
    NotChosen { models: Vec<String> },
    #[error("the bundle has no model {name:?}, only {models:?}")]
    UnknownModel { name: String, models: Vec<String> },
    #[error("{name:?} could be any of the bundle's models {models:?}")]
    AmbiguousName { name: String, models: Vec<String> },
    #[error(transparent)]
    Model(#[from] inferrite::Error),
}

impl Error {
    /// Whether the file, its contents or the choice of a model is at fault.
    pub fn kind(&self) -> inferrite::ErrorKind {
        match self {
            Self::Model(error) => error.kind(),
            Self::Io(_) => inferrite::ErrorKind::Io,
            Self::NotChosen { .. } | Self::UnknownModel { .. } | Self::AmbiguousName { .. } => {
                inferrite::ErrorKind::Settings
            }
            _ => inferrite::ErrorKind::Model,
        }
    }
}
