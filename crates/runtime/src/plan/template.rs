//! The [`Template`]: what the plans for a family of shapes have in common.
//!
//! A node is *steady* if neither its operands' shapes nor its descriptor differ within the family, as nearly all of a
//! decoder's are from one token to the next. Their workloads are made once. So are the choices for those that differ
//! only in their [rows](super::row_wise). Each plan makes just the rest from their nodes, and then places all tensors:
//!
//! ```text
//! family's graph ─┬─ steady nodes ── workloads ─────────────────────┬─ schedule ── plan
//!                 ├─ row-wise chains ── at these rows ──────────────┤
//!                 └─ varying nodes ── at these sizes ── workloads ──┘
//! ```

use std::collections::HashSet;
use std::sync::Arc;

use inferrite_core::backend::{Footprint, PlanResources};
use inferrite_core::symbolic::Evaluated;
use inferrite_core::{DataType, GraphFamily, Layer, Node, StaticGraph, ValueId};

use super::aliases::Aliases;
use super::assign::take_nodes;
use super::commands::Plan;
use super::planner::{Part, Planner, Workloads};
use super::prepare::PreparedWorkload;
use super::row_wise::RowWiseChain;
use super::states::StateLinks;
use crate::error::Result;
use crate::stop::StopCheck;
use crate::value_map::ValueSet;

/// A family's graph, with the workloads that all its plans share.
pub(crate) struct Template {
    family: GraphFamily,
    steady: Vec<PreparedWorkload>,
    row_wise: Vec<RowWiseChain>,
    varying: Vec<Arc<Node>>,
    /// The results of the varying nodes that the others read.
    passed: Vec<ValueId>,
    aliases: Aliases,
    /// What the steady workloads and the row-wise chains hold.
    pub footprint: Footprint,
}

impl Template {
    /// The template for a [closed](StaticGraph::close) graph, and the plan for the `first` member of its family.
    pub fn new(
        mut graph: StaticGraph,
        first: &Evaluated,
        states: &StateLinks,
        planner: &Planner,
        stop: StopCheck<'_>,
    ) -> Result<(Self, Plan)> {
        // Which tensors are narrowed is decided for a whole graph, and which updates are in place for a whole plan.
        let precision = planner.settings.precision;
        let narrows = planner
            .registry
            .backends()
            .iter()
            .any(|backend| backend.float_storage(precision) != DataType::F32);
        // A size of 0 or 1 can hide a reader or a broadcast that other members have.
        let sizes = (0..graph.value_count()).flat_map(|value| graph.info(ValueId(value)).shape().extents());
        let is_typical = sizes.filter(|size| size.is_symbolic()).all(|size| first.of(size) > 1);

        let mut aliases = Aliases::new(&graph);
        aliases.add_views(&graph, &graph.nodes);
        let (varying, steady): (Vec<_>, Vec<_>) = take_nodes(&mut graph)
            .into_iter()
            .partition(|node| narrows || graph.varies(node) || matches!(node.layer, Layer::Update(_)));

        let passed = passed_between(&varying, &steady);
        let part = Part {
            graph,
            aliases: &aliases,
            passed: &passed_between(&steady, &varying),
            nodes: steady,
            packs: true,
        };
        let Workloads { assigned, workloads: mut steady, resources } = planner.make_workloads(part, stop)?;
        steady.iter_mut().for_each(|workload| workload.info.write());
        let mut template = Self {
            family: GraphFamily::new(assigned.graph.clone()),
            steady,
            row_wise: Vec::new(),
            varying,
            passed,
            aliases: assigned.aliases.clone(),
            footprint: Footprint::default(),
        };

        let made = template.make_workloads(first, true, planner, stop)?;
        let plan = template.schedule(&made, first, states, planner)?;
        if is_typical && !narrows {
            template.find_row_wise(made, &resources, planner)?;
        }
        template.footprint = resources.footprint();
        Ok((template, plan))
    }

