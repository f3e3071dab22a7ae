//! Recognizes softmax from its formula, and folds a factor on its input into it.

use inferrite_core::layer::{BinaryOp, ReduceOp, Softmax, UnaryOp};
use inferrite_core::{Layer, ValueId};

use super::affine::Affine;
use super::editor::Editor;
use super::statistics::{self, Reduced, ScaledReduction};

/// `exp(x - max(x)) / sum(exp(x - max(x)))  =>  softmax(x)`
///
/// Both reductions must run along the same single axis, and line up with `x` again. A row with NaN or +∞, or
/// with nothing but -∞, is NaN either way. Without the subtraction the formula can overflow where the layer does
/// not, so that form stays as it is.
pub fn recognize(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let [exponentials, sum] = editor.operands(BinaryOp::Div, y)?;
    let [x, max] = editor.operands(BinaryOp::Sub, editor.argument(UnaryOp::Exp, exponentials)?)?;
    let axes = statistics::reduction(editor, sum)?.input.axes;
    let is_reduction = |value, op, x| {
        let input = Reduced { x, axes };
        statistics::reduction(editor, value) == Some(ScaledReduction { factor: 1.0, op, input })
            && input.lines_up_with(editor, value)
    };
    let is_softmax = is_reduction(sum, ReduceOp::Sum, exponentials) && is_reduction(max, ReduceOp::Max, x);
    if !is_softmax || !editor.is_float(y) || axes.iter().count() != 1 {
        return None;
    }
    editor.add(Softmax::along(axes.iter().next()?), [x])
}

/// `softmax(a * x, beta)  =>  softmax(x, a * beta)`
///
/// The layer applies beta to the differences `x - max(x)`, so `a` must be a safe factor, as those of
/// [`Editor::absorbable_scale`] are. With `|a| < 1`, the differences can overflow where the model's would not. The
/// probability is zero either way, but its logarithm differs, so a log-softmax takes no such factor.
pub fn absorb_beta(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (&Layer::Softmax(softmax), input) = editor.layer_and_input(y)? else { return None };
    let Affine { scale, x, .. } = editor.absorbable_scale(input);
    if x == input || (softmax.log && scale.abs() < 1.0) {
        return None;
    }
    editor.add(Softmax { beta: softmax.beta * scale as f32, ..softmax }, [x])
}
