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
pub(super) const BLOCK_BYTES: usize = 4 << 10;
/// The most that is read at once, so that it is still in the cache when it is checked.
const BATCH_BYTES: usize = 32 * BLOCK_BYTES;

/// A file, and what its contents were when it was opened.
pub(super) struct CheckedFile {
    path: PathBuf,
    /// `None` if the process holds too many files open already. Each read then opens the path again.
    held: Option<HeldFile>,
    len: usize,
    /// One for each block.
    checksums: Vec<u64>,
}

impl CheckedFile {
    /// Reads the whole file once, for its checksums.
    pub fn new(file: File, path: &Path) -> io::Result<Self> {
        let before = file.metadata()?;
        let len = usize::try_from(before.len()).map_err(|_| ErrorKind::FileTooLarge)?;
        let checksums = checksums(&file, len)?;
        let after = file.metadata()?;
        let was_written_meanwhile = after.len() != before.len() || after.modified()? != before.modified()?;
        if was_written_meanwhile {
            return Err(file_has_changed());
        }
        Ok(Self { path: std::path::absolute(path)?, held: HeldFile::try_hold(file), len, checksums })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Fills `buffer` from `offset`. The range must lie within the file.
    pub fn read(&self, mut offset: usize, mut buffer: &mut [u8]) -> io::Result<()> {
        assert!(offset <= self.len && buffer.len() <= self.len - offset, "the range is beyond the file");
        let file = match &self.held {
            Some(HeldFile(file)) => file,
            None => &super::open_regular_file(&self.path)?,
        };
        while !buffer.is_empty() {
            let starts_with_whole_block = offset.is_multiple_of(BLOCK_BYTES) && buffer.len() >= BLOCK_BYTES;
            let filled = if starts_with_whole_block {
                let len = BATCH_BYTES.min(buffer.len() / BLOCK_BYTES * BLOCK_BYTES);
                self.read_blocks(file, offset, &mut buffer[..len])?;
                len
            } else {
                self.read_part_of_block(file, offset, buffer)?
            };
            offset += filled;
            buffer = &mut buffer[filled..];
        }
        Ok(())
    }

    /// Fills the start of `buffer` from the one block that `offset` lies in, and gives the number of bytes.
    fn read_part_of_block(&self, file: &File, offset: usize, buffer: &mut [u8]) -> io::Result<usize> {
        // Only a whole block can be checked, so all of it is read.
        let offset_in_block = offset % BLOCK_BYTES;
        let block_start = offset - offset_in_block;
        let block = &mut [0; BLOCK_BYTES][..BLOCK_BYTES.min(self.len - block_start)];
        self.read_blocks(file, block_start, block)?;

        let len = buffer.len().min(block.len() - offset_in_block);
        buffer[..len].copy_from_slice(&block[offset_in_block..][..len]);
        Ok(len)
    }

    /// Reads whole blocks, from an `offset` at which one starts, and checks each.
    fn read_blocks(&self, file: &File, offset: usize, blocks: &mut [u8]) -> io::Result<()> {
        read_exact_at(file, offset, blocks)?;
        let expected = &self.checksums[offset / BLOCK_BYTES..];
        let are_unchanged =
            blocks.chunks(BLOCK_BYTES).zip(expected).all(|(block, &sum)| xxh3_64(block) == sum);
        if are_unchanged { Ok(()) } else { Err(file_has_changed()) }
    }
}

impl WeightFile for CheckedFile {
    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> inferrite_core::Result<()> {
        self.read(offset, buffer).map_err(|cause| Error::File { path: self.path.clone(), cause })
    }
}

/// The checksum of each block. Loading has to wait for these, so a few threads share a large file.
fn checksums(file: &File, len: usize) -> io::Result<Vec<u64>> {
    /// This many threads come near the speed of memory.
    const MAX_THREADS: usize = 4;
    /// The fewest bytes that repay starting a thread.
    const MIN_SHARE_BYTES: usize = 16 << 20;

    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_THREADS);
    let share = len.div_ceil(threads).max(MIN_SHARE_BYTES).next_multiple_of(BLOCK_BYTES);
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
    let mut checksums = Vec::new();
    let mut buffer = vec![0; BATCH_BYTES.min(range.len())];
    for offset in range.clone().step_by(BATCH_BYTES) {
        let batch = &mut buffer[..BATCH_BYTES.min(range.end - offset)];
        read_exact_at(file, offset, batch)?;
        checksums.extend(batch.chunks(BLOCK_BYTES).map(xxh3_64));
    }
    Ok(checksums)
}

