//! The segments that an engine keeps, and each runner's shortcut to those that it uses.
//!
//! ```text
//! runner ── RecentSegments ── Weak ──┐
//! runner ── RecentSegments ── Weak ──┼──> Segment ── Plan ── workloads ── Arc ──> packed weights
//! engine ── SegmentCache ──── Arc ───┘
//! ```
//!
//! A runner holds a segment strongly only while it runs it. So evicting one frees it, with the packed weights that
//! no other plan shares, even if idle runners have used it.
//!
//! Adding a segment evicts the least recently used ones, until two limits hold. At most [`Limits::plans`]
//! segments start at one instruction, where a family's last segment goes after all others. And in the whole engine, those beyond the [`ALWAYS_KEPT`] take at most
//! [`Limits::plan_memory`].
//!
//! One segment is *pinned*, and outlives its eviction: the one that an engine plans as it is built, for the shapes
//! that its model fixes. Runners borrow that one, which spares them an atomic count of references.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::family::{Family, Member};
use super::planned::{Segment, SegmentRequest};
use crate::error::Result;
use crate::limits::Limits;
use crate::mutex::lock;
use crate::plan::Planner;
use crate::program::{Program, ProgramId, ValueLookup};
use crate::stop::StopCheck;

/// For each start, this many of the most recently used segments are kept whatever their size, so that a caller who
/// alternates between two shapes never plans again.
const ALWAYS_KEPT: usize = 2;

/// The instruction that a segment starts with.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SegmentStart {
    program: ProgramId,
    position: usize,
}

impl SegmentStart {
    fn of(request: SegmentRequest<'_>) -> Self {
        Self { program: request.program.id, position: request.start }
    }
}

type SegmentsByStart = HashMap<SegmentStart, Vec<Arc<Segment>>>;

/// The segments of an engine, which all its runners share.
#[derive(Default)]
pub(crate) struct SegmentCache {
    segments: Mutex<SegmentsByStart>,
    /// The sum of their [`Segment::own_bytes`]. It changes only while they are locked.
    own_bytes: AtomicUsize,
    /// The time for [`Segment::last_used`]. It advances only when a segment is added, so warm runs merely read it.
    clock: AtomicU64,
    /// The first segment of the model's program, for the shapes that the model fixes.
    pinned: Option<(SegmentStart, Arc<Segment>)>,
}

impl SegmentCache {
    /// The requested segment: a cached one whose guards hold, or else a new one, which is cached.
    pub fn get_or_plan(
        &self,
        request: SegmentRequest<'_>,
        planner: &Planner,
        stop: StopCheck<'_>,
    ) -> Result<Arc<Segment>> {
        self.get_or_plan_for(request, &mut Member::default(), planner, stop)
    }

    /// Like [`Self::get_or_plan`], and makes `member` that of the values at hand.
    fn get_or_plan_for(
        &self,
        request: SegmentRequest<'_>,
        member: &mut Member,
        planner: &Planner,
        stop: StopCheck<'_>,
    ) -> Result<Arc<Segment>> {
        // Planning ahead, without the contents of the inputs, may be cut before its first instruction. A run that
        // found such a segment would never advance.
        let advances = |segment: &Segment| segment.family.next != Some(request.start);
        self.find_or_plan(request, member, planner, stop, advances)
    }

    /// Keeps a program's first segment for as long as the engine lives, if runs can use it.
    pub fn pin(&mut self, program: &Program, segment: Arc<Segment>) {
        if segment.family.next != Some(0) {
            self.pinned = Some((SegmentStart { program: program.id, position: 0 }, segment));
        }
    }

    /// The pinned segment, if it is the requested one.
    fn find_pinned(&self, request: SegmentRequest<'_>, member: &mut Member) -> Option<&Arc<Segment>> {
        let (start, segment) = self.pinned.as_ref()?;
        let fits = *start == SegmentStart::of(request) && segment.family.admits(request, member);
        (fits && segment.has_sizes_of(member)).then_some(segment)
    }

    /// A program's first segment, for [`Engine::describe`](crate::Engine::describe), which knows only input shapes.
    ///
    /// It may be cut where a run would read an input's contents and go on. Such a cut changes what is fused, and so
    /// the last bits of the results. Describing must not change those, so only an uncut segment is cached.
    pub fn preview(
        &self,
        program: &Program,
        inputs: &dyn ValueLookup,
        planner: &Planner,
    ) -> Result<Arc<Segment>> {
        let request = SegmentRequest { program, start: 0, values: inputs };
        self.find_or_plan(
            request,
            &mut Member::default(),
            planner,
            planner.stop_check(None),
            Segment::is_last,
        )
    }

