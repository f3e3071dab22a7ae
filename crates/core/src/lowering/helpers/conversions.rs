//! Changes of type. Most keep the real numbers that a tensor stands for; the last three work on its bits.

use crate::{DataType, ElementType, Layer, Result, StaticGraph, TensorInfo, ValueId, ensure};

impl StaticGraph {
    /// [Converts](Self::convert) `x` to a type without quantization.
    pub fn cast(&mut self, x: ValueId, to: DataType) -> Result<ValueId> {
        self.convert(x, &to.into())
    }

    /// [Converts](Self::convert) `x` to the type of `other`, quantization included.
    pub fn convert_like(&mut self, x: ValueId, other: ValueId) -> Result<ValueId> {
        self.convert(x, &self.element_type(other))
    }

    /// `x` as `f32` if it is quantized. Floats and plain integers stay as they are.
    pub fn dequantize(&mut self, x: ValueId) -> Result<ValueId> {
        if self.info(x).is_quantized() { self.cast(x, DataType::F32) } else { Ok(x) }
    }

    /// Like [`dequantize`](Self::dequantize), for an operator that is not defined on plain integers or booleans:
    /// those are an error.
    pub fn to_float(&mut self, x: ValueId) -> Result<ValueId> {
        ensure!(self.info(x).is_real(), "needs floats or quantized values, not {}", self.info(x));
        self.dequantize(x)
    }

    /// `x` as `f32`, unless it is `f64`: for a step that needs more range or precision than 16 bits have.
    pub fn widen(&mut self, x: ValueId) -> Result<ValueId> {
        if self.dtype(x) == DataType::F64 { Ok(x) } else { self.cast(x, DataType::F32) }
    }

    /// The bits of `x` as another type of the same size, or with other scales and zero points.
    pub fn reinterpret(&mut self, x: ValueId, to: &ElementType) -> Result<ValueId> {
        if self.info(x).element() == to {
            return Ok(x);
        }
        self.layer(Layer::Reinterpret(to.clone()), [x])
    }

    /// The integers that a quantized `x` stores, as a plain tensor. Any other stays as it is.
    pub fn strip_quantization(&mut self, x: ValueId) -> Result<ValueId> {
        self.reinterpret(x, &self.dtype(x).into())
    }

    /// Splits each `u8` into fields of `bits` bits, the lowest first, along a new last axis.
    ///
    /// `decode` gives the number of type `to` that a field stands for. It fills a table with a row for each of the
    /// 256 bytes, in which a gather looks them up.
    pub fn unpack_bits(
        &mut self,
        bytes: ValueId,
        bits: usize,
        to: DataType,
        decode: impl Fn(u8) -> f64,
    ) -> Result<ValueId> {
        ensure!(self.dtype(bytes) == DataType::U8, "expected packed bytes, found {}", self.info(bytes));
        ensure!(matches!(bits, 1 | 2 | 4 | 8), "fields of {bits} bits do not fill a byte");
        let per_byte = 8 / bits;
        let fields_by_byte = self.computed(TensorInfo::new(to, &[256, per_byte])?, |index| {
            let byte = index / per_byte;
            let lowest_bit = index % per_byte * bits;
            decode(((byte >> lowest_bit) % (1 << bits)) as u8)
        })?;
        let rows = self.cast(bytes, DataType::I32)?;
        self.gather(fields_by_byte, 0, rows)
    }
}
