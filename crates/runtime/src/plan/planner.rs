//! The [`Planner`], which holds what all plans of an engine share, and takes a graph through the stages.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use inferrite_core::backend::trace::{REWRITE, TARGET};
use inferrite_core::backend::{Backend, Built, Context, PlanResources, Precision, WeightCache};
use inferrite_core::{ErrorKind, Extent, Layer, Node, StaticGraph, ValueId};
use inferrite_registry::Registry;

use super::aliases::Aliases;
use super::assign::{Assigned, assign, take_nodes};
use super::commands::Plan;
use super::folding::FoldingBackend;
use super::fuse::fuse;
use super::narrow::narrow;
use super::prepare::{Attempt, Preparation, PreparedWorkload};
use super::record::LazyInfo;
use super::schedule::schedule;
use super::setbacks::Setbacks;
use super::states::{ResolvedStates, StateLinks};
use crate::error::{Error, Result, node_label};
use crate::limits::Limits;
use crate::mutex::lock;
use crate::passes;
use crate::pool::PoolShare;
use crate::settings::Settings;
use crate::stop::{Canceller, StopCheck};

/// Makes an engine's plans.
///
/// For each one, take [`Self::lock`], fill a [`Self::new_graph`], then call [`Self::rewrite`] and [`Self::plan`].
pub(crate) struct Planner {
    pub registry: Registry,
    pub settings: Settings,
    /// The threads that pack weights and fold constants, and that runs fork on.
    pub threads: PoolShare,
    /// Finds the weights that some plan has packed and still holds, so that a new plan shares them.
    pub weights: WeightCache,
    /// The size of the constants that the model stores.
    pub model_weight_bytes: usize,
    folding: Arc<FoldingBackend>,
    /// Held while a plan is made.
    planning: Mutex<()>,
}

/// Some of a graph's nodes, whose workloads are made together.
pub(super) struct Part<'a> {
    pub graph: StaticGraph,
    pub nodes: Vec<Arc<Node>>,
    pub aliases: &'a Aliases,
    /// Their results that the graph's other nodes read.
    pub passed: &'a [ValueId],
    /// Whether their weights may still need packing.
    pub packs: bool,
}

/// The workloads of a [`Part`].
pub(super) struct Workloads {
    pub assigned: Arc<Assigned>,
    pub workloads: Vec<PreparedWorkload>,
    /// What they were made with.
    pub resources: PlanResources,
}

impl Planner {
    pub fn new(
        backends: Vec<Arc<dyn Backend>>,
        settings: Settings,
        model_weight_bytes: usize,
    ) -> Result<Self> {
        if backends.is_empty() {
            return Err(Error::Settings("the list of backends is empty".into()));
        }
        let threads = PoolShare::new(&settings)?;
        let folding =
            FoldingBackend::new(&backends, threads.pool.clone(), settings.limits, model_weight_bytes);
        Ok(Self {
            registry: Registry::new(backends),
            settings,
            threads,
            weights: WeightCache::default(),
            model_weight_bytes,
            folding: Arc::new(folding),
            planning: Mutex::new(()),
        })
    }

    /// What can stop the engine's work: its interrupt, and the canceller of the current run if this is one.
    pub fn stop_check<'a>(&'a self, canceller: Option<&'a Canceller>) -> StopCheck<'a> {
        StopCheck { canceller, interrupt: self.settings.interrupt.as_ref() }
    }

