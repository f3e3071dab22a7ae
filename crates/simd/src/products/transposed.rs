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

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Unsupported, Workload};
use inferrite_core::layer::TransposeConv;
use inferrite_core::{AxisSplit, Result};
use inferrite_kernels::{MatMut, RegionSize};

use super::arithmetic::Arithmetic;
use super::fused::FusedProduct;
use super::geometry::Geometry;
use super::int16::{ExactSums, ScalarEpilogue};
use super::scratch::take;
use super::single::SingleStage;
use super::stage;
use super::terms::ChannelTerms;
use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};
use crate::ranges::cut_offsets;

/// The most partial sums of a layer, since they are all in scratch at once. With 32-bit addresses, there are
/// fewer, so that their bytes can be counted.
const MAX_PARTIAL_SUMS: usize = 1 << if usize::BITS < 64 { 27 } else { 32 };

/// A validated transposed convolution.
pub(super) struct TransposedProduct<'a> {
    conv: &'a TransposeConv,
    /// The matrix product that gives the partial sums.
    product: FusedProduct<'a>,
}

impl<'a> TransposedProduct<'a> {
    pub fn new(conv: &'a TransposeConv, operation: &Operation<'a>) -> Result<Self, Unsupported> {
        let input = operation.input(0).info;
        let filter = operation.input(1).info;
        let arithmetic = match Arithmetic::of(operation, 1)? {
            Arithmetic::Dynamic { .. } => return Err(Unsupported::element("filter", filter)),
            Arithmetic::Half => return Err(Unsupported::element("input", input)),
            Arithmetic::Float => Arithmetic::Float,
            // Partial sums must stay exact until they are added up, which is how 16-bit products keep theirs.
            Arithmetic::IntegerSums { .. } | Arithmetic::Requantize { .. } | Arithmetic::Int16 => {
                Arithmetic::Int16
            }
        };
        let AxisSplit { outer: pixels, len: channels, .. } = input.shape().around(input.rank() - 1);
        let AxisSplit { outer: columns, .. } = filter.shape().around(filter.rank() - 1);
        let partial_sums = pixels.saturating_mul(columns);
        if partial_sums > MAX_PARTIAL_SUMS {
            let what = "the number of partial products";
            return Err(Unsupported::Limit { what, value: partial_sums, limit: MAX_PARTIAL_SUMS });
        }
        let geometry = Geometry { groups: conv.groups, ..Geometry::matrix(pixels, channels, columns) };
        let mut product = FusedProduct::new(operation, geometry, arithmetic)?;
        product.filter.columns_per_channel = columns / filter.shape()[0].max(1);
        Ok(Self { conv, product })
    }

    /// A spatial axis, counted from the last, which is 0. Those that the layer lacks have a size of 1.
    fn axis(&self, from_end: usize) -> ScatterAxis {
        let conv = self.conv;
        let Some(axis) = conv.output.len().checked_sub(from_end + 1) else { return ScatterAxis::UNIT };
        ScatterAxis {
            input: self.product.input.info.shape()[axis + 1],
            output: conv.output[axis].get(),
            kernel: self.product.filter.constant.info().shape()[axis + 1],
            stride: conv.strides[axis],
            dilation: conv.dilations[axis],
            crop: conv.crop[axis],
        }
    }
}

/// One spatial axis, along which input `i` and tap `k` fall on output `i * stride + k * dilation - crop`.
#[derive(Clone, Copy)]
struct ScatterAxis {
    input: usize,
    output: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
    crop: isize,
}

/// An input position and a tap that fall on some output.
#[derive(Clone, Copy)]
struct Contribution {
    input: usize,
    tap: usize,
}

/// The inputs that one tap puts within a range of outputs. They fall a stride apart.
struct TapTargets {
    inputs: Range<usize>,
    /// Where the first of them falls, counted from the start of the range.
    first_output: usize,
}

