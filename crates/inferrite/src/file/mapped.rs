//! Memory-mapped models. This is the only place that maps a file, and the only `unsafe` code in this crate.

use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::Mmap;

use super::{Access, ModelFile};
use crate::{Backing, LoadOptions, Model, Result, SharedBytes};

impl Model {
    /// Like [`Self::open_with`], but maps the files, which saves one pass over them and their checksums.
    ///
    /// # Safety
    /// The file and its external data must not be written to or truncated while the model, or an engine made
    /// from it, lives. Deleting them, or renaming others over them, is safe.
    pub unsafe fn open_mapped(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Self::load(ModelFile { path: path.as_ref(), access: Access::Mapped(Permission(())) }, options)
    }
}

/// Proof that the caller has made the promise that [`Model::open_mapped`] asks for. No other module can make one.
#[derive(Clone, Copy)]
pub(crate) struct Permission(());

impl Permission {
    pub(super) fn map(self, file: &File) -> io::Result<SharedBytes> {
        // SAFETY: only `open_mapped` makes a permission, and its caller keeps the file from changing.
        Ok(SharedBytes::new(MappedFile(unsafe { Mmap::map(file) }?)))
    }
}

struct MappedFile(Mmap);

impl Backing for MappedFile {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[cfg(unix)]
    fn release(&self, range: std::ops::Range<usize>) {
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: the mapping is shared and read-only, so a dropped page comes back from the file as it was.
        // It is only a hint, and a failure changes nothing.
        let _ = unsafe { self.0.unchecked_advise_range(advice, range.start, range.len()) };
    }

    fn is_mapped(&self) -> bool {
        true
    }
}
