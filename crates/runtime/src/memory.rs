//! How a plan addresses memory, and how those addresses become the slices that a host workload reads and writes.
//!
//! A plan is shared by all runners, so it holds no pointers. It numbers the allocations that it runs on, which are
//! its *blocks*, and gives each tensor a [`BlockRange`] in one of them. On the host they are:
//!
//! ```text
//! block    0         1          2            3
//!          ┌───────┐ ┌────────┐ ┌──────────┐ ┌─────────┬──────────┬──────────┐
//!          │ input │ │ output │ │ constant │ │ scratch │ tensor a │ tensor b │
//!          └───────┘ └────────┘ └──────────┘ └─────────┴──────────┴──────────┘
//! owner    the caller           the plan     the runner: this is its arena
//! access   read      write      read         read and write
//! ```
//!
//! There is a block for each input, each output and each constant, and before those two for each of the runner's
//! states. Every run lists them anew in [`HostBlocks`].
//!
//! One workload reads and writes several ranges of the arena at once, which safe Rust cannot lend. Two checks make
//! that sound, whatever a plan holds. While planning, [`HostOperands::new`] proves that nothing written overlaps
//! anything else. In every run, [`HostBlocks::lend`] checks that each range lies in its block, and is written only
//! if that block is writable.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use inferrite_core::backend::Buffers;
use inferrite_core::{Error, ErrorKind, Result};
use smallvec::SmallVec;

/// A list with an entry for each of a workload's operands. Allocating all those would be much of a new plan's cost.
pub(crate) type Few<T> = SmallVec<[T; 4]>;

/// A range of bytes in one of a plan's blocks, on the host or on a device.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BlockRange {
    pub block: usize,
    pub offset: usize,
    pub len: usize,
}

impl BlockRange {
    /// Whether the two have a byte in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (first, second) = if self.offset <= other.offset { (self, other) } else { (other, self) };
        first.block == second.block && second.len > 0 && second.offset - first.offset < first.len
    }

    fn starts_before(&self, other: &Self) -> bool {
        (self.block, self.offset) < (other.block, other.offset)
    }
}

/// The host memory of one command. No range that it writes, the scratch included, overlaps any other.
pub(crate) struct HostOperands {
    reads: Few<BlockRange>,
    writes: Few<BlockRange>,
    scratch: BlockRange,
}

impl HostOperands {
    /// Fails if something written overlaps something else, which would be a bug in the scheduler.
    pub fn new(reads: Few<BlockRange>, writes: Few<BlockRange>, scratch: BlockRange) -> Result<Self> {
        let mut written: Few<_> =
            writes.iter().copied().chain([scratch]).filter(|range| range.len > 0).collect();
        written.sort_unstable_by_key(|range| (range.block, range.offset));
        let writes_overlap = written.windows(2).any(|pair| pair[0].overlaps(&pair[1]));

        // Among disjoint ranges in order, a read that overlaps any overlaps one of the two around its start.
        let is_overwritten = |read: &BlockRange| {
            let earlier = written.partition_point(|range| range.starts_before(read));
            written.iter().skip(earlier.saturating_sub(1)).take(2).any(|range| range.overlaps(read))
        };
        if writes_overlap || reads.iter().any(is_overwritten) {
            return Err(Error::new(ErrorKind::Internal, "the plan gives two operands the same memory"));
        }
        Ok(Self { reads, writes, scratch })
    }
}

/// The lists behind [`HostBlocks`]. A runner keeps them between runs, so that no run has to allocate them.
#[derive(Default)]
pub(crate) struct PointerLists {
    blocks: Vec<RawBlock>,
    /// These start with the current command's inputs and outputs.
    inputs: Vec<*mut [u8]>,
    outputs: Vec<*mut [u8]>,
}

// SAFETY: the pointers are followed only while a `HostBlocks` borrows the lists, and only those that it has set.
unsafe impl Send for PointerLists {}

/// A borrowed slice, with its lifetime erased. Its size is a power of two, so indexing needs no multiplication.
#[repr(align(32))]
struct RawBlock {
    start: *mut u8,
    len: usize,
    /// How many bytes may be written: all or none.
    writable_len: usize,
}

/// The host's blocks for one run of a plan, each borrowed for `'a`.
pub(crate) struct HostBlocks<'a> {
    lists: &'a mut PointerLists,
    /// Makes `'a` invariant. If it could shrink, a block that is freed before its last use could be pushed.
    borrowed: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> HostBlocks<'a> {
    /// Starts without any block.
    pub fn new(lists: &'a mut PointerLists) -> Self {
        lists.blocks.clear();
        Self { lists, borrowed: PhantomData }
    }

    /// Adds a block that may only be read.
    pub fn push(&mut self, bytes: &'a [u8]) {
        let start = bytes.as_ptr().cast_mut();
        self.lists.blocks.push(RawBlock { start, len: bytes.len(), writable_len: 0 });
    }

    /// Adds a block that may be written too.
    pub fn push_mut(&mut self, bytes: &'a mut [u8]) {
        let len = bytes.len();
        self.lists.blocks.push(RawBlock { start: bytes.as_mut_ptr(), len, writable_len: len });
    }

    /// Calls `command` with the slices for its operands.
    ///
    /// Panics if a range is not in its block, or writes a read-only one. Either would be a bug in the scheduler.
    #[inline(always)]
    pub fn lend<T>(&mut self, operands: &HostOperands, command: impl FnOnce(Buffers<'_, '_>) -> T) -> T {
        let PointerLists { blocks, inputs, outputs } = &mut *self.lists;
        let blocks = blocks.as_slice();
        let (mut only_input, mut only_output);
        let (inputs, outputs) = match (&operands.reads[..], &operands.writes[..]) {
            // Most commands are like this, and need neither lists nor loops.
            ([read], [write]) => {
                only_input = [locate(blocks, read, Use::Read)];
                only_output = [locate(blocks, write, Use::Write)];
                (&mut only_input[..], &mut only_output[..])
            }
            (reads, writes) => (
                locate_all(blocks, reads, Use::Read, inputs),
                locate_all(blocks, writes, Use::Write, outputs),
            ),
        };
        let scratch = locate(blocks, &operands.scratch, Use::Write);

        // SAFETY: a reference has the layout of a pointer. Each of these is empty or lies in a block that is
        // borrowed for `'a`, exclusively if it is written. So distinct blocks do not overlap where it matters, and
        // `HostOperands::new` has ruled out overlap within one. The references end with this call, during which
        // `self` is borrowed exclusively.
        let buffers = unsafe {
            Buffers {
                inputs: &*(ptr::from_ref(inputs) as *const [&[u8]]),
                outputs: &mut *(ptr::from_mut(outputs) as *mut [&mut [u8]]),
                scratch: &mut *scratch,
            }
        };
        command(buffers)
    }
}

