//! Places a plan's intermediate tensors in an arena, so that those which are alive at the same time do not overlap.
//!
//! A tensor lives from the command that writes it to the last that reads it. After that its bytes are free for
//! another. In the chain `a = f(x)`, `b = g(a)`, `c = h(b)`, `y = k(c)`, the arena holds only two at a time:
//!
//! ```text
//! command      0     1     2     3
//! offset 0     ├─ a ─┤     ├─ c ─┤
//! offset 128         ├─ b ─┤
//! ```
//!
//! The smallest arena is hard to find, so two heuristics are tried: [`in_order_of_use`], and for graphs of ordinary
//! size [`largest_first`]. The second is taken only if its arena is smaller, since the first is kinder to the cache.
//!
//! An arena is one allocation, or several *blocks* on a device that limits the size of an allocation.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::memory::BlockRange;

/// [`largest_first`] takes quadratic time, so it is not tried for more buffers than this.
const MAX_BUFFERS_FOR_LARGEST_FIRST: usize = 2048;

/// A buffer that is needed from one command to another, both included.
#[derive(Clone, Copy, Debug)]
pub(super) struct ArenaRequest {
    pub len: usize,
    pub first_use: usize,
    pub last_use: usize,
}

impl ArenaRequest {
    /// A request that takes no room.
    pub const NOTHING: Self = Self { len: 0, first_use: 0, last_use: 0 };

    fn is_alive_with(&self, other: &Self) -> bool {
        self.first_use <= other.last_use && other.first_use <= self.last_use
    }
}

/// An arena with its buffers in place.
pub(super) struct Placement {
    /// The place of each request. Here the arena's blocks are numbered from 0.
    pub ranges: Vec<BlockRange>,
    /// The size of each block. There is always at least one.
    pub block_lens: Vec<usize>,
}

impl Placement {
    fn total_len(&self) -> usize {
        self.block_lens.iter().copied().fold(0, usize::saturating_add)
    }
}

/// Places buffers at multiples of `alignment`.
///
/// A block is longer than `max_block_len` only if one padded buffer is.
pub(super) fn place(requests: &[ArenaRequest], alignment: usize, max_block_len: usize) -> Placement {
    let (in_order, peak_len) = in_order_of_use(requests, alignment, max_block_len);
    if in_order.total_len() == peak_len {
        return in_order;
    }
    match largest_first(requests, alignment) {
        Some(packed) if packed.total_len() <= max_block_len && packed.total_len() < in_order.total_len() => {
            packed
        }
        _ => in_order,
    }
}

/// Takes the buffers from the largest down, and puts each at the lowest offset that is free throughout its life. This
/// is TFLite's "greedy by size". It fills one block, which is often a third smaller than [`in_order_of_use`] needs.
///
/// It gives `None` for too many buffers, or if an offset would overflow.
fn largest_first(requests: &[ArenaRequest], alignment: usize) -> Option<Placement> {
    struct PlacedBuffer {
        bytes: Range<usize>,
        request: ArenaRequest,
    }

    let mut order: Vec<_> = (0..requests.len()).filter(|&index| requests[index].len > 0).collect();
    if order.len() > MAX_BUFFERS_FOR_LARGEST_FIRST {
        return None;
    }
    order.sort_by_key(|&index| Reverse(requests[index].len));

    let mut ranges = vec![BlockRange::default(); requests.len()];
    let mut block_len = 0;
    // In the order of their offsets.
    let mut placed: Vec<PlacedBuffer> = Vec::new();
    for index in order {
        let request = requests[index];
        let padded_len = request.len.checked_next_multiple_of(alignment)?;
        let mut offset = 0usize;
        for other in placed.iter().filter(|other| other.request.is_alive_with(&request)) {
            let gap_before = other.bytes.start.saturating_sub(offset);
            if gap_before >= padded_len {
                break;
            }
            offset = offset.max(other.bytes.end);
        }
        let end = offset.checked_add(padded_len)?;
        let position = placed.partition_point(|other| other.bytes.start < offset);
        placed.insert(position, PlacedBuffer { bytes: offset..end, request });
        ranges[index] = BlockRange { block: 0, offset, len: request.len };
        block_len = block_len.max(end);
    }
    Some(Placement { ranges, block_lens: vec![block_len] })
}

