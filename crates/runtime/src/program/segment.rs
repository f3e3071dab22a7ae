use std::collections::HashMap;
use std::sync::Arc;

use inferrite_core::backend::trace::{PLAN, TARGET};
use inferrite_core::{Constant, ConstantData, ConstantId, TensorInfo, ValueId};

use super::replay::{Replayed, replay};
use super::{Feed, Feeds, Program};
use crate::Result;
use crate::plan::{Plan, Planner};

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
}

impl Segment {
    pub(super) fn new(program: &Program, start: usize, feeds: &dyn Feeds, planner: &Planner) -> Result<Self> {
        let _span = tracing::debug_span!(target: TARGET, PLAN).entered();
        let Replayed { mut graph, assumptions, imports, exports: live, next } =
            replay(program, start, feeds, planner)?;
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
        Ok(Self { assumptions, plan: planner.plan(graph)?, imports, exports, folded, next })
    }
}

/// The segments that start at each position, the most recently used first.
#[derive(Default)]
pub(crate) struct Cache(HashMap<usize, Vec<Arc<Segment>>>);

impl Cache {
    pub fn find(&mut self, start: usize, feeds: &dyn Feeds) -> Option<&Arc<Segment>> {
        let fits = |segment: &Arc<Segment>| {
            segment.assumptions.iter().all(|(value, assumption)| assumption.holds(feeds.feed(value.0)))
        };
        let segments = self.0.get_mut(&start)?;
        let found = segments.iter().position(fits)?;
        segments[..=found].rotate_right(1);
        segments.first()
    }

    pub fn insert(&mut self, start: usize, segment: Arc<Segment>, capacity: usize) -> &Arc<Segment> {
        let segments = self.0.entry(start).or_default();
        segments.truncate(capacity.saturating_sub(1));
        segments.insert(0, segment);
        &segments[0]
    }
}
