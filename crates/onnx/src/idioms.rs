//! Runs of nodes that mean one layer. They are recognised here, before the import, because they only make sense in
//! ONNX's terms: the runtime's rewrites would see the dozen layers that `DynamicQuantizeLinear` becomes.

use std::collections::HashMap;

use prost::Message;

use crate::ops::{MICROSOFT, STANDARD};
use crate::proto;

/// Larger nodes are not matched. Every product that reads a node looks at it again, so a huge one would be slow.
const MAX_NODE_BYTES: usize = 4096;

/// Replaces each product of a dynamically quantized model by one node on the float input:
///
/// ```text
/// q, scale, zero = DynamicQuantizeLinear(a)
/// y = Cast(MatMulInteger(q, b, zero, b_zero)) * (scale * b_scale)
///
/// y = DynamicQuantizeMatMul(a, b, b_scale, b_zero)
/// ```
///
/// The nodes before the last stay, and are left out later if nothing else reads them.
pub fn fuse_dynamic_products(graph: &mut proto::Graph) {
    let attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
    for subgraph in attributes.filter_map(|attribute| attribute.g.as_mut()) {
        fuse_dynamic_products(subgraph);
    }
    if !graph.node.iter().any(|node| is_standard(node, "DynamicQuantizeLinear")) {
        return;
    }
    let matcher = Matcher::new(graph);
    let fused_inputs: Vec<_> = graph.node.iter().map(|node| matcher.product_ending_in(node)).collect();
    for (node, inputs) in graph.node.iter_mut().zip(fused_inputs) {
        if let Some(inputs) = inputs {
            node.domain = MICROSOFT.into();
            node.op_type = "DynamicQuantizeMatMul".into();
            node.input = inputs;
        }
    }
}

fn is_standard(node: &proto::Node, op_type: &str) -> bool {
    node.op_type == op_type && node.domain == STANDARD
}

/// Follows names back to where they come from.
struct Matcher<'a> {
    /// Each node, by the name of its first output.
    producers: HashMap<&'a str, &'a proto::Node>,
    initializers: HashMap<&'a str, &'a proto::Tensor>,
}

impl<'a> Matcher<'a> {
    fn new(graph: &'a proto::Graph) -> Self {
        let small_nodes = graph.node.iter().filter(|node| node.encoded_len() <= MAX_NODE_BYTES);
        Self {
            producers: small_nodes.filter_map(|node| Some((node.output.first()?.as_str(), node))).collect(),
            initializers: graph.initializer.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect(),
        }
    }

    fn producer(&self, name: &str, op_type: &str) -> Option<&proto::Node> {
        self.producers.get(name).copied().filter(|node| is_standard(node, op_type))
    }

    fn initializer_rank(&self, name: &str) -> Option<usize> {
        Some(self.initializers.get(name)?.dims.len())
    }

    /// The inputs of the fused node, if `last` is the final `Mul` of the pattern.
    fn product_ending_in(&self, last: &proto::Node) -> Option<Vec<String>> {
        factors_in_both_orders(last).find_map(|(sums, scales)| self.product_of(sums, scales))
    }

    /// The inputs of the fused node, if `sums` is the pattern's `Cast` and `scales` its `scale * b_scale`.
    fn product_of(&self, sums: &str, scales: &str) -> Option<Vec<String>> {
        let cast = self.producer(sums, "Cast")?;
        let product = self.producer(cast.input.first()?, "MatMulInteger")?;
        let [quantized_a, b, a_zero, b_zero @ ..] = &product.input[..] else { return None };
        let quantize = self.producer(quantized_a, "DynamicQuantizeLinear")?;
        let [a] = &quantize.input[..] else { return None };
        let [_, computed_scale, computed_zero] = &quantize.output[..] else { return None };
        let mut scale_factors = factors_in_both_orders(self.producer(scales, "Mul")?);
        let (_, b_scale) = scale_factors.find(|(factor, _)| *factor == computed_scale)?;

        // The layer takes a constant matrix, with one scale or one for each column.
        let weights_fit = self.initializer_rank(b)? == 2 && self.initializer_rank(b_scale)? <= 1;
        let has_attributes = !product.attribute.is_empty() || !quantize.attribute.is_empty();
        if a_zero != computed_zero || !weights_fit || has_attributes {
            return None;
        }
        Some([a, b, b_scale].into_iter().chain(b_zero).cloned().collect())
    }
}

/// The two inputs of a `Mul`, one way round and then the other. Any other node gives nothing.
fn factors_in_both_orders(node: &proto::Node) -> impl Iterator<Item = (&String, &String)> {
    let orders = match &node.input[..] {
        [left, right] if is_standard(node, "Mul") => Some([(left, right), (right, left)]),
        _ => None,
    };
    orders.into_iter().flatten()
}
