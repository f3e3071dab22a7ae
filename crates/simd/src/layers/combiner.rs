//! Combining stored elements of any type: the arithmetic that reductions and pools share.
//!
//! ```text
//!   stored ──convert──▶ accumulator type ──kernel──▶ results ──divide──▶ ──convert──▶ output
//!            a buffer                                          for a mean
//!            at a time                                         or a scale
//! ```
//!
//! The accumulator type is `f32` or `i64`, except that the least or greatest byte is found among the bytes
//! themselves, and on some tiers the greatest `f16` too. Each conversion is skipped where the types agree.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::layer::ReduceOp;
use inferrite_core::{DataType, Result, TensorInfo};
use inferrite_kernels::convert::{Encoding, convert};
use inferrite_kernels::halves::HalfKernels;
use inferrite_kernels::quantize::ByteQuantization;
use inferrite_kernels::reduce::{
    BYTE_SUM_LEN, BYTE_SUM_WIDTH, Combine, Reduction, Terms, byte_row_sums, byte_sums,
};
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::unary::{Function, map_in_place};
use inferrite_kernels::{Isa, MatMut, WriteMode};

use super::encoding::{self, EncodedElement};

/// The bytes of converted elements that are combined at once. This limits the length of a partial sum, and so
/// decides how floats are rounded: it must not follow the machine's cache size.
const BUFFER_BYTES: usize = 16 << 10;

/// A reduction with the conversions around it. Methods take a `buffer` of [`Self::buffer_bytes`].
#[derive(Clone, Copy)]
pub(super) struct Combiner {
    pub isa: Isa,
    pub reduction: Reduction,
    /// The encoding of the elements.
    pub stored: Encoding,
    /// The encoding of the results.
    pub accumulator: Encoding,
    /// What results must still be multiplied by. Quantized values are summed without their scale, which is exact.
    scale: f32,
}

impl Combiner {
    pub fn new(isa: Isa, op: ReduceOp, x: &TensorInfo) -> Result<Self> {
        let combine = match op {
            ReduceOp::Sum | ReduceOp::Mean => Combine::Sum,
            ReduceOp::SumSquares => Combine::SumSquares,
            ReduceOp::Product => Combine::Product,
            ReduceOp::Min => Combine::Min,
            ReduceOp::Max => Combine::Max,
        };
        let mut stored = encoding::of(x)?;
        let (reduction, accumulator) = match combine {
            Combine::Min | Combine::Max if stored.size() == 1 => {
                let sign_bit = if x.dtype() == DataType::I8 { 0x80 } else { 0 };
                let flip = if combine == Combine::Max { sign_bit } else { !sign_bit };
                (Reduction::ExtremeByte { flip }, stored)
            }
            _ if x.is_real() => (Reduction::Floats(combine), Encoding::F32),
            _ => (Reduction::Integers(combine), Encoding::I64),
        };
        let mut scale = 1.0;
        // A quantized sum is taken with a scale of 1, and `divide` applies the real one.
        if let (Combine::Sum, Some(quantization)) = (combine, x.quantization()) {
            stored = encoding::quantized(x.dtype(), 1.0, quantization.zero_point(0)).unwrap_or(stored);
            scale = quantization.scale(0);
        }
        Ok(Self { isa, reduction, stored, accumulator, scale })
    }

    /// Like [`Self::new`], for one that takes only [`Self::columns`]. Those of `f16` may need no conversion.
    pub fn of_columns(isa: Isa, op: ReduceOp, x: &TensorInfo) -> Result<Self> {
        let combiner = Self::new(isa, op, x)?;
        Ok(match (op, combiner.stored, HalfKernels::new(isa)) {
            (ReduceOp::Max, Encoding::F16, Some(kernels)) => {
                Self { reduction: Reduction::GreatestHalf(kernels), accumulator: Encoding::F16, ..combiner }
            }
            _ => combiner,
        })
    }

    /// The combiner for this one's partial results.
    pub fn of_partial_results(self) -> Self {
        Self { reduction: self.reduction.of_partial_results(), stored: self.accumulator, ..self }
    }

