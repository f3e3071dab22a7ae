//! Packing a filter into the panels that matrix products read.

use std::sync::{Arc, OnceLock};

use inferrite_core::backend::Context;
use inferrite_core::{AlignedBytes, Result};
use inferrite_kernels::product::{Format, Remainder, pack_columns};
use inferrite_kernels::{MatMut, TileOrigin, TileSize};

use super::filter::{Filter, Layout, Source};
use super::pages::Pages;
use crate::cpu::CpuModel;
use crate::parallel::Split;

/// A packed filter.
pub(super) struct Panels {
    /// The layout that was asked for, perhaps with a faster format.
    pub layout: Layout,
    /// Every group's panels, [`Layout::panel_bytes`] apart.
    pub bytes: Pages,
    /// For integers, the sum of each column's distances from its zero point.
    pub column_sums: Vec<i32>,
    pub excess: Option<Excess>,
    /// For a saturating format, what was taken out of each panel.
    pub remainders: Vec<Vec<Remainder>>,
}

/// Weights whose distances from their zero point overflow a byte are stored with a constant added. Its share
/// of each sum is that constant times the sum of the row, which a product with a column of ones gives.
pub(super) struct Excess {
    pub added: Vec<i32>,
    pub ones: AlignedBytes,
}

impl Panels {
    pub fn shared(
        cpu: &CpuModel,
        filter: Filter<'_>,
        layout: &Layout,
        context: &Context<'_>,
    ) -> Result<Arc<Self>> {
        let Layout { format, groups, segments, .. } = *layout;
        let key = [
            format.operand() as usize,
            format.step(),
            layout.width(),
            format.isa().lanes(),
            groups,
            segments,
        ];
        let key: Vec<_> =
            key.into_iter().chain([filter.transposed.into(), filter.spread]).map(|n| n as u64).collect();
        context.weights.get_or_pack([filter.constant.id()], &key, || {
            let panels = Self::pack(cpu, filter, layout, context)?;
            let remainders = panels.remainders.iter().map(|taken| size_of_val(&taken[..]));
            let bytes = panels.layout.bytes() + remainders.sum::<usize>();
            Ok((panels, bytes))
        })
    }

    fn pack(cpu: &CpuModel, filter: Filter<'_>, layout: &Layout, context: &Context<'_>) -> Result<Self> {
        let data = filter.constant.read()?;
        let mut source = Source { filter, layout: *layout, bytes: data.bytes(), added: None };
        let (column_sums, added) =
            if filter.quantization().is_some() { source.survey() } else { Default::default() };
        if layout.format.operand().is_integer() {
            let saturating = Format::saturating(layout.format.isa());
            let narrow = Layout { format: saturating.unwrap_or(layout.format), ..*layout };
            let narrow = Source { layout: narrow, added: added.as_deref(), ..source };
            if layout.format.operand().size() == 1 || (saturating.is_some() && narrow.saturating_pays()?) {
                source = narrow;
            }
        }

        let layout = source.layout;
        let (count, mut bytes) = (layout.groups * layout.panels(), Pages::zeroed(layout.bytes())?);
        let remainders: Vec<_> = (0..count).map(|_| OnceLock::new()).collect();
        let threads = cpu.threads_for(layout.bytes(), context.executor);
        let split = Split { tile: TileSize::whole_rows(1), threads, scratch: source.scratch_bytes() };
        split.run(
            context.executor,
            MatMut::new(&mut bytes, count, layout.panel_bytes()),
            &mut AlignedBytes::zeroed(split.scratch_bytes())?,
            &|TileOrigin { row: index, .. }, mut panel, scratch| {
                remainders[index].get_or_init(|| source.pack_panel(index, panel.row(0), scratch));
            },
        );
        let remainders = remainders.into_iter().filter_map(OnceLock::into_inner).collect();
        let excess = source.added.map(|added| Excess::new(&layout, added)).transpose()?;
        Ok(Self { layout, bytes, column_sums, excess, remainders })
    }
}

impl Excess {
    fn new(layout: &Layout, added: &[i32]) -> Result<Self> {
        let (mut column, steps) =
            (AlignedBytes::zeroed(layout.column_bytes())?, layout.segments * layout.steps());
        layout.segments_of(&mut column).for_each(|segment| segment.fill(1));
        let mut ones = AlignedBytes::zeroed(layout.format.packed_bytes(1, steps))?;
        pack_columns(layout.format, &column, 0, 1, steps, &mut ones);
        Ok(Self { added: added.to_vec(), ones })
    }
}