/// Goes through the commands, and allocates and frees as a heap would.
///
/// It also gives the most bytes that are alive at once, which no arena can be smaller than.
fn in_order_of_use(requests: &[ArenaRequest], alignment: usize, max_block_len: usize) -> (Placement, usize) {
    /// A command's outputs are allocated before its inputs are freed, so the two never overlap.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Change {
        Allocate,
        Free,
    }

    /// Events are ordered by their fields, from the first to the last.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    struct Event {
        command: usize,
        change: Change,
        request: usize,
    }

    let mut events = Vec::with_capacity(2 * requests.len());
    for (request, &ArenaRequest { len, first_use, last_use }) in requests.iter().enumerate() {
        if len > 0 {
            events.push(Event { command: first_use, change: Change::Allocate, request });
            events.push(Event { command: last_use, change: Change::Free, request });
        }
    }
    events.sort_unstable();

    let mut ranges = vec![BlockRange::default(); requests.len()];
    let mut heap = Heap::new(max_block_len);
    let (mut live_len, mut peak_len) = (0usize, 0);
    for Event { change, request, .. } in events {
        let len = requests[request].len;
        let padded_len = len.div_ceil(alignment).saturating_mul(alignment);
        let range = &mut ranges[request];
        match change {
            Change::Allocate => {
                let Address { block, offset } = heap.allocate(padded_len);
                *range = BlockRange { block, offset, len };
                live_len = live_len.saturating_add(padded_len);
                peak_len = peak_len.max(live_len);
            }
            Change::Free => {
                heap.free(Address { block: range.block, offset: range.offset }, padded_len);
                live_len = live_len.saturating_sub(padded_len);
            }
        }
    }
    (Placement { ranges, block_lens: heap.block_lens }, peak_len)
}

/// A byte of the arena.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Address {
    block: usize,
    offset: usize,
}

impl Address {
    fn plus(self, len: usize) -> Self {
        Self { offset: self.offset.saturating_add(len), ..self }
    }
}

/// A stretch of free bytes. Holes are ordered by their lengths first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Hole {
    len: usize,
    start: Address,
}

/// The bookkeeping of an allocator that grows on demand. It deals in addresses, and has no memory behind them.
struct Heap {
    block_lens: Vec<usize>,
    max_block_len: usize,
    /// The length of each hole, by its start. No two holes touch.
    holes_by_start: BTreeMap<Address, usize>,
    /// The same holes, from the shortest to the longest.
    holes_by_len: BTreeSet<Hole>,
    /// The start of the buffer that was freed last, whose bytes are the most likely to be in the processor's cache.
    last_freed: Option<Address>,
}

impl Heap {
    fn new(max_block_len: usize) -> Self {
        Self {
            block_lens: vec![0],
            max_block_len,
            holes_by_start: BTreeMap::new(),
            holes_by_len: BTreeSet::new(),
            last_freed: None,
        }
    }

    /// Takes the hole that was freed last if it is long enough, or else the shortest that is, or else grows.
    fn allocate(&mut self, len: usize) -> Address {
        let cached = self.last_freed.and_then(|address| self.hole_at(address)).filter(|hole| hole.len >= len);
        let best_fit = || self.holes_by_len.range(Hole { len, start: Address::default() }..).next().copied();
        let Some(hole) = cached.or_else(best_fit) else { return self.grow(len) };
        self.remove_hole(hole);
        self.add_hole(Hole { start: hole.start.plus(len), len: hole.len - len });
        hole.start
    }

