//! The one place that maps files.

use std::fs::File;
use std::io;
use std::path::Path;

use inferrite_core::{Backing, SharedBytes};
use memmap2::Mmap;

use super::Access;
use crate::{LoadOptions, Model, Result};

impl Model {
    /// Like [`Self::open_with`], but maps the files, which saves one pass over them and their checksums.
    ///
    /// # Safety
    /// The file and its external data must not be written to or truncated while the model, or an engine made
    /// from it, lives. Deleting them, or renaming others over them, is safe.
    pub unsafe fn open_mapped(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Self::load(path.as_ref(), Access::Mapped(Permission(())), options)
    }
}

/// Shows that the caller has promised what [`Model::open_mapped`] asks.
#[derive(Clone, Copy)]
pub(crate) struct Permission(());

impl Permission {
    pub(super) fn map(self, file: &File) -> io::Result<SharedBytes> {
        // SAFETY: only `open_mapped` makes a permission, and its caller keeps the file from changing.
        Ok(SharedBytes::new(Mapped(unsafe { Mmap::map(file) }?)))
    }
}

struct Mapped(Mmap);

impl Backing for Mapped {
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
