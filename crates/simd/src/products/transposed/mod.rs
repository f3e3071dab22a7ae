//! Transposed convolution, as a matrix product followed by col2im.
//!
//! The product gives the *partial sums*: what each input pixel contributes through each tap, laid out as
//! `[input pixel][group][tap][channel]`. Each output pixel then adds up those that fall on it, so threads never
//! write to the same place. With three taps and a stride of 2:
//!
//! ```text
//! output position    0    1    2    3    4
//! input 0            t0   t1   t2
//! input 1                      t0   t1   t2
//! ```
//!
//! `axis` has that arithmetic, and `gather` the adding up. Depthwise layers have no matrix product: see `depthwise`.

mod axis;
mod depthwise;
mod gather;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Unsupported, Workload};
use inferrite_core::layer::TransposeConv;
use inferrite_core::{AxisSplit, Result};
use inferrite_kernels::product::{DynamicQuantParams, StridedRows};
use inferrite_kernels::{Isa, MatMut, RegionSize};

use self::axis::ScatterAxis;
use self::gather::Gather;
use super::arithmetic::{Arithmetic, QuantizedBytes};
use super::conversion::{Conversion, sums_bytes};
use super::dynamic::{Quantizer, with_quantization};
use super::geometry::Geometry;
use super::int16::{ExactSums, ScalarEpilogue};
use super::product::Product;
use super::scratch::{take, total_bytes};
use super::single::SingleStage;
use super::stage;
use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};
use crate::ranges::{cut_into, cut_offsets};

/// The most partial sums of a layer, since they are all in scratch at once. With 32-bit addresses, there are
/// fewer, so that their bytes can be counted.
const MAX_PARTIAL_SUMS: usize = 1 << if usize::BITS < 64 { 27 } else { 32 };

/// About how many outputs are added up at once, so that they stay in the first-level cache from tap to tap.
const PART_ELEMENTS: usize = 4096;

/// The estimated partial sums that are added up in a cycle.
const SUMS_PER_CYCLE: usize = 4;

/// A validated transposed convolution.
pub(super) struct TransposedProduct<'a> {
    conv: &'a TransposeConv,
    /// The matrix product that gives the partial sums, but with the layer's own arithmetic and bias.
    product: Product<'a>,
}

#[derive(Clone, Copy)]
struct Axes {
    z: ScatterAxis,
    y: ScatterAxis,
    x: ScatterAxis,
}

impl<'a> TransposedProduct<'a> {
    pub fn new(conv: &'a TransposeConv, operation: &Operation<'a>) -> Result<Self, Unsupported> {
        let input = operation.input(0).info;
        let filter = operation.input(1).info;
        let pixels_of =
            |shape: &[usize]| shape.iter().fold(1, |pixels: usize, &size| pixels.saturating_mul(size));
        let arithmetic = Arithmetic::of(operation, pixels_of(&input.shape()[1..input.rank() - 1]))?;
        if arithmetic == Arithmetic::Half {
            return Err(Unsupported::element("input", input));
        }
        let AxisSplit { outer: pixels, len: channels, .. } = input.shape().around(input.rank() - 1);
        let AxisSplit { outer: columns, .. } = filter.shape().around(filter.rank() - 1);
        let partial_sums = pixels.saturating_mul(columns);
        if partial_sums > MAX_PARTIAL_SUMS {
            let what = "the number of partial products";
            return Err(Unsupported::Limit { what, value: partial_sums, limit: MAX_PARTIAL_SUMS });
        }
        let geometry = Geometry { groups: conv.groups, ..Geometry::matrix(pixels, channels, columns) };
        let columns_per_channel = columns / filter.shape()[0].max(1);
        Ok(Self {
            conv,
            product: Product { columns_per_channel, ..Product::new(operation, geometry, arithmetic)? },
        })
    }

    fn channels(&self) -> usize {
        self.product.weights.info.shape()[0]
    }

    /// The spatial axes. Those along which nothing happens are left out, so that a signal is one long line.
    fn axes(&self) -> Axes {
        let conv = self.conv;
        let all = (0..conv.output.len()).map(|axis| ScatterAxis {
            input: self.product.input.info.shape()[axis + 1],
            output: conv.output[axis].get(),
            kernel: self.product.weights.info.shape()[axis + 1],
            stride: conv.strides[axis],
            dilation: conv.dilations[axis],
            crop: conv.crop[axis],
        });
        let matters = |axis: &ScatterAxis| [axis.input, axis.output, axis.kernel] != [1; 3] || axis.crop != 0;
        let mut from_last = all.rev().filter(matters).map(ScatterAxis::without_idle_stride);
        let [x, y, z] = [(); 3].map(|()| from_last.next().unwrap_or(ScatterAxis::UNIT));
        Axes { z, y, x }
    }
}

