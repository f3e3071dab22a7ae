//! The sizes of a layer's blocks, where their planes lie in scratch, and what they cost.

use std::ops::Range;

use inferrite_kernels::product::{PlaneSums, PlaneTerm};

use super::axis::PhasedAxis;
use crate::ranges::{divide, even_part_len};

/// The floats in the widest vector. Planes start at multiples of it.
pub(super) const ALIGNMENT: usize = 16;

/// About how many floats a block's buffers hold, so that they stay in the first-level cache.
const BLOCK_FLOATS: usize = 8192;

/// The fewest positions in a block, however many channels it has, and the most in a line of a block of several lines.
const MIN_POSITIONS: usize = 128;
const MAX_WIDTH: usize = 256;

/// A block is at least this many times as long as its halo, which each block copies anew.
const HALOS_PER_BLOCK: usize = 4;

/// The most floats in a block's buffers.
const MAX_BLOCK_FLOATS: usize = 1 << 18;

/// One side of a layer.
#[derive(Clone, Copy)]
pub(super) struct Side {
    /// The channels of all groups together.
    pub channels: usize,
    /// Whether the tensor has a plane for each channel. Otherwise its channels are last.
    pub is_planar: bool,
}

/// A *block* is a rectangle of positions in one plane of the output, for a few groups. In its input buffer, each channel
/// has a padded *sheet* for each plane that is read, and for each phase along `y` and `x`. Its sums are computed for whole
/// lines of those sheets, so that they are one long run, and the ones under the halo are dropped.
pub(super) struct Layout {
    pub batch: usize,
    pub axes: [PhasedAxis; 3],
    pub input: Side,
    pub output: Side,
    pub groups: usize,
    /// The most groups, lines and columns in a block.
    pub block_groups: usize,
    pub lines: usize,
    pub width: usize,
    /// The distance between lines, in a sheet and in the sums.
    pub line_pitch: usize,
    pub sheet_pitch: usize,
    /// The distance between the channels of the input buffer.
    pub input_pitch: usize,
    /// The distance between the phases of the sums.
    pub sums_pitch: usize,
}

impl Layout {
    /// `None` if a block would be too large.
    pub fn new(
        batch: usize,
        axes: [PhasedAxis; 3],
        [input, output]: [Side; 2],
        groups: usize,
    ) -> Option<Self> {
        let [z, y, x] = &axes;
        let (group_inputs, group_outputs) = (input.channels / groups, output.channels / groups);
        // Channels that are last are transposed, which takes a vector of them.
        let groups_to_fill =
            |side: Side| if side.is_planar { 1 } else { ALIGNMENT.div_ceil(side.channels / groups) };
        let block_groups = groups_to_fill(input).max(groups_to_fill(output)).min(groups);

        let planes = z.input_phases.len() * (z.halo + 1);
        let sheets = planes.checked_mul(y.input_phases.len() * x.input_phases.len())?;
        let sums = y.output_step * x.output_step * if x.output_step > 1 { 2 } else { 1 };
        let floats = |of_input: usize, of_output: usize| {
            let of_group =
                group_inputs.checked_mul(of_input)?.checked_add(group_outputs.checked_mul(of_output)?)?;
            of_group.checked_mul(block_groups).filter(|&floats| floats <= MAX_BLOCK_FLOATS)
        };
        let positions = (BLOCK_FLOATS / floats(sheets, sums)?).max(MIN_POSITIONS);
        let max_width = if y.halo > 0 { positions.min(MAX_WIDTH) } else { positions };
        let max_width = max_width.max(HALOS_PER_BLOCK * x.halo).next_multiple_of(4 * ALIGNMENT);
        let width =
            even_part_len(x.positions(), max_width).next_multiple_of(4 * ALIGNMENT).min(x.positions());
        let line_pitch = width + x.halo;
        let lines =
            even_part_len(y.positions(), positions.div_ceil(line_pitch).max(HALOS_PER_BLOCK * y.halo));

        let sheet_pitch = (lines + y.halo).checked_mul(line_pitch)?;
        floats(sheets.checked_mul(sheet_pitch)?, sums.checked_mul(sheet_pitch)?)?;
        let sheet_pitch = sheet_pitch.next_multiple_of(ALIGNMENT);
        // An odd number of cache lines spreads the channels over the cache's sets.
        let input_pitch = (sheets * sheet_pitch) | ALIGNMENT;
        let sums_pitch = (lines * line_pitch).next_multiple_of(ALIGNMENT) | ALIGNMENT;
        Some(Self {
            batch,
            axes,
            input,
            output,
            groups,
            block_groups,
            lines,
            width,
            line_pitch,
            sheet_pitch,
            input_pitch,
            sums_pitch,
        })
    }

    pub fn group_inputs(&self) -> usize {
        self.input.channels / self.groups
    }

    pub fn group_outputs(&self) -> usize {
        self.output.channels / self.groups
    }

