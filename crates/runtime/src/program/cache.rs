//! The segments that an engine keeps, within its limits on their number and their memory.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::{Feeds, Program, Segment};
use crate::plan::Planner;
use crate::stop::Stop;
use crate::{Result, lock};

/// At each place, this many of the latest segments are kept whatever their size, so that a caller who takes
/// turns between two shapes never plans again.
const ALWAYS_KEPT: usize = 2;

/// Where a segment starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    program: usize,
    instruction: usize,
}

type Segments = HashMap<Place, Vec<Arc<Segment>>>;

/// The only lasting owner of an engine's segments, so that dropping one here frees it.
#[derive(Default)]
pub(crate) struct SegmentCache {
    segments: Mutex<Segments>,
    /// Advances only when a segment is made, so that warm runs merely read it.
    clock: AtomicU64,
}

impl SegmentCache {
    /// The segment that starts at an instruction and fits `feeds`: a cached one, or else a new one.
    pub fn get(
        &self,
        program: &Program,
        start: usize,
        feeds: &dyn Feeds,
        planner: &Planner,
        stop: Stop<'_>,
    ) -> Result<Arc<Segment>> {
        // Without the contents of an input, planning ahead may not get past the first instruction.
        self.get_or_plan(program, start, feeds, planner, stop, |segment| segment.next != Some(start))
    }

    /// A program's first segment, for inputs that are only described.
    ///
    /// It may end where a run would read an input and go on. Such a cut changes what is fused, and so the last
    /// bits of the results. Asking must not do that, so only a whole program is kept.
    pub fn preview(&self, program: &Program, feeds: &dyn Feeds, planner: &Planner) -> Result<Arc<Segment>> {
        let stop = Stop::new(&planner.settings, None);
        self.get_or_plan(program, 0, feeds, planner, stop, |segment| segment.next.is_none())
    }

    fn get_or_plan(
        &self,
        program: &Program,
        start: usize,
        feeds: &dyn Feeds,
        planner: &Planner,
        stop: Stop<'_>,
        is_kept: impl FnOnce(&Segment) -> bool,
    ) -> Result<Arc<Segment>> {
        let place = Place { program: program.id, instruction: start };
        if let Some(segment) = self.find(place, feeds) {
            return Ok(segment);
        }
        let _turn = planner.take_turn();
        if let Some(segment) = self.find(place, feeds) {
            return Ok(segment);
        }
        let segment = Arc::new(Segment::new(program, start, feeds, planner, stop)?);
        if is_kept(&segment) {
            self.insert(place, segment.clone(), planner);
        }
        Ok(segment)
    }

    fn find(&self, place: Place, feeds: &dyn Feeds) -> Option<Arc<Segment>> {
        let segment = lock(&self.segments).get(&place)?.iter().find(|segment| segment.fits(feeds))?.clone();
        self.mark_used(&segment);
        Some(segment)
    }

    fn mark_used(&self, segment: &Segment) {
        let now = self.clock.load(Ordering::Relaxed);
        // Runners on other cores share this cache line, and would have to fetch it again after each write.
        if segment.last_used.load(Ordering::Relaxed) != now {
            segment.last_used.store(now, Ordering::Relaxed);
        }
    }

    fn insert(&self, place: Place, segment: Arc<Segment>, planner: &Planner) {
        // Whatever is used from now on is more recent than the new segment.
        segment.last_used.store(self.clock.fetch_add(2, Ordering::Relaxed) + 1, Ordering::Relaxed);
        let limits = &planner.settings.limits;
        let segments = &mut *lock(&self.segments);
        let here = segments.entry(place).or_default();
        latest_first(here);
        here.truncate(limits.plans.saturating_sub(1));
        here.insert(0, segment);

        segments.values_mut().for_each(|here| latest_first(here));
        // Weights that only an older plan has packed, such as those of a decoder's branch for prompts, are no
        // reason to drop it. They cannot be told from its other constants, but the model's size bounds them.
        let free_bytes = bytes_held_by_latest(segments).max(planner.model_bytes);
        let counted_bytes = |segments: &Segments| {
            let older = segments.values().flat_map(|here| here.iter().skip(ALWAYS_KEPT));
            let packed = planner.weights.bytes().saturating_sub(free_bytes);
            older.map(|segment| segment.own_bytes).fold(packed, usize::saturating_add)
        };
        while counted_bytes(segments) > limits.plan_memory {
            let spare = segments.values_mut().filter(|here| here.len() > ALWAYS_KEPT);
            let Some(oldest) = spare.min_by_key(|here| here.last().map(|old| last_used(old))) else { break };
            oldest.pop();
        }
    }
}

fn last_used(segment: &Segment) -> u64 {
    segment.last_used.load(Ordering::Relaxed)
}

fn latest_first(segments: &mut [Arc<Segment>]) {
    // Each time is read once, since runners may change it meanwhile.
    segments.sort_by_cached_key(|segment| Reverse(last_used(segment)));
}

/// The size of the packed constants that no eviction can free.
fn bytes_held_by_latest(segments: &Segments) -> usize {
    let latest = segments.values().flat_map(|here| here.iter().take(ALWAYS_KEPT));
    let packed: HashMap<_, _> = latest.flat_map(|segment| &segment.plan.footprint.packed).collect();
    packed.into_values().sum()
}

/// The segments of one program that one runner has used, by their first instruction and the latest first. It
/// spares a warm run the lock on the engine's cache.
#[derive(Default)]
pub(crate) struct RecentSegments(HashMap<usize, Vec<Weak<Segment>>>);

impl RecentSegments {
    pub fn find(&mut self, start: usize, feeds: &dyn Feeds, cache: &SegmentCache) -> Option<Arc<Segment>> {
        let here = self.0.get_mut(&start)?;
        let fitting = |(position, segment): (usize, &Weak<Segment>)| {
            Some((position, segment.upgrade().filter(|segment| segment.fits(feeds))?))
        };
        let (position, segment) = here.iter().enumerate().find_map(fitting)?;
        here[..=position].rotate_right(1);
        cache.mark_used(&segment);
        Some(segment)
    }

    pub fn insert(&mut self, start: usize, segment: &Arc<Segment>) {
        let here = self.0.entry(start).or_default();
        here.retain(|segment| segment.strong_count() > 0);
        here.insert(0, Arc::downgrade(segment));
    }
}
