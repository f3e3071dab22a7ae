//! Layers that move nothing, or whose movements merge.

use inferrite_core::layer::{Coordinates, Gather, ReduceOp, Resize, ResizeAxis, SliceAxis};
use inferrite_core::{Layer, ValueId};

use super::Editor;

/// Nested concatenations merge up to this many parts, so that a long chain of them stays linear.
const MAX_PARTS: usize = 32;

impl Editor<'_> {
    /// `x` with these extents, by at most one reshape from the layer that computed its elements.
    pub fn reshape(&mut self, x: ValueId, dims: &[usize]) -> Option<ValueId> {
        let x = if **self.info(x).shape() == *dims { x } else { self.unshaped(x) };
        self.build(|graph| graph.reshape(x, dims))
    }
}

/// A movement that leaves every element in place is a reshape, and two of a kind are one.
///
/// No number is computed, so this holds for any type and value. A reduction over single elements counts as a
/// movement unless it squares them, and a gather only if its index is in range, so that an error stays one.
pub fn merge(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (layer, x) = editor.source(y)?;
    let keeps_all = editor.info(x).elements() == editor.info(y).elements();
    let only_reshapes = match layer {
        Layer::Reshape(_) => editor.unshaped(x) != x || editor.info(x) == editor.info(y),
        Layer::Broadcast(_) | Layer::Pad(_) => keeps_all,
        Layer::Reduce(reduce) => keeps_all && reduce.op != ReduceOp::SumSquares,
        Layer::Slice(axes) if keeps_all && axes.iter().all(|axis| axis.step == 1) => true,
        Layer::Slice(axes) => return slice_of_slice(editor, x, axes.clone()),
        &Layer::Gather(Gather::Slices { axis, batch_dims: 0 }) => return single_index(editor, y, x, axis),
        &Layer::Concat(axis) => return concat(editor, y, axis),
        Layer::Resize(resize) => return changed_axes(editor, y, x, resize.clone()),
        _ => false,
    };
    only_reshapes.then(|| editor.reshape(editor.unshaped(x), &editor.shape(y)))?
}

fn slice_of_slice(editor: &mut Editor, x: ValueId, mut axes: Vec<SliceAxis>) -> Option<ValueId> {
    let (Layer::Slice(first), x) = editor.source(x)? else { return None };
    for (axis, first) in axes.iter_mut().zip(first) {
        axis.start = first.start.checked_add_signed(axis.start as isize * first.step)?;
        axis.step = if axis.len > 1 { axis.step * first.step } else { 1 };
    }
    editor.add(Layer::Slice(axes), [x])
}

/// Gathering one known index is slicing, which other rules can move.
fn single_index(editor: &mut Editor, y: ValueId, x: ValueId, axis: usize) -> Option<ValueId> {
    let (index, extent) = (editor.number(editor.operand(y, 1)?)?, editor.shape(x)[axis]);
    let index = if index < 0.0 { index + extent as f64 } else { index };
    let index = (0.0..extent as f64).contains(&index).then_some(index as usize)?;
    let part = if extent == 1 { x } else { editor.build(|graph| graph.slice(x, axis, index..index + 1))? };
    editor.reshape(part, &editor.shape(y))
}

/// Leaves out empty parts, and takes the parts of one that is joined along the same axis.
fn concat(editor: &mut Editor, y: ValueId, axis: usize) -> Option<ValueId> {
    let (given, mut parts) = (&editor.producer(y)?.inputs, Vec::new());
    for &part in given.iter().flatten().filter(|&&part| editor.info(part).elements() > 0) {
        let nested = editor.sole(part).and_then(|part| editor.producer(part)).filter(|inner| {
            matches!(inner.layer, Layer::Concat(own) if own == axis) && inner.inputs.len() < MAX_PARTS
        });
        parts.extend_from_slice(nested.map_or(&[Some(part)], |inner| &inner.inputs[..]));
    }
    if let [only] = parts[..] {
        only
    } else {
        (parts != *given).then(|| editor.add(Layer::Concat(axis), parts))?
    }
}

/// Leaves out the axes of a resize along which each element stays in its place.
fn changed_axes(editor: &mut Editor, y: ValueId, x: ValueId, mut resize: Resize) -> Option<ValueId> {
    let stays = |axis: &ResizeAxis| {
        let shifts = matches!(
            axis.coordinates,
            Coordinates::PixelCenter
                | Coordinates::Crop(..)
                | Coordinates::Stepped { align_corners: true, half_pixel: true }
        );
        axis.len == editor.shape(x)[axis.axis] && axis.scale.unwrap_or(1.0) == 1.0 && !shifts
    };
    let before = resize.axes.len();
    resize.axes.retain(|axis| !stays(axis));
    match resize.axes.len() {
        0 => Some(x),
        // A resize of an image's height and width is what backends are best at, even if one of them stays.
        after => (after < before && after > 1).then(|| editor.add_like(y, resize, [x]))?,
    }
}

/// An elementwise layer reads what was broadcast. If that leaves its result smaller, the broadcast follows it.
///
/// Each result is the same function of the same elements, in any type.
pub fn sink_broadcast(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    use Layer::*;
    let node = editor.producer(y)?;
    let repeated =
        |&input: &ValueId| if let Some((Broadcast(_), x)) = editor.source(input) { Some(x) } else { None };
    let elementwise = matches!(node.layer, Unary(_) | Binary(_) | Compare(_) | Select | Cast(_));
    node.inputs.iter().flatten().filter(|_| elementwise).find_map(repeated)?;
    let inputs: Vec<_> =
        node.inputs.iter().flatten().map(|input| repeated(input).unwrap_or(*input)).collect();
    let (small, shape) = (editor.add_like(y, node.layer.clone(), inputs)?, editor.shape(y));
    if editor.info(small).elements() == shape.elements() {
        return editor.reshape(small, &shape);
    }
    editor.add(Broadcast(shape), [small])
}
