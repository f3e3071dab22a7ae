//! Opens a model's files so that their weights stay on disk until a backend packs them.
//!
//! A parser wants the whole file as one slice of bytes, but reads no weight: it only notes where each lies. There
//! are two ways to give it that slice without holding the weights in memory:
//!
//! ```text
//!                     the parser sees                      a backend reads a weight
//! Access::Checked     an `Outline`: a copy of the file     from the `CheckedFile`, which fails
//!                     with holes where the weights are     if those bytes have changed
//! Access::Mapped      a memory map of the file             from the same map, unchecked
//! ```

mod checked;
#[cfg(feature = "onnx")]
mod external;
#[allow(unsafe_code)]
mod mapped;
mod outline;
mod reader;

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use checked::CheckedFile;
use outline::Outline;
pub use reader::FileReader;

use crate::{Format, LoadError, SharedBytes};

/// How the files of a model are read.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// With ordinary reads, which fail if the file has changed.
    Checked,
    /// Through a mapping. Only [`Model::open_mapped`](crate::Model::open_mapped) can make this choice.
    Mapped(mapped::Permission),
}

/// A model's own file, and how it and any external data beside it are to be read.
#[derive(Clone, Copy)]
pub(crate) struct ModelFile<'a> {
    pub path: &'a Path,
    pub access: Access,
}

/// A model's bytes, in a form that can be kept for reading more of them later.
#[derive(Clone)]
pub(crate) struct Reopenable(Kept);

#[derive(Clone)]
enum Kept {
    /// The caller's bytes, or a mapping. The model's weights keep these alive in any case.
    Bytes(SharedBytes),
    /// An outline takes memory, so each parser gets a new one.
    File(Arc<CheckedFile>, Format),
}

impl ModelFile<'_> {
    pub fn open(self) -> Result<Reopenable, LoadError> {
        let file = open_regular_file(self.path)?;
        // A file that is no model is refused before all of it is read.
        let format = Format::identify(&first_bytes(&file)?)?;
        Ok(match self.access {
            Access::Checked => Reopenable(Kept::File(CheckedFile::new(file, self.path)?.into(), format)),
            Access::Mapped(permission) => permission.map(&file)?.into(),
        })
    }
}

impl Reopenable {
    /// The bytes for a parser.
    pub fn bytes(&self) -> io::Result<SharedBytes> {
        match &self.0 {
            Kept::Bytes(bytes) => Ok(bytes.clone()),
            Kept::File(file, format) => Ok(SharedBytes::new(Outline::of_model(file.clone(), *format)?)),
        }
    }

    /// A copy of all the bytes, weights included.
    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        match &self.0 {
            Kept::Bytes(bytes) => Ok(bytes.to_vec()),
            Kept::File(file, _) => {
                let mut bytes = vec![0; file.len()];
                file.read(0, &mut bytes)?;
                Ok(bytes)
            }
        }
    }
}

impl fmt::Debug for Reopenable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reopenable")
    }
}

impl From<SharedBytes> for Reopenable {
    fn from(bytes: SharedBytes) -> Self {
        Self(Kept::Bytes(bytes))
    }
}

fn open_regular_file(path: &Path) -> io::Result<File> {
    // Opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file"));
    }
    File::open(path)
}

/// Enough of a file's start to tell its format.
fn first_bytes(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
