//! Subgraphs and resource variables.
//!
//! A branch or a loop's body takes every variable as an extra input, and gives it as an extra output.

use inferrite_core::layer::{If, Loop};
use inferrite_core::{Layer, ValueId, ensure, invalid};

use super::{Entry, MANY};
use crate::Result;
use crate::file::Code;
use crate::op::{Op, Outputs, options};
use crate::schema::{BuiltinOptionsRef, MoreOptionsRef, OperatorRef};
use crate::scope::Scope;

pub const OPERATORS: &[Entry] = &[
    ("ASSIGN_VARIABLE", 2..=2, assign_variable),
    ("CALL_ONCE", 0..=0, call_once),
    ("IF", 1..=MANY, branch),
    ("READ_VARIABLE", 1..=1, |op| Ok(vec![op.scope.read_variable(op.input(0)?, &op.result()?.info)?])),
    ("STABLEHLO_COMPOSITE", 0..=MANY, composite),
    ("VAR_HANDLE", 0..=0, var_handle),
    ("WHILE", 0..=MANY, repeat),
];

/// The subgraphs that an operator runs.
pub fn callees(code: &Code, operator: OperatorRef) -> Result<Vec<i32>> {
    let callees = match (&*code.name, operator.options(), operator.more_options()) {
        _ if code.custom => vec![],
        ("CALL_ONCE", Ok(Some(BuiltinOptionsRef::CallOnce(o))), _) => vec![o.value()?],
        ("IF", Ok(Some(BuiltinOptionsRef::If(o))), _) => vec![o.then()?, o.otherwise()?],
        ("WHILE", Ok(Some(BuiltinOptionsRef::While(o))), _) => vec![o.condition()?, o.body()?],
        ("STABLEHLO_COMPOSITE", _, Ok(Some(MoreOptionsRef::StablehloComposite(o)))) => {
            vec![o.decomposition()?]
        }
        _ => vec![],
    };
    Ok(callees)
}

fn var_handle(op: &mut Op) -> Outputs {
    let (o, file) = (options!(op, VarHandle), op.scope.file);
    let (container, name) = (file.text(o.container())?, file.text(o.name())?);
    Ok(vec![op.scope.handle(&if container.is_empty() { name } else { format!("{container}:{name}") })])
}

fn assign_variable(op: &mut Op) -> Outputs {
    op.scope.assign_variable(op.input(0)?, op.input(1)?, &op.operand(1)?.info)?;
    Ok(Vec::new())
}

fn call_once(op: &mut Op) -> Outputs {
    let before = std::mem::replace(&mut op.scope.variables.initializing, true);
    op.scope.call(options!(op, CallOnce).value()?, &[])?;
    op.scope.variables.initializing = before;
    Ok(Vec::new())
}

/// An operator that comes with its own definition.
fn composite(op: &mut Op) -> Outputs {
    let Some(MoreOptionsRef::StablehloComposite(o)) = op.raw.more_options()? else {
        return Err(invalid!("its options are missing").into());
    };
    let outputs = op.scope.call(o.decomposition()?, &op.all_inputs()?)?;
    handed_back(op, outputs)
}

/// What a subgraph gave, on the grids of the operator's own outputs.
fn handed_back(op: &mut Op, mut outputs: Vec<ValueId>) -> Outputs {
    for (value, tensor) in outputs.iter_mut().zip(&op.results) {
        *value = op.scope.received(*value, tensor.info.element())?;
    }
    Ok(outputs)
}

fn branch(op: &mut Op) -> Outputs {
    let (o, inputs) = (options!(op, If), op.all_inputs()?);
    let arm = |subgraph| {
        let mut inner = op.scope.nested();
        let arguments = parameters(op.scope, &mut inner, &inputs[1..]);
        enter_variables(op.scope, &mut inner)?;
        let outputs = inner.call(subgraph, &arguments)?;
        let (gives, wanted) = (outputs.len(), op.results.len());
        ensure!(gives == wanted, "subgraph {subgraph} gives {gives} outputs, not {wanted}");
        let variables = variables(&inner);
        inner.finish(outputs.into_iter().chain(variables))
    };
    let branches = If { then: arm(o.then()?)?, otherwise: arm(o.otherwise()?)? };
    let inputs = [inputs, variables(op.scope)].concat();
    let outputs = op.scope.builder.node(branches, inputs);
    let outputs = leave_variables(op.scope, outputs);
    handed_back(op, outputs)
}

