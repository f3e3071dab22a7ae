//! Carries out the commands of one plan, on a runner's memory and the caller's tensors.

use inferrite_core::backend::trace::{DOWNLOAD, TARGET, UPLOAD, WORKLOAD, field};
use inferrite_core::backend::{Buffers, Executor, Sequential, Workload, WorkloadId};
use inferrite_core::{AlignedBytes, ErrorKind, Tensor, TensorInfo, TensorView};
use inferrite_registry::Registry;
use smallvec::smallvec;
use tracing::level_filters::LevelFilter;
use tracing::{Level, trace_span};

use super::context::{Observer, OutputTargets, RunContext, Workspace};
use super::device::{Devices, name_queued_workload};
use super::shortcuts::Shortcuts;
use super::state_buffer::DeviceAccess;
use super::states::copy_start;
use crate::description::Observed;
use crate::error::{Error, Result};
use crate::memory::{BlockRange, Few, HostBlocks, HostOperands};
use crate::plan::{Command, DevicePlan, LazyInfo, PaddedInput, Plan};
use crate::pool::{Pool, Turn};
use crate::program::ValueLookup;
use crate::segment::Segment;
use crate::stop::{StopCheck, Stoppable};
use crate::trace;

/// Runs a segment's plan, which reads its inputs from `values`, and then from `supplied`.
pub(super) fn execute(
    segment: &Segment,
    values: &dyn ValueLookup,
    supplied: &[AlignedBytes],
    targets: OutputTargets<'_, '_>,
    run: &mut RunContext<'_, '_>,
) -> Result<()> {
    let plan = &segment.plan;
    let shortcuts = Shortcuts::new(segment, supplied, run.device_inputs, targets.on_device);
    if !run.device_inputs.is_empty() {
        shortcuts.require_inputs(values)?;
    }
    let Workspace { arena, pointer_lists, padded_inputs, devices } = &mut *run.workspace;
    arena.reuse(plan.host_arena_bytes)?;
    let registry = &run.planner.registry;
    if !plan.states.is_empty() {
        run.states.load(plan, &run.planner.settings, &mut DeviceAccess { devices, registry })?;
    }
    devices.activate(registry, plan, &run.states)?;
    let turn = run.planner.threads.take_turn(&plan.times);
    let stop = run.stop;
    let executor = &Stoppable { threads: executor_for(turn.as_ref().and_then(Turn::helpers)), stop };

    // The blocks, in the order that the plan numbers them: states, inputs, outputs, constants and the arena.
    let mut blocks = HostBlocks::new(pointer_lists);
    if !plan.states.is_empty() {
        run.states.push_blocks(plan, &mut blocks);
    }
    pad_inputs(segment, values, padded_inputs)?;
    for (position, &input) in segment.family.inputs.iter().enumerate() {
        blocks.push(match plan.padded_inputs.iter().position(|padded| padded.position == position) {
            Some(padded) => padded_inputs[padded].bytes(),
            None => values.value(input).bytes(),
        });
    }
    supplied.iter().for_each(|tensor| blocks.push(tensor));
    let (owned_infos, callers_infos) = plan.outputs.split_at(targets.owned.len());
    for (position, (tensor, info)) in targets.owned.iter_mut().zip(owned_infos).enumerate() {
        if let Some(Some(output)) = targets.on_device.get(position) {
            check_output(&run.output_names[position], &output.info, info)?;
            if shortcuts.bypasses_host(shortcuts.output_block(position)) {
                blocks.push(&[]);
                continue;
            }
        }
        tensor.reuse(info)?;
        blocks.push_mut(tensor.bytes_mut());
    }
    for ((tensor, info), name) in targets.callers.iter_mut().zip(callers_infos).zip(run.output_names) {
        check_output(name, tensor.info(), info)?;
        blocks.push_mut(tensor.bytes_mut());
    }
    if let Some(stacks) = targets.stacks {
        stacks.push_blocks(callers_infos, &mut blocks)?;
    }
    for constant in &plan.host_constants {
        blocks.push(constant.bytes());
    }
    blocks.push_mut(arena);

    let mut execution = Execution {
        plan,
        blocks,
        devices,
        registry,
        shortcuts,
        is_started: run.is_started,
        turn: turn.as_ref(),
        stop,
        observer: &mut run.observer,
    };
    // In a small model, even a span that nobody listens to costs as much as a layer.
    let is_watched =
        Level::TRACE <= LevelFilter::current() || matches!(execution.observer, Observer::Tensors(_));
    for (position, command) in plan.commands.iter().enumerate() {
        let done = stop.check().and_then(|()| match command {
            Command::Run { workload, implementation, operands } if !is_watched => {
                let ran = execution.blocks.lend(operands, |buffers| implementation.run(buffers, executor));
                ran.map_err(|error| failure_of(&plan.workloads[*workload], error))
            }
            _ => execution.run_command(command),
        });
        if let Err(error) = done {
            execution.undo_before(position);
            return Err(error);
        }
    }
    if !targets.on_device.is_empty() {
        execution.upload_outputs().inspect_err(|_| execution.undo_before(plan.commands.len()))?;
    }
    // The time that it takes to queue a plan says nothing about the runs that wait for it.
    if let Some(turn) = turn.filter(|_| !run.is_started || plan.devices.is_empty()) {
        turn.finish();
    }
    Ok(())
}

