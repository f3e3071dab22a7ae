//! Runs on tensors in a device's memory, which the caller need not wait for.

use std::mem::{swap, take};

use inferrite_core::backend::trace::{DOWNLOAD, RUN, TARGET, field};
use inferrite_core::{Error as CoreError, ErrorKind, Tensor, TensorInfo};
use inferrite_registry::Registry;

use super::{Given, Runner};
use crate::device_tensor::{DeviceTensor, Input, Output};
use crate::error::{Error, Result};
use crate::inputs::{blame_inputs, check_required_inputs};
use crate::program::RunValue;
use crate::run::{Observer, OnDevice};
use crate::segment::input_wanted_on_host;

/// The device tensors of the run that is being started. A runner keeps it, so that its memory is reused.
#[derive(Default)]
pub(super) struct DeviceTensors {
    pub inputs: Vec<Option<OnDevice>>,
    pub outputs: Vec<Option<OnDevice>>,
    /// A copy of each input that some run has needed on the host. `segment/left_on_device.rs` tells how it finds out.
    host_copies: Vec<Option<Tensor>>,
}

/// What is left of the runs that a runner has started.
#[derive(Default)]
pub(super) enum Backlog {
    /// The caller has waited for all.
    #[default]
    Empty,
    /// Devices may still work on them.
    Queued,
    /// One has failed, which showed while the runner was cleaning up after a later one.
    Failed(Box<CoreError>),
}

impl DeviceTensors {
    /// The value for the input at this position, whose checked type and shape is `info`.
    pub fn value<'a>(&'a self, position: usize, input: &'a Input<'_>, info: &'a TensorInfo) -> RunValue<'a> {
        match (input, &self.host_copies[position]) {
            (Input::Host(tensor), _) => RunValue::Tensor { info, bytes: tensor.bytes() },
            (Input::Device(_), Some(copy)) => RunValue::Tensor { info, bytes: copy.bytes() },
            (Input::Device(_), None) => RunValue::left_on_device(info),
        }
    }
}

impl Runner {
    /// Starts a run whose inputs and outputs, in the model's order, may each be on the host or in a device's memory.
    ///
    /// It returns once the devices have their commands. It waits for them only where the host needs a result: for an
    /// output or a layer on the host, or for a shape that depends on a tensor's contents. Any number of runs may be
    /// started one after the other. No output may overlap another tensor of its run.
    ///
    /// What goes wrong on a device, such as an index that is out of range, is reported by [`Self::wait`], or by an
    /// earlier call that has to wait. The states have then taken in that run, and those after it, so reset or set them.
    pub fn start(&mut self, inputs: &[Input<'_>], outputs: &mut [Output<'_>]) -> Result<()> {
        let _span = tracing::trace_span!(target: TARGET, RUN).entered();
        let started = self.take_tensors(inputs, outputs).and_then(|()| self.queue_run(inputs));
        self.canceller.advance();
        // The caller's buffers are the caller's to free.
        self.device_tensors.inputs.clear();
        self.device_tensors.outputs.clear();
        started?;
        for (output, result) in outputs.iter_mut().zip(&mut self.results) {
            if let Output::Host(tensor) = output {
                swap(*tensor, result);
            }
        }
        Ok(())
    }

    /// Waits for all runs that were [started](Self::start), and reports the first failure that no call has reported.
    ///
    /// The other ways to run do this first, and so does [`Self::state`]. Dropping the runner waits too.
    #[inline]
    pub fn wait(&mut self) -> Result<()> {
        if matches!(self.backlog, Backlog::Empty) { Ok(()) } else { self.wait_for_backlog() }
    }

    fn wait_for_backlog(&mut self) -> Result<()> {
        let finished = self.workspace.devices.finish(&self.engine.shared.planner.registry);
        match take(&mut self.backlog) {
            Backlog::Failed(error) => Err((*error).into()),
            Backlog::Empty | Backlog::Queued => Ok(finished?),
        }
    }

