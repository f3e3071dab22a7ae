//! 3x3 convolution with fewer multiplications, for larger weights.

use std::sync::Arc;

use inferrite_core::backend::{Context, Record};
use inferrite_core::{AlignedBytes, Result};
use inferrite_kernels::product::winograd::{Finish, Image, Variant};
use inferrite_kernels::product::{Format, Lhs, multiply, pack_columns};
use inferrite_kernels::{Isa, MatMut};

use super::dense::BYTES_PER_CYCLE;
use super::epilogue::Epilogue;
use super::geometry::Geometry;
use super::pages::Pages;
use super::stage::{self, Call, Grain, Stage};
use super::take;
use super::unit::{Arithmetic, Unit};
use crate::parallel::{Split, padded, threads_for};

/// The most tiles that are transformed before they are multiplied: enough to repay fetching the weights, few
/// enough to stay in the second-level cache.
const BLOCK: usize = 32;

/// About what a core can fetch from main memory in a cycle, when other cores want it too.
const MEMORY_BYTES_PER_CYCLE: usize = 5;

/// Panel by panel, and within each, position by position.
struct Weights(Pages);

pub(super) struct Winograd {
    geometry: Geometry,
    variant: Variant,
    format: Format,
    width: usize,
    weights: Arc<Weights>,
    epilogue: Epilogue,
}

impl Winograd {
    pub fn fits(unit: &Unit<'_>) -> bool {
        let geometry @ Geometry { y, x, .. } = unit.geometry;
        let plain = [y, x].iter().all(|sweep| (sweep.kernel, sweep.stride, sweep.dilation) == (3, 1, 1));
        plain && geometry.is_planar() && geometry.groups == 1 && unit.arithmetic == Arithmetic::Float
    }

    /// The faster variant that clearly beats a direct product in `direct`'s format and is granted its memory.
    pub fn variant(direct: Format, unit: &Unit<'_>, context: &Context<'_>) -> Option<Variant> {
        let geometry = Some(unit.geometry).filter(|_| Self::fits(unit))?;
        let to_beat = geometry.multiply_adds() / geometry.batch / direct.rate() / 8 * 7;
        let cycles = |variant| cycles_per_image(&geometry, Format::f32(direct.isa()), variant);
        let extra = |variant: Variant| (variant.positions() - 9) * geometry.channels * geometry.outputs * 4;
        let mut variants = [Variant::F4, Variant::F2];
        variants.sort_by_key(|&variant| cycles(variant));
        (variants.into_iter()).find(|&variant| {
            cycles(variant) < to_beat && context.weights.grant(unit.filter.constant.id(), extra(variant))
        })
    }

    pub fn new(isa: Isa, variant: Variant, unit: &Unit<'_>, context: &Context<'_>) -> Result<Self> {
        let (geometry, format, key) =
            (unit.geometry, Format::f32(isa), [variant.tile(), isa.lanes()].map(|n| n as u64));
        let weights = context
            .weights
            .get_or_pack([unit.filter.constant.id()], &key, || pack(unit, format, variant, context))?;
        let epilogue = Epilogue::new(isa, unit, format.operand(), &[])?;
        Ok(Self { geometry, variant, format, width: format.panel_width(geometry.outputs), weights, epilogue })
    }

    /// The elements between tiles, and between positions, of the transformed input and of the sums.
    fn pitches(&self) -> [[usize; 2]; 2] {
        // An odd number of cache lines between positions keeps them in different sets.
        let pitches = |channels: usize| [channels, (BLOCK * channels).next_multiple_of(32) + 16];
        [pitches(self.geometry.channels.next_multiple_of(self.format.isa().lanes())), pitches(self.width)]
    }

