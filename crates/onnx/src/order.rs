//! Which nodes a graph needs, and in what order.
//!
//! The standard demands that nodes come after those that they read from, but some tools write them in any order. A
//! node also depends on whatever its subgraphs capture. The searches here keep their own stacks, since a model's
//! chain of nodes may be too long for recursion.

use std::collections::{BTreeSet, HashMap};

use inferrite_core::{ensure, invalid};

use crate::{Result, proto};

/// The graphs in a node's attributes.
pub fn subgraphs(node: &proto::Node) -> impl Iterator<Item = &proto::Graph> {
    node.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
}

/// The names that a subgraph takes from the graphs around it: those that it uses and does not define.
pub fn captures(graph: &proto::Graph) -> BTreeSet<&str> {
    let outputs = graph.output.iter().map(|output| output.name.as_str());
    let mut used: BTreeSet<_> = graph.node.iter().flat_map(names_read).chain(outputs).collect();

    let inputs = graph.input.iter().map(|input| &input.name);
    let sparse = graph.sparse_initializer.iter().filter_map(|sparse| sparse.values.as_ref());
    let stored = graph.initializer.iter().chain(sparse).map(|tensor| &tensor.name);
    let computed = graph.node.iter().flat_map(|node| &node.output);
    for defined in inputs.chain(stored).chain(computed) {
        used.remove(defined.as_str());
    }
    used
}

/// The names that a node reads, itself or in its subgraphs.
fn names_read(node: &proto::Node) -> Vec<&str> {
    let inputs = node.input.iter().map(String::as_str).filter(|name| !name.is_empty());
    inputs.chain(subgraphs(node).flat_map(captures)).collect()
}

/// The indices of the nodes that `outputs` depend on, each after those that it reads from.
///
/// Nodes that are in order already keep that order.
pub fn needed_in_order<'a>(
    nodes: &[proto::Node],
    outputs: impl Iterator<Item = &'a str>,
) -> Result<Vec<usize>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Progress {
        Unvisited,
        /// Waiting for the nodes that it reads from. To meet it again is to have found a cycle.
        Waiting,
        Placed,
    }

    let mut dependencies = dependencies(nodes, outputs)?;
    let mut progress = vec![Progress::Unvisited; nodes.len()];
    let mut order = Vec::new();
    // A depth-first search from each needed node, the first of which is on top.
    let mut stack: Vec<_> = (0..nodes.len()).rev().filter(|&index| dependencies[index].is_some()).collect();
    while let Some(&index) = stack.last() {
        if progress[index] == Progress::Placed {
            stack.pop();
            continue;
        }
        progress[index] = Progress::Waiting;
        match dependencies[index].as_mut().and_then(Vec::pop) {
            Some(producer) if progress[producer] == Progress::Waiting => {
                let name = nodes[producer].output.join(", ");
                return Err(invalid!("the graph has a cycle through {name:?}").into());
            }
            Some(producer) => stack.push(producer),
            None => {
                progress[index] = Progress::Placed;
                order.push(index);
            }
        }
    }
    Ok(order)
}

/// For each node, the indices of those that it reads from, or `None` if no output depends on it.
fn dependencies<'a>(
    nodes: &[proto::Node],
    outputs: impl Iterator<Item = &'a str>,
) -> Result<Vec<Option<Vec<usize>>>> {
    let mut producers = HashMap::with_capacity(nodes.len());
    for (index, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            ensure!(producers.insert(name.as_str(), index).is_none(), "{name:?} is written twice");
        }
    }
    let producer_of = |name: &str| producers.get(name).copied();

    let mut dependencies = vec![None; nodes.len()];
    let mut pending: Vec<_> = outputs.filter_map(producer_of).collect();
    while let Some(index) = pending.pop() {
        if dependencies[index].is_none() {
            let read_from: Vec<_> = names_read(&nodes[index]).into_iter().filter_map(producer_of).collect();
            pending.extend(&read_from);
            dependencies[index] = Some(read_from);
        }
    }
    Ok(dependencies)
}
