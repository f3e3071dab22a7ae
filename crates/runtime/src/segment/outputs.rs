//! What a segment passes on, and in which [`Form`].
//!
//! This is also where a loop comes to append in place. If its body gives a carried value back with more at the end,
//! the segment computes only that tail, and so does not depend on how long the value is:
//!
//! ```text
//! next = Concat(carried, row)    =>    next = row, as a tail
//! ```

use inferrite_core::{Constant, Layer, Result, StaticGraph, ValueId};

use super::planned::SegmentRequest;
use crate::program::{Form, Program};

/// A result of a segment that is the same in every run of it.
pub(crate) struct ConstantOutput {
    pub value: ValueId,
    pub constant: Constant,
}

/// Takes the outputs that are constants out of the graph's, and out of `outputs`, which lists the same in the
/// program's terms. Later segments can then fold them in turn. A program's last segment has no such list.
pub(super) fn take_constant_outputs(
    program: &Program,
    graph: &mut StaticGraph,
    outputs: &mut Vec<ValueId>,
) -> Vec<ConstantOutput> {
    let mut constants = Vec::new();
    if outputs.is_empty() {
        return constants;
    }
    for (value, in_graph) in std::mem::take(outputs).into_iter().zip(std::mem::take(&mut graph.outputs)) {
        match graph.known(in_graph) {
            Some(constant) if !program.values[value.0].must_be_tensor => {
                constants.push(ConstantOutput { value, constant: constant.clone() });
            }
            _ => {
                outputs.push(value);
                graph.outputs.push(in_graph);
            }
        }
    }
    constants
}

/// The form of each of the graph's outputs. Those that can be are made tails.
///
/// `inputs` and `outputs` are the program's values for the graph's, and `next` is where the segment ends.
pub(super) fn output_forms(
    request: SegmentRequest<'_>,
    graph: &mut StaticGraph,
    inputs: &[ValueId],
    outputs: &[ValueId],
    next: Option<usize>,
) -> Result<Vec<Form>> {
    let program = request.program;
    let ids = if next.is_some() { outputs.to_vec() } else { program.results().collect() };
    let mut forms = Vec::with_capacity(ids.len());
    for (position, id) in ids.into_iter().enumerate() {
        let mut form = form_of(graph, graph.outputs[position]);
        if let Some(successor) = program.values[id.0].successor
            && next.is_none_or(|next| next > successor.last_read)
        {
            let in_graph = |id| inputs.iter().position(|&input| input == id).map(|index| graph.inputs[index]);
            if id != successor.of && in_graph(id).is_some() {
                // An earlier segment has computed it, perhaps as a tail.
                form = request.form(id);
            } else if let Some(carried) = in_graph(successor.of)
                && let Some((axis, tail)) = add_tail(graph, carried, graph.outputs[position])?
            {
                graph.outputs[position] = tail;
                form = Form::Tail { axis };
            }
        }
        forms.push(form);
    }
    Ok(forms)
}

fn form_of(graph: &StaticGraph, value: ValueId) -> Form {
    if graph.known(value).is_none()
        && let Some(list) = graph.whole_numbers(value).filter(|list| list.len() <= StaticGraph::MAX_LIST_LEN)
    {
        let open = list.iter().rev().fold(0, |open, extent| (open << 1) | u64::from(!extent.is_fixed()));
        return Form::List { open };
    }
    let shape = graph.shape(value);
    Form::open_where(|axis| axis < shape.rank() && !shape.extent(axis).is_fixed())
}

/// If the bytes of `next` are those of `carried` and then more, adds those, and gives the axis that they lengthen.
fn add_tail(graph: &mut StaticGraph, carried: ValueId, next: ValueId) -> Result<Option<(usize, ValueId)>> {
    let shape = graph.shape(carried);
    if next == carried && shape.rank() > 0 && !graph.info(carried).is_quantized() {
        return Ok(Some((0, graph.zeros(graph.element_type(carried), &shape.with(0, 0)?)?)));
    }
    let Some(node) = graph.nodes.iter().rfind(|node| node.outputs == [next]) else { return Ok(None) };
    let (&Layer::Concat(axis), [Some(first), rest @ ..]) = (&node.layer, &node.inputs[..]) else {
        return Ok(None);
    };
    if *first != carried || rest.is_empty() || shape.extents().take(axis).any(|extent| extent != 1) {
        return Ok(None);
    }
    let parts: Vec<_> = rest.iter().flatten().copied().collect();
    graph.origins = node.origins.clone();
    Ok(Some((axis, graph.concat(&parts, axis)?)))
}
