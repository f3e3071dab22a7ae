//! Generators of elementwise layers: functions, comparisons and conversions.

use inferrite_core::layer::{BinaryOp, CompareOp, UnaryOp};
use inferrite_core::{DataType, ElementType, Layer, Quantization, Result};

use crate::harness::{Case, Kind, Tolerance, Values};

/// The functions that follow a product in real models.
pub const ACTIVATIONS: [UnaryOp; 11] = {
    use UnaryOp::*;
    [
        UnaryOp::RELU,
        UnaryOp::RELU6,
        Clamp { min: -1.0, max: 1.0 },
        HardSwish,
        HardSigmoid { alpha: 0.2, beta: 0.5 },
        LeakyRelu { alpha: 0.1 },
        Sigmoid,
        Silu,
        Tanh,
        Gelu,
        GeluTanh,
    ]
};

const OTHER_FUNCTIONS: [UnaryOp; 27] = {
    use UnaryOp::*;
    let crossed_clamp = Clamp { min: 2.0, max: -1.0 };
    let linear = Linear { scale: -1.5, offset: 0.25 };
    [
        Abs,
        Neg,
        Sign,
        Square,
        crossed_clamp,
        Floor,
        Ceil,
        Round,
        Sqrt,
        Rsqrt,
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
        Erf,
        Softplus,
        linear,
    ]
};

pub fn unary(case: &mut Case, kind: Kind) -> Result<()> {
    use UnaryOp::*;
    let op = match kind {
        Kind::Integer => case.pick(&[Abs, Neg, Sign, Square, Not, Clamp { min: -3.0, max: 7.0 }]),
        _ => case.pick(&[&ACTIVATIONS[..], &OTHER_FUNCTIONS, &[Elu { alpha: 0.7 }]].concat()),
    };
    let magnitude = match op {
        Asin | Acos | Atanh | Tan => 1.25,
        _ if matches!(kind, Kind::Q8 | Kind::Q16 | Kind::Half) => 4.0,
        _ => case.pick(&[4.0, 4.0, 0.01, 12.0, 80.0]),
    };
    let values = match op {
        Sign | Floor | Ceil | Round => Values::HostileCoarse(magnitude, Values::NOT_FINITE),
        // These get no -∞, where they are zero times infinity and backends may differ.
        Silu | Gelu | GeluTanh | HardSwish => Values::Hostile(magnitude, &[f64::NAN, f64::INFINITY]),
        _ => Values::Hostile(magnitude, Values::NOT_FINITE),
    };
    let mut element = case.element(kind, magnitude)?;
    let dims = case.dims(0);
    if op == Not && case.flag() {
        element = DataType::Bool.into();
    }
    let x = case.input(&element, &dims, values)?;
    case.compute(op, [x], 4.0)?;
    case.finish(match op {
        Abs | Neg | Sign | Clamp { .. } | Floor | Ceil | Round => {
            Tolerance { steps: 1.0, ..Tolerance::EXACT }
        }
        Square | Sqrt | Rsqrt | Reciprocal | LeakyRelu { .. } => Tolerance::ROUNDING,
        Exp | Asin | Atan | Tan | Sinh | Cosh | Asinh | Atanh => Tolerance::FUNCTION,
        _ => Tolerance::FUNCTION.with_terms(0.5),
    })
}

/// The shapes of two operands, either or both of which may be broadcast.
fn operand_dims(case: &mut Case) -> [Vec<usize>; 2] {
    let dims = case.dims(0);
    let other = case.broadcastable(&dims);
    match case.below(6) {
        0..4 => [dims, other],
        4 => [other, dims],
        _ => [case.broadcastable(&dims), other],
    }
}

pub fn binary(case: &mut Case, kind: Kind) -> Result<()> {
    use BinaryOp::*;
    let op = match kind {
        _ if !case.one_in(3) => case.pick(&[Add, Add, Mul, Mul, Sub, Div, Min, Max]),
        Kind::Integer => case.pick(&[FloorDiv, Mod, Rem, Pow, And, Or, Xor, ShiftLeft, ShiftRight, Prelu]),
        _ => case.pick(&[SquaredDifference, Prelu, Pow, FloorDiv, Mod, Rem, Atan2]),
    };
    let values = match op {
        _ if kind == Kind::Integer => Values::Hostile(12.0, &[]),
        // A quotient near a whole number could round either way, and the remainder jump.
        FloorDiv | Mod | Rem | Pow | Atan2 => Values::Coarse(3.0),
        _ => Values::Hostile(2.0, Values::NOT_FINITE),
    };
    case.exact_scales = matches!(op, FloorDiv | Mod | Rem | Pow);
    let [left, right] = operand_dims(case);
    let mut element = case.element(kind, 2.0)?;
    if matches!(op, And | Or | Xor) && case.flag() {
        element = DataType::Bool.into();
    }
    let magnitude = case.pick(&[2.0, 2.0, 0.1, 9.0]);
    let other = case.similar(&element, magnitude)?;
    let constant_operand = case.pick(&[None, None, Some(1), Some(1), Some(0)]);
    let a = case.operand(constant_operand == Some(0), &element, &left, values)?;
    let b = case.operand(constant_operand == Some(1), &other, &right, values)?;
    case.compute(op, [a, b], 4.0)?;
    case.finish(if matches!(op, Pow | Atan2) { Tolerance::FUNCTION } else { Tolerance::ROUNDING })
}

