//! The discrete Fourier transform, by RustFFT, which picks its own algorithm and instructions for each length.
//!
//! The tensors are `[outer, len, inner, parts]`, with one signal for each outer and inner index. A thread transforms
//! whole signals. If `inner` is more than 1, it first transposes a few neighbouring ones into its scratch.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Operation;
use inferrite_core::layer::Dft;
use inferrite_core::{AxisSplit, DataType, Result, TensorInfo};
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::{Isa, MatMut, RegionSize};
use num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftDirection, FftPlanner};

use super::workload::{LayerContext, LayerWorkload, OutputRegion};
use super::{encoding, sequence};
use crate::parallel::Split;

/// How many neighbouring signals are transposed together: a cache line of real numbers.
const SIGNALS_PER_BLOCK: usize = 16;

/// Bounds the complex numbers in the FFT's tables, for each point. Bluestein's algorithm needs the most.
const TABLE_ENTRIES_PER_POINT: usize = 10;

pub(super) fn create(context: LayerContext, dft: &Dft, operation: &Operation<'_>) -> Result<LayerWorkload> {
    if !encoding::all_operands_are(DataType::F32, operation) {
        return sequence::widened(context, operation);
    }
    context.tables.reserve::<Complex32>(dft.len.saturating_mul(TABLE_ENTRIES_PER_POINT))?;
    let (x, y) = (operation.input(0).info, operation.output().info);
    let (input, output) = (Signal::of(x, dft.axis), Signal::of(y, dft.axis));
    let AxisSplit { outer, inner, .. } = y.shape().around(dft.axis);
    let inner = inner / output.parts;
    let transform = Transform { isa: context.cpu.isa, dft: *dft, plan: Plan::new(dft, input), input, output };

    let cycles = (outer * inner).saturating_mul(dft.len).saturating_mul(dft.len.ilog2() as usize + 2) / 2;
    let workload = if inner == 1 {
        let split = Split { scratch: transform.scratch_bytes(), ..context.split_rows(outer, cycles) };
        LayerWorkload::by_regions("fft", operation, outer, split, move |inputs, mut region| {
            for row in 0..region.bytes.rows() {
                let signal = &inputs[0][(region.first_row + row) * input.bytes()..][..input.bytes()];
                transform.apply(signal, region.bytes.row(row), region.scratch);
            }
        })
    } else {
        let signals = inner.min(SIGNALS_PER_BLOCK);
        let region = RegionSize { rows: output.len, columns: signals * output.number_bytes() };
        let scratch = transform.scratch_bytes() + signals * (input.bytes() + output.bytes());
        let split = Split { scratch, ..context.split_regions(region, cycles) };
        LayerWorkload::by_regions("fft", operation, outer * output.len, split, move |inputs, region| {
            transform.apply_to_columns(inputs[0], inner, region);
        })
    };
    Ok(workload)
}

/// The size of one signal or spectrum in a tensor.
#[derive(Clone, Copy)]
struct Signal {
    len: usize,
    /// 1 for real numbers, and 2 for complex ones.
    parts: usize,
}

impl Signal {
    fn of(info: &TensorInfo, axis: usize) -> Self {
        Self { len: info.shape()[axis], parts: info.shape()[info.rank() - 1] }
    }

    fn number_bytes(self) -> usize {
        self.parts * size_of::<f32>()
    }

    fn bytes(self) -> usize {
        self.len * self.number_bytes()
    }
}

/// An FFT with its tables. A real signal takes half the work, since half of its spectrum mirrors the other.
enum Plan {
    Complex(Arc<dyn Fft<f32>>),
    FromReal(Arc<dyn RealToComplex<f32>>),
    ToReal(Arc<dyn ComplexToReal<f32>>),
}

impl Plan {
    fn new(dft: &Dft, input: Signal) -> Self {
        if dft.inverse && dft.onesided {
            Self::ToReal(RealFftPlanner::new().plan_fft_inverse(dft.len))
        } else if input.parts == 1 {
            Self::FromReal(RealFftPlanner::new().plan_fft_forward(dft.len))
        } else {
            let direction = if dft.inverse { FftDirection::Inverse } else { FftDirection::Forward };
            Self::Complex(FftPlanner::new().plan_fft(dft.len, direction))
        }
    }

