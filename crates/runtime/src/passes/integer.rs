//! Turns the float layers between `Dequantize` and `Quantize` into the integer layers that they stand for.
//!
//! ONNX's QDQ format writes a quantized network in float operators, with such a pair around each:
//!
//! ```text
//! q ─ dequantize ─ conv ─ relu ─ quantize ─ y    =>    q ─ conv ─ relu ─ y
//! ```
//!
//! The rule starts at the `Quantize` and pushes it backwards, through layers that commute with rounding, until it
//! reaches the one layer that does arithmetic. `integer_products.rs` handles convolutions and matrix products.

use inferrite_core::layer::{BinaryOp, ReduceOp, UnaryOp};
use inferrite_core::{ElementType, Layer, ValueId};

use super::dequantize::{can_represent, losslessly_dequantized_from, only_picks_elements};
use super::editor::Editor;
use super::integer_products::QuantizedProduct;
use super::matching::MAX_DEPTH;

/// `quantize(layers(dequantize(q), ..))  =>  layers(q, ..)`
///
/// What must hold:
/// - The result has at most 16 bits and one scale, and the floats on the way [can represent](can_represent) each
///   quantized type.
/// - One layer at most does arithmetic. Those after it only pick or clamp, which commutes with rounding.
/// - No NaN reaches a clamp or a maximum: they keep NaN, but not the least stored value that it is quantized to.
/// - A product's sums, with their bias, fit the integers that they wrap in.
pub fn absorb_quantize(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Quantize(to), reals) = editor.layer_and_input(y)? else { return None };
    let is_per_tensor = to.quantization.as_ref()?.axis().is_none();
    if to.dtype.size() > 2 || !is_per_tensor || !can_represent(editor.info(reals).dtype(), to) {
        return None;
    }
    add_quantized(editor, reals, &to.clone(), MAX_DEPTH)
}

/// Adds integer layers that compute the float value `reals` as the quantized type `to`, looking `depth`
/// layers back at most.
fn add_quantized(editor: &mut Editor, reals: ValueId, to: &ElementType, depth: usize) -> Option<ValueId> {
    if let Some(quantized) = losslessly_dequantized_from(editor, reals) {
        return editor.build(|graph| graph.convert(quantized, to));
    }
    if editor.known(reals).is_some() {
        return editor.build(|graph| graph.convert(reals, to));
    }
    let depth = depth.checked_sub(1)?;
    let (layer, mut inputs) = editor.clone_producer(editor.single_use(reals)?)?;
    if let Some(product) = QuantizedProduct::find(editor, reals) {
        return product.add_requantized(editor, to);
    }
    if runs_on_quantized_operands(&layer) {
        let quantized_operand = |&input: &ValueId| {
            losslessly_dequantized_from(editor, input).filter(|&q| editor.info(q).dtype() == to.dtype)
        };
        if let Some(operands) = inputs.iter().flatten().map(quantized_operand).collect::<Option<Vec<_>>>() {
            return editor.add_as(layer, operands, to);
        }
    }

    // Rounding keeps order, so it can come before these layers as well as after. Any other inputs are indices.
    let real_inputs = match &layer {
        Layer::Unary(UnaryOp::Clamp { .. }) | Layer::Pool(_) if may_be_nan(editor, reals, MAX_DEPTH) => {
            return None;
        }
        Layer::Concat(_) | Layer::Pad(_) => inputs.len(),
        Layer::Unary(UnaryOp::Clamp { .. }) => 1,
        _ if only_picks_elements(&layer) => 1,
        _ => return None,
    };
    for input in inputs[..real_inputs].iter_mut().flatten() {
        *input = add_quantized(editor, *input, to, depth)?;
    }
    if real_inputs == 1 { editor.add_copy_on(reals, inputs[0]?) } else { editor.add(layer, inputs) }
}

/// Whether a layer is given its quantized operands as they are, and requantizes its own result.
///
/// Products need their bias converted first. Running sums and layer norms stay in floats.
fn runs_on_quantized_operands(layer: &Layer) -> bool {
    layer.requantizes() && !layer.is_product() && !matches!(layer, Layer::Cumulative(_) | Layer::LayerNorm(_))
}

/// Whether a float value could be NaN. It is not if the last `depth` layers compute it from quantized values and
/// constants, and none of them [creates NaN](may_create_nan).
fn may_be_nan(editor: &Editor, value: ValueId, depth: usize) -> bool {
    if editor.known(value).is_some() {
        return !editor.floats(value).is_ok_and(|numbers| numbers.iter().all(|number| !number.is_nan()));
    }
    let Some(node) = editor.producer(value) else { return true };
    if depth == 0 || may_create_nan(&node.layer) {
        return true;
    }
    // Beyond a value with several uses, the search could branch without bound.
    let is_searchable = |x: ValueId| {
        editor.known(x).is_some() || editor.dequantized_from(x).is_some() || editor.is_single_use(x)
    };
    let mut float_inputs = node.inputs.iter().flatten().filter(|&&x| editor.is_float(x));
    float_inputs.any(|&x| !is_searchable(x) || may_be_nan(editor, x, depth - 1))
}

/// Whether a layer can give NaN for ordinary finite operands, as `sqrt(-1)` and `0 / 0` do.
///
/// No match has a wildcard, because a new layer or function must not be taken to be free of NaN.
fn may_create_nan(layer: &Layer) -> bool {
    use {BinaryOp::*, Layer::*, UnaryOp::*};
    match layer {
        Unary(op) => match op {
            Sqrt | Rsqrt | Log | Asin | Acos | Acosh | Atanh => true,
            Abs | Neg | Sign | Square | Clamp { .. } | Not | Floor | Ceil | Round | Reciprocal | Exp => false,
            Sin | Cos | Tan | Atan | Sinh | Cosh | Tanh | Asinh | Erf | Sigmoid | Silu | Softplus => false,
            Gelu | GeluTanh | HardSwish | HardSigmoid { .. } | LeakyRelu { .. } | Elu { .. } => false,
            Linear { .. } => false,
        },
        Binary(op) => match op {
            Div | FloorDiv | Mod | Rem | Pow => true,
            Add | Sub | Mul | Min | Max | SquaredDifference | Prelu | Atan2 => false,
            And | Or | Xor | ShiftLeft | ShiftRight => false,
        },
        // A product can overflow, and then meet a zero.
        Reduce(reduce) => reduce.op == ReduceOp::Product,
        // An activation may be any function.
        Recurrence(_) => true,
        IntegerLstm(_) => false,
        // Nothing is known of what these compute.
        If(_) | Loop(_) | Lowering(_) | Custom(_) => true,
        Compare(_) | Select | Cast(_) | Quantize(_) | Dequantize(_) | Reinterpret(_) => false,
        Conv(_) | TransposeConv(_) | MatMul(_) | Attention(_) | Rotary(_) | Dft(_) => false,
        Pool(_) | Resize(_) | GridSample(_) | RoiAlign(_) => false,
        ArgReduce(_) | Cumulative(_) | TopK(_) | Softmax(_) | LayerNorm(_) => false,
        Reshape(_) | Transpose(_) | Broadcast(_) | Slice(_) | Concat(_) | Pad(_) | Gather(_) => false,
        Scatter(_) | Update(_) | NonZero | NonMaxSuppression(_) | DetectionPostProcess(_) => false,
    }
}
