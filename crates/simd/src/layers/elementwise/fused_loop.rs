//! Running a list of ops, block by block.
//!
//! ```text
//!   a thread's scratch:  │ temporary 0 │ temporary 1 │ temporary 2 │ a buffer for each input that needs one │
//! ```
//!
//! Op `i` writes to temporary `i % 3`, and the last one to the output. No allocation of registers is needed,
//! since the compiler uses every result within the next two ops.

use std::ops::Range;

use inferrite_core::DataType;
use inferrite_kernels::{Isa, NonTemporal};

use super::input::{InputBuffer, LoopInput, MAX_PERIOD_BYTES};
use super::slice_op::SliceOp;
use crate::cpu::CpuModel;
use crate::layers::encoding::elements_in;
use crate::layers::workload::{LayerContext, OutputRegion};
use crate::parallel::Split;

/// A run keeps a slice of each input on the stack, in an array of this length.
pub(super) const MAX_INPUTS: usize = 15;
/// Enough for two arguments and a result.
pub(super) const TEMPORARIES: usize = 3;

/// What an op reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Argument {
    /// The loop's input with this index.
    Input(usize),
    /// The result of the earlier op with this index.
    Result(usize),
}

/// An op with its arguments.
pub(super) struct LoopOp {
    pub op: SliceOp,
    /// One to three.
    pub arguments: Vec<Argument>,
    /// The op's [`SliceOp::result_size`].
    pub result_size: usize,
}

/// A compiled chain of elementwise layers.
pub(super) struct FusedLoop {
    isa: Isa,
    inputs: Vec<LoopInput>,
    /// At least one.
    ops: Vec<LoopOp>,
    /// The size of a temporary.
    block_bytes: usize,
    /// The most elements in a block.
    max_block_len: usize,
    /// The bytes in an element of the output.
    output_size: usize,
    /// Whether no input is broadcast.
    has_dense_inputs: bool,
}

impl FusedLoop {
    pub fn new(cpu: &CpuModel, inputs: Vec<LoopInput>, ops: Vec<LoopOp>) -> Self {
        // What an op reads and what it writes stay in the first-level cache together.
        let block_bytes = cpu.l1_block_bytes / 2;
        let input_sizes = inputs.iter().map(|input| input.element_size);
        let widest = input_sizes.chain(ops.iter().map(|op| op.result_size)).max().unwrap_or(1);
        let uses_scratch = ops.len() > 1 || inputs.iter().any(LoopInput::needs_buffer);
        // A single op that reads its inputs in place takes a whole region in one call.
        let max_block_len = if uses_scratch { block_bytes / widest } else { usize::MAX };
        let output_size = ops[ops.len() - 1].result_size;
        let has_dense_inputs = inputs.iter().all(LoopInput::is_dense);
        Self { isa: cpu.isa, inputs, ops, block_bytes, max_block_len, output_size, has_dense_inputs }
    }

