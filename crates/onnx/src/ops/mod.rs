//! The operators, in one table for each topic.

mod activation;
mod attention;
mod channels_last;
mod control;
mod conv;
mod determinant;
mod elementwise;
mod embedding;
mod fused;
mod generate;
mod index;
mod matmul;
mod normalize;
mod pool;
mod qgemm;
mod qlinear;
mod quantize;
mod quantized_product;
mod random;
mod recurrent;
mod reduce;
mod resize;
pub mod sequence;
mod shape;
mod signal;
mod unique;
mod vision;

use inferrite_core::invalid;

use crate::node::{Node, Outputs};

/// An operator's type, and the function that checks a node of it and adds its layers.
pub type Operator = (&'static str, fn(&mut Node) -> Outputs);

/// The domain of ONNX Runtime's own operators.
pub const MICROSOFT: &str = "com.microsoft";

const ML_OPERATORS: &[Operator] =
    &[("ArrayFeatureExtractor", index::extract_features), ("Binarizer", elementwise::binarize)];

const TABLES: &[(&str, &[Operator])] = &[
    ("", attention::OPERATORS),
    ("", control::OPERATORS),
    ("", conv::OPERATORS),
    ("", elementwise::OPERATORS),
    ("", fused::OPERATORS),
    ("", generate::OPERATORS),
    ("", index::OPERATORS),
    ("", matmul::OPERATORS),
    ("", normalize::OPERATORS),
    ("", pool::OPERATORS),
    ("", quantize::OPERATORS),
    ("", quantized_product::OPERATORS),
    ("", random::OPERATORS),
    ("", recurrent::OPERATORS),
    ("", reduce::OPERATORS),
    ("", resize::OPERATORS),
    ("", sequence::OPERATORS),
    ("", shape::OPERATORS),
    ("", signal::OPERATORS),
    ("", vision::OPERATORS),
    ("ai.onnx.ml", ML_OPERATORS),
    ("ai.onnx.preview", attention::PREVIEW_OPERATORS),
    (MICROSOFT, attention::microsoft::OPERATORS),
    (MICROSOFT, channels_last::MICROSOFT_OPERATORS),
    (MICROSOFT, embedding::MICROSOFT_OPERATORS),
    (MICROSOFT, fused::MICROSOFT_OPERATORS),
    (MICROSOFT, qlinear::OPERATORS),
    (MICROSOFT, quantized_product::MICROSOFT_OPERATORS),
    (MICROSOFT, recurrent::MICROSOFT_OPERATORS),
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
