//! Places buffers in an arena, so that those which live at the same time do not overlap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::run::Span;

/// A buffer that is needed from one step to another, both included.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub len: usize,
    pub first: usize,
    pub last: usize,
}

/// A block and an offset in it.
type Address = (usize, usize);

/// Gives the place of each request, and the size of each block. There is always at least one block, and one
/// is larger than `max_block` only if a single request is.
pub(super) fn lay_out(requests: &[Request], alignment: usize, max_block: usize) -> (Vec<Span>, Vec<usize>) {
    let in_order = in_order(requests, alignment, max_block);
    match largest_first(requests, alignment) {
        Some((spans, size)) if size <= max_block && size < in_order.1.iter().sum() => (spans, vec![size]),
        _ => in_order,
    }
}

/// Puts each buffer at the lowest offset that the larger ones leave free. That is often a third tighter than
/// [`in_order`], but takes quadratic time, so it is for graphs of ordinary size.
fn largest_first(requests: &[Request], alignment: usize) -> Option<(Vec<Span>, usize)> {
    const MOST: usize = 2048;

    let mut order: Vec<_> = (0..requests.len()).filter(|&index| requests[index].len > 0).collect();
    if order.len() > MOST {
        return None;
    }
    order.sort_by_key(|&index| Reverse(requests[index].len));
    let (mut spans, mut size) = (vec![Span::default(); requests.len()], 0);
    let mut by_offset: Vec<(Range<usize>, Request)> = Vec::new();
    for index in order {
        let request @ Request { len, first, last } = requests[index];
        let (padded, mut offset) = (len.checked_next_multiple_of(alignment)?, 0usize);
        for (taken, _) in by_offset.iter().filter(|(_, other)| other.first <= last && first <= other.last) {
            if taken.start.saturating_sub(offset) >= padded {
                break;
            }
            offset = offset.max(taken.end);
        }
        let end = offset.checked_add(padded)?;
        by_offset
            .insert(by_offset.partition_point(|(taken, _)| taken.start < offset), (offset..end, request));
        (spans[index], size) = (Span { block: 0, offset, len }, end.max(size));
    }
    Some((spans, size))
}

/// Allocates and frees step by step.
fn in_order(requests: &[Request], alignment: usize, max_block: usize) -> (Vec<Span>, Vec<usize>) {
    let mut events: Vec<_> = (requests.iter().enumerate())
        .filter(|(_, request)| request.len > 0)
        .flat_map(|(index, request)| [(request.first, false, index), (request.last, true, index)])
        .collect();
    events.sort_unstable();

    let mut spans = vec![Span::default(); requests.len()];
    let mut arena = Arena { blocks: vec![0], max_block, ..Arena::default() };
    for (_, ends, index) in events {
        let len = requests[index].len;
        let padded = len.div_ceil(alignment).saturating_mul(alignment);
        if ends {
            arena.free((spans[index].block, spans[index].offset), padded);
        } else {
            let (block, offset) = arena.allocate(padded);
            spans[index] = Span { block, offset, len };
        }
    }
    (spans, arena.blocks)
}

#[derive(Default)]
struct Arena {
    blocks: Vec<usize>,
    max_block: usize,
    holes: BTreeMap<Address, usize>,
    by_size: BTreeSet<(usize, Address)>,
    /// The start of what was freed last, which is the most likely to be in the cache.
    warm: Option<Address>,
}

impl Arena {
    fn allocate(&mut self, len: usize) -> Address {
        let warm = self.warm.and_then(|warm| self.hole_at(warm)).filter(|&(_, size)| size >= len);
        let tightest = || self.by_size.range((len, (0, 0))..).next().map(|&(size, start)| (start, size));
        let Some((start, size)) = warm.or_else(tightest) else { return self.grow(len) };
        self.remove(start, size);
        self.insert((start.0, start.1 + len), size - len);
        start
    }

    /// Extends the last block, from the hole at its end if it has one, or else starts another.
    fn grow(&mut self, len: usize) -> Address {
        let block = self.blocks.len() - 1;
        let end = self.blocks[block];
        let hole = end.checked_sub(1).and_then(|last| self.hole_at((block, last)));
        let (start, size) = hole.unwrap_or(((block, end), 0));
        if start.1 > 0 && start.1.saturating_add(len) > self.max_block {
            self.blocks.push(len);
            return (block + 1, 0);
        }
        self.remove(start, size);
        self.blocks[block] = start.1.saturating_add(len);
        start
    }

    fn free(&mut self, mut start: Address, mut len: usize) {
        self.warm = Some(start);
        if let Some((after, size)) = self.hole_at((start.0, start.1.saturating_add(len))) {
            self.remove(after, size);
            len += size;
        }
        if let Some((before, size)) = start.1.checked_sub(1).and_then(|last| self.hole_at((start.0, last))) {
            self.remove(before, size);
            (start, len) = (before, len + size);
        }
        self.insert(start, len);
    }

    fn hole_at(&self, address: Address) -> Option<(Address, usize)> {
        let (&start, &size) = self.holes.range((address.0, 0)..=address).next_back()?;
        (address.1 - start.1 < size).then_some((start, size))
    }

    fn insert(&mut self, start: Address, size: usize) {
        if size > 0 {
            self.holes.insert(start, size);
            self.by_size.insert((size, start));
        }
    }

    fn remove(&mut self, start: Address, size: usize) {
        self.holes.remove(&start);
        self.by_size.remove(&(size, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_alternates_between_two_places() {
        let requests: Vec<_> = (0..9).map(|step| Request { len: 100, first: step, last: step + 1 }).collect();
        let (spans, blocks) = lay_out(&requests, 64, usize::MAX);
        assert!(spans.iter().enumerate().all(|(step, span)| span.offset == step % 2 * 128));
        assert_eq!(blocks, [256]);
    }

    #[test]
    fn small_buffers_do_not_split_the_space_of_a_large_one() {
        let requests = [(1, 0, 1), (1, 1, 2), (4, 2, 3), (4, 3, 4), (1, 4, 5)];
        let requests = requests.map(|(len, first, last)| Request { len, first, last });
        assert_eq!(in_order(&requests, 1, usize::MAX).1, [10]);
        assert_eq!(lay_out(&requests, 1, usize::MAX).1, [8]);
    }

    #[test]
    fn buffers_that_live_together_never_overlap_or_pass_a_block() {
        let mut seed = 1u32;
        let mut below = |bound: usize| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (seed >> 8) as usize % bound
        };
        for (count, max_block) in [(300, 1024), (300, 4096), (300, usize::MAX), (2100, usize::MAX)] {
            let mut request = |_| {
                let first = below(100);
                Request { len: below(1025), first, last: first + below(12) }
            };
            let requests: Vec<_> = (0..count).map(&mut request).collect();
            let (spans, blocks) = lay_out(&requests, 64, max_block);
            assert!(blocks.iter().all(|&block| block <= max_block));
            for (index, (a, span)) in requests.iter().zip(&spans).enumerate() {
                assert!(
                    span.len == a.len && span.offset % 64 == 0 && span.offset + a.len <= blocks[span.block]
                );
                for (b, other) in requests.iter().zip(&spans).take(index) {
                    assert!(a.last < b.first || b.last < a.first || !span.overlaps(other), "{a:?} and {b:?}");
                }
            }
        }
    }
}
