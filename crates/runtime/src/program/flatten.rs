//! Turns a graph and its subgraphs into a [`Program`], and checks that its control flow is well formed.

use std::collections::HashSet;
use std::sync::Arc;

use inferrite_core::layer::{If, Loop};
use inferrite_core::{
    ConstantId, DataType, Dim, ElementType, Error, Graph, Layer, Node, Origin, Port, Result, TensorInfo,
    ValueId, ensure,
};

use super::Form;
use super::instructions::{Action, Instruction, LoopBody, Program, ProgramId, ProgramValue, Successor};
use super::states::{ProgramState, read_state, write_state};
use crate::error::layer_label;
use crate::inputs::all_input_ports;
use crate::limits::Limits;

/// This many values count as one node against [`Limits::nodes`], so that it also bounds a graph of few nodes and
/// very many values.
const VALUES_PER_NODE: usize = 8;

/// The target of a jump until the instructions that it skips have been added.
const UNKNOWN_TARGET: usize = usize::MAX;

/// A flattened model.
pub(crate) struct Flattened {
    pub program: Program,
    /// The size of the constants that the model stores, in all its subgraphs.
    pub weight_bytes: usize,
}

/// Flattens a model, leaving out the layers that no result depends on.
///
/// Its last states are tied inputs, which have the `tied_types`.
pub(crate) fn flatten(graph: &Graph, tied_types: &[ElementType], limits: &Limits) -> Result<Flattened> {
    let mut totals = ModelTotals::default();
    let mut program = flatten_program(graph, tied_types, limits, &mut totals)?;
    program.caller_input_count = all_input_ports(graph).count();
    for (value, port) in program.values.iter_mut().zip(all_input_ports(graph)) {
        value.declared_form = Some(Form::of_port(port));
    }
    Ok(Flattened { program, weight_bytes: totals.weight_bytes })
}

/// What has been met so far, in all programs of a model.
#[derive(Default)]
struct ModelTotals {
    programs: usize,
    nodes: usize,
    values: usize,
    /// How many `If`s and `Loop`s lie around the current graph.
    depth: usize,
    weights: HashSet<ConstantId>,
    weight_bytes: usize,
}

impl ModelTotals {
    /// Counts a graph. A subgraph counts each time that it is used, since that is how often it is copied.
    fn add(&mut self, graph: &Graph, limits: &Limits) -> Result<()> {
        self.nodes += graph.nodes().len();
        self.values += graph.value_count() + graph.outputs().len();
        Error::check_limit("nodes", self.nodes.max(self.values / VALUES_PER_NODE), limits.nodes)?;
        Error::check_limit("subgraph_depth", self.depth, limits.subgraph_depth)?;

        let stored = (0..graph.value_count()).filter_map(|value| graph.constant(ValueId(value)));
        let defaults = graph.optional_inputs().iter().map(|input| &input.default);
        for constant in stored.chain(defaults) {
            if self.weights.insert(constant.id()) {
                self.weight_bytes = self.weight_bytes.saturating_add(constant.info().byte_len());
            }
        }
        Ok(())
    }
}

