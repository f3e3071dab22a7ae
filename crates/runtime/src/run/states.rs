//! A runner's states, from run to run.
//!
//! | When | What happens |
//! |---|---|
//! | [`States::prepare`], before a run | A state that is not set gets its first shape, and one that grows gets room |
//! | [`RunStates::load`], before each plan | The buffers that the plan uses are brought to where it wants them |
//! | [`States::commit`], after a run that succeeded | Lengths advance, and states change places with their spares |
//!
//! So a run that fails changes no state, apart from the overwrites that its plan undoes itself.

use std::mem::swap;
use std::sync::Arc;

use inferrite_core::{DataType, Error as CoreError, Shape, Tensor, TensorInfo, TensorView};
use inferrite_registry::Registry;

use super::state_buffer::{DeviceAccess, DeviceStore, StateBuffer};
use crate::error::{Error, Result};
use crate::inputs::check_tensor;
use crate::memory::HostBlocks;
use crate::plan::{MemorySpace, Plan, StateAccess, StateChange};
use crate::program::RunValue;
use crate::settings::Settings;
use crate::ties::{Start, StatePort};

/// The least room that a state gets if the user has stated no capacity. It spares short sequences a few plans.
const MIN_CAPACITY: usize = 32;

/// The same where a backend has a device. A new store there costs allocations, a plan and the binding of all its
/// kernels, which is the time of many steps.
const MIN_DEVICE_CAPACITY: usize = 512;
/// A state whose rows are so large that this room would take more bytes gets less.
const MAX_UNASKED_BYTES: usize = 4 << 20;

/// A store has this many rows beyond its capacity. Sizes that are equal share a symbol, so otherwise the step that fills
/// it would be in a family of its own.
const SPARE_ROWS: usize = 1;

/// The states of one graph, in the order of its [`StatePort`]s.
///
/// They are two lists because a run reads the shapes while it writes the memory.
pub(crate) struct States {
    shapes: Vec<StateShapes>,
    memory: Vec<StateMemory>,
}

/// What plans are looked up by.
#[derive(Clone)]
pub(crate) struct StateShapes {
    /// The type and shape of the memory that holds the state.
    pub store: TensorInfo,
    /// Those of the state itself, which is shorter along its growing axis if the store has room.
    pub outline: TensorInfo,
}

#[derive(Default)]
struct StateMemory {
    current: StateBuffer,
    spare: StateBuffer,
    /// Whether a run or the user has written the state since the last reset. If not, it is its [`Start`].
    ///
    /// Of the states that a runner's signatures have for one name, at most one is set.
    is_set: bool,
    /// How many rows the next run is expected to append.
    expected_rows: usize,
    /// What the current run does to it.
    pending: Option<PendingChange>,
}

struct PendingChange {
    change: StateChange,
    is_in_spare: bool,
}

/// What the plans of a run need of the states.
pub(crate) struct RunStates<'a> {
    ports: &'a [StatePort],
    pub shapes: &'a [StateShapes],
    memory: &'a mut [StateMemory],
}

impl Default for StateShapes {
    fn default() -> Self {
        let nothing = TensorInfo::plain(DataType::F32, Shape::SCALAR);
        Self { store: nothing.clone(), outline: nothing }
    }
}

impl StateShapes {
    /// The two values that a program takes for the state.
    pub fn values(&self) -> [RunValue<'_>; 2] {
        [RunValue::ShapeOnly(&self.store), RunValue::ShapeOnly(&self.outline)]
    }

    /// The shapes of a state in the first run, if that has these inputs.
    pub fn at_start(
        port: &StatePort,
        inputs: &[TensorInfo],
        settings: &Settings,
        registry: &Registry,
    ) -> Result<Self> {
        let mut shapes = Self::default();
        shapes.restart(port, inputs, settings, registry)?;
        Ok(shapes)
    }

    /// Goes back to the start. A state that grows keeps the store that it had, if the inputs suit that.
    fn restart(
        &mut self,
        port: &StatePort,
        inputs: &[TensorInfo],
        settings: &Settings,
        registry: &Registry,
    ) -> Result<()> {
        let earlier =
            Some(self.store.shape()).filter(|shape| port.axis.is_some_and(|axis| axis < shape.rank()));
        let outline = port.start.info(inputs, earlier)?;
        let store = match port.axis {
            Some(axis) => {
                let kept = earlier.map_or(0, |shape| shape[axis].saturating_sub(SPARE_ROWS));
                let least = least_capacity(with_length(&outline, axis, 1)?.byte_len(), settings, registry);
                store_for(&outline, axis, settings.state_capacity.unwrap_or(kept.max(least)))?
            }
            None => outline.clone(),
        };
        CoreError::check_limit("memory", store.byte_len(), settings.limits.memory)?;
        *self = Self { store, outline };
        Ok(())
    }

