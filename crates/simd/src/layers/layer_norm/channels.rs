//! Normalisation of images by channel or by groups of channels, as in InstanceNorm and GroupNorm.
//!
//! With the channels first, each group is a row, in which a factor of the scale serves a whole run of pixels. With the
//! channels last, a group is some columns of a matrix of pixels, and takes three steps:
//!
//! 1. Threads find the mean and the spread of each column in each chunk of rows, while that is in the cache.
//! 2. One thread joins those of each group, in `f64`, and works out each column's mean, factor and offset.
//! 3. Threads apply these to the rows.
//!
//! The chunks depend only on the shape, so the result does not depend on the number of threads.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::Shape;
use inferrite_core::backend::{Buffers, Operation};
use inferrite_core::layer::LayerNorm;
use inferrite_kernels::normalize::{ColumnScaling, Normalization, column_moments};

use super::{BIAS, SCALE, row_len};
use crate::layers::workload::{LayerContext, LayerWorkload, as_rows, for_each_region};
use crate::parallel::padded;
use crate::ranges::cut_at_multiples;

const FLOAT: usize = size_of::<f32>();

/// The workload for a layer on `f32`, if it has one of the two forms.
pub fn create(context: LayerContext, norm: &LayerNorm, operation: &Operation<'_>) -> Option<LayerWorkload> {
    let x = operation.input(0).info;
    let parameters = Parameters::new(operation)?;
    match row_len(norm, x.shape()) {
        Some(len) => channels_first(context, norm, len, parameters, operation),
        None => Some(Columns::new(norm, x.shape(), parameters)?.workload(context, operation)),
    }
}

/// Whether [`create`] takes the layer with its channels last, if it has no scale and no bias.
pub fn are_last(norm: &LayerNorm, shape: &Shape) -> bool {
    Columns::new(norm, shape, Parameters::NONE).is_some()
}

/// The scale and the bias, of which element `i` of the input takes entry `i / run_len % count`.
#[derive(Clone, Copy)]
struct Parameters {
    /// Their positions among the workload's inputs.
    scale: Option<usize>,
    bias: Option<usize>,
    run_len: usize,
    count: usize,
}

impl Parameters {
    const NONE: Self = Self { scale: None, bias: None, run_len: 1, count: 1 };

    /// Gives `None` unless both vary along the same neighbouring axes.
    fn new(operation: &Operation<'_>) -> Option<Self> {
        let shape = operation.input(0).info.shape();
        let [scale, bias] = [SCALE, BIAS].map(|index| operation.optional(index).map(|input| input.info));
        let layout = |dims: &[usize]| {
            let start = dims.iter().position(|&dim| dim != 1).unwrap_or(0);
            let end = dims.iter().rposition(|&dim| dim != 1).map_or(0, |axis| axis + 1);
            let under = shape.get(shape.rank().checked_sub(dims.len())?..)?;
            let run_len = under[end..].iter().product::<usize>();
            (dims[start..end] == under[start..end]).then(|| (run_len, dims.iter().product::<usize>()))
        };
        let mut layouts = [scale, bias].into_iter().flatten().map(|info| layout(info.shape()));
        let Some(first) = layouts.next() else { return Some(Self::NONE) };
        let (run_len, count) = first?;
        layouts.all(|other| other == Some((run_len, count))).then_some(Self {
            scale: scale.map(|_| 1),
            bias: bias.map(|_| 1 + usize::from(scale.is_some())),
            run_len,
            count,
        })
    }

    /// The scale and the bias among a run's inputs.
    fn values<'a>(self, inputs: &[&'a [u8]]) -> [Option<&'a [f32]>; 2] {
        [self.scale, self.bias].map(|position| position.map(|position| cast_slice(inputs[position])))
    }
}

