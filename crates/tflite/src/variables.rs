//! Resource variables, which operators reach through handles, as the graph's state.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use inferrite_core::{Constant, GraphBuilder, Layer, Tensor, TensorInfo, ValueId, invalid};

use crate::Result;
use crate::scope::Scope;

/// The variables that a graph can reach.
#[derive(Default)]
pub struct Variables {
    /// Each one's latest value.
    pub values: BTreeMap<Rc<str>, ValueId>,
    /// The variable that a handle stands for. The handle's own contents mean nothing.
    pub handles: HashMap<ValueId, Rc<str>>,
    /// Whether the subgraph that gives variables their first values is being read.
    pub initializing: bool,
    states: Vec<(Rc<str>, ValueId)>,
    nested: bool,
}

impl Variables {
    pub fn nested() -> Self {
        Self { nested: true, ..Self::default() }
    }

    /// Carries each variable's last value into the next run.
    pub fn keep(&self, builder: &mut GraphBuilder) {
        self.states.iter().for_each(|(name, state)| builder.update_state(*state, self.values[name]));
    }

    fn check_outermost(&self, name: &str) -> Result<()> {
        inferrite_core::ensure_supported!(
            !self.nested,
            "variable {name:?} is first used inside a branch or a loop"
        );
        Ok(())
    }

    fn name(&self, handle: ValueId) -> Result<Rc<str>> {
        Ok(self
            .handles
            .get(&handle)
            .ok_or_else(|| invalid!("input 0 does not come from VAR_HANDLE"))?
            .clone())
    }
}

impl Scope<'_> {
    pub fn handle(&mut self, name: &str) -> ValueId {
        let handle = self.builder.constant(Tensor::scalar(0i32));
        self.variables.handles.insert(handle, name.into());
        handle
    }

    /// A variable that nothing has assigned holds zeros of the type and shape `info`.
    pub fn read_variable(&mut self, handle: ValueId, info: &TensorInfo) -> Result<ValueId> {
        let name = self.variables.name(handle)?;
        if !self.variables.values.contains_key(&name) {
            let state = self.zeroed_state(&name, info)?;
            self.variables.states.push((name.clone(), state));
            self.variables.values.insert(name.clone(), state);
        }
        self.received(self.variables.values[&name], info.element())
    }

    pub fn assign_variable(&mut self, handle: ValueId, mut value: ValueId, info: &TensorInfo) -> Result<()> {
        let name = self.variables.name(handle)?;
        let fresh = !self.variables.values.contains_key(&name);
        match self.builder.graph().constant(value).cloned() {
            Some(initial) if self.variables.initializing && fresh => {
                value = self.state(&name, info, || Ok(initial))?;
                self.variables.states.push((name.clone(), value));
            }
            // A first value that layers compute takes effect in the first run only.
            _ if self.variables.initializing => {
                let [no, yes] = [false, true].map(|truth| Tensor::from_bools(&[], &[truth]));
                let (no, yes) = (no?, self.builder.constant(yes?));
                let started = self.state(&format!("{name} is set"), &no.info().clone(), || Ok(no.into()))?;
                self.builder.update_state(started, yes);
                let kept = self.read_variable(handle, info)?;
                value = self.builder.layer(Layer::Select, [started, kept, value]);
            }
            _ if fresh => self.variables.check_outermost(&name)?,
            _ => {}
        }
        self.variables.values.insert(name, value);
        Ok(())
    }

    /// Adds a state that starts as real zeros.
    pub fn zeroed_state(&mut self, name: &str, info: &TensorInfo) -> Result<ValueId> {
        self.state(name, info, || {
            Ok(Constant::from(match info.quantization().map(|quantization| quantization.zero_point(0)) {
                None | Some(0) => Tensor::zeros(info.clone())?,
                Some(zero) => Tensor::from_fn(info.clone(), |_| zero.into())?,
            }))
        })
    }

    fn state(
        &mut self,
        name: &str,
        info: &TensorInfo,
        initial: impl FnOnce() -> Result<Constant>,
    ) -> Result<ValueId> {
        self.variables.check_outermost(name)?;
        self.file.state_bytes.take(info.byte_len())?;
        self.file.nodes.take(1)?;
        Ok(self.builder.state(name, initial()?))
    }
}
