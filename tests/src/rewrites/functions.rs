//! Generators of the functions that exporters spell out: activations, norms and softmax.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use inferrite_core::layer::BinaryOp::{Add, Div, Max, Mul, Pow, SquaredDifference, Sub};
use inferrite_core::layer::{Axes, LayerNorm, ReduceOp, Softmax, UnaryOp};
use inferrite_core::{DataType, Layer, Result, ValueId};

use super::{becomes, has_no};
use crate::harness::{Case, Values};

fn any_floats(case: &mut Case) -> Result<ValueId> {
    let dims = case.small_dims(1, 3);
    case.floats(&dims)
}

/// Several clamps in a row, whose bounds may cross.
pub fn clamps(case: &mut Case) -> Result<()> {
    let dims = case.small_dims(1, 3);
    let mut x = case.input(&DataType::F32.into(), &dims, Values::Hostile(9.0, Values::NOT_FINITE))?;
    for _ in 0..case.range(2..=4) {
        let min = case.pick(&[-2.0, 0.0, 3.0, f32::NEG_INFINITY]);
        let max = case.pick(&[6.0, 1.0, -3.0]);
        x = case.clamp(x, min, max)?;
    }
    becomes(case, &["Clamp"])
}

/// Powers with a constant exponent, and leaky ReLU as a maximum.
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

/// `x + 0.044715 * x^3`, from GELU's approximation.
fn cubic(case: &mut Case, x: ValueId) -> Result<ValueId> {
    const COEFFICIENT: f64 = 0.044715;

    match case.below(3) {
        0 => {
            let cube = case.with_number(Pow, x, 3.0)?;
            let term = case.times(cube, COEFFICIENT)?;
            case.op(Add, x, term)
        }
        1 => {
            let mut term = case.times(x, COEFFICIENT)?;
            term = case.op(Mul, term, x)?;
            term = case.op(Mul, term, x)?;
            case.op(Add, x, term)
        }
        _ => {
            let square = case.square(x)?;
            let term = case.times(square, COEFFICIENT)?;
            let factor = case.plus(term, 1.0)?;
            case.op(Mul, x, factor)
        }
    }
}

/// The gate of an activation: the layer `name` computes `factor * x * value`.
struct Gate {
    name: &'static str,
    value: ValueId,
    factor: f64,
}

/// Adds the gate of GELU, SiLU or hard-swish. One of its constants is off by the factor `error`.
fn gate(case: &mut Case, x: ValueId, error: f64) -> Result<Gate> {
    Ok(match case.below(4) {
        0 => {
            let argument = case.times(x, FRAC_1_SQRT_2 * error)?;
            let erf = case.apply(UnaryOp::Erf, argument)?;
            Gate { name: "Gelu", value: case.plus(erf, 1.0)?, factor: 0.5 }
        }
        1 => {
            let cubic = cubic(case, x)?;
            let argument = case.times(cubic, FRAC_2_PI.sqrt())?;
            let tanh = case.apply(UnaryOp::Tanh, argument)?;
            Gate { name: "GeluTanh", value: case.plus(tanh, error)?, factor: 0.5 }
        }
        2 => {
            let argument = case.times(x, 1.0)?;
            let sigmoid = case.apply(UnaryOp::Sigmoid, argument)?;
            Gate { name: "Silu", value: case.plus(sigmoid, error - 1.0)?, factor: 1.0 }
        }
        _ if case.one_in(3) => {
            let value = case.apply(UnaryOp::HardSigmoid { alpha: error as f32 / 6.0, beta: 0.5 }, x)?;
            Gate { name: "HardSwish", value, factor: 1.0 }
        }
        _ => {
            let shifted = case.plus(x, 3.0 * error)?;
            Gate { name: "HardSwish", value: case.clamp(shifted, 0.0, 6.0)?, factor: 1.0 / 6.0 }
        }
    })
}

/// GELU, SiLU or hard-swish. In a near miss, one constant is 0.2% off.
pub fn gated(case: &mut Case) -> Result<()> {
    let x = any_floats(case)?;
    let is_near_miss = case.one_in(5);
    let Gate { name, value: gate, factor } = gate(case, x, if is_near_miss { 1.002 } else { 1.0 })?;
    // The factor goes on the product, on `x` or on the gate.
    match case.below(3) {
        0 => case.op(Mul, x, gate).and_then(|product| case.times(product, factor)),
        1 => case.times(x, factor).and_then(|x| case.op(Mul, x, gate)),
        _ => case.times(gate, factor).and_then(|gate| case.op(Mul, x, gate)),
    }?;
    if is_near_miss { has_no(case, name) } else { becomes(case, &[name]) }
}

