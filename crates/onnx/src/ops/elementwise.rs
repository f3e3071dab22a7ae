//! Functions of each element, and conversions.

use inferrite_core::layer::{BinaryOp, CompareOp, UnaryOp};
use inferrite_core::{DataType, Layer, StaticGraph, Tensor, ValueId, ensure};

use super::Operator;
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Abs", |n| n.layer(1, UnaryOp::Abs)),
    ("Acos", |n| n.layer(1, UnaryOp::Acos)),
    ("Acosh", |n| n.layer(1, UnaryOp::Acosh)),
    ("Asin", |n| n.layer(1, UnaryOp::Asin)),
    ("Asinh", |n| n.layer(1, UnaryOp::Asinh)),
    ("Atan", |n| n.layer(1, UnaryOp::Atan)),
    ("Atanh", |n| n.layer(1, UnaryOp::Atanh)),
    ("BitwiseNot", |n| n.layer(1, UnaryOp::Not)),
    ("Ceil", |n| n.layer(1, UnaryOp::Ceil)),
    ("Cos", |n| n.layer(1, UnaryOp::Cos)),
    ("Cosh", |n| n.layer(1, UnaryOp::Cosh)),
    ("Erf", |n| n.layer(1, UnaryOp::Erf)),
    ("Exp", |n| n.layer(1, UnaryOp::Exp)),
    ("Floor", |n| n.layer(1, UnaryOp::Floor)),
    ("HardSwish", |n| n.layer(1, UnaryOp::HardSwish)),
    ("Log", |n| n.layer(1, UnaryOp::Log)),
    ("Neg", |n| n.layer(1, UnaryOp::Neg)),
    ("Not", |n| n.layer(1, UnaryOp::Not)),
    ("Reciprocal", |n| n.layer(1, UnaryOp::Reciprocal)),
    ("Relu", |n| n.layer(1, UnaryOp::RELU)),
    ("Round", |n| n.layer(1, UnaryOp::Round)),
    ("Sigmoid", |n| n.layer(1, UnaryOp::Sigmoid)),
    ("Sign", |n| n.layer(1, UnaryOp::Sign)),
    ("Sin", |n| n.layer(1, UnaryOp::Sin)),
    ("Sinh", |n| n.layer(1, UnaryOp::Sinh)),
    ("Softplus", |n| n.layer(1, UnaryOp::Softplus)),
    ("Sqrt", |n| n.layer(1, UnaryOp::Sqrt)),
    ("Tan", |n| n.layer(1, UnaryOp::Tan)),
    ("Tanh", |n| n.layer(1, UnaryOp::Tanh)),
    ("Celu", |n| n.or("alpha", 1.0).and_then(|alpha| n.lower(move |g, [x], []| celu(g, x, alpha)))),
    ("Clip", clip),
    ("Elu", |n| n.or("alpha", 1.0).and_then(|alpha| n.layer(1, UnaryOp::Elu { alpha }))),
    ("Expm1", |n| n.lower(|g, [x], []| g.widened(x, expm1))),
    ("GeGLU", geglu),
    ("Gelu", |n| gelu(n).and_then(|op| n.layer(1, op))),
    ("HardSigmoid", hard_sigmoid),
    ("IsInf", is_inf),
    ("IsNaN", |n| n.lower(|g, [x], []| g.compare(CompareOp::NotEqual, x, x))),
    ("LeakyRelu", |n| n.or("alpha", 0.01).and_then(|alpha| n.layer(1, UnaryOp::LeakyRelu { alpha }))),
    ("Log1p", |n| n.lower(|g, [x], []| g.widened(x, log1p))),
    ("Mish", |n| n.lower(|g, [x], []| g.widened(x, mish))),
    ("Selu", selu_operator),
    ("Shrink", shrink),
    ("Softsign", |n| n.lower(|g, [x], []| g.widened(x, softsign))),
    ("SwiGLU", swiglu),
    ("Swish", |n| n.or("alpha", 1.0).and_then(|alpha| n.lower(move |g, [x], []| swish(g, x, alpha)))),
    ("ThresholdedRelu", |n| n.or("alpha", 1.0).and_then(|at| n.lower(move |g, [x], []| above(g, x, at)))),
    ("Add", |n| n.layer(2, BinaryOp::Add)),
    ("And", |n| n.layer(2, BinaryOp::And)),
    ("BitwiseAnd", |n| n.layer(2, BinaryOp::And)),
    ("BitwiseOr", |n| n.layer(2, BinaryOp::Or)),
    ("BitwiseXor", |n| n.layer(2, BinaryOp::Xor)),
    ("Div", |n| n.layer(2, BinaryOp::Div)),
    ("Mul", |n| n.layer(2, BinaryOp::Mul)),
    ("Or", |n| n.layer(2, BinaryOp::Or)),
    ("Sub", |n| n.layer(2, BinaryOp::Sub)),
    ("Xor", |n| n.layer(2, BinaryOp::Xor)),
    ("BitShift", bit_shift),
    ("Max", |n| chain(n, BinaryOp::Max)),
    ("Mean", mean),
    ("Min", |n| chain(n, BinaryOp::Min)),
    ("Mod", |n| n.or("fmod", false).and_then(|c| n.layer(2, if c { BinaryOp::Rem } else { BinaryOp::Mod }))),
    ("PRelu", prelu),
    ("Pow", |n| n.lower(|g, [x, exponent], []| pow(g, x, exponent))),
    ("Sum", |n| chain(n, BinaryOp::Add)),
    ("Equal", |n| n.layer(2, CompareOp::Equal)),
    ("Greater", |n| n.layer(2, CompareOp::Greater)),
    ("GreaterOrEqual", |n| n.layer(2, CompareOp::GreaterOrEqual)),
    ("Less", |n| n.layer(2, CompareOp::Less)),
    ("LessOrEqual", |n| n.layer(2, CompareOp::LessOrEqual)),
    ("Where", |n| n.layer(3, Layer::Select)),
    ("BitCast", |n| n.required::<DataType>("to").and_then(|to| n.layer(1, Layer::Reinterpret(to.into())))),
    ("Cast", cast),
    ("CastLike", cast_like),
    ("Dropout", dropout),
    ("Identity", identity),
];

