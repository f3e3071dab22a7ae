//! Handing the tiles of a matrix to threads, without a lock.
//!
//! Tiles are numbered row by row, and each thread has a share of neighbouring ones. It gets the same share and the
//! same scratch from layer to layer, so it mostly touches what is already in its own cache. When its share is done,
//! it steals from the others'.
//!
//! ```text
//!   ┌───┬───┬───┬─┐
//!   │ 0 │ 1 │ 2 │3│     share of thread 0: tiles 0 to 5
//!   ├───┼───┼───┼─┤     share of thread 1: tiles 6 to 11
//!   │ 4 │ 5 │ 6 │7│
//!   ├───┼───┼───┼─┤     Tiles at the far edges are smaller.
//!   │ 8 │ 9 │10 │…│
//!   └───┴───┴───┴─┘
//! ```

#![allow(unsafe_code, reason = "threads write to disjoint parts of one matrix")]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytemuck::Pod;

use crate::MatMut;

/// The most rows and columns in a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileSize {
    /// The most rows.
    pub rows: usize,
    /// The most elements in a row.
    pub columns: usize,
}

impl TileSize {
    /// Tiles as wide as their matrix.
    pub const fn whole_rows(rows: usize) -> Self {
        Self { rows, columns: usize::MAX }
    }

    /// This size, with at least one row and one column.
    #[inline]
    pub fn nonempty(self) -> Self {
        Self { rows: self.rows.max(1), columns: self.columns.max(1) }
    }
}

/// Where a tile starts in its matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileOrigin {
    /// Its first row.
    pub row: usize,
    /// Its first column.
    pub column: usize,
}

/// Gives out each tile of a matrix once, to threads that each have a piece of scratch.
#[derive(Debug)]
#[repr(C)]
pub struct Tiles<'a, T> {
    shares: [Share; Tiles::<u8>::MAX_THREADS],
    matrix: MatMut<'a, T>,
    /// A row for each thread.
    scratch: MatMut<'a, u8>,
    size: TileSize,
    tiles_per_row: usize,
    count: usize,
}

/// The progress of one thread's share. It has a cache line to itself, so that threads do not slow each other.
#[derive(Debug)]
#[repr(align(64))]
struct Share {
    /// Whether a thread has made this share, and the scratch that goes with it, its own.
    owned: AtomicBool,
    /// How many of its tiles have been asked for, by any thread.
    taken: AtomicUsize,
}

impl Tiles<'_, u8> {
    /// The most threads that can take part.
    pub const MAX_THREADS: usize = 64;
}

impl<'a, T: Pod> Tiles<'a, T> {
    /// Cuts `matrix` into tiles, for as many threads as `scratch` has rows.
    #[inline]
    pub fn new(matrix: MatMut<'a, T>, size: TileSize, scratch: MatMut<'a, u8>) -> Self {
        assert!(scratch.rows() <= Tiles::MAX_THREADS);
        let size = size.nonempty();
        let tiles_per_row = matrix.columns().div_ceil(size.columns);
        let count = matrix.rows().div_ceil(size.rows) * tiles_per_row;
        let shares = [const { Share { owned: AtomicBool::new(false), taken: AtomicUsize::new(0) } }; _];
        Self { shares, matrix, scratch, size, tiles_per_row, count }
    }

    /// Calls `task(origin, tile, scratch)` for the tiles that fall to one thread. All tiles are done once this has
    /// been called as often as there are threads.
    pub fn work(&self, thread: usize, mut task: impl FnMut(TileOrigin, MatMut<'_, T>, &mut [u8])) {
        let threads = self.scratch.rows();
        let shares_from = |first: usize| (first..first + threads).map(|share| share % threads);
        let Some(own) = shares_from(thread).find(|&share| !self.shares[share].owned.swap(true, Relaxed))
        else {
            return;
        };
        // SAFETY: only one thread comes to own a share.
        let mut scratch = unsafe { self.scratch.aliased_block(own..own + 1, 0..self.scratch.columns()) };

        // Looking at another thread's share costs a cache miss, which is in vain if it has only one tile.
        let shares_to_visit = if self.count > threads { threads } else { 1 };
        let first_tile = |share: usize| (share * self.count).div_ceil(threads);
        for share in shares_from(own).take(shares_to_visit) {
            let tiles = first_tile(share)..first_tile(share + 1);
            while let Some(index) = tiles.clone().nth(self.shares[share].taken.fetch_add(1, Relaxed)) {
                let row = index / self.tiles_per_row * self.size.rows;
                let column = index % self.tiles_per_row * self.size.columns;
                let rows = row..self.matrix.rows().min(row.saturating_add(self.size.rows));
                let columns = column..self.matrix.columns().min(column.saturating_add(self.size.columns));
                // SAFETY: shares do not overlap, and a share's counter gives each of its tiles once.
                let tile = unsafe { self.matrix.aliased_block(rows, columns) };
                task(TileOrigin { row, column }, tile, scratch.row(0));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_get_every_element_once_and_their_own_scratch() {
        for size in [TileSize { rows: 5, columns: 4 }, TileSize { rows: 20, columns: 11 }] {
            let mut visits = vec![0u8; 37 * 11];
            let mut tiles_done = [0; 3];
            let tiles =
                Tiles::new(MatMut::new(&mut visits, 37, 11), size, MatMut::new(&mut tiles_done, 3, 1));
            let work = || {
                tiles.work(0, |_, mut tile, scratch| {
                    scratch[0] += 1;
                    tile.for_each_run(|run| run.iter_mut().for_each(|count| *count += 1));
                });
            };
            std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(work))));
            assert_eq!(visits, vec![1; 37 * 11]);
            let tile_count = 37usize.div_ceil(size.rows) * 11usize.div_ceil(size.columns);
            assert_eq!(usize::from(tiles_done.iter().sum::<u8>()), tile_count);
        }
    }
}