/// How the output is divided into threads' shares, and those into parts of lines.
struct OutputParts {
    pixels: usize,
    /// The pixels in a line, and the most in a part.
    width: usize,
    part_pixels: usize,
    channels: usize,
    /// Each thread's scratch holds two sets of a part's integer sums.
    split: Split,
    sums_bytes: usize,
}

/// Some pixels of one output line.
struct LinePart {
    /// Counted through all planes and images.
    line: usize,
    columns: Range<usize>,
}

impl OutputParts {
    fn new(cpu: &CpuModel, layer: &TransposedProduct<'_>, executor: &dyn Executor) -> Self {
        let Product { geometry, arithmetic, output, .. } = layer.product;
        let (channels, x) = (layer.channels(), layer.axes().x);
        let pixels = output.info.elements() / channels;
        // Each part has two ends, at which the taps are added one by one.
        let part_pixels = (PART_ELEMENTS / channels).max(x.kernel.saturating_mul(16)).min(x.output);
        let sums_bytes =
            if arithmetic == Arithmetic::Float { 0 } else { sums_bytes(cpu.isa, part_pixels * channels) };
        let threads = cpu.threads_for(geometry.output_elements() / SUMS_PER_CYCLE, executor);
        let region = RegionSize::whole_rows(pixels.div_ceil(threads));
        let split = Split { region, threads, scratch: total_bytes([sums_bytes; 2]) };
        Self { pixels, width: x.output, part_pixels, channels, split, sums_bytes }
    }

    /// Calls `write`, on several threads, for parts that cover the output, with their pixels and the thread's scratch.
    fn for_each(
        &self,
        output: &mut [u8],
        scratch: &mut [u8],
        executor: &dyn Executor,
        write: impl Fn(&LinePart, &mut [u8], &mut [u8]) + Sync,
    ) {
        let pixel_bytes = output.len() / self.pixels;
        self.split.run(
            executor,
            MatMut::new(output, self.pixels, pixel_bytes),
            scratch,
            &|origin, task, scratch| {
                let count = task.rows();
                let task = task.into_dense().expect("a task has all channels");
                for piece in cut_offsets(origin.row, count, self.width) {
                    let first = origin.row + piece.start;
                    let (line, column) = (first / self.width, first % self.width);
                    for part in cut_into(piece.len(), self.part_pixels) {
                        let pixels =
                            &mut task[(piece.start + part.start) * pixel_bytes..][..part.len() * pixel_bytes];
                        write(
                            &LinePart { line, columns: column + part.start..column + part.end },
                            pixels,
                            scratch,
                        );
                    }
                }
            },
        );
    }

    /// Stores integer sums that hold their bias, as the results of some pixels.
    fn store(&self, conversion: &Conversion, sums: &[i32], part: &LinePart, pixels: &mut [u8]) {
        let (count, stride) = (part.columns.len(), self.channels);
        conversion.store(
            StridedRows { data: sums, stride },
            0,
            MatMut::new(pixels, count, pixels.len() / count),
        );
    }
}

/// What computes the partial sums, and what finishes their totals.
enum PartialSums {
    Floats(SingleStage),
    Bytes(SingleStage, Conversion),
    /// The bytes are multiplied with no zero point. One more pixel, of ones, gives the sums of the weights, with which
    /// each image's zero point is taken out afterwards.
    Dynamic(SingleStage, Conversion, Quantizer),
    Wide(ExactSums, ScalarEpilogue),
}

struct TransposedConv {
    isa: Isa,
    partial_sums: PartialSums,
    gather: Gather,
    parts: OutputParts,
    /// Whether the last tensor that it reads is a bias.
    has_bias: bool,
}

