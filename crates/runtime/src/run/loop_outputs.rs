//! Where a loop's outputs go. Each iteration's plan writes its scanned values straight to their places in them.

use inferrite_core::{Error as CoreError, Shape, Tensor, TensorInfo, TensorMut, ensure};

use super::execute::check_output;
use crate::error::{Error, Result};
use crate::memory::HostBlocks;
use crate::program::RunValue;

/// The last carried values, and then a stack for each scanned value.
pub(crate) enum LoopOutputs<'a, 'b> {
    /// Tensors of the runner's. The stacks grow with each iteration.
    Owned(&'a mut [Tensor]),
    /// The buffers that were passed to `run_into`, with the outputs' names.
    Callers(&'a mut [TensorMut<'b>], &'a [String]),
}

impl<'b> LoopOutputs<'_, 'b> {
    /// Those from a position on.
    pub(super) fn skip(&mut self, first: usize) -> LoopOutputs<'_, 'b> {
        match self {
            Self::Owned(tensors) => LoopOutputs::Owned(&mut tensors[first..]),
            Self::Callers(buffers, names) => LoopOutputs::Callers(&mut buffers[first..], &names[first..]),
        }
    }

    /// Makes one a copy of a value.
    pub(super) fn write(&mut self, position: usize, value: RunValue<'_>) -> Result<()> {
        let bytes = match self {
            Self::Owned(tensors) => {
                tensors[position].reuse(value.info())?;
                tensors[position].bytes_mut()
            }
            Self::Callers(buffers, names) => {
                check_output(&names[position], buffers[position].info(), value.info())?;
                buffers[position].bytes_mut()
            }
        };
        bytes.copy_from_slice(value.bytes());
        Ok(())
    }

    /// Checks that one or more iterations have filled the stacks, which these all are.
    pub(super) fn check_filled(&self, iterations: usize) -> Result<()> {
        let Self::Callers(buffers, names) = self else { return Ok(()) };
        buffers.iter().zip(*names).try_for_each(|(buffer, name)| {
            let found = buffer.info();
            check_output(name, found, &found.with_shape(&found.shape().with(0, iterations)?)?)
        })
    }
}

/// A loop's stacks, as one iteration finds them.
pub(crate) struct Stacks<'a, 'b> {
    pub outputs: LoopOutputs<'a, 'b>,
    pub iteration: usize,
    /// The most bytes in each.
    pub max_bytes: usize,
}

impl<'a> Stacks<'a, '_> {
    /// Adds a block for this iteration's item on each stack.
    pub(super) fn push_blocks(self, items: &[TensorInfo], blocks: &mut HostBlocks<'a>) -> Result<()> {
        let Self { outputs, iteration, max_bytes } = self;
        match outputs {
            LoopOutputs::Owned(tensors) => {
                for (stack, item) in tensors.iter_mut().zip(items) {
                    if iteration == 0 {
                        stack.reuse(&stack_of(0, item)?)?;
                    }
                    check_unchanged(stack.info(), item)?;
                    let bytes = stack.bytes().len().saturating_add(item.byte_len());
                    CoreError::check_limit("memory", bytes, max_bytes)?;
                    blocks.push_mut(stack.add_slice()?);
                }
            }
            LoopOutputs::Callers(buffers, names) => {
                for ((stack, item), name) in buffers.iter_mut().zip(items).zip(names) {
                    if iteration > 0 {
                        check_unchanged(stack.info(), item)?;
                    }
                    if !holds(stack.info(), item) || iteration >= stack.info().shape()[0] {
                        return Err(Error::Mismatch {
                            role: "output",
                            name: name.clone(),
                            expected: format!(
                                "{}, or longer if the loop goes on",
                                stack_of(iteration + 1, item)?
                            ),
                            found: Box::new(stack.info().clone()),
                        });
                    }
                    blocks.push_mut(&mut stack.bytes_mut()[iteration * item.byte_len()..][..item.byte_len()]);
                }
            }
        }
        Ok(())
    }
}

/// A stack of so many items.
pub(super) fn stack_of(count: usize, item: &TensorInfo) -> Result<TensorInfo, CoreError> {
    item.with_shape(&Shape::collect(std::iter::once(count).chain(item.shape().iter().copied()))?)
}

/// Whether a tensor is a stack of such items. A caller's buffer need not state their quantization.
fn holds(stack: &TensorInfo, item: &TensorInfo) -> bool {
    stack.dtype() == item.dtype() && stack.shape().get(1..) == Some(&**item.shape())
}

fn check_unchanged(stack: &TensorInfo, item: &TensorInfo) -> Result<(), CoreError> {
    ensure!(
        holds(stack, item) && (!stack.is_quantized() || stack.element() == item.element()),
        "a scanned value changes from {} to {item}",
        stack.with_shape(&stack.shape()[1..])?
    );
    Ok(())
}