    /// The axis along which the store has room, if it has any.
    fn axis_with_room(&self) -> Option<usize> {
        self.store.shape().iter().zip(self.outline.shape().iter()).position(|(room, size)| room != size)
    }
}

impl States {
    pub fn new(count: usize) -> Self {
        Self {
            shapes: vec![StateShapes::default(); count],
            memory: (0..count).map(|_| StateMemory::default()).collect(),
        }
    }

    /// Gets the states ready for a run with these inputs.
    pub fn prepare<'a>(
        &'a mut self,
        ports: &'a [StatePort],
        inputs: &[TensorInfo],
        settings: &Settings,
        access: &mut DeviceAccess<'_>,
    ) -> Result<RunStates<'a>> {
        for ((port, shapes), memory) in ports.iter().zip(&mut self.shapes).zip(&mut self.memory) {
            memory.pending = None;
            if !memory.is_set {
                shapes.restart(port, inputs, settings, access.registry)?;
                memory.current.clear();
                continue;
            }
            // Another signature may have set it.
            port.check("state", &port.port.name, &shapes.outline)?;
            if let Some(store) = better_store(port, shapes, memory.expected_rows, settings)? {
                memory.move_to(&store, shapes, access)?;
                shapes.store = store;
            }
        }
        Ok(RunStates { ports, shapes: &self.shapes, memory: &mut self.memory })
    }

    /// Makes what a run has written the states.
    pub fn commit(&mut self, ports: &[StatePort]) -> Result<()> {
        for ((port, shapes), memory) in ports.iter().zip(&mut self.shapes).zip(&mut self.memory) {
            let Some(PendingChange { change, is_in_spare }) = memory.pending.take() else {
                // A start that the run has only read need not be written again.
                memory.is_set |= memory.current.has_contents() && shapes.outline.elements() > 0;
                continue;
            };
            if is_in_spare {
                swap(&mut memory.current, &mut memory.spare);
            }
            memory.is_set = true;
            match (change, port.axis) {
                (StateChange::Appended { rows }, Some(axis)) => {
                    let length = shapes.outline.shape()[axis];
                    shapes.outline = with_length(&shapes.outline, axis, length + rows)?;
                    // A prompt says nothing about the steps that follow it.
                    memory.expected_rows = if length == 0 { 1 } else { rows };
                }
                (StateChange::Appended { .. }, None) => {
                    unreachable!("only a state that grows is appended to")
                }
                (StateChange::Replaced { info, needs_room }, _) => {
                    *shapes = StateShapes { store: info.clone(), outline: info };
                    memory.expected_rows = needs_room.into();
                }
            }
        }
        Ok(())
    }

    /// Puts every state back to its start.
    pub fn reset(&mut self) {
        self.memory.iter_mut().for_each(|memory| memory.is_set = false);
    }

    /// Takes the place of the state at `position` from another signature's states, if it is set there.
    pub fn take_if_set(&mut self, position: usize, other: &mut Self, other_position: usize) {
        if other.memory[other_position].is_set {
            swap(&mut self.shapes[position], &mut other.shapes[other_position]);
            swap(&mut self.memory[position], &mut other.memory[other_position]);
        }
    }

    /// The length of the longest state that grows, or `None` if none does.
    pub fn length(&self, ports: &[StatePort]) -> Option<usize> {
        let length = |(position, port): (usize, &StatePort)| {
            let size = self.shapes[position].outline.shape().get(port.axis?).copied();
            Some(size.filter(|_| self.memory[position].is_set).unwrap_or(0))
        };
        ports.iter().enumerate().filter_map(length).max()
    }

    /// Cuts the states that grow back to a length.
    pub fn truncate(&mut self, ports: &[StatePort], length: usize) -> Result<()> {
        match self.length(ports) {
            Some(longest) if length <= longest => {}
            longest => return Err(Error::Truncation { wanted: length, length: longest }),
        }
        for ((port, shapes), memory) in ports.iter().zip(&mut self.shapes).zip(&mut self.memory) {
            let Some(axis) = port.axis else { continue };
            if length == 0 {
                memory.is_set = false;
            } else if memory.is_set && shapes.outline.shape().get(axis).is_some_and(|&size| size > length) {
                shapes.outline = with_length(&shapes.outline, axis, length)?;
            }
        }
        Ok(())
    }

    /// A copy of the state at `position`. If it is not set, it has the shape for a run with these inputs.
    pub fn read(
        &mut self,
        position: usize,
        port: &StatePort,
        inputs: &[TensorInfo],
        access: &mut DeviceAccess<'_>,
    ) -> Result<Tensor> {
        let (shapes, memory) = (&self.shapes[position], &mut self.memory[position]);
        if !memory.is_set {
            let mut start = Tensor::zeros(port.start.info(inputs, None)?)?;
            port.start.write(&mut start)?;
            return Ok(start);
        }
        memory.current.fetch(None, &shapes.store, access)?;
        copy_into(shapes.outline.clone(), &memory.current.host, shapes)
    }

    /// Gives the state at `position` other contents.
    pub fn write(
        &mut self,
        position: usize,
        port: &StatePort,
        tensor: &TensorView<'_>,
        settings: &Settings,
    ) -> Result<()> {
        // A variable may have taken another shape than its first, and can be given that again.
        let shapes = &mut self.shapes[position];
        let info = if !port.is_tied() && tensor.info() == &shapes.outline {
            shapes.outline.clone()
        } else {
            check_tensor("state", &port.port, tensor.info())?
        };
        port.check("state", &port.port.name, &info)?;
        check_capacity(port, &info, 0, settings)?;
        let current = StateBuffer::on_host(Tensor::from_bytes(info.clone(), tensor.bytes())?);
        *shapes = StateShapes { store: info.clone(), outline: info };
        self.memory[position] =
            StateMemory { current, is_set: true, expected_rows: 1, ..StateMemory::default() };
        Ok(())
    }
}

