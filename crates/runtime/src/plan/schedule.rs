//! Turns a list of workloads into a [`Plan`]: it adds the copies between memories, and gives every tensor a place.
//!
//! The workloads keep their order. A first pass follows where each value is. When a workload reads one that is not
//! in its own memory yet, a copy goes before it, and between two devices that passes through the host:
//!
//! ```text
//! workloads   a = Conv(x) on a GPU,   y = TopK(a) on the host
//! commands    Upload x,  Launch Conv,  Download a,  Run TopK
//! ```
//!
//! That pass names [buffers](super::buffers), and notes the first and last command that uses each. A second pass
//! places them in the arenas, and writes the commands with their addresses.
//!
//! Nothing else is copied. A view shares the buffer of its base, and host workloads read the caller's inputs and
//! write the caller's outputs in place. A [state](super::states) is read in the memory that first wants it, and the
//! next one stays where it is written.

use std::collections::HashMap;
use std::sync::Arc;

use inferrite_core::backend::{DeviceWorkload, Domain, Footprint, Unsupported, WeightStore, Workload};
use inferrite_core::{AlignedBytes, Constant, ConstantData, Error, ErrorKind, Result, StaticGraph, ValueId};
use inferrite_registry::Registry;
use smallvec::smallvec;

use super::aliases::Aliases;
use super::buffers::{BufferAddresses, BufferId, BufferSet};
use super::commands::{
    BlockUses, Command, DeviceConstant, DeviceLaunch, DevicePlan, MemorySpace, PaddedInput, Plan, PlanId,
    StateAccess, Undo,
};
use super::prepare::{PreparedWorkload, SharedImplementation};
use super::record::LazyInfo;
use super::states::{Accesses, Change, LinkedState, ResolvedStates};
use crate::memory::{BlockRange, Few, HostOperands};
use crate::pool::RunTimes;
use crate::value_map::ValueMap;

/// Makes a graph's plan, apart from its footprint.
///
/// Each buffer, and all that a run needs together, may take `max_bytes`.
pub(super) fn schedule(
    graph: &StaticGraph,
    aliases: &Aliases,
    workloads: &[&PreparedWorkload],
    ResolvedStates { states, padded_inputs }: ResolvedStates,
    registry: &Registry,
    weights: &WeightStore,
    max_bytes: usize,
) -> Result<Plan> {
    let mut scheduler = Scheduler {
        graph,
        aliases,
        registry,
        weights,
        max_bytes,
        host: BufferSet::after_states(states.len()),
        host_constants: Vec::new(),
        devices: Vec::new(),
        output_for: ValueMap::default(),
        states: Vec::new(),
        store_of: ValueMap::default(),
        for_spares: Vec::new(),
        next_of: ValueMap::default(),
        commands: Vec::with_capacity(workloads.len()),
        undo: Vec::new(),
    };
    let outputs = &graph.outputs[states.iter().filter(|state| state.next.is_some()).count()..];
    let changes = scheduler.add_states(&states, workloads)?;
    let output_buffers = scheduler.add_inputs_and_outputs(outputs);
    let mut infos = Vec::with_capacity(workloads.len());
    for &workload in workloads {
        let in_place = changes.get(&infos.len()).copied();
        let info = match in_place {
            Some(_) => workload.info.in_place(2 * graph.info(workload.reads[1]).byte_len() as u64),
            None => workload.info.clone(),
        };
        scheduler.add_workload(infos.len(), workload, in_place).map_err(|error| info.name_in(error))?;
        infos.push(info);
    }
    scheduler.complete_states()?;
    scheduler.complete_outputs(outputs, &output_buffers)?;
    scheduler.wait_for_devices();
    scheduler.into_plan(infos, outputs, padded_inputs)
}

/// A [`Command`] whose buffers have no addresses yet.
enum PendingCommand {
    Run { implementation: Arc<dyn Workload>, call: PendingCall },
    Launch { device: usize, implementation: Arc<dyn DeviceWorkload>, call: PendingCall },
    Upload { device: usize, from: BufferId, to: BufferId },
    Download { device: usize, from: BufferId, to: BufferId },
    Copy { from: BufferId, to: BufferId },
    Wait { device: usize },
}

