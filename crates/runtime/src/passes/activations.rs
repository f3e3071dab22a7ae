//! GELU, SiLU, hard-swish and hard-sigmoid, in any order of their operations.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use inferrite_core::ValueId;
use inferrite_core::layer::{BinaryOp, UnaryOp};

use super::Editor;
use super::affine::{Affine, MAX_OFFSET};
use super::magnitudes::is_moderate;

/// Coefficients, from the constant's to the cube's.
type Cubic = [f64; 4];

/// `a * x * (b * gate(polynomial(x)) + c)` is a multiple of an activation.
///
/// What must hold:
/// - The coefficients are the activation's, as nearly as exporters write them, and come about without
///   cancellation.
/// - The gate closes to exactly zero, since a large `x` magnifies whatever is left.
/// - The activation is of `x` itself. `x * sigmoid(a * x)` stays: `silu(a * x) / a` overflows with `a * x`.
/// - The factor is [moderate](is_moderate). One that comes after the product is left to [`rescaled`].
pub fn gated(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (op, x, scale) = editor.either_way(BinaryOp::Mul, y).find_map(|[linear, gate]| {
        let gate = editor.affine_steps(gate).last()?;
        let (function, argument) = editor.unary(gate.x).filter(|_| editor.is_float(y))?;
        editor.affine_steps(linear).filter(|line| line.offset == 0.0).find_map(|line| {
            let inner = polynomial(editor, argument, line.x, 6)?;
            let (op, scale) = activation(editor, line.x, inner, function, gate)?;
            is_moderate(scale * line.scale).then_some((op, line.x, scale * line.scale))
        })
    })?;
    let x = editor.add(op, [x])?;
    editor.add_affine(Affine { scale, x, offset: 0.0 })
}

/// The activation of `x` and its factor that equal `x * outer(function(inner(x)))`.
fn activation(
    editor: &Editor,
    x: ValueId,
    inner: Cubic,
    function: UnaryOp,
    outer: Affine,
) -> Option<(UnaryOp, f64)> {
    let is =
        |wanted: Cubic| inner.iter().zip(wanted).all(|(&found, wanted)| editor.is_about(x, found, wanted));
    let gelu = |factor: f64| [0.0, 1.0, 0.0, 0.044715].map(|term| term * factor * FRAC_2_PI.sqrt());
    // Each gate rises from `low` to `high`, and `outer` must bring `low` to zero.
    let (op, low, high) = match function {
        UnaryOp::Erf if is([0.0, FRAC_1_SQRT_2, 0.0, 0.0]) => (UnaryOp::Gelu, -1.0, 1.0),
        UnaryOp::Tanh if is(gelu(1.0)) => (UnaryOp::GeluTanh, -1.0, 1.0),
        UnaryOp::Sigmoid if is(gelu(2.0)) => (UnaryOp::GeluTanh, 0.0, 1.0),
        UnaryOp::Sigmoid if inner == [0.0, 1.0, 0.0, 0.0] => (UnaryOp::Silu, 0.0, 1.0),
        UnaryOp::HardSigmoid { alpha, beta } => {
            let (alpha, beta) = (f64::from(alpha), f64::from(beta));
            is([(0.5 - beta) / alpha, 1.0 / (6.0 * alpha), 0.0, 0.0]).then_some((
                UnaryOp::HardSwish,
                0.0,
                1.0,
            ))?
        }
        UnaryOp::Clamp { min, max } if min < max && (max - min).is_finite() => {
            let (low, high) = (f64::from(min), f64::from(max));
            is([(low + high) / 2.0, (high - low) / 6.0, 0.0, 0.0]).then_some((
                UnaryOp::HardSwish,
                low,
                high,
            ))?
        }
        _ => return None,
    };
    let closes = (outer.scale * low) as f32 == -outer.offset as f32;
    closes.then_some((op, outer.scale * (high - low)))
}

/// A value as a polynomial of `x`, through at most `depth` layers.
fn polynomial(editor: &Editor, value: ValueId, x: ValueId, depth: usize) -> Option<Cubic> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    let is_ordinary = |&term: &f64| term == 0.0 || (is_moderate(term) && term.abs() <= MAX_OFFSET);
    let of = |value| {
        polynomial(editor, value, x, depth.checked_sub(1)?).filter(|terms| terms.iter().all(is_ordinary))
    };
    if let Some(step) = editor.affine_step(value) {
        let mut terms = of(step.x)?.map(|term| term * step.scale);
        terms[0] += step.offset;
        return Some(terms);
    }
    let squared = editor.argument(UnaryOp::Square, value).map(|base| (BinaryOp::Mul, [base; 2]));
    let (op @ (BinaryOp::Add | BinaryOp::Mul), [a, b]) = squared.or_else(|| editor.binary(value))? else {
        return None;
    };
    let (a, b) = (of(a)?, of(b)?);
    if op == BinaryOp::Add {
        // Terms of opposite signs make NaN of an infinite `x`.
        let cancels = (1..4).any(|power| a[power] * b[power] < 0.0);
        return (!cancels).then(|| std::array::from_fn(|power| a[power] + b[power]));
    }
    let mut terms = [0.0; 7];
    (0..16).for_each(|pair| terms[pair / 4 + pair % 4] += a[pair / 4] * b[pair % 4]);
    (terms[4..] == [0.0; 3]).then(|| std::array::from_fn(|power| terms[power]))
}

/// A clamp, with arithmetic around it, that rises from 0 to 1 is a hard sigmoid.
///
/// It takes in only the arithmetic that [merges without loss](Affine::after), so the subtraction in
/// `clamp((x - a) / b, 0, 1)` stays if `a / b` is large. The lower end must be exactly zero.
pub fn hard_sigmoid(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let outer = editor.affine(y);
    let (UnaryOp::Clamp { min, max }, clamped) = editor.unary(outer.x)? else { return None };
    let [low, high] = [min, max].map(|bound| outer.scale * f64::from(bound) + outer.offset);
    if min >= max || low != 0.0 || !editor.is_about(y, high, 1.0) {
        return None;
    }
    let inner = if editor.sole(clamped).is_some() { editor.affine(clamped) } else { Affine::of(clamped) };
    let Affine { scale, x, offset } = outer.after(inner)?;
    let op = UnaryOp::HardSigmoid { alpha: scale as f32, beta: offset as f32 };
    (x != editor.source(y)?.1).then(|| editor.add(op, [x]))?
}

/// Arithmetic after the factor that [`gated`] leaves joins it, and as a rule cancels it.
///
/// The steps must [merge without loss](Affine::after).
pub fn rescaled(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    use UnaryOp::*;
    let run = editor.affine(y);
    let (Gelu | GeluTanh | Silu | HardSwish, _) = editor.unary(run.x)? else { return None };
    (run.x != y && run.x != editor.affine_step(y)?.x).then(|| editor.add_affine(run))?
}