impl RunStates<'_> {
    /// Checks what a plan will make of the states, and brings the buffers that it uses to their memories.
    pub(super) fn load(
        &mut self,
        plan: &Plan,
        settings: &Settings,
        access: &mut DeviceAccess<'_>,
    ) -> Result<()> {
        for used @ StateAccess { state, current, spare, change } in &plan.states {
            let (port, shapes, memory) =
                (&self.ports[*state], &self.shapes[*state], &mut self.memory[*state]);
            let mut next_store = &shapes.store;
            match change {
                Some(StateChange::Replaced { info, .. }) => {
                    port.check("output", port.output.as_ref().unwrap_or(&port.port.name), info)?;
                    check_capacity(port, info, 0, settings)?;
                    next_store = info;
                }
                Some(StateChange::Appended { rows }) => {
                    check_capacity(port, &shapes.outline, *rows, settings)?
                }
                None => {}
            }
            if let Some(space) = *current {
                let backend = plan.backend_of(space);
                memory.load(&port.start, shapes, backend, access)?;
                if used.is_in_place() {
                    memory.current.claim(backend, &shapes.store, access)?;
                }
            }
            if let Some(space) = *spare {
                memory.spare.claim(plan.backend_of(space), next_store, access)?;
            }
            let is_in_spare = spare.is_some();
            memory.pending = change.clone().map(|change| PendingChange { change, is_in_spare });
        }
        Ok(())
    }

    /// The device memory of each of a plan's state blocks, for those that it has on this device.
    pub(super) fn on_device<'a>(
        &'a self,
        plan: &'a Plan,
        device: usize,
    ) -> impl Iterator<Item = Option<&'a Arc<DeviceStore>>> + Clone {
        plan.states.iter().flat_map(move |access| {
            let StateMemory { current, spare, .. } = &self.memory[access.state];
            let is_here = |space| space == Some(MemorySpace::Device(device));
            [(current, access.current), (spare, access.spare)]
                .map(|(buffer, space)| buffer.device.as_ref().filter(|_| is_here(space)))
        })
    }

    /// Adds a plan's state blocks to the host's. Those that it has elsewhere, or does not use, are empty.
    pub(super) fn push_blocks<'a>(&'a mut self, plan: &Plan, blocks: &mut HostBlocks<'a>) {
        let mut accesses = plan.states.iter().peekable();
        for (state, StateMemory { current, spare, .. }) in self.memory.iter_mut().enumerate() {
            let Some(access) = accesses.next_if(|access| access.state == state) else { continue };
            match (access.current, access.is_in_place()) {
                (Some(MemorySpace::Host), true) => blocks.push_mut(current.host.bytes_mut()),
                (Some(MemorySpace::Host), false) => blocks.push(current.host.bytes()),
                _ => blocks.push(&[]),
            }
            match access.spare {
                Some(MemorySpace::Host) => blocks.push_mut(spare.host.bytes_mut()),
                _ => blocks.push(&[]),
            }
        }
    }
}

impl StateMemory {
    /// Moves the state to a store of another length, without leaving the device that it is on.
    fn move_to(
        &mut self,
        store: &TensorInfo,
        shapes: &StateShapes,
        access: &mut DeviceAccess<'_>,
    ) -> Result<()> {
        let lines = common_lines(&shapes.outline, &shapes.store, store);
        self.current = match self.current.resized_on_device(&shapes.store, store, lines, access)? {
            Some(resized) => resized,
            None => {
                self.current.fetch(None, &shapes.store, access)?;
                StateBuffer::on_host(copy_into(store.clone(), &self.current.host, shapes)?)
            }
        };
        self.spare = StateBuffer::default();
        Ok(())
    }

