//! Mutable views of strided matrices, which threads can split by columns as well as by rows.
//!
//! ```text
//!   ├───────── stride ─────────┤
//!         ├── columns ──┤
//!   · · · x x x x x x x x · · · ┐        Only the x are borrowed. Another view, on another
//!   · · · x x x x x x x x · · · ├ rows   thread, may have the elements between them.
//!   · · · x x x x x x x x · · · ┘
//! ```

#![allow(unsafe_code, reason = "the rows of neighbouring blocks interleave, which slices cannot express")]

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

/// Exclusive access to `rows` runs of `columns` elements that start `stride` apart.
#[derive(Debug)]
pub struct MatMut<'a, T> {
    start: *mut T,
    rows: usize,
    columns: usize,
    stride: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: this is an exclusive borrow of its elements, like `&mut [T]`.
unsafe impl<T: Send> Send for MatMut<'_, T> {}
// SAFETY: no element can be reached through a shared reference, but for the disjoint ones that `Regions` gives.
unsafe impl<T: Send> Sync for MatMut<'_, T> {}

impl<'a, T: Pod> MatMut<'a, T> {
    /// The start of `data`, as a dense matrix.
    pub fn new(data: &'a mut [T], rows: usize, columns: usize) -> Self {
        assert!(rows.checked_mul(columns).is_some_and(|len| len <= data.len()), "the matrix does not fit");
        Self { start: data.as_mut_ptr(), rows, columns, stride: columns, borrow: PhantomData }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of elements in a row.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// One row.
    #[inline]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.rows);
        // SAFETY: the row is one of those borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.stride), self.columns) }
    }

    /// All elements as one slice, if the rows adjoin.
    pub fn into_dense(self) -> Option<&'a mut [T]> {
        if self.stride != self.columns {
            return None;
        }
        // SAFETY: adjoining rows are one borrowed run.
        Some(unsafe { std::slice::from_raw_parts_mut(self.start, self.rows * self.columns) })
    }

    /// Calls `each` on runs of elements that cover the matrix: a single one if it is dense.
    pub fn for_each_run(&mut self, mut each: impl FnMut(&mut [T])) {
        match self.reborrow().into_dense() {
            Some(all) => each(all),
            None => (0..self.rows).for_each(|row| each(self.row(row))),
        }
    }

    /// A part of the matrix.
    #[inline]
    pub fn block(&mut self, rows: Range<usize>, columns: Range<usize>) -> MatMut<'_, T> {
        // SAFETY: `self` is borrowed exclusively for as long as the block lives.
        unsafe { self.aliased_block(rows, columns) }
    }

    /// The whole matrix, to pass by value without giving up `self`.
    #[inline]
    pub fn reborrow(&mut self) -> MatMut<'_, T> {
        self.block(0..self.rows, 0..self.columns)
    }

    /// The same memory as elements of another type. Panics unless every row is aligned for it and fits.
    #[inline]
    pub fn cast<U: Pod>(self) -> MatMut<'a, U> {
        let row_bytes = self.columns * size_of::<T>();
        let stride_bytes = self.stride * size_of::<T>();
        let start = self.start.cast::<U>();
        assert!(start.is_aligned());
        assert!(row_bytes.is_multiple_of(size_of::<U>()) && stride_bytes.is_multiple_of(size_of::<U>()));
        let columns = row_bytes / size_of::<U>();
        MatMut { start, rows: self.rows, columns, stride: stride_bytes / size_of::<U>(), borrow: PhantomData }
    }

    /// The first element, and the distance between rows.
    #[inline]
    pub(crate) fn raw_parts(&mut self) -> (*mut T, usize) {
        (self.start, self.stride)
    }

    /// Like [`Self::block`], through a shared reference.
    ///
    /// # Safety
    /// Nothing else may reach the block's elements while it lives.
    #[inline]
    pub(crate) unsafe fn aliased_block(&self, rows: Range<usize>, columns: Range<usize>) -> MatMut<'a, T> {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        assert!(columns.start <= columns.end && columns.end <= self.columns);
        let start = self.start.wrapping_add(rows.start * self.stride + columns.start);
        MatMut { start, rows: rows.len(), columns: columns.len(), stride: self.stride, borrow: PhantomData }
    }
}
