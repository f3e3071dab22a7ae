//! Weighted sums of pixels and of rows, for resizing and for pooling regions.
//!
//! An image is resized along its width by [`pixels`], and along its height by [`rows`].

use bytemuck::{Pod, Zeroable};

use crate::vector::{Floats, InOut, SimdToken, dispatch, lanes};
use crate::{CACHE_LINE, Isa, WriteMode};

/// One input's share in an output.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Tap {
    /// The input's position along the axis.
    pub index: u32,
    /// What the input is multiplied by.
    pub weight: f32,
}

/// The taps of each output along an axis.
#[derive(Clone, Debug)]
pub struct Taps {
    taps: Vec<Tap>,
    /// Where each output's taps start, and where the last one's end.
    bounds: Vec<usize>,
}

impl Taps {
    /// Takes the taps of each output in turn.
    pub fn new(outputs: impl Iterator<Item: IntoIterator<Item = Tap>>) -> Self {
        let mut taps = Vec::new();
        let mut bounds = vec![0];
        for output in outputs {
            taps.extend(output);
            bounds.push(taps.len());
        }
        Self { taps, bounds }
    }

    /// The taps of an output.
    #[inline]
    pub fn of(&self, output: usize) -> &[Tap] {
        &self.taps[self.bounds[output]..self.bounds[output + 1]]
    }
}

/// Makes each pixel of `to` from those of `from` that its taps name. Without taps it becomes `fill`.
///
/// `to` starts at output number `first`.
pub fn pixels(isa: Isa, taps: &Taps, first: usize, channels: usize, fill: f32, from: &[f32], to: &mut [f32]) {
    if channels == 1 {
        for (output, to) in (first..).zip(to) {
            *to = match taps.of(output) {
                [] => fill,
                [a, b] => a.weight * from[a.index as usize] + b.weight * from[b.index as usize],
                taps => taps.iter().map(|tap| tap.weight * from[tap.index as usize]).sum(),
            };
        }
        return;
    }
    let pixel = move |tap: &Tap| &from[tap.index as usize * channels..][..channels];
    dispatch!(isa, move s => for (index, to) in to.chunks_exact_mut(channels).enumerate() {
        match taps.of(first + index) {
            [] => to.fill(fill),
            [a, b] => InOut::between(pixel(a), to).map_with(s, [pixel(b)], 0.0, #[inline(always)] |left, [right]| {
                Floats::mul_add(right, s.splat(b.weight), left * s.splat(a.weight))
            }),
            taps => blend(s, Pooling::Sum, [1, taps.len()], from, to, #[inline(always)] |_, tap| {
                Some((taps[tap].index as usize * channels, taps[tap].weight))
            }),
        }
    });
}

/// How weighted pixels become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// Their sum.
    Sum,
    /// The greatest that is not NaN, in each channel.
    Max,
}

/// Makes one pixel from each of an image's that lies in one of `rows` and one of `columns`, weighted by both.
///
/// The image is `width` pixels wide, and they have as many channels as `to`.
pub fn window(
    isa: Isa,
    pooling: Pooling,
    [rows, columns]: [&[Tap]; 2],
    image: &[f32],
    width: usize,
    to: &mut [f32],
) {
    let channels = to.len();
    dispatch!(isa, move s => {
        blend(s, pooling, [rows.len(), columns.len()], image, to, #[inline(always)] |row, column| {
            let (row, column) = (rows[row], columns[column]);
            Some(((row.index as usize * width + column.index as usize) * channels, row.weight * column.weight))
        })
    });
}

/// Pools weighted runs of `from` into `to`. `tap(row, column)` gives where one starts and its weight, or nothing
/// to skip it, for a window of `[rows, columns]` taps.
#[inline(always)]
pub(crate) fn blend<S: SimdToken>(
    s: S,
    pooling: Pooling,
    [rows, columns]: [usize; 2],
    from: &[f32],
    to: &mut [f32],
    tap: impl Fn(usize, usize) -> Option<(usize, f32)>,
) {
    let nothing = s.splat(if pooling == Pooling::Max { f32::NEG_INFINITY } else { 0.0 });
    macro_rules! for_each_tap {
        ($start:ident, $weight:ident => $body:expr) => {
            for row in 0..rows {
                for column in 0..columns {
                    if let Some(($start, weight)) = tap(row, column) {
                        let $weight = s.splat(weight);
                        $body;
                    }
                }
            }
        };
    }
    let mut done = 0;
    // Several vectors share the work of finding a tap, and hide the latency of each other's sums.
    macro_rules! in_steps_of {
        ($vectors:literal) => {
            while done + $vectors * S::LANES <= to.len() {
                let mut pooled = [nothing; $vectors];
                for_each_tap!(start, weight => {
                    let from = &from[start + done..][..$vectors * S::LANES];
                    for (index, pooled) in pooled.iter_mut().enumerate() {
                        *pooled = include::<S>(pooling, *pooled, s.load(&from[index * S::LANES..]), weight);
                    }
                });
                for pooled in pooled {
                    pooled.store(&mut to[done..]);
                    done += S::LANES;
                }
            }
        };
    }
    in_steps_of!(4);
    in_steps_of!(2);
    let (from, to) = (&from[done..], &mut to[done..]);
    lanes!(s, to.len(), at => {
        let mut pooled = nothing;
        for_each_tap!(start, weight => pooled = include::<S>(pooling, pooled, at.load(&from[start..]), weight));
        at.store(pooled, to);
    });
}

#[inline(always)]
fn include<S: SimdToken>(pooling: Pooling, pooled: S::F32, x: S::F32, weight: S::F32) -> S::F32 {
    match pooling {
        Pooling::Sum => x.mul_add(weight, pooled),
        Pooling::Max => S::F32::select(pooled.less_than(x * weight), x * weight, pooled),
    }
}

/// One row's share in an output row.
#[derive(Clone, Copy, Debug)]
pub struct WeightedRow<'a> {
    /// Its elements.
    pub values: &'a [f32],
    /// What they are multiplied by.
    pub weight: f32,
}

/// Writes the sum of two weighted rows.
pub fn rows(isa: Isa, a: WeightedRow<'_>, b: WeightedRow<'_>, mode: WriteMode, to: &mut [f32]) {
    // Rows are often long and start anywhere, and a store that straddles two cache lines costs double.
    let aligned = to.as_ptr().align_offset(CACHE_LINE).min(to.len());
    dispatch!(isa, move s => for part in [0..aligned, aligned..to.len()] {
        let (a_weight, b_weight) = (s.splat(a.weight), s.splat(b.weight));
        let (a, b, to) = (&a.values[part.clone()], &b.values[part.clone()], &mut to[part]);
        match mode {
            WriteMode::Overwrite => InOut::between(a, to).map_with(s, [b], 0.0, #[inline(always)] |a, [b]| {
                Floats::mul_add(b, b_weight, a * a_weight)
            }),
            WriteMode::Accumulate => InOut::in_place(to).map_with(s, [a, b], 0.0, #[inline(always)] |sum, [a, b]| {
                Floats::mul_add(b, b_weight, a * a_weight) + sum
            }),
        }
    });
}
