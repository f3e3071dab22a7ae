//! Recognizes layer normalization and RMS normalization from their formulas, and folds constants into them.

use inferrite_core::layer::{BinaryOp, LayerNorm, UnaryOp};
use inferrite_core::{Layer, ValueId};

use super::affine::Affine;
use super::editor::Editor;
use super::magnitudes::Underflow;
use super::matching::ScalarOperation;
use super::statistics::{self, Reduced, Variance};

/// A [`LayerNorm`] with its inputs, before it is added to the graph.
#[derive(Clone, Copy)]
struct Normalization {
    layer: LayerNorm,
    x: ValueId,
    scale: Option<ValueId>,
    bias: Option<ValueId>,
}

impl Normalization {
    /// What its mean and variance are taken of.
    fn input(&self) -> Reduced {
        Reduced { x: self.x, axes: self.layer.axes }
    }

    /// Whether `value` is what it divides by the deviation: `x - mean(x)`, or `x` in an RMS norm.
    fn has_numerator(&self, editor: &Editor, value: ValueId) -> bool {
        if self.layer.center {
            statistics::centered(editor, value) == Some(self.input())
        } else {
            value == self.x
        }
    }

    fn add(self, editor: &mut Editor) -> Option<ValueId> {
        editor.add(self.layer, [Some(self.x), self.scale, self.bias])
    }
}

/// ```text
/// (x - mean) / sqrt(variance + epsilon)  =>  layer_norm(x)
/// (x - mean) * factor                    =>  layer_norm(x, scale)
/// x * factor + (bias - mean * factor)    =>  layer_norm(x, scale, bias)
/// ```
///
/// `factor` is `rsqrt(variance + epsilon)`, perhaps times a constant `scale`. The first two patterns without the
/// mean are an RMS norm, and the third is how Keras writes it.
///
/// What must hold:
/// - The mean and the variance are of the same tensor along the same axes, and line up with it again.
/// - The variance is the biased one, and epsilon is not negative. With none, a constant row gives NaN either way.
/// - The scale is [bounded](Editor::is_bounded_constant).
///
/// The layer's squares are `f32` or wider, so those of a 16-bit tensor do not overflow.
pub fn recognize(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (op, operands) = editor.binary(y)?;
    if !editor.is_float(y) {
        return None;
    }
    let norm = match op {
        BinaryOp::Div => {
            let [numerator, divisor] = operands;
            match_deviation(editor, divisor, UnaryOp::Sqrt)
                .filter(|norm| norm.has_numerator(editor, numerator))
        }
        BinaryOp::Mul => editor.both_orders(op, y).find_map(|[numerator, factor]| {
            match_factor(editor, factor).filter(|norm| norm.has_numerator(editor, numerator))
        }),
        BinaryOp::Add => {
            editor.both_orders(op, y).find_map(|[scaled, shift]| match_keras(editor, scaled, shift))
        }
        _ => None,
    }?;
    norm.add(editor)
}

/// Matches `root(variance + epsilon)`, where `root` is `Sqrt` or `Rsqrt`, or the same as a power of ±1/2.
fn match_deviation(editor: &Editor, value: ValueId, root: UnaryOp) -> Option<Normalization> {
    let exponent = if root == UnaryOp::Sqrt { 0.5 } else { -0.5 };
    let deviation = editor.skip_reshape(value);
    let radicand = editor.skip_reshape(match editor.scalar_operation(deviation) {
        Some(ScalarOperation { op: BinaryOp::Pow, x, scalar }) if scalar == exponent => x,
        _ => editor.argument(root, deviation)?,
    });
    // An epsilon such as 1e-12 is zero in `f16`, and converters may then drop its addition.
    let sum =
        editor.affine_layer(radicand).filter(|sum| sum.scale == 1.0).unwrap_or(Affine::identity(radicand));
    let Variance { input, is_centered } = statistics::variance(editor, sum.x)?;
    let layer = LayerNorm { axes: input.axes, epsilon: sum.offset as f32, center: is_centered };
    input.lines_up_with(editor, value).then_some(Normalization { layer, x: input.x, scale: None, bias: None })
}

