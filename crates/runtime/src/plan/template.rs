//! The [`Template`]: what the plans for a family of shapes have in common.
//!
//! A node is *steady* if neither its operands' shapes nor its descriptor differ within the family, as nearly all of a
//! decoder's are from one token to the next. Their workloads are made once. Each plan makes only the others, and
//! then places all tensors:
//!
//! ```text
//! family's graph ─┬─ steady nodes ── workloads ─────────────────────┬─ schedule ── plan
//!                 └─ varying nodes ── at these sizes ── workloads ──┘
//! ```

use inferrite_core::backend::Footprint;
use inferrite_core::symbolic::Evaluated;
use inferrite_core::{DataType, Layer, Node, StaticGraph, ValueId};

use super::aliases::Aliases;
use super::commands::Plan;
use super::planner::Planner;
use super::prepare::PreparedWorkload;
use super::states::StateLinks;
use crate::error::Result;
use crate::stop::StopCheck;
use crate::value_map::ValueSet;

/// A family's graph, with the workloads that all its plans share.
pub(crate) struct Template {
    /// It has only the varying nodes. Its outputs are followed by the values that steady nodes read from those.
    graph: StaticGraph,
    /// How many outputs are the graph's own.
    output_count: usize,
    aliases: Aliases,
    steady: Vec<PreparedWorkload>,
    /// What those hold.
    footprint: Footprint,
}

impl Template {
    /// Makes the steady workloads of a [closed](StaticGraph::close) graph.
    pub fn new(mut graph: StaticGraph, planner: &Planner, stop: StopCheck<'_>) -> Result<Self> {
        // Which tensors are narrowed is decided for a whole graph, and which updates are in place for a whole plan.
        let precision = planner.settings.precision;
        let narrows = planner
            .registry
            .backends()
            .iter()
            .any(|backend| backend.float_storage(precision) != DataType::F32);
        let mut aliases = Aliases::new(&graph);
        aliases.add_views(&graph, &graph.nodes);
        let (varying, steady): (Vec<_>, Vec<_>) = std::mem::take(&mut graph.nodes)
            .into_iter()
            .partition(|node| narrows || graph.varies(node) || matches!(node.layer, Layer::Update(_)));

        let outputs = std::mem::take(&mut graph.outputs);
        let needed_of_varying = [&outputs[..], &passed(&varying, &steady)].concat();
        graph.outputs = [&outputs[..], &passed(&steady, &varying)].concat();
        graph.nodes = steady;
        let resources = planner.resources();
        let steady = planner.make_workloads(&mut graph, &mut aliases, &resources, stop)?;

        graph.outputs = needed_of_varying;
        graph.nodes = varying;
        Ok(Self { graph, output_count: outputs.len(), aliases, steady, footprint: resources.footprint() })
    }

    /// The plan for one member of the family.
    pub fn plan(
        &self,
        member: &Evaluated,
        states: &StateLinks,
        planner: &Planner,
        stop: StopCheck<'_>,
    ) -> Result<Plan> {
        let mut graph = self.graph.at(member)?;
        let states = states.resolve(&graph, |extent| member.of(extent) as usize);
        let mut aliases = self.aliases.clone();
        let resources = planner.resources();
        let varying = planner.make_workloads(&mut graph, &mut aliases, &resources, stop)?;
        graph.outputs.truncate(self.output_count);

        let mut workloads: Vec<_> = self.steady.iter().chain(&varying).collect();
        workloads.sort_by_key(|workload| workload.place);
        let mut plan = planner.schedule(&graph, &aliases, &workloads, states, &resources)?;
        plan.footprint.packed.extend(&self.footprint.packed);
        plan.footprint.table_bytes += self.footprint.table_bytes;
        Ok(plan)
    }
}

/// The results of some nodes that others read.
fn passed(from: &[Node], to: &[Node]) -> Vec<ValueId> {
    let read: ValueSet = to.iter().flat_map(|node| node.inputs.iter().flatten().copied()).collect();
    from.iter().flat_map(|node| &node.outputs).copied().filter(|result| read.contains(result)).collect()
}
