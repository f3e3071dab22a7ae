//! What planning produces: a [`Plan`], which is a list of [`Command`]s with the memory that they need.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use inferrite_core::backend::{DeviceBuffer, DeviceWorkload, Footprint, Workload};
use inferrite_core::{ConstantData, TensorInfo};

use super::record::LazyInfo;
use crate::memory::{BlockRange, Few, HostOperands};
use crate::pool::RunTimes;

/// Roughly what a workload's command, record, names and per-channel factors take. MiniLM's take 3 to 4 KiB in
/// floats, and up to 9 when quantized.
const BYTES_PER_WORKLOAD: usize = 4 << 10;

/// How to compute a static graph. It never changes, so any number of runners can execute it at once.
///
/// Its [blocks](crate::memory) on the host are the two buffers of each of its states, its inputs, its outputs, its
/// constants and the arena, in that order.
pub(crate) struct Plan {
    /// A runner holds this weakly beside the launches that it has bound, and drops those once the plan is evicted.
    pub id: Arc<PlanId>,
    /// In the order in which they are carried out.
    pub commands: Vec<Command>,
    /// What puts back the states that have been overwritten in place, if the run fails. In the same order.
    pub undo: Vec<Undo>,
    /// The runner's states that it uses, in their order.
    pub states: Vec<StateAccess>,
    pub padded_inputs: Vec<PaddedInput>,
    /// The record of each workload, on the host or on a device.
    pub workloads: Vec<LazyInfo>,
    /// The type and shape of each tensor that it writes for its caller.
    pub outputs: Vec<TensorInfo>,
    /// The constants that host workloads read as they are. Packed weights belong to their workloads instead.
    pub host_constants: Vec<Arc<ConstantData>>,
    pub host_arena_bytes: usize,
    /// What the commands do with each of the host's blocks. It is empty if the plan uses no device.
    pub host_uses: BlockUses,
    /// Its part on each device that it uses. A plan that runs wholly on the host has none.
    pub devices: Vec<DevicePlan>,
    /// The packed weights and lookup tables that it holds, by which the cache of segments judges its size.
    pub footprint: Footprint,
    /// The one part that runs change. It decides whether they wake threads.
    pub times: RunTimes,
}

/// Tells a plan from all others in the process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PlanId(u64);

impl PlanId {
    pub(super) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// One thing that a run does.
///
/// `workload` is a position in [`Plan::workloads`], and `device` one in [`Plan::devices`].
pub(crate) enum Command {
    /// Runs a workload on the host.
    Run { workload: usize, implementation: Arc<dyn Workload>, operands: HostOperands },
    /// Queues the workload at this position in [`DevicePlan::launches`].
    Launch { device: usize, launch: usize },
    /// Copies a tensor from the host, where it is in this `block`, to a device.
    Upload { device: usize, block: usize, from: HostOperands, to: BlockRange },
    /// Waits for a device, and copies a tensor from it to this `block` of the host's.
    Download { device: usize, block: usize, from: BlockRange, to: HostOperands },
    /// Copies within the host, to an output that is also an input, a constant or another output.
    Copy(HostOperands),
    /// Waits for a device whose last workloads only write states, since they may yet fail.
    Wait { device: usize },
}

/// The [`BlockUse`] of each of the host's blocks, up to the last that is used.
#[derive(Default)]
pub(crate) struct BlockUses(Vec<BlockUse>);

/// What a plan does with one of the host's blocks, which decides whether a tensor on a device can take its place.
#[derive(Default)]
pub(crate) struct BlockUse {
    /// Whether a workload on the host reads or writes it, or a copy within the host.
    pub is_used_on_host: bool,
    /// Positions in [`Plan::devices`].
    pub uploaded_to: Few<usize>,
    pub downloaded_from: Option<usize>,
}

impl BlockUses {
    pub fn get(&self, block: usize) -> Option<&BlockUse> {
        self.0.get(block)
    }

    pub(super) fn entry(&mut self, block: usize) -> &mut BlockUse {
        self.0.resize_with(self.0.len().max(block + 1), BlockUse::default);
        &mut self.0[block]
    }
}

/// An input that a plan takes with zeros after it, as [`padding`](super::padding) explains.
pub(crate) struct PaddedInput {
    /// Its position among the plan's inputs.
    pub position: usize,
    /// Its type and shape, with the zeros.
    pub info: TensorInfo,
}

/// A command that reverses another.
pub(crate) struct Undo {
    /// The position of that one in [`Plan::commands`].
    pub reverses: usize,
    pub command: Command,
}

/// Where a buffer is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MemorySpace {
    Host,
    /// The device at this position in [`Plan::devices`].
    Device(usize),
}

/// What a plan does with one of the runner's states, and its [two buffers](super::states).
pub(crate) struct StateAccess {
    /// Its position among the program's states.
    pub state: usize,
    /// The memory in which the plan reads the state, or changes it in place.
    pub current: Option<MemorySpace>,
    /// The memory in which it writes the next state to the spare buffer.
    pub spare: Option<MemorySpace>,
    pub change: Option<StateChange>,
}

impl StateAccess {
    pub fn is_in_place(&self) -> bool {
        self.change.is_some() && self.spare.is_none()
    }
}

/// How the next state differs from the present one.
#[derive(Clone)]
pub(crate) enum StateChange {
    /// It is longer by so many rows, in a store of the same shape.
    Appended { rows: usize },
    /// It fills a store of this type and shape. It `needs_room` if it was appended to, but did not fit.
    Replaced { info: TensorInfo, needs_room: bool },
}

/// A plan's part on one device. Its blocks there are the buffers of its states, its constants, then the arena's.
pub(crate) struct DevicePlan {
    /// The position of the device's backend in the registry.
    pub backend: usize,
    pub constants: Vec<Arc<DeviceConstant>>,
    /// The size of each block of the arena. There are several if the device limits the size of an allocation.
    pub arena_blocks: Vec<usize>,
    pub launches: Vec<DeviceLaunch>,
}

/// A constant that has been uploaded. It has a type of its own because the weight cache tells entries apart by type.
pub(crate) struct DeviceConstant {
    pub buffer: DeviceBuffer,
}

/// A device's workload, and where its operands lie. Each runner binds it to its own arena.
pub(crate) struct DeviceLaunch {
    /// Its position in [`Plan::workloads`].
    pub workload: usize,
    pub implementation: Arc<dyn DeviceWorkload>,
    pub reads: Few<BlockRange>,
    pub writes: Few<BlockRange>,
    pub scratch: BlockRange,
}

impl Plan {
    /// The position in the registry of the backend that owns a memory, or `None` for the host's.
    pub fn backend_of(&self, space: MemorySpace) -> Option<usize> {
        match space {
            MemorySpace::Host => None,
            MemorySpace::Device(device) => Some(self.devices[device].backend),
        }
    }

    /// Roughly the memory that it holds apart from packed constants, which other plans may share.
    pub fn own_bytes(&self) -> usize {
        // The plan itself counts as one more workload, so that an empty one is not free.
        let overhead = (self.workloads.len() + 1) * BYTES_PER_WORKLOAD;
        self.footprint.table_bytes.saturating_add(overhead)
    }

    /// The size of the arenas that a runner needs for it, on the host and on all devices.
    pub fn arena_bytes(&self) -> usize {
        let device_blocks = self.devices.iter().flat_map(|device| &device.arena_blocks);
        device_blocks.copied().fold(self.host_arena_bytes, usize::saturating_add)
    }
}
