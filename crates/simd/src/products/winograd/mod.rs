//! 3x3 convolution with fewer multiplications, for larger weights.

mod budget;
mod choice;
mod fallback;
mod screen;
mod survey;
mod weights;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::Result;
use inferrite_core::backend::{Context, Record};
use inferrite_kernels::MatMut;
use inferrite_kernels::product::winograd::{Finish, Image, Variant, integers};
use inferrite_kernels::product::{self, ByteEpilogue, Format, Lhs, Operand, multiply};

use self::choice::{cycles_per_image, format, transform_cycles};
use self::fallback::Fallback;
use self::screen::Screen;
use self::weights::Weights;
use super::dense::Dense;
use super::epilogue::{Bytes, Epilogue};
use super::filter::Layout;
use super::geometry::Geometry;
use super::stage::{self, Call, Grain, Stage};
use super::unit::Unit;
use super::{pieces, take};
use crate::cpu::CpuModel;
use crate::parallel::padded;

/// The most tiles that are transformed before they are multiplied: enough to repay fetching the weights, few
/// enough to stay in the second-level cache.
const BLOCK: usize = 32;

pub(super) struct Winograd {
    geometry: Geometry,
    variant: Variant,
    format: Format,
    /// [`Layout::width`] and [`Layout::steps`].
    width: usize,
    steps: usize,
    bytes: Bytes,
    weights: Arc<Weights>,
    epilogue: Epilogue,
    /// For floats. On bytes the transforms are exact.
    fallback: Option<Fallback>,
}

impl Winograd {
    /// This algorithm, or direct sums if the filter's values turn out not to suit it.
    pub fn create(
        cpu: &CpuModel,
        variant: Variant,
        unit: &Unit<'_>,
        context: &Context<'_>,
    ) -> Result<Box<dyn Stage>> {
        let isa = cpu.isa;
        let (geometry, format) = (unit.geometry, format(isa, unit));
        let fallback = if format.operand().is_integer() {
            None
        } else {
            let fallback = Fallback::new(Dense::new(cpu, format, unit, context)?, unit, context)?;
            if fallback.survey().is_none() {
                return Ok(Box::new(fallback.direct));
            }
            Some(fallback)
        };
        let layout = Layout {
            format,
            groups: 1,
            columns: geometry.outputs,
            segments: 9,
            segment_len: geometry.channels,
        };
        let key = [variant.tile(), isa.lanes()].map(|n| n as u64);
        let weights = context.weights.get_or_pack([unit.filter.constant.id()], &key, || {
            let weights = match &fallback {
                Some(fallback) => {
                    Weights::of_floats(cpu, fallback.direct.panels(), layout, variant, context)?
                }
                None => Weights::of_bytes(cpu, unit.filter, layout, variant, context)?,
            };
            let bytes = weights.panels.len();
            Ok((weights, bytes))
        })?;
        Ok(Box::new(Self {
            geometry,
            variant,
            format,
            width: layout.width(),
            steps: layout.steps(),
            bytes: Bytes::new(&unit.arithmetic, Operand::I8),
            epilogue: Epilogue::new(isa, unit, Operand::I8, &weights.column_sums)?,
            weights,
            fallback,
        }))
    }

    /// The bytes of a tile's transformed input at one position.
    fn tile_pitch(&self) -> usize {
        let (operand, lanes) = (self.format.operand(), self.format.isa().lanes());
        let group = if operand.is_integer() { integers::GROUP } else { lanes };
        self.geometry.channels.next_multiple_of(group) * operand.size()
    }

    /// The bytes between positions, of the transformed input and of the sums.
    fn strides(&self) -> [usize; 2] {
        // An odd number of cache lines between positions keeps them in different sets.
        [self.tile_pitch(), self.width * 4].map(|pitch| (BLOCK * pitch).next_multiple_of(128) + 64)
    }

    /// The bytes of the transformed input, of the sums, and of the pixels' sums if those are integers.
    fn scratch_parts(&self) -> [usize; 3] {
        let [input, sums] = self.strides().map(|stride| self.variant.positions() * stride);
        [
            input,
            sums,
            if self.format.operand().is_integer() {
                self.variant.tile().pow(2) * BLOCK * self.width * 4
            } else {
                0
            },
        ]
    }

    fn screen_bytes(&self) -> usize {
        if self.fallback.is_some() { Screen::scratch_bytes(&self.geometry, self.variant.tile()) } else { 0 }
    }

