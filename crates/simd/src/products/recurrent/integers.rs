//! The workload of an [`IntegerLstm`], whose documentation has the arithmetic.

use std::ops::{Range, RangeInclusive};

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{
    Buffers, Context, Executor, Implementation, Operation, Prepared, Record, Workload,
};
use inferrite_core::layer::{Coupling, IntegerLstm, IntegerLstmOperands, RecurrenceDims};
use inferrite_core::{DataType, Result};
use inferrite_kernels::product::ProductFormat;
use inferrite_kernels::recurrent::{Multipliers, add_rescaled, update_integer_cell};
use inferrite_kernels::{Isa, MatMut};

use super::schedule::{Schedule, Task};
use super::weights::{Layout, Matrices, WeightRows, Weights};
use super::{gate_cycles, read_position};
use crate::cpu::CpuModel;
use crate::products::scratch::{take, total_bytes};

const I8_RANGE: RangeInclusive<i32> = i8::MIN as i32..=i8::MAX as i32;
const I16_RANGE: RangeInclusive<i32> = i16::MIN as i32..=i16::MAX as i32;

struct IntegerRecurrence {
    isa: Isa,
    layer: IntegerLstm,
    schedule: Schedule,
    /// Where each operand is among the values that a run reads. `sums` is the input itself if there is an
    /// `input_product`. The entries of the matrices mean nothing, since their
    /// [`Weights`] find them.
    positions: IntegerLstmOperands<usize>,
    input_product: Option<InputProduct>,
    weights: Weights,
    projection: Option<Weights>,
    /// The longer of the two products' encoded rows.
    encoded_row_bytes: usize,
}

struct InputProduct {
    weights: Weights,
    features: usize,
    encoded_row_bytes: usize,
    bias_position: Option<usize>,
}

/// The workload for `operation`, and for the `product` before it if that is fused.
pub(super) fn create(
    cpu: &CpuModel,
    layer: &IntegerLstm,
    product: Option<&Operation<'_>>,
    operation: &Operation<'_>,
    context: &Context<'_>,
) -> Result<Prepared> {
    let given = IntegerLstmOperands::from_list(&operation.inputs)?;
    let dims = layer.dims(given.sums.info.shape(), given.weights.info.shape());
    let format = ProductFormat::int8(cpu.isa);
    let layout = Layout::new(format, dims.width(), dims.outputs);
    let projection_layout = Layout::new(format, dims.outputs, dims.units);
    let features = product.map_or(0, |product| product.input(1).info.shape()[1]);
    let input_layout = Layout::new(format, dims.width(), features);
    let schedule = Schedule::new(dims, context.executor.threads(), |schedule| {
        /// Against floats, for rounding in 64 bits and looking up one element at a time.
        const GATE_SLOWDOWN: usize = 4;

        let cycles = |layout: Layout, steps: usize| {
            layout.cycles(cpu, steps * schedule.sequences, schedule.product_threads) / steps
        };
        product.map_or(0, |_| cycles(input_layout, schedule.block_steps()))
            + cycles(layout, 1)
            + given.projection.map_or(0, |_| cycles(projection_layout, 1))
            + schedule.sequences * GATE_SLOWDOWN * gate_cycles(cpu, &dims)
    });

    let mut reads = Vec::new();
    let sums = product.map_or(given.sums, |product| product.input(0));
    let without_matrices = IntegerLstmOperands { sums, weights: sums, projection: None, ..given };
    let positions = without_matrices.map(|operand| read_position(&mut reads, operand));
    let bias_position =
        product.and_then(|product| product.optional(2)).map(|bias| read_position(&mut reads, bias));
    let mut pack = |layout: Layout, operand, zero_point, steps: usize| {
        let split = layout.split(cpu, steps * schedule.sequences, schedule.product_threads);
        Weights::new(
            layout,
            split,
            WeightRows { operand, directions: 1, first: 0, zero_point },
            &mut reads,
            context,
        )
    };
    let mut input_product = None;
    if let Some(product) = product {
        let zero_point = sums.info.quantization().map_or(0, |quantization| quantization.zero_point(0) as i8);
        let weights = pack(input_layout, product.input(1), zero_point, schedule.block_steps())?;
        input_product = Some(InputProduct {
            weights,
            features,
            encoded_row_bytes: input_layout.row_bytes(),
            bias_position,
        });
    }
    let workload = IntegerRecurrence {
        isa: cpu.isa,
        layer: layer.clone(),
        schedule,
        positions,
        input_product,
        weights: pack(layout, given.weights, layer.hidden_zero_point, 1)?,
        projection: given
            .projection
            .map(|projection| pack(projection_layout, projection, layer.result_zero_point, 1))
            .transpose()?,
        encoded_row_bytes: layout.row_bytes().max(projection_layout.row_bytes()),
    };
    let scratch_bytes = workload.weights.scratch_bytes()
        + workload.projection.as_ref().map_or(0, Weights::scratch_bytes)
        + schedule.scratch_bytes(workload.task_bytes());
    let record = Record {
        algorithm: schedule.name().into(),
        instruction_set: format.instruction_name().into(),
        arithmetic: DataType::I8,
    };
    Ok(Prepared { implementation: Implementation::Host(Box::new(workload)), reads, scratch_bytes, record })
}

