//! The ops of a fused loop. Each calls one kernel.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::DataType;
use inferrite_kernels::binary::{self, IntegerOperator, LogicOperator, Operator, Relation, WholeExponent};
use inferrite_kernels::convert::{Encoding, convert};
use inferrite_kernels::halves::{HalfFunction, HalfKernels, HalfOperator};
use inferrite_kernels::quantize::{ByteArithmetic, quantize_each};
use inferrite_kernels::table::{self, ByteClamp};
use inferrite_kernels::unary::{self, Function};
use inferrite_kernels::{Isa, NonTemporal};

use super::by_axis::AxisLinear;
use super::conversion::AxisConversion;
use super::integers::integer_type;

/// A function of one to three dense slices.
pub(super) enum SliceOp {
    /// A cast, a quantization or a dequantization. Between equal encodings it copies.
    Convert { from: Encoding, to: Encoding },
    /// A quantization or a dequantization with a scale for each index along an axis.
    ConvertByAxis(AxisConversion),
    /// `(f32, f32, f32) → u8`, or `i8`: a quantization of numbers, each with its scale and zero point.
    Quantize { signed: bool },
    /// `f32 → f32`: a factor and a term for each index along an axis.
    LinearByAxis(AxisLinear),
    /// `f32 → f32`
    Unary(Function),
    /// `f32 → f32`: a power with a constant exponent.
    WholePower(WholeExponent),
    /// `(f32, f32) → f32`
    BinaryFloats(Operator),
    /// `f16 → f16`
    UnaryHalves(HalfKernels, HalfFunction),
    /// `(f16, f16) → f16`
    BinaryHalves(HalfKernels, HalfOperator),
    /// `(T, T) → T`, for an integer type.
    BinaryIntegers(IntegerOperator, DataType),
    /// `(bool, bool) → bool`
    Logic(LogicOperator),
    /// `(u8, u8) → u8`, or with `i8`: a sum, difference or multiplication of quantized bytes.
    BinaryBytes(ByteArithmetic),
    /// `(f32, f32) → bool`
    CompareFloats(Relation),
    /// `(T, T) → bool`, for an integer type.
    CompareIntegers(Relation, DataType),
    /// `(bool, T, T) → T`
    Select { element_size: usize },
    /// Looks each byte up in a table.
    Table(Box<[u8; 256]>),
    /// A table that only bounds the bytes.
    ClampBytes(ByteClamp),
    /// `(f32, i64) → i64`: rounds a number and adds a zero point, saturating. NaN gives the least integer.
    RoundAndOffset,
}

impl SliceOp {
    /// The bytes in an element of the result.
    pub fn result_size(&self) -> usize {
        match self {
            Self::Convert { to, .. } => to.size(),
            Self::Quantize { .. } => 1,
            Self::Unary(_) | Self::LinearByAxis(_) | Self::WholePower(_) | Self::BinaryFloats(_) => {
                size_of::<f32>()
            }
            Self::UnaryHalves(..) | Self::BinaryHalves(..) => DataType::F16.size(),
            Self::ConvertByAxis(conversion) => conversion.result_size(),
            Self::BinaryIntegers(_, dtype) => dtype.size(),
            Self::RoundAndOffset => size_of::<i64>(),
            Self::Select { element_size } => *element_size,
            Self::CompareFloats(_) | Self::CompareIntegers(..) | Self::Logic(_) => 1,
            Self::BinaryBytes(_) | Self::Table(_) | Self::ClampBytes(_) => 1,
        }
    }

    /// The type that it does arithmetic in, unless it only converts, picks or looks up.
    pub fn arithmetic(&self) -> Option<DataType> {
        match self {
            Self::Unary(_)
            | Self::LinearByAxis(_)
            | Self::Quantize { .. }
            | Self::WholePower(_)
            | Self::BinaryFloats(_)
            | Self::BinaryBytes(_)
            | Self::CompareFloats(_) => Some(DataType::F32),
            Self::UnaryHalves(..) | Self::BinaryHalves(..) => Some(DataType::F16),
            Self::BinaryIntegers(_, dtype) | Self::CompareIntegers(_, dtype) => Some(*dtype),
            Self::Logic(_) => Some(DataType::Bool),
            Self::RoundAndOffset => Some(DataType::I64),
            Self::Convert { .. } | Self::ConvertByAxis(_) => None,
            Self::Select { .. } | Self::Table(_) | Self::ClampBytes(_) => None,
        }
    }

