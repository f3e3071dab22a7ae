//! The natural logarithm, and the functions that are made of it.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2};

use super::{
    MANTISSA_BITS, Polynomial, abs, by_sign, exp_of_negative, negate, square_for_series, times_sign,
};
use crate::vector::{Floats, Ints, SimdToken};

/// `ln(1 + x)` for `x` from -0.5 to 1.
///
/// That is `2 * atanh(z)` for `z = x / (x + 2)`, whose series has only odd powers. Its first term `2 * z` equals
/// `x - z * x`, in which form the rounding error of `z` matters far less.
#[inline(always)]
fn ln_1p_of_small<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    /// The further terms, divided by `-z³`.
    const SERIES: &Polynomial<4> = &Polynomial::new([-0.28011984, -0.28001806, -0.40021527, -0.6666642]);

    let minus_z = x / (s.splat(-2.0) - x);
    let square = square_for_series(s, minus_z);
    SERIES.at(s, square).mul_add(square, x).mul_add(minus_z, x)
}

/// The exponent of the power of two that leaves a factor between `1 / √2` and `√2`, from a positive number's bits.
#[inline(always)]
fn nearest_exponent<S: SimdToken>(s: S, bits: S::I32) -> S::I32 {
    (bits - s.splat(FRAC_1_SQRT_2).to_bits()).shift_right(MANTISSA_BITS)
}

/// Splits `x` into `2^exponent` and a factor between `1 / √2` and `√2`, whose logarithms it adds.
#[inline(always)]
pub(crate) fn ln<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    // Subnormal numbers are first scaled into the normal range: their bits, as an integer, are 2¹⁴⁹ times them.
    let subnormal = x.less_than(s.splat(f32::MIN_POSITIVE));
    let bits = S::F32::select(subnormal, x.to_bits().to_f32(), x).to_bits();
    let exponent = nearest_exponent(s, bits);
    let near_one = (bits - exponent.shift_left(MANTISSA_BITS)).as_f32();
    let scaled_by = S::F32::select(subnormal, s.splat(149.0), s.splat(0.0));
    let exponent = exponent.to_f32() - scaled_by;
    let finite = exponent.mul_add(s.splat(LN_2), ln_1p_of_small(s, near_one - s.splat(1.0)));
    // The special cases: ∞ and NaN stay, negative numbers give NaN, and zero gives -∞.
    let positive = S::F32::select(x.less_than(s.splat(f32::INFINITY)), finite, x);
    let signed = by_sign(s, x, s.splat(f32::NAN), positive);
    S::F32::select(x.equals(s.splat(0.0)), s.splat(f32::NEG_INFINITY), signed)
}

/// `ln(1 + x)` for `x` from 0 to 2¹²⁵.
#[inline(always)]
fn ln_1p<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    let one = s.splat(1.0);
    let exponent = nearest_exponent(s, (x + one).to_bits());
    let scale = (one.to_bits() - exponent.shift_left(MANTISSA_BITS)).as_f32();
    // This is `(1 + x) * scale - 1`, without rounding `1 + x`.
    let small = x.mul_add(scale, scale - one);
    exponent.to_f32().mul_add(s.splat(LN_2), ln_1p_of_small(s, small))
}

/// `ln(1 + exp(x))`
#[inline(always)]
pub(crate) fn softplus<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    let power = exp_of_negative(s, negate(s, abs(s, x)));
    // Below this bound `ln(1 + power)` rounds to `power`, and its steps might be subnormal.
    let logarithm = power.at_most(ln_1p_of_small(s, power.at_least(s.splat(1e-9))));
    x.at_least(s.splat(0.0)) + logarithm
}

/// `ln(1 + if_moderate)`, or `ln(2 * x)` where `x` is so large that `if_moderate` may have overflowed. Both `asinh`
/// and `acosh` are that there.
#[inline(always)]
fn inverse_hyperbolic<S: SimdToken>(s: S, x: S::F32, if_moderate: S::F32) -> S::F32 {
    let is_moderate = x.less_than(s.splat(1e12));
    // An eighth of any finite number is within the range of `ln_1p`, and the 1 that it adds is lost in it.
    let logarithm = ln_1p(s, S::F32::select(is_moderate, if_moderate, x * s.splat(0.125)));
    let if_large = S::F32::select(x.less_than(s.splat(f32::INFINITY)), logarithm + s.splat(4.0 * LN_2), x);
    S::F32::select(is_moderate, logarithm, if_large)
}

/// `ln(x + √(x² + 1))`
#[inline(always)]
pub(crate) fn asinh<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    let (size, square, one) = (abs(s, x), x * x, s.splat(1.0));
    let root_less_one = square / ((square + one).sqrt() + one);
    times_sign(s, inverse_hyperbolic(s, size, size + root_less_one), x)
}

/// `ln(x + √(x² - 1))`
#[inline(always)]
pub(crate) fn acosh<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    let one = s.splat(1.0);
    let excess = x - one;
    let result = inverse_hyperbolic(s, x, excess + excess.mul_add(excess, excess + excess).sqrt());
    S::F32::select(x.less_than(one), s.splat(f32::NAN), result)
}

/// `ln((1 + x) / (1 - x)) / 2`
#[inline(always)]
pub(crate) fn atanh<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    let (size, one) = (abs(s, x), s.splat(1.0));
    let inside = ln_1p(s, (size + size) / (one - size)) * s.splat(0.5);
    let outside = S::F32::select(size.equals(one), s.splat(f32::INFINITY), s.splat(f32::NAN));
    times_sign(s, S::F32::select(size.less_than(one), inside, outside), x)
}