/// For rows of `len` elements, if they are made of long runs.
fn channels_first(
    context: LayerContext,
    norm: &LayerNorm,
    len: usize,
    parameters: Parameters,
    operation: &Operation<'_>,
) -> Option<LayerWorkload> {
    /// Shorter runs would leave vectors partly empty.
    const MIN_RUN_LEN: usize = 16;

    let Parameters { run_len, count, .. } = parameters;
    if run_len < MIN_RUN_LEN
        || len == 0
        || !len.is_multiple_of(run_len)
        || !(run_len * count).is_multiple_of(len)
    {
        return None;
    }
    let isa = context.cpu.isa;
    let LayerNorm { epsilon, center, .. } = *norm;
    let elements = operation.output().info.elements();
    let (rows, runs_in_row) = (elements / len, len / run_len);
    let split = context.split_rows(rows, elements / 2);
    Some(LayerWorkload::by_regions("rows", operation, rows, split, move |inputs, region| {
        let from: &[f32] = cast_slice(inputs[0]);
        let values = parameters.values(inputs);
        let first = region.first_row;
        let mut to = region.bytes.cast();
        // The scale and the bias start again with each image.
        for part in cut_at_multiples(first..first + to.rows(), count / runs_in_row) {
            let first_entry = part.start * runs_in_row % count;
            let [scale, bias] = values.map(|values| values.map(|values| &values[first_entry..]));
            let kernel = Normalization { len, epsilon, center, scale, bias };
            let from = &from[part.start * len..part.end * len];
            to.block(part.start - first..part.end - first, 0..len)
                .for_each_run(|to| kernel.rows_of_runs(isa, runs_in_row, from, to));
        }
    }))
}

/// The input as some images, each a matrix of `rows` by `width`.
#[derive(Clone, Copy)]
struct Columns {
    norm: LayerNorm,
    parameters: Parameters,
    images: usize,
    rows: usize,
    /// The channels of one pixel, or of several if they are too few to fill vectors.
    width: usize,
    channels: usize,
    /// The neighbouring channels that share their statistics.
    group_len: usize,
    /// The rows in a chunk. An image's last may have fewer.
    chunk_rows: usize,
}

impl Columns {
    /// Gives `None` unless the axes are those of images, of many pixels, of groups, and of the channels in a group.
    fn new(norm: &LayerNorm, shape: &Shape, parameters: Parameters) -> Option<Self> {
        /// With fewer pixels, the step that has one thread would be much of the work.
        const MIN_PIXELS: usize = 64;
        /// A row of this many fills several vectors.
        const GOOD_WIDTH: usize = 64;
        const CHUNK_ELEMENTS: usize = 8 << 10;

        let mut axes = shape.iter().enumerate().filter(|&(_, &extent)| extent != 1).peekable();
        let [images, pixels, groups, group_len] = [false, true, false, true].map(|reduced| {
            let next = || axes.next_if(|&(axis, _)| norm.axes.contains(axis) == reduced);
            std::iter::from_fn(next).map(|(_, &extent)| extent).product::<usize>()
        });
        let channels = groups * group_len;
        let Parameters { run_len, count, .. } = parameters;
        let varies_only_by_channel = count == 1 || channels.is_multiple_of(run_len * count);
        if axes.next().is_some() || pixels < MIN_PIXELS || channels == 0 || !varies_only_by_channel {
            return None;
        }
        let most_pixels_in_row = GOOD_WIDTH.div_ceil(channels);
        let pixels_in_row = (1..=most_pixels_in_row).rfind(|&count| pixels.is_multiple_of(count))?;
        let width = pixels_in_row * channels;
        let chunk_rows = (CHUNK_ELEMENTS / width).clamp(32, 128);
        let rows = pixels / pixels_in_row;
        Some(Self { norm: *norm, parameters, images, rows, width, channels, group_len, chunk_rows })
    }

