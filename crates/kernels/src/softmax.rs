//! Softmax and its logarithm, along the rows or the columns of a matrix.
//!
//! Both take three passes: find the maximum; store `exp(scale * (x - max))`, which cannot overflow, and add those
//! up; divide by the sum. For the logarithm the second pass stores the exponents, and the third subtracts the
//! logarithm of the sum.

use crate::reduce::fold::{FastMax, Fold, Sum, fold_row};
use crate::vector::{Floats, InOut, SimdToken, dispatch, lanes, math};
use crate::{Isa, MatMut};

/// The most rows that go through each pass together, so that a short row does not wait for its own sum.
const GROUP_ROWS: usize = 32;
/// The most elements in such a group of several rows, which should stay in the first-level cache.
const GROUP_ELEMENTS: usize = 2048;
/// How many terms a lane adds up before their sum joins the total. Summing in two levels keeps long sums accurate.
const PARTIAL_SUM_TERMS: usize = 128;

/// The rows of scratch that [`columns`] needs.
pub const COLUMN_SCRATCH_ROWS: usize = 3;

/// Asks for `softmax(scale * x)`, or its logarithm.
#[derive(Clone, Copy, Debug)]
pub struct SoftmaxParams {
    /// The factor for the inputs, which may be zero or negative.
    pub scale: f32,
    /// Whether the result is the logarithm.
    pub log: bool,
}

/// What is added to each row before its softmax, as in attention.
#[derive(Clone, Copy, Debug)]
pub struct Mask<'a> {
    /// The rows of the mask.
    pub values: &'a [f32],
    /// The distance between them, which is zero if all rows have the same mask.
    pub stride: usize,
}

/// Writes the result for each row of `from` to `to`, which must be as long.
pub fn rows(isa: Isa, params: SoftmaxParams, from: &[f32], row_len: usize, to: &mut [f32]) {
    masked_rows(isa, params, InOut::between(from, to), row_len, None);
}

/// Replaces each row `x` of `data` by `softmax(scale * x + mask row)`.
pub fn rows_in_place(isa: Isa, data: &mut [f32], row_len: usize, scale: f32, mask: Option<Mask<'_>>) {
    masked_rows(isa, SoftmaxParams { scale, log: false }, InOut::in_place(data), row_len, mask);
}

/// Sets to zero each element of a row whose flag is not zero, even a NaN or an infinity.
pub fn clear_flagged(isa: Isa, row: &mut [f32], flags: &[u8]) {
    dispatch!(isa, move _s => for (x, &flag) in row.iter_mut().zip(flags) {
        // Without a branch, the compiler makes vectors of this.
        let kept_bits = if flag == 0 { u32::MAX } else { 0 };
        *x = f32::from_bits(x.to_bits() & kept_bits);
    });
}

fn masked_rows(
    isa: Isa,
    SoftmaxParams { scale, log }: SoftmaxParams,
    mut data: InOut<'_, f32>,
    row_len: usize,
    mask: Option<Mask<'_>>,
) {
    let Some(rows) = data.len().checked_div(row_len) else { return };
    let group = (GROUP_ELEMENTS / row_len).clamp(1, GROUP_ROWS);
    dispatch!(isa, move s => for first in (0..rows).step_by(group) {
        let count = group.min(rows - first);
        let mut data = data.part(first * row_len, count * row_len);
        // The maximum must be that of the scaled and masked elements. A mask, or a scale that is not positive,
        // changes which element that is, and so is applied in a pass of its own.
        let mut scale = scale;
        if let Some(Mask { values, stride }) = mask {
            for row in 0..count {
                let mask_row = &values[(first + row) * stride..][..row_len];
                data.part(row * row_len, row_len).map_with(s, [mask_row], 0.0, #[inline(always)] |x, [term]| {
                    Floats::mul_add(x, s.splat(scale), term)
                });
            }
            data.continue_in_place();
            scale = 1.0;
        } else if scale <= 0.0 {
            data.map(s, 0.0, #[inline(always)] |x| x * s.splat(sign(scale)));
            data.continue_in_place();
            scale = if scale < 0.0 { -scale } else { 1.0 };
        }
        if log {
            group_of_rows(s, data, count, row_len, scale, true);
        } else {
            group_of_rows(s, data, count, row_len, scale, false);
        }
    });
}

/// -1, 0 or 1: a factor that orders elements as `scale` does, without rounding them.
#[inline(always)]
fn sign(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.signum() }
}

