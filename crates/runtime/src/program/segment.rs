use std::sync::atomic::AtomicU64;

use inferrite_core::backend::trace::{PLAN, TARGET};
use inferrite_core::{Constant, ConstantData, ConstantId, TensorInfo, ValueId};

use super::replay::{Replayed, replay};
use super::{Feed, Feeds, Program};
use crate::Result;
use crate::plan::{Plan, Planner};
use crate::stop::Stop;

/// As many instructions as can be planned together, given what was known where they start.
pub(crate) struct Segment {
    /// All that it assumes of earlier values. Those that only pass it by are not among them.
    assumptions: Vec<(ValueId, Assumption)>,
    pub plan: Plan,
    /// The plan's inputs.
    pub imports: Vec<ValueId>,
    /// The plan's outputs, unless those are the program's results.
    pub exports: Vec<ValueId>,
    /// Values that later instructions read, and that turned out to be constants.
    pub folded: Vec<(ValueId, Constant)>,
    /// Where the program goes on, unless it has returned.
    pub next: Option<usize>,
    /// When it was last used, by the clock of the [cache](super::SegmentCache).
    pub(super) last_used: AtomicU64,
    /// Roughly the memory that it shares with no other segment.
    pub(super) own_bytes: usize,
}

pub(super) enum Assumption {
    /// A tensor of this type and shape.
    Info(TensorInfo),
    /// This constant.
    Constant(ConstantId),
    /// A tensor with these contents. It follows an [`Self::Info`] on the same value.
    Contents(ConstantData),
}

impl Assumption {
    fn holds(&self, feed: Feed<'_>) -> bool {
        match (self, feed) {
            (Self::Info(assumed), Feed::Tensor(info, _) | Feed::Described(info)) => assumed == info,
            (Self::Constant(id), Feed::Constant(constant)) => *id == constant.id(),
            (Self::Contents(assumed), Feed::Tensor(_, bytes)) => assumed.bytes() == bytes,
            _ => false,
        }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Contents(assumed) = self { assumed.bytes().len() } else { 0 }
    }
}

impl Segment {
    pub(super) fn new(
        program: &Program,
        start: usize,
        feeds: &dyn Feeds,
        planner: &Planner,
        stop: Stop<'_>,
    ) -> Result<Self> {
        let _span = tracing::debug_span!(target: TARGET, PLAN).entered();
        let Replayed { mut graph, assumptions, imports, exports: live, next } =
            replay(program, start, feeds, planner, stop)?;
        planner.rewrite(&mut graph)?;

        let (mut exports, mut folded) = (Vec::new(), Vec::new());
        if next.is_some() {
            for (value, output) in live.into_iter().zip(std::mem::take(&mut graph.outputs)) {
                match graph.known(output) {
                    Some(constant) if !program.values[value.0].materialised => {
                        folded.push((value, constant.clone()));
                    }
                    _ => {
                        exports.push(value);
                        graph.outputs.push(output);
                    }
                }
            }
        }
        let plan = planner.plan(graph, stop)?;
        let own_bytes = (assumptions.iter().map(|(_, assumption)| assumption.bytes()))
            .chain(folded.iter().map(|(_, constant)| constant.held_bytes()))
            .fold(plan.own_bytes(), usize::saturating_add);
        Ok(Self {
            assumptions,
            plan,
            imports,
            exports,
            folded,
            next,
            last_used: AtomicU64::new(0),
            own_bytes,
        })
    }

    /// Whether it was planned for values like these.
    pub(super) fn fits(&self, feeds: &dyn Feeds) -> bool {
        self.assumptions.iter().all(|(value, assumption)| assumption.holds(feeds.feed(value.0)))
    }
}
