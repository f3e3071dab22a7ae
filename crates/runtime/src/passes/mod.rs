//! Rewrites that make a [`StaticGraph`] cheaper to run without changing what it computes.

use inferrite_core::{Result, StaticGraph};

/// Applies every rewrite.
///
/// The graph keeps its inputs, and the number, order, types and shapes of its outputs, but an output may
/// become another value.
pub fn optimize(graph: &mut StaticGraph) -> Result<()> {
    let mut live = vec![false; graph.value_count()];
    graph.outputs.iter().for_each(|output| live[output.0] = true);
    graph.nodes.reverse();
    graph.nodes.retain(|node| {
        let needed = node.outputs.iter().any(|output| live[output.0]);
        node.inputs.iter().flatten().for_each(|input| live[input.0] |= needed);
        needed
    });
    graph.nodes.reverse();
    Ok(())
}
