//! Layers that slide a window over channels-last images.

use std::ops::Range;

use inferrite_core::layer::{Conv, Pool, PoolKind, ReduceOp, TransposeConv, UnaryOp, WindowAxis};
use inferrite_core::{Result, Shape};

use crate::number::Number;
use crate::operand::{Input, Output, listed};
use crate::product::{Pairing, Product, Term, dot};
use crate::reduce::combine;

/// A kernel position and the input position under it, along one axis or counted through all of them.
#[derive(Clone, Copy)]
struct Tap {
    kernel: usize,
    input: usize,
}

/// Which input pixels lie under the window of each output pixel.
struct Windows<'a> {
    input: &'a Shape,
    output: &'a Shape,
    kernel: &'a [usize],
    /// The taps that reach the input, given a spatial axis and an output position along it.
    along: &'a dyn Fn(usize, usize) -> Result<Vec<Tap>>,
}

impl Windows<'_> {
    /// An output pixel's position along a spatial axis.
    fn position(&self, pixel: usize, axis: usize) -> usize {
        let spatial = &self.output[1..=self.kernel.len()];
        pixel / spatial[axis + 1..].iter().product::<usize>() % spatial[axis]
    }

    fn taps(&self, pixel: usize) -> Result<Vec<Tap>> {
        if self.input.elements() == 0 {
            return Ok(Vec::new());
        }
        let image = pixel / self.output[1..=self.kernel.len()].iter().product::<usize>();
        (0..self.kernel.len()).try_fold(vec![Tap { kernel: 0, input: image }], |outer, axis| {
            let inner = (self.along)(axis, self.position(pixel, axis))?;
            // A pool's kernel may be too large to count through, but it has no weights to find either.
            let join = |outer: Tap, inner: &Tap| Tap {
                kernel: outer.kernel.wrapping_mul(self.kernel[axis]).wrapping_add(inner.kernel),
                input: outer.input * self.input[axis + 1] + inner.input,
            };
            listed(outer.into_iter().flat_map(|outer| inner.iter().map(move |inner| join(outer, inner))))
        })
    }
}

/// The kernel positions that fall within a range of the padded axis.
fn taps_within(sweep: &WindowAxis, output: usize, range: Range<usize>) -> Range<usize> {
    let reaching = |at: usize| at.saturating_sub(output * sweep.stride).div_ceil(sweep.dilation);
    reaching(range.start)..reaching(range.end).min(sweep.kernel)
}

fn sliding_taps(sweep: &WindowAxis, output: usize) -> Result<Vec<Tap>> {
    let inside = taps_within(sweep, output, sweep.pad_before..sweep.pad_before + sweep.input);
    listed(inside.filter_map(|kernel| Some(Tap { kernel, input: sweep.source(output, kernel)? })))
}

struct Filtering<'a> {
    windows: Windows<'a>,
    groups: usize,
    /// Whether the taps that miss the input meet zeros, as in a convolution, or nothing, as in a transposed one.
    padded: bool,
}

impl Pairing for Filtering<'_> {
    fn accumulate<T: Term>(&self, x: &[T], filter: &[T], sums: &mut [T]) -> Result<()> {
        let [inputs, outputs] =
            [self.windows.input, self.windows.output].map(|shape| shape[shape.rank() - 1]);
        let (depth, filter_len) = (inputs / self.groups, filter.len() / outputs);
        // Padding adds nothing to a sum, unless it meets one of these weights: that gives NaN.
        let non_finite = listed((0..filter.len()).filter(|&at| self.padded && !filter[at].is_finite()))?;
        for (pixel, sums) in sums.chunks_exact_mut(outputs).enumerate() {
            let taps = self.windows.taps(pixel)?;
            for (channel, sum) in sums.iter_mut().enumerate() {
                let group = channel / (outputs / self.groups);
                for tap in &taps {
                    let x = &x[tap.input * inputs + group * depth..][..depth];
                    *sum = sum.plus(dot(x, &filter[channel * filter_len + tap.kernel * depth..][..depth]));
                }
            }
            for &at in &non_finite {
                let (channel, kernel) = (at / filter_len, at % filter_len / depth);
                if taps.binary_search_by_key(&kernel, |tap| tap.kernel).is_err() {
                    sums[channel] = sums[channel].plus(T::zeroed().times(filter[at]));
                }
            }
        }
        Ok(())
    }
}

fn apply_filter(
    [x, filter]: [Input; 2],
    bias: Option<Input>,
    groups: usize,
    padded: bool,
    y: &mut Output,
    along: &dyn Fn(usize, usize) -> Result<Vec<Tap>>,
) -> Result<()> {
    let kernel = &filter.shape()[1..filter.info.rank() - 1];
    let windows = Windows { input: x.shape(), output: y.shape(), kernel, along };
    let depth = filter.shape()[1..].iter().product();
    Product { x, weights: filter, depth, bias, parts: x.shape()[0] }
        .compute(&Filtering { windows, groups, padded }, y)
}

pub fn conv(conv: &Conv, x: Input, filter: Input, bias: Option<Input>, y: &mut Output) -> Result<()> {
    let sweeps = conv.window_axes(x.shape(), filter.shape())?;
    apply_filter([x, filter], bias, conv.groups, true, y, &|axis, output| sliding_taps(&sweeps[axis], output))
}

pub fn transpose_conv(
    conv: &TransposeConv,
    x: Input,
    filter: Input,
    bias: Option<Input>,
    y: &mut Output,
) -> Result<()> {
    apply_filter([x, filter], bias, conv.groups, false, y, &|axis, output| {
        let tap = |kernel: usize| {
            let at =
                output.checked_add_signed(conv.crop[axis])?.checked_sub(kernel * conv.dilations[axis])?;
            let input = at / conv.strides[axis];
            (at.is_multiple_of(conv.strides[axis]) && input < x.shape()[axis + 1])
                .then_some(Tap { kernel, input })
        };
        listed((0..filter.shape()[axis + 1]).filter_map(tap))
    })
}

pub fn pool<N: Number>(pool: &Pool, x: Input, y: &mut Output) -> Result<()> {
    let (sweeps, numbers, dtype) = (pool.window_axes(x.shape())?, x.numbers::<N>()?, x.info.dtype());
    let along = &|axis: usize, output| sliding_taps(&sweeps[axis], output);
    let windows = Windows { input: x.shape(), output: y.shape(), kernel: &pool.kernel, along };
    let channels = x.shape()[x.info.rank() - 1];
    for pixel in 0..y.info.elements() / channels {
        let taps = windows.taps(pixel)?;
        let padded = sweeps.iter().enumerate().fold(1usize, |count, (axis, sweep)| {
            let end = sweep.pad_before + sweep.input + sweep.pad_after;
            count.saturating_mul(taps_within(sweep, windows.position(pixel, axis), 0..end).len())
        });
        let count = if pool.count_padding { padded } else { taps.len() }.max(1);
        for channel in 0..channels {
            let all = |op| combine(op, dtype, taps.iter().map(|tap| numbers[tap.input * channels + channel]));
            let result = match pool.kind {
                PoolKind::Max => all(ReduceOp::Max),
                PoolKind::Average => all(ReduceOp::Sum).mean(count, dtype),
                PoolKind::L2 => all(ReduceOp::SumSquares).mean(count, dtype).unary(UnaryOp::Sqrt, dtype),
            };
            y.write(pixel * channels + channel, &[result]);
        }
    }
    Ok(())
}