/// A workload's buffers, all in its own memory.
struct PendingCall {
    /// Its position in [`Plan::workloads`].
    workload: usize,
    reads: Few<BufferId>,
    writes: Few<BufferId>,
    scratch_len: usize,
}

/// A device that some workload of the plan runs on.
struct UsedDevice<'a> {
    /// The position of its backend in the registry.
    backend: usize,
    domain: &'a dyn Domain,
    buffers: BufferSet,
    constants: Vec<Arc<DeviceConstant>>,
}

/// The state of the first pass.
struct Scheduler<'a> {
    graph: &'a StaticGraph,
    aliases: &'a Aliases,
    registry: &'a Registry,
    /// Shares constants with the engine's other plans.
    weights: &'a WeightStore,
    max_bytes: usize,
    host: BufferSet,
    host_constants: Vec<Arc<ConstantData>>,
    devices: Vec<UsedDevice<'a>>,
    /// For the base of each of the graph's outputs, the caller's buffer, so that it is written there directly.
    output_for: ValueMap<BufferId>,
    states: Vec<StateAccess>,
    /// For each input that is the store of a state, its position in `states`.
    store_of: ValueMap<usize>,
    /// The next states that are to be written to spare buffers, each after its position in `states`.
    for_spares: Vec<(usize, ValueId)>,
    /// For the base of each of those, that position, so that it is written there directly.
    next_of: ValueMap<usize>,
    commands: Vec<PendingCommand>,
    /// With the position of the command that each reverses.
    undo: Vec<(usize, PendingCommand)>,
}