pub fn compare(case: &mut Case, kind: Kind) -> Result<()> {
    use CompareOp::*;
    case.exact_scales = true;
    let op = case.pick(&[Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual]);
    let [left, right] = operand_dims(case);
    let element = case.element(kind, 2.0)?;
    let other = case.similar(&element, 2.0)?;
    let values = Values::HostileCoarse(2.0, Values::NOT_FINITE);
    let operands = [case.input(&element, &left, values)?, case.any_operand(&other, &right, values)?];
    case.graph.layer(op, operands)?;
    case.finish(Tolerance::EXACT)
}

pub fn select(case: &mut Case, kind: Kind) -> Result<()> {
    let [left, right] = operand_dims(case);
    let element = case.element(kind, 2.0)?;
    let dims = case.broadcastable(&left);
    let values = Values::Hostile(99.0, Values::NOT_FINITE);
    let condition = case.input(&DataType::Bool.into(), &dims, Values::UNIT)?;
    let a = case.any_operand(&element, &left, values)?;
    let b = case.any_operand(&element, &right, values)?;
    case.graph.layer(Layer::Select, [condition, a, b])?;
    case.finish(Tolerance::EXACT)
}

pub fn cast(case: &mut Case, _: Kind) -> Result<()> {
    use DataType::*;
    let types = [&[F32, F32, F32, F32, F16, I32, I64, Bool], &DataType::ALL[..]].concat();
    let from = case.pick(&types);
    let to = case.pick(&types);
    let dims = case.dims(0);
    let magnitude = case.pick(&[3.0, 300.0, 1e5, 1e10]);
    let x = case.input(&from.into(), &dims, Values::Hostile(magnitude, Values::NOT_FINITE))?;
    case.graph.layer(Layer::Cast(to), [x])?;
    // Wide types may reach a 16-bit float through `f32`, and so be rounded twice.
    let may_round_twice = from.size() >= 4 && from != F32 && matches!(to, F16 | BF16);
    case.finish(if may_round_twice { Tolerance::ROUNDING } else { Tolerance::EXACT })
}

/// A quantized type for a tensor of this shape, sometimes with a scale for each index of an axis.
fn maybe_per_axis(case: &mut Case, kind: Kind, dims: &[usize]) -> Result<ElementType> {
    let element = case.element(kind, 2.0)?;
    let axis = case.below(dims.len());
    let count = dims.get(axis).copied().unwrap_or(0);
    if !case.one_in(5) || !(2..=2000).contains(&count) {
        return Ok(element);
    }
    let scale = case.scale(element.dtype, 2.0);
    let zero = case.zero_point(element.dtype);
    let scales: Vec<_> = (0..count).map(|at| scale * (1 + at % 3) as f32).collect();
    // Flipping low bits varies the zero point, and keeps it within its type.
    let zero_points: Vec<_> = (0..count).map(|at| zero ^ (at as i32 % 4)).collect();
    Ok(ElementType::quantized(element.dtype, Quantization::per_axis(axis, &scales, &zero_points)?))
}

pub fn quantize(case: &mut Case, kind: Kind) -> Result<()> {
    case.exact_scales = case.one_in(3);
    let dims = case.dims(0);
    let from = case.pick(&[Kind::F32, Kind::F32, Kind::F32, Kind::Q8, Kind::Half, kind]);
    let from = case.element(from, 2.0)?;
    let to = maybe_per_axis(case, kind, &dims)?;
    let x = case.input(&from, &dims, Values::Hostile(3.0, Values::NOT_FINITE))?;
    if case.flag()
        && from.dtype == DataType::F32
        && let Some(quantization) = &to.quantization
    {
        // Move the inputs to ties, where multiplying by the reciprocal of the scale gives another
        // result than dividing.
        let half_step = quantization.scale(0) / 2.0;
        case.feeds[0].values_mut::<f32>()?.iter_mut().for_each(|x| *x = (*x / half_step).round() * half_step);
    }
    case.graph.layer(Layer::Quantize(to), [x])?;
    case.finish(if from.quantization.is_some() { Tolerance::ROUNDING } else { Tolerance::EXACT })
}

pub fn dequantize(case: &mut Case, kind: Kind) -> Result<()> {
    let dims = case.dims(0);
    let to = case.pick(&[Kind::F32, Kind::F32, Kind::F32, Kind::Half]);
    let from = maybe_per_axis(case, kind, &dims)?;
    let to = case.element(to, 1.0)?;
    let x = case.input(&from, &dims, Values::UNIT)?;
    case.graph.layer(Layer::Dequantize(to.dtype), [x])?;
    case.finish(Tolerance::EXACT)
}
