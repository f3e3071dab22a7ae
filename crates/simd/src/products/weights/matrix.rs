//! The weights of a matrix product in `f32`. They may meet only a few rows, and then take as long as reading them does,
//! so they are kept in 16 bits where that loses nothing. The panels are then *compact*.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Context;
use inferrite_core::{Constant, DataType, Result, Tensor, TensorInfo, bf16, f16};
use inferrite_kernels::convert;
use inferrite_kernels::product::{HalfType, OperandType};

use super::{
    Filter, PackedWeights, Packer, PanelLayout, PanelSizes, WeightMemory, WeightSums, pack_in_parallel,
};
use crate::cpu::CpuModel;

/// Smaller matrices of `f32` stay in a core's own cache, and would gain little from being narrowed.
const MIN_BYTES_TO_COMPACT: usize = 256 << 10;

impl Filter<'_> {
    /// Whether these are such weights, when packed in this layout.
    pub fn is_f32_matrix(&self, layout: &PanelLayout) -> bool {
        self.matmul.is_some() && layout.format.operand() == OperandType::F32
    }
}

/// The weights as the model stores them, before any cast or transpose. Packing those takes no copy, and gives all who
/// read the same weights the same panels.
pub(super) struct StoredMatrix {
    constant: Constant,
    is_row_major: bool,
}

impl StoredMatrix {
    pub fn behind(filter: Filter<'_>) -> Self {
        let constant = filter.constant.halves().unwrap_or_else(|| filter.constant.clone());
        match constant.untransposed() {
            Some(original) => Self { constant: original.clone(), is_row_major: !filter.is_row_major },
            None => Self { constant, is_row_major: filter.is_row_major },
        }
    }

    pub fn in_place_of<'a>(&'a self, filter: Filter<'a>) -> Filter<'a> {
        Filter { constant: &self.constant, is_row_major: self.is_row_major, ..filter }
    }
}

impl PackedWeights {
    /// Packs a [`StoredMatrix`]. The choice cannot depend on the number of rows, since a decoder's prompt and its tokens
    /// share their weights.
    pub(super) fn pack_matrix(cpu: &CpuModel, packer: Packer<'_>, context: &Context<'_>) -> Result<Self> {
        let is_finite =
            || cast_slice::<_, f16>(packer.stored).iter().fold(true, |all, x| all & x.is_finite());
        let (half_type, panels) = match packer.filter.constant.info().dtype() {
            DataType::BF16 => (HalfType::BF16, copy_halves(cpu, packer, context)?),
            DataType::F16 if is_finite() => (HalfType::F16, copy_halves(cpu, packer, context)?),
            // Not every tier widens an infinity or a NaN as it multiplies.
            DataType::F16 => {
                let info = TensorInfo::plain(DataType::F32, *packer.filter.constant.info().shape());
                let mut wide = Tensor::zeros(info)?;
                convert::f16_to_f32(cpu.isa, cast_slice(packer.stored), wide.values_mut()?);
                let wide = Constant::from(wide);
                let (filter, data) = (Filter { constant: &wide, ..packer.filter }, wide.read()?);
                return Self::pack_in_full(cpu, Packer { filter, stored: data.bytes(), ..packer }, context);
            }
            _ => {
                let is_large = packer.layout.total_bytes() >= MIN_BYTES_TO_COMPACT;
                match is_large.then(|| HalfType::holding(cpu.isa, cast_slice(packer.stored))).flatten() {
                    Some(half_type) => (half_type, narrow_floats(cpu, packer, half_type, context)?),
                    None => return Self::pack_in_full(cpu, packer, context),
                }
            }
        };
        Ok(Self {
            layout: packer.layout,
            bytes: panels,
            pitch: packer.layout.panel_bytes / 2,
            half_type: Some(half_type),
            deferred: Vec::new(),
            column_sums: WeightSums::default(),
            zero_points: None,
        })
    }

    /// Where a column of a matrix that [`Self::pack_matrix`] has packed lies.
    pub fn column(&self, column: usize) -> PackedColumn<'_> {
        let panel = self.layout.panel_of(column);
        let columns = self.layout.columns_of(panel);
        PackedColumn {
            panel: &self.bytes[panel * self.pitch..][..self.pitch],
            half_type: self.half_type,
            first: column - columns.start,
            step_len: columns.len().next_multiple_of(self.layout.format.lanes()),
        }
    }
}

/// One column of a panel of floats.
pub(in crate::products) struct PackedColumn<'a> {
    panel: &'a [u8],
    half_type: Option<HalfType>,
    first: usize,
    step_len: usize,
}

impl PackedColumn<'_> {
    /// The weight in this row.
    #[inline]
    pub fn get(&self, row: usize) -> f32 {
        let index = self.first + row * self.step_len;
        match self.half_type {
            None => cast_slice(self.panel)[index],
            Some(HalfType::BF16) => cast_slice::<_, bf16>(self.panel)[index].to_f32(),
            Some(HalfType::F16) => cast_slice::<_, f16>(self.panel)[index].to_f32(),
        }
    }
}

fn compact_sizes(layout: &PanelLayout, scratch_bytes: usize) -> PanelSizes {
    PanelSizes { count: layout.total_panels(), bytes: layout.panel_bytes / 2, scratch_bytes }
}

/// Packs each panel as `f32` in scratch, and narrows it from there.
fn narrow_floats(
    cpu: &CpuModel,
    packer: Packer<'_>,
    half_type: HalfType,
    context: &Context<'_>,
) -> Result<WeightMemory> {
    let layout = packer.layout;
    pack_in_parallel(cpu, compact_sizes(&layout, layout.panel_bytes), context, &|index, compact, panel| {
        // A matrix of `f32` is packed without scratch of the packer's own.
        packer.pack_panel(index, panel, &mut []);
        half_type.narrow(cpu.isa, cast_slice(&panel[..layout.used_bytes(index)]), cast_slice_mut(compact));
    })
}

/// Packs a matrix that is stored in 16 bits as it is.
fn copy_halves(cpu: &CpuModel, packer: Packer<'_>, context: &Context<'_>) -> Result<WeightMemory> {
    let Packer { filter, layout, .. } = packer;
    let (stored, depth): (&[u16], _) = (cast_slice(packer.stored), layout.column_len());
    pack_in_parallel(cpu, compact_sizes(&layout, 0), context, &|index, panel, _| {
        let columns = layout.columns_of(index);
        let step_len = columns.len().next_multiple_of(layout.format.lanes());
        for (k, step) in cast_slice_mut::<_, u16>(panel).chunks_exact_mut(step_len).take(depth).enumerate() {
            if filter.is_row_major {
                step[..columns.len()].copy_from_slice(&stored[k * layout.group_columns..][columns.clone()]);
            } else {
                step.iter_mut()
                    .zip(columns.clone())
                    .for_each(|(to, column)| *to = stored[column * depth + k]);
            }
        }
    })
}
