//! Opens a model's files so that their weights stay on disk until a backend packs them.

mod checked;
#[cfg(feature = "onnx")]
pub(crate) mod external;
#[allow(unsafe_code)]
mod mapped;
mod outline;

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use checked::CheckedFile;
use inferrite_core::SharedBytes;
use outline::Outline;

use crate::LoadError;
use crate::model::identify;

/// How the files of a model are read.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// With ordinary reads, which fail if the file has changed.
    Checked,
    /// Through a mapping. Only [`Model::open_mapped`](crate::Model::open_mapped) can make this choice.
    Mapped(mapped::Permission),
}

impl Access {
    /// What a parser needs of a model's own file.
    pub fn model(self, path: &Path) -> Result<SharedBytes, LoadError> {
        let file = open(path)?;
        // A wrong file is refused before all of it is read.
        let format = identify(&head(&file)?)?;
        Ok(match self {
            Self::Checked => SharedBytes::new(Outline::of_model(CheckedFile::new(file, path)?, format)?),
            Self::Mapped(permission) => permission.map(&file)?,
        })
    }

    /// What a parser needs of a file that holds nothing but weights.
    #[cfg(feature = "onnx")]
    fn weights(self, path: &Path) -> io::Result<SharedBytes> {
        let file = open(path)?;
        if crate::model::is_lfs_pointer(&head(&file)?) {
            return Err(io::Error::new(ErrorKind::InvalidData, LoadError::LfsPointer));
        }
        match self {
            Self::Checked => Ok(SharedBytes::new(Outline::blank(CheckedFile::new(file, path)?)?)),
            Self::Mapped(permission) => permission.map(&file),
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    // Opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file"));
    }
    File::open(path)
}

/// Enough of a file's start to tell its kind.
fn head(file: &File) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(64).read_to_end(&mut head)?;
    Ok(head)
}
