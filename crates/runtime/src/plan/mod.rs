//! From a [`StaticGraph`] to workloads and their memory.
//!
//! The stages are: [`assign`] each layer to a backend, [`narrow`] floats where a backend asks for that,
//! [`fuse`] chains, [`prepare`] the workloads, and [`schedule`] them with their copies and memory.

mod assign;
mod fold_cache;
mod folder;
mod fuse;
mod layout;
mod narrow;
mod prepare;
mod schedule;
mod substitute;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use folder::Folder;
use inferrite_core::backend::trace::{REWRITE, TARGET};
use inferrite_core::backend::{
    Backend, DeviceBuffer, DeviceWorkload, Footprint, PlanResources, WeightCache, Workload,
};
use inferrite_core::{ConstantData, Layer, StaticGraph, TensorInfo, ValueId};
use inferrite_registry::Registry;

use crate::error::node_label;
use crate::run::{Access, Span};
use crate::stop::Stop;
use crate::{Error, Pool, Result, Settings, WorkloadInfo, lock, passes};

/// The immutable steps that compute a static graph.
///
/// The blocks of its host [`Span`]s are its inputs, its outputs, its constants and the arena, in that order.
pub(crate) struct Plan {
    /// Unique within the process. Runners hold it weakly, to learn when the plan is gone.
    pub id: Arc<u64>,
    pub steps: Vec<Step>,
    pub workloads: Vec<WorkloadInfo>,
    pub outputs: Vec<TensorInfo>,
    pub constants: Vec<Arc<ConstantData>>,
    pub host_bytes: usize,
    pub devices: Vec<DevicePlan>,
    pub footprint: Footprint,
}

/// `workload` is a position in [`Plan::workloads`], and `device` one in [`Plan::devices`].
pub(crate) enum Step {
    Host { workload: usize, implementation: Box<dyn Workload>, access: Access },
    Launch { device: usize, launch: usize },
    Upload { device: usize, from: Access, to: Span },
    Download { device: usize, from: Span, to: Access },
    Copy(Access),
}

/// A plan's part on one device. The blocks of its [`Span`]s are its constants, then those of the arena.
pub(crate) struct DevicePlan {
    /// The position of the device's backend in the registry.
    pub backend: usize,
    pub constants: Vec<Arc<DeviceConstant>>,
    /// The size of each block of the arena.
    pub arena: Vec<usize>,
    pub launches: Vec<DeviceStep>,
}

pub(crate) struct DeviceConstant(pub DeviceBuffer);

pub(crate) struct DeviceStep {
    pub workload: usize,
    pub implementation: Box<dyn DeviceWorkload>,
    pub reads: Vec<Span>,
    pub writes: Vec<Span>,
    pub scratch: Span,
}

impl Plan {
    /// Roughly the memory that it holds apart from packed constants.
    pub fn own_bytes(&self) -> usize {
        /// A workload's step, record, names and per-channel factors. MiniLM's take 3 to 4 KiB in floats, and
        /// up to 9 when quantized.
        const BYTES_PER_WORKLOAD: usize = 4 << 10;

        self.footprint.table_bytes.saturating_add((self.workloads.len() + 1) * BYTES_PER_WORKLOAD)
    }

    pub fn arena_bytes(&self) -> usize {
        self.devices
            .iter()
            .flat_map(|device| &device.arena)
            .fold(self.host_bytes, |a, &b| a.saturating_add(b))
    }
}

/// What all plans of an engine share.
pub(crate) struct Planner {
    pub registry: Registry,
    pub settings: Settings,
    pub pool: Arc<Pool>,
    pub weights: WeightCache,
    /// The size of the constants that the model stores.
    pub model_bytes: usize,
    folder: Arc<Folder>,
    turn: Mutex<()>,
}

impl Planner {
    pub fn new(backends: Vec<Arc<dyn Backend>>, settings: Settings, model_bytes: usize) -> Result<Self> {
        if backends.is_empty() {
            return Err(Error::Settings("the list of backends is empty".into()));
        }
        let pool = Arc::new(Pool::new(&settings)?);
        let folder = Arc::new(Folder::new(&backends, pool.clone(), settings.limits, model_bytes));
        let (weights, turn) = Default::default();
        Ok(Self { registry: Registry::new(backends), settings, pool, weights, model_bytes, folder, turn })
    }

    /// Plans are made one at a time, so that no weight is packed twice, and each has its own budgets.
    pub fn take_turn(&self) -> MutexGuard<'_, ()> {
        let turn = lock(&self.turn);
        self.folder.begin_plan();
        turn
    }

    pub fn graph(&self) -> StaticGraph {
        let mut graph = StaticGraph::new(self.folder.clone());
        graph.max_nodes = self.settings.limits.nodes;
        graph.max_table_bytes = self.settings.limits.memory;
        graph
    }

    /// Runs the passes, and folds the `Dequantize`s of constants that they had no use for.
    pub fn rewrite(&self, graph: &mut StaticGraph) -> Result<()> {
        let _span = tracing::debug_span!(target: TARGET, REWRITE).entered();
        if self.settings.passes {
            passes::optimize(graph)?;
        }
        if !graph.nodes.iter().any(|node| matches!(node.layer, Layer::Dequantize(_))) {
            return Ok(());
        }
        let mut folded = HashMap::new();
        let rename =
            |folded: &HashMap<_, _>, value: &mut ValueId| *value = *folded.get(value).unwrap_or(value);
        for mut node in std::mem::take(&mut graph.nodes) {
            node.inputs.iter_mut().flatten().for_each(|input| rename(&folded, input));
            match graph.folded(&node).map_err(|error| error.in_layer(node_label(graph, &node)))? {
                Some(constants) => folded.extend(node.outputs.into_iter().zip(constants)),
                None => graph.nodes.push(node),
            }
        }
        graph.outputs.iter_mut().for_each(|output| rename(&folded, output));
        Ok(())
    }

    pub fn plan(&self, mut graph: StaticGraph, stop: Stop<'_>) -> Result<Plan> {
        let mut ids = prepare::Ids::new(&graph);
        let placed = assign::assign(self, &mut graph)?;
        let placed = narrow::narrow(self, &mut graph, placed, &mut ids)?;
        ids.follow_views(&graph, &placed);
        let resources = PlanResources::new(&self.weights, self.settings.limits.memory);
        let context = resources.context(self.settings.precision, &*self.pool);
        let groups = fuse::fuse(self, &context, &graph, &placed);
        let prepared = prepare::prepare(self, &context, &graph, &groups, &ids, stop)?;
        let plan = schedule::schedule(self, context.weights, &graph, prepared, &ids)?;
        Ok(Plan { footprint: resources.footprint(), ..plan })
    }

    fn backend(&self, position: usize) -> &dyn Backend {
        &*self.registry.backends()[position]
    }
}
