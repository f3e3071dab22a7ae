//! Recurrences: one workload that loops over the steps of an LSTM, a GRU or a plain RNN.
//!
//! | File | What it holds |
//! |---|---|
//! | `schedule.rs` | How the sequences, or else each product, are divided between threads. Read it first |
//! | `weights.rs` | A matrix of weights: its packing, what multiplying by it costs, and that product |
//! | `floats.rs` | The workload of a [`Layer::Recurrence`] |
//! | `cell.rs`, `formula.rs` | What one step of that computes, and its activations |
//! | `integers.rs` | The workload of a [`Layer::IntegerLstm`] |
//!
//! If the input's product comes just before a recurrence, the workload does that too, for one block of steps at a time.
//! The sums are then read from the cache that they were written to, and those of all steps need no memory.

mod cell;
mod floats;
mod formula;
mod integers;
mod schedule;
mod weights;

use inferrite_core::backend::{Context, Operand, Operation, Prepared, Unsupported};
use inferrite_core::layer::RecurrenceDims;
use inferrite_core::{DataType, Layer, Quantization, Result, ValueId};

use crate::cpu::CpuModel;

/// Whether a recurrence is supported, and if not, why. The runtime casts around one on 16-bit floats.
pub(crate) fn check(operation: &Operation<'_>) -> Result<(), Unsupported> {
    let sums = operation.input(0).info;
    if sums.dtype().is_float() && sums.dtype() != DataType::F32 {
        return Err(Unsupported::element("input", sums));
    }
    // Either state alone can be empty, if there is a projection between them.
    match operation.outputs[1..].iter().find(|state| state.info.elements() == 0) {
        Some(state) if !operation.has_empty_outputs() => Err(Unsupported::element("empty state", state.info)),
        _ => Ok(()),
    }
}

/// Whether a chain starts with a product that the recurrence after it can take into its loop.
pub(crate) fn fuses_input_product(chain: &[Operation<'_>]) -> bool {
    let [product, recurrence, ..] = chain else { return false };
    let Layer::MatMul(matmul) = product.layer else { return false };
    let (x, weights) = (product.input(0).info, product.input(1));
    let has_suitable_types = match recurrence.layer {
        Layer::Recurrence(_) => weights.info.dtype() == DataType::F32,
        Layer::IntegerLstm(_) => {
            let is_symmetric = |scales: &Quantization| scales.zero_points().iter().all(|&zero| zero == 0);
            [x.dtype(), weights.info.dtype()] == [DataType::I8; 2]
                && weights.info.quantization().is_some_and(is_symmetric)
                && product.optional(2).is_none_or(|bias| bias.info.dtype() == DataType::I32)
        }
        _ => false,
    };
    let is_plain_matrix =
        weights.constant.is_some() && weights.info.rank() == 2 && weights.info.elements() > 0;
    let reads_sums =
        |position| recurrence.optional(position).is_some_and(|input| input.id == product.output().id);
    let reads_only_as_sums = reads_sums(0) && !(1..recurrence.inputs.len()).any(reads_sums);
    has_suitable_types && is_plain_matrix && matmul.transpose_b && !matmul.transpose_a && reads_only_as_sums
}

/// The workload for a recurrence, alone or after [its input's product](fuses_input_product). `None` for any other
/// chain.
pub(crate) fn create(
    cpu: &CpuModel,
    chain: &[Operation<'_>],
    context: &Context<'_>,
) -> Option<Result<Prepared>> {
    let (last, before) = chain.split_last()?;
    let checked = || check(last).map_err(Into::into);
    match last.layer {
        Layer::Recurrence(layer) => {
            Some(checked().and_then(|()| floats::create(cpu, layer, before.first(), last, context)))
        }
        Layer::IntegerLstm(layer) => {
            Some(checked().and_then(|()| integers::create(cpu, layer, before.first(), last, context)))
        }
        _ => None,
    }
}

/// About how many cycles the passes after the products take, in one step of one sequence.
fn gate_cycles(cpu: &CpuModel, dims: &RecurrenceDims) -> usize {
    const CYCLES_PER_VECTOR: usize = 16;
    /// Calls, and waiting for the last results of each pass.
    const CYCLES_PER_ROW: usize = 100;

    dims.width() / cpu.isa.lanes() * CYCLES_PER_VECTOR + CYCLES_PER_ROW
}

/// The position of an operand among the values that a workload reads, to which it is added if it is new.
fn read_position(reads: &mut Vec<ValueId>, operand: Operand<'_>) -> usize {
    reads.iter().position(|&read| read == operand.id).unwrap_or_else(|| {
        reads.push(operand.id);
        reads.len() - 1
    })
}
