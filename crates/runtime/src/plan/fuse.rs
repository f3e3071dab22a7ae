//! Lets each backend claim chains of its own layers, to run each chain as one workload.
//!
//! A node's *successor* is the only reader of its only output, if that is on the same backend. Starting from the
//! first node that is not yet claimed, the backend is offered the chain of successors, and
//! [claims](inferrite_core::backend::Backend::claim) as many as it can fuse:
//!
//! ```text
//! offered   Conv → Add → Relu → Conv → Relu
//! claimed   └─ one workload ─┘  └─ the next offer starts here
//! ```
//!
//! The tensors inside a claimed chain never get memory of their own. Nor does the result of a chain that
//! [joins](inferrite_core::backend::Backend::joins) its only reader.

use std::collections::VecDeque;

use inferrite_core::backend::{Context, Operation};
use inferrite_core::{Layer, StaticGraph, ValueId};
use inferrite_registry::{Choice, Registry};

use super::assign::{Assigned, AssignedNode};
use crate::settings::Settings;

/// The most nodes that a backend is offered at once.
const MAX_CHAIN_LEN: usize = 16;

/// The nodes of one workload: at least one.
pub(super) struct FusedChain<'a> {
    /// Their positions among the assigned nodes.
    pub nodes: Vec<usize>,
    /// The same nodes, as the backend sees them.
    pub operations: Vec<Operation<'a>>,
    /// How many of those belong to chains that have joined this one. They come before its own first node, its *head*.
    pub joined: usize,
    /// The choice of backend for the head.
    pub choice: &'a Choice,
    /// The result of the rewritten graph's node that its last node is, or stands in for. A closed graph numbers its
    /// results in order, so this tells where the chain runs among all of its family's.
    pub place: ValueId,
}

/// Groups all nodes but the views into chains, in an order in which they can run.
///
/// The values in `passed` are read by nodes that are planned apart from these.
pub(super) fn fuse<'a>(
    Assigned { graph, nodes, aliases }: &'a Assigned,
    passed: &[ValueId],
    registry: &Registry,
    context: &Context<'_>,
    settings: &Settings,
) -> Vec<FusedChain<'a>> {
    let max_len = if settings.fusion { MAX_CHAIN_LEN } else { 1 };
    let readers = find_readers(graph, nodes, passed);
    let mut is_claimed = vec![false; nodes.len()];
    // A chain runs where its last node was: by then, all that any of its nodes reads has been written.
    let mut chains_by_last_node: Vec<Option<FusedChain<'_>>> = nodes.iter().map(|_| None).collect();

    // The positions of the nodes on offer, and their operations. What one claim leaves is usually the start of the
    // next offer, so these are kept rather than built again.
    let mut offered = VecDeque::new();
    let mut operations = Vec::new();
    for (first, AssignedNode { choice, .. }) in nodes.iter().enumerate() {
        let Some(choice) = choice else { continue };
        if is_claimed[first] {
            continue;
        }
        if offered.front() != Some(&first) {
            offered.clear();
            operations.clear();
        }
        while offered.len() < max_len {
            let next = match offered.back() {
                Some(&last) => successor(nodes, &readers, last),
                None => Some(first),
            };
            let Some(next) = next.filter(|&next| !is_claimed[next]) else { break };
            offered.push_back(next);
            operations.push(graph.operation(&nodes[next].node));
        }

        let count = registry.backends()[choice.backend].claim(&operations, context).clamp(1, offered.len());
        let last = offered[count - 1];
        let mut claimed = Vec::with_capacity(count);
        for position in offered.drain(..count) {
            is_claimed[position] = true;
            claimed.push(position);
        }
        let operations = operations.drain(..count).collect();
        // The last part of a substitute writes the result of the node that it stands for.
        let mut results = nodes[last..].iter().map(|later| later.node.outputs[0]);
        let place =
            results.find(|result| result.0 < aliases.rewritten_value_count).unwrap_or(ValueId(usize::MAX));
        chains_by_last_node[last] = Some(FusedChain { nodes: claimed, operations, joined: 0, choice, place });
    }
    let chains = chains_by_last_node.into_iter().flatten().collect();
    if settings.fusion { join(chains, graph, nodes, &readers, registry) } else { chains }
}

