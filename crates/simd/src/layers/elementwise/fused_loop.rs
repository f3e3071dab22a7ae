//! Running a list of ops, block by block.
//!
//! ```text
//!   a thread's scratch:  │ temporary 0 │ temporary 1 │ temporary 2 │ a buffer for each input that needs one │
//! ```
//!
//! Op `i` writes to temporary `i % 3`, and the last one to the output. No allocation of registers is needed,
//! since the compiler uses every result within the next two ops.

use inferrite_core::DataType;
use inferrite_kernels::{Isa, NonTemporal};

use super::input::{InputBuffer, LoopInput, MAX_PERIOD_BYTES};
use super::slice_op::SliceOp;
use crate::cpu::CpuModel;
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
    /// An op that takes fewer than three has its last one repeated.
    pub arguments: [Argument; 3],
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
}

impl FusedLoop {
    pub fn new(cpu: &CpuModel, inputs: Vec<LoopInput>, ops: Vec<LoopOp>) -> Self {
        // What an op reads and what it writes stay in the first-level cache together.
        let block_bytes = cpu.l1_block_bytes / 2;
        let input_sizes = inputs.iter().map(|input| input.element_size);
        let widest = input_sizes.chain(ops.iter().map(|op| op.op.result_size())).max().unwrap_or(1);
        let uses_scratch = ops.len() > 1 || inputs.iter().any(LoopInput::needs_buffer);
        // A single op that reads its inputs in place takes a whole region in one call.
        let max_block_len = if uses_scratch { block_bytes / widest } else { usize::MAX };
        Self { isa: cpu.isa, inputs, ops, block_bytes, max_block_len }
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
        Split { scratch, ..context.split_flat(elements, self.output_size(), cycles) }
    }

    /// The scratch for all temporaries. The last op needs none.
    fn temporaries_bytes(&self) -> usize {
        TEMPORARIES.min(self.ops.len() - 1) * self.block_bytes
    }

    /// The scratch for one [`InputBuffer`].
    fn buffer_bytes(&self) -> usize {
        self.block_bytes + MAX_PERIOD_BYTES
    }

    /// The bytes in an element of the output.
    fn output_size(&self) -> usize {
        self.ops[self.ops.len() - 1].op.result_size()
    }

    /// Fills a region. `reads` holds the tensors that the workload reads. With `stores`, the last op writes past
    /// the cache if it can.
    pub fn run(&self, reads: &[&[u8]], mut region: OutputRegion<'_>, stores: Option<&NonTemporal>) {
        let (temporary_scratch, buffer_scratch) = region.scratch.split_at_mut(self.temporaries_bytes());
        let mut temporaries: [&mut [u8]; TEMPORARIES] = Default::default();
        for (temporary, bytes) in temporaries.iter_mut().zip(temporary_scratch.chunks_mut(self.block_bytes)) {
            *temporary = bytes;
        }
        let mut buffers: [InputBuffer; MAX_INPUTS] = Default::default();
        let buffered = buffers.iter_mut().zip(&self.inputs).filter(|(_, input)| input.needs_buffer());
        for ((buffer, _), bytes) in buffered.zip(buffer_scratch.chunks_mut(self.buffer_bytes())) {
            buffer.bytes = bytes;
        }

        let size = self.output_size();
        let mut position = region.first_byte / size;
        let mut to = region.bytes.row(0);
        while !to.is_empty() {
            let input_limits = self.inputs.iter().map(|input| input.max_block_len(position));
            let len = input_limits.fold(self.max_block_len.min(to.len() / size), usize::min);
            let mut input_blocks = [&[][..]; MAX_INPUTS];
            for ((block, input), buffer) in input_blocks.iter_mut().zip(&self.inputs).zip(&mut buffers) {
                *block = input.block(self.isa, reads, position, len, buffer);
            }
            let (output_block, rest) = to.split_at_mut(len * size);
            self.run_block(len, &input_blocks, &mut temporaries, output_block, stores);
            position += len;
            to = rest;
        }
    }

    /// Runs every op on one block of `len` elements.
    #[inline]
    fn run_block(
        &self,
        len: usize,
        inputs: &[&[u8]; MAX_INPUTS],
        temporaries: &mut [&mut [u8]; TEMPORARIES],
        output: &mut [u8],
        stores: Option<&NonTemporal>,
    ) {
        for (index, LoopOp { op, arguments }) in self.ops.iter().enumerate() {
            // Taking the target out of the array leaves the other temporaries free to be read.
            let target = std::mem::take(&mut temporaries[index % TEMPORARIES]);
            let arguments = arguments.map(|argument| match argument {
                Argument::Input(input) => inputs[input],
                Argument::Result(earlier) => {
                    &temporaries[earlier % TEMPORARIES][..len * self.ops[earlier].op.result_size()]
                }
            });
            if index + 1 == self.ops.len() {
                op.run(self.isa, arguments, output, stores);
            } else {
                op.run(self.isa, arguments, &mut target[..len * op.result_size()], None);
            }
            temporaries[index % TEMPORARIES] = target;
        }
    }
}
