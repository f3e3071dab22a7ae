//! Float products with fewer output channels than a vector has lanes, such as the last layer of a segmentation
//! network. They read the same patches as the implicit GEMM, but the vectors run along each sum.

use std::sync::Arc;

use inferrite_core::backend::{Context, Record};
use inferrite_core::{AlignedBytes, Result};
use inferrite_kernels::product::{OperandType, ProductFormat, dot_products};
use inferrite_kernels::{Isa, MatMut};

use super::arithmetic::Arithmetic;
use super::epilogue::Epilogue;
use super::fused::FusedProduct;
use super::geometry::Geometry;
use super::partition::{BlockSize, WorkEstimate};
use super::patches::Patches;
use super::stage::{self, OutputIndex, Stage, StageInputs};
use super::weights::WeightSums;
use crate::cpu::CpuModel;

/// The estimated cost of starting a span.
const SPAN_CYCLES: usize = 2;

/// The estimated cost of adding up the lanes at the end of a sum.
const REDUCTION_CYCLES: usize = 8;

/// A copy of the filter as it is stored. Its type tells it apart from other packings in the weight cache.
struct UnpackedWeights(AlignedBytes);

pub(super) struct DotProducts {
    geometry: Geometry,
    patches: Patches,
    weights: Arc<UnpackedWeights>,
    epilogue: Epilogue,
}

fn cycles_per_pixel(isa: Isa, geometry: &Geometry) -> usize {
    let layout = Patches::weight_layout(geometry, ProductFormat::f32(isa));
    let span_cycles = layout.span_len.div_ceil(isa.lanes()) + SPAN_CYCLES;
    geometry.output_channels * (layout.spans * span_cycles + REDUCTION_CYCLES)
}

impl DotProducts {
    /// Whether this algorithm applies, and beats the implicit GEMM.
    pub fn is_faster(isa: Isa, product: &FusedProduct<'_>) -> bool {
        let FusedProduct { geometry, filter, arithmetic, .. } = product;
        let has_plain_columns =
            geometry.groups == 1 && !filter.is_row_major && filter.columns_per_channel == 1;
        // A filter over one channel is signal processing, whose quiet results are often put through a logarithm.
        // That magnifies rounding, so these keep the order of summation that other engines have.
        let may_reorder_sums = geometry.input_channels > 1;
        // A GEMM tile that is one vector wide does two steps in a cycle, however few of its lanes are used.
        let gemm_cycles_per_pixel = geometry.sum_len() / 2;
        *arithmetic == Arithmetic::Float
            && has_plain_columns
            && may_reorder_sums
            && geometry.output_channels < isa.lanes()
            && cycles_per_pixel(isa, geometry) < gemm_cycles_per_pixel
    }

    pub fn new(isa: Isa, product: &FusedProduct<'_>, context: &Context<'_>) -> Result<Self> {
        let geometry = product.geometry;
        let filter = product.filter.constant;
        let weights = context.weights.get_or_pack([filter.id()], &[], || {
            Ok((UnpackedWeights(AlignedBytes::copy_of(filter.read()?.bytes())), filter.info().byte_len()))
        })?;
        let layout = Patches::weight_layout(&geometry, ProductFormat::f32(isa));
        Ok(Self {
            geometry,
            patches: Patches::new(geometry, &layout, &product.arithmetic),
            weights,
            epilogue: Epilogue::new(isa, product, OperandType::F32, &WeightSums::default(), context)?,
        })
    }
}

impl Stage for DotProducts {
    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, mut output: MatMut<'_, u8>, scratch: &mut [u8]) {
        let epilogue = &self.epilogue;
        let weights = bytemuck::cast_slice(&self.weights.0);
        let mut done = 0;
        while done < output.rows() {
            let block = self.patches.block_at(inputs, at.pixel + done, output.rows() - done, scratch);
            let mut target = output.block(done..done + block.pixels, 0..output.columns());
            dot_products(
                epilogue.isa,
                &block.lhs,
                weights,
                &epilogue.terms.float_bias,
                target.reborrow().cast(),
            );
            epilogue.add_residual_and_clamp(inputs, at.plus_pixels(done), target.reborrow().cast());
            epilogue.activate(target);
            done += block.pixels;
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.patches.scratch_bytes()
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let granule =
            BlockSize { pixels: self.patches.granule_pixels(), channels: self.geometry.output_channels };
        WorkEstimate::by_pixels_only(
            granule,
            self.geometry.output_pixels().saturating_mul(cycles_per_pixel(cpu.isa, &self.geometry)),
        )
    }

    fn record(&self) -> Record {
        stage::record("dot products".into(), ProductFormat::f32(self.epilogue.isa))
    }
}
