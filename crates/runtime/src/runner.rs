//! The [`Runner`]: the entry to every run.
//!
//! It puts the caller's tensors in the program's order and checks them, has the interpreter run the program, and
//! commits the new state if that succeeds. It owns all memory that a run changes, and keeps it for the next.
//!
//! Its fields are those of one signature. [`Runner::select`] sets it aside whole, for the runner of another, which
//! takes over what signatures share. So a run never asks which signature it is.
//!
//! [`start`] adds the runs on tensors in a device's memory.

mod start;

use std::collections::HashSet;
use std::fmt;
use std::mem::{swap, take};
use std::sync::Arc;

use inferrite_core::backend::trace::{RUN, TARGET};
use inferrite_core::{OptionalInput, Tensor, TensorInfo, TensorMut, TensorView, ValueId};

use self::start::{Backlog, DeviceTensors};
use crate::description::{Description, Observed};
use crate::device_tensor::Input;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::inputs::{blame_inputs, check_input, check_required_inputs};
use crate::outputs::Outputs;
use crate::program::{RunValue, ValueLookup};
use crate::run::{
    DeviceAccess, Interpreter, Observer, OutputTargets, RunContext, StateShapes, States, Workspace,
};
use crate::segment::Segment;
use crate::stop::Canceller;

/// One thread's means of running an [`Engine`]: its intermediate tensors, state tensors and device queues.
///
/// A run that fails or is cancelled leaves the state as it was, and the runner usable. The one exception is a
/// failure that shows only after [`Self::start`] has returned.
pub struct Runner {
    engine: Engine,
    interpreter: Interpreter,
    workspace: Workspace,
    /// The current run's inputs, each with the scale and zero point that the model declares for it.
    input_infos: Vec<TensorInfo>,
    states: States,
    /// The outputs of the current run, unless the caller has buffers for them.
    results: Vec<Tensor>,
    /// Cancels the current run, or between runs the next one.
    canceller: Canceller,
    /// The runners of the signatures that were selected earlier.
    set_aside: Vec<Runner>,
    device_tensors: DeviceTensors,
    backlog: Backlog,
}

/// The tensors that a caller gives to one run.
#[derive(Clone, Copy)]
struct GivenInputs<'a> {
    /// In the model's order.
    required: &'a [TensorView<'a>],
    /// In the model's order, as far as the last that is given.
    optional: &'a [Option<TensorView<'a>>],
}

/// The inputs of a run, as one of the two kinds of call gives them.
#[derive(Clone, Copy)]
enum Given<'a> {
    OnHost(GivenInputs<'a>),
    /// The required ones, from [`Runner::start`].
    Anywhere(&'a [Input<'a>]),
}

impl Engine {
    /// Makes what one thread needs to run the model. Its memory is allocated by its first run.
    pub fn runner(&self) -> Runner {
        Runner {
            engine: self.clone(),
            interpreter: Interpreter::default(),
            workspace: Workspace::default(),
            input_infos: Vec::new(),
            states: States::new(self.states().len()),
            results: Vec::new(),
            canceller: Canceller::for_first_run(),
            set_aside: Vec::new(),
            device_tensors: DeviceTensors::default(),
            backlog: Backlog::Empty,
        }
    }
}

