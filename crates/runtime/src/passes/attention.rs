//! Recognizes scaled dot-product attention, and makes it one [`Attention`] layer.
//!
//! ```text
//! query ─┐        scores                              weights
//!      matmul ─► scale, cap, add a mask,  ─► softmax ─► [replace NaN] ─► matmul ─► y
//! key ───┘       fill, reshape: any of them                      value ───┘
//! ```
//!
//! The rule matches this backwards from `y`. The layer takes one scale, one mask to add and one set of hidden
//! scores, so [`Masking`] then reduces whatever the model does to its scores to those three. `heads.rs` finds the
//! keys and values as they were before the model transposed and repeated them.

use inferrite_core::layer::{Attention, BinaryOp, CompareOp, Softmax, UnaryOp};
use inferrite_core::{Extent, Layer, Shape, ValueId};

use super::affine::Affine;
use super::editor::Editor;
use super::heads::{SWAP_HEADS_AND_POSITIONS, add_attention, comes_from_transpose};
use super::magnitudes::is_safe_factor;
use super::matching::MAX_DEPTH;

/// `softmax(adjusted(query x key')) x value  =>  attention(query, key, value, mask, hidden)`
///
/// What must hold:
/// - A score that a `Select` replaces owes nothing to its key, or to the masks before that. The layer is told
///   which those are, and the model's adjustments are repeated on the mask in their order, so it overflows where
///   the scores did.
/// - NaN weights are replaced before the product with the values, whose own NaNs and infinities still show.
/// - Factors are [safe](is_safe_factor), alone and together: they move past the sum of products.
/// - Keys and values broadcast, if at all, as one head for each item of the batch.
/// - Nothing else uses the scores or the weights.
pub fn recognize(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let pattern = Pattern::find(editor, y)?;
    let query = editor.absorbable_scale(pattern.query.tensor);
    let key = editor.absorbable_scale(pattern.key.tensor);
    let [batch, heads] = pattern.batch_and_heads(editor, query.x)?;
    let key_heads = if pattern.shares_one_head { Extent::ONE } else { heads };

    let query_heads_first = Matrices { tensor: query.x, ..pattern.query }.by_head(editor, batch, heads)?;
    let mut inputs = vec![
        Some(editor.transpose(query_heads_first, &SWAP_HEADS_AND_POSITIONS)?),
        Some(Matrices { tensor: key.x, ..pattern.key }.by_head(editor, batch, key_heads)?),
        Some(pattern.value.by_head(editor, batch, key_heads)?),
    ];
    let mut masking = Masking { scale: query.scale * key.scale, softcap: None, mask: None, hidden: None };
    for adjustment in pattern.adjustments {
        masking.apply(editor, adjustment, &pattern.scores_shape)?;
        if !is_safe_factor(masking.scale) || !masking.softcap.is_none_or(is_safe_factor) {
            return None;
        }
    }
    inputs.extend([masking.mask, masking.hidden, pattern.nan_weight]);
    let softcap = masking.softcap.map(|softcap| softcap as f32);
    let attention = Attention { softcap, heads_first: true, ..Attention::new(masking.scale as f32) };
    let attended = add_attention(editor, attention, inputs)?;
    let heads_first = editor.transpose(attended, &SWAP_HEADS_AND_POSITIONS)?;
    editor.reshape(heads_first, &editor.shape(y))
}

/// The parts of an attention as the model has them.
struct Pattern {
    query: Matrices,
    key: Matrices,
    value: Matrices,
    /// What happens to the scores, in the model's order. The last is the softmax's beta.
    adjustments: Vec<Adjustment>,
    /// Whether any of those is a mask or a fill.
    is_masked: bool,
    /// Whether the products broadcast one head of keys and values to all heads.
    shares_one_head: bool,
    /// The shape that the layer's scores will have, but for leading 1s.
    scores_shape: Shape,
    /// What replaces NaN weights, if anything does.
    nan_weight: Option<ValueId>,
}

