//! What convolutions and matrix products can do for the layers around them.

use inferrite_core::layer::{BinaryOp, MatMul, UnaryOp};
use inferrite_core::{DataType, Layer, Shape, ValueId};

use super::Editor;
use super::matching::{channel_axis, is_product};

/// A matrix product reads its operands either way round.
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
pub fn hoist_over_reshape(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let node = editor.producer(y).filter(|node| matches!(node.layer, Layer::Unary(_) | Layer::Binary(_)))?;
    let (reshaped, x) = node.inputs.iter().flatten().find_map(|&input| {
        let (Layer::Reshape(_), x) = editor.source(editor.sole(input)?)? else { return None };
        let (layer, _) = editor.source(editor.sole(x)?)?;
        (is_product(layer) || matches!(layer, Layer::Unary(_) | Layer::Binary(_) | Layer::LayerNorm(_)))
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
pub fn absorb_arithmetic(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    use BinaryOp::*;
    let dtype = Some(editor.info(y).dtype()).filter(|dtype| dtype.is_float())?;
    let is_open =
        |x| editor.sole(x).and_then(|x| editor.source(x)).is_some_and(|(layer, _)| is_product(layer));
    if let Some((UnaryOp::Neg | UnaryOp::Linear { .. }, x)) = editor.unary(y) {
        let step = editor.affine_step(y).filter(|_| is_open(x))?;
        let mut terms = [(Mul, step.scale, 1.0), (Add, step.offset, 0.0)].into_iter().filter(|t| t.1 != t.2);
        return terms.try_fold(x, |x, (op, number, _)| {
            let constant = editor.build(|graph| graph.scalar(dtype, number))?;
            absorb(editor, x, op, constant)
        });
    }
    let (op, x, constant) = match editor.binary(y)? {
        (op @ (Add | Sub | Mul | Div), [x, constant]) if is_open(x) => (op, x, constant),
        (op @ (Add | Mul), [constant, x]) if is_open(x) => (op, x, constant),
        _ => return None,
    };
    let ordinary = editor.number(constant).is_none_or(f64::is_normal);
    (ordinary && editor.known(constant).is_some() && editor.is_per_channel(constant, x))
        .then(|| absorb(editor, x, op, constant))?
}

/// Adds a product that gives `op(product, constant)`.
fn absorb(editor: &mut Editor, product: ValueId, op: BinaryOp, constant: ValueId) -> Option<ValueId> {
    let (layer, inputs) = editor.parts(product)?;
    let (mut weights, bias) = (inputs[1]?, inputs.get(2).copied().flatten());
    if bias.is_some_and(|bias| editor.known(bias).is_none()) {
        return None;
    }
    let (shape, count) = (editor.shape(weights), editor.info(constant).elements());
    let (axis, scales) = (channel_axis(&layer, &shape), matches!(op, BinaryOp::Mul | BinaryOp::Div));
    if scales {
        // Narrower weights would lose precision, or overflow.
        editor.known(weights).filter(|weights| weights.info().dtype() == DataType::F32)?;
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
