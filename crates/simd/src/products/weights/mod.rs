//! Packing a constant filter into the panels that the GEMM kernels read.
//!
//! A filter is a matrix with a column for each output channel. Its columns are cut into panels, and its rows into
//! the same spans as the [patches](super::patches). For a 3x3 `int8` filter `[40, 3, 3, 6]` and `sdot`:
//!
//! ```text
//! packed      │ panel 0: channels 0..16 │ panel 1: channels 16..32 │ panel 2: channels 32..40 │
//!
//! a panel     │ span 0: top three taps  │ span 1: middle taps      │ span 2: bottom taps      │
//!
//! a span      │ step 0 │ step 1 │ step 2 │ step 3 │ step 4 │    3 taps x 6 input channels = 18 bytes, and 2 of zero
//!
//! a step      │ 4 bytes of channel 0 │ 4 bytes of channel 1 │ ... │ 4 bytes of channel 15 │
//! ```
//!
//! `layout` has those sizes, `filter` reads the stored weights, and `packer` writes one panel. `matrix` keeps a
//! matrix product's floats in 16 bits where it can. The result does not
//! depend on the image's size or on the threads, so all of an engine's plans share it. `blocks` does the same for
//! weights that are quantized in blocks.

mod blocks;
mod filter;
mod layout;
mod matrix;
mod packer;
mod pages;

use std::sync::{Arc, OnceLock};

use inferrite_core::backend::Context;
use inferrite_core::{AlignedBytes, Result};
use inferrite_kernels::product::{DeferredWeights, HalfType, Panels, ProductFormat, pack_columns};
use inferrite_kernels::{MatMut, RegionSize};

pub(crate) use self::blocks::{PackableBlocks, PackedBlocks};
pub(super) use self::filter::Filter;
pub(super) use self::layout::PanelLayout;
use self::matrix::StoredMatrix;
use self::packer::ColumnStats;
pub(super) use self::packer::Packer;
pub(super) use self::pages::WeightMemory;
use crate::cpu::CpuModel;
use crate::parallel::Split;

/// A packed filter. Integer weights are packed less their zero point, unless they then overflow a byte: see
/// [`WeightZeroPoints`].
pub(super) struct PackedWeights {
    /// The layout that was asked for, perhaps with a faster format.
    pub layout: PanelLayout,
    /// Every group's panels.
    bytes: WeightMemory,
    /// The distance between them: [`PanelLayout::panel_bytes`], or half of that if they are compact.
    pitch: usize,
    /// The type in which weights of `f32` are kept, if 16 bits hold them all exactly. The panels are then *compact*.
    pub half_type: Option<HalfType>,
    /// The weights that were taken out of each panel, for a format that saturates.
    deferred: Vec<Vec<DeferredWeights>>,
    pub column_sums: WeightSums,
    pub zero_points: Option<WeightZeroPoints>,
}

/// Sums over each channel's integer weights, each less its zero point. Both lists are empty for floats.
#[derive(Clone, Default)]
pub(super) struct WeightSums {
    pub signed: Vec<i32>,
    /// The sums of their magnitudes, which bound the product's sums. Only Arm's epilogue gains from such a bound,
    /// so elsewhere they are not computed.
    pub magnitudes: Vec<u64>,
}

impl WeightSums {
    /// Whether [`Self::magnitudes`] is filled in.
    pub const HAS_MAGNITUDES: bool = cfg!(target_arch = "aarch64");

    /// The sums of a filter that goes channel by channel.
    pub fn of(centered: &[i32], channel_len: usize) -> Self {
        let channels = centered.chunks_exact(channel_len);
        let magnitude = |weights: &[i32]| weights.iter().map(|weight| u64::from(weight.unsigned_abs())).sum();
        Self {
            signed: channels.clone().map(|weights| weights.iter().sum()).collect(),
            magnitudes: if Self::HAS_MAGNITUDES { channels.map(magnitude).collect() } else { Vec::new() },
        }
    }
}

/// The zero points of weights that are packed as bytes, but would not fit `i8` without one, as in `uint8` models.
///
/// Each sum must then lose its column's zero point times the sum of its patch. The GEMM kernel gives those
/// sums too, in a call of its own with a column of ones.
pub(super) struct WeightZeroPoints {
    /// For each column, the packed `i8` that stands for zero.
    pub values: Vec<i32>,
    ones: AlignedBytes,
}

impl PackedWeights {
    /// The engine's packing of this filter, which is made if no other plan has it.
    pub fn shared(
        cpu: &CpuModel,
        filter: Filter<'_>,
        layout: PanelLayout,
        context: &Context<'_>,
    ) -> Result<Arc<Self>> {
        let stored = filter.is_f32_matrix(&layout).then(|| StoredMatrix::behind(filter));
        let filter = stored.as_ref().map_or(filter, |stored| stored.in_place_of(filter));
        let key = [
            layout.format.operand() as usize,
            layout.format.step_bytes(),
            layout.format.lanes(),
            // Tiers that share all of the above may still arrange a panel differently.
            layout.panel_bytes,
            layout.panel_width,
            layout.groups,
            layout.spans,
            usize::from(filter.is_row_major),
            usize::from(filter.is_f32_matrix(&layout)),
            filter.columns_per_channel,
        ];
        context.weights.get_or_pack([filter.constant.id()], &key.map(|number| number as u64), || {
            let weights = Self::pack(cpu, filter, layout, context)?;
            let deferred_bytes: usize =
                weights.deferred.iter().map(|deferred| size_of_val(&deferred[..])).sum();
            let bytes = weights.stored_bytes() + deferred_bytes;
            Ok((weights, bytes))
        })
    }