    fn scratch_len(&self) -> usize {
        match self {
            Self::Complex(fft) => fft.get_inplace_scratch_len(),
            Self::FromReal(fft) => fft.get_scratch_len(),
            Self::ToReal(fft) => fft.get_scratch_len(),
        }
    }
}

struct Transform {
    isa: Isa,
    dft: Dft,
    plan: Plan,
    input: Signal,
    output: Signal,
}

impl Transform {
    /// A copy of the signal, which the FFT overwrites, and the FFT's own scratch.
    fn scratch_bytes(&self) -> usize {
        (self.dft.len + self.plan.scratch_len()) * size_of::<Complex32>()
    }

    /// Transforms one signal.
    fn apply(&self, from: &[u8], to: &mut [u8], scratch: &mut [u8]) {
        const SIZES_FIT: &str = "the buffers have the sizes that the plan asks for";

        let len = self.dft.len;
        let bins = len / 2 + 1;
        let (copy, scratch) = cast_slice_mut::<_, Complex32>(scratch).split_at_mut(len);
        match &self.plan {
            Plan::Complex(fft) => {
                copy_to_fit(from, cast_slice_mut(copy));
                fft.process_with_scratch(copy, scratch);
                copy_to_fit(cast_slice(copy), to);
            }
            Plan::FromReal(fft) => {
                let signal = &mut cast_slice_mut::<_, f32>(copy)[..len];
                copy_to_fit(from, cast_slice_mut(signal));
                let (lower, upper) = cast_slice_mut::<_, Complex32>(to).split_at_mut(bins);
                fft.process_with_scratch(signal, lower, scratch).expect(SIZES_FIT);
                upper.iter_mut().rev().zip(&lower[1..]).for_each(|(upper, lower)| *upper = lower.conj());
                if self.dft.inverse {
                    // The inverse transform is the forward one, read backwards.
                    cast_slice_mut::<_, Complex32>(to)[1..].reverse();
                }
            }
            Plan::ToReal(fft) => {
                let spectrum = &mut copy[..bins];
                if self.input.parts == 2 {
                    copy_to_fit(from, cast_slice_mut(spectrum));
                } else {
                    spectrum.fill(Complex32::ZERO);
                    spectrum.iter_mut().zip(cast_slice(from)).for_each(|(bin, &real)| bin.re = real);
                }
                // These bins of a real signal are real, and the FFT insists on it.
                spectrum[0].im = 0.0;
                if len.is_multiple_of(2) {
                    spectrum[len / 2].im = 0.0;
                }
                fft.process_with_scratch(spectrum, cast_slice_mut(to), scratch).expect(SIZES_FIT);
            }
        }
        if self.dft.inverse {
            let scale = 1.0 / len as f32;
            cast_slice_mut::<_, f32>(to).iter_mut().for_each(|part| *part *= scale);
        }
    }

    /// Transforms the signals that are the columns of a region, in tensors with `inner` of them side by side.
    fn apply_to_columns(&self, x: &[u8], inner: usize, region: OutputRegion<'_>) {
        let Self { isa, input, output, .. } = *self;
        let count = region.bytes.columns() / output.number_bytes();
        let (scratch, rest) = region.scratch.split_at_mut(self.scratch_bytes());
        let (signals, results) = rest.split_at_mut(count * input.bytes());
        if input.len > 0 {
            let first_row = region.first_row / output.len * input.len;
            let first_number = first_row * inner + region.first_byte / output.number_bytes();
            let size = input.number_bytes();
            let to = MatMut::new(signals, count, input.bytes());
            transpose(isa, size, &x[first_number * size..], inner * size, to);
        }
        for (index, result) in results.chunks_exact_mut(output.bytes()).take(count).enumerate() {
            self.apply(&signals[index * input.bytes()..][..input.bytes()], result, scratch);
        }
        transpose(isa, output.number_bytes(), results, output.bytes(), region.bytes);
    }
}

/// Fills `to` with `from`, cut or extended with zeros.
fn copy_to_fit(from: &[u8], to: &mut [u8]) {
    let (copied, rest) = to.split_at_mut(from.len().min(to.len()));
    copied.copy_from_slice(&from[..copied.len()]);
    rest.fill(0);
}
