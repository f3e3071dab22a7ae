//! Layers in which each output element depends only on the input elements at its own position.
//!
//! [`UnaryOp::apply`] is the definition of each function of one element. Backends are tested against it.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::operands::{self, Operands};
use crate::error::ensure_operands;
use crate::{DataType, ElementType, Result, TensorInfo, ensure};

/// Declares an enum of functions, with a `name` method that gives each variant's identifier, and a `coefficients`
/// method that lists its fields for [`Layer::parameters`](super::Layer::parameters).
macro_rules! named {
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$doc:meta])* $variant:ident $({ $($field:ident: $ty:ty),* })?,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[allow(missing_docs, reason = "most variants are the function of that name")]
        pub enum $name {
            $($(#[$doc])* $variant $({ $($field: $ty),* })?,)*
        }

        impl $name {
            /// The operator's name, for people.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => stringify!($variant),)*
                }
            }

            /// The name and value of each of the variant's fields.
            #[allow(dead_code, reason = "only unary functions have fields")]
            pub(super) fn coefficients(self) -> Vec<(&'static str, f32)> {
                match self {
                    $(Self::$variant $({ $($field),* })? => vec![$($((stringify!($field), $field)),*)?],)*
                }
            }
        }
    };
}

named! {
    /// A function of one element. [`UnaryOp::apply`] defines each on real numbers.
    pub enum UnaryOp {
        Abs,
        Neg,
        Sign,
        Square,
        /// Bounds each element; NaN stays NaN, and `max` wins if the bounds cross.
        Clamp { min: f32, max: f32 },
        /// Logical on booleans, bitwise on integers.
        Not,
        Floor,
        Ceil,
        /// Halves go to the even neighbour.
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
        Tanh,
        Asinh,
        Acosh,
        Atanh,
        Erf,
        Sigmoid,
        /// `x * sigmoid(x)`, also called swish.
        Silu,
        /// `ln(1 + exp(x))`, Arm NN's soft ReLU.
        Softplus,
        Gelu,
        /// GELU's approximation through `tanh`.
        GeluTanh,
        /// `x * clamp(x / 6 + 1 / 2, 0, 1)`
        HardSwish,
        /// `clamp(alpha * x + beta, 0, 1)`
        HardSigmoid { alpha: f32, beta: f32 },
        /// `alpha * x` below zero.
        LeakyRelu { alpha: f32 },
        /// `alpha * (exp(x) - 1)` below zero.
        Elu { alpha: f32 },
        /// `scale * x + offset`
        Linear { scale: f32, offset: f32 },
    }
}

impl UnaryOp {
    /// `max(x, 0)`
    pub const RELU: Self = Self::Clamp { min: 0.0, max: f32::INFINITY };
    /// `clamp(x, 0, 6)`
    pub const RELU6: Self = Self::Clamp { min: 0.0, max: 6.0 };

    /// The function on a real number.
    pub fn apply(self, x: f64) -> f64 {
        let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
        let clamp = |x: f64, min: f64, max: f64| if x.is_nan() { x } else { x.max(min).min(max) };
        match self {
            Self::Abs => x.abs(),
            Self::Neg => -x,
            Self::Sign if x == 0.0 => 0.0,
            Self::Sign => x.signum(),
            Self::Square => x * x,
            Self::Clamp { min, max } => clamp(x, min.into(), max.into()),
            Self::Not => f64::from(x == 0.0),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => x.sqrt().recip(),
            Self::Reciprocal => x.recip(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tan => x.tan(),
            Self::Asin => x.asin(),
            Self::Acos => x.acos(),
            Self::Atan => x.atan(),
            Self::Sinh => x.sinh(),
            Self::Cosh => x.cosh(),
            Self::Tanh => x.tanh(),
            Self::Asinh => x.asinh(),
            Self::Acosh => x.acosh(),
            Self::Atanh => x.atanh(),
            Self::Erf => libm::erf(x),
            Self::Sigmoid => sigmoid(x),
            Self::Silu => x * sigmoid(x),
            Self::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
            Self::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            // The usual `x / 2 * (1 + tanh(u))` equals `x * sigmoid(2 * u)`, which does not cancel far below zero.
            Self::GeluTanh => x * sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)),
            Self::HardSwish => x * clamp(x / 6.0 + 0.5, 0.0, 1.0),
            Self::HardSigmoid { alpha, beta } => clamp(f64::from(alpha) * x + f64::from(beta), 0.0, 1.0),
            Self::LeakyRelu { alpha } if x < 0.0 => f64::from(alpha) * x,
            Self::Elu { alpha } if x < 0.0 => f64::from(alpha) * x.exp_m1(),
            Self::LeakyRelu { .. } | Self::Elu { .. } => x,
            Self::Linear { scale, offset } => f64::from(scale) * x + f64::from(offset),
        }
    }

    pub(super) fn infer(self, inputs: Operands) -> Result<TensorInfo> {
        let [x] = inputs.exactly()?;
        match self {
            Self::Not => {
                ensure_operands!(!x.is_real(), "needs integers or booleans, not {x}");
            }
            Self::Clamp { min, max } => {
                ensure!(!min.is_nan() && !max.is_nan(), "a bound is NaN: min {min}, max {max}");
                operands::numeric(x)?;
            }
            Self::Abs | Self::Neg | Self::Sign | Self::Square => operands::numeric(x)?,
            _ => operands::real(x)?,
        }
        Ok(x.clone())
    }
}

