//! Depthwise layers whose output lines have only a few pixels: a step of a streaming model, or a narrow image.
//!
//! A tile along such a line would be mostly idle, and interleaving bytes would take longer than multiplying them. So
//! each pixel is summed by itself, straight from the input, and the loops go down the image's columns.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Context, Record};
use inferrite_core::layer::WindowAxis;
use inferrite_core::{AlignedBytes, Result, TensorInfo};
use inferrite_kernels::product::{
    OperandType, PixelTaps, ProductFormat, StridedRows, TapInput, TapSteps, Word,
};
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::{Isa, MatMut};

use crate::cpu::CpuModel;
use crate::products::arithmetic::{Arithmetic, InputEncoding};
use crate::products::conversion::{centering, requantize_rows, sums_bytes};
use crate::products::epilogue::Epilogue;
use crate::products::fused::FusedProduct;
use crate::products::geometry::Geometry;
use crate::products::partition::{BlockSize, WorkEstimate};
use crate::products::scratch::take;
use crate::products::stage::{self, OutputIndex, Stage, StageInputs};
use crate::products::weights::WeightSums;
use crate::ranges::divide;

/// The longest output line that is narrow, under any filter and under one of a single row or column. The line kernel
/// gains less from those.
const MAX_WIDTH: usize = 3;
const MAX_WIDTH_UNDER_ONE_ROW_OR_COLUMN: usize = 7;

/// About how many sums are computed before their epilogue, so that they stay in the first-level cache.
const BLOCK_SUMS: usize = 2048;

/// The estimated cost of the epilogue, for each vector of results. A tap takes about a cycle.
const EPILOGUE_CYCLES: usize = 5;

pub(super) struct Narrow {
    geometry: Geometry,
    arithmetic: Arithmetic,
    weights: Arc<TapWeights>,
    /// What the sums start from: `f32`, or `i32` with no share of the input's zero point.
    bias: Vec<Word>,
    epilogue: Epilogue,
    /// The most lines in a block.
    block_lines: usize,
}

/// A filter as [`weights_by_tap`] writes it.
struct TapWeights {
    floats: AlignedBytes,
    channel_sums: WeightSums,
}

/// Whether a product that the depthwise stages take has the sizes and the types for [`Narrow`].
pub(in crate::products) fn is_narrow(product: &FusedProduct<'_>) -> bool {
    let geometry @ Geometry { y, x, .. } = &product.geometry;
    let suits_arithmetic = match product.arithmetic {
        Arithmetic::Float => true,
        Arithmetic::Requantize { .. } => geometry.taps() <= PixelTaps::MAX_BYTE_TAPS,
        _ => false,
    };
    let max_width =
        if y.kernel == 1 || x.kernel == 1 { MAX_WIDTH_UNDER_ONE_ROW_OR_COLUMN } else { MAX_WIDTH };
    let keeps_channels = geometry.output_channels == geometry.input_channels;
    x.output <= max_width && geometry.taps() > 1 && keeps_channels && suits_arithmetic
}

/// Writes a depthwise filter of floats or bytes as `[tap][channel]`, in floats that are less any zero point.
pub(in crate::products) fn weights_by_tap(isa: Isa, filter: &TensorInfo, stored: &[u8], target: &mut [f32]) {
    let channels = filter.shape()[0];
    let taps = filter.elements() / channels;
    if !filter.is_quantized() {
        let size = size_of::<f32>();
        return transpose(
            isa,
            size,
            stored,
            taps * size,
            MatMut::new(cast_slice_mut(target), taps, channels * size),
        );
    }
    for (channel, weights) in stored.chunks_exact(taps).enumerate() {
        let center = centering(filter, channel);
        for (to, &byte) in target[channel..].iter_mut().step_by(channels).zip(weights) {
            *to = center(byte) as f32;
        }
    }
}

