//! Dead code elimination: dropping the nodes that no result of a graph depends on.
//!
//! Nodes come after those that they read from, so one pass from the last to the first finds them all.

use std::borrow::Borrow;

use super::{Graph, Node, StaticGraph, ValueId};

impl Graph {
    /// The nodes that an output or a state's next value depends on, in order.
    pub fn live_nodes(&self) -> Vec<&Node> {
        let next_states = self.states().iter().map(|state| state.next);
        let results = next_states.chain(self.outputs().iter().map(|port| port.value));
        let mut nodes = self.nodes().iter().collect();
        retain_live(&mut nodes, self.value_count(), results, |_| true);
        nodes
    }
}

impl StaticGraph {
    /// Removes the nodes that no output depends on.
    pub fn remove_dead_nodes(&mut self) {
        let value_count = self.value_count();
        retain_live(&mut self.nodes, value_count, self.outputs.iter().copied(), |_| true);
    }

    /// Of `nodes`, which compute this graph's values, keeps those that a run must execute.
    ///
    /// That is stricter than [`Self::remove_dead_nodes`]: an empty tensor has nothing to compute, so it keeps no
    /// node alive, and is left without a producer.
    pub fn retain_nodes_to_run(&self, nodes: &mut Vec<impl Borrow<Node>>) {
        let has_elements = |value| !self.info(value).is_empty();
        retain_live(nodes, self.value_count(), self.outputs.iter().copied(), has_elements);
    }
}

/// Keeps the nodes that `results` depend on. A value that fails `needs_producer` keeps no node alive.
fn retain_live(
    nodes: &mut Vec<impl Borrow<Node>>,
    value_count: usize,
    results: impl Iterator<Item = ValueId>,
    needs_producer: impl Fn(ValueId) -> bool,
) {
    let mut is_read = vec![false; value_count];
    results.for_each(|result| is_read[result.0] = true);

    let mut is_live = vec![false; nodes.len()];
    for (node, is_live) in nodes.iter().zip(&mut is_live).rev() {
        let Node { inputs, outputs, .. } = node.borrow();
        *is_live = outputs.iter().any(|&output| is_read[output.0] && needs_producer(output));
        if *is_live {
            inputs.iter().flatten().for_each(|input| is_read[input.0] = true);
        }
    }
    let mut is_live = is_live.into_iter();
    nodes.retain(|_| is_live.next() == Some(true));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layer::{BinaryOp, UnaryOp};
    use crate::{DataType, GraphBuilder, Result, Tensor};

    #[test]
    fn outputs_and_states_keep_their_nodes_alive() -> Result<()> {
        let mut builder = GraphBuilder::new();
        let x = builder.input("x", DataType::F32, [1]);
        let total = builder.state("total", Tensor::from_slice(&[1], &[0f32])?);
        let unread = builder.layer(UnaryOp::Sin, [x]);
        builder.layer(UnaryOp::Cos, [unread]);
        let next = builder.layer(BinaryOp::Add, [total, x]);
        builder.update_state(total, next);
        let y = builder.layer(UnaryOp::Neg, [x]);
        builder.output("y", y);

        let graph = builder.finish()?;
        let names: Vec<_> = graph.live_nodes().into_iter().map(|node: &Node| node.layer.name()).collect();
        assert_eq!(names, ["Add", "Neg"]);
        Ok(())
    }
}
