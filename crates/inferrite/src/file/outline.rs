//! A copy of a model's file with its weights left out, which is all that a parser needs.
//!
//! ```text
//! file      │ header │ weight ............ │ names, shapes │ weight ...... │
//! outline   │ header │wei│   never loaded  │ names, shapes │wei│           │
//! ```
//!
//! Offsets are the same in both, so the parser's note of where a weight lies holds for the file. Loading goes by
//! whole blocks, which is why the ends of a weight may be there too.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use inferrite_core::{Backing, WeightFile};
use memmap2::MmapMut;

use super::checked::{BLOCK_BYTES, CheckedFile};
use crate::Format;

/// As many bytes as the file has, of which the blocks that were never loaded are zeros and take no memory.
pub(super) struct Outline {
    file: Arc<CheckedFile>,
    /// Anonymous memory, whose pages the system provides only when they are written.
    bytes: MmapMut,
    /// For each block, whether it has been copied from the file.
    loaded: Vec<bool>,
    /// The offset of the next [`Read`].
    position: u64,
}

impl Outline {
    /// An outline in which nothing is loaded.
    pub fn blank(file: impl Into<Arc<CheckedFile>>) -> io::Result<Self> {
        let file = file.into();
        let bytes = MmapMut::map_anon(file.len())?;
        // A huge page would take 2 MiB for each block. Kernels without huge pages refuse the advice.
        #[cfg(target_os = "linux")]
        let _ = bytes.advise(memmap2::Advice::NoHugePage);
        let loaded = vec![false; file.len().div_ceil(BLOCK_BYTES)];
        Ok(Self { file, bytes, loaded, position: 0 })
    }

    /// Loads every block of a model that is not wholly inside a weight.
    pub fn of_model(file: Arc<CheckedFile>, format: Format) -> io::Result<Self> {
        let mut outline = Self::blank(file)?;
        // A damaged file is loaded whole, so that its parser can say what is wrong with it.
        let mut weights = outline.weight_ranges(format).unwrap_or_default();
        weights.sort_unstable_by_key(|weight| weight.start);

        let len = outline.file.len();
        let within_file = |offset: u64| offset.min(len as u64) as usize;
        // What lies between two weights is loaded. In a damaged file they may overlap.
        let mut gap_start = 0;
        for weight in weights {
            outline.load(gap_start..within_file(weight.start))?;
            gap_start = gap_start.max(within_file(weight.end));
        }
        outline.load(gap_start..len)?;
        Ok(outline)
    }

    /// Asks the format's reader where the weights of at least a block lie. It reads the file through `self`.
    fn weight_ranges(&mut self, format: Format) -> io::Result<Vec<Range<u64>>> {
        match format {
            #[cfg(feature = "onnx")]
            Format::Onnx => inferrite_onnx::weight_ranges(self, BLOCK_BYTES as u64),
            #[cfg(feature = "tflite")]
            Format::Tflite => inferrite_tflite::weight_ranges(self, BLOCK_BYTES as u64),
            #[cfg(not(all(feature = "onnx", feature = "tflite")))]
            _ => Ok(Vec::new()),
        }
    }

    /// Loads the blocks that a range touches.
    fn load(&mut self, range: Range<usize>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let blocks = range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES);
        let is_missing = |block: &usize| !self.loaded[*block];
        let Some(first) = blocks.clone().find(is_missing) else { return Ok(()) };
        let last = blocks.rev().find(is_missing).unwrap_or(first);

        let start = first * BLOCK_BYTES;
        let end = self.file.len().min((last + 1) * BLOCK_BYTES);
        self.file.read(start, &mut self.bytes[start..end])?;
        self.loaded[first..=last].fill(true);
        Ok(())
    }
}

impl Backing for Outline {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn outlined_file(&self) -> Option<Arc<dyn WeightFile>> {
        Some(self.file.clone())
    }
}

/// Loads whatever is read, so that the search for the weights reads no block twice.
impl Read for Outline {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.position.min(self.file.len() as u64) as usize;
        let count = buffer.len().min(self.file.len() - start);
        self.load(start..start + count)?;
        buffer[..count].copy_from_slice(&self.bytes[start..start + count]);
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Outline {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => (self.file.len() as u64).checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
