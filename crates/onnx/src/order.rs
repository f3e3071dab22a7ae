//! Which nodes a graph needs, and in what order.

use std::collections::{BTreeSet, HashMap};

use inferrite_core::{ensure, invalid};

use crate::{Result, proto};

/// The graphs in a node's attributes.
pub fn subgraphs(node: &proto::Node) -> impl Iterator<Item = &proto::Graph> {
    node.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
}

/// The names that a subgraph takes from the graphs around it.
pub fn captures(graph: &proto::Graph) -> BTreeSet<&str> {
    let outputs = graph.output.iter().map(|output| output.name.as_str());
    let mut used: BTreeSet<_> = graph.node.iter().flat_map(reads).chain(outputs).collect();
    let sparse = graph.sparse_initializer.iter().filter_map(|sparse| sparse.values.as_ref());
    let stored = graph.initializer.iter().chain(sparse).map(|tensor| &tensor.name);
    let given = graph.input.iter().map(|input| &input.name);
    for name in graph.node.iter().flat_map(|node| &node.output).chain(stored).chain(given) {
        used.remove(name.as_str());
    }
    used
}

/// The names that a node reads, itself or in its subgraphs.
fn reads(node: &proto::Node) -> Vec<&str> {
    let named = node.input.iter().map(String::as_str).filter(|name| !name.is_empty());
    named.chain(subgraphs(node).flat_map(captures)).collect()
}

/// The indices of the nodes that `outputs` depend on, each after those that it reads from.
///
/// Nodes that are in order already, as the standard demands, keep that order.
pub fn schedule<'a>(nodes: &[proto::Node], outputs: impl Iterator<Item = &'a str>) -> Result<Vec<usize>> {
    let mut producers = HashMap::with_capacity(nodes.len());
    for (index, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            ensure!(producers.insert(name.as_str(), index).is_none(), "{name:?} is written twice");
        }
    }
    let producer = |name: &str| producers.get(name).copied();

    let mut sources: Vec<Option<Vec<usize>>> = vec![None; nodes.len()];
    let mut pending: Vec<_> = outputs.filter_map(producer).collect();
    while let Some(index) = pending.pop() {
        if sources[index].is_none() {
            pending.extend(
                &*sources[index].insert(reads(&nodes[index]).into_iter().filter_map(producer).collect()),
            );
        }
    }

    #[derive(Clone, Copy, PartialEq)]
    enum State {
        New,
        Open,
        Placed,
    }
    let (mut states, mut order) = (vec![State::New; nodes.len()], Vec::new());
    let mut stack: Vec<_> = (0..nodes.len()).rev().filter(|&index| sources[index].is_some()).collect();
    while let Some(&index) = stack.last() {
        if states[index] == State::Placed {
            stack.pop();
            continue;
        }
        states[index] = State::Open;
        match sources[index].as_mut().and_then(Vec::pop) {
            Some(source) if states[source] == State::Open => {
                let name = nodes[source].output.join(", ");
                return Err(invalid!("the graph has a cycle through {name:?}").into());
            }
            Some(source) => stack.push(source),
            None => {
                states[index] = State::Placed;
                order.push(index);
            }
        }
    }
    Ok(order)
}
