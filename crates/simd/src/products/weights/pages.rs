//! Memory for packed weights. Every run streams through all of them, so large ones go on huge pages, which spares
//! a page-table walk every few thousand bytes.

use std::ops::{Deref, DerefMut, Range};

use inferrite_core::{AlignedBytes, Error, Result};
use memmap2::MmapMut;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Bytes that start on a cache line, or on a huge page if they fill one.
pub(in crate::products) enum WeightMemory {
    Small(AlignedBytes),
    /// The mapping has room to spare, so that `used` can start on a huge page.
    Huge {
        map: MmapMut,
        used: Range<usize>,
    },
}

impl WeightMemory {
    pub fn zeroed(len: usize) -> Result<Self> {
        if len < HUGE_PAGE_BYTES {
            return AlignedBytes::zeroed(len).map(Self::Small);
        }
        let map =
            MmapMut::map_anon(len.saturating_add(HUGE_PAGE_BYTES)).map_err(|_| Error::OutOfMemory(len))?;
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        // Only whole huge pages, so that no memory is wasted. A system that declines still gives ordinary pages.
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(memmap2::Advice::HugePage, start, len / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES);
        Ok(Self::Huge { map, used: start..start + len })
    }
}

impl Deref for WeightMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Huge { map, used } => &map[used.clone()],
        }
    }
}

impl DerefMut for WeightMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Huge { map, used } => &mut map[used.clone()],
        }
    }
}