/// Matches `rsqrt(variance + epsilon)`, perhaps times a constant scale.
fn match_factor(editor: &Editor, value: ValueId) -> Option<Normalization> {
    match_deviation(editor, value, UnaryOp::Rsqrt).or_else(|| {
        editor.both_orders(BinaryOp::Mul, value).find_map(|[rsqrt, scale]| {
            let norm = match_deviation(editor, rsqrt, UnaryOp::Rsqrt)?;
            editor.is_bounded_constant(scale).then_some(Normalization { scale: Some(scale), ..norm })
        })
    })
}

/// Matches `scaled = x * factor` together with `shift = bias - mean * factor`.
fn match_keras(editor: &Editor, scaled: ValueId, shift: ValueId) -> Option<Normalization> {
    let [bias, scaled_mean] = editor.operands(BinaryOp::Sub, shift)?;
    editor.known(bias)?;
    editor.both_orders(BinaryOp::Mul, scaled).find_map(|[x, factor]| {
        let norm = match_factor(editor, factor).filter(|norm| norm.layer.center && norm.x == x)?;
        let [mean, _] = editor.both_orders(BinaryOp::Mul, scaled_mean).find(|&[_, other]| other == factor)?;
        let is_its_mean = statistics::mean_of(editor, mean, x) == Some(norm.input());
        is_its_mean.then_some(Normalization { bias: Some(bias), ..norm })
    })
}

/// ```text
/// layer_norm(x, scale, bias) * c  =>  layer_norm(x, scale * c, bias * c)
/// layer_norm(x, scale, bias) + c  =>  layer_norm(x, scale, bias + c)
/// ```
///
/// A constant that becomes the first scale or bias keeps its place in the formula, so a scale need only be
/// [bounded](Editor::is_bounded_constant). One that merges with others must pass the tests for a
/// product's weights.
pub fn absorb_scale_or_bias(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (op @ (BinaryOp::Mul | BinaryOp::Add), _) = editor.binary(y)? else { return None };
    if !editor.is_float(y) {
        return None;
    }
    let (mut norm, constant) = editor.both_orders(op, y).find_map(|[normalized, constant]| {
        let (&Layer::LayerNorm(layer), x) = editor.layer_and_input(editor.single_use(normalized)?)? else {
            return None;
        };
        editor.known(constant)?;
        let [scale, bias] = [1, 2].map(|index| editor.operand(normalized, index));
        Some((Normalization { layer, x, scale, bias }, constant))
    })?;
    let is_safe = match op {
        BinaryOp::Add => norm.bias.is_none_or(|bias| editor.can_add_to_bias(bias)),
        _ if norm.scale.is_none() && norm.bias.is_none() => editor.is_bounded_constant(constant),
        _ => editor.can_scale_weights(norm.scale, norm.bias, op, constant, Underflow::Refused),
    };
    if !is_safe {
        return None;
    }
    if op == BinaryOp::Mul {
        norm.scale = Some(merge_constant(editor, op, norm.scale, constant)?);
    }
    if op == BinaryOp::Add || norm.bias.is_some() {
        norm.bias = Some(merge_constant(editor, op, norm.bias, constant)?);
    }
    norm.add(editor)
}

/// `op(parameter, constant)` as a constant, or just `constant` if the layer has no such parameter yet.
///
/// It fails if the two run along different axes, so that the result would be larger than either.
fn merge_constant(
    editor: &mut Editor,
    op: BinaryOp,
    parameter: Option<ValueId>,
    constant: ValueId,
) -> Option<ValueId> {
    let Some(parameter) = parameter else { return Some(constant) };
    let merged = editor.add(op, [parameter, constant])?;
    let larger_size = editor.info(parameter).elements().max(editor.info(constant).elements());
    (editor.known(merged)?.info().elements() <= larger_size).then_some(merged)
}
