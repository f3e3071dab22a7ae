//! The buffers that a plan needs in one memory, the host's or a device's, with their lifetimes.
//!
//! The scheduler adds to a [`BufferSet`] as it goes through the workloads. Only at the end, when every lifetime is
//! known, do the buffers get their addresses.

use std::ops::Index;

use inferrite_core::ValueId;

use super::arena::{ArenaRequest, place};
use crate::memory::{BlockRange, Few};
use crate::value_map::ValueMap;

/// Names a buffer within its [`BufferSet`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct BufferId(usize);

/// Room for one tensor.
enum PlannedBuffer {
    /// It is a whole [block](crate::memory) of its own: a state, an input, an output or a constant.
    Block { block: usize, len: usize },
    /// It lies in the arena, and only while it is in use.
    InArena(ArenaRequest),
}

/// The buffers of one memory.
#[derive(Default)]
pub(super) struct BufferSet {
    buffers: Vec<PlannedBuffer>,
    /// The buffer that holds each value which is in this memory so far. Views are found by their base.
    pub holding: ValueMap<BufferId>,
    /// How many buffers are blocks of their own. The arena's blocks are numbered after those.
    block_count: usize,
    /// The most scratch memory that any workload needs. All use the same range, so it stays in the CPU's cache.
    scratch_len: usize,
}

/// Where the buffers of a [`BufferSet`] lie.
pub(super) struct BufferAddresses {
    ranges: Vec<BlockRange>,
    pub scratch: BlockRange,
    /// The size of each of the arena's blocks.
    pub arena_blocks: Vec<usize>,
}

impl BufferSet {
    /// A set whose first blocks are the runner's: two for each of so many states.
    pub fn after_states(count: usize) -> Self {
        Self { block_count: 2 * count, ..Self::default() }
    }

    /// Adds the buffer that holds the plan's state at this position.
    pub fn add_state(&mut self, position: usize, len: usize) -> BufferId {
        self.add(PlannedBuffer::Block { block: 2 * position, len })
    }

    /// Adds the spare buffer of the plan's state at this position.
    pub fn add_spare(&mut self, position: usize, len: usize) -> BufferId {
        self.add(PlannedBuffer::Block { block: 2 * position + 1, len })
    }

    /// Adds a buffer that is the next block of this memory.
    pub fn add_block(&mut self, len: usize) -> BufferId {
        let block = self.block_count;
        self.block_count += 1;
        self.add(PlannedBuffer::Block { block, len })
    }

    /// Adds a buffer in the arena, which the command at this position writes.
    pub fn add_in_arena(&mut self, len: usize, command: usize) -> BufferId {
        self.add(PlannedBuffer::InArena(ArenaRequest { len, first_use: command, last_use: command }))
    }

    fn add(&mut self, buffer: PlannedBuffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId(self.buffers.len() - 1)
    }

    /// Whether a value has been written or copied to this memory.
    pub fn holds(&self, value: ValueId) -> bool {
        self.holding.contains_key(&value)
    }

    /// Keeps a buffer's contents until the command at this position has run.
    pub fn keep_until(&mut self, buffer: BufferId, command: usize) {
        if let PlannedBuffer::InArena(request) = &mut self.buffers[buffer.0] {
            request.last_use = request.last_use.max(command);
        }
    }

    /// Makes the scratch memory at least this large.
    pub fn reserve_scratch(&mut self, len: usize) {
        self.scratch_len = self.scratch_len.max(len);
    }

    /// Gives every buffer its address, in an arena whose blocks are at most `max_block_len` bytes long.
    pub fn assign_addresses(&self, alignment: usize, max_block_len: usize) -> BufferAddresses {
        let mut requests = Vec::with_capacity(self.buffers.len() + 1);
        requests.extend(self.buffers.iter().map(|buffer| match buffer {
            PlannedBuffer::InArena(request) => *request,
            PlannedBuffer::Block { .. } => ArenaRequest::NOTHING,
        }));
        requests.push(ArenaRequest { len: self.scratch_len, first_use: 0, last_use: usize::MAX });
        let placement = place(&requests, alignment, max_block_len);

        let in_arena = |index: usize| {
            let range = placement.ranges[index];
            BlockRange { block: self.block_count + range.block, ..range }
        };
        let address = |(index, buffer): (usize, &PlannedBuffer)| match *buffer {
            PlannedBuffer::Block { block, len } => BlockRange { block, offset: 0, len },
            PlannedBuffer::InArena(_) => in_arena(index),
        };
        BufferAddresses {
            ranges: self.buffers.iter().enumerate().map(address).collect(),
            scratch: in_arena(self.buffers.len()),
            arena_blocks: placement.block_lens,
        }
    }
}

impl BufferAddresses {
    /// The address of each of these buffers.
    pub fn of_all(&self, buffers: &[BufferId]) -> Few<BlockRange> {
        buffers.iter().map(|&buffer| self[buffer]).collect()
    }
}

impl Index<BufferId> for BufferAddresses {
    type Output = BlockRange;

    fn index(&self, buffer: BufferId) -> &BlockRange {
        &self.ranges[buffer.0]
    }
}
