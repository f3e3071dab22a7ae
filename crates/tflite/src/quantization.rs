//! LiteRT's rules for the scales and zero points of an operator's tensors.
//!
//! A value in the graph holds exactly the integers that LiteRT stores for its tensor. Layers compute on the
//! real numbers that those stand for, `scale * (stored - zero_point)`, and so do most of LiteRT's kernels. But
//! others use the stored integers and ignore the scales. For a converter's output that is the same, since it
//! gives all of such an operator's tensors one scale and zero point. For other files it is not.
//!
//! So that the functions in `ops` need not know of this, [`translate`] calls each with its inputs and outputs
//! adjusted to the operator's [`QuantizedSemantics`]. It also handles two things that no layer takes:
//!
//! - Scales of zero or below are restated as positive ones on the way in, and restored on the way out.
//!   [`StatedQuantization`](inferrite_core::StatedQuantization) says how.
//! - Types of fewer than 8 bits are held in 8, so results are clamped to their range.

use std::ops::RangeInclusive;
use std::rc::Rc;

use inferrite_core::{DataType, ElementType, StaticGraph, ValueId};

use crate::operator::{FileOperator, TranslateFn, VariableUpdate, lowering_of};
use crate::tensor::FileTensor;
use crate::translator::BoundTensor;
use crate::{CoreResult, Result, weights};

/// What LiteRT's kernel for an operator makes of quantized tensors.
enum QuantizedSemantics {
    /// It computes on real numbers, and quantizes the result with the output's scale and zero point.
    RealValues,
    /// It copies or compares stored integers.
    StoredValues,
    /// It reads the stored integers of its first `input_count` inputs as if they had the output's scale and zero
    /// point. Those also give it the value to pad with, and the bounds of its activation.
    OutputQuantization { input_count: usize },
    /// The operator's own function in `ops` deals with scales and zero points.
    LeftToOperator,
}

/// The operators with [`QuantizedSemantics::StoredValues`], unless their output is floats.
#[rustfmt::skip]
const ON_STORED_VALUES: &[&str] = &[
    // They reshape, move or repeat elements.
    "BATCH_TO_SPACE_ND", "BROADCAST_TO", "DEPTH_TO_SPACE", "EXPAND_DIMS", "FILL", "MIRROR_PAD", "RESHAPE",
    "RESIZE_NEAREST_NEIGHBOR", "REVERSE_SEQUENCE", "REVERSE_V2", "SLICE", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V",
    "SQUEEZE", "STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK",
    // They gather, scatter or select elements.
    "DYNAMIC_UPDATE_SLICE", "EMBEDDING_LOOKUP", "GATHER", "GATHER_ND", "MATRIX_DIAG", "MATRIX_SET_DIAG", "ONE_HOT",
    "SCATTER_ND", "SELECT", "SELECT_V2", "SPARSE_TO_DENSE",
    // They compare elements.
    "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN", "TOPK_V2", "UNIQUE",
];

fn semantics(op: &FileOperator) -> QuantizedSemantics {
    use QuantizedSemantics::*;

    let output_type = op.outputs.first().map(|tensor| tensor.info.dtype());
    match op.name {
        name if ON_STORED_VALUES.contains(&name) && !output_type.is_some_and(DataType::is_float) => {
            StoredValues
        }
        "AVERAGE_POOL_2D" | "MAX_POOL_2D" | "PAD" | "PADV2" | "RESIZE_BILINEAR" | "SPACE_TO_BATCH_ND" => {
            OutputQuantization { input_count: 1 }
        }
        // LiteRT requantizes the parts only if they are `u8`, and refuses `i8` parts whose scales differ.
        "CONCATENATION" if output_type == Some(DataType::I16) => {
            OutputQuantization { input_count: op.inputs.len() }
        }
        // These pass tensors on.
        "ASSIGN_VARIABLE"
        | "CALL_ONCE"
        | "DENSIFY"
        | "IF"
        | "READ_VARIABLE"
        | "STABLEHLO_COMPOSITE"
        | "WHILE" => LeftToOperator,
        // These read stored integers, and give another type.
        "BITCAST" | "CAST" | "WHERE" => LeftToOperator,
        "BATCH_MATMUL" if output_type == Some(DataType::I32) => LeftToOperator,
        _ => RealValues,
    }
}