    /// Takes the chains that are row-wise out of the varying nodes.
    fn find_row_wise(
        &mut self,
        first: Workloads,
        resources: &PlanResources,
        planner: &Planner,
    ) -> Result<()> {
        let context = planner.context(resources);
        // Other nodes were made for this member: they are substitutes, or their descriptors hold its sizes.
        let own: HashSet<_> = self.varying.iter().map(Arc::as_ptr).collect();
        let has_own_nodes = |workload: &PreparedWorkload| {
            workload.subject.nodes.iter().all(|node| own.contains(&Arc::as_ptr(node)))
        };
        for workload in first.workloads.into_iter().filter(has_own_nodes) {
            self.row_wise.extend(RowWiseChain::new(&self.family, &first.assigned, workload, &context)?);
        }
        let taken: Vec<_> = self.row_wise.iter().flat_map(RowWiseChain::nodes).cloned().collect();
        let results: ValueSet = taken.iter().map(|node| node.outputs[0]).collect();
        self.varying.retain(|node| !results.contains(&node.outputs[0]));
        self.passed.retain(|value| !results.contains(value));
        self.passed.extend(passed_between(&self.varying, &taken));

        // The aliases have every view, so a plan needs one only as a link between its own nodes.
        let read: ValueSet =
            self.varying.iter().flat_map(|node| node.inputs.iter().flatten().copied()).collect();
        for view in
            self.varying.extract_if(.., |node| node.layer.is_view() && !read.contains(&node.outputs[0]))
        {
            self.passed.extend(view.inputs[0]);
        }
        Ok(())
    }

    /// The plan for another member of the family.
    pub fn plan(
        &self,
        member: &Evaluated,
        states: &StateLinks,
        planner: &Planner,
        stop: StopCheck<'_>,
    ) -> Result<Plan> {
        self.schedule(&self.make_workloads(member, false, planner, stop)?, member, states, planner)
    }

    /// What one member's plan is scheduled from, beside the steady workloads.
    ///
    /// `packs` says that no other plan of the family holds the varying nodes' packed weights.
    fn make_workloads(
        &self,
        member: &Evaluated,
        packs: bool,
        planner: &Planner,
        stop: StopCheck<'_>,
    ) -> Result<Workloads> {
        let graph = self.family.at(member)?;
        let mut nodes = Vec::with_capacity(self.varying.len());
        for node in &self.varying {
            nodes.push(node.at(member)?.map_or_else(|| node.clone(), Arc::new));
        }
        debug_assert!(nodes.iter().all(|node| graph.obeys_shape_rule(node)));
        let part = Part { graph, nodes, aliases: &self.aliases, passed: &self.passed, packs };
        let Workloads { assigned, mut workloads, resources } = planner.make_workloads(part, stop)?;
        workloads.reserve(self.row_wise.len());
        workloads
            .extend(self.row_wise.iter().filter_map(|chain| chain.at(&assigned, &*planner.threads.pool)));
        Ok(Workloads { assigned, workloads, resources })
    }

    fn schedule(
        &self,
        Workloads { assigned, workloads, resources }: &Workloads,
        member: &Evaluated,
        states: &StateLinks,
        planner: &Planner,
    ) -> Result<Plan> {
        let mut workloads: Vec<_> = self.steady.iter().chain(workloads).collect();
        workloads.sort_by_key(|workload| workload.place);
        let states = states.resolve(&assigned.graph, |extent| member.of(extent) as usize);
        planner.schedule(assigned, &workloads, states, resources)
    }
}

/// The results of some nodes that others read.
fn passed_between(from: &[Arc<Node>], to: &[Arc<Node>]) -> Vec<ValueId> {
    let read: ValueSet = to.iter().flat_map(|node| node.inputs.iter().flatten().copied()).collect();
    from.iter().flat_map(|node| &node.outputs).copied().filter(|result| read.contains(result)).collect()
}
