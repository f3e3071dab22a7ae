//! Recognizes the rotary position embedding as Hugging Face's models spell it, with `rotate_half`.

use inferrite_core::layer::{BinaryOp, Rotary, SliceAxis, UnaryOp};
use inferrite_core::{Extent, Layer, ValueId};

use super::editor::Editor;

/// `x * cos + concat(-second_half(x), first_half(x)) * sin  =>  rotary(x, cos, sin)`
///
/// The halves are those of the last axis. `cos` and `sin` may be any tensors of one shape that have all of that axis,
/// and nothing else may use the two products.
pub fn recognize(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let factors =
        |term| editor.single_use(term).into_iter().flat_map(|term| editor.both_orders(BinaryOp::Mul, term));
    let [x, cos, sin] = editor.both_orders(BinaryOp::Add, y).find_map(|[cos_term, sin_term]| {
        let (x, sin) =
            factors(sin_term).find_map(|[turned, sin]| Some((half_turned(editor, turned)?, sin)))?;
        let [_, cos] = factors(cos_term).find(|&[factor, _]| factor == x)?;
        Some([x, cos, sin])
    })?;
    let depth = editor.shape(x).extents().next_back()?;
    if editor.shape(cos).extents().next_back()? != depth {
        return None;
    }
    editor.add(Rotary { pairs: depth.get() / 2, interleaved: false }, [x, cos, sin])
}

/// Matches `concat(-second_half(x), first_half(x))` on floats, and returns `x`.
fn half_turned(editor: &Editor, value: ValueId) -> Option<ValueId> {
    let node = editor.producer(value)?;
    let (&Layer::Concat(axis), &[Some(negated), Some(first)]) = (&node.layer, &node.inputs[..]) else {
        return None;
    };
    let second = editor.argument(UnaryOp::Neg, negated)?;
    let (_, x) = editor.layer_and_input(first)?;
    let shape = editor.shape(x);
    if axis + 1 != shape.rank() || !editor.is_float(x) || shape != editor.shape(value) {
        return None;
    }
    let half = shape.extent(axis) / 2;
    let is_half_from = |part: ValueId, start: Extent| {
        let mut wanted = SliceAxis::all_of(&shape);
        wanted[axis] = SliceAxis::range(start..start + half);
        matches!(editor.layer_and_input(part), Some((Layer::Slice(axes), whole)) if whole == x && *axes == wanted)
    };
    (is_half_from(first, Extent::ZERO) && is_half_from(second, half)).then_some(x)
}