/// Calls an operator's function from `ops`, with inputs and outputs that mean what they do in LiteRT.
pub fn translate(op: &mut FileOperator, translate_fn: TranslateFn) -> Result<Vec<ValueId>> {
    weights::keep_packed(op)?;
    match semantics(op) {
        QuantizedSemantics::RealValues => on_real_values(op, translate_fn),
        QuantizedSemantics::StoredValues => on_stored_values(op, translate_fn),
        QuantizedSemantics::OutputQuantization { input_count } => {
            adopt_output_quantization(op, input_count)?;
            on_real_values(op, translate_fn)
        }
        QuantizedSemantics::LeftToOperator => translate_fn(op),
    }
}

/// Translates the operator on plain integers, and gives its results the outputs' scales and zero points
/// afterwards.
fn on_stored_values(op: &mut FileOperator, translate_fn: TranslateFn) -> Result<Vec<ValueId>> {
    // Usually real and stored values give the same result. The layers then stay quantized, and so can be fused.
    if shares_one_quantization(op)? {
        return translate_fn(op);
    }
    for index in 0..op.inputs.len() {
        if let Some(input) = op.optional_input(index)
            && input.tensor.info.is_quantized()
        {
            reinterpret_input(op, index, input.tensor.stored_type())?;
        }
    }
    let declared_outputs = op.outputs.clone();
    for tensor in &mut op.outputs {
        *tensor = tensor.with_element(tensor.stored_type())?.into();
    }
    let values = translate_fn(op)?;
    op.outputs = declared_outputs;
    op.reinterpret_as_outputs(values)
}

/// Whether all tensors of the output's stored type have one and the same scale and zero point, or all have none.
///
/// Tensors of other types hold indices, axes or shapes.
fn shares_one_quantization(op: &FileOperator) -> Result<bool> {
    let output = op.output_type()?;
    let is_per_axis = output.quantization.as_ref().is_some_and(|quantization| quantization.axis().is_some());
    let mut data = op.tensors().filter(|tensor| tensor.info.dtype() == output.dtype);
    Ok(!is_per_axis && data.all(|tensor| *tensor.info.element() == output))
}

/// Gives the stored integers of the first inputs the output's scale and zero point.
fn adopt_output_quantization(op: &mut FileOperator, input_count: usize) -> Result<()> {
    let output = op.output()?;
    for index in 0..input_count {
        let BoundTensor { tensor, value } = op.input(index)?;
        let differs = tensor.info.element() != output.info.element()
            || tensor.nonpositive_scales != output.nonpositive_scales;
        if differs && tensor.info.dtype() == output.info.dtype() {
            let value = op.translator.reinterpret_as(value, output.info.element())?;
            let mut tensor = tensor.with_element(output.element())?;
            tensor.nonpositive_scales = output.nonpositive_scales.clone();
            op.inputs[index] = Some(BoundTensor { tensor: tensor.into(), value });
        }
    }
    Ok(())
}

/// Gives an input's stored integers another scale and zero point, or none.
fn reinterpret_input(op: &mut FileOperator, index: usize, element: ElementType) -> Result<()> {
    let input = op.input(index)?;
    let value = op.translator.reinterpret_as(input.value, &element)?;
    op.inputs[index] = Some(BoundTensor { tensor: input.tensor.with_element(element)?.into(), value });
    Ok(())
}

/// Translates the operator with every scale positive, and then stores its results as the file declares them.
///
/// For a file whose scales are positive and whose types have 8 bits or more, this adds nothing.
fn on_real_values(op: &mut FileOperator, translate_fn: TranslateFn) -> Result<Vec<ValueId>> {
    restate_bias(op)?;
    let declared_inputs = op.inputs.clone();
    let declared_outputs = op.outputs.clone();
    for (index, input) in declared_inputs.iter().enumerate() {
        if let Some(input) = input
            && let Some(stated) = input.tensor.nonpositive_scales.clone()
        {
            let tensor = with_positive_scales(&input.tensor)?;
            let value = add_lowering(op, input.value, move |graph, x| stated.restate(graph, x));
            op.inputs[index] = Some(BoundTensor { tensor, value });
        }
    }
    op.outputs = declared_outputs.iter().map(with_positive_scales).collect::<Result<_>>()?;

    let mut values = translate_fn(op)?;

    for (value, tensor) in values.iter_mut().zip(&declared_outputs) {
        *value = store_as_declared(op, *value, tensor)?;
    }
    for VariableUpdate { input, mut value } in std::mem::take(&mut op.variable_updates) {
        if let Some(variable) = &declared_inputs[input] {
            value = store_as_declared(op, value, &variable.tensor)?;
        }
        op.variable_updates.push(VariableUpdate { input, value });
    }
    Ok(values)
}