/// The three passes, for up to [`GROUP_ROWS`] rows and a positive scale.
#[inline(always)]
fn group_of_rows<S: SimdToken>(
    s: S,
    mut data: InOut<'_, f32>,
    rows: usize,
    len: usize,
    scale: f32,
    log: bool,
) {
    let scale = s.splat(scale);
    let mut maxima = [0.0; GROUP_ROWS];
    for (row, max) in maxima[..rows].iter_mut().enumerate() {
        *max = fold_row(s, FastMax, &data.input()[row * len..][..len]).first_lane();
    }

    let mut sums = [1.0; GROUP_ROWS];
    for row in 0..rows {
        let max = s.splat(maxima[row]);
        let mut total = s.splat(0.0);
        let mut start = 0;
        while start < len {
            let mut partial_sum = s.splat(0.0);
            // Lanes beyond the row's end hold -∞, whose power adds nothing.
            data.part(row * len + start, (len - start).min(PARTIAL_SUM_TERMS * S::LANES)).map(
                s,
                f32::NEG_INFINITY,
                #[inline(always)]
                |x| {
                    let exponent = (x - max) * scale;
                    let power = math::exp_of_negative(s, exponent);
                    partial_sum = partial_sum + power;
                    if log { exponent } else { power }
                },
            );
            total = total + partial_sum;
            start += PARTIAL_SUM_TERMS * S::LANES;
        }
        sums[row] = Sum.across(s, total).first_lane();
    }

    data.continue_in_place();
    let mut normalizers = sums;
    to_normalizers(s, &mut normalizers[..rows.next_multiple_of(S::LANES)], log);
    for row in 0..rows {
        let (normalizer, least_power) = (s.splat(normalizers[row]), least_power(s, s.splat(sums[row])));
        data.part(row * len, len).map(
            s,
            0.0,
            #[inline(always)]
            |x| if log { x - normalizer } else { probability(s, x, normalizer, least_power) },
        );
    }
}

/// The least power that is sure to stay a normal number when it is divided by `sum`, whatever the rounding.
#[inline(always)]
fn least_power<S: SimdToken>(s: S, sum: S::F32) -> S::F32 {
    sum * s.splat(f32::MIN_POSITIVE * (1.0 + 4.0 * f32::EPSILON))
}

/// `power * reciprocal_sum`. On x86 that is zero for a power below `least`, since Intel's cores take a hundred times
/// as long over a product that is subnormal.
#[inline(always)]
fn probability<S: SimdToken>(s: S, power: S::F32, reciprocal_sum: S::F32, least: S::F32) -> S::F32 {
    if cfg!(target_arch = "x86_64") {
        S::F32::select(power.less_than(least), s.splat(0.0), power) * reciprocal_sum
    } else {
        power * reciprocal_sum
    }
}

/// Replaces each sum by what the third pass needs: its logarithm, or else its reciprocal.
#[inline(always)]
fn to_normalizers<S: SimdToken>(s: S, sums: &mut [f32], log: bool) {
    InOut::in_place(sums).map(
        s,
        1.0,
        #[inline(always)]
        |sum| if log { math::ln(s, sum) } else { s.splat(1.0) / sum },
    );
}

/// Writes the result for each column of a matrix of the size of `to`, whose rows start `stride` apart in `from`.
///
/// `scratch` must hold [`COLUMN_SCRATCH_ROWS`] rows of `to`.
pub fn columns(
    isa: Isa,
    SoftmaxParams { scale, log }: SoftmaxParams,
    from: &[f32],
    stride: usize,
    mut to: MatMut<'_, f32>,
    scratch: &mut [f32],
) {
    let (rows, width) = (to.rows(), to.columns());
    let (maxima, scratch) = scratch.split_at_mut(width);
    let (totals, partial_sums) = scratch[..2 * width].split_at_mut(width);
    maxima.fill(f32::NEG_INFINITY);
    totals.fill(0.0);
    dispatch!(isa, move s => {
        let (sign, magnitude) = (s.splat(sign(scale)), s.splat(scale.abs()));
        for row in 0..rows {
            let from = &from[row * stride..][..width];
            lanes!(s, width, at => at.store(at.load(maxima).at_least(at.load(from) * sign), maxima));
        }

        for start in (0..rows).step_by(PARTIAL_SUM_TERMS) {
            partial_sums.fill(0.0);
            for row in start..rows.min(start + PARTIAL_SUM_TERMS) {
                let (from, to) = (&from[row * stride..][..width], to.row(row));
                lanes!(s, width, at => {
                    let exponent = (at.load(from) * sign - at.load(maxima)) * magnitude;
                    let power = math::exp_of_negative(s, exponent);
                    at.store(at.load(partial_sums) + power, partial_sums);
                    at.store(if log { exponent } else { power }, to);
                });
            }
            totals.iter_mut().zip(&*partial_sums).for_each(|(total, sum)| *total += sum);
        }

        let least_powers = partial_sums;
        lanes!(s, width, at => at.store(least_power(s, at.load(totals)), least_powers));
        to_normalizers(s, totals, log);
        for row in 0..rows {
            let to = to.row(row);
            lanes!(s, width, at => {
                let (x, normalizer) = (at.load(to), at.load(totals));
                at.store(if log { x - normalizer } else { probability(s, x, normalizer, at.load(least_powers)) }, to);
            });
        }
    });
}
