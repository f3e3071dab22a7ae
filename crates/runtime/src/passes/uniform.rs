//! Channels that are the same at every pixel are multiplied once.
//!
//! Segmentation networks pool a whole image, spread the result over it again, and join it to other features.

use std::ops::Range;

use inferrite_core::layer::{BinaryOp, Coordinates, WindowAxis};
use inferrite_core::{DataType, Layer, ValueId};

use super::Editor;

/// A pointwise convolution of joined channels is the sum of one for the uniform parts and one for the rest.
///
/// It must have no padding, stride or groups, so that each pixel has the same terms as before in another order.
/// Its weights must be `f32`: narrower partial sums would be rounded, and quantized ones need a grid.
pub fn split_product(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Conv(conv), joined) = editor.source(y)? else { return None };
    let (weights, bias, shape) = (editor.operand(y, 1)?, editor.operand(y, 2), editor.shape(joined));
    let node = editor.producer(editor.sole(joined)?)?;
    let axis = shape.rank() - 1;
    let in_place = |sweep: &WindowAxis| (sweep.kernel, sweep.stride, sweep.output) == (1, 1, sweep.input);
    let plain = matches!(node.layer, Layer::Concat(own) if own == axis)
        && editor.known(weights)?.info().dtype() == DataType::F32
        && conv.groups == 1
        && conv.window_axes(&shape, &editor.shape(weights)).ok()?.iter().all(in_place);

    let (mut uniform, mut varying, mut start) = (Vec::new(), Vec::new(), 0);
    for &part in node.inputs.iter().flatten().filter(|_| plain) {
        let channels = start..start + editor.shape(part)[axis];
        start = channels.end;
        match pixel(editor, part) {
            Some(pixel) => uniform.push((pixel, channels)),
            None => varying.push((part, channels)),
        }
    }
    if uniform.is_empty() {
        return None;
    }
    let conv = conv.clone();
    let mut product = |parts: Vec<(ValueId, Range<usize>)>, bias: Option<ValueId>| {
        let slice = |(_, channels): &(_, Range<usize>)| {
            editor.build(|graph| graph.slice(weights, axis, channels.clone()))
        };
        let slices: Vec<_> = parts.iter().map(slice).collect::<Option<_>>()?;
        let x = editor.add(Layer::Concat(axis), parts.iter().map(|part| part.0))?;
        let weights = editor.add(Layer::Concat(axis), slices)?;
        editor.add(conv.clone(), [Some(x), Some(weights), bias])
    };
    let terms = [product(varying, None)?, product(uniform, bias)?];
    editor.add(BinaryOp::Add, terms)
}

/// The one pixel of each image that a value repeats.
fn pixel(editor: &Editor, value: ValueId) -> Option<ValueId> {
    let (layer, x) = editor.source(value)?;
    let repeats = match layer {
        Layer::Broadcast(_) => true,
        Layer::Resize(resize) => {
            !resize.exclude_outside
                && !resize.axes.iter().any(|axis| matches!(axis.coordinates, Coordinates::Crop(..)))
        }
        _ => false,
    };
    let (own, whole) = (editor.shape(x), editor.shape(value));
    let last = whole.rank() - 1;
    let single = own.rank() == whole.rank()
        && (0..=last).all(|axis| own[axis] == if axis % last == 0 { whole[axis] } else { 1 });
    (repeats && single).then_some(x)
}
