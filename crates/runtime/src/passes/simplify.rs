//! Elementwise layers that do nothing, that merge, or that have a cheaper spelling.

use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, Layer, ValueId};

use super::Editor;

/// Conversions to the same type vanish, and one that loses nothing merges into the next.
///
/// A cast that rounds, wraps or saturates stays, and so does one between integers and floats.
pub fn conversion(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (layer, x) = editor.source(y)?;
    let x = match (layer, editor.source(x)) {
        (Layer::Reinterpret(_), Some((Layer::Reinterpret(_), first))) => first,
        (Layer::Cast(_), Some((&Layer::Cast(wide), first))) if holds(wide, editor.info(first).dtype()) => {
            first
        }
        (Layer::Reinterpret(_) | Layer::Cast(_), _) => x,
        // Wider integers do not survive the round trip through `f32`.
        (Layer::Quantize(to), _) if to.dtype.size() <= 2 => x,
        _ => return None,
    };
    if editor.info(x) == editor.info(y) {
        return Some(x);
    }
    (x != editor.source(y)?.1).then(|| editor.repeat_on(y, x))?
}

/// Whether every value of `narrow` is one of `wide`, and converts onwards in the same way.
fn holds(wide: DataType, narrow: DataType) -> bool {
    let signed = |dtype| matches!(dtype, DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64);
    let alike = wide.is_float() == narrow.is_float() && (signed(wide) || !signed(narrow));
    narrow == DataType::Bool || (alike && wide.size() > narrow.size())
}

/// Layers compute 16-bit floats in `f32` anyway, so a model need not widen them around one.
///
/// It must be a single layer whose result is narrowed to the type of its operand, so that it is rounded once.
pub fn widened(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Cast(DataType::F16 | DataType::BF16), wide) = editor.source(y)? else { return None };
    let (Layer::Unary(_) | Layer::Softmax(_) | Layer::LayerNorm(_), operand) =
        editor.source(editor.sole(wide)?)?
    else {
        return None;
    };
    let (Layer::Cast(DataType::F32), x) = editor.source(operand)? else { return None };
    editor.repeat_on(wide, x)
}

/// Clamps merge, those that bound nothing vanish, and `1 / sqrt(x)` is one function.
///
/// Each must keep its operand's type and grid, or it also rounds. Plain integers are left alone, since `f32`
/// bounds cannot hold them all. Clamps keep NaN, merged or not.
pub fn unary(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    match editor.unary(y).filter(|&(_, x)| editor.info(x) == editor.info(y))? {
        (UnaryOp::Clamp { min, max }, x) if editor.info(x).is_real() => {
            let (x, bounds) = merged_clamp(editor, x, [min, max]);
            let unchanged = x == editor.source(y)?.1 && !is_unbounded(editor, x, bounds);
            (!unchanged).then(|| clamp(editor, x, bounds))?
        }
        (UnaryOp::Reciprocal, x) if editor.is_float(x) => reciprocal_root(editor, x),
        (UnaryOp::Linear { scale: 1.0, offset: 0.0 }, x) => Some(x),
        _ => None,
    }
}

/// Arithmetic with a single constant, or with twice the same operand, is a function of one element.
///
/// What must hold:
/// - The constant is not NaN, and does not broadcast the other operand.
/// - Nothing is quantized. Only identities and squares apply to integers and `f64`.
/// - A float keeps an added 0, which turns -0 into 0 and so decides the sign of a quotient or an angle.
/// - A power of ±1/2 stays one: it differs from a root at -∞ and at -0.
pub fn binary(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    use BinaryOp::*;
    let (op, [a, b]) = editor.binary(y)?;
    if op == Mul && a == b && !editor.info(y).is_quantized() {
        return editor.add(UnaryOp::Square, [a]);
    }
    if op == Div && editor.is_float(y) && editor.number(a) == Some(1.0) {
        return reciprocal_root(editor, b).or_else(|| editor.add(UnaryOp::Reciprocal, [b]));
    }
    let Some((op, x, number)) = editor.with_number(y) else { return leaky_relu(editor, y) };
    let function = match (op, number) {
        (Add | Sub, 0.0) if editor.info(y).dtype().is_float() && number.is_sign_positive() == (op == Add) => {
            return None;
        }
        (Add | Sub, 0.0) | (Mul | Div | Pow, 1.0) => return Some(x),
        (Pow, 2.0) => UnaryOp::Square,
        _ if !editor.is_float(y) || number.is_nan() => return None,
        (Pow, 3.0) => {
            return editor.add(UnaryOp::Square, [x]).and_then(|square| editor.add(Mul, [square, x]));
        }
        (Pow, -1.0) => UnaryOp::Reciprocal,
        (Prelu, alpha) => UnaryOp::LeakyRelu { alpha: alpha as f32 },
        (Max | Min, bound) => {
            let bounds =
                if op == Max { [bound as f32, f32::INFINITY] } else { [f32::NEG_INFINITY, bound as f32] };
            let (x, bounds) = merged_clamp(editor, x, bounds);
            return clamp(editor, x, bounds);
        }
        _ => return None,
    };
    editor.add(function, [x])
}

/// `max(x, alpha * x)`, for an `alpha` above 0 and up to 1. Zero would make NaN of +∞, and is no affine step.
fn leaky_relu(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (x, alpha) = editor.either_way(BinaryOp::Max, y).find_map(|[x, scaled]| {
        let step = editor.affine_step(scaled)?;
        (step.x == x && step.offset == 0.0 && (0.0..=1.0).contains(&step.scale))
            .then_some((x, step.scale as f32))
    })?;
    editor.add(UnaryOp::LeakyRelu { alpha }, [x])
}

fn reciprocal_root(editor: &mut Editor, root: ValueId) -> Option<ValueId> {
    editor.add(UnaryOp::Rsqrt, [editor.argument(UnaryOp::Sqrt, root)?])
}

/// The operand and the bounds of one clamp that also does any that gave `x`.
fn merged_clamp(editor: &Editor, x: ValueId, [min, max]: [f32; 2]) -> (ValueId, [f32; 2]) {
    match editor.sole(x).and_then(|x| editor.unary(x)) {
        Some((UnaryOp::Clamp { min: low, max: high }, first)) if editor.info(first) == editor.info(x) => {
            (first, [low, high].map(|bound| bound.max(min).min(max)))
        }
        _ => (x, [min, max]),
    }
}

/// Whether these bounds lie at or beyond the ends of the type's range.
fn is_unbounded(editor: &Editor, x: ValueId, bounds: [f32; 2]) -> bool {
    match QuantParams::of(editor.info(x)) {
        Some(grid) => bounds.map(|bound| grid.quantize(bound)) == [grid.min, grid.max],
        None => bounds == [f32::NEG_INFINITY, f32::INFINITY],
    }
}

fn clamp(editor: &mut Editor, x: ValueId, [min, max]: [f32; 2]) -> Option<ValueId> {
    if is_unbounded(editor, x, [min, max]) { Some(x) } else { editor.add(UnaryOp::Clamp { min, max }, [x]) }
}
