//! Convolutions and matrix products.

use inferrite_core::layer::{Conv, MatMul, TransposeConv, Window};
use inferrite_core::lowering::FullyConnected;
use inferrite_core::{
    DataType, ElementType, Layer, Quantization, Shape, StaticGraph, ValueId, ensure, invalid,
};

use super::image::{empty_output, window};
use super::{Entry, counts, zeros};
use crate::op::{Lowered, Op, Outputs, options, plain, retyped};
use crate::schema::Padding;

pub const OPERATORS: &[Entry] = &[
    ("BATCH_MATMUL", 2..=2, batch_matmul),
    ("CONV_2D", 2..=3, conv_2d),
    ("CONV_3D", 2..=3, conv_3d),
    ("CONV_3D_TRANSPOSE", 3..=4, transpose_conv_3d),
    ("DEPTHWISE_CONV_2D", 2..=3, depthwise_conv_2d),
    ("FULLY_CONNECTED", 2..=3, fully_connected),
    ("TRANSPOSE_CONV", 3..=4, transpose_conv_2d),
];

fn conv_2d(op: &mut Op) -> Outputs {
    let o = options!(op, Conv2d);
    let window = window(o.padding()?, &[o.stride_h()?, o.stride_w()?], &[o.dilation_h()?, o.dilation_w()?])?;
    let y = conv(op, window, &[0, 1, 2, 3])?;
    op.activate(y, o.activation()?)
}

/// The filter is `[1, height, width, outputs]`. Its shape gives the depth multiplier, as in LiteRT.
fn depthwise_conv_2d(op: &mut Op) -> Outputs {
    let o = options!(op, DepthwiseConv2d);
    let window = window(o.padding()?, &[o.stride_h()?, o.stride_w()?], &[o.dilation_h()?, o.dilation_w()?])?;
    let y = conv(op, window, &[3, 1, 2, 0])?;
    op.activate(y, o.activation()?)
}

/// The filter is `[depth, height, width, inputs, outputs]`.
fn conv_3d(op: &mut Op) -> Outputs {
    let o = options!(op, Conv3d);
    let strides = [o.stride_d()?, o.stride_h()?, o.stride_w()?];
    let window = window(o.padding()?, &strides, &[o.dilation_d()?, o.dilation_h()?, o.dilation_w()?])?;
    let y = conv(op, window, &[4, 0, 1, 2, 3])?;
    op.activate(y, o.activation()?)
}

/// `layout` transposes the file's filter to the layer's.
fn conv(op: &mut Op, window: Window, layout: &'static [usize]) -> Outputs {
    let element = op.output_type()?;
    op.lower_all(1, move |graph, inputs| {
        let [x, filter] = graph.required(inputs)?;
        let filter = graph.transpose(filter, layout)?;
        if let [outputs, ref kernel @ .., _] = **graph.info(filter).shape()
            && let Some(dims) = empty_output(&window, graph.info(x).shape(), kernel, outputs)
        {
            return Ok(vec![zeros(graph, &element, &dims)?]);
        }
        let [channels, depth] =
            [x, filter].map(|value| graph.info(value).shape().last().copied().unwrap_or(0));
        // With one channel in each sum, quantizing the input costs more than integer products save.
        let filter = weights(graph, x, filter, depth > 1)?;
        let conv = Conv { window: window.clone(), groups: channels.checked_div(depth).unwrap_or(1) };
        Ok(vec![product(graph, conv, x, filter, inputs.get(2), &element)?])
    })
}

fn transpose_conv_2d(op: &mut Op) -> Outputs {
    let o = options!(op, TransposeConv);
    let window = window(o.padding()?, &[o.stride_h()?, o.stride_w()?], &[1, 1])?;
    let y = transpose_conv(op, window, o.padding()?, &[0, 1, 2, 3])?;
    op.activate(y, o.activation()?)
}

/// The filter is `[depth, height, width, outputs, inputs]`.
fn transpose_conv_3d(op: &mut Op) -> Outputs {
    let o = options!(op, Conv3d);
    let strides = [o.stride_d()?, o.stride_h()?, o.stride_w()?];
    let window = window(o.padding()?, &strides, &[o.dilation_d()?, o.dilation_h()?, o.dilation_w()?])?;
    let y = transpose_conv(op, window, o.padding()?, &[3, 0, 1, 2, 4])?;
    op.activate(y, o.activation()?)
}

