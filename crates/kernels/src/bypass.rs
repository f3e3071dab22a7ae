//! Writing an output that is too large for any cache, without reading it first.

#![allow(unsafe_code, reason = "such writes must be aligned, and need a fence")]

use std::marker::PhantomData;

use crate::Isa;
use crate::vector::{Floats, Simd, dispatch, lanes};

/// Lets kernels write past the cache. Other threads see the results once [`Self::scope`] has returned.
#[derive(Debug)]
pub struct Bypass(PhantomData<*const ()>);

impl Bypass {
    /// Runs `body`, and then waits for its writes.
    pub fn scope(body: impl FnOnce(&Self)) {
        body(&Self(PhantomData));
    }

    /// Copies bytes.
    pub fn copy(&self, isa: Isa, from: &[u8], to: &mut [u8]) {
        let head = to.as_ptr().align_offset(LINE).min(to.len());
        let end = to.len() - (to.len() - head) % LINE;
        let from = &from[..to.len()];
        to[..head].copy_from_slice(&from[..head]);
        dispatch!(isa, s => self.copy_lines(s, &from[head..end], &mut to[head..end]));
        to[end..].copy_from_slice(&from[end..]);
    }

    #[inline(always)]
    fn copy_lines<S: Simd>(&self, s: S, from: &[u8], to: &mut [u8]) {
        for (from, to) in from.chunks_exact(4 * S::LANES).zip(to.chunks_exact_mut(4 * S::LANES)) {
            // SAFETY: both are a vector long, and `copy` has aligned the first of `to`.
            unsafe { s.read(from.as_ptr().cast()).write_past_cache(to.as_mut_ptr().cast()) };
        }
    }

    /// Writes `function` of the vectors at each place of two slices.
    #[inline(always)]
    pub(crate) fn zip<S: Simd>(
        &self,
        s: S,
        [a, b]: [&[f32]; 2],
        to: &mut [f32],
        function: impl Fn(S::F32, S::F32) -> S::F32,
    ) {
        let head = to.as_ptr().align_offset(LINE).min(to.len());
        let end = to.len() - (to.len() - head) % (LINE / 4);
        for at in (head..end).step_by(S::LANES) {
            let result = function(s.load(&a[at..]), s.load(&b[at..]));
            // SAFETY: whole, aligned lines lie between `head` and `end`.
            unsafe { result.write_past_cache(to.as_mut_ptr().add(at)) };
        }
        for edge in [0..head, end..to.len()] {
            let (a, b, to) = (&a[edge.clone()], &b[edge.clone()], &mut to[edge]);
            lanes!(s, to.len(), at => at.store(function(at.load(a), at.load(b)), to));
        }
    }
}

const LINE: usize = 64;

#[cfg(target_arch = "x86_64")]
impl Drop for Bypass {
    fn drop(&mut self) {
        // SAFETY: SSE is part of the target.
        unsafe { std::arch::x86_64::_mm_sfence() }
    }
}
