//! Recognizes GELU, SiLU, hard-swish and hard-sigmoid from their formulas, in any order of operations.
//!
//! The first three are *gated*: `x` times a gate that rises from 0 to 1.
//!
//! | Activation | Gate |
//! |---|---|
//! | GELU | `(erf(x / √2) + 1) / 2` |
//! | GELU with `tanh` | `(tanh(u) + 1) / 2` or `sigmoid(2 * u)`, where `u = √(2/π) * (x + 0.044715 * x³)` |
//! | SiLU | `sigmoid(x)` |
//! | Hard-swish | `clamp(x / 6 + 1/2, 0, 1)` |
//!
//! Exporters scatter the constants through these formulas as they please. So the argument of the gate's function
//! is multiplied out to a polynomial of `x`, and only its coefficients are compared.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use inferrite_core::ValueId;
use inferrite_core::layer::{BinaryOp, UnaryOp};

use super::affine::{Affine, MAX_OFFSET};
use super::editor::Editor;
use super::magnitudes::is_safe_factor;

/// The coefficients of a polynomial, indexed by the power of `x`.
type Cubic = [f64; 4];

/// The polynomial `x`.
const X: Cubic = [0.0, 1.0, 0.0, 0.0];

/// `x + 0.044715 * x³`, from GELU's approximation through `tanh`.
const GELU_CUBIC: Cubic = [0.0, 1.0, 0.0, 0.044715];

/// How many layers may lie between `x` and the gate's function.
const MAX_POLYNOMIAL_DEPTH: usize = 6;

/// `scale * op(x)`
struct ScaledActivation {
    scale: f64,
    op: UnaryOp,
    x: ValueId,
}

/// The gate of an activation before it is scaled and shifted: it rises from `low` to `high`.
struct Gate {
    activation: UnaryOp,
    low: f64,
    high: f64,
}

/// `(a * x) * (b * function(polynomial(x)) + c)  =>  scale * activation(x)`
///
/// What must hold:
/// - The coefficients are the activation's, as nearly as exporters write them, and come about without
///   cancellation.
/// - The gate closes to exactly zero, since a large `x` magnifies whatever is left.
/// - The activation is of `x` itself. `x * sigmoid(a * x)` stays: `silu(a * x) / a` overflows with `a * x`.
/// - The scale is a [safe factor](is_safe_factor). One after the product is left to [`merge_trailing_factors`].
pub fn gated(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let ScaledActivation { scale, op, x } = editor
        .both_orders(BinaryOp::Mul, y)
        .find_map(|[linear, gate]| match_gated(editor, y, linear, gate))?;
    let activated = editor.add(op, [x])?;
    editor.add_affine(Affine { scale, x: activated, offset: 0.0 })
}

/// Matches `y = linear * gate` as a multiple of an activation.
fn match_gated(editor: &Editor, y: ValueId, linear: ValueId, gate: ValueId) -> Option<ScaledActivation> {
    let outer = editor.affine_chains(gate).last()?;
    let (function, argument) = editor.unary(outer.x)?;
    if !editor.is_float(y) {
        return None;
    }
    // Any value that `linear` is a multiple of may be the activation's `x`.
    editor.affine_chains(linear).filter(|multiple| multiple.offset == 0.0).find_map(|multiple| {
        let x = multiple.x;
        let coefficients = polynomial(editor, argument, x, MAX_POLYNOMIAL_DEPTH)?;
        let Gate { activation, low, high } = identify_gate(editor, x, function, coefficients)?;
        let closes_to_zero = (outer.scale * low) as f32 == -outer.offset as f32;
        let scale = outer.scale * (high - low) * multiple.scale;
        (closes_to_zero && is_safe_factor(scale)).then_some(ScaledActivation { scale, op: activation, x })
    })
}

/// The activation whose gate is `function(argument(x))`, if there is one.
fn identify_gate(editor: &Editor, x: ValueId, function: UnaryOp, argument: Cubic) -> Option<Gate> {
    let argument_is = |wanted: Cubic| {
        argument.iter().zip(wanted).all(|(&found, wanted)| editor.approx_equal(x, found, wanted))
    };
    let gelu_argument = |factor: f64| GELU_CUBIC.map(|term| term * factor * FRAC_2_PI.sqrt());
    let gate = |activation, low, high| Gate { activation, low, high };
    match function {
        UnaryOp::Erf if argument_is([0.0, FRAC_1_SQRT_2, 0.0, 0.0]) => Some(gate(UnaryOp::Gelu, -1.0, 1.0)),
        UnaryOp::Tanh if argument_is(gelu_argument(1.0)) => Some(gate(UnaryOp::GeluTanh, -1.0, 1.0)),
        UnaryOp::Sigmoid if argument_is(gelu_argument(2.0)) => Some(gate(UnaryOp::GeluTanh, 0.0, 1.0)),
        UnaryOp::Sigmoid if argument == X => Some(gate(UnaryOp::Silu, 0.0, 1.0)),
        // Hard-swish's gate is halfway open at `x = 0`, and takes from -3 to 3 to open.
        UnaryOp::HardSigmoid { alpha, beta } => {
            let alpha = f64::from(alpha);
            let wanted = [(0.5 - f64::from(beta)) / alpha, 1.0 / (6.0 * alpha), 0.0, 0.0];
            argument_is(wanted).then_some(gate(UnaryOp::HardSwish, 0.0, 1.0))
        }
        UnaryOp::Clamp { min, max } if min < max && (max - min).is_finite() => {
            let [low, high] = [min, max].map(f64::from);
            let wanted = [(low + high) / 2.0, (high - low) / 6.0, 0.0, 0.0];
            argument_is(wanted).then_some(gate(UnaryOp::HardSwish, low, high))
        }
        _ => None,
    }
}

