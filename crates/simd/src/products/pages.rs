use std::ops::{Deref, DerefMut, Range};

use inferrite_core::{AlignedBytes, Error, Result};
use memmap2::MmapMut;

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed memory for packed weights. Every run streams through all of them, so large ones go on huge pages,
/// which spares a page-table walk every few thousand bytes.
pub(super) enum Pages {
    Small(AlignedBytes),
    Huge(MmapMut, Range<usize>),
}

impl Pages {
    pub fn zeroed(len: usize) -> Result<Self> {
        if len < HUGE_PAGE {
            return AlignedBytes::zeroed(len).map(Self::Small);
        }
        let map = MmapMut::map_anon(len.saturating_add(HUGE_PAGE)).map_err(|_| Error::OutOfMemory(len))?;
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        // Only whole ones, so that no memory is wasted. A system that declines still gives ordinary pages.
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(memmap2::Advice::HugePage, start, len / HUGE_PAGE * HUGE_PAGE);
        Ok(Self::Huge(map, start..start + len))
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Huge(map, range) => &map[range.clone()],
        }
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Huge(map, range) => &mut map[range.clone()],
        }
    }
}
