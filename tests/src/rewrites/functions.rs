//! Functions that exporters spell out.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use inferrite_core::layer::BinaryOp::{Add, Div, Max, Mul, Pow, SquaredDifference, Sub};
use inferrite_core::layer::{Axes, LayerNorm, ReduceOp, Softmax, UnaryOp};
use inferrite_core::{DataType, Layer, Result, ValueId};

use super::becomes;
use crate::harness::{Case, Goal, Values};

fn any_floats(case: &mut Case) -> Result<ValueId> {
    let dims = case.small_dims(1, 3);
    case.floats(&dims)
}

/// Ends a case whose formula is a little off, and so is not this layer.
fn is_not(case: &mut Case, name: &'static str) -> Result<()> {
    becomes(case, &[])?;
    case.goal = Goal::AtMost(0, name);
    Ok(())
}

pub fn clamps(case: &mut Case) -> Result<()> {
    let dims = case.small_dims(1, 3);
    let mut x = case.input(&DataType::F32.into(), &dims, Values::Hostile(9.0, Values::NOT_FINITE))?;
    for _ in 0..case.range(2..=4) {
        let (min, max) = (case.pick(&[-2.0, 0.0, 3.0, f32::NEG_INFINITY]), case.pick(&[6.0, 1.0, -3.0]));
        x = case.clamp(x, min, max)?;
    }
    becomes(case, &["Clamp"])
}

pub fn powers(case: &mut Case) -> Result<()> {
    let x = any_floats(case)?;
    if case.one_in(6) {
        let scaled = case.times(x, 0.2)?;
        case.op(Max, x, scaled)?;
        return becomes(case, &["LeakyRelu"]);
    }
    let (exponent, layers) = case.pick(&[
        (2.0, &["Square"][..]),
        (0.5, &["Pow"]),
        (-0.5, &["Pow"]),
        (-1.0, &["Reciprocal"]),
        (3.0, &["Square", "Mul"]),
        (2.5, &["Pow"]),
    ]);
    case.with_number(Pow, x, exponent)?;
    becomes(case, layers)
}

/// `x + 0.044715 * x^3`
fn cubic(case: &mut Case, x: ValueId) -> Result<ValueId> {
    let term = match case.below(3) {
        0 => case.with_number(Pow, x, 3.0).and_then(|cube| case.times(cube, 0.044715))?,
        1 => (0..2).try_fold(case.times(x, 0.044715)?, |term, _| case.op(Mul, term, x))?,
        _ => {
            let term = case.square(x).and_then(|square| case.times(square, 0.044715))?;
            return case.plus(term, 1.0).and_then(|factor| case.op(Mul, x, factor));
        }
    };
    case.op(Add, x, term)
}

pub fn gated(case: &mut Case) -> Result<()> {
    let (x, amiss) = (any_floats(case)?, case.one_in(5));
    let off = if amiss { 1.002 } else { 1.0 };
    let (name, gate, factor) = match case.below(4) {
        0 => {
            let gate =
                case.times(x, FRAC_1_SQRT_2 * off).and_then(|inner| case.apply(UnaryOp::Erf, inner))?;
            ("Gelu", case.plus(gate, 1.0)?, 0.5)
        }
        1 => {
            let inner = cubic(case, x).and_then(|cubic| case.times(cubic, FRAC_2_PI.sqrt()))?;
            ("GeluTanh", case.apply(UnaryOp::Tanh, inner).and_then(|gate| case.plus(gate, off))?, 0.5)
        }
        2 => {
            let gate = case.times(x, 1.0).and_then(|inner| case.apply(UnaryOp::Sigmoid, inner))?;
            ("Silu", case.plus(gate, off - 1.0)?, 1.0)
        }
        _ if case.one_in(3) => {
            ("HardSwish", case.apply(UnaryOp::HardSigmoid { alpha: off as f32 / 6.0, beta: 0.5 }, x)?, 1.0)
        }
        _ => ("HardSwish", case.plus(x, 3.0 * off).and_then(|inner| case.clamp(inner, 0.0, 6.0))?, 1.0 / 6.0),
    };
    match case.below(3) {
        0 => case.op(Mul, x, gate).and_then(|product| case.times(product, factor)),
        1 => case.times(x, factor).and_then(|x| case.op(Mul, x, gate)),
        _ => case.times(gate, factor).and_then(|gate| case.op(Mul, x, gate)),
    }?;
    if amiss { is_not(case, name) } else { becomes(case, &[name]) }
}

/// A ramp from 0 to 1 that starts anywhere, on inputs near its start.
pub fn window(case: &mut Case) -> Result<()> {
    let (start, width) = (case.pick(&[3.0, -100.0, 2024.0, 1e6, 1.7e9]), case.pick(&[6.0, 0.7, 3600.0]));
    let x = case.input(&DataType::F32.into(), &[20], Values::Between(start - width, start + 2.0 * width))?;
    let ramp = case.plus(x, -start).and_then(|shifted| case.times(shifted, width.recip()))?;
    case.clamp(ramp, 0.0, 1.0)?;
    becomes(case, &[])?;
    case.goal = Goal::AtMost(0, "Clamp");
    Ok(())
}

