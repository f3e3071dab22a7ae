//! Algebraic simplification of elementwise layers: those that do nothing, that merge, or that have a cheaper form.

use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, Layer, ValueId};

use super::editor::Editor;
use super::matching::ScalarOperation;

/// ```text
/// a cast, reinterpret or quantize to the type that x has  =>  x
/// reinterpret(reinterpret(x))                             =>  reinterpret(x)
/// cast(lossless cast(x))                                  =>  cast(x)
/// ```
///
/// An inner cast that rounds, wraps or saturates stays, and so does one between integers and floats.
pub fn conversion(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (layer, input) = editor.layer_and_input(y)?;
    let x = match (layer, editor.layer_and_input(input)) {
        (Layer::Reinterpret(_), Some((Layer::Reinterpret(_), x))) => x,
        (Layer::Cast(_), Some((&Layer::Cast(to), x))) if is_lossless_cast(editor.info(x).dtype(), to) => x,
        (Layer::Reinterpret(_) | Layer::Cast(_), _) => input,
        // Requantizing goes through `f32`, which changes wider integers even at the same scale and zero point.
        (Layer::Quantize(to), _) if to.dtype.size() <= 2 => input,
        _ => return None,
    };
    if editor.info(x) == editor.info(y) {
        Some(x)
    } else if x != input {
        editor.add_copy_on(y, x)
    } else {
        None
    }
}

/// Whether every value of `from` is one of `to`, and converts onwards from there in the same way.
fn is_lossless_cast(from: DataType, to: DataType) -> bool {
    let is_signed = |dtype| matches!(dtype, DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64);
    let is_same_kind = to.is_float() == from.is_float();
    let keeps_sign = is_signed(to) || !is_signed(from);
    from == DataType::Bool || (is_same_kind && keeps_sign && to.size() > from.size())
}

/// `cast_to_16_bits(f(cast_to_f32(x)))  =>  f(x)`, since layers compute 16-bit floats in `f32` anyway.
///
/// `f` must be a single layer whose result is narrowed to the type of `x`, so that it is rounded once either way.
pub fn drop_widening_casts(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Cast(DataType::F16 | DataType::BF16), wide_result) = editor.layer_and_input(y)? else {
        return None;
    };
    let (layer, wide_input) = editor.layer_and_input(editor.single_use(wide_result)?)?;
    if !matches!(layer, Layer::Unary(_) | Layer::Softmax(_) | Layer::LayerNorm(_)) {
        return None;
    }
    let (Layer::Cast(DataType::F32), x) = editor.layer_and_input(wide_input)? else { return None };
    editor.add_copy_on(wide_result, x)
}

/// ```text
/// clamp(clamp(x))                    =>  clamp(x)
/// clamp(x) to its type's full range  =>  x
/// reciprocal(sqrt(x))                =>  rsqrt(x)
/// 1 * x + 0                          =>  x
/// ```
///
/// The layer must keep its operand's type, scale and zero point, or it also rounds. Clamps of plain integers are
/// left alone, since `f32` bounds cannot hold them all. Clamps keep NaN, merged or not.
pub fn unary(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (op, x) = editor.unary(y)?;
    if editor.info(x) != editor.info(y) {
        return None;
    }
    match op {
        UnaryOp::Clamp { min, max } if editor.info(x).is_real() => {
            let clamp = Clamp { x, min, max }.merged_with_input(editor);
            let is_simpler = clamp.x != x || clamp.is_no_op(editor);
            if is_simpler { clamp.add(editor) } else { None }
        }
        UnaryOp::Reciprocal if editor.is_float(x) => reciprocal_of_sqrt(editor, x),
        UnaryOp::Linear { scale: 1.0, offset: 0.0 } => Some(x),
        _ => None,
    }
}

/// Turns a binary layer with a scalar constant, or with the same operand twice, into a unary one.
///
/// ```text
/// x + 0, x - 0, x * 1, x / 1, x ^ 1  =>  x
/// x * x, x ^ 2                       =>  square(x)
/// x ^ 3                              =>  square(x) * x
/// 1 / x, x ^ -1                      =>  reciprocal(x)
/// 1 / sqrt(x)                        =>  rsqrt(x)
/// prelu(x, a), max(x, a * x)         =>  leaky_relu(x, a)
/// max(x, a), min(x, a)               =>  clamp(x)
/// ```
///
/// What must hold:
/// - The constant is not NaN, and does not broadcast the other operand.
/// - Nothing is quantized. Only identities and squares apply to integers and `f64`.
/// - A float keeps an added 0, which turns -0 into 0 and so decides the sign of a quotient or an angle.
/// - A power of ±1/2 stays a power: it differs from a root at -∞ and at -0.
pub fn binary(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (op, [a, b]) = editor.binary(y)?;
    if op == BinaryOp::Mul && a == b && !editor.info(y).is_quantized() {
        return editor.add(UnaryOp::Square, [a]);
    }
    if op == BinaryOp::Div && editor.is_float(y) && editor.scalar_value(a) == Some(1.0) {
        return reciprocal_of_sqrt(editor, b).or_else(|| editor.add(UnaryOp::Reciprocal, [b]));
    }
    match editor.scalar_operation(y) {
        Some(operation) => with_scalar(editor, operation),
        None => max_to_leaky_relu(editor, y),
    }
}

