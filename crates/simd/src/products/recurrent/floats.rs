//! The workload of a [`Recurrence`] on `f32`.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{
    Buffers, Context, Executor, Implementation, Operation, Prepared, Record, Workload,
};
use inferrite_core::layer::{Cell, Direction, Recurrence, RecurrenceDims, RecurrenceOperands};
use inferrite_core::{DataType, Result, ValueId};
use inferrite_kernels::MatMut;
use inferrite_kernels::product::{Lhs, ProductFormat};

use super::cell::{CellKernels, Parameters, StepInput, Stepper};
use super::schedule::{Schedule, Task};
use super::weights::{Layout, Matrices, WeightRows, Weights};
use super::{gate_cycles, read_position};
use crate::cpu::CpuModel;
use crate::parallel::padded;
use crate::products::scratch::take;

struct FloatRecurrence {
    kernels: CellKernels,
    direction: Direction,
    schedule: Schedule,
    /// Where each operand is among the values that a run reads. `sums` is the input itself if there is an
    /// `input_product`. The entries of the matrices mean nothing, since their [`Weights`] find them.
    positions: RecurrenceOperands<usize>,
    input_product: Option<InputProduct>,
    weights: Weights,
    /// See [`Parameters::later_weights`].
    later_weights: Option<Weights>,
    /// The scratch of one task.
    task_bytes: usize,
}

struct InputProduct {
    weights: Weights,
    features: usize,
    bias_position: Option<usize>,
}

/// The layouts of the products: see the fields of the same names above.
struct Layouts {
    input: Option<Layout>,
    weights: Layout,
    later: Option<Layout>,
}

impl Layouts {
    fn new(
        cpu: &CpuModel,
        cell: Cell,
        dims: &RecurrenceDims,
        features: Option<usize>,
        projects: bool,
    ) -> Self {
        let RecurrenceDims { units, outputs, .. } = *dims;
        let layout = |columns, depth| Layout::new(ProductFormat::f32(cpu.isa), columns, depth);
        let resets_first = cell == Cell::Gru { reset_after: false };
        Self {
            input: features.map(|features| layout(dims.width(), features)),
            weights: layout(if resets_first { dims.width() - units } else { dims.width() }, outputs),
            later: (resets_first || projects).then(|| layout(outputs, units)),
        }
    }

    fn step_cycles(&self, cpu: &CpuModel, schedule: &Schedule) -> usize {
        let cycles = |layout: Layout, steps: usize| {
            layout.cycles(cpu, steps * schedule.sequences, schedule.product_threads) / steps
        };
        self.input.map_or(0, |layout| cycles(layout, schedule.block_steps()))
            + cycles(self.weights, 1)
            + self.later.map_or(0, |layout| cycles(layout, 1))
            + schedule.sequences * gate_cycles(cpu, &schedule.dims)
    }
}