impl Scheduler<'_> {
    /// Adds the states. It gives the positions of the workloads that change them in place, and how each does.
    fn add_states(
        &mut self,
        states: &[LinkedState],
        workloads: &[&PreparedWorkload],
    ) -> Result<HashMap<usize, Change>> {
        let mut changes = HashMap::new();
        if states.is_empty() {
            return Ok(changes);
        }
        let accesses = Accesses::new(self.graph, self.aliases, workloads);
        let in_place: Vec<_> = states.iter().map(|state| accesses.in_place(state)).collect();
        for (position, LinkedState { state, store, next }) in states.iter().enumerate() {
            self.store_of.extend(store.map(|store| (store, position)));
            let change = next.as_ref().map(|next| next.change.clone());
            self.states.push(StateAccess { state: *state, current: None, spare: None, change });
        }
        for (position, (state, in_place)) in states.iter().zip(in_place).enumerate() {
            if let (Some(store), Some(updates)) = (state.store, in_place) {
                // The state must lie where it is updated, even if a workload elsewhere reads it first.
                let PreparedWorkload { implementation, backend, .. } = workloads[updates[0].position];
                let space = self.space_of(implementation, *backend)?;
                self.place_state(space, store, position)?;
                changes.extend(updates.iter().map(|update| (update.position, update.change)));
            } else if let Some(next) = &state.next {
                self.for_spares.push((position, next.value));
                self.next_of.entry(self.aliases.base(next.value)).or_insert(position);
            }
        }
        Ok(changes)
    }

    /// Adds the caller's tensors, which are the host's blocks after the states, and gives the buffers of the outputs.
    fn add_inputs_and_outputs(&mut self, outputs: &[ValueId]) -> Vec<BufferId> {
        for &input in &self.graph.inputs {
            let buffer = self.host.add_block(self.graph.info(input).byte_len());
            // The block that a run gives for a state is empty.
            if !self.store_of.contains_key(&input) {
                self.host.holding.insert(input, buffer);
            }
        }
        let mut output_buffers = Vec::with_capacity(outputs.len());
        for &output in outputs {
            let buffer = self.host.add_block(self.graph.info(output).byte_len());
            self.output_for.entry(self.aliases.base(output)).or_insert(buffer);
            output_buffers.push(buffer);
        }
        output_buffers
    }

    /// Adds the workload at a position in [`Plan::workloads`], after the copies that bring its inputs to its memory.
    fn add_workload(
        &mut self,
        workload: usize,
        prepared: &PreparedWorkload,
        in_place: Option<Change>,
    ) -> Result<()> {
        let &PreparedWorkload { ref implementation, ref reads, scratch_bytes, backend, ref outputs, .. } =
            prepared;
        let space = self.space_of(implementation, backend)?;
        let (call, undo) = match in_place {
            None => (self.call(space, workload, reads, outputs, scratch_bytes)?, None),
            Some(change) => {
                let call = self.call(space, workload, reads, &[], scratch_bytes)?;
                self.update_in_place(space, call, change, reads[1], outputs[0])
            }
        };
        let command = |call| match (implementation, space) {
            (SharedImplementation::Host(host), _) => {
                PendingCommand::Run { implementation: host.clone(), call }
            }
            (SharedImplementation::Device(launched), MemorySpace::Device(device)) => {
                PendingCommand::Launch { device, implementation: launched.clone(), call }
            }
            (SharedImplementation::Device(_), MemorySpace::Host) => {
                unreachable!("a device's workload runs on it")
            }
        };
        self.undo.extend(undo.map(|undo| (self.commands.len(), command(undo))));
        self.commands.push(command(call));
        Ok(())
    }

    /// Makes an `Update`, whose `call` has no output yet, write its `result` to its first input. If that overwrites
    /// anything, this also gives the call that undoes it: the same update, with the rows that the first has saved.
    fn update_in_place(
        &mut self,
        space: MemorySpace,
        mut call: PendingCall,
        change: Change,
        rows: ValueId,
        result: ValueId,
    ) -> (PendingCall, Option<PendingCall>) {
        let position = self.commands.len();
        let rows_len = self.graph.info(rows).byte_len();
        let buffers = self.buffers(space);
        let nothing = buffers.add_in_arena(0, position);
        let state = std::mem::replace(&mut call.reads[0], nothing);
        buffers.holding.insert(result, state);
        call.writes.push(state);
        if change == Change::Appends {
            return (call, None);
        }
        let (saved, offsets) = (buffers.add_in_arena(rows_len, position), call.reads[2]);
        buffers.keep_until(saved, usize::MAX);
        buffers.keep_until(offsets, usize::MAX);
        call.writes.push(saved);
        let undo =
            PendingCall { reads: smallvec![nothing, saved, offsets], writes: smallvec![state], ..call };
        (call, Some(undo))
    }

    fn space_of(&mut self, implementation: &SharedImplementation, backend: usize) -> Result<MemorySpace> {
        match implementation {
            SharedImplementation::Host(_) => Ok(MemorySpace::Host),
            SharedImplementation::Device(_) => self.device_of(backend).map(MemorySpace::Device),
        }
    }

    /// Finds the buffers for a workload that is to be the next command, once any copies have been added.
    fn call(
        &mut self,
        space: MemorySpace,
        workload: usize,
        inputs: &[ValueId],
        outputs: &[ValueId],
        scratch_len: usize,
    ) -> Result<PendingCall> {
        self.check_size(space, scratch_len)?;
        let reads: Few<_> = inputs.iter().map(|&input| self.fetch(space, input)).collect::<Result<_>>()?;
        let writes = outputs.iter().map(|&output| self.allocate(space, output)).collect::<Result<_>>()?;

        // Copies for later inputs may have come since an earlier one was fetched.
        let position = self.commands.len();
        let buffers = self.buffers(space);
        reads.iter().for_each(|&read| buffers.keep_until(read, position));
        buffers.reserve_scratch(scratch_len);
        Ok(PendingCall { workload, reads, writes, scratch_len })
    }

    /// Copies each next state that no command has written, such as an input or a constant, to its spare buffer.
    fn complete_states(&mut self) -> Result<()> {
        for (position, next) in std::mem::take(&mut self.for_spares) {
            if self.states[position].spare.is_some() {
                continue;
            }
            let from = self.fetch(MemorySpace::Host, next)?;
            // Fetching an empty tensor has given it the spare already.
            if self.states[position].spare.is_none() {
                let to = self.place_spare(MemorySpace::Host, next, position);
                self.commands.push(PendingCommand::Copy { from, to });
            }
        }
        Ok(())
    }

    /// Ends the plan with a wait for each device that has workloads after its last download.
    fn wait_for_devices(&mut self) {
        let mut is_busy = vec![false; self.devices.len()];
        for command in &self.commands {
            match *command {
                PendingCommand::Launch { device, .. } => is_busy[device] = true,
                PendingCommand::Download { device, .. } => is_busy[device] = false,
                _ => {}
            }
        }
        let busy = (0..is_busy.len()).filter(|&device| is_busy[device] && !self.states.is_empty());
        self.commands.extend(busy.map(|device| PendingCommand::Wait { device }));
    }

    /// Downloads the outputs that are on a device, and copies those that no command has written in place.
    fn complete_outputs(&mut self, outputs: &[ValueId], output_buffers: &[BufferId]) -> Result<()> {
        for (&output, &to) in outputs.iter().zip(output_buffers) {
            let from = self.fetch(MemorySpace::Host, output)?;
            if from != to && self.graph.info(output).elements() > 0 {
                self.commands.push(PendingCommand::Copy { from, to });
            }
        }
        Ok(())
    }

    /// The position of a backend's device among those that the plan uses. It is added if it is new.
    fn device_of(&mut self, backend: usize) -> Result<usize> {
        if let Some(position) = self.devices.iter().position(|device| device.backend == backend) {
            return Ok(position);
        }
        let Some(domain) = self.registry.backends()[backend].domain() else {
            return Err(Error::new(
                ErrorKind::Internal,
                "its backend made a device workload, but has no device",
            ));
        };
        self.devices.push(UsedDevice {
            backend,
            domain,
            buffers: BufferSet::after_states(self.states.len()),
            constants: Vec::new(),
        });
        Ok(self.devices.len() - 1)
    }

    fn buffers(&mut self, space: MemorySpace) -> &mut BufferSet {
        match space {
            MemorySpace::Host => &mut self.host,
            MemorySpace::Device(device) => &mut self.devices[device].buffers,
        }
    }

    /// Checks one buffer against the device's largest allocation, and against the memory limit.
    fn check_size(&self, space: MemorySpace, len: usize) -> Result<()> {
        if let MemorySpace::Device(device) = space {
            let limit = self.devices[device].domain.max_allocation();
            if len > limit {
                return Err(
                    Unsupported::Limit { what: "an allocation on the device", value: len, limit }.into()
                );
            }
        }
        Error::check_limit("memory", len, self.max_bytes)
    }

    /// The buffer that the next command writes a value to.
    fn allocate(&mut self, space: MemorySpace, value: ValueId) -> Result<BufferId> {
        let len = self.graph.info(value).byte_len();
        self.check_size(space, len)?;
        let position = self.commands.len();
        let buffer = match (self.next_of.remove(&value), self.output_for.get(&value)) {
            (Some(state), _) => self.place_spare(space, value, state),
            (_, Some(&callers)) if space == MemorySpace::Host => callers,
            _ => self.buffers(space).add_in_arena(len, position),
        };
        self.buffers(space).holding.insert(value, buffer);
        Ok(buffer)
    }

    /// Decides that the state at a position is read in this memory, and gives the buffer for its `store`.
    fn place_state(&mut self, space: MemorySpace, store: ValueId, position: usize) -> Result<BufferId> {
        let len = self.graph.info(store).byte_len();
        self.check_size(space, len)?;
        self.states[position].current = Some(space);
        let buffers = self.buffers(space);
        let buffer = buffers.add_state(position, len);
        buffers.holding.insert(store, buffer);
        Ok(buffer)
    }

    /// Decides that the `next` value of the state at a position is written in this memory, and gives its buffer.
    fn place_spare(&mut self, space: MemorySpace, next: ValueId, position: usize) -> BufferId {
        let len = self.graph.info(next).byte_len();
        self.states[position].spare = Some(space);
        self.buffers(space).add_spare(position, len)
    }

    /// The buffer in which the next command finds a value. If it is in another memory, a copy is added first.
    fn fetch(&mut self, space: MemorySpace, value: ValueId) -> Result<BufferId> {
        let base = self.aliases.base(value);
        let buffer = if let Some(&buffer) = self.buffers(space).holding.get(&base) {
            buffer
        } else if self.graph.info(base).elements() == 0 {
            // No workload writes an empty tensor, and there is nothing to copy.
            self.allocate(space, base)?
        } else if let Some(&state) =
            self.store_of.get(&base).filter(|&&state| self.states[state].current.is_none())
        {
            self.place_state(space, base, state)?
        } else if let Some(constant) = self.graph.known(base) {
            self.add_constant(space, base, constant)?
        } else {
            match space {
                MemorySpace::Host => self.download(base)?,
                MemorySpace::Device(device) => self.upload(device, base)?,
            }
        };
        let position = self.commands.len();
        self.buffers(space).keep_until(buffer, position);
        Ok(buffer)
    }

    /// Adds the copy of a value from the host to a device, and gives its buffer there.
    fn upload(&mut self, device: usize, value: ValueId) -> Result<BufferId> {
        let from = self.fetch(MemorySpace::Host, value)?;
        let to = self.allocate(MemorySpace::Device(device), value)?;
        self.commands.push(PendingCommand::Upload { device, from, to });
        Ok(to)
    }

    /// Adds the copy of a value from the device that holds it to the host, and gives its buffer there.
    fn download(&mut self, value: ValueId) -> Result<BufferId> {
        let Some(device) = self.devices.iter().position(|device| device.buffers.holds(value)) else {
            return Err(Error::new(
                ErrorKind::Internal,
                format!("{value} is read, but no workload writes it"),
            ));
        };
        let from = self.fetch(MemorySpace::Device(device), value)?;
        let to = self.allocate(MemorySpace::Host, value)?;
        self.commands.push(PendingCommand::Download { device, from, to });
        Ok(to)
    }

    /// Makes a constant a block of a memory. It is read or uploaded now, unless another plan holds it there.
    fn add_constant(&mut self, space: MemorySpace, value: ValueId, constant: &Constant) -> Result<BufferId> {
        let len = constant.info().byte_len();
        self.check_size(space, len)?;
        match space {
            MemorySpace::Host => {
                let read = || Ok((constant.read_to_keep()?, len));
                self.host_constants.push(self.weights.get_or_pack([constant.id()], &[], read)?);
            }
            MemorySpace::Device(device) => {
                let UsedDevice { backend, domain, constants, .. } = &mut self.devices[device];
                let upload = || {
                    let buffer = domain.allocate_constant(constant.read()?.bytes())?;
                    Ok((DeviceConstant { buffer }, len))
                };
                constants.push(self.weights.get_or_pack([constant.id()], &[*backend as u64], upload)?);
            }
        }
        let buffers = self.buffers(space);
        let buffer = buffers.add_block(len);
        buffers.holding.insert(value, buffer);
        Ok(buffer)
    }

    /// The second pass: places the buffers of each memory, and writes the commands with their addresses.
    fn into_plan(
        self,
        workloads: Vec<LazyInfo>,
        outputs: &[ValueId],
        padded_inputs: Vec<PaddedInput>,
    ) -> Result<Plan> {
        // The host has no limit on an allocation, so its arena is one block.
        let on_host = self.host.assign_addresses(AlignedBytes::ALIGNMENT, usize::MAX);
        let (devices, on_devices): (Vec<_>, Vec<_>) = self.devices.into_iter().map(UsedDevice::place).unzip();
        let mut plan = Plan {
            id: Arc::new(PlanId::unique()),
            commands: Vec::with_capacity(self.commands.len()),
            undo: Vec::new(),
            states: self.states,
            padded_inputs,
            workloads,
            outputs: outputs.iter().map(|&output| self.graph.info(output).clone()).collect(),
            host_constants: self.host_constants,
            host_arena_bytes: on_host.arena_blocks[0],
            host_uses: BlockUses::default(),
            devices,
            footprint: Footprint::default(),
            times: RunTimes::default(),
        };
        let output_bytes = self.graph.outputs.iter().map(|&output| self.graph.info(output).byte_len());
        Error::check_limit(
            "memory",
            output_bytes.fold(plan.arena_bytes(), usize::saturating_add),
            self.max_bytes,
        )?;

        if !plan.devices.is_empty() {
            self.commands.iter().for_each(|pending| pending.note_uses(&on_host, &mut plan.host_uses));
        }
        for pending in self.commands {
            let command = pending.resolve(&on_host, &on_devices, &mut plan.devices)?;
            plan.commands.push(command);
        }
        for (reverses, pending) in self.undo {
            let command = pending.resolve(&on_host, &on_devices, &mut plan.devices)?;
            plan.undo.push(Undo { reverses, command });
        }
        Ok(plan)
    }
}

