//! A bias that is computed at run time, added after a stage whose constant weights stay packed.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Record;
use inferrite_kernels::product::{ProductFormat, Runs, StridedRows, add_rows};
use inferrite_kernels::{Isa, MatMut};

use super::arithmetic::Arithmetic;
use super::conversion::{Conversion, sums_bytes};
use super::partition::{BlockSize, WorkEstimate};
use super::patches::MAX_BLOCK_PIXELS;
use super::product::Product;
use super::scratch::{take, total_bytes};
use super::stage::{self, OutputIndex, Stage, StageInputs};
use crate::cpu::CpuModel;
use crate::ranges::cut_into;

pub(super) struct LateBias {
    isa: Isa,
    /// Gives floats or `i32` sums. It is missing if the input is empty, so that there is nothing to sum.
    sums: Option<Box<dyn Stage>>,
    estimate: WorkEstimate,
    /// `None` if results are floats.
    conversion: Option<Conversion>,
    /// The bytes of an output element.
    output_size: usize,
    /// The most integer sums that are in scratch at once.
    block: BlockSize,
}

impl LateBias {
    pub fn new(cpu: &CpuModel, product: &Product<'_>, sums: Option<Box<dyn Stage>>) -> Self {
        let (pixels, channels) = (product.geometry.output_pixels(), product.geometry.output_channels);
        let estimate = match &sums {
            Some(stage) => stage.estimate(cpu),
            None => WorkEstimate::by_pixels_only(BlockSize { pixels: 1, channels }, pixels),
        };
        let is_float = matches!(product.arithmetic, Arithmetic::Float | Arithmetic::Dynamic { .. });
        let block_pixels = MAX_BLOCK_PIXELS.next_multiple_of(estimate.granule.pixels).min(pixels);
        Self {
            isa: cpu.isa,
            sums,
            estimate,
            conversion: (!is_float).then(|| Conversion::new(cpu.isa, product)),
            output_size: product.arithmetic.output_size(),
            block: if is_float {
                BlockSize { pixels: 0, channels: 0 }
            } else {
                BlockSize { pixels: block_pixels, channels }
            },
        }
    }

    fn sums_bytes(&self) -> usize {
        sums_bytes(self.isa, self.block.pixels * self.block.channels)
    }

    fn bias_bytes(&self) -> usize {
        self.block.channels * size_of::<i32>()
    }

    fn sum(&self, inputs: &StageInputs<'_>, at: OutputIndex, mut sums: MatMut<'_, u8>, scratch: &mut [u8]) {
        match &self.sums {
            Some(stage) => stage.run(inputs, at, sums, scratch),
            None => sums.for_each_run(|run| run.fill(0)),
        }
    }
}

impl Stage for LateBias {
    fn run(
        &self,
        inputs: &StageInputs<'_>,
        at: OutputIndex,
        mut output: MatMut<'_, u8>,
        mut scratch: &mut [u8],
    ) {
        let Some(conversion) = &self.conversion else {
            self.sum(inputs, at, output.reborrow(), scratch);
            if let Some(bias) = inputs.computed.bias {
                let rows = StridedRows { data: &cast_slice(bias)[at.channel..], stride: 0 };
                add_rows(self.isa, rows, output.cast());
            }
            return;
        };
        let sums = take::<i32>(&mut scratch, self.sums_bytes());
        let channels = output.columns() / self.output_size;
        let biases = &mut take::<i32>(&mut scratch, self.bias_bytes())[..channels];
        conversion.copy_integer_bias(inputs.computed.bias, at.channel, biases);
        for rows in cut_into(output.rows(), self.block.pixels) {
            let block = MatMut::new(cast_slice_mut(sums), rows.len(), channels * size_of::<i32>());
            self.sum(inputs, at.plus_pixels(rows.start), block, scratch);
            Runs { count: rows.len(), len: channels, from_pitch: 0, to_pitch: channels }
                .add_integers(self.isa, biases, sums);
            let target = output.block(rows, 0..output.columns());
            conversion.store(StridedRows { data: sums, stride: channels }, at.channel, target);
        }
    }

    fn scratch_bytes(&self) -> usize {
        total_bytes([self.sums_bytes(), self.bias_bytes()])
            + self.sums.as_deref().map_or(0, Stage::scratch_bytes)
    }

    fn estimate(&self, _: &CpuModel) -> WorkEstimate {
        self.estimate
    }

    fn record(&self) -> Record {
        let Some(stage) = &self.sums else {
            return stage::record("bias alone".into(), ProductFormat::f32(self.isa));
        };
        let record = stage.record();
        Record { algorithm: format!("{}; then the bias", record.algorithm).into(), ..record }
    }
}
