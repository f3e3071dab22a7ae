//! The tiles that `gemm.cl` can work in, and the variants that a product can choose from.
//!
//! A large tile reads less memory for each output, and a small one leaves fewer compute units idle. When even
//! small tiles are too few, the depth is split into parts (split-K), at the cost of a second kernel. A
//! [model](super::costs) only orders the variants: the first is used unless the [tuner](super::tuner) knows better.

use std::fmt;

use inferrite_core::DataType;

use self::Hardware::{Portable, TensorCores, Warpgroups};
use super::problem::{CHUNK_BYTES, GemmProblem};
use crate::{DeviceInfo, DeviceKind};

/// The part of a device that multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hardware {
    /// The ordinary arithmetic units of any device: `gemm_portable.cl`.
    Portable,
    /// NVIDIA's tensor cores: `gemm_tensor.cl`.
    TensorCores,
    /// Hopper's, driven by four warps at a time: `gemm_warpgroup.cl`.
    Warpgroups,
}

/// The part of the output that one work-group makes, and how it goes about it. `gemm.cl` has a diagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct GemmTile {
    pub hardware: Hardware,
    pub rows: usize,
    pub columns: usize,
    /// The chunks of the depth that one step takes.
    pub depth: usize,
    /// The rows of sums that one work-item holds.
    pub item_rows: usize,
    /// The columns of sums that one work-item holds.
    pub item_columns: usize,
    /// The steps whose operands local memory holds at once.
    pub stages: usize,
}

/// One way of running `gemm.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct GemmVariant {
    pub tile: GemmTile,
    /// How many work-groups share the depth of each tile.
    pub parts: usize,
}

/// The smallest tile that is worth choosing.
#[rustfmt::skip]
const SMALLEST_TILE: GemmTile =
    GemmTile { hardware: Portable, rows: 32, columns: 32, depth: 4, item_rows: 4, item_columns: 4, stages: 2 };

/// Twice as high as the smallest.
const TALL_TILE: GemmTile = GemmTile { rows: 64, ..SMALLEST_TILE };

/// For any device. These need few registers, at most 128 work-items and at most 16 KiB of local memory.
const COMMON_TILES: &[GemmTile] =
    &[SMALLEST_TILE, TALL_TILE, GemmTile { columns: 64, item_rows: 8, ..TALL_TILE }];

/// For where no other tile fits: those of 16 and 4 work-items, and of one. Steps of one chunk are not swizzled, so
/// they work with any number of work-items.
const LAST_RESORTS: [GemmTile; 3] = [
    GemmTile { rows: 16, columns: 16, depth: 1, ..SMALLEST_TILE },
    GemmTile { rows: 8, columns: 8, depth: 1, ..SMALLEST_TILE },
    GemmTile { rows: 4, columns: 4, depth: 1, ..SMALLEST_TILE },
];

/// For NVIDIA GPUs that copy to local memory asynchronously, and so gain from more stages.
#[rustfmt::skip]
const NVIDIA_TILES: &[GemmTile] = &[
    GemmTile { hardware: Portable,    rows: 128, columns: 64,  depth: 4, item_rows: 8, item_columns: 8,  stages: 3 },
    GemmTile { hardware: Portable,    rows: 128, columns: 32,  depth: 4, item_rows: 8, item_columns: 4,  stages: 3 },
    GemmTile { hardware: Portable,    rows: 64,  columns: 64,  depth: 8, item_rows: 4, item_columns: 4,  stages: 2 },
    GemmTile { hardware: Portable,    rows: 64,  columns: 32,  depth: 8, item_rows: 4, item_columns: 4,  stages: 4 },
    GemmTile { hardware: Portable,    rows: 64,  columns: 32,  depth: 4, item_rows: 4, item_columns: 4,  stages: 3 },
    GemmTile { hardware: Portable,    rows: 32,  columns: 32,  depth: 8, item_rows: 4, item_columns: 4,  stages: 3 },
    GemmTile { hardware: Portable,    rows: 32,  columns: 32,  depth: 8, item_rows: 2, item_columns: 4,  stages: 6 },
    GemmTile { hardware: Portable,    rows: 32,  columns: 32,  depth: 8, item_rows: 2, item_columns: 4,  stages: 4 },
    GemmTile { hardware: TensorCores, rows: 128, columns: 128, depth: 4, item_rows: 8, item_columns: 16, stages: 3 },
    GemmTile { hardware: TensorCores, rows: 128, columns: 64,  depth: 8, item_rows: 8, item_columns: 8,  stages: 2 },
    GemmTile { hardware: TensorCores, rows: 128, columns: 32,  depth: 4, item_rows: 4, item_columns: 8,  stages: 2 },
    GemmTile { hardware: TensorCores, rows: 64,  columns: 64,  depth: 8, item_rows: 4, item_columns: 8,  stages: 3 },
    GemmTile { hardware: TensorCores, rows: 64,  columns: 32,  depth: 8, item_rows: 2, item_columns: 8,  stages: 3 },
    GemmTile { hardware: TensorCores, rows: 32,  columns: 32,  depth: 8, item_rows: 2, item_columns: 8,  stages: 5 },
];

