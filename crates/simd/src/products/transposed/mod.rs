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
//! `axis` has that arithmetic, and `gather` the adding up. Large layers compute their partial sums in a `window`, a
//! few lines at a time, and those with few input channels first turn into `phases`, which do not overlap. Depthwise layers have
//! no matrix product: see `depthwise`. Floats with few output channels in a group go to [`planes`](super::planes).

mod axis;
mod depthwise;
mod gather;
mod parts;
mod phases;
mod window;

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Unsupported, Workload};
use inferrite_core::layer::TransposeConv;
use inferrite_core::{AxisSplit, DataType, Result};
use inferrite_kernels::Isa;
use inferrite_kernels::product::{DynamicQuantParams, ProductFormat};

pub(super) use self::axis::ScatterAxis;
use self::gather::Gather;
use self::parts::{LinePart, OutputParts};
use self::phases::Phases;
use self::window::{Window, pixels_under};
use super::arithmetic::{Arithmetic, QuantizedBytes};
use super::conversion::Conversion;
use super::dynamic::{Quantizer, with_quantization};
use super::geometry::Geometry;
use super::int16::{ExactSums, ScalarEpilogue};
use super::patches::Patches;
use super::product::Product;
use super::scratch::{take, total_bytes};
use super::single::SingleStage;
use super::stage;
use super::steps::Step;
use super::trimmed::RearrangedFilter;
use crate::cpu::CpuModel;
use crate::parallel::padded;

/// The most partial sums of a layer, since they are all in scratch at once. With 32-bit addresses, there are
/// fewer, so that their bytes can be counted.
const MAX_PARTIAL_SUMS: usize = 1 << if usize::BITS < 64 { 27 } else { 32 };

/// A validated transposed convolution.
pub(super) struct TransposedProduct<'a> {
    conv: &'a TransposeConv,
    /// The matrix product that gives the partial sums, but with the layer's own arithmetic and bias.
    pub product: Product<'a>,
}

#[derive(Clone, Copy)]
pub(super) struct Axes {
    z: ScatterAxis,
    y: ScatterAxis,
    x: ScatterAxis,
}

impl Axes {
    /// The same as one long line, if each input falls on the output in the same place.
    fn joined(self) -> Self {
        let Self { z, y, x } = self;
        let is_pointwise = |axis: &ScatterAxis| {
            [axis.kernel, axis.stride] == [1; 2] && axis.crop == 0 && axis.input == axis.output
        };
        if [z, y, x].iter().all(is_pointwise) {
            let pixels = z.input * y.input * x.input;
            let x = ScatterAxis { input: pixels, output: pixels, ..ScatterAxis::UNIT };
            return Self { z: ScatterAxis::UNIT, y: ScatterAxis::UNIT, x };
        }
        self
    }

    pub fn all(&self) -> [ScatterAxis; 3] {
        [self.z, self.y, self.x]
    }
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

    /// The steps of as many of the following layers as are taken in.
    pub fn steps(&self, following: &[Operation<'_>]) -> Vec<Step> {
        let mut value = self.product.output;
        let step = |operation: &Operation<'_>| {
            let step = Step::of(operation, value.id).filter(|_| value.info.dtype() == DataType::F32);
            value.id = operation.output().id;
            step
        };
        following.iter().map_while(step).collect()
    }

    /// The estimated cycles of a layer of floats.
    pub fn cycles(&self, isa: Isa) -> f32 {
        /// The costs of starting on a line of the output, and for a depthwise layer, on a pixel and on a tap.
        const LINE: f32 = 150.0;
        const PIXEL: f32 = 10.0;
        const TAP: f32 = 1.2;

        let Product { geometry, output, columns_per_channel: taps, .. } = self.product;
        let (pixels, vectors) =
            (output.info.elements() / self.channels(), self.channels().div_ceil(isa.lanes()));
        let sums = if depthwise::applies(self) {
            TAP * geometry.input_pixels() as f32 * taps as f32 * (vectors + 1) as f32 + PIXEL * pixels as f32
        } else {
            cycles(&geometry, &self.axes(), ProductFormat::f32(isa))
        };
        sums + LINE * (pixels / self.axes().x.output) as f32
            + 2.0 * (output.info.elements() / isa.lanes()) as f32
    }

