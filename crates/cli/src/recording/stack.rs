//! Collects the outputs of a recording's windows, for `--output`.

use anyhow::{Context, Result};
use inferrite::Tensor;

/// Each output of all the windows so far, along a new first axis.
#[derive(Default)]
pub struct StackedOutputs {
    stacks: Vec<(String, Tensor)>,
}

impl StackedOutputs {
    /// Adds a window. Each must have the same outputs, in the same order.
    pub fn push(&mut self, outputs: &[(&str, &Tensor)]) -> Result<()> {
        for (position, &(name, tensor)) in outputs.iter().enumerate() {
            let dims = [&[1], &**tensor.info().shape()].concat();
            let slice = tensor.clone().reinterpreted(tensor.info().with_shape(&dims)?)?;
            match self.stacks.get_mut(position) {
                Some((_, stack)) => {
                    stack.append(0, &slice).with_context(|| format!("cannot stack the windows' {name:?}"))?
                }
                None => self.stacks.push((name.into(), slice)),
            }
        }
        Ok(())
    }

    /// The outputs by name. Those of a single window have no new axis.
    pub fn finish(self) -> Result<Vec<(String, Tensor)>> {
        let finish = |(name, stack): (String, Tensor)| match **stack.info().shape() {
            [1, ref dims @ ..] => {
                let info = stack.info().with_shape(dims)?;
                Ok((name, stack.reinterpreted(info)?))
            }
            _ => Ok((name, stack)),
        };
        self.stacks.into_iter().map(finish).collect()
    }
}