    /// Extends the last block, from the hole at its end if it has one. A block that would get too long stays as it
    /// is, and another is started.
    fn grow(&mut self, len: usize) -> Address {
        let block = self.block_lens.len() - 1;
        let end = Address { block, offset: self.block_lens[block] };
        let trailing_hole = self.hole_before(end);
        let start = trailing_hole.map_or(end, |hole| hole.start);
        let new_len = start.plus(len).offset;
        if start.offset > 0 && new_len > self.max_block_len {
            self.block_lens.push(len);
            return Address { block: block + 1, offset: 0 };
        }
        if let Some(hole) = trailing_hole {
            self.remove_hole(hole);
        }
        self.block_lens[block] = new_len;
        start
    }

    /// Makes a hole, and merges it with those on either side.
    fn free(&mut self, start: Address, len: usize) {
        self.last_freed = Some(start);
        let mut merged = Hole { start, len };
        if let Some(after) = self.hole_at(start.plus(len)) {
            self.remove_hole(after);
            merged.len = merged.len.saturating_add(after.len);
        }
        if let Some(before) = self.hole_before(start) {
            self.remove_hole(before);
            merged = Hole { start: before.start, len: before.len.saturating_add(merged.len) };
        }
        self.add_hole(merged);
    }

    /// The hole that contains a byte.
    fn hole_at(&self, address: Address) -> Option<Hole> {
        let block_start = Address { offset: 0, ..address };
        let (&start, &len) = self.holes_by_start.range(block_start..=address).next_back()?;
        (address.offset - start.offset < len).then_some(Hole { start, len })
    }

    /// The hole that contains the byte just before this one.
    fn hole_before(&self, address: Address) -> Option<Hole> {
        self.hole_at(Address { offset: address.offset.checked_sub(1)?, ..address })
    }

    fn add_hole(&mut self, hole: Hole) {
        if hole.len > 0 {
            self.holes_by_start.insert(hole.start, hole.len);
            self.holes_by_len.insert(hole);
        }
    }

    fn remove_hole(&mut self, hole: Hole) {
        self.holes_by_start.remove(&hole.start);
        self.holes_by_len.remove(&hole);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(len: usize, first_use: usize, last_use: usize) -> ArenaRequest {
        ArenaRequest { len, first_use, last_use }
    }

    #[test]
    fn a_chain_alternates_between_two_places() {
        let requests: Vec<_> = (0..9).map(|command| request(100, command, command + 1)).collect();
        let Placement { ranges, block_lens } = place(&requests, 64, usize::MAX);
        assert!(ranges.iter().enumerate().all(|(command, range)| range.offset == command % 2 * 128));
        assert_eq!(block_lens, [256]);
    }

    #[test]
    fn small_buffers_do_not_split_the_space_of_a_large_one() {
        let requests =
            [request(1, 0, 1), request(1, 1, 2), request(4, 2, 3), request(4, 3, 4), request(1, 4, 5)];
        assert_eq!(in_order_of_use(&requests, 1, usize::MAX).0.block_lens, [10]);
        assert_eq!(place(&requests, 1, usize::MAX).block_lens, [8]);
    }

    #[test]
    fn buffers_that_live_together_never_overlap_or_pass_a_block() {
        // A linear congruential generator.
        let mut seed = 1u32;
        let mut random_below = |bound: usize| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (seed >> 8) as usize % bound
        };
        for (count, max_block_len) in [(300, 1024), (300, 4096), (300, usize::MAX), (2100, usize::MAX)] {
            let mut random_request = |_| {
                let first_use = random_below(100);
                request(random_below(1025), first_use, first_use + random_below(12))
            };
            let requests: Vec<_> = (0..count).map(&mut random_request).collect();
            let Placement { ranges, block_lens } = place(&requests, 64, max_block_len);
            assert!(block_lens.iter().all(|&len| len <= max_block_len));
            for (index, (a, range)) in requests.iter().zip(&ranges).enumerate() {
                assert!(range.len == a.len && range.offset % 64 == 0);
                assert!(range.offset + range.len <= block_lens[range.block]);
                for (b, other) in requests.iter().zip(&ranges).take(index) {
                    let are_apart_in_time = a.last_use < b.first_use || b.last_use < a.first_use;
                    assert!(are_apart_in_time || !range.overlaps(other), "{a:?} and {b:?}");
                }
            }
        }
    }
}
