//! The kernel for each unary layer, for elementwise loops and for the activation after a product.

use inferrite_core::layer::UnaryOp;
use inferrite_kernels::unary::Function;

/// The kernel that computes `op` on `f32`, unless `op` is not for floats.
pub(crate) fn function(op: UnaryOp) -> Option<Function> {
    Some(match op {
        UnaryOp::Not => return None,
        UnaryOp::Abs => Function::Abs,
        UnaryOp::Neg => Function::Neg,
        UnaryOp::Sign => Function::Sign,
        UnaryOp::Square => Function::Square,
        UnaryOp::Clamp { min, max } => Function::Clamp { min, max },
        UnaryOp::Floor => Function::Floor,
        UnaryOp::Ceil => Function::Ceil,
        UnaryOp::Round => Function::Round,
        UnaryOp::Sqrt => Function::Sqrt,
        UnaryOp::Rsqrt => Function::Rsqrt,
        UnaryOp::Reciprocal => Function::Reciprocal,
        UnaryOp::Exp => Function::Exp,
        UnaryOp::Log => Function::Log,
        UnaryOp::Sin => Function::Sin,
        UnaryOp::Cos => Function::Cos,
        UnaryOp::Tan => Function::Tan,
        UnaryOp::Asin => Function::Asin,
        UnaryOp::Acos => Function::Acos,
        UnaryOp::Atan => Function::Atan,
        UnaryOp::Sinh => Function::Sinh,
        UnaryOp::Cosh => Function::Cosh,
        UnaryOp::Tanh => Function::Tanh,
        UnaryOp::Asinh => Function::Asinh,
        UnaryOp::Acosh => Function::Acosh,
        UnaryOp::Atanh => Function::Atanh,
        UnaryOp::Erf => Function::Erf,
        UnaryOp::Sigmoid => Function::Sigmoid,
        UnaryOp::Silu => Function::Silu,
        UnaryOp::Softplus => Function::Softplus,
        UnaryOp::Gelu => Function::Gelu,
        UnaryOp::GeluTanh => Function::GeluTanh,
        UnaryOp::HardSwish => Function::HardSwish,
        UnaryOp::HardSigmoid { alpha, beta } => Function::HardSigmoid { alpha, beta },
        UnaryOp::LeakyRelu { alpha } => Function::LeakyRelu { alpha },
        UnaryOp::Elu { alpha } => Function::Elu { alpha },
        UnaryOp::Linear { scale, offset } => Function::Linear { scale, offset },
    })
}
