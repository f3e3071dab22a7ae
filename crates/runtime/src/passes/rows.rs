//! Slice pushdown: rows that a slice throws away are not computed.
//!
//! A transformer that classifies reads one position of its last block's result, and little in that block mixes
//! positions. So the slice can move up to the block's inputs:
//!
//! ```text
//! x ─ matmul ─ gelu ─ matmul ─ slice ─ y    =>    x ─ slice ─ matmul ─ gelu ─ matmul ─ y
//! ```
//!
//! The rule first walks backwards to find the layers of which only the slice is needed, and then rebuilds those
//! forwards, on sliced inputs.

use std::collections::BTreeMap;

use inferrite_core::layer::{Attention, DynamicRange, KeyWindow};
use inferrite_core::{Layer, Node, ValueId};

use super::editor::Editor;

/// A slice moves above this many layers at most, which bounds the work for each.
const MAX_LAYERS: usize = 32;

/// The axis of the queries' positions, in the first input and in the result of an [`Attention`].
const QUERY_AXIS: usize = 1;

/// A value of which only the slice along `axis` is needed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Demand {
    value: ValueId,
    axis: usize,
}

/// An input of a layer of which only the slice along `axis` is needed.
struct SlicedInput {
    index: usize,
    axis: usize,
}

/// A layer that the slice moves above.
struct SlicedLayer {
    result: Demand,
    /// Its other inputs are needed whole.
    inputs: Vec<SlicedInput>,
}

/// `slice(layers(x))  =>  layers(slice(x))`, for a slice that keeps at most half of one axis.
///
/// What must hold:
/// - Nothing but the slice depends on those layers, and a matrix product or an attention is among them.
/// - Each computes a position from that position of its inputs alone, so the kept rows come from the same numbers.
///   A product that quantizes its input by the range of the whole tensor does not.
pub fn hoist_slice(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Slice(axes), x) = editor.layer_and_input(y)? else { return None };
    // No layer lies above the slice of an input, such as a cache's. Asking for its size would only split a family.
    editor.producer(x)?;
    let shape = editor.shape(x);
    let mut cut_axes = axes.iter().enumerate().filter(|&(axis, kept)| !kept.is_whole(shape.extent(axis)));
    let (Some((axis, &kept)), None) = (cut_axes.next(), cut_axes.next()) else { return None };
    if kept.len * 2 > shape.extent(axis) {
        return None;
    }
    let root = Demand { value: x, axis };

    let mut slices: BTreeMap<Demand, ValueId> = BTreeMap::new();
    for SlicedLayer { result, inputs: sliced_inputs } in sliceable_layers(editor, root)?.into_iter().rev() {
        let (layer, mut inputs) = editor.clone_producer(result.value)?;
        for SlicedInput { index, axis } in sliced_inputs {
            let demand = Demand { value: inputs[index]?, axis };
            let slice = slices.get(&demand).copied().or_else(|| editor.slice(demand.value, axis, kept))?;
            slices.insert(demand, slice);
            inputs[index] = Some(slice);
        }
        let sliced = match layer {
            Layer::Reshape(_) => {
                editor.reshape(inputs[0]?, &editor.shape(result.value).with(result.axis, kept.len).ok()?)
            }
            layer => editor.add_like(result.value, layer, inputs),
        };
        slices.insert(result, sliced?);
    }
    slices.get(&root).copied()
}

/// The layers above `root` of whose results no user needs more than the slice, latest first. `None` unless one of
/// them multiplies matrices, since little is saved otherwise.
fn sliceable_layers(editor: &Editor, root: Demand) -> Option<Vec<SlicedLayer>> {
    // How many uses of each value need only the slice. The map is ordered by the producer's position, and the
    // latest is taken first, so all of a value's users have been counted when its turn comes.
    let key = |demand: Demand| (editor.producer_position(demand.value), demand);
    let mut sliced_uses = BTreeMap::from([(key(root), 1)]);
    let mut layers = Vec::new();
    let mut saves_products = false;
    while let Some(((_, result), uses)) = sliced_uses.pop_last()
        && layers.len() < MAX_LAYERS
    {
        if uses == editor.uses(result.value)
            && let Some(node) = editor.producer(result.value)
            && let Some(inputs) = sliced_inputs(editor, node, result.axis)
        {
            for &SlicedInput { index, axis } in &inputs {
                *sliced_uses.entry(key(Demand { value: node.inputs[index]?, axis })).or_default() += 1;
            }
            saves_products |= node.layer.multiplies_matrices();
            layers.push(SlicedLayer { result, inputs });
        }
    }
    saves_products.then_some(layers)
}

/// The inputs to slice for a slice of a node's result along `axis`. `None` if the node mixes positions along it.
fn sliced_inputs(editor: &Editor, node: &Node, axis: usize) -> Option<Vec<SlicedInput>> {
    /// A matrix's rows, and a mask's queries, are its second axis from the end.
    const ROWS_FROM_END: usize = 2;

    let result_shape = editor.shape(node.outputs[0]);
    // Broadcasting aligns axes from the end. An input that is broadcast along the axis stays whole.
    let input_axis = |index: usize, from_end: usize| {
        let shape = editor.shape((*node.inputs.get(index)?)?);
        let axis = shape.rank().checked_sub(from_end)?;
        (shape.extent(axis) != 1).then_some(SlicedInput { index, axis })
    };
    let from_end = result_shape.rank() - axis;
    let every_input = || (0..node.inputs.len()).filter_map(|index| input_axis(index, from_end)).collect();
    match &node.layer {
        // These two are elementwise, but they build masks and not activations, so the search ends at them.
        Layer::Compare(_) | Layer::Select => None,
        layer if layer.is_elementwise() => Some(every_input()),
        Layer::LayerNorm(norm) if !norm.axes.contains(axis) => Some(every_input()),
        Layer::MatMul(matmul) => {
            let keeps_rows_apart = !matmul.transpose_a && matmul.dynamic_range != DynamicRange::PerTensor;
            (from_end == ROWS_FROM_END && keeps_rows_apart)
                .then(|| Vec::from_iter(input_axis(0, ROWS_FROM_END)))
        }
        // A window depends on a query's position, which a slice would change.
        Layer::Attention(attention) if axis == QUERY_AXIS && attention.window == KeyWindow::ALL => {
            let mut inputs = vec![SlicedInput { index: 0, axis: QUERY_AXIS }];
            inputs.extend(input_axis(Attention::MASK, ROWS_FROM_END));
            inputs.extend(input_axis(Attention::HIDDEN, ROWS_FROM_END));
            Some(inputs)
        }
        Layer::Reshape(_) => {
            // The input must have the same axis, with as many elements before it and after it.
            let shape = editor.shape(node.inputs[0]?);
            let same_axis = (0..shape.rank())
                .find(|&other| shape.extents_around(other) == result_shape.extents_around(axis))?;
            Some(vec![SlicedInput { index: 0, axis: same_axis }])
        }
        _ => None,
    }
}
