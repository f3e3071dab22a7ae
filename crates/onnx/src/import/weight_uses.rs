//! What the result of each `DequantizeLinear` is used for.
//!
//! A matrix of 2 or 4 bits with a scale for the whole or for each channel can be held in two ways, and the node alone
//! does not tell which is better:
//!
//! | Its reader | The weights |
//! |---|---|
//! | A product with floats, or a `Gather` | Stay packed, in blocks that are whole rows or columns |
//! | A product whose other operand is dequantized too | Are widened to bytes, for exact sums of integers |
//!
//! Both stand for the same numbers, so this is only a hint, and need not be certain.

use std::collections::{HashMap, HashSet};

use crate::proto;

/// The uses of the dequantized values in one graph or function body, by their names.
#[derive(Default)]
pub struct WeightUses<'a>(HashMap<&'a str, WeightUse>);

#[derive(Clone, Copy)]
enum WeightUse {
    /// As floats, in lines along this axis: the one that a product sums over, or that a table's rows run along.
    Floats { axis: usize },
    /// In a product of integers.
    Integers,
}

impl<'a> WeightUses<'a> {
    pub(super) fn among(nodes: &'a [proto::Node]) -> Self {
        let of_type = |op_type| nodes.iter().filter(move |node| node.op_type == op_type);
        let dequantized: HashSet<_> = of_type("DequantizeLinear").flat_map(|node| &node.output).collect();
        if dequantized.is_empty() {
            return Self::default();
        }
        let transposed: HashMap<_, _> =
            of_type("Transpose").flat_map(|node| node.output.first().zip(node.input.first())).collect();

        let mut uses = HashMap::new();
        for node in nodes {
            let is_set =
                |name| node.attribute.iter().any(|attribute| attribute.name == name && attribute.i != 0);
            let (weights, axis, is_integer) = match (node.op_type.as_str(), &node.input[..]) {
                ("MatMul" | "Gemm" | "FusedMatMul" | "FusedGemm", [a, b, ..]) => {
                    (b, usize::from(is_set("transB")), dequantized.contains(a))
                }
                ("Gather", [table, _]) if !is_set("axis") => (table, 1, false),
                _ => continue,
            };
            let (weights, axis) =
                transposed.get(weights).map_or((weights, axis), |&source| (source, 1 - axis));
            if is_integer {
                uses.insert(weights.as_str(), WeightUse::Integers);
            } else {
                uses.entry(weights.as_str()).or_insert(WeightUse::Floats { axis });
            }
        }
        Self(uses)
    }

    /// The axis for blocks to run along, if the matrix of this name is read as floats.
    pub fn block_axis(&self, name: &str) -> Option<usize> {
        match self.0.get(name)? {
            WeightUse::Floats { axis } => Some(*axis),
            WeightUse::Integers => None,
        }
    }
}
