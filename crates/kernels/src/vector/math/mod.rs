//! Elementary functions of vectors. `docs/numerics.md` states the error of each.
//!
//! Each function reduces its argument to a small range, evaluates a polynomial there, and undoes the reduction.
//! Coefficients are minimax fits, highest power first. All keep two rules:
//!
//! - A lane's result depends on that lane alone. Where one rare lane sends a whole vector down a slower path, the
//!   other lanes get the same bits there.
//! - No large argument leads to arithmetic on subnormal numbers, which takes Intel's cores over a hundred cycles.
//!
//! | Module | Functions |
//! |---|---|
//! | [`exponential`] | `exp`, the sigmoid, `sinh`, `cosh` and the normal distribution |
//! | [`logarithm`] | `ln`, softplus and the inverse hyperbolic functions |
//! | [`trigonometric`] | `sin`, `cos`, `tan` and their inverses |

mod exponential;
mod logarithm;
mod trigonometric;

use std::f32::consts::FRAC_2_SQRT_PI;

pub(crate) use self::exponential::*;
pub(crate) use self::logarithm::*;
pub(crate) use self::trigonometric::*;
use super::{Addend, Floats, Ints, SimdToken};

/// The bits of an `f32` below its exponent.
const MANTISSA_BITS: u32 = 23;

/// Coefficients, highest power first.
struct Polynomial<const N: usize> {
    /// The first, as a plain number: it is a factor, and never added.
    leading: f32,
    addends: [Addend; N],
}

impl<const N: usize> Polynomial<N> {
    const fn new(coefficients: [f32; N]) -> Self {
        let mut addends = [Addend::new(0.0); N];
        let mut index = 0;
        while index < N {
            addends[index] = Addend::new(coefficients[index]);
            index += 1;
        }
        Self { leading: coefficients[0], addends }
    }

    /// The polynomial times a power of two, which changes nothing about its rounding.
    const fn scaled(factor: f32, mut coefficients: [f32; N]) -> Self {
        let mut index = 0;
        while index < N {
            coefficients[index] *= factor;
            index += 1;
        }
        Self::new(coefficients)
    }

    /// Evaluates by Horner's rule.
    #[inline(always)]
    fn at<S: SimdToken>(&'static self, s: S, x: S::F32) -> S::F32 {
        let mut sum = s.splat(self.leading);
        for coefficient in &self.addends[1..] {
            sum = sum.mul_add(x, s.addend(coefficient));
        }
        sum
    }

    /// `x + x³ * self(x²)`, given `x²`: an odd function whose slope at zero is 1. Adding `x` last keeps the
    /// polynomial's rounding errors small beside the result.
    #[inline(always)]
    fn odd_series<S: SimdToken>(&'static self, s: S, x: S::F32, square: S::F32) -> S::F32 {
        (self.at(s, square) * square).mul_add(x, x)
    }
}

#[inline(always)]
pub(crate) fn abs<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    (x.to_bits() & s.splat_i32(i32::MAX)).as_f32()
}

#[inline(always)]
pub(crate) fn negate<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    (x.to_bits() ^ s.splat_i32(i32::MIN)).as_f32()
}

#[inline(always)]
pub(crate) fn clamp<S: SimdToken>(s: S, x: S::F32, min: f32, max: f32) -> S::F32 {
    x.at_least(s.splat(min)).at_most(s.splat(max))
}

/// `below` where `x` is negative, and `otherwise` elsewhere.
#[inline(always)]
pub(crate) fn by_sign<S: SimdToken>(s: S, x: S::F32, below: S::F32, otherwise: S::F32) -> S::F32 {
    S::F32::select(x.less_than(s.splat(0.0)), below, otherwise)
}

/// `x * x` as the argument of a polynomial. It is at least 1e-20, which changes no result and is never subnormal.
#[inline(always)]
fn square_for_series<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    if S::FUSED {
        return x.mul_add(x, s.addend(&const { Addend::new(1e-20) }));
    }
    let bounded = abs(s, x).at_least(s.splat(1e-10));
    bounded * bounded
}

/// `value`, negated where the sign bit of `x` is set.
#[inline(always)]
fn times_sign<S: SimdToken>(s: S, value: S::F32, x: S::F32) -> S::F32 {
    (value.to_bits() ^ (x.to_bits() & s.splat_i32(i32::MIN))).as_f32()
}

/// The odd rational function `x * P(x²) / Q(x²)`, which passes 1 before `limit` and is cut off there.
#[inline(always)]
fn saturating_rational<S: SimdToken, const N: usize>(
    s: S,
    x: S::F32,
    limit: f32,
    p: &'static Polynomial<N>,
    q: &'static Polynomial<N>,
) -> S::F32 {
    let x = clamp(s, x, -limit, limit);
    let square = square_for_series(s, x);
    clamp(s, x * p.at(s, square) / q.at(s, square), -1.0, 1.0)
}

#[inline(always)]
pub(crate) fn tanh<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    const P: &Polynomial<5> = &Polynomial::new([1.3419836e-8, 2.0661273e-5, 0.0034989966, 0.1338398, 1.0]);
    const Q: &Polynomial<5> = &Polynomial::new([7.804735e-7, 0.00032910393, 0.025890209, 0.467173, 1.0]);
    saturating_rational(s, x, 10.0, P, Q)
}

#[inline(always)]
pub(crate) fn erf<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    const P: &Polynomial<6> =
        &Polynomial::new([2.0664743e-6, 0.0002850626, 0.0037383554, 0.052668113, 0.18966702, FRAC_2_SQRT_PI]);
    const Q: &Polynomial<6> =
        &Polynomial::new([3.827005e-5, 0.0011573788, 0.014914296, 0.11381904, 0.5014208, 1.0]);
    saturating_rational(s, x, 4.2, P, Q)
}
