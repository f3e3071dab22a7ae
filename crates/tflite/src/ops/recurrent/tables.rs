//! Tables of the sigmoid and `tanh` for every 16-bit [fixed-point](super::fixed_point) argument.
//!
//! LiteRT computes both with gemmlowp, whose approximations do not always give the nearest value. To give the
//! same results, the tables are filled by the same formulas, with the same roundings. Each table is made once in a
//! process, when it is first needed.

use std::sync::OnceLock;

use inferrite_core::{Constant, Tensor};

use crate::CoreResult;

/// The most integer bits that the argument of [`tanh`] may have.
pub const MAX_INTEGER_BITS: u32 = 6;

/// The integer bits of the argument of [`sigmoid`].
pub const SIGMOID_INTEGER_BITS: u32 = 3;

/// The greatest `Q0.15`, which stands in for 1.
const ONE: i64 = i16::MAX as i64;

/// 1 as a `Q2.13`.
const ONE_Q2: i64 = 1 << 13;

/// From `Q3.12` to `Q0.15`: `sigmoid(x) = 1 / (1 + e^-x)` for a positive `x`, and `sigmoid(-x) = 1 - sigmoid(x)`.
pub fn sigmoid() -> CoreResult<Constant> {
    static TABLE: OnceLock<Constant> = OnceLock::new();
    tabulate(&TABLE, |x| {
        // Multiplying by 4 turns a `Q2.13` into a `Q0.15`, so multiplying by 2 also halves it.
        let of_magnitude = saturate(2 * two_over_one_plus(exp(-x.abs(), SIGMOID_INTEGER_BITS)));
        match x {
            0 => to_fixed(0.5, 0),
            1.. => of_magnitude,
            _ => ONE - of_magnitude,
        }
    })
}

/// From a number with `integer_bits` to `Q0.15`: `tanh(x) = 2 / (1 + e^-2x) - 1` for a positive `x`, and
/// `tanh(-x) = -tanh(x)`.
pub fn tanh(integer_bits: u32) -> CoreResult<Constant> {
    static TABLES: [OnceLock<Constant>; MAX_INTEGER_BITS as usize + 1] = [const { OnceLock::new() }; _];
    tabulate(&TABLES[integer_bits as usize], |x| {
        // With one more integer bit, the same bits stand for twice as much.
        let power = exp(-x.abs(), integer_bits + 1);
        x.signum() * saturate(4 * (two_over_one_plus(power) - ONE_Q2))
    })
}

/// The table in `cache`, which is first filled with `function` of every `i16` if it is empty.
///
/// The arguments are in the order of their bit patterns: from 0 up to the greatest, and then from the least up to -1.
fn tabulate(cache: &OnceLock<Constant>, function: impl Fn(i64) -> i64) -> CoreResult<Constant> {
    if let Some(table) = cache.get() {
        return Ok(table.clone());
    }
    let values: Vec<_> = (0..=u16::MAX).map(|bits| function((bits as i16).into()) as i16).collect();
    let values = Tensor::from_slice(&[values.len()], &values)?;
    Ok(cache.get_or_init(|| values.into()).clone())
}

/// `e^x` as a `Q0.15`, for an `x` that is not positive. This is gemmlowp's `exp_on_negative_values`.
///
/// It splits `x` into `remainder - quarters / 4`. A polynomial gives the power of the remainder, which is then
/// multiplied by a constant for each bit that is set in `quarters`.
fn exp(x: i64, integer_bits: u32) -> i64 {
    /// With more bits than these in `quarters`, `x` is below -32 and the result is zero.
    const QUARTER_BITS: u32 = 7;

    if x == 0 {
        return ONE;
    }
    let quarter = 1 << (13 - integer_bits);
    let remainder = (x & (quarter - 1)) - quarter;
    let quarters = (remainder - x) / quarter;
    if quarters >= 1 << QUARTER_BITS {
        return 0;
    }
    let mut power = exp_near_zero(remainder << integer_bits);
    for bit in 0..QUARTER_BITS {
        if quarters >> bit & 1 == 1 {
            power = times(power, to_fixed((-0.25 * f64::from(1 << bit)).exp(), 0));
        }
    }
    power
}

/// `e^x` for a `Q0.15` from -1/4 up to 0, by Taylor's series: `e^(-1/8) * (1 + d + d²/2 + d³/6 + d⁴/24)`, where
/// `d = x + 1/8`.
fn exp_near_zero(x: i64) -> i64 {
    let d = x + to_fixed(0.125, 0);
    let d2 = times(d, d);
    let d3 = times(d2, d);
    let d4 = times(d2, d2);
    // ((d⁴/4 + d³) / 3 + d²) / 2
    let higher_terms = rounding_shift(times(rounding_shift(d4, 2) + d3, to_fixed(1.0 / 3.0, 0)) + d2, 1);
    let at_center = to_fixed((-0.125f64).exp(), 0);
    saturate(at_center + times(at_center, d + higher_terms))
}

/// `2 / (1 + x)` as a `Q2.13`, for a `Q0.15` from 0 to 1, by three steps of Newton-Raphson division.
fn two_over_one_plus(x: i64) -> i64 {
    let half_denominator = (x + ONE + 1) / 2;
    // The usual first estimate of a reciprocal, for a divisor from 1/2 to 1.
    let mut estimate = to_fixed(48.0 / 17.0, 2) + times(half_denominator, to_fixed(-32.0 / 17.0, 2));
    for _ in 0..3 {
        let error = ONE_Q2 - times(half_denominator, estimate);
        // The product of two `Q2.13` is a `Q4.11`, which times 4 is a `Q2.13` again.
        estimate += saturate(4 * times(estimate, error));
    }
    estimate
}

/// The nearest fixed-point number with these integer bits.
fn to_fixed(real: f64, integer_bits: i32) -> i64 {
    (real * 2f64.powi(15 - integer_bits)).round() as i64
}

/// The product of two fixed-point numbers, which has the integer bits of both together. Halves round up.
fn times(a: i64, b: i64) -> i64 {
    (a * b + (1 << 14)) >> 15
}

/// `x / 2^shift`, with halves rounded away from zero.
fn rounding_shift(x: i64, shift: u32) -> i64 {
    let half = 1 << (shift - 1);
    let offset = if x < 0 { half - 1 } else { half };
    (x + offset) >> shift
}

fn saturate(x: i64) -> i64 {
    x.clamp(i16::MIN.into(), i16::MAX.into())
}
