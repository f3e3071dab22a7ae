//! Transposed convolution: a matrix product gives every input pixel's share for each tap, and each output pixel
//! adds up the shares that fall on it.

use std::ops::Range;

use inferrite_core::AxisSplit;
use inferrite_core::Result;
use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Unsupported, Workload};
use inferrite_core::layer::TransposeConv;
use inferrite_kernels::{MatMut, TileOrigin, TileSize};

use super::epilogue::float_bias;
use super::geometry::Geometry;
use super::stage::Single;
use super::take;
use super::unit::{Arithmetic, Unit};
use super::wide::{ExactSums, Narrow};
use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};

pub(super) struct Spec<'a> {
    conv: &'a TransposeConv,
    /// The product that gives the shares.
    unit: Unit<'a>,
}

impl<'a> Spec<'a> {
    pub fn new(conv: &'a TransposeConv, operation: &Operation<'a>) -> Result<Self, Unsupported> {
        let (input, filter) = (operation.input(0).info, operation.input(1).info);
        let arithmetic = match Arithmetic::of(operation, 1)? {
            Arithmetic::Dynamic(_) => return Err(Unsupported::element("filter", filter)),
            Arithmetic::Float => Arithmetic::Float,
            _ => Arithmetic::Wide,
        };
        let AxisSplit { outer: pixels, len: channels, .. } = input.shape().around(input.rank() - 1);
        let AxisSplit { outer: columns, .. } = filter.shape().around(filter.rank() - 1);
        let (shares, limit) = (pixels.saturating_mul(columns), 1 << 32);
        if shares > limit {
            return Err(Unsupported::Limit { what: "the number of partial products", value: shares, limit });
        }
        let geometry = Geometry { groups: conv.groups, ..Geometry::matrix(pixels, channels, columns) };
        let mut unit = Unit::new(operation, geometry, arithmetic, false)?;
        unit.filter.spread = columns / filter.shape()[0].max(1);
        Ok(Self { conv, unit })
    }
}

enum Shares {
    Float { product: Single, biases: Vec<f32> },
    Integer { sums: ExactSums, narrow: Narrow },
}

/// One spatial axis, along which input `i` and tap `k` fall on output `i * stride + k * dilation - crop`.
#[derive(Clone, Copy)]
struct Axis {
    input: usize,
    output: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
    crop: isize,
}

impl Axis {
    const UNIT: Self = Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, crop: 0 };

    /// The input positions and taps that fall on an output, in the order of the input. They are evenly spaced.
    fn sources(&self, output: usize) -> impl Iterator<Item = [usize; 2]> + Clone + use<> {
        let &Self { stride, dilation, .. } = self;
        let (at, taps) = output.checked_add_signed(self.crop).map_or((0, 0..0), |at| {
            let first = at.saturating_sub((self.input - 1) * stride).div_ceil(dilation);
            (at, first..self.kernel.min(at / dilation + 1))
        });
        let mut fitting = taps.clone().rev().filter(|tap| (at - tap * dilation).is_multiple_of(stride));
        let (tap, count, step) = match (fitting.next(), fitting.next()) {
            (Some(last), Some(next)) => (last, (last - taps.start) / (last - next) + 1, last - next),
            (last, _) => (last.unwrap_or(0), last.iter().len(), 0),
        };
        let (position, advance) = ((at - tap * dilation) / stride, step * dilation / stride);
        (0..count).map(move |index| [position + index * advance, tap - index * step])
    }

    /// The input positions that a tap puts within some outputs, and which of those the first one falls on.
    fn reaching(&self, tap: usize, outputs: &Range<usize>) -> (Range<usize>, usize) {
        let shift = self.crop - (tap * self.dilation) as isize;
        let [start, end] =
            [outputs.start, outputs.end].map(|at| at.saturating_add_signed(shift).div_ceil(self.stride));
        (
            start..end.min(self.input),
            (start * self.stride).wrapping_sub(outputs.start.wrapping_add_signed(shift)),
        )
    }
}

struct Transposed {
    shares: Shares,
    axes: [Axis; 3],
    geometry: Geometry,
    pixels: usize,
    channels: usize,
    split: Split,
}

