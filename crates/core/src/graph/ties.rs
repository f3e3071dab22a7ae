//! Makes a [`State`] of an input and an output.

use super::{Graph, State};
use crate::{Result, Tensor, invalid};

impl Graph {
    /// Takes an input out of the graph's ports, and makes it the last of its [states](Self::states). An `output` goes
    /// too, and becomes the state's next value.
    ///
    /// This is the runtime's part of tying them. The state's initial contents are only a placeholder.
    #[doc(hidden)]
    pub fn tie(&mut self, input: &str, output: Option<&str>) -> Result<()> {
        let position = |ports: &[super::Port], name: &str| {
            ports.iter().position(|port| port.name == name).ok_or_else(|| invalid!("{name:?} cannot be tied"))
        };
        let input = position(&self.inputs, input)?;
        let output = output.map(|name| position(&self.outputs, name)).transpose()?;
        let input = self.inputs.remove(input);
        let next = output.map_or(input.value, |output| self.outputs.remove(output).value);
        let initial = Tensor::default().into();
        self.states.push(State { name: input.name, initial, value: input.value, next });
        Ok(())
    }
}
