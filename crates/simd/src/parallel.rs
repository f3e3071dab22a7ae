//! Splitting an output between threads.
//!
//! Every workload sees its output as a matrix, and cuts that into equal rectangles, its *regions*. Filling one
//! region is a *task*, which one thread does. The size of a region and the number of threads are a [`Split`],
//! which is fixed when the workload is made.
//!
//! A run forks once. Each thread then takes regions from [`Regions`] until none is left, first from its own share
//! and then from the others'. It does all of them with its own part of the scratch.

use bytemuck::Pod;
use inferrite_core::AlignedBytes;
use inferrite_core::backend::Executor;
use inferrite_kernels::{MatMut, RegionOrigin, RegionSize, Regions};

use crate::ranges::cut_into;

/// The size of a scratch area, rounded so that the next one starts on a cache line.
pub(crate) fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(AlignedBytes::ALIGNMENT)
}

/// Computes one region, given its place in the output, its elements, and the thread's scratch.
type Task<'a, T> = dyn Fn(RegionOrigin, MatMut<'_, T>, &mut [u8]) + Sync + 'a;

/// How a workload divides its output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    /// The part of the output that one task fills.
    pub region: RegionSize,
    /// The most threads that take part.
    pub threads: usize,
    /// The scratch that each thread needs, in bytes.
    pub scratch: usize,
}

impl Split {
    /// The scratch that [`Self::run`] needs for all threads.
    pub fn scratch_bytes(&self) -> usize {
        self.threads * padded(self.scratch)
    }

    /// The same, with no more threads than an output of this size has regions. The others would only waste scratch.
    pub fn within(self, rows: usize, columns: usize) -> Self {
        let region = self.region.nonempty();
        let regions = rows.div_ceil(region.rows).saturating_mul(columns.div_ceil(region.columns));
        Self { threads: self.threads.min(regions.max(1)), ..self }
    }

    /// Calls `task` for each region of `output`.
    #[inline(always)]
    pub fn run<T: Pod + Send>(
        &self,
        executor: &dyn Executor,
        output: MatMut<'_, T>,
        scratch: &mut [u8],
        task: &Task<'_, T>,
    ) {
        if output.rows() == 0 || output.columns() == 0 {
            return;
        }
        // This much is inlined, so that a small layer calls its task directly.
        if self.is_one_region(output.rows(), output.columns()) {
            return task(RegionOrigin { row: 0, column: 0 }, output, scratch);
        }
        self.run_regions(executor, output, scratch, task);
    }

    /// Whether an output of this size is a single task.
    #[inline]
    pub fn is_one_region(&self, rows: usize, columns: usize) -> bool {
        rows <= self.region.rows && columns <= self.region.columns
    }

    fn run_regions<T: Pod + Send>(
        &self,
        executor: &dyn Executor,
        mut output: MatMut<'_, T>,
        scratch: &mut [u8],
        task: &Task<'_, T>,
    ) {
        let region = self.region.nonempty();
        let (rows, columns) = (output.rows(), output.columns());
        let threads = match self.threads.min(executor.threads()) {
            0 | 1 => 1,
            threads => threads.min(rows.div_ceil(region.rows) * columns.div_ceil(region.columns)),
        };
        if threads == 1 {
            // A thread that works alone needs no atomic counters to claim its regions.
            for rows in cut_into(rows, region.rows) {
                for columns in cut_into(columns, region.columns) {
                    let origin = RegionOrigin { row: rows.start, column: columns.start };
                    task(origin, output.block(rows.clone(), columns), scratch);
                }
            }
            return;
        }
        let threads = threads.min(Regions::MAX_THREADS);
        // Each thread gets an equal part of all the scratch, however little this workload needs. Its part then
        // starts at the same address in every layer, and stays in its core's cache.
        let part = scratch.len() / executor.threads() / AlignedBytes::ALIGNMENT * AlignedBytes::ALIGNMENT;
        let regions =
            Regions::new(output, region, MatMut::new(scratch, threads, part.max(padded(self.scratch))));
        executor.run(threads, &|_, worker| regions.work(worker, task));
    }
}