impl ScatterAxis {
    const UNIT: Self = Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, crop: 0 };

    /// All that falls on an output, in the order of the input. The taps that fit the stride are evenly spaced, so
    /// the two highest are found by trial, and the rest follow from the distance between those.
    fn contributions(&self, output: usize) -> impl Iterator<Item = Contribution> + Clone + use<> {
        let &Self { stride, dilation, .. } = self;
        // The output's position before cropping, and the taps for which the input's position would be in range.
        let (uncropped, taps) = match output.checked_add_signed(self.crop) {
            Some(uncropped) => {
                let first = uncropped.saturating_sub((self.input - 1) * stride).div_ceil(dilation);
                (uncropped, first..self.kernel.min(uncropped / dilation + 1))
            }
            None => (0, 0..0),
        };
        let mut on_stride =
            taps.clone().rev().filter(|tap| (uncropped - tap * dilation).is_multiple_of(stride));
        let highest = on_stride.next();
        let first_tap = highest.unwrap_or(0);
        let tap_step = on_stride.next().map_or(0, |second| first_tap - second);
        let count = match highest {
            None => 0,
            Some(_) if tap_step == 0 => 1,
            Some(_) => (first_tap - taps.start) / tap_step + 1,
        };
        let first_input = (uncropped - first_tap * dilation) / stride;
        let input_step = tap_step * dilation / stride;
        (0..count).map(move |index| Contribution {
            input: first_input + index * input_step,
            tap: first_tap - index * tap_step,
        })
    }

    /// The inputs that `tap` puts within `outputs`.
    fn targets_of(&self, tap: usize, outputs: &Range<usize>) -> TapTargets {
        // An output plus this is its input's position times the stride.
        let shift = self.crop - (tap * self.dilation) as isize;
        let first_input_from = |output: usize| output.saturating_add_signed(shift).div_ceil(self.stride);
        let start = first_input_from(outputs.start);
        TapTargets {
            inputs: start..first_input_from(outputs.end).min(self.input),
            first_output: (start * self.stride).wrapping_sub(outputs.start.wrapping_add_signed(shift)),
        }
    }
}

/// What computes the partial sums, and what finishes their totals.
enum PartialSums {
    Float { product: SingleStage, terms: Arc<ChannelTerms> },
    Integer { sums: ExactSums, epilogue: ScalarEpilogue },
}

struct TransposedConv {
    partial_sums: PartialSums,
    z: ScatterAxis,
    y: ScatterAxis,
    x: ScatterAxis,
    /// The sizes of the matrix product, whose "output channels" are the partial sums of one input pixel.
    product: Geometry,
    output_pixels: usize,
    channels: usize,
    /// How the adding up is divided between threads. The product divides its own work.
    split: Split,
}

pub(super) fn create(
    cpu: &CpuModel,
    layer: &TransposedProduct<'_>,
    context: &Context<'_>,
) -> Result<Prepared> {
    let product = &layer.product;
    let channels = product.filter.constant.info().shape()[0];
    let count = product.geometry.output_elements();
    let partial_sums = if product.arithmetic == Arithmetic::Float {
        PartialSums::Float {
            product: SingleStage::new(cpu, &FusedProduct { bias: None, ..product.clone() }, context)?,
            terms: ChannelTerms::of_floats(product.bias, channels, context)?,
        }
    } else {
        PartialSums::Integer {
            sums: ExactSums::new(cpu, product, context)?,
            epilogue: ScalarEpilogue::new(product, channels)?,
        }
    };
    let (scratch_bytes, mut record) = match &partial_sums {
        PartialSums::Float { product, .. } => {
            (padded(count * size_of::<f32>()) + product.scratch_bytes(), product.record())
        }
        PartialSums::Integer { sums, .. } => (sums.scratch_bytes(), sums.record()),
    };
    record.algorithm = format!("{}; gathered by output", record.algorithm).into();

    let output_pixels = product.output.info.elements() / channels;
    // About a cycle for each partial sum.
    let threads = cpu.threads_for(count, context.executor);
    let workload = TransposedConv {
        partial_sums,
        z: layer.axis(2),
        y: layer.axis(1),
        x: layer.axis(0),
        product: product.geometry,
        output_pixels,
        channels,
        split: Split { region: RegionSize::whole_rows(output_pixels.div_ceil(threads)), threads, scratch: 0 },
    };
    Ok(stage::prepared(workload, product.reads(), scratch_bytes, record))
}

/// Some pixels of one output line.
struct LinePart<'a> {
    /// Counted through all planes and images.
    line: usize,
    columns: Range<usize>,
    pixels: &'a mut [u8],
}

impl TransposedConv {
    fn group_channels(&self) -> usize {
        self.channels / self.product.groups
    }

    /// The distance between the groups in the partial sums of an input pixel.
    fn group_pitch(&self) -> usize {
        self.product.output_channels / self.product.groups
    }

