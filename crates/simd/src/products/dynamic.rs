//! Dynamic quantization (TFLite's "dynamic range"): float activations with 8-bit weights.
//!
//! Each run finds the range of each image, row or whole matrix of the input, quantizes it to bytes with the scale
//! and zero point that cover that range, and multiplies in integers. The stage's epilogue turns the sums into floats.

use inferrite_core::backend::{Buffers, Executor, Prepared, Record, Workload};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{Result, TensorInfo, ValueId};
use inferrite_kernels::product::{DynamicQuantParams, OperandType, ProductFormat};
use inferrite_kernels::{Isa, MatMut, RegionSize, quantize};

use super::scratch::{take, total_bytes};
use super::single::SingleStage;
use super::stage::{self, DynamicScales, StageInputs};
use crate::cpu::CpuModel;
use crate::parallel::Split;
use crate::ranges::cut_offsets;

/// The estimated cost of measuring and quantizing a vector of input.
const QUANTIZE_CYCLES: usize = 4;

/// Measures and quantizes an input that is not empty.
pub(super) struct Quantizer {
    isa: Isa,
    /// How many pairs of a scale and a zero point the input has.
    pub scales: usize,
    /// How many neighbouring input elements share a scale and zero point.
    elements_per_scale: usize,
    /// Whether the multiplying instruction takes signed bytes.
    pub signed: bool,
    threads: usize,
}

pub(super) struct DynamicProduct {
    quantizer: Quantizer,
    product: SingleStage,
    /// How many output pixels are computed from the inputs that share a scale.
    output_pixels_per_scale: usize,
}

/// Puts the quantization of an `input` before its product's stage, with a scale and zero point for each so many elements.
pub(super) fn create(
    cpu: &CpuModel,
    (stage, reads): (SingleStage, Vec<ValueId>),
    input: &TensorInfo,
    elements_per_scale: usize,
    executor: &dyn Executor,
) -> Prepared {
    let elements = input.elements();
    let workload = DynamicProduct::new(cpu, stage, elements, elements / elements_per_scale, executor);
    let scratch_bytes = workload.scratch_bytes();
    let record = with_quantization(workload.product.record());
    stage::prepared(workload, reads, scratch_bytes, record)
}

/// The record of a product whose input is quantized first.
pub(super) fn with_quantization(record: Record) -> Record {
    Record { algorithm: format!("dynamic quantization; {}", record.algorithm).into(), ..record }
}

impl DynamicProduct {
    /// For an input of so many `elements`.
    pub fn new(
        cpu: &CpuModel,
        product: SingleStage,
        elements: usize,
        scales: usize,
        executor: &dyn Executor,
    ) -> Self {
        let quantizer = Quantizer::new(cpu, elements, scales, executor);
        Self { quantizer, output_pixels_per_scale: product.output_pixels() / scales, product }
    }

    pub fn scratch_bytes(&self) -> usize {
        total_bytes([self.quantizer.params_bytes(), self.quantizer.elements()]) + self.product.scratch_bytes()
    }
}

impl Quantizer {
    pub fn new(cpu: &CpuModel, elements: usize, scales: usize, executor: &dyn Executor) -> Self {
        Self {
            isa: cpu.isa,
            scales,
            elements_per_scale: elements / scales,
            signed: ProductFormat::int8(cpu.isa).operand() == OperandType::I8,
            threads: cpu.threads_for(QUANTIZE_CYCLES * elements / cpu.isa.lanes(), executor),
        }
    }

    pub fn params_bytes(&self) -> usize {
        self.scales * size_of::<DynamicQuantParams>()
    }

    pub fn elements(&self) -> usize {
        self.scales * self.elements_per_scale
    }

    /// Writes the scales and zero points, and the input as bytes.
    pub fn run(
        &self,
        input: &[f32],
        params: &mut [DynamicQuantParams],
        bytes: &mut [u8],
        executor: &dyn Executor,
    ) {
        self.choose_params(input, params, executor);
        self.quantize(input, params, bytes, executor);
    }

    /// Gives each thread an equal part of `output`, and calls `task` with the part's first index and its elements.
    fn in_parallel<T: bytemuck::Pod + Send>(
        &self,
        executor: &dyn Executor,
        output: &mut [T],
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let len = output.len();
        let split = Split {
            region: RegionSize::whole_rows(len.div_ceil(self.threads)),
            threads: self.threads,
            scratch: 0,
        };
        split.run(executor, MatMut::new(output, len, 1), &mut [], &|origin, part, _| {
            task(origin.row, part.into_dense().expect("one column is dense"));
        });
    }

    fn choose_params(&self, input: &[f32], params: &mut [DynamicQuantParams], executor: &dyn Executor) {
        // `QuantParams::covering` gives a zero point for `u8`, and that for `i8` is 128 less.
        let shift = if self.signed { -128 } else { 0 };
        self.in_parallel(executor, params, |first, params| {
            let groups = input[first * self.elements_per_scale..].chunks(self.elements_per_scale);
            for (params, values) in params.iter_mut().zip(groups) {
                let range = quantize::range(self.isa, values);
                let QuantParams { scale, zero_point, .. } = QuantParams::covering(range.min, range.max);
                *params = DynamicQuantParams { scale, zero_point: zero_point + shift };
            }
        });
    }

    fn quantize(
        &self,
        input: &[f32],
        params: &[DynamicQuantParams],
        bytes: &mut [u8],
        executor: &dyn Executor,
    ) {
        self.in_parallel(executor, bytes, |first, bytes| {
            for piece in cut_offsets(first, bytes.len(), self.elements_per_scale) {
                let start = first + piece.start;
                let DynamicQuantParams { scale, zero_point } = params[start / self.elements_per_scale];
                let quantization = quantize::ByteQuantization { scale, zero_point, signed: self.signed };
                quantize::quantize(self.isa, &input[start..][..piece.len()], quantization, &mut bytes[piece]);
            }
        });
    }
}

impl Workload for DynamicProduct {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let input = buffers.input::<f32>(0)?;
        let Buffers { inputs, outputs, mut scratch } = buffers;
        let params = take(&mut scratch, self.quantizer.params_bytes());
        let bytes = take(&mut scratch, input.len());
        self.quantizer.run(input, params, bytes, executor);

        let scales = DynamicScales { params, output_pixels_per_scale: self.output_pixels_per_scale };
        let inputs = StageInputs { dynamic: Some(scales), ..self.product.inputs(bytes, inputs) };
        self.product.compute(&inputs, outputs[0], scratch, executor);
        Ok(())
    }
}
