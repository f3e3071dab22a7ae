//! Software prefetching into the second-level cache, for reads that the CPU cannot foresee in time.

#![allow(unsafe_code, reason = "a prefetch is an intrinsic or `asm!`, but reads nothing and cannot fault")]

/// The furthest apart that prefetches can be without skipping a cache line.
pub(super) const CACHE_LINE_BYTES: usize = 64;

/// Asks for some memory to be brought into the second-level cache.
#[inline]
pub fn prefetch(bytes: &[u8]) {
    let mut prefetcher = Prefetcher { next: bytes.as_ptr(), stride: CACHE_LINE_BYTES };
    for _ in 0..bytes.len().div_ceil(CACHE_LINE_BYTES) {
        prefetcher.advance();
    }
}

/// Walks over memory that will be needed soon. The innermost loops advance one over the next weights.
#[derive(Clone, Copy)]
pub(super) struct Prefetcher {
    /// The next address to fetch. It need not be valid.
    pub next: *const u8,
    /// The bytes from one prefetch to the next.
    pub stride: usize,
}

impl Prefetcher {
    /// Issues one prefetch.
    #[inline(always)]
    pub fn advance(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of the target.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(self.next.cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the instruction is a hint.
        unsafe {
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) self.next, options(nostack, readonly, preserves_flags));
        }
        self.next = self.next.wrapping_add(self.stride);
    }
}
