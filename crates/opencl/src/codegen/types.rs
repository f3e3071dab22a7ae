//! Element types in OpenCL C, and the expressions that convert between an element's two forms.
//!
//! - A *stored* element is the bits that lie in memory. OpenCL C 1.2 need not compute in `half` or `double`, so
//!   `f16`, `bf16` and `f64` are stored as unsigned integers.
//! - A *number* is what is computed on: a `float` for floats and quantized values, and 64 bits wide for plain
//!   integers and truth values.
//!
//! [`decode`] takes the first to the second, and [`encode`] goes back.

use std::ops::RangeInclusive;

use inferrite_core::{DataType, ElementType};

/// C expressions for a quantized element's scale and zero point.
pub struct QuantExpressions {
    pub scale: String,
    pub zero_point: String,
}

/// The C type of a stored element.
pub fn stored_type(dtype: DataType) -> &'static str {
    match dtype {
        DataType::F32 => "float",
        DataType::I8 => "char",
        DataType::U8 | DataType::Bool => "uchar",
        DataType::I16 => "short",
        DataType::U16 | DataType::F16 | DataType::BF16 => "ushort",
        DataType::I32 => "int",
        DataType::U32 => "uint",
        DataType::I64 => "long",
        DataType::U64 | DataType::F64 => "ulong",
    }
}

/// Whether an element's number is a `float`.
pub fn computes_in_float(element: &ElementType) -> bool {
    element.dtype.is_float() || element.quantization.is_some()
}

/// The C type of an element's number.
pub fn number_type(element: &ElementType) -> &'static str {
    match element.dtype {
        _ if computes_in_float(element) => "float",
        DataType::U64 => "ulong",
        _ => "long",
    }
}

/// The C type that moves this many bytes in one access.
pub(super) fn bits_type(bytes: usize) -> String {
    match bytes {
        1 => "uchar".into(),
        2 => "ushort".into(),
        4 => "uint".into(),
        _ => format!("uint{}", bytes / 4),
    }
}

/// The type as which elements are copied without being looked at. All types of one size then share a program.
pub fn unsigned_of_same_size(dtype: DataType) -> DataType {
    match dtype.size() {
        1 => DataType::U8,
        2 => DataType::U16,
        4 => DataType::U32,
        _ => DataType::U64,
    }
}

/// The values of an integer type, or of `bool`.
pub fn integer_range(dtype: DataType) -> RangeInclusive<i128> {
    let count = 1 << (8 * dtype.size());
    match dtype {
        DataType::Bool => 0..=1,
        DataType::U8 | DataType::U16 | DataType::U32 | DataType::U64 => 0..=count - 1,
        _ => -count / 2..=count / 2 - 1,
    }
}

/// The number that a stored element stands for.
pub(super) fn decode(stored: &str, dtype: DataType, quantization: Option<QuantExpressions>) -> String {
    if let Some(QuantExpressions { scale, zero_point }) = quantization {
        // The difference of two `int`s can overflow one.
        let widening = if dtype == DataType::I32 { "(long)" } else { "" };
        return format!("((float)({widening}{stored} - {zero_point}) * {scale})");
    }
    match dtype {
        DataType::F16 | DataType::BF16 => format!("from_{dtype}({stored})"),
        DataType::F32 | DataType::U64 => stored.into(),
        DataType::Bool => format!("(long)({stored} != 0)"),
        _ => format!("(long){stored}"),
    }
}

/// The stored element nearest to a number. Plain integers keep its low bits.
pub(super) fn encode(number: &str, dtype: DataType, quantization: Option<QuantExpressions>) -> String {
    if let Some(QuantExpressions { scale, zero_point }) = quantization {
        return round_to_quantized(&format!("divide({number}, {scale})"), &zero_point, dtype);
    }
    match dtype {
        DataType::F16 | DataType::BF16 => format!("to_{dtype}({number})"),
        DataType::Bool => format!("({number}) != 0"),
        _ => format!("({})({number})", stored_type(dtype)),
    }
}

/// The stored element for `scaled`, a number that has been divided by the scale already: it is rounded, offset by
/// the zero point and saturated.
pub(super) fn round_to_quantized(scaled: &str, zero_point: &str, dtype: DataType) -> String {
    match dtype.quantized_range() {
        Some((least, greatest)) if dtype.size() <= 2 => {
            format!("round_to_quantized({scaled}, {zero_point}, {least}, {greatest})")
        }
        _ => format!("round_to_quantized_i32({scaled}, {zero_point})"),
    }
}
