//! The exponential, and the functions that are made of it.
//!
//! They reduce their argument to `x = n * ln 2 + t`, with `n` an integer and `t` small. Then `exp(x)` is `2^n`,
//! which is built in a float's exponent bits, times a polynomial in `t`.

use std::f32::consts::{LN_2, LOG2_E};

use super::{MANTISSA_BITS, Polynomial, abs, by_sign, clamp, negate, square_for_series, times_sign};
use crate::vector::{Addend, Floats, Ints, SimdToken};

/// Floats near `3 << 22` are one apart. So adding this to a small number rounds it to an integer, and leaves that
/// integer, plus an exponent's bias of 127, in the sum's low bits.
const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
/// The coefficients of `exp(t)`, for `|t|` up to half of `ln 2`.
const EXP_COEFFICIENTS: [f32; 6] = [0.008290283, 0.041898098, 0.16667637, 0.49999148, 0.9999997, 1.0];
const EXP: &Polynomial<6> = &Polynomial::new(EXP_COEFFICIENTS);

/// `2^n`, from `n + ROUNDER`. It is zero for -127 and infinite for 128.
#[inline(always)]
fn power_of_two<S: SimdToken>(rounded: S::F32) -> S::F32 {
    rounded.to_bits().shift_left(MANTISSA_BITS).as_f32()
}

/// An argument in the form `n * ln 2 + t`.
struct Reduced<S: SimdToken> {
    n: S::F32,
    /// `n + SHIFT + ROUNDER`, whose [`power_of_two`] is `2^(n + SHIFT)`.
    rounded: S::F32,
    t: S::F32,
}

#[inline(always)]
fn reduce_range<S: SimdToken, const SHIFT: i32>(s: S, x: S::F32) -> Reduced<S> {
    /// `ln 2` in two parts. The first has so few bits that its product with `n` is exact without a fused multiply.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.1219444e-4;

    let rounded = x.mul_add(s.splat(LOG2_E), s.addend(&const { Addend::new(ROUNDER + SHIFT as f32) }));
    let n = rounded - s.splat(ROUNDER + SHIFT as f32);
    Reduced { n, rounded, t: n.mul_add(s.splat(-LN_2_LOW), n.mul_add(s.splat(-LN_2_HIGH), x)) }
}

/// [`reduce_range`] with an instruction less where multiply-adds are fused. That costs up to 4 units in the last
/// place, in proportion to `|x|`.
#[inline(always)]
fn reduce_range_quickly<S: SimdToken, const SHIFT: i32>(s: S, x: S::F32) -> Reduced<S> {
    let reduced = reduce_range::<S, SHIFT>(s, x);
    if S::FUSED { Reduced { t: reduced.n.mul_add(s.splat(-LN_2), x), ..reduced } } else { reduced }
}

#[inline(always)]
pub(crate) fn exp<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    /// Up to this magnitude of `x`, both `2^n` and the result are normal numbers.
    const MODERATE: f32 = 87.0;
    /// The least subnormal number is 2⁻¹⁴⁹.
    const SUBNORMAL_SHIFT: f32 = 149.0;

    if !s.any(s.splat(MODERATE).less_than(abs(s, x))) {
        let Reduced { rounded, t, .. } = reduce_range::<S, 0>(s, x);
        return EXP.at(s, t) * power_of_two::<S>(rounded);
    }
    // Beyond these bounds the result is zero or infinite anyway.
    let Reduced { rounded, t, .. } = reduce_range::<S, 0>(s, clamp(s, x, -105.0, 89.0));
    let (is_tiny, is_huge) = (x.less_than(s.splat(-MODERATE)), s.splat(MODERATE).less_than(x));
    let select = S::F32::select;
    let shift = select(is_tiny, s.splat(SUBNORMAL_SHIFT), select(is_huge, s.splat(-1.0), s.splat(0.0)));
    let shifted = EXP.at(s, t) * power_of_two::<S>(rounded + shift);
    // The bits of a tiny number count its multiples of the least one, so they can be made as an integer.
    select(is_tiny, shifted.round_to_i32().as_f32(), select(is_huge, shifted + shifted, shifted))
}

/// `exp(x)` where `x` is at most zero. Results below 1.7e-38 are zero.
#[inline(always)]
pub(crate) fn exp_of_negative<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    /// With a factor of 2 moved here from the power of two, that is zero before the product can be subnormal.
    const DOUBLED: &Polynomial<6> = &Polynomial::scaled(2.0, EXP_COEFFICIENTS);

    let Reduced { rounded, t, .. } = reduce_range_quickly::<S, -1>(s, x.at_least(s.splat(-87.3)));
    DOUBLED.at(s, t) * power_of_two::<S>(rounded)
}

