//! Matrix products whose weights are quantized in blocks, and stay packed.
//!
//! Each task rounds the rows that it needs itself, if that is permitted. So a product forks only once, and a token's
//! row never passes between cores as bytes.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Context, Record};
use inferrite_core::layer::MatMul;
use inferrite_core::{DataType, Result};
use inferrite_kernels::MatMut;
use inferrite_kernels::product::blocks::{self, BlockProduct};
use inferrite_kernels::product::{OperandType, ProductFormat};

use super::epilogue::Epilogue;
use super::fused::FusedProduct;
use super::geometry::Geometry;
use super::partition::{BlockSize, WorkEstimate};
use super::stage::{OutputIndex, Stage, StageInputs};
use super::weights::{PackableBlocks, PackedBlocks, WeightSums};
use crate::cpu::CpuModel;
use crate::ranges::cut_into;

/// Each strip of rows decodes all the weights again, which this many rows repay.
const MIN_STRIP_ROWS: usize = 48;
const MAX_STRIP_ROWS: usize = 256;

/// The estimated cost of rounding a vector of activations.
const ROUNDING_CYCLES: usize = 8;

pub(super) struct BlockGemm {
    geometry: Geometry,
    weights: Arc<PackedBlocks>,
    /// Whether activations are rounded to 8 bits.
    rounds: bool,
    /// The most rows in a *strip*, which goes through all panels together. It stays in the second-level cache meanwhile.
    strip_rows: usize,
    /// The rows in a tile.
    tile_rows: usize,
    epilogue: Epilogue,
}

impl BlockGemm {
    /// The stage for a product of `f32`, if its weights are in blocks that the kernels take.
    pub fn new(cpu: &CpuModel, product: &FusedProduct<'_>, context: &Context<'_>) -> Result<Option<Self>> {
        let Some((matmul, blocks)) = Self::blocks_of(product) else { return Ok(None) };
        let geometry = product.geometry;
        let rounds = matmul.rounded_group(product.filter.constant, context.precision).is_some();
        let row_bytes = geometry.input_channels * if rounds { 1 } else { size_of::<f32>() };
        let tile_rows = if rounds { blocks::rounded_tile_rows(cpu.isa) } else { 1 };
        let strip_rows = (2 * cpu.l2_block_bytes / row_bytes).clamp(MIN_STRIP_ROWS, MAX_STRIP_ROWS);
        Ok(Some(Self {
            geometry,
            weights: blocks.shared(cpu, context)?,
            rounds,
            strip_rows: strip_rows.next_multiple_of(tile_rows),
            tile_rows,
            epilogue: Epilogue::new(cpu.isa, product, OperandType::F32, &WeightSums::default(), context)?,
        }))
    }

    fn blocks_of<'a>(product: &FusedProduct<'a>) -> Option<(MatMul, PackableBlocks<'a>)> {
        let matmul = product.filter.matmul?;
        Some((matmul, PackableBlocks::new(matmul.weight_blocks(product.filter.constant)?)?))
    }
}

impl Stage for BlockGemm {
    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, mut output: MatMut<'_, u8>, scratch: &mut [u8]) {
        let (rows, row_bytes) = (output.rows(), output.columns());
        // Equal strips, so that the last is not left with a few rows.
        let strip_rows = rows.div_ceil(rows.div_ceil(self.strip_rows)).next_multiple_of(self.tile_rows);
        for strip in cut_into(rows, strip_rows) {
            let at = at.plus_pixels(strip.start);
            let product = BlockProduct {
                rows: cast_slice(inputs.input.starting_at(at.pixel)),
                panels: self.weights.panels().from_column(at.channel),
                bias: &self.epilogue.terms.float_bias[at.channel..],
            };
            let mut results = output.block(strip, 0..row_bytes);
            if self.rounds {
                blocks::multiply_rounded(&product, scratch, results.reborrow().cast());
            } else {
                let scratch = cast_slice_mut(&mut scratch[..self.scratch_bytes()]);
                blocks::multiply_unrounded(&product, scratch, results.reborrow().cast());
            }
            self.epilogue.add_residual_and_clamp(inputs, at, results.reborrow().cast());
            self.epilogue.activate(at.channel, results);
        }
    }

    fn scratch_bytes(&self) -> usize {
        // A stage of many rows also serves any greater number: see `row_wise.rs`.
        let rows = self.geometry.output_pixels();
        let rows = if rows < MIN_STRIP_ROWS { rows } else { self.strip_rows };
        let bytes = if self.rounds { blocks::rounded_scratch_bytes } else { blocks::unrounded_scratch_bytes };
        bytes(&self.weights.layout, rows)
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let Geometry { input_channels: depth, output_channels: columns, .. } = self.geometry;
        let rows = self.geometry.output_pixels();
        let format = if self.rounds { ProductFormat::int8(cpu.isa) } else { ProductFormat::f32(cpu.isa) };
        let rounding_cycles = if self.rounds { ROUNDING_CYCLES * rows * depth / cpu.isa.lanes() } else { 0 };
        WorkEstimate {
            granule: BlockSize { pixels: self.tile_rows, channels: self.weights.layout.panel_width() },
            cycles: rows.saturating_mul(depth * columns) / format.rate(),
            // Such weights are those of a model that is far larger than the caches.
            weight_cycles: self.weights.stored_bytes() / cpu.memory_bytes_per_cycle,
            input_cycles: rounding_cycles + rows * depth * size_of::<f32>() / cpu.peer_bytes_per_cycle,
            recopy_cycles: rounding_cycles,
        }
    }

    fn record(&self) -> Record {
        let layout = &self.weights.layout;
        let algorithm = format!("gemm, {}-bit weights in groups of {}", layout.bits, layout.group_size);
        let (instruction_set, arithmetic) = if self.rounds {
            (blocks::rounded_instruction_name(layout.isa), DataType::I8)
        } else {
            (ProductFormat::f32(layout.isa).instruction_name(), DataType::F32)
        };
        Record { algorithm: algorithm.into(), instruction_set: instruction_set.into(), arithmetic }
    }
}