    fn channels(&self) -> usize {
        self.product.weights.info.shape()[0]
    }

    /// The spatial axes. Those along which nothing happens are left out, so that a signal is one long line.
    pub fn axes(&self) -> Axes {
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
        Axes { z, y, x }.joined()
    }
}

/// The estimated cycles of a product that gives partial sums, and of adding those up along `axes`.
fn cycles(product: &Geometry, axes: &Axes, format: ProductFormat) -> f32 {
    /// The costs of storing or adding a vector of partial sums, and of starting on a run of additions.
    const VECTOR: f32 = 3.0;
    const RUN: f32 = 60.0;

    let (Axes { z, y, x }, lanes) = (axes, format.isa().lanes());
    let group_columns = product.output_channels / product.groups;
    let layout = Patches::weight_layout(product, format);
    let multiplying = (layout.column_bytes() / format.operand().size() * lanes) as f32 / format.rate() as f32;
    let multiplying =
        group_columns.div_ceil(lanes) as f32 * (multiplying + layout.spans as f32 / 2.0 + VECTOR);

    let joined = if product.groups == 1 && x.dilation == 1 { x.stride.min(x.kernel) } else { 1 };
    let runs = z.kernel * y.kernel * x.kernel.div_ceil(joined);
    let run_len = group_columns.div_ceil(runs);
    let pieces = run_len / lanes + (run_len % lanes).count_ones() as usize;
    let adding = runs as f32 * (pieces as f32 * VECTOR + RUN / x.input as f32);
    product.output_pixels() as f32 * product.groups as f32 * (multiplying + adding)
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
    /// `None` if all partial sums are computed before any are added up.
    window: Option<Window>,
    _filter: Option<Arc<RearrangedFilter>>,
}

