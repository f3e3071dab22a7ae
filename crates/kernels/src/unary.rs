//! Functions of one `f32`, applied to slices: activations and the other unary layers.
//!
//! The approximations themselves are in `vector::math`.

use crate::Isa;
use crate::vector::{Floats, InOut, Ints, SimdToken, dispatch, math};

/// A function of one element. NaN gives NaN.
///
/// Each is accurate to a few units in the last place, as `docs/numerics.md` states. Where the two GELUs are near
/// zero, their error is that small only in absolute terms.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "most variants are the function of that name")]
#[non_exhaustive]
pub enum Function {
    Abs,
    Neg,
    Sign,
    Square,
    Cube,
    /// `max` wins if the bounds cross. Neither may be NaN.
    Clamp {
        min: f32,
        max: f32,
    },
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Sqrt,
    Rsqrt,
    /// `pow(x, 0.5)`, which unlike the square root is 0 at -0 and ∞ at -∞.
    HalfPower,
    /// `pow(x, -0.5)`
    InverseHalfPower,
    Reciprocal,
    Exp,
    Log,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Tanh,
    Erf,
    Sigmoid,
    /// `x * sigmoid(x)`
    Silu,
    /// `ln(1 + exp(x))`
    Softplus,
    /// `x / (1 + |x|)`
    Softsign,
    Gelu,
    /// GELU's approximation through `tanh`.
    GeluTanh,
    /// `x * clamp(x / 6 + 1 / 2, 0, 1)`
    HardSwish,
    /// `clamp(alpha * x + beta, 0, 1)`
    HardSigmoid {
        alpha: f32,
        beta: f32,
    },
    /// `alpha * x` below zero.
    LeakyRelu {
        alpha: f32,
    },
    /// `alpha * (exp(x) - 1)` below zero.
    Elu {
        alpha: f32,
    },
    /// `scale * x + offset`
    Linear {
        scale: f32,
        offset: f32,
    },
}

impl Function {
    /// About how many cycles 16 elements take, for dividing work between threads.
    pub fn cycles(self) -> usize {
        use Function::*;
        match self {
            Asinh | Acosh => 40,
            Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Atanh => 18,
            Sqrt
            | Rsqrt
            | HalfPower
            | InverseHalfPower
            | Exp
            | Log
            | Tanh
            | Erf
            | Sigmoid
            | Silu
            | Softplus
            | Softsign
            | Gelu
            | GeluTanh
            | Elu { .. } => 12,
            _ => 3,
        }
    }
}

/// Writes the function of each element of `from` to `to`, which must be as long.
pub fn map(isa: Isa, function: Function, from: &[f32], to: &mut [f32]) {
    map_in_out(isa, function, InOut::between(from, to));
}

/// Replaces each element by its function.
pub fn map_in_place(isa: Isa, function: Function, data: &mut [f32]) {
    map_in_out(isa, function, InOut::in_place(data));
}

fn map_in_out(isa: Isa, function: Function, data: InOut<'_, f32>) {
    dispatch!(isa, s => apply(s, function, data));
}

