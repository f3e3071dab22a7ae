//! A [`Segment`], and how one is made: by replaying, rewriting and planning.

use std::sync::atomic::AtomicU64;

use inferrite_core::backend::trace::{PLAN, TARGET};
use inferrite_core::{Constant, ErrorKind, StaticGraph, ValueId};

use super::guard::Guard;
use super::replay::{Replayed, replay};
use crate::error::{Error, Result};
use crate::plan::{Plan, Planner, StateLinks, append_to_states};
use crate::program::{Program, ValueLookup};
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

/// A stretch of a program with its plan. Every [`ValueId`] here is one of the program's.
pub(crate) struct Segment {
    /// What it assumes of each earlier value that it reads. Values that it does not read have no guard.
    guards: Vec<Guard>,
    pub plan: Plan,
    /// The value for each of the plan's inputs.
    pub inputs: Vec<ValueId>,
    /// The value for each of the plan's outputs. The last segment has none: its plan writes the program's results.
    pub outputs: Vec<ValueId>,
    /// Values that later instructions read, and that the plan need not compute since they folded to constants.
    pub constant_outputs: Vec<ConstantOutput>,
    /// The position of the instruction at which the program goes on, or `None` if this is its last segment.
    pub next: Option<usize>,
    /// When it was last used, by the cache's clock.
    pub(super) last_used: AtomicU64,
    /// Roughly the memory that it shares with no other segment.
    pub(super) own_bytes: usize,
}

/// A result of a segment that is the same in every run of it.
pub(crate) struct ConstantOutput {
    pub value: ValueId,
    pub constant: Constant,
}

impl Segment {
    /// Plans as many instructions as can be planned together. The caller holds [`Planner::lock`].
    pub(super) fn new(request: SegmentRequest<'_>, planner: &Planner, stop: StopCheck<'_>) -> Result<Self> {
        let _span = tracing::debug_span!(target: TARGET, PLAN).entered();
        Self::replay_and_plan(request, planner, stop).map_err(blame_model_for_indices)
    }

    fn replay_and_plan(request: SegmentRequest<'_>, planner: &Planner, stop: StopCheck<'_>) -> Result<Self> {
        let SegmentRequest { program, start, values } = request;
        let Replayed { mut graph, guards, inputs, mut outputs, next } =
            replay(program, start, values, planner.new_graph(), stop)?;
        planner.rewrite(&mut graph)?;
        let constant_outputs = match next {
            Some(_) => take_constant_outputs(program, &mut graph, &mut outputs),
            None => Vec::new(),
        };
        let next_states = match next {
            Some(_) => Vec::new(),
            None => append_to_states(program, &mut graph, &inputs)?,
        };
        let states = StateLinks::new(program, &inputs, next_states);
        let plan = planner.plan(graph, &states, stop)?;

        let guard_bytes = guards.iter().map(Guard::held_bytes);
        let constant_bytes = constant_outputs.iter().map(|output| output.constant.held_bytes());
        let own_bytes = guard_bytes.chain(constant_bytes).fold(plan.own_bytes(), usize::saturating_add);
        let last_used = AtomicU64::new(0);
        Ok(Self { guards, plan, inputs, outputs, constant_outputs, next, last_used, own_bytes })
    }

    /// Whether the program ends with this segment.
    pub fn is_last(&self) -> bool {
        self.next.is_none()
    }

    /// Whether it can run on these values.
    pub(super) fn guards_hold(&self, values: &dyn ValueLookup) -> bool {
        self.guards.iter().all(|guard| guard.holds(values))
    }
}

/// Takes the outputs that are constants out of the graph's, and out of `outputs`, which lists the same in the
/// program's terms. Later segments can then fold them in turn.
fn take_constant_outputs(
    program: &Program,
    graph: &mut StaticGraph,
    outputs: &mut Vec<ValueId>,
) -> Vec<ConstantOutput> {
    let mut constants = Vec::new();
    for (value, in_graph) in std::mem::take(outputs).into_iter().zip(std::mem::take(&mut graph.outputs)) {
        match graph.known(in_graph) {
            Some(constant) if !program.values[value.0].must_be_tensor => {
                constants.push(ConstantOutput { value, constant: constant.clone() });
            }
            _ => {
                outputs.push(value);
                graph.outputs.push(in_graph);
            }
        }
    }
    constants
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
