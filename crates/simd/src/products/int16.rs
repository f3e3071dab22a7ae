//! Quantized products with 16-bit activations (TFLite's "16x8"), or with results wider than a byte.
//!
//! A 16-bit activation is 256 times its signed high byte plus its unsigned low one. Each byte goes through the 8-bit
//! kernels, whose sums are exact, and the two are joined in 64 bits. A scalar pass then adds the bias and
//! requantizes. Such [transposed convolutions](super::transposed) also use [`ExactSums`] and [`ScalarEpilogue`].

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Context, Executor, Prepared, Record, Workload};
use inferrite_core::quantized::{QuantParams, product_multiplier};
use inferrite_core::{DataType, Error, ErrorKind, Result, ValueId};
use inferrite_kernels::{MatMut, RegionSize};

use super::arithmetic::{Arithmetic, QuantizedBytes};
use super::product::Product;
use super::scratch::{take, total_bytes};
use super::single::SingleStage;
use super::stage;
use crate::cpu::CpuModel;
use crate::parallel::Split;

/// The estimated cost of [`ScalarEpilogue`] for each result.
const EPILOGUE_CYCLES: usize = 8;

/// Computes the exact sums of a quantized product, without its bias.
pub(super) struct ExactSums {
    /// The product of the input's low bytes, or of its only ones.
    low: SingleStage,
    /// The product of the input's high bytes, if it has 16 bits.
    high: Option<SingleStage>,
    input_elements: usize,
    output_elements: usize,
    /// The tensors that the products read.
    pub reads: Vec<ValueId>,
}

impl ExactSums {
    pub fn new(cpu: &CpuModel, product: &Product<'_>, context: &Context<'_>) -> Result<Self> {
        let product_of = |input: QuantizedBytes| {
            Product { arithmetic: Arithmetic::IntegerSums { input }, bias: None, ..*product }
                .stage(cpu, context)
        };
        let input = product.input.info;
        let ((low, reads), high) = if let Some(bytes) = QuantizedBytes::of(input) {
            (product_of(bytes)?, None)
        } else {
            // The zero point is split in the same way as the values. Sums have no use for a scale.
            let zero_point = input.quantization().map_or(0, |quantization| quantization.zero_point(0));
            let low = QuantizedBytes { signed: false, zero_point: zero_point & 0xff, scale: 1.0 };
            let high = QuantizedBytes { signed: true, zero_point: zero_point >> 8, scale: 1.0 };
            (product_of(low)?, Some(product_of(high)?.0))
        };
        Ok(Self {
            low,
            high,
            reads,
            input_elements: input.elements(),
            output_elements: product.geometry.output_elements(),
        })
    }

    pub fn record(&self) -> Record {
        self.low.record()
    }

    fn low_sums_bytes(&self) -> usize {
        self.output_elements * size_of::<i32>()
    }

    fn high_sums_bytes(&self) -> usize {
        if self.high.is_some() { self.low_sums_bytes() } else { 0 }
    }

    pub fn scratch_bytes(&self) -> usize {
        let stage_bytes =
            self.low.scratch_bytes().max(self.high.as_ref().map_or(0, SingleStage::scratch_bytes));
        total_bytes([self.input_elements, self.low_sums_bytes(), self.high_sums_bytes()]) + stage_bytes
    }

    /// Computes the sums into `scratch`, and returns the function from an output element's index to its sum.
    pub fn compute<'a>(
        &self,
        tensors: &[&[u8]],
        mut scratch: &'a mut [u8],
        executor: &dyn Executor,
    ) -> impl Fn(usize) -> i64 + use<'a> {
        let input = tensors[0];
        let bytes = take::<u8>(&mut scratch, self.input_elements);
        let low_sums = take::<i32>(&mut scratch, self.low_sums_bytes());
        let high_sums = take::<i32>(&mut scratch, self.high_sums_bytes());
        let mut multiply = |product: &SingleStage, input: &[u8], sums: &mut [i32]| {
            product.compute(&product.inputs(input, tensors), cast_slice_mut(sums), scratch, executor);
        };
        if let Some(high) = &self.high {
            // An empty tensor need not be aligned.
            let values: &[u16] = if input.is_empty() { &[] } else { cast_slice(input) };
            bytes.iter_mut().zip(values).for_each(|(byte, value)| *byte = *value as u8);
            multiply(&self.low, bytes, low_sums);
            bytes.iter_mut().zip(values).for_each(|(byte, value)| *byte = (value >> 8) as u8);
            multiply(high, bytes, high_sums);
        } else {
            multiply(&self.low, input, low_sums);
        }
        move |index| i64::from(low_sums[index]) + 256 * i64::from(high_sums.get(index).copied().unwrap_or(0))
    }
}

