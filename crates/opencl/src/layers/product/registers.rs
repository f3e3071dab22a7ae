//! Products for devices whose local memory is only global memory, such as Mali: `gemm_registers.cl`.
//!
//! A larger tile needs fewer loads for each multiplication, and loads are what bounds these devices. But a Mali has
//! 64 registers for each work-item, and runs twice as many work-items if they use at most 32. `cargo xtask mali`
//! checks that every tile here fits.

use std::{fmt, iter};

use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, Result};

use super::ProductChain;
use super::gemm::PackedOperands;
use super::problem::{CHUNK_BYTES, GemmProblem, ProductKind};
use crate::codegen::{BufferRef, Kernel, KernelSequence, files};
use crate::{DeviceInfo, DeviceKind};

/// A work-item's columns are neighbours, of which the epilogue takes this many at once.
const NEIGHBOURING_COLUMNS: usize = 4;
/// The work-items that keep one compute unit busy.
const ITEMS_PER_UNIT: usize = 256;

/// The sums that one work-item holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct RegisterTile {
    rows: usize,
    columns: usize,
}

/// One way of running `gemm_registers.cl`.
#[derive(Clone, Copy, Debug)]
struct RegisterVariant {
    tile: RegisterTile,
    /// How many work-items share the depth of each tile.
    parts: usize,
}

/// How the rows of one product are cut into tiles. A tile does not cross from one line to the next.
struct RowTiles {
    /// The lines of all output images. A product without a window is one line.
    lines: usize,
    /// The sets of pixels in a line that the same taps reach. Only a transposed convolution has several.
    phases: usize,
    per_line: usize,
}

impl ProductChain<'_> {
    pub(super) fn gemm_in_registers(self) -> Result<KernelSequence> {
        let mut packing = KernelSequence::unnamed(self.problem.term_type());
        self.record_chunk_products(&mut packing.record);
        let operands = self.pack_operands(&mut packing)?;
        self.fastest_of(&self.register_variants(), |variant| {
            let mut sequence = packing.clone();
            sequence.record.algorithm = variant.to_string().into();
            let kernel = self.register_kernel(variant, &operands);
            self.append_with_epilogue(sequence, kernel, variant.parts, NEIGHBOURING_COLUMNS, &operands)
        })
    }

    /// The kernel of `gemm_registers.cl`, without an epilogue.
    fn register_kernel(self, variant: RegisterVariant, operands: &PackedOperands) -> Kernel {
        let RegisterVariant { tile, parts } = variant;
        let problem = self.problem;
        let work_items = tile.count_in(problem) * parts;
        let mut kernel =
            Kernel::with_work_items("register_gemm", files::GEMM_REGISTERS, self.chain.device(), work_items);
        self.include_chunk_products(&mut kernel);
        kernel.define_term_type(problem.term_type());
        kernel.define("ITEM_ROWS", tile.rows).define("ITEM_COLUMNS", tile.columns);
        kernel.define_flag("IN_PANELS", self.has_weights_in_panels());

        kernel.pass_input("x", "uint4", operands.input.clone());
        kernel.pass_input("w", "uint4", operands.weights.clone());
        kernel
            .pass_int("rows", problem.rows)
            .pass_int("columns", problem.columns)
            .pass_int("depth", problem.depth());
        let RowTiles { lines, phases, per_line } = tile.rows_of(problem);
        kernel.pass_divisor("row_tiles", per_line);
        if problem.im2col.is_some() {
            kernel.pass_divisor("lines", lines).pass_divisor("phases", phases);
            self.pass_padding(&mut kernel);
        }
        kernel.pass_divisor("column_tiles", problem.columns.div_ceil(tile.columns));
        kernel.define_flag("SPLIT", parts > 1).pass_divisor("parts", parts);
        kernel.pass_int("part_size", self.chain.output().elements());
        kernel.pass_int("steps", problem.depth().div_ceil(parts));
        self.pass_layout(&mut kernel, operands);
        kernel.defer_later_buffers();
        kernel
    }

    /// Gives the kernel chunks to read in place of the pixels outside an image. Its inner loop then has no choice to
    /// make.
    fn pass_padding(self, kernel: &mut Kernel) {
        /// Keeps the table small. Finding the pixels again after so many steps costs little.
        const MAX_RUN: usize = 32;

        let run = self.problem.chunks_per_tap().min(MAX_RUN);
        // Dynamic quantization chooses its zero points when it runs.
        let is_dynamic = self.problem.kind == ProductKind::DynamicallyQuantized;
        let zero = QuantParams::of(self.chain.input().info).map_or(0, |input| input.zero_point as u8);
        let bytes = if is_dynamic { 0..=u8::MAX } else { zero..=zero };
        let table: Vec<_> = bytes.flat_map(|byte| iter::repeat_n([byte; CHUNK_BYTES], run)).collect();
        kernel.define_flag("PADDING_PER_ZERO_POINT", is_dynamic).pass_int("longest_run", run);
        kernel.pass_input("padding", "uint4", BufferRef::table(&table));
    }

    /// The tiles that fit in a Mali's registers, the best for a large product first.
    fn register_tiles(self) -> &'static [RegisterTile] {
        const fn tile(rows: usize, columns: usize) -> RegisterTile {
            RegisterTile { rows, columns }
        }
        const TILES: [RegisterTile; 5] = [tile(4, 4), tile(2, 8), tile(2, 4), tile(1, 8), tile(1, 4)];

        match self.problem.term_type() {
            // Without the instruction, each byte of a row's chunk is unpacked into a register of its own.
            DataType::U8 | DataType::I8 if !self.chain.device().has_fast_byte_products => &TILES[3..],
            DataType::F32 => &TILES,
            DataType::I8 if self.signed_zero_points().iter().all(|&zero_point| zero_point == 0) => &TILES,
            // A row needs more here: eight registers for 16-bit floats, or some for the sum of its bytes.
            _ => &TILES[1..],
        }
    }

    /// The variants, the one expected to be fastest first.
    fn register_variants(self) -> Vec<RegisterVariant> {
        const PART_COUNTS: [usize; 5] = [1, 2, 4, 8, 16];

        let (problem, device) = (self.problem, self.chain.device());
        let tiles = self.register_tiles();
        let mut variants = Vec::new();
        for &tile in tiles {
            let candidates = PART_COUNTS.into_iter().map(|parts| RegisterVariant { tile, parts });
            variants.extend(candidates.filter(|it| it.parts == 1 || it.is_worth_splitting(problem, device)));
        }
        variants.sort_by_key(|variant| variant.estimated_loads(problem, device));
        if device.kind == DeviceKind::Cpu {
            // Compiling takes longer there than most products, so all share one tile until they are tuned.
            variants.sort_by_key(|variant| (variant.tile != tiles[0], variant.parts > 1));
        }
        variants
    }
}