/// The adjoint of the convolution that `window` would make of the output, whose shape is the first input.
fn transpose_conv(op: &mut Op, window: Window, padding: Padding, layout: &'static [usize]) -> Outputs {
    let element = op.output_type()?;
    op.lower_all(1, move |graph, inputs| {
        let [shape, filter, x] = graph.required(inputs)?;
        let shape = Shape::new(&counts(graph, shape, "the output extent")?)?;
        let filter = graph.transpose(filter, layout)?;
        let kernel = *graph.info(filter).shape();
        let fits = shape.rank() == layout.len() && shape.last() == kernel.first();
        ensure!(fits, "the output shape {shape} does not fit filter {kernel}");
        let crop = match padding {
            Padding::Valid => vec![0; layout.len() - 2],
            Padding::Same => {
                (Conv { window: window.clone(), groups: 1 }.window_axes(&shape, &kernel)?.iter())
                    .map(|sweep| sweep.pad_before as isize)
                    .collect()
            }
        };
        let Window { strides, dilations, .. } = window.clone();
        let output = shape[1..shape.rank() - 1].into();
        let filter = weights(graph, x, filter, false)?;
        let conv = TransposeConv { strides, dilations, crop, output, groups: 1 };
        Ok(vec![product(graph, conv, x, filter, inputs.get(3), &element)?])
    })
}

/// Its options are a C struct: the padding (1 for same, 2 for valid), then the strides in width and height.
pub fn mediapipe_transpose_conv(op: &mut Op) -> Outputs {
    let &[padding, stride_w, stride_h, ..] = op.scope.file.custom_options(op.raw)?.as_chunks().0 else {
        return Err(invalid!("its options are too short").into());
    };
    let [padding, stride_w, stride_h] = [padding, stride_w, stride_h].map(i32::from_le_bytes);
    ensure!(matches!(padding, 1 | 2), "padding {padding} is unknown");
    let Window { strides, dilations, .. } = window(Padding::Valid, &[stride_h, stride_w], &[1, 1])?;
    let element = op.output_type()?;
    op.lower(move |graph, [x, filter, bias]| {
        let (image, kernel) = (*graph.info(x).shape(), *graph.info(filter).shape());
        ensure!(image.rank() == 4 && kernel.rank() == 4, "shapes {image} and {kernel} must have rank 4");
        let axis = |axis: usize| {
            let (last, stride) = (image[axis].saturating_sub(1), strides[axis - 1]);
            let trimmed = if padding == 1 { kernel[axis].saturating_sub(last % stride + 1) } else { 0 };
            (trimmed as isize / 2, last.saturating_mul(stride).saturating_add(kernel[axis] - trimmed))
        };
        let (crop, output) = [1, 2].map(axis).into_iter().unzip();
        let conv =
            TransposeConv { strides: strides.clone(), dilations: dilations.clone(), crop, output, groups: 1 };
        let filter = weights(graph, x, filter, false)?;
        product(graph, conv, x, filter, Some(&Some(bias)), &element)
    })
}

fn fully_connected(op: &mut Op) -> Outputs {
    let o = options!(op, FullyConnected);
    inferrite_core::ensure_supported!(o.weights_format()? == 0, "shuffled weights are not supported");
    inferrite_core::ensure_supported!(
        o.quant_spec()?.is_none_or(<[u8]>::is_empty),
        "the option quant_spec is not supported"
    );
    let (keep_dims, element) = (o.keep_dims()?, op.output_type()?);
    let y = op.lower_all(1, move |graph, inputs| {
        let [x, matrix] = graph.required(inputs)?;
        // Without reshapes around it, a backend can fuse the product with what follows.
        let direct = keep_dims && graph.info(x).rank() >= 2 && graph.info(matrix).rank() == 2;
        let layer: Layer =
            if direct { MatMul::FULLY_CONNECTED.into() } else { FullyConnected { keep_dims }.into() };
        let matrix = weights(graph, x, matrix, true)?;
        Ok(vec![product(graph, layer, x, matrix, inputs.get(2), &element)?])
    })?;
    op.activate(y, o.activation()?)
}

