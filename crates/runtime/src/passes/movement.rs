//! Simplifies the layers that only move elements: reshapes, slices, concatenations, broadcasts and the like.
//!
//! Transposes have `transposes.rs` and `layout.rs` to themselves.

use inferrite_core::layer::{Coordinates, Gather, ReduceOp, Resize, ResizeAxis, SliceAxis};
use inferrite_core::{Extent, Layer, ToShape, ValueId};

use super::editor::Editor;

/// Nested concatenations merge up to this many parts, so that a long chain of them takes linear time.
const MAX_PARTS: usize = 32;

impl Editor<'_> {
    /// Adds `reshape(x, dims)` unless `x` has that shape, merged with any reshape that `x` comes from.
    pub fn reshape(&mut self, x: ValueId, dims: &(impl ToShape + ?Sized)) -> Option<ValueId> {
        let shape = dims.to_shape().ok()?;
        let x = if self.shape(x) == shape { x } else { self.skip_reshape(x) };
        self.build(|graph| graph.reshape(x, &shape))
    }

    /// Adds a slice that cuts one axis.
    pub fn slice(&mut self, x: ValueId, axis: usize, kept: SliceAxis) -> Option<ValueId> {
        let mut axes = SliceAxis::all_of(&self.shape(x));
        axes[axis] = kept;
        self.add(Layer::Slice(axes), [x])
    }
}

/// ```text
/// reshape(reshape(x))                                            =>  reshape(x), or x
/// a broadcast, pad, slice or reduction that keeps every element  =>  reshape(x), or x
/// ```
///
/// No number is computed, so this holds for any type and value. A reduction over single elements counts as a
/// movement unless it squares them.
///
/// It also tries [`merge_slices`], [`gather_to_slice`], [`flatten_concat`] and [`drop_unchanged_axes`].
pub fn merge(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (layer, x) = editor.layer_and_input(y)?;
    let keeps_size = || editor.info(x).volume() == editor.info(y).volume();
    let becomes_reshape = match layer {
        Layer::Reshape(_) => editor.skip_reshape(x) != x || editor.info(x) == editor.info(y),
        Layer::Broadcast(_) | Layer::Pad(_) => keeps_size(),
        Layer::Reduce(reduce) => keeps_size() && reduce.op != ReduceOp::SumSquares,
        Layer::Slice(axes) if keeps_size() && axes.iter().all(|axis| axis.step == 1) => true,
        Layer::Slice(axes) => return merge_slices(editor, x, axes.clone()),
        &Layer::Gather(Gather::Slices { axis, batch_dims: 0 }) => return gather_to_slice(editor, y, x, axis),
        &Layer::Concat(axis) => return flatten_concat(editor, y, axis),
        Layer::Resize(resize) => return drop_unchanged_axes(editor, y, x, resize.clone()),
        _ => false,
    };
    if !becomes_reshape {
        return None;
    }
    editor.reshape(editor.skip_reshape(x), &editor.shape(y))
}

/// `slice(slice(x))  =>  slice(x)`, where `axes` are those of the outer slice, and `sliced` is its input.
fn merge_slices(editor: &mut Editor, sliced: ValueId, mut axes: Vec<SliceAxis>) -> Option<ValueId> {
    let (Layer::Slice(inner_axes), x) = editor.layer_and_input(sliced)? else { return None };
    for (outer, inner) in axes.iter_mut().zip(inner_axes) {
        outer.start = inner.start + outer.start * inner.step;
        let step = outer.step * inner.step;
        outer.step = if step == 1 || outer.len > 1 { step } else { 1 };
    }
    editor.add(Layer::Slice(axes), [x])
}

/// `gather(x, one constant index)  =>  reshape(slice(x))`, since other rules can move a slice.
///
/// The index must be in range, so that a model that would fail still does.
fn gather_to_slice(editor: &mut Editor, y: ValueId, x: ValueId, axis: usize) -> Option<ValueId> {
    let size = editor.shape(x).extent(axis);
    let index = Extent::from(editor.scalar_value(editor.operand(y, 1)?)? as i64);
    let index = if index < 0 { index + size } else { index };
    if index < 0 || index >= size {
        return None;
    }
    let slice = if size == 1 { x } else { editor.slice(x, axis, SliceAxis::range(index..index + 1))? };
    editor.reshape(slice, &editor.shape(y))
}

/// ```text
/// concat(a, concat(b, c))  =>  concat(a, b, c)    along the same axis
/// concat(a, empty, b)      =>  concat(a, b)
/// concat(a)                =>  a
/// ```
fn flatten_concat(editor: &mut Editor, y: ValueId, axis: usize) -> Option<ValueId> {
    let inputs = &editor.producer(y)?.inputs;
    let mut parts = Vec::new();
    for &part in inputs.iter().flatten().filter(|&&part| !editor.info(part).is_empty()) {
        if let Some(inner) = editor.producer(part)
            && matches!(inner.layer, Layer::Concat(inner_axis) if inner_axis == axis)
            && inner.inputs.len() < MAX_PARTS
            && editor.is_single_use(part)
        {
            parts.extend_from_slice(&inner.inputs);
        } else {
            parts.push(Some(part));
        }
    }
    match parts[..] {
        [only] => only,
        _ if parts == *inputs => None,
        _ => editor.add(Layer::Concat(axis), parts),
    }
}

/// `resize(x)  =>  resize(x) along fewer axes, or x`: drops the axes along which each element stays in its place.
fn drop_unchanged_axes(editor: &mut Editor, y: ValueId, x: ValueId, mut resize: Resize) -> Option<ValueId> {
    let is_unchanged = |axis: &ResizeAxis| {
        // These sample between the input's pixels even at a scale of 1.
        let shifts = matches!(
            axis.coordinates,
            Coordinates::PixelCenter
                | Coordinates::Crop(..)
                | Coordinates::Stepped { align_corners: true, half_pixel: true }
        );
        axis.len == editor.shape(x).extent(axis.axis) && axis.scale.unwrap_or(1.0) == 1.0 && !shifts
    };
    let original_count = resize.axes.len();
    resize.axes.retain(|axis| !is_unchanged(axis));
    match resize.axes.len() {
        0 => Some(x),
        // Backends are best at resizing an image's height and width together, even if one of them is unchanged.
        1 => None,
        count if count == original_count => None,
        _ => editor.add_like(y, resize, [x]),
    }
}

/// `f(broadcast(x), ..)  =>  broadcast(f(x, ..))`, for an elementwise `f`.
///
/// The outer broadcast goes if the other operands give the result its full size anyway. Each result is the same
/// function of the same elements, in any type.
pub fn sink_broadcast(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let node = editor.producer(y)?;
    // These two are elementwise, but their scales may run along an axis that the smaller tensor lacks.
    let may_have_per_axis_scales = matches!(node.layer, Layer::Quantize(_) | Layer::Dequantize(_));
    if !node.layer.is_elementwise() || may_have_per_axis_scales {
        return None;
    }
    let skip_broadcast = |input: ValueId| match editor.layer_and_input(input) {
        Some((Layer::Broadcast(_), x)) => x,
        _ => input,
    };
    let inputs = node.inputs.iter().flatten().copied();
    if inputs.clone().all(|input| skip_broadcast(input) == input) {
        return None;
    }
    let small_inputs: Vec<_> = inputs.map(skip_broadcast).collect();
    let small = editor.add_like(y, node.layer.clone(), small_inputs)?;
    let shape = editor.shape(y);
    if editor.info(small).volume() == shape.volume() {
        return editor.reshape(small, &shape);
    }
    editor.add(Layer::Broadcast(shape), [small])
}
