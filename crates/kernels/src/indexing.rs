//! The places that gathers and scatters name: as offsets, and as runs of evenly spaced ones.

use crate::Isa;
use crate::vector::{Floats, SimdToken, dispatch};

/// An axis of the data that an index runs along.
#[derive(Clone, Copy, Debug)]
pub struct IndexedAxis {
    /// The number of its elements.
    pub extent: usize,
    /// The distance between them.
    pub stride: usize,
}

impl IndexedAxis {
    /// Adds to `offsets[i]` the distance from the start of the axis to element `indices[i * step]`. A negative index
    /// counts from the end. If any lies outside the axis, this gives false, and the offsets mean nothing.
    pub fn add_offsets<I: Copy + Into<i64>>(
        self,
        isa: Isa,
        indices: &[I],
        step: usize,
        offsets: &mut [usize],
    ) -> bool {
        dispatch!(isa, move _s => {
            // The loops have no early exit, so that the compiler can vectorise them.
            let mut are_inside = true;
            if step == 1 {
                for (&index, offset) in indices[..offsets.len()].iter().zip(offsets) {
                    are_inside &= self.add_offset(index.into(), offset);
                }
            } else {
                for (at, offset) in offsets.iter_mut().enumerate() {
                    are_inside &= self.add_offset(indices[at * step].into(), offset);
                }
            }
            are_inside
        })
    }

    #[inline(always)]
    fn add_offset(self, index: i64, offset: &mut usize) -> bool {
        let from_start = if index < 0 { index + self.extent as i64 } else { index };
        *offset = offset.wrapping_add((from_start as usize).wrapping_mul(self.stride));
        (from_start as u64) < self.extent as u64
    }
}

/// Whether each index is the one before it plus `step`, wrapping.
pub fn are_evenly_spaced(isa: Isa, indices: &[i64], step: i64) -> bool {
    /// The loop over this many has no early exit, so that the compiler can vectorise it.
    const BATCH: usize = 512;

    let Some(&first) = indices.first() else { return true };
    dispatch!(isa, move _s => {
        let (mut expected, mut differences) = (first, 0);
        for batch in indices.chunks(BATCH) {
            for &index in batch {
                differences |= index ^ expected;
                expected = expected.wrapping_add(step);
            }
            if differences != 0 {
                break;
            }
        }
        differences == 0
    })
}

/// Neighbouring blocks of updates whose places are evenly spaced.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// Where the first goes.
    pub start: usize,
    /// The distance between their places.
    pub step: usize,
    /// How many there are.
    pub blocks: usize,
}

impl Run {
    /// Takes in the next block if its place keeps to the step, and says whether it did.
    pub fn try_extend(&mut self, start: usize) -> bool {
        let Some(distance) = start.checked_sub(self.start) else { return false };
        // The second block sets the step.
        if self.blocks == 1 {
            self.step = distance;
        }
        let extends = self.step.checked_mul(self.blocks) == Some(distance);
        self.blocks += usize::from(extends);
        extends
    }
}

/// Adds `updates` to `target`, run by run. Each block is one element.
pub fn add_runs(isa: Isa, runs: &[Run], updates: &[f32], target: &mut [f32]) {
    dispatch!(isa, move s => add_runs_in_vectors(s, runs, updates, target));
}

#[inline(always)]
fn add_runs_in_vectors<S: SimdToken>(s: S, runs: &[Run], mut updates: &[f32], target: &mut [f32]) {
    for &Run { start, step, blocks } in runs {
        let target = &mut target[start..];
        let done = match step {
            1 => add_adjoining(s, &updates[..blocks], target),
            // Four lanes would take too few of these to gain.
            2 if S::LANES > 4 => add_spaced::<_, 2>(s, updates, blocks, target),
            3 if S::LANES > 4 => add_spaced::<_, 3>(s, updates, blocks, target),
            4 if S::LANES > 8 => add_spaced::<_, 4>(s, updates, blocks, target),
            _ => 0,
        };
        for index in done..blocks {
            target[index * step] += updates[index];
        }
        updates = &updates[blocks..];
    }
}

/// Adds the leading ones of `count` updates to every `STEP`th element, and says how many. Each vector of the target
/// gets several, and keeps its lanes between them as they are.
#[inline(always)]
fn add_spaced<S: SimdToken, const STEP: usize>(
    s: S,
    updates: &[f32],
    count: usize,
    target: &mut [f32],
) -> usize {
    // The update that each lane gets, or a number that is too great for any.
    let owners = s.load(
        &const {
            let mut owners = [16.0; 16];
            let mut update = 0;
            while update * STEP < 16 {
                owners[update * STEP] = update as f32;
                update += 1;
            }
            owners
        },
    );
    let mut done = 0;
    while done < count
        && let Some(table) = updates[done..].first_chunk()
        && let Some(target) = target[done * STEP..].get_mut(..S::LANES)
    {
        let taken = S::LANES.div_ceil(STEP).min(count - done);
        let held = s.load(target);
        let sums = held + s.look_up(table, owners.round_to_i32());
        S::F32::select(owners.less_than(s.splat(taken as i32 as f32)), sums, held).store(target);
        done += taken;
    }
    done
}

/// Adds updates to adjoining elements, and says how many: all, unless they do not fill a vector.
#[inline(always)]
fn add_adjoining<S: SimdToken>(s: S, updates: &[f32], target: &mut [f32]) -> usize {
    /// The updates are read once, and mostly come from beyond the core's own caches.
    const PREFETCH_DISTANCE: usize = 256;

    let Some(last) = updates.len().checked_sub(S::LANES) else { return 0 };
    // The last vector overlaps the one before, so it is read first.
    let last_sum = s.load(&target[last..]) + s.load(&updates[last..]);
    prefetch_line(updates.as_ptr().wrapping_add(last + PREFETCH_DISTANCE));
    let vectors = target[..last.next_multiple_of(S::LANES)].chunks_exact_mut(S::LANES);
    for (held, updates) in vectors.zip(updates.chunks_exact(S::LANES)) {
        if S::LANES > 4 {
            prefetch_line(updates.as_ptr().wrapping_add(PREFETCH_DISTANCE));
        }
        (s.load(held) + s.load(updates)).store(held);
    }
    last_sum.store(&mut target[last..]);
    updates.len()
}

/// Asks for an address, which need not be valid, to be brought into the first-level cache of an x86 core.
#[inline(always)]
fn prefetch_line(_address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: SSE is part of the target, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}