/// An input of floats or bytes, as the kernel takes it.
pub(in crate::products) fn tap_input<'a>(arithmetic: &Arithmetic, data: &'a [u8]) -> TapInput<'a> {
    match arithmetic {
        Arithmetic::IntegerSums { input } | Arithmetic::Requantize { input, .. } => {
            TapInput::Bytes { data, signed: input.signed, zero_point: input.zero_point }
        }
        _ => TapInput::Floats(cast_slice(data)),
    }
}

/// The taps of one output position that meet the input.
#[derive(Clone, Copy)]
struct TapsInside {
    first_input: usize,
    first_tap: usize,
    count: usize,
}

impl TapsInside {
    #[inline]
    fn of(axis: &WindowAxis, output: usize) -> Self {
        let start = output * axis.stride;
        // How many taps lie before a position, which counts the padding.
        let taps_before = |position: usize| match position.saturating_sub(start) {
            distance if distance == 0 || axis.dilation == 1 => distance.min(axis.kernel),
            distance => distance.div_ceil(axis.dilation).min(axis.kernel),
        };
        let first_tap = taps_before(axis.pad_before);
        let count = taps_before(axis.pad_before + axis.input) - first_tap;
        let first_input = if count == 0 { 0 } else { start + first_tap * axis.dilation - axis.pad_before };
        Self { first_input, first_tap, count }
    }
}

impl Narrow {
    /// `None` unless the product [is narrow](is_narrow) and its weights are finite, since padding is skipped.
    pub fn new(isa: Isa, product: &FusedProduct<'_>, context: &Context<'_>) -> Result<Option<Self>> {
        if !is_narrow(product) {
            return Ok(None);
        }
        let FusedProduct { geometry, arithmetic, filter, .. } = *product;
        let weights = context.weights.get_or_pack([filter.constant.id()], &[], || {
            let (info, data) = (filter.constant.info(), filter.constant.read()?);
            let mut floats = AlignedBytes::zeroed(info.elements() * size_of::<f32>())?;
            weights_by_tap(isa, info, data.bytes(), cast_slice_mut(&mut floats));
            let channel_sums = match filter.quantization() {
                Some(_) => WeightSums::of(&filter.centered(data.bytes(), geometry.taps()), geometry.taps()),
                None => WeightSums::default(),
            };
            let bytes = floats.len();
            Ok((TapWeights { floats, channel_sums }, bytes))
        })?;
        if !cast_slice::<_, f32>(&weights.floats).iter().all(|weight| weight.is_finite()) {
            return Ok(None);
        }

        let is_float = arithmetic == Arithmetic::Float;
        let operand = if is_float { OperandType::F32 } else { OperandType::I8 };
        let epilogue = Epilogue::new(isa, product, operand, &weights.channel_sums, context)?;
        let bias = if is_float {
            cast_slice(&epilogue.terms.float_bias).to_vec()
        } else {
            // The kernel subtracts the input's zero point itself, so its share goes back into the bias.
            let zero_point = InputEncoding::new(&arithmetic, operand).zero_point;
            let folded = epilogue.terms.integer_bias.iter().zip(&weights.channel_sums.signed);
            folded
                .map(|(bias, sum)| bias.wrapping_add(sum.wrapping_mul(zero_point)).cast_unsigned())
                .collect()
        };
        let block_lines =
            (BLOCK_SUMS / (geometry.x.output * geometry.output_channels)).clamp(1, geometry.y.output);
        Ok(Some(Self { geometry, arithmetic, weights, bias, epilogue, block_lines }))
    }

