//! Operators that run subgraphs, and those that use resource variables. `variables.rs` explains the latter.

use std::sync::Arc;

use inferrite_core::layer::{If, Loop};
use inferrite_core::{Graph, Layer, ValueId, ensure, ensure_supported, invalid};

use super::{MANY, OperatorDef, def};
use crate::Result;
use crate::file::OperatorCode;
use crate::operator::{FileOperator, builtin_options};
use crate::schema::{BuiltinOptionsRef, MoreOptionsRef, OperatorRef};
use crate::translator::GraphTranslator;

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("ASSIGN_VARIABLE", 2..=2, assign_variable),
    def("CALL_ONCE", 0..=0, call_once),
    def("IF", 1..=MANY, if_else),
    def("READ_VARIABLE", 1..=1, read_variable),
    def("STABLEHLO_COMPOSITE", 0..=MANY, composite),
    def("VAR_HANDLE", 0..=0, var_handle),
    def("WHILE", 0..=MANY, while_loop),
];

/// The subgraphs that an operator runs. There are none if its options are of the wrong kind, which is an
/// error once it is translated.
pub fn called_subgraphs(code: &OperatorCode, operator: OperatorRef) -> Result<Vec<i32>> {
    use BuiltinOptionsRef::{CallOnce, If, While};

    if code.is_custom {
        return Ok(Vec::new());
    }
    Ok(match (&*code.name, operator.options(), operator.more_options()) {
        ("CALL_ONCE", Ok(Some(CallOnce(options))), _) => vec![options.value()?],
        ("IF", Ok(Some(If(options))), _) => vec![options.then()?, options.otherwise()?],
        ("WHILE", Ok(Some(While(options))), _) => vec![options.condition()?, options.body()?],
        ("STABLEHLO_COMPOSITE", _, Ok(Some(MoreOptionsRef::StablehloComposite(options)))) => {
            vec![options.decomposition()?]
        }
        _ => Vec::new(),
    })
}

fn var_handle(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, VarHandle);
    let container = op.file().text(options.container())?;
    let name = op.file().text(options.name())?;
    let full_name = if container.is_empty() { name } else { format!("{container}:{name}") };
    Ok(vec![op.translator.add_handle(&full_name)])
}

fn read_variable(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    Ok(vec![op.translator.read_variable(&op.input(0)?, &op.output()?.info)?])
}

fn assign_variable(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.translator.assign_variable(&op.input(0)?, &op.input(1)?)?;
    Ok(Vec::new())
}

fn call_once(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let subgraph = builtin_options!(op, CallOnce).value()?;
    op.translator.initialize_variables(subgraph)?;
    Ok(Vec::new())
}

/// An operator that comes with its own definition, as a subgraph.
fn composite(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let Some(MoreOptionsRef::StablehloComposite(options)) = op.raw.more_options()? else {
        return Err(invalid!("its options are missing").into());
    };
    let values = op.translator.inline_subgraph(options.decomposition()?, &op.required_input_values()?)?;
    op.reinterpret_as_outputs(values)
}

/// `(condition, arguments...)`. The layer takes those and then every variable, and gives the outputs and then
/// every variable.
fn if_else(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, If);
    let mut inputs = op.required_input_values()?;
    let then = branch_graph(op, options.then()?, &inputs[1..])?;
    let otherwise = branch_graph(op, options.otherwise()?, &inputs[1..])?;
    inputs.extend(op.translator.variables.latest_values());
    let values = op.builder().node(If { then, otherwise }, inputs);
    let values = op.translator.variables.take_from_outputs(values);
    op.reinterpret_as_outputs(values)
}

fn branch_graph(op: &FileOperator, subgraph: i32, arguments: &[ValueId]) -> Result<Arc<Graph>> {
    let mut branch = op.translator.nested();
    let inputs = branch.add_inputs_for(op.translator, arguments);
    branch.add_inputs_for_variables(op.translator)?;
    let mut outputs = branch.inline_subgraph(subgraph, &inputs)?;
    let wanted = op.outputs.len();
    ensure!(outputs.len() == wanted, "subgraph {subgraph} gives {} outputs, not {wanted}", outputs.len());
    outputs.extend(branch.variables.latest_values());
    branch.finish_nested(outputs)
}