/// A ramp from 0 to 1 that starts anywhere, on inputs near its start. A distant start must not lose its precision.
pub fn ramp(case: &mut Case) -> Result<()> {
    let start = case.pick(&[3.0, -100.0, 2024.0, 1e6, 1.7e9]);
    let width = case.pick(&[6.0, 0.7, 3600.0]);
    let x = case.input(&DataType::F32.into(), &[20], Values::Between(start - width, start + 2.0 * width))?;
    let ramp = case.plus(x, -start).and_then(|shifted| case.times(shifted, width.recip()))?;
    case.clamp(ramp, 0.0, 1.0)?;
    has_no(case, "Clamp")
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

/// `1 / sqrt(x)`
fn inverse_root(case: &mut Case, x: ValueId) -> Result<ValueId> {
    let one = case.graph.scalar(DataType::F32, 1.0)?;
    match case.below(4) {
        0 => case.apply(UnaryOp::Rsqrt, x),
        1 => case.with_number(Pow, x, -0.5),
        2 => case.apply(UnaryOp::Sqrt, x).and_then(|root| case.apply(UnaryOp::Reciprocal, root)),
        _ => case.apply(UnaryOp::Sqrt, x).and_then(|root| case.op(Div, one, root)),
    }
}

/// A layer norm or an RMS norm, with a bias and mostly a scale. In a near miss, the variance is the unbiased one.
pub fn normalisation(case: &mut Case) -> Result<()> {
    let dims = case.small_dims(2, 4);
    let x = case.floats(&dims)?;
    let center = !case.one_in(3);
    let last = dims.len() - 1;
    let axes = Axes::new(case.pick(&[last..=last, last..=last, 1..=1, 1..=last]))?;
    let is_near_miss = case.one_in(8);
    let count = axes.elements(case.graph.info(x).shape()) as f64;
    let mean = case.reduce(ReduceOp::Mean, x, axes)?;
    let centered = |case: &mut Case| if center { case.op(Sub, x, mean) } else { Ok(x) };

    // The variance may be `mean(x²) - mean(x)²`.
    let uses_moments = center && !is_near_miss && case.one_in(4);
    let squares = if uses_moments {
        case.square(x)?
    } else if center && case.one_in(3) {
        case.op(SquaredDifference, x, mean)?
    } else {
        let centered = centered(case)?;
        case.square(centered)?
    };
    let mut variance = case.reduce(ReduceOp::Mean, squares, axes)?;
    if uses_moments {
        let squared_mean = case.square(mean)?;
        variance = case.op(Sub, variance, squared_mean)?;
        variance = case.with_number(Max, variance, 0.0)?;
    }
    variance = case.times(variance, if is_near_miss { count / (count - 1.0) } else { 1.0 })?;
    // Without an epsilon, a short row could have too small a variance for any tolerance.
    let epsilon = if count > 8.0 && !uses_moments { case.pick(&[0.5, 0.0]) } else { 0.5 };
    let radicand = case.plus(variance, epsilon)?;

    let scale = case.weights(&dims[last..])?;
    let mut bias = case.weights(&dims[last..])?;
    let numerator = centered(case)?;
    let form = case.below(if center { 4 } else { 3 });
    let rsqrt = inverse_root(case, radicand)?;
    let factor = case.op(Mul, rsqrt, scale)?;
    let scaled = match form {
        0 => {
            let deviation = case.apply(UnaryOp::Sqrt, radicand)?;
            case.op(Div, numerator, deviation)?
        }
        1 => {
            let normalized = case.op(Mul, numerator, rsqrt)?;
            case.op(Mul, normalized, scale)?
        }
        2 => case.op(Mul, numerator, factor)?,
        // Keras takes the mean off the bias.
        _ => {
            let scaled = case.op(Mul, x, factor)?;
            let scaled_mean = case.op(Mul, mean, factor)?;
            bias = case.op(Sub, bias, scaled_mean)?;
            scaled
        }
    };
    let y = case.op(Add, scaled, bias)?;
    if case.one_in(3) {
        let reshaped = case.graph.reshape(y, &[&[1], &dims[..]].concat())?;
        case.op(Mul, reshaped, scale)?;
    }
    let name = if center { "LayerNorm" } else { "RmsNorm" };
    if is_near_miss { has_no(case, name) } else { becomes(case, &[name]) }
}

/// A scaled softmax. In a near miss the sum has lost its axis: with equal dimensions it still
/// broadcasts, but wrongly.
pub fn softmax(case: &mut Case) -> Result<()> {
    let x = case.floats(&[3, 3, 3])?;
    let axis = case.below(3);
    let is_near_miss = case.one_in(5);
    let axes = Axes::new([axis])?;
    let scaled = case.times(x, 0.7)?;
    let max = case.reduce(ReduceOp::Max, scaled, axes)?;
    let exponentials = case.op(Sub, scaled, max).and_then(|shifted| case.apply(UnaryOp::Exp, shifted))?;
    let mut total = case.reduce(ReduceOp::Sum, exponentials, axes)?;
    let is_near_miss = is_near_miss && axis > 0 && case.graph.info(total).elements() == 9;
    if is_near_miss {
        total = case.graph.reshape(total, &[3, 3])?;
    }
    case.op(Div, exponentials, total)?;
    if is_near_miss { has_no(case, "Softmax") } else { becomes(case, &["Softmax"]) }
}

/// One layer on 16-bit floats, between casts to `f32` and back.
pub fn widened(case: &mut Case) -> Result<()> {
    let dtype = case.pick(&[DataType::F16, DataType::BF16]);
    let norm = LayerNorm { axes: Axes::new([1])?, epsilon: 0.1, center: false };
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
