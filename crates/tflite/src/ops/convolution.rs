//! Convolutions and transposed convolutions. The crate's documentation follows a `CONV_2D` through this file.
//!
//! Every layer takes its filter as `[outputs, kernel..., inputs / groups]`. Operators that store theirs in another
//! order get a transpose, which the graph folds. `product.rs` fits the types of the filter and the bias.

use inferrite_core::layer::{self, Conv, TransposeConv, Window};
use inferrite_core::{Extent, Shape, ValueId, ensure, invalid};

use super::product::{ByteWeights, ProductOperands, add_product, weights_for_input};
use super::window::{empty_output_dims, window};
use super::{OperatorDef, def};
use crate::Result;
use crate::operator::{FileOperator, builtin_options};
use crate::schema::Padding;

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("CONV_2D", 2..=3, conv_2d),
    def("CONV_3D", 2..=3, conv_3d),
    def("CONV_3D_TRANSPOSE", 3..=4, transpose_conv_3d),
    def("DEPTHWISE_CONV_2D", 2..=3, depthwise_conv_2d),
    def("TRANSPOSE_CONV", 3..=4, transpose_conv_2d),
];

/// For each axis of a layer's filter, the axis of the file's filter that it is.
type FilterAxes = &'static [usize];

/// `[outputs, height, width, inputs]`, which is the layers' own order.
const FILTER_2D: FilterAxes = &[0, 1, 2, 3];

/// `[1, height, width, outputs]`
const DEPTHWISE_FILTER: FilterAxes = &[3, 1, 2, 0];

/// `[depth, height, width, inputs, outputs]`
const FILTER_3D: FilterAxes = &[4, 0, 1, 2, 3];

/// `[depth, height, width, outputs, inputs]`
const TRANSPOSED_FILTER_3D: FilterAxes = &[3, 0, 1, 2, 4];

fn conv_2d(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, Conv2d);
    let strides = [options.stride_h()?, options.stride_w()?];
    let dilations = [options.dilation_h()?, options.dilation_w()?];
    let y = conv(op, window(options.padding()?, &strides, &dilations)?, FILTER_2D)?;
    op.activate(y, options.activation()?)
}

/// As in LiteRT, the filter's shape gives the depth multiplier, and the option of that name is ignored.
fn depthwise_conv_2d(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, DepthwiseConv2d);
    let strides = [options.stride_h()?, options.stride_w()?];
    let dilations = [options.dilation_h()?, options.dilation_w()?];
    let y = conv(op, window(options.padding()?, &strides, &dilations)?, DEPTHWISE_FILTER)?;
    op.activate(y, options.activation()?)
}

fn conv_3d(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let y = conv(op, window_3d(op)?, FILTER_3D)?;
    op.activate(y, builtin_options!(op, Conv3d).activation()?)
}

/// `CONV_3D` and `CONV_3D_TRANSPOSE` have the same options.
fn window_3d(op: &FileOperator) -> Result<Window> {
    let options = builtin_options!(op, Conv3d);
    let strides = [options.stride_d()?, options.stride_h()?, options.stride_w()?];
    let dilations = [options.dilation_d()?, options.dilation_h()?, options.dilation_w()?];
    window(options.padding()?, &strides, &dilations)
}

/// Adds the lowering of an operator on `(x, filter, bias?)` to a [`Conv`].
fn conv(op: &mut FileOperator, window: Window, filter_axes: FilterAxes) -> Result<Vec<ValueId>> {
    let output_type = op.output_type()?;
    op.lower_with_optional(move |graph, [x, filter], [bias]| {
        let filter = graph.transpose(filter, filter_axes)?;
        let [output_channels, ref kernel @ .., channels_per_group] = *graph.shape(filter) else {
            return Err(invalid!("the filter {} has too few dimensions", graph.info(filter)));
        };
        if let Some(dims) = empty_output_dims(&window, &graph.shape(x), kernel, output_channels) {
            return graph.zeros(output_type.clone(), &dims);
        }
        // The file does not say how many groups there are. The layer's shape rule checks that these fit.
        let input_channels = graph.shape(x).last().copied().unwrap_or(0);
        let groups = input_channels.checked_div(channels_per_group).unwrap_or(1);

        // With one channel in each sum, quantizing a float input costs more than integer products save.
        let byte_weights = if channels_per_group > 1 { ByteWeights::Keep } else { ByteWeights::Dequantize };
        let weights = weights_for_input(graph, x, filter, byte_weights)?;
        let conv = Conv { window: window.clone(), groups };
        add_product(graph, conv, ProductOperands { x, weights, bias }, &output_type)
    })
}