    /// The name for the workload's record.
    pub fn algorithm(&self) -> &'static str {
        if matches!(self.ops[..], [LoopOp { op: SliceOp::Table(_), .. }]) { "table" } else { "elementwise" }
    }

    /// The type of the first op that does arithmetic, if one does.
    pub fn arithmetic(&self) -> Option<DataType> {
        self.ops.iter().find_map(|op| op.op.arithmetic())
    }

    /// How an output with this many elements is divided, as one row.
    pub fn split(&self, context: LayerContext, elements: usize) -> Split {
        let cycles_per_16: usize = self.ops.iter().map(|op| op.op.cycles_per_16_elements()).sum();
        let cycles = (elements / 16).saturating_mul(cycles_per_16);
        let buffers = self.inputs.iter().filter(|input| input.needs_buffer()).count();
        let scratch = self.temporaries_bytes() + buffers * self.buffer_bytes();
        Split { scratch, ..context.split_flat(elements, self.output_size, cycles) }
    }

    /// The scratch for all temporaries. The last op needs none.
    fn temporaries_bytes(&self) -> usize {
        TEMPORARIES.min(self.ops.len() - 1) * self.block_bytes
    }

    /// The scratch for one [`InputBuffer`].
    fn buffer_bytes(&self) -> usize {
        self.block_bytes + MAX_PERIOD_BYTES
    }

    /// Fills a region. `reads` holds the tensors that the workload reads. With `stores`, the last op writes past
    /// the cache if it can.
    pub fn run(&self, reads: &[&[u8]], mut region: OutputRegion<'_>, stores: Option<&NonTemporal>) {
        let size = self.output_size;
        let mut position = elements_in(region.first_byte, size);
        let mut to = region.bytes.row(0);
        let mut scratch = region.scratch;
        let mut take_scratch = |bytes: usize| scratch.split_off_mut(..bytes).unwrap_or_default();
        let mut temporaries: [&mut [u8]; TEMPORARIES] = Default::default();
        for temporary in temporaries.iter_mut().take(self.ops.len() - 1) {
            *temporary = take_scratch(self.block_bytes);
        }

        // Small layers are mostly like this, and setting up buffers would take longer than their ops.
        if self.has_dense_inputs {
            while !to.is_empty() {
                let len = self.max_block_len.min(elements_in(to.len(), size));
                let input_block = |index: usize| {
                    let input = &self.inputs[index];
                    &input.bytes(reads)[position * input.element_size..][..len * input.element_size]
                };
                let (output_block, rest) = to.split_at_mut(len * size);
                self.run_block(position..position + len, input_block, &mut temporaries, output_block, stores);
                position += len;
                to = rest;
            }
            return;
        }

        let mut buffers: [InputBuffer; MAX_INPUTS] = Default::default();
        for (buffer, _) in buffers.iter_mut().zip(&self.inputs).filter(|(_, input)| input.needs_buffer()) {
            buffer.bytes = take_scratch(self.buffer_bytes());
        }
        while !to.is_empty() {
            let input_limits = self.inputs.iter().map(|input| input.max_block_len(position));
            let len = input_limits.fold(self.max_block_len.min(elements_in(to.len(), size)), usize::min);
            let mut input_blocks = [&[][..]; MAX_INPUTS];
            for ((block, input), buffer) in input_blocks.iter_mut().zip(&self.inputs).zip(&mut buffers) {
                *block = input.block(self.isa, reads, position, len, buffer);
            }
            let (output_block, rest) = to.split_at_mut(len * size);
            self.run_block(
                position..position + len,
                |index| input_blocks[index],
                &mut temporaries,
                output_block,
                stores,
            );
            position += len;
            to = rest;
        }
    }

    /// Runs every op on one block, which has these positions. `input_block` gives the elements of the input with an index.
    #[inline(always)]
    fn run_block<'a>(
        &self,
        positions: Range<usize>,
        input_block: impl Fn(usize) -> &'a [u8],
        temporaries: &mut [&mut [u8]; TEMPORARIES],
        output: &mut [u8],
        stores: Option<&NonTemporal>,
    ) {
        let (position, len) = (positions.start, positions.len());
        for (index, LoopOp { op, arguments, result_size }) in self.ops.iter().enumerate() {
            let slot = index % TEMPORARIES;
            // Taking the target out of the array leaves the other temporaries free to be read.
            let target = std::mem::take(&mut temporaries[slot]);
            let mut slices = [&[][..]; 3];
            for (slice, &argument) in slices.iter_mut().zip(arguments) {
                *slice = match argument {
                    Argument::Input(input) => input_block(input),
                    Argument::Result(earlier) => {
                        &temporaries[earlier % TEMPORARIES][..len * self.ops[earlier].result_size]
                    }
                };
            }
            if index + 1 == self.ops.len() {
                op.run(self.isa, position, &slices, output, stores);
            } else {
                op.run(self.isa, position, &slices, &mut target[..len * result_size], None);
            }
            temporaries[slot] = target;
        }
    }
}
