//! Which scales an operator's conversion sees.
//!
//! A value in the graph holds the integers that LiteRT stores for its tensor. Some operators compute on the
//! real numbers that those stand for, and others use the integers whatever the scales say. This module applies
//! that difference around each conversion, together with scales of zero or below and types of fewer than 8 bits.

use std::ops::RangeInclusive;
use std::rc::Rc;

use inferrite_core::layer::UnaryOp;
use inferrite_core::{DataType, ElementType, Layer, StaticGraph, ValueId};

use crate::Result;
use crate::declaration::Declaration;
use crate::op::{Lowered, Op, Outputs, plain, retyped};

type Conversion = fn(&mut Op) -> Outputs;

/// What an operator makes of quantized operands.
enum Reading {
    /// It computes on real numbers, and rounds to its output's grid.
    Real,
    /// It copies or compares stored integers.
    Stored,
    /// It takes the stored integers of its first `operands` inputs to lie on its output's grid, which gives it
    /// its padding or the bounds of its activation.
    OnOutputGrid { operands: usize },
    /// It passes tensors on or converts their types, and sees to their grids itself.
    Own,
}

fn reading(op: &Op) -> Reading {
    let output = op.results.first().map(|tensor| tensor.info.dtype());
    match op.name {
        "ASSIGN_VARIABLE"
        | "BITCAST"
        | "CALL_ONCE"
        | "CAST"
        | "DENSIFY"
        | "IF"
        | "READ_VARIABLE"
        | "STABLEHLO_COMPOSITE"
        | "WHILE" => Reading::Own,
        "BATCH_TO_SPACE_ND"
        | "BROADCAST_TO"
        | "DEPTH_TO_SPACE"
        | "DYNAMIC_UPDATE_SLICE"
        | "EXPAND_DIMS"
        | "FILL"
        | "GATHER"
        | "GATHER_ND"
        | "MATRIX_DIAG"
        | "MATRIX_SET_DIAG"
        | "MAXIMUM"
        | "MINIMUM"
        | "MIRROR_PAD"
        | "ONE_HOT"
        | "REDUCE_MAX"
        | "REDUCE_MIN"
        | "RESHAPE"
        | "RESIZE_NEAREST_NEIGHBOR"
        | "REVERSE_SEQUENCE"
        | "REVERSE_V2"
        | "SCATTER_ND"
        | "SELECT"
        | "SELECT_V2"
        | "SLICE"
        | "SPACE_TO_DEPTH"
        | "SPARSE_TO_DENSE"
        | "SPLIT"
        | "SPLIT_V"
        | "SQUEEZE"
        | "STRIDED_SLICE"
        | "TILE"
        | "TOPK_V2"
        | "TRANSPOSE"
        | "UNIQUE"
        | "UNPACK"
        | "EMBEDDING_LOOKUP"
            if !output.is_some_and(DataType::is_float) =>
        {
            Reading::Stored
        }
        "BATCH_MATMUL" if output == Some(DataType::I32) => Reading::Own,
        "WHERE" => Reading::Own,
        // LiteRT rescales the parts only if they are `u8`, and refuses `i8` parts on other grids.
        "CONCATENATION" if output == Some(DataType::I16) => Reading::OnOutputGrid { operands: usize::MAX },
        "AVERAGE_POOL_2D" | "MAX_POOL_2D" | "PAD" | "PADV2" | "RESIZE_BILINEAR" | "SPACE_TO_BATCH_ND" => {
            Reading::OnOutputGrid { operands: 1 }
        }
        _ => Reading::Real,
    }
}

/// Runs an operator's conversion on operands that mean what they do in LiteRT.
pub fn convert(op: &mut Op, conversion: Conversion) -> Outputs {
    match reading(op) {
        Reading::Own => conversion(op),
        Reading::Stored => on_stored_values(op, conversion),
        Reading::OnOutputGrid { operands } => {
            adopt_output_grid(op, operands)?;
            on_real_values(op, conversion)
        }
        Reading::Real => on_real_values(op, conversion),
    }
}

fn on_stored_values(op: &mut Op, conversion: Conversion) -> Outputs {
    let output = op.output_type()?;
    // Where all data lies on one grid, as it usually does, layers keep that grid and can be fused.
    let agrees =
        |tensor: &Rc<Declaration>| tensor.info.dtype() != output.dtype || *tensor.info.element() == output;
    let is_uniform = output.quantization.as_ref().is_none_or(|grid| grid.axis().is_none());
    if is_uniform && op.operands.iter().flatten().chain(&op.results).all(agrees) {
        return conversion(op);
    }
    for index in 0..op.operands.len() {
        if let Some(tensor) = op.operands[index].clone().filter(|tensor| tensor.info.is_quantized()) {
            receive_operand(op, index, tensor.info.dtype().into())?;
        }
    }
    let declared = op.results.clone();
    for tensor in &mut op.results {
        *tensor = tensor.with_element(tensor.info.dtype().into())?.into();
    }
    let mut outputs = conversion(op)?;
    for (value, tensor) in outputs.iter_mut().zip(&declared) {
        *value = op.scope.received(*value, tensor.info.element())?;
    }
    op.results = declared;
    Ok(outputs)
}