/// The patterns of [`binary`] that have a scalar constant as their second operand.
fn with_scalar(editor: &mut Editor, ScalarOperation { op, x, scalar }: ScalarOperation) -> Option<ValueId> {
    use BinaryOp::*;
    match (op, scalar) {
        (Add | Sub, 0.0) => {
            let adds_positive_zero = scalar.is_sign_positive() == (op == Add);
            if editor.info(x).dtype().is_float() && adds_positive_zero { None } else { Some(x) }
        }
        (Mul | Div | Pow, 1.0) => Some(x),
        (Pow, 2.0) => editor.add(UnaryOp::Square, [x]),
        _ if !editor.is_float(x) || scalar.is_nan() => None,
        (Pow, 3.0) => {
            let square = editor.add(UnaryOp::Square, [x])?;
            editor.add(Mul, [square, x])
        }
        (Pow, -1.0) => editor.add(UnaryOp::Reciprocal, [x]),
        (Prelu, alpha) => editor.add(UnaryOp::LeakyRelu { alpha: alpha as f32 }, [x]),
        (Max, min) => Clamp { x, min: min as f32, max: f32::INFINITY }.merged_with_input(editor).add(editor),
        (Min, max) => {
            Clamp { x, min: f32::NEG_INFINITY, max: max as f32 }.merged_with_input(editor).add(editor)
        }
        _ => None,
    }
}

/// `max(x, alpha * x)  =>  leaky_relu(x, alpha)`, for `0 < alpha <= 1`.
///
/// An `alpha` of zero would make NaN of +∞. [`Editor::affine_layer`] does not match it.
fn max_to_leaky_relu(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let slope = editor.both_orders(BinaryOp::Max, y).find_map(|[x, scaled]| {
        let slope = editor.affine_layer(scaled)?;
        (slope.x == x && slope.offset == 0.0 && (0.0..=1.0).contains(&slope.scale)).then_some(slope)
    })?;
    editor.add(UnaryOp::LeakyRelu { alpha: slope.scale as f32 }, [slope.x])
}

/// Adds `rsqrt(x)` if `root` is `sqrt(x)`.
fn reciprocal_of_sqrt(editor: &mut Editor, root: ValueId) -> Option<ValueId> {
    editor.add(UnaryOp::Rsqrt, [editor.argument(UnaryOp::Sqrt, root)?])
}

/// `clamp(x, min, max)`, before it is added to the graph.
#[derive(Clone, Copy)]
struct Clamp {
    x: ValueId,
    min: f32,
    max: f32,
}

impl Clamp {
    /// One clamp that also does the clamp that computes `x`, if there is one and nothing else uses it.
    fn merged_with_input(self, editor: &Editor) -> Self {
        if let Some((UnaryOp::Clamp { min, max }, x)) = editor.unary(self.x)
            && editor.is_single_use(self.x)
            && editor.info(x) == editor.info(self.x)
        {
            // Not `f32::clamp`, which panics if the bounds cross.
            let clamped = |bound: f32| bound.max(self.min).min(self.max);
            return Self { x, min: clamped(min), max: clamped(max) };
        }
        self
    }

    /// Whether the bounds lie at or beyond the ends of the type's range.
    fn is_no_op(self, editor: &Editor) -> bool {
        match QuantParams::of(editor.info(self.x)) {
            Some(params) => {
                params.quantize(self.min) == params.min && params.quantize(self.max) == params.max
            }
            None => self.min == f32::NEG_INFINITY && self.max == f32::INFINITY,
        }
    }

    /// Adds the layer, unless it does nothing.
    fn add(self, editor: &mut Editor) -> Option<ValueId> {
        if self.is_no_op(editor) {
            return Some(self.x);
        }
        editor.add(UnaryOp::Clamp { min: self.min, max: self.max }, [self.x])
    }
}
