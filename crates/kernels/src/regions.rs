//! Handing the regions of a matrix to threads, without a lock.
//!
//! A *region* is the rectangle of an output that one task fills. Regions are numbered row by row, and each thread
//! has a share of neighbouring ones. It gets the same share and the same scratch from layer to layer, so it mostly
//! touches what is already in its own cache. When its share is done, it steals from the others'.
//!
//! ```text
//!   ┌────┬────┬────┬──┐
//!   │  0 │  1 │  2 │ 3│     share of thread 0: regions 0 to 5
//!   ├────┼────┼────┼──┤     share of thread 1: regions 6 to 11
//!   │  4 │  5 │  6 │ 7│
//!   ├────┼────┼────┼──┤     Regions at the far edges are smaller.
//!   │  8 │  9 │ 10 │11│
//!   └────┴────┴────┴──┘
//! ```

#![allow(unsafe_code, reason = "threads write to disjoint parts of one matrix")]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytemuck::Pod;

use crate::MatMut;

/// The most rows and columns in a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionSize {
    /// The most rows.
    pub rows: usize,
    /// The most elements in a row.
    pub columns: usize,
}

impl RegionSize {
    /// Regions as wide as their matrix.
    pub const fn whole_rows(rows: usize) -> Self {
        Self { rows, columns: usize::MAX }
    }

    /// This size, with at least one row and one column.
    #[inline]
    pub fn nonempty(self) -> Self {
        Self { rows: self.rows.max(1), columns: self.columns.max(1) }
    }
}

/// Where a region starts in its matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionOrigin {
    /// Its first row.
    pub row: usize,
    /// Its first column.
    pub column: usize,
}

/// Gives out each region of a matrix once, to threads that each have a piece of scratch.
#[derive(Debug)]
#[repr(C)]
pub struct Regions<'a, T> {
    shares: [Share; Regions::<u8>::MAX_THREADS],
    matrix: MatMut<'a, T>,
    /// A row for each thread.
    scratch: MatMut<'a, u8>,
    size: RegionSize,
    regions_per_row: usize,
    /// The regions in the whole matrix.
    count: usize,
}

/// The progress of one thread's share. It has a cache line to itself, so that threads do not slow each other.
#[derive(Debug)]
#[repr(align(64))]
struct Share {
    /// Whether a thread has made this share, and the scratch that goes with it, its own.
    owned: AtomicBool,
    /// How many of its regions have been asked for, by any thread.
    taken: AtomicUsize,
}

impl Regions<'_, u8> {
    /// The most threads that can take part.
    pub const MAX_THREADS: usize = 64;
}

impl<'a, T: Pod> Regions<'a, T> {
    /// Cuts `matrix` into regions, for as many threads as `scratch` has rows.
    #[inline]
    pub fn new(matrix: MatMut<'a, T>, size: RegionSize, scratch: MatMut<'a, u8>) -> Self {
        assert!(scratch.rows() <= Regions::MAX_THREADS);
        let size = size.nonempty();
        let regions_per_row = matrix.columns().div_ceil(size.columns);
        let count = matrix.rows().div_ceil(size.rows) * regions_per_row;
        let shares = [const { Share { owned: AtomicBool::new(false), taken: AtomicUsize::new(0) } }; _];
        Self { shares, matrix, scratch, size, regions_per_row, count }
    }

    /// Calls `task(origin, region, scratch)` for the regions that fall to one thread. All regions are done once
    /// this has been called as often as there are threads.
    ///
    /// The caller gets share number `thread`, or the next free one if another call has that.
    pub fn work(&self, thread: usize, mut task: impl FnMut(RegionOrigin, MatMut<'_, T>, &mut [u8])) {
        let threads = self.scratch.rows();
        let shares_from = |first: usize| (first..first + threads).map(|share| share % threads);
        let Some(own) = shares_from(thread).find(|&share| !self.shares[share].owned.swap(true, Relaxed))
        else {
            return;
        };
        // SAFETY: only one thread comes to own a share.
        let mut scratch = unsafe { self.scratch.aliased_block(own..own + 1, 0..self.scratch.columns()) };

        // Looking at another thread's share costs a cache miss, which is in vain if it has only one region.
        let shares_to_visit = if self.count > threads { threads } else { 1 };
        let first_region = |share: usize| (share * self.count).div_ceil(threads);
        for share in shares_from(own).take(shares_to_visit) {
            let regions = first_region(share)..first_region(share + 1);
            while let Some(index) = regions.clone().nth(self.shares[share].taken.fetch_add(1, Relaxed)) {
                let row = index / self.regions_per_row * self.size.rows;
                let column = index % self.regions_per_row * self.size.columns;
                let rows = row..self.matrix.rows().min(row.saturating_add(self.size.rows));
                let columns = column..self.matrix.columns().min(column.saturating_add(self.size.columns));
                // SAFETY: shares do not overlap, and a share's counter gives each of its regions once.
                let region = unsafe { self.matrix.aliased_block(rows, columns) };
                task(RegionOrigin { row, column }, region, scratch.row(0));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_get_every_element_once_and_their_own_scratch() {
        for size in [RegionSize { rows: 5, columns: 4 }, RegionSize { rows: 20, columns: 11 }] {
            let mut visits = vec![0u8; 37 * 11];
            let mut regions_done = [0; 3];
            let regions =
                Regions::new(MatMut::new(&mut visits, 37, 11), size, MatMut::new(&mut regions_done, 3, 1));
            let work = || {
                regions.work(0, |_, mut region, scratch| {
                    scratch[0] += 1;
                    region.for_each_run(|run| run.iter_mut().for_each(|count| *count += 1));
                });
            };
            std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(work))));
            assert_eq!(visits, vec![1; 37 * 11]);
            let region_count = 37usize.div_ceil(size.rows) * 11usize.div_ceil(size.columns);
            assert_eq!(usize::from(regions_done.iter().sum::<u8>()), region_count);
        }
    }
}
