//! Attention, as one kernel with a running softmax, so that its scores never reach memory.
//!
//! `attention.cl` has the terms, and what all kernels share. The first of these that applies is taken:
//!
//! | Kernel | When |
//! |---|---|
//! | `attention_tensor.cl` | Many queries of 16-bit floats, on NVIDIA's tensor cores |
//! | `attention_tile.cl` | Many queries, if local memory holds a tile of them |
//! | `attention_row.cl` | Always. It is the one for decoding, and splits a long cache over several work-groups |

mod operands;

use inferrite_core::backend::Operation;
use inferrite_core::layer::{Attention, AttentionDims};
use inferrite_core::{DataType, Result};
pub(super) use operands::can_read_through;

use self::operands::AttentionOperands;
use super::ClaimedChain;
use crate::codegen::{Epilogue, Kernel, KernelSequence, files};
use crate::driver::WorkSize;

/// With fewer queries than this, most of a tile would be empty.
const MIN_TILED_QUERIES: usize = 8;

/// A chain whose head is an attention.
#[derive(Clone, Copy)]
struct AttentionChain<'a> {
    chain: ClaimedChain<'a>,
    operands: &'a AttentionOperands<'a>,
    dims: AttentionDims,
}

/// Whether an attention has so few queries that reading its keys and values is all its cost.
pub(super) fn is_decoding(operation: &Operation<'_>) -> bool {
    operation.input(0).info.shape()[1] < MIN_TILED_QUERIES
}

impl ClaimedChain<'_> {
    pub(super) fn attention(self, attention: &Attention) -> Result<KernelSequence> {
        let operands = AttentionOperands::new(attention, self.head, self.producers)?;
        let attention = AttentionChain { chain: self, operands: &operands, dims: operands.dims };
        if !is_decoding(self.head) {
            if let Some(sequence) = attention.on_tensor_cores()? {
                return Ok(sequence);
            }
            if let Some(sequence) = attention.in_tiles()? {
                return Ok(sequence);
            }
        }
        attention.row_by_row()
    }
}