    /// The line and column of a tile's first pixel. Tiles are counted from the image's corner, so that results do
    /// not depend on how threads share it.
    fn corner(&self, tile: usize) -> [usize; 2] {
        let side = self.variant.tile();
        let across = self.geometry.x.output.div_ceil(side);
        [tile / across * side, tile % across * side]
    }

    /// Computes whole lines of one image.
    fn run_image(
        &self,
        call: &Call<'_>,
        [pixel, channel]: [usize; 2],
        mut output: MatMut<'_, u8>,
        scratch: &mut [u8],
    ) {
        let (x, format, side) = (self.geometry.x, self.format, self.variant.tile());
        let (positions, tile_pitch) = (self.variant.positions(), self.tile_pitch());
        let ([input_stride, sums_stride], size) =
            (self.strides(), if format.operand().is_integer() { 1 } else { 4 });
        let [plane, top, _] = self.geometry.locate(pixel);
        let (screen_scratch, scratch) = scratch.split_at_mut(self.screen_bytes());
        let mut screen = self.fallback.as_ref().and_then(Fallback::survey).map(|survey| {
            let image = cast_slice(call.input.from(plane * self.geometry.y.input * x.input));
            Screen::new(format.isa(), &self.geometry, side, image, survey, top / side, screen_scratch)
        });
        // The direct sums come last, and use the same scratch again.
        let mut unused = &mut *scratch;
        let [transformed, sums, pixel_sums] =
            self.scratch_parts().map(|bytes| take::<f32>(&mut unused, bytes));
        let (channels, across) = (output.columns() / size, x.output.div_ceil(side));
        let all = top / side * across..(top + output.rows() / x.output).div_ceil(side) * across;
        let block = all.len().div_ceil(all.len().div_ceil(BLOCK));
        for first in all.clone().step_by(block) {
            let tiles = first..all.end.min(first + block);
            if let Some(screen) = &mut screen {
                screen.advance_to(tiles.end);
                if tiles.clone().all(|tile| screen.is_marked(tile)) {
                    continue;
                }
            }
            self.transform_input(call, plane, tiles.clone(), transformed);
            for offset in (0..channels).step_by(self.width) {
                let (first, columns) = (channel + offset, self.width.min(channels - offset));
                let panels = &self.weights.panels[positions * format.packed_bytes(first, self.steps)..];
                let panels = panels.chunks(format.packed_bytes(columns, self.steps)).take(positions);
                for (position, panel) in panels.enumerate() {
                    let rows = &cast_slice(transformed)[position * input_stride..];
                    let padded_columns = columns.next_multiple_of(format.isa().lanes());
                    let target =
                        MatMut::new(&mut sums[position * sums_stride / 4..], tiles.len(), padded_columns);
                    multiply(
                        format,
                        &Lhs::matrix(rows, tile_pitch, self.steps),
                        panel,
                        &Default::default(),
                        target,
                    );
                }
                let sums = Sums { data: sums, stride: sums_stride / 4, tiles: tiles.clone() };
                let target = output.block(0..output.rows(), offset * size..(offset + columns) * size);
                match format.operand().is_integer() {
                    true => self.finish_bytes(call, sums, [pixel, first], target, pixel_sums),
                    false => self.finish_floats(call, sums, [pixel, first], target.cast()),
                }
            }
        }
        self.epilogue.activate(output.reborrow());
        if let (Some(fallback), Some(screen)) = (&self.fallback, &screen) {
            fallback.recompute(call, &self.geometry, screen, [pixel, channel], output, scratch);
        }
    }

    fn transform_input(&self, call: &Call<'_>, plane: usize, tiles: Range<usize>, transformed: &mut [f32]) {
        let (Geometry { y, x, channels, .. }, isa) = (self.geometry, self.format.isa());
        let (data, shape) = (call.input.from(plane * y.input * x.input), [y.input, x.input, channels]);
        let ([stride, _], pitch) = (self.strides(), self.tile_pitch() / 4);
        for (index, [line, column]) in tiles.map(|tile| self.corner(tile)).enumerate() {
            let corner =
                [line.wrapping_sub(y.pad_before), column.wrapping_sub(x.pad_before)].map(usize::cast_signed);
            let target = &mut transformed[index * pitch..];
            if self.format.operand().is_integer() {
                let (image, values) =
                    (Image { data, shape }, (self.bytes.mask, self.bytes.zero(call, 0) as i8));
                integers::transform_input(
                    self.variant,
                    isa,
                    image,
                    values,
                    corner,
                    (cast_slice_mut(target), stride / 2),
                );
            } else {
                self.variant.transform_input(
                    isa,
                    Image { data: cast_slice(data), shape },
                    corner,
                    target,
                    stride / 4,
                );
            }
        }
    }

