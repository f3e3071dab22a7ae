//! Resource variables, as the graph's state.
//!
//! In a file, `VAR_HANDLE` gives a handle for a variable's name, and `READ_VARIABLE` and `ASSIGN_VARIABLE` take
//! that handle. A graph has nothing that changes in place, so none of the three becomes a layer. Instead, the
//! translator remembers the value that each variable was last assigned, and a read gives that value.
//!
//! A variable that a run reads before assigning it needs its value from the run before, and so becomes a state
//! of the graph. It starts as zeros, or as what the subgraph of `CALL_ONCE` assigns to it.
//!
//! If the file has several signatures, another may read what this one assigns, so every variable that it assigns is
//! a state. A runner takes states of the same name to be one. Those that only other signatures use are left out.
//!
//! A branch or a loop's body is a graph of its own, and has no states. It takes every variable as an extra
//! input, and gives it as an extra output.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use inferrite_core::{
    Constant, GraphBuilder, Layer, Tensor, TensorInfo, ValueId, ensure_supported, invalid, unsupported,
};

use crate::Result;
use crate::schema::TensorType;
use crate::sharing::SharedVariables;
use crate::translator::{BoundTensor, GraphTranslator};

/// The [work](crate::file::ModelFile::charge_work) of passing one variable through a nested graph.
const WORK_PER_PASSED_VARIABLE: usize = 64;

/// The variables that one graph can reach.
#[derive(Default)]
pub struct Variables {
    /// Each variable's latest value, by name. They are passed to nested graphs in this order.
    latest: BTreeMap<Rc<str>, ValueId>,
    /// The name of the variable that each handle stands for. A handle's own contents mean nothing.
    handles: HashMap<ValueId, Rc<str>>,
    states: Vec<VariableState>,
    /// How many states have asked for each name.
    name_counts: HashMap<String, usize>,
    /// Present if the file has other signatures.
    shared: Option<SharedVariables>,
    /// Whether the subgraph of a `CALL_ONCE` is being translated, whose assignments give first values.
    is_initializing: bool,
    /// Whether the graph is a branch or a loop's body.
    is_nested: bool,
}

/// A variable that lasts from run to run.
struct VariableState {
    name: Rc<str>,
    /// The graph's state, which is the variable's value at the start of a run.
    state: ValueId,
}

impl Variables {
    /// For the graph of a whole model.
    pub fn outermost(shared: Option<SharedVariables>) -> Self {
        Self { shared, ..Self::default() }
    }

    /// For a branch or a loop's body.
    pub fn nested() -> Self {
        Self { is_nested: true, ..Self::default() }
    }

    pub fn is_handle(&self, value: ValueId) -> bool {
        self.handles.contains_key(&value)
    }

    /// The name of the variable that a value is a handle for, if it is one.
    pub fn name_of_handle(&self, value: ValueId) -> Option<&Rc<str>> {
        self.handles.get(&value)
    }

    /// Every variable's latest value, in the order in which nested graphs take and give them.
    pub fn latest_values(&self) -> Vec<ValueId> {
        self.latest.values().copied().collect()
    }

    /// Takes the variables' new values off the end of an `If`'s or a `Loop`'s outputs, and returns the other
    /// outputs.
    pub fn take_from_outputs(&mut self, mut outputs: Vec<ValueId>) -> Vec<ValueId> {
        let new_values = outputs.split_off(outputs.len() - self.latest.len());
        for (latest, new) in self.latest.values_mut().zip(new_values) {
            *latest = new;
        }
        outputs
    }

    /// Makes each variable's last value the one that the next run starts with.
    pub fn carry_into_next_run(&self, builder: &mut GraphBuilder) {
        for VariableState { name, state } in &self.states {
            builder.update_state(*state, self.latest[name]);
        }
    }

    /// Whether a variable is one that only other signatures use, which initialize it themselves.
    fn is_left_out(&self, name: &str) -> bool {
        self.shared.as_ref().is_some_and(|shared| !shared.is_used(name))
    }

    /// `name`, or if a state has that already, `name#2` and so on.
    fn distinct_name(&mut self, name: &str) -> String {
        let count = self.name_counts.entry(name.into()).or_default();
        *count += 1;
        if *count == 1 { name.into() } else { format!("{name}#{count}") }
    }

    /// Only the outermost graph can add a variable, since a nested one's inputs and outputs are fixed as it
    /// starts.
    fn check_can_add(&self, name: &str) -> Result<()> {
        ensure_supported!(!self.is_nested, "variable {name:?} is first used inside a branch or a loop");
        Ok(())
    }

    /// The variable that the first input of `READ_VARIABLE` or `ASSIGN_VARIABLE` stands for.
    fn resolve(&self, handle: &BoundTensor) -> Result<Rc<str>> {
        if let Some(name) = self.name_of_handle(handle.value) {
            return Ok(name.clone());
        }
        let message = "input 0 does not come from VAR_HANDLE";
        // TFLite allows a resource that is known only at run time, such as an `IF`'s output. Any other type is
        // a fault.
        let is_resource = handle.tensor.raw.element()? == TensorType::Resource;
        Err(if is_resource { unsupported!("{message}") } else { invalid!("{message}") }.into())
    }
}

