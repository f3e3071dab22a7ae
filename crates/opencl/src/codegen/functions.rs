//! The elementwise functions as expressions. In them, `$a` and `$b` are operands, and `$p` and `$q` settings.

use inferrite_core::DataType;
use inferrite_core::layer::{BinaryOp, CompareOp, UnaryOp};

/// A function of a `float`, and its settings.
pub fn real_unary(op: UnaryOp) -> (&'static str, Vec<f32>) {
    use UnaryOp::*;
    let plain = match op {
        Clamp { min, max } => return ("bound($a, $p, $q)", vec![min, max]),
        HardSigmoid { alpha, beta } => return ("bound(mad($p, $a, $q), 0.0f, 1.0f)", vec![alpha, beta]),
        LeakyRelu { alpha } => return ("$a < 0.0f ? $p * $a : $a", vec![alpha]),
        Elu { alpha } => return ("$a < 0.0f ? $p * expm1($a) : $a", vec![alpha]),
        Linear { scale, offset } => return ("fma($p, $a, $q)", vec![scale, offset]),
        Abs => "fabs($a)",
        Neg => "-$a",
        Sign => "$a > 0.0f ? 1.0f : $a < 0.0f ? -1.0f : fabs($a)",
        Square => "$a * $a",
        Not => "(float)($a == 0.0f)",
        Floor => "floor($a)",
        Ceil => "ceil($a)",
        Round => "rint($a)",
        Sqrt => "square_root($a)",
        Rsqrt => "rsqrt($a)",
        Reciprocal => "divide(1.0f, $a)",
        Exp => "exp($a)",
        Log => "log($a)",
        Sin => "sin($a)",
        Cos => "cos($a)",
        Tan => "tan($a)",
        Asin => "asin($a)",
        Acos => "acos($a)",
        Atan => "atan($a)",
        Sinh => "sinh($a)",
        Cosh => "cosh($a)",
        Tanh => "tanh($a)",
        Asinh => "asinh($a)",
        Acosh => "acosh($a)",
        Atanh => "atanh($a)",
        Erf => "erf($a)",
        Sigmoid => "sigmoid($a)",
        Silu => "$a * sigmoid($a)",
        Softplus => "fmax($a, 0.0f) + log1p(exp(-fabs($a)))",
        Gelu => "0.5f * $a * erfc($a * -M_SQRT1_2_F)",
        GeluTanh => "$a * sigmoid($a * mad($a * $a, 0.0713548163f, 1.59576912f))",
        HardSwish => "$a * bound(($a + 3.0f) * (1.0f / 6.0f), 0.0f, 1.0f)",
    };
    (plain, Vec::new())
}

/// A function of an integer or a truth value, and its settings. Unsigned arithmetic is what wraps in C.
pub fn integer_unary(op: UnaryOp, dtype: DataType) -> Option<(&'static str, Vec<i64>)> {
    let plain = match op {
        UnaryOp::Clamp { min, max } => {
            let (least, greatest) = integer_range(dtype);
            let bounds = [min, max].map(|bound| (bound as i128).clamp(least, greatest) as i64);
            return Some(("min(max($a, $p), $q)", bounds.into()));
        }
        UnaryOp::Abs => "abs($a)",
        UnaryOp::Neg => "-(ulong)$a",
        UnaryOp::Sign => "($a > 0) - ($a < 0)",
        UnaryOp::Square => "(ulong)$a * $a",
        UnaryOp::Not if dtype == DataType::Bool => "!$a",
        UnaryOp::Not => "~$a",
        _ => return None,
    };
    Some((plain, Vec::new()))
}

/// The least and greatest value of an integer type.
pub fn integer_range(dtype: DataType) -> (i128, i128) {
    let values = 1 << (8 * dtype.size());
    match dtype {
        DataType::Bool => (0, 1),
        DataType::U8 | DataType::U16 | DataType::U32 | DataType::U64 => (0, values - 1),
        _ => (-values / 2, values / 2 - 1),
    }
}

pub fn real_binary(op: BinaryOp) -> Option<&'static str> {
    use BinaryOp::*;
    Some(match op {
        Add => "$a + $b",
        Sub => "$a - $b",
        Mul => "$a * $b",
        Div => "divide($a, $b)",
        FloorDiv => "floor_divide($a, $b)",
        Mod => "floor_remainder($a, $b)",
        Rem => "fmod($a, $b)",
        Pow => "pow($a, $b)",
        Min => "LEAST($a, $b)",
        Max => "GREATEST($a, $b)",
        SquaredDifference => "($a - $b) * ($a - $b)",
        Prelu => "$a < 0.0f ? $a * $b : $a",
        Atan2 => "atan2($a, $b)",
        And | Or | Xor | ShiftLeft | ShiftRight => return None,
    })
}

pub fn integer_binary(op: BinaryOp) -> Option<&'static str> {
    use BinaryOp::*;
    Some(match op {
        Add => "(ulong)$a + $b",
        Sub => "(ulong)$a - $b",
        Mul => "(ulong)$a * $b",
        Div => "QUOTIENT($a, $b)",
        FloorDiv => "QUOTIENT($a, $b) - ROUNDED_UP($a, $b)",
        Mod => "REMAINDER($a, $b) + (ROUNDED_UP($a, $b) ? $b : 0)",
        Rem => "REMAINDER($a, $b)",
        Pow => "$b < 0 && abs($a) != 1 ? 0 : power($a, abs($b))",
        Min => "min($a, $b)",
        Max => "max($a, $b)",
        SquaredDifference => "((ulong)$a - $b) * ((ulong)$a - $b)",
        Prelu => "$a < 0 ? (ulong)$a * $b : $a",
        And => "$a & $b",
        Or => "$a | $b",
        Xor => "$a ^ $b",
        ShiftLeft => "(ulong)$b < 64 ? (ulong)$a << $b : 0",
        ShiftRight => "(ulong)$b < 64 ? $a >> $b : $a >> 63 >> 1",
        Atan2 => return None,
    })
}

pub fn comparison(op: CompareOp) -> &'static str {
    match op {
        CompareOp::Equal => "==",
        CompareOp::NotEqual => "!=",
        CompareOp::Less => "<",
        CompareOp::LessOrEqual => "<=",
        CompareOp::Greater => ">",
        CompareOp::GreaterOrEqual => ">=",
    }
}
