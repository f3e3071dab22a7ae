use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use inferrite_core::backend::trace::{RUN, TARGET};
use inferrite_core::{OptionalInput, Port, Tensor, TensorInfo, TensorMut, TensorView};

use crate::inputs::{blame_inputs, check_input, check_required_inputs};
use crate::program::{Feed, Feeds};
use crate::run::{Frame, Machine, Run, Targets, Watch};
use crate::stop::Stop;
use crate::{Canceller, Description, Engine, Error, Observed, Outputs, Result};

/// One thread's means of running an [`Engine`]: its intermediate tensors, state tensors and device queues.
///
/// A run that fails or is cancelled leaves the state as it was, and the runner usable.
pub struct Runner {
    engine: Engine,
    frame: Frame,
    machine: Machine,
    input_infos: Vec<TensorInfo>,
    /// Empty until a run has ended, and after a reset.
    states: Vec<Tensor>,
    next_states: Vec<Tensor>,
    /// Cancels the current run, or between runs the next one.
    canceller: Canceller,
}

/// The tensors of one run.
#[derive(Clone, Copy)]
struct Inputs<'a> {
    /// In the model's order.
    required: &'a [TensorView<'a>],
    /// In the model's order, as far as the last that is given.
    optional: &'a [Option<TensorView<'a>>],
}

impl Runner {
    pub(crate) fn new(engine: Engine) -> Self {
        Self {
            engine,
            frame: Frame::default(),
            machine: Machine::default(),
            input_infos: Vec::new(),
            states: Vec::new(),
            next_states: Vec::new(),
            canceller: Canceller { run: 1, cancelled: Arc::default() },
        }
    }

    /// The engine that it runs.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Runs the model on named inputs. Quantized inputs may be given as their plain stored values.
    ///
    /// The graph's [optional inputs](inferrite_core::Graph::optional_inputs) may be among them.
    pub fn run<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<Outputs> {
        self.run_named(inputs, Watch::Nothing)
    }

    /// Runs the model on inputs in the model's order, and writes outputs of the right types and shapes.
    ///
    /// On host backends, a run with shapes that this runner has seen allocates nothing and waits for no other,
    /// as long as their plan is [kept](crate::Limits::plans).
    pub fn run_into(&mut self, inputs: &[TensorView<'_>], outputs: &mut [TensorMut<'_>]) -> Result<()> {
        let ran = self.execute(Inputs { required: inputs, optional: &[] }, Some(outputs), Watch::Nothing);
        self.canceller.run += 1;
        ran.map(drop)
    }

    /// Like [`Self::run`], and shows `observer` the outputs of each workload as soon as they are written.
    ///
    /// Tensors that were rewritten or fused away do not exist: the [`Settings`](crate::Settings) turn both off.
    pub fn observe<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
        mut observer: impl FnMut(Observed<'_>),
    ) -> Result<Outputs> {
        self.run_named(inputs, Watch::Tensors(&mut observer))
    }

    /// Runs the model, and describes every workload that ran.
    pub fn describe<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<Description> {
        let (mut segments, mut seen) = (Vec::new(), HashSet::new());
        self.run_named(
            inputs,
            Watch::Segments(&mut |segment| {
                if seen.insert(*segment.plan.id) {
                    segments.push(segment.clone());
                }
            }),
        )?;
        Ok(self.engine.description(segments.iter().map(|segment| &segment.plan), true))
    }

    /// Gives every state tensor its initial contents.
    pub fn reset_state(&mut self) {
        self.states.clear();
    }

