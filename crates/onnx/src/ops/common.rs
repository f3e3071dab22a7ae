//! ONNX's conventions that many operators share. Helpers that are not particular to ONNX are methods of
//! [`StaticGraph`].

use inferrite_core::layer::{Axes, Transpose};
use inferrite_core::{
    DataType, Error, ErrorKind, Extent, Layer, Shape, StaticGraph, TensorInfo, ValueId, ensure, invalid,
};

use crate::error::ensure_within_limit;
use crate::node::Lowered;

/// The most elements in a tensor that holds settings, such as a shape or some axes.
const MAX_LIST_LEN: usize = 1 << 16;

/// The most elements in a table that a lowering computes itself.
const MAX_TABLE_ELEMENTS: usize = 1 << 26;

/// The contents of a short list of integers.
#[track_caller]
pub fn int_list(graph: &StaticGraph, list: ValueId) -> Lowered<Vec<i64>> {
    check_list_len(graph, list)?;
    graph.ints(list)
}

/// An [`int_list`] that may follow from open dimensions, which this does not pin.
pub fn extent_list(graph: &StaticGraph, list: ValueId) -> Lowered<Vec<Extent>> {
    check_list_len(graph, list)?;
    graph.extents(list)
}

/// The [`int_list`] of an optional input.
pub fn optional_int_list(graph: &StaticGraph, list: Option<ValueId>) -> Lowered<Option<Vec<i64>>> {
    list.map(|list| int_list(graph, list)).transpose()
}

/// An [`int_list`] of which none may be negative. An error calls the offending one `what`.
#[track_caller]
pub fn size_list(graph: &StaticGraph, list: ValueId, what: &str) -> Lowered<Vec<usize>> {
    check_list_len(graph, list)?;
    graph.sizes(list, what)
}

/// The shape that a tensor's contents spell.
pub fn shape_from(graph: &StaticGraph, list: ValueId) -> Lowered<Shape> {
    Shape::collect(extent_list(graph, list)?)
}

fn check_list_len(graph: &StaticGraph, list: ValueId) -> Lowered<()> {
    let info = graph.info(list);
    ensure_within_limit!(info.volume() <= MAX_LIST_LEN, "expected a short list, found {info}");
    Ok(())
}

/// Exporters often give an empty tensor for an optional input that they mean to leave out.
pub fn unless_empty(graph: &StaticGraph, input: Option<ValueId>) -> Option<ValueId> {
    input.filter(|&input| !graph.info(input).is_empty())
}

/// The axes that an operator's `count` values apply to: those `given`, in their order, or else the first ones.
pub fn listed_axes(shape: &Shape, given: Option<&[i64]>, count: usize) -> Lowered<Vec<usize>> {
    let axes: Vec<_> = match given {
        Some(given) => given.iter().map(|&axis| shape.axis(axis)).collect::<Lowered<_>>()?,
        None => (0..count as i64).map(|axis| shape.axis(axis)).collect::<Lowered<_>>()?,
    };
    ensure!(axes.len() == count, "expected values for {} axes, found {count}", axes.len());
    let distinct = Axes::new(axes.iter().copied())?.iter().count();
    ensure!(distinct == count, "axes {axes:?} repeat");
    Ok(axes)
}

/// A constant whose size the model chooses, with the number `at` each row-major position.
pub fn table(
    graph: &mut StaticGraph,
    dtype: DataType,
    dims: &[usize],
    at: impl FnMut(usize) -> f64,
) -> Lowered {
    let info = TensorInfo::new(dtype, dims)?;
    ensure_within_limit!(
        info.elements() <= MAX_TABLE_ELEMENTS,
        "a table of {info} is above the limit of {MAX_TABLE_ELEMENTS} elements"
    );
    graph.computed(info, at)
}

/// `x` with its axes in the opposite order.
pub fn reverse_axes(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    let sources: Vec<_> = (0..graph.rank(x)).rev().collect();
    graph.transpose(x, &sources)
}

/// Computes a formula in wide floats, and casts its result back to the type of `x`.
///
/// ONNX defines many functions of real numbers on integers too. A type is computed in `f32` if that holds all its
/// values, and otherwise in `f64`.
pub fn in_wide_floats(
    graph: &mut StaticGraph,
    x: ValueId,
    formula: impl FnOnce(&mut StaticGraph, ValueId) -> Lowered,
) -> Lowered {
    let dtype = graph.dtype(x);
    let fits_f32 = dtype.size() <= 2 || dtype == DataType::F32;
    let wide = graph.cast(x, if fits_f32 { DataType::F32 } else { DataType::F64 })?;
    let result = formula(graph, wide)?;
    graph.cast(result, dtype)
}

/// Turns ONNX's `[batch, channels, spatial...]` into the `[batch, spatial..., channels]` that layers take.
pub fn to_channels_last(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    graph.layer(Transpose::to_channels_last(graph.rank(x)), [x])
}

/// The inverse of [`to_channels_last`].
pub fn to_channels_first(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    graph.layer(Transpose::to_channels_first(graph.rank(x)), [x])
}

/// Applies a layer for channels-last images to a channels-first one, which is its first input.
///
/// That puts it between two transposes. The runtime's rewrites cancel those of neighbouring layers.
pub fn apply_to_image(
    graph: &mut StaticGraph,
    layer: impl Into<Layer>,
    x: ValueId,
    other_inputs: &[ValueId],
) -> Lowered {
    let x = to_channels_last(graph, x)?;
    let y = graph.layer(layer, [x].into_iter().chain(other_inputs.iter().copied()))?;
    to_channels_first(graph, y)
}

/// The dimensions of a channels-first image or filter that come after the channels.
#[track_caller]
pub fn spatial_dims(shape: &Shape) -> Lowered<&[usize]> {
    if shape.rank() > 2 { Ok(&shape[2..]) } else { Err(invalid!("shape {shape} has no spatial axes")) }
}

/// For one of this crate's custom layers, if it is given other operands than its lowering connects it to.
pub fn wrong_operands() -> Error {
    Error::new(ErrorKind::Internal, "the layer was given the wrong number of operands")
}