/// For 16-bit floats on Hopper, whose programs may take more local memory than its driver reports. Of two tiles that
/// the model rates alike, the first has more stages, which help with weights that are not in the cache.
#[rustfmt::skip]
const HOPPER_TILES: &[GemmTile] = &[
    GemmTile { hardware: Warpgroups, rows: 128, columns: 128, depth: 8, item_rows: 4, item_columns: 32, stages: 3 },
    GemmTile { hardware: Warpgroups, rows: 128, columns: 128, depth: 8, item_rows: 2, item_columns: 32, stages: 3 },
    GemmTile { hardware: Warpgroups, rows: 128, columns: 96,  depth: 8, item_rows: 2, item_columns: 24, stages: 4 },
    GemmTile { hardware: Warpgroups, rows: 128, columns: 64,  depth: 8, item_rows: 2, item_columns: 16, stages: 6 },
    GemmTile { hardware: Warpgroups, rows: 128, columns: 64,  depth: 8, item_rows: 2, item_columns: 16, stages: 3 },
    GemmTile { hardware: Warpgroups, rows: 128, columns: 32,  depth: 8, item_rows: 2, item_columns: 8,  stages: 3 },
    GemmTile { hardware: Warpgroups, rows: 64,  columns: 128, depth: 8, item_rows: 2, item_columns: 32, stages: 3 },
    GemmTile { hardware: Warpgroups, rows: 64,  columns: 64,  depth: 8, item_rows: 2, item_columns: 16, stages: 6 },
    GemmTile { hardware: Warpgroups, rows: 64,  columns: 64,  depth: 8, item_rows: 2, item_columns: 16, stages: 3 },
    GemmTile { hardware: Warpgroups, rows: 64,  columns: 32,  depth: 8, item_rows: 2, item_columns: 8,  stages: 8 },
];

impl Hardware {
    /// How many neighbouring columns a work-item holds, and so can hand to the epilogue at once.
    pub fn neighbouring_columns(self) -> usize {
        match self {
            Self::Portable => 4,
            Self::TensorCores | Self::Warpgroups => 8,
        }
    }
}

impl GemmTile {
    pub fn group_size(&self) -> usize {
        self.rows * self.columns / self.sums_per_item()
    }

    /// How many of these cover a problem's output.
    pub fn count_in(&self, problem: &GemmProblem) -> usize {
        problem.product_count() * problem.rows.div_ceil(self.rows) * problem.columns.div_ceil(self.columns)
    }

    /// How many steps cover a problem's depth.
    pub fn steps_in(&self, problem: &GemmProblem) -> usize {
        problem.depth().div_ceil(self.depth)
    }

    pub fn sums_per_item(&self) -> usize {
        self.item_rows * self.item_columns
    }

    fn local_bytes(&self) -> usize {
        self.stages * (self.rows + self.columns) * self.depth * CHUNK_BYTES
    }

    fn fits(&self, device: &DeviceInfo) -> bool {
        self.group_size() <= device.max_work_group_size && self.local_bytes() <= device.local_memory
    }