impl Runner {
    /// The engine that it runs, with the inputs and outputs of the [selected](Self::select) signature.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Makes the following runs those of a signature, or for `None` of the graph that the engine was built with.
    ///
    /// A runner's signatures share its memory for intermediate tensors, and the states that have the same name.
    /// Going back to one that was selected before allocates nothing.
    pub fn select<'a>(&mut self, signature: impl Into<Option<&'a str>>) -> Result<&mut Self> {
        let engine = self.engine.signature(signature)?;
        let is_wanted = |runner: &Self| Arc::ptr_eq(&runner.engine.shared, &engine.shared);
        if is_wanted(self) {
            return Ok(self);
        }
        let mut set_aside = take(&mut self.set_aside);
        let position = set_aside.iter().position(is_wanted).unwrap_or_else(|| {
            set_aside.push(engine.runner());
            set_aside.len() - 1
        });
        let wanted = &mut set_aside[position];
        swap(&mut self.workspace, &mut wanted.workspace);
        swap(&mut self.canceller, &mut wanted.canceller);
        swap(&mut self.backlog, &mut wanted.backlog);
        swap(self, wanted);
        set_aside.iter_mut().for_each(|other| self.take_shared_states(other));
        self.set_aside = set_aside;
        Ok(self)
    }

    /// Takes the states that another signature has set, if this one has them too.
    fn take_shared_states(&mut self, other: &mut Self) {
        for (name, &position) in &self.engine.shared.state_positions {
            if let Some(&theirs) = other.engine.shared.state_positions.get(name) {
                self.states.take_if_set(position, &mut other.states, theirs);
            }
        }
    }

    /// Runs the model on named inputs. Quantized inputs may be given as their plain stored values.
    ///
    /// The graph's [optional inputs](inferrite_core::Graph::optional_inputs) may be among them.
    pub fn run<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<Outputs> {
        self.run_named(inputs, Observer::None)
    }

    /// Runs the model on inputs in the model's order. If it succeeds, its outputs replace those in `outputs`.
    ///
    /// The runner keeps the tensors that were there, and writes the next run's outputs to them. So with the same
    /// list each time, only the first run allocates, and the two after an output has grown.
    pub fn run_reusing(&mut self, inputs: &[TensorView<'_>], outputs: &mut Vec<Tensor>) -> Result<()> {
        let ran = self.run_ordered(GivenInputs { required: inputs, optional: &[] }, None, Observer::None);
        self.canceller.advance();
        ran?;
        let results = &mut self.results;
        outputs.truncate(results.len());
        for result in &results[outputs.len()..] {
            // Without memory for a spare tensor, it is the next run that fails.
            outputs.push(Tensor::zeros(result.info().clone()).unwrap_or_default());
        }
        results.swap_with_slice(outputs);
        Ok(())
    }

    /// Takes back outputs that the caller has done with, in the model's order. The next [`Self::run`] writes its own
    /// to their memory where that is large enough, which spares it allocating and clearing as much.
    pub fn recycle(&mut self, outputs: impl IntoIterator<Item = Tensor>) {
        self.results.clear();
        self.results.extend(outputs);
    }

    /// Runs the model on inputs in the model's order, and writes outputs of the right types and shapes.
    ///
    /// On host backends, a run with shapes that this runner has seen allocates nothing and waits for no other,
    /// as long as their plan is [kept](crate::Limits::plans).
    pub fn run_into(&mut self, inputs: &[TensorView<'_>], outputs: &mut [TensorMut<'_>]) -> Result<()> {
        let inputs = GivenInputs { required: inputs, optional: &[] };
        let ran = self.run_ordered(inputs, Some(outputs), Observer::None);
        self.canceller.advance();
        ran
    }

    /// Like [`Self::run`], and shows `observer` the outputs of each workload as soon as they are written.
    ///
    /// Tensors that were rewritten or fused away do not exist: the [`Settings`](crate::Settings) turn both off.
    pub fn observe<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
        mut observer: impl FnMut(Observed<'_>),
    ) -> Result<Outputs> {
        self.run_named(inputs, Observer::Tensors(&mut observer))
    }

    /// Runs the model, and describes every workload that ran.
    pub fn describe<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<Description> {
        let mut segments = Vec::new();
        // The segments of a loop's body run many times, and are described once.
        let mut seen = HashSet::new();
        let mut collect = |segment: &Arc<Segment>| {
            if seen.insert(*segment.plan.id) {
                segments.push(segment.clone());
            }
        };
        self.run_named(inputs, Observer::Segments(&mut collect))?;
        Ok(self.engine.shared.describe(&segments))
    }

    /// A copy of a [state](Engine::states), without the room that it has to grow in.
    pub fn state(&mut self, name: &str) -> Result<Tensor> {
        let position = self.state_position(name)?;
        self.wait()?;
        let engine = &*self.engine.shared;
        let mut access =
            DeviceAccess { devices: &mut self.workspace.devices, registry: &engine.planner.registry };
        self.states.read(position, &engine.states[position], &self.input_infos, &mut access)
    }

    /// Gives a [state](Engine::states) a copy of a tensor, of any shape that its port accepts.
    pub fn set_state<'a>(&mut self, name: &str, tensor: impl Into<TensorView<'a>>) -> Result<()> {
        let position = self.state_position(name)?;
        let engine = &*self.engine.shared;
        self.states.write(position, &engine.states[position], &tensor.into(), &engine.planner.settings)
    }

    /// The length of the states that grow, such as the tokens in a KV cache. If they differ, it is the greatest.
    pub fn state_length(&self) -> usize {
        self.states.length(self.engine.states()).unwrap_or(0)
    }

    /// Cuts each state that grows back to at most `length`, which copies nothing. The others stay as they are.
    ///
    /// It fails if no state is that long, or none grows.
    pub fn truncate_state(&mut self, length: usize) -> Result<()> {
        self.states.truncate(self.engine.states(), length)
    }

    /// Gives every state, of every signature, its initial contents. The runner keeps their memory.
    pub fn reset_state(&mut self) {
        self.states.reset();
        self.set_aside.iter_mut().for_each(Self::reset_state);
    }

    /// A handle that cancels the next run, and no other.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    fn state_position(&self, name: &str) -> Result<usize> {
        self.engine.shared.state_positions.get(name).copied().ok_or_else(|| {
            let known = self.engine.states().iter().map(|state| state.port.name.clone()).collect();
            Error::UnknownState { name: name.to_owned(), known }
        })
    }

    fn run_named<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
        observer: Observer<'_>,
    ) -> Result<Outputs> {
        let ran = self.order_by_name(inputs).and_then(|mut ordered| {
            let optional = ordered.split_off(self.engine.inputs().len());
            let required = self.require_all(ordered)?;
            self.run_ordered(GivenInputs { required: &required, optional: &optional }, None, observer)
        });
        // A call with wrong names counts as a run too.
        self.canceller.advance();
        ran?;
        let tensors = self.results.drain(..).collect();
        Ok(Outputs { names: self.engine.shared.output_names.clone(), tensors })
    }

    /// What is given for each required input, and then for the optional ones as far as the last that is given.
    fn order_by_name<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<Vec<Option<TensorView<'a>>>> {
        let ports = self.engine.inputs();
        let mut ordered = vec![None; ports.len()];
        for (name, tensor) in inputs {
            let name = name.as_ref();
            let Some(&position) = self.engine.shared.input_positions.get(name) else {
                if self.engine.states().iter().any(|state| state.is_tied() && state.port.name == name) {
                    return Err(Error::TiedInput(name.to_owned()));
                }
                let known = ports.iter().map(|port| port.name.clone()).collect();
                return Err(Error::UnknownInput { name: name.to_owned(), known });
            };
            ordered.resize(ordered.len().max(position + 1), None);
            if ordered[position].replace(tensor.into()).is_some() {
                return Err(Error::RepeatedInput(name.to_owned()));
            }
        }
        Ok(ordered)
    }

    /// The tensor for each required input, or an error that names the first which has none.
    fn require_all<'a>(&self, given: Vec<Option<TensorView<'a>>>) -> Result<Vec<TensorView<'a>>> {
        let given = given.into_iter().zip(self.engine.inputs());
        given
            .map(|(tensor, port)| {
                tensor.ok_or_else(|| Error::MissingInput {
                    name: port.name.clone(),
                    expected: port.to_string(),
                })
            })
            .collect()
    }

    /// Runs the model. It writes the outputs to `output_buffers` if there are any, and otherwise to [`Self::results`].
    fn run_ordered(
        &mut self,
        inputs: GivenInputs<'_>,
        output_buffers: Option<&mut [TensorMut<'_>]>,
        observer: Observer<'_>,
    ) -> Result<()> {
        let _span = tracing::trace_span!(target: TARGET, RUN).entered();
        self.wait()?;
        self.check_inputs(inputs)?;
        let output_count = self.engine.output_names().len();
        let result_count = match &output_buffers {
            None => output_count,
            Some(buffers) if buffers.len() == output_count => 0,
            Some(buffers) => {
                return Err(Error::Count { role: "output", expected: output_count, found: buffers.len() });
            }
        };
        self.results.resize_with(result_count, Tensor::default);
        let ran = self.run_program(Given::OnHost(inputs), output_buffers, observer);

        let (engine, devices) = (&*self.engine.shared, &mut self.workspace.devices);
        if let Err(error) = ran {
            // The run's own error says more than any that its leftover kernels add.
            let _ = devices.drain(&engine.planner.registry);
            return Err(blame_inputs(&engine.graph, &self.input_infos, error));
        }
        devices.report_timings(&engine.planner.registry)?;
        self.states.commit(&engine.states)
    }

    /// Has the interpreter run the program on inputs that have been checked. It commits no state.
    #[inline]
    fn run_program(
        &mut self,
        inputs: Given<'_>,
        output_buffers: Option<&mut [TensorMut<'_>]>,
        observer: Observer<'_>,
    ) -> Result<()> {
        let engine = &*self.engine.shared;
        let mut access =
            DeviceAccess { devices: &mut self.workspace.devices, registry: &engine.planner.registry };
        let states =
            self.states.prepare(&engine.states, &self.input_infos, &engine.planner.settings, &mut access)?;

        let program_inputs = ProgramInputs {
            given: inputs,
            device_tensors: &self.device_tensors,
            infos: &self.input_infos,
            optional_ports: engine.graph.optional_inputs(),
            states: states.shapes,
        };
        let targets = OutputTargets {
            owned: &mut self.results,
            callers: output_buffers.unwrap_or_default(),
            stacks: None,
            on_device: &self.device_tensors.outputs,
        };
        let mut run = RunContext {
            planner: &engine.planner,
            segments: &engine.segments,
            output_names: &engine.output_names,
            workspace: &mut self.workspace,
            states,
            observer,
            stop: engine.planner.stop_check(Some(&self.canceller)),
            loop_iterations: 0,
            device_inputs: &self.device_tensors.inputs,
            is_started: matches!(inputs, Given::Anywhere(_)),
        };
        self.interpreter.run(&engine.program, &program_inputs, targets, &mut run)
    }

    /// Checks the given tensors against the model's ports, and fills [`Self::input_infos`].
    fn check_inputs(&mut self, inputs: GivenInputs<'_>) -> Result<()> {
        let graph = self.engine.graph();
        check_required_inputs(graph, inputs.required.iter().map(TensorView::info), &mut self.input_infos)?;
        for (tensor, optional) in inputs.optional.iter().zip(graph.optional_inputs()) {
            self.input_infos.push(match tensor {
                Some(tensor) => check_input(&optional.port, tensor.info())?,
                None => optional.default.info().clone(),
            });
        }
        Ok(())
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").field("engine", &self.engine).finish_non_exhaustive()
    }
}

/// What the model's program takes: the required inputs, then the optional ones, then two values for each state.
struct ProgramInputs<'a> {
    given: Given<'a>,
    device_tensors: &'a DeviceTensors,
    /// The checked type and shape for each entry of `given`.
    infos: &'a [TensorInfo],
    optional_ports: &'a [OptionalInput],
    states: &'a [StateShapes],
}

impl ValueLookup for ProgramInputs<'_> {
    fn value(&self, ValueId(position): ValueId) -> RunValue<'_> {
        let first_optional = match self.given {
            Given::OnHost(inputs) => inputs.required.len(),
            Given::Anywhere(inputs) => inputs.len(),
        };
        let first_state = first_optional + self.optional_ports.len();
        if let Some(index) = position.checked_sub(first_state) {
            return self.states[index / 2].values()[index % 2];
        }
        let tensor = match (self.given, position.checked_sub(first_optional)) {
            (Given::OnHost(inputs), None) => Some(&inputs.required[position]),
            (Given::OnHost(inputs), Some(index)) => inputs.optional.get(index).and_then(Option::as_ref),
            (Given::Anywhere(inputs), None) => {
                return self.device_tensors.value(position, &inputs[position], &self.infos[position]);
            }
            (Given::Anywhere(_), Some(_)) => None,
        };
        match tensor {
            Some(tensor) => RunValue::Tensor { info: &self.infos[position], bytes: tensor.bytes() },
            None => RunValue::Constant(&self.optional_ports[position - first_optional].default),
        }
    }
}
