//! Adding up the partial sums that fall on a part of an output line.

use std::ops::Range;

use inferrite_kernels::product::Runs;

use super::axis::{Contribution, TapTargets};
use super::{Axes, LinePart};
use crate::products::geometry::Geometry;
use crate::products::int16::ScalarEpilogue;

/// The sizes of a layer's partial sums and output.
pub(super) struct Gather {
    pub axes: Axes,
    /// The sizes of the matrix product, whose "output channels" are the partial sums of one input pixel.
    pub product: Geometry,
    pub channels: usize,
}

/// An input line's first pixel, and the first of each pixel's partial sums for one row of the filter.
#[derive(Clone, Copy)]
struct RowStart {
    pixel: usize,
    column: usize,
}

impl Gather {
    fn group_channels(&self) -> usize {
        self.channels / self.product.groups
    }

    /// The distance between the groups in the partial sums of an input pixel.
    fn group_pitch(&self) -> usize {
        self.product.output_channels / self.product.groups
    }

    /// For each input line and row of the filter that fall on an output line, where their partial sums start.
    fn row_starts(&self, line: usize) -> impl Iterator<Item = RowStart> + Clone {
        let Axes { z, y, x } = &self.axes;
        let plane = line / y.output;
        let image = plane / z.output;
        let group_channels = self.group_channels();
        let along_y = y.contributions(line % y.output).iter();
        z.contributions(plane % z.output).iter().flat_map(move |from_z| {
            along_y.clone().map(move |from_y| {
                let input_line = (image * z.input + from_z.input) * y.input + from_y.input;
                let first_tap = (from_z.tap * y.kernel + from_y.tap) * x.kernel;
                RowStart { pixel: input_line * x.input, column: first_tap * group_channels }
            })
        })
    }

    /// Calls `add(runs, from, to)` for the additions that make up a part of a line. `from` is an index of the partial
    /// sums, whose pixels lie `pixel_pitch` apart, and `to` one of the part. Each sum takes its inputs in their order.
    pub fn for_each_addition(
        &self,
        part: &LinePart,
        pixel_pitch: usize,
        mut add: impl FnMut(Runs, usize, usize),
    ) {
        let x = &self.axes.x;
        let (group_channels, group_pitch) = (self.group_channels(), self.group_pitch());
        // Up to a stride of taps adjoin in the partial sums and in the output, and meet no other input's.
        let joined = if self.product.groups == 1 && x.dilation == 1 { x.stride } else { 1 };
        for row in self.row_starts(part.line) {
            let mut add_taps = |taps: Range<usize>, of_first: &TapTargets, inputs: Range<usize>| {
                if inputs.is_empty() {
                    return;
                }
                let len = taps.len() * group_channels;
                let runs = Runs {
                    count: inputs.len(),
                    len,
                    from_pitch: pixel_pitch,
                    to_pitch: x.stride.saturating_mul(self.channels),
                };
                let from =
                    (row.pixel + inputs.start) * pixel_pitch + row.column + taps.start * group_channels;
                let to = (of_first.first_output + (inputs.start - of_first.inputs.start) * x.stride)
                    * self.channels;
                for group in 0..self.product.groups {
                    add(runs, from + group * group_pitch, to + group * group_channels);
                }
            };
            for first_tap in (0..x.kernel).step_by(joined).rev() {
                let taps = first_tap..x.kernel.min(first_tap + joined);
                let first = x.targets_of(taps.start, &part.columns);
                let last = x.targets_of(taps.end - 1, &part.columns);
                // The inputs that put all these taps within the part. At either end, one more may put only some.
                let whole = first.inputs.start..last.inputs.end.max(first.inputs.start);
                add_taps(taps.clone(), &first, whole.clone());
                if first.inputs == last.inputs {
                    continue;
                }
                for tap in taps {
                    let targets @ TapTargets { inputs, .. } = &x.targets_of(tap, &part.columns);
                    add_taps(tap..tap + 1, targets, inputs.start..inputs.end.min(whole.start));
                    add_taps(tap..tap + 1, targets, inputs.start.max(whole.end)..inputs.end);
                }
            }
        }
    }

    /// Adds up and stores the sums of a 16-bit product. It goes output by output, since those take 64 bits.
    pub fn add_up_wide(
        &self,
        partial_sum: impl Fn(usize) -> i64,
        epilogue: &ScalarEpilogue,
        tensors: &[&[u8]],
        part: &LinePart,
        pixels: &mut [u8],
    ) {
        let (group_channels, group_pitch) = (self.group_channels(), self.group_pitch());
        let start_of = |row: RowStart, from: Contribution| {
            (row.pixel + from.input) * self.product.output_channels + row.column + from.tap * group_channels
        };
        let row_starts = self.row_starts(part.line);
        for (pixel, column) in
            pixels.chunks_exact_mut(self.channels * epilogue.output_size).zip(part.columns.clone())
        {
            let along_x = self.axes.x.contributions(column);
            let starts =
                row_starts.clone().flat_map(|row| along_x.iter().map(move |from| start_of(row, from)));
            let total =
                |channel_offset: usize| starts.clone().map(|start| partial_sum(start + channel_offset)).sum();
            let channel_offsets =
                (0..self.product.groups).flat_map(|group| (group * group_pitch..).take(group_channels));
            epilogue.store(channel_offsets.map(total), tensors, pixel);
        }
    }
}