/// Puts each chain that its backend wishes in front of its only reader, with any reshapes between them.
fn join<'a>(
    mut chains: Vec<FusedChain<'a>>,
    graph: &'a StaticGraph,
    nodes: &'a [AssignedNode],
    readers: &[Readers],
    registry: &Registry,
) -> Vec<FusedChain<'a>> {
    let mut chains_by_first_node = vec![None; nodes.len()];
    for (index, chain) in chains.iter().enumerate() {
        chains_by_first_node[chain.nodes[0]] = Some(index);
    }
    for index in 0..chains.len() {
        // A reader comes after its producer.
        let (earlier, later) = chains.split_at_mut(index + 1);
        let producer = &mut earlier[index];
        let claimed = producer.nodes.len();
        let next = |&position: &usize| only_reader(nodes, readers, position);
        let followers = std::iter::successors(next(&producer.nodes[claimed - 1]), next);
        let is_reshape = |&position: &usize| matches!(nodes[position].node.layer, Layer::Reshape(_));
        let first_of_reader = followers.clone().find(|position| !is_reshape(position));
        let Some(target) = first_of_reader.and_then(|position| chains_by_first_node[position]) else {
            continue;
        };
        let reader = &mut later[target - index - 1];
        let is_reader_itself = producer.joined > 0;
        if is_reader_itself || reader.choice.backend != producer.choice.backend {
            continue;
        }

        for position in followers.take_while(is_reshape) {
            producer.nodes.push(position);
            producer.operations.push(graph.operation(&nodes[position].node));
        }
        let at = reader.joined;
        if registry.backends()[reader.choice.backend].joins(&producer.operations, &reader.operations[at..]) {
            reader.joined += producer.nodes.len();
            reader.nodes.splice(at..at, producer.nodes.drain(..));
            reader.operations.splice(at..at, producer.operations.drain(..));
        } else {
            producer.nodes.truncate(claimed);
            producer.operations.truncate(claimed);
        }
    }
    chains.retain(|chain| !chain.nodes.is_empty());
    chains
}

/// Who reads a value.
#[derive(Clone, Copy)]
enum Readers {
    None,
    /// Only the node at this position, though perhaps as several of its inputs.
    One(usize),
    /// Several nodes, or the graph's caller.
    Several,
}

/// The readers of each value of the graph.
fn find_readers(graph: &StaticGraph, nodes: &[AssignedNode], passed: &[ValueId]) -> Vec<Readers> {
    let mut readers = vec![Readers::None; graph.value_count()];
    graph.outputs.iter().chain(passed).for_each(|output| readers[output.0] = Readers::Several);
    for (position, AssignedNode { node, .. }) in nodes.iter().enumerate() {
        for input in node.inputs.iter().flatten() {
            readers[input.0] = match readers[input.0] {
                Readers::None => Readers::One(position),
                Readers::One(reader) if reader == position => Readers::One(position),
                Readers::One(_) | Readers::Several => Readers::Several,
            };
        }
    }
    readers
}

/// The position of the node that may follow the one at `position` in a chain.
fn successor(nodes: &[AssignedNode], readers: &[Readers], position: usize) -> Option<usize> {
    let reader = only_reader(nodes, readers, position)?;
    let backend = |position: usize| nodes[position].choice.as_ref().map(|choice| choice.backend);
    (backend(reader) == backend(position)).then_some(reader)
}

/// The position of the only reader of the only output of the node at `position`.
fn only_reader(nodes: &[AssignedNode], readers: &[Readers], position: usize) -> Option<usize> {
    let [output] = nodes[position].node.outputs[..] else { return None };
    let Readers::One(reader) = readers[output.0] else { return None };
    Some(reader)
}
