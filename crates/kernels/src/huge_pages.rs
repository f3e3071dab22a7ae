//! Memory on huge pages, for data that every run streams through. That spares a page-table walk every few thousand
//! bytes, which is a tenth of the time of a product with one row.
//!
//! Most layers' weights are smaller than a huge page, or end in the middle of one. So buffers are cut, one after
//! another, from *slabs* that the whole process shares:
//!
//! ```text
//! huge pages   │           │           │           │           │
//! buffers      ├─ query ─┼ key ┼─── up ───┼─── down ───┤ never touched, so it takes no memory
//! ```
//!
//! No part of a slab is used twice. A buffer that is dropped gives its pages back, and the last one unmaps the slab.

#![allow(unsafe_code, reason = "several buffers own disjoint parts of one mapping")]

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use memmap2::{Advice, MmapMut, MmapRaw, UncheckedAdvice};

use crate::CACHE_LINE;

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// The largest size that an ordinary page has, on Arm.
const MAX_PAGE_BYTES: usize = 64 << 10;
const SLAB_BYTES: usize = 64 << 20;
/// A larger buffer has a mapping of its own.
const MAX_SHARING_BYTES: usize = SLAB_BYTES / 4;

/// The slab that the next buffer is cut from.
static OPEN_SLAB: Mutex<OpenSlab> = Mutex::new(OpenSlab { map: Weak::new(), unused: 0..0 });

struct OpenSlab {
    map: Weak<MmapRaw>,
    unused: Range<usize>,
}

/// Bytes that start on a cache line, and lie on huge pages if the system grants those.
#[derive(Debug)]
pub struct HugePageBytes {
    map: Arc<MmapRaw>,
    /// The part of the mapping that this owns. No other buffer's overlaps it.
    range: Range<usize>,
}

impl HugePageBytes {
    /// A buffer of zeros. It fails if the system has no more memory to map.
    pub fn zeroed(len: usize) -> io::Result<Self> {
        if len > MAX_SHARING_BYTES {
            return Self::mapped(len, 0);
        }
        let mut open = OPEN_SLAB.lock().unwrap_or_else(PoisonError::into_inner);
        // What is left of the slab is a buffer too, so that dropping it frees the rest of its last huge page.
        let mut rest =
            std::mem::take(&mut open.map).upgrade().map(|map| Self { map, range: open.unused.clone() });
        // A small model should not take a huge page that it does not fill.
        let ordinary_bytes = if rest.is_none() && len < HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { 0 };
        rest.take_if(|rest| rest.range.len() < len);
        let mut buffer = rest.map_or_else(|| Self::mapped(SLAB_BYTES, ordinary_bytes), Ok)?;

        let end = buffer.range.start + len;
        *open = OpenSlab {
            map: Arc::downgrade(&buffer.map),
            unused: end.next_multiple_of(CACHE_LINE)..buffer.range.end,
        };
        buffer.range.end = end;
        Ok(buffer)
    }

    /// A new mapping that starts on a huge page, of which the first `ordinary_bytes` stay on ordinary ones.
    fn mapped(len: usize, ordinary_bytes: usize) -> io::Result<Self> {
        let map = MmapRaw::from(MmapMut::map_anon(len.saturating_add(HUGE_PAGE_BYTES))?);
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        // Only whole huge pages, so that no memory is wasted. A system that declines still gives ordinary pages.
        let huge_bytes = len / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES - ordinary_bytes;
        let _ = map.advise_range(Advice::HugePage, start + ordinary_bytes, huge_bytes);
        Ok(Self { map: Arc::new(map), range: start..start + len })
    }
}

impl Deref for HugePageBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range lies in the mapping, which lives as long as `self`, and nothing else reaches it.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(self.range.start), self.range.len()) }
    }
}

impl DerefMut for HugePageBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe {
            std::slice::from_raw_parts_mut(self.map.as_mut_ptr().add(self.range.start), self.range.len())
        }
    }
}

impl Drop for HugePageBytes {
    /// Frees the pages that lie wholly within the buffer.
    fn drop(&mut self) {
        let base = self.map.as_ptr().addr();
        let start = (base + self.range.start).next_multiple_of(MAX_PAGE_BYTES);
        let end = (base + self.range.end) / MAX_PAGE_BYTES * MAX_PAGE_BYTES;
        if start < end {
            // Otherwise the system would in time fill the hole again, to make a huge page of it.
            let _ = self.map.advise_range(Advice::NoHugePage, start - base, end - start);
            // SAFETY: these pages are this buffer's alone, and are never read again.
            let _ = unsafe {
                self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, start - base, end - start)
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_start_as_zeros_and_outlive_their_neighbours() -> io::Result<()> {
        // Together these overflow a slab.
        let lengths =
            [0, 1, 300_001, MAX_SHARING_BYTES + 1, 70_000].into_iter().chain([MAX_SHARING_BYTES - 3; 4]);
        let mut buffers = Vec::new();
        for (mark, len) in (1u8..).zip(lengths) {
            let mut buffer = HugePageBytes::zeroed(len)?;
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % CACHE_LINE), (len, 0));
            assert!(buffer.iter().all(|&byte| byte == 0));
            buffer.fill(mark);
            buffers.push((mark, buffer));
        }
        buffers.retain(|(mark, _)| mark % 2 == 0);
        assert!(buffers.iter().all(|(mark, buffer)| buffer.iter().all(|byte| byte == mark)));
        Ok(())
    }
}
