//! 3x3 convolution by Winograd's algorithm: fewer multiplications, at the price of larger weights.
//!
//! [`inferrite_kernels::product::winograd`] has the transforms, and defines *tile*, *square* and *position*. This
//! module runs them around the ordinary GEMM kernel, for a block of up to 32 tiles at a time:
//!
//! ```text
//!          transform          for each panel of output channels:             transform back,
//!          each square        one GEMM for each position                     with the epilogue
//! input ───────────────> [position][tile][input channel] ──> [position][tile][channel] ───────────> output
//!                                                         ^
//!                        weights: [panel][position] ──────┘
//! ```
//!
//! | Module | Its job |
//! |---|---|
//! | `choice`, `budget` | Whether the algorithm pays, and whether the plan has the memory for it |
//! | `weights` | Transforming the filter |
//! | `computed` | The stage for floats whose weights a run computes |
//! | `output` | Transforming sums back into pixels |
//! | `filter_stats`, `screen`, `fallback` | For floats: finding the tiles that it would get wrong, and recomputing them |

mod budget;
mod choice;
mod computed;
mod fallback;
mod filter_stats;
mod output;
mod screen;
mod weights;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::Result;
use inferrite_core::backend::{Context, Record};
use inferrite_kernels::MatMut;
use inferrite_kernels::product::winograd::{Corner, FILTER_TAPS, Image, Variant, floats, integers};
use inferrite_kernels::product::{
    FloatEpilogue, Lhs, OperandType, ProductFormat, Word, multiply_floats, multiply_integers,
};

pub(super) use self::choice::{applies, beats, choose_variant};
use self::choice::{cycles_per_image, transform_cycles, transformed_format};
pub(super) use self::computed::ComputedWinograd;
use self::fallback::{DirectSums, Fallback};
use self::filter_stats::FilterStats;
use self::output::PanelOutput;
use self::screen::Screen;
use self::weights::{TransformedPanels, TransformedWeights};
use super::arithmetic::{Arithmetic, InputEncoding};
use super::epilogue::Epilogue;
use super::fused::FusedProduct;
use super::gemm::ImplicitGemm;
use super::geometry::Geometry;
use super::partition::{BlockSize, WorkEstimate};
use super::scratch::{take, total_bytes};
use super::stage::{self, OutputIndex, Stage, StageInputs};
use super::weights::PanelLayout;
use crate::cpu::CpuModel;
use crate::ranges::{cut_offsets, even_part_len};

/// The most tiles that are transformed before they are multiplied: enough to repay fetching the weights, few
/// enough to stay in the second-level cache.
const MAX_BLOCK_TILES: usize = 32;

/// The input's transform reads bytes as signed.
const BYTE_OPERAND: OperandType = OperandType::I8;

/// The sizes of the transforms and the products, for any weights.
struct Winograd {
    geometry: Geometry,
    variant: Variant,
    format: ProductFormat,
    /// The layout of the plain filter, with a span for each tap. A position's panel is like one such span.
    layout: PanelLayout,
    encoding: InputEncoding,
    /// The bytes of an input or output element.
    element_size: usize,
}

/// What a run takes from the filter and the bias.
struct RunFilter<'a> {
    panels: TransformedPanels<'a>,
    float_bias: &'a [f32],
    /// `None` for computed weights, whose results are floats with nothing but a bias.
    epilogue: Option<&'a Epilogue>,
    /// `None` for bytes, whose transforms are exact.
    stats: Option<FilterStats<&'a [f32]>>,
    /// Recomputes the tiles that the screen marks.
    direct_sums: &'a DirectSums<'a>,
}

/// The stage for constant weights.
struct ConstantWinograd {
    winograd: Winograd,
    weights: Arc<TransformedWeights>,
    epilogue: Epilogue,
    /// `None` for bytes.
    fallback: Option<Fallback>,
}

