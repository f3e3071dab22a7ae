//! The one place that maps files.

use std::fs::File;
use std::io;
use std::path::Path;

use inferrite_core::{Backing, SharedBytes};
use memmap2::Mmap;

struct Mapped(Mmap);

pub(crate) fn map(path: &Path) -> io::Result<SharedBytes> {
    // Opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    // SAFETY: nothing can keep another process from changing a mapped file. `Model::open` tells its callers
    // not to, and `Model::from_bytes` is there for those who cannot be sure.
    let map = unsafe { Mmap::map(&File::open(path)?) }?;
    Ok(SharedBytes::new(Mapped(map)))
}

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
