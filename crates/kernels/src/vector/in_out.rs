//! An input and an output that may be the same slice, so that one loop serves a kernel and its in-place form.

use std::marker::PhantomData;

use super::{Floats, SimdToken};

/// Elements to read, and as many to write, which may be the same ones.
pub(crate) struct InOut<'a, T> {
    from: *const T,
    to: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T> InOut<'a, T> {
    #[inline(always)]
    pub fn between(from: &'a [T], to: &'a mut [T]) -> Self {
        assert!(from.len() == to.len(), "the input and the output differ in length");
        Self { from: from.as_ptr(), to: to.as_mut_ptr(), len: to.len(), borrow: PhantomData }
    }

    #[inline(always)]
    pub fn in_place(data: &'a mut [T]) -> Self {
        let len = data.len();
        let to = data.as_mut_ptr();
        Self { from: to, to, len, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn input(&self) -> &[T] {
        // SAFETY: these elements are borrowed, and nothing is written while `self` is shared.
        unsafe { std::slice::from_raw_parts(self.from, self.len) }
    }

    #[inline(always)]
    pub fn output(&mut self) -> &mut [T] {
        // SAFETY: these elements are borrowed exclusively, and nothing is read while `self` is too.
        unsafe { std::slice::from_raw_parts_mut(self.to, self.len) }
    }

    /// `len` elements from `start` on.
    #[inline(always)]
    pub fn part(&mut self, start: usize, len: usize) -> InOut<'_, T> {
        assert!(start <= self.len && len <= self.len - start);
        let (from, to) = (self.from.wrapping_add(start), self.to.wrapping_add(start));
        InOut { from, to, len, borrow: PhantomData }
    }

    /// Makes the output the input too, for a second pass over the results of the first.
    #[inline(always)]
    pub fn continue_in_place(&mut self) {
        self.from = self.to;
    }
}

impl InOut<'_, f32> {
    /// Writes `function` of each vector. Lanes beyond the end of the input hold `padding`.
    #[inline(always)]
    pub fn map<S: SimdToken>(&mut self, s: S, padding: f32, mut function: impl FnMut(S::F32) -> S::F32) {
        let whole = self.len - self.len % S::LANES;
        let mut at = 0;
        while at < whole {
            // SAFETY: a whole vector lies at `at` on both sides.
            unsafe { function(s.read(self.from.add(at))).write(self.to.add(at)) };
            at += S::LANES;
        }
        if whole < self.len {
            let last = function(s.load_or(&self.input()[whole..], s.splat(padding)));
            last.store_partial(&mut self.output()[whole..]);
        }
    }
}