pub fn hard_sigmoid(case: &mut Case) -> Result<()> {
    let x = any_floats(case)?;
    if case.flag() {
        let clamped = case.plus(x, 3.0).and_then(|shifted| case.clamp(shifted, 0.0, 6.0))?;
        case.times(clamped, 1.0 / 6.0)?;
    } else {
        let line = case.times(x, 0.2).and_then(|scaled| case.plus(scaled, 0.5))?;
        case.clamp(line, 0.0, 1.0)?;
    }
    becomes(case, &["HardSigmoid"])
}

fn inverse_root(case: &mut Case, x: ValueId) -> Result<ValueId> {
    let one = case.graph.scalar(DataType::F32, 1.0)?;
    match case.below(4) {
        0 => case.apply(UnaryOp::Rsqrt, x),
        1 => case.with_number(Pow, x, -0.5),
        2 => case.apply(UnaryOp::Sqrt, x).and_then(|root| case.apply(UnaryOp::Reciprocal, root)),
        _ => case.apply(UnaryOp::Sqrt, x).and_then(|root| case.op(Div, one, root)),
    }
}

pub fn normalisation(case: &mut Case) -> Result<()> {
    let dims = case.small_dims(2, 4);
    let (x, center, last) = (case.floats(&dims)?, !case.one_in(3), dims.len() - 1);
    let axes = Axes::new(case.pick(&[last..=last, last..=last, 1..=1, 1..=last]))?;
    // In a near miss, the variance is unbiased.
    let (amiss, count) = (case.one_in(8), axes.elements(case.graph.info(x).shape()) as f64);
    let mean = case.reduce(ReduceOp::Mean, x, axes)?;
    let deviations = |case: &mut Case| if center { case.op(Sub, x, mean) } else { Ok(x) };
    let of_moments = center && !amiss && case.one_in(4);
    let squares = match of_moments {
        true => case.square(x)?,
        false if center && case.one_in(3) => case.op(SquaredDifference, x, mean)?,
        false => deviations(case).and_then(|own| case.square(own))?,
    };
    let mut variance = case.reduce(ReduceOp::Mean, squares, axes)?;
    if of_moments {
        variance = case.square(mean).and_then(|squared| case.op(Sub, variance, squared))?;
        variance = case.with_number(Max, variance, 0.0)?;
    }
    variance = case.times(variance, if amiss { count / (count - 1.0) } else { 1.0 })?;
    // Without an epsilon, a short row could have too small a variance for any tolerance.
    let epsilon = if count > 8.0 && !of_moments { case.pick(&[0.5, 0.0]) } else { 0.5 };
    let padded = case.plus(variance, epsilon)?;
    let (scale, bias) = (case.weights(&dims[last..])?, case.weights(&dims[last..])?);
    let (numerator, form) = (deviations(case)?, case.below(if center { 4 } else { 3 }));
    let inverse = inverse_root(case, padded)?;
    let factor = case.op(Mul, inverse, scale)?;
    let (y, bias) = match form {
        0 => (case.apply(UnaryOp::Sqrt, padded).and_then(|root| case.op(Div, numerator, root))?, bias),
        1 => (case.op(Mul, numerator, inverse).and_then(|y| case.op(Mul, y, scale))?, bias),
        2 => (case.op(Mul, numerator, factor)?, bias),
        _ => (
            case.op(Mul, x, factor)?,
            case.op(Mul, mean, factor).and_then(|shift| case.op(Sub, bias, shift))?,
        ),
    };
    let y = case.op(Add, y, bias)?;
    if case.one_in(3) {
        let regrouped = case.graph.reshape(y, &[&[1], &dims[..]].concat())?;
        case.op(Mul, regrouped, scale)?;
    }
    let name = if center { "LayerNorm" } else { "RmsNorm" };
    if amiss { is_not(case, name) } else { becomes(case, &[name]) }
}

pub fn softmax(case: &mut Case) -> Result<()> {
    // With equal extents, a result that lost its axis still broadcasts, but along the wrong one.
    let (x, axis, amiss) = (case.floats(&[3, 3, 3])?, case.below(3), case.one_in(5));
    let (axes, scaled) = (Axes::new([axis])?, case.times(x, 0.7)?);
    let peak = case.reduce(ReduceOp::Max, scaled, axes)?;
    let powers = case.op(Sub, scaled, peak).and_then(|shifted| case.apply(UnaryOp::Exp, shifted))?;
    let mut total = case.reduce(ReduceOp::Sum, powers, axes)?;
    let amiss = amiss && axis > 0 && case.graph.info(total).elements() == 9;
    if amiss {
        total = case.graph.reshape(total, &[3, 3])?;
    }
    case.op(Div, powers, total)?;
    if amiss { is_not(case, "Softmax") } else { becomes(case, &["Softmax"]) }
}

pub fn widened(case: &mut Case) -> Result<()> {
    let (dtype, norm) = (
        case.pick(&[DataType::F16, DataType::BF16]),
        LayerNorm { axes: Axes::new([1])?, epsilon: 0.1, center: false },
    );
    let (layer, name) = case.pick(&[
        (Layer::from(norm), "RmsNorm"),
        (Softmax::along(1).into(), "Softmax"),
        (UnaryOp::Exp.into(), "Exp"),
    ]);
    let x = case.input(&dtype.into(), &[3, 5], Values::UNIT)?;
    let wide = case.apply(Layer::Cast(DataType::F32), x).and_then(|x| case.apply(layer, x))?;
    case.apply(Layer::Cast(dtype), wide)?;
    becomes(case, &[name])
}
