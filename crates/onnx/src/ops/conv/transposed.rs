//! `ConvTranspose`, in which each input element adds a copy of the kernel to the output.
//!
//! Along an axis, those copies reach over `(input - 1) * stride + (kernel - 1) * dilation + 1` elements. With the
//! `output_padding` after them, that is the full output. The other attributes say which part of it is kept.

use inferrite_core::layer::{Conv, Padding, TransposeConv, Window};
use inferrite_core::{Extent, Shape, StaticGraph, ValueId, ensure};

use super::ConvAttributes;
use crate::node::{Lowered, OnnxNode, Outputs};
use crate::ops::common::{spatial_dims, to_channels_first, to_channels_last};

pub fn conv_transpose(node: &mut OnnxNode) -> Outputs {
    let attributes = TransposedAttributes {
        conv: ConvAttributes::read(node)?,
        output_padding: node.non_empty_attr("output_padding")?,
        output_shape: node.non_empty_attr("output_shape")?,
    };
    node.lower(move |graph, [x, filter], [bias]| {
        let layer = attributes.layer(&graph.shape(x), &graph.shape(filter))?;
        let x = to_channels_last(graph, x)?;
        let filter = filter_by_output(graph, filter, layer.groups)?;
        let y = graph.layer(layer, [Some(x), Some(filter), bias])?;
        to_channels_first(graph, y)
    })
}

struct TransposedAttributes {
    conv: ConvAttributes,
    output_padding: Option<Vec<usize>>,
    /// If it is given, it decides the output's size, and explicit pads do not count.
    output_shape: Option<Vec<usize>>,
}

/// The part of the full output that is kept along one axis.
struct KeptPart {
    start: Extent,
    len: Extent,
}

impl TransposedAttributes {
    /// The layer, for a channels-first input and filter.
    fn layer(&self, input_shape: &Shape, filter_shape: &Shape) -> Lowered<TransposeConv> {
        let Conv { window: Window { strides, dilations, padding }, groups } =
            self.conv.layer(filter_shape)?;
        let input: Vec<_> = input_shape.extents().skip(2).collect();
        let kernel = spatial_dims(filter_shape)?;
        let rank = kernel.len();
        let output_padding = self.output_padding.clone().unwrap_or_else(|| vec![0; rank]);
        // Some files state the batch and the channels too.
        let stated = self.output_shape.as_deref().map(|dims| &dims[dims.len().saturating_sub(rank)..]);
        let settings_fit = output_padding.len() == rank && stated.is_none_or(|dims| dims.len() == rank);
        ensure!(
            input.len() == rank && settings_fit,
            "the input or the output's settings do not fit filter {filter_shape}"
        );

        let mut crop = Vec::new();
        let mut output = Vec::new();
        for axis in 0..rank {
            let span = |count: Extent, step: usize| (count - 1) * step;
            let reach = span(input[axis], strides[axis]) + span(kernel[axis].into(), dilations[axis]) + 1;
            let full = reach + output_padding[axis];
            let KeptPart { start, len } = match (stated, &padding) {
                (Some(stated), _) => middle_part(full, stated[axis].into(), &padding),
                (None, Padding::Valid) => KeptPart { start: Extent::ZERO, len: full },
                (None, Padding::Explicit(pads)) => {
                    let [before, after] = pads[axis];
                    KeptPart { start: before.into(), len: full - before - after }
                }
                (None, _) => middle_part(full, input[axis] * strides[axis], &padding),
            };
            crop.push(isize::try_from(start.get_signed()).unwrap_or(isize::MAX));
            ensure!(len >= 0, "the output would have size {len}");
            output.push(len);
        }
        Ok(TransposeConv { strides, dilations, crop, output, groups })
    }
}

/// The `len` elements in the middle of `full`. An odd one is cut from the end for `SAME_UPPER`, and otherwise from
/// the start.
fn middle_part(full: Extent, len: Extent, padding: &Padding) -> KeptPart {
    let cut = (full - len).max(0);
    let start = if *padding == Padding::SameUpper { cut / 2 } else { cut - cut / 2 };
    KeptPart { start, len }
}

/// Turns the file's `[inputs, outputs / groups, kernel...]` into the layer's
/// `[outputs, kernel..., inputs / groups]`.
fn filter_by_output(graph: &mut StaticGraph, filter: ValueId, groups: usize) -> Lowered {
    let shape = graph.shape(filter);
    let kernel = spatial_dims(&shape)?;
    let group_inputs = shape[0] / groups;
    let group_outputs = shape[1];
    let split = [groups, group_inputs, group_outputs, kernel.iter().product()];
    let merged = [&[groups.saturating_mul(group_outputs)], kernel, &[group_inputs]].concat();
    graph.rearrange(filter, &split, &[0, 2, 3, 1], &merged)
}