    /// `output` is whole lines of a panel's channels, from `[pixel, channel]` on.
    fn finish_floats(
        &self,
        call: &Call<'_>,
        sums: Sums<'_>,
        [pixel, channel]: [usize; 2],
        mut output: MatMut<'_, f32>,
    ) {
        let (isa, width, [_, top, _]) =
            (self.format.isa(), self.geometry.x.output, self.geometry.locate(pixel));
        let (bottom, pitch) = (top + output.rows() / width, output.columns().next_multiple_of(isa.lanes()));
        for (index, [line, column]) in sums.tiles.map(|tile| self.corner(tile)).enumerate() {
            let start = (line.max(top) - top) * width + column;
            let finish = Finish {
                bias: &self.epilogue.start[channel..],
                residual: self.epilogue.residual(call, [pixel + start, channel]),
                clamp: self.epilogue.clamp.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]),
            };
            let part = [top.saturating_sub(line), bottom - line, width - column, width];
            let target = output.block(start..output.rows(), 0..output.columns());
            self.variant.transform_output(
                isa,
                (&sums.data[index * pitch..], sums.stride),
                part,
                &finish,
                target,
            );
        }
    }

    /// Like [`Self::finish_floats`].
    fn finish_bytes(
        &self,
        call: &Call<'_>,
        Sums { data, stride, tiles }: Sums<'_>,
        [pixel, channel]: [usize; 2],
        mut output: MatMut<'_, u8>,
        pixel_sums: &mut [f32],
    ) {
        let Some(requantize) = self.epilogue.requantize(channel) else { return };
        let (isa, width, [_, top, _]) =
            (self.format.isa(), self.geometry.x.output, self.geometry.locate(pixel));
        let (lines, columns) = (top..top + output.rows() / width, output.columns());
        let (pitch, side) = (columns.next_multiple_of(isa.lanes()), self.variant.tile());
        let pixel_sums = &mut pixel_sums[..side * side * tiles.len() * pitch];
        integers::transform_output(
            self.variant,
            isa,
            (data, stride),
            &self.epilogue.start[channel..][..columns],
            pixel_sums,
        );
        for run in pieces(tiles.start, tiles.len(), width.div_ceil(side)) {
            let [line, column] = self.corner(tiles.start + run.start);
            for y in (0..side).filter(|y| lines.contains(&(line + y))) {
                let (start, count) =
                    ((line + y - top) * width + column, (side * run.len()).min(width - column));
                let addend = self.epilogue.addend(call, [pixel + start, channel]);
                let epilogue =
                    ByteEpilogue { start: None, remainders: &[], excess: None, requantize, addend };
                let sums = &pixel_sums[side * (y * tiles.len() + run.start) * pitch..];
                product::requantize(
                    isa,
                    (sums, pitch),
                    &epilogue,
                    output.block(start..start + count, 0..columns),
                );
            }
        }
    }
}

/// The products of some tiles and one panel, with the elements between positions.
struct Sums<'a> {
    data: &'a [f32],
    stride: usize,
    tiles: Range<usize>,
}

impl Stage for Winograd {
    fn run(
        &self,
        call: &Call<'_>,
        [pixel, channel]: [usize; 2],
        mut output: MatMut<'_, u8>,
        scratch: &mut [u8],
    ) {
        for rows in pieces(pixel, output.rows(), self.geometry.plane()) {
            self.run_image(
                call,
                [pixel + rows.start, channel],
                output.block(rows, 0..output.columns()),
                scratch,
            );
        }
    }

    fn scratch_bytes(&self) -> usize {
        let transforms: usize = self.scratch_parts().map(padded).iter().sum();
        let direct = self.fallback.as_ref().map_or(0, |fallback| fallback.direct.scratch_bytes());
        self.screen_bytes() + transforms.max(direct)
    }

    fn grain(&self, cpu: &CpuModel) -> Grain {
        let geometry = &self.geometry;
        let transform = transform_cycles(geometry, self.format, self.variant, geometry.channels);
        Grain {
            unit: [self.variant.tile() * geometry.x.output, self.width],
            cycles: geometry.batch * cycles_per_image(cpu, geometry, self.format, self.variant),
            repeated: [
                self.weights.panels.len() / cpu.shared_cache_bytes_per_cycle,
                geometry.batch * transform,
            ],
            restaged: geometry.batch * transform,
        }
    }

    fn record(&self) -> Record {
        let side = self.variant.tile();
        stage::record(format!("winograd F({side}x{side}, 3x3), panels of {}", self.width), self.format)
    }
}