fn file_has_changed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the file has changed since it was opened: load the model again")
}

/// Fills `buffer` from `offset`, without moving the file's own position, which threads and forked processes share.
fn read_exact_at(file: &File, mut offset: usize, mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_at(file, buffer, offset as u64);
        #[cfg(windows)]
        let read = std::os::windows::fs::FileExt::seek_read(file, buffer, offset as u64);
        match read {
            // The file has been truncated.
            Ok(0) => return Err(file_has_changed()),
            Ok(count) => {
                offset += count;
                buffer = &mut buffer[count..];
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// A file that is held open, and so stays readable when it is deleted or another is renamed over it.
struct HeldFile(File);

/// How many [`HeldFile`]s the process has.
static HELD_FILES: AtomicUsize = AtomicUsize::new(0);

impl HeldFile {
    /// PyTorch may export a file for each weight, and macOS lets a process open only 256.
    const MAX: usize = 128;

    /// Keeps a file open, or closes it if [`Self::MAX`] are held already.
    fn try_hold(file: File) -> Option<Self> {
        let held_before = HELD_FILES.fetch_add(1, Ordering::Relaxed);
        // Made in either case, because dropping it is what undoes the count.
        let held = Self(file);
        if held_before < Self::MAX { Some(held) } else { None }
    }
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        HELD_FILES.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_give_the_checksums_in_order() -> io::Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let bytes: Vec<u8> =
            (0..4500).flat_map(|block: u32| block.to_le_bytes().repeat(BLOCK_BYTES / 4)).skip(1).collect();
        std::fs::write(&file, &bytes)?;
        assert_eq!(
            checksums(file.as_file(), bytes.len())?,
            Vec::from_iter(bytes.chunks(BLOCK_BYTES).map(xxh3_64))
        );
        Ok(())
    }

    #[test]
    fn every_range_is_read_exactly_and_only_changed_blocks_fail() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("weights");
        let mut bytes: Vec<u8> =
            (0..2 * BATCH_BYTES + BLOCK_BYTES + 7).map(|index| (index % 251) as u8).collect();
        std::fs::write(&path, &bytes)?;
        let held = CheckedFile::new(File::open(&path)?, &path)?;
        let reopened = CheckedFile { held: None, ..CheckedFile::new(File::open(&path)?, &path)? };
        let read = |file: &CheckedFile, start: usize, end: usize| {
            let mut buffer = vec![0; end - start];
            file.read(start, &mut buffer).map(|()| buffer)
        };

        let edges = [
            0,
            1,
            BLOCK_BYTES - 1,
            BLOCK_BYTES,
            BLOCK_BYTES + 1,
            BATCH_BYTES + 5,
            bytes.len() - 7,
            bytes.len(),
        ];
        for (index, &start) in edges.iter().enumerate() {
            for &end in &edges[index..] {
                assert_eq!(read(&held, start, end)?, bytes[start..end]);
                assert_eq!(read(&reopened, start, end)?, bytes[start..end]);
            }
        }

        bytes[BATCH_BYTES] ^= 1;
        std::fs::write(&path, &bytes[..2 * BATCH_BYTES])?;
        for file in [&held, &reopened] {
            assert_eq!(read(file, 0, BATCH_BYTES)?, bytes[..BATCH_BYTES]);
            for start in [BATCH_BYTES + 9, 2 * BATCH_BYTES] {
                assert!(read(file, start, start + 1).unwrap_err().to_string().contains("has changed"));
            }
        }
        Ok(())
    }
}
