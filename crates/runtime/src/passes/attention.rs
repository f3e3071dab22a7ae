//! `softmax(scale * query x key' + mask) x value` becomes one layer.

use inferrite_core::layer::{Attention, BinaryOp, CompareOp, MatMul, Softmax};
use inferrite_core::{Layer, Shape, ValueId};

use super::Editor;
use super::affine::Affine;
use super::matching::REACH;

/// Swaps heads and positions: from the layout of the products to the layer's, and back.
const SWAP: [usize; 4] = [0, 2, 1, 3];

/// Below this, adding a score changes nothing, so it is all one whether a mask replaces it or is added to it.
const HIDDEN: f64 = -1e30;

/// What is done to the product of queries and keys.
struct Scores {
    product: ValueId,
    scale: f64,
    /// Each with the scores that it was applied to.
    masks: Vec<(Mask, ValueId)>,
}

#[derive(Clone, Copy)]
enum Mask {
    Added(Affine),
    /// The inputs of a `Select`, without the scores.
    Filled([Option<ValueId>; 3]),
}

pub fn recognize(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (second, [weights, value]) = plain_product(editor, y)?;
    let weights = editor.sole(same_matrices(editor, editor.sole(weights)?))?;
    let (normalized, is_guarded) = without_nans(editor, weights).map_or((weights, false), |x| (x, true));
    let (&Layer::Softmax(Softmax { axis, beta, log: false }), logits) = editor.source(normalized)? else {
        return None;
    };
    let scores = scores(editor, logits, beta.into(), REACH)?;
    let (first, [query, key]) = plain_product(editor, scores.product)?;
    let masked = scores.masks.iter().map(|mask| editor.shape(mask.1)).find(|shape| shape.rank() <= 4);
    let shape = masked.unwrap_or(editor.shape(scores.product));
    let unbroadcast = |operand: ValueId| matrices(editor.info(operand).shape()) == matrices(&shape);
    let fits = axis + 1 == editor.info(logits).rank()
        && !second.transpose_a
        && [query, key, value, y].into_iter().all(unbroadcast);
    let ((query_scale, query), (key_scale, key)) = (editor.scaled(query), editor.scaled(key));
    let [batch, heads] = match *shape {
        _ if !fits => return None,
        [_, _] => [1, 1],
        // Heads that were merged into the batch come from a transpose, which this cancels.
        [both, _, _] if !scores.masks.is_empty() || is_transposed(editor, query) => [1, both],
        [batch, _, _] => [batch, 1],
        [batch, heads, _, _] => [batch, heads],
        _ => return None,
    };

    let mut inputs = Vec::with_capacity(4);
    for (x, across) in [(query, first.transpose_a), (key, !first.transpose_b), (value, second.transpose_b)] {
        let &[.., rows, columns] = &*editor.shape(x) else { return None };
        let x = editor.reshape(x, &[batch, heads, rows, columns])?;
        inputs.push(editor.transpose(x, if across { &[0, 3, 1, 2] } else { &SWAP })?);
    }
    for (mask, applied_to) in scores.masks {
        let mut mask = additive(editor, mask, y)?;
        if editor.shape(applied_to) != shape {
            mask = editor.add(Layer::Broadcast(editor.shape(applied_to)), [mask])?;
            mask = editor.reshape(mask, &shape)?;
        }
        if inputs.len() > 3 {
            mask = editor.add(BinaryOp::Add, [inputs.pop()?, mask])?;
        }
        inputs.push(mask);
    }
    let mut attended =
        editor.add(Attention { scale: (scores.scale * query_scale * key_scale) as f32 }, inputs)?;
    if is_guarded {
        // Weights are NaN for a whole query or not at all, and then so is its result.
        let (is_nan, zero) = (editor.add(CompareOp::NotEqual, [attended; 2])?, zero(editor, y)?);
        attended = editor.add(Layer::Select, [is_nan, zero, attended])?;
    }
    let (attended, shape) = (editor.transpose(attended, &SWAP)?, editor.shape(y));
    editor.reshape(attended, &shape)
}