/// Turns exact sums into stored values of any width, one element at a time.
pub(super) struct ScalarEpilogue {
    /// The type of the bias, if there is one. It is the last tensor that the workload reads.
    bias: Option<DataType>,
    multipliers: Vec<f32>,
    /// `None` if the sums are the results.
    output: Option<QuantParams>,
    /// Whether sums wrap around in `i32`, as those of 8-bit activations do.
    wraps: bool,
    /// The bytes of a result.
    pub output_size: usize,
}

impl ScalarEpilogue {
    pub fn new(product: &Product<'_>, channels: usize) -> Result<Self> {
        let input = product.input.info;
        let (Some(activations), Some(weights)) = (input.quantization(), product.weights.info.quantization())
        else {
            return Err(Error::new(
                ErrorKind::Internal,
                format!("an integer product of {input} is not quantized"),
            ));
        };
        let output = QuantParams::of(product.output.info);
        let multiplier = |channel| match output {
            Some(output) => product_multiplier(activations.scale(0), weights.scale(channel), output.scale),
            None => 1.0,
        };
        Ok(Self {
            bias: product.bias.map(|bias| bias.info.dtype()),
            multipliers: (0..channels).map(multiplier).collect(),
            output,
            wraps: input.dtype().size() == 1,
            output_size: product.output.info.dtype().size(),
        })
    }

    /// Writes one pixel, from the sum of each of its channels.
    pub fn store(&self, sums: impl Iterator<Item = i64>, tensors: &[&[u8]], pixel: &mut [u8]) {
        let bias = tensors[tensors.len() - 1];
        let (narrow, wide): (&[i32], &[i64]) = match self.bias {
            None => (&[], &[]),
            Some(DataType::I64) => (&[], cast_slice(bias)),
            Some(_) => (cast_slice(bias), &[]),
        };
        let results = sums.zip(&self.multipliers).enumerate().map(|(channel, (sum, &multiplier))| {
            let bias = wide.get(channel).copied().or_else(|| narrow.get(channel).copied().map(i64::from));
            let sum = sum.wrapping_add(bias.unwrap_or(0));
            let sum = if self.wraps { i64::from(sum as i32) } else { sum };
            self.output.map_or(sum, |output| output.requantize(sum, multiplier))
        });
        match self.output_size {
            1 => fill(pixel, results.map(|value| [value as u8])),
            2 => fill(pixel, results.map(|value| (value as u16).to_ne_bytes())),
            4 => fill(pixel, results.map(|value| (value as u32).to_ne_bytes())),
            _ => fill(pixel, results.map(i64::to_ne_bytes)),
        }
    }
}

fn fill<const SIZE: usize>(target: &mut [u8], elements: impl Iterator<Item = [u8; SIZE]>) {
    target.as_chunks_mut().0.iter_mut().zip(elements).for_each(|(to, element)| *to = element);
}

struct Int16Product {
    sums: ExactSums,
    epilogue: ScalarEpilogue,
    pixels: usize,
    channels: usize,
    /// How the epilogue is divided between threads. The products in `sums` divide their own work.
    split: Split,
}

pub(super) fn create(cpu: &CpuModel, product: &Product<'_>, context: &Context<'_>) -> Result<Prepared> {
    let pixels = product.geometry.output_pixels();
    let channels = product.geometry.output_channels;
    let threads = cpu.threads_for(EPILOGUE_CYCLES * pixels * channels, context.executor);
    let sums = ExactSums::new(cpu, product, context)?;
    let reads = sums.reads.iter().copied().chain(product.bias.map(|bias| bias.id)).collect();
    let workload = Int16Product {
        sums,
        epilogue: ScalarEpilogue::new(product, channels)?,
        pixels,
        channels,
        split: Split { region: RegionSize::whole_rows(pixels.div_ceil(threads)), threads, scratch: 0 },
    };
    let scratch_bytes = workload.sums.scratch_bytes();
    let mut record = workload.sums.record();
    record.algorithm = format!("{}, a byte at a time", record.algorithm).into();
    Ok(stage::prepared(workload, reads, scratch_bytes, record))
}

impl Workload for Int16Product {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let sum_at = self.sums.compute(inputs, scratch, executor);
        let output = MatMut::new(outputs[0], self.pixels, self.channels * self.epilogue.output_size);
        self.split.run(executor, output, &mut [], &|origin, mut pixels, _| {
            for row in 0..pixels.rows() {
                let first = (origin.row + row) * self.channels;
                self.epilogue.store((first..first + self.channels).map(&sum_at), inputs, pixels.row(row));
            }
        });
        Ok(())
    }
}
