//! What convolutions and matrix products can do for the layers around them.

use inferrite_core::layer::{BinaryOp, MatMul, UnaryOp};
use inferrite_core::{Layer, Shape, ValueId};

use super::Editor;
use super::magnitudes::Vanishing;
use super::matching::channel_axis;

/// A matrix product reads its operands either way round.
///
/// The transpose must swap the last two axes and no others. The same terms are summed, in any type.
pub fn absorb_transposes(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (&Layer::MatMul(mut product), _) = editor.source(y)? else { return None };
    let [a, b] = [0, 1].map(|index| flipped(editor, editor.operand(y, index)?));
    a.or(b)?;
    product.transpose_a ^= a.is_some();
    product.transpose_b ^= b.is_some();
    editor.add_like(
        y,
        product,
        [a.or(editor.operand(y, 0)), b.or(editor.operand(y, 1)), editor.operand(y, 2)],
    )
}

/// The transpose of a product of two variables is their product the other way round.
///
/// They must be floats without a bias: a bias and the scales of quantized weights run along the columns.
pub fn absorb_transposed_result(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let node = editor.producer(editor.sole(flipped(editor, y)?)?)?;
    let (&Layer::MatMul(product), &[Some(a), Some(b)]) = (&node.layer, &node.inputs[..]) else { return None };
    let swapped = MatMul { transpose_a: !product.transpose_b, transpose_b: !product.transpose_a, ..product };
    (editor.is_float(b) && !editor.is_fixed(b)).then(|| editor.add(swapped, [b, a]))?
}

/// The matrices that a value holds the transposes of.
fn flipped(editor: &Editor, value: ValueId) -> Option<ValueId> {
    let (sources, x) = editor.transposed(value)?;
    let (batch, &[rows, columns]) = sources.split_last_chunk()?;
    (batch.iter().copied().eq(0..batch.len()) && rows > columns).then_some(x)
}

/// An elementwise layer after a reshape goes before it, where a backend can fuse it with the layer there.
///
/// The reshaped operand must not be broadcast, and each other one must meet the same elements in both shapes:
/// it has them all, one, or one for each index of a last axis that the reshape keeps.
pub fn hoist_over_reshape(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let node = editor.producer(y).filter(|node| matches!(node.layer, Layer::Unary(_) | Layer::Binary(_)))?;
    let (reshaped, x) = node.inputs.iter().flatten().find_map(|&input| {
        let (Layer::Reshape(_), x) = editor.source(editor.sole(input)?)? else { return None };
        let (layer, _) = editor.source(editor.sole(x)?)?;
        (layer.is_product() || matches!(layer, Layer::Unary(_) | Layer::Binary(_) | Layer::LayerNorm(_)))
            .then_some((input, x))
    })?;
    let (shape, result) = (editor.shape(x), editor.shape(y));
    let (layer, mut inputs) = editor.parts(y).filter(|_| editor.shape(reshaped) == result)?;
    for input in inputs.iter_mut().flatten() {
        *input = match editor.info(*input).elements() {
            all if all == shape.elements() => editor.reshape(*input, &shape)?,
            1 => editor.reshape(*input, &[])?,
            channels if shape.last() == Some(&channels) && editor.is_per_channel(*input, y) => {
                editor.reshape(*input, &[channels])?
            }
            _ => return None,
        };
    }
    let hoisted = editor.add_like(y, layer, inputs)?;
    editor.reshape(hoisted, &result)
}