/// A host workload's error as the run's. One that stopped because it was asked to has not failed.
fn failure_of(workload: &LazyInfo, error: inferrite_core::Error) -> Error {
    if error.kind() == ErrorKind::Cancelled { Error::Cancelled } else { workload.name_in(error).into() }
}

/// Copies each input that a plan takes with padding to one of `copies`.
#[inline]
fn pad_inputs(segment: &Segment, values: &dyn ValueLookup, copies: &mut Vec<Tensor>) -> Result<()> {
    for (index, PaddedInput { position, info }) in segment.plan.padded_inputs.iter().enumerate() {
        if index == copies.len() {
            copies.push(Tensor::default());
        }
        let (input, copy) = (values.value(segment.family.inputs[*position]), &mut copies[index]);
        copy.reuse(info)?;
        copy.bytes_mut().fill(0);
        copy_start(input.info(), input.info(), input.bytes(), copy);
    }
    Ok(())
}

fn executor_for(pool: Option<&Pool>) -> &dyn Executor {
    match pool {
        Some(pool) => pool,
        None => &Sequential,
    }
}

/// Checks that a buffer of the caller's has the type and shape of the output that is to be written to it.
pub(super) fn check_output(name: &str, found: &TensorInfo, expected: &TensorInfo) -> Result<()> {
    if found.dtype() == expected.dtype() && found.shape() == expected.shape() {
        return Ok(());
    }
    Err(Error::Mismatch {
        role: "output",
        name: name.to_owned(),
        expected: expected.to_string(),
        found: Box::new(found.clone()),
    })
}

/// A plan with all the memory that it runs on.
struct Execution<'a, 'b> {
    plan: &'a Plan,
    blocks: HostBlocks<'a>,
    devices: &'a mut Devices,
    registry: &'a Registry,
    shortcuts: Shortcuts<'a>,
    /// See [`RunContext::is_started`].
    is_started: bool,
    turn: Option<&'a Turn<'a>>,
    stop: StopCheck<'a>,
    observer: &'a mut Observer<'b>,
}

impl Execution<'_, '_> {
    #[inline(never)]
    fn run_command(&mut self, command: &Command) -> Result<()> {
        let plan = self.plan;
        match command {
            Command::Run { workload, implementation, operands } => {
                self.run_on_host(&plan.workloads[*workload], &**implementation, operands)?;
            }
            Command::Launch { device, launch } => self.launch(&plan.devices[*device], *launch)?,
            Command::Upload { device, block, from, to } => self.upload(*device, *block, from, to)?,
            Command::Download { device, block, from, to } => self.download(*device, *block, from, to)?,
            // With a profiler the run waits at its end anyway, and only a failure that shows here is undone.
            Command::Wait { .. } if self.is_started && !trace::wants_kernel_timings() => {}
            Command::Wait { device } => {
                let part = &plan.devices[*device];
                let backend = self.registry.backends()[part.backend].name();
                self.devices
                    .get(part)
                    .finish(backend)
                    .map_err(|error| name_queued_workload(&plan.workloads, error))?;
            }
            Command::Copy(operands) => {
                self.blocks.lend(operands, |host| host.outputs[0].copy_from_slice(host.inputs[0]));
            }
        }
        Ok(())
    }

    fn upload(&mut self, device: usize, block: usize, from: &HostOperands, to: &BlockRange) -> Result<()> {
        let part = &self.plan.devices[device];
        let state = self.devices.get(part);
        if let Some(source) = self.shortcuts.source(block, device) {
            return Ok(state.copy_in(part, source, to)?);
        }
        let _span = trace_span!(target: TARGET, UPLOAD, { field::BYTES } = to.len as u64).entered();
        let executor = executor_for(self.turn.and_then(Turn::helpers));
        Ok(self.blocks.lend(from, |host| state.upload(part, host.inputs[0], to, executor))?)
    }

