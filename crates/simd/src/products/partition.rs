//! Dividing a stage's output between threads.
//!
//! The output is a matrix of pixels by channels. Cutting it along either axis makes every thread repeat something:
//!
//! ```text
//!   by pixels                     by channels
//!  ┌────────────────────┐        ┌──────────┬──────────┐
//!  │ thread 0           │        │ thread 0 │ thread 1 │
//!  ├────────────────────┤        │          │          │
//!  │ thread 1           │        │          │          │
//!  └────────────────────┘        └──────────┴──────────┘
//!  each fetches all weights      each fetches all input
//! ```
//!
//! So large images are cut by pixels, and layers with large weights by channels. Each thread gets one *share*, and
//! a long share is cut again into *tasks*, which a faster core can take over.

use super::patches::MAX_BLOCK_PIXELS;
use crate::cpu::CpuModel;

/// The most tasks that a thread's share is cut into.
const MAX_TASKS_PER_SHARE: usize = 8;

/// Tasks that divide a share by channels each copy its input again. That may add one part in this many to the
/// stage's work.
const RECOPY_ALLOWANCE: usize = 100;

/// With more granules than this in each task, a shorter last task does not matter.
const MANY_GRANULES: usize = 16;

/// The size of a block of a stage's output.
#[derive(Clone, Copy, Debug)]
pub(super) struct BlockSize {
    pub pixels: usize,
    pub channels: usize,
}

/// How a stage's output may be divided, and what that costs. All costs are estimates, in cycles.
#[derive(Clone, Copy, Debug)]
pub(super) struct WorkEstimate {
    /// The smallest block that the stage computes: blocks start at its multiples.
    pub granule: BlockSize,
    /// Computing the whole output on one core.
    pub cycles: usize,
    /// Fetching all the weights, which each part of the pixels repeats.
    pub weight_cycles: usize,
    /// Fetching and preparing all the input on another core, which each part of the channels repeats.
    pub input_cycles: usize,
    /// Copying or transforming all the input again on the same core, which each task with a part of the channels
    /// repeats.
    pub recopy_cycles: usize,
}

impl WorkEstimate {
    /// For a stage that computes all channels of a pixel together, and whose weights are too small to count.
    pub fn by_pixels_only(granule: BlockSize, cycles: usize) -> Self {
        Self { granule, cycles, weight_cycles: 0, input_cycles: 0, recopy_cycles: 0 }
    }

    /// The estimate for a pointwise stage with `to` pixels, if this one is for `from`.
    pub fn scaled(&self, from: usize, to: usize) -> Self {
        let scale = |cycles: usize| cycles.saturating_mul(to) / from;
        Self {
            cycles: scale(self.cycles),
            input_cycles: scale(self.input_cycles),
            recopy_cycles: scale(self.recopy_cycles),
            ..*self
        }
    }

    /// The size of the tasks with which `threads` threads finish the output soonest.
    pub fn task_size(&self, cpu: &CpuModel, output: BlockSize, threads: usize) -> BlockSize {
        let share = self.best_share(output, threads);
        if threads == 1 { share } else { self.cut_share(cpu, share, threads) }
    }

    /// The same for a stage that packs weights in each task, and whose shares are therefore cut by channels only.
    pub fn tall_task_size(&self, cpu: &CpuModel, output: BlockSize, threads: usize) -> BlockSize {
        let share = self.best_share(output, threads);
        if threads == 1 { share } else { self.cut_by_channels(share, self.tasks_per_share(cpu, threads)) }
    }

    fn tasks_per_share(&self, cpu: &CpuModel, threads: usize) -> usize {
        (self.cycles / threads / cpu.min_cycles_per_task).min(MAX_TASKS_PER_SHARE)
    }

    /// Tries each way to arrange the threads in rows and columns.
    fn best_share(&self, output: BlockSize, threads: usize) -> BlockSize {
        let cost = |share: &BlockSize| {
            let pixel_fraction = share.pixels as f64 / output.pixels as f64;
            let channel_fraction = share.channels as f64 / output.channels as f64;
            self.cycles as f64 * pixel_fraction * channel_fraction
                + self.weight_cycles as f64 * channel_fraction
                + self.input_cycles as f64 * pixel_fraction
        };
        let max_channel_parts = threads.min(output.channels.div_ceil(self.granule.channels));
        let shares = (1..=max_channel_parts).map(|channel_parts| BlockSize {
            pixels: part_len(output.pixels, self.granule.pixels, threads / channel_parts),
            channels: part_len(output.channels, self.granule.channels, channel_parts),
        });
        shares.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(output)
    }

    /// Cuts a share into tasks where that is nearly free: by pixels if each task still fills a block of patches,
    /// and otherwise by channels.
    fn cut_share(&self, cpu: &CpuModel, share: BlockSize, threads: usize) -> BlockSize {
        let wanted = self.tasks_per_share(cpu, threads);
        let min_task_pixels = MAX_BLOCK_PIXELS.max(2 * self.granule.pixels);
        let pixel_parts = wanted.min(share.pixels / min_task_pixels);
        if pixel_parts > 1 {
            return BlockSize { pixels: task_len(share.pixels, self.granule.pixels, pixel_parts), ..share };
        }
        self.cut_by_channels(share, wanted)
    }

    fn cut_by_channels(&self, share: BlockSize, wanted: usize) -> BlockSize {
        let channel_parts = wanted.min(self.cycles / RECOPY_ALLOWANCE / self.recopy_cycles.max(1));
        BlockSize { channels: task_len(share.channels, self.granule.channels, channel_parts), ..share }
    }
}

/// The length of each of `parts` parts of `len`, in whole granules.
fn part_len(len: usize, granule: usize, parts: usize) -> usize {
    (len.div_ceil(granule).div_ceil(parts) * granule).min(len)
}

/// The length of the tasks in a share of `len`: as many, up to `max_parts`, as come out equal. Tasks are laid
/// over the whole output, so with a remainder they would straddle two threads' shares.
fn task_len(len: usize, granule: usize, max_parts: usize) -> usize {
    let granules = len.div_ceil(granule);
    let comes_out_equal = |&parts: &usize| granules.is_multiple_of(parts) || granules > MANY_GRANULES * parts;
    part_len(len, granule, (2..=max_parts).rev().find(comes_out_equal).unwrap_or(1))
}
