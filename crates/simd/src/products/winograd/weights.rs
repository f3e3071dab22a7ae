//! Transforming and packing a filter.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Context;
use inferrite_core::{AlignedBytes, Result};
use inferrite_kernels::MatMut;
use inferrite_kernels::product::winograd::{Variant, integers};

use crate::parallel::{Split, padded, threads_for};
use crate::products::filter::{Filter, Layout, Source};
use crate::products::pages::Pages;
use crate::products::take;

pub(super) struct Weights {
    /// Panel by panel, and within each, position by position.
    pub panels: Pages,
    pub column_sums: Vec<i32>,
}

/// The weights, and their size in bytes.
pub(super) fn pack(
    filter: Filter<'_>,
    layout: Layout,
    variant: Variant,
    context: &Context<'_>,
) -> Result<(Weights, usize)> {
    let (data, format) = (filter.constant.read()?, layout.format);
    let source = Source { filter, layout, bytes: data.bytes(), added: None };
    let (count, panel_bytes) = (layout.panels(), layout.panel_bytes() / 9 * variant.positions());
    let mut panels = Pages::zeroed(count * panel_bytes)?;
    let threads = threads_for(panels.len(), context.executor);
    let scratch = padded(layout.panel_bytes()) + source.scratch_bytes();
    let split = Split { tile: [1, usize::MAX], threads, scratch };
    split.run(
        context.executor,
        MatMut::new(&mut panels, count, panel_bytes),
        &mut AlignedBytes::zeroed(split.scratch_bytes())?,
        &|[index, _], mut panel, mut scratch| {
            let plain = take(&mut scratch, layout.panel_bytes());
            source.pack_panel(index, plain, scratch);
            let plain = &plain[..format.packed_bytes(layout.columns_of(index), 9 * layout.steps())];
            match format.operand().is_integer() {
                true => integers::transform_filter(
                    variant,
                    format.isa(),
                    cast_slice(plain),
                    cast_slice_mut(panel.row(0)),
                ),
                false => {
                    variant.transform_filter(format.isa(), cast_slice(plain), cast_slice_mut(panel.row(0)))
                }
            }
        },
    );
    let column_sums = if format.operand().is_integer() { source.survey().0 } else { Vec::new() };
    Ok((Weights { panels, column_sums }, count * panel_bytes))
}
