//! Recurrences, with `recurrence.cl` and `integer_lstm.cl`: kernels that loop over the steps.
//!
//! Work-groups cannot wait for each other, so each sequence in each direction has one. `recurrent_steps.cl` has what
//! the two kernels share.

use std::sync::Arc;

use inferrite_core::backend::{Operand, Operation, Unsupported};
use inferrite_core::layer::{
    Cell, Coupling, Direction, IntegerLstm, IntegerLstmOperands, Recurrence, RecurrenceDims,
    RecurrenceOperands,
};
use inferrite_core::{AlignedBytes, DataType, Result};

use super::ClaimedChain;
use crate::DeviceKind;
use crate::codegen::{BufferRef, Kernel, KernelSequence, files, stored_type};
use crate::driver::WorkSize;

/// The most 32-bit words of local memory that a group counts on: the 32 KiB that nearly every device has.
const MAX_LOCAL_WORDS: usize = 8 << 10;
/// Local memory is declared in multiples of this, so that few sizes need programs of their own.
const LOCAL_WORDS_GRANULE: usize = 1 << 10;

/// A driver may end a kernel that runs for seconds, so a launch gives each work-item about this many multiply-adds.
const WORK_PER_LAUNCH: usize = 1 << 15;
/// Beyond this many launches, each gets more work, so that a plan stays small.
const MAX_LAUNCHES: usize = 256;

/// Declines floats other than `f32`. The runtime casts around a recurrence on 16-bit ones.
pub(super) fn check(operation: &Operation<'_>) -> Result<(), Unsupported> {
    let sums = operation.input(0).info;
    if sums.dtype().is_float() && sums.dtype() != DataType::F32 {
        return Err(Unsupported::element("input", sums));
    }
    Ok(())
}

