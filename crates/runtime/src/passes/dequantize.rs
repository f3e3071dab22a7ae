//! Sinks `Dequantize` below the layers that only move elements, so that those move few bits.
//!
//! That keeps weights and embedding tables in integers, and brings each `Dequantize` next to the layer that
//! computes, where `integer.rs` looks for it. [`fold_constant`] then folds those that are left on constants.
//!
//! [`losslessly_dequantized_from`] is how the integer rules match a `Dequantize` that they may remove.

use inferrite_core::layer::{BinaryOp, Gather, Interpolation, Padding, Pool, PoolKind, Transpose};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, ElementType, Layer, Tensor, ValueId, f16};

use super::editor::Editor;

/// Whether each element of a layer's result is one of its first input's, or zero.
pub fn only_picks_elements(layer: &Layer) -> bool {
    match layer {
        Layer::Reshape(_) | Layer::Transpose(_) | Layer::Slice(_) | Layer::Gather(_) => true,
        // A window over padding alone gives the least value of the type, which is another number in each type.
        Layer::Pool(pool) => pool.kind == PoolKind::Max && every_window_reaches_the_image(pool),
        Layer::Resize(resize) => {
            matches!(resize.interpolation, Interpolation::Nearest(_)) && resize.fill == 0.0
        }
        _ => false,
    }
}

/// Whether no window of a pool can lie over padding alone. The taps of a dilated one could straddle the image.
fn every_window_reaches_the_image(pool: &Pool) -> bool {
    let is_padding_narrower = match &pool.window.padding {
        Padding::Explicit(pads) => {
            pads.iter().zip(&pool.kernel).all(|(&[before, after], &kernel)| before.max(after) < kernel)
        }
        Padding::Valid | Padding::SameUpper | Padding::SameLower => true,
    };
    is_padding_narrower && pool.window.dilations.iter().all(|&dilation| dilation == 1)
}

/// `pick(dequantize(q))  =>  dequantize(pick(q))`, where `pick` [only picks elements](only_picks_elements) or
/// pads with zeros.
///
/// Every quantized type holds the real number zero. Scales are positive, so the greatest stored value stands for
/// the greatest real one.
pub fn sink(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (layer, reals) = editor.layer_and_input(y)?;
    let quantized = editor.dequantized_from(reals)?;
    let dtype = editor.info(reals).dtype();
    let is_per_axis = editor.info(quantized).quantization()?.axis().is_some();
    let picked = match layer {
        &Layer::Gather(Gather::Slices { axis, batch_dims: 0 }) if is_per_axis => {
            return sink_below_per_axis_gather(editor, y, quantized, axis);
        }
        Layer::Transpose(Transpose { sources }) => editor.transpose(quantized, &sources.clone())?,
        Layer::Pad(_) if editor.operand(y, 1).is_none_or(|fill| editor.scalar_value(fill) == Some(0.0)) => {
            editor.add(layer.clone(), [quantized])?
        }
        _ if only_picks_elements(layer) => editor.add_copy_on(y, quantized)?,
        _ => return None,
    };
    editor.add(Layer::Dequantize(dtype), [picked])
}