/// A sequence passes through as two values.
pub fn identity(n: &mut Node) -> Outputs {
    n.expect_inputs(n.proto.output.len(), 0)?;
    n.variadic()
}

fn gelu(n: &mut Node) -> crate::Result<UnaryOp> {
    n.choice("approximate", &[("none", UnaryOp::Gelu), ("tanh", UnaryOp::GeluTanh)])
}

fn hard_sigmoid(n: &mut Node) -> Outputs {
    let op = UnaryOp::HardSigmoid { alpha: n.or("alpha", 0.2)?, beta: n.or("beta", 0.5)? };
    n.layer(1, op)
}

pub fn celu(g: &mut StaticGraph, x: ValueId, alpha: f32) -> Lowered {
    g.widened(x, |g, x| {
        let shrunk = g.div(x, alpha)?;
        let bent = expm1(g, shrunk)?;
        let bent = g.scale(bent, alpha)?;
        let positive = g.compare(CompareOp::Greater, x, 0.0)?;
        g.select(positive, x, bent)
    })
}

pub const SELU_ALPHA: f32 = 1.673_263_2;
pub const SELU_GAMMA: f32 = 1.050_701;

fn selu_operator(n: &mut Node) -> Outputs {
    let (alpha, gamma) = (n.or("alpha", SELU_ALPHA)?, n.or("gamma", SELU_GAMMA)?);
    n.lower(move |g, [x], []| selu(g, x, alpha, gamma))
}

pub fn selu(g: &mut StaticGraph, x: ValueId, alpha: f32, gamma: f32) -> Lowered {
    let elu = g.unary(UnaryOp::Elu { alpha }, x)?;
    g.unary(UnaryOp::Linear { scale: gamma, offset: 0.0 }, elu)
}

fn shrink(n: &mut Node) -> Outputs {
    let (bias, threshold): (f32, f32) = (n.or("bias", 0.0)?, n.or("lambd", 0.5)?);
    n.lower(move |g, [x], []| {
        g.widened(x, |g, x| {
            let (lowered, raised) = (g.sub(x, bias)?, g.add(x, bias)?);
            let high = g.compare(CompareOp::Greater, x, threshold)?;
            let low = g.compare(CompareOp::Less, x, -threshold)?;
            let rest = g.select(high, lowered, 0.0)?;
            g.select(low, raised, rest)
        })
    })
}

