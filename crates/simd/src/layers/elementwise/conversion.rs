//! Casting, quantizing and dequantizing.

use inferrite_core::backend::Operand;
use inferrite_core::{Quantization, Result, TensorInfo};
use inferrite_kernels::binary::{IntegerOperator, Operator};
use inferrite_kernels::convert::Format;
use inferrite_kernels::unary::Function;

use super::compile::Compiler;
use super::kernel::Kernel;
use super::program::Source;
use crate::layers::format;

impl Compiler {
    /// Gives `x` the type of `y`. Wide grids, and a grid for each index along an axis, are spelled out.
    pub fn conversion(&mut self, x: Operand<'_>, y: &TensorInfo) -> Result<Source> {
        let stored = self.stored(x);
        let (numbers, from) = match (format::stored(x.info), x.info.quantization()) {
            (Err(_), Some(grids)) => (self.dequantize(stored, x.info, grids)?, Format::F32),
            (from, _) => (stored, from?),
        };
        match (format::stored(y), y.quantization()) {
            (Err(_), Some(grids)) => {
                let reals = self.convert(numbers, from, Format::F32);
                self.quantize(reals, y, grids)
            }
            (to, _) => Ok(self.convert(numbers, from, to?)),
        }
    }

    fn dequantize(&mut self, stored: Source, info: &TensorInfo, grids: &Quantization) -> Result<Source> {
        let plain = format::plain(info.dtype());
        let steps = if plain.size() <= 2 {
            let sources =
                [self.convert(stored, plain, Format::F32), self.zero_points(grids, |zero| zero as f32)?];
            self.step(Kernel::Floats(Operator::Sub), &sources)
        } else {
            let sources = [self.convert(stored, plain, Format::I64), self.zero_points(grids, i64::from)?];
            let steps = self.step(Kernel::Integers(IntegerOperator::Scalar(i64::saturating_sub)), &sources);
            self.convert(steps, Format::I64, Format::F32)
        };
        let scales = self.own(grids.scales(), grids.axis())?;
        Ok(self.step(Kernel::Floats(Operator::Mul), &[steps, scales]))
    }

    fn quantize(&mut self, reals: Source, info: &TensorInfo, grids: &Quantization) -> Result<Source> {
        let scales = self.own(grids.scales(), grids.axis())?;
        let steps = self.step(Kernel::Floats(Operator::Div), &[reals, scales]);
        if let Some(saturating) = format::on_grid(info.dtype(), 1.0, 0) {
            let sources = [
                self.step(Kernel::Function(Function::Round), &[steps]),
                self.zero_points(grids, |zero| zero as f32)?,
            ];
            let stored = self.step(Kernel::Floats(Operator::Add), &sources);
            return Ok(self.convert(stored, Format::F32, saturating));
        }
        // The steps travel as their bits, so that NaN can still be told from the least integer.
        let store = IntegerOperator::Scalar(|bits, zero_point| match f32::from_bits(bits as u32) {
            steps if steps.is_nan() => i64::MIN,
            steps => (steps.round_ties_even() as i64).saturating_add(zero_point),
        });
        let sources = [self.convert(steps, Format::U32, Format::I64), self.zero_points(grids, i64::from)?];
        let stored = self.step(Kernel::Integers(store), &sources);
        let stored = self.bounded(stored, info.dtype().quantized_range().unwrap_or_default().into())?;
        Ok(self.convert(stored, Format::I64, format::plain(info.dtype())))
    }

    fn zero_points<T: inferrite_core::Element>(
        &mut self,
        grids: &Quantization,
        widen: fn(i32) -> T,
    ) -> Result<Source> {
        self.own(&grids.zero_points().iter().copied().map(widen).collect::<Vec<_>>(), grids.axis())
    }
}
