//! Finds the ports that the user's ties name, and refuses those that cannot work.

use inferrite_core::{Dim, ElementType, Graph, Port, Resizable};

use crate::error::{Error, Result};
use crate::settings::{Settings, Tie};

/// A tie with the ports that it has in one graph.
pub(super) struct MatchedTie {
    pub input: Port,
    /// The type and the dimensions that the input declares.
    pub element: ElementType,
    pub dims: Vec<Dim>,
    /// `None` in a signature that only reads the state.
    pub output: Option<String>,
    /// The growing axis, if the user has named it.
    pub axis: Option<usize>,
}

/// Checks that each of the settings' ties has both its ports in the `first` graph, or in one of the `others`.
///
/// Those are a model's further signatures. They are read only as far as needed.
pub(crate) fn check_ties(
    settings: &Settings,
    first: &Graph,
    mut others: impl Iterator<Item = Graph>,
) -> Result<()> {
    let lacks = |graph: &Graph, tie: &Tie| {
        find(graph.inputs(), &tie.input).is_none() || find(graph.outputs(), &tie.output).is_none()
    };
    let mut unmatched: Vec<_> = settings.ties.iter().filter(|tie| lacks(first, tie)).collect();
    let mut lacks_caches = settings.tie_caches && caches(first).next().is_none();
    while (lacks_caches || !unmatched.is_empty())
        && let Some(graph) = others.next()
    {
        unmatched.retain(|tie| lacks(&graph, tie));
        lacks_caches &= caches(&graph).next().is_none();
    }

    let names = |ports: &[Port]| ports.iter().map(|port| port.name.clone()).collect::<Vec<_>>();
    let (inputs, outputs) = (names(first.inputs()), names(first.outputs()));
    match unmatched.first() {
        Some(tie) if !inputs.contains(&tie.input) => {
            Err(refuse(tie, &format!("the inputs that the model requires are {inputs:?}")))
        }
        Some(tie) => Err(refuse(tie, &format!("the model's outputs are {outputs:?}"))),
        None if lacks_caches => Err(Error::Settings(format!(
            "cannot tie caches: no output \"present…\" has an input \"past…\" to match; the model's inputs are \
             {inputs:?}, and its outputs {outputs:?}"
        ))),
        None => Ok(()),
    }
}

/// The ties whose input a graph has: those that the user has named, and then the other caches.
pub(super) fn ties_of(graph: &Graph, settings: &Settings) -> Result<Vec<MatchedTie>> {
    let overlap = |a: &Tie, b: &Tie| a.input == b.input || a.output == b.output;
    let mut ties: Vec<Tie> = Vec::new();
    for tie in settings.ties.iter().filter(|tie| find(graph.inputs(), &tie.input).is_some()) {
        if let Some(Tie { output, input, .. }) = ties.iter().find(|earlier| overlap(earlier, tie)) {
            return Err(refuse(tie, &format!("{output:?} is tied to {input:?} already")));
        }
        ties.push(tie.clone());
    }
    if settings.tie_caches {
        for cache in caches(graph) {
            if !ties.iter().any(|earlier| overlap(earlier, &cache)) {
                ties.push(cache);
            }
        }
    }
    let with_input = ties.iter().filter_map(|tie| Some((tie, find(graph.inputs(), &tie.input)?)));
    with_input.map(|(tie, input)| match_ports(tie, input, graph)).collect()
}

fn match_ports(tie: &Tie, input: &Port, graph: &Graph) -> Result<MatchedTie> {
    let (Some(element), Some(dims)) = (input.element.clone(), input.dims.clone()) else {
        return Err(refuse(tie, &format!("the input is {input}, but a state needs a type and a rank")));
    };
    if graph.states().iter().any(|variable| variable.name == input.name) {
        return Err(refuse(tie, "the model has a variable with the input's name"));
    }
    let output = find(graph.outputs(), &tie.output);
    if let Some(output) = output
        && output.element.as_ref().is_some_and(|declared| declared.dtype != element.dtype)
    {
        return Err(refuse(tie, &format!("the output is {output}, but the input is {input}")));
    }
    if let Some(axis) = tie.axis
        && !can_grow(input, axis)
    {
        return Err(refuse(tie, &format!("the input is {input}, which cannot grow along axis {axis}")));
    }
    let output = output.map(|port| port.name.clone());
    Ok(MatchedTie { input: input.clone(), element, dims, output, axis: tie.axis })
}

/// Whether an input may have any size along an axis. Scales that run along some axis would tie that size down.
pub(super) fn can_grow(input: &Port, axis: usize) -> bool {
    let quantization = input.element.as_ref().and_then(|element| element.quantization.as_ref());
    let is_open = |dim: &Dim| input.resizable == Resizable::Shape || matches!(dim, Dim::Symbolic { .. });
    quantization.is_none_or(|quantization| quantization.axis().is_none())
        && input.dims.as_ref().and_then(|dims| dims.get(axis)).is_some_and(is_open)
}

/// Ties each output `present…` to the input that has `past` or `past_key_values` in the place of that word.
fn caches(graph: &Graph) -> impl Iterator<Item = Tie> {
    graph.outputs().iter().filter_map(|output| {
        let rest = output.name.strip_prefix("present")?;
        let named = |start| find(graph.inputs(), &format!("{start}{rest}"));
        let input = named("past").or_else(|| named("past_key_values"))?;
        Some(Tie::new(&output.name, &input.name))
    })
}

fn find<'a>(ports: &'a [Port], name: &str) -> Option<&'a Port> {
    ports.iter().find(|port| port.name == name)
}

fn refuse(Tie { output, input, .. }: &Tie, reason: &str) -> Error {
    Error::Settings(format!("cannot tie output {output:?} to input {input:?}: {reason}"))
}
