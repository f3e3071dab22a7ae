//! Gives each layer to the first backend that takes it, in one form or another.

use inferrite_core::backend::{Backend, Unsupported};
use inferrite_core::{Node, StaticGraph};
use inferrite_registry::Choice;

use super::Planner;
use super::substitute::substitute;
use crate::error::node_label;
use crate::{Error, Result, UnsupportedLayer};

/// Enough to widen a composite, decompose it, and decompose its parts twice more.
const SUBSTITUTIONS: usize = 4;

pub(super) struct Placed {
    pub node: Node,
    /// `None` for a view.
    pub choice: Option<Choice>,
}

impl std::borrow::Borrow<Node> for Placed {
    fn borrow(&self) -> &Node {
        &self.node
    }
}

/// Takes the graph's nodes, and places those that its outputs need.
pub(super) fn assign(planner: &Planner, graph: &mut StaticGraph) -> Result<Vec<Placed>> {
    let mut nodes = std::mem::take(&mut graph.nodes);
    graph.retain_nodes_to_run(&mut nodes);

    let (mut placed, mut unsupported) = (Vec::with_capacity(nodes.len()), Vec::new());
    for node in nodes {
        for &value in node.inputs.iter().flatten().chain(&node.outputs) {
            let limit = planner.settings.limits.memory;
            inferrite_core::Error::check_limit("memory", graph.info(value).byte_len(), limit)
                .map_err(|error| error.in_layer(node_label(graph, &node)))?;
        }
        if node.layer.is_view() {
            placed.push(Placed { node, choice: None });
            continue;
        }
        match planner.registry.choose_with(|backend| offer(graph, backend, &node, SUBSTITUTIONS)) {
            Ok((choice, None)) => placed.push(Placed { node, choice: Some(choice) }),
            Ok((choice, Some(parts))) => placed.extend(parts.into_iter().map(|node| {
                let choice = (!node.layer.is_view()).then(|| choice.clone());
                Placed { node, choice }
            })),
            Err(declined) => unsupported.push(UnsupportedLayer { layer: node_label(graph, &node), declined }),
        }
    }
    if unsupported.is_empty() { Ok(placed) } else { Err(Error::Unsupported(unsupported)) }
}

/// Asks a backend to run a node as it is, which gives `None`, or else the nodes that can stand for it.
fn offer(
    graph: &mut StaticGraph,
    backend: &dyn Backend,
    node: &Node,
    depth: usize,
) -> Result<Option<Vec<Node>>, Unsupported> {
    let Err(reason) = backend.is_supported(&graph.operation(node)) else { return Ok(None) };
    let Some(parts) = (depth > 0).then(|| substitute(graph, node)).flatten() else {
        return Err(reason);
    };
    let mut accepted = Vec::new();
    for part in parts {
        if part.outputs.iter().all(|&output| graph.info(output).elements() == 0) {
            continue;
        }
        match if part.layer.is_view() { Ok(None) } else { offer(graph, backend, &part, depth - 1) } {
            Ok(None) => accepted.push(part),
            Ok(Some(smaller)) => accepted.extend(smaller),
            Err(_) => return Err(reason),
        }
    }
    Ok(Some(accepted))
}
