//! Folds neighbouring layers into convolutions and matrix products: transposes, biases and batch norms.

use inferrite_core::layer::{BinaryOp, MatMul, UnaryOp};
use inferrite_core::{Layer, Shape, ValueId};

use super::affine::Affine;
use super::editor::Editor;
use super::magnitudes::Underflow;
use super::matching::output_channel_axis;

/// `matmul(transpose(a), b)  =>  matmul(a, b) with transpose_a flipped`, and the same for `b`.
///
/// The transpose must swap the last two axes and no others. The same terms are summed, in any type. That of `a` stays
/// if the weights are [compact](is_compact).
pub fn absorb_transposed_operands(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (&Layer::MatMul(mut matmul), a) = editor.layer_and_input(y)? else { return None };
    let b = editor.operand(y, 1)?;
    let [untransposed_a, untransposed_b] = [a, b].map(|operand| matrix_transpose_input(editor, operand));
    let untransposed_a = untransposed_a.filter(|_| matmul.transpose_a || !is_compact(editor, b));
    if untransposed_a.is_none() && untransposed_b.is_none() {
        return None;
    }
    matmul.transpose_a ^= untransposed_a.is_some();
    matmul.transpose_b ^= untransposed_b.is_some();
    let bias = editor.operand(y, 2);
    editor.add_like(y, matmul, [untransposed_a.or(Some(a)), untransposed_b.or(Some(b)), bias])
}

/// Whether a matrix is stored in blocks or in 16 bits. Backends keep it so only as it is, and for an `a` in rows.
/// Otherwise it becomes dense `f32`, at several times the size.
fn is_compact(editor: &Editor, weights: ValueId) -> bool {
    editor.known(weights).is_some_and(|weights| weights.is_block_quantized() || weights.halves().is_some())
}

/// `transpose(matmul(a, b))  =>  matmul(b, a) with both operands transposed`
///
/// They must be floats without a bias: a bias and the scales of quantized weights run along the columns.
pub fn absorb_transposed_result(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (matmul, [a, b]) = editor.variable_matmul(editor.single_use(matrix_transpose_input(editor, y)?)?)?;
    editor
        .add(MatMul { transpose_a: !matmul.transpose_b, transpose_b: !matmul.transpose_a, ..matmul }, [b, a])
}

/// Matches a transpose that swaps only the last two axes, and returns its input.
fn matrix_transpose_input(editor: &Editor, value: ValueId) -> Option<ValueId> {
    let (sources, x) = editor.transposed(value)?;
    let (batch_axes, &[row_axis, column_axis]) = sources.split_last_chunk()?;
    (batch_axes.iter().copied().eq(0..batch_axes.len()) && row_axis > column_axis).then_some(x)
}

/// `f(reshape(g(x)), ..)  =>  reshape(f(g(x), ..))`, for arithmetic `f`, so that a backend can fuse `f` with `g`.
///
/// The reshaped operand must not be broadcast, and each other one must meet the same elements in both shapes:
/// it has them all, one, or one for each index of a last axis that the reshape keeps.
pub fn hoist_over_reshape(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let node = editor.producer(y).filter(|node| is_arithmetic(&node.layer))?;
    let reshaped = *node.inputs.iter().flatten().find(|&&input| is_reshape_of_fusable(editor, input))?;
    let inner_shape = editor.shape(editor.skip_reshape(reshaped));
    let result_shape = editor.shape(y);
    if editor.shape(reshaped) != result_shape {
        return None;
    }
    let (layer, mut inputs) = editor.clone_producer(y)?;
    for input in inputs.iter_mut().flatten() {
        *input = match editor.info(*input).volume() {
            all if all == inner_shape.volume() => editor.reshape(*input, &inner_shape)?,
            one if one == 1 => editor.reshape(*input, &[])?,
            channels
                if inner_shape.extents().next_back() == Some(channels)
                    && editor.is_per_channel(*input, y) =>
            {
                editor.reshape(*input, &[channels])?
            }
            _ => return None,
        };
    }
    let hoisted = editor.add_like(y, layer, inputs)?;
    editor.reshape(hoisted, &result_shape)
}

/// The elementwise layers that are worth hoisting: activations, biases and residual additions.
fn is_arithmetic(layer: &Layer) -> bool {
    matches!(layer, Layer::Unary(_) | Layer::Binary(_))
}

/// Whether a value is `reshape(g(..))` for a layer `g` that backends fuse arithmetic into, and neither
/// has another use.
fn is_reshape_of_fusable(editor: &Editor, value: ValueId) -> bool {
    let Some((Layer::Reshape(_), input)) = editor.layer_and_input(value) else { return false };
    let Some((layer, _)) = editor.layer_and_input(input) else { return false };
    let is_fusable = layer.is_product() || is_arithmetic(layer) || matches!(layer, Layer::LayerNorm(_));
    is_fusable && editor.is_single_use(value) && editor.is_single_use(input)
}