/// Arithmetic with a constant for each channel goes into the weights and the bias of a float product.
///
/// [`Editor::can_shift`] and [`Editor::can_scale`] must hold: an infinite factor would make NaN of a sum with
/// terms of both signs, and a large bias would lose what it leaves of the sum. A new term must be small too, since
/// kernels start their sums from the bias, and so round every step to its size.
pub fn absorb_arithmetic(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    use BinaryOp::*;
    let dtype = Some(editor.info(y).dtype()).filter(|dtype| dtype.is_float())?;
    if let Some((UnaryOp::Neg | UnaryOp::Linear { .. }, x)) = editor.unary(y) {
        let step = editor.affine_step(y).filter(|_| is_open(editor, x))?;
        let mut terms = [(Mul, step.scale, 1.0), (Add, step.offset, 0.0)].into_iter().filter(|t| t.1 != t.2);
        return terms.try_fold(x, |x, (op, number, _)| {
            let constant = editor.build(|graph| graph.scalar(dtype, number))?;
            absorb(editor, PerChannel { x, op, constant }, Vanishing::Refused)
        });
    }
    let last = per_channel(editor, y)?;
    if is_open(editor, last.x) {
        return absorb(editor, last, Vanishing::Refused);
    }
    // The factors of a batch norm with dead channels were refused alone, and go in together with its terms.
    let factors = per_channel(editor, editor.sole(last.x)?)
        .filter(|first| first.op == Mul && last.op == Add && is_open(editor, first.x))?;
    let x = absorb(editor, factors, Vanishing::Accepted)?;
    absorb(editor, PerChannel { x, ..last }, Vanishing::Refused)
}

/// `op(x, constant)`, with one number in all or one for each channel.
#[derive(Clone, Copy)]
struct PerChannel {
    x: ValueId,
    op: BinaryOp,
    constant: ValueId,
}

fn per_channel(editor: &Editor, y: ValueId) -> Option<PerChannel> {
    use BinaryOp::*;
    let (op, x, constant) = match editor.binary(y)? {
        (op @ (Add | Sub | Mul | Div), [x, constant]) if editor.known(constant).is_some() => {
            (op, x, constant)
        }
        (op @ (Add | Mul), [constant, x]) if editor.known(constant).is_some() => (op, x, constant),
        _ => return None,
    };
    editor.is_per_channel(constant, x).then_some(PerChannel { x, op, constant })
}

/// Whether a value is a product that nothing else reads.
fn is_open(editor: &Editor, x: ValueId) -> bool {
    editor.sole(x).and_then(|x| editor.source(x)).is_some_and(|(layer, _)| layer.is_product())
}

/// Adds a product that also does this arithmetic on the product `x`.
fn absorb(editor: &mut Editor, arithmetic: PerChannel, vanishing: Vanishing) -> Option<ValueId> {
    let PerChannel { x, op, constant } = arithmetic;
    let (layer, inputs) = editor.parts(x)?;
    let (mut weights, bias) = (inputs[1]?, inputs.get(2).copied().flatten());
    let (shape, count) = (editor.shape(weights), editor.info(constant).elements());
    let (axis, scales) = (channel_axis(&layer, &shape), matches!(op, BinaryOp::Mul | BinaryOp::Div));
    let keeps_meaning = match scales {
        true => editor.can_scale(Some(weights), bias, op, constant, vanishing),
        false => editor.is_small_bias(constant, 1.0) && bias.is_none_or(|bias| editor.can_shift(bias)),
    };
    if !keeps_meaning {
        return None;
    }
    if scales {
        let along =
            Shape::collect((axis..shape.rank()).map(|own| if own == axis { count } else { 1 })).ok()?;
        let factors = editor.reshape(constant, &along)?;
        weights = editor.add(op, [weights, factors])?;
    }
    let mut vector = editor.reshape(constant, &[count])?;
    let bias = match bias {
        Some(bias) => Some(editor.add(op, [bias, vector])?),
        None if scales => None,
        None => {
            if count != shape[axis] {
                vector = editor.add(Layer::Broadcast(Shape::new(&shape[axis..=axis]).ok()?), [vector])?;
            }
            Some(if op == BinaryOp::Sub { editor.add(UnaryOp::Neg, [vector])? } else { vector })
        }
    };
    editor.add(layer, [inputs[0], Some(weights), bias])
}