/// `tanh(x / 2) * (exp(x) + 1)`, which is exact near zero.
fn expm1(g: &mut StaticGraph, x: ValueId) -> Lowered {
    let (half, power) = (g.mul(x, 0.5)?, g.unary(UnaryOp::Exp, x)?);
    let (ratio, sum) = (g.unary(UnaryOp::Tanh, half)?, g.add(power, 1.0)?);
    g.mul(ratio, sum)
}

/// Near zero, where `1 + x` would round, this is `2 * atanh(x / (x + 2))`.
fn log1p(g: &mut StaticGraph, x: ValueId) -> Lowered {
    let (sum, divisor, magnitude) = (g.add(x, 1.0)?, g.add(x, 2.0)?, g.unary(UnaryOp::Abs, x)?);
    let (far, ratio) = (g.unary(UnaryOp::Log, sum)?, g.div(x, divisor)?);
    let half = g.unary(UnaryOp::Atanh, ratio)?;
    let (small, near) = (g.compare(CompareOp::Less, magnitude, 0.5)?, g.mul(half, 2.0)?);
    g.select(small, near, far)
}

fn geglu(n: &mut Node) -> Outputs {
    let op = gelu(n)?;
    n.lower(move |g, [gate, x], []| g.unary(op, gate).and_then(|gate| g.mul(gate, x)))
}

fn swiglu(n: &mut Node) -> Outputs {
    let alpha = n.or("alpha", 1.0)?;
    n.lower(move |g, [gate, x], []| swish(g, gate, alpha).and_then(|gate| g.mul(gate, x)))
}

pub fn binarize(n: &mut Node) -> Outputs {
    let threshold: f32 = n.or("threshold", 0.0)?;
    n.lower(move |g, [x], []| g.widened(x, |g, x| g.compare(CompareOp::Greater, x, threshold)))
}

fn mish(g: &mut StaticGraph, x: ValueId) -> Lowered {
    let soft = g.unary(UnaryOp::Softplus, x)?;
    let gate = g.unary(UnaryOp::Tanh, soft)?;
    g.mul(x, gate)
}

pub fn softsign(g: &mut StaticGraph, x: ValueId) -> Lowered {
    let magnitude = g.unary(UnaryOp::Abs, x)?;
    let divisor = g.add(magnitude, 1.0)?;
    g.div(x, divisor)
}

/// `x * sigmoid(alpha * x)`
pub fn swish(g: &mut StaticGraph, x: ValueId, alpha: f32) -> Lowered {
    if alpha == 1.0 {
        return g.unary(UnaryOp::Silu, x);
    }
    let scaled = g.mul(x, alpha)?;
    let gate = g.unary(UnaryOp::Sigmoid, scaled)?;
    g.mul(x, gate)
}

/// `x` where it is above a threshold, and zero elsewhere.
pub fn above(g: &mut StaticGraph, x: ValueId, threshold: f32) -> Lowered {
    let kept = g.compare(CompareOp::Greater, x, threshold)?;
    g.select(kept, x, 0.0)
}

fn is_inf(n: &mut Node) -> Outputs {
    let (negative, positive) = (n.or("detect_negative", true)?, n.or("detect_positive", true)?);
    n.lower(move |g, [x], []| match (negative, positive) {
        (true, true) => {
            let magnitude = g.unary(UnaryOp::Abs, x)?;
            g.compare(CompareOp::Equal, magnitude, f64::INFINITY)
        }
        (true, false) => g.compare(CompareOp::Equal, x, f64::NEG_INFINITY),
        (false, true) => g.compare(CompareOp::Equal, x, f64::INFINITY),
        (false, false) => g.full(DataType::Bool, &g.shape(x), 0.0),
    })
}

