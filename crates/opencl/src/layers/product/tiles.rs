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
    tile(Unit::Portable, [128, 128, 4], [8, 8], 2),
    tile(Unit::Portable, [128, 128, 4], [8, 16], 2),
    tile(Unit::Portable, [128, 128, 2], [8, 8], 4),
    tile(Unit::Portable, [128, 64, 4], [8, 8], 3),
    tile(Unit::Portable, [64, 64, 4], [8, 8], 3),
    tile(Unit::Portable, [64, 64, 4], [8, 4], 3),
    tile(Unit::Portable, [64, 64, 8], [4, 4], 2),
    tile(Unit::Portable, [128, 32, 4], [8, 4], 2),
    tile(Unit::Portable, [64, 32, 4], [4, 4], 3),
    tile(Unit::Portable, [32, 32, 8], [4, 4], 3),
    tile(Unit::Portable, [32, 32, 8], [2, 4], 4),
    tile(Unit::Portable, [16, 32, 8], [1, 4], 4),
    tile(Unit::Tensor, [128, 128, 4], [8, 16], 3),
    tile(Unit::Tensor, [128, 128, 4], [8, 8], 3),
    tile(Unit::Tensor, [128, 128, 4], [8, 8], 2),
    tile(Unit::Tensor, [128, 64, 4], [8, 8], 3),
    tile(Unit::Tensor, [128, 64, 8], [8, 8], 2),
    tile(Unit::Tensor, [64, 128, 4], [8, 8], 3),
    tile(Unit::Tensor, [64, 64, 4], [4, 8], 4),
    tile(Unit::Tensor, [64, 64, 8], [4, 8], 3),
    tile(Unit::Tensor, [128, 32, 4], [4, 8], 2),
    tile(Unit::Tensor, [64, 32, 8], [2, 8], 3),
    tile(Unit::Tensor, [32, 64, 8], [2, 8], 3),
    tile(Unit::Tensor, [32, 32, 8], [2, 8], 5),
];

impl Tile {
    pub fn group_size(&self) -> usize {
        self.rows * self.columns / (self.each[0] * self.each[1])
    }

    fn local_bytes(&self) -> usize {
        self.stages * (self.rows + self.columns) * self.depth * CHUNK
    }
}

/// The variants that are worth timing, the one expected to be fastest first. There is at least one.
pub(super) fn variants(problem: &Problem, device: &DeviceInfo) -> Vec<Variant> {
    const SPLITS: [usize; 9] = [1, 2, 3, 4, 6, 8, 12, 16, 32];

    let suits = |tile: &&Tile| {
        tile.group_size() <= device.max_work_group_size
            && tile.local_bytes() <= device.local_memory
            && (device.ptx < 80 || (tile.unit == Unit::Portable) == (problem.arithmetic() == DataType::F32))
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

/// An estimate of the time, in a compute unit's cycles.
fn cost(problem: &Problem, device: &DeviceInfo, &Variant { tile, parts }: &Variant) -> f64 {
    let steps = problem.depth().div_ceil(tile.depth).div_ceil(parts) as f64;
    let groups = (tiles(problem, &tile) * parts).div_ceil(device.compute_units) as f64;
    let area = (tile.rows * tile.columns * tile.depth) as f64;
    let edge = ((tile.rows + tile.columns) * tile.depth) as f64;
    let step = if tile.unit == Unit::Tensor { area / 170.0 + edge / 3.0 } else { area / 28.0 + edge / 3.0 };
    let outputs = (problem.products() * problem.rows * problem.columns * parts) as f64;
    let combine = if parts > 1 { 5000.0 + outputs / device.compute_units as f64 / 2.0 } else { 0.0 };
    (groups * step).max(300.0) * (steps + 2.0) + combine
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "implicit GEMM {}x{}", self.tile.rows, self.tile.columns)?;
        if self.parts > 1 { write!(f, ", split-K {}", self.parts) } else { Ok(()) }
    }
}
