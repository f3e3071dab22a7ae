//! Operators that cut parts out of a tensor, or pad it.

use inferrite_core::layer::{PadMode, SliceAxis};
use inferrite_core::lowering::{Parts, Split};
use inferrite_core::{Extent, Layer, StaticGraph, Tensor, ValueId, ensure};

use super::Operator;
use super::common::{extent_list, listed_axes, optional_int_list, size_list, unless_empty};
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] =
    &[("CenterCropPad", center_crop_pad), ("Pad", pad), ("Slice", slice), ("Split", split)];

/// `x[start:end:step]` along each listed axis.
fn slice(node: &mut OnnxNode) -> Outputs {
    if node.opset < 10 {
        node.move_attr_to_input("starts", 1)?;
        node.move_attr_to_input("ends", 2)?;
        node.move_attr_to_input("axes", 3)?;
    }
    node.lower(|graph, [x, starts, ends], [axes, steps]| {
        let shape = graph.shape(x);
        let starts = extent_list(graph, starts)?;
        let ends = extent_list(graph, ends)?;
        let count = starts.len();
        let axes = listed_axes(&shape, optional_int_list(graph, axes)?.as_deref(), count)?;
        let steps = optional_int_list(graph, steps)?.unwrap_or_else(|| vec![1; count]);
        ensure!(ends.len() == count && steps.len() == count, "starts, ends and steps differ in length");

        let mut slices = SliceAxis::all_of(&shape);
        for (index, axis) in axes.into_iter().enumerate() {
            // Unlike in Python, a backward slice that starts before the first element takes that one.
            let start = starts[index].max(-shape.extent(axis));
            slices[axis] =
                SliceAxis::clamped(shape.extent(axis), Some(start), Some(ends[index]), steps[index])?;
        }
        let is_whole = slices.iter().zip(shape.extents()).all(|(kept, extent)| kept.is_whole(extent));
        if is_whole { Ok(x) } else { graph.slice_axes(x, slices) }
    })
}

/// Cuts an axis into a part for each output: of the sizes that are given, or else of one size.
fn split(node: &mut OnnxNode) -> Outputs {
    if node.opset < 13 {
        node.move_attr_to_input("split", 1)?;
    }
    node.expect_inputs(1, 1)?;
    let axis = node.attr_or("axis", 0)?;
    let count = node.proto.output.len();
    let stated_count = node.attr_or("num_outputs", count)?;
    ensure!(stated_count == count, "num_outputs is {stated_count}, but the node has {count} outputs");
    // From opset 18 on, the last part may be smaller than the others.
    let even_parts = if node.opset < 18 { Parts::Equal(count) } else { Parts::Chunks(count) };

    node.add_layer(Layer::lowering("Split", count, move |graph, inputs| {
        let ([x], [sizes]) = graph.unpack_inputs(inputs)?;
        let parts = match sizes.map(|sizes| extent_list(graph, sizes)).transpose()? {
            Some(sizes) if !sizes.is_empty() => {
                ensure!(sizes.len() == count, "sizes {sizes:?} do not make {count} parts");
                Parts::Sizes(sizes)
            }
            _ => even_parts.clone(),
        };
        graph.node(Split { axis, parts }.into(), vec![Some(x)], &[])
    }))
}

fn pad(node: &mut OnnxNode) -> Outputs {
    let modes = [
        ("constant", PadMode::Constant),
        ("reflect", PadMode::Reflect),
        ("edge", PadMode::Edge),
        ("wrap", PadMode::Wrap),
    ];
    let mode = node.attr_choice("mode", &modes)?;
    if node.opset < 11 {
        node.move_attr_to_input("pads", 1)?;
        if let Some(value) = node.attr::<f32>("value")? {
            node.supply_input(2, Tensor::scalar(value))?;
        }
    }
    node.lower(move |graph, [x, pads], [value, axes]| {
        let shape = graph.shape(x);
        let pads = extent_list(graph, pads)?;
        let axes = optional_int_list(graph, axes)?;
        let count = axes.as_ref().map_or(shape.rank(), Vec::len);
        ensure!(pads.len() == 2 * count, "pads {pads:?} do not fit {count} axes");

        // The pads are what comes before each listed axis, and then what comes after each.
        let mut margins = vec![Margins::default(); shape.rank()];
        for (index, axis) in listed_axes(&shape, axes.as_deref(), count)?.into_iter().enumerate() {
            margins[axis] = Margins { before: pads[index], after: pads[count + index] };
        }
        // Zero is the layer's default, so it needs no input.
        let is_zero = |value| graph.float(value).ok() == Some(0.0);
        let value = match unless_empty(graph, value) {
            Some(value) if mode == PadMode::Constant && !is_zero(value) => {
                Some(graph.cast(value, graph.dtype(x))?)
            }
            _ => None,
        };
        pad_or_crop(graph, x, &margins, mode, value)
    })
}

/// Pads with zeros or crops each listed axis to a size, by equal amounts on both sides. An odd element goes at the
/// end.
fn center_crop_pad(node: &mut OnnxNode) -> Outputs {
    let axes: Option<Vec<i64>> = node.attr("axes")?;
    node.lower(move |graph, [x, sizes], []| {
        let shape = graph.shape(x);
        let sizes = size_list(graph, sizes, "size")?;
        let mut margins = vec![Margins::default(); shape.rank()];
        for (axis, size) in listed_axes(&shape, axes.as_deref(), sizes.len())?.into_iter().zip(sizes) {
            let growth = size as i64 - shape[axis] as i64;
            margins[axis] = Margins { before: (growth / 2).into(), after: (growth - growth / 2).into() };
        }
        pad_or_crop(graph, x, &margins, PadMode::Constant, None)
    })
}

/// How many elements an axis gains at each end. A negative number is cut off.
#[derive(Clone, Copy, Default)]
struct Margins {
    before: Extent,
    after: Extent,
}

/// Crops each axis as its negative margins say, and then pads it as its positive ones say.
fn pad_or_crop(
    graph: &mut StaticGraph,
    mut x: ValueId,
    margins: &[Margins],
    mode: PadMode,
    value: Option<ValueId>,
) -> Lowered {
    let cut = |margin: Extent| if margin < 0 { -margin } else { Extent::ZERO };
    let added = |margin: Extent| margin.max(0);
    let mut kept = SliceAxis::all_of(&graph.shape(x));
    for (axis, &Margins { before, after }) in margins.iter().enumerate() {
        if before < 0 || after < 0 {
            let size = graph.shape(x).extent(axis);
            let removed = cut(before) + cut(after);
            ensure!(removed <= size, "pads [{before}, {after}] remove more than {size} elements");
            kept[axis] = SliceAxis::range(cut(before)..size - cut(after));
        }
    }
    if margins.iter().any(|margins| margins.before < 0 || margins.after < 0) {
        x = graph.slice_axes(x, kept)?;
    }
    if margins.iter().all(|margins| margins.before <= 0 && margins.after <= 0) {
        return Ok(x);
    }
    let amounts: Vec<_> =
        margins.iter().map(|margins| [added(margins.before), added(margins.after)]).collect();
    graph.pad(x, &amounts, mode, value)
}
