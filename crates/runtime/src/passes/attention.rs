//! `softmax(scale * query x key' + mask) x value` becomes one layer.

use inferrite_core::layer::{Attention, BinaryOp, CompareOp, MatMul, Softmax, UnaryOp};
use inferrite_core::{Layer, Shape, ValueId};

use super::Editor;
use super::affine::Affine;
use super::magnitudes::is_moderate;
use super::matching::REACH;

/// Swaps heads and positions: from the layout of the products to the layer's, and back.
const SWAP: [usize; 4] = [0, 2, 1, 3];

/// The product of queries and keys, and what is done to it before the softmax.
struct Scores {
    product: ValueId,
    /// In the model's order.
    steps: Vec<Step>,
}

#[derive(Clone, Copy)]
struct Step {
    change: Change,
    /// The shape of the scores at this step. Models regroup their leading axes to suit each mask.
    shape: Shape,
}

#[derive(Clone, Copy)]
enum Change {
    Scale(f64),
    Add(ValueId),
    /// `fill` replaces the scores for which `condition` is `hides_if`.
    Fill {
        condition: ValueId,
        hides_if: bool,
        fill: ValueId,
    },
}

/// The steps so far, as `(0 if hidden, else scale * product) + mask`.
struct Masking {
    scale: f64,
    mask: Option<ValueId>,
    hidden: Option<ValueId>,
}

/// A product of queries and keys, any scales and masks, a softmax and a product with values are one layer.
///
/// What must hold:
/// - A score that a `Select` replaces owes nothing to its key, or to the masks before that. The layer is told
///   which those are, and the model's steps are repeated on the mask in their order, so it overflows where
///   the scores did.
/// - NaN weights are replaced before the product with the values, whose own NaNs and infinities still show.
/// - Factors are [moderate](is_moderate), alone and together: they move past the sum of products.
/// - No operand broadcasts over the heads, and nothing else reads the scores or the weights.
pub fn recognize(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (second, [weights, value]) = plain_product(editor, y)?;
    let weights = editor.sole(same_matrices(editor, editor.sole(weights)?))?;
    let guard = nan_guard(editor, weights);
    let normalized = guard.map_or(weights, |guard| guard.weights);
    let (&Layer::Softmax(Softmax { axis, beta, log: false }), logits) = editor.source(normalized)? else {
        return None;
    };
    let Scores { product, mut steps } = scores(editor, logits, REACH)?;
    let masks = || steps.iter().filter(|step| !matches!(step.change, Change::Scale(_)));
    let is_masked = masks().next().is_some();
    // A softmax subtracts the greatest score before it applies beta, so there the lowest mask cannot overflow.
    if is_masked && beta.abs() > 1.0 {
        return None;
    }
    let (first, [query, key]) = plain_product(editor, product)?;
    let shape =
        masks().map(|step| step.shape).find(|shape| shape.rank() <= 4).unwrap_or(editor.shape(product));
    let unbroadcast = |operand: ValueId| matrices(editor.info(operand).shape()) == matrices(&shape);
    let fits = axis + 1 == editor.info(logits).rank()
        && !second.transpose_a
        && [query, key, value, y].into_iter().all(unbroadcast);
    let ((query_scale, query), (key_scale, key)) = (editor.scaled(query), editor.scaled(key));
    let [batch, heads] = match *shape {
        _ if !fits => return None,
        [_, _] => [1, 1],
        // Heads that were merged into the batch come from a transpose, which this cancels.
        [both, _, _] if is_masked || is_transposed(editor, query) => [1, both],
        [batch, _, _] => [batch, 1],
        [batch, heads, _, _] => [batch, heads],
        _ => return None,
    };

    let mut inputs = Vec::new();
    for (x, across) in [(query, first.transpose_a), (key, !first.transpose_b), (value, second.transpose_b)] {
        let &[.., rows, columns] = &*editor.shape(x) else { return None };
        let x = editor.reshape(x, &[batch, heads, rows, columns])?;
        inputs.push(Some(editor.transpose(x, if across { &[0, 3, 1, 2] } else { &SWAP })?));
    }
    steps.push(Step { change: Change::Scale(beta.into()), shape });
    let mut masking = Masking { scale: query_scale * key_scale, mask: None, hidden: None };
    for step in steps {
        masking = masking.then(editor, step, &shape).filter(|masking| is_moderate(masking.scale))?;
    }
    inputs.extend([masking.mask, masking.hidden, guard.map(|guard| guard.replacement)]);
    let attended = editor.add(Attention { scale: masking.scale as f32 }, inputs)?;
    let (attended, shape) = (editor.transpose(attended, &SWAP)?, editor.shape(y));
    editor.reshape(attended, &shape)
}

