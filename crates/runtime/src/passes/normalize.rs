//! Layer normalisation, RMS normalisation and softmax, from their formulas.

use inferrite_core::layer::{Axes, BinaryOp, LayerNorm, Reduce, ReduceOp, Softmax, UnaryOp};
use inferrite_core::{Layer, ValueId};

use super::Editor;
use super::affine::Affine;
use super::magnitudes::Vanishing;

/// A tensor, and the axes that something is computed along.
type Along = (ValueId, Axes);

/// What a divisor `sqrt(variance + epsilon)` normalises, and how.
struct Deviation {
    x: ValueId,
    norm: LayerNorm,
}

/// The operation, the operand and the factor of a multiple of a reduction, in any shape.
fn reduction(editor: &Editor, value: ValueId) -> Option<(ReduceOp, Along, f64)> {
    let run = editor.affine_steps(editor.unshaped(value)).last().filter(|run| run.offset == 0.0)?;
    let (&Layer::Reduce(Reduce { op, axes, .. }), x) = editor.source(editor.unshaped(run.x))? else {
        return None;
    };
    Some((op, (x, axes), run.scale))
}

/// What a value is the mean of.
fn mean(editor: &Editor, value: ValueId) -> Option<Along> {
    let (op, (x, axes), factor) = reduction(editor, value)?;
    let count = match op {
        ReduceOp::Mean => 1,
        ReduceOp::Sum => axes.elements(editor.info(x).shape()),
        _ => return None,
    };
    // An unbiased variance over many elements comes close, and must not pass.
    ((factor * count as f64 - 1.0).abs() < 1e-6).then_some((x, axes))
}

/// Whether a result of reducing `x`, when it is broadcast, meets the elements that it came from.
fn lines_up(editor: &Editor, value: ValueId, (x, axes): Along) -> bool {
    let own = editor.info(value).shape();
    let kept = axes.reduce(editor.info(x).shape(), true);
    kept.is_ok_and(|kept| own.broadcasts_to(&kept) && own.elements() == kept.elements())
}

/// The axes along which `value` is the mean of `x`, lined up with it.
fn mean_of(editor: &Editor, value: ValueId, x: ValueId) -> Option<Axes> {
    mean(editor, value).filter(|&along| along.0 == x && lines_up(editor, value, along)).map(|along| along.1)
}

/// What a value is less its mean.
fn centered(editor: &Editor, value: ValueId) -> Option<Along> {
    let [x, mean] = editor.operands(BinaryOp::Sub, value)?;
    Some((x, mean_of(editor, mean, x)?))
}

/// What a value is the mean square of, and whether the mean was subtracted first.
fn variance(editor: &Editor, value: ValueId) -> Option<(Along, bool)> {
    let value = editor.unshaped(value);
    let difference = editor.argument(UnaryOp::RELU, value).map_or(value, |x| editor.unshaped(x));
    if let Some([of_squares, squared]) = editor.operands(BinaryOp::Sub, difference) {
        let ((squares, axes), root) = (mean(editor, of_squares)?, editor.argument(UnaryOp::Square, squared)?);
        let along = (editor.argument(UnaryOp::Square, squares)?, axes);
        let paired = editor.info(of_squares) == editor.info(squared);
        return (paired && mean(editor, root)? == along).then_some((along, true));
    }
    let (squares, axes) = mean(editor, value)?;
    let from_mean =
        |[x, mean]: [ValueId; 2]| (mean_of(editor, mean, x)? == axes).then_some(((x, axes), true));
    if let Some(found) = editor.either_way(BinaryOp::SquaredDifference, squares).find_map(from_mean) {
        return Some(found);
    }
    let x = editor.argument(UnaryOp::Square, squares)?;
    Some(
        centered(editor, x).filter(|along| along.1 == axes).map_or(((x, axes), false), |along| (along, true)),
    )
}

/// A value as `root(variance + epsilon)`, where `root` is `Sqrt` or `Rsqrt`.
fn deviation(editor: &Editor, value: ValueId, root: UnaryOp) -> Option<Deviation> {
    let (rooted, exponent) = (editor.unshaped(value), if root == UnaryOp::Sqrt { 0.5 } else { -0.5 });
    let padded = match editor.with_number(rooted) {
        Some((BinaryOp::Pow, base, own)) if own == exponent => editor.unshaped(base),
        _ => editor.unshaped(editor.argument(root, rooted)?),
    };
    // An epsilon such as 1e-12 is zero in `f16`, and converters may then drop its addition.
    let sum = editor.affine_step(padded).filter(|step| step.scale == 1.0).unwrap_or(Affine::of(padded));
    let ((x, axes), center) = variance(editor, sum.x)?;
    let norm = LayerNorm { axes, epsilon: sum.offset as f32, center };
    lines_up(editor, value, (x, axes)).then_some(Deviation { x, norm })
}

/// A value as the reciprocal of a deviation, times a constant if there is one.
fn factor(editor: &Editor, value: ValueId) -> Option<(Deviation, Option<ValueId>)> {
    let plain = |value| deviation(editor, value, UnaryOp::Rsqrt);
    let scaled = |[inverse, scale]: [ValueId; 2]| {
        Some((plain(inverse).filter(|_| editor.is_bounded(scale))?, Some(scale)))
    };
    plain(value)
        .map(|found| (found, None))
        .or_else(|| editor.either_way(BinaryOp::Mul, value).find_map(scaled))
}

