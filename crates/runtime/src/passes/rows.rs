//! Rows that a slice throws away are not computed.
//!
//! A transformer that classifies reads one position of its last block's result, and little in that block mixes
//! positions.

use std::collections::BTreeMap;

use inferrite_core::layer::{Attention, DynamicRange, SliceAxis};
use inferrite_core::{Layer, Node, ValueId};

use super::Editor;

/// A slice moves above this many layers at most, which bounds the work for each.
const MAX_LAYERS: usize = 32;

/// A value, and the axis along which only a part of it is wanted.
type Wanted = (ValueId, usize);

/// Moves a slice of one axis above the layers that only it depends on, if a product is among them.
///
/// Each of them must compute a position from that position of its inputs alone, so the kept rows come from the
/// same numbers. A product that quantizes its input by the range of the whole tensor does not.
pub fn hoist_slice(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Slice(axes), x) = editor.source(y)? else { return None };
    let shape = editor.shape(x);
    let mut cut = axes.iter().enumerate().filter(|&(axis, part)| *part != SliceAxis::range(0..shape[axis]));
    let (Some((axis, &part)), None) = (cut.next(), cut.next()) else { return None };
    let narrowed = narrowable(editor, (x, axis)).filter(|_| 2 * part.len <= shape[axis])?;

    let mut parts: BTreeMap<Wanted, ValueId> = BTreeMap::new();
    for (wanted @ (value, axis), requests) in narrowed.into_iter().rev() {
        let (mut layer, mut inputs) = editor.parts(value)?;
        for (index, axis) in requests {
            let input = (inputs[index]?, axis);
            let own = parts.get(&input).copied().or_else(|| slice(editor, input, part))?;
            parts.insert(input, own);
            inputs[index] = Some(own);
        }
        if let Layer::Reshape(dims) = &mut layer {
            *dims = editor.shape(value).with(axis, part.len).ok()?.iter().map(|&dim| dim as i64).collect();
        }
        parts.insert(wanted, editor.add_like(value, layer, inputs)?);
    }
    parts.get(&(x, axis)).copied()
}

fn slice(editor: &mut Editor, (x, axis): Wanted, part: SliceAxis) -> Option<ValueId> {
    let mut axes: Vec<_> = editor.shape(x).iter().map(|&extent| SliceAxis::range(0..extent)).collect();
    axes[axis] = part;
    editor.add(Layer::Slice(axes), [x])
}

/// Which inputs of a layer a part of its result needs only a part of, and along which of their axes.
type Requests = Vec<(usize, usize)>;

/// The values of which no reader needs more than the part, latest first, with what each asks of its inputs.
fn narrowable(editor: &Editor, start: Wanted) -> Option<Vec<(Wanted, Requests)>> {
    // The latest layer comes first, so that all of a value's readers have been counted when its turn comes.
    let mut readers = BTreeMap::from([((editor.position(start.0), start), 1)]);
    let (mut found, mut saves_products) = (Vec::new(), false);
    while let Some(((_, wanted @ (value, axis)), count)) = readers.pop_last()
        && found.len() < MAX_LAYERS
    {
        let Some(node) = editor.producer(value).filter(|_| count == editor.uses(value)) else { continue };
        let Some(requests) = requests(editor, node, axis) else { continue };
        for &(index, axis) in &requests {
            let input = node.inputs[index]?;
            *readers.entry((editor.position(input), (input, axis))).or_default() += 1;
        }
        saves_products |= matches!(node.layer, Layer::MatMul(_) | Layer::Attention(_));
        found.push((wanted, requests));
    }
    saves_products.then_some(found)
}

/// What a node asks of its inputs, unless it mixes the positions along this axis of its result.
fn requests(editor: &Editor, node: &Node, axis: usize) -> Option<Requests> {
    let result = editor.shape(node.outputs[0]);
    // The axis of an operand that broadcasts, unless it repeats along it.
    let aligned = |index: usize, from_end: usize| {
        let shape = editor.shape((*node.inputs.get(index)?)?);
        shape.rank().checked_sub(from_end).filter(|&own| shape[own] != 1).map(|own| (index, own))
    };
    let from_end = result.rank() - axis;
    let of_each = || (0..node.inputs.len()).filter_map(|index| aligned(index, from_end)).collect();
    match &node.layer {
        Layer::Unary(_) | Layer::Binary(_) | Layer::Cast(_) | Layer::Quantize(_) | Layer::Dequantize(_) => {
            Some(of_each())
        }
        Layer::LayerNorm(norm) if !norm.axes.contains(axis) => Some(of_each()),
        Layer::MatMul(product) if from_end == 2 && !product.transpose_a => {
            (product.dynamic_range == DynamicRange::PerRow).then(|| Vec::from_iter(aligned(0, 2)))
        }
        Layer::Attention(_) if axis == 1 => {
            let masks =
                [Attention::MASK, Attention::HIDDEN].into_iter().filter_map(|index| aligned(index, 2));
            Some([(0, 1)].into_iter().chain(masks).collect())
        }
        Layer::Reshape(_) => {
            let shape = editor.shape(node.inputs[0]?);
            (0..shape.rank()).find(|&own| shape.around(own) == result.around(axis)).map(|own| vec![(0, own)])
        }
        _ => None,
    }
}
