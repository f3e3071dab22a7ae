//! Softmax and its logarithm, along the rows or the columns of a matrix.

use crate::reduce::fold::{Fold, Peak, Sum, fold_row};
use crate::vector::{Floats, Simd, Stream, dispatch, lanes, math};
use crate::{Isa, MatMut};

/// Rows go through each step in groups, so that short ones do not wait for their own sums.
const GROUP: usize = 32;
/// The elements of a group, which should stay in the first-level cache.
const GROUP_ELEMENTS: usize = 2048;
/// How many terms a lane adds up before its sum is set aside.
const RUN: usize = 128;

/// What is added to each row before its softmax, as in attention.
#[derive(Clone, Copy, Debug)]
pub struct Mask<'a> {
    /// The rows of the mask.
    pub values: &'a [f32],
    /// The distance between them, which is zero if all rows have the same mask.
    pub stride: usize,
}

/// Replaces each row `x` of `data` by `softmax(scale * x + mask row)`.
pub fn rows_in_place(isa: Isa, data: &mut [f32], row_len: usize, scale: f32, mask: Option<Mask<'_>>) {
    stream_rows(isa, Stream::in_place(data), row_len, scale, mask, false);
}

/// Sets to zero each element of a row whose flag is not zero, whatever it held.
pub fn clear_flagged(isa: Isa, row: &mut [f32], flags: &[u8]) {
    dispatch!(isa, move _s => for (x, &flag) in row.iter_mut().zip(flags) {
        // Without a branch, the compiler makes vectors of this.
        let kept_bits = if flag == 0 { u32::MAX } else { 0 };
        *x = f32::from_bits(x.to_bits() & kept_bits);
    });
}

/// Writes `softmax(scale * x)`, or its logarithm, for each row `x` of `from`.
pub fn rows(isa: Isa, from: &[f32], to: &mut [f32], row_len: usize, scale: f32, log: bool) {
    stream_rows(isa, Stream::between(from, to), row_len, scale, None, log);
}

fn stream_rows(
    isa: Isa,
    mut data: Stream<'_, f32>,
    row_len: usize,
    scale: f32,
    mask: Option<Mask<'_>>,
    log: bool,
) {
    let Some(rows) = data.len().checked_div(row_len) else { return };
    let group = (GROUP_ELEMENTS / row_len).clamp(1, GROUP);
    dispatch!(isa, move s => for first in (0..rows).step_by(group) {
        let count = group.min(rows - first);
        let mut data = data.part(first * row_len, count * row_len);
        let mut scale = scale;
        if let Some(Mask { values: mask, stride }) = mask {
            for row in 0..count {
                add_mask(s, data.part(row * row_len, row_len), scale, &mask[(first + row) * stride..][..row_len]);
            }
            data.rewind();
            scale = 1.0;
        } else if scale <= 0.0 {
            data.map(s, 0.0, #[inline(always)] |x| x * s.splat(direction(scale)));
            data.rewind();
            scale = if scale < 0.0 { -scale } else { 1.0 };
        }
        normalize(s, data, count, row_len, scale, log);
    });
}

/// A factor that orders elements as `scale` does, without rounding them.
#[inline(always)]
fn direction(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.signum() }
}

#[inline(always)]
fn add_mask<S: Simd>(s: S, mut row: Stream<'_, f32>, scale: f32, mut mask: &[f32]) {
    row.map(
        s,
        0.0,
        #[inline(always)]
        |x| match mask.split_at_checked(S::LANES) {
            Some((head, tail)) => {
                mask = tail;
                x.mul_add(s.splat(scale), s.load(head))
            }
            None => x.mul_add(s.splat(scale), s.load_partial(mask)),
        },
    );
}

/// `scale` is positive.
#[inline(always)]
fn normalize<S: Simd>(s: S, mut data: Stream<'_, f32>, rows: usize, len: usize, scale: f32, log: bool) {
    let (zero, scale) = (s.splat(0.0), s.splat(scale));
    let (mut peaks, mut sums) = ([0.0; GROUP], [1.0; GROUP]);
    for (row, peak) in peaks[..rows].iter_mut().enumerate() {
        *peak = fold_row(s, Peak, &data.input()[row * len..][..len]).first_lane();
    }
    for row in 0..rows {
        let (peak, mut total, mut start) = (s.splat(peaks[row]), zero, 0);
        while start < len {
            let mut sum = zero;
            data.part(row * len + start, (len - start).min(RUN * S::LANES)).map(
                s,
                f32::NEG_INFINITY,
                #[inline(always)]
                |x| {
                    let exponent = (x - peak) * scale;
                    let power = math::exp_of_negative(s, exponent);
                    sum = sum + power;
                    if log { exponent } else { power }
                },
            );
            (total, start) = (total + sum, start + RUN * S::LANES);
        }
        sums[row] = Sum.across(s, total).first_lane();
    }
    data.rewind();
    invert(s, &mut sums[..rows.next_multiple_of(S::LANES)], log);
    for (row, &sum) in sums[..rows].iter().enumerate() {
        let sum = s.splat(sum);
        data.part(row * len, len).map(
            s,
            0.0,
            #[inline(always)]
            |x| if log { x - sum } else { x * sum },
        );
    }
}

/// Turns sums into what their terms are multiplied by or, for the logarithm, lowered by.
#[inline(always)]
fn invert<S: Simd>(s: S, sums: &mut [f32], log: bool) {
    Stream::in_place(sums).map(
        s,
        1.0,
        #[inline(always)]
        |sum| if log { math::ln(s, sum) } else { s.splat(1.0) / sum },
    );
}

/// Writes `softmax(scale * x)`, or its logarithm, for each column `x` of a matrix of the size of `to`, whose rows
/// start `stride` apart in `from`. `scratch` must hold three rows.
pub fn columns(
    isa: Isa,
    (from, stride): (&[f32], usize),
    mut to: MatMut<'_, f32>,
    scale: f32,
    log: bool,
    scratch: &mut [f32],
) {
    let (rows, width) = (to.rows(), to.columns());
    let (peaks, scratch) = scratch.split_at_mut(width);
    let (totals, sums) = scratch[..2 * width].split_at_mut(width);
    peaks.fill(f32::NEG_INFINITY);
    totals.fill(0.0);
    dispatch!(isa, move s => {
        let (sign, size) = (s.splat(direction(scale)), s.splat(scale.abs()));
        for row in 0..rows {
            let from = &from[row * stride..][..width];
            lanes!(s, width, at => at.store(at.load(peaks).at_least(at.load(from) * sign), peaks));
        }
        for start in (0..rows).step_by(RUN) {
            sums.fill(0.0);
            for row in start..rows.min(start + RUN) {
                let (from, to) = (&from[row * stride..][..width], to.row(row));
                lanes!(s, width, at => {
                    let exponent = (at.load(from) * sign - at.load(peaks)) * size;
                    let power = math::exp_of_negative(s, exponent);
                    at.store(at.load(sums) + power, sums);
                    at.store(if log { exponent } else { power }, to);
                });
            }
            totals.iter_mut().zip(&*sums).for_each(|(total, sum)| *total += sum);
        }
        invert(s, totals, log);
        for row in 0..rows {
            let to = to.row(row);
            lanes!(s, width, at => {
                at.store(if log { at.load(to) - at.load(totals) } else { at.load(to) * at.load(totals) }, to);
            });
        }
    });
}
