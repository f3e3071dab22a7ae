//! Running a layer block by block: load its planes, sum them, and store the results.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::Result;
use inferrite_core::backend::{Buffers, Executor, Workload};
use inferrite_kernels::product::{PlaneSums, PlaneTerm, copy_spaced};
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::unary::{Function, map_in_place};
use inferrite_kernels::{Isa, MatMut, RegionSize};

use super::layout::Layout;
use crate::parallel::Split;
use crate::products::scratch::{take, total_bytes};
use crate::ranges::{cut_at_multiples, cut_offsets};

const FLOAT: usize = size_of::<f32>();

pub(super) struct PlanarConv {
    isa: Isa,
    layout: Layout,
    /// See [`Layout::terms`].
    terms: Vec<Vec<PlaneTerm>>,
    activations: Vec<Function>,
    /// Whether the zeros around the input are terms of the sums. A transposed convolution has no such terms.
    has_padding: bool,
    split: Split,
}

/// What a run reads.
#[derive(Clone, Copy)]
struct Operands<'a> {
    input: &'a [u8],
    weights: &'a [f32],
    bias: Option<&'a [f32]>,
    /// Whether multiplying the zeros around the input would put a NaN where none belongs.
    skips_padding: bool,
}

/// A rectangle of one plane of the output.
struct Block {
    image: usize,
    plane: usize,
    lines: Range<usize>,
    columns: Range<usize>,
    /// The positions along each axis that hold it.
    positions: [Range<usize>; 3],
}

/// A task's part of one image of the output.
struct Part<'a> {
    image: usize,
    groups: Range<usize>,
    pixels: Range<usize>,
    /// It has a row for each channel if the output is planar, and otherwise one for each pixel.
    output: MatMut<'a, f32>,
}

impl PlanarConv {
    pub fn new(
        isa: Isa,
        layout: Layout,
        activations: Vec<Function>,
        has_padding: bool,
        threads: usize,
    ) -> Self {
        let [z, y, x] = &layout.axes;
        let pixels = z.output * y.output * x.output;
        // Threads divide an image between lines of positions, unless it has only one.
        let granule = if pixels == x.output { x.output_step } else { y.output_step * x.output };
        let share = |pixels: usize| pixels.div_ceil(threads).next_multiple_of(granule);
        let groups = layout.batch * layout.groups;
        let region = if !layout.output.is_planar {
            RegionSize::whole_rows(share(layout.batch * pixels))
        } else if groups.is_multiple_of(threads) || groups >= 4 * threads {
            RegionSize::whole_rows(groups.div_ceil(threads) * layout.group_outputs())
        } else {
            RegionSize { rows: groups * layout.group_outputs(), columns: share(pixels) }
        };
        let split = Split { region, threads, scratch: total_bytes(layout.buffer_bytes()) };
        Self { isa, terms: layout.terms(), layout, activations, has_padding, split }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.split.scratch_bytes()
    }

    /// Calls `each` for blocks that cover some pixels of an image.
    fn for_each_block(&self, image: usize, mut pixels: Range<usize>, mut each: impl FnMut(&Block)) {
        let Layout { axes: [z, y, x], lines: block_lines, width, .. } = &self.layout;
        while !pixels.is_empty() {
            let (line, column) = (pixels.start / x.output, pixels.start % x.output);
            let (plane, line) = (line / y.output, line % y.output);
            let columns = column..x.output.min(column + pixels.len());
            let count = if column == 0 { (pixels.len() / x.output).clamp(1, y.output - line) } else { 1 };
            pixels.start += count * columns.len();
            for lines in cut_at_multiples(line..line + count, block_lines * y.output_step) {
                for columns in cut_at_multiples(columns.clone(), width * x.output_step) {
                    let positions = [
                        z.positions_of(&(plane..plane + 1)),
                        y.positions_of(&lines),
                        x.positions_of(&columns),
                    ];
                    each(&Block { image, plane, lines: lines.clone(), columns, positions });
                }
            }
        }
    }

    fn run_part(&self, operands: Operands<'_>, mut part: Part<'_>, mut scratch: &mut [u8]) {
        let layout = &self.layout;
        let [sheets, sums, interleaved] = layout.buffer_bytes().map(|bytes| take::<f32>(&mut scratch, bytes));
        let (group_inputs, group_outputs) = (layout.group_inputs(), layout.group_outputs());
        let mut loaded = None;
        self.for_each_block(part.image, part.pixels.clone(), |block| {
            // The planes of one position read the same input, which is still there if the block has all groups.
            let is_loaded =
                part.groups.len() <= layout.block_groups && loaded.as_ref() == Some(&block.positions);
            loaded = Some(block.positions.clone());
            // All groups have their padding in the same places, and loading writes only to the others.
            let mut axes = layout.axes.iter().zip(&block.positions);
            if !is_loaded && axes.any(|(axis, positions)| axis.reads_padding(positions)) {
                sheets.fill(0.0);
            }
            let mut groups = part.groups.start..part.groups.start;
            while groups.end < part.groups.end {
                groups = groups.end..part.groups.end.min(groups.end + layout.block_groups);
                if !is_loaded {
                    self.load(
                        operands.input,
                        block,
                        groups.start * group_inputs..groups.end * group_inputs,
                        sheets,
                    );
                }
                let results = self.sum(operands, block, groups.clone(), sheets, [sums, interleaved]);
                let channel = |group: usize| (group - part.groups.start) * group_outputs;
                self.store(results, block, channel(groups.start)..channel(groups.end), &mut part);
            }
        });
    }

