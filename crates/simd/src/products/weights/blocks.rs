//! Packing weights that are quantized in blocks. The kernels' `blocks/layout.rs` describes the panels.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Context;
use inferrite_core::{BlockData, Blocks, Result};
use inferrite_kernels::Isa;
use inferrite_kernels::product::HalfType;
use inferrite_kernels::product::blocks::{BlockLayout, BlockPanels, GroupParams};

use super::{PanelSizes, WeightMemory, pack_in_parallel};
use crate::cpu::CpuModel;

/// Blocks that the kernels can take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PackableBlocks<'a> {
    blocks: &'a Blocks,
    group_size: usize,
}

/// Their panels, with a column for each line. Products and embedding lookups read the same ones, so that tied
/// embeddings are held once.
pub(crate) struct PackedBlocks {
    pub layout: BlockLayout,
    memory: WeightMemory,
}

impl<'a> PackableBlocks<'a> {
    /// `None` for blocks of an odd size, which are then used as dense floats.
    pub fn new(blocks: &'a Blocks) -> Option<Self> {
        let is_empty = blocks.lines() == 0 || blocks.line_len() == 0;
        Some(Self { blocks, group_size: blocks.group_size().filter(|_| !is_empty)? })
    }

    /// The engine's packing of these blocks, which is made if no other workload has it.
    pub fn shared(self, cpu: &CpuModel, context: &Context<'_>) -> Result<Arc<PackedBlocks>> {
        context.weights.get_or_pack([self.blocks.id()], &[cpu.isa.lanes() as u64], || {
            let packed = self.pack(cpu, context)?;
            let bytes = packed.memory.len();
            Ok((packed, bytes))
        })
    }

    fn pack(self, cpu: &CpuModel, context: &Context<'_>) -> Result<PackedBlocks> {
        let data = self.blocks.read()?;
        let layout = self.smallest_layout(cpu.isa, &data);
        let (lines, width, depth) = (self.blocks.lines(), layout.panel_width(), layout.padded_depth());
        let sizes = PanelSizes {
            count: lines.div_ceil(width),
            bytes: layout.panel_words() * size_of::<i32>(),
            scratch_bytes: width * depth,
        };
        let blocks_of_groups = Vec::from_iter((0..layout.groups()).map(|group| self.block_of(group)));
        let memory = pack_in_parallel(cpu, sizes, context, &|index, panel, scratch| {
            let first = index * width;
            let columns = width.min(lines - first);
            let codes = &mut scratch[..columns * depth];
            data.copy_codes(first..first + columns, codes, depth);
            let params = |column, group| GroupParams {
                scale: data.scale(first + column, blocks_of_groups[group]),
                offset: self.offset(&data, first + column, blocks_of_groups[group]),
            };
            layout.pack_panel(codes, params, cast_slice_mut(panel));
        })?;
        Ok(PackedBlocks { layout, memory })
    }

    fn block_of(self, group: usize) -> usize {
        group * self.group_size / self.blocks.block_size()
    }

    /// A block's zero point as a level. A codebook's levels have none.
    #[inline]
    fn offset(self, data: &BlockData, line: usize, block: usize) -> f32 {
        let middle_code = f32::from(1u8 << (self.blocks.bits() - 1));
        if self.blocks.codebook().is_some() { 0.0 } else { data.zero_point(line, block) - middle_code }
    }

    /// Scales are kept in 16 bits if that loses nothing, and offsets are left out if all are zero. The scales of
    /// weights that were trained in 16 bits often fit, which saves a tenth of what each token reads.
    fn smallest_layout(self, isa: Isa, data: &BlockData) -> BlockLayout {
        let Self { blocks, group_size } = self;
        let blocks_per_line = blocks.line_len().div_ceil(blocks.block_size());
        let every_line = |value: &dyn Fn(usize, &mut [f32]), holds: &dyn Fn(&[f32]) -> bool| {
            let mut values = vec![0.0; blocks_per_line];
            (0..blocks.lines()).all(|line| {
                value(line, &mut values);
                holds(&values)
            })
        };
        let half_type = |value: &dyn Fn(usize, &mut [f32])| {
            let holds_all = |half: &HalfType| every_line(value, &|values| half.holds(isa, values));
            [HalfType::BF16, HalfType::F16].into_iter().find(holds_all)
        };
        let scales = |line, values: &mut [f32]| {
            values.iter_mut().enumerate().for_each(|(block, value)| *value = data.scale(line, block));
        };
        let offsets = |line, values: &mut [f32]| {
            values.iter_mut().enumerate().for_each(|(block, value)| *value = self.offset(data, line, block));
        };
        let has_offsets = !every_line(&offsets, &|values| values.iter().all(|&offset| offset == 0.0));
        BlockLayout {
            isa,
            bits: blocks.bits(),
            depth: blocks.line_len(),
            group_size,
            scale_type: half_type(&scales),
            has_offsets,
            offset_type: if has_offsets { half_type(&offsets) } else { None },
            codebook: blocks.codebook().copied(),
        }
    }
}

impl PackedBlocks {
    pub fn panels(&self) -> BlockPanels<'_> {
        BlockPanels { layout: &self.layout, words: cast_slice(&self.memory) }
    }

    /// The size of all the panels.
    pub fn stored_bytes(&self) -> usize {
        self.memory.len()
    }
}