    /// Waits until no other plan is being made, and starts the folding budget of a new one.
    ///
    /// Making plans one at a time means that no weight is packed twice. Runners that have their plans do not wait.
    pub fn lock(&self) -> MutexGuard<'_, ()> {
        let guard = lock(&self.planning);
        self.restart_folding();
        guard
    }

    /// Starts the folding budget again, for another attempt at the same plan.
    pub fn restart_folding(&self) {
        self.folding.begin_plan();
    }

    /// An empty graph that folds constants and grows within the engine's limits.
    pub fn new_graph(&self) -> StaticGraph {
        let mut graph = StaticGraph::new(self.folding.clone());
        graph.max_nodes = self.settings.limits.nodes;
        graph.max_table_bytes = self.settings.limits.memory;
        graph
    }

    /// Rewrites a graph into a cheaper one that computes the same. Some of its outputs may become constants.
    pub fn rewrite(&self, graph: &mut StaticGraph) -> Result<()> {
        let _span = tracing::debug_span!(target: TARGET, REWRITE).entered();
        if self.settings.passes {
            passes::optimize(graph)?;
        }
        fold_dequantized_constants(graph)
    }

    /// Makes the plan for a rewritten graph.
    pub fn plan(&self, mut graph: StaticGraph, states: &StateLinks, stop: StopCheck<'_>) -> Result<Plan> {
        let nodes = take_nodes(&mut graph);
        let states = states.resolve(&graph, Extent::get);
        let part = Part { aliases: &Aliases::new(&graph), graph, nodes, passed: &[], packs: true };
        let Workloads { assigned, workloads, resources } = self.make_workloads(part, stop)?;
        let mut plan = self.schedule(&assigned, &Vec::from_iter(&workloads), states, &resources)?;
        // The graph's constants must not stay in memory beside their packed forms.
        plan.workloads.iter_mut().for_each(LazyInfo::write);
        Ok(plan)
    }

    pub(super) fn context<'a>(&'a self, resources: &'a PlanResources) -> Context<'a> {
        resources.context(self.settings.precision, &*self.threads.pool)
    }

    /// Takes some nodes through every stage but the last, again and again until all their workloads build.
    pub(super) fn make_workloads(
        &self,
        Part { mut graph, nodes, aliases, passed, packs }: Part<'_>,
        stop: StopCheck<'_>,
    ) -> Result<Workloads> {
        let Self { registry, settings, weights, .. } = self;
        let mut setbacks = Setbacks::default();
        // The workloads of the attempt before, which keep their packed weights in the cache.
        let mut _abandoned = Vec::new();
        for _ in 0..Built::MAX_ATTEMPTS {
            let output_count = graph.outputs.len();
            graph.outputs.extend(passed);
            let Settings { precision, limits, .. } = settings;
            let mut nodes =
                assign(&mut graph, nodes.clone(), registry, &setbacks, *precision, limits.memory)?;
            let mut aliases = aliases.clone();
            aliases.narrowed_from = narrow(&mut graph, &mut nodes, registry, &setbacks, *precision)?;
            aliases.add_views(&graph, &nodes);
            graph.outputs.truncate(output_count);
            let assigned = Arc::new(Assigned { graph, nodes, aliases });

            let resources = PlanResources::new(weights, limits.memory);
            let context = &self.context(&resources);
            let mut unfused = setbacks.unfused_values(&assigned, registry);
            unfused.extend(passed);
            let chains = fuse(&assigned, &unfused, registry, context, settings);
            let preparation = Preparation { assigned: &assigned, registry, context, weights, packs, stop };
            let attempt = preparation.prepare(&chains, &mut setbacks)?;
            drop(chains);
            match attempt {
                Attempt::Complete(workloads) => return Ok(Workloads { assigned, workloads, resources }),
                Attempt::Incomplete(made) => _abandoned = made,
            }
            // The stages have only added values to it, which nothing will read.
            graph = assigned.graph.clone();
        }
        let message = "a backend keeps asking to make a workload again";
        Err(inferrite_core::Error::new(ErrorKind::Internal, message).into())
    }

    /// The last stage.
    pub(super) fn schedule(
        &self,
        Assigned { graph, aliases, .. }: &Assigned,
        workloads: &[&PreparedWorkload],
        states: ResolvedStates,
        resources: &PlanResources,
    ) -> Result<Plan> {
        let Self { registry, settings, .. } = self;
        let weights = self.context(resources).weights;
        let mut plan =
            schedule(graph, aliases, workloads, states, registry, weights, settings.limits.memory)?;
        plan.footprint = resources.footprint();
        Ok(plan)
    }
}

/// Checks that one of `backends` takes each layer of a graph, as an engine would, but prepares nothing.
/// So it cannot know of a kernel that a device will fail to build.
///
/// It is for a caller that has another way to run what Inferrite cannot. The graph loses its nodes, and those of its
/// outputs that are dequantized constants become constants.
pub fn check_supported(
    graph: &mut StaticGraph,
    backends: &[Arc<dyn Backend>],
    precision: Precision,
    limits: &Limits,
) -> Result<()> {
    fold_dequantized_constants(graph)?;
    let nodes = take_nodes(graph);
    assign(
        graph,
        nodes,
        &Registry::new(backends.iter().cloned()),
        &Setbacks::default(),
        precision,
        limits.memory,
    )
    .map(drop)
}

/// Folds each `Dequantize` of a constant, and whatever becomes constant through that.
///
/// A graph leaves these unfolded as it is built, so that the passes can turn their readers into integer products.
fn fold_dequantized_constants(graph: &mut StaticGraph) -> Result<()> {
    if !graph.nodes.iter().any(|node| matches!(node.layer, Layer::Dequantize(_))) {
        return Ok(());
    }
    let mut constant_for = HashMap::new();
    for mut node in std::mem::take(&mut graph.nodes) {
        replace_values(node.inputs.iter_mut().flatten(), &constant_for);
        match graph.folded(&node).map_err(|error| error.in_layer(node_label(graph, &node)))? {
            Some(constants) => constant_for.extend(node.outputs.into_iter().zip(constants)),
            None => graph.nodes.push(node),
        }
    }
    replace_values(graph.outputs.iter_mut(), &constant_for);
    Ok(())
}

fn replace_values<'a>(
    values: impl Iterator<Item = &'a mut ValueId>,
    replacements: &HashMap<ValueId, ValueId>,
) {
    for value in values {
        if let Some(&replacement) = replacements.get(value) {
            *value = replacement;
        }
    }
}
