//! Combining stored elements of any type: what reductions and pools share.

use bytemuck::cast_slice_mut;
use inferrite_core::layer::ReduceOp;
use inferrite_core::{DataType, Result, TensorInfo};
use inferrite_kernels::convert::{Format, convert};
use inferrite_kernels::reduce::{BYTE_SUM_WIDTH, Combine, Reduction, Terms, byte_sums};
use inferrite_kernels::unary::{Function, map_in_place};

use super::format::{self, element};
use crate::Isa;

/// The bytes of converted elements that are combined at once. This limits the length of a partial sum, and so
/// decides how floats are rounded: it must not follow the machine's cache size.
const CONVERTED_BYTES: usize = 16 << 10;

/// A reduction with the conversion before it. Methods take a `buffer` of [`Self::buffer_bytes`].
#[derive(Clone, Copy)]
pub(super) struct Combiner {
    pub isa: Isa,
    pub reduction: Reduction,
    /// The format of the elements.
    pub stored: Format,
    /// The format of the results.
    pub lane: Format,
    /// What results must still be multiplied by. Quantized values are summed as whole steps, which is exact.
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
        let (mut stored, mut scale) = (format::stored(x)?, 1.0);
        let (reduction, lane) = match combine {
            Combine::Min | Combine::Max if stored.size() == 1 => {
                let sign = if x.dtype() == DataType::I8 { 0x80 } else { 0 };
                (Reduction::Bytes { flip: if combine == Combine::Max { sign } else { !sign } }, stored)
            }
            _ if x.is_real() => (Reduction::Floats(combine), Format::F32),
            _ => (Reduction::Integers(combine), Format::I64),
        };
        if let (Combine::Sum, Some(grid)) = (combine, x.quantization()) {
            (stored, scale) =
                (format::on_grid(x.dtype(), 1.0, grid.zero_point(0)).unwrap_or(stored), grid.scale(0));
        }
        Ok(Self { isa, reduction, stored, lane, scale })
    }

    /// The combiner for this one's partial results.
    pub fn merging(self) -> Self {
        Self { reduction: self.reduction.merging(), stored: self.lane, ..self }
    }

    /// The type that is computed on.
    pub fn arithmetic(&self, x: &TensorInfo) -> DataType {
        if self.lane.size() == 1 { x.dtype() } else { format::lane(x) }
    }

    pub fn buffer_bytes(&self) -> usize {
        if self.stored == self.lane { 0 } else { CONVERTED_BYTES }
    }

    /// The longest row that [`Self::rows`] takes.
    pub fn longest_row(&self) -> usize {
        if self.stored == self.lane { usize::MAX } else { CONVERTED_BYTES / self.lane.size() }
    }

    /// [`Reduction::rows`]
    pub fn rows(&self, from: &[u8], len: usize, to: &mut [u8], buffer: &mut [u8]) {
        if self.stored == self.lane {
            return self.reduction.rows(self.isa, from, len, to);
        }
        let (rows, size) = (self.longest_row() / len, self.lane.size());
        for (from, to) in from.chunks(rows * len * self.stored.size()).zip(to.chunks_mut(rows * size)) {
            let lanes = &mut buffer[..to.len() * len];
            self.widen(from, lanes);
            self.reduction.rows(self.isa, lanes, len, to);
        }
    }

    /// [`Reduction::columns`]
    pub fn columns(&self, from: &[u8], terms: Terms, resume: bool, to: &mut [u8], buffer: &mut [u8]) {
        if self.stored == self.lane {
            return self.reduction.columns(self.isa, from, terms, resume, to);
        }
        if let (Format::Bytes(grid), Reduction::Floats(Combine::Sum)) = (self.stored, self.reduction)
            && terms.width >= BYTE_SUM_WIDTH
        {
            return byte_sums(self.isa, grid, from, terms, resume, cast_slice_mut(to));
        }
        let (size, widest) = (self.lane.size(), self.longest_row());
        for (row, to) in to.chunks_exact_mut(terms.width * size).enumerate() {
            for (strip, to) in to.chunks_mut(widest * size).enumerate() {
                let (width, batch) = (to.len() / size, CONVERTED_BYTES / to.len());
                let at = |term: usize| {
                    &from[(row * terms.step + strip * widest + term * terms.stride) * self.stored.size()..]
                };
                for first in (0..terms.count).step_by(batch) {
                    let count = batch.min(terms.count - first);
                    let lanes = &mut buffer[..count * to.len()];
                    let run = if terms.stride == width { lanes.len() } else { to.len() };
                    (first..)
                        .zip(lanes.chunks_mut(run))
                        .for_each(|(term, lanes)| self.widen(at(term), lanes));
                    let dense = Terms { width, count, stride: width, step: 0 };
                    self.reduction.columns(self.isa, lanes, dense, resume || first > 0, to);
                }
            }
        }
    }

    fn widen(&self, from: &[u8], lanes: &mut [u8]) {
        convert(
            self.isa,
            self.stored,
            &from[..lanes.len() / self.lane.size() * self.stored.size()],
            self.lane,
            lanes,
        );
    }

    /// Turns combined terms into the numbers that they stand for, over `divisor`.
    pub fn divide(&self, divisor: usize, results: &mut [u8]) {
        match self.lane {
            _ if divisor == 1 && self.scale == 1.0 => {}
            Format::I64 => {
                cast_slice_mut(results).iter_mut().for_each(|sum: &mut i64| *sum /= divisor as i64)
            }
            _ => {
                let scale = (f64::from(self.scale) / divisor as f64) as f32;
                map_in_place(self.isa, Function::Linear { scale, offset: -0.0 }, cast_slice_mut(results));
            }
        }
    }

    /// Whether results can be written straight to an output of this format.
    pub fn gives(&self, output: Format) -> bool {
        self.lane == output && output != Format::Bool
    }

    /// Fills `to`, which has the format `output`, with the results that `compute` writes.
    ///
    /// `results` must have room for them, unless this [gives](Self::gives) that format.
    pub fn deliver(
        &self,
        output: Format,
        to: &mut [u8],
        results: &mut [u8],
        compute: &mut dyn FnMut(&mut [u8]),
    ) {
        if self.gives(output) {
            return compute(to);
        }
        let results = &mut results[..to.len() / output.size() * self.lane.size()];
        compute(results);
        convert(self.isa, self.lane, results, output, to);
    }
}

/// The result of combining no elements.
pub(super) fn of_none(op: ReduceOp, format: Format) -> [u8; 8] {
    let number = match op {
        ReduceOp::Max if format == Format::Bool => 0.0,
        ReduceOp::Sum | ReduceOp::SumSquares => 0.0,
        ReduceOp::Mean => f32::NAN,
        ReduceOp::Product => 1.0,
        ReduceOp::Min => f32::INFINITY,
        ReduceOp::Max => f32::NEG_INFINITY,
    };
    element(number, format)
}