    /// Checks the caller's tensors, and notes those that are on a device.
    fn take_tensors(&mut self, inputs: &[Input<'_>], outputs: &[Output<'_>]) -> Result<()> {
        let engine = &*self.engine.shared;
        check_required_inputs(&engine.graph, inputs.iter().map(Input::info), &mut self.input_infos)?;
        let expected = engine.output_names.len();
        if outputs.len() != expected {
            return Err(Error::Count { role: "output", expected, found: outputs.len() });
        }
        self.results.resize_with(expected, Tensor::default);

        let (registry, tensors) = (&engine.planner.registry, &mut self.device_tensors);
        tensors.host_copies.resize_with(inputs.len(), || None);
        for (input, port) in inputs.iter().zip(engine.graph.inputs()) {
            tensors.inputs.push(match input {
                Input::Device(tensor) => Some(find_device(registry, tensor, &port.name, false)?),
                Input::Host(_) => None,
            });
        }
        for (output, name) in outputs.iter().zip(&*engine.output_names) {
            tensors.outputs.push(match output {
                Output::Device(tensor) => Some(find_device(registry, tensor, name, true)?),
                Output::Host(_) => None,
            });
        }
        Ok(())
    }

    /// Queues the run, and commits its states.
    fn queue_run(&mut self, inputs: &[Input<'_>]) -> Result<()> {
        let queued = self.queue_program(inputs);
        let (engine, devices) = (&*self.engine.shared, &mut self.workspace.devices);
        let registry = &engine.planner.registry;
        let Err(error) =
            queued.and_then(|()| Ok(devices.report_timings(registry).and_then(|()| devices.flush())?))
        else {
            if matches!(self.backlog, Backlog::Empty) {
                self.backlog = Backlog::Queued;
            }
            return self.states.commit(&engine.states);
        };
        let error = match error {
            Error::Core(error) => devices.name_unfinished(error).into(),
            other => other,
        };
        // The run's own error says more than any that its leftover kernels add, but an earlier run's must not be lost.
        if let (Err(earlier), Backlog::Queued) = (devices.finish(registry), &self.backlog) {
            self.backlog = Backlog::Failed(Box::new(earlier));
        }
        Err(blame_inputs(&engine.graph, &self.input_infos, error))
    }

    /// Runs the program, and again whenever that finds another input that it needs on the host.
    fn queue_program(&mut self, inputs: &[Input<'_>]) -> Result<()> {
        (0..inputs.len()).try_for_each(|position| self.update_host_copy(position))?;
        loop {
            let Err(error) = self.run_program(Given::Anywhere(inputs), None, Observer::None) else {
                return Ok(());
            };
            let copies = &mut self.device_tensors.host_copies;
            match input_wanted_on_host(&error).filter(|&position| matches!(copies.get(position), Some(None)))
            {
                Some(position) => {
                    copies[position] = Some(Tensor::default());
                    self.update_host_copy(position)?;
                }
                None => return Err(error),
            }
        }
    }

    /// Downloads the input at this position, if it is on a device and the host is known to need it.
    fn update_host_copy(&mut self, position: usize) -> Result<()> {
        let DeviceTensors { inputs, host_copies, .. } = &mut self.device_tensors;
        let (Some(input), Some(copy)) = (&inputs[position], &mut host_copies[position]) else {
            return Ok(());
        };
        let _span =
            tracing::trace_span!(target: TARGET, DOWNLOAD, { field::BYTES } = input.region.len as u64)
                .entered();
        copy.reuse(&input.info)?;
        let queue = self.workspace.devices.queue(&self.engine.shared.planner.registry, input.backend)?;
        Ok(queue.download(&input.region, copy.bytes_mut())?)
    }
}

/// Finds the first backend that accepts a tensor for the input or output of this name.
fn find_device(registry: &Registry, tensor: &DeviceTensor, name: &str, is_output: bool) -> Result<OnDevice> {
    let mut first_refusal = None;
    for (backend, candidate) in registry.backends().iter().enumerate() {
        match candidate.domain().map(|domain| domain.check_callers_region(tensor.region(), is_output)) {
            Some(Ok(())) => {
                return Ok(OnDevice {
                    backend,
                    info: tensor.info().clone(),
                    region: tensor.region().clone(),
                });
            }
            Some(Err(refusal)) => first_refusal = first_refusal.or(Some(refusal)),
            None => {}
        }
    }
    let role = if is_output { "output" } else { "input" };
    let reason =
        first_refusal.map_or("no backend of the engine has a device".into(), |error| error.to_string());
    Err(CoreError::new(ErrorKind::Input, format!("{role} {name:?}: {reason}")).into())
}