    /// For each input line and row of the filter that fall on an output line, the index of their first partial sum.
    fn row_starts(&self, line: usize) -> impl Iterator<Item = usize> + Clone {
        let Self { z, y, x, .. } = self;
        let plane = line / y.output;
        let image = plane / z.output;
        let group_channels = self.group_channels();
        let along_y = y.contributions(line % y.output);
        z.contributions(plane % z.output).flat_map(move |from_z| {
            along_y.clone().map(move |from_y| {
                let input_line = (image * z.input + from_z.input) * y.input + from_y.input;
                let first_tap = (from_z.tap * y.kernel + from_y.tap) * x.kernel;
                input_line * x.input * self.product.output_channels + first_tap * group_channels
            })
        })
    }

    /// Calls `write`, on several threads, for parts of lines that cover the output.
    fn for_each_line(&self, output: &mut [u8], executor: &dyn Executor, write: impl Fn(LinePart<'_>) + Sync) {
        let width = self.x.output;
        let pixel_bytes = output.len() / self.output_pixels;
        let output = MatMut::new(output, self.output_pixels, pixel_bytes);
        self.split.run(executor, output, &mut [], &|origin, task, _| {
            let count = task.rows();
            let task = task.into_dense().expect("a task has all channels");
            for piece in cut_offsets(origin.row, count, width) {
                let first = origin.row + piece.start;
                let column = first % width;
                let pixels = &mut task[piece.start * pixel_bytes..piece.end * pixel_bytes];
                write(LinePart { line: first / width, columns: column..column + piece.len(), pixels });
            }
        });
    }

    /// Goes tap by tap, so that the inner loops run along the line. Each sum takes its inputs in their order.
    fn add_up_floats(&self, partial_sums: &[f32], biases: &[f32], part: LinePart<'_>) {
        let group_channels = self.group_channels();
        let group_pitch = self.group_pitch();
        let output: &mut [f32] = cast_slice_mut(part.pixels);
        output.iter_mut().zip(biases.iter().cycle()).for_each(|(sum, bias)| *sum = *bias);
        for row_start in self.row_starts(part.line) {
            for tap in (0..self.x.kernel).rev() {
                let TapTargets { inputs, first_output } = self.x.targets_of(tap, &part.columns);
                for (index, input) in inputs.enumerate() {
                    let to = (first_output + index * self.x.stride) * self.channels;
                    let from = row_start + input * self.product.output_channels + tap * group_channels;
                    for group in 0..self.product.groups {
                        let sums = output[to + group * group_channels..][..group_channels].iter_mut();
                        sums.zip(&partial_sums[from + group * group_pitch..])
                            .for_each(|(sum, part)| *sum += part);
                    }
                }
            }
        }
    }

    /// Goes output by output, since the 64-bit totals have no room in the output.
    fn add_up_integers(
        &self,
        partial_sum: impl Fn(usize) -> i64,
        epilogue: &ScalarEpilogue,
        part: LinePart<'_>,
    ) {
        let group_channels = self.group_channels();
        let group_pitch = self.group_pitch();
        let offset_in_row =
            |from: Contribution| from.input * self.product.output_channels + from.tap * group_channels;
        let row_starts = self.row_starts(part.line);
        for (pixel, column) in
            part.pixels.chunks_exact_mut(self.channels * epilogue.output_size).zip(part.columns)
        {
            let along_x = self.x.contributions(column);
            let starts =
                row_starts.clone().flat_map(|row| along_x.clone().map(move |from| row + offset_in_row(from)));
            let total =
                |channel_offset: usize| starts.clone().map(|start| partial_sum(start + channel_offset)).sum();
            let channel_offsets =
                (0..self.product.groups).flat_map(|group| (group * group_pitch..).take(group_channels));
            epilogue.store(channel_offsets.map(total), pixel);
        }
    }
}

impl Workload for TransposedConv {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, mut scratch } = buffers;
        match &self.partial_sums {
            PartialSums::Float { product, terms } => {
                let partial_sums =
                    take::<f32>(&mut scratch, self.product.output_elements() * size_of::<f32>());
                product.compute(
                    &product.inputs(inputs[0], None),
                    cast_slice_mut(partial_sums),
                    scratch,
                    executor,
                );
                self.for_each_line(outputs[0], executor, |part| {
                    self.add_up_floats(partial_sums, &terms.float_bias, part)
                });
            }
            PartialSums::Integer { sums, epilogue } => {
                let partial_sum = sums.compute(inputs[0], scratch, executor);
                self.for_each_line(outputs[0], executor, |part| {
                    self.add_up_integers(&partial_sum, epilogue, part)
                });
            }
        }
        Ok(())
    }
}
