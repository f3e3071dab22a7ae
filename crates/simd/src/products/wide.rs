//! Quantized products with 16-bit activations, or with results wider than a byte.
//!
//! A 16-bit activation is 256 times its high byte plus its low one. Each byte goes through the 8-bit kernels,
//! whose sums are exact, and the two are joined in 64 bits.

use inferrite_core::backend::{Buffers, Context, Executor, Prepared, Workload};
use inferrite_core::quantized::{QuantParams, product_multiplier};
use inferrite_core::{Result, TensorInfo, invalid};
use inferrite_kernels::{MatMut, TileOrigin, TileSize};

use super::epilogue::integer_bias;
use super::stage::Single;
use super::take;
use super::unit::{Arithmetic, ByteInput, Unit};
use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};

/// From exact sums to stored values of any width, one element at a time.
pub(super) struct Narrow {
    biases: Vec<i64>,
    multipliers: Vec<f32>,
    grid: Option<QuantParams>,
    /// Whether sums wrap in `i32`, as those of 8-bit operands do.
    wraps: bool,
    pub size: usize,
}

impl Narrow {
    pub fn new(unit: &Unit<'_>, channels: usize) -> Result<Self> {
        let (input, output): (&TensorInfo, _) = (unit.input.info, unit.output.info);
        let scales = input
            .quantization()
            .zip(unit.filter.quantization())
            .ok_or_else(|| invalid!("{input} is not quantized"))?;
        let grid = QuantParams::of(output);
        let multiplier =
            |channel| Some(product_multiplier(scales.0.scale(0), scales.1.scale(channel), grid?.scale));
        let multipliers = (0..channels).map(|channel| multiplier(channel).unwrap_or(1.0)).collect();
        let (biases, wraps) = (integer_bias(unit.bias, channels)?, input.dtype().size() == 1);
        Ok(Self { biases, multipliers, grid, wraps, size: output.dtype().size() })
    }

    /// Writes one pixel.
    pub fn store(&self, sums: impl Iterator<Item = i64>, pixel: &mut [u8]) {
        let stored = sums.zip(&self.biases).zip(&self.multipliers).map(|((sum, &bias), &multiplier)| {
            let sum = sum.wrapping_add(bias);
            let sum = if self.wraps { i64::from(sum as i32) } else { sum };
            self.grid.map_or(sum, |grid| grid.requantize(sum, multiplier))
        });
        match self.size {
            1 => pixel.iter_mut().zip(stored).for_each(|(to, value)| *to = value as u8),
            2 => pixel
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(stored)
                .for_each(|(to, value)| *to = (value as u16).to_ne_bytes()),
            4 => pixel
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(stored)
                .for_each(|(to, value)| *to = (value as u32).to_ne_bytes()),
            _ => pixel
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(stored)
                .for_each(|(to, value)| *to = value.to_ne_bytes()),
        }
    }
}

/// The exact sums of a quantized unit, without its bias.
pub(super) struct ExactSums {
    /// The product of the low or only bytes, then that of the high ones.
    products: Vec<Single>,
    elements: [usize; 2],
}

impl ExactSums {
    pub fn new(cpu: &CpuModel, unit: &Unit<'_>, context: &Context<'_>) -> Result<Self> {
        let input = unit.input.info;
        let zero_point = input.quantization().map_or(0, |quantization| quantization.zero_point(0));
        let halves = [(false, zero_point & 0xff), (true, zero_point >> 8)]
            .map(|(signed, zero_point)| ByteInput { signed, zero_point, scale: 1.0 });
        let product = |bytes| {
            Single::new(
                cpu,
                &Unit { arithmetic: Arithmetic::Sums(bytes), bias: None, ..unit.clone() },
                context,
            )
        };
        let parts = ByteInput::of(input).map_or(halves.to_vec(), |whole| vec![whole]);
        let elements = [input.elements(), unit.geometry.pixels() * unit.geometry.outputs];
        Ok(Self { products: parts.into_iter().map(product).collect::<Result<_>>()?, elements })
    }

    pub fn product(&self) -> &Single {
        &self.products[0]
    }

    pub fn scratch_bytes(&self) -> usize {
        let inner = self.products.iter().map(Single::scratch_bytes).max().unwrap_or(0);
        padded(self.elements[0]) + self.products.len() * padded(self.elements[1] * 4) + inner
    }

    /// Gives the sum at each index, from `scratch`.
    pub fn compute<'a>(
        &self,
        input: &[u8],
        mut scratch: &'a mut [u8],
        executor: &dyn Executor,
    ) -> impl Fn(usize) -> i64 + use<'a> {
        let bytes = take::<u8>(&mut scratch, self.elements[0]);
        let high_bytes = if self.products.len() > 1 { self.elements[1] * 4 } else { 0 };
        let [low, high] = [self.elements[1] * 4, high_bytes].map(|bytes| take::<i32>(&mut scratch, bytes));
        if let [product] = &self.products[..] {
            product.compute(&product.call(input, None), bytemuck::cast_slice_mut(low), scratch, executor);
        } else {
            for ((product, sums), shift) in self.products.iter().zip([&mut *low, &mut *high]).zip([0, 8]) {
                let words: &[u16] = bytemuck::cast_slice(input);
                bytes.iter_mut().zip(words).for_each(|(byte, word)| *byte = (word >> shift) as u8);
                product.compute(
                    &product.call(bytes, None),
                    bytemuck::cast_slice_mut(sums),
                    scratch,
                    executor,
                );
            }
        }
        let (low, high) = (&*low, &*high);
        move |index| i64::from(low[index]) + 256 * i64::from(high.get(index).copied().unwrap_or(0))
    }
}

struct Wide {
    sums: ExactSums,
    narrow: Narrow,
    shape: [usize; 2],
    split: Split,
}

pub(super) fn create(cpu: &CpuModel, unit: &Unit<'_>, context: &Context<'_>) -> Result<Prepared> {
    let shape @ [pixels, channels] = [unit.geometry.pixels(), unit.geometry.outputs];
    let threads = cpu.threads_for(8 * pixels * channels, context.executor);
    let split = Split { tile: TileSize::whole_rows(pixels.div_ceil(threads)), threads, scratch: 0 };
    let workload = Wide {
        sums: ExactSums::new(cpu, unit, context)?,
        narrow: Narrow::new(unit, channels)?,
        shape,
        split,
    };
    let (scratch_bytes, mut record) = (workload.sums.scratch_bytes(), workload.sums.product().record());
    record.algorithm = format!("{}, a byte at a time", record.algorithm).into();
    Ok(super::prepared(workload, unit.reads(), scratch_bytes, record))
}

impl Workload for Wide {
    fn run(
        &self,
        Buffers { inputs, outputs, scratch }: Buffers<'_, '_>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let ([pixels, channels], sum) = (self.shape, self.sums.compute(inputs[0], scratch, executor));
        let output = MatMut::new(outputs[0], pixels, channels * self.narrow.size);
        self.split.run(executor, output, &mut [], &|TileOrigin { row: first, .. }, mut tile, _| {
            for row in 0..tile.rows() {
                self.narrow.store(((first + row) * channels..).map(&sum).take(channels), tile.row(row));
            }
        });
        Ok(())
    }
}