impl Pattern {
    fn find(editor: &Editor, y: ValueId) -> Option<Self> {
        let (value_product, [weights, value]) = editor.variable_matmul(y)?;
        let weights = editor.single_use(skip_batch_reshape(editor, editor.single_use(weights)?))?;
        let nan_guard = NanGuard::find(editor, weights);
        let softmax = nan_guard.map_or(weights, |guard| guard.weights);
        let (&Layer::Softmax(Softmax { axis, beta, log: false }), logits) =
            editor.layer_and_input(softmax)?
        else {
            return None;
        };
        let Scores { product, mut adjustments } = Scores::find(editor, logits, MAX_DEPTH)?;
        let (key_product, [query, key]) = editor.variable_matmul(product)?;

        let masks = || {
            adjustments
                .iter()
                .filter(|adjustment| !matches!(adjustment.op, ScoreOp::Scale(_) | ScoreOp::Tanh))
        };
        let is_masked = masks().next().is_some();
        // A softmax subtracts the greatest score before it applies beta, so there the lowest mask cannot overflow.
        if is_masked && beta.abs() > 1.0 {
            return None;
        }
        // The shape in which the model applies a mask tells the batch from the heads, and suits that
        // mask as it is.
        let scores_shape =
            masks().map(|mask| mask.shape).find(|shape| shape.rank() <= 4).unwrap_or(editor.shape(product));
        let has_every_head = |x: ValueId| matrix_count(editor.info(x).shape()) == matrix_count(&scores_shape);
        let is_over_keys = axis + 1 == editor.info(logits).rank() && !value_product.transpose_a;
        let has_one_head = |x: ValueId| {
            let shape = editor.shape(x);
            let ranks =
                [shape, scores_shape, editor.shape(product), editor.shape(y)].map(|shape| shape.rank());
            let batches = [x, product, y].map(|value| editor.shape(value).extent(0));
            ranks == [4; 4] && batches == [scores_shape.extent(0); 3] && shape.extent(1) == 1
        };
        let shares_one_head = ![key, value].into_iter().all(has_every_head);
        let keys_fit = !shares_one_head || [key, value].into_iter().all(has_one_head);
        if !is_over_keys || !keys_fit || ![query, y].into_iter().all(has_every_head) {
            return None;
        }
        adjustments.push(Adjustment { op: ScoreOp::Scale(beta.into()), shape: scores_shape });
        Some(Self {
            query: Matrices { tensor: query, positions_last: key_product.transpose_a },
            key: Matrices { tensor: key, positions_last: !key_product.transpose_b },
            value: Matrices { tensor: value, positions_last: value_product.transpose_b },
            adjustments,
            is_masked,
            shares_one_head,
            scores_shape,
            nan_weight: nan_guard.map(|guard| guard.replacement),
        })
    }

    /// What the leading axes of the scores stand for.
    fn batch_and_heads(&self, editor: &Editor, query: ValueId) -> Option<[Extent; 2]> {
        let extents = Vec::from_iter(self.scores_shape.extents());
        let count = match extents[..] {
            [_, _] => return Some([Extent::ONE; 2]),
            [count, _, _] => count,
            [batch, heads, _, _] => return Some([batch, heads]),
            _ => return None,
        };
        // The model may have merged its heads into the batch, as `bmm` needs. A mask then has them merged too.
        let unmerged = editor.shape(editor.skip_reshape(self.value.tensor));
        if !self.is_masked && unmerged.rank() == 4 && matrix_count(&unmerged) == count {
            return Some([unmerged.extent(0), unmerged.extent(1)]);
        }
        // Heads come from a transpose, which the layer's own then cancels.
        let are_heads = self.is_masked || comes_from_transpose(editor, query);
        Some(if are_heads { [Extent::ONE, count] } else { [count, Extent::ONE] })
    }
}