/// A `WHILE`, whose two subgraphs both take all of its values, and whose body gives them all.
///
/// A [`Loop`] takes its first condition as an input, and each later one from its body. So the condition's
/// subgraph is inlined twice: before the loop, and at the end of the body.
///
/// ```text
/// layer    (no trip count, condition, carried..., variables..., captured...) -> (carried..., variables...)
/// body     (iteration, condition, carried..., variables..., captured...) -> (condition, carried..., variables...)
/// ```
struct WhileLoop {
    condition: i32,
    body: i32,
    /// The positions of the values that the body changes.
    carried: Vec<usize>,
    /// The positions of handles, and of what the body passes on untouched, such as weights.
    captured: Vec<usize>,
}

fn while_loop(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let mut values = op.required_input_values()?;
    let repeat = WhileLoop::read(op, &values)?;
    let enters = repeat.test_condition(op.translator, &values)?;
    let body = repeat.body_graph(op.translator, &values)?;

    let variables = op.translator.variables.latest_values();
    let layer = Loop { carried: repeat.carried.len() + variables.len(), body };
    let inputs = [vec![enters], pick(&values, &repeat.carried), variables, pick(&values, &repeat.captured)];
    let no_trip_count = [None];
    let outputs =
        op.builder().node(layer, no_trip_count.into_iter().chain(inputs.concat().into_iter().map(Some)));
    put(&mut values, &repeat.carried, op.translator.variables.take_from_outputs(outputs));
    op.reinterpret_as_outputs(values)
}

impl WhileLoop {
    fn read(op: &FileOperator, values: &[ValueId]) -> Result<Self> {
        let options = builtin_options!(op, While);
        let body = op.file().subgraph(options.body()?)?;
        let body_inputs = op.file().list(body.inputs())?;
        let body_outputs = op.file().list(body.outputs())?;
        let fits = body_inputs.len() == values.len() && body_outputs.len() == values.len();
        ensure!(fits, "the body must take and give {} values", values.len());
        let is_captured = |&at: &usize| {
            body_inputs[at] == body_outputs[at] || op.translator.variables.is_handle(values[at])
        };
        let (captured, carried) = (0..values.len()).partition(is_captured);
        Ok(Self { condition: options.condition()?, body: options.body()?, carried, captured })
    }

    /// Inlines the condition's subgraph, and gives its result as a scalar.
    fn test_condition(&self, translator: &mut GraphTranslator, values: &[ValueId]) -> Result<ValueId> {
        match translator.inline_subgraph(self.condition, values)?[..] {
            [truth] => Ok(translator.builder.layer(Layer::Reshape(Vec::new()), [truth])),
            _ => Err(invalid!("the condition must have one output").into()),
        }
    }

    /// The graph of one iteration. `values` are those of `outer` before the loop.
    fn body_graph(&self, outer: &GraphTranslator, values: &[ValueId]) -> Result<Arc<Graph>> {
        let mut body = outer.nested();
        for unused in ["iteration", "condition"] {
            body.builder.declare_input(unused, None, None);
        }
        let mut arguments = values.to_vec();
        put(&mut arguments, &self.carried, body.add_inputs_for(outer, &pick(values, &self.carried)));
        body.add_inputs_for_variables(outer)?;
        put(&mut arguments, &self.captured, body.add_inputs_for(outer, &pick(values, &self.captured)));

        let next = body.inline_subgraph(self.body, &arguments)?;
        for &at in &self.captured {
            let is_same =
                body.variables.name_of_handle(next[at]) == body.variables.name_of_handle(arguments[at]);
            ensure_supported!(is_same, "the body swaps a variable's handle");
        }
        let continues = self.test_condition(&mut body, &next)?;
        let outputs = [vec![continues], pick(&next, &self.carried), body.variables.latest_values()];
        body.finish_nested(outputs.concat())
    }
}

/// The values at these positions.
fn pick(values: &[ValueId], positions: &[usize]) -> Vec<ValueId> {
    positions.iter().map(|&at| values[at]).collect()
}

/// Replaces the values at these positions.
fn put(values: &mut [ValueId], positions: &[usize], replacements: Vec<ValueId>) {
    for (&at, replacement) in positions.iter().zip(replacements) {
        values[at] = replacement;
    }
}
