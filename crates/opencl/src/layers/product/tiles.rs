//! The shapes of tile that a product can have, and a model of which is fastest.

use std::fmt;

use inferrite_core::DataType;

use super::problem::{CHUNK, Problem};
use crate::{DeviceInfo, DeviceKind};

/// What multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Portable,
    Tensor,
}

/// See `gemm.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tile {
    pub unit: Unit,
    pub rows: usize,
    pub columns: usize,
    /// The chunks of each step.
    pub depth: usize,
    /// The rows and columns of a work-item.
    pub each: [usize; 2],
    pub stages: usize,
}

/// A tile, and the number of parts that the depth is split into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Variant {
    pub tile: Tile,
    pub parts: usize,
}

const fn tile(unit: Unit, [rows, columns, depth]: [usize; 3], each: [usize; 2], stages: usize) -> Tile {
    Tile { unit, rows, columns, depth, each, stages }
}

/// These need few registers, at most 128 work-items and at most 16 KiB of local memory.
const MODEST: &[Tile] = &[
    tile(Unit::Portable, [32, 32, 4], [4, 4], 2),
    tile(Unit::Portable, [64, 32, 4], [4, 4], 2),
    tile(Unit::Portable, [64, 64, 4], [8, 4], 2),
];

/// For NVIDIA GPUs that copy to local memory asynchronously.
const PIPELINED: &[Tile] = &[
    tile(Unit::Portable, [128, 64, 4], [8, 8], 3),
    tile(Unit::Portable, [64, 64, 8], [4, 4], 2),
    tile(Unit::Portable, [64, 32, 4], [4, 4], 3),
    tile(Unit::Portable, [32, 32, 8], [4, 4], 3),
    tile(Unit::Portable, [32, 32, 8], [2, 4], 4),
    tile(Unit::Tensor, [128, 128, 4], [8, 16], 3),
    tile(Unit::Tensor, [128, 64, 8], [8, 8], 2),
    tile(Unit::Tensor, [128, 32, 4], [4, 8], 2),
    tile(Unit::Tensor, [64, 64, 8], [4, 8], 3),
    tile(Unit::Tensor, [64, 32, 8], [2, 8], 3),
    tile(Unit::Tensor, [32, 32, 8], [2, 8], 5),
];

/// What the parts of a product take on one compute unit, in nanoseconds, as fitted to timings on a Hopper GPU.
struct Costs {
    /// The throughput for a pair of chunks that are multiplied.
    product: f64,
    /// The throughput for a chunk that a work-item reads from local memory.
    read: f64,
    /// The throughput for an output.
    output: f64,
    /// The latency of a pair of chunks.
    serial_product: f64,
    /// The latency of a step, besides its products.
    serial_step: f64,
    /// The latency of an output.
    serial_output: f64,
}

impl Unit {
    fn costs(self) -> Costs {
        let [product, read, output, serial_product, serial_step, serial_output] = match self {
            Self::Portable => [0.016, 0.028, 0.044, 2.1, 120.0, 53.0],
            Self::Tensor => [0.0001, 0.025, 0.1, 0.3, 210.0, 19.0],
        };
        Costs { product, read, output, serial_product, serial_step, serial_output }
    }
}

impl Tile {
    pub fn group_size(&self) -> usize {
        self.rows * self.columns / (self.each[0] * self.each[1])
    }

    fn local_bytes(&self) -> usize {
        self.stages * (self.rows + self.columns) * self.depth * CHUNK
    }
}

/// The variants that can run, the one expected to be fastest first. There is at least one.
pub(super) fn variants(problem: &Problem, device: &DeviceInfo) -> Vec<Variant> {
    const SPLITS: [usize; 9] = [1, 2, 3, 4, 6, 8, 12, 16, 32];

    let unit =
        if device.ptx >= 80 && problem.arithmetic() != DataType::F32 { Unit::Tensor } else { Unit::Portable };
    let suits = |tile: &&Tile| {
        tile.group_size() <= device.max_work_group_size
            && tile.local_bytes() <= device.local_memory
            && tile.unit == unit
    };
    let mut variants = Vec::new();
    for &tile in if device.ptx >= 80 { PIPELINED } else { MODEST }.iter().filter(suits) {
        let steps = problem.depth().div_ceil(tile.depth);
        // Splitting is for outputs that leave the device idle, and no part may be empty.
        let useful = |&parts: &usize| {
            let idle = tiles(problem, &tile) * parts <= 8 * device.compute_units;
            parts == 1 || (idle && steps >= 2 * parts && steps.div_ceil(steps.div_ceil(parts)) == parts)
        };
        variants.extend(SPLITS.into_iter().filter(useful).map(|parts| Variant { tile, parts }));
    }
    if unit == Unit::Tensor && problem.arithmetic().size() == 1 {
        // Shallow products of bytes can be as fast with `dp4a`, which the tuner finds out.
        variants.push(Variant { tile: MODEST[1], parts: 1 });
    }
    variants.sort_by(|a, b| cost(problem, device, a).total_cmp(&cost(problem, device, b)));
    if device.kind == DeviceKind::Cpu {
        // Compiling takes longer there than most products, so all share one program until they are tuned.
        variants.sort_by_key(|variant| (variant.tile != MODEST[0], variant.parts > 1));
    }
    if variants.is_empty() { vec![Variant { tile: MODEST[0], parts: 1 }] } else { variants }
}

fn tiles(problem: &Problem, tile: &Tile) -> usize {
    problem.products() * problem.rows.div_ceil(tile.rows) * problem.columns.div_ceil(tile.columns)
}

/// An estimate of the time in nanoseconds, which lies above both the compute units' work and one work-item's.
fn cost(problem: &Problem, device: &DeviceInfo, &Variant { tile, parts }: &Variant) -> f64 {
    const FIRST_LOAD: f64 = 1100.0;
    const SECOND_KERNEL: f64 = 10_000.0;
    const PARTIAL_SUM: f64 = 0.1;
    const REGISTERS: usize = 65_536;

    let (costs, [each_rows, each_columns]) = (tile.unit.costs(), tile.each);
    let steps = problem.depth().div_ceil(tile.depth).div_ceil(parts) as f64;
    let groups = (tiles(problem, &tile) * parts).div_ceil(device.compute_units);
    let registers = tile.group_size() * (each_rows * each_columns * 3 / 2 + 64);
    let resident = (REGISTERS / registers).min(5 * device.local_memory / tile.local_bytes()).max(1);

    let [items, sums, reads, depth] =
        [tile.group_size(), each_rows * each_columns, each_rows + each_columns, tile.depth].map(|n| n as f64);
    let work = items * (steps * depth * (sums * costs.product + reads * costs.read) + sums * costs.output);
    let latency = FIRST_LOAD
        + steps * (depth * sums * costs.serial_product + costs.serial_step)
        + sums * costs.serial_output;
    let outputs = (problem.products() * problem.rows * problem.columns).div_ceil(device.compute_units);
    let combining = if parts > 1 { SECOND_KERNEL + (parts * outputs) as f64 * PARTIAL_SUM } else { 0.0 };
    f64::hypot(groups as f64 * work, groups.div_ceil(resident) as f64 * latency) + combining
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "implicit GEMM {}x{}", self.tile.rows, self.tile.columns)?;
        if self.parts > 1 { write!(f, ", split-K {}", self.parts) } else { Ok(()) }
    }
}