    /// The panels from one on, which is counted through all groups.
    #[inline]
    pub fn panels_from(&self, first: usize) -> Panels<'_> {
        let width = self.layout.panel_width;
        Panels { packed: &self.bytes, width, pitch: self.pitch, deferred: &self.deferred }.skip(first)
    }

    /// The size of all the panels.
    pub fn stored_bytes(&self) -> usize {
        self.layout.total_panels() * self.pitch
    }

    fn pack(cpu: &CpuModel, filter: Filter<'_>, layout: PanelLayout, context: &Context<'_>) -> Result<Self> {
        let data = filter.constant.read()?;
        let plain = Packer { filter, layout, stored: data.bytes(), zero_points: None };
        if filter.is_f32_matrix(&layout) {
            return Self::pack_matrix(cpu, plain, context);
        }
        Self::pack_in_full(cpu, plain, context)
    }

    /// Packs weights in the type that the instruction takes.
    fn pack_in_full(cpu: &CpuModel, plain: Packer<'_>, context: &Context<'_>) -> Result<Self> {
        let filter = plain.filter;
        let stats =
            if filter.quantization().is_some() { plain.column_stats() } else { ColumnStats::default() };
        let packer = choose_packer(plain, stats.zero_points.as_deref())?;

        let layout = packer.layout;
        let deferred: Vec<_> = (0..layout.total_panels()).map(|_| OnceLock::new()).collect();
        let sizes = PanelSizes {
            count: layout.total_panels(),
            bytes: layout.panel_bytes,
            scratch_bytes: packer.scratch_bytes(),
        };
        let bytes = pack_in_parallel(cpu, sizes, context, &|index, panel, scratch| {
            deferred[index].get_or_init(|| packer.pack_panel(index, panel, scratch));
        })?;
        Ok(Self {
            layout,
            bytes,
            pitch: layout.panel_bytes,
            half_type: None,
            deferred: deferred.into_iter().filter_map(OnceLock::into_inner).collect(),
            zero_points: packer
                .zero_points
                .map(|values| WeightZeroPoints::new(&layout, values))
                .transpose()?,
            column_sums: stats.sums,
        })
    }
}

/// Decides whether integer weights are packed as bytes, which keep any `zero_points`, or in 16 bits, which need
/// none. Where 16 bits were requested, bytes are still chosen if the tier's saturating instruction is faster.
fn choose_packer<'a>(requested: Packer<'a>, zero_points: Option<&'a [i32]>) -> Result<Packer<'a>> {
    let format = requested.layout.format;
    if !format.operand().is_integer() {
        return Ok(requested);
    }
    if format.operand().size() == 1 {
        return Ok(Packer { zero_points, ..requested });
    }
    if let Some(saturating) = ProductFormat::saturating_int8(format.isa()) {
        let as_bytes = Packer { layout: requested.layout.with_format(saturating), zero_points, ..requested };
        if as_bytes.beats_widening()? {
            return Ok(as_bytes);
        }
    }
    Ok(requested)
}

impl WeightZeroPoints {
    fn new(layout: &PanelLayout, values: &[i32]) -> Result<Self> {
        // The padding of each span stays zero, so that overread bytes are not counted.
        let mut column = AlignedBytes::zeroed(layout.column_bytes())?;
        layout.spans_of(&mut column).for_each(|span| span.fill(1));
        let mut ones = AlignedBytes::zeroed(layout.format.packed_bytes(1, layout.column_steps()))?;
        pack_columns(layout.format, &column, 0, 1, layout.column_steps(), &mut ones);
        Ok(Self { values: values.to_vec(), ones })
    }

    /// The panel of one column whose product with a patch is the sum of that patch.
    pub fn column_of_ones(&self) -> Panels<'_> {
        Panels::single(&self.ones)
    }
}

/// What [`pack_in_parallel`] allocates.
pub(super) struct PanelSizes {
    pub count: usize,
    /// The size of each panel.
    pub bytes: usize,
    /// The scratch for each thread, which starts as zeros.
    pub scratch_bytes: usize,
}

/// Takes a panel's index, the zeroed panel to write, and the thread's scratch.
type PackPanel<'a> = dyn Fn(usize, &mut [u8], &mut [u8]) + Sync + 'a;

/// Allocates panels and fills them, on as many threads as pay at about a cycle for each byte.
pub(super) fn pack_in_parallel(
    cpu: &CpuModel,
    sizes: PanelSizes,
    context: &Context<'_>,
    pack_panel: &PackPanel<'_>,
) -> Result<WeightMemory> {
    let mut memory = WeightMemory::zeroed(sizes.count * sizes.bytes)?;
    let threads = cpu.threads_for(memory.len(), context.executor);
    let split = Split { region: RegionSize::whole_rows(1), threads, scratch: sizes.scratch_bytes };
    let mut scratch = AlignedBytes::zeroed(split.scratch_bytes())?;
    let panels = MatMut::new(&mut memory, sizes.count, sizes.bytes);
    split.run(context.executor, panels, &mut scratch, &|origin, mut panel, scratch| {
        pack_panel(origin.row, panel.row(0), scratch);
    });
    Ok(memory)
}
