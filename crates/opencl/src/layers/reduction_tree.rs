//! Computes a [`Statistic`] over some axes, as a tree of stages that each run `reduce.cl`.
//!
//! Neighbouring axes that are all reduced, or all kept, count as one *run*. A stage reduces one run. If that would
//! leave the device idle, or make a sum too long, it cuts the run into parts and leaves a partial result for each,
//! which a later stage reduces in turn. Stages hand on their results in scratch memory.
//!
//! ```text
//! the sum of [9, 2, 5001, 3] over axes 0 and 2, for example
//!
//! [9, 2, 5001, 3]  ->  [9, 2, 4, 3]  ->  [1, 2, 4, 3]  ->  [1, 2, 1, 3]
//!          longest run, in 4 parts      next longest      the 4 parts
//! ```
//!
//! Nothing is atomic, so results are repeatable. `prelude.cl` explains the *teams* of work-items that share a
//! line.

use inferrite_core::Shape;
use inferrite_core::layer::Axes;

use super::statistic::{MAX_PARTIAL_BYTES, Statistic};
use super::width_dividing;
use crate::codegen::{BufferRef, Kernel, KernelSequence, TypedBuffer, files};
use crate::driver::WorkSize;
use crate::{DeviceInfo, DeviceKind};

/// A statistic of a tensor, over some of its axes.
pub(super) struct ReductionTree<'a> {
    pub device: &'a DeviceInfo,
    pub statistic: Statistic,
    pub input: TypedBuffer,
    pub shape: Shape,
    pub axes: Axes,
}

/// A stage whose kernel has nowhere to put its results yet. It gets an epilogue, or [scratch](Self::into_scratch).
pub(super) struct OpenStage {
    pub kernel: Kernel,
    /// How many neighbouring results a work-item ends with.
    pub width: usize,
    /// How many parts it cut its run into.
    parts: usize,
    result_count: usize,
}

/// Neighbouring axes that are treated alike, as one.
#[derive(Clone, Copy)]
struct AxisRun {
    extent: usize,
    /// Whether it is yet to be reduced.
    is_pending: bool,
    /// What a step along it adds to the index that ArgMin and ArgMax give. It is zero for a run of parts, whose
    /// partial results hold their indices already.
    index_stride: usize,
}

/// How a stage's lines are shared out. A line is the vectors that are reduced to one result.
struct WorkSplit {
    /// The work-items that reduce one part of a line together: a power of two.
    team_size: usize,
    /// How far apart a team's members are in their group: a power of two.
    team_spacing: usize,
    /// The parts of each line.
    parts: usize,
    /// The vectors in each part.
    part_len: usize,
}

impl ReductionTree<'_> {
    /// Appends all stages but the last to a sequence, and gives the last.
    pub fn append_to(&self, sequence: &mut KernelSequence) -> OpenStage {
        let mut runs = self.axis_runs();
        let mut partials = None;
        loop {
            // The longest run goes first, to leave the least for the others.
            let longest =
                (0..runs.len()).max_by_key(|&run| (runs[run].is_pending, runs[run].extent)).unwrap_or(0);
            let stage = self.stage(&runs, longest, partials);
            runs[longest] = AxisRun { extent: stage.parts, is_pending: stage.parts > 1, index_stride: 0 };
            if !runs.iter().any(|run| run.is_pending) {
                return stage;
            }
            partials = Some(stage.into_scratch(sequence));
        }
    }

    /// The runs, outermost first. At least one is pending.
    fn axis_runs(&self) -> Vec<AxisRun> {
        let mut runs: Vec<AxisRun> = Vec::new();
        let mut reduced_elements = 1;
        for (axis, &extent) in self.shape.iter().enumerate().rev().filter(|&(_, &extent)| extent != 1) {
            let is_pending = self.axes.contains(axis);
            match runs.first_mut() {
                Some(inner) if inner.is_pending == is_pending => inner.extent *= extent,
                _ => runs.insert(0, AxisRun { extent, is_pending, index_stride: reduced_elements }),
            }
            if is_pending {
                reduced_elements *= extent;
            }
        }
        if reduced_elements > 1 {
            return runs;
        }
        // Each result is made from one element or from none, which still takes a stage.
        let kept_elements = runs.iter().filter(|run| !run.is_pending).map(|run| run.extent).product();
        vec![
            AxisRun { extent: kept_elements, is_pending: false, index_stride: 0 },
            AxisRun { extent: reduced_elements, is_pending: true, index_stride: 1 },
        ]
    }

    /// The stage that reduces `runs[reduced]`. It reads the `partials` of the stage before, or else the input.
    fn stage(&self, runs: &[AxisRun], reduced: usize, partials: Option<BufferRef>) -> OpenStage {
        let elements = |runs: &[AxisRun]| runs.iter().map(|run| run.extent).product::<usize>();
        let outer = elements(&runs[..reduced]);
        let mut length = runs[reduced].extent;
        let mut inner = elements(&runs[reduced + 1..]);

        // The first stage loads vectors along whichever axis is contiguous. That axis is then counted in vectors.
        let lanes_along_line = inner == 1;
        let contiguous = if lanes_along_line { &mut length } else { &mut inner };
        let lanes = if partials.is_none() { width_dividing(*contiguous, 4) } else { 1 };
        *contiguous /= lanes;

        let lines = outer * inner;
        let split = WorkSplit::new(self.device, lines, length, inner);
        let group_size = self.device.default_group_size();
        let groups_per_part = lines.div_ceil(group_size / split.team_size);
        let work = WorkSize { groups: groups_per_part * split.parts, group_size };

        let mut kernel = Kernel::new("reduce", files::REDUCE, work);
        kernel.define("LANES", lanes).define_flag("FOLD_LANES", lanes_along_line && lanes > 1);
        kernel.define_flag("FIRST_STAGE", partials.is_none());
        kernel.pass_int("lines", lines).pass_int("length", length).pass_divisor("inner", inner);
        kernel.pass_int("index_stride", runs[reduced].index_stride);
        kernel.pass_divisor("groups_per_part", groups_per_part);
        kernel.pass_int("parts", split.parts).pass_int("part_len", split.part_len);
        pass_teams(&mut kernel, split.team_size, split.team_spacing);
        match partials {
            Some(partials) => kernel.pass_input("x", "uint4", partials),
            None => kernel.pass_numbers("x", &self.input, lanes),
        };
        self.statistic.include_in(&mut kernel, &self.input.element);

        let width = if lanes_along_line { 1 } else { lanes };
        OpenStage { kernel, width, parts: split.parts, result_count: lines * split.parts * width }
    }
}