/// Makes the program of a model or of a loop's body.
fn flatten_program(
    graph: &Graph,
    tied_types: &[ElementType],
    limits: &Limits,
    totals: &mut ModelTotals,
) -> Result<Program> {
    let mut flattener =
        Flattener { instructions: Vec::new(), values: Vec::new(), states: Vec::new(), limits, totals };
    let mut arguments: Vec<_> =
        all_input_ports(graph).map(|_| flattener.add_value(ProgramValue::default())).collect();
    let variable_count = graph.states().len() - tied_types.len();
    for position in 0..graph.states().len() {
        let [store, outline] = [(); 2].map(|()| flattener.add_value(ProgramValue::default()));
        flattener.states.push(ProgramState {
            store,
            outline,
            is_tied: position >= variable_count,
            axis: None,
        });
        arguments.push(store);
    }
    let input_count = flattener.values.len();

    let results = flattener.inline_graph(graph, &arguments)?;
    let mut results: Vec<_> =
        results.into_iter().map(|result| Some(flattener.readable(result, &[]))).collect();
    for (position, element) in (variable_count..).zip(tied_types) {
        results[position] = Some(flattener.write_tied_state(position, results[position], element));
    }

    let Flattener { mut instructions, mut values, states, .. } = flattener;
    instructions.push(Instruction {
        action: Action::Return,
        inputs: results,
        outputs: Vec::new(),
        origins: Vec::new(),
    });
    for (position, instruction) in instructions.iter().enumerate() {
        for input in instruction.inputs.iter().flatten() {
            values[input.0].last_read = position;
        }
    }
    totals.programs += 1;
    Ok(Program {
        id: ProgramId(totals.programs),
        instructions,
        values,
        input_count,
        caller_input_count: 0,
        states,
    })
}

/// One program as it is built.
struct Flattener<'a> {
    instructions: Vec<Instruction>,
    values: Vec<ProgramValue>,
    states: Vec<ProgramState>,
    limits: &'a Limits,
    totals: &'a mut ModelTotals,
}

