//! How tensors are stored, in the kernels' terms, and what layers compute in.
//!
//! Most arithmetic has loops for two types only: `f32` for floats and quantized tensors, and `i64` for integers and
//! booleans. Other types are converted on the way in and out, a block at a time. Only elementwise layers work on
//! integers in the width in which they are stored.

use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, TensorInfo};
use inferrite_kernels::Isa;
use inferrite_kernels::convert::{Encoding, convert};
use inferrite_kernels::quantize::ByteQuantization;

/// The encoding of stored values, ignoring any scale and zero point.
pub(super) fn plain(dtype: DataType) -> Encoding {
    match dtype {
        DataType::F32 => Encoding::F32,
        DataType::F16 => Encoding::F16,
        DataType::BF16 => Encoding::BF16,
        DataType::F64 => Encoding::F64,
        DataType::I8 => Encoding::I8,
        DataType::U8 => Encoding::U8,
        DataType::I16 => Encoding::I16,
        DataType::U16 => Encoding::U16,
        DataType::I32 => Encoding::I32,
        DataType::U32 => Encoding::U32,
        DataType::I64 => Encoding::I64,
        DataType::U64 => Encoding::U64,
        DataType::Bool => Encoding::Bool,
    }
}

/// The encoding with this scale and zero point, if the type has 8 or 16 bits.
pub(super) fn quantized(dtype: DataType, scale: f32, zero_point: i32) -> Option<Encoding> {
    let signed = matches!(dtype, DataType::I8 | DataType::I16);
    match dtype.size() {
        1 => Some(Encoding::Quantized8(ByteQuantization { scale, zero_point, signed })),
        2 => Some(Encoding::Quantized16 { scale, zero_point, signed }),
        _ => None,
    }
}

/// The encoding of a tensor's numbers. There is none if it is quantized per axis, or to more than 16 bits.
pub(super) fn of(info: &TensorInfo) -> Result<Encoding, Unsupported> {
    if !info.is_quantized() {
        return Ok(plain(info.dtype()));
    }
    QuantParams::of(info)
        .and_then(|params| quantized(info.dtype(), params.scale, params.zero_point))
        .ok_or_else(|| Unsupported::element("operand", info))
}

/// `bytes / element_size` without a division, since the size of every type is a power of two.
#[inline]
pub(super) fn elements_in(bytes: usize, element_size: usize) -> usize {
    debug_assert!(element_size.is_power_of_two());
    bytes >> element_size.trailing_zeros()
}

/// The type that arithmetic on a tensor is done in.
pub(super) fn compute_type(info: &TensorInfo) -> DataType {
    if info.is_real() { DataType::F32 } else { DataType::I64 }
}

/// Declines operands that have no encoding, or whose numbers the layer's arithmetic cannot hold.
pub(crate) fn check_arithmetic(operation: &Operation<'_>) -> Result<(), Unsupported> {
    let inputs = operation.inputs.iter().flatten().map(|input| ("input", input.info));
    for (role, info) in inputs.chain([("output", operation.output().info)]) {
        let fits = match of(info) {
            Err(_) | Ok(Encoding::F64) => false,
            Ok(Encoding::U64) => operation.layer.is_elementwise(),
            Ok(_) => true,
        };
        if !fits {
            return Err(Unsupported::element(role, info));
        }
    }
    Ok(())
}

/// Whether every input and output has this type, unquantized.
pub(super) fn all_operands_are(dtype: DataType, operation: &Operation<'_>) -> bool {
    let mut operands = operation.inputs.iter().flatten().chain(&operation.outputs);
    operands.all(|operand| *operand.info.element() == dtype.into())
}

/// The stored bytes of one element of any type.
#[derive(Clone, Copy)]
pub(super) struct EncodedElement {
    /// Aligned for every type. Only the first `size` bytes count.
    storage: u64,
    size: usize,
}

impl EncodedElement {
    /// Encodes a number as a cast would: an infinity becomes an integer type's least or greatest value.
    pub fn new(number: f32, encoding: Encoding) -> Self {
        let mut element = Self { storage: 0, size: encoding.size() };
        let bytes = &mut bytemuck::bytes_of_mut(&mut element.storage)[..element.size];
        convert(Isa::BASELINE, Encoding::F32, bytemuck::bytes_of(&number), encoding, bytes);
        element
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.storage)[..self.size]
    }
}

/// Stored elements as `f32`: themselves if they are, and else converted into `buffer`, which must be as long.
#[inline]
pub(super) fn as_floats<'a>(
    isa: Isa,
    encoding: Encoding,
    stored: &'a [u8],
    buffer: &'a mut [f32],
) -> &'a [f32] {
    if encoding == Encoding::F32 {
        return bytemuck::cast_slice(stored);
    }
    convert(isa, encoding, stored, Encoding::F32, bytemuck::cast_slice_mut(buffer));
    buffer
}