impl WorkSplit {
    /// Shares out `lines` lines of `length` vectors each, of which `inner` lie side by side in memory.
    fn new(device: &DeviceInfo, lines: usize, length: usize, inner: usize) -> Self {
        /// A work-item takes at least this many vectors if it can, which keeps its loads in flight together.
        const MIN_PER_ITEM: usize = 4;
        /// A line is cut to fill the device only while each work-item keeps this many, since that costs a stage.
        const MIN_PER_ITEM_OF_A_PART: usize = 16;
        /// A work-item takes at most this many, which bounds the rounding error of a sum.
        const MAX_PER_ITEM: usize = 256;
        /// The work-items that run in lockstep on a GPU, and should read neighbouring memory.
        const WARP_SIZE: usize = 32;
        /// The work-items that keep one compute unit of a GPU busy.
        const ITEMS_PER_GPU_UNIT: usize = 4096;

        let group_size = device.default_group_size();
        let items_per_unit = if device.kind == DeviceKind::Cpu { group_size } else { ITEMS_PER_GPU_UNIT };

        // Neighbouring work-items take neighbouring lines. If those are too few for a warp, teams make up the
        // rest.
        let team_spacing = inner.next_power_of_two().min(WARP_SIZE).min(group_size);
        let to_fill_device = (device.compute_units * items_per_unit).div_ceil(lines);
        let to_fill_warp = WARP_SIZE / team_spacing;
        let wanted_per_line = to_fill_device.max(to_fill_warp).max(length.div_ceil(MAX_PER_ITEM));
        let team_size = wanted_per_line
            .min(length.div_ceil(MIN_PER_ITEM))
            .next_power_of_two()
            .min(group_size / team_spacing);

        // What one team cannot supply comes from more teams, each with a part of the line.
        let worthwhile_parts = length / (team_size * MIN_PER_ITEM_OF_A_PART);
        let necessary_parts = length.div_ceil(team_size * MAX_PER_ITEM);
        let wanted_parts = (wanted_per_line / team_size).min(worthwhile_parts).max(necessary_parts).max(1);
        let part_len = length.div_ceil(wanted_parts).next_multiple_of(team_size).max(1);
        Self { team_size, team_spacing, parts: length.div_ceil(part_len).max(1), part_len }
    }
}

impl OpenStage {
    /// Appends the stage to a sequence, writing its `Partial`s to scratch memory, and gives that memory.
    pub fn into_scratch(mut self, sequence: &mut KernelSequence) -> BufferRef {
        let partials = sequence.allocate_scratch(self.result_count * MAX_PARTIAL_BYTES);
        self.kernel.define_flag("HAS_EPILOGUE", false).pass_output("y", "uint4", partials.clone());
        sequence.kernels.push(self.kernel);
        partials
    }
}

/// Passes the shape of a kernel's teams, as the logarithms that `prelude.cl` takes.
pub(super) fn pass_teams(kernel: &mut Kernel, size: usize, spacing: usize) {
    kernel.pass_int("team_bits", size.ilog2() as usize).pass_int("spacing_bits", spacing.ilog2() as usize);
}