impl Flattener<'_> {
    /// Appends the instructions that compute a graph from `arguments`, and gives the values of its results.
    fn inline_graph(&mut self, graph: &Graph, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
        self.totals.add(graph, self.limits)?;
        let program_values = self.add_values_of(graph, arguments);
        let in_program = |value: ValueId| program_values[value.0];

        for node in graph.live_nodes() {
            let inputs: Vec<_> = node.inputs.iter().map(|input| input.map(in_program)).collect();
            let outputs: Vec<_> = node.outputs.iter().copied().map(in_program).collect();
            self.totals.depth += 1;
            let added = match &node.layer {
                Layer::If(branches) => self.add_if(node, branches, &inputs, &outputs),
                Layer::Loop(descriptor) => self.add_loop(node, descriptor, inputs, outputs),
                layer => {
                    self.push(node, Action::Layer(layer.clone()), inputs, outputs);
                    Ok(())
                }
            };
            self.totals.depth -= 1;
            added.map_err(|error| error.in_layer(layer_label(&node.origins, node.layer.name(), [])))?;
        }

        let next_states = graph.states().iter().map(|state| state.next);
        let outputs = graph.outputs().iter().map(|port| port.value);
        Ok(next_states.chain(outputs).map(in_program).collect())
    }

    /// The program's value for each of a graph's: one of `arguments` for what it takes, and a new one for the rest.
    fn add_values_of(&mut self, graph: &Graph, arguments: &[ValueId]) -> Vec<ValueId> {
        let inputs = all_input_ports(graph).map(|port| port.value);
        let states = graph.states().iter().map(|state| state.value);
        let mut passed = vec![None; graph.value_count()];
        for (parameter, &argument) in inputs.chain(states).zip(arguments) {
            passed[parameter.0] = Some(argument);
            let name = &mut self.values[argument.0].name;
            if name.is_none() {
                *name = graph.name(parameter).cloned();
            }
        }

        let mut program_values = Vec::with_capacity(passed.len());
        for (value, argument) in (0..).map(ValueId).zip(passed) {
            program_values.push(argument.unwrap_or_else(|| {
                self.add_value(ProgramValue {
                    name: graph.name(value).cloned(),
                    constant: graph.constant(value).cloned(),
                    declared_type: graph.declared_type(value).cloned(),
                    ..ProgramValue::default()
                })
            }));
        }
        program_values
    }

    /// Appends both branches behind jumps, as the diagram of the [parent module](super) shows.
    fn add_if(
        &mut self,
        node: &Node,
        branches: &If,
        inputs: &[Option<ValueId>],
        outputs: &[ValueId],
    ) -> Result<()> {
        let given: Vec<_> = inputs.iter().flatten().copied().collect();
        ensure!(!given.is_empty() && given.len() == inputs.len(), "the condition or a capture is missing");
        let condition = given[0];
        let captures = &given[1..];

        let skip_then =
            self.push(node, Action::JumpUnless(UNKNOWN_TARGET), vec![Some(condition)], Vec::new());
        let leave_then = self.add_branch(node, &branches.then, captures, outputs)?;
        self.instructions[skip_then].action = Action::JumpUnless(self.instructions.len());
        let leave_otherwise = self.add_branch(node, &branches.otherwise, captures, outputs)?;
        for leave in [leave_then, leave_otherwise] {
            self.instructions[leave].action = Action::Jump(self.instructions.len());
        }
        Ok(())
    }

    /// Appends one branch of an `If`, and gives the position of the jump at its end, which has no target yet.
    fn add_branch(
        &mut self,
        node: &Node,
        branch: &Graph,
        captures: &[ValueId],
        outputs: &[ValueId],
    ) -> Result<usize> {
        check_subgraph_ports(branch, captures.len(), outputs.len())?;
        let results = self.inline_graph(branch, captures)?;
        self.push_move(node, results, outputs.to_vec());
        Ok(self.push(node, Action::Jump(UNKNOWN_TARGET), Vec::new(), Vec::new()))
    }

    /// Appends a loop, whose operands [`LoopBody`] lists.
    fn add_loop(
        &mut self,
        node: &Node,
        &Loop { ref body, carried }: &Loop,
        mut inputs: Vec<Option<ValueId>>,
        outputs: Vec<ValueId>,
    ) -> Result<()> {
        // The trip count and the condition may both be left out.
        inputs.resize(inputs.len().max(LoopBody::FIRST_CARRIED_INPUT), None);
        check_subgraph_ports(body, inputs.len(), LoopBody::FIRST_CARRIED_OUTPUT + outputs.len())?;
        let carried_and_captures = &inputs[LoopBody::FIRST_CARRIED_INPUT..];
        ensure!(carried <= outputs.len().min(carried_and_captures.len()), "it cannot carry {carried} values");
        ensure!(carried_and_captures.iter().all(Option::is_some), "a carried value or a capture is missing");

        let scanned = &body.outputs()[LoopBody::FIRST_CARRIED_OUTPUT + carried..];
        let empty_stacks = scanned.iter().map(empty_stack).collect::<Result<_>>()?;
        let mut program = flatten_program(body, &[], self.limits, self.totals)?;
        mark_successors(&mut program, carried);

        // The trip count, the condition and the initial values become tensors even if they are constants: the loop
        // reads their bytes, and its first iteration then has the same plan as the others.
        for input in inputs[..LoopBody::FIRST_CARRIED_INPUT + carried].iter_mut().flatten() {
            let tensor = self.add_value(ProgramValue { must_be_tensor: true, ..ProgramValue::default() });
            self.push_move(node, vec![*input], vec![tensor]);
            *input = tensor;
        }
        // The results pass through a `Move`, which gives them the names and types that the model declares.
        let results: Vec<_> = outputs.iter().map(|_| self.add_value(ProgramValue::default())).collect();
        let body = Box::new(LoopBody { program, carried, empty_stacks });
        self.push(node, Action::Loop(body), inputs, results.clone());
        self.push_move(node, results, outputs);
        Ok(())
    }

    fn push_move(&mut self, node: &Node, from: Vec<ValueId>, to: Vec<ValueId>) {
        self.push(node, Action::Move, from.into_iter().map(Some).collect(), to);
    }

    /// Appends an instruction that comes from `node`, and gives its position.
    fn push(
        &mut self,
        node: &Node,
        action: Action,
        mut inputs: Vec<Option<ValueId>>,
        outputs: Vec<ValueId>,
    ) -> usize {
        for input in inputs.iter_mut().flatten() {
            *input = self.readable(*input, &node.origins);
        }
        self.instructions.push(Instruction { action, inputs, outputs, origins: node.origins.clone() });
        self.instructions.len() - 1
    }

    /// What the next instruction reads in the place of a value: itself, unless it is the store of a state.
    fn readable(&mut self, value: ValueId, origins: &[Arc<Origin>]) -> ValueId {
        let Ok(position) = self.states.binary_search_by_key(&value, |state| state.store) else {
            return value;
        };
        let ProgramState { store, outline, is_tied, .. } = self.states[position];
        let (action, inputs) = if is_tied {
            (Action::Layer(read_state()), vec![Some(store), Some(outline)])
        } else {
            // A variable always fills its store.
            (Action::Move, vec![Some(store)])
        };
        let name = self.values[store.0].name.clone();
        let read = self.add_value(ProgramValue { name, ..ProgramValue::default() });
        self.instructions.push(Instruction {
            action,
            inputs,
            outputs: vec![read],
            origins: origins.to_vec(),
        });
        read
    }

    /// Appends the instruction that makes `next` a tied input's next value, which has the input's type `element`.
    fn write_tied_state(&mut self, position: usize, next: Option<ValueId>, element: &ElementType) -> ValueId {
        let ProgramState { store, outline, .. } = self.states[position];
        // A converter chooses the scales of the input and the output apart. Any other difference is an error.
        let declared_type = element.quantization.is_some().then(|| element.clone());
        let written = self.add_value(ProgramValue { declared_type, ..ProgramValue::default() });
        self.instructions.push(Instruction {
            action: Action::Layer(write_state()),
            inputs: vec![next, Some(store), Some(outline)],
            outputs: vec![written],
            origins: Vec::new(),
        });
        written
    }

    fn add_value(&mut self, value: ProgramValue) -> ValueId {
        self.values.push(value);
        ValueId(self.values.len() - 1)
    }
}

