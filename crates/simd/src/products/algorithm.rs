//! Choosing the algorithm and the operand type for a product with constant weights.

use inferrite_core::Result;
use inferrite_core::backend::{Context, Precision};
use inferrite_kernels::Isa;
use inferrite_kernels::product::ProductFormat;
use inferrite_kernels::product::winograd::Variant;

use super::arithmetic::Arithmetic;
use super::blocks::BlockGemm;
use super::depthwise::{self, Depthwise};
use super::dots::DotProducts;
use super::fused::FusedProduct;
use super::gemm::ImplicitGemm;
use super::geometry::Geometry;
use super::patches::Patches;
use super::stage::Stage;
use super::{trimmed, winograd};
use crate::cpu::CpuModel;

/// Shorter sums spend their time outside the multiplying loop, where `bf16` would only add a conversion.
const MIN_SUM_LEN_FOR_BF16: usize = 32;

/// Makes the stage for a product, with the first algorithm that suits it. The implicit GEMM suits them all.
pub(super) fn create_stage(
    cpu: &CpuModel,
    product: &FusedProduct<'_>,
    context: &Context<'_>,
) -> Result<Box<dyn Stage>> {
    if Depthwise::applies(product) {
        return depthwise::create_stage(cpu.isa, product, context);
    }
    if let Some(stage) = BlockGemm::new(cpu, product, context)? {
        return Ok(Box::new(stage));
    }
    let format = gemm_format(cpu.isa, product, context.precision);
    if !DotProducts::is_faster(cpu.isa, product)
        && let Some(variant) = choose_winograd(cpu, format, product, context)
    {
        return winograd::create_stage(cpu, variant, product, context);
    }
    match trimmed::create_stage(cpu, product, context)? {
        Some(stage) => Ok(stage),
        None => create_direct_stage(cpu, product, context),
    }
}

/// A stage that multiplies a product's patches as they are. It can start and end a block at any pixel.
pub(super) fn create_direct_stage(
    cpu: &CpuModel,
    product: &FusedProduct<'_>,
    context: &Context<'_>,
) -> Result<Box<dyn Stage>> {
    if DotProducts::is_faster(cpu.isa, product) {
        return Ok(Box::new(DotProducts::new(cpu.isa, product, context)?));
    }
    let format = gemm_format(cpu.isa, product, context.precision);
    Ok(Box::new(ImplicitGemm::new(cpu, format, product, context)?))
}

/// Takes the memory for Winograd's weights from the plan's budget, if the product will use them. Workloads are
/// made in no fixed order, so the budget is shared out here, and [`create_stage`] later gets the same answer.
pub(super) fn reserve_memory(cpu: &CpuModel, product: &FusedProduct<'_>, context: &Context<'_>) {
    choose_winograd(cpu, gemm_format(cpu.isa, product, context.precision), product, context);
}

/// The variant of Winograd's algorithm that beats the implicit GEMM in this format, if there is one.
fn choose_winograd(
    cpu: &CpuModel,
    format: ProductFormat,
    product: &FusedProduct<'_>,
    context: &Context<'_>,
) -> Option<Variant> {
    winograd::choose_variant(cpu, fastest_gemm(&product.geometry, format), product, context)
}

/// The format with the loops that the implicit GEMM would use.
fn fastest_gemm(geometry: &Geometry, format: ProductFormat) -> ProductFormat {
    Patches::weight_layout(geometry, format).specialised_format()
}

/// Whether a product of `f16` tensors has kernels on this tier that are faster than the best ones for `f32`.
pub(super) fn is_faster_in_half(cpu: &CpuModel, product: &FusedProduct<'_>) -> bool {
    let Some(format) = ProductFormat::f16(cpu.isa) else { return false };
    if product.filter.constant.is_block_quantized() {
        return false;
    }
    let geometry = &product.geometry;
    // The kernels move `f16` results in words of two.
    if Depthwise::applies(product) {
        let has_short_sums = geometry.taps() <= ProductFormat::F16_BLOCK_STEPS;
        let keeps_channels = geometry.output_channels == geometry.input_channels;
        return has_short_sums && keeps_channels && geometry.output_channels.is_multiple_of(2);
    }
    let group_channels = geometry.output_channels / geometry.groups;
    // With fewer channels than that, a vector of `f32` holds them all too.
    group_channels.is_multiple_of(2)
        && group_channels > cpu.isa.lanes()
        && !winograd::beats(cpu, format, product)
}

/// The format in which the implicit GEMM would multiply. On AVX2, the weights' values may still allow a faster
/// one: see [`ProductFormat::saturating_int8`].
fn gemm_format(isa: Isa, product: &FusedProduct<'_>, precision: Precision) -> ProductFormat {
    let geometry = &product.geometry;
    let narrower = match product.arithmetic {
        Arithmetic::Half => ProductFormat::f16(isa),
        Arithmetic::Float if precision == Precision::BF16 && geometry.sum_len() >= MIN_SUM_LEN_FOR_BF16 => {
            let is_faster = |format| fastest_gemm(geometry, format).rate() > ProductFormat::f32(isa).rate();
            ProductFormat::bf16(isa)
                .filter(|&format| Patches::can_isolate_nans(geometry, format) && is_faster(format))
        }
        // Under `Precision::F16`, the runtime has narrowed the tensors of every product that `f16` suits.
        Arithmetic::Float => None,
        _ => return ProductFormat::int8(isa),
    };
    narrower.unwrap_or(ProductFormat::f32(isa))
}