    /// The terms of all of an output channel's phases together.
    pub fn channel_weights(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps.len()).product::<usize>() * self.group_inputs()
    }

    /// The distance between the channels of the sums.
    pub fn output_pitch(&self) -> usize {
        let [_, y, x] = &self.axes;
        y.output_step * x.output_step * self.sums_pitch
    }

    /// Where a sheet starts within its channel, given its phases' slots and its shift along `z`.
    pub fn sheet_start(&self, [z_slot, y_slot, x_slot]: [usize; 3], z_shift: usize) -> usize {
        let [z, y, x] = &self.axes;
        let plane = z_slot * (z.halo + 1) + z_shift;
        ((plane * y.input_phases.len() + y_slot) * x.input_phases.len() + x_slot) * self.sheet_pitch
    }

    /// Whether an element of a channel's sheets is one of the input's, in a block with these positions.
    pub fn is_input(&self, positions: &[Range<usize>; 3], element: usize) -> bool {
        let [z, y, x] = &self.axes;
        let (sheet, in_sheet) = divide(element, self.sheet_pitch);
        let (sheet, x_slot) = divide(sheet, x.input_phases.len());
        let (plane, y_slot) = divide(sheet, y.input_phases.len());
        let (line, column) = divide(in_sheet, self.line_pitch);
        let places = [divide(plane, z.halo + 1), (y_slot, line), (x_slot, column)];
        self.axes.iter().zip(positions).zip(places).all(|((axis, positions), (slot, position))| {
            axis.input_phases
                .get(slot)
                .is_some_and(|&phase| axis.inside(phase, positions).positions.contains(&position))
        })
    }

    /// The bytes of the input buffer, of the sums, and of those with their phases along `x` interleaved.
    pub fn buffer_bytes(&self) -> [usize; 3] {
        // The last vector of sums reads beyond its sheet.
        let input = self.block_groups * self.group_inputs() * self.input_pitch + ALIGNMENT;
        let sums = self.block_groups * self.group_outputs() * self.output_pitch();
        let interleaved = if self.axes[2].output_step > 1 { sums } else { 0 };
        [input, sums, interleaved].map(|floats| floats * size_of::<f32>())
    }

    /// The terms of each phase of the output, with those along `x` innermost.
    pub fn terms(&self) -> Vec<Vec<PlaneTerm>> {
        let [z, y, x] = &self.axes;
        let mut phases = vec![Vec::new(); z.output_step * y.output_step * x.output_step];
        let taps = z
            .taps
            .iter()
            .flat_map(|z| y.taps.iter().flat_map(move |y| x.taps.iter().map(move |x| [z, y, x])));
        for (index, taps @ [along_z, along_y, along_x]) in taps.enumerate() {
            let phase = (along_z.output_phase * y.output_step + along_y.output_phase) * x.output_step
                + along_x.output_phase;
            let sheet = self.sheet_start(taps.map(|tap| tap.input_slot), along_z.shift);
            let start = sheet + along_y.shift * self.line_pitch + along_x.shift;
            phases[phase].extend((0..self.group_inputs()).map(|channel| PlaneTerm {
                input: channel * self.input_pitch + start,
                weight: index * self.group_inputs() + channel,
            }));
        }
        phases
    }

    /// The estimated cycles of the whole layer.
    pub fn cycles(&self, lanes: usize) -> f32 {
        /// The costs of starting on a block of some groups, on a call of a kernel, and on a line.
        const BLOCK: f32 = 150.0;
        const CALL: f32 = 40.0;
        const LINE: f32 = 10.0;

        let [z, y, x] = &self.axes;
        let vectors = |floats: usize| floats.div_ceil(lanes) as f32;
        // The cost of moving one line of a block between a tensor and a buffer, for all channels. Dense lines are
        // copied as one.
        let moving = |side: Side, len: usize, step: usize, is_dense: bool| {
            let channels = side.channels as f32;
            match (side.is_planar, side.channels, step) {
                (true, _, 1) if is_dense => {
                    channels * (CALL / self.lines as f32 + 2.0 * len as f32 / lanes as f32)
                }
                // Partial vectors are slow to store, and to read again.
                (true, _, 1) if len < lanes => channels * (2.0 * LINE + 2.0 * CALL / self.lines as f32),
                (true, _, 1) => channels * (LINE + CALL / self.lines as f32 + 2.0 * vectors(len)),
                (true, _, 2..=4) => channels * (3.0 * LINE + (2 * step) as f32 * vectors(len)),
                (false, 2..=4, 1) => CALL + channels * (2.0 * LINE + 3.0 * vectors(len)),
                (true, ..) | (false, 2..=4, _) => channels * (LINE + len as f32),
                (false, ..) => vectors(side.channels) * (CALL + 6.0 * len.next_multiple_of(lanes) as f32),
            }
        };
        let sheets = z.input_phases.len() * (z.halo + 1) * y.input_phases.len() * x.input_phases.len();
        let loading = (sheets * (self.lines + y.halo).min(y.input)) as f32
            * moving(self.input, self.line_pitch, x.input_step, self.line_pitch == x.input);
        let is_dense = y.output_step == 1 && self.line_pitch * x.output_step == x.output;
        let storing = (self.lines * y.output_step) as f32
            * moving(self.output, self.width * x.output_step, 1, is_dense);

        let phases = (y.output_step * x.output_step) as f32;
        let terms = self.channel_weights() as f32 / z.output_step as f32;
        let sum_vectors = vectors(self.lines * self.line_pitch - x.halo);
        let (sum_vectors, term) =
            if sum_vectors < 4.0 { (sum_vectors, 3.0) } else { ((sum_vectors / 4.0).ceil() * 4.0, 1.0) };
        let term = term * (0.45 + 1.0 / self.group_outputs().min(PlaneSums::TILE_CHANNELS) as f32);
        let interleaving = match x.output_step {
            1 => 0.0,
            2..=4 => phases * 3.0 * sum_vectors + CALL * y.output_step as f32,
            step => y.output_step as f32 * (CALL + 6.0 * step.next_multiple_of(lanes) as f32 * sum_vectors),
        };
        let summing =
            self.output.channels as f32 * (sum_vectors * (terms * term + 2.0 * phases) + interleaving);
        let starting = self.groups as f32 * (phases * CALL + BLOCK / self.block_groups as f32);

        let blocks =
            self.batch * z.output * y.positions().div_ceil(self.lines) * x.positions().div_ceil(self.width);
        blocks as f32 * (loading + summing + storing + starting)
    }
}