pub(super) fn create(
    cpu: &CpuModel,
    layer: &TransposedProduct<'_>,
    following: &[Operation<'_>],
    context: &Context<'_>,
) -> Result<Prepared> {
    let parts_along = |axes| OutputParts::new(cpu, layer, &axes, &layer.steps(following), context.executor);
    if depthwise::applies(layer) {
        return Ok(depthwise::create(cpu.isa, layer, parts_along(layer.axes())?));
    }
    let product = &layer.product;
    let (mut geometry, mut axes, mut filter) = (product.geometry, layer.axes(), None);
    let mut stage = |arithmetic| -> Result<_> {
        let product = Product { arithmetic, bias: None, ..*product };
        let Some(phases) = Phases::new(cpu, layer, &product, context)? else {
            return product.stage(cpu, context);
        };
        (geometry, axes, filter) = (phases.geometry, phases.axes, Some(phases.filter));
        Ok((phases.stage, vec![product.input.id]))
    };
    let conversion = parts::conversion(cpu.isa, layer);
    let (partial_sums, mut reads) = match product.arithmetic {
        Arithmetic::Float | Arithmetic::Half => {
            let (stage, reads) = stage(Arithmetic::Float)?;
            (PartialSums::Floats(stage), reads)
        }
        Arithmetic::IntegerSums { input } | Arithmetic::Requantize { input, .. } => {
            let (stage, reads) = stage(Arithmetic::IntegerSums { input })?;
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
            let arithmetic = Arithmetic::IntegerSums { input };
            let (stage, reads) =
                Product { geometry, arithmetic, bias: None, ..*product }.stage(cpu, context)?;
            (PartialSums::Dynamic(stage, conversion, quantizer), reads)
        }
        Arithmetic::Int16 => {
            let sums = ExactSums::new(cpu, product, context)?;
            let reads = sums.reads.clone();
            (PartialSums::Wide(sums, ScalarEpilogue::new(product, layer.channels())?), reads)
        }
    };
    reads.extend(product.bias.map(|bias| bias.id));

    let gather = Gather { axes, product: geometry, channels: layer.channels() };
    let mut parts = parts_along(axes)?;
    let mut window = None;
    // A window needs a stage that packs nothing, and that can start at any pixel.
    if let PartialSums::Floats(stage) | PartialSums::Bytes(stage, _) = &partial_sums
        && product.weights.constant.is_some()
        && product.input.info.elements() > 0
        && !(geometry.is_depthwise() && product.columns_per_channel == 1)
    {
        let threads =
            cpu.threads_for(stage.stage().estimate(cpu).cycles, context.executor).max(parts.split.threads);
        window = Window::new(cpu, &gather, parts.part_pixels, threads);
        if let Some(window) = window {
            parts.share(threads, window.scratch_bytes(stage));
        }
    }
    let with_stage = |stage: &SingleStage| match window {
        Some(_) => parts.split.scratch_bytes(),
        None => padded(partial_sums_bytes(&gather)) + stage.scratch_bytes().max(parts.split.scratch_bytes()),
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
    let workload = TransposedConv {
        isa: cpu.isa,
        partial_sums,
        gather,
        parts,
        has_bias: product.bias.is_some(),
        window,
        _filter: filter,
    };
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

    /// Calls `finish` for each part, with its pixels, room for its integer sums, and partial sums that include those that
    /// fall on it. They come with the index, among all partial sums, of their first.
    fn for_each_part<T: bytemuck::Pod + Sync>(
        &self,
        stage: &SingleStage,
        Buffers { inputs, outputs, mut scratch }: Buffers<'_, '_>,
        executor: &dyn Executor,
        finish: impl Fn(&LinePart, &mut [u8], &mut [i32], (&[T], usize)) + Sync,
    ) {
        let all = match self.window {
            Some(_) => &[],
            None => self.multiply(stage, inputs[0], inputs, &mut scratch, executor),
        };
        let operands = stage.inputs(inputs[0], inputs);
        self.parts.for_each(outputs[0], scratch, executor, |part, pixels, mut scratch, held| {
            let sums = take(&mut scratch, self.parts.sums_bytes);
            let partial_sums = self.window.map_or(all, |window| {
                cast_slice(window.cover(
                    (stage, &operands),
                    pixels_under(&self.gather.axes, part),
                    held,
                    scratch,
                ))
            });
            finish(part, pixels, sums, (partial_sums, held.start * self.gather.product.output_channels));
        });
    }

    /// Adds the integer partial sums that fall on a part of a line to `sums`.
    fn add_integers(
        &self,
        (partial_sums, first): (&[i32], usize),
        pixel_pitch: usize,
        part: &LinePart,
        sums: &mut [i32],
    ) {
        self.gather.for_each_addition(part, pixel_pitch, |runs, from, to| {
            runs.add_integers(self.isa, &partial_sums[from - first..], &mut sums[to..]);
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

        self.parts.for_each(outputs[0], scratch, executor, |part, pixels, mut scratch, _| {
            let results: &mut [f32] = cast_slice_mut(pixels);
            let [sums, weight_sums] =
                [(); 2].map(|()| &mut take(&mut scratch, self.parts.sums_bytes)[..results.len()]);
            sums.fill(0);
            weight_sums.fill(0);
            self.add_integers((partial_sums, 0), product.output_channels, part, sums);
            self.add_integers((of_ones, 0), 0, part, weight_sums);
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
                let buffers = Buffers { inputs, outputs, scratch };
                self.for_each_part(stage, buffers, executor, |part, pixels, _, (partial_sums, first)| {
                    let sums: &mut [f32] = cast_slice_mut(pixels);
                    match bias {
                        Some(bias) => sums[..channels].copy_from_slice(cast_slice(bias)),
                        None => sums[..channels].fill(0.0),
                    }
                    repeat_first_pixel(sums, channels);
                    self.gather.for_each_addition(part, pixel_pitch, |runs, from, to| {
                        runs.add_floats(self.isa, &partial_sums[from - first..], &mut sums[to..]);
                    });
                });
            }
            PartialSums::Bytes(stage, conversion) => {
                let buffers = Buffers { inputs, outputs, scratch };
                self.for_each_part(stage, buffers, executor, |part, pixels, sums, partial_sums| {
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
                self.parts.for_each(outputs[0], for_parts, executor, |part, pixels, _, _| {
                    self.gather.add_up_wide(&partial_sum, epilogue, inputs, part, pixels);
                });
            }
        }
        Ok(())
    }
}