pub(super) fn create(
    cpu: &CpuModel,
    Spec { conv, unit }: &Spec<'_>,
    context: &Context<'_>,
) -> Result<Prepared> {
    let (input, filter) = (unit.input.info.shape(), unit.filter.constant.info().shape());
    let axes = [3, 2, 1].map(|from_end| {
        conv.output.len().checked_sub(from_end).map_or(Axis::UNIT, |axis| Axis {
            input: input[axis + 1],
            output: conv.output[axis],
            kernel: filter[axis + 1],
            stride: conv.strides[axis],
            dilation: conv.dilations[axis],
            crop: conv.crop[axis],
        })
    });
    let (channels, elements) = (filter[0], unit.geometry.pixels() * unit.geometry.outputs);
    let (shares, scratch_bytes, mut record);
    if unit.arithmetic == Arithmetic::Float {
        let product = Single::new(cpu, &Unit { bias: None, ..unit.clone() }, context)?;
        (scratch_bytes, record) = (padded(elements * 4) + product.scratch_bytes(), product.record());
        shares = Shares::Float { product, biases: float_bias(unit.bias, channels)? };
    } else {
        let sums = ExactSums::new(cpu, unit, context)?;
        (scratch_bytes, record) = (sums.scratch_bytes(), sums.product().record());
        shares = Shares::Integer { sums, narrow: Narrow::new(unit, channels)? };
    }
    let (pixels, threads) =
        (unit.output.info.elements() / channels, cpu.threads_for(elements, context.executor));
    let split = Split { tile: TileSize::whole_rows(pixels.div_ceil(threads)), threads, scratch: 0 };
    record.algorithm = format!("{}; gathered by output", record.algorithm).into();
    let workload = Transposed { shares, axes, geometry: unit.geometry, pixels, channels, split };
    Ok(super::prepared(workload, unit.reads(), scratch_bytes, record))
}

impl Transposed {
    /// Where the shares of the input lines and kernel rows that fall on an output line start.
    fn rows_of(&self, line: usize) -> impl Iterator<Item = usize> + Clone {
        let [z, y, x] = &self.axes;
        let (plane, ys) = (line / y.output, y.sources(line % y.output));
        let (image, group_channels) = (plane / z.output, self.channels / self.geometry.groups);
        z.sources(plane % z.output).flat_map(move |[iz, kz]| {
            ys.clone().map(move |[iy, ky]| {
                let (line, taps) = ((image * z.input + iz) * y.input + iy, (kz * y.kernel + ky) * x.kernel);
                line * x.input * self.geometry.outputs + taps * group_channels
            })
        })
    }

    /// Calls `write(line, columns, pixels)` for parts of lines that cover the output.
    fn each_line(
        &self,
        output: &mut [u8],
        executor: &dyn Executor,
        write: impl Fn(usize, Range<usize>, &mut [u8]) + Sync,
    ) {
        let (width, pixel_bytes) = (self.axes[2].output, output.len() / self.pixels);
        self.split.run(
            executor,
            MatMut::new(output, self.pixels, pixel_bytes),
            &mut [],
            &|TileOrigin { row: first, .. }, tile, _| {
                let (count, tile) = (tile.rows(), tile.into_dense().expect("a tile has all channels"));
                for piece in super::pieces(first, count, width) {
                    let (line, column) = ((first + piece.start) / width, (first + piece.start) % width);
                    write(
                        line,
                        column..column + piece.len(),
                        &mut tile[piece.start * pixel_bytes..piece.end * pixel_bytes],
                    );
                }
            },
        );
    }
}

impl Workload for Transposed {
    fn run(
        &self,
        Buffers { inputs, outputs, mut scratch }: Buffers<'_, '_>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let (Geometry { groups, outputs: pitch, .. }, x) = (self.geometry, self.axes[2]);
        let (group_channels, group_pitch) = (self.channels / groups, pitch / groups);
        let offset = |[position, tap]: [usize; 2]| position * pitch + tap * group_channels;
        match &self.shares {
            Shares::Float { product, biases } => {
                let shares = take::<f32>(&mut scratch, self.geometry.pixels() * pitch * 4);
                product.compute(
                    &product.call(inputs[0], None),
                    bytemuck::cast_slice_mut(shares),
                    scratch,
                    executor,
                );
                self.each_line(outputs[0], executor, |line, columns, target| {
                    let target: &mut [f32] = bytemuck::cast_slice_mut(target);
                    target.iter_mut().zip(biases.iter().cycle()).for_each(|(sum, bias)| *sum = *bias);
                    for row in self.rows_of(line) {
                        for tap in (0..x.kernel).rev() {
                            let (positions, first) = x.reaching(tap, &columns);
                            for (index, position) in positions.enumerate() {
                                for group in 0..groups {
                                    let to =
                                        (first + index * x.stride) * self.channels + group * group_channels;
                                    let from = row + group * group_pitch + offset([position, tap]);
                                    let sums = target[to..][..group_channels].iter_mut();
                                    sums.zip(&shares[from..]).for_each(|(sum, share)| *sum += share);
                                }
                            }
                        }
                    }
                });
            }
            Shares::Integer { sums, narrow } => {
                let share = sums.compute(inputs[0], scratch, executor);
                self.each_line(outputs[0], executor, |line, columns, target| {
                    let rows = self.rows_of(line);
                    for (pixel, column) in target.chunks_exact_mut(self.channels * narrow.size).zip(columns) {
                        let sources = x.sources(column);
                        let starts = rows
                            .clone()
                            .flat_map(|row| sources.clone().map(move |source| row + offset(source)));
                        let channels =
                            (0..groups).flat_map(|group| (group * group_pitch..).take(group_channels));
                        narrow.store(
                            channels.map(|channel| starts.clone().map(|start| share(start + channel)).sum()),
                            pixel,
                        );
                    }
                });
            }
        }
        Ok(())
    }
}