    /// A handle that cancels the next run, and no other.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    fn run_named<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
        watch: Watch<'_>,
    ) -> Result<Outputs> {
        let tensors = self.in_order(inputs).and_then(|mut given| {
            let optional = given.split_off(self.engine.inputs().len());
            let required = self.all_required(given)?;
            self.execute(Inputs { required: &required, optional: &optional }, None, watch)
        });
        self.canceller.run += 1;
        Ok(Outputs { names: self.engine.0.output_names.clone(), tensors: tensors? })
    }

    /// What is given for each input, and then for the optional ones.
    fn in_order<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<Vec<Option<TensorView<'a>>>> {
        let ports = self.engine.inputs();
        let mut ordered = vec![None; ports.len()];
        for (name, tensor) in inputs {
            let name = name.as_ref();
            let Some(&position) = self.engine.0.input_positions.get(name) else {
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

    fn all_required<'a>(&self, given: Vec<Option<TensorView<'a>>>) -> Result<Vec<TensorView<'a>>> {
        let missing =
            |port: &Port| Error::MissingInput { name: port.name.clone(), expected: port.to_string() };
        given
            .into_iter()
            .zip(self.engine.inputs())
            .map(|(tensor, port)| tensor.ok_or_else(|| missing(port)))
            .collect()
    }

    /// Writes the outputs to `given`, or else returns them.
    fn execute(
        &mut self,
        inputs: Inputs<'_>,
        given: Option<&mut [TensorMut<'_>]>,
        watch: Watch<'_>,
    ) -> Result<Vec<Tensor>> {
        let _span = tracing::trace_span!(target: TARGET, RUN).entered();
        let shared = &*self.engine.0;

        check_required_inputs(
            &shared.graph,
            inputs.required.iter().map(TensorView::info),
            &mut self.input_infos,
        )?;
        let defaults = shared.graph.optional_inputs();
        for (tensor, OptionalInput { port, default, .. }) in inputs.optional.iter().zip(defaults) {
            let info = tensor.as_ref().map(|tensor| check_input(port, tensor.info())).transpose()?;
            self.input_infos.push(info.unwrap_or_else(|| default.info().clone()));
        }
        let (states, outputs) = (shared.initial_states.len(), shared.output_names.len());
        let owned = match &given {
            None => states + outputs,
            Some(given) if given.len() == outputs => states,
            Some(given) => {
                return Err(Error::Count { role: "output", expected: outputs, found: given.len() });
            }
        };
        self.next_states.resize_with(owned, Tensor::default);

        let current = if self.states.is_empty() { &shared.initial_states } else { &self.states };
        let feeds = Given { infos: &self.input_infos, inputs, defaults, states: current };
        let targets = Targets { owned: &mut self.next_states, given: given.unwrap_or_default() };
        let stop = Stop::new(&shared.planner.settings, Some(&self.canceller));
        let mut run = Run { shared, machine: &mut self.machine, watch, stop, iterations: 0 };
        let ran = self.frame.run(&shared.program, &feeds, targets, &mut run);
        let finished = self.machine.finish(&shared.planner, ran.is_err());
        ran.and(finished).map_err(|error| blame_inputs(&shared.graph, &self.input_infos, error))?;

        let results = self.next_states.drain(states..).collect();
        std::mem::swap(&mut self.states, &mut self.next_states);
        Ok(results)
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").field("engine", &self.engine).finish_non_exhaustive()
    }
}

/// The required inputs, then the optional ones, then the state tensors.
struct Given<'a> {
    /// One for each of `inputs`.
    infos: &'a [TensorInfo],
    inputs: Inputs<'a>,
    defaults: &'a [OptionalInput],
    states: &'a [Tensor],
}

impl Feeds for Given<'_> {
    fn feed(&self, index: usize) -> Feed<'_> {
        let Some(optional) = index.checked_sub(self.inputs.required.len()) else {
            return Feed::Tensor(&self.infos[index], self.inputs.required[index].bytes());
        };
        if let Some(state) = optional.checked_sub(self.defaults.len()) {
            return (&self.states[state]).into();
        }
        match self.inputs.optional.get(optional) {
            Some(Some(tensor)) => Feed::Tensor(&self.infos[index], tensor.bytes()),
            _ => Feed::Constant(&self.defaults[optional].default),
        }
    }
}