/// Notes which results of a loop's body replace which of its `carried` inputs.
fn mark_successors(body: &mut Program, carried: usize) {
    let results: Vec<_> = body.results().collect();
    let mut times_returned = vec![0; body.values.len()];
    results.iter().for_each(|result| times_returned[result.0] += 1);
    let mut last_reads = vec![0; body.values.len()];
    for (position, instruction) in body.instructions.iter().enumerate().rev().skip(1).rev() {
        instruction.inputs.iter().flatten().for_each(|input| last_reads[input.0] = position);
    }
    for (index, result) in results[LoopBody::FIRST_CARRIED_OUTPUT..][..carried].iter().enumerate() {
        if times_returned[result.0] == 1 {
            let of = ValueId(LoopBody::FIRST_CARRIED_INPUT + index);
            body.values[result.0].successor = Some(Successor { of, last_read: last_reads[result.0] });
        }
    }
}

/// Checks that a subgraph takes and gives as many values as its layer has for it.
fn check_subgraph_ports(subgraph: &Graph, inputs: usize, outputs: usize) -> Result<()> {
    ensure!(subgraph.states().is_empty(), "a subgraph cannot have state");
    ensure!(subgraph.optional_inputs().is_empty(), "a subgraph cannot have optional inputs");
    let found_inputs = subgraph.inputs().len();
    let found_outputs = subgraph.outputs().len();
    ensure!(
        found_inputs == inputs && found_outputs == outputs,
        "its subgraph must have {inputs} inputs and {outputs} outputs, but has {found_inputs} and {found_outputs}"
    );
    Ok(())
}

/// A stack of none of the tensors that a port declares. Sizes that it leaves open are 0, and an open type is `f32`.
fn empty_stack(port: &Port) -> Result<TensorInfo> {
    let mut dims = vec![0];
    dims.extend(port.dims.iter().flatten().map(|dim| match dim {
        Dim::Fixed(size) => *size,
        Dim::Symbolic { .. } => 0,
    }));
    TensorInfo::new(port.element.clone().unwrap_or(DataType::F32.into()), &dims)
}
