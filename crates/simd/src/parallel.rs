//! Splitting an output between threads.

use bytemuck::Pod;
use inferrite_core::AlignedBytes;
use inferrite_core::backend::Executor;
use inferrite_kernels::{MatMut, Tiles};

/// The least work that repays handing it to another thread, in cycles of one core.
const CYCLES_PER_THREAD: usize = 2_000;

/// How many of the executor's threads are worth using for about this many cycles of work.
pub(crate) fn threads_for(cycles: usize, executor: &dyn Executor) -> usize {
    (cycles / CYCLES_PER_THREAD).clamp(1, executor.threads().max(1))
}

/// The size of a scratch area, rounded so that the next one starts on a cache line.
pub(crate) fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(AlignedBytes::ALIGNMENT)
}

/// Takes a tile's first row and column, the tile, and the thread's scratch.
type Task<'a, T> = dyn Fn([usize; 2], MatMut<'_, T>, &mut [u8]) + Sync + 'a;

/// How a workload divides its output, fixed when it is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    /// The rows and columns of a tile.
    pub tile: [usize; 2],
    /// How many threads take part.
    pub threads: usize,
    /// The scratch that each needs, in bytes.
    pub scratch: usize,
}

impl Split {
    /// The scratch that [`Self::run`] needs.
    pub fn scratch_bytes(&self) -> usize {
        self.threads * padded(self.scratch)
    }

    /// Calls `task([row, column], tile, scratch)` for each tile of `output`.
    pub fn run<T: Pod + Send>(
        &self,
        executor: &dyn Executor,
        output: MatMut<'_, T>,
        scratch: &mut [u8],
        task: &Task<'_, T>,
    ) {
        let ([rows, columns], [height, width]) =
            ([output.rows(), output.columns()], self.tile.map(|extent| extent.max(1)));
        if rows <= height && columns <= width {
            return if rows > 0 && columns > 0 {
                task([0, 0], output, scratch)
            };
        }
        let tiles = rows.div_ceil(height) * columns.div_ceil(width);
        let threads = self.threads.min(executor.threads()).min(tiles).clamp(1, Tiles::MAX_THREADS);
        // An equal part of all there is, whatever this workload needs, keeps each thread's scratch in its place.
        let part = scratch.len() / executor.threads() / AlignedBytes::ALIGNMENT * AlignedBytes::ALIGNMENT;
        let tiles =
            Tiles::new(output, self.tile, MatMut::new(scratch, threads, part.max(padded(self.scratch))));
        match threads {
            1 => tiles.work(0, task),
            _ => executor.run(threads, &|_, worker| tiles.work(worker, task)),
        }
    }
}
