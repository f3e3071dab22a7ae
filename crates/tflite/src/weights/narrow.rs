//! Matrices of 2 or 4 bits that have a scale for the whole or for each channel.
//!
//! Their tensors have quantized types, so that an operator on integers reads them widened to bytes, and gives exact
//! sums. An operator on floats instead gets them as floats in blocks, each a whole row or column, which stay packed.

use inferrite_core::{DataType, StatedQuantization};

use crate::Result;
use crate::operator::{FileOperator, builtin_options, lowering_of};
use crate::tensor::FileTensor;
use crate::translator::BoundTensor;

/// Replaces an operator's narrow weights by floats in blocks, if it computes in floats.
pub fn keep_packed(op: &mut FileOperator) -> Result<()> {
    let is_float = |tensor: &FileTensor| tensor.info.dtype().is_float();
    if !op.outputs.first().is_some_and(|output| is_float(output)) {
        return Ok(());
    }
    let reads_floats = op.optional_input(0).is_some_and(|x| is_float(&x.tensor));
    // Blocks run along the axis that a product sums over, or along the rows of a table.
    let (index, needed_axis) = match op.name {
        "FULLY_CONNECTED" if reads_floats => (1, Some(1)),
        "BATCH_MATMUL" if reads_floats => (1, Some(builtin_options!(op, BatchMatMul).transpose_b()?.into())),
        "EMBEDDING_LOOKUP" => (1, Some(1)),
        "GATHER" if builtin_options!(op, Gather).axis()? == 0 => (0, Some(1)),
        "DEQUANTIZE" => (0, None),
        _ => return Ok(()),
    };
    let Some(BoundTensor { tensor, value }) = op.optional_input(index) else { return Ok(()) };
    let is_narrow_matrix = tensor.sub_byte_range()?.is_some() && tensor.info.rank() == 2;
    let constant = op.builder().graph().constant(value);
    if !is_narrow_matrix || constant.is_none_or(|constant| constant.info() != &tensor.info) {
        return Ok(());
    }
    let positive = tensor.info.quantization().cloned().map(StatedQuantization::from);
    let Some(stated) = positive.or_else(|| tensor.nonpositive_scales.clone()) else { return Ok(()) };
    let axis = needed_axis.unwrap_or(if stated.axis() == Some(1) { 0 } else { 1 });
    if stated.axis() == Some(axis) {
        return Ok(());
    }

    let dequantize = lowering_of(op.name, move |graph, [stored]| {
        stated.dequantize_lines(graph, stored, axis, DataType::F32)
    });
    let value = op.builder().layer(dequantize, [value]);
    op.inputs[index] = Some(BoundTensor { tensor: tensor.with_element(DataType::F32.into())?.into(), value });
    Ok(())
}
