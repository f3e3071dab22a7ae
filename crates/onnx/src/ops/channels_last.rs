//! The operators on channels-last images that ONNX Runtime's optimisers write, for diffusion and 8-bit models.

use inferrite_core::layer::{PoolKind, UnaryOp};
use inferrite_core::lowering::GroupNorm;
use inferrite_core::{StaticGraph, ValueId};

use super::conv::{Convolution, channels_first, channels_last};
use super::fused::conv_activation;
use super::{Operator, pool};
use crate::Result;
use crate::node::{Lowered, Node, Outputs};

pub const MICROSOFT_OPERATORS: &[Operator] = &[
    ("GroupNorm", group_norm),
    ("NhwcConv", conv),
    ("NhwcFusedConv", fused_conv),
    ("NhwcMaxPool", |n| pool::descriptor(n, PoolKind::Max).and_then(|pool| n.layer(1, pool))),
    ("SkipGroupNorm", skip_group_norm),
];

/// Its filter is channels-last too.
fn conv(n: &mut Node) -> Outputs {
    let conv = Convolution::read(n)?;
    n.lower(move |g, [x, filter], [bias]| {
        let standard = channels_first(g, filter)?;
        g.layer(conv.descriptor(&g.shape(standard))?, [Some(x), Some(filter), bias])
    })
}

/// Its filter is channels-first, as a `Conv`'s is.
fn fused_conv(n: &mut Node) -> Outputs {
    let (conv, activation) = (Convolution::read(n)?, conv_activation(n)?);
    n.lower(move |g, [x, filter], [bias, residual]| {
        let inputs = [Some(x), Some(channels_last(g, filter)?), bias];
        let y = g.layer(conv.descriptor(&g.shape(filter))?, inputs)?;
        let y = g.add_bias(y, residual)?;
        activation.clone().map_or(Ok(y), |activation| g.layer(activation, [y]))
    })
}

struct Normalization {
    norm: GroupNorm,
    silu: bool,
    channels_last: bool,
}

impl Normalization {
    fn read(n: &mut Node) -> Result<Self> {
        Ok(Self {
            norm: GroupNorm { groups: n.required("groups")?, epsilon: n.or("epsilon", 1e-5)? },
            silu: n.required("activation")?,
            channels_last: n.or("channels_last", true)?,
        })
    }

    fn apply(&self, g: &mut StaticGraph, x: ValueId, gain: ValueId, shift: ValueId) -> Lowered {
        let x = if self.channels_last { x } else { channels_last(g, x)? };
        let y = g.layer(self.norm, [x, gain, shift])?;
        let y = if self.silu { g.unary(UnaryOp::Silu, y)? } else { y };
        if self.channels_last { Ok(y) } else { channels_first(g, y) }
    }
}

fn group_norm(n: &mut Node) -> Outputs {
    let normalization = Normalization::read(n)?;
    n.lower(move |g, [x, gain, shift], []| normalization.apply(g, x, gain, shift))
}

/// Normalises `x + skip + bias`, and also gives that sum.
fn skip_group_norm(n: &mut Node) -> Outputs {
    n.only("channels_last", true)?;
    let normalization = Normalization::read(n)?;
    n.lower(move |g, [x, gain, shift, skip], [bias]| {
        let skip = match *g.shape(skip) {
            [batch, channels] => g.reshape(skip, &[batch, 1, 1, channels])?,
            _ => skip,
        };
        let sum = g.add(x, skip)?;
        let sum = g.add_bias(sum, bias)?;
        Ok([normalization.apply(g, sum, gain, shift)?, sum])
    })
}
