use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use inferrite_core::backend::trace::{RUN, TARGET};
use inferrite_core::{Tensor, TensorInfo, TensorMut, TensorView};

use crate::program::{Feed, Feeds};
use crate::run::{Frame, Machine, Run, Targets, Watch};
use crate::{Description, Engine, Error, Observed, Outputs, Result};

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
    /// The number of the next run.
    runs: u64,
    /// The number of the last run that was cancelled.
    cancelled: Arc<AtomicU64>,
}

/// Stops one run of a [`Runner`] from any thread.
#[derive(Clone, Debug)]
pub struct Canceller {
    run: u64,
    cancelled: Arc<AtomicU64>,
}

impl Canceller {
    /// Makes the run end with [`Error::Cancelled`] before its next workload, even if it has not begun yet.
    /// Once that run is over, this does nothing.
    pub fn cancel(&self) {
        self.cancelled.fetch_max(self.run, Ordering::Relaxed);
    }

    pub(crate) fn check(cancelled: &AtomicU64, run: u64) -> Result<()> {
        if cancelled.load(Ordering::Relaxed) == run { Err(Error::Cancelled) } else { Ok(()) }
    }
}

impl Runner {
    pub(crate) fn new(engine: Engine) -> Self {
        let (frame, machine, input_infos, states, next_states, cancelled) = Default::default();
        Self { engine, frame, machine, input_infos, states, next_states, runs: 1, cancelled }
    }

    /// The engine that it runs.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Runs the model on named inputs. Quantized inputs may be given as their plain stored values.
    pub fn run<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<Outputs> {
        self.run_named(inputs, Watch::Nothing)
    }

    /// Runs the model on inputs in the model's order, and writes outputs of the right types and shapes.
    ///
    /// On host backends, a run with shapes that this runner has seen allocates nothing and waits for no other.
    pub fn run_into(&mut self, inputs: &[TensorView<'_>], outputs: &mut [TensorMut<'_>]) -> Result<()> {
        self.execute(inputs, Some(outputs), Watch::Nothing).map(drop)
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
                if seen.insert(segment.plan.id) {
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
        Canceller { run: self.runs, cancelled: self.cancelled.clone() }
    }

    fn run_named<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
        watch: Watch<'_>,
    ) -> Result<Outputs> {
        let inputs = self.in_order(inputs).inspect_err(|_| self.runs += 1)?;
        let tensors = self.execute(&inputs, None, watch)?;
        Ok(Outputs { names: self.engine.0.output_names.clone(), tensors })
    }

    fn in_order<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<Vec<TensorView<'a>>> {
        let ports = self.engine.inputs();
        let mut ordered = vec![None; ports.len()];
        for (name, tensor) in inputs {
            let name = name.as_ref();
            let Some(&position) = self.engine.0.input_positions.get(name) else {
                let known = ports.iter().map(|port| port.name.clone()).collect();
                return Err(Error::UnknownInput { name: name.to_owned(), known });
            };
            if ordered[position].replace(tensor.into()).is_some() {
                return Err(Error::RepeatedInput(name.to_owned()));
            }
        }
        (ordered.into_iter().zip(ports))
            .map(|(tensor, port)| {
                tensor.ok_or_else(|| Error::MissingInput {
                    name: port.name.clone(),
                    expected: port.to_string(),
                })
            })
            .collect()
    }

    /// Writes the outputs to `given`, or else returns them.
    fn execute(
        &mut self,
        inputs: &[TensorView<'_>],
        given: Option<&mut [TensorMut<'_>]>,
        watch: Watch<'_>,
    ) -> Result<Vec<Tensor>> {
        let _span = tracing::trace_span!(target: TARGET, RUN).entered();
        let (shared, number) = (&*self.engine.0, self.runs);
        self.runs += 1;

        self.engine.check_inputs(inputs.iter().map(TensorView::info), &mut self.input_infos)?;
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
        let feeds = Given { infos: &self.input_infos, inputs, states: current };
        let targets = Targets { owned: &mut self.next_states, given: given.unwrap_or_default() };
        let machine = &mut self.machine;
        let mut run = Run { shared, machine, watch, cancelled: &self.cancelled, number, iterations: 0 };
        let ran = self.frame.run(&shared.program, &feeds, targets, &mut run);
        let finished = self.machine.finish(&shared.planner, ran.is_err());
        ran.and(finished).map_err(|error| self.engine.blame_resized(&self.input_infos, error))?;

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

/// The caller's inputs, then the state tensors.
struct Given<'a> {
    infos: &'a [TensorInfo],
    inputs: &'a [TensorView<'a>],
    states: &'a [Tensor],
}

impl Feeds for Given<'_> {
    fn feed(&self, index: usize) -> Feed<'_> {
        match index.checked_sub(self.inputs.len()) {
            None => Feed::Tensor(&self.infos[index], self.inputs[index].bytes()),
            Some(state) => (&self.states[state]).into(),
        }
    }
}
