//! Float products with fewer output channels than a vector has lanes, such as the last layer of a segmentation
//! network. They read the same patches as the implicit GEMM, but the vectors run along each sum, or for a filter
//! over one channel, along the line.

use std::sync::Arc;

use bytemuck::cast_slice;
use inferrite_core::backend::{Context, Record};
use inferrite_core::{AlignedBytes, Result};
use inferrite_kernels::product::{OperandType, ProductFormat, dot_products, sliding_products};
use inferrite_kernels::{Isa, MatMut};

use super::arithmetic::Arithmetic;
use super::epilogue::Epilogue;
use super::fused::FusedProduct;
use super::gemm::is_signal_filter;
use super::geometry::Geometry;
use super::partition::{BlockSize, WorkEstimate};
use super::patches::Patches;
use super::product::Product;
use super::stage::{self, OutputIndex, Stage, StageInputs};
use super::weights::WeightSums;
use crate::cpu::CpuModel;

/// The estimated cost of starting a span.
const SPAN_CYCLES: usize = 2;

/// The estimated cost of adding up the lanes at the end of a sum.
const REDUCTION_CYCLES: usize = 8;

/// A zero for each lane of the widest vector.
const NO_BIAS: [f32; 16] = [0.0; 16];

/// A copy of the filter as it is stored. Its type tells it apart from other packings in the weight cache.
struct UnpackedWeights(AlignedBytes);

pub(super) struct DotProducts {
    isa: Isa,
    geometry: Geometry,
    patches: Patches,
    /// `None` if a run gives the weights and the bias.
    constants: Option<(Arc<UnpackedWeights>, Epilogue)>,
}

/// Whether the patches of neighbouring outputs start one element apart, and there are enough to fill vectors with them.
fn slides(isa: Isa, geometry: &Geometry) -> bool {
    let Geometry { x, input_channels, output_channels, .. } = *geometry;
    input_channels == 1 && x.stride == 1 && x.output >= isa.lanes() && output_channels <= isa.lanes() / 4
}

fn cycles_per_pixel(isa: Isa, geometry: &Geometry) -> usize {
    if slides(isa, geometry) {
        return geometry.output_channels * geometry.taps().div_ceil(isa.lanes());
    }
    let layout = Patches::weight_layout(geometry, ProductFormat::f32(isa));
    let span_cycles = layout.span_len.div_ceil(isa.lanes()) + SPAN_CYCLES;
    geometry.output_channels * (layout.spans * span_cycles + REDUCTION_CYCLES)
}

/// Whether the algorithm beats the implicit GEMM, for floats whose filter has each output channel in one piece.
fn beats_gemm(isa: Isa, geometry: &Geometry) -> bool {
    let may_reorder_sums = !is_signal_filter(geometry, ProductFormat::f32(isa));
    // A GEMM tile that is one vector wide does two steps in a cycle, however few of its lanes are used.
    let gemm_cycles_per_pixel = geometry.sum_len() / 2;
    geometry.groups == 1
        && geometry.output_channels < isa.lanes()
        && (may_reorder_sums || slides(isa, geometry))
        && cycles_per_pixel(isa, geometry) < gemm_cycles_per_pixel
}

impl DotProducts {
    /// Whether this algorithm applies, and beats the implicit GEMM.
    pub fn is_faster(isa: Isa, product: &FusedProduct<'_>) -> bool {
        let FusedProduct { geometry, filter, arithmetic, .. } = product;
        let has_plain_columns = !filter.is_row_major && filter.columns_per_channel == 1;
        *arithmetic == Arithmetic::Float && has_plain_columns && beats_gemm(isa, geometry)
    }

    pub fn new(isa: Isa, product: &FusedProduct<'_>, context: &Context<'_>) -> Result<Self> {
        let filter = product.filter.constant;
        let weights = context.weights.get_or_pack([filter.id()], &[], || {
            Ok((UnpackedWeights(AlignedBytes::copy_of(filter.read()?.bytes())), filter.info().byte_len()))
        })?;
        let epilogue = Epilogue::new(isa, product, OperandType::F32, &WeightSums::default(), context)?;
        Ok(Self { constants: Some((weights, epilogue)), ..Self::without_constants(isa, product.geometry) })
    }

    /// The stage for weights that a run gives, if it applies and beats the implicit GEMM.
    pub fn of_computed_weights(isa: Isa, product: &Product<'_>) -> Option<Self> {
        let has_plain_columns = !product.is_row_major() && product.columns_per_channel == 1;
        let is_faster = product.arithmetic == Arithmetic::Float
            && has_plain_columns
            && beats_gemm(isa, &product.geometry);
        is_faster.then(|| Self::without_constants(isa, product.geometry))
    }

    fn without_constants(isa: Isa, geometry: Geometry) -> Self {
        let layout = Patches::weight_layout(&geometry, ProductFormat::f32(isa));
        Self { isa, geometry, patches: Patches::new(geometry, &layout, &Arithmetic::Float), constants: None }
    }
}

impl Stage for DotProducts {
    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, mut output: MatMut<'_, u8>, scratch: &mut [u8]) {
        let (weights, biases) = match &self.constants {
            Some((weights, epilogue)) => (&weights.0[..], &epilogue.terms.float_bias[..]),
            None => (inputs.computed.weights, inputs.computed.bias.map_or(&NO_BIAS[..], cast_slice)),
        };
        let multiply = if slides(self.isa, &self.geometry) { sliding_products } else { dot_products };
        let mut done = 0;
        while done < output.rows() {
            let block = self.patches.block_at(inputs, at.pixel + done, output.rows() - done, scratch);
            let mut target = output.block(done..done + block.pixels, 0..output.columns());
            multiply(self.isa, &block.lhs, cast_slice(weights), biases, target.reborrow().cast());
            if let Some((_, epilogue)) = &self.constants {
                epilogue.add_residual_and_clamp(inputs, at.plus_pixels(done), target.reborrow().cast());
                epilogue.activate(at.channel, target);
            }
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
        stage::record("dot products".into(), ProductFormat::f32(self.isa))
    }
}
