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

use std::sync::Arc;

use inferrite_core::backend::Footprint;
use inferrite_core::symbolic::Evaluated;
use inferrite_core::{DataType, Layer, Node, StaticGraph, ValueId};

use super::aliases::Aliases;
use super::assign::take_nodes;
use super::commands::Plan;
use super::planner::{Part, Planner};
use super::prepare::PreparedWorkload;
use super::states::StateLinks;
use crate::error::Result;
use crate::stop::StopCheck;
use crate::value_map::ValueSet;

/// A family's graph, with the workloads that all its plans share.
pub(crate) struct Template {
    /// It has all values, and no nodes.
    graph: StaticGraph,
    varying: Vec<Arc<Node>>,
    /// The results of those that steady nodes read.
    passed: Vec<ValueId>,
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
        let (varying, steady): (Vec<_>, Vec<_>) = take_nodes(&mut graph)
            .into_iter()
            .partition(|node| narrows || graph.varies(node) || matches!(node.layer, Layer::Update(_)));

        let passed = passed_between(&varying, &steady);
        let part =
            Part { graph, aliases, passed: &passed_between(&steady, &varying), nodes: steady, packs: true };
        let resources = planner.resources();
        let (assigned, steady) = planner.make_workloads(part, &resources, stop)?;
        steady.iter().for_each(|workload| workload.info.write());
        let (graph, aliases) = (assigned.graph.clone(), assigned.aliases.clone());
        Ok(Self { graph, varying, passed, aliases, steady, footprint: resources.footprint() })
    }

    /// The plan for one member of the family. If it `is_first`, no other holds the varying nodes' packed weights.
    pub fn plan(
        &self,
        member: &Evaluated,
        states: &StateLinks,
        is_first: bool,
        planner: &Planner,
        stop: StopCheck<'_>,
    ) -> Result<Plan> {
        let graph = self.graph.at(member)?;
        let mut nodes = Vec::with_capacity(self.varying.len());
        for node in &self.varying {
            nodes.push(node.at(member)?.map_or_else(|| node.clone(), Arc::new));
        }
        debug_assert!(nodes.iter().all(|node| graph.obeys_shape_rule(node)));
        let states = states.resolve(&graph, |extent| member.of(extent) as usize);
        let part =
            Part { graph, nodes, aliases: self.aliases.clone(), passed: &self.passed, packs: is_first };
        let resources = planner.resources();
        let (assigned, varying) = planner.make_workloads(part, &resources, stop)?;

        let mut workloads: Vec<_> = self.steady.iter().chain(&varying).collect();
        workloads.sort_by_key(|workload| workload.place);
        let mut plan = planner.schedule(&assigned, &workloads, states, &resources)?;
        plan.footprint.packed.extend(&self.footprint.packed);
        plan.footprint.table_bytes += self.footprint.table_bytes;
        Ok(plan)
    }
}

/// The results of some nodes that others read.
fn passed_between(from: &[Arc<Node>], to: &[Arc<Node>]) -> Vec<ValueId> {
    let read: ValueSet = to.iter().flat_map(|node| node.inputs.iter().flatten().copied()).collect();
    from.iter().flat_map(|node| &node.outputs).copied().filter(|result| read.contains(result)).collect()
}
