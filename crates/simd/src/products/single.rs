//! The workload that runs one stage, from a whole input to a whole output, on as many threads as pay.

use std::sync::Arc;

use inferrite_core::backend::{Buffers, Context, Executor, Prepared, Record, Workload};
use inferrite_core::{Result, ValueId};
use inferrite_kernels::{MatMut, RegionSize};

use super::algorithm::create_stage;
use super::arithmetic::Arithmetic;
use super::fused::FusedProduct;
use super::geometry::Geometry;
use super::partition::{BlockSize, WorkEstimate};
use super::scratch::take;
use super::stage::{self, ComputedOperands, OutputIndex, Pixels, Stage, StageInputs};
use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};

/// A stage, and the division of its output. It is a workload by itself, and the core of those that do more.
pub(super) struct SingleStage {
    stage: Arc<dyn Stage>,
    places: OperandPlaces,
    input_pixel_bytes: usize,
    /// See [`Stage::prepared_bytes`].
    prepared_bytes: usize,
    output: BlockSize,
    /// The bytes of an output element.
    output_size: usize,
    split: Split,
}

/// Where a stage's other operands are among the tensors that its workload reads.
#[derive(Clone, Copy, Default)]
pub(super) struct OperandPlaces {
    pub residual: Option<usize>,
    pub weights: Option<usize>,
    pub bias: Option<usize>,
    pub gate: Option<usize>,
}

impl SingleStage {
    pub fn new(cpu: &CpuModel, product: &FusedProduct<'_>, context: &Context<'_>) -> Result<Self> {
        let stage = create_stage(cpu, product, context)?;
        let places = OperandPlaces { residual: product.residual.map(|_| 1), ..OperandPlaces::default() };
        Ok(Self::of(cpu, stage, &product.geometry, &product.arithmetic, places, context.executor))
    }

    /// Divides the output of a stage that has been made.
    pub fn of(
        cpu: &CpuModel,
        stage: Box<dyn Stage>,
        geometry: &Geometry,
        arithmetic: &Arithmetic,
        places: OperandPlaces,
        executor: &dyn Executor,
    ) -> Self {
        let output = BlockSize { pixels: geometry.output_pixels(), channels: geometry.output_channels };
        let output_size = arithmetic.output_size();
        Self {
            split: divide(cpu, &*stage, output, output_size, &stage.estimate(cpu), executor),
            input_pixel_bytes: geometry.input_channels * arithmetic.input_size(),
            prepared_bytes: stage.prepared_bytes(),
            stage: stage.into(),
            places,
            output,
            output_size,
        }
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
        let split = divide(cpu, self.stage(), output, self.output_size, estimate, executor);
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
        padded(self.prepared_bytes) + self.split.scratch_bytes()
    }

    pub fn record(&self) -> Record {
        self.stage.record()
    }

    pub fn into_prepared(self, reads: Vec<ValueId>) -> Prepared {
        let scratch_bytes = self.scratch_bytes();
        let record = self.record();
        stage::prepared(self, reads, scratch_bytes, record)
    }

    /// Whole tensors, as [`Self::compute`] takes them: an input, and the others from all that the workload reads.
    #[inline]
    pub fn inputs<'a>(&self, input: &'a [u8], tensors: &[&'a [u8]]) -> StageInputs<'a> {
        let tensor = |place: Option<usize>| place.map(|place| tensors[place]);
        let OperandPlaces { residual, weights, bias, gate } = self.places;
        let computed = ComputedOperands {
            weights: tensor(weights).unwrap_or_default(),
            bias: tensor(bias),
            gate: tensor(gate).unwrap_or_default(),
            prepared: &[],
        };
        StageInputs {
            computed,
            ..StageInputs::new(Pixels::whole(input, self.input_pixel_bytes), tensor(residual))
        }
    }

    #[inline]
    pub fn compute(
        &self,
        inputs: &StageInputs<'_>,
        output: &mut [u8],
        scratch: &mut [u8],
        executor: &dyn Executor,
    ) {
        let output = MatMut::new(output, self.output.pixels, self.output.channels * self.output_size);
        self.compute_into(inputs, output, scratch, executor);
    }

    /// [`Self::compute`] for an output with a row for each pixel. Some stages need those to adjoin.
    #[inline]
    pub fn compute_into(
        &self,
        inputs: &StageInputs<'_>,
        output: MatMut<'_, u8>,
        mut scratch: &mut [u8],
        executor: &dyn Executor,
    ) {
        let with_prepared;
        let inputs = if self.prepared_bytes == 0 {
            inputs
        } else {
            let prepared = take(&mut scratch, self.prepared_bytes);
            self.stage.prepare(inputs, prepared, executor);
            with_prepared =
                StageInputs { computed: ComputedOperands { prepared, ..inputs.computed }, ..*inputs };
            &with_prepared
        };
        self.split.run(executor, output, scratch, &|origin, block, scratch| {
            let at = OutputIndex { pixel: origin.row, channel: origin.column / self.output_size };
            self.stage.run(inputs, at, block, scratch);
        });
    }
}

/// The threads and tasks for an output whose elements have `output_size` bytes.
fn divide(
    cpu: &CpuModel,
    stage: &dyn Stage,
    output: BlockSize,
    output_size: usize,
    estimate: &WorkEstimate,
    executor: &dyn Executor,
) -> Split {
    let threads = cpu.threads_for(estimate.cycles.saturating_add(estimate.weight_cycles), executor);
    let task = if stage.packs_in_each_task() {
        estimate.tall_task_size(cpu, output, threads)
    } else {
        estimate.task_size(cpu, output, threads)
    };
    Split {
        region: RegionSize { rows: task.pixels, columns: task.channels * output_size },
        threads,
        scratch: stage.scratch_bytes(),
    }
}

impl Workload for SingleStage {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        self.compute(&self.inputs(inputs[0], inputs), outputs[0], scratch, executor);
        Ok(())
    }
}
