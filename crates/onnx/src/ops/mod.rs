//! The operators: one import function for each, in a table for each topic.
//!
//! An import function reads a node's attributes and adds its layers: `../node.rs` says how. `common.rs` has the
//! conventions that many operators share. To add an operator, give it a row in a table and list it in
//! `docs/onnx.md`.

mod activation;
mod attention;
mod common;
mod control;
mod conv;
mod determinant;
mod elementwise;
mod embedding;
mod fused;
mod generate;
mod index;
mod matmul;
mod nhwc;
mod normalize;
mod pool;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod scan;
pub mod sequence;
mod shape;
mod signal;
mod slice;
mod unique;
mod vision;
mod wide_reduce;
mod window;

use inferrite_core::unsupported;

use crate::node::{OnnxNode, Outputs};

/// A row of a table: an operator's type, and its import function.
pub type Operator = (&'static str, fn(&mut OnnxNode) -> Outputs);

/// The domain of the standard operators.
pub const STANDARD: &str = "";

/// The domain of ONNX Runtime's own operators.
pub const MICROSOFT: &str = "com.microsoft";

/// Stands for every operator that the application has registered.
pub const CUSTOM: Operator = ("Custom", custom);

const ML_OPERATORS: &[Operator] =
    &[("ArrayFeatureExtractor", index::array_feature_extractor), ("Binarizer", elementwise::binarizer)];

/// Each table, with its domain.
const TABLES: &[(&str, &[Operator])] = &[
    (STANDARD, activation::OPERATORS),
    (STANDARD, attention::OPERATORS),
    (STANDARD, control::OPERATORS),
    (STANDARD, conv::OPERATORS),
    (STANDARD, elementwise::OPERATORS),
    (STANDARD, fused::OPERATORS),
    (STANDARD, generate::OPERATORS),
    (STANDARD, index::OPERATORS),
    (STANDARD, matmul::OPERATORS),
    (STANDARD, normalize::OPERATORS),
    (STANDARD, pool::OPERATORS),
    (STANDARD, quantized::OPERATORS),
    (STANDARD, random::OPERATORS),
    (STANDARD, recurrent::OPERATORS),
    (STANDARD, reduce::OPERATORS),
    (STANDARD, resize::OPERATORS),
    (STANDARD, sequence::OPERATORS),
    (STANDARD, shape::OPERATORS),
    (STANDARD, signal::OPERATORS),
    (STANDARD, slice::OPERATORS),
    (STANDARD, vision::OPERATORS),
    ("ai.onnx.ml", ML_OPERATORS),
    ("ai.onnx.preview", attention::PREVIEW_OPERATORS),
    (MICROSOFT, attention::MICROSOFT_OPERATORS),
    (MICROSOFT, embedding::MICROSOFT_OPERATORS),
    (MICROSOFT, fused::MICROSOFT_OPERATORS),
    (MICROSOFT, nhwc::MICROSOFT_OPERATORS),
    (MICROSOFT, quantized::MICROSOFT_OPERATORS),
    (MICROSOFT, recurrent::MICROSOFT_OPERATORS),
    (MICROSOFT, vision::MICROSOFT_OPERATORS),
];

/// A domain as the tables name it: files call the standard one "" or "ai.onnx".
pub fn canonical_domain(name: &str) -> &str {
    if name == "ai.onnx" { STANDARD } else { name }
}

/// Each built-in operator, with its domain.
pub fn all() -> impl Iterator<Item = (&'static str, Operator)> {
    TABLES.iter().flat_map(|&(domain, table)| table.iter().map(move |&operator| (domain, operator)))
}

fn custom(node: &mut OnnxNode) -> Outputs {
    let factory = node.importer.options.custom_operators.get(&node.proto.op_type);
    let factory = factory.ok_or_else(|| unsupported!("the operator is not registered"))?;
    let layer = factory(&node.custom_attributes()?)?;
    node.add_layer(layer)
}
