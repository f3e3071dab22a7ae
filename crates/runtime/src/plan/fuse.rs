//! Lets each backend claim chains of its own layers.

use std::collections::VecDeque;

use inferrite_core::backend::{Context, Operation};
use inferrite_core::{Node, StaticGraph};
use inferrite_registry::Choice;

use super::Planner;
use super::assign::Placed;

const MAX_CHAIN: usize = 16;

/// The nodes of one workload.
pub(super) struct Group<'a> {
    pub nodes: Vec<&'a Node>,
    pub operations: Vec<Operation<'a>>,
    pub choice: &'a Choice,
}

#[derive(Clone, Copy, PartialEq)]
enum Readers {
    None,
    /// The node at this position, and no other.
    One(usize),
    Several,
}

/// The groups, each where its last node was: by then, all that any of its nodes reads has been written.
pub(super) fn fuse<'a>(
    planner: &Planner,
    context: &Context<'_>,
    graph: &'a StaticGraph,
    placed: &'a [Placed],
) -> Vec<Group<'a>> {
    let mut readers = vec![Readers::None; graph.value_count()];
    graph.outputs.iter().for_each(|output| readers[output.0] = Readers::Several);
    for (position, Placed { node, .. }) in placed.iter().enumerate() {
        for input in node.inputs.iter().flatten() {
            let alone = [Readers::None, Readers::One(position)].contains(&readers[input.0]);
            readers[input.0] = if alone { Readers::One(position) } else { Readers::Several };
        }
    }
    let backend = |position: usize| placed[position].choice.as_ref().map(|choice| choice.backend);
    let successor = |position: usize| match placed[position].node.outputs[..] {
        [output] => match readers[output.0] {
            Readers::One(next) if backend(next) == backend(position) => Some(next),
            _ => None,
        },
        _ => None,
    };

    let longest = if planner.settings.fusion { MAX_CHAIN } else { 1 };
    let mut groups: Vec<_> = placed.iter().map(|_| None).collect();
    let mut taken = vec![false; placed.len()];
    // What one claim leaves is usually the start of the next chain.
    let (mut chain, mut operations) = (VecDeque::new(), Vec::new());
    for (first, Placed { choice, .. }) in placed.iter().enumerate() {
        let (Some(choice), false) = (choice, taken[first]) else { continue };
        if chain.front() != Some(&first) {
            chain.clear();
            operations.clear();
        }
        while chain.len() < longest {
            let next = chain.back().map_or(Some(first), |&last| successor(last));
            let Some(next) = next.filter(|&next| !taken[next]) else { break };
            chain.push_back(next);
            operations.push(graph.operation(&placed[next].node));
        }
        let count = planner.backend(choice.backend).claim(&operations, context).clamp(1, chain.len());
        let last = chain[count - 1];
        let nodes = chain.drain(..count).inspect(|&at| taken[at] = true).map(|at| &placed[at].node).collect();
        groups[last] = Some(Group { nodes, operations: operations.drain(..count).collect(), choice });
    }
    groups.into_iter().flatten().collect()
}