fn clip(n: &mut Node) -> Outputs {
    if n.opset < 11 {
        let op = UnaryOp::Clamp { min: n.or("min", f32::MIN)?, max: n.or("max", f32::MAX)? };
        return n.layer(1, op);
    }
    n.lower(|g, [x], [min, max]| {
        let exact = |bound: Option<ValueId>, open: f32| match bound {
            None => Some(open),
            Some(bound) => g.float(bound).ok().filter(|&at| f64::from(at as f32) == at).map(|at| at as f32),
        };
        if g.dtype(x).is_float()
            && let (Some(min), Some(max)) = (exact(min, f32::NEG_INFINITY), exact(max, f32::INFINITY))
        {
            return g.unary(UnaryOp::Clamp { min, max }, x);
        }
        [(BinaryOp::Max, min), (BinaryOp::Min, max)].into_iter().try_fold(x, |x, (op, bound)| {
            let Some(bound) = bound else { return Ok(x) };
            let bound = g.reshape(bound, &[])?;
            g.binary(op, x, bound)
        })
    })
}

fn bit_shift(n: &mut Node) -> Outputs {
    let choices = [("", None), ("LEFT", Some(BinaryOp::ShiftLeft)), ("RIGHT", Some(BinaryOp::ShiftRight))];
    let op = n.choice("direction", &choices)?;
    n.layer(2, op.ok_or_else(|| inferrite_core::invalid!("attribute \"direction\" is missing"))?)
}

fn chain(n: &mut Node, op: BinaryOp) -> Outputs {
    n.lower_variadic(move |g, parts| parts[1..].iter().try_fold(parts[0], |a, &b| g.binary(op, a, b)))
}

fn mean(n: &mut Node) -> Outputs {
    n.lower_variadic(|g, parts| {
        let sum = parts[1..].iter().try_fold(parts[0], |sum, &part| g.add(sum, part))?;
        g.div(sum, parts.len() as f64)
    })
}

fn prelu(n: &mut Node) -> Outputs {
    if n.opset >= 7 {
        return n.layer(2, BinaryOp::Prelu);
    }
    n.lower(|g, [x, slope], []| {
        let slope =
            if g.rank(slope) == 1 && g.rank(x) > 1 { g.along_axis(slope, 1, g.rank(x))? } else { slope };
        g.binary(BinaryOp::Prelu, x, slope)
    })
}

/// The exponent may have another type than the base and the result.
fn pow(g: &mut StaticGraph, x: ValueId, exponent: ValueId) -> Lowered {
    let power = |g: &mut StaticGraph, x| {
        let exponent = g.cast(exponent, g.dtype(x))?;
        g.binary(BinaryOp::Pow, x, exponent)
    };
    let (base_type, exponent_type) = (g.dtype(x), g.dtype(exponent));
    let in_own_type = base_type == exponent_type || (base_type.is_integer() && exponent_type.is_integer());
    if in_own_type { power(g, x) } else { g.widened(x, power) }
}

/// These only apply to 8-bit floats, which are refused as types.
fn skip_float8_settings(n: &mut Node) {
    n.irrelevant("saturate");
    n.irrelevant("round_mode");
}

fn cast(n: &mut Node) -> Outputs {
    skip_float8_settings(n);
    let to = n.required("to")?;
    n.lower(move |g, [x], []| g.cast(x, to))
}

fn cast_like(n: &mut Node) -> Outputs {
    skip_float8_settings(n);
    n.lower(|g, [x, like], []| g.cast(x, g.dtype(like)))
}

fn dropout(n: &mut Node) -> Outputs {
    for name in ["ratio", "seed", "is_test"] {
        n.irrelevant(name);
    }
    if n.input(2).is_none() && !n.wants(1) {
        n.expect_inputs(1, 2)?;
        return Ok(n.input(0).into_iter().collect());
    }
    if n.input(1).is_none() {
        n.supply(1, Tensor::scalar(0.5f32))?;
    }
    let boolean_mask = n.opset >= 10;
    n.lower(move |g, [x, ratio], [training]| {
        if let Some(training) = training {
            ensure!(g.int(training)? == 0 || g.float(ratio)? == 0.0, "random dropout is not supported");
        }
        Ok([x, g.full(if boolean_mask { DataType::Bool } else { g.dtype(x) }, &g.shape(x), 1.0)?])
    })
}
