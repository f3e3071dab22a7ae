//! Matches reductions, means and variances, which the formulas of layer normalization and softmax are made of.
//!
//! Exporters put reshapes around a reduction in place of `keep_dims`, so every matcher here looks through those.
//! [`Reduced::lines_up_with`] then checks that the result still has a shape that broadcasts correctly.

use inferrite_core::layer::{Axes, BinaryOp, Reduce, ReduceOp, UnaryOp};
use inferrite_core::{Layer, ValueId};

use super::editor::Editor;

/// How far the factor on a sum may be from `1 / count`, relatively, for it to be a mean. It is this tight because
/// the `1 / (count - 1)` of an unbiased variance comes close, and must not pass.
const MEAN_TOLERANCE: f64 = 1e-6;

/// What a statistic is taken of: a tensor, and the axes along which it is reduced.
#[derive(Clone, Copy, PartialEq)]
pub struct Reduced {
    pub x: ValueId,
    pub axes: Axes,
}

impl Reduced {
    /// Whether each element of `statistic`, when that is broadcast to `x`, meets the elements that it came from.
    pub fn lines_up_with(self, editor: &Editor, statistic: ValueId) -> bool {
        let shape = editor.info(statistic).shape();
        let with_kept_dims = self.axes.reduce(editor.info(self.x).shape(), true);
        with_kept_dims.is_ok_and(|kept| shape.broadcasts_to(&kept) && shape.volume() == kept.volume())
    }
}

/// `factor * reduce(op, input)`
#[derive(Clone, Copy, PartialEq)]
pub struct ScaledReduction {
    pub factor: f64,
    pub op: ReduceOp,
    pub input: Reduced,
}

/// The mean square of `input`.
pub struct Variance {
    pub input: Reduced,
    /// Whether the mean is subtracted first, as it is in a layer norm but not in an RMS norm.
    pub is_centered: bool,
}

/// Matches a multiple of a reduction, in any shape.
pub fn reduction(editor: &Editor, value: ValueId) -> Option<ScaledReduction> {
    let scaled =
        editor.affine_chains(editor.skip_reshape(value)).last().filter(|chain| chain.offset == 0.0)?;
    let (&Layer::Reduce(Reduce { op, axes, .. }), x) =
        editor.layer_and_input(editor.skip_reshape(scaled.x))?
    else {
        return None;
    };
    Some(ScaledReduction { factor: scaled.scale, op, input: Reduced { x, axes } })
}

/// Matches `mean(x)` or `sum(x) / count`, in any shape.
fn mean(editor: &Editor, value: ValueId) -> Option<Reduced> {
    let ScaledReduction { factor, op, input } = reduction(editor, value)?;
    let count = match op {
        ReduceOp::Mean => 1,
        // A constant factor is no mean of a count that varies.
        ReduceOp::Sum => {
            Some(input.axes.volume(editor.info(input.x).shape())).filter(|count| count.is_fixed())?.get()
        }
        _ => return None,
    };
    ((factor * count as f64 - 1.0).abs() < MEAN_TOLERANCE).then_some(input)
}

/// Matches a mean of this `x` that [lines up](Reduced::lines_up_with) with it.
pub fn mean_of(editor: &Editor, value: ValueId, x: ValueId) -> Option<Reduced> {
    mean(editor, value).filter(|input| input.x == x && input.lines_up_with(editor, value))
}

/// Matches `x - mean(x)`.
pub fn centered(editor: &Editor, value: ValueId) -> Option<Reduced> {
    let [x, mean] = editor.operands(BinaryOp::Sub, value)?;
    mean_of(editor, mean, x)
}

/// Matches any of these, of which only the last is not centered:
///
/// ```text
/// mean(x²) - mean(x)²        perhaps with a ReLU, against rounding below zero
/// mean(squared_difference(x, mean(x)))
/// mean((x - mean(x))²)
/// mean(x²)
/// ```
pub fn variance(editor: &Editor, value: ValueId) -> Option<Variance> {
    let value = editor.skip_reshape(value);
    let without_relu = editor.argument(UnaryOp::RELU, value).map_or(value, |x| editor.skip_reshape(x));
    if let Some([mean_square, squared_mean]) = editor.operands(BinaryOp::Sub, without_relu) {
        let squares = mean(editor, mean_square)?;
        let input = Reduced { x: editor.argument(UnaryOp::Square, squares.x)?, axes: squares.axes };
        let has_same_input = mean(editor, editor.argument(UnaryOp::Square, squared_mean)?)? == input;
        let has_same_shape = editor.info(mean_square) == editor.info(squared_mean);
        return (has_same_input && has_same_shape).then_some(Variance { input, is_centered: true });
    }

    let Reduced { x: squares, axes } = mean(editor, value)?;
    for [x, mean] in editor.both_orders(BinaryOp::SquaredDifference, squares) {
        let input = Reduced { x, axes };
        if mean_of(editor, mean, x) == Some(input) {
            return Some(Variance { input, is_centered: true });
        }
    }
    let base = editor.argument(UnaryOp::Square, squares)?;
    Some(match centered(editor, base) {
        Some(input) if input.axes == axes => Variance { input, is_centered: true },
        _ => Variance { input: Reduced { x: base, axes }, is_centered: false },
    })
}
