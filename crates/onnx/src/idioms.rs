//! Runs of nodes that mean one layer, and that only make sense in ONNX's terms.

use std::collections::HashMap;

use prost::Message;

use crate::ops::MICROSOFT;
use crate::proto;

/// Replaces each product of a dynamically quantized model by one node on the float input:
///
/// ```text
/// q, scale, zero = DynamicQuantizeLinear(a)
/// y = Cast(MatMulInteger(q, b, zero, b_zero)) * (scale * b_scale)
/// ```
///
/// The nodes before the last stay, and are left out later if nothing else reads them.
pub fn fuse_dynamic_products(graph: &mut proto::Graph) {
    let subgraphs = graph.node.iter_mut().flat_map(|node| &mut node.attribute).filter_map(|a| a.g.as_mut());
    subgraphs.for_each(|subgraph| fuse_dynamic_products(subgraph));
    if !graph.node.iter().any(|node| is(node, "DynamicQuantizeLinear")) {
        return;
    }
    let index = Index {
        // Each product reads its producers again, which a huge one would make slow.
        producers: (graph.node.iter())
            .filter(|node| node.encoded_len() <= 4096)
            .filter_map(|node| Some((node.output.first()?.as_str(), node)))
            .collect(),
        stored: graph.initializer.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect(),
    };
    let fused: Vec<_> = graph.node.iter().map(|node| index.dynamic_product(node)).collect();
    for (node, inputs) in graph.node.iter_mut().zip(fused) {
        if let Some(inputs) = inputs {
            node.domain = MICROSOFT.into();
            node.op_type = "DynamicQuantizeMatMul".into();
            node.input = inputs;
        }
    }
}

fn is(node: &proto::Node, op: &str) -> bool {
    node.op_type == op && node.domain.is_empty()
}

struct Index<'a> {
    producers: HashMap<&'a str, &'a proto::Node>,
    stored: HashMap<&'a str, &'a proto::Tensor>,
}

impl Index<'_> {
    fn producer(&self, name: &str, op: &str) -> Option<&proto::Node> {
        self.producers.get(name).copied().filter(|node| is(node, op))
    }

    /// The inputs of the fused node that `last` is the end of.
    fn dynamic_product(&self, last: &proto::Node) -> Option<Vec<String>> {
        factors(last).find_map(|(sums, scales)| {
            let cast = self.producer(sums, "Cast")?;
            let product = self.producer(cast.input.first()?, "MatMulInteger")?;
            let [q, b, zero, b_zero @ ..] = &product.input[..] else { return None };
            let quantize = self.producer(q, "DynamicQuantizeLinear")?;
            let ([a], [_, scale, its_zero]) = (&quantize.input[..], &quantize.output[..]) else {
                return None;
            };
            let (_, b_scale) = factors(self.producer(scales, "Mul")?).find(|(factor, _)| *factor == scale)?;
            let stored = self.stored.get(b_scale.as_str())?;
            let by_column = stored.dims.len() <= 1 && self.stored.get(b.as_str())?.dims.len() == 2;
            let plain = product.attribute.is_empty() && quantize.attribute.is_empty();
            (zero == its_zero && by_column && plain)
                .then(|| [a, b, b_scale].into_iter().chain(b_zero).cloned().collect())
        })
    }
}

/// The inputs of a `Mul`, in both orders.
fn factors(node: &proto::Node) -> impl Iterator<Item = (&String, &String)> {
    let pairs = match &node.input[..] {
        [a, b] if is(node, "Mul") => Some([(a, b), (b, a)]),
        _ => None,
    };
    pairs.into_iter().flatten()
}