/// The workload for `operation`, and for the `product` before it if that is fused.
pub(super) fn create(
    cpu: &CpuModel,
    layer: &Recurrence,
    product: Option<&Operation<'_>>,
    operation: &Operation<'_>,
    context: &Context<'_>,
) -> Result<Prepared> {
    let given = RecurrenceOperands::from_list(&operation.inputs)?;
    let dims = layer.dims(given.sums.info.shape(), given.weights.info.shape());
    let features = product.map(|product| product.input(1).info.shape()[1]);
    let layouts = Layouts::new(cpu, layer.cell, &dims, features, given.projection.is_some());
    let schedule =
        Schedule::new(dims, context.executor.threads(), |schedule| layouts.step_cycles(cpu, schedule));

    let mut reads = Vec::new();
    let sums = product.map_or(given.sums, |product| product.input(0));
    let without_matrices = RecurrenceOperands { sums, weights: sums, projection: None, ..given };
    let positions = without_matrices.map(|operand| read_position(&mut reads, operand));
    let bias_position =
        product.and_then(|product| product.optional(2)).map(|bias| read_position(&mut reads, bias));

    let pack = |layout: Layout, operand, first: usize, steps: usize, reads: &mut Vec<ValueId>| {
        let split = layout.split(cpu, steps * schedule.sequences, schedule.product_threads);
        let rows = WeightRows { operand, directions: dims.directions, first, zero_point: 0 };
        Weights::new(layout, split, rows, reads, context)
    };
    let weights = pack(layouts.weights, given.weights, 0, 1, &mut reads)?;
    let later_weights = match (layouts.later, given.projection) {
        (Some(layout), Some(projection)) => Some(pack(layout, projection, 0, 1, &mut reads)?),
        (Some(layout), None) => Some(pack(layout, given.weights, dims.width() - dims.units, 1, &mut reads)?),
        (None, _) => None,
    };
    let mut input_product = None;
    let mut block_bytes = 0;
    if let (Some(product), Some(layout), Some(features)) = (product, layouts.input, features) {
        let weights = pack(layout, product.input(1), 0, schedule.block_steps(), &mut reads)?;
        input_product = Some(InputProduct { weights, features, bias_position });
        block_bytes = input_block_bytes(&schedule);
    }

    let kernels = CellKernels::new(cpu.isa, layer, dims)?;
    let task_bytes = kernels.scratch_bytes(schedule.sequences) + padded(block_bytes);
    let scratch_bytes = weights.scratch_bytes()
        + later_weights.as_ref().map_or(0, Weights::scratch_bytes)
        + schedule.scratch_bytes(task_bytes);
    let record = Record {
        algorithm: schedule.name().into(),
        instruction_set: cpu.isa.vector_name().into(),
        arithmetic: DataType::F32,
    };
    let direction = layer.direction;
    let workload = FloatRecurrence {
        kernels,
        direction,
        schedule,
        positions,
        input_product,
        weights,
        later_weights,
        task_bytes,
    };
    Ok(Prepared { implementation: Implementation::Host(Box::new(workload)), reads, scratch_bytes, record })
}

/// The size of the input's product for one block of one task.
fn input_block_bytes(schedule: &Schedule) -> usize {
    schedule.block_steps() * schedule.sequences * schedule.dims.width() * size_of::<f32>()
}

impl Workload for FloatRecurrence {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let mut scratch = scratch;
        let run = Run {
            workload: self,
            inputs,
            weights: self.weights.for_run(inputs, &mut scratch),
            later_weights: self.later_weights.as_ref().map(|weights| weights.for_run(inputs, &mut scratch)),
            input_weights: self
                .input_product
                .as_ref()
                .map(|product| product.weights.for_run(inputs, &mut scratch)),
        };
        self.schedule.run(executor, outputs, scratch, self.task_bytes, &|task| run.run_task(task))
    }
}

/// What the tasks of one run share.
struct Run<'a> {
    workload: &'a FloatRecurrence,
    inputs: &'a [&'a [u8]],
    weights: Matrices<'a>,
    later_weights: Option<Matrices<'a>>,
    input_weights: Option<Matrices<'a>>,
}

