//! Element types in OpenCL C.
//!
//! An element is *stored* as bits, and computed on as a *number*: `float` if it is real, 64 bits wide if not.

use inferrite_core::{DataType, ElementType};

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

pub fn number_type(element: &ElementType) -> &'static str {
    match element.dtype {
        dtype if dtype.is_float() || element.quantization.is_some() => "float",
        DataType::U64 => "ulong",
        _ => "long",
    }
}

/// The type that moves this many bytes in one access.
pub(super) fn carrier(bytes: usize) -> String {
    match bytes {
        1 => "uchar".into(),
        2 => "ushort".into(),
        4 => "uint".into(),
        _ => format!("uint{}", bytes / 4),
    }
}

/// Expressions for a quantized element's scale and zero point.
pub(super) type Grid = Option<[String; 2]>;

/// The number that a stored element stands for.
pub(super) fn widen(stored: &str, dtype: DataType, grid: Grid) -> String {
    match (dtype, grid) {
        (DataType::I32, Some([scale, zero])) => format!("((float)((long){stored} - {zero}) * {scale})"),
        (_, Some([scale, zero])) => format!("((float)({stored} - {zero}) * {scale})"),
        (DataType::F16 | DataType::BF16, _) => format!("from_{dtype}({stored})"),
        (DataType::F32 | DataType::U64, _) => stored.into(),
        (DataType::Bool, _) => format!("(long)({stored} != 0)"),
        _ => format!("(long){stored}"),
    }
}

/// The stored element nearest to a number. Plain integers keep its low bits.
pub(super) fn narrow(number: &str, dtype: DataType, grid: Grid) -> String {
    match (dtype, grid) {
        (_, Some([scale, zero])) => round_onto(&format!("divide({number}, {scale})"), &zero, dtype),
        (DataType::F16 | DataType::BF16, _) => format!("to_{dtype}({number})"),
        (DataType::Bool, _) => format!("({number}) != 0"),
        _ => format!("({})({number})", stored_type(dtype)),
    }
}

/// The stored element that is so many steps from the zero point.
pub(super) fn round_onto(steps: &str, zero: &str, dtype: DataType) -> String {
    match dtype.quantized_range() {
        Some((least, greatest)) if dtype.size() <= 2 => {
            format!("to_grid({steps}, {zero}, {least}, {greatest})")
        }
        _ => format!("to_wide_grid({steps}, {zero})"),
    }
}