    /// Computes whole lines of one image.
    fn run_image(
        &self,
        call: &Call<'_>,
        [pixel, channel]: [usize; 2],
        mut output: MatMut<'_, f32>,
        mut scratch: &mut [u8],
    ) {
        let (Geometry { y, x, channels, .. }, variant, format) = (self.geometry, self.variant, self.format);
        let (isa, side, positions) = (format.isa(), variant.tile(), variant.positions());
        let [[tile_pitch, input_stride], [sums_pitch, sums_stride]] = self.pitches();
        let [transformed, sums] =
            [input_stride, sums_stride].map(|stride| take::<f32>(&mut scratch, positions * stride * 4));
        let [plane, top, _] = self.geometry.locate(pixel);
        let bottom = top + output.rows() / x.output;
        let data = bytemuck::cast_slice(call.input.from(plane * y.input * x.input));
        let image = Image { data, shape: [y.input, x.input, channels] };

        // Tiles are counted from the image's corner, so that results do not depend on how threads share it.
        let across = x.output.div_ceil(side);
        let tiles = top / side * across..bottom.div_ceil(side) * across;
        let corner = |tile: usize| [tile / across * side, tile % across * side];
        let block = tiles.len().div_ceil(tiles.len().div_ceil(BLOCK));
        for first in tiles.clone().step_by(block) {
            let corners = (first..tiles.end.min(first + block)).map(corner);
            let count = corners.len();
            for (index, [line, column]) in corners.clone().enumerate() {
                let corner = [line.wrapping_sub(y.pad_before), column.wrapping_sub(x.pad_before)]
                    .map(usize::cast_signed);
                variant.transform_input(
                    isa,
                    image,
                    corner,
                    &mut transformed[index * tile_pitch..],
                    input_stride,
                );
            }
            for offset in (0..output.columns()).step_by(self.width) {
                let (first, columns) = (channel + offset, self.width.min(output.columns() - offset));
                let panels = &self.weights.0[positions * format.packed_bytes(first, channels)..];
                for (position, panel) in
                    panels.chunks(format.packed_bytes(columns, channels)).take(positions).enumerate()
                {
                    let lhs = Lhs::matrix(
                        bytemuck::cast_slice(&transformed[position * input_stride..]),
                        tile_pitch * 4,
                        channels,
                    );
                    let mut target = MatMut::new(&mut sums[position * sums_stride..], count, sums_pitch);
                    let padded_columns = columns.next_multiple_of(isa.lanes());
                    multiply(
                        format,
                        &lhs,
                        panel,
                        &Default::default(),
                        target.block(0..count, 0..padded_columns),
                    );
                }
                for (index, [line, column]) in corners.clone().enumerate() {
                    let start = (line.max(top) - top) * x.output + column;
                    let finish = Finish {
                        bias: &self.epilogue.start[first..],
                        residual: self.epilogue.residual(call, [pixel + start, first]),
                        clamp: self.epilogue.clamp.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]),
                    };
                    let part = [top.saturating_sub(line), bottom - line, x.output - column, x.output];
                    let target = output.block(start..output.rows(), offset..offset + columns);
                    variant.transform_output(
                        isa,
                        (&sums[index * sums_pitch..], sums_stride),
                        part,
                        &finish,
                        target,
                    );
                }
            }
        }
        self.epilogue.activate(output.cast());
    }
}

impl Stage for Winograd {
    fn run(&self, call: &Call<'_>, [pixel, channel]: [usize; 2], output: MatMut<'_, u8>, scratch: &mut [u8]) {
        let mut output = output.cast::<f32>();
        for rows in super::pieces(pixel, output.rows(), self.geometry.plane()) {
            self.run_image(
                call,
                [pixel + rows.start, channel],
                output.block(rows, 0..output.columns()),
                scratch,
            );
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.pitches().iter().map(|[_, stride]| padded(self.variant.positions() * stride * 4)).sum()
    }

    fn grain(&self) -> Grain {
        let geometry = &self.geometry;
        let transform = transform_cycles(geometry, self.format, self.variant, geometry.channels);
        Grain {
            unit: [self.variant.tile() * geometry.x.output, self.width],
            cycles: geometry.batch * cycles_per_image(geometry, self.format, self.variant),
            repeated: [self.weights.0.len() / BYTES_PER_CYCLE, geometry.batch * transform],
            restaged: geometry.batch * transform,
        }
    }

    fn record(&self) -> Record {
        let side = self.variant.tile();
        stage::record(format!("winograd F({side}x{side}, 3x3), panels of {}", self.width), self.format)
    }
}

fn tiles(geometry: &Geometry, variant: Variant) -> usize {
    geometry.y.output.div_ceil(variant.tile()) * geometry.x.output.div_ceil(variant.tile())
}

fn transform_cycles(geometry: &Geometry, format: Format, variant: Variant, channels: usize) -> usize {
    tiles(geometry, variant) * channels.div_ceil(format.isa().lanes()) * variant.positions() * 4
}

fn cycles_per_image(geometry: &Geometry, format: Format, variant: Variant) -> usize {
    let weights = variant.positions() * geometry.channels * geometry.outputs;
    let products = (tiles(geometry, variant).saturating_mul(weights) / format.rate())
        .max(weights * 4 / MEMORY_BYTES_PER_CYCLE);
    products + transform_cycles(geometry, format, variant, geometry.channels + geometry.outputs)
}

fn pack(
    unit: &Unit<'_>,
    format: Format,
    variant: Variant,
    context: &Context<'_>,
) -> Result<(Weights, usize)> {
    let (Geometry { channels, outputs, .. }, data) = (unit.geometry, unit.filter.constant.read()?);
    let (width, positions) = (format.panel_width(outputs), variant.positions());
    let (panels, panel_bytes) = (outputs.div_ceil(width), positions * format.packed_bytes(width, channels));
    let mut packed = Pages::zeroed(panels * panel_bytes)?;
    let threads = threads_for(packed.len(), context.executor);
    let split = Split { tile: [1, usize::MAX], threads, scratch: format.packed_bytes(width, 9 * channels) };
    let target = MatMut::new(&mut packed, panels, panel_bytes);
    split.run(
        context.executor,
        target,
        &mut AlignedBytes::zeroed(split.scratch_bytes())?,
        &|[index, _], mut panel, plain| {
            let (columns, pitch) = (width.min(outputs - index * width), 9 * channels * 4);
            let plain = &mut plain[..format.packed_bytes(columns, 9 * channels)];
            pack_columns(format, &data.bytes()[index * width * pitch..], pitch, columns, 9 * channels, plain);
            variant.transform_filter(
                format.isa(),
                bytemuck::cast_slice(plain),
                bytemuck::cast_slice_mut(panel.row(0)),
            );
        },
    );
    Ok((Weights(packed), panels * panel_bytes))
}
