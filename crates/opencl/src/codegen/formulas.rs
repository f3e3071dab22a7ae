//! Each elementwise function as an OpenCL C expression on [numbers](super::types).
//!
//! In an expression, `{a}` and `{b}` stand for the operands, and any other name in braces for a coefficient. The
//! [`Epilogue`](super::Epilogue) fills them in. Functions that are not built into OpenCL are in `prelude.cl`.
//!
//! Integer operands are `long` or `ulong`. Arithmetic that may overflow is done in `ulong`, because only unsigned
//! arithmetic wraps in C.

use inferrite_core::DataType;
use inferrite_core::layer::{BinaryOp, CompareOp, UnaryOp};

use super::integer_range;

/// An expression in one operand, with its coefficients.
pub struct UnaryFormula<T> {
    pub expression: &'static str,
    /// The name and value of each. They become arguments, so that ReLU and ReLU6 share a program.
    pub coefficients: Vec<(&'static str, T)>,
}

impl<T> UnaryFormula<T> {
    fn new(expression: &'static str, coefficients: impl Into<Vec<(&'static str, T)>>) -> Self {
        Self { expression, coefficients: coefficients.into() }
    }
}

/// A function of a `float`.
pub fn float_unary(op: UnaryOp) -> UnaryFormula<f32> {
    use UnaryOp::*;
    let expression = match op {
        Clamp { min, max } => {
            return UnaryFormula::new("clamp_keeping_nan({a}, {min}, {max})", [("min", min), ("max", max)]);
        }
        HardSigmoid { alpha, beta } => {
            let expression = "clamp_keeping_nan(mad({alpha}, {a}, {beta}), 0.0f, 1.0f)";
            return UnaryFormula::new(expression, [("alpha", alpha), ("beta", beta)]);
        }
        LeakyRelu { alpha } => {
            return UnaryFormula::new("{a} < 0.0f ? {alpha} * {a} : {a}", [("alpha", alpha)]);
        }
        Elu { alpha } => {
            return UnaryFormula::new("{a} < 0.0f ? {alpha} * expm1({a}) : {a}", [("alpha", alpha)]);
        }
        Linear { scale, offset } => {
            return UnaryFormula::new("fma({scale}, {a}, {offset})", [("scale", scale), ("offset", offset)]);
        }
        Abs => "fabs({a})",
        Neg => "-{a}",
        Sign => "{a} > 0.0f ? 1.0f : {a} < 0.0f ? -1.0f : fabs({a})",
        Square => "{a} * {a}",
        Not => "(float)({a} == 0.0f)",
        Floor => "floor({a})",
        Ceil => "ceil({a})",
        Round => "rint({a})",
        Sqrt => "square_root({a})",
        Rsqrt => "rsqrt({a})",
        Reciprocal => "divide(1.0f, {a})",
        Exp => "exp({a})",
        Log => "log({a})",
        Sin => "sin({a})",
        Cos => "cos({a})",
        Tan => "tan({a})",
        Asin => "asin({a})",
        Acos => "acos({a})",
        Atan => "atan({a})",
        Sinh => "sinh({a})",
        Cosh => "cosh({a})",
        Tanh => "tanh({a})",
        Asinh => "asinh({a})",
        Acosh => "acosh({a})",
        Atanh => "atanh({a})",
        Erf => "erf({a})",
        Sigmoid => "sigmoid({a})",
        Silu => "{a} * sigmoid({a})",
        Softplus => "fmax({a}, 0.0f) + log1p(exp(-fabs({a})))",
        Gelu => "gelu({a})",
        // (1 + tanh(u)) / 2 is sigmoid(2u), and the constants are those of 2u = 2√(2/π) (x + 0.044715 x³).
        GeluTanh => "{a} * sigmoid({a} * mad({a} * {a}, 0.0713548163f, 1.59576912f))",
        HardSwish => "{a} * clamp_keeping_nan(({a} + 3.0f) * (1.0f / 6.0f), 0.0f, 1.0f)",
    };
    UnaryFormula::new(expression, [])
}