/// The tensor with a type whose scales are positive, and which can hold the same real numbers.
fn with_positive_scales<'a>(tensor: &Rc<FileTensor<'a>>) -> Result<Rc<FileTensor<'a>>> {
    let Some(stated) = &tensor.nonpositive_scales else { return Ok(tensor.clone()) };
    Ok(tensor.with_element(stated.restated_type(tensor.info.dtype())?)?.into())
}

/// Turns a result of the type [`with_positive_scales`] into the integers that LiteRT stores for `tensor`.
fn store_as_declared(op: &mut FileOperator, mut value: ValueId, tensor: &FileTensor) -> Result<ValueId> {
    if let Some(stated) = tensor.nonpositive_scales.clone() {
        value = add_lowering(op, value, move |graph, y| stated.store(graph, y));
    }
    if let Some(range) = tensor.sub_byte_range()? {
        value = add_lowering(op, value, move |graph, y| clamp_stored_values(graph, y, &range));
    }
    Ok(value)
}

/// Where the operands of a convolution or a fully connected layer lie among its inputs.
struct ProductInputs {
    x: usize,
    weights: usize,
    bias: usize,
}

/// Adjusts the integer bias of a product in which a tensor has a scale of zero or below.
///
/// Such a bias counts in steps of the input's scale times the weights', whatever its own scale is. So it is not
/// restated like other inputs, but takes on the signs that those two scales lose.
fn restate_bias(op: &mut FileOperator) -> Result<()> {
    let positions = match op.name {
        "CONV_2D" | "CONV_3D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" => {
            ProductInputs { x: 0, weights: 1, bias: 2 }
        }
        "CONV_3D_TRANSPOSE" | "TRANSPOSE_CONV" => ProductInputs { x: 2, weights: 1, bias: 3 },
        _ => return Ok(()),
    };
    let Some(BoundTensor { tensor: bias, .. }) = op.optional_input(positions.bias) else { return Ok(()) };
    let x = op.input(positions.x)?.tensor;
    let weights = op.input(positions.weights)?.tensor;
    let is_integer_bias =
        matches!(bias.info.dtype(), DataType::I32 | DataType::I64) && bias.info.elements() > 0;
    if !is_integer_bias || x.info.dtype().is_float() {
        return Ok(());
    }
    // Products ignore a bias's own scale if it is positive. Any other is dropped here, so that it is not restated.
    if bias.nonpositive_scales.is_some() {
        reinterpret_input(op, positions.bias, bias.element())?;
    }
    for factor in [x, weights] {
        if let Some(stated) = factor.nonpositive_scales.clone() {
            let restated = add_lowering(op, op.input(positions.bias)?.value, move |graph, bias| {
                let bias = graph.strip_quantization(bias)?;
                stated.restate_bias(graph, bias)
            });
            op.replace_input_value(positions.bias, restated);
        }
    }
    Ok(())
}

/// Keeps the stored integers of `x` within the range of a type of fewer than 8 bits.
pub fn clamp_stored_values(
    graph: &mut StaticGraph,
    x: ValueId,
    range: &RangeInclusive<i8>,
) -> CoreResult<ValueId> {
    let element = graph.element_type(x);
    let stored = graph.strip_quantization(x)?;
    let stored = graph.clamp(stored, (*range.start()).into(), (*range.end()).into())?;
    graph.reinterpret(stored, &element)
}

/// Adds a lowering on one value, under the operator's name.
fn add_lowering(
    op: &mut FileOperator,
    x: ValueId,
    lower: impl Fn(&mut StaticGraph, ValueId) -> CoreResult<ValueId> + Send + Sync + 'static,
) -> ValueId {
    let layer = lowering_of(op.name, move |graph, [x]| lower(graph, x));
    op.builder().layer(layer, [x])
}