/// The stage for a variant that [`choose_variant`] gave. That is the implicit GEMM after all, if the filter's
/// values turn out not to suit the transforms.
pub(super) fn create_stage(
    cpu: &CpuModel,
    variant: Variant,
    product: &FusedProduct<'_>,
    context: &Context<'_>,
) -> Result<Box<dyn Stage>> {
    let format = transformed_format(cpu.isa, product);
    let fallback = if format.operand().is_integer() {
        None
    } else {
        let fallback = Fallback::new(ImplicitGemm::new(cpu, format, product, context)?, product, context)?;
        if fallback.filter_stats().is_none() {
            return Ok(Box::new(fallback.gemm));
        }
        Some(fallback)
    };
    let winograd @ Winograd { layout, .. } =
        Winograd::new(product.geometry, &product.arithmetic, variant, format);
    let key = [variant.tile_side(), cpu.isa.lanes()].map(|number| number as u64);
    let weights = context.weights.get_or_pack([product.filter.constant.id()], &key, || {
        let weights = match &fallback {
            Some(fallback) => {
                TransformedWeights::of_floats(cpu, fallback.gemm.weights(), layout, variant, context)?
            }
            None => TransformedWeights::of_bytes(cpu, product.filter, layout, variant, context)?,
        };
        let bytes = weights.bytes.len();
        Ok((weights, bytes))
    })?;
    let epilogue = Epilogue::new(cpu.isa, product, BYTE_OPERAND, &weights.column_sums, context)?;
    Ok(Box::new(ConstantWinograd { winograd, weights, epilogue, fallback }))
}

/// The output pixel at which a tile starts.
#[derive(Clone, Copy)]
struct TileCorner {
    line: usize,
    column: usize,
}

/// The distance between positions in a buffer with this many bytes for each tile. It is an odd number of cache
/// lines, which keeps the positions in different sets of the cache.
fn position_stride(tile_bytes: usize) -> usize {
    const CACHE_LINE_BYTES: usize = 64;
    (MAX_BLOCK_TILES * tile_bytes).next_multiple_of(2 * CACHE_LINE_BYTES) + CACHE_LINE_BYTES
}

impl Winograd {
    fn new(geometry: Geometry, arithmetic: &Arithmetic, variant: Variant, format: ProductFormat) -> Self {
        Self {
            geometry,
            variant,
            format,
            layout: PanelLayout::new(
                format,
                1,
                geometry.output_channels,
                FILTER_TAPS,
                geometry.input_channels,
            ),
            encoding: InputEncoding::new(arithmetic, BYTE_OPERAND),
            element_size: arithmetic.output_size(),
        }
    }

    fn is_integer(&self) -> bool {
        self.format.operand().is_integer()
    }

    fn panel_width(&self) -> usize {
        self.layout.panel_width
    }

    /// The bytes of a tile's transformed input at one position.
    fn tile_input_bytes(&self) -> usize {
        let group = if self.is_integer() { integers::CHANNEL_GROUP } else { self.format.isa().lanes() };
        self.geometry.input_channels.next_multiple_of(group) * self.format.operand().size()
    }

    /// The bytes between positions in the transformed input.
    fn input_stride(&self) -> usize {
        position_stride(self.tile_input_bytes())
    }

    /// The words between positions in the sums.
    fn sums_stride(&self) -> usize {
        position_stride(self.panel_width() * size_of::<Word>()) / size_of::<Word>()
    }

    fn transformed_input_bytes(&self) -> usize {
        self.variant.positions() * self.input_stride()
    }

    fn sums_bytes(&self) -> usize {
        self.variant.positions() * self.sums_stride() * size_of::<Word>()
    }

    /// Integer sums are transformed back into a buffer, and requantized from there.
    fn pixel_sums_bytes(&self) -> usize {
        let pixels = if self.is_integer() { MAX_BLOCK_TILES * self.variant.tile_side().pow(2) } else { 0 };
        pixels * self.panel_width() * size_of::<i32>()
    }

    fn screen_bytes(&self) -> usize {
        if self.is_integer() { 0 } else { Screen::scratch_bytes(&self.geometry, self.variant.tile_side()) }
    }

    fn tiles_across(&self) -> usize {
        self.geometry.x.output.div_ceil(self.variant.tile_side())
    }

