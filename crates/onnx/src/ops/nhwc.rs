//! The operators on channels-last images that ONNX Runtime's optimisers write, for diffusion and 8-bit models.
//!
//! That is the layers' own layout, so these images need no transposes.

use inferrite_core::layer::{PoolKind, UnaryOp};
use inferrite_core::lowering::GroupNorm;
use inferrite_core::{StaticGraph, ValueId};

use super::Operator;
use super::activation::activate;
use super::common::{to_channels_first, to_channels_last};
use super::conv::ConvAttributes;
use super::fused::read_conv_activation;
use super::pool::read_pool;
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const MICROSOFT_OPERATORS: &[Operator] = &[
    ("GroupNorm", group_norm),
    ("NhwcConv", conv),
    ("NhwcFusedConv", fused_conv),
    ("NhwcMaxPool", max_pool),
    ("SkipGroupNorm", skip_group_norm),
];

/// A convolution whose filter is channels-last too.
fn conv(node: &mut OnnxNode) -> Outputs {
    let attributes = ConvAttributes::read(node)?;
    node.lower(move |graph, [x, filter], [bias]| {
        // `layer` takes the filter's channels-first shape. Nothing reads the transpose, so it is never computed.
        let standard_filter = to_channels_first(graph, filter)?;
        let conv = attributes.layer(&graph.shape(standard_filter))?;
        graph.layer(conv, [Some(x), Some(filter), bias])
    })
}

/// `activation(conv(x) + residual)`. Its filter is channels-first, as a `Conv`'s is.
fn fused_conv(node: &mut OnnxNode) -> Outputs {
    let attributes = ConvAttributes::read(node)?;
    let activation = read_conv_activation(node)?;
    node.lower(move |graph, [x, filter], [bias, residual]| {
        let conv = attributes.layer(&graph.shape(filter))?;
        let filter = to_channels_last(graph, filter)?;
        let y = graph.layer(conv, [Some(x), Some(filter), bias])?;
        let y = graph.add_bias(y, residual)?;
        activate(graph, y, activation.as_ref())
    })
}

fn max_pool(node: &mut OnnxNode) -> Outputs {
    let pool = read_pool(node, PoolKind::Max)?;
    node.layer(1, pool)
}

/// A group normalisation, and an optional SiLU after it.
struct FusedGroupNorm {
    norm: GroupNorm,
    has_silu: bool,
    channels_last: bool,
}

impl FusedGroupNorm {
    fn read(node: &mut OnnxNode) -> Result<Self> {
        Ok(Self {
            norm: GroupNorm {
                groups: node.required_attr("groups")?,
                epsilon: node.attr_or("epsilon", 1e-5)?,
            },
            has_silu: node.required_attr("activation")?,
            channels_last: node.attr_or("channels_last", true)?,
        })
    }

    fn apply(&self, graph: &mut StaticGraph, x: ValueId, gamma: ValueId, beta: ValueId) -> Lowered {
        let x = if self.channels_last { x } else { to_channels_last(graph, x)? };
        let y = graph.layer(self.norm, [x, gamma, beta])?;
        let y = if self.has_silu { graph.unary(UnaryOp::Silu, y)? } else { y };
        if self.channels_last { Ok(y) } else { to_channels_first(graph, y) }
    }
}

fn group_norm(node: &mut OnnxNode) -> Outputs {
    let norm = FusedGroupNorm::read(node)?;
    node.lower(move |graph, [x, gamma, beta], []| norm.apply(graph, x, gamma, beta))
}

/// Normalises `x + skip + bias`, and also gives that sum.
fn skip_group_norm(node: &mut OnnxNode) -> Outputs {
    node.supports_only("channels_last", true)?;
    let norm = FusedGroupNorm::read(node)?;
    node.lower(move |graph, [x, gamma, beta, skip], [bias]| {
        let skip = match *graph.shape(skip) {
            [batch, channels] => graph.reshape(skip, &[batch, 1, 1, channels])?,
            _ => skip,
        };
        let sum = graph.add(x, skip)?;
        let sum = graph.add_bias(sum, bias)?;
        Ok([norm.apply(graph, sum, gamma, beta)?, sum])
    })
}
