//! A file that gives the bytes it had when it was opened, or an error.
//!
//! An engine may need a weight long after loading, when a run brings new shapes. By then `cp` may have written
//! another model over the file. Sizes and times do not always show that, so each block has a checksum.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use inferrite_core::{Error, WeightFile};
use xxhash_rust::xxh3::xxh3_64;

/// The bytes that one checksum covers, and so the least that is read.
pub(super) const BLOCK: usize = 4 << 10;
/// The most that is read at once, so that it is still in the cache when it is checked.
const BATCH: usize = 32 * BLOCK;

pub(super) struct CheckedFile {
    path: PathBuf,
    /// Without one, each read opens the path again.
    handle: Option<Handle>,
    len: usize,
    checksums: Vec<u64>,
}

impl CheckedFile {
    /// Reads the whole file once, for its checksums.
    pub fn new(file: File, path: &Path) -> io::Result<Self> {
        let before = file.metadata()?;
        let len = usize::try_from(before.len()).map_err(|_| ErrorKind::FileTooLarge)?;
        let checksums = checksums(&file, len)?;
        let after = file.metadata()?;
        if (after.len(), after.modified()?) != (before.len(), before.modified()?) {
            return Err(changed());
        }
        Ok(Self { path: std::path::absolute(path)?, handle: Handle::keep(file), len, checksums })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Fills `buffer` from `offset`. The range must lie within the file.
    pub fn read(&self, mut offset: usize, mut buffer: &mut [u8]) -> io::Result<()> {
        assert!(offset <= self.len && buffer.len() <= self.len - offset, "the range is beyond the file");
        let file = match &self.handle {
            Some(Handle(file)) => file,
            None => &super::open(&self.path)?,
        };
        while !buffer.is_empty() {
            let skipped = offset % BLOCK;
            let filled = if skipped == 0 && buffer.len() >= BLOCK {
                let len = BATCH.min(buffer.len() / BLOCK * BLOCK);
                self.read_blocks(file, offset, &mut buffer[..len])?;
                len
            } else {
                // Only a whole block can be checked.
                let start = offset - skipped;
                let block = &mut [0; BLOCK][..BLOCK.min(self.len - start)];
                self.read_blocks(file, start, block)?;
                let len = buffer.len().min(block.len() - skipped);
                buffer[..len].copy_from_slice(&block[skipped..][..len]);
                len
            };
            offset += filled;
            buffer = &mut buffer[filled..];
        }
        Ok(())
    }

    fn read_blocks(&self, file: &File, offset: usize, blocks: &mut [u8]) -> io::Result<()> {
        read_exact_at(file, offset, blocks)?;
        let mut pairs = blocks.chunks(BLOCK).zip(&self.checksums[offset / BLOCK..]);
        if pairs.all(|(block, &checksum)| xxh3_64(block) == checksum) { Ok(()) } else { Err(changed()) }
    }
}

impl WeightFile for CheckedFile {
    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> inferrite_core::Result<()> {
        self.read(offset, buffer).map_err(|cause| Error::File { path: self.path.clone(), cause })
    }
}

/// The checksum of each block. Nothing else can start meanwhile, so a large file is shared among a few threads.
fn checksums(file: &File, len: usize) -> io::Result<Vec<u64>> {
    /// These come near the speed of memory.
    const MAX_THREADS: usize = 4;
    /// Less does not repay starting a thread.
    const MIN_SHARE: usize = 16 << 20;

    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_THREADS);
    let share = len.div_ceil(threads).max(MIN_SHARE).next_multiple_of(BLOCK);
    let sum_share = move |start: usize| checksums_of_range(file, start..len.min(start + share));
    thread::scope(|scope| {
        let spawn = |start| thread::Builder::new().spawn_scoped(scope, move || sum_share(start));
        let helpers: Vec<_> = (share..len).step_by(share).map(spawn).collect::<io::Result<_>>()?;
        let mut checksums = sum_share(0)?;
        for helper in helpers {
            checksums.extend(helper.join().expect("reading returns its errors")?);
        }
        Ok(checksums)
    })
}

fn checksums_of_range(file: &File, range: Range<usize>) -> io::Result<Vec<u64>> {
    let (mut checksums, mut buffer) = (Vec::new(), vec![0; BATCH.min(range.len())]);
    for offset in range.clone().step_by(BATCH) {
        let batch = &mut buffer[..BATCH.min(range.end - offset)];
        read_exact_at(file, offset, batch)?;
        checksums.extend(batch.chunks(BLOCK).map(xxh3_64));
    }
    Ok(checksums)
}

fn changed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the file has changed since it was opened: load the model again")
}

/// Leaves the file's own position alone, since threads and forked processes share that.
fn read_exact_at(file: &File, mut offset: usize, mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_at(file, buffer, offset as u64);
        #[cfg(windows)]
        let read = std::os::windows::fs::FileExt::seek_read(file, buffer, offset as u64);
        match read {
            Ok(0) => return Err(changed()),
            Ok(count) => (offset, buffer) = (offset + count, &mut buffer[count..]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// A file that is held open, and so stays readable when it is deleted or another is renamed over it.
struct Handle(File);

static HANDLES: AtomicUsize = AtomicUsize::new(0);

impl Handle {
    /// PyTorch may export a file for each weight, and macOS lets a process open only 256.
    const MAX: usize = 128;

    fn keep(file: File) -> Option<Self> {
        let others = HANDLES.fetch_add(1, Ordering::Relaxed);
        let handle = Self(file);
        (others < Self::MAX).then_some(handle)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        HANDLES.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_give_the_checksums_in_order() -> io::Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let bytes: Vec<u8> =
            (0..4500).flat_map(|block: u32| block.to_le_bytes().repeat(BLOCK / 4)).skip(1).collect();
        std::fs::write(&file, &bytes)?;
        assert_eq!(checksums(file.as_file(), bytes.len())?, Vec::from_iter(bytes.chunks(BLOCK).map(xxh3_64)));
        Ok(())
    }

    #[test]
    fn every_range_is_read_exactly_and_only_changed_blocks_fail() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("weights");
        let mut bytes: Vec<u8> = (0..2 * BATCH + BLOCK + 7).map(|index| (index % 251) as u8).collect();
        std::fs::write(&path, &bytes)?;
        let held = CheckedFile::new(File::open(&path)?, &path)?;
        let reopened = CheckedFile { handle: None, ..CheckedFile::new(File::open(&path)?, &path)? };
        let read = |file: &CheckedFile, start: usize, end: usize| {
            let mut buffer = vec![0; end - start];
            file.read(start, &mut buffer).map(|()| buffer)
        };

        let edges = [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, BATCH + 5, bytes.len() - 7, bytes.len()];
        for (index, &start) in edges.iter().enumerate() {
            for &end in &edges[index..] {
                assert_eq!(read(&held, start, end)?, bytes[start..end]);
                assert_eq!(read(&reopened, start, end)?, bytes[start..end]);
            }
        }

        bytes[BATCH] ^= 1;
        std::fs::write(&path, &bytes[..2 * BATCH])?;
        for file in [&held, &reopened] {
            assert_eq!(read(file, 0, BATCH)?, bytes[..BATCH]);
            for start in [BATCH + 9, 2 * BATCH] {
                assert!(read(file, start, start + 1).unwrap_err().to_string().contains("has changed"));
            }
        }
        Ok(())
    }
}