/// A product of floats that a run computes, without a bias.
fn plain_product(editor: &Editor, y: ValueId) -> Option<(MatMul, [ValueId; 2])> {
    let node = editor.producer(y)?;
    let (&Layer::MatMul(product), &[Some(a), Some(b)]) = (&node.layer, &node.inputs[..]) else { return None };
    (editor.is_float(b) && !editor.is_fixed(b)).then_some((product, [a, b]))
}

/// Whether a value is all or a part of a transpose's result.
fn is_transposed(editor: &Editor, value: ValueId) -> bool {
    let earlier = |&value: &ValueId| match editor.source(value)? {
        (Layer::Reshape(_) | Layer::Slice(_), x) => Some(x),
        _ => None,
    };
    std::iter::successors(Some(value), earlier).take(REACH).any(|value| editor.transposed(value).is_some())
}

/// What a value is with zeros for its NaNs, which is how PyTorch provides for a query with every key masked.
fn without_nans(editor: &Editor, value: ValueId) -> Option<ValueId> {
    let node = editor.producer(value)?;
    let (Layer::Select, &[Some(is_nan), Some(zero), Some(x)]) = (&node.layer, &node.inputs[..]) else {
        return None;
    };
    let test = editor.producer(is_nan)?;
    let tests_x = matches!(test.layer, Layer::Compare(CompareOp::NotEqual)) && test.inputs == [Some(x); 2];
    (tests_x && editor.number(zero) == Some(0.0) && editor.uses(x) == 3).then_some(x)
}

fn zero(editor: &mut Editor, like: ValueId) -> Option<ValueId> {
    let dtype = editor.info(like).dtype();
    editor.build(|graph| graph.scalar(dtype, 0.0))
}

fn matrices(shape: &Shape) -> usize {
    shape.iter().rev().skip(2).product()
}

/// Looks through a reshape that only regroups the leading axes.
fn same_matrices(editor: &Editor, value: ValueId) -> ValueId {
    let source = editor.unshaped(value);
    let [before, after] = [source, value].map(|value| editor.info(value).shape().last_chunk::<2>());
    if before.is_some() && before == after { source } else { value }
}

/// Follows `scale * value` back to a product, through layers that nothing else reads.
fn scores(editor: &Editor, value: ValueId, scale: f64, depth: usize) -> Option<Scores> {
    let node = editor.producer(editor.sole(value)?)?;
    let earlier = |x, scale| scores(editor, x, scale, depth.checked_sub(1)?);
    let masked = |x, mask| {
        let mut found = earlier(Some(x).filter(|&x| editor.info(x) == editor.info(value))?, scale)?;
        found.masks.push((mask, value));
        Some(found)
    };
    if let Some(step) = editor.affine_step(value).filter(|step| step.offset == 0.0) {
        return earlier(step.x, scale * step.scale);
    }
    match node.layer {
        Layer::MatMul(_) => {
            plain_product(editor, value).map(|_| Scores { product: value, scale, masks: Vec::new() })
        }
        Layer::Reshape(_) => earlier(Some(same_matrices(editor, value)).filter(|&x| x != value)?, scale),
        Layer::Binary(op @ BinaryOp::Add) => (editor.either_way(op, value))
            .find_map(|[x, mask]| masked(x, Mask::Added(Affine { scale, x: mask, offset: 0.0 }))),
        Layer::Select if scale > 1e-6 => [(1, 2), (2, 1)].into_iter().find_map(|(kept, filler)| {
            let mut inputs = [node.inputs[0], None, None];
            inputs[filler] =
                node.inputs[filler].filter(|&filler| editor.number(filler).is_some_and(|x| x < HIDDEN));
            masked(inputs[filler].and(node.inputs[kept])?, Mask::Filled(inputs))
        }),
        _ => None,
    }
}

/// Adds what the mask adds to the scores.
fn additive(editor: &mut Editor, mask: Mask, like: ValueId) -> Option<ValueId> {
    match mask {
        Mask::Added(term) => editor.add_affine(term),
        Mask::Filled(inputs) => {
            let zero = zero(editor, like)?;
            editor.add(Layer::Select, inputs.map(|input| input.unwrap_or(zero)))
        }
    }
}
