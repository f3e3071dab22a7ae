//! Interpolation along one axis or two neighbouring ones, which are called the height and the width here.
//!
//! [`lines`] does the width first, [`strips`] the height, and [`Corners`] both at once. They round differently, so the
//! choice between them follows from the shapes alone, and is the same on every machine.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Operation;
use inferrite_core::{DataType, Result};
use inferrite_kernels::Isa;
use inferrite_kernels::convert::{Encoding, convert};
use inferrite_kernels::resample::Tap;

use super::AxisTaps;
use super::corners::Corners;
use super::lines::{self, CACHED_LINES};
use super::strips::{self, STRIP_LINES};
use crate::layers::encoding;
use crate::layers::workload::{LayerContext, LayerWorkload};
use crate::parallel::Split;

/// `changed` holds the axes that change, in their order. `fill` is for outputs that have no taps.
pub(super) fn create(
    context: LayerContext,
    mut changed: Vec<AxisTaps>,
    fill: f32,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    /// A lone axis with this many elements inside it is taken as the height, whose rows threads can divide.
    const LONG_ROW: usize = 128;

    let (x, y) = (operation.input(0).info, operation.output().info);
    // If nothing changes, the whole tensor is one pixel, and is only converted.
    let channels = changed.last().map_or(x.elements(), |axis| x.shape().around(axis.index()).inner);
    let has_width = changed.len() == 2 || channels < LONG_ROW;
    let width = changed.pop_if(|_| has_width);
    let input_pixels = width.as_ref().map_or(1, |axis| axis.input_len);
    let output_pixels = width.as_ref().map_or(1, |axis| axis.output_len);
    let resampler = Resampler {
        isa: context.cpu.isa,
        input: StoredRow { encoding: encoding::of(x)?, len: input_pixels * channels },
        output: StoredRow { encoding: encoding::of(y)?, len: output_pixels * channels },
        channels,
        width,
        height: changed.pop(),
        fill,
    };

    let rows = y.elements() / resampler.output.len.max(1);
    let (order, cycles_per_row) = resampler.fastest_order(rows);
    let mut split = context.split_rows(rows, (cycles_per_row * rows as f64) as usize);
    let scratch_len = match order {
        Order::WidthFirst => lines::scratch_len(&resampler),
        Order::HeightFirst { lines } => {
            // Every line then lies in the same strip, whatever the number of threads.
            split.region.rows = split.region.rows.next_multiple_of(lines);
            strips::buffer_lens(&resampler, lines).iter().sum()
        }
        Order::Together(_) => resampler.output.conversion_len(),
    };
    // Scratch that is empty might not be aligned for floats.
    let split = Split { scratch: scratch_len.max(1) * size_of::<f32>(), ..split };
    let workload =
        LayerWorkload::by_regions("separable", operation, rows, split, move |inputs, region| match &order {
            Order::WidthFirst => lines::fill_region(&resampler, inputs[0], region),
            Order::HeightFirst { lines } => strips::fill_region(&resampler, *lines, inputs[0], region),
            Order::Together(corners) => corners.fill_region(&resampler, inputs[0], region),
        });
    Ok(LayerWorkload { arithmetic: DataType::F32, ..workload })
}

/// The order of the two axes.
enum Order {
    WidthFirst,
    /// In strips of so many lines.
    HeightFirst {
        lines: usize,
    },
    Together(Corners),
}

/// The rows of the input or of the output.
#[derive(Clone, Copy)]
pub(super) struct StoredRow {
    pub encoding: Encoding,
    /// The elements in a row.
    pub len: usize,
}

impl StoredRow {
    /// The floats of scratch for converting a row: none if it is `f32`.
    pub fn conversion_len(self) -> usize {
        if self.encoding == Encoding::F32 { 0 } else { self.len }
    }

    pub fn bytes(self, tensor: &[u8], row: usize) -> &[u8] {
        let row_bytes = self.len * self.encoding.size();
        &tensor[row * row_bytes..][..row_bytes]
    }

