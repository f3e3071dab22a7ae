//! Splitting an output between threads.

use bytemuck::Pod;
use inferrite_core::AlignedBytes;
use inferrite_core::backend::Executor;
use inferrite_kernels::{MatMut, Tiles};

/// The least work that repays handing it to another thread, in cycles of one core.
const CYCLES_PER_THREAD: usize = 6_000;

/// How many of the executor's threads are worth using for about this many cycles of work.
pub(crate) fn threads_for(cycles: usize, executor: &dyn Executor) -> usize {
    (cycles / CYCLES_PER_THREAD).clamp(1, executor.threads().max(1))
}

/// The size of a scratch area, rounded so that the next one starts on a cache line.
pub(crate) fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(AlignedBytes::ALIGNMENT)
}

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
        task: &(dyn Fn([usize; 2], MatMut<'_, T>, &mut [u8]) + Sync),
    ) {
        let threads = self.threads.min(executor.threads());
        let tiles = Tiles::new(output, self.tile, threads);
        let threads = threads.min(tiles.count());
        if threads <= 1 {
            return tiles.take(0).for_each(|(at, tile)| task(at, tile, scratch));
        }
        let areas = Tiles::new(MatMut::new(scratch, threads, padded(self.scratch)), [1, usize::MAX], threads);
        executor.run(threads, &|_, worker| {
            let mut area = if self.scratch > 0 { areas.take(worker).next() } else { None };
            let scratch = area.as_mut().map_or(&mut [][..], |(_, area)| area.row(0));
            tiles.take(worker).for_each(|(at, tile)| task(at, tile, scratch));
        });
    }
}