    /// A cached segment whose guards hold, or else a new one, which is cached if `should_cache` says so.
    fn find_or_plan(
        &self,
        request: SegmentRequest<'_>,
        member: &mut Member,
        planner: &Planner,
        stop: StopCheck<'_>,
        should_cache: impl FnOnce(&Segment) -> bool,
    ) -> Result<Arc<Segment>> {
        if let Found::Segment(segment) = self.find(request, member) {
            return Ok(segment);
        }
        let _planning = planner.lock();
        // Another runner may have planned the same while this one waited for the lock.
        let sibling = match self.find(request, member) {
            Found::Segment(segment) => return Ok(segment),
            Found::Sibling(sibling) => sibling,
        };
        let segment = Arc::new(Segment::new(request, sibling.as_deref(), member, planner, stop)?);
        if should_cache(&segment) {
            self.insert(SegmentStart::of(request), segment.clone(), planner);
        }
        Ok(segment)
    }

    fn find(&self, request: SegmentRequest<'_>, member: &mut Member) -> Found {
        if let Some(segment) = self.find_pinned(request, member) {
            return Found::Segment(segment.clone());
        }
        let segments = lock(&self.segments);
        let mut search = Search::new(request, member);
        let mut sibling = None;
        for segment in segments.get(&SegmentStart::of(request)).into_iter().flatten() {
            if search.is(segment) {
                self.mark_used(segment);
                return Found::Segment(segment.clone());
            }
            sibling = sibling.or(search.is_admitted.then_some(segment));
        }
        Found::Sibling(sibling.cloned())
    }

    fn mark_used(&self, segment: &Segment) {
        let now = self.clock.load(Ordering::Relaxed);
        // Runners on other cores share this cache line, and would have to fetch it again after each write.
        if last_used(segment) != now {
            segment.last_used.store(now, Ordering::Relaxed);
        }
    }

    /// Adds a segment as the most recently used one, and evicts others as the limits require.
    fn insert(&self, start: SegmentStart, segment: Arc<Segment>, planner: &Planner) {
        // The new segment gets a time of its own: after all uses so far, and before all that follow.
        let before = self.clock.fetch_add(2, Ordering::Relaxed);
        segment.last_used.store(before + 1, Ordering::Relaxed);

        let Limits { plans, plan_memory, .. } = planner.settings.limits;
        let mut segments = lock(&self.segments);
        let mut own_bytes = self.own_bytes.load(Ordering::Relaxed).saturating_add(segment.own_bytes);
        let with_same_start = segments.entry(start).or_default();
        sort_newest_first(with_same_start);
        with_same_start.insert(0, segment);
        while with_same_start.len() > plans.max(1) {
            own_bytes =
                own_bytes.saturating_sub(with_same_start.remove(first_to_evict(with_same_start)).own_bytes);
        }
        // Counting exactly takes a look at every segment, and this bound nearly always spares that.
        let packed_bytes = planner.weights.bytes().saturating_sub(planner.model_weight_bytes);
        if own_bytes.saturating_add(packed_bytes) > plan_memory {
            evict_beyond(plan_memory, &mut segments, self.pinned.as_ref().map(|(_, pinned)| pinned), planner);
            own_bytes =
                segments.values().flatten().map(|segment| segment.own_bytes).fold(0, usize::saturating_add);
        }
        self.own_bytes.store(own_bytes, Ordering::Relaxed);
    }
}

/// What a cache has for a request.
enum Found {
    Segment(Arc<Segment>),
    /// Only another segment of the same family, or not even that.
    Sibling(Option<Arc<Segment>>),
}

/// Looks for a request among segments, and asks a family only once for all of its segments in a row.
struct Search<'a> {
    request: SegmentRequest<'a>,
    member: &'a mut Member,
    /// The family that was asked last.
    asked: Option<Arc<Family>>,
    is_admitted: bool,
}

impl<'a> Search<'a> {
    fn new(request: SegmentRequest<'a>, member: &'a mut Member) -> Self {
        Self { request, member, asked: None, is_admitted: false }
    }

    /// Whether this is the requested segment. If not, [`Self::is_admitted`] tells whether it is of the right family.
    #[inline]
    fn is(&mut self, segment: &Segment) -> bool {
        let is_asked = self.asked.as_ref().is_some_and(|asked| Arc::ptr_eq(asked, &segment.family));
        if !is_asked {
            self.is_admitted = segment.family.admits(self.request, self.member);
        }
        let is_found = self.is_admitted && segment.has_sizes_of(self.member);
        if !is_found && !is_asked {
            self.asked = Some(segment.family.clone());
        }
        is_found
    }
}

