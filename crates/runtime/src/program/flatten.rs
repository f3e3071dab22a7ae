//! Turns a graph and its subgraphs into a [`Program`].

use std::collections::HashSet;

use inferrite_core::layer::{If, Loop};
use inferrite_core::{
    ConstantId, DataType, Dim, Error, Graph, Layer, Node, Port, Result, TensorInfo, ValueId, ensure,
};

use super::{Action, Body, Instruction, Program, Value};
use crate::Limits;
use crate::error::label;

impl Program {
    pub fn new(graph: &Graph, limits: &Limits) -> Result<Self> {
        program(graph, &mut Budget { limits, nodes: 0, values: 0, depth: 0 }, &mut Census::default())
    }
}

/// A subgraph counts each time that it is used, since that is how often it is copied.
struct Budget<'a> {
    limits: &'a Limits,
    nodes: usize,
    values: usize,
    depth: usize,
}

impl Budget<'_> {
    fn spend(&mut self, graph: &Graph) -> Result<()> {
        const VALUES_PER_NODE: usize = 8;

        self.nodes += graph.nodes().len();
        self.values += graph.value_count() + graph.outputs().len();
        Error::check_limit("nodes", self.nodes.max(self.values / VALUES_PER_NODE), self.limits.nodes)?;
        Error::check_limit("subgraph_depth", self.depth, self.limits.subgraph_depth)
    }
}

/// What has been met of a model so far.
#[derive(Default)]
struct Census {
    programs: usize,
    weights: HashSet<ConstantId>,
    weight_bytes: usize,
}

impl Census {
    fn count_weights(&mut self, graph: &Graph) {
        let stored = (0..graph.value_count()).filter_map(|value| graph.constant(ValueId(value)));
        for constant in stored.chain(graph.optional_inputs().iter().map(|input| &input.default)) {
            if self.weights.insert(constant.id()) {
                self.weight_bytes = self.weight_bytes.saturating_add(constant.info().byte_len());
            }
        }
    }
}

fn program(graph: &Graph, budget: &mut Budget<'_>, census: &mut Census) -> Result<Program> {
    let input_count = graph.inputs().len() + graph.optional_inputs().len() + graph.states().len();
    let values = (0..input_count).map(|_| Value::default()).collect();
    let mut flat = Flattener { instructions: Vec::new(), values, budget, census };
    let results = flat.graph(graph, &(0..input_count).map(ValueId).collect::<Vec<_>>())?;
    flat.instructions.push(Instruction {
        action: Action::Return,
        inputs: results.into_iter().map(Some).collect(),
        outputs: Vec::new(),
        origins: Vec::new(),
    });

    let Flattener { instructions, mut values, .. } = flat;
    for (position, instruction) in instructions.iter().enumerate() {
        instruction.inputs.iter().flatten().for_each(|input| values[input.0].last_read = position);
    }
    census.programs += 1;
    Ok(Program { instructions, values, input_count, id: census.programs, weight_bytes: census.weight_bytes })
}

struct Flattener<'a, 'b> {
    instructions: Vec<Instruction>,
    values: Vec<Value>,
    budget: &'a mut Budget<'b>,
    census: &'a mut Census,
}

impl Flattener<'_, '_> {
    /// Appends the layers that a graph's results depend on, and returns those results.
    fn graph(&mut self, graph: &Graph, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
        self.budget.spend(graph)?;
        self.census.count_weights(graph);
        let states = graph.states().iter();
        let ports = graph.inputs().iter().chain(graph.optional_inputs().iter().map(|input| &input.port));
        let parameters = ports.map(|port| port.value).chain(states.clone().map(|s| s.value));
        let results: Vec<_> = states.map(|s| s.next).chain(graph.outputs().iter().map(|p| p.value)).collect();

        let mut ids = vec![None; graph.value_count()];
        for (parameter, &argument) in parameters.zip(arguments) {
            ids[parameter.0] = Some(argument);
            let name = &mut self.values[argument.0].name;
            *name = name.take().or_else(|| graph.name(parameter).cloned());
        }
        let copy = |(value, argument): (usize, Option<ValueId>)| {
            argument.unwrap_or_else(|| {
                self.value(Value {
                    name: graph.name(ValueId(value)).cloned(),
                    constant: graph.constant(ValueId(value)).cloned(),
                    declared: graph.declared_type(ValueId(value)).cloned(),
                    ..Value::default()
                })
            })
        };
        let ids: Vec<_> = ids.into_iter().enumerate().map(copy).collect();

        for node in graph.live_nodes() {
            let inputs: Vec<_> = node.inputs.iter().map(|input| input.map(|value| ids[value.0])).collect();
            let outputs: Vec<_> = node.outputs.iter().map(|value| ids[value.0]).collect();
            self.budget.depth += 1;
            let added = match &node.layer {
                Layer::If(branches) => self.branch(node, branches, &inputs, &outputs),
                Layer::Loop(repeat) => self.repeat(node, repeat, inputs, outputs),
                layer => {
                    self.push(node, Action::Layer(layer.clone()), inputs, outputs);
                    Ok(())
                }
            };
            self.budget.depth -= 1;
            let origin = node.origins.first().map(|origin| &**origin);
            added.map_err(|error| error.in_layer(label(origin, node.layer.name(), [])))?;
        }
        Ok(results.iter().map(|value| ids[value.0]).collect())
    }