impl ClaimedChain<'_> {
    pub(super) fn recurrence(self, layer: &Recurrence) -> Result<KernelSequence> {
        let given = RecurrenceOperands::from_list(&self.head.inputs)?;
        let dims = layer.dims(given.sums.info.shape(), given.weights.info.shape());
        let mut sequence = KernelSequence::new("recurrence", DataType::F32);
        let mut kernel = self.stepping_kernel("recurrence", files::RECURRENCE, dims, &mut sequence);

        kernel.define("GATES", dims.gates);
        kernel.define_flag("IS_LSTM", layer.cell.is_lstm());
        kernel.define_flag("IS_GRU", matches!(layer.cell, Cell::Gru { .. }));
        kernel.define_flag("RESETS_FIRST", layer.cell == Cell::Gru { reset_after: false });
        kernel.define_flag("COUPLED", layer.cell != Cell::Lstm(Coupling::Separate));
        kernel.define_flag("FORGET_FIRST", layer.cell == Cell::Lstm(Coupling::InputFromForget));
        kernel.define_formula("GATE_ACTIVATION", &layer.gate_activation)?;
        kernel.define_formula("CANDIDATE_ACTIVATION", &layer.candidate_activation)?;
        kernel.define_formula("OUTPUT_ACTIVATION", &layer.output_activation)?;
        kernel.define_formula("FINISH_HIDDEN", &layer.finish_hidden)?;
        kernel.define_formula("FINISH_CELL", &layer.finish_cell)?;
        kernel.pass_int("directions", dims.directions);
        kernel.pass_int("backward_from", usize::from(layer.direction != Direction::Backward));
        kernel.pass_int(
            "normalized",
            (0..dims.gates).map(|gate| usize::from(layer.normalized[gate]) << gate).sum(),
        );
        kernel.pass_float("epsilon", layer.norm_epsilon);

        self.pass_matrix(&mut kernel, "weights", Some(given.weights))?;
        self.pass_matrix(&mut kernel, "projection", given.projection)?;
        for (name, operand) in [
            ("sums", Some(given.sums)),
            ("bias", given.bias),
            ("hidden", given.hidden),
            ("lengths", given.lengths),
            ("cell", given.cell),
            ("peepholes", given.peepholes),
            ("norm_scale", given.norm_scale),
            ("norm_bias", given.norm_bias),
            ("projection_bias", given.projection_bias),
        ] {
            pass_operand(&mut kernel, name, operand);
        }
        Ok(with_launches(sequence, &kernel, dims))
    }

    pub(super) fn integer_lstm(self, layer: &IntegerLstm) -> Result<KernelSequence> {
        let given = IntegerLstmOperands::from_list(&self.head.inputs)?;
        let dims = layer.dims(given.sums.info.shape(), given.weights.info.shape());
        let mut sequence = KernelSequence::new("recurrence", DataType::I8);
        let mut kernel = self.stepping_kernel("integer_lstm", files::INTEGER_LSTM, dims, &mut sequence);

        kernel.define_flag("COUPLED", layer.coupled);
        kernel.pass_int("cell_integer_bits", layer.cell_integer_bits as usize);
        kernel.pass_signed("cell_least", (*layer.cell_range.start()).into());
        kernel.pass_signed("cell_greatest", (*layer.cell_range.end()).into());
        kernel.pass_signed("projection_least", (*layer.projection_range.start()).into());
        kernel.pass_signed("projection_greatest", (*layer.projection_range.end()).into());
        kernel.pass_signed("hidden_zero_point", layer.hidden_zero_point.into());
        kernel.pass_signed("result_zero_point", layer.result_zero_point.into());

        self.pass_matrix(&mut kernel, "weights", Some(given.weights))?;
        self.pass_matrix(&mut kernel, "projection", given.projection)?;
        for (name, operand) in [
            ("sums", Some(given.sums)),
            ("sum_multipliers", Some(given.sum_multipliers)),
            ("weight_multipliers", Some(given.weight_multipliers)),
            ("result_multipliers", Some(given.result_multipliers)),
            ("hidden", Some(given.hidden)),
            ("cell", Some(given.cell)),
            ("gate_table", Some(given.gate_table)),
            ("candidate_table", Some(given.candidate_table)),
            ("cell_table", Some(given.cell_table)),
            ("peepholes", given.peepholes),
            ("peephole_multipliers", given.peephole_multipliers),
            ("projection_multipliers", given.projection_multipliers),
            ("projection_bias", given.projection_bias),
        ] {
            pass_operand(&mut kernel, name, operand);
        }
        Ok(with_launches(sequence, &kernel, dims))
    }

    /// A kernel with the outputs, and with all that `recurrent_steps.cl` expects but for the range of its steps.
    fn stepping_kernel(
        self,
        name: &'static str,
        file: &'static str,
        dims: RecurrenceDims,
        sequence: &mut KernelSequence,
    ) -> Kernel {
        /// Smaller groups would save nothing on a GPU, and each size is a program of its own.
        const MIN_GROUP_SIZE: usize = 64;

        let RecurrenceDims { steps, batch, directions, units, outputs, .. } = dims;
        let groups = directions * batch;
        let group_size =
            dims.width().next_power_of_two().max(MIN_GROUP_SIZE).min(self.device().default_group_size());
        let mut kernel = Kernel::new(name, file, WorkSize { groups, group_size });
        kernel.include(files::RECURRENT_STEPS);
        kernel.pass_int("steps", steps).pass_int("batch", batch).pass_int("units", units);
        kernel.pass_int("outputs", outputs).pass_int("width", dims.width());

        // The gates, the hidden state, and the input of a second product.
        let shared_words = dims.width() + outputs + units;
        let local_words = shared_words.next_multiple_of(LOCAL_WORDS_GRANULE);
        let available_words = (self.device().local_memory / size_of::<u32>()).min(MAX_LOCAL_WORDS);
        // One granule is left for the driver's own use.
        if local_words + LOCAL_WORDS_GRANULE <= available_words {
            kernel.define("LOCAL_WORDS", local_words);
        } else {
            kernel.define("LOCAL_WORDS", 0).pass_int("shared_words", shared_words);
            kernel.pass_output(
                "spill",
                "uint",
                sequence.allocate_scratch(groups * shared_words * size_of::<u32>()),
            );
        }

        let names = ["all_steps", "last_hidden", "last_cell"];
        for (position, (name, output)) in names.into_iter().zip(&self.head.outputs).enumerate() {
            // An empty tensor has no memory, but the pointer that is never used must still be valid.
            let buffer = match output.info.byte_len() {
                0 => sequence.allocate_scratch(1),
                bytes if position == 0 => BufferRef::Output { bytes },
                bytes => BufferRef::LaterOutput { index: position - 1, bytes },
            };
            kernel.pass_output(name, stored_type(output.info.dtype()), buffer);
        }
        kernel
    }

    /// Like [`pass_operand`], for weights of `[..., rows, terms]`, with their pitches.
    ///
    /// Neighbouring work-items take neighbouring rows. So a GPU gets constant weights transposed, and then reads them
    /// in whole cache lines.
    fn pass_matrix(self, kernel: &mut Kernel, name: &str, weights: Option<Operand<'_>>) -> Result<()> {
        let Some(weights) = weights else {
            pass_operand(kernel, name, None);
            return Ok(());
        };
        let shape = weights.info.shape();
        let (rows, terms) = (shape[shape.rank() - 2], shape[shape.rank() - 1]);
        let is_worth_packing = self.device().kind != DeviceKind::Cpu && shape.elements() > 0;
        let (row_pitch, term_pitch) = if let Some(constant) = weights.constant.filter(|_| is_worth_packing) {
            /// Tells these buffers from the products' in the weight cache.
            const TRANSPOSED: u64 = u64::MAX;

            let driver = self.context.driver();
            // A buffer serves only the OpenCL context that made it, for which the open device's address stands.
            let format = [Arc::as_ptr(driver).addr() as u64, TRANSPOSED, rows as u64, terms as u64];
            let buffer = self.weights.get_or_pack([constant.id()], &format, || {
                let packed = transposed(constant.read()?.bytes(), rows, terms, weights.info.dtype().size())?;
                Ok((driver.upload_constant(&packed)?, packed.len()))
            })?;
            kernel.define_flag(&presence_flag(name), true);
            kernel.pass_input(name, stored_type(weights.info.dtype()), BufferRef::Uploaded(buffer));
            (1, rows)
        } else {
            pass_operand(kernel, name, Some(weights));
            (terms, 1)
        };
        kernel
            .pass_int(&format!("{name}_row_pitch"), row_pitch)
            .pass_int(&format!("{name}_term_pitch"), term_pitch);
        Ok(())
    }
}