    /// The type that is computed in, for a workload's record.
    pub fn arithmetic(&self, x: &TensorInfo) -> DataType {
        if matches!(self.reduction, Reduction::ExtremeByte { .. } | Reduction::GreatestHalf(_)) {
            x.dtype()
        } else {
            encoding::compute_type(x)
        }
    }

    fn converts_input(&self) -> bool {
        self.stored != self.accumulator
    }

    pub fn buffer_bytes(&self) -> usize {
        if self.converts_input() { BUFFER_BYTES } else { 0 }
    }

    /// The longest row that [`Self::rows`] takes.
    pub fn max_row_len(&self) -> usize {
        if self.converts_input() { BUFFER_BYTES / self.accumulator.size() } else { usize::MAX }
    }

    /// The quantization of the elements, if they are bytes that are added up.
    fn summed_bytes(&self) -> Option<ByteQuantization> {
        match (self.stored, self.reduction) {
            (Encoding::Quantized8(quantization), Reduction::Floats(Combine::Sum)) => Some(quantization),
            _ => None,
        }
    }

    /// [`Reduction::rows`] on stored elements.
    pub fn rows(&self, from: &[u8], len: usize, to: &mut [u8], buffer: &mut [u8]) {
        if !self.converts_input() {
            return self.converted_rows(from, len, to);
        }
        if let Some(quantization) = self.summed_bytes()
            && len >= BYTE_SUM_LEN
        {
            return byte_row_sums(self.isa, quantization, from, len, cast_slice_mut(to));
        }
        let batch_rows = self.max_row_len() / len;
        let batches = from.chunks(batch_rows * len * self.stored.size());
        for (from, to) in batches.zip(to.chunks_mut(batch_rows * self.accumulator.size())) {
            let converted = &mut buffer[..to.len() * len];
            self.convert_input(from, converted);
            self.converted_rows(converted, len, to);
        }
    }

    /// [`Reduction::rows`] on elements of the accumulator's type. Very short rows are first turned into columns.
    fn converted_rows(&self, from: &[u8], len: usize, to: &mut [u8]) {
        const SHORT_LEN: usize = 4;
        const BATCH_BYTES: usize = 1 << 10;

        let size = self.accumulator.size();
        if !(2..=SHORT_LEN).contains(&len) || size > size_of::<f32>() {
            return self.reduction.rows(self.isa, from, len, to);
        }
        let mut columns = [0f32; SHORT_LEN * BATCH_BYTES / size_of::<f32>()];
        let columns = cast_slice_mut(&mut columns);
        for (from, to) in from.chunks(len * BATCH_BYTES).zip(to.chunks_mut(BATCH_BYTES)) {
            transpose(self.isa, size, from, len * size, MatMut::new(columns, len, to.len()));
            self.reduction.columns(
                self.isa,
                columns,
                Terms::dense(to.len() / size, len),
                WriteMode::Overwrite,
                to,
            );
        }
    }

    /// [`Reduction::columns`] on stored elements.
    pub fn columns(&self, from: &[u8], terms: Terms, mode: WriteMode, to: &mut [u8], buffer: &mut [u8]) {
        if !self.converts_input() {
            return self.reduction.columns(self.isa, from, terms, mode, to);
        }
        if let Some(quantization) = self.summed_bytes()
            && terms.width >= BYTE_SUM_WIDTH
        {
            return byte_sums(self.isa, quantization, from, terms, mode, cast_slice_mut(to));
        }
        // Beyond whole vectors that kernel takes columns one by one, which is slower than converting them.
        if let (Encoding::F16, Reduction::Floats(Combine::Sum), Some(kernels)) =
            (self.stored, self.reduction, HalfKernels::new(self.isa))
            && terms.width.is_multiple_of(HalfKernels::LANES)
        {
            return kernels.column_sums(cast_slice(from), terms, mode, cast_slice_mut(to));
        }
        let size = self.accumulator.size();
        let strip_width = self.max_row_len();
        // Small matrices that adjoin are converted several at a time.
        let matrix_len = terms.count * terms.width;
        if terms.term_stride == terms.width && terms.row_stride == matrix_len && matrix_len <= strip_width {
            let batch_rows = strip_width / matrix_len;
            let batches = from.chunks(batch_rows * matrix_len * self.stored.size());
            for (from, to) in batches.zip(to.chunks_mut(batch_rows * terms.width * size)) {
                let converted = &mut buffer[..to.len() * terms.count];
                self.convert_input(from, converted);
                self.reduction.columns(self.isa, converted, terms, mode, to);
            }
            return;
        }
        for (row, to) in to.chunks_exact_mut(terms.width * size).enumerate() {
            for (strip, to) in to.chunks_mut(strip_width * size).enumerate() {
                let start = row * terms.row_stride + strip * strip_width;
                self.converted_strip(&from[start * self.stored.size()..], terms, mode, to, buffer);
            }
        }
    }