impl<'a> Run<'a> {
    fn run_task(&self, task: Task<'_>) {
        let Task { direction, sequences, mut all_steps, mut scratch, executor, .. } = task;
        let FloatRecurrence { kernels, schedule, positions, .. } = self.workload;
        let RecurrenceDims { batch, directions, outputs, .. } = schedule.dims;
        let (rows, width) = (sequences.len(), schedule.dims.width());

        let memory = kernels.memory(rows, &mut scratch);
        for (state, position) in
            [(&mut *memory.hidden, positions.hidden), (&mut *memory.cell, positions.cell)]
        {
            let start = (direction * batch + sequences.start) * (state.len() / rows);
            match self.input(position) {
                Some(initial) => state.copy_from_slice(&cast_slice(initial)[start..][..state.len()]),
                None => state.fill(0.0),
            }
        }
        let mut stepper = Stepper { kernels, parameters: self.parameters(direction), memory, rows, executor };
        let lengths = self.input(positions.lengths).map(|lengths| &cast_slice(lengths)[sequences.clone()]);
        let block_sums = take(&mut scratch, self.input_weights.map_or(0, |_| input_block_bytes(schedule)));
        let first_input = self.inputs[positions.sums];

        let is_backward = self.workload.direction.is_backward(direction);
        for block in schedule.blocks(is_backward) {
            if (task.should_stop)() {
                return;
            }
            // The block's first row, the distance to the next sequence's, and that to the next step's.
            let (sums, pitch, step_pitch): (&[f32], _, _) = if self.input_weights.is_some() {
                self.multiply_input(executor, direction, &sequences, &block, block_sums);
                (block_sums, width, rows * width)
            } else {
                let first_row = (block.start * batch + sequences.start) * directions + direction;
                (
                    &cast_slice(first_input)[first_row * width..],
                    directions * width,
                    batch * directions * width,
                )
            };
            for index in 0..block.len() {
                let index = if is_backward { block.len() - 1 - index } else { index };
                let input = StepInput {
                    step: block.start + index,
                    sums: &sums[index * step_pitch..],
                    pitch,
                    lengths,
                };
                if (0..rows).any(|row| input.is_running(row)) {
                    stepper.advance(&input);
                }
                let output: &mut [f32] = cast_slice_mut(all_steps.row(input.step));
                output.copy_from_slice(stepper.memory.hidden);
                for row in (0..rows).filter(|&row| !input.is_running(row)) {
                    output[row * outputs..][..outputs].fill(0.0);
                }
            }
        }
        for (mut last, state) in
            [(task.last_hidden, stepper.memory.hidden), (task.last_cell, stepper.memory.cell)]
        {
            last.row(0).copy_from_slice(cast_slice(state));
        }
    }

    /// Writes the input's product for a block of steps, with a row for each of these sequences in each step.
    fn multiply_input(
        &self,
        executor: &dyn Executor,
        direction: usize,
        sequences: &Range<usize>,
        block: &Range<usize>,
        sums: &mut [f32],
    ) {
        let FloatRecurrence { schedule: Schedule { dims, .. }, positions, input_product, .. } = self.workload;
        let (Some(product), Some(weights)) = (input_product, self.input_weights) else { return };
        let row_bytes = product.features * size_of::<f32>();
        let x = &self.inputs[positions.sums][(block.start * dims.batch + sequences.start) * row_bytes..];
        let mut lhs = Lhs::matrix(x, row_bytes, product.features);
        if sequences.len() < dims.batch {
            lhs = Lhs { rows_per_line: sequences.len(), line_pitch: dims.batch * row_bytes, ..lhs };
        }
        let bias = self.vector(product.bias_position, direction);
        let sums = MatMut::new(sums, block.len() * sequences.len(), dims.width());
        let weights = weights.of_direction(direction);
        if sums.rows() == 1 {
            weights.multiply(executor, 0, cast_slice(&x[..row_bytes]), bias, sums);
        } else {
            weights.multiply_strided(executor, &lhs, bias, sums);
        }
    }

    fn parameters(&self, direction: usize) -> Parameters<'a> {
        let positions = &self.workload.positions;
        let vector = |position| self.vector(position, direction);
        Parameters {
            weights: self.weights.of_direction(direction),
            later_weights: self.later_weights.map(|weights| weights.of_direction(direction)),
            bias: vector(positions.bias),
            peepholes: vector(positions.peepholes),
            norm_scale: vector(positions.norm_scale),
            norm_bias: vector(positions.norm_bias),
            projection_bias: vector(positions.projection_bias),
        }
    }

    fn input(&self, position: Option<usize>) -> Option<&'a [u8]> {
        position.map(|position| self.inputs[position])
    }

    /// One direction's part of an input that has a vector for each.
    fn vector(&self, position: Option<usize>, direction: usize) -> Option<&'a [f32]> {
        let all: &[f32] = cast_slice(self.input(position)?);
        let len = all.len() / self.workload.direction.count();
        Some(&all[direction * len..][..len])
    }
}
