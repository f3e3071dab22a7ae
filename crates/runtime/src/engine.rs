//! The [`Engine`]: everything about a model that its runners share.
//!
//! [`Engine::runner`] is defined in `runner.rs`, so that this module need not import that one.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use inferrite_core::backend::{Backend, Executor};
use inferrite_core::{Dim, Graph, Port, Resizable, TensorInfo, ValueId};

use crate::description::Description;
use crate::error::Result;
use crate::inputs::{all_input_ports, blame_inputs, check_required_inputs};
use crate::plan::{Plan, Planner};
use crate::ports::corrected_port;
use crate::program::{Flattened, Program, RunValue, ValueLookup};
use crate::run::StateShapes;
use crate::segment::{Segment, SegmentCache, SegmentRequest, possible_results};
use crate::settings::Settings;
use crate::signatures::{SignatureSource, Signatures};
use crate::ties::{StatePort, TiedGraph, check_ties};

/// A model, ready to run. Clones and [`Runner`](crate::Runner)s share its weights, plans and threads.
#[derive(Clone)]
pub struct Engine {
    /// The graph that this handle runs.
    pub(crate) shared: Arc<EngineParts>,
    pub(crate) signatures: Arc<Signatures>,
}

/// What an engine's clones and runners share of one graph. Only the planner, the cache and `outputs` ever change.
pub(crate) struct EngineParts {
    pub graph: Arc<Graph>,
    /// The graph, flattened.
    pub program: Program,
    /// That of all the engine's signatures.
    pub planner: Arc<Planner>,
    pub segments: SegmentCache,
    /// The position of each input, by its name. The optional inputs come after the required ones.
    pub input_positions: HashMap<String, usize>,
    pub output_names: Arc<[String]>,
    /// What [`Engine::outputs`] gives. Unless the first plan tells, it is worked out when it is first asked for.
    outputs: OnceLock<Vec<Port>>,
    /// The graph's variables, then its tied inputs.
    pub states: Vec<StatePort>,
    /// The position of each state, by its name.
    pub state_positions: HashMap<String, usize>,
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
        Self::with_signatures(graph, None, backends, settings)
    }

    /// Like [`Self::new`], for a model that may have further graphs. None of those is read yet.
    pub fn with_signatures(
        graph: impl Into<Arc<Graph>>,
        signatures: Option<Arc<dyn SignatureSource>>,
        backends: Vec<Arc<dyn Backend>>,
        settings: Settings,
    ) -> Result<Self> {
        let graph: Arc<Graph> = graph.into();
        // A signature that cannot be read fails when it is selected.
        let others =
            signatures.iter().flat_map(|source| source.keys().iter().filter_map(|key| source.read(key).ok()));
        check_ties(&settings, &graph, others)?;
        let tied = TiedGraph::new(graph, &settings)?;
        let weight_bytes = signatures.as_ref().map_or(0, |source| source.weight_bytes());
        let planner = Planner::new(backends, settings, weight_bytes.max(tied.flattened.weight_bytes))?;
        let shared = Arc::new(EngineParts::new(tied, Arc::new(planner))?);
        Ok(Self { signatures: Arc::new(Signatures::new(shared.clone(), signatures)), shared })
    }

    /// The names of the model's signatures.
    pub fn signatures(&self) -> &[String] {
        self.signatures.keys()
    }

    /// This engine, with the inputs and outputs of a signature, or for `None` those that it was built with.
    ///
    /// The first call for a signature reads it, and plans it if its shapes are fixed.
    pub fn signature<'a>(&self, key: impl Into<Option<&'a str>>) -> Result<Self> {
        let shared = self.signatures.get_or_prepare(key.into())?.clone();
        Ok(Self { shared, signatures: self.signatures.clone() })
    }

    /// The model. Its tied inputs and outputs have become states.
    pub fn graph(&self) -> &Graph {
        &self.shared.graph
    }

    /// The inputs that a run must be given.
    pub fn inputs(&self) -> &[Port] {
        self.graph().inputs()
    }

    /// The outputs that a run returns.
    ///
    /// Each has the type and shape that follow from the declared shapes of the inputs. One that depends on a
    /// symbolic dimension or on a tensor's contents is as the model declares it.
    pub fn outputs(&self) -> &[Port] {
        self.shared.outputs.get_or_init(|| self.shared.infer_output_ports())
    }

    /// The names of the [outputs](Self::outputs), which cost nothing to find.
    pub fn output_names(&self) -> &[String] {
        &self.shared.output_names
    }

    /// What a runner keeps from run to run: the model's variables, then the tied inputs.
    pub fn states(&self) -> &[StatePort] {
        &self.shared.states
    }

    /// The type and shape of each output of a run with these inputs, both in the model's order. It is `None` for an
    /// output that depends on a tensor's contents. The states are taken to be as in the first run.
    ///
    /// Like [`Self::describe`], this makes the plan for those inputs, and fails if they do not fit the model.
    pub fn outputs_for(&self, inputs: &[TensorInfo]) -> Result<Vec<Option<TensorInfo>>> {
        let parts = &*self.shared;
        let results = parts.plan_ahead(inputs, |values| {
            let segment = parts.segments.preview(&parts.program, values, &parts.planner)?;
            if segment.is_last() {
                return Ok(planned_results(&segment));
            }
            let inputs: Vec<_> =
                (0..parts.program.input_count).map(|id| Some(values.value(ValueId(id)))).collect();
            Ok(parts.possible_outputs(&inputs))
        })?;
        let certain = |possible: Option<Vec<TensorInfo>>| possible.filter(|infos| infos.len() == 1)?.pop();
        Ok(results.into_iter().map(certain).collect())
    }

    /// The backends, the preferred one first.
    pub fn backends(&self) -> &[Arc<dyn Backend>] {
        self.shared.planner.registry.backends()
    }

    /// How many threads work on a run, the caller included.
    pub fn threads(&self) -> usize {
        self.shared.planner.threads.pool.threads()
    }

    /// Plans for inputs of these types and shapes, in the model's order, without running anything.
    ///
    /// The description ends where a shape depends on a tensor's contents. [`Runner::describe`] goes on.
    ///
    /// [`Runner::describe`]: crate::Runner::describe
    pub fn describe(&self, inputs: &[TensorInfo]) -> Result<Description> {
        let parts = &*self.shared;
        let segment = parts
            .plan_ahead(inputs, |values| parts.segments.preview(&parts.program, values, &parts.planner))?;
        Ok(parts.describe(&[segment]))
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Planner { registry, settings, .. } = &*self.shared.planner;
        f.debug_struct("Engine").field("backends", registry).field("settings", settings).finish()
    }
}