    /// How many work-groups one compute unit of a Hopper GPU runs at once, as its registers and local memory
    /// allow.
    pub fn resident_groups(&self) -> usize {
        const REGISTERS_PER_UNIT: usize = 65_536;
        const LOCAL_BYTES_PER_UNIT: usize = 228 << 10;
        /// What the driver takes of that for each group.
        const RESERVED_BYTES: usize = 2 << 10;

        // An estimate: the sums, a fixed number for addresses, and any that hold operands.
        let sums = self.sums_per_item();
        let registers_per_item = if self.hardware == Warpgroups { sums + 48 } else { sums * 3 / 2 + 64 };
        let by_registers = REGISTERS_PER_UNIT / (self.group_size() * registers_per_item);
        let by_local_memory = LOCAL_BYTES_PER_UNIT / (self.local_bytes() + RESERVED_BYTES);
        by_registers.min(by_local_memory).max(1)
    }
}

/// The variants that can run, the one expected to be fastest first. There is at least one.
pub(super) fn variants(problem: &GemmProblem, device: &DeviceInfo) -> Vec<GemmVariant> {
    const PART_COUNTS: [usize; 9] = [1, 2, 3, 4, 6, 8, 12, 16, 32];
    /// Later GPUs lack its instructions.
    const HOPPER: u32 = 90;

    // Tensor cores would round `f32` to TF32.
    let uses_tensor_cores = device.has_tensor_cores() && problem.term_type() != DataType::F32;
    let hardware = if uses_tensor_cores { TensorCores } else { Portable };
    let tiles = if device.has_tensor_cores() { NVIDIA_TILES } else { COMMON_TILES };

    let mut variants = Vec::new();
    let has_warpgroups = device.compute_capability == HOPPER && problem.term_type().size() == 2;
    let for_warpgroups =
        HOPPER_TILES.iter().filter(|tile| has_warpgroups && tile.group_size() <= device.max_work_group_size);
    for &tile in
        tiles.iter().filter(|tile| tile.hardware == hardware && tile.fits(device)).chain(for_warpgroups)
    {
        let candidates = PART_COUNTS.into_iter().map(|parts| GemmVariant { tile, parts });
        variants.extend(
            candidates.filter(|variant| variant.parts == 1 || variant.is_worth_splitting(problem, device)),
        );
    }
    if uses_tensor_cores && problem.term_type().size() == 1 && TALL_TILE.fits(device) {
        // Shallow products of bytes can be as fast with `dp4a`, which the tuner finds out.
        variants.push(GemmVariant { tile: TALL_TILE, parts: 1 });
    }
    variants.sort_by(|a, b| a.estimated_ns(problem, device).total_cmp(&b.estimated_ns(problem, device)));
    if device.kind == DeviceKind::Cpu {
        // Compiling takes longer there than most products, so all share one program until they are tuned.
        variants.sort_by_key(|variant| (variant.tile != SMALLEST_TILE, variant.parts > 1));
    }
    if variants.is_empty() {
        let [larger @ .., least] = LAST_RESORTS;
        let tile = [SMALLEST_TILE].into_iter().chain(larger).find(|tile| tile.fits(device)).unwrap_or(least);
        variants.push(GemmVariant { tile, parts: 1 });
    }
    variants
}

impl GemmVariant {
    fn is_worth_splitting(&self, problem: &GemmProblem, device: &DeviceInfo) -> bool {
        /// With more work-groups than this, the device is busy anyway.
        const MAX_GROUPS_PER_UNIT: usize = 8;
        const MIN_STEPS_PER_PART: usize = 2;

        let steps = self.tile.steps_in(problem);
        let device_has_room =
            self.tile.count_in(problem) * self.parts <= MAX_GROUPS_PER_UNIT * device.compute_units;
        let is_deep_enough = steps >= MIN_STEPS_PER_PART * self.parts;
        // Rounding each part's steps up must not leave the last part empty.
        device_has_room && is_deep_enough && steps.div_ceil(steps.div_ceil(self.parts)) == self.parts
    }
}

impl fmt::Display for GemmVariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "implicit GEMM {}x{}", self.tile.rows, self.tile.columns)?;
        if self.parts > 1 { write!(f, ", split-K {}", self.parts) } else { Ok(()) }
    }
}
