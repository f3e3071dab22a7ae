//! Raw memory: [`AlignedBytes`] for tensors that are written, and [`SharedBytes`] for pieces of a model's file.

use std::alloc::{Layout, handle_alloc_error};
use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use super::in_file::InFile;
use crate::{Error, Result, WeightFile};

/// Zero-initialised bytes that start on a cache line. Pages that are never written cost no memory.
#[derive(Default)]
pub struct AlignedBytes {
    storage: Box<[u8]>,
    /// The part of `storage` that is in use. What lies before it is padding, for the alignment.
    range: Range<usize>,
}

impl AlignedBytes {
    /// The alignment of the first byte.
    pub const ALIGNMENT: usize = 64;

    /// Allocates `len` zeros, or reports that it cannot.
    pub fn zeroed(len: usize) -> Result<Self> {
        // Padding a byte-aligned allocation, unlike asking for alignment, gets untouched pages from `calloc`.
        let storage = bytemuck::try_zeroed_slice_box::<u8>(len.saturating_add(Self::ALIGNMENT - 1))
            .map_err(|()| Error::OutOfMemory(len))?;
        let start = storage.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        Ok(Self { storage, range: start..start + len })
    }

    /// An aligned copy. Like a `Vec`'s, it ends the process if there is no memory for it.
    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut copy =
            Self::zeroed(bytes.len()).unwrap_or_else(|_| handle_alloc_error(Layout::for_value(bytes)));
        copy.copy_from_slice(bytes);
        copy
    }

    /// Changes the length, after which the contents are unspecified. It allocates only if it has never been as long.
    ///
    /// What has grown once is likely to go on, as a decoder's cache does. So it then gets an eighth more room.
    pub fn reuse(&mut self, len: usize) -> Result<()> {
        if len <= self.storage.len() - self.range.start {
            self.range.end = self.range.start + len;
        } else {
            let room = if self.storage.is_empty() { len } else { len.saturating_add(len / 8) };
            // The old allocation is freed first, so that the two are never held together.
            *self = Self::default();
            *self = Self::zeroed(room)?;
            self.range.end = self.range.start + len;
        }
        Ok(())
    }

    /// Adds bytes at the end, and gives them to be written. Its room doubles when that runs out, so each byte is moved
    /// only once on average.
    pub(super) fn grow(&mut self, more: usize) -> Result<&mut [u8]> {
        let old_len = self.len();
        let len = old_len + more;
        if len > self.storage.len() - self.range.start {
            let mut larger = Self::zeroed(len.saturating_mul(2))?;
            larger[..old_len].copy_from_slice(self);
            *self = larger;
        }
        self.range.end = self.range.start + len;
        Ok(&mut self[old_len..])
    }
}

impl Clone for AlignedBytes {
    fn clone(&self) -> Self {
        Self::copy_of(self)
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.storage[self.range.clone()]
    }
}

impl DerefMut for AlignedBytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.range.clone()]
    }
}

impl fmt::Debug for AlignedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AlignedBytes({})", self.len())
    }
}

/// The owner of some [`SharedBytes`]: a buffer, a mapped file, or the [outline](Self::outlined_file) of a file.
pub trait Backing: Send + Sync + 'static {
    /// The same bytes on every call.
    fn bytes(&self) -> &[u8];

    /// Hints that a range will not be read again soon. It stays readable.
    fn release(&self, _range: Range<usize>) {}

    /// Whether the bytes are a file's, so that whatever is read in every run should be copied.
    fn is_mapped(&self) -> bool {
        false
    }

    /// The file that these bytes are an outline of: a copy that may have zeros in place of the weights.
    ///
    /// A [`Constant`](crate::Constant) that is made from a part of an outline reads that part of the file.
    fn outlined_file(&self) -> Option<Arc<dyn WeightFile>> {
        None
    }
}

impl Backing for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

impl Backing for &'static [u8] {
    fn bytes(&self) -> &[u8] {
        self
    }
}

impl Backing for AlignedBytes {
    fn bytes(&self) -> &[u8] {
        self
    }
}

/// A cheaply cloned piece of a model file, with no particular alignment.
#[derive(Clone)]
pub struct SharedBytes {
    backing: Arc<dyn Backing>,
    range: Range<usize>,
}

impl SharedBytes {
    /// All the bytes of `backing`.
    pub fn new(backing: impl Backing) -> Self {
        let backing = Arc::new(backing);
        Self { range: 0..backing.bytes().len(), backing }
    }

    /// A part of these bytes, unless the range goes beyond them.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        self.get(range.clone())?;
        let start = self.range.start;
        Some(Self { backing: self.backing.clone(), range: start + range.start..start + range.end })
    }

    /// Shares `part` if it was borrowed from these bytes, and copies it if not.
    pub fn share(&self, part: &[u8]) -> Self {
        let start = part.as_ptr().addr().checked_sub(self.as_ptr().addr());
        start
            .and_then(|start| self.slice(start..start + part.len()))
            .unwrap_or_else(|| Self::new(AlignedBytes::copy_of(part)))
    }

    /// See [`Backing::release`].
    pub fn release(&self) {
        self.backing.release(self.range.clone());
    }

    /// See [`Backing::is_mapped`].
    pub fn is_mapped(&self) -> bool {
        self.backing.is_mapped()
    }

    /// Where the true bytes lie, if these are a part of an [outline](Backing::outlined_file).
    pub(super) fn in_file(&self) -> Option<InFile> {
        self.backing.outlined_file().map(|file| InFile::new(file, self.range.clone()))
    }

    /// Releases the bytes if they fill enough pages to repay the system call.
    pub(super) fn release_if_large(&self) {
        const MIN_BYTES: usize = 64 << 10;

        if self.len() >= MIN_BYTES {
            self.release();
        }
    }

    /// An aligned copy. The original is released piece by piece, so that the two are never both resident.
    pub(super) fn copy_and_release(&self) -> Result<Self> {
        const PIECE: usize = 4 << 20;

        let mut copy = AlignedBytes::zeroed(self.len())?;
        for (start, to) in (0..).step_by(PIECE).zip(copy.chunks_mut(PIECE)) {
            let from = self.share(&self[start..start + to.len()]);
            to.copy_from_slice(&from);
            from.release_if_large();
        }
        Ok(Self::new(copy))
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.backing.bytes()[self.range.clone()]
    }
}

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedBytes({})", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_is_aligned_zeroed_and_reusable() -> Result<()> {
        let mut reused = AlignedBytes::default();
        for len in [0, 1, 4097, 1 << 20, 3] {
            let fresh = AlignedBytes::zeroed(len)?;
            assert!(fresh.as_ptr().addr().is_multiple_of(AlignedBytes::ALIGNMENT) && *fresh == *vec![0; len]);
            reused.reuse(len)?;
            assert_eq!(reused.len(), len);
        }
        // A quarter of a 32-bit address space may well be free.
        for len in [usize::MAX, usize::MAX / if usize::BITS < 64 { 2 } else { 4 }] {
            assert!(matches!(AlignedBytes::zeroed(len), Err(Error::OutOfMemory(_))));
        }
        Ok(())
    }
}
