//! How tensors are stored, and what layers compute on: `f32` for real numbers, and `i64` for the others.

use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, TensorInfo};
use inferrite_kernels::convert::{Format, convert};
use inferrite_kernels::quantize::ByteQuantization;

use crate::Isa;

/// The format of stored values, whatever they stand for.
pub(super) fn plain(dtype: DataType) -> Format {
    match dtype {
        DataType::F32 => Format::F32,
        DataType::F16 => Format::F16,
        DataType::BF16 => Format::BF16,
        DataType::F64 => Format::F64,
        DataType::I8 => Format::I8,
        DataType::U8 => Format::U8,
        DataType::I16 => Format::I16,
        DataType::U16 => Format::U16,
        DataType::I32 => Format::I32,
        DataType::U32 => Format::U32,
        DataType::I64 => Format::I64,
        DataType::U64 => Format::U64,
        DataType::Bool => Format::Bool,
    }
}

/// The format of a grid, if it has 8 or 16 bits.
pub(super) fn on_grid(dtype: DataType, scale: f32, zero_point: i32) -> Option<Format> {
    let signed = matches!(dtype, DataType::I8 | DataType::I16);
    match dtype.size() {
        1 => Some(Format::Bytes(ByteQuantization { scale, zero_point, signed })),
        2 => Some(Format::Words { scale, zero_point, signed }),
        _ => None,
    }
}

/// The format of a tensor's numbers, unless it has several grids or a wide one.
pub(super) fn stored(info: &TensorInfo) -> Result<Format, Unsupported> {
    if !info.is_quantized() {
        return Ok(plain(info.dtype()));
    }
    let format = QuantParams::of(info).and_then(|grid| on_grid(info.dtype(), grid.scale, grid.zero_point));
    format.ok_or_else(|| Unsupported::element("operand", info))
}

/// The type that a tensor is computed in.
pub(super) fn lane(info: &TensorInfo) -> DataType {
    if info.is_real() { DataType::F32 } else { DataType::I64 }
}

/// Declines operands whose numbers their [`lane`] cannot hold.
pub(super) fn check_arithmetic(operation: &Operation<'_>) -> Result<(), Unsupported> {
    let inputs = operation.inputs.iter().flatten().map(|input| ("input", input.info));
    for (role, info) in inputs.chain([("output", operation.output().info)]) {
        if matches!(stored(info), Err(_) | Ok(Format::F64 | Format::U64)) {
            return Err(Unsupported::element(role, info));
        }
    }
    Ok(())
}

/// The bytes of one element, and then zeros.
pub(super) fn element(number: f32, format: Format) -> [u8; 8] {
    let mut aligned = 0u64;
    let bytes = &mut bytemuck::bytes_of_mut(&mut aligned)[..format.size()];
    convert(Isa::BASELINE, Format::F32, bytemuck::bytes_of(&number), format, bytes);
    aligned.to_ne_bytes()
}
