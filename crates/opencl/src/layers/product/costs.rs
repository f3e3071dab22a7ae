//! A model of how long each variant of `gemm.cl` takes, fitted to timings of some 120 products on a Hopper GPU.

use super::problem::GemmProblem;
use super::tiles::{GemmVariant, Hardware};
use crate::DeviceInfo;

/// What the parts of a product take on one compute unit, in nanoseconds.
///
/// The first three add up over all work-items, and bound a busy unit. The others are the latencies that one
/// work-item sees, and bound a unit that has too few work-items to hide them.
struct TileCosts {
    /// Multiplying a pair of chunks.
    product: f64,
    /// Reading a chunk from local memory.
    read: f64,
    /// Finishing and storing an output.
    output: f64,
    product_latency: f64,
    /// Of a step, besides its products.
    step_latency: f64,
    output_latency: f64,
}

impl Hardware {
    fn costs(self) -> TileCosts {
        match self {
            Self::Portable => TileCosts {
                product: 0.012,
                read: 0.03,
                output: 0.039,
                product_latency: 2.0,
                step_latency: 110.0,
                output_latency: 83.0,
            },
            Self::TensorCores => TileCosts {
                product: 0.0001,
                read: 0.042,
                output: 0.059,
                product_latency: 0.18,
                step_latency: 150.0,
                output_latency: 17.0,
            },
            Self::Warpgroups => TileCosts {
                product: 0.0001,
                read: 0.0006,
                output: 0.057,
                product_latency: 0.08,
                step_latency: 120.0,
                output_latency: 12.0,
            },
        }
    }
}

impl GemmVariant {
    /// An estimate of the time, in nanoseconds.
    pub fn estimated_ns(&self, problem: &GemmProblem, device: &DeviceInfo) -> f64 {
        /// The wait for a work-group's first operands.
        const FIRST_LOAD_NS: f64 = 1100.0;
        /// Copying a chunk to local memory.
        const COPY_NS: f64 = 0.28;

        let tile = &self.tile;
        let costs = tile.hardware.costs();
        let steps = tile.steps_in(problem).div_ceil(self.parts) as f64;
        let depth = tile.depth as f64;
        let sums = tile.sums_per_item() as f64;
        let reads = (tile.item_rows + tile.item_columns) as f64;

        let item_work = steps * depth * (sums * costs.product + reads * costs.read) + sums * costs.output;
        let copies = steps * depth * (tile.rows + tile.columns) as f64;
        let group_work = tile.group_size() as f64 * item_work + copies * COPY_NS;
        let group_latency = FIRST_LOAD_NS
            + steps * (depth * sums * costs.product_latency + costs.step_latency)
            + sums * costs.output_latency;

        let groups_per_unit = (tile.count_in(problem) * self.parts).div_ceil(device.compute_units);
        let waves = groups_per_unit.div_ceil(tile.resident_groups());
        // The time lies above both bounds, and `hypot` is a smooth maximum.
        let multiplying = f64::hypot(groups_per_unit as f64 * group_work, waves as f64 * group_latency);
        multiplying + self.combining_ns(problem, device)
    }

    /// An estimate of the time of `combine.cl`, in nanoseconds.
    fn combining_ns(&self, problem: &GemmProblem, device: &DeviceInfo) -> f64 {
        const LAUNCH_NS: f64 = 11_000.0;
        const PARTIAL_SUM_NS: f64 = 0.28;

        if self.parts == 1 {
            return 0.0;
        }
        let outputs = problem.product_count() * problem.rows * problem.columns;
        LAUNCH_NS + (self.parts * outputs.div_ceil(device.compute_units)) as f64 * PARTIAL_SUM_NS
    }
}
