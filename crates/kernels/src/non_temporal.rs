//! Non-temporal stores, for an output that is too large for any cache.
//!
//! An ordinary store first reads its cache line from memory. A non-temporal one does not, which saves that
//! traffic, but it needs alignment, and a fence before other threads may read the result. So a slice is written in
//! three parts:
//!
//! ```text
//!   │ head │ whole cache lines, non-temporal │ tail │      Head and tail take ordinary stores.
//! ```

#![allow(unsafe_code, reason = "such writes must be aligned, and need a fence")]

use std::marker::PhantomData;
use std::ops::Range;

use crate::vector::{Floats, SimdToken, dispatch, lanes};
use crate::{CACHE_LINE, Isa};

/// Lets kernels write past the cache. Other threads see the results once [`Self::scope`] has returned.
///
/// It cannot leave its thread, since the fence orders only that thread's stores.
#[derive(Debug)]
pub struct NonTemporal(PhantomData<*const ()>);

impl NonTemporal {
    /// Runs `body`, and then waits for its writes.
    pub fn scope(body: impl FnOnce(&Self)) {
        body(&Self(PhantomData));
    }

    /// Fills `to` from the start of `from`.
    pub fn copy(&self, isa: Isa, from: &[u8], to: &mut [u8]) {
        let Range { start, end } = whole_lines(to);
        let from = &from[..to.len()];
        to[..start].copy_from_slice(&from[..start]);
        dispatch!(isa, s => self.copy_lines(s, &from[start..end], &mut to[start..end]));
        to[end..].copy_from_slice(&from[end..]);
    }

    #[inline(always)]
    fn copy_lines<S: SimdToken>(&self, s: S, from: &[u8], to: &mut [u8]) {
        let vector_bytes = size_of::<f32>() * S::LANES;
        for (from, to) in from.chunks_exact(vector_bytes).zip(to.chunks_exact_mut(vector_bytes)) {
            // SAFETY: both are a vector long, and `copy` has aligned the first of `to`.
            unsafe { s.read(from.as_ptr().cast()).write_past_cache(to.as_mut_ptr().cast()) };
        }
    }

    /// Fills `to` with `function` of the vectors at the same place in `a` and `b`.
    #[inline(always)]
    pub(crate) fn zip<S: SimdToken>(
        &self,
        s: S,
        a: &[f32],
        b: &[f32],
        to: &mut [f32],
        function: impl Fn(S::F32, S::F32) -> S::F32,
    ) {
        let Range { start, end } = whole_lines(to);
        for at in (start..end).step_by(S::LANES) {
            let result = function(s.load(&a[at..]), s.load(&b[at..]));
            // SAFETY: whole, aligned lines lie between `start` and `end`.
            unsafe { result.write_past_cache(to.as_mut_ptr().add(at)) };
        }
        for edge in [0..start, end..to.len()] {
            let (a, b, to) = (&a[edge.clone()], &b[edge.clone()], &mut to[edge]);
            lanes!(s, to.len(), at => at.store(function(at.load(a), at.load(b)), to));
        }
    }
}

/// The elements of a slice that fill whole cache lines.
#[inline(always)]
fn whole_lines<T>(slice: &[T]) -> Range<usize> {
    let head = slice.as_ptr().align_offset(CACHE_LINE).min(slice.len());
    let tail = (slice.len() - head) % (CACHE_LINE / size_of::<T>());
    head..slice.len() - tail
}

#[cfg(target_arch = "x86_64")]
impl Drop for NonTemporal {
    fn drop(&mut self) {
        // SAFETY: SSE is part of the target.
        unsafe { std::arch::x86_64::_mm_sfence() }
    }
}
