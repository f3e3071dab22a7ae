//! Functions of two `f32` whose intermediate results need the precision of `f64`.
//!
//! Each is plain code without branches or calls, so that the compiler vectorises a loop over it. None uses a fused
//! multiply-add, so every tier gives the same bits.

use std::f64::consts::FRAC_1_SQRT_2;
use std::hint::select_unpredictable as select;

/// Adding this rounds a number below 2⁵¹ to an integer, and leaves that in the sum's low bits.
pub(super) const ROUNDER: f64 = (3u64 << 51) as f64;
/// The bits of an `f64` below its exponent.
const MANTISSA_BITS: u32 = 52;

/// Evaluates by Horner's rule. The highest power comes first.
#[inline(always)]
fn polynomial<const N: usize>(coefficients: [f64; N], x: f64) -> f64 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum * x + coefficient;
    }
    sum
}

/// The binary logarithm of a positive, finite number, to 37 bits.
#[inline(always)]
fn log2(x: f64) -> f64 {
    /// `log2((1 + z) / (1 - z)) / z`, in powers of `z²`.
    const SERIES: [f64; 5] =
        [0.3407450812133767, 0.4116718693845922, 0.5770836000205403, 0.9617966732563402, 2.885390081790163];
    /// It keeps the exponent from being negative, since only AVX-512 shifts signed lanes of 64 bits.
    const BIAS: u64 = 1024;

    // `x` is `2^exponent` times a factor between `1 / √2` and `√2`.
    let biased_bits = x.to_bits().wrapping_add(BIAS << MANTISSA_BITS);
    let biased_exponent = biased_bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) >> MANTISSA_BITS;
    let factor = f64::from_bits(biased_bits.wrapping_sub(biased_exponent << MANTISSA_BITS));
    let exponent = f64::from_bits(ROUNDER.to_bits() | biased_exponent) - (ROUNDER + BIAS as f64);
    let z = (factor - 1.0) / (factor + 1.0);
    exponent + z * polynomial(SERIES, z * z)
}

/// `2^x`, to 29 bits. It stops growing beyond the range of `f32`, and is zero below that.
#[inline(always)]
fn exp2(x: f64) -> f64 {
    /// `2^t`, for `|t|` up to a half.
    const SERIES: [f64; 7] = [
        0.00015353365482393837,
        0.0013398874773536138,
        0.009618437345451243,
        0.05550332469903105,
        0.24022647913719775,
        0.693147202855971,
        1.0,
    ];

    // At the lower bound, the exponent's bits are zero. Narrowing a tiny `f64` instead would be slow on Intel's cores.
    let x = select(x < -151.0, -1023.0, select(x > 129.0, 129.0, x));
    let rounded = x + (ROUNDER + 1023.0);
    let t = x - (rounded - (ROUNDER + 1023.0));
    polynomial(SERIES, t) * f64::from_bits(rounded.to_bits() << MANTISSA_BITS)
}

/// Whether a number that is not negative is whole or infinite.
#[inline(always)]
fn is_whole(x: f32) -> bool {
    /// From here on every float is whole, so adding this rounds a smaller one.
    const INTEGRAL: f32 = (1 << 23) as f32;
    (x >= INTEGRAL) | (x + INTEGRAL - INTEGRAL == x)
}

/// The first half of [`power`]: the binary logarithm of the result's magnitude.
#[inline(always)]
pub(super) fn log2_of_power(base: f32, exponent: f32) -> f64 {
    let size = base.abs();
    let is_ordinary = (size < f32::INFINITY) & (size != 0.0);
    let special_logarithm = select(size == 0.0, f32::NEG_INFINITY, size);
    // The logarithm of an ordinary number needs nothing added. For the others `log2` is finite, and gets lost.
    let logarithm = log2(size.into()) + f64::from(select(is_ordinary, 0.0, special_logarithm));
    logarithm * f64::from(exponent)
}

/// C's `powf`, with all its special cases, given [`log2_of_power`].
#[inline(always)]
pub(super) fn power(base: f32, exponent: f32, logarithm: f64) -> f32 {
    let size = base.abs();
    let magnitude = select((size == 1.0) | (exponent == 0.0), 1.0, exp2(logarithm) as f32);
    let has_whole_exponent = is_whole(exponent.abs());
    let has_odd_exponent = has_whole_exponent & !is_whole(0.5 * exponent.abs());
    let signed = magnitude.copysign(select(has_odd_exponent, base, 1.0));
    select((base < 0.0) & (size < f32::INFINITY) & !has_whole_exponent, f32::NAN, signed)
}

/// `x` to a power below 16, by squaring.
#[inline(always)]
pub(super) fn whole_power(x: f64, exponent: u8) -> f64 {
    let mut result = select(exponent & 8 == 0, 1.0, x);
    for bit in [4, 2, 1] {
        result = result * result * select(exponent & bit == 0, 1.0, x);
    }
    result
}

/// `floor(a / b)`. In `f32`, a quotient just below an integer could round up to it.
#[inline(always)]
pub(super) fn floor_quotient(a: f32, b: f32) -> f32 {
    /// From here on every `f64` is whole, so adding this rounds a smaller one.
    const INTEGRAL: f64 = (1u64 << MANTISSA_BITS) as f64;

    let quotient = f64::from(a) / f64::from(b);
    let size = quotient.abs();
    let nearest = select(size < INTEGRAL, size + INTEGRAL - INTEGRAL, size).copysign(quotient);
    (nearest - select(quotient < nearest, 1.0, 0.0)) as f32
}

/// `a % b` exactly, or else NaN: for a quotient of 2²⁸ or more, and for an infinite `b`.
#[inline(always)]
pub(super) fn remainder_unless_rare(a: f32, b: f32) -> f32 {
    /// A smaller whole number times the 24 bits of the divisor is exact.
    const LIMIT: f64 = (1 << 28) as f64;

    let (dividend, divisor) = (f64::from(a.abs()), f64::from(b.abs()));
    let quotient = dividend / divisor;
    let rest = dividend - (quotient + ROUNDER - ROUNDER) * divisor;
    let rest = rest + select(rest < 0.0, divisor, 0.0);
    (select(quotient < LIMIT, rest, f64::NAN) as f32).copysign(a)
}

/// Turns a remainder with the dividend's sign into one with the divisor's.
#[inline(always)]
pub(super) fn with_divisors_sign(remainder: f32, divisor: f32) -> f32 {
    let signs_differ = (remainder != 0.0) & ((remainder < 0.0) != (divisor < 0.0));
    select(signs_differ, remainder + divisor, remainder).copysign(divisor)
}