    /// Brings the state to the device of a backend, or for `None` to the host. Its start is written only now, since
    /// many a first run does not read it.
    fn load(
        &mut self,
        start: &Start,
        shapes: &StateShapes,
        backend: Option<usize>,
        access: &mut DeviceAccess<'_>,
    ) -> Result<()> {
        if !self.current.has_contents() {
            if shapes.outline.elements() == 0 {
                return Ok(self.current.claim(backend, &shapes.store, access)?);
            }
            self.current.claim(None, &shapes.store, access)?;
            start.write(&mut self.current.host)?;
        }
        Ok(self.current.fetch(backend, &shapes.store, access)?)
    }
}

/// The room that a state starts with, if each of its rows has this size: a power of two.
fn least_capacity(row_bytes: usize, settings: &Settings, registry: &Registry) -> usize {
    if registry.backends().iter().all(|backend| backend.domain().is_none()) {
        return MIN_CAPACITY;
    }
    let affordable = MAX_UNASKED_BYTES.min(settings.limits.memory / 2) / row_bytes.max(1);
    1 << affordable.clamp(MIN_CAPACITY, MIN_DEVICE_CAPACITY).ilog2()
}

/// The store that a state should move to before a run, unless the one that it has will do.
///
/// Unless the user has stated it, the capacity is a power of two. So each row is moved twice on average, and the plans for one
/// sequence serve the next.
fn better_store(
    port: &StatePort,
    shapes: &StateShapes,
    expected_rows: usize,
    settings: &Settings,
) -> Result<Option<TensorInfo>> {
    let StateShapes { store, outline } = shapes;
    // Another signature may have given it room that this one does not know of.
    if shapes.axis_with_room().is_some_and(|axis| Some(axis) != port.axis) {
        return Ok(Some(outline.clone()));
    }
    let Some(axis) = port.axis else { return Ok(None) };
    let needed = outline.shape()[axis].saturating_add(expected_rows);
    let doubled = needed.checked_next_power_of_two().unwrap_or(needed).max(MIN_CAPACITY);
    let capacity = settings.state_capacity.unwrap_or(doubled);
    if expected_rows == 0 || needed.min(capacity).saturating_add(SPARE_ROWS) <= store.shape()[axis] {
        return Ok(None);
    }
    // A store above the limit is no error, since the state itself may stay below it.
    Ok(Some(store_for(outline, axis, capacity)?).filter(|store| store.byte_len() <= settings.limits.memory))
}

/// Copies a state from its `store` to the start of a new tensor, which is at least as long along each axis.
fn copy_into(info: TensorInfo, store: &Tensor, shapes: &StateShapes) -> Result<Tensor> {
    let mut copy = Tensor::zeros(info)?;
    copy_start(&shapes.outline, &shapes.store, store.bytes(), &mut copy);
    Ok(copy)
}

/// Copies the `part` at the start of a tensor to the start of another. The three differ along one axis at most.
pub(super) fn copy_start(part: &TensorInfo, from: &TensorInfo, from_bytes: &[u8], to: &mut Tensor) {
    if part.is_empty() {
        return;
    }
    let lines = common_lines(part, from, to.info());
    let [used, from_len, to_len] = [part, from, to.info()].map(|info| info.byte_len() / lines);
    for (to, from) in to.bytes_mut().chunks_exact_mut(to_len).zip(from_bytes.chunks_exact(from_len)) {
        to[..used].copy_from_slice(&from[..used]);
    }
}

/// The number of positions before the one axis along which a `part` and two wholes may differ.
fn common_lines(part: &TensorInfo, from: &TensorInfo, to: &TensorInfo) -> usize {
    let differs = |&axis: &usize| [from, to].iter().any(|whole| whole.shape()[axis] != part.shape()[axis]);
    (0..part.rank()).find(differs).map_or(1, |axis| part.shape().around(axis).outer)
}

fn store_for(outline: &TensorInfo, axis: usize, capacity: usize) -> Result<TensorInfo> {
    with_length(outline, axis, capacity.saturating_add(SPARE_ROWS))
}

fn with_length(info: &TensorInfo, axis: usize, length: usize) -> Result<TensorInfo> {
    Ok(info.with_shape(&info.shape().with(axis, length)?)?)
}

/// Refuses a state that, with some `added` rows, is longer than the capacity that the user has stated.
fn check_capacity(port: &StatePort, info: &TensorInfo, added: usize, settings: &Settings) -> Result<()> {
    match (port.axis.map(|axis| info.shape()[axis] + added), settings.state_capacity) {
        (Some(length), Some(capacity)) if length > capacity => {
            Err(Error::Capacity { name: port.port.name.clone(), length, capacity })
        }
        _ => Ok(()),
    }
}
