//! Convolves channels that are uniform, the same at every pixel, once and not once for each pixel.
//!
//! Segmentation networks such as DeepLab pool a whole image to one pixel, resize that back to the image's size,
//! concatenate it with other features, and apply a pointwise (1x1) convolution.

use std::ops::Range;

use inferrite_core::layer::{BinaryOp, Conv, Coordinates, WindowAxis};
use inferrite_core::{DataType, Extent, Layer, ValueId};

use super::editor::Editor;

/// An input of the concatenation, and the channels that it fills in the result.
struct Part {
    value: ValueId,
    channels: Range<usize>,
}

/// `conv(concat(a, broadcast(pixel)), w, bias)  =>  conv(a, w for a) + conv(pixel, w for pixel, bias)`
///
/// What must hold:
/// - The convolution is pointwise, with no padding, stride or groups, so that each pixel has the same terms as
///   before in another order.
/// - Its weights are `f32`. Narrower partial sums would be rounded, and quantized ones would need a scale.
pub fn split_convolution(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Conv(conv), concatenated) = editor.layer_and_input(y)? else { return None };
    let weights = editor.operand(y, 1)?;
    let bias = editor.operand(y, 2);
    let shape = editor.shape(concatenated);
    let channel_axis = shape.rank() - 1;
    let concat = editor.producer(editor.single_use(concatenated)?)?;
    let is_pointwise =
        |axis: &WindowAxis<Extent>| axis.kernel == 1 && axis.stride == 1 && axis.output == axis.input;
    let applies = matches!(concat.layer, Layer::Concat(axis) if axis == channel_axis)
        && editor.known(weights)?.info().dtype() == DataType::F32
        && conv.groups == 1
        && conv.window_extents(&shape, &editor.shape(weights)).ok()?.iter().all(is_pointwise);
    if !applies {
        return None;
    }

    let mut uniform = Vec::new();
    let mut varying = Vec::new();
    let mut first_channel = 0;
    for &value in concat.inputs.iter().flatten() {
        let channels = first_channel..first_channel + editor.shape(value)[channel_axis];
        first_channel = channels.end;
        match repeated_pixel(editor, value) {
            Some(pixel) => uniform.push(Part { value: pixel, channels }),
            None => varying.push(Part { value, channels }),
        }
    }
    if uniform.is_empty() {
        return None;
    }
    let conv = conv.clone();
    let per_pixel = convolve_parts(editor, &conv, &varying, weights, None)?;
    let per_image = convolve_parts(editor, &conv, &uniform, weights, bias)?;
    editor.add(BinaryOp::Add, [per_pixel, per_image])
}

/// Adds a convolution of only these parts, with their share of the weights.
fn convolve_parts(
    editor: &mut Editor,
    conv: &Conv,
    parts: &[Part],
    weights: ValueId,
    bias: Option<ValueId>,
) -> Option<ValueId> {
    // Input channels are the last axis of the images and of the weights.
    let axis = editor.info(weights).rank() - 1;
    let mut weight_slices = Vec::new();
    for part in parts {
        weight_slices.push(editor.build(|graph| graph.slice(weights, axis, part.channels.clone()))?);
    }
    let x = editor.add(Layer::Concat(axis), parts.iter().map(|part| part.value))?;
    let weights = editor.add(Layer::Concat(axis), weight_slices)?;
    editor.add(conv.clone(), [Some(x), Some(weights), bias])
}

/// Matches a broadcast or a resize of images that have a single pixel, and returns those.
fn repeated_pixel(editor: &Editor, value: ValueId) -> Option<ValueId> {
    let (layer, x) = editor.layer_and_input(value)?;
    let repeats = match layer {
        Layer::Broadcast(_) => true,
        // These two settings treat positions outside the pixel differently.
        Layer::Resize(resize) => {
            !resize.exclude_outside
                && !resize.axes.iter().any(|axis| matches!(axis.coordinates, Coordinates::Crop(..)))
        }
        _ => false,
    };
    if !repeats {
        return None;
    }
    let [batch, ref spatial @ .., channels] = Vec::from_iter(editor.shape(x).extents())[..] else {
        return None;
    };
    let images = editor.info(value).shape();
    let is_one_pixel = spatial.iter().all(|&size| size == 1);
    let keeps_other_axes = images.rank() == editor.info(x).rank()
        && images.extent(0) == batch
        && images.extents().next_back() == Some(channels);
    (is_one_pixel && keeps_other_axes).then_some(x)
}
