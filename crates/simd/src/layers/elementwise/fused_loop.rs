//! Running kernels block by block.

use inferrite_core::DataType;
use inferrite_kernels::Bypass;

use super::kernel::Kernel;
use super::operand::{Buffer, LONGEST_PERIOD, Operand};
use crate::Isa;
use crate::layers::plan::{Planner, Tile};
use crate::parallel::Split;

pub(super) const MOST_OPERANDS: usize = 15;
/// Steps write to this many buffers in turn, so a result must be used by one of the next two steps.
pub(super) const TEMPORARIES: usize = 3;
/// The bytes of a block, in the program's widest type.
const BLOCK: usize = 8 << 10;

/// What a step reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Operand(usize),
    Step(usize),
}

pub(super) struct Step {
    pub kernel: Kernel,
    /// Those that the kernel has no use for repeat one that it has.
    pub sources: [Source; 3],
}

/// Steps, of which the last writes the output.
pub(super) struct Program {
    isa: Isa,
    operands: Vec<Operand>,
    steps: Vec<Step>,
    /// The most elements in a block.
    block: usize,
}

impl Program {
    pub fn new(isa: Isa, operands: Vec<Operand>, steps: Vec<Step>) -> Self {
        let sizes =
            operands.iter().map(|operand| operand.size).chain(steps.iter().map(|step| step.kernel.size()));
        let buffered = steps.len() > 1 || operands.iter().any(Operand::needs_buffer);
        let block = if buffered { BLOCK / sizes.max().unwrap_or(1) } else { usize::MAX };
        Self { isa, operands, steps, block }
    }

    /// The algorithm, and the type that is computed on, given the first input's.
    pub fn describe(&self, input: DataType) -> (&'static str, DataType) {
        let arithmetic = self.steps.iter().find_map(|step| match step.kernel {
            Kernel::Function(_) | Kernel::Floats(_) | Kernel::Bytes(_) | Kernel::CompareFloats(_) => {
                Some(DataType::F32)
            }
            Kernel::Integers(_) | Kernel::CompareIntegers(_) => Some(DataType::I64),
            _ => None,
        });
        let table = matches!(self.steps[..], [Step { kernel: Kernel::Table(_), .. }]);
        (if table { "table" } else { "elementwise" }, arithmetic.unwrap_or(input))
    }

    /// How an output with this many elements is divided, as one row.
    pub fn split(&self, planner: Planner, elements: usize) -> Split {
        let cycles = (elements / 16).saturating_mul(self.steps.iter().map(|step| step.kernel.cycles()).sum());
        let buffers = self.operands.iter().filter(|operand| operand.needs_buffer()).count();
        let scratch = self.temporaries() * BLOCK + buffers * (BLOCK + LONGEST_PERIOD);
        Split { scratch, ..planner.flat(elements, self.size(), cycles) }
    }

    fn temporaries(&self) -> usize {
        TEMPORARIES.min(self.steps.len() - 1)
    }

    /// The bytes in an element of the output.
    fn size(&self) -> usize {
        self.steps[self.steps.len() - 1].kernel.size()
    }

    pub fn run(&self, inputs: &[&[u8]], mut tile: Tile<'_>, bypass: Option<&Bypass>) {
        let (temporaries, rest) = tile.scratch.split_at_mut(self.temporaries() * BLOCK);
        let mut slots: [&mut [u8]; TEMPORARIES] = Default::default();
        slots.iter_mut().zip(temporaries.chunks_mut(BLOCK)).for_each(|(slot, bytes)| *slot = bytes);
        let mut buffers: [Buffer; MOST_OPERANDS] = Default::default();
        let needy = buffers.iter_mut().zip(&self.operands).filter(|(_, operand)| operand.needs_buffer());
        needy
            .zip(rest.chunks_mut(BLOCK + LONGEST_PERIOD))
            .for_each(|((buffer, _), bytes)| buffer.bytes = bytes);

        let (size, to) = (self.size(), tile.bytes.row(0));
        let (first, count, mut done) = (tile.column / size, to.len() / size, 0);
        while done < count {
            let reaches = self.operands.iter().map(|operand| operand.reach(first + done));
            let len = reaches.fold(self.block.min(count - done), usize::min);
            let mut blocks = [&[][..]; MOST_OPERANDS];
            for ((block, operand), buffer) in blocks.iter_mut().zip(&self.operands).zip(&mut buffers) {
                *block = operand.block(self.isa, inputs, first + done, len, buffer);
            }
            for (index, step) in self.steps.iter().enumerate() {
                let slot = std::mem::take(&mut slots[index % TEMPORARIES]);
                let sources = step.sources.map(|source| match source {
                    Source::Operand(operand) => blocks[operand],
                    Source::Step(earlier) => {
                        &slots[earlier % TEMPORARIES][..len * self.steps[earlier].kernel.size()]
                    }
                });
                let last = index + 1 == self.steps.len();
                let target = if last { &mut to[done * size..] } else { &mut *slot };
                step.kernel.run(
                    self.isa,
                    sources,
                    &mut target[..len * step.kernel.size()],
                    bypass.filter(|_| last),
                );
                slots[index % TEMPORARIES] = slot;
            }
            done += len;
        }
    }
}
