//! `DeformConv`: a convolution in which an input shifts each tap, at each output pixel, by a fraction of a pixel.
//!
//! 1. The position of every tap is its usual one plus its offset.
//! 2. [`GridSample`] interpolates the image at those positions, and an optional mask scales the samples.
//! 3. The samples form an image with a row for each output pixel and a column for each tap. An ordinary convolution
//!    that is one row high multiplies it by the filter.
//!
//! The channels are in `offset_group` groups, each with offsets of its own. Each group is sampled as a separate
//! image.

use inferrite_core::layer::{Conv, GridSample, Outside, Padding, Sampling, Window, WindowAxis};
use inferrite_core::lowering::Reverse;
use inferrite_core::{Shape, StaticGraph, ValueId, ensure, ensure_supported};

use super::ConvAttributes;
use crate::node::{Lowered, OnnxNode, Outputs};
use crate::ops::common::{in_wide_floats, table, to_channels_first, to_channels_last};

const BILINEAR: GridSample =
    GridSample { interpolation: Sampling::Linear, outside: Outside::Zeros, align_corners: false };

pub fn deform_conv(node: &mut OnnxNode) -> Outputs {
    let attributes = ConvAttributes::read(node)?;
    let offset_groups: usize = node.attr_or("offset_group", 1)?;
    ensure!(offset_groups > 0, "there must be at least one offset group");
    node.lower(move |graph, [x, filter, offsets], [bias, mask]| {
        let conv = attributes.layer(&graph.shape(filter))?;
        ensure_supported!(graph.rank(filter) == 4, "only two spatial axes are supported");
        let [batch, channels, height, width] = graph.dims(x)?;
        let [outputs, group_inputs, _, _] = graph.dims(filter)?;
        let filter = to_channels_last(graph, filter)?;
        let axes = conv.window_axes(&Shape::new(&[batch, height, width, channels])?, &graph.shape(filter))?;
        let geometry = TapGeometry::new(batch.saturating_mul(offset_groups), axes[0], axes[1])?;
        let TapGeometry { images, pixels, taps, .. } = geometry;

        let positions = in_wide_floats(graph, offsets, |graph, offsets| geometry.positions(graph, offsets))?;
        let group_channels = channels / offset_groups;
        let x = graph.reshape(x, &[images, group_channels, height, width])?;
        let x = to_channels_last(graph, x)?;
        let mut samples = graph.layer(BILINEAR, [x, positions])?;
        if let Some(mask) = mask {
            let mask = geometry.by_pixel(graph, mask, 1)?;
            samples = graph.mul(samples, mask)?;
        }

        let samples = graph.reshape(samples, &[batch, offset_groups, pixels, taps, group_channels])?;
        let samples = graph.move_axis(samples, 1, 3)?;
        let samples = graph.reshape(samples, &[batch, pixels, taps, channels])?;
        let filter = graph.reshape(filter, &[outputs, 1, taps, group_inputs])?;
        let product = Conv { window: Window::new(&[1, 1], Padding::Valid), groups: conv.groups };
        let y = graph.layer(product, [Some(samples), Some(filter), bias])?;
        let y = graph.reshape(y, &[batch, geometry.rows.output, geometry.columns.output, outputs])?;
        to_channels_first(graph, y)
    })
}

/// Where the taps lie before they are shifted.
struct TapGeometry {
    /// The batch size times the number of offset groups.
    images: usize,
    rows: WindowAxis,
    columns: WindowAxis,
    /// The number of output pixels.
    pixels: usize,
    taps: usize,
}

impl TapGeometry {
    fn new(images: usize, rows: WindowAxis, columns: WindowAxis) -> Lowered<Self> {
        let pixels = Shape::new(&[rows.output, columns.output])?.elements();
        Ok(Self { images, rows, columns, pixels, taps: rows.kernel * columns.kernel })
    }

    /// The offsets or the mask, which have `parts` numbers for each tap, as `[images, pixels, taps, parts]`.
    fn by_pixel(&self, graph: &mut StaticGraph, numbers: ValueId, parts: usize) -> Lowered {
        let numbers = graph.reshape(numbers, &[self.images, self.taps, parts, self.pixels])?;
        graph.transpose(numbers, &[0, 3, 1, 2])
    }

    /// The shifted taps as [`GridSample`] takes them: `(x, y)` pairs, from -1 to 1 across the image.
    fn positions(&self, graph: &mut StaticGraph, offsets: ValueId) -> Lowered {
        let Self { rows, columns, pixels, taps, .. } = *self;
        let dtype = graph.dtype(offsets);
        // Like the offsets, these two tables have `(y, x)` pairs, in pixels.
        let unshifted = table(graph, dtype, &[pixels, taps, 2], |index| {
            let pixel = index / 2 / taps;
            let tap = index / 2 % taps;
            match index % 2 {
                0 => tap_center(&rows, pixel / columns.output, tap / columns.kernel),
                _ => tap_center(&columns, pixel % columns.output, tap % columns.kernel),
            }
        })?;
        let half_sizes = table(graph, dtype, &[2], |axis| [rows.input, columns.input][axis] as f64 / 2.0)?;

        let offsets = self.by_pixel(graph, offsets, 2)?;
        let positions = graph.add(offsets, unshifted)?;
        let positions = graph.div(positions, half_sizes)?;
        let positions = graph.sub(positions, 1.0)?;
        graph.layer(Reverse { axes: vec![-1] }, [positions])
    }
}

/// How far the centre of the pixel under a tap is from the image's edge.
fn tap_center(axis: &WindowAxis, output: usize, tap: usize) -> f64 {
    (output * axis.stride + tap * axis.dilation) as f64 + 0.5 - axis.pad_before as f64
}
