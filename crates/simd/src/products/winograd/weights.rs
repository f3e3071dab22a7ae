//! Transforming and packing a filter.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Context;
use inferrite_core::{AlignedBytes, Result};
use inferrite_kernels::product::winograd::{Variant, integers};
use inferrite_kernels::{MatMut, TileOrigin, TileSize};

use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};
use crate::products::filter::{Filter, Layout, Source};
use crate::products::pages::Pages;
use crate::products::take;
use crate::products::weights::Panels;

pub(super) struct Weights {
    /// Panel by panel, and within each, position by position.
    pub panels: Pages,
    pub column_sums: Vec<i32>,
}

impl Weights {
    /// Transforms the panels that direct sums use.
    pub fn of_floats(
        cpu: &CpuModel,
        plain: &Panels,
        layout: Layout,
        variant: Variant,
        context: &Context<'_>,
    ) -> Result<Self> {
        let panels = fill_panels(cpu, layout, variant, 0, context, &|index, panel, _| {
            let plain = &plain.bytes[index * layout.panel_bytes()..][..plain_bytes(layout, index)];
            variant.transform_filter(layout.format.isa(), cast_slice(plain), cast_slice_mut(panel));
        })?;
        Ok(Self { panels, column_sums: Vec::new() })
    }

    /// Transforms a stored filter of bytes, whose plain panels no run needs.
    pub fn of_bytes(
        cpu: &CpuModel,
        filter: Filter<'_>,
        layout: Layout,
        variant: Variant,
        context: &Context<'_>,
    ) -> Result<Self> {
        let data = filter.constant.read()?;
        let source = Source { filter, layout, bytes: data.bytes(), added: None };
        let scratch = padded(layout.panel_bytes()) + source.scratch_bytes();
        let panels = fill_panels(cpu, layout, variant, scratch, context, &|index, panel, mut scratch| {
            let plain = take(&mut scratch, layout.panel_bytes());
            source.pack_panel(index, plain, scratch);
            let plain = &plain[..plain_bytes(layout, index)];
            integers::transform_filter(
                variant,
                layout.format.isa(),
                cast_slice(plain),
                cast_slice_mut(panel),
            );
        })?;
        Ok(Self { panels, column_sums: source.survey().0 })
    }
}

/// The size of a panel before it is transformed. The last may be narrower than the others.
fn plain_bytes(layout: Layout, index: usize) -> usize {
    layout.format.packed_bytes(layout.columns_of(index), 9 * layout.steps())
}

/// Takes a panel's index, the panel to write, and scratch.
type Fill<'a> = dyn Fn(usize, &mut [u8], &mut [u8]) + Sync + 'a;

/// Makes the transformed panels, on as many threads as pay. Each thread has `scratch` bytes.
fn fill_panels(
    cpu: &CpuModel,
    layout: Layout,
    variant: Variant,
    scratch: usize,
    context: &Context<'_>,
    fill: &Fill<'_>,
) -> Result<Pages> {
    let (count, panel_bytes) = (layout.panels(), layout.panel_bytes() / 9 * variant.positions());
    let mut panels = Pages::zeroed(count * panel_bytes)?;
    let threads = cpu.threads_for(panels.len(), context.executor);
    let split = Split { tile: TileSize::whole_rows(1), threads, scratch };
    split.run(
        context.executor,
        MatMut::new(&mut panels, count, panel_bytes),
        &mut AlignedBytes::zeroed(split.scratch_bytes())?,
        &|TileOrigin { row: index, .. }, mut panel, scratch| fill(index, panel.row(0), scratch),
    );
    Ok(panels)
}