    fn branch(
        &mut self,
        node: &Node,
        branches: &If,
        inputs: &[Option<ValueId>],
        outputs: &[ValueId],
    ) -> Result<()> {
        let given: Vec<_> = inputs.iter().flatten().copied().collect();
        ensure!(!given.is_empty() && given.len() == inputs.len(), "the condition or a capture is missing");
        let mut jump = self.push(node, Action::JumpUnless(0), vec![Some(given[0])], Vec::new());
        for graph in [&branches.then, &branches.otherwise] {
            check_ports(graph, given.len() - 1, outputs.len())?;
            let results = self.graph(graph, &given[1..])?;
            self.push(node, Action::Move, results.into_iter().map(Some).collect(), outputs.to_vec());
            let exit = self.push(node, Action::Jump(self.instructions.len() + 1), Vec::new(), Vec::new());
            if let Action::Jump(target) | Action::JumpUnless(target) = &mut self.instructions[jump].action {
                *target = exit + 1;
            }
            jump = exit;
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        node: &Node,
        &Loop { ref body, carried }: &Loop,
        mut inputs: Vec<Option<ValueId>>,
        outputs: Vec<ValueId>,
    ) -> Result<()> {
        inputs.resize(inputs.len().max(2), None);
        check_ports(body, inputs.len(), outputs.len() + 1)?;
        ensure!(carried <= outputs.len().min(inputs.len() - 2), "it cannot carry {carried} values");
        ensure!(inputs[2..].iter().all(Option::is_some), "a carried value or a capture is missing");
        let unscanned = body.outputs()[1 + carried..].iter().map(empty_stack).collect::<Result<_>>()?;
        let program = program(body, self.budget, self.census)?;

        // Initial values that are constants become tensors, so that all iterations can share one plan.
        for input in inputs[..2 + carried].iter_mut().flatten() {
            let tensor = self.value(Value { materialised: true, ..Value::default() });
            self.push(node, Action::Move, vec![Some(*input)], vec![tensor]);
            *input = tensor;
        }
        let results: Vec<_> = outputs.iter().map(|_| self.value(Value::default())).collect();
        let body = Box::new(Body { program, carried, unscanned });
        self.push(node, Action::Loop(body), inputs, results.clone());
        self.push(node, Action::Move, results.into_iter().map(Some).collect(), outputs);
        Ok(())
    }

    fn push(
        &mut self,
        node: &Node,
        action: Action,
        inputs: Vec<Option<ValueId>>,
        outputs: Vec<ValueId>,
    ) -> usize {
        self.instructions.push(Instruction { action, inputs, outputs, origins: node.origins.clone() });
        self.instructions.len() - 1
    }

    fn value(&mut self, value: Value) -> ValueId {
        self.values.push(value);
        ValueId(self.values.len() - 1)
    }
}

fn check_ports(subgraph: &Graph, inputs: usize, outputs: usize) -> Result<()> {
    ensure!(subgraph.states().is_empty(), "a subgraph cannot have state");
    ensure!(subgraph.optional_inputs().is_empty(), "a subgraph cannot have optional inputs");
    let found = (subgraph.inputs().len(), subgraph.outputs().len());
    ensure!(
        found == (inputs, outputs),
        "its subgraph must have {inputs} inputs and {outputs} outputs, but has {} and {}",
        found.0,
        found.1
    );
    Ok(())
}

fn empty_stack(port: &Port) -> Result<TensorInfo> {
    let extent = |dim: &Dim| if let Dim::Fixed(extent) = dim { *extent } else { 0 };
    let dims: Vec<_> = [0].into_iter().chain(port.dims.iter().flatten().map(extent)).collect();
    TensorInfo::new(port.element.clone().unwrap_or(DataType::F32.into()), &dims)
}