/// `value` as a polynomial of `x`, through at most `depth` layers.
fn polynomial(editor: &Editor, value: ValueId, x: ValueId, depth: usize) -> Option<Cubic> {
    if value == x {
        return Some(X);
    }
    // Extreme coefficients on the way could overflow or cancel in the model, where the activation would not.
    let is_ordinary = |&term: &f64| term == 0.0 || (is_safe_factor(term) && term.abs() <= MAX_OFFSET);
    let operand_polynomial = |operand| {
        polynomial(editor, operand, x, depth.checked_sub(1)?).filter(|terms| terms.iter().all(is_ordinary))
    };
    if let Some(affine) = editor.affine_layer(value) {
        let mut terms = operand_polynomial(affine.x)?.map(|term| term * affine.scale);
        terms[0] += affine.offset;
        return Some(terms);
    }
    if let Some(base) = editor.argument(UnaryOp::Square, value) {
        let base = operand_polynomial(base)?;
        return multiply_polynomials(base, base);
    }
    match editor.binary(value)? {
        (BinaryOp::Add, [a, b]) => add_polynomials(operand_polynomial(a)?, operand_polynomial(b)?),
        (BinaryOp::Mul, [a, b]) => multiply_polynomials(operand_polynomial(a)?, operand_polynomial(b)?),
        _ => None,
    }
}

/// The sum, unless terms of opposite signs meet: in the model, those make NaN of an infinite `x`.
fn add_polynomials(a: Cubic, b: Cubic) -> Option<Cubic> {
    let cancels = (1..4).any(|power| a[power] * b[power] < 0.0);
    (!cancels).then(|| std::array::from_fn(|power| a[power] + b[power]))
}

/// The product, unless its degree is above three.
fn multiply_polynomials(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut terms = [0.0; 7];
    for (power_a, term_a) in a.iter().enumerate() {
        for (power_b, term_b) in b.iter().enumerate() {
            terms[power_a + power_b] += term_a * term_b;
        }
    }
    let [cubic @ .., 0.0, 0.0, 0.0] = terms else { return None };
    Some(cubic)
}

/// `a * clamp(b * x + c, min, max) + d  =>  hard_sigmoid(x, alpha, beta)`, if the result rises from 0 to 1.
///
/// It takes in only the arithmetic that [composes without loss](Affine::compose), so the subtraction in
/// `clamp((x - a) / b, 0, 1)` stays if `a / b` is large. The lower end must be exactly zero.
pub fn hard_sigmoid(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let outer = editor.single_use_affine_chain(y);
    let (UnaryOp::Clamp { min, max }, argument) = editor.unary(outer.x)? else { return None };
    let [low, high] = [min, max].map(|bound| outer.scale * f64::from(bound) + outer.offset);
    if min >= max || low != 0.0 || !editor.approx_equal(y, high, 1.0) {
        return None;
    }
    let inner = if editor.is_single_use(argument) {
        editor.single_use_affine_chain(argument)
    } else {
        Affine::identity(argument)
    };
    let Affine { scale, x, offset } = outer.compose(inner)?;
    let is_bare_clamp = x == editor.operand(y, 0)?;
    if is_bare_clamp {
        return None;
    }
    editor.add(UnaryOp::HardSigmoid { alpha: scale as f32, beta: offset as f32 }, [x])
}

/// `(activation(x) * a) * b  =>  activation(x) * (a * b)`, and the same for any longer affine chain.
///
/// `x * (erf(..) + 1) * 0.5` leaves [`gated`] as `gelu(x) * 2 * 0.5`, so as a rule the factors cancel. They must
/// [compose without loss](Affine::compose).
pub fn merge_trailing_factors(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    use UnaryOp::*;
    let chain = editor.single_use_affine_chain(y);
    let (Gelu | GeluTanh | Silu | HardSwish, _) = editor.unary(chain.x)? else { return None };
    let has_several_layers = chain.x != y && chain.x != editor.affine_layer(y)?.x;
    if has_several_layers { editor.add_affine(chain) } else { None }
}