#[inline(always)]
fn apply<S: SimdToken>(s: S, function: Function, mut data: InOut<'_, f32>) {
    macro_rules! each {
        ($x:ident => $result:expr) => {
            data.map(
                s,
                0.0,
                #[inline(always)]
                |$x| $result,
            )
        };
    }
    let (zero, one) = (s.splat(0.0), s.splat(1.0));
    let select = S::F32::select;
    match function {
        Function::Abs => each!(x => math::abs(s, x)),
        Function::Neg => each!(x => math::negate(s, x)),
        Function::Sign => {
            // Zero and NaN stay, and adding zero turns -0 into 0.
            each!(x => select(zero.less_than(x), one, math::by_sign(s, x, zero - one, x + zero)))
        }
        Function::Square => each!(x => x * x),
        Function::Cube => each!(x => x * x * x),
        Function::Clamp { min, max } => each!(x => math::clamp(s, x, min, max)),
        Function::Floor => each!(x => floor(s, x)),
        Function::Ceil => each!(x => math::negate(s, floor(s, math::negate(s, x)))),
        Function::Round => each!(x => round(s, x)),
        Function::Sqrt => each!(x => x.sqrt()),
        Function::Rsqrt => each!(x => one / x.sqrt()),
        Function::HalfPower => each!(x => half_power(s, x)),
        Function::InverseHalfPower => each!(x => one / half_power(s, x)),
        Function::Reciprocal => each!(x => one / x),
        Function::Exp => each!(x => math::exp(s, x)),
        Function::Log => each!(x => math::ln(s, x)),
        Function::Sin => each!(x => math::sin(s, x)),
        Function::Cos => each!(x => math::cos(s, x)),
        Function::Tan => each!(x => math::tan(s, x)),
        Function::Asin => each!(x => math::asin(s, x)),
        Function::Acos => each!(x => math::acos(s, x)),
        Function::Atan => each!(x => math::atan(s, x)),
        Function::Sinh => each!(x => math::sinh(s, x)),
        Function::Cosh => each!(x => math::cosh(s, x)),
        Function::Asinh => each!(x => math::asinh(s, x)),
        Function::Acosh => each!(x => math::acosh(s, x)),
        Function::Atanh => each!(x => math::atanh(s, x)),
        Function::Tanh => each!(x => math::tanh(s, x)),
        Function::Erf => each!(x => math::erf(s, x)),
        Function::Sigmoid => each!(x => one / math::logistic_divisor(s, x)),
        Function::Silu => each!(x => x / math::logistic_divisor(s, x)),
        Function::Softplus => each!(x => math::softplus(s, x)),
        Function::Softsign => each!(x => x / (math::abs(s, x) + one)),
        Function::Gelu => gelu(s, data),
        Function::GeluTanh => each!(x => {
            // `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, where `u = √(2 / π) * (x + 0.044715 * x³)`.
            const SLOPE: f32 = std::f32::consts::SQRT_2 * std::f32::consts::FRAC_2_SQRT_PI;
            x / math::logistic_divisor(s, x * (x * x).mul_add(s.splat(SLOPE * 0.044715), s.splat(SLOPE)))
        }),
        Function::HardSwish => {
            each!(x => x * (math::clamp(s, x + s.splat(3.0), 0.0, 6.0) * s.splat(1.0 / 6.0)))
        }
        Function::HardSigmoid { alpha, beta } => {
            each!(x => math::clamp(s, x.mul_add(s.splat(alpha), s.splat(beta)), 0.0, 1.0));
        }
        Function::LeakyRelu { alpha } => each!(x => math::by_sign(s, x, x * s.splat(alpha), x)),
        Function::Elu { alpha } => {
            each!(x => math::by_sign(s, x, s.splat(alpha) * math::exp_m1_of_negative(s, x), x));
        }
        Function::Linear { scale, offset } => each!(x => x.mul_add(s.splat(scale), s.splat(offset))),
    }
}

/// Takes two passes over each batch. In one pass, each vector would be a chain of dependent instructions too long
/// for the CPU to overlap with the next vector's.
#[inline(always)]
fn gelu<S: SimdToken>(s: S, mut data: InOut<'_, f32>) {
    const BATCH: usize = 512;
    #[repr(align(64))]
    struct Exponents([f32; BATCH]);

    let exponents = &mut Exponents([0.0; BATCH]).0;
    for start in (0..data.len()).step_by(BATCH) {
        let mut part = data.part(start, BATCH.min(data.len() - start));
        let exponents = &mut exponents[..part.len()];
        InOut::between(part.input(), exponents).map(
            s,
            0.0,
            #[inline(always)]
            |x| math::normal_tail_exponent(s, x),
        );
        part.map_with(
            s,
            [exponents],
            0.0,
            #[inline(always)]
            |x, [exponent]| x * math::normal_distribution(s, x, exponent),
        );
    }
}

#[inline(always)]
fn half_power<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    S::F32::select(x.less_than(s.splat(f32::MIN)), s.splat(f32::INFINITY), math::abs(s, x.sqrt()))
}

/// Rounds half to even.
#[inline(always)]
pub(crate) fn round<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    // From 2²³ on, every float is an integer. So adding that rounds a smaller number, and larger ones stay.
    let integral = s.splat((1 << 23) as f32);
    let magnitude = math::abs(s, x);
    let rounded = S::F32::select(magnitude.less_than(integral), magnitude + integral - integral, magnitude);
    let sign_bit = x.to_bits() ^ magnitude.to_bits();
    (rounded.to_bits() | sign_bit).as_f32()
}

#[inline(always)]
fn floor<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    let rounded = round(s, x);
    S::F32::select(x.less_than(rounded), rounded - s.splat(1.0), rounded)
}