impl GraphTranslator<'_> {
    /// Adds a value that stands for the variable of this name.
    pub fn add_handle(&mut self, name: &str) -> ValueId {
        let handle = self.builder.constant(Tensor::scalar(0i32));
        self.variables.handles.insert(handle, name.into());
        handle
    }

    /// A variable's value, with the scale and zero point of `info`. If nothing has assigned it yet, it becomes
    /// a state that starts as zeros of that type and shape.
    pub fn read_variable(&mut self, handle: &BoundTensor, info: &TensorInfo) -> Result<ValueId> {
        let name = self.variables.resolve(handle)?;
        if !self.variables.latest.contains_key(&name) {
            self.add_zeroed_variable(&name, info)?;
        }
        self.reinterpret_as(self.variables.latest[&name], info.element())
    }

    fn add_zeroed_variable(&mut self, name: &Rc<str>, info: &TensorInfo) -> Result<()> {
        let state = self.add_zeroed_state(name, info)?;
        self.variables.states.push(VariableState { name: name.clone(), state });
        self.variables.latest.insert(name.clone(), state);
        Ok(())
    }

    /// Makes `source` a variable's latest value, or within `CALL_ONCE` its first.
    pub fn assign_variable(&mut self, handle: &BoundTensor, source: &BoundTensor) -> Result<()> {
        let name = self.variables.resolve(handle)?;
        let is_new = !self.variables.latest.contains_key(&name);
        let latest = if !self.variables.is_initializing {
            if is_new {
                self.variables.check_can_add(&name)?;
                if self.variables.shared.is_some() {
                    self.add_zeroed_variable(&name, &source.tensor.info)?;
                }
            }
            source.value
        } else if self.variables.is_left_out(&name) {
            source.value
        } else if is_new && let Some(initial) = self.builder.graph().constant(source.value).cloned() {
            let state = self.add_state(&name, &source.tensor.info, || Ok(initial))?;
            self.variables.states.push(VariableState { name: name.clone(), state });
            state
        } else {
            self.assign_in_first_run(&name, handle, source)?
        };
        self.variables.latest.insert(name, latest);
        Ok(())
    }

    /// The value that is `source` in the first run, and the variable's own in later ones.
    ///
    /// A state must start as a constant. So a first value that layers compute is selected by a second state, a
    /// flag that is false only in the first run.
    fn assign_in_first_run(
        &mut self,
        name: &str,
        handle: &BoundTensor,
        source: &BoundTensor,
    ) -> Result<ValueId> {
        let no = Tensor::from_bools(&[], &[false])?;
        let yes = self.builder.constant(Tensor::from_bools(&[], &[true])?);
        let flag_info = no.info().clone();
        let is_set = self.add_state(&format!("{name} is set"), &flag_info, || Ok(no.into()))?;
        self.builder.update_state(is_set, yes);
        let kept = self.read_variable(handle, &source.tensor.info)?;
        Ok(self.builder.layer(Layer::Select, [is_set, kept, source.value]))
    }

    /// Translates the subgraph of a `CALL_ONCE`, which gives variables their first values.
    pub fn initialize_variables(&mut self, subgraph: i32) -> Result<()> {
        let was_initializing = std::mem::replace(&mut self.variables.is_initializing, true);
        self.inline_subgraph(subgraph, &[])?;
        self.variables.is_initializing = was_initializing;
        if !was_initializing && let Some(shared) = &self.variables.shared {
            // Otherwise each branch and loop would pass through those that were left out.
            self.file.charge_work(self.variables.latest.len())?;
            let states: HashSet<_> = self.variables.states.iter().map(|state| &state.name).collect();
            self.variables.latest.retain(|name, _| shared.is_used(name) || states.contains(name));
        }
        Ok(())
    }

    /// Adds an input to this nested graph for each of these values of `outer`. A handle's input is a handle too.
    pub fn add_inputs_for(&mut self, outer: &Self, values: &[ValueId]) -> Vec<ValueId> {
        let mut inputs = Vec::new();
        for &value in values {
            let position = self.builder.graph().inputs().len();
            let input = self.builder.declare_input(position.to_string(), None, None);
            if let Some(name) = outer.variables.name_of_handle(value) {
                self.variables.handles.insert(input, name.clone());
            }
            inputs.push(input);
        }
        inputs
    }

    /// Adds an input to this nested graph for each variable of `outer`.
    pub fn add_inputs_for_variables(&mut self, outer: &Self) -> Result<()> {
        self.file.charge_work(WORK_PER_PASSED_VARIABLE * outer.variables.latest.len())?;
        let inputs = self.add_inputs_for(outer, &outer.variables.latest_values());
        self.variables.latest = outer.variables.latest.keys().cloned().zip(inputs).collect();
        Ok(())
    }

    /// Adds a state that starts as real zeros: a quantized one holds its zero point.
    pub fn add_zeroed_state(&mut self, name: &str, info: &TensorInfo) -> Result<ValueId> {
        self.add_state(name, info, || {
            let zeros = match info.quantization().map(|quantization| quantization.zero_point(0)) {
                None | Some(0) => Tensor::zeros(info.clone())?,
                Some(zero_point) => Tensor::from_fn(info.clone(), |_| zero_point.into())?,
            };
            Ok(zeros.into())
        })
    }

    /// Adds a state of the size of `info`. `initial` is called only once that size is known to be within the
    /// limit.
    fn add_state(
        &mut self,
        name: &str,
        info: &TensorInfo,
        initial: impl FnOnce() -> Result<Constant>,
    ) -> Result<ValueId> {
        self.variables.check_can_add(name)?;
        self.file.state_bytes.charge(info.byte_len())?;
        self.file.nodes.charge(1)?;
        Ok(self.builder.state(self.variables.distinct_name(name), initial()?))
    }
}