pub(super) fn create(
    cpu: &CpuModel,
    layer: &TransposedProduct<'_>,
    context: &Context<'_>,
) -> Result<Prepared> {
    let parts = OutputParts::new(cpu, layer, context.executor);
    if depthwise::applies(layer) {
        return Ok(depthwise::create(cpu.isa, layer, parts));
    }
    let product = &layer.product;
    let mut geometry = product.geometry;
    let stage =
        |geometry, arithmetic| Product { geometry, arithmetic, bias: None, ..*product }.stage(cpu, context);
    let conversion = Conversion::new(cpu.isa, product);
    let (partial_sums, mut reads) = match product.arithmetic {
        Arithmetic::Float | Arithmetic::Half => {
            let (stage, reads) = stage(geometry, Arithmetic::Float)?;
            (PartialSums::Floats(stage), reads)
        }
        Arithmetic::IntegerSums { input } | Arithmetic::Requantize { input, .. } => {
            let (stage, reads) = stage(geometry, Arithmetic::IntegerSums { input })?;
            (PartialSums::Bytes(stage, conversion), reads)
        }
        Arithmetic::Dynamic { .. } => {
            let input = product.input.info;
            let quantizer = Quantizer::new(cpu, input.elements(), input.shape()[0], context.executor);
            let input = QuantizedBytes { signed: quantizer.signed, zero_point: 0, scale: 1.0 };
            let matrix = Geometry::matrix(
                geometry.input_pixels() + 1,
                geometry.input_channels,
                geometry.output_channels,
            );
            geometry = Geometry { groups: geometry.groups, ..matrix };
            let (stage, reads) = stage(geometry, Arithmetic::IntegerSums { input })?;
            (PartialSums::Dynamic(stage, conversion, quantizer), reads)
        }
        Arithmetic::Int16 => {
            let sums = ExactSums::new(cpu, product, context)?;
            let reads = sums.reads.clone();
            (PartialSums::Wide(sums, ScalarEpilogue::new(product, layer.channels())?), reads)
        }
    };
    reads.extend(product.bias.map(|bias| bias.id));

    let gather = Gather { axes: layer.axes(), product: geometry, channels: layer.channels() };
    let with_stage = |stage: &SingleStage| {
        padded(partial_sums_bytes(&gather)) + stage.scratch_bytes().max(parts.split.scratch_bytes())
    };
    let (scratch_bytes, mut record) = match &partial_sums {
        PartialSums::Floats(stage) | PartialSums::Bytes(stage, _) => (with_stage(stage), stage.record()),
        PartialSums::Dynamic(stage, _, quantizer) => {
            let quantized =
                total_bytes([quantizer.params_bytes(), quantizer.elements() + geometry.input_channels]);
            (quantized + with_stage(stage), with_quantization(stage.record()))
        }
        PartialSums::Wide(sums, _) => {
            (padded(parts.split.scratch_bytes()) + sums.scratch_bytes(), sums.record())
        }
    };
    record.algorithm = format!("{}; gathered by output", record.algorithm).into();
    let workload =
        TransposedConv { isa: cpu.isa, partial_sums, gather, parts, has_bias: product.bias.is_some() };
    Ok(stage::prepared(workload, reads, scratch_bytes, record))
}

fn partial_sums_bytes(gather: &Gather) -> usize {
    gather.product.output_elements() * size_of::<i32>()
}

/// Gives every pixel the values of the first.
fn repeat_first_pixel<T: Copy>(pixels: &mut [T], channels: usize) {
    let mut filled = channels;
    while filled < pixels.len() {
        let count = filled.min(pixels.len() - filled);
        pixels.copy_within(..count, filled);
        filled += count;
    }
}

