//! Convolutions of floats, and the attributes that the quantized and fused ones share with them.
//!
//! ONNX's images and filters are channels-first, and the layers' are channels-last. So each layer stands between
//! transposes: that of a constant filter is folded, and the runtime's rewrites cancel most of the others.

mod deformable;
mod transposed;

use inferrite_core::layer::Conv;
use inferrite_core::{ElementType, Shape, StaticGraph, ValueId, ensure};

use super::Operator;
use super::common::{spatial_dims, to_channels_first, to_channels_last};
use super::window::WindowAttributes;
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] =
    &[("Conv", conv), ("ConvTranspose", transposed::conv_transpose), ("DeformConv", deformable::deform_conv)];

/// The attributes that all convolutions have.
pub struct ConvAttributes {
    window: WindowAttributes,
    groups: usize,
    /// It only repeats what the filter's shape says.
    kernel_shape: Option<Vec<usize>>,
}

impl ConvAttributes {
    pub fn read(node: &mut OnnxNode) -> Result<Self> {
        let groups = node.attr_or("group", 1)?;
        ensure!(groups > 0, "there must be at least one group");
        Ok(Self { window: WindowAttributes::read(node)?, groups, kernel_shape: node.attr("kernel_shape")? })
    }

    /// The layer, for a filter that has this shape when it is channels-first.
    pub fn layer(&self, filter_shape: &Shape) -> Lowered<Conv> {
        let kernel = spatial_dims(filter_shape)?;
        let stated = self.kernel_shape.as_deref().unwrap_or(kernel);
        ensure!(stated == kernel, "kernel_shape {stated:?} does not match the filter's shape {filter_shape}");
        Ok(Conv { window: self.window.window(kernel.len())?, groups: self.groups })
    }

    /// Convolves a channels-first image with a channels-first filter.
    pub fn convolve(
        &self,
        graph: &mut StaticGraph,
        x: ValueId,
        filter: ValueId,
        bias: Option<ValueId>,
        output_type: &ElementType,
    ) -> Lowered {
        let conv = self.layer(&graph.shape(filter))?;
        let x = to_channels_last(graph, x)?;
        let filter = to_channels_last(graph, filter)?;
        let y = graph.layer_as(conv, [Some(x), Some(filter), bias], output_type)?;
        to_channels_first(graph, y)
    }
}

fn conv(node: &mut OnnxNode) -> Outputs {
    let attributes = ConvAttributes::read(node)?;
    node.lower(move |graph, [x, filter], [bias]| {
        attributes.convolve(graph, x, filter, bias, &graph.dtype(x).into())
    })
}