impl UsedDevice<'_> {
    /// The device's part of the plan, still without launches, and the addresses of its buffers.
    fn place(self) -> (DevicePlan, BufferAddresses) {
        let max_block_len = self.domain.max_allocation();
        let addresses = self.buffers.assign_addresses(self.domain.alignment().max(1), max_block_len);
        // A block can pass the limit only by the padding after its one buffer, which is not needed.
        let arena_blocks = addresses.arena_blocks.iter().map(|&len| len.min(max_block_len)).collect();
        (
            DevicePlan {
                backend: self.backend,
                constants: self.constants,
                arena_blocks,
                launches: Vec::new(),
            },
            addresses,
        )
    }
}

impl PendingCommand {
    /// Records what it does with the host's blocks.
    fn note_uses(&self, on_host: &BufferAddresses, uses: &mut BlockUses) {
        let use_on_host = |&buffer: &BufferId| uses.entry(on_host[buffer].block).is_used_on_host = true;
        match self {
            Self::Run { call, .. } => call.reads.iter().chain(&call.writes).for_each(use_on_host),
            Self::Copy { from, to } => [from, to].into_iter().for_each(use_on_host),
            Self::Upload { device, from, .. } => uses.entry(on_host[*from].block).uploaded_to.push(*device),
            Self::Download { device, to, .. } => {
                uses.entry(on_host[*to].block).downloaded_from = Some(*device)
            }
            Self::Launch { .. } | Self::Wait { .. } => {}
        }
    }

