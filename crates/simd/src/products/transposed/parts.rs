//! Dividing the output into parts of lines, which stay in the cache while their sums are added up and finished.

use std::ops::Range;

use inferrite_core::Result;
use inferrite_core::backend::Executor;
use inferrite_kernels::product::StridedRows;
use inferrite_kernels::{Isa, MatMut, RegionSize};

use super::{Axes, TransposedProduct};
use crate::cpu::CpuModel;
use crate::parallel::Split;
use crate::products::arithmetic::Arithmetic;
use crate::products::conversion::{Conversion, sums_bytes};
use crate::products::product::Product;
use crate::products::scratch::total_bytes;
use crate::products::steps::{Step, Steps};
use crate::ranges::{cut_into, cut_offsets};

/// About how many outputs are added up at once, so that they stay in the first-level cache from tap to tap.
const PART_ELEMENTS: usize = 4096;

/// The estimated partial sums that are added up in a cycle.
const SUMS_PER_CYCLE: usize = 4;

/// How the output is divided into threads' shares, and those into parts of lines.
pub(super) struct OutputParts {
    pixels: usize,
    /// The pixels in a line, and the most in a part.
    width: usize,
    pub part_pixels: usize,
    pub channels: usize,
    /// Each thread's scratch holds two sets of a part's integer sums.
    pub split: Split,
    pub sums_bytes: usize,
    /// The layers that follow, if results are floats.
    steps: Option<Steps>,
}

/// Some pixels of one output line.
pub(super) struct LinePart {
    /// Counted through all planes and images.
    pub line: usize,
    pub columns: Range<usize>,
}

impl OutputParts {
    pub fn new(
        cpu: &CpuModel,
        layer: &TransposedProduct<'_>,
        axes: &Axes,
        steps: &[Step],
        executor: &dyn Executor,
    ) -> Result<Self> {
        let Product { geometry, arithmetic, output, .. } = layer.product;
        let (channels, x) = (layer.channels(), axes.x);
        let pixels = output.info.elements() / channels;
        // Each part has two ends, at which the taps are added one by one.
        let part_pixels = (PART_ELEMENTS / channels).max(x.kernel.saturating_mul(16)).min(x.output);
        let sums_bytes =
            if arithmetic == Arithmetic::Float { 0 } else { sums_bytes(cpu.isa, part_pixels * channels) };
        let threads = cpu.threads_for(geometry.output_elements() / SUMS_PER_CYCLE, executor);
        let region = RegionSize::whole_rows(pixels.div_ceil(threads));
        let split = Split { region, threads, scratch: total_bytes([sums_bytes; 2]) };
        let steps = (!steps.is_empty()).then(|| Steps::new(cpu.isa, steps, channels)).transpose()?;
        Ok(Self { pixels, width: x.output, part_pixels, channels, split, sums_bytes, steps })
    }

    /// Divides the output between this many threads, which each need that much more scratch.
    pub fn share(&mut self, threads: usize, scratch: usize) {
        let region = RegionSize::whole_rows(self.pixels.div_ceil(threads));
        self.split = Split { region, threads, scratch: self.split.scratch + scratch };
    }

    /// Calls `write`, on several threads, for parts that cover the output, with their pixels and the thread's scratch.
    /// Its last argument is for the pixels in a [window](super::window), and is empty at the start of each task.
    pub fn for_each(
        &self,
        output: &mut [u8],
        scratch: &mut [u8],
        executor: &dyn Executor,
        write: impl Fn(&LinePart, &mut [u8], &mut [u8], &mut Range<usize>) + Sync,
    ) {
        let pixel_bytes = output.len() / self.pixels;
        self.split.run(
            executor,
            MatMut::new(output, self.pixels, pixel_bytes),
            scratch,
            &|origin, task, scratch| {
                let count = task.rows();
                let task = task.into_dense().expect("a task has all channels");
                let mut held = 0..0;
                for piece in cut_offsets(origin.row, count, self.width) {
                    let first = origin.row + piece.start;
                    let (line, column) = (first / self.width, first % self.width);
                    for part in cut_into(piece.len(), self.part_pixels) {
                        let pixels =
                            &mut task[(piece.start + part.start) * pixel_bytes..][..part.len() * pixel_bytes];
                        write(
                            &LinePart { line, columns: column + part.start..column + part.end },
                            pixels,
                            scratch,
                            &mut held,
                        );
                        if let Some(steps) = &self.steps {
                            steps.apply(0, MatMut::new(pixels, part.len(), pixel_bytes).cast());
                        }
                    }
                }
            },
        );
    }

    /// Stores integer sums that hold their bias, as the results of some pixels.
    pub fn store(&self, conversion: &Conversion, sums: &[i32], part: &LinePart, pixels: &mut [u8]) {
        let (len, stride) = (part.columns.len() * self.channels, row_len(self.channels));
        let (rows, size) = (len / stride, pixels.len() / len);
        let (whole, rest) = pixels.split_at_mut(rows * stride * size);
        if rows > 0 {
            conversion.store(StridedRows { data: sums, stride }, 0, MatMut::new(whole, rows, stride * size));
        }
        conversion.store(
            StridedRows { data: &sums[rows * stride..], stride },
            0,
            MatMut::new(rest, 1, rest.len()),
        );
    }
}

/// The sums that are requantized as one row: enough narrow pixels to make whole vectors.
fn row_len(channels: usize) -> usize {
    /// Four of the widest vectors.
    const TILE: usize = 64;
    const VECTOR: usize = 16;

    if channels >= TILE {
        return channels;
    }
    let whole = channels * (VECTOR >> channels.trailing_zeros()).max(1);
    whole * (TILE / whole).max(1)
}

/// The conversion for [`OutputParts::store`]. Its multipliers repeat, so that narrow pixels fill whole vectors.
pub(super) fn conversion(isa: Isa, layer: &TransposedProduct<'_>) -> Conversion {
    let (product, channels) = (&layer.product, layer.channels());
    let mut conversion = Conversion::new(isa, product);
    conversion.multipliers = conversion.multipliers.iter().copied().cycle().take(row_len(channels)).collect();
    conversion
}
