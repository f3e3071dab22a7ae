//! Branches, loops and optional values.
//!
//! ONNX's subgraphs may use any name from the graphs around them, while those of the [`If`] and [`Loop`] layers see
//! only their inputs. So the values that they capture become the layer's last inputs.

use std::sync::Arc;

use inferrite_core::layer::{If, Loop};
use inferrite_core::{Tensor, ensure};

use super::elementwise::identity;
use super::{Operator, scan};
use crate::node::{OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("If", import_if),
    ("Loop", import_loop),
    ("OptionalGetElement", identity),
    ("OptionalHasElement", optional_has_element),
    ("Scan", scan::import_scan),
];

/// The only optional values are tensors that are there, and inputs that are left out.
fn optional_has_element(node: &mut OnnxNode) -> Outputs {
    node.expect_inputs(0, 1)?;
    Ok(vec![node.builder.constant(Tensor::from_bools(&[], &[node.has_input(0)])?)])
}

fn import_if(node: &mut OnnxNode) -> Outputs {
    node.expect_inputs(1, 0)?;
    let ([then, otherwise], captures) = node.subgraphs(["then_branch", "else_branch"])?;
    let wanted = node.proto.output.len();
    for branch in [&then, &otherwise] {
        ensure!(branch.inputs().len() == captures.len(), "a branch must not have inputs");
        let given = branch.outputs().len();
        ensure!(given == wanted, "a branch has {given} outputs, but the node has {wanted}");
    }
    node.inputs.extend(captures.into_iter().map(Some));
    node.add_layer(If { then: Arc::new(then), otherwise: Arc::new(otherwise) }.into())
}

fn import_loop(node: &mut OnnxNode) -> Outputs {
    /// Before the carried values, the node takes a trip count and a condition, both optional. The body takes the
    /// iteration's number and the condition.
    const CONTROL_INPUTS: usize = 2;

    let ([body], captures) = node.subgraphs(["body"])?;
    node.inputs.resize(node.inputs.len().max(CONTROL_INPUTS), None);
    let carried = node.inputs.len() - CONTROL_INPUTS;
    ensure!(node.inputs[CONTROL_INPUTS..].iter().all(Option::is_some), "a carried value is missing");
    let taken = body.inputs().len() - captures.len();
    ensure!(
        taken == CONTROL_INPUTS + carried,
        "the body takes {taken} inputs, but {carried} values are carried"
    );
    ensure!(body.outputs().len() > carried, "the body must give a condition and {carried} carried values");
    node.inputs.extend(captures.into_iter().map(Some));
    node.add_layer(Loop { body: Arc::new(body), carried }.into())
}