impl EngineParts {
    /// If the graph fixes the type and shape of every input, this makes its plan.
    fn new(tied: TiedGraph, planner: Arc<Planner>) -> Result<Self> {
        let TiedGraph { graph, flattened: Flattened { program, .. }, states } = tied;
        let mut parts = Self {
            states,
            state_positions: graph.states().iter().map(|state| state.name.clone()).zip(0..).collect(),
            program,
            planner,
            segments: SegmentCache::default(),
            input_positions: all_input_ports(&graph).map(|port| port.name.clone()).zip(0..).collect(),
            output_names: graph.outputs().iter().map(|port| port.name.clone()).collect(),
            outputs: OnceLock::new(),
            graph,
        };
        if parts.states.iter().all(|state| state.start.is_fixed())
            && let Some(inputs) = fixed_inputs(&parts.graph)?
        {
            let segment = parts.plan_ahead(&inputs, |values| {
                let request = SegmentRequest { program: &parts.program, start: 0, values };
                parts.segments.get_or_plan(request, &parts.planner, parts.planner.stop_check(None))
            })?;
            // The plan has folded the defaults of optional inputs, and other contents may give other shapes.
            if segment.is_last() && parts.graph.optional_inputs().is_empty() {
                parts.outputs = parts.output_ports(planned_results(&segment)).into();
            }
            parts.segments.pin(&parts.program, segment);
        }
        Ok(parts)
    }

    /// The parts of another graph of the same engine.
    pub fn sibling(&self, graph: Graph) -> Result<Self> {
        Self::new(TiedGraph::new(graph.into(), &self.planner.settings)?, self.planner.clone())
    }