named! {
    /// A function of two elements. Integer division and remainders by zero give zero.
    pub enum BinaryOp {
        Add,
        Sub,
        Mul,
        /// Integers truncate towards zero.
        Div,
        /// The quotient, rounded down.
        FloorDiv,
        /// The remainder with the divisor's sign, as in Python.
        Mod,
        /// The remainder with the dividend's sign, as in C.
        Rem,
        /// A negative integer exponent gives the real result, truncated (and zero for a base of zero).
        Pow,
        /// NaN if either is.
        Min,
        /// NaN if either is.
        Max,
        SquaredDifference,
        /// `a * b` where `a` is below zero, and `a` elsewhere.
        Prelu,
        Atan2,
        /// Logical on booleans, bitwise on integers.
        And,
        /// Logical on booleans, bitwise on integers.
        Or,
        /// Logical on booleans, bitwise on integers.
        Xor,
        /// A negative count, or one of the type's width or more, shifts every bit out.
        ShiftLeft,
        /// Arithmetic on signed types. Counts are as for `ShiftLeft`.
        ShiftRight,
    }
}

impl BinaryOp {
    pub(super) fn infer(self, inputs: Operands) -> Result<TensorInfo> {
        let [a, b] = inputs.exactly()?;
        operands::alike(a, b)?;
        match self {
            Self::And | Self::Or | Self::Xor => {
                ensure_operands!(!a.is_real(), "needs integers or booleans, not {a}");
            }
            Self::ShiftLeft | Self::ShiftRight => {
                ensure_operands!(a.dtype().is_integer() && !a.is_real(), "needs integers, not {a}");
            }
            Self::Atan2 => operands::real(a)?,
            _ => operands::numeric(a)?,
        }
        a.with_shape(&a.shape().broadcast(b.shape())?)
    }
}

named! {
    /// A comparison of two elements. Only `NotEqual` holds for NaN.
    pub enum CompareOp {
        Equal,
        NotEqual,
        Less,
        LessOrEqual,
        Greater,
        GreaterOrEqual,
    }
}

impl CompareOp {
    /// The comparison.
    #[inline]
    pub fn apply<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Equal => a == b,
            Self::NotEqual => a != b,
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
            Self::Greater => a > b,
            Self::GreaterOrEqual => a >= b,
        }
    }
}

pub(super) fn infer_compare(inputs: Operands) -> Result<TensorInfo> {
    let [a, b] = inputs.exactly()?;
    operands::alike(a, b)?;
    Ok(TensorInfo::plain(DataType::Bool, a.shape().broadcast(b.shape())?))
}

pub(super) fn infer_select(inputs: Operands) -> Result<TensorInfo> {
    let [condition, a, b] = inputs.exactly()?;
    ensure_operands!(condition.dtype() == DataType::Bool, "the condition must be bool, not {condition}");
    operands::identical(a, b)?;
    a.with_shape(&a.shape().broadcast(b.shape())?.broadcast(condition.shape())?)
}

pub(super) fn infer_cast(inputs: Operands, to: DataType) -> Result<TensorInfo> {
    let [x] = inputs.exactly()?;
    ensure_operands!(!x.is_quantized(), "{x} is quantized: dequantize or reinterpret it first");
    Ok(TensorInfo::plain(to, *x.shape()))
}

pub(super) fn infer_quantize(inputs: Operands, to: &ElementType) -> Result<TensorInfo> {
    let [x] = inputs.exactly()?;
    ensure_operands!(x.is_real() && to.quantization.is_some(), "{x} cannot be quantized to {to}");
    TensorInfo::new(to.clone(), x.shape())
}

pub(super) fn infer_dequantize(inputs: Operands, to: DataType) -> Result<TensorInfo> {
    let [x] = inputs.exactly()?;
    ensure_operands!(x.is_quantized() && to.is_float(), "{x} cannot be dequantized to {to}");
    Ok(TensorInfo::plain(to, *x.shape()))
}

pub(super) fn infer_reinterpret(inputs: Operands, to: &ElementType) -> Result<TensorInfo> {
    let [x] = inputs.exactly()?;
    ensure_operands!(
        x.dtype().size() == to.dtype.size(),
        "{x} cannot be read as {to}, which has another size"
    );
    TensorInfo::new(to.clone(), x.shape())
}