/// The condition is tested once before the loop, and then at the end of its body.
fn repeat(op: &mut Op) -> Outputs {
    let (o, file, mut values) = (options!(op, While), op.scope.file, op.all_inputs()?);
    let body = file.subgraph(o.body()?)?;
    let (takes, gives) = (file.list(body.inputs())?, file.list(body.outputs())?);
    let fits = [takes.len(), gives.len()] == [values.len(); 2];
    ensure!(fits, "the body must take and give {} values", values.len());
    // What the body passes on untouched, such as weights, is captured and need not be carried.
    let (carried, captured): (Vec<_>, Vec<_>) = (0..values.len())
        .partition(|&at| takes[at] != gives[at] && !op.scope.variables.handles.contains_key(&values[at]));
    let pick = |places: &[usize], values: &[ValueId]| places.iter().map(|&at| values[at]).collect::<Vec<_>>();
    let starts = holds(op.scope, o.condition()?, &values)?;

    let (mut inner, mut arguments) = (op.scope.nested(), values.clone());
    for name in ["iteration", "condition"] {
        inner.builder.declare_input(name, None, None);
    }
    let own = parameters(op.scope, &mut inner, &pick(&carried, &values));
    enter_variables(op.scope, &mut inner)?;
    let shared = parameters(op.scope, &mut inner, &pick(&captured, &values));
    carried.iter().zip(own).chain(captured.iter().zip(shared)).for_each(|(&at, value)| arguments[at] = value);
    let next = inner.call(o.body()?, &arguments)?;
    for &at in &captured {
        let handles = &inner.variables.handles;
        ensure!(handles.get(&next[at]) == handles.get(&arguments[at]), "the body swaps a variable's handle");
    }
    let goes_on = holds(&mut inner, o.condition()?, &next)?;
    let outputs = [vec![goes_on], pick(&carried, &next), variables(&inner)].concat();

    let repeat = Loop { carried: outputs.len() - 1, body: inner.finish(outputs)? };
    let inputs =
        [vec![starts], pick(&carried, &values), variables(op.scope), pick(&captured, &values)].concat();
    let outputs = op.scope.builder.node(repeat, [None].into_iter().chain(inputs.into_iter().map(Some)));
    carried.iter().zip(leave_variables(op.scope, outputs)).for_each(|(&at, last)| values[at] = last);
    handed_back(op, values)
}

fn holds(scope: &mut Scope, condition: i32, arguments: &[ValueId]) -> Result<ValueId> {
    match scope.call(condition, arguments)?[..] {
        [truth] => Ok(scope.builder.layer(Layer::Reshape(Vec::new()), [truth])),
        _ => Err(invalid!("the condition must have one output").into()),
    }
}

/// Adds an input to `inner` for each of these values of `outer`.
fn parameters(outer: &Scope, inner: &mut Scope, values: &[ValueId]) -> Vec<ValueId> {
    let parameter = |value| {
        let input = inner.builder.declare_input(inner.builder.graph().inputs().len().to_string(), None, None);
        inner.variables.handles.extend(outer.variables.handles.get(value).map(|name| (input, name.clone())));
        input
    };
    values.iter().map(parameter).collect()
}

fn variables(scope: &Scope) -> Vec<ValueId> {
    scope.variables.values.values().copied().collect()
}

fn enter_variables(outer: &Scope, inner: &mut Scope) -> Result<()> {
    outer.file.spend(64 * outer.variables.values.len())?;
    let inputs = parameters(outer, inner, &variables(outer));
    inner.variables.values = outer.variables.values.keys().cloned().zip(inputs).collect();
    Ok(())
}

/// Takes the variables' new values from the end of a layer's outputs.
fn leave_variables(scope: &mut Scope, mut outputs: Vec<ValueId>) -> Vec<ValueId> {
    let values = outputs.split_off(outputs.len() - scope.variables.values.len());
    scope.variables.values.values_mut().zip(values).for_each(|(variable, value)| *variable = value);
    outputs
}