impl RegisterTile {
    fn rows_of(self, problem: &GemmProblem) -> RowTiles {
        let Some(im2col) = &problem.im2col else {
            return RowTiles { lines: 1, phases: 1, per_line: problem.rows.div_ceil(self.rows) };
        };
        let across = &im2col.window.horizontal;
        let spacing = if im2col.crop.is_some() { across.stride } else { 1 };
        let phases = spacing.min(across.output);
        RowTiles {
            lines: problem.rows / across.output.max(1),
            phases,
            per_line: phases * across.output.div_ceil(spacing).div_ceil(self.rows),
        }
    }

    /// How many of these cover a problem's output.
    fn count_in(self, problem: &GemmProblem) -> usize {
        let RowTiles { lines, per_line, .. } = self.rows_of(problem);
        problem.product_count() * lines * per_line * problem.columns.div_ceil(self.columns)
    }
}

impl RegisterVariant {
    fn is_worth_splitting(&self, problem: &GemmProblem, device: &DeviceInfo) -> bool {
        const MIN_STEPS_PER_PART: usize = 8;

        let depth = problem.depth();
        let device_has_room =
            self.tile.count_in(problem) <= 2 * ITEMS_PER_UNIT * device.compute_units / self.parts;
        // Rounding each part's steps up must not leave the last part empty.
        let fills_parts = depth.div_ceil(depth.div_ceil(self.parts)) == self.parts;
        device_has_room && depth >= MIN_STEPS_PER_PART * self.parts && fills_parts
    }

    /// An estimate of the time, as the loads and stores of one compute unit. It is reasoned, and not fitted to
    /// timings.
    fn estimated_loads(&self, problem: &GemmProblem, device: &DeviceInfo) -> u64 {
        /// What starting `combine.cl` counts for: some tens of microseconds.
        const LAUNCH: u64 = 50_000;

        let RegisterTile { rows, columns } = self.tile;
        let steps = problem.depth().div_ceil(self.parts) as u64;
        let per_item = steps * (rows + columns) as u64 + (rows * columns / NEIGHBOURING_COLUMNS) as u64;
        // With fewer work-items than keep it busy, a unit takes as long, since it waits for their loads.
        let items =
            (self.tile.count_in(problem) * self.parts).div_ceil(device.compute_units).max(ITEMS_PER_UNIT);
        items as u64 * per_item + if self.parts > 1 { LAUNCH } else { 0 }
    }
}

impl fmt::Display for RegisterVariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "register GEMM {}x{}", self.tile.rows, self.tile.columns)?;
        if self.parts > 1 { write!(f, ", split-K {}", self.parts) } else { Ok(()) }
    }
}