    fn workload(self, context: LayerContext, operation: &Operation<'_>) -> LayerWorkload {
        let Self { images, rows, width, chunk_rows, .. } = self;
        let isa = context.cpu.isa;
        let chunks = rows.div_ceil(chunk_rows);
        let cycles = context.cycles_to_move(2 * operation.output().info.byte_len());
        let chunk_split = context.split_rows(images * chunks, cycles);
        let row_split = context.split_rows(images * rows, cycles);

        // The scratch has two rows of moments for each chunk, two rows of totals, and three rows for each image: the
        // fields of its `ColumnScaling`.
        let moment_bytes = images * chunks * 2 * width * FLOAT;
        let total_bytes = 2 * width * size_of::<f64>();
        let scaling_bytes = images * 3 * width * FLOAT;
        let scratch_bytes = padded(moment_bytes) + padded(total_bytes) + scaling_bytes;
        LayerWorkload::new("columns", operation, scratch_bytes, move |buffers, executor| {
            let Buffers { inputs, outputs, scratch } = buffers;
            let from: &[f32] = cast_slice(inputs[0]);
            let (moments, rest) = scratch.split_at_mut(padded(moment_bytes));
            let (totals, scalings) = rest.split_at_mut(padded(total_bytes));
            let moments = &mut moments[..moment_bytes];
            for_each_region(&chunk_split, executor, as_rows(moments, images * chunks), &mut [], |region| {
                let mut to = region.bytes.cast();
                for (index, chunk) in (region.first_row..).take(to.rows()).enumerate() {
                    let image = &from[chunk / chunks * rows * width..][..rows * width];
                    let rest = &image[chunk % chunks * chunk_rows * width..];
                    let (means, squares) = to.row(index).split_at_mut(width);
                    column_moments(
                        isa,
                        self.norm.center,
                        &rest[..rest.len().min(chunk_rows * width)],
                        means,
                        squares,
                    );
                }
            });

            let scalings = cast_slice_mut(&mut scalings[..scaling_bytes]);
            let moments = cast_slice(moments).chunks_exact(chunks * 2 * width);
            for (moments, scaling) in moments.zip(scalings.chunks_exact_mut(3 * width)) {
                self.join(moments, inputs, cast_slice_mut(&mut totals[..total_bytes]), scaling);
            }

            for_each_region(&row_split, executor, as_rows(outputs[0], images * rows), &mut [], |region| {
                let first = region.first_row;
                let mut to = region.bytes.cast();
                for part in cut_at_multiples(first..first + to.rows(), rows) {
                    let scaling = &scalings[part.start / rows * 3 * width..];
                    let [means, factors, biases] = [0, 1, 2].map(|row| &scaling[row * width..][..width]);
                    let from = &from[part.start * width..part.end * width];
                    to.block(part.start - first..part.end - first, 0..width)
                        .for_each_run(|to| ColumnScaling { means, factors, biases }.rows(isa, from, to));
                }
            });
            Ok(())
        })
    }

    /// The second step, for one image: from the moments of its chunks, fills its three rows of `scaling`.
    fn join(&self, moments: &[f32], inputs: &[&[u8]], totals: &mut [f64], scaling: &mut [f32]) {
        let Self { norm, parameters, rows, width, channels, group_len, chunk_rows, .. } = *self;
        // The variance is the mean square less the squared mean. That cancels, which `f64` has the digits for.
        totals.fill(0.0);
        let (sums, square_sums) = totals.split_at_mut(width);
        for (chunk, moments) in moments.chunks_exact(2 * width).enumerate() {
            let count = chunk_rows.min(rows - chunk * chunk_rows) as f64;
            let (means, squares) = moments.split_at(width);
            for column in 0..width {
                let mean = f64::from(means[column]);
                sums[column] += count * mean;
                square_sums[column] += f64::from(squares[column]) + count * mean * mean;
            }
        }

        let [scale, bias] = parameters.values(inputs);
        let share = 1.0 / (rows * (width / channels) * group_len) as f64;
        // The channel's entry of the scale and the bias, and how many more channels take that one.
        let (mut entry, mut left_in_run) = (0, parameters.run_len);
        for first in (0..channels).step_by(group_len) {
            let mean_of = |totals: &[f64]| {
                let pixels = totals.chunks_exact(channels);
                share * pixels.flat_map(|pixel| &pixel[first..first + group_len]).sum::<f64>()
            };
            let mean = if norm.center { mean_of(sums) } else { 0.0 };
            // Unlike `max`, this keeps a NaN.
            let variance = (mean_of(square_sums) - mean * mean).clamp(0.0, f64::INFINITY);
            let factor = 1.0 / (variance as f32 + norm.epsilon).sqrt();
            for channel in first..first + group_len {
                scaling[channel] = mean as f32;
                scaling[width + channel] = scale.map_or(factor, |scale| scale[entry] * factor);
                scaling[2 * width + channel] = bias.map_or(0.0, |bias| bias[entry]);
                left_in_run -= 1;
                if left_in_run == 0 {
                    (entry, left_in_run) = ((entry + 1) % parameters.count, parameters.run_len);
                }
            }
        }
        for row in scaling.chunks_exact_mut(width) {
            for pixel in (channels..width).step_by(channels) {
                row.copy_within(..channels, pixel);
            }
        }
    }
}
