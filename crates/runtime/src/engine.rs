//! The [`Engine`]: everything about a model that its runners share.
//!
//! [`Engine::runner`] is defined in `runner.rs`, so that this module need not import that one.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use inferrite_core::backend::{Backend, Executor};
use inferrite_core::{Dim, Graph, Port, Resizable, Tensor, TensorInfo, ValueId};

use crate::description::Description;
use crate::error::Result;
use crate::inputs::{all_input_ports, blame_inputs, check_required_inputs};
use crate::plan::{Plan, Planner};
use crate::ports::corrected_port;
use crate::program::{Flattened, Program, RunValue, ValueLookup, flatten};
use crate::segment::{Segment, SegmentCache, SegmentRequest, possible_results};
use crate::settings::Settings;
use crate::signatures::{SignatureSource, Signatures};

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
    /// What the state tensors hold before a runner's first run, and after a reset.
    pub initial_states: Vec<Tensor>,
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
        let Flattened { program, weight_bytes } = flatten(&graph, &settings.limits)?;
        let weight_bytes = weight_bytes.max(signatures.as_ref().map_or(0, |source| source.weight_bytes()));
        let planner = Planner::new(backends, settings, weight_bytes)?;
        let shared = Arc::new(EngineParts::new(graph, program, Arc::new(planner))?);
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

    /// The model.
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

    /// The type and shape of each output of a run with these inputs, both in the model's order. It is `None` for an
    /// output that depends on a tensor's contents.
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
            Ok(possible_results(&parts.program, &inputs, &parts.planner))
        })?;
        let certain = |possible: Option<Vec<TensorInfo>>| possible.filter(|infos| infos.len() == 1)?.pop();
        Ok(results.into_iter().skip(parts.initial_states.len()).map(certain).collect())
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
    fn new(graph: Arc<Graph>, program: Program, planner: Arc<Planner>) -> Result<Self> {
        let mut parts = Self {
            initial_states: read_initial_states(&graph, planner.settings.limits.memory)?,
            state_positions: graph.states().iter().map(|state| state.name.clone()).zip(0..).collect(),
            program,
            planner,
            segments: SegmentCache::default(),
            input_positions: all_input_ports(&graph).map(|port| port.name.clone()).zip(0..).collect(),
            output_names: graph.outputs().iter().map(|port| port.name.clone()).collect(),
            outputs: OnceLock::new(),
            graph,
        };
        if let Some(inputs) = fixed_inputs(&parts.graph)? {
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
        let program = flatten(&graph, &self.planner.settings.limits)?.program;
        Self::new(graph.into(), program, self.planner.clone())
    }

    /// Describes some segments. The description is complete if the model's last segment is among them.
    pub fn describe(&self, segments: &[Arc<Segment>]) -> Description {
        let plans = || segments.iter().map(|segment| &segment.plan);
        Description {
            workloads: plans().flat_map(|plan| plan.workloads.iter().cloned()).collect(),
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
        let states = self.initial_states.iter().map(|state| Some(state.info()));
        let all_infos = infos.iter().map(Option::as_ref).chain(states);
        let inputs: Vec<_> = all_infos.map(|info| info.map(RunValue::ShapeOnly)).collect();
        self.output_ports(possible_results(&self.program, &inputs, &self.planner))
    }

    /// The output ports, given the [`possible_results`] of the program.
    fn output_ports(&self, results: Vec<Option<Vec<TensorInfo>>>) -> Vec<Port> {
        let outputs = results.into_iter().skip(self.initial_states.len());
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
        let mut values: Vec<_> = checked.iter().map(RunValue::ShapeOnly).collect();
        values.extend(self.graph.optional_inputs().iter().map(|input| RunValue::Constant(&input.default)));
        values.extend(self.initial_states.iter().map(|state| RunValue::ShapeOnly(state.info())));
        plan(&values).map_err(|error| blame_inputs(&self.graph, inputs, error))
    }
}

/// The [`possible_results`] of a program that is this one segment.
fn planned_results(segment: &Segment) -> Vec<Option<Vec<TensorInfo>>> {
    segment.plan.outputs.iter().map(|info| Some(vec![info.clone()])).collect()
}

/// Reads the initial contents of the state tensors, which together may take `max_bytes`.
fn read_initial_states(graph: &Graph, max_bytes: usize) -> Result<Vec<Tensor>> {
    let mut tensors = Vec::new();
    let mut total_bytes = 0usize;
    for state in graph.states() {
        let info = state.initial.info();
        total_bytes = total_bytes.saturating_add(info.byte_len());
        inferrite_core::Error::check_limit("memory", total_bytes, max_bytes)?;
        tensors.push(Tensor::from_bytes(info.clone(), state.initial.read()?.bytes())?);
    }
    Ok(tensors)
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