    /// Where a tile starts. Tiles are counted from the image's corner, so that results do not depend on how
    /// threads share it.
    fn corner(&self, tile: usize) -> TileCorner {
        let side = self.variant.tile_side();
        let across = self.tiles_across();
        TileCorner { line: tile / across * side, column: tile % across * side }
    }

    /// Computes whole lines of one image.
    fn run_image(
        &self,
        inputs: &StageInputs<'_>,
        filter: &RunFilter<'_>,
        at: OutputIndex,
        mut output: MatMut<'_, u8>,
        scratch: &mut [u8],
    ) {
        let Geometry { y, x, .. } = self.geometry;
        let side = self.variant.tile_side();
        let place = self.geometry.locate(at.pixel);
        let image = inputs.input.starting_at(place.plane * y.input * x.input);
        let lines = place.line..place.line + output.rows() / x.output;
        let channels = output.columns() / self.element_size;

        let (screen_scratch, scratch) = scratch.split_at_mut(self.screen_bytes());
        let mut screen = filter.stats.map(|stats| {
            let isa = self.format.isa();
            Screen::new(
                isa,
                &self.geometry,
                side,
                cast_slice(image),
                stats,
                lines.start / side,
                screen_scratch,
            )
        });
        // The fallback comes last, and uses the same scratch again.
        let mut unused = &mut *scratch;
        let transformed = take(&mut unused, self.transformed_input_bytes());
        let sums = take(&mut unused, self.sums_bytes());
        let pixel_sums = take(&mut unused, self.pixel_sums_bytes());

        let all_tiles =
            lines.start / side * self.tiles_across()..lines.end.div_ceil(side) * self.tiles_across();
        let block_tiles = even_part_len(all_tiles.len(), MAX_BLOCK_TILES);
        for first_tile in all_tiles.clone().step_by(block_tiles) {
            let tiles = first_tile..all_tiles.end.min(first_tile + block_tiles);
            if let Some(screen) = &mut screen {
                screen.advance_to(tiles.end);
                if tiles.clone().all(|tile| screen.is_marked(tile)) {
                    continue;
                }
            }
            self.transform_input(image, tiles.clone(), transformed);
            for offset in (0..channels).step_by(self.panel_width()) {
                let end = channels.min(offset + self.panel_width());
                self.multiply(
                    filter.panels,
                    transformed,
                    tiles.len(),
                    at.channel + offset..at.channel + end,
                    sums,
                );
                let target = PanelOutput {
                    tiles: tiles.clone(),
                    lines: lines.clone(),
                    at: at.plus_channels(offset),
                    pixels: output
                        .block(0..output.rows(), offset * self.element_size..end * self.element_size),
                };
                if let Some(epilogue) = filter.epilogue.filter(|_| self.is_integer()) {
                    self.finish_bytes(inputs, epilogue, cast_slice(sums), pixel_sums, target);
                } else {
                    self.finish_floats(inputs, filter, cast_slice(sums), target);
                }
            }
        }
        if let Some(epilogue) = filter.epilogue {
            epilogue.activate(at.channel, output.reborrow());
        }
        if let Some(screen) = &screen {
            fallback::recompute(filter.direct_sums, &self.geometry, screen, at, output, scratch);
        }
    }

    fn transform_input(&self, image: &[u8], tiles: Range<usize>, transformed: &mut [u8]) {
        let Geometry { y, x, input_channels: channels, .. } = self.geometry;
        let isa = self.format.isa();
        let stride = self.input_stride() / self.format.operand().size();
        let tile_bytes = self.tile_input_bytes();
        for (index, tile) in tiles.enumerate() {
            let TileCorner { line, column } = self.corner(tile);
            let corner = Corner {
                top: line.wrapping_sub(y.pad_before).cast_signed(),
                left: column.wrapping_sub(x.pad_before).cast_signed(),
            };
            let target = &mut transformed[index * tile_bytes..];
            if self.is_integer() {
                let image = integers::ByteImage {
                    image: Image { data: image, height: y.input, width: x.input, channels },
                    sign_flip: self.encoding.sign_flip,
                    padding: self.encoding.zero_point as i8,
                };
                integers::transform_input(self.variant, isa, image, corner, cast_slice_mut(target), stride);
            } else {
                let image = Image { data: cast_slice(image), height: y.input, width: x.input, channels };
                floats::transform_input(self.variant, isa, image, corner, cast_slice_mut(target), stride);
            }
        }
    }

