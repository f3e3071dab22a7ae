//! Rotary position embedding. Core's [`RotaryEmbedding`] computes it on heads, and the two operators of that name
//! differ only in how they take their positions and tables.

use inferrite_core::ensure;
use inferrite_core::lowering::RotaryEmbedding;

use super::heads::{positions_from, restore_layout, split_heads, step_count};
use crate::node::{OnnxNode, Outputs};

/// ONNX's own operator. Its tables may be wider than the features that are rotated.
pub fn rotary_embedding(node: &mut OnnxNode) -> Outputs {
    let head_count = node.attr_or("num_heads", 0)?;
    // 0 means all of a head's features.
    let rotated_features = node.attr_or("rotary_embedding_dim", 0)?;
    let rotation = RotaryEmbedding { interleaved: node.attr_or("interleaved", false)? };
    node.lower(move |graph, [x, cos, sin], [positions]| {
        let heads = split_heads(graph, x, head_count)?;
        let depth = graph.shape(heads)[3];
        let pairs = if rotated_features == 0 { depth / 2 } else { rotated_features / 2 };
        let cos = graph.slice(cos, graph.shape(cos).axis(-1)?, 0..pairs)?;
        let sin = graph.slice(sin, graph.shape(sin).axis(-1)?, 0..pairs)?;
        let rotated = graph.layer(rotation, [Some(heads), Some(cos), Some(sin), positions])?;
        restore_layout(graph, rotated, x)
    })
}

/// ONNX Runtime's operator. The width of its tables says how many features are rotated.
pub fn microsoft_rotary_embedding(node: &mut OnnxNode) -> Outputs {
    node.supports_only("scale", 1.0f32)?;
    node.supports_only("is_packed_batching", false)?;
    // 0 means heads that are rotated in full.
    let head_count: usize = node.attr_or("num_heads", 0)?;
    let stated_features: usize = node.attr_or("rotary_embedding_dim", 0)?;
    let rotation = RotaryEmbedding { interleaved: node.attr_or("interleaved", false)? };
    node.lower(move |graph, [x, mut positions, cos, sin], []| {
        let [_, pairs] = graph.dim_extents(cos)?;
        let pairs = pairs.get();
        let rotated_features = 2 * pairs;
        let is_as_stated = stated_features == 0 || stated_features == rotated_features;
        ensure!(pairs > 0 && is_as_stated, "{} does not fit rotary_embedding_dim", graph.info(cos));
        let width = graph.shape(x)[graph.shape(x).axis(-1)?];
        let heads =
            split_heads(graph, x, if head_count == 0 { width / rotated_features } else { head_count })?;

        // A single position is that of the first step.
        if graph.rank(positions) != 2 {
            positions = positions_from(graph, positions, step_count(graph, heads))?;
        }
        let rotated = graph.layer(rotation, [heads, cos, sin, positions])?;
        restore_layout(graph, rotated, x)
    })
}