fn batch_matmul(op: &mut Op) -> Outputs {
    let o = options!(op, BatchMatMul);
    let matmul = MatMul { transpose_a: o.transpose_a()?, transpose_b: o.transpose_b()?, ..MatMul::default() };
    let element = op.output_type()?;
    op.lower(move |graph, [a, b]| {
        if element.dtype != DataType::I32 {
            return product(graph, matmul, a, b, None, &element);
        }
        // For this type LiteRT gives the whole sums of the stored values, whatever their scales and zero points.
        let (a, b) = (plain(graph, a)?, plain(graph, b)?);
        product(graph, matmul, a, b, None, &DataType::I32.into())
    })
}

/// The weights to multiply `x` by. For a float `x`, 8-bit ones stay integers only if `dynamic_range`.
fn weights(graph: &mut StaticGraph, x: ValueId, mut weights: ValueId, dynamic_range: bool) -> Lowered {
    let input = graph.info(x).element().clone();
    if !input.dtype.is_float() {
        return Ok(weights);
    }
    if let Some(signed) = really_signed(graph.info(weights).element()) {
        weights = graph.layer(Layer::Reinterpret(signed), [weights])?;
    }
    let info = graph.info(weights);
    ensure!(info.is_real(), "weights {info} have no scale");
    let integer = dynamic_range && input.dtype == DataType::F32 && info.dtype().size() == 1;
    if integer { Ok(weights) } else { graph.convert(weights, &input) }
}

/// Early converters labelled the `i8` weights of float operators as `u8`.
pub fn really_signed(weights: &ElementType) -> Option<ElementType> {
    let symmetric = weights.quantization.as_ref().is_some_and(|grid| grid.zero_points() == [0]);
    (weights.dtype == DataType::U8 && symmetric)
        .then(|| ElementType { dtype: DataType::I8, ..weights.clone() })
}

fn product(
    graph: &mut StaticGraph,
    layer: impl Into<Layer>,
    x: ValueId,
    weights: ValueId,
    bias: Option<&Option<ValueId>>,
    element: &ElementType,
) -> Lowered {
    // An empty tensor stands for no bias.
    let bias = bias.copied().flatten().filter(|&bias| graph.info(bias).elements() > 0);
    let (x, weights) = (summand(graph, x, element)?, summand(graph, weights, element)?);
    let bias = bias.map(|bias| fit_bias(graph, x, weights, bias)).transpose()?;
    graph.layer_as(layer, [Some(x), Some(weights), bias], element)
}

/// An operand whose products are summed in the width of `result`. Plain integers would wrap in their own.
fn summand(graph: &mut StaticGraph, x: ValueId, result: &ElementType) -> Lowered {
    let info = graph.info(x);
    let dtype = info.dtype();
    if info.is_real() || !result.dtype.is_integer() || result.dtype.size() <= dtype.size() {
        return Ok(x);
    }
    if dtype.size() == 1 && *result == DataType::I32.into() {
        // Backends have fast products of bytes with exact sums, for quantized types.
        return retyped(graph, x, &ElementType::quantized(dtype, Quantization::per_tensor(1.0, 0)?));
    }
    graph.convert(x, &result.dtype.into())
}

/// The bias as a vector in the units of the sums that it is added to.
fn fit_bias(graph: &mut StaticGraph, x: ValueId, weights: ValueId, bias: ValueId) -> Lowered {
    let bias = graph.reshape(bias, &[graph.info(bias).elements()])?;
    let (input, info) = (graph.info(x).element().clone(), graph.info(bias));
    let (Some(grid), Some(weights)) = (&input.quantization, graph.info(weights).quantization()) else {
        return graph.convert(bias, &input);
    };
    // As in LiteRT, wide integers are added as they are stored, whatever scale the file gives them.
    if matches!(info.dtype(), DataType::I32 | DataType::I64) {
        return Ok(bias);
    }
    let steps: Vec<_> = weights.scales().iter().map(|scale| scale * grid.scale(0)).collect();
    let sums = if input.dtype.size() == 1 { DataType::I32 } else { DataType::I64 };
    let grid = Quantization::per_axis(0, &steps, &vec![0; steps.len()])?;
    graph.convert(bias, &ElementType::quantized(sums, grid))
}
