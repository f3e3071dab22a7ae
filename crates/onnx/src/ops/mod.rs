//! The operators, in one table for each topic.

mod control;
mod conv;
mod elementwise;
mod generate;
mod index;
mod matmul;
mod normalize;
mod pool;
mod quantize;
mod quantized_product;
mod reduce;
mod resize;
mod shape;

use inferrite_core::invalid;

use crate::node::{Node, Outputs};

/// An operator's type, and the function that checks a node of it and adds its layers.
pub type Operator = (&'static str, fn(&mut Node) -> Outputs);

/// The domain of ONNX Runtime's own operators.
pub const MICROSOFT: &str = "com.microsoft";

const TABLES: &[(&str, &[Operator])] = &[
    ("", control::OPERATORS),
    ("", conv::OPERATORS),
    ("", elementwise::OPERATORS),
    ("", generate::OPERATORS),
    ("", index::OPERATORS),
    ("", matmul::OPERATORS),
    ("", normalize::OPERATORS),
    ("", pool::OPERATORS),
    ("", quantize::OPERATORS),
    ("", quantized_product::OPERATORS),
    ("", reduce::OPERATORS),
    ("", resize::OPERATORS),
    ("", shape::OPERATORS),
    (MICROSOFT, quantized_product::MICROSOFT_OPERATORS),
];

/// Each operator, with its domain.
pub fn all() -> impl Iterator<Item = (&'static str, &'static Operator)> {
    TABLES.iter().flat_map(|&(domain, table)| table.iter().map(move |operator| (domain, operator)))
}

/// An operator that the application registered.
pub fn custom(n: &mut Node) -> Outputs {
    let factory = n.importer.options.custom_operators.get(&n.proto.op_type);
    let factory = factory.ok_or_else(|| invalid!("the operator is not registered"))?;
    let layer = factory(&n.attributes.take_all(&n.importer.storage)?)?;
    n.add(layer)
}