/// The queries, keys or values as a matrix product reads them: one matrix for each head.
#[derive(Clone, Copy)]
struct Matrices {
    tensor: ValueId,
    /// Whether each matrix is `[depth, positions]` and not `[positions, depth]`.
    positions_last: bool,
}

impl Matrices {
    /// Adds the layers that make them `[batch, heads, positions, depth]`. As a rule, those cancel the model's own.
    fn by_head(self, editor: &mut Editor, batch: Extent, heads: Extent) -> Option<ValueId> {
        let mut extents = editor.shape(self.tensor).extents();
        let (columns, rows) = (extents.next_back()?, extents.next_back()?);
        let by_head = editor.reshape(self.tensor, &[batch, heads, rows, columns])?;
        if self.positions_last { editor.transpose(by_head, &[0, 1, 3, 2]) } else { Some(by_head) }
    }
}

/// The product of queries and keys, and what is done to it before the softmax.
struct Scores {
    product: ValueId,
    /// In the model's order.
    adjustments: Vec<Adjustment>,
}

/// One layer between the product of queries and keys and the softmax.
#[derive(Clone, Copy)]
struct Adjustment {
    op: ScoreOp,
    /// The shape of the scores at this point. Models regroup their leading axes to suit each mask.
    shape: Shape,
}

#[derive(Clone, Copy)]
enum ScoreOp {
    Scale(f64),
    /// With the scales around it, a softcap.
    Tanh,
    AddMask(ValueId),
    /// PyTorch's `masked_fill`: `fill` replaces the scores for which `condition` equals `hides_if`.
    Fill {
        condition: ValueId,
        hides_if: bool,
        fill: ValueId,
    },
}

impl Scores {
    /// Follows a value back to a matrix product, through at most `depth` layers that have no other use.
    fn find(editor: &Editor, value: ValueId, depth: usize) -> Option<Self> {
        let node = editor.producer(editor.single_use(value)?)?;
        // Matches `value = op(input)`, where `input` holds the earlier scores and is not broadcast.
        let adjusted = |input: ValueId, op: ScoreOp| {
            if editor.info(input) != editor.info(value) {
                return None;
            }
            let mut scores = Self::find(editor, input, depth.checked_sub(1)?)?;
            scores.adjustments.push(Adjustment { op, shape: editor.shape(value) });
            Some(scores)
        };
        if let Some(affine) = editor.affine_layer(value)
            && affine.offset == 0.0
        {
            return adjusted(affine.x, ScoreOp::Scale(affine.scale));
        }
        match (&node.layer, &node.inputs[..]) {
            (Layer::MatMul(_), _) if editor.variable_matmul(value).is_some() => {
                Some(Self { product: value, adjustments: Vec::new() })
            }
            (Layer::Reshape(_), &[Some(input)]) if skip_batch_reshape(editor, value) == input => {
                Self::find(editor, input, depth.checked_sub(1)?)
            }
            (Layer::Unary(UnaryOp::Tanh), &[Some(input)]) => adjusted(input, ScoreOp::Tanh),
            (Layer::Binary(BinaryOp::Add), &[Some(a), Some(b)]) => {
                adjusted(a, ScoreOp::AddMask(b)).or_else(|| adjusted(b, ScoreOp::AddMask(a)))
            }
            (Layer::Select, &[Some(condition), Some(if_true), Some(if_false)]) => {
                adjusted(if_true, ScoreOp::Fill { condition, hides_if: false, fill: if_false }).or_else(
                    || adjusted(if_false, ScoreOp::Fill { condition, hides_if: true, fill: if_true }),
                )
            }
            _ => None,
        }
    }
}

/// The adjustments so far, in the layer's form: `scores = (0 if hidden, else capped(scale * product)) + mask`.
struct Masking {
    scale: f64,
    softcap: Option<f64>,
    mask: Option<ValueId>,
    hidden: Option<ValueId>,
}