/// Passes an input if it is present, and defines the macro that says whether it is.
fn pass_operand(kernel: &mut Kernel, name: &str, operand: Option<Operand<'_>>) {
    kernel.define_flag(&presence_flag(name), operand.is_some());
    if let Some(operand) = operand {
        // An empty tensor has no memory, but the pointer that is never used must still be valid.
        let buffer =
            if operand.info.elements() == 0 { BufferRef::table(&[0u32]) } else { BufferRef::input(operand) };
        kernel.pass_input(name, stored_type(operand.info.dtype()), buffer);
    }
}

fn presence_flag(name: &str) -> String {
    format!("HAS_{}", name.to_uppercase())
}

/// Transposes each matrix of `rows` by `terms` elements of this size.
fn transposed(matrices: &[u8], rows: usize, terms: usize, size: usize) -> Result<AlignedBytes> {
    let mut packed = AlignedBytes::zeroed(matrices.len())?;
    for (from, to) in matrices.chunks(rows * terms * size).zip(packed.chunks_mut(rows * terms * size)) {
        for (row, elements) in from.chunks(terms * size).enumerate() {
            for (term, element) in elements.chunks(size).enumerate() {
                to[(term * rows + row) * size..][..size].copy_from_slice(element);
            }
        }
    }
    Ok(packed)
}

/// Appends a copy of the kernel for each range of steps. Without steps there is one, which copies the states.
fn with_launches(mut sequence: KernelSequence, kernel: &Kernel, dims: RecurrenceDims) -> KernelSequence {
    let rows_per_item = (dims.width() + dims.outputs).div_ceil(kernel.work.group_size);
    let work_per_step = rows_per_item * dims.outputs.max(dims.units);
    let steps_per_launch =
        (WORK_PER_LAUNCH / work_per_step.max(1)).max(dims.steps.div_ceil(MAX_LAUNCHES)).max(1);
    for first in (0..dims.steps.max(1)).step_by(steps_per_launch) {
        let mut launch = kernel.clone();
        launch.pass_int("first_turn", first).pass_int("end_turn", dims.steps.min(first + steps_per_launch));
        sequence = sequence.then(launch);
    }
    sequence
}
