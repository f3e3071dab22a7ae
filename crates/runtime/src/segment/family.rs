//! A [`Family`]: a stretch of a program, lowered and rewritten once for all the shapes that its guards admit.

use inferrite_core::symbolic::{Evaluated, Formulas, Trace};
use inferrite_core::{AlignedBytes, Constant, Error as CoreError, Extent, StaticGraph, Supplied, ValueId};

use super::guard::{Guard, Symbols};
use super::outputs::{ConstantOutput, output_forms, take_constant_outputs};
use super::planned::SegmentRequest;
use super::replay::{Replayed, replay};
use crate::error::Result;
use crate::plan::{Planner, StateEdits, StateLinks, append_to_states};
use crate::program::Form;
use crate::stop::StopCheck;

/// All that the segments for a family of shapes share. Every [`ValueId`] here is one of the program's.
pub(crate) struct Family {
    /// What it assumes of each earlier value that it reads. Values that it does not read have no guard.
    guards: Vec<Guard>,
    /// What it assumes of the symbols that the guards bind, and how its extents follow from those.
    formulas: Formulas,
    /// The extents that a plan depends on. Members that agree in them share one.
    sized_by: Vec<Extent>,
    /// The value for each of a plan's first inputs.
    pub inputs: Vec<ValueId>,
    /// Its other inputs.
    supplied: Vec<Supplied>,
    /// The value for each of a plan's outputs. The last segment has none: its plan writes the program's results.
    pub outputs: Vec<ValueId>,
    /// The form of each of those outputs, or of the results of a loop's body.
    pub forms: Vec<Form>,
    /// Which of a plan's inputs and outputs are states.
    pub(super) states: StateLinks,
    /// Values that later instructions read, and that no plan need compute since they folded to constants.
    pub constant_outputs: Vec<ConstantOutput>,
    /// The position of the instruction at which the program goes on, or `None` if this is its last segment.
    pub next: Option<usize>,
}

/// A run's place within a family. A runner reuses one, so that finding a segment allocates nothing.
#[derive(Default)]
pub(crate) struct Member {
    symbols: Symbols,
    pub(super) evaluated: Evaluated,
    /// The contents of the family's supplied tensors, and perhaps spare buffers after them.
    supplied: Vec<AlignedBytes>,
    /// For each of those that holds positions, how many. They can be long, and seldom change from run to run.
    position_counts: Vec<Option<i64>>,
}

impl Family {
    /// Replays and rewrites as many instructions as can be planned together, and gives their graph too.
    ///
    /// Without a `trace`, the family has the present shapes alone.
    pub(super) fn new(
        request: SegmentRequest<'_>,
        trace: Option<&Trace>,
        planner: &Planner,
        stop: StopCheck<'_>,
    ) -> Result<(Self, StaticGraph)> {
        let Replayed { mut graph, guards, inputs, mut outputs, next } =
            replay(request, trace, planner.new_graph(), stop)?;
        let has_symbols = trace.is_some_and(Trace::has_symbols);
        if has_symbols {
            graph.settle()?;
        }
        planner.rewrite(&mut graph)?;
        if has_symbols {
            graph.settle()?;
        }
        let constant_outputs = take_constant_outputs(request.program, &mut graph, &mut outputs);
        let forms = output_forms(request, &mut graph, &inputs, &outputs, next)?;
        let next_states = if next.is_none() {
            append_to_states(request.program, &mut graph, &inputs)?
        } else {
            StateEdits::default()
        };
        let states = StateLinks::new(request.program, &inputs, next_states);
        let (supplied, sized_by) =
            if has_symbols { (graph.close()?, graph.symbolic_extents()) } else { (Vec::new(), Vec::new()) };

        let formulas = trace.map_or(Ok(Formulas::default()), Trace::formulas)?;
        let family = Self {
            guards,
            formulas,
            sized_by,
            inputs,
            supplied,
            outputs,
            forms,
            states,
            constant_outputs,
            next,
        };
        Ok((family, graph))
    }

    /// Whether the values at hand belong to it. If so, `member` is now theirs.
    pub(super) fn admits(&self, request: SegmentRequest<'_>, member: &mut Member) -> bool {
        member.symbols.clear();
        self.guards.iter().all(|guard| guard.holds(request, &mut member.symbols))
            && self.formulas.evaluate(&member.symbols.values, &mut member.evaluated)
    }

    /// What tells the plan for a member from the family's other plans.
    pub(super) fn sizes<'a>(&'a self, member: &'a Member) -> impl ExactSizeIterator<Item = i64> + 'a {
        self.sized_by.iter().map(|&extent| member.evaluated.of(extent))
    }

    /// Writes the tensors that a plan takes after [`Self::inputs`].
    ///
    /// A plan checks only those that its workloads read against the memory limit, so this holds each to `max_bytes`.
    pub fn supply<'a>(&self, member: &'a mut Member, max_bytes: usize) -> Result<&'a [AlignedBytes]> {
        let Member { evaluated, supplied: buffers, position_counts, .. } = member;
        if buffers.len() < self.supplied.len() {
            buffers.resize_with(self.supplied.len(), AlignedBytes::default);
            position_counts.resize(buffers.len(), None);
        }
        for ((supplied, buffer), held) in self.supplied.iter().zip(&mut *buffers).zip(position_counts) {
            let count =
                if let Supplied::Positions { len } = supplied { Some(evaluated.of(*len)) } else { None };
            if held.take() != count || count.is_none() {
                let elements = usize::try_from(count.unwrap_or(0)).unwrap_or(usize::MAX);
                CoreError::check_limit("memory", elements.saturating_mul(size_of::<i64>()), max_bytes)?;
                supplied.write(evaluated, buffer)?;
            }
            *held = count;
        }
        Ok(&buffers[..self.supplied.len()])
    }

    /// Roughly the memory that it holds.
    pub(super) fn held_bytes(&self) -> usize {
        let constants = self.constant_outputs.iter().map(|output| &output.constant).map(Constant::held_bytes);
        self.guards.iter().map(Guard::held_bytes).chain(constants).fold(0, usize::saturating_add)
    }
}