/// [`sink`] for the gather `y` along `axis` of a `table` with per-axis scales, which is gathered as
/// plain integers.
///
/// If the scales run along the gathered axis, no type can describe the result, so the arithmetic is written out:
/// `gather(dequantize(table))  =>  (cast(gather(table)) - gather(zero points)) * gather(scales)`.
fn sink_below_per_axis_gather(
    editor: &mut Editor,
    y: ValueId,
    table: ValueId,
    axis: usize,
) -> Option<ValueId> {
    let info = editor.info(table).clone();
    let quantization = info.quantization()?;
    let scale_axis = quantization.axis()?;
    let result_dtype = editor.info(y).dtype();
    let plain_table = editor.add(Layer::Reinterpret(info.dtype().into()), [table])?;
    let rows = editor.add_copy_on(y, plain_table)?;

    if scale_axis != axis {
        // The indices' axes take the place of the gathered one, which shifts those after it.
        let index_rank = editor.info(editor.operand(y, 1)?).rank();
        let new_axis = if scale_axis < axis { scale_axis } else { scale_axis + index_rank - 1 };
        let element = ElementType::quantized(info.dtype(), quantization.along(new_axis));
        let quantized_rows = editor.add(Layer::Reinterpret(element), [rows])?;
        return editor.add(Layer::Dequantize(result_dtype), [quantized_rows]);
    }

    // `f32` holds integers of up to 16 bits, and their differences, exactly.
    if info.dtype().size() > 2 {
        return None;
    }
    let mut per_row_shape = vec![1; info.rank()];
    per_row_shape[axis] = info.shape()[axis];
    let gather_per_row = |editor: &mut Editor, numbers: &[f32]| {
        let constant =
            editor.build(|graph| Ok(graph.constant(Tensor::from_slice(&per_row_shape, numbers)?)))?;
        editor.add_copy_on(y, constant)
    };
    let mut steps = editor.add(Layer::Cast(DataType::F32), [rows])?;
    if quantization.zero_points().iter().any(|&zero| zero != 0) {
        let zero_points: Vec<_> = quantization.zero_points().iter().map(|&zero| zero as f32).collect();
        let zero_points = gather_per_row(editor, &zero_points)?;
        steps = editor.add(BinaryOp::Sub, [steps, zero_points])?;
    }
    let scales = gather_per_row(editor, quantization.scales())?;
    let reals = editor.add(BinaryOp::Mul, [steps, scales])?;
    editor.build(|graph| graph.convert(reals, &result_dtype.into()))
}

/// `gather(cast(halves), indices)  =>  cast(gather(halves, indices))`, so that an embedding table stays in 16 bits.
///
/// The graph has folded that cast already, but the constant remembers it.
pub fn gather_before_widening(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Gather(_), table) = editor.layer_and_input(y)? else { return None };
    let halves = editor.known(table)?.halves()?;
    let halves = editor.build(|graph| Ok(graph.constant(halves)))?;
    let rows = editor.add_copy_on(y, halves)?;
    editor.add(Layer::Cast(DataType::F32), [rows])
}

/// `layer(constants)  =>  constant`
///
/// The graph folds every other layer as it is added, but leaves `Dequantize` for the quantization passes to find.
/// This folds those that no integer layer took, and whatever depends only on them. The same layers compute the
/// same values, only earlier.
pub fn fold_constant(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let node = editor.producer(y)?;
    if !node.inputs.iter().flatten().all(|&input| editor.known(input).is_some()) {
        return None;
    }
    let node = node.clone();
    let mut outputs = editor.build(|graph| graph.folded(&node)).flatten()?;
    outputs.pop()
}

/// Whether a float type has a finite value well within a step of each value of a quantized type.
pub fn can_represent(float: DataType, quantized: &ElementType) -> bool {
    let largest = match float {
        DataType::F32 => f32::MAX,
        DataType::F16 if quantized.dtype.size() == 1 => f16::MAX.to_f32(),
        _ => return false,
    };
    let is_in_range = |params: QuantParams| {
        [params.min, params.max].iter().all(|&end| params.dequantize(end).abs() <= largest)
    };
    let scales = quantized.quantization.as_ref().map_or(0, |quantization| quantization.scales().len());
    (0..scales).all(|index| QuantParams::at(quantized, index).is_some_and(is_in_range))
}

/// Matches `dequantize(q)` to a type that [can represent](can_represent) `q`, and returns `q`.
pub fn losslessly_dequantized_from(editor: &Editor, reals: ValueId) -> Option<ValueId> {
    let quantized = editor.dequantized_from(reals)?;
    can_represent(editor.info(reals).dtype(), editor.info(quantized).element()).then_some(quantized)
}
