//! Where Winograd's algorithm applies, and which variant is the fastest.

use inferrite_core::backend::Context;
use inferrite_kernels::Isa;
use inferrite_kernels::product::Format;
use inferrite_kernels::product::winograd::{Variant, integers};

use super::Winograd;
use super::budget::Budget;
use crate::cpu::CpuModel;
use crate::products::geometry::Geometry;
use crate::products::unit::{Arithmetic, Unit};

impl Winograd {
    /// Bytes gain only on tiers that would widen them anyway.
    pub fn fits(isa: Isa, unit: &Unit<'_>) -> bool {
        let geometry @ Geometry { y, x, .. } = unit.geometry;
        let plain = [y, x].iter().all(|sweep| (sweep.kernel, sweep.stride, sweep.dilation) == (3, 1, 1));
        let operands = match unit.arithmetic {
            // The screen sees only pixels, and so not that a window over nothing but padding must sum to zero.
            Arithmetic::Float => [y, x].iter().all(|sweep| sweep.pad_before.max(sweep.pad_after) < 3),
            Arithmetic::Requantize(..) => Format::int8(isa) == Format::int16(isa),
            _ => false,
        };
        plain && operands && geometry.is_planar() && geometry.groups == 1
    }

    /// The faster variant that clearly beats a direct product in `direct`'s format and is granted its memory.
    pub fn variant(
        cpu: &CpuModel,
        direct: Format,
        unit: &Unit<'_>,
        context: &Context<'_>,
    ) -> Option<Variant> {
        let geometry = Some(unit.geometry).filter(|_| Self::fits(direct.isa(), unit))?;
        let (format, stored) = (format(direct.isa(), unit), unit.filter.constant.info().byte_len());
        let saturating = Format::saturating(direct.isa()).filter(|_| format.operand().is_integer());
        let to_beat = geometry.multiply_adds() / geometry.batch / saturating.unwrap_or(direct).rate() / 8 * 7;
        let cycles = |variant| cycles_per_image(cpu, &geometry, format, variant);
        let extra = |variant| weights(&geometry, variant) * format.operand().size() - stored;
        let budget = context.plan_state::<Budget>();
        let mut variants = [Variant::F4, Variant::F2];
        variants.sort_by_key(|&variant| cycles(variant));
        let exact = |&variant: &Variant| {
            !format.operand().is_integer()
                || geometry.channels <= integers::most_channels(variant, unit.filter.bound())
        };
        variants.into_iter().filter(exact).find(|&variant| {
            cycles(variant) < to_beat && budget.grant(unit.filter.constant.id(), extra(variant))
        })
    }
}

pub(super) fn format(isa: Isa, unit: &Unit<'_>) -> Format {
    if unit.arithmetic == Arithmetic::Float { Format::f32(isa) } else { Format::int16(isa) }
}

fn weights(geometry: &Geometry, variant: Variant) -> usize {
    variant.positions() * geometry.channels * geometry.outputs
}

fn tiles(geometry: &Geometry, variant: Variant) -> usize {
    geometry.y.output.div_ceil(variant.tile()) * geometry.x.output.div_ceil(variant.tile())
}

pub(super) fn transform_cycles(
    geometry: &Geometry,
    format: Format,
    variant: Variant,
    channels: usize,
) -> usize {
    tiles(geometry, variant) * channels.div_ceil(format.isa().lanes()) * variant.positions() * 4
}

pub(super) fn cycles_per_image(
    cpu: &CpuModel,
    geometry: &Geometry,
    format: Format,
    variant: Variant,
) -> usize {
    let weights = weights(geometry, variant);
    let multiplying = tiles(geometry, variant).saturating_mul(weights) / format.rate();
    let fetching = weights * format.operand().size() / cpu.memory_bytes_per_cycle;
    // The two overlap, but not wholly.
    let products = multiplying.max(fetching) + multiplying.min(fetching) / 4;
    products + transform_cycles(geometry, format, variant, geometry.channels + geometry.outputs)
}
