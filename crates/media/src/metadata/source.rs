//! Reads the parts of a model's file that hold metadata, within one budget.
//!
//! Any number of tables can point to one long text, and any number of tensors to one list of labels, which may be
//! compressed. So everything that is copied is charged here.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use inferrite::FileReader;
use zip::ZipArchive;
use zip::result::ZipError;

use super::Error;
use crate::archive::{file_names, unpack};
use crate::labels::{self, Labels};

/// The most memory that a model's metadata may take, roughly.
pub const MAX_BYTES: usize = 64 << 20;
/// What a table, a label or a line takes in memory, beyond its text.
pub const BYTES_PER_ITEM: usize = 64;

/// What is left of [`MAX_BYTES`].
pub struct Budget(usize);

impl Budget {
    pub fn new() -> Self {
        Self(MAX_BYTES)
    }

    pub fn charge(&mut self, count: usize, bytes_each: usize) -> Result<(), Error> {
        self.0 = self.0.checked_sub(count.saturating_mul(bytes_each)).ok_or(Error::TooLarge)?;
        Ok(())
    }

    /// Charges for each number up to the highest, since the JSON of labels has a place for each.
    pub fn charge_labels(&mut self, labels: &Labels) -> Result<(), Error> {
        self.charge(labels.iter().next_back().map_or(0, |(highest, _)| highest + 1), BYTES_PER_ITEM)
    }

    /// Reads a range of a model's file.
    pub fn read(&mut self, file: &mut FileReader, range: &Range<u64>) -> Result<Vec<u8>, Error> {
        let len = usize::try_from(range.end - range.start).or(Err(Error::TooLarge))?;
        self.charge(len, 1)?;
        let mut bytes = vec![0; len];
        file.seek(SeekFrom::Start(range.start))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

/// The files in the zip archive at the end of a TFLite model.
pub struct PackedFiles {
    archive: Option<ZipArchive<FileReader>>,
    pub names: Vec<String>,
}

impl PackedFiles {
    /// Most models have no archive, and so no files.
    pub fn open(file: FileReader) -> Result<Self, Error> {
        match ZipArchive::new(file) {
            Ok(archive) => Ok(Self { names: file_names(&archive)?, archive: Some(archive) }),
            // This is how the file says that it has changed.
            Err(ZipError::Io(cause)) if cause.kind() == std::io::ErrorKind::InvalidData => Err(cause.into()),
            // Weights can look like the end of an archive by chance. A damaged one shows once a file is missed.
            Err(_) => Ok(Self { archive: None, names: Vec::new() }),
        }
    }

    /// Unpacks a file of at most `limit` bytes.
    pub fn read(&mut self, name: &str, limit: usize) -> Result<Vec<u8>, Error> {
        let missing = || Error::MissingFile(name.into());
        let archive = self.archive.as_mut().ok_or_else(missing)?;
        let index = self.names.iter().position(|packed| packed == name).ok_or_else(missing)?;
        unpack(archive, index, limit as u64).map_err(|cause| Error::Unpack { name: name.into(), cause })
    }

    /// Unpacks a file of labels or of other lines, and charges for it.
    pub fn read_lines(&mut self, name: &str, budget: &mut Budget) -> Result<Vec<u8>, Error> {
        // Finding the file compares the names, and unpacking it may take a pass over much more than it gives.
        let packed_bytes =
            self.archive.as_mut().and_then(|archive| Some(archive.by_name(name).ok()?.compressed_size()));
        budget.charge(self.names.len(), name.len())?;
        budget.charge(packed_bytes.unwrap_or(0).try_into().or(Err(Error::TooLarge))?, 1)?;

        let bytes = self.read(name, labels::MAX_BYTES)?;
        budget.charge(bytes.len(), 1)?;
        budget.charge(bytes.iter().filter(|byte| matches!(byte, b'\n' | b'\r')).count(), BYTES_PER_ITEM)?;
        Ok(bytes)
    }
}