    /// Writes the sums of `lines` whole lines of one plane, from `first_line` on.
    fn sum(&self, input: TapInput<'_>, plane: usize, first_line: usize, lines: usize, sums: &mut [Word]) {
        let Geometry { z, y, x, output_channels: channels, .. } = &self.geometry;
        let (image, depth) = divide(plane, z.output);
        let along_z = TapsInside::of(z, depth);
        let line_len = x.input * channels;
        // A step that is never taken may be vast.
        let steps = |inside: TapsInside, axis: &WindowAxis, input_pitch: usize, taps_apart: usize| TapSteps {
            count: inside.count,
            input: axis.dilation.wrapping_mul(input_pitch),
            weights: (taps_apart * channels).cast_signed(),
        };
        let mut done = 0;
        while done < lines {
            let along_y = TapsInside::of(y, first_line + done);
            // Lines whose windows lie wholly inside have the same taps.
            let is_whole = |line: usize| TapsInside::of(y, first_line + line).count == y.kernel;
            let end = if along_y.count == y.kernel {
                (done + 1..lines).rfind(|&line| is_whole(line))
            } else {
                None
            };
            let pixels = end.unwrap_or(done) + 1 - done;
            let input_line = (image * z.input + along_z.first_input) * y.input + along_y.first_input;
            let filter_row = along_z.first_tap * y.kernel + along_y.first_tap;
            for column in 0..x.output {
                let along_x = TapsInside::of(x, column);
                let across_planes = steps(along_z, z, y.input * line_len, y.kernel * x.kernel);
                let (down, along) = (steps(along_y, y, line_len, x.kernel), steps(along_x, x, *channels, 1));
                let taps = PixelTaps {
                    pixels,
                    channels: *channels,
                    first_input: input_line * line_len + along_x.first_input * channels,
                    first_weight: (filter_row * x.kernel + along_x.first_tap) * channels,
                    // The innermost loop should be the longest.
                    axes: if x.kernel == 1 {
                        [across_planes, along, down]
                    } else {
                        [across_planes, down, along]
                    },
                    input_step: y.stride.wrapping_mul(line_len),
                    output_step: x.output * channels,
                };
                let target = &mut sums[(done * x.output + column) * channels..];
                taps.sum(self.epilogue.isa, input, cast_slice(&self.weights.floats), &self.bias, target);
            }
            done += pixels;
        }
    }
}

impl Stage for Narrow {
    fn run(
        &self,
        inputs: &StageInputs<'_>,
        at: OutputIndex,
        mut output: MatMut<'_, u8>,
        mut scratch: &mut [u8],
    ) {
        let Geometry { y, x, output_channels: channels, .. } = self.geometry;
        let sums = take::<Word>(&mut scratch, self.scratch_bytes());
        let input = tap_input(&self.arithmetic, inputs.input.starting_at(0));
        let mut done = 0;
        while done < output.rows() {
            let place = self.geometry.locate(at.pixel + done);
            let mut lines = self.block_lines.min(y.output - place.line);
            if lines * x.output > output.rows() - done {
                lines = (output.rows() - done) / x.output;
            }
            let mut target = output.block(done..done + lines * x.output, 0..output.columns());
            if let Some(requantize) = self.epilogue.requantize(0) {
                self.sum(input, place.plane, place.line, lines, sums);
                let sums = StridedRows { data: cast_slice(sums), stride: channels };
                requantize_rows(self.epilogue.isa, sums, requantize, target.reborrow());
            } else {
                let results = target.reborrow().cast().into_dense().expect("a granule has all channels");
                self.sum(input, place.plane, place.line, lines, results);
                self.epilogue.add_residual_and_clamp(inputs, at.plus_pixels(done), target.reborrow().cast());
            }
            self.epilogue.activate(0, target);
            done += lines * x.output;
        }
    }

    fn scratch_bytes(&self) -> usize {
        let sums = self.block_lines * self.geometry.x.output * self.geometry.output_channels;
        if self.arithmetic == Arithmetic::Float { 0 } else { sums_bytes(self.epilogue.isa, sums) }
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let geometry @ Geometry { x, output_channels: channels, .. } = self.geometry;
        let vectors = geometry.output_pixels() * channels.div_ceil(cpu.isa.lanes());
        let granule = BlockSize { pixels: x.output, channels };
        WorkEstimate::by_pixels_only(granule, vectors.saturating_mul(geometry.taps() + EPILOGUE_CYCLES))
    }

    fn record(&self) -> Record {
        stage::record("depthwise, pixel by pixel".into(), ProductFormat::f32(self.epilogue.isa))
    }
}