/// `exp(x) - 1` where `x` is at most zero.
#[inline(always)]
pub(crate) fn exp_m1_of_negative<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    /// `(exp(t) - 1) / t`, which keeps the result accurate near zero.
    const QUOTIENT: &Polynomial<6> =
        &Polynomial::new([0.0013946481, 0.008366602, 0.04166628, 0.16666543, 0.5, 1.0]);

    // Below this bound the result rounds to -1.
    let Reduced { rounded, t, .. } = reduce_range_quickly::<S, 0>(s, x.at_least(s.splat(-18.0)));
    let quotient = QUOTIENT.at(s, t);
    let scale = power_of_two::<S>(rounded);
    (t * quotient).mul_add(scale, scale - s.splat(1.0))
}

/// `1 + exp(-x)`, the reciprocal of the sigmoid. It is infinite where that would be below 1.7e-38.
#[inline(always)]
pub(crate) fn logistic_divisor<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    /// With a factor of 4 moved to the power of two, that is infinite before the reciprocal can be subnormal.
    const QUARTERED: &Polynomial<6> = &Polynomial::scaled(0.25, EXP_COEFFICIENTS);

    // At these bounds the result has reached infinity and 1.
    let Reduced { rounded, t, .. } = reduce_range_quickly::<S, 2>(s, negate(s, clamp(s, x, -87.3, 32.0)));
    QUARTERED.at(s, t).mul_add(power_of_two::<S>(rounded), s.splat(1.0))
}

/// `(exp(x) + sign * exp(-x)) / 2` where `x` is at least zero.
#[inline(always)]
fn hyperbolic<S: SimdToken>(s: S, x: S::F32, sign: f32) -> S::F32 {
    // A quarter of `exp(x)` is finite wherever the result is. At the bound it is infinite.
    let Reduced { rounded, t, .. } = reduce_range::<S, -2>(s, x.at_most(s.splat(90.0)));
    let quarter = EXP.at(s, t) * power_of_two::<S>(rounded);
    // Long before it would be subnormal, the second term has ceased to count.
    quarter.mul_add(s.splat(2.0), s.splat(sign / 8.0) / quarter.at_most(s.splat(1e10)))
}

#[inline(always)]
pub(crate) fn cosh<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    hyperbolic(s, abs(s, x), 1.0).at_least(s.splat(1.0))
}

#[inline(always)]
pub(crate) fn sinh<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    /// For `x` below 1, where the two exponentials would cancel.
    const SERIES: &Polynomial<3> = &Polynomial::new([0.00020372833, 0.008330274, 0.16666716]);

    let size = abs(s, x);
    let near_zero = SERIES.odd_series(s, size, square_for_series(s, x));
    times_sign(s, S::F32::select(size.less_than(s.splat(1.0)), near_zero, hyperbolic(s, size, -1.0)), x)
}

/// The binary logarithm of the standard normal distribution's tail beyond `|x|`.
#[inline(always)]
pub(crate) fn normal_tail_exponent<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    const FIT: &Polynomial<9> = &Polynomial::new([
        -2.0502362e-6,
        3.0066045e-5,
        -0.00014245552,
        -0.00024091832,
        0.0071962913,
        -0.052585013,
        -0.45918068,
        -1.151108,
        -1.0,
    ]);
    // At the limit it rounds to -126, which makes the tail zero.
    FIT.at(s, abs(s, x).at_most(s.splat(10.3)))
}

/// The standard normal distribution function, given [`normal_tail_exponent`].
#[inline(always)]
pub(crate) fn normal_distribution<S: SimdToken>(s: S, x: S::F32, exponent: S::F32) -> S::F32 {
    /// `2 * 2^t`, for `|t|` up to a half. The factor is there for the same reason as in [`exp_of_negative`].
    const DOUBLED: &Polynomial<6> =
        &Polynomial::scaled(2.0, [0.0013264726, 0.009671513, 0.055507336, 0.24022242, LN_2, 1.0]);

    let rounded = exponent + s.splat(ROUNDER - 1.0);
    let t = exponent - (rounded - s.splat(ROUNDER - 1.0));
    let tail = DOUBLED.at(s, t) * power_of_two::<S>(rounded);
    by_sign(s, x, tail, s.splat(1.0) - tail)
}