fn adopt_output_grid(op: &mut Op, operands: usize) -> Result<()> {
    let output = op.result()?;
    for index in 0..operands.min(op.operands.len()) {
        let tensor = op.operand(index)?;
        let differs = tensor.info.element() != output.info.element() || tensor.irregular != output.irregular;
        if differs && tensor.info.dtype() == output.info.dtype() {
            op.inputs[index] = Some(op.scope.received(op.input(index)?, output.info.element())?);
            let adopted = tensor.with_element(output.element())?;
            op.operands[index] = Some(Declaration { irregular: output.irregular.clone(), ..adopted }.into());
        }
    }
    Ok(())
}

/// Gives an operand's stored integers another grid, or none.
fn receive_operand(op: &mut Op, index: usize, element: ElementType) -> Result<()> {
    op.inputs[index] = Some(op.scope.received(op.input(index)?, &element)?);
    op.operands[index] = Some(op.operand(index)?.with_element(element)?.into());
    Ok(())
}

/// The conversion sees only positive scales: others are restated on the way in, and stored on the way out.
fn on_real_values(op: &mut Op, conversion: Conversion) -> Outputs {
    restate_bias(op)?;
    let (operands, results) = (op.operands.clone(), op.results.clone());
    for (index, tensor) in operands.iter().enumerate() {
        let Some(tensor) = tensor else { continue };
        let Some(stated) = tensor.irregular.clone() else { continue };
        op.operands[index] = Some(restated(tensor)?);
        op.inputs[index] = Some(apply(op, op.input(index)?, move |graph, x| stated.restate(graph, x)));
    }
    op.results = results.iter().map(restated).collect::<Result<_>>()?;

    let mut outputs = conversion(op)?;
    for (value, tensor) in outputs.iter_mut().zip(&results) {
        *value = stored_in(op, *value, tensor)?;
    }
    for (index, value) in std::mem::take(&mut op.updates) {
        let value = operands[index].as_ref().map_or(Ok(value), |state| stored_in(op, value, state))?;
        op.updates.push((index, value));
    }
    (op.operands, op.results) = (operands, results);
    Ok(outputs)
}

fn restated<'a>(tensor: &Rc<Declaration<'a>>) -> Result<Rc<Declaration<'a>>> {
    let Some(stated) = &tensor.irregular else { return Ok(tensor.clone()) };
    Ok(tensor.with_element(stated.restated_type(tensor.info.dtype())?)?.into())
}

/// A result on its [restated] grid, as the integers that `tensor` stores.
fn stored_in(op: &mut Op, mut value: ValueId, tensor: &Declaration) -> Result<ValueId> {
    if let Some(stated) = tensor.irregular.clone() {
        value = apply(op, value, move |graph, y| stated.store(graph, y));
    }
    if let Some(range) = tensor.narrow_range()? {
        value = apply(op, value, move |graph, y| saturate(graph, y, &range));
    }
    Ok(value)
}

/// Where a product's operands lie among its inputs.
struct Product {
    /// The two tensors that are multiplied.
    factors: [usize; 2],
    bias: usize,
}

/// The integer bias of a product counts in steps of the factors' scales, so its own scale is dropped, and it
/// follows theirs when they are restated.
fn restate_bias(op: &mut Op) -> Result<()> {
    let product = match op.name {
        "CONV_2D" | "CONV_3D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" => {
            Product { factors: [0, 1], bias: 2 }
        }
        "CONV_3D_TRANSPOSE" | "TRANSPOSE_CONV" => Product { factors: [2, 1], bias: 3 },
        _ => return Ok(()),
    };
    let Ok(bias) = op.operand(product.bias) else { return Ok(()) };
    let factors = [op.operand(product.factors[0])?, op.operand(product.factors[1])?];
    let is_wide = matches!(bias.info.dtype(), DataType::I32 | DataType::I64);
    if !is_wide || bias.info.elements() == 0 || factors[0].info.dtype().is_float() {
        return Ok(());
    }
    // An irregular bias is plain integers already, and products take no notice of a regular one's scale.
    if bias.irregular.is_some() {
        receive_operand(op, product.bias, bias.element())?;
    }
    for stated in factors.iter().filter_map(|factor| factor.irregular.clone()) {
        let restate = move |graph: &mut StaticGraph, bias| {
            let bias = plain(graph, bias)?;
            stated.restate_bias(graph, bias)
        };
        op.inputs[product.bias] = Some(apply(op, op.input(product.bias)?, restate));
    }
    Ok(())
}

/// Keeps the stored values of `x` within the range of a type of fewer than 8 bits.
pub fn saturate(graph: &mut StaticGraph, x: ValueId, range: &RangeInclusive<i8>) -> Lowered {
    let element = graph.info(x).element().clone();
    let stored = plain(graph, x)?;
    let clamp = UnaryOp::Clamp { min: (*range.start()).into(), max: (*range.end()).into() };
    let stored = graph.layer(clamp, [stored])?;
    retyped(graph, stored, &element)
}

/// Adds a step of the operator that is spelled out once types and shapes are known.
fn apply(
    op: &mut Op,
    x: ValueId,
    step: impl Fn(&mut StaticGraph, ValueId) -> Lowered + Send + Sync + 'static,
) -> ValueId {
    let layer = Layer::lowering(op.name, 1, move |graph, inputs| {
        let [x] = graph.required(inputs)?;
        Ok(vec![step(graph, x)?])
    });
    op.scope.builder.layer(layer, [x])
}
