//! Compiling casts, quantization and dequantization.
//!
//! Between two types that have an [`Encoding`], one `Convert` does it. A type that is quantized per axis, or
//! to more than 16 bits, has none. If many elements in a row share a scale, an [`AxisConversion`] gives each such run
//! an encoding of its own. Otherwise the arithmetic is spelled out, with the scales and zero points as inputs of
//! the loop.

use inferrite_core::backend::Operand;
use inferrite_core::{DataType, Element, Quantization, Result, TensorInfo};
use inferrite_kernels::Isa;
use inferrite_kernels::binary::{IntegerOperator, Operator};
use inferrite_kernels::convert::{Encoding, convert};
use inferrite_kernels::unary::Function;

use super::compile::ChainCompiler;
use super::fused_loop::Argument;
use super::slice_op::SliceOp;
use crate::layers::encoding::{self, elements_in};
use crate::ranges::divide;

/// A tensor's quantization, if no [`Encoding`] describes it.
fn unencodable_quantization(info: &TensorInfo) -> Option<&Quantization> {
    if encoding::of(info).is_ok() { None } else { info.quantization() }
}

/// A conversion between `f32` and a type that is quantized per axis, one run of elements at a time.
pub(super) struct AxisConversion {
    /// The source's and the target's encoding, for each index along the axis.
    encodings: Vec<[Encoding; 2]>,
    /// How many elements in a row have one index.
    run_len: usize,
}

impl AxisConversion {
    /// `None` if the runs are too short to repay a kernel's call, or the type has more than 16 bits. `pair` puts a
    /// run's encoding and `f32` in the order of the conversion.
    fn new(
        dims: &[usize],
        dtype: DataType,
        quantization: &Quantization,
        pair: fn(Encoding) -> [Encoding; 2],
    ) -> Option<Self> {
        const MIN_RUN_LEN: usize = 96;

        let run_len = dims[quantization.axis()? + 1..].iter().product();
        if run_len < MIN_RUN_LEN || quantization.scales().is_empty() {
            return None;
        }
        let parameters = quantization.scales().iter().zip(quantization.zero_points());
        let encodings = parameters.map(|(&scale, &zero)| encoding::quantized(dtype, scale, zero).map(pair));
        Some(Self { encodings: encodings.collect::<Option<_>>()?, run_len })
    }

    /// The bytes in an element of the result.
    pub fn result_size(&self) -> usize {
        self.encodings[0][1].size()
    }

    /// Converts the elements from this position of the tensor on.
    pub fn run(&self, isa: Isa, position: usize, mut source: &[u8], mut target: &mut [u8]) {
        let (run, mut skipped) = divide(position, self.run_len);
        let first = divide(run, self.encodings.len()).1;
        for &[from, to] in self.encodings[first..].iter().chain(self.encodings.iter().cycle()) {
            let len = (self.run_len - skipped).min(elements_in(target.len(), to.size()));
            if len == 0 {
                break;
            }
            let (run_source, run_target);
            (run_source, source) = source.split_at(len * from.size());
            (run_target, target) = target.split_at_mut(len * to.size());
            convert(isa, from, run_source, to, run_target);
            skipped = 0;
        }
    }
}

impl ChainCompiler {
    /// Gives `x` the type of `y`.
    pub fn conversion(&mut self, x: Operand<'_>, y: &TensorInfo) -> Result<Argument> {
        if x.info.dtype() == DataType::Bool && y.dtype() == DataType::Bool {
            // Like any other layer, this must write 0 or 1.
            return Ok(self.integers(x));
        }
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
        if let Some(by_runs) =
            AxisConversion::new(&self.shape, dtype, quantization, |run| [run, Encoding::F32])
        {
            return Ok(self.emit(SliceOp::ConvertByAxis(by_runs), &[stored]));
        }
        let plain = encoding::plain(dtype);
        // The difference must be exact, which in `f32` it is for up to 16 bits.
        let centered = if quantization.zero_points().iter().all(|&zero| zero == 0) {
            self.convert(stored, plain, Encoding::F32)
        } else if dtype.size() <= 2 {
            let stored = self.convert(stored, plain, Encoding::F32);
            let zero_points = self.zero_points(quantization, |zero| zero as f32)?;
            self.emit(SliceOp::BinaryFloats(Operator::Sub), &[stored, zero_points])
        } else {
            // Within this bound the difference cannot overflow. Whatever lies beyond rounds to the same `f32`.
            const BOUND: i128 = (1 << 63) - (1 << 32);
            let stored = self.convert(stored, plain, Encoding::I64);
            let bounded = self.clamp_integers(DataType::I64, stored, -BOUND, BOUND)?;
            let zero_points = self.zero_points(quantization, i64::from)?;
            let subtract = SliceOp::BinaryIntegers(IntegerOperator::Sub, DataType::I64);
            let centered = self.emit(subtract, &[bounded, zero_points]);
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
        if let Some(by_runs) =
            AxisConversion::new(&self.shape, dtype, quantization, |run| [Encoding::F32, run])
        {
            return Ok(self.emit(SliceOp::ConvertByAxis(by_runs), &[reals]));
        }
        let scales = self.constant(quantization.scales(), quantization.axis())?;
        if dtype.size() == 1 {
            let zero_points = self.zero_points(quantization, |zero| zero as f32)?;
            return Ok(
                self.emit(SliceOp::Quantize { signed: dtype == DataType::I8 }, &[reals, scales, zero_points])
            );
        }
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
        let stored = self.clamp_integers(DataType::I64, unbounded, min.into(), max.into())?;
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