fn transpose_conv_2d(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, TransposeConv);
    let window = window(options.padding()?, &[options.stride_h()?, options.stride_w()?], &[1, 1])?;
    let y = transpose_conv(op, window, FILTER_2D)?;
    op.activate(y, options.activation()?)
}

fn transpose_conv_3d(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let y = transpose_conv(op, window_3d(op)?, TRANSPOSED_FILTER_3D)?;
    op.activate(y, builtin_options!(op, Conv3d).activation()?)
}

/// Adds the lowering of an operator on `(output_shape, filter, x, bias?)` to a [`TransposeConv`].
///
/// The operator is defined as the gradient of a convolution that slides `window` over the output. What that
/// convolution would pad, this one crops.
fn transpose_conv(op: &mut FileOperator, window: Window, filter_axes: FilterAxes) -> Result<Vec<ValueId>> {
    let output_type = op.output_type()?;
    op.lower_with_optional(move |graph, [output_shape, filter, x], [bias]| {
        let output_shape = Shape::new(&graph.sizes(output_shape, "the output's dimension")?)?;
        let filter = graph.transpose(filter, filter_axes)?;
        let filter_shape = graph.shape(filter);
        let fits = output_shape.rank() == filter_axes.len() && output_shape.last() == filter_shape.first();
        ensure!(fits, "the output shape {output_shape} does not fit filter {filter_shape}");

        let spatial = &output_shape[1..output_shape.rank() - 1];
        let crop = if window.padding == layer::Padding::Valid {
            vec![0; spatial.len()]
        } else {
            let forward = Conv { window: window.clone(), groups: 1 };
            let axes = forward.window_axes(&output_shape, &filter_shape)?;
            axes.iter().map(|axis| axis.pad_before as isize).collect()
        };
        let Window { strides, dilations, .. } = window.clone();
        let conv = TransposeConv {
            strides,
            dilations,
            crop,
            output: spatial.iter().copied().map(Extent::from).collect(),
            groups: 1,
        };
        let weights = weights_for_input(graph, x, filter, ByteWeights::Dequantize)?;
        add_product(graph, conv, ProductOperands { x, weights, bias }, &output_type)
    })
}

/// MediaPipe's `Convolution2DTransposeBias`, on `(x, filter, bias)`. It works out its output's shape itself.
pub fn mediapipe_transpose_conv(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    // The options are the bytes of a C struct, which starts with three `int`s.
    let &[padding, stride_w, stride_h, ..] = op.file().custom_options(op.raw)?.as_chunks().0 else {
        return Err(invalid!("its options are too short").into());
    };
    let padding = match i32::from_le_bytes(padding) {
        1 => Padding::Same,
        2 => Padding::Valid,
        other => return Err(invalid!("padding {other} is unknown").into()),
    };
    let Window { strides, dilations, .. } =
        window(padding, &[stride_h, stride_w].map(i32::from_le_bytes), &[1, 1])?;
    let output_type = op.output_type()?;
    op.lower(move |graph, [x, filter, bias]| {
        let [_, height, width, _] = graph.dims(x)?;
        let [_, kernel_height, kernel_width, _] = graph.dims(filter)?;
        let mut crop = Vec::new();
        let mut output = Vec::new();
        for (extent, kernel, stride) in
            [(height, kernel_height, strides[0]), (width, kernel_width, strides[1])]
        {
            let last_index = extent.saturating_sub(1);
            // For `SAME`, MediaPipe crops by the padding that a convolution of the input would get. TFLite's own
            // operator crops by that of the output.
            let total_crop = match padding {
                Padding::Same => kernel.saturating_sub(last_index % stride + 1),
                Padding::Valid => 0,
            };
            crop.push(total_crop as isize / 2);
            output.push(last_index.saturating_mul(stride).saturating_add(kernel - total_crop).into());
        }
        let conv =
            TransposeConv { strides: strides.clone(), dilations: dilations.clone(), crop, output, groups: 1 };
        let weights = weights_for_input(graph, x, filter, ByteWeights::Dequantize)?;
        add_product(graph, conv, ProductOperands { x, weights, bias: Some(bias) }, &output_type)
    })
}
