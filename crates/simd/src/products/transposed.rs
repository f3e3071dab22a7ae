//! Transposed convolution: a matrix product gives every input pixel's share for each tap, and each output pixel
//! adds up the shares that fall on it.

use inferrite_core::Result;
use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Unsupported, Workload};
use inferrite_core::layer::TransposeConv;
use inferrite_kernels::{Isa, MatMut};

use super::epilogue::float_bias;
use super::geometry::Geometry;
use super::stage::Single;
use super::take;
use super::unit::{Arithmetic, Unit};
use super::wide::{ExactSums, Narrow};
use crate::parallel::{Split, padded, threads_for};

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
        let [pixels, channels, _] = input.shape().around(input.rank() - 1);
        let [columns, ..] = filter.shape().around(filter.rank() - 1);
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

/// One spatial axis.
#[derive(Default)]
struct Axis {
    input: usize,
    kernel: usize,
    /// For each output position, the input positions and taps that fall on it.
    sources: Vec<Vec<[usize; 2]>>,
}

struct Transposed {
    shares: Shares,
    axes: [Axis; 3],
    geometry: Geometry,
    pixels: usize,
    channels: usize,
    split: Split,
}

pub(super) fn create(isa: Isa, Spec { conv, unit }: &Spec<'_>, context: &Context<'_>) -> Result<Prepared> {
    let (input, filter) = (unit.input.info.shape(), unit.filter.constant.info().shape());
    let axes = [3, 2, 1].map(|from_end| {
        let Some(axis) = conv.output.len().checked_sub(from_end) else {
            return Axis { input: 1, kernel: 1, sources: vec![vec![[0, 0]]] };
        };
        let mut sources = vec![Vec::new(); conv.output[axis]];
        for position in 0..input[axis + 1] {
            for tap in 0..filter[axis + 1] {
                let target = (position * conv.strides[axis] + tap * conv.dilations[axis])
                    .checked_add_signed(-conv.crop[axis]);
                if let Some(sources) = target.and_then(|target| sources.get_mut(target)) {
                    sources.push([position, tap]);
                }
            }
        }
        Axis { input: input[axis + 1], kernel: filter[axis + 1], sources }
    });
    let (channels, elements) = (filter[0], unit.geometry.pixels() * unit.geometry.outputs);
    let (shares, scratch_bytes, mut record);
    if unit.arithmetic == Arithmetic::Float {
        let product = Single::new(isa, &Unit { bias: None, ..unit.clone() }, context)?;
        (scratch_bytes, record) = (padded(elements * 4) + product.scratch_bytes(), product.record());
        shares = Shares::Float { product, biases: float_bias(unit.bias, channels)? };
    } else {
        let sums = ExactSums::new(isa, unit, context)?;
        (scratch_bytes, record) = (sums.scratch_bytes(), sums.product().record());
        shares = Shares::Integer { sums, narrow: Narrow::new(unit, channels)? };
    }
    let (pixels, threads) = (unit.output.info.elements() / channels, threads_for(elements, context.executor));
    let split = Split { tile: [pixels.div_ceil(threads), usize::MAX], threads, scratch: 0 };
    record.algorithm = format!("{}; gathered by output", record.algorithm).into();
    let workload = Transposed { shares, axes, geometry: unit.geometry, pixels, channels, split };
    Ok(super::prepared(workload, unit.reads(), scratch_bytes, record))
}

impl Transposed {
    /// Where the first group's shares for an output pixel start.
    fn shares_of(&self, pixel: usize) -> impl Iterator<Item = usize> + Clone {
        let [z, y, x] = &self.axes;
        let (line, plane) = (pixel / x.sources.len(), pixel / x.sources.len() / y.sources.len());
        let (image, group_channels) = (plane / z.sources.len(), self.channels / self.geometry.groups);
        let (ys, xs) = (&y.sources[line % y.sources.len()], &x.sources[pixel % x.sources.len()]);
        z.sources[plane % z.sources.len()].iter().flat_map(move |[iz, kz]| {
            ys.iter().flat_map(move |[iy, ky]| {
                let (line, taps) = ((image * z.input + iz) * y.input + iy, (kz * y.kernel + ky) * x.kernel);
                xs.iter().map(move |[ix, kx]| {
                    (line * x.input + ix) * self.geometry.outputs + (taps + kx) * group_channels
                })
            })
        })
    }
}

impl Workload for Transposed {
    fn run(
        &self,
        Buffers { inputs, outputs, mut scratch }: Buffers<'_, '_>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let (group_channels, group_pitch) =
            (self.channels / self.geometry.groups, self.geometry.outputs / self.geometry.groups);
        let pixel_bytes = outputs[0].len() / self.pixels;
        let output = MatMut::new(outputs[0], self.pixels, pixel_bytes);
        let each_pixel = |write: &(dyn Fn(usize, &mut [u8]) + Sync)| {
            self.split.run(executor, output, &mut [], &|[first, _], mut tile, _| {
                (0..tile.rows()).for_each(|row| write(first + row, tile.row(row)));
            });
        };
        match &self.shares {
            Shares::Float { product, biases } => {
                let shares = take::<f32>(&mut scratch, self.geometry.pixels() * self.geometry.outputs * 4);
                product.compute(
                    &product.call(inputs[0], None),
                    bytemuck::cast_slice_mut(shares),
                    scratch,
                    executor,
                );
                each_pixel(&|pixel, target| {
                    let target: &mut [f32] = bytemuck::cast_slice_mut(target);
                    target.copy_from_slice(biases);
                    self.shares_of(pixel).for_each(|start| {
                        for (sums, shares) in
                            target.chunks_mut(group_channels).zip(shares[start..].chunks(group_pitch))
                        {
                            sums.iter_mut().zip(shares).for_each(|(sum, share)| *sum += share);
                        }
                    });
                });
            }
            Shares::Integer { sums, narrow } => {
                let share = sums.compute(inputs[0], scratch, executor);
                each_pixel(&|pixel, target| {
                    let starts = self.shares_of(pixel);
                    let offsets = (0..self.channels)
                        .map(|channel| channel / group_channels * group_pitch + channel % group_channels);
                    narrow.store(
                        offsets.map(|offset| starts.clone().map(|start| share(start + offset)).sum()),
                        target,
                    );
                });
            }
        }
        Ok(())
    }
}
