//! Weights that stay in their file until they are needed.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::{AlignedBytes, Result, SharedBytes};

/// A file that [`Constant`](crate::Constant)s read their contents from, whenever those are needed.
pub trait WeightFile: Send + Sync {
    /// Fills `buffer` with the bytes that lay at `offset` when the file was opened, or else fails.
    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> Result<()>;
}

/// The place of one constant in a file.
pub(super) struct InFile {
    file: Arc<dyn WeightFile>,
    range: Range<usize>,
    kept: OnceLock<SharedBytes>,
}

impl InFile {
    /// Constants up to this size are read only once. They are biases and scales, which every new plan needs.
    const KEPT_BYTES: usize = 16 << 10;

    pub fn new(file: Arc<dyn WeightFile>, range: Range<usize>) -> Self {
        Self { file, range, kept: OnceLock::new() }
    }

    /// The contents, aligned.
    pub fn read(&self) -> Result<SharedBytes> {
        if let Some(kept) = self.kept.get() {
            return Ok(kept.clone());
        }
        let mut buffer = AlignedBytes::zeroed(self.range.len())?;
        self.file.read_at(self.range.start, &mut buffer)?;
        let bytes = SharedBytes::new(buffer);
        Ok(if bytes.len() <= Self::KEPT_BYTES { self.kept.get_or_init(|| bytes).clone() } else { bytes })
    }
}