    /// Replaces its buffers by their addresses. A device's workload is added to the launches in `devices`.
    fn resolve(
        self,
        on_host: &BufferAddresses,
        on_devices: &[BufferAddresses],
        devices: &mut [DevicePlan],
    ) -> Result<Command> {
        let for_copy = |reads: &[BufferId], writes: &[BufferId]| {
            HostOperands::new(on_host.of_all(reads), on_host.of_all(writes), BlockRange::default())
        };
        Ok(match self {
            Self::Run { implementation, call } => {
                let operands = HostOperands::new(
                    on_host.of_all(&call.reads),
                    on_host.of_all(&call.writes),
                    on_host.scratch,
                )?;
                Command::Run { workload: call.workload, implementation, operands }
            }
            Self::Launch { device, implementation, call } => {
                let addresses = &on_devices[device];
                let launches = &mut devices[device].launches;
                launches.push(DeviceLaunch {
                    workload: call.workload,
                    implementation,
                    reads: addresses.of_all(&call.reads),
                    writes: addresses.of_all(&call.writes),
                    scratch: BlockRange { len: call.scratch_len, ..addresses.scratch },
                });
                Command::Launch { device, launch: launches.len() - 1 }
            }
            Self::Upload { device, from, to } => {
                let block = on_host[from].block;
                Command::Upload { device, block, from: for_copy(&[from], &[])?, to: on_devices[device][to] }
            }
            Self::Download { device, from, to } => {
                let block = on_host[to].block;
                Command::Download { device, block, from: on_devices[device][from], to: for_copy(&[], &[to])? }
            }
            Self::Wait { device } => Command::Wait { device },
            Self::Copy { from, to } => Command::Copy(for_copy(&[from], &[to])?),
        })
    }
}