impl Masking {
    /// Takes in one more adjustment, and adds the layers that do it to the mask.
    fn apply(&mut self, editor: &mut Editor, adjustment: Adjustment, scores_shape: &Shape) -> Option<()> {
        match adjustment.op {
            ScoreOp::Scale(scale) => {
                self.scale *= scale;
                self.softcap = self.softcap.map(|softcap| softcap * scale);
                if let Some(mask) = self.mask {
                    self.mask = Some(editor.add_affine(Affine { scale, x: mask, offset: 0.0 })?);
                }
            }
            // The layer caps its products once, and before it masks them.
            ScoreOp::Tanh if self.softcap.is_some() || self.mask.is_some() => return None,
            ScoreOp::Tanh => self.softcap = Some(1.0),
            ScoreOp::AddMask(mask) => {
                let mask = regroup(editor, mask, &adjustment.shape, scores_shape)?;
                self.mask = Some(accumulate(editor, BinaryOp::Add, self.mask, mask)?);
            }
            ScoreOp::Fill { condition, hides_if, fill } => {
                let condition = regroup(editor, condition, &adjustment.shape, scores_shape)?;
                let fill = regroup(editor, fill, &adjustment.shape, scores_shape)?;
                let dtype = editor.info(fill).dtype();
                let earlier_mask = self.mask.or_else(|| editor.build(|graph| graph.scalar(dtype, 0.0)))?;
                let hidden = if hides_if { condition } else { editor.add(UnaryOp::Not, [condition])? };
                self.mask = Some(editor.add(Layer::Select, [hidden, fill, earlier_mask])?);
                self.hidden = Some(accumulate(editor, BinaryOp::Or, self.hidden, hidden)?);
            }
        }
        Some(())
    }
}

/// Makes an operand that broadcasts to scores of the shape `from` suit the same scores in the shape `to`.
fn regroup(editor: &mut Editor, operand: ValueId, from: &Shape, to: &Shape) -> Option<ValueId> {
    if from == to {
        return Some(operand);
    }
    if editor.info(operand).is_single() {
        return editor.reshape(operand, &[]);
    }
    let full_size = editor.add(Layer::Broadcast(*from), [operand])?;
    editor.reshape(full_size, to)
}

/// Adds `op(earlier, new)`, or gives `new` if there is nothing earlier.
fn accumulate(editor: &mut Editor, op: BinaryOp, earlier: Option<ValueId>, new: ValueId) -> Option<ValueId> {
    match earlier {
        Some(earlier) => editor.add(op, [earlier, new]),
        None => Some(new),
    }
}

/// `select(weights != weights, replacement, weights)`: how PyTorch provides for a query with every key masked.
#[derive(Clone, Copy)]
struct NanGuard {
    weights: ValueId,
    replacement: ValueId,
}

impl NanGuard {
    fn find(editor: &Editor, value: ValueId) -> Option<Self> {
        let node = editor.producer(value)?;
        let (Layer::Select, &[Some(is_nan), Some(replacement), Some(weights)]) =
            (&node.layer, &node.inputs[..])
        else {
            return None;
        };
        let test = editor.producer(is_nan)?;
        let tests_for_nan =
            matches!(test.layer, Layer::Compare(CompareOp::NotEqual)) && test.inputs == [Some(weights); 2];
        // The test uses the weights twice, and the selection once.
        let has_no_other_use = editor.uses(weights) == 3;
        let keeps_shape = editor.info(weights) == editor.info(value);
        (tests_for_nan && has_no_other_use && keeps_shape).then_some(Self { weights, replacement })
    }
}

/// How many matrices a tensor holds: the product of all but its last two dimensions.
fn matrix_count(shape: &Shape) -> Extent {
    shape.extents().rev().skip(2).product()
}

/// The input of a reshape that keeps the last two dimensions, or the value itself if it is no such reshape.
fn skip_batch_reshape(editor: &Editor, value: ValueId) -> ValueId {
    let input = editor.skip_reshape(value);
    let [before, after] = [input, value].map(|value| editor.shape(value).extents().rev().take(2));
    if before.len() == 2 && before.eq(after) { input } else { value }
}
