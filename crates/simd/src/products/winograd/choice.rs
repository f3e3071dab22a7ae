//! Where Winograd's algorithm applies, and which variant is the fastest.

use inferrite_core::backend::Context;
use inferrite_core::layer::WindowAxis;
use inferrite_kernels::Isa;
use inferrite_kernels::product::ProductFormat;
use inferrite_kernels::product::winograd::{Variant, integers};

use super::budget::Budget;
use crate::cpu::CpuModel;
use crate::products::arithmetic::Arithmetic;
use crate::products::fused::FusedProduct;
use crate::products::geometry::Geometry;

/// The estimated cost of transforming one position of a tile, for a vector of channels.
const TRANSFORM_CYCLES: usize = 4;

/// Whether the algorithm can compute a product at all.
pub(in crate::products) fn applies(isa: Isa, product: &FusedProduct<'_>) -> bool {
    suits(isa, &product.geometry, &product.arithmetic)
}

pub(super) fn suits(isa: Isa, geometry: &Geometry, arithmetic: &Arithmetic) -> bool {
    let Geometry { y, x, .. } = *geometry;
    let is_plain_3x3 = |axis: &WindowAxis| axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
    let suits_arithmetic = match arithmetic {
        // A window over nothing but padding must sum to exactly zero, but would get its tile's rounding error.
        // The screen cannot find those, since it measures only the input's own pixels.
        Arithmetic::Float => [y, x].iter().all(|axis| axis.pad_before.max(axis.pad_after) < axis.kernel),
        // Transformed bytes take 16 bits, which a dot product of bytes outruns by more than the algorithm saves.
        Arithmetic::Requantize { .. } => !ProductFormat::int8(isa).has_byte_dot_product(),
        Arithmetic::Half
        | Arithmetic::IntegerSums { .. }
        | Arithmetic::Dynamic { .. }
        | Arithmetic::Int16 => false,
    };
    is_plain_3x3(&y) && is_plain_3x3(&x) && geometry.is_planar() && geometry.groups == 1 && suits_arithmetic
}

/// The faster variant that clearly beats the implicit GEMM in `gemm_format`, is exact if it is for bytes, and is
/// granted its memory by the plan's [`Budget`].
pub(in crate::products) fn choose_variant(
    cpu: &CpuModel,
    gemm_format: ProductFormat,
    product: &FusedProduct<'_>,
    context: &Context<'_>,
) -> Option<Variant> {
    if !applies(cpu.isa, product) {
        return None;
    }
    let FusedProduct { geometry, filter, .. } = product;
    let format = transformed_format(cpu.isa, product);
    let is_integer = format.operand().is_integer();
    let fastest_gemm = match ProductFormat::saturating_int8(cpu.isa) {
        Some(saturating) if is_integer => saturating,
        _ => gemm_format,
    };
    let cycles_to_beat = cycles_to_beat(geometry, fastest_gemm);

    let cycles = |variant| cycles_per_image(cpu, geometry, format, variant);
    let is_exact = |variant| {
        !is_integer
            || geometry.input_channels <= integers::max_exact_channels(variant, filter.max_magnitude())
    };
    let budget = context.plan_state::<Budget>();
    let is_granted = |variant| {
        let bytes = transformed_weights(geometry, variant) * format.operand().size();
        budget.grant(filter.constant.id(), bytes - filter.constant.info().byte_len())
    };
    let mut variants = [Variant::F4, Variant::F2];
    variants.sort_by_key(|&variant| cycles(variant));
    variants
        .into_iter()
        .find(|&variant| is_exact(variant) && cycles(variant) < cycles_to_beat && is_granted(variant))
}

/// Whether a variant in `f32` would clearly beat the implicit GEMM in `gemm_format`, given its memory.
pub(in crate::products) fn beats(
    cpu: &CpuModel,
    gemm_format: ProductFormat,
    product: &FusedProduct<'_>,
) -> bool {
    let in_f32 = FusedProduct { arithmetic: Arithmetic::Float, ..product.clone() };
    let geometry = &product.geometry;
    let is_faster = |variant| {
        cycles_per_image(cpu, geometry, ProductFormat::f32(cpu.isa), variant)
            < cycles_to_beat(geometry, gemm_format)
    };
    applies(cpu.isa, &in_f32) && [Variant::F4, Variant::F2].into_iter().any(is_faster)
}

/// The estimates are rough and the weights are larger, so a variant must save an eighth of the GEMM's cost.
pub(super) fn cycles_to_beat(geometry: &Geometry, gemm_format: ProductFormat) -> usize {
    geometry.multiply_adds() / geometry.batch / gemm_format.rate() / 8 * 7
}

/// The format in which transformed inputs and weights are multiplied.
pub(super) fn transformed_format(isa: Isa, product: &FusedProduct<'_>) -> ProductFormat {
    if product.arithmetic == Arithmetic::Float { ProductFormat::f32(isa) } else { ProductFormat::int16(isa) }
}

pub(super) fn transformed_weights(geometry: &Geometry, variant: Variant) -> usize {
    variant.positions() * geometry.input_channels * geometry.output_channels
}

fn tiles_per_image(geometry: &Geometry, variant: Variant) -> usize {
    geometry.y.output.div_ceil(variant.tile_side()) * geometry.x.output.div_ceil(variant.tile_side())
}

/// The cost of transforming this many channels of an image, in either direction.
pub(super) fn transform_cycles(isa: Isa, geometry: &Geometry, variant: Variant, channels: usize) -> usize {
    tiles_per_image(geometry, variant)
        * channels.div_ceil(isa.lanes())
        * variant.positions()
        * TRANSFORM_CYCLES
}

/// The estimated cost of one image: its transforms, its products, and fetching the weights from memory.
pub(super) fn cycles_per_image(
    cpu: &CpuModel,
    geometry: &Geometry,
    format: ProductFormat,
    variant: Variant,
) -> usize {
    let weights = transformed_weights(geometry, variant);
    let multiplying = tiles_per_image(geometry, variant).saturating_mul(weights) / format.rate();
    let fetching = weights * format.operand().size() / cpu.memory_bytes_per_cycle;
    // The two overlap, but not wholly.
    let products = multiplying.max(fetching) + multiplying.min(fetching) / 4;
    let channels = geometry.input_channels + geometry.output_channels;
    products.saturating_add(transform_cycles(cpu.isa, geometry, variant, channels))
}
