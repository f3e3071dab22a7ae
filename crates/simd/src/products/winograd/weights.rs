//! Transforming a filter, from the nine taps of a plain panel to a panel for each position.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::Result;
use inferrite_core::backend::Context;
use inferrite_kernels::product::Panels;
use inferrite_kernels::product::winograd::{FILTER_TAPS, Variant, floats, integers};

use crate::cpu::CpuModel;
use crate::parallel::padded;
use crate::products::scratch::take;
use crate::products::weights::{
    Filter, PackedWeights, Packer, PanelLayout, PanelSizes, WeightMemory, WeightSums, pack_in_parallel,
};

/// A transformed filter.
pub(super) struct TransformedWeights {
    /// See [`TransformedPanels::pitch`].
    pitch: usize,
    /// `[panel of output channels][position]`.
    pub bytes: WeightMemory,
    /// For bytes, those of the plain weights.
    pub column_sums: WeightSums,
}

impl TransformedWeights {
    /// Transforms the panels that the fallback uses. Those have three spans and `layout` has nine, but a step of
    /// `f32` is one weight, so spans have no padding and the bytes are the same.
    pub fn of_floats(
        cpu: &CpuModel,
        plain: &PackedWeights,
        layout: PanelLayout,
        variant: Variant,
        context: &Context<'_>,
    ) -> Result<Self> {
        let bytes = pack_in_parallel(cpu, panel_sizes(&layout, variant, 0), context, &|index, panels, _| {
            let plain = &plain.panels_from(index).packed[..layout.used_bytes(index)];
            floats::transform_filter(variant, cpu.isa, cast_slice(plain), cast_slice_mut(panels));
        })?;
        Ok(Self { pitch: panel_sizes(&layout, variant, 0).bytes, bytes, column_sums: WeightSums::default() })
    }

    /// Transforms a stored filter of bytes. No run needs its plain panels, so each exists only in scratch.
    pub fn of_bytes(
        cpu: &CpuModel,
        filter: Filter<'_>,
        layout: PanelLayout,
        variant: Variant,
        context: &Context<'_>,
    ) -> Result<Self> {
        let data = filter.constant.read()?;
        let packer = Packer { filter, layout, stored: data.bytes(), zero_points: None };
        let sizes = panel_sizes(&layout, variant, padded(layout.panel_bytes) + packer.scratch_bytes());
        let bytes = pack_in_parallel(cpu, sizes, context, &|index, panels, mut scratch| {
            let plain = take(&mut scratch, layout.panel_bytes);
            packer.pack_panel(index, plain, scratch);
            let plain = &plain[..layout.used_bytes(index)];
            integers::transform_filter(variant, cpu.isa, cast_slice(plain), cast_slice_mut(panels));
        })?;
        Ok(Self {
            pitch: panel_sizes(&layout, variant, 0).bytes,
            bytes,
            column_sums: packer.column_stats().sums,
        })
    }

    pub fn panels(&self) -> TransformedPanels<'_> {
        TransformedPanels { bytes: &self.bytes, pitch: self.pitch }
    }
}

/// A transformed filter, wherever it lies.
#[derive(Clone, Copy)]
pub(super) struct TransformedPanels<'a> {
    pub bytes: &'a [u8],
    /// The distance between the positions that come from one plain panel, and those from the next.
    pub pitch: usize,
}

impl<'a> TransformedPanels<'a> {
    /// Each position's panel for some output channels, which are those of one plain panel. More follow the last.
    pub fn of(
        self,
        layout: &PanelLayout,
        channels: Range<usize>,
    ) -> impl Iterator<Item = Panels<'a>> + use<'a> {
        let position_bytes = layout.format.packed_bytes(channels.len(), layout.span_steps);
        self.bytes[layout.panel_of(channels.start) * self.pitch..].chunks(position_bytes).map(Panels::single)
    }
}

/// All the positions that come from one plain panel are packed together.
pub(super) fn panel_sizes(layout: &PanelLayout, variant: Variant, scratch_bytes: usize) -> PanelSizes {
    let bytes = layout.panel_bytes / FILTER_TAPS * variant.positions();
    PanelSizes { count: layout.total_panels(), bytes, scratch_bytes }
}