    /// A row's numbers, which are put in `buffer` if they need converting.
    #[inline]
    pub fn floats<'a>(self, isa: Isa, tensor: &'a [u8], row: usize, buffer: &'a mut [f32]) -> &'a [f32] {
        encoding::as_floats(isa, self.encoding, self.bytes(tensor, row), buffer)
    }

    /// Fills some rows with the numbers that `compute` writes, by way of `buffer` if they need converting.
    pub fn write(self, isa: Isa, buffer: &mut [f32], to: &mut [u8], compute: impl FnOnce(&mut [f32])) {
        if self.encoding == Encoding::F32 {
            return compute(cast_slice_mut(to));
        }
        let floats = &mut buffer[..encoding::elements_in(to.len(), self.encoding.size())];
        compute(floats);
        convert(isa, Encoding::F32, cast_slice(floats), self.encoding, to);
    }
}

/// Everything that resizing one region needs.
pub(super) struct Resampler {
    pub isa: Isa,
    pub input: StoredRow,
    pub output: StoredRow,
    pub channels: usize,
    pub width: Option<AxisTaps>,
    pub height: Option<AxisTaps>,
    pub fill: f32,
}

impl Resampler {
    /// The best order for an output with this many rows, and about how many cycles each then takes.
    fn fastest_order(&self, rows: usize) -> (Order, f64) {
        /// The cycles that an element takes in a pass over a row, and in a transpose.
        const PASS: f64 = 0.125;
        const TRANSPOSE: f64 = 0.5;
        /// The cycles that it takes to find a pixel's taps.
        const PIXEL: f64 = 3.0;
        /// The cycles that an element takes without vectors, from its four corners.
        const CORNERS: f64 = 4.0;

        let (input_len, output_len) = (self.input.len as f64, self.output.len as f64);
        let along_width = |channels: usize| {
            self.width.as_ref().map_or(0.0, |width| {
                let tap = if channels == 1 { 1.0 } else { 2.0 + channels as f64 * PASS };
                width.output_len as f64 * PIXEL + width.tap_count() as f64 * tap
            })
        };
        // For each output row: its taps, and the lines that the cache lacks.
        let (taps, new_lines) = self.height.as_ref().map_or((1.0, 1.0), |height| {
            let taps = height.tap_count();
            let fits_cache = taps <= CACHED_LINES * height.output_len;
            let lines = if fits_cache { taps.min(height.input_len) } else { taps };
            (taps as f64 / height.output_len as f64, lines as f64 / height.output_len as f64)
        });
        let conversion = self.input.conversion_len() as f64 * PASS;
        let one_line = along_width(self.channels);
        let along_height = taps * (conversion + input_len * PASS);
        let lines = rows.clamp(1, STRIP_LINES);
        let transposed = along_width(lines * self.channels) / lines as f64
            + (input_len + output_len) * TRANSPOSE * (STRIP_LINES / lines) as f64;

        let line_copy = if self.width.is_none() { output_len * PASS } else { 0.0 };
        let width_first = new_lines * (conversion + one_line + line_copy) + taps * output_len * PASS;
        let others = [
            (Order::HeightFirst { lines: 1 }, along_height + one_line),
            (Order::HeightFirst { lines }, along_height + transposed),
        ];
        let faster = |best: (Order, f64), next: (Order, f64)| if next.1 < best.1 { next } else { best };
        let best = others.into_iter().fold((Order::WidthFirst, width_first), faster);
        let together = output_len * CORNERS;
        if together < best.1 && Corners::can_do(self) {
            (Order::Together(Corners::new(self)), together)
        } else {
            best
        }
    }
}

/// The taps, two at a time. A lone one is taken twice, at half its weight.
pub(super) fn in_pairs(taps: &[Tap]) -> impl Iterator<Item = [Tap; 2]> {
    taps.chunks(2).map(|pair| match *pair {
        [first, second] => [first, second],
        _ => [Tap { weight: pair[0].weight / 2.0, ..pair[0] }; 2],
    })
}