    /// At each position, multiplies the transformed input of this many tiles by the weights of one panel's channels.
    fn multiply(
        &self,
        weights: TransformedPanels<'_>,
        transformed: &[u8],
        tiles: usize,
        channels: Range<usize>,
        sums: &mut [Word],
    ) {
        let padded_channels = channels.len().next_multiple_of(self.format.isa().lanes());
        let tile_bytes = self.tile_input_bytes();
        let input_stride = self.input_stride();
        let sums_stride = self.sums_stride();
        // Each position is a product of its own, of one span.
        let format = PanelLayout { spans: 1, ..self.layout }.specialised_format();
        for (position, panel) in weights.of(&self.layout, channels).take(self.variant.positions()).enumerate()
        {
            let lhs =
                Lhs::matrix(&transformed[position * input_stride..], tile_bytes, self.layout.span_steps);
            let target = MatMut::new(&mut sums[position * sums_stride..], tiles, padded_channels);
            if self.is_integer() {
                multiply_integers(format, &lhs, panel, None, target.cast());
            } else {
                multiply_floats(format, &lhs, panel, &FloatEpilogue::default(), target.cast());
            }
        }
    }

    fn run(
        &self,
        inputs: &StageInputs<'_>,
        filter: &RunFilter<'_>,
        at: OutputIndex,
        mut output: MatMut<'_, u8>,
        scratch: &mut [u8],
    ) {
        for rows in cut_offsets(at.pixel, output.rows(), self.geometry.output_plane_pixels()) {
            self.run_image(
                inputs,
                filter,
                at.plus_pixels(rows.start),
                output.block(rows, 0..output.columns()),
                scratch,
            );
        }
    }

    /// `fallback` is the scratch of the direct sums.
    fn scratch_bytes(&self, fallback: usize) -> usize {
        let transforms =
            total_bytes([self.transformed_input_bytes(), self.sums_bytes(), self.pixel_sums_bytes()]);
        self.screen_bytes() + transforms.max(fallback)
    }

    /// The size of all the positions that come from one plain panel.
    fn transformed_panel_bytes(&self) -> usize {
        weights::panel_sizes(&self.layout, self.variant, 0).bytes
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let geometry = &self.geometry;
        let input_cycles =
            geometry.batch * transform_cycles(cpu.isa, geometry, self.variant, geometry.input_channels);
        WorkEstimate {
            granule: BlockSize {
                pixels: self.variant.tile_side() * geometry.x.output,
                channels: self.panel_width(),
            },
            cycles: geometry.batch.saturating_mul(cycles_per_image(cpu, geometry, self.format, self.variant)),
            weight_cycles: self.layout.total_panels() * self.transformed_panel_bytes()
                / cpu.shared_cache_bytes_per_cycle,
            input_cycles,
            recopy_cycles: input_cycles,
        }
    }

    fn record(&self) -> Record {
        let side = self.variant.tile_side();
        stage::record(
            format!("winograd F({side}x{side}, 3x3), panels of {}", self.panel_width()),
            self.format,
        )
    }
}

impl Stage for ConstantWinograd {
    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, output: MatMut<'_, u8>, scratch: &mut [u8]) {
        let filter = RunFilter {
            panels: self.weights.panels(),
            float_bias: &self.epilogue.terms.float_bias,
            epilogue: Some(&self.epilogue),
            stats: self.fallback.as_ref().and_then(Fallback::filter_stats),
            direct_sums: &|at, output, scratch| {
                if let Some(fallback) = &self.fallback {
                    fallback.gemm.run(inputs, at, output, scratch);
                }
            },
        };
        self.winograd.run(inputs, &filter, at, output, scratch);
    }

    fn scratch_bytes(&self) -> usize {
        self.winograd
            .scratch_bytes(self.fallback.as_ref().map_or(0, |fallback| fallback.gemm.scratch_bytes()))
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        self.winograd.estimate(cpu)
    }

    fn record(&self) -> Record {
        self.winograd.record()
    }
}