impl TransposedConv {
    /// Computes the partial sums into the front of the scratch.
    fn multiply<'a, T: bytemuck::Pod>(
        &self,
        stage: &SingleStage,
        input: &[u8],
        tensors: &[&[u8]],
        scratch: &mut &'a mut [u8],
        executor: &dyn Executor,
    ) -> &'a [T] {
        let partial_sums = take::<T>(scratch, partial_sums_bytes(&self.gather));
        stage.compute(&stage.inputs(input, tensors), cast_slice_mut(partial_sums), scratch, executor);
        partial_sums
    }

    /// Adds the integer partial sums that fall on a part of a line to `sums`.
    fn add_integers(&self, partial_sums: &[i32], pixel_pitch: usize, part: &LinePart, sums: &mut [i32]) {
        self.gather.for_each_addition(part, pixel_pitch, |runs, from, to| {
            runs.add_integers(self.isa, &partial_sums[from..], &mut sums[to..]);
        });
    }

    fn run_dynamic(
        &self,
        (stage, conversion, quantizer): (&SingleStage, &Conversion, &Quantizer),
        Buffers { inputs, outputs, mut scratch }: Buffers<'_, '_>,
        executor: &dyn Executor,
    ) {
        let Gather { axes, product, channels } = self.gather;
        let params = take(&mut scratch, quantizer.params_bytes());
        let bytes = take::<u8>(&mut scratch, quantizer.elements() + product.input_channels);
        let (quantized, ones) = bytes.split_at_mut(quantizer.elements());
        quantizer.run(cast_slice(inputs[0]), params, quantized, executor);
        ones.fill(1);
        let partial_sums = self.multiply::<i32>(stage, bytes, inputs, &mut scratch, executor);
        let of_ones = &partial_sums[partial_sums.len() - product.output_channels..];
        let bias: Option<&[f32]> = self.has_bias.then(|| cast_slice(inputs[inputs.len() - 1]));

        self.parts.for_each(outputs[0], scratch, executor, |part, pixels, mut scratch| {
            let results: &mut [f32] = cast_slice_mut(pixels);
            let [sums, weight_sums] =
                [(); 2].map(|()| &mut take(&mut scratch, self.parts.sums_bytes)[..results.len()]);
            sums.fill(0);
            weight_sums.fill(0);
            self.add_integers(partial_sums, product.output_channels, part, sums);
            self.add_integers(of_ones, 0, part, weight_sums);
            let DynamicQuantParams { scale, zero_point } =
                params[part.line / (axes.z.output * axes.y.output)];
            let totals = sums.chunks_exact(channels).zip(weight_sums.chunks_exact(channels));
            for (pixel, (sums, weight_sums)) in results.chunks_exact_mut(channels).zip(totals) {
                for (channel, result) in pixel.iter_mut().enumerate() {
                    let sum = sums[channel].wrapping_sub(weight_sums[channel].wrapping_mul(zero_point));
                    let bias = bias.map_or(0.0, |bias| bias[channel]);
                    *result = sum as f32 * (scale * conversion.multipliers[channel]) + bias;
                }
            }
        });
    }
}

impl Workload for TransposedConv {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, mut scratch } = buffers;
        let Gather { product: Geometry { output_channels: pixel_pitch, .. }, channels, .. } = self.gather;
        let bias = self.has_bias.then(|| inputs[inputs.len() - 1]);
        match &self.partial_sums {
            PartialSums::Floats(stage) => {
                let partial_sums = self.multiply::<f32>(stage, inputs[0], inputs, &mut scratch, executor);
                self.parts.for_each(outputs[0], scratch, executor, |part, pixels, _| {
                    let sums: &mut [f32] = cast_slice_mut(pixels);
                    match bias {
                        Some(bias) => sums[..channels].copy_from_slice(cast_slice(bias)),
                        None => sums[..channels].fill(0.0),
                    }
                    repeat_first_pixel(sums, channels);
                    self.gather.for_each_addition(part, pixel_pitch, |runs, from, to| {
                        runs.add_floats(self.isa, &partial_sums[from..], &mut sums[to..]);
                    });
                });
            }
            PartialSums::Bytes(stage, conversion) => {
                let partial_sums = self.multiply::<i32>(stage, inputs[0], inputs, &mut scratch, executor);
                self.parts.for_each(outputs[0], scratch, executor, |part, pixels, mut scratch| {
                    let sums = take::<i32>(&mut scratch, self.parts.sums_bytes);
                    conversion.copy_integer_bias(bias, 0, &mut sums[..channels]);
                    repeat_first_pixel(&mut sums[..part.columns.len() * channels], channels);
                    self.add_integers(partial_sums, pixel_pitch, part, sums);
                    self.parts.store(conversion, sums, part, pixels);
                });
            }
            PartialSums::Dynamic(stage, conversion, quantizer) => {
                self.run_dynamic(
                    (stage, conversion, quantizer),
                    Buffers { inputs, outputs, scratch },
                    executor,
                );
            }
            PartialSums::Wide(sums, epilogue) => {
                let for_parts = take(&mut scratch, self.parts.split.scratch_bytes());
                let partial_sum = sums.compute(inputs, scratch, executor);
                self.parts.for_each(outputs[0], for_parts, executor, |part, pixels, _| {
                    self.gather.add_up_wide(&partial_sum, epilogue, inputs, part, pixels);
                });
            }
        }
        Ok(())
    }
}