impl Masking {
    /// Adds the layers that do a step to the mask, for scores of this shape.
    fn then(mut self, editor: &mut Editor, step: Step, shape: &Shape) -> Option<Self> {
        let regrouped = |editor: &mut Editor, operand: ValueId| {
            if step.shape == *shape {
                return Some(operand);
            }
            if editor.info(operand).elements() == 1 {
                return editor.reshape(operand, &[]);
            }
            let spread = editor.add(Layer::Broadcast(step.shape), [operand])?;
            editor.reshape(spread, shape)
        };
        let joined = |editor: &mut Editor, op: BinaryOp, earlier: Option<ValueId>, new: ValueId| {
            earlier.map_or(Some(new), |earlier| editor.add(op, [earlier, new]))
        };
        match step.change {
            Change::Scale(scale) => {
                self.scale *= scale;
                if let Some(x) = self.mask {
                    self.mask = Some(editor.add_affine(Affine { scale, x, offset: 0.0 })?);
                }
            }
            Change::Add(term) => {
                let term = regrouped(editor, term)?;
                self.mask = Some(joined(editor, BinaryOp::Add, self.mask, term)?);
            }
            Change::Fill { condition, hides_if, fill } => {
                let (condition, fill) = (regrouped(editor, condition)?, regrouped(editor, fill)?);
                let dtype = editor.info(fill).dtype();
                let kept = self.mask.or_else(|| editor.build(|graph| graph.scalar(dtype, 0.0)))?;
                let hidden = if hides_if { condition } else { editor.add(UnaryOp::Not, [condition])? };
                self.mask = Some(editor.add(Layer::Select, [hidden, fill, kept])?);
                self.hidden = Some(joined(editor, BinaryOp::Or, self.hidden, hidden)?);
            }
        }
        Some(self)
    }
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

/// `replacement` where `weights` are NaN, which is how PyTorch provides for a query with every key masked.
#[derive(Clone, Copy)]
struct NanGuard {
    weights: ValueId,
    replacement: ValueId,
}

fn nan_guard(editor: &Editor, value: ValueId) -> Option<NanGuard> {
    let node = editor.producer(value)?;
    let (Layer::Select, &[Some(is_nan), Some(replacement), Some(weights)]) = (&node.layer, &node.inputs[..])
    else {
        return None;
    };
    let test = editor.producer(is_nan)?;
    let tests_weights =
        matches!(test.layer, Layer::Compare(CompareOp::NotEqual)) && test.inputs == [Some(weights); 2];
    // The test reads the weights twice, and the selection once.
    let fits = tests_weights && editor.uses(weights) == 3 && editor.info(weights) == editor.info(value);
    fits.then_some(NanGuard { weights, replacement })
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

/// Follows a value back to a product, through at most `depth` layers that nothing else reads.
fn scores(editor: &Editor, value: ValueId, depth: usize) -> Option<Scores> {
    let node = editor.producer(editor.sole(value)?)?;
    let earlier = |x| scores(editor, x, depth.checked_sub(1)?);
    let changed = |x, change| {
        let mut found = earlier(Some(x).filter(|&x| editor.info(x) == editor.info(value))?)?;
        found.steps.push(Step { change, shape: editor.shape(value) });
        Some(found)
    };
    if let Some(step) = editor.affine_step(value).filter(|step| step.offset == 0.0) {
        return changed(step.x, Change::Scale(step.scale));
    }
    match (&node.layer, &node.inputs[..]) {
        (Layer::MatMul(_), _) => {
            plain_product(editor, value).map(|_| Scores { product: value, steps: Vec::new() })
        }
        (Layer::Reshape(_), _) => earlier(Some(same_matrices(editor, value)).filter(|&x| x != value)?),
        (Layer::Binary(BinaryOp::Add), &[Some(a), Some(b)]) => {
            changed(a, Change::Add(b)).or_else(|| changed(b, Change::Add(a)))
        }
        (Layer::Select, &[Some(condition), Some(if_true), Some(if_false)]) => {
            changed(if_true, Change::Fill { condition, hides_if: false, fill: if_false })
                .or_else(|| changed(if_false, Change::Fill { condition, hides_if: true, fill: if_true }))
        }
        _ => None,
    }
}