impl AttentionChain<'_> {
    fn on_tensor_cores(self) -> Result<Option<KernelSequence>> {
        const GROUP_SIZE: usize = 128;
        const TILE_ROWS: usize = 64;
        const CHUNK_FEATURES: usize = 8;
        /// A work-item's registers hold the queries and the sums for so many features.
        const MAX_FEATURES: usize = 256;
        /// The chunks of one block of keys and values. Two blocks fit in 48 KiB.
        const BLOCK_CHUNKS: usize = 1024;

        let AttentionDims { depth, width, .. } = self.dims;
        let (device, dtype) = (self.chain.device(), self.chain.output().dtype());
        let has_hardware = device.has_tensor_cores() && device.max_work_group_size >= GROUP_SIZE;
        let is_in_chunks = dtype.size() == 2 && self.operands.are_vectors_of(CHUNK_FEATURES);
        if !(has_hardware && is_in_chunks && depth > 0 && depth.max(width) <= MAX_FEATURES) {
            return Ok(None);
        }
        let [depth_chunks, width_chunks] =
            [depth, width].map(|len| (len / CHUNK_FEATURES).next_multiple_of(2));
        let keys = (BLOCK_CHUNKS / (depth_chunks + width_chunks).next_power_of_two()).min(64);

        let mut kernel = self.tiled_kernel(files::ATTENTION_TENSOR, TILE_ROWS, GROUP_SIZE);
        kernel.include(files::ASYNC_COPY).include(files::MMA).define_term_type(dtype);
        kernel.define("KEYS", keys).define("DEPTH_CHUNKS", depth_chunks).define("WIDTH_CHUNKS", width_chunks);
        self.operands.pass_to(&mut kernel, 1);
        self.add_epilogue(&mut kernel, 2)?;
        let mut sequence = KernelSequence::new(format!("fused attention {TILE_ROWS}x{keys}"), dtype);
        sequence.record.instruction_set = "mma.sync".into();
        Ok(Some(sequence.then(kernel)))
    }

    fn in_tiles(self) -> Result<Option<KernelSequence>> {
        // These four are fixed in the kernel.
        const ACROSS: usize = 8;
        const KEYS: usize = 4 * ACROSS;
        const LANES: usize = 4;
        const VECTOR_BYTES: usize = 16;
        /// The most vectors of sums that a work-item holds.
        const MAX_SUMS: usize = 16;

        let device = self.chain.device();
        let vectors = |len: usize| (len / LANES).next_multiple_of(ACROSS).max(ACROSS);
        let (depth_vectors, width_vectors) = (vectors(self.dims.depth), vectors(self.dims.width));
        let item_vectors = width_vectors / ACROSS;
        if !self.operands.are_vectors_of(LANES) || 2 * item_vectors > MAX_SUMS {
            return Ok(None);
        }
        // Smaller tiles read more for each output, but are better than idle compute units.
        let tile_count = |rows: usize| self.sequences() * self.rows().div_ceil(rows);
        let is_plenty = |rows: usize| tile_count(rows) >= 2 * device.compute_units;
        let has_registers = 4 * item_vectors <= MAX_SUMS && !device.is_like_mali();
        let item_rows = if has_registers && is_plenty(32) { 4 } else { 2 };
        let tile_rows = |group_size: usize| group_size / ACROSS * item_rows;
        let fits = |&group_size: &usize| {
            let row_vectors = (depth_vectors + 1) + (ACROSS + 1) + ACROSS / LANES;
            let vectors = tile_rows(group_size) * row_vectors + KEYS * (depth_vectors.max(width_vectors) + 1);
            group_size <= device.max_work_group_size && vectors * VECTOR_BYTES <= device.local_memory
        };
        let preferred = if is_plenty(tile_rows(128)) { 128 } else { 64 };
        let Some(group_size) = [preferred, 64, 32].into_iter().find(fits) else { return Ok(None) };

        let mut kernel = self.tiled_kernel(files::ATTENTION_TILE, tile_rows(group_size), group_size);
        kernel.define("ITEM_ROWS", item_rows).define("ITEM_VECTORS", item_vectors);
        kernel.define("DEPTH_VECTORS", depth_vectors);
        self.operands.pass_to(&mut kernel, LANES);
        self.add_epilogue(&mut kernel, LANES)?;
        let algorithm = format!("fused attention {}x{KEYS}", tile_rows(group_size));
        Ok(Some(KernelSequence::new(algorithm, DataType::F32).then(kernel)))
    }

    /// A kernel with a work-group for each tile of each sequence's rows.
    fn tiled_kernel(self, file: &'static str, tile_rows: usize, group_size: usize) -> Kernel {
        let row_tiles = self.rows().div_ceil(tile_rows);
        let mut kernel =
            Kernel::new("attention", file, WorkSize { groups: self.sequences() * row_tiles, group_size });
        kernel.pass_divisor("row_tiles", row_tiles);
        kernel
    }

    fn row_by_row(self) -> Result<KernelSequence> {
        /// The most rows whose sums a work-item holds.
        const MAX_ROWS: usize = 4;

        let device = self.chain.device();
        let group_size = device.default_group_size();
        let widest = 16 / self.chain.output().dtype().size();
        let lanes = [widest, 4].into_iter().find(|&lanes| self.operands.are_vectors_of(lanes)).unwrap_or(1);
        let vectors = self.dims.width / lanes;
        let block_vectors = vectors.next_power_of_two().min(group_size);
        let feature_blocks = vectors.div_ceil(block_vectors);
        // Rows that share a work-group read the cache once for all, which pays if the device stays busy.
        let groups_for = |rows: usize| self.sequences() * self.rows().div_ceil(rows) * feature_blocks;
        let mut rows = self.rows().div_ceil(self.rows().div_ceil(MAX_ROWS));
        if groups_for(rows) * self.parts(groups_for(rows)) < device.compute_units {
            rows = 1;
        }
        let parts = self.parts(groups_for(rows));

        let work = WorkSize { groups: groups_for(rows) * parts, group_size };
        let mut kernel = Kernel::new("attention", files::ATTENTION_ROW, work);
        kernel.define("ROWS", rows).define_flag("SPLIT", parts > 1);
        kernel.pass_int("vector_bits", block_vectors.ilog2() as usize);
        kernel.pass_divisor("row_tiles", self.rows().div_ceil(rows));
        kernel.pass_divisor("feature_blocks", feature_blocks).pass_divisor("parts", parts);
        self.operands.pass_to(&mut kernel, lanes);
        if parts == 1 {
            self.add_epilogue(&mut kernel, lanes)?;
            return Ok(KernelSequence::new("fused attention by row", DataType::F32).then(kernel));
        }

        let mut sequence =
            KernelSequence::new(format!("fused attention by row, {parts} parts"), DataType::F32);
        let outputs = self.chain.output().elements();
        let sums = sequence.allocate_scratch(parts * outputs * size_of::<f32>());
        let totals =
            sequence.allocate_scratch(parts * self.sequences() * self.rows() * size_of::<[f32; 2]>());
        kernel.define("WIDTH", lanes).pass_int("output_count", outputs);
        kernel.pass_output("partial_sums", "float", sums.clone());
        kernel.pass_output("partial_totals", "float2", totals.clone());

        let mut merge = self.chain.kernel_over_output("merge", files::ATTENTION_MERGE, lanes);
        merge.pass_input("partial_sums", "float", sums).pass_input("partial_totals", "float2", totals);
        merge.pass_int("output_count", outputs).pass_int("parts", parts);
        merge.pass_divisor("row_count", self.rows()).pass_divisor("vectors", vectors);
        self.operands.pass_to(&mut merge, lanes);
        self.add_epilogue(&mut merge, lanes)?;
        Ok(sequence.then(kernel).then(merge))
    }

    /// How many work-groups share the keys of a row, where there would be so many `groups` otherwise.
    fn parts(self, groups: usize) -> usize {
        /// A second kernel costs more than going through this many keys.
        const MAX_UNSPLIT_KEYS: usize = 1024;
        const MIN_KEYS_PER_PART: usize = 256;
        /// The work-groups that keep one compute unit busy.
        const GROUPS_PER_UNIT: usize = 4;

        let keys = self.dims.max_length;
        match self.chain.forced_variant {
            Some(variant) => variant + 1,
            None if keys <= MAX_UNSPLIT_KEYS => 1,
            None => (GROUPS_PER_UNIT * self.chain.device().compute_units / groups)
                .clamp(1, keys / MIN_KEYS_PER_PART),
        }
    }

    fn add_epilogue(self, kernel: &mut Kernel, width: usize) -> Result<()> {
        self.chain.finish_with_number(Epilogue::new(kernel, width, "float"), "result")
    }

    fn sequences(self) -> usize {
        self.dims.batch * self.dims.key_heads
    }

    /// The rows of each sequence.
    fn rows(self) -> usize {
        self.dims.queries * self.dims.group()
    }
}