/// A function of an integer or a truth value. `None` for those that take only real numbers.
pub fn integer_unary(op: UnaryOp, dtype: DataType) -> Option<UnaryFormula<i64>> {
    let expression = match op {
        UnaryOp::Clamp { min, max } => {
            let range = integer_range(dtype);
            let saturated = |bound: f32| (bound as i128).clamp(*range.start(), *range.end()) as i64;
            let bounds = [("min", saturated(min)), ("max", saturated(max))];
            return Some(UnaryFormula::new("min(max({a}, {min}), {max})", bounds));
        }
        UnaryOp::Abs => "abs({a})",
        UnaryOp::Neg => "-(ulong){a}",
        UnaryOp::Sign => "({a} > 0) - ({a} < 0)",
        UnaryOp::Square => "(ulong){a} * {a}",
        UnaryOp::Not if dtype == DataType::Bool => "!{a}",
        UnaryOp::Not => "~{a}",
        _ => return None,
    };
    Some(UnaryFormula::new(expression, []))
}

/// A function of two `float`s. `None` for those that take only integers.
pub fn float_binary(op: BinaryOp) -> Option<&'static str> {
    use BinaryOp::*;
    Some(match op {
        Add => "{a} + {b}",
        Sub => "{a} - {b}",
        Mul => "{a} * {b}",
        Div => "divide({a}, {b})",
        FloorDiv => "floor_divide({a}, {b})",
        Mod => "floor_remainder({a}, {b})",
        Rem => "fmod({a}, {b})",
        Pow => "pow({a}, {b})",
        Min => "LEAST({a}, {b})",
        Max => "GREATEST({a}, {b})",
        SquaredDifference => "({a} - {b}) * ({a} - {b})",
        Prelu => "{a} < 0.0f ? {a} * {b} : {a}",
        Atan2 => "atan2({a}, {b})",
        And | Or | Xor | ShiftLeft | ShiftRight => return None,
    })
}

/// A function of two integers or truth values. `None` for those that take only real numbers.
pub fn integer_binary(op: BinaryOp) -> Option<&'static str> {
    use BinaryOp::*;
    Some(match op {
        Add => "(ulong){a} + {b}",
        Sub => "(ulong){a} - {b}",
        Mul => "(ulong){a} * {b}",
        Div => "QUOTIENT({a}, {b})",
        FloorDiv => "QUOTIENT({a}, {b}) - ROUNDED_UP({a}, {b})",
        Mod => "REMAINDER({a}, {b}) + (ROUNDED_UP({a}, {b}) ? {b} : 0)",
        Rem => "REMAINDER({a}, {b})",
        Pow => "{b} < 0 && abs({a}) != 1 ? 0 : power({a}, abs({b}))",
        Min => "min({a}, {b})",
        Max => "max({a}, {b})",
        SquaredDifference => "((ulong){a} - {b}) * ((ulong){a} - {b})",
        Prelu => "{a} < 0 ? (ulong){a} * {b} : {a}",
        And => "{a} & {b}",
        Or => "{a} | {b}",
        Xor => "{a} ^ {b}",
        // OpenCL would take the count modulo 64, but a longer shift must move every bit out.
        ShiftLeft => "(ulong){b} < 64 ? (ulong){a} << {b} : 0",
        ShiftRight => "(ulong){b} < 64 ? {a} >> {b} : {a} >> 63 >> 1",
        Atan2 => return None,
    })
}

/// The C operator of a comparison.
pub fn comparison_operator(op: CompareOp) -> &'static str {
    match op {
        CompareOp::Equal => "==",
        CompareOp::NotEqual => "!=",
        CompareOp::Less => "<",
        CompareOp::LessOrEqual => "<=",
        CompareOp::Greater => ">",
        CompareOp::GreaterOrEqual => ">=",
    }
}
