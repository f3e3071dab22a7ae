use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use inferrite_core::backend::{Backend, Executor};
use inferrite_core::{Dim, Graph, Port, Resizable, Tensor, TensorInfo};

use crate::inputs::{all_input_ports, blame_inputs, check_required_inputs};
use crate::plan::{Plan, Planner};
use crate::program::{Feed, Feeds, Program, Segment, SegmentCache};
use crate::stop::Stop;
use crate::{Description, Result, Runner, Settings};

/// A model, ready to run. Clones and [`Runner`]s share its weights, plans and threads.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub graph: Arc<Graph>,
    pub program: Program,
    pub planner: Planner,
    pub segments: SegmentCache,
    /// The optional inputs come after the others.
    pub input_positions: HashMap<String, usize>,
    pub output_names: Arc<[String]>,
    pub initial_states: Vec<Tensor>,
}

impl Engine {
    /// Prepares a graph to run on `backends`, the preferred one first.
    ///
    /// If the graph fixes the type and shape of every input, its plan is made now, and otherwise in the first
    /// run with each set of shapes.
    pub fn new(
        graph: impl Into<Arc<Graph>>,
        backends: Vec<Arc<dyn Backend>>,
        settings: Settings,
    ) -> Result<Self> {
        let graph: Arc<Graph> = graph.into();
        let mut state_bytes = 0usize;
        let initial_states = graph.states().iter().map(|state| {
            let info = state.initial.info();
            state_bytes = state_bytes.saturating_add(info.byte_len());
            inferrite_core::Error::check_limit("memory", state_bytes, settings.limits.memory)?;
            Tensor::from_bytes(info.clone(), state.initial.read()?.bytes())
        });
        let initial_states = initial_states.collect::<Result<_, _>>()?;
        let program = Program::new(&graph, &settings.limits)?;
        let all_inputs = all_input_ports(&graph);
        let engine = Self(Arc::new(Shared {
            initial_states,
            planner: Planner::new(backends, settings, program.weight_bytes)?,
            program,
            segments: SegmentCache::default(),
            input_positions: all_inputs.map(|port| port.name.clone()).zip(0..).collect(),
            output_names: graph.outputs().iter().map(|port| port.name.clone()).collect(),
            graph,
        }));
        // The layers need not fit the declared shape of an input that may have any.
        let binding_info = |port: &Port| port.fixed_info().filter(|_| port.resizable != Resizable::Shape);
        // Nor need they fit the default of an input with open extents, which may be a mere placeholder.
        let mut optional_dims =
            engine.graph().optional_inputs().iter().flat_map(|input| input.port.dims.iter().flatten());
        if optional_dims.all(|dim| matches!(dim, Dim::Fixed(_)))
            && let Some(infos) = engine.inputs().iter().map(binding_info).collect::<Option<Vec<_>>>()
        {
            let Shared { program, planner, segments, .. } = &*engine.0;
            let (infos, stop) =
                (infos.into_iter().collect::<Result<Vec<_>, _>>()?, Stop::new(&planner.settings, None));
            engine.first_segment(&infos, |feeds| segments.get(program, 0, feeds, planner, stop))?;
        }
        Ok(engine)
    }

    /// Makes what one thread needs to run the model. Its memory is allocated by its first run.
    pub fn runner(&self) -> Runner {
        Runner::new(self.clone())
    }

    /// The model.
    pub fn graph(&self) -> &Graph {
        &self.0.graph
    }

    /// What a run takes.
    pub fn inputs(&self) -> &[Port] {
        self.graph().inputs()
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[Port] {
        self.graph().outputs()
    }

    /// The backends, the preferred one first.
    pub fn backends(&self) -> &[Arc<dyn Backend>] {
        self.0.planner.registry.backends()
    }

    /// How many threads work on a run, the caller included.
    pub fn threads(&self) -> usize {
        self.0.planner.pool.threads()
    }

    /// Plans for inputs of these types and shapes, in the model's order, without running anything.
    ///
    /// The description ends where a shape depends on a tensor's contents. [`Runner::describe`] goes on.
    pub fn describe(&self, inputs: &[TensorInfo]) -> Result<Description> {
        let Shared { program, planner, segments, .. } = &*self.0;
        let segment = self.first_segment(inputs, |feeds| segments.preview(program, feeds, planner))?;
        Ok(self.description([&segment.plan], segment.next.is_none()))
    }

    pub(crate) fn description<'a>(
        &self,
        plans: impl IntoIterator<Item = &'a Plan> + Clone,
        complete: bool,
    ) -> Description {
        Description {
            workloads: plans.clone().into_iter().flat_map(|plan| plan.workloads.iter().cloned()).collect(),
            complete,
            weight_bytes: self.0.planner.weights.bytes(),
            arena_bytes: plans.into_iter().map(Plan::arena_bytes).max().unwrap_or(0),
        }
    }

    /// Has `plan` make the first segment for inputs of which only the types and shapes are known.
    fn first_segment(
        &self,
        inputs: &[TensorInfo],
        plan: impl FnOnce(&dyn Feeds) -> Result<Arc<Segment>>,
    ) -> Result<Arc<Segment>> {
        let mut infos = Vec::new();
        check_required_inputs(self.graph(), inputs.iter(), &mut infos)?;
        let feeds = (infos.iter().map(Feed::Described))
            .chain(self.graph().optional_inputs().iter().map(|input| Feed::Constant(&input.default)))
            .chain(self.0.initial_states.iter().map(|state| Feed::Described(state.info())));
        plan(&Listed(feeds.collect())).map_err(|error| blame_inputs(self.graph(), inputs, error))
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Planner { registry, settings, .. } = &self.0.planner;
        f.debug_struct("Engine").field("backends", registry).field("settings", settings).finish()
    }
}

struct Listed<'a>(Vec<Feed<'a>>);

impl Feeds for Listed<'_> {
    fn feed(&self, index: usize) -> Feed<'_> {
        self.0[index]
    }
}
