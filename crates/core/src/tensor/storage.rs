//! Where [`AlignedBytes`] get their memory.

use std::ops::{Deref, DerefMut};

use crate::AlignedBytes;

pub(super) enum Storage {
    Heap(Box<[u8]>),
    /// First touching small pages can take longer than packing the weights that fill them. Huge pages are
    /// several times faster, and go back to the system as soon as they are freed.
    #[cfg(target_os = "linux")]
    Pages(memmap2::MmapMut),
}

impl Storage {
    /// Zeros, and the aligned offset from which there are at least `len` of them.
    pub fn zeroed(len: usize) -> Option<(Self, usize)> {
        let offset = |bytes: &[u8], alignment: usize| bytes.as_ptr().addr().wrapping_neg() % alignment;

        #[cfg(target_os = "linux")]
        {
            const HUGE_PAGE: usize = 2 << 20;

            // A last huge page is used if at least half of it is needed.
            let huge = len.checked_add(HUGE_PAGE / 2)? / HUGE_PAGE * HUGE_PAGE;
            if huge > 0 {
                let pages = memmap2::MmapMut::map_anon(len.max(huge).checked_add(HUGE_PAGE)?).ok()?;
                let start = offset(&pages, HUGE_PAGE);
                // A kernel without huge pages refuses, and gives small ones.
                let _ = pages.advise_range(memmap2::Advice::HugePage, start, huge);
                return Some((Self::Pages(pages), start));
            }
        }
        // Padding a byte-aligned allocation, unlike asking for alignment, gets untouched pages from `calloc`.
        let heap = bytemuck::try_zeroed_slice_box(len.checked_add(AlignedBytes::ALIGNMENT)?).ok()?;
        let start = offset(&heap, AlignedBytes::ALIGNMENT);
        Some((Self::Heap(heap), start))
    }
}

impl Default for Storage {
    fn default() -> Self {
        Self::Heap(Box::default())
    }
}

impl Deref for Storage {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes,
            #[cfg(target_os = "linux")]
            Self::Pages(bytes) => bytes,
        }
    }
}

impl DerefMut for Storage {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes) => bytes,
            #[cfg(target_os = "linux")]
            Self::Pages(bytes) => bytes,
        }
    }
}
