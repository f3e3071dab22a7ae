//! The kernel for each binary layer.

use inferrite_core::layer::{BinaryOp, CompareOp};
use inferrite_kernels::binary::{IntegerOperator, Operator, Relation};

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
        FloorDiv => Operator::Scalar(|a, b| (a / b).floor()),
        Mod => Operator::Scalar(|a, b| match a % b {
            0.0 => 0f64.copysign(b),
            rest if (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        }),
        Rem => Operator::Scalar(|a, b| a % b),
        Pow => Operator::Scalar(f64::powf),
        Atan2 => Operator::Scalar(f64::atan2),
        And | Or | Xor | ShiftLeft | ShiftRight => return None,
    })
}

/// `None` if `op` is not for integers.
pub(super) fn on_integers(op: BinaryOp) -> Option<IntegerOperator> {
    use BinaryOp::*;
    use IntegerOperator::Scalar;
    Some(match op {
        Add => IntegerOperator::Add,
        Sub => IntegerOperator::Sub,
        Mul => IntegerOperator::Mul,
        Min => IntegerOperator::Min,
        Max => IntegerOperator::Max,
        And => IntegerOperator::And,
        Or => IntegerOperator::Or,
        Xor => IntegerOperator::Xor,
        Div => Scalar(|a, b| divide(a, b).0),
        Rem => Scalar(|a, b| divide(a, b).1),
        FloorDiv => Scalar(|a, b| divide_down(a, b).0),
        Mod => Scalar(|a, b| divide_down(a, b).1),
        Pow => Scalar(power),
        SquaredDifference => Scalar(|a, b| a.wrapping_sub(b).wrapping_pow(2)),
        Prelu => Scalar(|a, b| if a < 0 { a.wrapping_mul(b) } else { a }),
        ShiftLeft => Scalar(|a, b| a.unbounded_shl(b.try_into().unwrap_or(u32::MAX))),
        ShiftRight => Scalar(|a, b| a.unbounded_shr(b.try_into().unwrap_or(u32::MAX))),
        Atan2 => return None,
    })
}

/// The truncated quotient and its remainder.
fn divide(a: i64, b: i64) -> (i64, i64) {
    if b == 0 { (0, 0) } else { (a.wrapping_div(b), a.wrapping_rem(b)) }
}

/// The quotient rounded down, and its remainder.
fn divide_down(a: i64, b: i64) -> (i64, i64) {
    match divide(a, b) {
        (quotient, rest) if rest != 0 && (rest < 0) != (b < 0) => (quotient - 1, rest + b),
        exact => exact,
    }
}

fn power(mut base: i64, exponent: i64) -> i64 {
    let (mut result, mut bits) =
        (i64::from(exponent >= 0 || base.unsigned_abs() == 1), exponent.unsigned_abs());
    while bits != 0 {
        if bits & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    result
}

/// The relation, and whether it holds with the operands swapped.
pub(super) fn relation(op: CompareOp) -> (Relation, bool) {
    match op {
        CompareOp::Equal => (Relation::Equal, false),
        CompareOp::NotEqual => (Relation::NotEqual, false),
        CompareOp::Less => (Relation::Less, false),
        CompareOp::LessOrEqual => (Relation::LessOrEqual, false),
        CompareOp::Greater => (Relation::Less, true),
        CompareOp::GreaterOrEqual => (Relation::LessOrEqual, true),
    }
}