/// A task's memory. The first five have a row for each sequence.
struct Memory<'a> {
    hidden: &'a mut [i8],
    cell: &'a mut [i16],
    /// What a projection multiplies.
    results: &'a mut [i8],
    /// The rows of a product, in its instruction's type.
    encoded: &'a mut [u8],
    /// The exact sums of a product.
    products: &'a mut [i32],
    /// The sums of all gates of one sequence, which become their values.
    gates: &'a mut [i32],
    /// Two rows as long as either state.
    spare: &'a mut [i32],
}

impl IntegerRecurrence {
    /// The size of each field of a [`Memory`].
    fn buffer_bytes(&self, rows: usize) -> [usize; 7] {
        let dims = self.schedule.dims;
        let RecurrenceDims { units, outputs, .. } = dims;
        [
            rows * outputs,
            rows * units * size_of::<i16>(),
            rows * units,
            rows * self.encoded_row_bytes,
            rows * dims.width().max(outputs) * size_of::<i32>(),
            dims.width() * size_of::<i32>(),
            2 * units.max(outputs) * size_of::<i32>(),
        ]
    }

    /// The sizes of a block's input, in its instruction's type, and of its product. Both are zero unless that is fused.
    fn block_bytes(&self) -> [usize; 2] {
        let Some(product) = &self.input_product else { return [0; 2] };
        let rows = self.schedule.block_steps() * self.schedule.sequences;
        [rows * product.encoded_row_bytes, rows * self.schedule.dims.width() * size_of::<i32>()]
    }

    fn task_bytes(&self) -> usize {
        total_bytes(self.block_bytes()) + total_bytes(self.buffer_bytes(self.schedule.sequences))
    }

    fn memory<'a>(&self, rows: usize, mut scratch: &'a mut [u8]) -> Memory<'a> {
        let [hidden, cell, results, encoded, products, gates, spare] =
            self.buffer_bytes(rows).map(|bytes| take::<u8>(&mut scratch, bytes));
        Memory {
            hidden: cast_slice_mut(hidden),
            cell: cast_slice_mut(cell),
            results: cast_slice_mut(results),
            encoded,
            products: cast_slice_mut(products),
            gates: cast_slice_mut(gates),
            spare: cast_slice_mut(spare),
        }
    }
}

impl Workload for IntegerRecurrence {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let mut scratch = scratch;
        let run = Run {
            workload: self,
            given: self.positions.map(|position| inputs[position]),
            input_weights: self
                .input_product
                .as_ref()
                .map(|product| product.weights.for_run(inputs, &mut scratch)),
            input_bias: self
                .input_product
                .as_ref()
                .and_then(|product| Some(cast_slice(inputs[product.bias_position?]))),
            weights: self.weights.for_run(inputs, &mut scratch),
            projection: self.projection.as_ref().map(|weights| weights.for_run(inputs, &mut scratch)),
        };
        self.schedule.run(executor, outputs, scratch, self.task_bytes(), &|task| run.run_task(task))
    }
}

/// What the tasks of one run share.
struct Run<'a> {
    workload: &'a IntegerRecurrence,
    given: IntegerLstmOperands<&'a [u8]>,
    input_weights: Option<Matrices<'a>>,
    input_bias: Option<&'a [i32]>,
    weights: Matrices<'a>,
    projection: Option<Matrices<'a>>,
}

