//! Compiling casts, quantization and dequantization.
//!
//! Between two types that have an [`Encoding`], one `Convert` does it. A type that is quantized per axis, or
//! to more than 16 bits, has none. Its arithmetic is spelled out, with the scales and zero points as inputs
//! of the loop.

use inferrite_core::backend::Operand;
use inferrite_core::{DataType, Element, Quantization, Result, TensorInfo};
use inferrite_kernels::binary::{IntegerOperator, Operator};
use inferrite_kernels::convert::Encoding;
use inferrite_kernels::unary::Function;

use super::compile::ChainCompiler;
use super::fused_loop::Argument;
use super::slice_op::SliceOp;
use crate::layers::encoding;

/// A tensor's quantization, if no [`Encoding`] describes it.
fn unencodable_quantization(info: &TensorInfo) -> Option<&Quantization> {
    if encoding::of(info).is_ok() { None } else { info.quantization() }
}

impl ChainCompiler {
    /// Gives `x` the type of `y`.
    pub fn conversion(&mut self, x: Operand<'_>, y: &TensorInfo) -> Result<Argument> {
        let stored = self.stored(x);
        let (numbers, from) = match unencodable_quantization(x.info) {
            Some(quantization) => (self.dequantize(stored, x.info.dtype(), quantization)?, Encoding::F32),
            None => (stored, encoding::of(x.info)?),
        };
        match unencodable_quantization(y) {
            Some(quantization) => {
                let reals = self.convert(numbers, from, Encoding::F32);
                self.quantize(reals, y.dtype(), quantization)
            }
            None => Ok(self.convert(numbers, from, encoding::of(y)?)),
        }
    }

    /// `(stored - zero_point) * scale`
    fn dequantize(
        &mut self,
        stored: Argument,
        dtype: DataType,
        quantization: &Quantization,
    ) -> Result<Argument> {
        let plain = encoding::plain(dtype);
        // The difference must be exact, which in `f32` it is for up to 16 bits.
        let centered = if dtype.size() <= 2 {
            let stored = self.convert(stored, plain, Encoding::F32);
            let zero_points = self.zero_points(quantization, |zero| zero as f32)?;
            self.emit(SliceOp::BinaryFloats(Operator::Sub), &[stored, zero_points])
        } else {
            let stored = self.convert(stored, plain, Encoding::I64);
            let zero_points = self.zero_points(quantization, i64::from)?;
            let subtract = SliceOp::BinaryIntegers(IntegerOperator::Scalar(i64::saturating_sub));
            let centered = self.emit(subtract, &[stored, zero_points]);
            self.convert(centered, Encoding::I64, Encoding::F32)
        };
        let scales = self.constant(quantization.scales(), quantization.axis())?;
        Ok(self.emit(SliceOp::BinaryFloats(Operator::Mul), &[centered, scales]))
    }

    /// `saturate(round(real / scale) + zero_point)`
    fn quantize(
        &mut self,
        reals: Argument,
        dtype: DataType,
        quantization: &Quantization,
    ) -> Result<Argument> {
        let scales = self.constant(quantization.scales(), quantization.axis())?;
        let scaled = self.emit(SliceOp::BinaryFloats(Operator::Div), &[reals, scales]);
        // Up to 16 bits, quantizing with a scale of 1 does the saturation, and sends NaN to the least value.
        if let Some(saturating) = encoding::quantized(dtype, 1.0, 0) {
            let rounded = self.emit(SliceOp::Unary(Function::Round), &[scaled]);
            let zero_points = self.zero_points(quantization, |zero| zero as f32)?;
            let unbounded = self.emit(SliceOp::BinaryFloats(Operator::Add), &[rounded, zero_points]);
            return Ok(self.convert(unbounded, Encoding::F32, saturating));
        }
        let zero_points = self.zero_points(quantization, i64::from)?;
        let unbounded = self.emit(SliceOp::RoundAndOffset, &[scaled, zero_points]);
        let (min, max) = dtype.quantized_range().unwrap_or_default();
        let stored = self.clamp_integers(unbounded, min, max)?;
        Ok(self.convert(stored, Encoding::I64, encoding::plain(dtype)))
    }

    /// The zero points as an input, in the type of the op that takes them.
    fn zero_points<T: Element>(
        &mut self,
        quantization: &Quantization,
        convert: fn(i32) -> T,
    ) -> Result<Argument> {
        let zero_points: Vec<_> = quantization.zero_points().iter().copied().map(convert).collect();
        self.constant(&zero_points, quantization.axis())
    }
}