/// Folds a batch norm, a separate bias or any other per-channel constant `c` into a float product.
///
/// ```text
/// product(x, w, bias) * c  =>  product(x, w * c, bias * c)    and likewise for /
/// product(x, w, bias) + c  =>  product(x, w, bias + c)        and likewise for -
/// ```
///
/// [`Editor::can_scale_weights`] or [`Editor::can_add_to_bias`] must hold: an infinite factor would make NaN of a
/// sum with terms of both signs, and a large bias would lose what it leaves of the sum. A new term must be small
/// too, since kernels start their sums from the bias, and so round every addition to its size.
pub fn absorb_arithmetic(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    if !editor.info(y).dtype().is_float() {
        return None;
    }
    if let Some((UnaryOp::Neg | UnaryOp::Linear { .. }, _)) = editor.unary(y) {
        return absorb_affine(editor, editor.affine_layer(y)?);
    }
    let last = PerChannelOp::find(editor, y)?;
    if is_single_use_product(editor, last.x) {
        return last.absorb(editor, Underflow::Refused);
    }
    // The factors of a batch norm with dead channels were refused alone, and go in together with its terms.
    let first = PerChannelOp::find(editor, editor.single_use(last.x)?)?;
    let is_batch_norm = first.op == BinaryOp::Mul && last.op == BinaryOp::Add;
    if !is_batch_norm || !is_single_use_product(editor, first.x) {
        return None;
    }
    let scaled = first.absorb(editor, Underflow::Accepted)?;
    PerChannelOp { x: scaled, ..last }.absorb(editor, Underflow::Refused)
}

/// [`absorb_arithmetic`] for `scale * product + offset`.
fn absorb_affine(editor: &mut Editor, Affine { scale, x, offset }: Affine) -> Option<ValueId> {
    if !is_single_use_product(editor, x) {
        return None;
    }
    let dtype = editor.info(x).dtype();
    let mut absorb_scalar = |product, op, scalar| {
        let constant = editor.build(|graph| graph.scalar(dtype, scalar))?;
        PerChannelOp { x: product, op, constant }.absorb(editor, Underflow::Refused)
    };
    let scaled = if scale == 1.0 { x } else { absorb_scalar(x, BinaryOp::Mul, scale)? };
    if offset == 0.0 { Some(scaled) } else { absorb_scalar(scaled, BinaryOp::Add, offset) }
}

fn is_single_use_product(editor: &Editor, value: ValueId) -> bool {
    editor.is_single_use(value) && editor.producer(value).is_some_and(|node| node.layer.is_product())
}

/// `x + c`, `x - c`, `x * c` or `x / c`, where the constant has one element in all or one for each channel.
#[derive(Clone, Copy)]
struct PerChannelOp {
    x: ValueId,
    op: BinaryOp,
    constant: ValueId,
}

impl PerChannelOp {
    fn find(editor: &Editor, value: ValueId) -> Option<Self> {
        use BinaryOp::*;
        let (op, [a, b]) = editor.binary(value)?;
        let found = match op {
            Add | Sub | Mul | Div if editor.known(b).is_some() => Self { x: a, op, constant: b },
            Add | Mul if editor.known(a).is_some() => Self { x: b, op, constant: a },
            _ => return None,
        };
        editor.is_per_channel(found.constant, found.x).then_some(found)
    }

    /// Adds a copy of the product that computes `x`, with this operation folded into its weights and bias.
    fn absorb(self, editor: &mut Editor, underflow: Underflow) -> Option<ValueId> {
        let Self { x, op, constant } = self;
        let (layer, inputs) = editor.clone_producer(x)?;
        let mut weights = inputs[1]?;
        let bias = editor.operand(x, 2);
        let is_scaling = matches!(op, BinaryOp::Mul | BinaryOp::Div);
        if is_scaling && matches!(layer, Layer::MatMul(_)) && is_compact(editor, weights) {
            return None;
        }
        let is_safe = if is_scaling {
            editor.can_scale_weights(Some(weights), bias, op, constant, underflow)
        } else {
            editor.is_small_bias(constant, 1.0)
                && !is_subnormal_scalar(editor, constant)
                && bias.is_none_or(|bias| editor.can_add_to_bias(bias))
        };
        if !is_safe {
            return None;
        }

        let weight_shape = editor.shape(weights);
        let channel_axis = output_channel_axis(&layer, &weight_shape)?;
        let count = editor.info(constant).elements();
        if is_scaling {
            // `[count, 1, ..]` broadcasts along the weights' output channels.
            let trailing_ones = std::iter::repeat_n(1, weight_shape.rank() - channel_axis - 1);
            let factor_shape = Shape::collect([count].into_iter().chain(trailing_ones)).ok()?;
            let factors = editor.reshape(constant, &factor_shape)?;
            weights = editor.add(op, [weights, factors])?;
        }
        let vector = editor.reshape(constant, &[count])?;
        let bias = match bias {
            Some(bias) => Some(editor.add(op, [bias, vector])?),
            None if is_scaling => None,
            None => Some(new_bias(editor, op, vector, weight_shape[channel_axis])?),
        };
        editor.add(layer, [inputs[0], Some(weights), bias])
    }
}

/// Such a term guards a logarithm, and a backend may take it for zero if it is a product's bias.
fn is_subnormal_scalar(editor: &Editor, term: ValueId) -> bool {
    editor.info(term).elements() == 1 && editor.floats(term).is_ok_and(|term| (term[0] as f32).is_subnormal())
}

/// The bias for a product that has none, where `op` adds or subtracts `terms`: one in all, or one for
/// each channel.
fn new_bias(editor: &mut Editor, op: BinaryOp, mut terms: ValueId, channels: usize) -> Option<ValueId> {
    if editor.info(terms).elements() != channels {
        terms = editor.add(Layer::Broadcast(Shape::new(&[channels]).ok()?), [terms])?;
    }
    if op == BinaryOp::Sub { editor.add(UnaryOp::Neg, [terms]) } else { Some(terms) }
}
