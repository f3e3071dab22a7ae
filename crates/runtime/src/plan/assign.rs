//! Gives each layer to the first backend that takes it, either as it is or as a [`substitute`].
//!
//! A backend is offered the substitute before the next backend is offered the layer: staying on the preferred
//! backend matters more than running a layer in one piece.

use std::borrow::Borrow;
use std::sync::Arc;

use inferrite_core::backend::{Backend, Precision, Unsupported};
use inferrite_core::{ErrorKind, Node, StaticGraph};
use inferrite_registry::{Choice, Registry};

use super::aliases::Aliases;
use super::setbacks::Setbacks;
use super::substitute::substitute;
use crate::error::{Error, Result, UnsupportedLayer, node_label};

/// How often the parts of a substitute may be substituted in turn. This is enough to compute a composite in `f32`,
/// to split it into parts, and to split those twice more.
const MAX_SUBSTITUTION_DEPTH: usize = 4;

/// A node, and the backend that runs it.
pub(super) struct AssignedNode {
    /// The plans of a family share it, unless its descriptor has a size.
    pub node: Arc<Node>,
    /// `None` for a view, which needs no workload.
    pub choice: Option<Choice>,
}

/// A graph whose nodes have their backends, and are final.
pub(super) struct Assigned {
    pub graph: StaticGraph,
    pub nodes: Vec<AssignedNode>,
    pub aliases: Aliases,
}

impl Borrow<Node> for AssignedNode {
    fn borrow(&self) -> &Node {
        &self.node
    }
}

/// The form in which a backend takes a node.
enum Accepted {
    AsItIs,
    /// These nodes stand for it, and the backend takes each.
    Substituted(Vec<Node>),
}

/// Gives those of a graph's `nodes` that must run, each with its backend. The graph itself holds none meanwhile.
///
/// The error for layers that no backend takes lists them all.
pub(super) fn assign(
    graph: &mut StaticGraph,
    mut nodes: Vec<Arc<Node>>,
    registry: &Registry,
    setbacks: &Setbacks,
    precision: Precision,
    max_tensor_bytes: usize,
) -> Result<Vec<AssignedNode>> {
    graph.retain_nodes_to_run(&mut nodes);

    let mut assigned = Vec::with_capacity(nodes.len());
    let mut unsupported = Vec::new();
    for node in nodes {
        check_tensor_sizes(graph, &node, max_tensor_bytes)?;
        if node.layer.is_view() {
            assigned.push(AssignedNode { node, choice: None });
            continue;
        }
        let chosen = registry
            .choose_with(|backend| offer(graph, backend, &node, setbacks, precision, MAX_SUBSTITUTION_DEPTH));
        match chosen {
            Ok((choice, Accepted::AsItIs)) => assigned.push(AssignedNode { node, choice: Some(choice) }),
            Ok((choice, Accepted::Substituted(parts))) => {
                for node in parts {
                    let choice = if node.layer.is_view() { None } else { Some(choice.clone()) };
                    assigned.push(AssignedNode { node: node.into(), choice });
                }
            }
            Err(declined) => unsupported.push(UnsupportedLayer { layer: node_label(graph, &node), declined }),
        }
    }
    if unsupported.is_empty() { Ok(assigned) } else { Err(error_for(unsupported)) }
}

/// The error for layers that no backend takes. Where a kernel did not build, the device is at fault and not the model.
fn error_for(layers: Vec<UnsupportedLayer>) -> Error {
    let mut refusals = layers.iter().flat_map(|layer| &layer.declined.refusals);
    let blames_device = refusals.any(|refusal| matches!(refusal.reason, Unsupported::Build(_)));
    let error = Error::Unsupported(layers);
    if blames_device { inferrite_core::Error::backend(ErrorKind::Device, error).into() } else { error }
}

/// Takes the nodes out of a graph, for [`assign`].
pub(super) fn take_nodes(graph: &mut StaticGraph) -> Vec<Arc<Node>> {
    std::mem::take(&mut graph.nodes).into_iter().map(Arc::new).collect()
}

/// Refuses a node with an operand above the memory limit, before any backend tries to pack or allocate it.
fn check_tensor_sizes(graph: &StaticGraph, node: &Node, max_bytes: usize) -> Result<()> {
    for &value in node.inputs.iter().flatten().chain(&node.outputs) {
        inferrite_core::Error::check_limit("memory", graph.info(value).byte_len(), max_bytes)
            .map_err(|error| error.in_layer(node_label(graph, node)))?;
    }
    Ok(())
}

/// Offers a node to a backend, and if that is declined its substitute.
///
/// The error is the reason for the node itself, unless only a kernel that does not build is in the way of a substitute.
fn offer(
    graph: &mut StaticGraph,
    backend: &dyn Backend,
    node: &Node,
    setbacks: &Setbacks,
    precision: Precision,
    depth_left: usize,
) -> Result<Accepted, Unsupported> {
    let operation = graph.operation(node);
    let verdict =
        backend.is_supported_at(precision, &operation).and_then(|()| setbacks.check(backend, &operation));
    let Err(reason) = verdict else { return Ok(Accepted::AsItIs) };
    if depth_left == 0 {
        return Err(reason);
    }
    let Some(parts) = substitute(graph, node) else { return Err(reason) };

    let mut accepted = Vec::new();
    for part in parts {
        if graph.operation(&part).has_empty_outputs() {
            continue;
        }
        if part.layer.is_view() {
            accepted.push(part);
            continue;
        }
        match offer(graph, backend, &part, setbacks, precision, depth_left - 1) {
            Ok(Accepted::AsItIs) => accepted.push(part),
            Ok(Accepted::Substituted(smaller_parts)) => accepted.extend(smaller_parts),
            Err(of_part @ Unsupported::Build(_)) if !matches!(reason, Unsupported::Build(_)) => {
                return Err(of_part);
            }
            Err(_) => return Err(reason),
        }
    }
    Ok(Accepted::Substituted(accepted))
}