    /// Copies what a block reads of some channels into their sheets.
    fn load(&self, input: &[u8], block: &Block, channels: Range<usize>, sheets: &mut [f32]) {
        let layout @ Layout { axes: [z, y, x], .. } = &self.layout;
        let pixels = z.input * y.input * x.input;
        let line_step = y.input_step * x.input;
        let mut sheets = MatMut::new(
            &mut sheets[..channels.len() * layout.input_pitch],
            channels.len(),
            layout.input_pitch,
        );
        let mut load_sheet = |start: usize, pixel: usize, lines: &Range<usize>, columns: &Range<usize>| {
            if layout.input.is_planar {
                for (row, channel) in channels.clone().enumerate() {
                    let from = &cast_slice(input)
                        [(block.image * layout.input.channels + channel) * pixels + pixel..];
                    let sheet = &mut sheets.row(row)[start..][..lines.end * layout.line_pitch];
                    let mut sheet = MatMut::new(sheet, lines.end, layout.line_pitch);
                    copy_spaced(
                        self.isa,
                        from,
                        line_step,
                        x.input_step,
                        sheet.block(lines.clone(), columns.clone()),
                    );
                }
                return;
            }
            let pixel_bytes = layout.input.channels * FLOAT;
            for (index, line) in lines.clone().enumerate() {
                let pixel = block.image * pixels + pixel + index * line_step;
                let from = &input[pixel * pixel_bytes + channels.start * FLOAT..];
                let start = start + line * layout.line_pitch;
                let to = sheets.block(0..channels.len(), start + columns.start..start + columns.end);
                transpose(self.isa, FLOAT, from, x.input_step * pixel_bytes, to.cast());
            }
        };
        let inside = |axis: usize| {
            let (along, positions) = (&layout.axes[axis], &block.positions[axis]);
            let phases = along.input_phases.iter().map(|&phase| along.inside(phase, positions));
            phases.enumerate().filter(|(_, inside)| !inside.positions.is_empty())
        };
        for (z_slot, planes) in inside(0) {
            for (y_slot, lines) in inside(1) {
                for (x_slot, columns) in inside(2) {
                    for (index, z_shift) in planes.positions.clone().enumerate() {
                        let plane = planes.first_input + index * z.input_step;
                        let pixel = (plane * y.input + lines.first_input) * x.input + columns.first_input;
                        let start = layout.sheet_start([z_slot, y_slot, x_slot], z_shift);
                        load_sheet(start, pixel, &lines.positions, &columns.positions);
                    }
                }
            }
        }
    }

