//! A [`Segment`]: the plan for some members of a [`Family`], and how one is made.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use inferrite_core::backend::trace::{PLAN, TARGET};
use inferrite_core::symbolic::Trace;
use inferrite_core::{ErrorKind, ValueId};
use smallvec::SmallVec;

use super::family::{Family, Member};
use crate::error::{Error, Result};
use crate::plan::{Plan, Planner, Template};
use crate::program::{Form, Program, ValueLookup};
use crate::stop::StopCheck;

/// Says which segment is wanted.
#[derive(Clone, Copy)]
pub(crate) struct SegmentRequest<'a> {
    pub program: &'a Program,
    /// The position of its first instruction.
    pub start: usize,
    /// The values that exist at that point.
    pub values: &'a dyn ValueLookup,
}

impl SegmentRequest<'_> {
    /// The form of one of those values.
    #[inline]
    pub fn form(self, id: ValueId) -> Form {
        self.program.values[id.0].declared_form.unwrap_or_else(|| self.values.form(id))
    }
}

/// A stretch of a program, planned for one set of sizes.
pub(crate) struct Segment {
    pub family: Arc<Family>,
    /// What the family's other plans are made from, if it can have any.
    template: Option<Arc<Template>>,
    /// See [`Family::sizes`].
    sizes: SmallVec<[i64; 4]>,
    pub plan: Plan,
    /// When it was last used, by the cache's clock.
    pub(super) last_used: AtomicU64,
    /// Roughly the memory that it shares with no other segment.
    pub(super) own_bytes: usize,
}

impl Segment {
    /// Plans for the values at hand, which `member` then describes. The caller holds [`Planner::lock`].
    ///
    /// `sibling` is a segment of their family, if there is one yet.
    pub(super) fn new(
        request: SegmentRequest<'_>,
        sibling: Option<&Self>,
        member: &mut Member,
        planner: &Planner,
        stop: StopCheck<'_>,
    ) -> Result<Self> {
        let _span = tracing::debug_span!(target: TARGET, PLAN).entered();
        let (attempt, has_symbols) = match sibling {
            Some(Self { family, template: Some(template), .. }) if family.admits(request, member) => {
                let plan = template.plan(&member.evaluated, &family.states, planner, stop);
                (plan.map(|plan| Self::with_plan(family.clone(), Some(template.clone()), member, plan)), true)
            }
            _ => {
                let trace = Trace::start();
                (Self::first(request, Some(&trace), member, planner, stop), trace.has_symbols())
            }
        };
        // A family's graph leaves to the run what a graph for these shapes alone folds, such as a mask. So the latter
        // may do where the backends lack a layer for that.
        let segment = match attempt {
            Err(error) if has_symbols && is_about_the_graph(&error) => {
                planner.restart_folding();
                Self::first(request, None, member, planner, stop)
            }
            settled => settled,
        };
        segment.map_err(blame_model_for_indices)
    }

    /// The first segment of a new family.
    fn first(
        request: SegmentRequest<'_>,
        trace: Option<&Trace>,
        member: &mut Member,
        planner: &Planner,
        stop: StopCheck<'_>,
    ) -> Result<Self> {
        let (family, graph) = Family::new(request, trace, planner, stop)?;
        if !family.admits(request, member) {
            let message = "a family lacks the shapes that it was traced with";
            return Err(inferrite_core::Error::new(ErrorKind::Internal, message).into());
        }
        if family.sizes(member).len() > 0 {
            let (template, plan) = Template::new(graph, &member.evaluated, &family.states, planner, stop)?;
            return Ok(Self::with_plan(Arc::new(family), Some(Arc::new(template)), member, plan));
        }
        let plan = planner.plan(graph, &family.states, stop)?;
        Ok(Self::with_plan(Arc::new(family), None, member, plan))
    }

    fn with_plan(family: Arc<Family>, template: Option<Arc<Template>>, member: &Member, plan: Plan) -> Self {
        let table_bytes = template.as_ref().map_or(0, |template| template.footprint.table_bytes);
        let own_bytes = plan.own_bytes().saturating_add(family.held_bytes()).saturating_add(table_bytes);
        let sizes = family.sizes(member).collect();
        Self { family, template, sizes, plan, last_used: AtomicU64::new(0), own_bytes }
    }

    /// The address and the size of each packed constant that it keeps alive. One may occur twice.
    pub(super) fn packed(&self) -> impl Iterator<Item = (&usize, &usize)> {
        let shared = self.template.iter().flat_map(|template| &template.footprint.packed);
        self.plan.footprint.packed.iter().chain(shared)
    }

    /// Whether the program ends with this segment.
    pub fn is_last(&self) -> bool {
        self.family.next.is_none()
    }

    /// Whether its plan is that for a member of its family.
    #[inline]
    pub(super) fn has_sizes_of(&self, member: &Member) -> bool {
        self.family.sizes(member).eq(self.sizes.iter().copied())
    }
}

fn is_about_the_graph(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Model | ErrorKind::Input | ErrorKind::Unsupported | ErrorKind::Limit)
}

/// Changes the kind of an out-of-range index from `Input` to `Model`.
///
/// `Input` suits a run, where indices come from the caller. While planning they come from folded constants, so the
/// error is like any other layer's that does not fit its shapes: the caller is blamed later if it chose those.
fn blame_model_for_indices(error: Error) -> Error {
    match &error {
        Error::Core(core) if matches!(core.root_cause(), inferrite_core::Error::IndexOutOfRange { .. }) => {
            inferrite_core::Error::new(ErrorKind::Model, core.to_string()).into()
        }
        _ => error,
    }
}