/// The position of the oldest segment whose family has a newer one, or else of the oldest of all.
///
/// A decoder makes a plan for each token, which must not push out the family of its prompts, with its packed weights.
fn first_to_evict(newest_first: &[Arc<Segment>]) -> usize {
    let has_newer_sibling = |&position: &usize| {
        newest_first[..position]
            .iter()
            .any(|newer| Arc::ptr_eq(&newer.family, &newest_first[position].family))
    };
    (ALWAYS_KEPT..newest_first.len()).rev().find(has_newer_sibling).unwrap_or(newest_first.len() - 1)
}

/// Evicts the least recently used segments, until those beyond the [`ALWAYS_KEPT`] hold at most `max_bytes`.
fn evict_beyond(
    max_bytes: usize,
    segments: &mut SegmentsByStart,
    pinned: Option<&Arc<Segment>>,
    planner: &Planner,
) {
    segments.values_mut().for_each(|list| sort_newest_first(list));

    // Weights that only an older plan has packed, such as those of a decoder's branch for prompts, are no reason to
    // evict it. They cannot be told from its other constants, but the model's size bounds them.
    let exempt_bytes = packed_bytes_always_kept(segments, pinned).max(planner.model_weight_bytes);
    // Evicting a segment frees the packed constants that it alone holds, so this is measured again after each.
    let counted_bytes = |segments: &SegmentsByStart| {
        let packed = planner.weights.bytes().saturating_sub(exempt_bytes);
        let evictable = segments.values().flat_map(|list| list.iter().skip(ALWAYS_KEPT));
        evictable.map(|segment| segment.own_bytes).fold(packed, usize::saturating_add)
    };
    while counted_bytes(segments) > max_bytes {
        let with_evictable = segments.values_mut().filter(|list| list.len() > ALWAYS_KEPT);
        let Some(with_oldest) = with_evictable.min_by_key(|list| last_used(&list[list.len() - 1])) else {
            break;
        };
        with_oldest.remove(first_to_evict(with_oldest));
    }
}

fn last_used(segment: &Segment) -> u64 {
    segment.last_used.load(Ordering::Relaxed)
}

fn sort_newest_first(segments: &mut [Arc<Segment>]) {
    // Each time is read only once, since runners may change it during the sort.
    segments.sort_by_cached_key(|segment| Reverse(last_used(segment)));
}

/// The size of the packed constants that no eviction can free. Each counts once, however many plans share it.
fn packed_bytes_always_kept(segments: &SegmentsByStart, pinned: Option<&Arc<Segment>>) -> usize {
    let kept = segments.values().flat_map(|list| list.iter().take(ALWAYS_KEPT)).chain(pinned);
    let size_by_address: HashMap<_, _> = kept.flat_map(|segment| segment.packed()).collect();
    size_by_address.into_values().sum()
}

/// The segments of one program that one runner has used. They spare a warm run the lock on the [`SegmentCache`].
#[derive(Default)]
pub(crate) struct RecentSegments {
    /// By the position of their first instruction, and the most recently used first.
    by_start: BTreeMap<usize, Vec<Weak<Segment>>>,
    /// The place of the last request within the family of its segment.
    pub member: Member,
}

impl RecentSegments {
    /// The requested segment: the pinned one, one that this runner has used, or else the one that the engine's
    /// cache gives.
    pub fn get_or_plan<'a>(
        &mut self,
        request: SegmentRequest<'_>,
        cache: &'a SegmentCache,
        planner: &Planner,
        stop: StopCheck<'_>,
    ) -> Result<Cow<'a, Arc<Segment>>> {
        let known = cache
            .find_pinned(request, &mut self.member)
            .map(Cow::Borrowed)
            .or_else(|| self.find(request).map(Cow::Owned));
        if let Some(segment) = known {
            cache.mark_used(&segment);
            return Ok(segment);
        }
        let segment = cache.get_or_plan_for(request, &mut self.member, planner, stop)?;
        let recent = self.by_start.entry(request.start).or_default();
        recent.retain(|segment| segment.strong_count() > 0);
        recent.insert(0, Arc::downgrade(&segment));
        Ok(Cow::Owned(segment))
    }

    /// A segment that has not been evicted, and whose guards hold. It moves to the front of its list.
    fn find(&mut self, request: SegmentRequest<'_>) -> Option<Arc<Segment>> {
        let recent = self.by_start.get_mut(&request.start)?;
        let mut search = Search::new(request, &mut self.member);
        for position in 0..recent.len() {
            if let Some(segment) = recent[position].upgrade()
                && search.is(&segment)
            {
                recent[..=position].rotate_right(1);
                return Some(segment);
            }
        }
        None
    }
}
