//! Mutable views of strided matrices, which threads can split by columns as well as by rows.

#![allow(unsafe_code, reason = "the rows of neighbouring blocks interleave, which slices cannot express")]

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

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
// SAFETY: no element can be reached through a shared reference, but for the disjoint ones that `Tiles` gives.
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
        // SAFETY: adjoining rows are one borrowed run.
        (self.stride == self.columns)
            .then(|| unsafe { std::slice::from_raw_parts_mut(self.start, self.rows * self.columns) })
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

    /// The whole matrix, for a shorter time.
    #[inline]
    pub fn reborrow(&mut self) -> MatMut<'_, T> {
        self.block(0..self.rows, 0..self.columns)
    }

    /// The same memory as elements of another type. Panics unless every row is aligned for it and fits.
    #[inline]
    pub fn cast<U: Pod>(self) -> MatMut<'a, U> {
        let [columns, stride] = [self.columns, self.stride].map(|count| count * size_of::<T>());
        let start = self.start.cast::<U>();
        assert!(start.is_aligned() && (columns | stride).is_multiple_of(size_of::<U>()));
        let (columns, stride) = (columns / size_of::<U>(), stride / size_of::<U>());
        MatMut { start, rows: self.rows, columns, stride, borrow: PhantomData }
    }

    /// The first element, and the distance between rows.
    #[inline]
    pub(crate) fn raw_parts(&mut self) -> (*mut T, usize) {
        (self.start, self.stride)
    }

    /// # Safety
    /// Nothing else may reach the block's elements while it lives.
    #[inline]
    unsafe fn aliased_block(&self, rows: Range<usize>, columns: Range<usize>) -> MatMut<'a, T> {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        assert!(columns.start <= columns.end && columns.end <= self.columns);
        let start = self.start.wrapping_add(rows.start * self.stride + columns.start);
        MatMut { start, rows: rows.len(), columns: columns.len(), stride: self.stride, borrow: PhantomData }
    }
}

/// Hands out the tiles of a matrix to threads, each tile once, with a piece of scratch for each thread.
///
/// A thread has the same scratch and the same share of neighbouring tiles from layer to layer, so it mostly
/// touches what is already in its own cache. When its share is done it takes from the others'.
#[derive(Debug)]
#[repr(C)]
pub struct Tiles<'a, T> {
    seats: [Seat; Tiles::<u8>::MAX_THREADS],
    matrix: MatMut<'a, T>,
    scratch: MatMut<'a, u8>,
    tile: [usize; 2],
    across: usize,
    count: usize,
}

/// On a cache line of its own.
#[derive(Debug)]
#[repr(align(64))]
struct Seat {
    occupied: AtomicBool,
    taken: AtomicUsize,
}

impl Tiles<'_, u8> {
    /// The most threads that can take part.
    pub const MAX_THREADS: usize = 64;
}

impl<'a, T: Pod> Tiles<'a, T> {
    /// Cuts `matrix` into tiles of `[rows, columns]`, smaller at its far edges, for a thread per row of `scratch`.
    #[inline]
    pub fn new(matrix: MatMut<'a, T>, tile: [usize; 2], scratch: MatMut<'a, u8>) -> Self {
        assert!(scratch.rows <= Tiles::MAX_THREADS);
        let tile = tile.map(|extent| extent.max(1));
        let across = matrix.columns.div_ceil(tile[1]);
        let count = matrix.rows.div_ceil(tile[0]) * across;
        let seats = [const { Seat { occupied: AtomicBool::new(false), taken: AtomicUsize::new(0) } }; _];
        Self { seats, matrix, scratch, tile, across, count }
    }

    /// Calls `task([row, column], tile, scratch)` for the tiles that fall to one thread. All are done once this
    /// has been called as often as there are threads.
    pub fn work(&self, thread: usize, mut task: impl FnMut([usize; 2], MatMut<'_, T>, &mut [u8])) {
        let threads = self.scratch.rows;
        let from = |first: usize| (first..first + threads).map(|seat| seat % threads);
        let Some(own) = from(thread).find(|&seat| !self.seats[seat].occupied.swap(true, Relaxed)) else {
            return;
        };
        // SAFETY: a seat is taken once.
        let mut scratch = unsafe { self.scratch.aliased_block(own..own + 1, 0..self.scratch.columns) };
        // Looking at another thread's seat costs a cache miss, which is in vain if it has only one tile.
        for seat in from(own).take(if self.count > threads { threads } else { 1 }) {
            let [first, end] = [seat, seat + 1].map(|edge| (edge * self.count).div_ceil(threads));
            while let Some(index) = (first..end).nth(self.seats[seat].taken.fetch_add(1, Relaxed)) {
                let at = [index / self.across * self.tile[0], index % self.across * self.tile[1]];
                let span =
                    |axis: usize, limit: usize| at[axis]..limit.min(at[axis].saturating_add(self.tile[axis]));
                // SAFETY: shares do not overlap, and a seat's counter gives each index once.
                task(
                    at,
                    unsafe {
                        self.matrix.aliased_block(span(0, self.matrix.rows), span(1, self.matrix.columns))
                    },
                    scratch.row(0),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_get_every_element_once_and_their_own_scratch() {
        for tile in [[5, 4], [20, 11]] {
            let (mut counts, mut scratch) = (vec![0u8; 37 * 11], [0; 3]);
            let tiles = Tiles::new(MatMut::new(&mut counts, 37, 11), tile, MatMut::new(&mut scratch, 3, 1));
            let work = || {
                tiles.work(0, |_, mut tile, scratch| {
                    scratch[0] += 1;
                    tile.for_each_run(|run| run.iter_mut().for_each(|count| *count += 1));
                });
            };
            std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(work))));
            assert_eq!(counts, vec![1; 37 * 11]);
            assert_eq!(
                usize::from(scratch.iter().sum::<u8>()),
                37usize.div_ceil(tile[0]) * 11usize.div_ceil(tile[1])
            );
        }
    }
}
