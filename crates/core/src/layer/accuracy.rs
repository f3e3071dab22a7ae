//! How each layer treats rounding errors and large numbers.
//!
//! The runtime asks here before it keeps a model's `f32` tensors in 16 bits, where they have about three digits and
//! overflow at 65,504. A wrong answer would spoil results silently, so no match in this file has a wildcard.

use super::{BinaryOp, Layer, Reduce, ReduceOp, UnaryOp};

/// How large a layer's results can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputRange {
    /// Of ordinary size whatever its inputs: the function saturates or normalizes, or it is a product, whose trained
    /// weights keep activations in range.
    Moderate,
    /// Taken to be of ordinary size if its inputs are.
    LikeInputs,
    /// Far larger than its inputs, as squares, exponentials and long sums are.
    Unbounded,
}

impl Layer {
    /// Whether a small relative error in an input can change a result entirely.
    ///
    /// That is so where a function jumps at whole numbers or is periodic, as in the arithmetic of indices,
    /// coordinates and positions. It is so of a logarithm too, whose small arguments 16 bits round to zero.
    pub fn magnifies_rounding_errors(&self) -> bool {
        use Layer::*;
        match self {
            Cast(to) => to.is_integer(),
            Unary(op) => op.magnifies_rounding_errors(),
            Binary(op) => op.magnifies_rounding_errors(),
            Compare(_) | Select | Quantize(_) | Dequantize(_) | Reinterpret(_) => false,
            Conv(_) | TransposeConv(_) | MatMul(_) | Attention(_) => false,
            Pool(_) | Resize(_) | GridSample(_) | RoiAlign(_) | Dft(_) | Rotary(_) => false,
            Reduce(_) | ArgReduce(_) | Cumulative(_) | TopK(_) | Softmax(_) | LayerNorm(_) => false,
            Reshape(_) | Transpose(_) | Broadcast(_) | Slice(_) | Concat(_) | Pad(_) | Update(_) => false,
            Gather(_) | Scatter(_) | NonZero | NonMaxSuppression(_) | DetectionPostProcess(_) => false,
            Recurrence(_) | IntegerLstm(_) => false,
            If(_) | Loop(_) | Lowering(_) | Custom(_) => false,
        }
    }

    /// How large the layer's results can be, if its parameters are of ordinary size.
    pub fn output_range(&self) -> OutputRange {
        use Layer as L;
        use OutputRange::{LikeInputs, Moderate, Unbounded};
        match self {
            L::Unary(op) => op.output_range(),
            L::Binary(op) => op.output_range(),
            L::Conv(_) | L::TransposeConv(_) | L::MatMul(_) | L::Attention(_) => Moderate,
            L::Softmax(_) | L::LayerNorm(_) | L::Recurrence(_) | L::IntegerLstm(_) => Moderate,
            L::Cumulative(_) => Unbounded,
            L::Reduce(Reduce { op, .. }) => match op {
                ReduceOp::Sum | ReduceOp::SumSquares | ReduceOp::Product => Unbounded,
                ReduceOp::Mean | ReduceOp::Min | ReduceOp::Max => LikeInputs,
            },
            L::Compare(_) | L::Select | L::Cast(_) | L::Quantize(_) | L::Dequantize(_) => LikeInputs,
            L::Pool(_) | L::Resize(_) | L::GridSample(_) | L::RoiAlign(_) | L::Dft(_) => LikeInputs,
            L::Rotary(_) => LikeInputs,
            L::Reshape(_) | L::Reinterpret(_) | L::Transpose(_) | L::Broadcast(_) | L::Slice(_) => LikeInputs,
            L::Concat(_) | L::Pad(_) | L::Gather(_) | L::Scatter(_) | L::TopK(_) | L::ArgReduce(_) => {
                LikeInputs
            }
            L::Update(_) | L::NonZero | L::NonMaxSuppression(_) | L::DetectionPostProcess(_) => LikeInputs,
            L::If(_) | L::Loop(_) | L::Lowering(_) | L::Custom(_) => LikeInputs,
        }
    }
}

impl UnaryOp {
    fn magnifies_rounding_errors(self) -> bool {
        use UnaryOp::*;
        match self {
            Floor | Ceil | Round | Sin | Cos | Tan | Log => true,
            Abs | Neg | Sign | Square | Not | Sqrt | Rsqrt | Reciprocal | Exp | Erf => false,
            Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh => false,
            Sigmoid | Silu | Softplus | Gelu | GeluTanh | HardSwish | HardSigmoid { .. } => false,
            Clamp { .. } | LeakyRelu { .. } | Elu { .. } | Linear { .. } => false,
        }
    }

    fn output_range(self) -> OutputRange {
        use OutputRange::{LikeInputs, Moderate, Unbounded};
        use UnaryOp::*;
        match self {
            Sigmoid | HardSigmoid { .. } | Tanh | Erf | Sin | Cos => Moderate,
            Square | Exp | Sinh | Cosh => Unbounded,
            Abs | Neg | Sign | Not | Floor | Ceil | Round | Sqrt | Rsqrt | Reciprocal | Log => LikeInputs,
            Tan | Asin | Acos | Atan | Asinh | Acosh | Atanh => LikeInputs,
            Silu | Softplus | Gelu | GeluTanh | HardSwish => LikeInputs,
            Clamp { .. } | LeakyRelu { .. } | Elu { .. } | Linear { .. } => LikeInputs,
        }
    }
}

impl BinaryOp {
    fn magnifies_rounding_errors(self) -> bool {
        use BinaryOp::*;
        match self {
            FloorDiv | Mod | Rem => true,
            Add | Sub | Mul | Div | Pow | Min | Max | SquaredDifference | Prelu | Atan2 => false,
            And | Or | Xor | ShiftLeft | ShiftRight => false,
        }
    }

    fn output_range(self) -> OutputRange {
        use BinaryOp::*;
        match self {
            Pow | SquaredDifference => OutputRange::Unbounded,
            Add | Sub | Mul | Div | FloorDiv | Mod | Rem | Min | Max | Prelu | Atan2 => {
                OutputRange::LikeInputs
            }
            And | Or | Xor | ShiftLeft | ShiftRight => OutputRange::LikeInputs,
        }
    }
}