    /// Computes the results of some groups, and gives them. Each channel has a run of lines for each phase along `y`.
    fn sum<'a>(
        &self,
        operands: Operands<'_>,
        block: &Block,
        groups: Range<usize>,
        sheets: &[f32],
        [sums, interleaved]: [&'a mut [f32]; 2],
    ) -> &'a [f32] {
        let layout @ Layout { axes: [z, y, x], sums_pitch, .. } = &self.layout;
        let [_, lines, columns] = &block.positions;
        let len = ((lines.len() - 1) * layout.line_pitch + columns.len()).next_multiple_of(self.isa.lanes());
        let (group_outputs, channel_weights) = (layout.group_outputs(), layout.channel_weights());
        let (channels, phases) = (groups.len() * group_outputs, y.output_step * x.output_step);
        let terms = &self.terms[block.plane % z.output_step * phases..][..phases];
        let sums = &mut sums[..channels * layout.output_pitch()];
        let mut by_channel = MatMut::new(sums, channels, layout.output_pitch());
        for (index, group) in groups.enumerate() {
            let first_channel = group * group_outputs;
            let of_group = PlaneSums {
                input: &sheets[index * layout.group_inputs() * layout.input_pitch..],
                terms: &[],
                weights: &operands.weights[first_channel * channel_weights..],
                channel_weights,
                bias: operands.bias.map(|bias| &bias[first_channel..]),
            };
            for (phase, terms) in terms.iter().enumerate() {
                let rows = index * group_outputs..(index + 1) * group_outputs;
                let target = by_channel.block(rows, phase * sums_pitch..phase * sums_pitch + len);
                let sums = PlaneSums { terms, ..of_group };
                if operands.skips_padding {
                    self.sum_without_padding(&sums, block, target)
                } else {
                    sums.write(self.isa, target)
                }
            }
        }
        for &function in &self.activations {
            sums.chunks_exact_mut(*sums_pitch)
                .for_each(|run| map_in_place(self.isa, function, &mut run[..len]));
        }
        if x.output_step == 1 {
            return sums;
        }
        let run_pitch = x.output_step * sums_pitch;
        for (from, to) in sums.chunks_exact(run_pitch).zip(interleaved.chunks_exact_mut(run_pitch)) {
            let to = MatMut::new(cast_slice_mut(&mut to[..len * x.output_step]), len, x.output_step * FLOAT);
            transpose(self.isa, FLOAT, cast_slice(from), sums_pitch * FLOAT, to);
        }
        interleaved
    }

    /// Like [`PlaneSums::write`], but term by term, and with only those that meet the input.
    #[cold]
    fn sum_without_padding(&self, sums: &PlaneSums<'_>, block: &Block, mut output: MatMut<'_, f32>) {
        let layout = &self.layout;
        for channel in 0..output.rows() {
            let weights = &sums.weights[channel * sums.channel_weights..];
            for (position, sum) in output.row(channel).iter_mut().enumerate() {
                let terms = sums.terms.iter().filter(|term| {
                    layout.is_input(&block.positions, term.input % layout.input_pitch + position)
                });
                let bias = sums.bias.map_or(0.0, |bias| bias[channel]);
                *sum = terms.fold(bias, |sum, term| {
                    sums.input[term.input + position].mul_add(weights[term.weight], sum)
                });
            }
        }
    }

    /// Writes a block's results for some of the part's channels.
    fn store(&self, results: &[f32], block: &Block, channels: Range<usize>, part: &mut Part<'_>) {
        let layout @ Layout { axes: [_, y, x], .. } = &self.layout;
        let (width, line_pitch) = (block.columns.len(), layout.line_pitch * x.output_step);
        let first_pixel =
            (block.plane * y.output + block.lines.start) * x.output + block.columns.start - part.pixels.start;
        let results = &results[block.columns.start % x.output_step..];
        if layout.output.is_planar && y.output_step == 1 && width == x.output {
            for (index, channel) in channels.enumerate() {
                let to = &mut part.output.row(channel)[first_pixel..][..block.lines.len() * width];
                let from = &results[index * layout.output_pitch()..];
                copy_spaced(self.isa, from, line_pitch, 1, MatMut::new(to, block.lines.len(), width));
            }
            return;
        }
        let (mut position, mut phase) = (0, block.lines.start % y.output_step);
        for line in 0..block.lines.len() {
            let from = &results[phase * x.output_step * layout.sums_pitch + position * line_pitch..];
            let pixels = first_pixel + line * x.output..first_pixel + line * x.output + width;
            if layout.output.is_planar {
                copy_spaced(
                    self.isa,
                    from,
                    layout.output_pitch(),
                    1,
                    part.output.block(channels.clone(), pixels),
                );
            } else {
                let to = part.output.block(pixels, channels.clone()).cast();
                transpose(self.isa, FLOAT, cast_slice(from), layout.output_pitch() * FLOAT, to);
            }
            (position, phase) =
                if phase + 1 == y.output_step { (position + 1, 0) } else { (position, phase + 1) };
        }
    }
}

impl Workload for PlanarConv {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let layout @ Layout { output: side, .. } = &self.layout;
        let pixels = layout.axes.iter().map(|axis| axis.output).product();
        let (rows, columns) = if side.is_planar { (side.channels, pixels) } else { (pixels, side.channels) };
        let output = MatMut::<f32>::new(cast_slice_mut(outputs[0]), layout.batch * rows, columns);
        let weights: &[f32] = cast_slice(inputs[1]);
        // With no early exit, the compiler vectorises this.
        let skips_padding =
            !self.has_padding && !weights.iter().fold(true, |all, weight| all & weight.is_finite());
        let bias = inputs.get(2).map(|bias| cast_slice(bias));
        let operands = Operands { input: inputs[0], weights, bias, skips_padding };
        self.split.run(executor, output, scratch, &|origin, mut task, scratch| {
            let columns = task.columns();
            for piece in cut_offsets(origin.row, task.rows(), rows) {
                let (image, first) = ((origin.row + piece.start) / rows, (origin.row + piece.start) % rows);
                let end = first + piece.len();
                let (groups, pixels) = if side.is_planar {
                    let group_outputs = layout.group_outputs();
                    (first / group_outputs..end / group_outputs, origin.column..origin.column + columns)
                } else {
                    (0..layout.groups, first..end)
                };
                self.run_part(
                    operands,
                    Part { image, groups, pixels, output: task.block(piece, 0..columns) },
                    scratch,
                );
            }
        });
        Ok(())
    }
}