    /// A rough estimate, for dividing work between threads.
    pub fn cycles_per_16_elements(&self) -> usize {
        match self {
            Self::Unary(function) => function.cycles(),
            Self::WholePower(_) | Self::Quantize { .. } => 12,
            Self::BinaryFloats(operator) => operator.cycles(),
            Self::BinaryIntegers(operator, dtype) => operator.cycles(integer_type(*dtype)),
            // This is a scalar loop.
            Self::RoundAndOffset => 100,
            Self::Logic(_) | Self::Table(_) | Self::ClampBytes(_) => 1,
            _ => 4,
        }
    }

    /// Fills `to` from as many of the three arguments as the op takes. `position` is that of the first element in the
    /// output. Only `BinaryFloats` uses `stores`.
    pub fn run(
        &self,
        isa: Isa,
        position: usize,
        &[a, b, c]: &[&[u8]; 3],
        to: &mut [u8],
        stores: Option<&NonTemporal>,
    ) {
        match *self {
            Self::Convert { from, to: encoding } => convert(isa, from, a, encoding, to),
            Self::ConvertByAxis(ref conversion) => conversion.run(isa, position, a, to),
            Self::Quantize { signed } => {
                quantize_each(isa, cast_slice(a), cast_slice(b), cast_slice(c), signed, to)
            }
            Self::LinearByAxis(ref linear) => linear.run(isa, position, cast_slice(a), cast_slice_mut(to)),
            Self::Unary(function) => unary::map(isa, function, cast_slice(a), cast_slice_mut(to)),
            Self::WholePower(exponent) => exponent.apply(isa, cast_slice(a), cast_slice_mut(to)),
            Self::BinaryFloats(operator) => {
                binary::floats(isa, operator, cast_slice(a), cast_slice(b), cast_slice_mut(to), stores)
            }
            Self::UnaryHalves(kernels, function) => kernels.map(function, cast_slice(a), cast_slice_mut(to)),
            Self::BinaryHalves(kernels, operator) => {
                kernels.zip(operator, cast_slice(a), cast_slice(b), cast_slice_mut(to))
            }
            Self::BinaryIntegers(operator, dtype) => {
                binary::integers(isa, operator, integer_type(dtype), a, b, to)
            }
            Self::Logic(operator) => binary::logic(isa, operator, a, b, to),
            Self::BinaryBytes(arithmetic) => arithmetic.apply(isa, a, b, to),
            Self::CompareFloats(relation) => {
                binary::compare_floats(isa, relation, cast_slice(a), cast_slice(b), to)
            }
            Self::CompareIntegers(relation, dtype) => {
                binary::compare_integers(isa, relation, integer_type(dtype), a, b, to)
            }
            Self::Select { element_size } => binary::select(isa, element_size, a, b, c, to),
            Self::Table(ref entries) => table::lookup(isa, entries, a, to),
            Self::ClampBytes(clamp) => clamp.apply(isa, a, to),
            Self::RoundAndOffset => round_and_offset(cast_slice(a), cast_slice(b), cast_slice_mut(to)),
        }
    }
}

/// Only quantization to 32 or 64 bits needs this, which is too rare for a vector kernel.
fn round_and_offset(numbers: &[f32], zero_points: &[i64], to: &mut [i64]) {
    for ((to, number), &zero_point) in to.iter_mut().zip(numbers).zip(zero_points) {
        *to = if number.is_nan() {
            i64::MIN
        } else {
            (number.round_ties_even() as i64).saturating_add(zero_point)
        };
    }
}
