//! The workload that runs one stage, from a whole input to a whole output, on as many threads as pay.

use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::{Buffers, Context, Executor, Prepared, Record, Workload};
use inferrite_kernels::{MatMut, RegionSize};

use super::algorithm::create_stage;
use super::fused::FusedProduct;
use super::partition::{BlockSize, WorkEstimate};
use super::stage::{self, OutputIndex, Pixels, Stage, StageInputs};
use crate::cpu::CpuModel;
use crate::parallel::Split;

/// A stage, and the division of its output. It is a workload by itself, and the core of those that do more.
pub(super) struct SingleStage {
    stage: Arc<dyn Stage>,
    input_pixel_bytes: usize,
    output: BlockSize,
    /// The bytes of an output element.
    output_size: usize,
    split: Split,
}

impl SingleStage {
    pub fn new(cpu: &CpuModel, product: &FusedProduct<'_>, context: &Context<'_>) -> Result<Self> {
        let FusedProduct { geometry, arithmetic, .. } = product;
        let stage: Arc<dyn Stage> = create_stage(cpu, product, context)?.into();
        let output = BlockSize { pixels: geometry.output_pixels(), channels: geometry.output_channels };
        let output_size = arithmetic.output_size();
        let split = Split {
            scratch: stage.scratch_bytes(),
            ..divide(cpu, output, output_size, &stage.estimate(cpu), context.executor)
        };
        let input_pixel_bytes = geometry.input_channels * arithmetic.input_size();
        Ok(Self { stage, input_pixel_bytes, output, output_size, split })
    }

    /// The same stage over another number of pixels, for which this is the `estimate`. It must be pointwise.
    pub fn with_pixels(
        &self,
        cpu: &CpuModel,
        pixels: usize,
        estimate: &WorkEstimate,
        executor: &dyn Executor,
    ) -> Self {
        let output = BlockSize { pixels, ..self.output };
        let split = Split {
            scratch: self.split.scratch,
            ..divide(cpu, output, self.output_size, estimate, executor)
        };
        Self { stage: self.stage.clone(), output, split, ..*self }
    }

    pub fn stage(&self) -> &dyn Stage {
        &*self.stage
    }

    pub fn output_pixels(&self) -> usize {
        self.output.pixels
    }

    /// The scratch for all threads.
    pub fn scratch_bytes(&self) -> usize {
        self.split.scratch_bytes()
    }

    pub fn record(&self) -> Record {
        self.stage.record()
    }

    pub fn into_prepared(self, product: &FusedProduct<'_>) -> Prepared {
        let scratch_bytes = self.scratch_bytes();
        let record = self.record();
        stage::prepared(self, product.reads(), scratch_bytes, record)
    }

    /// Whole tensors, as [`Self::compute`] takes them.
    pub fn inputs<'a>(&self, input: &'a [u8], residual: Option<&'a [u8]>) -> StageInputs<'a> {
        StageInputs::new(Pixels::whole(input, self.input_pixel_bytes), residual)
    }

    pub fn compute(
        &self,
        inputs: &StageInputs<'_>,
        output: &mut [u8],
        scratch: &mut [u8],
        executor: &dyn Executor,
    ) {
        let output = MatMut::new(output, self.output.pixels, self.output.channels * self.output_size);
        self.split.run(executor, output, scratch, &|origin, block, scratch| {
            let at = OutputIndex { pixel: origin.row, channel: origin.column / self.output_size };
            self.stage.run(inputs, at, block, scratch);
        });
    }
}

/// The threads and tasks for an output whose elements have `output_size` bytes, still without scratch.
fn divide(
    cpu: &CpuModel,
    output: BlockSize,
    output_size: usize,
    estimate: &WorkEstimate,
    executor: &dyn Executor,
) -> Split {
    let threads = cpu.threads_for(estimate.cycles.saturating_add(estimate.weight_cycles), executor);
    let task = estimate.task_size(cpu, output, threads);
    Split {
        region: RegionSize { rows: task.pixels, columns: task.channels * output_size },
        threads,
        scratch: 0,
    }
}

impl Workload for SingleStage {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let residual = inputs.get(1).copied();
        self.compute(&self.inputs(inputs[0], residual), outputs[0], scratch, executor);
        Ok(())
    }
}
