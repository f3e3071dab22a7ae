//! Running sums and products, with `cumulative.cl`.
//!
//! A team of work-items scans each line. If that would leave the device idle, the lines are cut into parts, and a
//! first kernel finds the total of each. The order is fixed by the sizes alone, so results repeat.

use inferrite_core::layer::Cumulative;
use inferrite_core::{AxisSplit, Result};

use super::reduction_tree::pass_teams;
use super::{ClaimedChain, arithmetic_type};
use crate::codegen::{Epilogue, Kernel, KernelSequence, TypedBuffer, computes_in_float, files, number_type};
use crate::driver::WorkSize;
use crate::{DeviceInfo, DeviceKind};

/// The consecutive elements that a work-item takes in each round.
const RUN: usize = 4;
/// The size of the largest `Total` in `cumulative.cl`.
const TOTAL_BYTES: usize = 8;

/// How the lines are shared out. `prelude.cl` explains teams.
struct ScanSplit {
    team_size: usize,
    team_spacing: usize,
    /// The elements in each part of a line.
    part_len: usize,
}

impl ScanSplit {
    fn new(device: &DeviceInfo, AxisSplit { outer, len, inner }: AxisSplit) -> Self {
        /// The work-items that run in lockstep on a GPU, and should read neighbouring memory.
        const WARP_SIZE: usize = 32;
        /// The work-items that keep one compute unit of a GPU busy.
        const ITEMS_PER_GPU_UNIT: usize = 1024;
        /// A part takes at least this many rounds, since parts cost a launch.
        const MIN_ROUNDS: usize = 4;
        /// A part takes at most this many, which bounds the rounding error of a sum.
        const MAX_ROUNDS: usize = 256;

        let group_size = device.default_group_size();
        let items_per_unit = if device.kind == DeviceKind::Cpu { group_size } else { ITEMS_PER_GPU_UNIT };
        let team_spacing = inner.next_power_of_two().min(WARP_SIZE).min(group_size);
        let wanted_per_line =
            (device.compute_units * items_per_unit).div_ceil(outer * inner).max(WARP_SIZE / team_spacing);
        let team_size =
            wanted_per_line.min(len.div_ceil(RUN)).next_power_of_two().min(group_size / team_spacing);

        let round_len = team_size * RUN;
        let all_rounds = len.div_ceil(round_len);
        let rounds = all_rounds.div_ceil(wanted_per_line.div_ceil(team_size)).clamp(MIN_ROUNDS, MAX_ROUNDS);
        // Each team adds up the totals of all earlier parts, which must not take longer than its own part.
        let rounds = rounds.max((all_rounds / round_len).isqrt());
        Self { team_size, team_spacing, part_len: rounds.min(all_rounds) * round_len }
    }
}

impl ClaimedChain<'_> {
    pub(super) fn cumulative(self, cumulative: &Cumulative) -> Result<KernelSequence> {
        let x = self.input();
        let axis = x.info.shape().around(cumulative.axis);
        let split = ScanSplit::new(self.device(), axis);
        let lines = axis.outer * axis.inner;
        let parts = axis.len.div_ceil(split.part_len);
        let group_size = self.device().default_group_size();
        let groups_per_part = lines.div_ceil(group_size / split.team_size);
        let mut sequence = KernelSequence::new("parallel scan", arithmetic_type(x.info));
        let totals = sequence.allocate_scratch(if parts > 1 { lines * parts * TOTAL_BYTES } else { 0 });

        let kernel = |name, totals_only| {
            let work = WorkSize { groups: groups_per_part * parts, group_size };
            let mut kernel = Kernel::new(name, files::CUMULATIVE, work);
            kernel.define("RUN", RUN).define_flag("TOTALS_ONLY", totals_only);
            kernel.define_flag("IS_REAL", computes_in_float(x.info.element()));
            kernel.define_flag("IS_PRODUCT", cumulative.product);
            kernel.pass_int("is_exclusive", cumulative.exclusive.into());
            kernel.pass_int("is_reversed", cumulative.reverse.into());
            kernel.pass_int("lines", lines).pass_int("length", axis.len).pass_divisor("inner", axis.inner);
            kernel.pass_int("parts", parts).pass_int("part_len", split.part_len);
            kernel.pass_divisor("groups_per_part", groups_per_part);
            pass_teams(&mut kernel, split.team_size, split.team_spacing);
            kernel.pass_numbers("x", &TypedBuffer::input(x), 1).pass_output(
                "all_totals",
                "ulong",
                totals.clone(),
            );
            kernel
        };
        if parts > 1 {
            sequence.kernels.push(kernel("cumulative_totals", true));
        }
        let mut scan = kernel("cumulative", false);
        self.finish_with_number(Epilogue::new(&mut scan, 1, number_type(x.info.element())), "result")?;
        Ok(sequence.then(scan))
    }
}
