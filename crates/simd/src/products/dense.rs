//! Convolution as a matrix product of windows and packed weights.

use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::{Context, Record};
use inferrite_kernels::MatMut;
use inferrite_kernels::product::{self, ByteEpilogue, Format, Lhs, multiply, multiply_to_bytes};

use super::epilogue::{Bytes, Epilogue, Kind};
use super::filter::Layout;
use super::geometry::Geometry;
use super::patches::Patches;
use super::stage::{self, Call, Grain, Stage};
use super::take;
use super::unit::Unit;
use super::weights::Panels;
use crate::cpu::CpuModel;
use crate::parallel::padded;

/// The pixels that meet one panel before the next. Fewer would fetch the weights too often; more would push the
/// pixels, and any integer sums, out of the nearer caches.
pub(super) const BLOCK: usize = 128;

pub(super) struct Dense {
    geometry: Geometry,
    layout: Layout,
    /// [`Layout::width`] and [`Layout::panel_bytes`].
    width: usize,
    panel_bytes: usize,
    output_size: usize,
    patches: Patches,
    panels: Arc<Panels>,
    epilogue: Epilogue,
}

impl Dense {
    pub fn new(cpu: &CpuModel, format: Format, unit: &Unit<'_>, context: &Context<'_>) -> Result<Self> {
        let panels = Panels::shared(cpu, unit.filter, &Patches::layout(&unit.geometry, format), context)?;
        let (geometry, layout, format) = (unit.geometry, panels.layout, panels.layout.format);
        Ok(Self {
            geometry,
            layout,
            width: layout.width(),
            panel_bytes: layout.panel_bytes(),
            output_size: unit.arithmetic.sizes()[1],
            patches: Patches::new(geometry, &layout, Bytes::new(&unit.arithmetic, format.operand()), BLOCK),
            epilogue: Epilogue::new(format.isa(), unit, format.operand(), &panels.column_sums)?,
            panels,
        })
    }

    pub fn panels(&self) -> &Panels {
        &self.panels
    }

    /// Whether sums need room of their own, because they are not the results.
    fn buffers_sums(&self) -> bool {
        !matches!(self.epilogue.kind, Kind::Words) || self.panels.excess.is_some()
    }

    /// The scratch for a block's sums, and for its rows' own.
    fn sums_bytes(&self) -> [usize; 2] {
        let rows = if self.buffers_sums() { self.patches.block } else { 0 };
        [rows * self.width * 4, rows * 4]
    }

    /// Multiplies a block of one group's windows by that group's panels for the channels of `output`.
    fn run_group(
        &self,
        call: &Call<'_>,
        lhs: &Lhs<'_>,
        [pixel, channel]: [usize; 2],
        mut output: MatMut<'_, u8>,
        mut scratch: &mut [u8],
    ) {
        let (format, rows, size) = (self.layout.format, output.rows(), self.output_size);
        let [sums, row_sums] = self.sums_bytes().map(|bytes| take::<f32>(&mut scratch, bytes));
        if let Some(excess) = &self.panels.excess {
            multiply(format, lhs, &excess.ones, &Default::default(), MatMut::new(row_sums, rows, 1));
        }
        let (group, within) = (channel / self.layout.columns, channel % self.layout.columns);
        let index = group * self.layout.columns.div_ceil(self.width) + within / self.width;
        let (channels, panels) =
            (output.columns() / size, self.panels.bytes[index * self.panel_bytes..].chunks(self.panel_bytes));
        let panels = panels.zip(&self.panels.remainders[index..]);
        for (offset, (panel, remainders)) in (0..channels).step_by(self.width).zip(panels) {
            let (first, count) = (channel + offset, self.width.min(channels - offset));
            let target = output.block(0..rows, offset * size..(offset + count) * size);
            let mut epilogue = product::Epilogue {
                start: Some(&self.epilogue.start[first..]),
                remainders,
                ..Default::default()
            };
            if !self.buffers_sums() {
                (epilogue.residual, epilogue.clamp) =
                    (self.epilogue.residual(call, [pixel, first]), self.epilogue.clamp);
                multiply(format, lhs, panel, &epilogue, target.cast());
                continue;
            }
            let excess = self
                .panels
                .excess
                .as_ref()
                .map(|excess| [bytemuck::cast_slice(row_sums), &excess.added[first..first + count]]);
            if let Some(requantize) = self.epilogue.requantize(first) {
                let addend = self.epilogue.addend(call, [pixel, first]);
                multiply_to_bytes(
                    format,
                    lhs,
                    panel,
                    &ByteEpilogue { start: epilogue.start, remainders, excess, requantize, addend },
                    sums,
                    target,
                );
                continue;
            }
            let stride = count.next_multiple_of(format.isa().lanes());
            multiply(format, lhs, panel, &epilogue, MatMut::new(sums, rows, stride).block(0..rows, 0..count));
            let sums = bytemuck::cast_slice_mut(&mut sums[..rows * stride]);
            if let Some([each_row, each_column]) = excess {
                product::subtract_outer(format.isa(), sums, each_row, each_column);
            }
            self.epilogue.convert(sums, stride, call, [pixel, first], target);
        }
    }
}

impl Stage for Dense {
    fn run(
        &self,
        call: &Call<'_>,
        [pixel, channel]: [usize; 2],
        mut output: MatMut<'_, u8>,
        mut scratch: &mut [u8],
    ) {
        let staged = take(&mut scratch, self.patches.scratch_bytes());
        let (bytes, group_bytes) = (output.columns(), self.layout.columns * self.output_size);
        let mut done = 0;
        while done < output.rows() {
            let (lhs, count) = self.patches.gather(call, pixel + done, output.rows() - done, staged);
            for offset in (0..bytes).step_by(group_bytes) {
                let first = channel + offset / self.output_size;
                let lhs = Lhs {
                    data: &lhs.data[first / self.layout.columns * self.patches.group_pitch()..],
                    ..lhs
                };
                let target = output.block(done..done + count, offset..bytes.min(offset + group_bytes));
                self.run_group(call, &lhs, [pixel + done, first], target, scratch);
            }
            self.epilogue.activate(output.block(done..done + count, 0..bytes));
            done += count;
        }
    }

    fn scratch_bytes(&self) -> usize {
        padded(self.patches.scratch_bytes()) + self.sums_bytes().map(padded).iter().sum::<usize>()
    }

    fn grain(&self, cpu: &CpuModel) -> Grain {
        let (geometry, format) = (&self.geometry, self.layout.format);
        let channels = if geometry.groups == 1 { self.width } else { self.layout.columns };
        let stores = geometry.pixels() * geometry.outputs.div_ceil(format.isa().lanes());
        let input_bytes = geometry.input_pixels() * geometry.channels * format.operand().size();
        Grain {
            unit: [self.patches.grain(), channels],
            cycles: geometry.pixels() * self.layout.bytes() / format.operand().size() / format.rate()
                + 4 * stores,
            repeated: [
                self.layout.bytes() / cpu.shared_cache_bytes_per_cycle,
                input_bytes / cpu.peer_bytes_per_cycle,
            ],
            restaged: if self.patches.scratch_bytes() > 0 {
                input_bytes / cpu.shared_cache_bytes_per_cycle
            } else {
                0
            },
        }
    }

    fn record(&self) -> Record {
        let name = if self.geometry.is_pointwise() { "gemm" } else { "implicit gemm" };
        stage::record(format!("{name}, panels of {}", self.width), self.layout.format)
    }
}
