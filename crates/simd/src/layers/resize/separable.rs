//! Interpolation along one axis or two neighbouring ones, which are called the height and the width here.
//!
//! ```text
//!   input row ──convert──▶ f32 ──along the width──▶ line ─┐
//!                                                   line ─┴─along the height──▶ f32 ──convert──▶ output row
//! ```
//!
//! Neighbouring output rows take mostly the same lines, so each thread keeps the last few.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Operation;
use inferrite_core::{DataType, Result};
use inferrite_kernels::convert::{Encoding, convert};
use inferrite_kernels::resample::{self, Tap, Taps, WeightedRow};
use inferrite_kernels::{Isa, WriteMode};

use super::AxisTaps;
use crate::layers::encoding;
use crate::layers::workload::{LayerContext, LayerWorkload, OutputRegion};
use crate::parallel::Split;

/// How many lines are kept: the taps of a cubic kernel.
const CACHED_LINES: usize = 4;

/// `changed` holds the height, if that changes too, and then the width. `fill` is for outputs that have no taps.
pub(super) fn create(
    context: LayerContext,
    mut changed: Vec<AxisTaps>,
    fill: f32,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    /// An output element goes through the cache as an `f32` about four times.
    const BYTES_MOVED_PER_ELEMENT: usize = 16;

    let (x, y) = (operation.input(0).info, operation.output().info);
    // If nothing changes, the whole tensor is one pixel, and is only converted.
    let width = changed.pop();
    let channels = width.as_ref().map_or(x.elements(), |axis| x.shape().around(axis.index()).inner);
    let input_pixels = width.as_ref().map_or(1, |axis| axis.input_len);
    let output_pixels = width.as_ref().map_or(1, AxisTaps::output_len);
    let one_pixel = || Taps::new([[Tap { index: 0, weight: 1.0 }]].into_iter());
    let resampler = Resampler {
        isa: context.cpu.isa,
        input: StoredRow { encoding: encoding::of(x)?, len: input_pixels * channels },
        output: StoredRow { encoding: encoding::of(y)?, len: output_pixels * channels },
        channels,
        width_taps: width.map_or_else(one_pixel, |axis| axis.taps),
        height: changed.pop(),
        fill,
    };

    let rows = y.elements() / resampler.output.len.max(1);
    let cycles = context.cycles_to_move(BYTES_MOVED_PER_ELEMENT * y.elements());
    let split = Split { scratch: resampler.scratch_bytes(), ..context.split_rows(rows, cycles) };
    let workload = LayerWorkload::by_regions("separable", operation, rows, split, move |inputs, region| {
        resampler.fill_region(inputs[0], region);
    });
    Ok(LayerWorkload { arithmetic: DataType::F32, ..workload })
}

/// The rows of the input or of the output.
struct StoredRow {
    encoding: Encoding,
    /// The elements in a row.
    len: usize,
}

impl StoredRow {
    /// The floats of scratch for converting a row: none if it is `f32`.
    fn conversion_len(&self) -> usize {
        if self.encoding == Encoding::F32 { 0 } else { self.len }
    }
}

/// Everything that resizing one region needs.
struct Resampler {
    isa: Isa,
    input: StoredRow,
    output: StoredRow,
    channels: usize,
    width_taps: Taps,
    height: Option<AxisTaps>,
    fill: f32,
}

/// The lines that a thread has made last. That of input row `r` lies in slot `r % CACHED_LINES`.
struct LineCache<'a> {
    lines: &'a mut [f32],
    /// The input row whose line each slot holds.
    rows: [Option<usize>; CACHED_LINES],
}

impl Resampler {
    /// A thread's scratch holds a converted input row, an output row before its conversion, and the lines.
    fn scratch_bytes(&self) -> usize {
        let lines = if self.height.is_some() { CACHED_LINES * self.output.len } else { 0 };
        let floats = self.input.conversion_len() + self.output.conversion_len() + lines;
        // Scratch that is empty might not be aligned for floats.
        floats.max(1) * size_of::<f32>()
    }

    fn fill_region(&self, input: &[u8], mut region: OutputRegion<'_>) {
        let (input_floats, rest) = cast_slice_mut(region.scratch).split_at_mut(self.input.conversion_len());
        let (output_floats, lines) = rest.split_at_mut(self.output.conversion_len());
        let converts_output = !output_floats.is_empty();
        let mut cache = LineCache { lines, rows: [None; CACHED_LINES] };
        for index in 0..region.bytes.rows() {
            let row = region.first_row + index;
            let to = region.bytes.row(index);
            let floats = if converts_output { &mut *output_floats } else { cast_slice_mut(to) };
            match &self.height {
                None => self.make_line(input, row, input_floats, floats),
                Some(height) => self.blend_lines(input, height, row, &mut cache, input_floats, floats),
            }
            if converts_output {
                convert(self.isa, Encoding::F32, cast_slice(output_floats), self.output.encoding, to);
            }
        }
    }

    /// Resizes an input row along the width. `input_floats` is scratch for its conversion.
    fn make_line(&self, input: &[u8], row: usize, input_floats: &mut [f32], to: &mut [f32]) {
        let row_bytes = self.input.len * self.input.encoding.size();
        let mut from = &input[row * row_bytes..][..row_bytes];
        if !input_floats.is_empty() {
            convert(self.isa, self.input.encoding, from, Encoding::F32, cast_slice_mut(input_floats));
            from = cast_slice(input_floats);
        }
        resample::pixels(self.isa, &self.width_taps, self.channels, self.fill, cast_slice(from), to);
    }

    /// Makes an output row from the lines that its taps name, two at a time.
    fn blend_lines(
        &self,
        input: &[u8],
        height: &AxisTaps,
        output_row: usize,
        cache: &mut LineCache<'_>,
        input_floats: &mut [f32],
        to: &mut [f32],
    ) {
        let image_top = output_row / height.output_len() * height.input_len;
        let taps = height.taps.of(output_row % height.output_len());
        if taps.is_empty() {
            return to.fill(self.fill);
        }
        let input_row = |tap: Tap| image_top + tap.index as usize;
        let slot = |row: usize| row % CACHED_LINES;
        let line = |row: usize| slot(row) * self.output.len..(slot(row) + 1) * self.output.len;
        for (index, pair) in taps.chunks(2).enumerate() {
            // A lone tap is taken twice, at half its weight.
            let (first, second) = (pair[0], pair[pair.len() - 1]);
            let weight_factor = if pair.len() == 1 { 0.5 } else { 1.0 };
            // The two rows are close, so neither line replaces the other in the cache.
            for row in [input_row(first), input_row(second)] {
                if cache.rows[slot(row)] != Some(row) {
                    self.make_line(input, row, input_floats, &mut cache.lines[line(row)]);
                    cache.rows[slot(row)] = Some(row);
                }
            }
            let weighted = |tap: Tap| WeightedRow {
                values: &cache.lines[line(input_row(tap))],
                weight: tap.weight * weight_factor,
            };
            resample::rows(
                self.isa,
                weighted(first),
                weighted(second),
                WriteMode::Overwrite.for_part(index),
                to,
            );
        }
    }
}