/// [`locate`]s each range in the start of a list, which grows if it is too short.
#[inline(always)]
fn locate_all<'a>(
    blocks: &[RawBlock],
    ranges: &[BlockRange],
    usage: Use,
    list: &'a mut Vec<*mut [u8]>,
) -> &'a mut [*mut [u8]] {
    if list.len() < ranges.len() {
        list.resize(ranges.len(), ptr::slice_from_raw_parts_mut(ptr::null_mut(), 0));
    }
    let located = &mut list[..ranges.len()];
    for (memory, range) in located.iter_mut().zip(ranges) {
        *memory = locate(blocks, range, usage);
    }
    located
}

/// What a command does with a range.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Write,
}

/// The memory that a range stands for, after checking that it may be used in this way.
#[inline(always)]
fn locate(blocks: &[RawBlock], range: &BlockRange, usage: Use) -> *mut [u8] {
    /// Workloads cast their buffers to wider types, so even an empty one must be aligned.
    #[repr(align(64))]
    struct CacheLine;

    if range.len == 0 {
        return ptr::slice_from_raw_parts_mut(NonNull::<CacheLine>::dangling().as_ptr().cast(), 0);
    }
    let block = &blocks[range.block];
    let limit = if usage == Use::Read { block.len } else { block.writable_len };
    if range.offset.saturating_add(range.len) > limit {
        refuse(range);
    }
    ptr::slice_from_raw_parts_mut(block.start.wrapping_add(range.offset), range.len)
}

/// Kept out of line, so that the message costs [`locate`] nothing.
#[cold]
#[inline(never)]
fn refuse(range: &BlockRange) -> ! {
    panic!("{range:?} is outside the memory it may use")
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;

    fn range(block: usize, offset: usize, len: usize) -> BlockRange {
        BlockRange { block, offset, len }
    }

    #[test]
    fn overlap_with_anything_written_is_refused() {
        let check = |read, write, scratch| {
            HostOperands::new(smallvec![read, read], smallvec![write], scratch).is_ok()
        };
        assert!(check(range(0, 0, 8), range(0, 8, 8), range(0, 16, 8)));
        assert!(check(range(0, 0, 8), range(1, 0, 8), range(0, 4, 0)));
        assert!(!check(range(0, 0, 9), range(0, 8, 8), range(0, 16, 8)));
        assert!(!check(range(0, 23, 1), range(0, 8, 8), range(0, 16, 8)));
        assert!(!check(range(0, 8, 1), range(0, 8, 8), range(0, 16, 8)));
        assert!(!check(range(0, 0, 8), range(0, 8, 9), range(0, 16, 8)));
    }

    #[test]
    fn a_plan_that_overlaps_is_a_bug_and_no_fault_of_the_model() {
        let both = range(0, 0, 8);
        let error = HostOperands::new(smallvec![both], smallvec![both], BlockRange::default()).err();
        assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Internal));
    }

    /// Copies within a read-only block 0 and a writable block 1, and gives the latter.
    fn copy(from: BlockRange, to: BlockRange) -> [u8; 4] {
        let shared = [1, 2];
        let mut own = [3, 4, 5, 6];
        let mut lists = PointerLists::default();
        let mut blocks = HostBlocks::new(&mut lists);
        blocks.push(&shared);
        blocks.push_mut(&mut own);
        let operands = HostOperands::new(smallvec![from], smallvec![to], BlockRange::default()).unwrap();
        blocks.lend(&operands, |buffers| buffers.outputs[0].copy_from_slice(buffers.inputs[0]));
        own
    }

    #[test]
    fn ranges_become_slices() {
        assert_eq!(copy(range(0, 0, 2), range(1, 1, 2)), [3, 1, 2, 6]);
        assert_eq!(copy(range(1, 2, 2), range(1, 0, 2)), [5, 6, 5, 6]);
    }

    #[test]
    #[should_panic(expected = "outside the memory")]
    fn a_range_cannot_pass_its_block() {
        copy(range(0, 1, 2), range(1, 0, 2));
    }

    #[test]
    #[should_panic(expected = "outside the memory")]
    fn a_shared_block_cannot_be_written() {
        copy(range(1, 0, 2), range(0, 0, 2));
    }
}