    fn download(&mut self, device: usize, block: usize, from: &BlockRange, to: &HostOperands) -> Result<()> {
        let part = &self.plan.devices[device];
        let state = self.devices.get(part);
        if let Some(target) = self.shortcuts.target(block, device) {
            state.copy_out(part, from, target)?;
            if self.shortcuts.bypasses_host(block) {
                return Ok(());
            }
        }
        let _span = trace_span!(target: TARGET, DOWNLOAD, { field::BYTES } = from.len as u64).entered();
        let executor = executor_for(self.turn.and_then(Turn::helpers));
        let mut download =
            || self.blocks.lend(to, |host| state.download(part, from, host.outputs[0], executor));
        let downloaded = match self.turn {
            Some(turn) => turn.while_waiting(download),
            None => download(),
        };
        Ok(downloaded.map_err(|error| name_queued_workload(&self.plan.workloads, error))?)
    }

    /// Uploads the outputs that the caller wants on a device, and that the plan has left on the host alone.
    fn upload_outputs(&mut self) -> Result<()> {
        let executor = executor_for(self.turn.and_then(Turn::helpers));
        for (block, output) in self.shortcuts.outputs() {
            let len = output.region.len;
            if len == 0 || self.shortcuts.has_target(block) {
                continue;
            }
            let _span = trace_span!(target: TARGET, UPLOAD, { field::BYTES } = len as u64).entered();
            let whole = smallvec![BlockRange { block, offset: 0, len }];
            let from = HostOperands::new(whole, Few::new(), BlockRange::default())?;
            let queue = self.devices.queue(self.registry, output.backend)?;
            self.blocks.lend(&from, |host| queue.upload_on(host.inputs[0], &output.region, executor))?;
        }
        Ok(())
    }

    /// Puts back what the commands before this position have overwritten in the states.
    ///
    /// An undo repeats an update that has been done, so it can fail only if the device is lost, and the state with it.
    #[cold]
    fn undo_before(&mut self, position: usize) {
        let plan = self.plan;
        for undo in plan.undo.iter().rev().filter(|undo| undo.reverses < position) {
            let _ = match &undo.command {
                Command::Run { implementation, operands, .. } => {
                    self.blocks.lend(operands, |buffers| implementation.run(buffers, &Sequential))
                }
                Command::Launch { device, launch } => {
                    let part = &plan.devices[*device];
                    self.devices
                        .get(part)
                        .enqueue(*launch, plan.workloads[part.launches[*launch].workload].id)
                }
                _ => unreachable!("only a workload is undone"),
            };
        }
    }

    #[inline]
    fn run_on_host(
        &mut self,
        workload: &LazyInfo,
        implementation: &dyn Workload,
        operands: &HostOperands,
    ) -> Result<()> {
        let span = workload_span(workload.id);
        let traced_pool;
        let threads = match self.turn.and_then(Turn::helpers) {
            Some(pool) if !span.is_disabled() => {
                traced_pool = pool.traced(&span, workload.id);
                &traced_pool
            }
            pool => executor_for(pool),
        };
        let executor = &Stoppable { threads, stop: self.stop };
        let ran =
            span.in_scope(|| self.blocks.lend(operands, |buffers| implementation.run(buffers, executor)));
        ran.map_err(|error| failure_of(workload, error))?;

        let Observer::Tensors(observer) = self.observer else { return Ok(()) };
        self.blocks.lend(operands, |Buffers { outputs, .. }| {
            for (value, bytes) in workload.outputs.iter().zip(outputs) {
                let tensor = TensorView::from_bytes(value.info.clone(), bytes)?;
                observer(Observed { workload, value, tensor });
            }
            Ok(())
        })
    }

    /// Queues a device's workload. It waits for the results only if they are observed.
    fn launch(&mut self, part: &DevicePlan, position: usize) -> Result<()> {
        let launch = &part.launches[position];
        let workload = &self.plan.workloads[launch.workload];
        let device = self.devices.get(part);
        let queued = workload_span(workload.id).in_scope(|| device.enqueue(position, workload.id));
        queued.map_err(|error| workload.name_in(error))?;

        let Observer::Tensors(observer) = self.observer else { return Ok(()) };
        for (value, range) in workload.outputs.iter().zip(&launch.writes) {
            let mut copy = Tensor::zeros(value.info.clone())?;
            device
                .download(part, range, copy.bytes_mut(), executor_for(None))
                .map_err(|error| workload.name_in(error))?;
            observer(Observed { workload, value, tensor: copy.view() });
        }
        Ok(())
    }
}

#[inline]
fn workload_span(id: WorkloadId) -> tracing::Span {
    trace_span!(target: TARGET, WORKLOAD, { field::ID } = id.0)
}