impl Run<'_> {
    fn run_task(&self, mut task: Task<'_>) {
        let schedule = &self.workload.schedule;
        let RecurrenceDims { batch, units, outputs, .. } = schedule.dims;
        let (first, rows, width) = (task.sequences.start, task.sequences.len(), schedule.dims.width());
        let [encoded_bytes, sums_bytes] = self.workload.block_bytes();
        let encoded_block = take(&mut task.scratch, encoded_bytes);
        let block_sums = take(&mut task.scratch, sums_bytes);
        let mut memory = self.workload.memory(rows, task.scratch);
        memory.hidden.copy_from_slice(&cast_slice(self.given.hidden)[first * outputs..][..rows * outputs]);
        memory.cell.copy_from_slice(&cast_slice(self.given.cell)[first * units..][..rows * units]);
        let weights = self.weights.of_direction(0);
        let projection = self.projection.map(|weights| weights.of_direction(0));

        for block in schedule.blocks(false) {
            if (task.should_stop)() {
                return;
            }
            // The block's first row, and the distance to the next step's.
            let (sums, step_pitch): (&[i32], _) = if self.input_weights.is_some() {
                self.multiply_input(task.executor, &task.sequences, block.clone(), encoded_block, block_sums);
                (block_sums, rows * width)
            } else {
                (&cast_slice(self.given.sums)[(block.start * batch + first) * width..], batch * width)
            };
            for (step, sums) in block.zip(sums.chunks(step_pitch)) {
                let products = MatMut::new(memory.products, rows, width);
                weights.multiply_integers(
                    task.executor,
                    memory.hidden.chunks(outputs),
                    memory.encoded,
                    products,
                );
                (0..rows).for_each(|row| self.advance(row, &sums[row * width..][..width], &mut memory));
                if let Some(projection) = projection {
                    let products = MatMut::new(memory.products, rows, outputs);
                    projection.multiply_integers(
                        task.executor,
                        memory.results.chunks(units),
                        memory.encoded,
                        products,
                    );
                    (0..rows).for_each(|row| self.finish_projection(row, &mut memory));
                } else {
                    std::mem::swap(&mut memory.hidden, &mut memory.results);
                }
                task.all_steps.row(step).copy_from_slice(cast_slice(memory.hidden));
            }
        }
        task.last_hidden.row(0).copy_from_slice(cast_slice(memory.hidden));
        task.last_cell.row(0).copy_from_slice(cast_slice(memory.cell));
    }

    /// Writes the input's product for a block of steps, with a row for each of these sequences in each step.
    fn multiply_input(
        &self,
        executor: &dyn Executor,
        sequences: &Range<usize>,
        block: Range<usize>,
        encoded: &mut [u8],
        sums: &mut [i32],
    ) {
        let (Some(product), Some(weights)) = (&self.workload.input_product, self.input_weights) else {
            return;
        };
        let dims = self.workload.schedule.dims;
        let x: &[i8] = cast_slice(self.given.sums);
        let mut sums = MatMut::new(sums, block.len() * sequences.len(), dims.width());
        let row_numbers =
            block.flat_map(|step| sequences.clone().map(move |sequence| step * dims.batch + sequence));
        let rows = row_numbers.map(|row| &x[row * product.features..][..product.features]);
        weights.of_direction(0).multiply_integers(executor, rows, encoded, sums.reborrow());
        if let Some(bias) = self.input_bias {
            (0..sums.rows()).for_each(|row| add_wrapping(sums.row(row), bias));
        }
    }

    /// Takes one sequence from its two products to its next cell state and its result.
    fn advance(&self, row: usize, input: &[i32], memory: &mut Memory<'_>) {
        let IntegerRecurrence { isa, ref layer, schedule: Schedule { dims, .. }, .. } = *self.workload;
        let RecurrenceDims { gates: gate_count, units, .. } = dims;
        let given = &self.given;
        let gates = &mut *memory.gates;
        let cell = &mut memory.cell[row * units..][..units];
        let (spare, results) = memory.spare[..2 * units].split_at_mut(units);

        gates.fill(0);
        add_rescaled(isa, gates, input, multipliers(given.sum_multipliers, 0), I16_RANGE);
        let products = &memory.products[row * input.len()..];
        add_rescaled(isa, gates, products, multipliers(given.weight_multipliers, 0), I16_RANGE);
        for gate in (0..gate_count).filter(|&gate| gate != Coupling::OUTPUT_GATE) {
            self.activate(gate, &mut gates[gate * units..][..units], cell, spare);
        }

        let gate = |gate: usize| &gates[gate * units..][..units];
        let (input_gate, forget_gate) = if layer.coupled {
            spare.iter_mut().zip(gate(0)).for_each(|(input, forget)| *input = forget ^ i32::from(i16::MAX));
            (&*spare, gate(0))
        } else {
            (gate(0), gate(Coupling::FORGET_GATE))
        };
        let factors = [forget_gate, input_gate, gate(gate_count - 1)];
        update_integer_cell(isa, cell, factors, layer.cell_integer_bits, layer.cell_range.clone());

        let output = &mut gates[Coupling::OUTPUT_GATE * units..][..units];
        self.activate(Coupling::OUTPUT_GATE, output, cell, spare);
        let cell_table = table(given.cell_table);
        output.iter_mut().zip(&*cell).for_each(|(output, &cell)| *output *= look_up(cell_table, cell.into()));
        results.fill(layer.result_zero_point.into());
        add_rescaled(isa, results, output, multipliers(given.result_multipliers, 0), I8_RANGE);
        narrow(results, &mut memory.results[row * units..][..units]);
    }

    /// Turns the sums of one gate into its values, by way of its peephole.
    fn activate(&self, gate: usize, sums: &mut [i32], cell: &[i16], spare: &mut [i32]) {
        let given = &self.given;
        let is_candidate = gate == self.workload.schedule.dims.gates - 1;
        if let (Some(peepholes), Some(all), false) =
            (given.peepholes, given.peephole_multipliers, is_candidate)
        {
            let first = gate * sums.len();
            let peepholes = &cast_slice::<_, i16>(peepholes)[first..];
            for ((product, &peephole), &cell) in spare.iter_mut().zip(peepholes).zip(cell) {
                *product = i32::from(peephole) * i32::from(cell);
            }
            add_rescaled(self.workload.isa, sums, spare, multipliers(all, first), I16_RANGE);
        }
        let table = table(if is_candidate { given.candidate_table } else { given.gate_table });
        sums.iter_mut().for_each(|sum| *sum = look_up(table, *sum));
    }

    /// Takes one sequence from the exact sums of its projection to its next hidden state.
    fn finish_projection(&self, row: usize, memory: &mut Memory<'_>) {
        let IntegerRecurrence { isa, ref layer, schedule: Schedule { dims, .. }, .. } = *self.workload;
        let (Some(bias), Some(all)) = (self.given.projection_bias, self.given.projection_multipliers) else {
            return;
        };
        let sums = &mut memory.products[row * dims.outputs..][..dims.outputs];
        add_wrapping(sums, cast_slice(bias));
        let hidden = &mut memory.spare[..dims.outputs];
        hidden.fill(layer.hidden_zero_point.into());
        let range = i32::from(*layer.projection_range.start())..=i32::from(*layer.projection_range.end());
        add_rescaled(isa, hidden, sums, multipliers(all, 0), range);
        narrow(hidden, &mut memory.hidden[row * dims.outputs..][..dims.outputs]);
    }
}

/// An operand's multipliers, from this position on.
fn multipliers(bytes: &[u8], first: usize) -> Multipliers<'_> {
    let (mantissas, exponents) = bytes.split_at(bytes.len() / 2);
    Multipliers { mantissas: &cast_slice(mantissas)[first..], exponents: &cast_slice(exponents)[first..] }
}

/// Its known length spares each look-up a check.
#[inline]
fn table(bytes: &[u8]) -> &[i16] {
    &cast_slice(bytes)[..IntegerLstm::TABLE_LEN]
}

#[inline]
fn look_up(table: &[i16], x: i32) -> i32 {
    table[usize::from(x as u16)].into()
}

fn add_wrapping(sums: &mut [i32], terms: &[i32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.wrapping_add(term));
}

/// Copies numbers that fit in an `i8`.
fn narrow(from: &[i32], to: &mut [i8]) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = from as i8);
}