    /// Fills a strip of one row of results, from as many of its terms at a time as the buffer holds.
    fn converted_strip(&self, from: &[u8], terms: Terms, mode: WriteMode, to: &mut [u8], buffer: &mut [u8]) {
        let width = to.len() / self.accumulator.size();
        let batch_terms = BUFFER_BYTES / to.len();
        for first in (0..terms.count).step_by(batch_terms) {
            let count = batch_terms.min(terms.count - first);
            let converted = &mut buffer[..count * to.len()];
            // Terms that adjoin are converted in one call.
            let run_bytes = if terms.term_stride == width { converted.len() } else { to.len() };
            for (term, run) in (first..).zip(converted.chunks_mut(run_bytes)) {
                self.convert_input(&from[term * terms.term_stride * self.stored.size()..], run);
            }
            self.reduction.columns(self.isa, converted, Terms::dense(width, count), mode.for_part(first), to);
        }
    }

    /// Fills `to` from the start of `from`.
    fn convert_input(&self, from: &[u8], to: &mut [u8]) {
        let count = to.len() / self.accumulator.size();
        convert(self.isa, self.stored, &from[..count * self.stored.size()], self.accumulator, to);
    }

    /// Divides complete results by `divisor`, and applies the scale that quantized sums still lack.
    pub fn divide(&self, divisor: usize, results: &mut [u8]) {
        if divisor == 1 && self.scale == 1.0 {
            return;
        }
        if self.accumulator == Encoding::I64 {
            cast_slice_mut(results).iter_mut().for_each(|sum: &mut i64| *sum /= divisor as i64);
        } else {
            let scale = (f64::from(self.scale) / divisor as f64) as f32;
            // Adding -0 changes no number, not even the sign of a zero.
            map_in_place(self.isa, Function::Linear { scale, offset: -0.0 }, cast_slice_mut(results));
        }
    }

    /// Whether results must be converted for an output of this encoding. Booleans always are, to make them 0 or 1.
    pub fn converts_output(&self, output: Encoding) -> bool {
        self.accumulator != output || output == Encoding::Bool
    }

    /// Fills `to`, which has the encoding `output`, with the results that `compute` writes.
    ///
    /// If they [must be converted](Self::converts_output), `scratch` must have room for them.
    pub fn write_output(
        &self,
        output: Encoding,
        to: &mut [u8],
        scratch: &mut [u8],
        compute: &mut dyn FnMut(&mut [u8]),
    ) {
        if !self.converts_output(output) {
            return compute(to);
        }
        let results = &mut scratch[..to.len() / output.size() * self.accumulator.size()];
        compute(results);
        convert(self.isa, self.accumulator, results, output, to);
    }
}

/// The result of combining no elements.
pub(super) fn empty_result(op: ReduceOp, encoding: Encoding) -> EncodedElement {
    let number = match op {
        // -∞ would be cast to true.
        ReduceOp::Max if encoding == Encoding::Bool => 0.0,
        ReduceOp::Sum | ReduceOp::SumSquares => 0.0,
        ReduceOp::Mean => f32::NAN,
        ReduceOp::Product => 1.0,
        ReduceOp::Min => f32::INFINITY,
        ReduceOp::Max => f32::NEG_INFINITY,
    };
    EncodedElement::new(number, encoding)
}