    /// Describes some segments. The description is complete if the model's last segment is among them.
    pub fn describe(&self, segments: &[Arc<Segment>]) -> Description {
        let plans = || segments.iter().map(|segment| &segment.plan);
        Description {
            workloads: plans()
                .flat_map(|plan| plan.workloads.iter().map(|workload| (**workload).clone()))
                .collect(),
            complete: segments.iter().any(|segment| segment.is_last()),
            weight_bytes: self.planner.weights.bytes(),
            arena_bytes: plans().map(Plan::arena_bytes).max().unwrap_or(0),
        }
    }

    /// The output ports for the declared shapes of the inputs, whatever their contents.
    fn infer_output_ports(&self) -> Vec<Port> {
        let binding_info =
            |port: &Port| port.fixed_info()?.ok().filter(|_| port.resizable != Resizable::Shape);
        let infos: Vec<_> = all_input_ports(&self.graph).map(binding_info).collect();
        let required = &infos[..self.graph.inputs().len()];
        // A model whose inputs are all open is spared the folding of its constants, which would tell nothing.
        if !required.is_empty() && required.iter().all(Option::is_none) {
            return self.graph.outputs().to_vec();
        }
        let fixed_info =
            |state: &StatePort| state.start.info(&[], None).ok().filter(|_| state.start.is_fixed());
        let states: Vec<_> = self.states.iter().map(fixed_info).collect();
        // Each is its own store.
        let all_infos = infos.iter().chain(states.iter().flat_map(|state| [state, state]));
        let inputs: Vec<_> = all_infos.map(|info| info.as_ref().map(RunValue::ShapeOnly)).collect();
        self.output_ports(self.possible_outputs(&inputs))
    }

    /// The [`possible_results`] of the program, without the next states.
    fn possible_outputs(&self, inputs: &[Option<RunValue<'_>>]) -> Vec<Option<Vec<TensorInfo>>> {
        possible_results(&self.program, inputs, &self.planner).split_off(self.states.len())
    }

    /// The output ports, given the [possible outputs](Self::possible_outputs).
    fn output_ports(&self, outputs: Vec<Option<Vec<TensorInfo>>>) -> Vec<Port> {
        let ports = self.graph.outputs().iter().zip(outputs);
        ports.map(|(declared, possible)| corrected_port(declared, &possible.unwrap_or_default())).collect()
    }

    /// Plans the model's first segment ahead of any run, when only the types and shapes of the inputs are known.
    ///
    /// `plan` is given the program's inputs: the required ones and the states without their contents, and
    /// the optional ones as their defaults.
    fn plan_ahead<T>(
        &self,
        inputs: &[TensorInfo],
        plan: impl FnOnce(&dyn ValueLookup) -> Result<T>,
    ) -> Result<T> {
        let mut checked = Vec::new();
        check_required_inputs(&self.graph, inputs.iter(), &mut checked)?;
        let at_start =
            |state| StateShapes::at_start(state, &checked, &self.planner.settings, &self.planner.registry);
        let states: Vec<_> = self.states.iter().map(at_start).collect::<Result<_>>()?;
        let mut values: Vec<_> = checked.iter().map(RunValue::ShapeOnly).collect();
        values.extend(self.graph.optional_inputs().iter().map(|input| RunValue::Constant(&input.default)));
        values.extend(states.iter().flat_map(StateShapes::values));
        plan(&values).map_err(|error| blame_inputs(&self.graph, inputs, error))
    }
}

/// The possible outputs of a program that is this one segment.
fn planned_results(segment: &Segment) -> Vec<Option<Vec<TensorInfo>>> {
    segment.plan.outputs.iter().map(|info| Some(vec![info.clone()])).collect()
}

/// The types and shapes to plan for as the engine is built. `None` if the model leaves any to the caller.
fn fixed_inputs(graph: &Graph) -> Result<Option<Vec<TensorInfo>>> {
    // The declared shape of an input that may have any shape is only a hint.
    let has_free_input = graph.inputs().iter().any(|port| port.resizable == Resizable::Shape);
    // The default of an optional input with open dimensions may be a mere placeholder.
    let mut optional_dims = graph.optional_inputs().iter().flat_map(|input| input.port.dims.iter().flatten());
    let has_open_default = optional_dims.any(|dim| !matches!(dim, Dim::Fixed(_)));
    if has_free_input || has_open_default {
        return Ok(None);
    }
    let Some(infos) = graph.inputs().iter().map(Port::fixed_info).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    Ok(Some(infos.into_iter().collect::<Result<_, _>>()?))
}