/// `(x - mean) / deviation`, the same with a reciprocal, or Keras's `x * factor + (bias - mean * factor)`.
///
/// What must hold:
/// - The mean and the variance are of the same tensor along the same axes, and line up with it again.
/// - The variance is the biased one, and epsilon is not negative. With none, a constant row gives NaN either way.
/// - A scale within the factor is [bounded](Editor::is_bounded).
///
/// The layer's squares are `f32` or wider, so those of a 16-bit tensor do not overflow.
pub fn layer_norm(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let divides = |numerator, found: &Deviation| match found.norm.center {
        true => centered(editor, numerator) == Some((found.x, found.norm.axes)),
        false => numerator == found.x,
    };
    let (Deviation { x, norm }, scale, bias) = match editor.binary(y).filter(|_| editor.is_float(y))? {
        (BinaryOp::Div, [numerator, divisor]) => {
            (deviation(editor, divisor, UnaryOp::Sqrt).filter(|found| divides(numerator, found))?, None, None)
        }
        (op @ BinaryOp::Mul, _) => editor.either_way(op, y).find_map(|[numerator, inverse]| {
            let (found, scale) = factor(editor, inverse)?;
            divides(numerator, &found).then_some((found, scale, None))
        })?,
        (op @ BinaryOp::Add, _) => editor.either_way(op, y).find_map(|[scaled, shift]| {
            let [bias, scaled_mean] = editor.operands(BinaryOp::Sub, shift)?;
            editor.either_way(BinaryOp::Mul, scaled).find_map(|[x, inverse]| {
                let (found, scale) = editor.known(bias).and(factor(editor, inverse))?;
                let [mean, _] =
                    editor.either_way(BinaryOp::Mul, scaled_mean).find(|pair| pair[1] == inverse)?;
                let fits = found.norm.center && found.x == x && mean_of(editor, mean, x)? == found.norm.axes;
                fits.then_some((found, scale, Some(bias)))
            })
        })?,
        _ => return None,
    };
    editor.add(norm, [Some(x), scale, bias])
}

/// A constant factor or term after a normalisation goes into its scale and bias.
///
/// As the first scale or bias it keeps its place in the formula, and a scale need only be
/// [bounded](Editor::is_bounded). To merge with others it must pass the tests for a product's weights.
pub fn absorb_factors(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (op @ (BinaryOp::Mul | BinaryOp::Add), _) = editor.binary(y).filter(|_| editor.is_float(y))? else {
        return None;
    };
    let (norm, mut inputs, constant) = editor.either_way(op, y).find_map(|[normalized, constant]| {
        let (&Layer::LayerNorm(norm), x) = editor.source(editor.sole(normalized)?)? else { return None };
        let inputs = [Some(x), editor.operand(normalized, 1), editor.operand(normalized, 2)];
        editor.known(constant).map(|_| (norm, inputs, constant))
    })?;
    let [_, scale, bias] = inputs;
    let keeps_meaning = match op {
        BinaryOp::Add => bias.is_none_or(|bias| editor.can_shift(bias)),
        _ if scale.or(bias).is_none() => editor.is_bounded(constant),
        _ => editor.can_scale(scale, bias, op, constant, Vanishing::Refused),
    };
    if !keeps_meaning {
        return None;
    }
    let first = if op == BinaryOp::Mul { 1 } else { 2 };
    for (slot, input) in inputs.iter_mut().enumerate().skip(first) {
        let Some(own) = *input else {
            *input = (slot == first).then_some(constant);
            continue;
        };
        let merged = editor.add(op, [own, constant])?;
        let most = editor.info(own).elements().max(editor.info(constant).elements());
        editor.known(merged).filter(|merged| merged.info().elements() <= most)?;
        *input = Some(merged);
    }
    editor.add(norm, inputs)
}

/// `exp(x - max(x)) / sum(exp(x - max(x)))`
///
/// Both reductions must run along the same single axis, and line up with `x` again. A row with NaN or +∞, or
/// with nothing but -∞, is NaN either way. Without the subtraction the formula overflows, and is left to.
pub fn softmax(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let [powers, total] = editor.operands(BinaryOp::Div, y).filter(|_| editor.is_float(y))?;
    let [x, peak] = editor.operands(BinaryOp::Sub, editor.argument(UnaryOp::Exp, powers)?)?;
    let (_, (_, axes), _) = reduction(editor, total)?;
    let is = |value, op, x| {
        reduction(editor, value) == Some((op, (x, axes), 1.0)) && lines_up(editor, value, (x, axes))
    };
    let axis = axes.iter().next().filter(|_| axes.iter().count() == 1)?;
    (is(total, ReduceOp::Sum, powers) && is(peak, ReduceOp::Max, x))
        .then(|| editor.add(Softmax::along(axis), [x]))?
}

/// A factor before a softmax becomes its beta.
///
/// It must be moderate, which [`Editor::scaled`] sees to, since it then applies to differences of the inputs.
/// Those can overflow where the scaled inputs' would not. That makes a share zero either way, but not its logarithm.
pub fn absorb_beta(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (&Layer::Softmax(softmax), scaled) = editor.source(y)? else { return None };
    let (factor, x) = editor.scaled(scaled);
    (x != scaled && (!softmax.log || factor.abs() >= 1.0))
        .then(|| editor.add(Softmax { beta: softmax.beta * factor as f32, ..softmax }, [x]))?
}
