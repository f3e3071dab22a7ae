//! One loop for kernels that work both in place and from one slice to another.

use std::marker::PhantomData;

use super::{Floats, Simd};

/// Elements to read, and as many to write, which may be the same ones.
pub(crate) struct Stream<'a, T> {
    from: *const T,
    to: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T> Stream<'a, T> {
    #[inline(always)]
    pub fn between(from: &'a [T], to: &'a mut [T]) -> Self {
        assert!(from.len() == to.len(), "the input and the output differ in length");
        Self { from: from.as_ptr(), to: to.as_mut_ptr(), len: to.len(), borrow: PhantomData }
    }

    #[inline(always)]
    pub fn in_place(data: &'a mut [T]) -> Self {
        let (len, to) = (data.len(), data.as_mut_ptr());
        Self { from: to, to, len, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// What is read.
    #[inline(always)]
    pub fn input(&self) -> &[T] {
        // SAFETY: these elements are borrowed, and nothing is written while `self` is shared.
        unsafe { std::slice::from_raw_parts(self.from, self.len) }
    }

    /// What is written.
    #[inline(always)]
    pub fn output(&mut self) -> &mut [T] {
        // SAFETY: these elements are borrowed exclusively, and nothing is read while `self` is too.
        unsafe { std::slice::from_raw_parts_mut(self.to, self.len) }
    }

    /// `len` elements from `start` on.
    #[inline(always)]
    pub fn part(&mut self, start: usize, len: usize) -> Stream<'_, T> {
        assert!(start <= self.len && len <= self.len - start);
        let (from, to) = (self.from.wrapping_add(start), self.to.wrapping_add(start));
        Stream { from, to, len, borrow: PhantomData }
    }

    /// Makes what was written the input.
    #[inline(always)]
    pub fn rewind(&mut self) {
        self.from = self.to;
    }
}

impl Stream<'_, f32> {
    /// Writes `function` of each vector. The last may be filled up with `rest`.
    #[inline(always)]
    pub fn map<S: Simd>(&mut self, s: S, rest: f32, mut function: impl FnMut(S::F32) -> S::F32) {
        let whole = self.len - self.len % S::LANES;
        let mut at = 0;
        while at < whole {
            // SAFETY: a whole vector lies at `at` on both sides.
            unsafe { function(s.read(self.from.add(at))).write(self.to.add(at)) };
            at += S::LANES;
        }
        if whole < self.len {
            let last = function(s.load_or(&self.input()[whole..], s.splat(rest)));
            last.store_partial(&mut self.output()[whole..]);
        }
    }
}
