//! The kernel for each binary layer and comparison.

use inferrite_core::Result;
use inferrite_core::backend::Operand;
use inferrite_core::layer::{BinaryOp, CompareOp};
use inferrite_kernels::binary::{Operator, Relation};
use inferrite_kernels::halves::HalfOperator;
use inferrite_kernels::unary::Function;

/// `None` if `op` is not for real numbers.
pub(super) fn on_floats(op: BinaryOp) -> Option<Operator> {
    use BinaryOp::*;
    Some(match op {
        Add => Operator::Add,
        Sub => Operator::Sub,
        Mul => Operator::Mul,
        Div => Operator::Div,
        Min => Operator::Min,
        Max => Operator::Max,
        SquaredDifference => Operator::SquaredDifference,
        Prelu => Operator::Prelu,
        FloorDiv => Operator::FloorDiv,
        Mod => Operator::Mod,
        Rem => Operator::Rem,
        Pow => Operator::Pow,
        Atan2 => Operator::Atan2,
        And | Or | Xor | ShiftLeft | ShiftRight => return None,
    })
}

/// `None` if `op` has no kernel in half precision.
pub(super) fn on_halves(op: BinaryOp) -> Option<HalfOperator> {
    Some(match op {
        BinaryOp::Add => HalfOperator::Add,
        BinaryOp::Sub => HalfOperator::Sub,
        BinaryOp::Mul => HalfOperator::Mul,
        BinaryOp::Min => HalfOperator::Min,
        BinaryOp::Max => HalfOperator::Max,
        BinaryOp::Prelu => HalfOperator::Prelu,
        _ => return None,
    })
}

/// A comparison in the kernels' terms, which have "less" but no "greater".
pub(super) struct Comparison {
    pub relation: Relation,
    pub swaps_operands: bool,
}

pub(super) fn comparison(op: CompareOp) -> Comparison {
    let relation = match op {
        CompareOp::Equal => Relation::Equal,
        CompareOp::NotEqual => Relation::NotEqual,
        CompareOp::Less | CompareOp::Greater => Relation::Less,
        CompareOp::LessOrEqual | CompareOp::GreaterOrEqual => Relation::LessOrEqual,
    };
    Comparison { relation, swaps_operands: matches!(op, CompareOp::Greater | CompareOp::GreaterOrEqual) }
}

/// A binary layer as a function of one of its operands.
pub(super) struct UnaryForm<'a> {
    pub function: Function,
    pub operand: Operand<'a>,
}

/// The unary form of a binary layer on floats, if one operand is a scalar constant and there is a kernel for it.
pub(super) fn unary_form<'a>(op: BinaryOp, a: Operand<'a>, b: Operand<'a>) -> Result<Option<UnaryForm<'a>>> {
    let linear = |scale, offset| Function::Linear { scale, offset };
    // Adding -0 changes no number, not even the sign of a zero.
    let times = |scale| linear(scale, -0.0);
    let (function, operand) = match (op, scalar_constant(a)?, scalar_constant(b)?) {
        (BinaryOp::Add, _, Some(constant)) => (linear(1.0, constant), a),
        (BinaryOp::Add, Some(constant), _) => (linear(1.0, constant), b),
        (BinaryOp::Sub, _, Some(constant)) => (linear(1.0, -constant), a),
        (BinaryOp::Sub, Some(constant), _) => (linear(-1.0, constant), b),
        (BinaryOp::Mul, _, Some(constant)) => (times(constant), a),
        (BinaryOp::Mul, Some(constant), _) => (times(constant), b),
        (BinaryOp::Pow, _, Some(-1.0)) => (Function::Reciprocal, a),
        (BinaryOp::Pow, _, Some(-0.5)) => (Function::InverseHalfPower, a),
        (BinaryOp::Pow, _, Some(0.5)) => (Function::HalfPower, a),
        (BinaryOp::Pow, _, Some(2.0)) => (Function::Square, a),
        (BinaryOp::Pow, _, Some(3.0)) => (Function::Cube, a),
        _ => return Ok(None),
    };
    Ok(Some(UnaryForm { function, operand }))
}

/// The value of an operand that is one constant number, unless it is quantized.
pub(super) fn scalar_constant(operand: Operand<'_>) -> Result<Option<f32>> {
    match operand.constant {
        Some(constant) if operand.info.elements() == 1 && !operand.info.is_quantized() => {
            Ok(Some(constant.read()?.view().to_f64s()[0] as f32))
        }
        _ => Ok(None),
    }
}
