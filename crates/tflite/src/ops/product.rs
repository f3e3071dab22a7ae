//! Matrix multiplications, and the rules for operand types that they share with convolutions.
//!
//! | Input | Weights | Bias | How it runs |
//! |---|---|---|---|
//! | Floats | Floats | Floats | In the input's type |
//! | `f32` | Quantized bytes | Floats | "Dynamic range": see [`ByteWeights`] |
//! | `f32` | 2 or 4 bits | Floats | On the packed blocks, for which the input may be rounded to 8 bits |
//! | Quantized | Quantized | `i32` or `i64` | In integers, requantized to the output's scale and zero point |
//! | Plain integers | Plain integers | Integers | In integers, summed in the output's type |

use inferrite_core::layer::{DynamicRange, MatMul};
use inferrite_core::lowering::FullyConnected;
use inferrite_core::{
    DataType, ElementType, Layer, Quantization, StaticGraph, ValueId, ensure, ensure_supported,
};

use super::{OperatorDef, def};
use crate::operator::{FileOperator, builtin_options};
use crate::{CoreResult, Result};

pub(super) const OPERATORS: &[OperatorDef] =
    &[def("BATCH_MATMUL", 2..=2, batch_matmul), def("FULLY_CONNECTED", 2..=3, fully_connected)];

/// `(x, weights, bias?)`, where the weights are `[outputs, inputs]`.
fn fully_connected(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, FullyConnected);
    ensure_supported!(options.weights_format()? == 0, "shuffled weights are not supported");
    ensure_supported!(
        options.quant_spec()?.is_none_or(<[u8]>::is_empty),
        "the option quant_spec is not supported"
    );
    let keep_dims = options.keep_dims()?;
    let output_type = op.output_type()?;
    let matmul = MatMul { dynamic_range: dynamic_range(op)?, ..MatMul::FULLY_CONNECTED };
    let y = op.lower_with_optional(move |graph, [x, weights], [bias]| {
        let weights = weights_for_input(graph, x, weights, ByteWeights::Keep)?;
        let operands = ProductOperands { x, weights, bias };
        // `FullyConnected` puts reshapes around its product. Without those, a backend can fuse it with what
        // follows.
        let needs_no_reshape = keep_dims && graph.rank(x) >= 2 && graph.rank(weights) == 2;
        if needs_no_reshape {
            add_product(graph, matmul, operands, &output_type)
        } else if matmul == MatMul::FULLY_CONNECTED || graph.info(weights).is_empty() {
            add_product(graph, FullyConnected { keep_dims }, operands, &output_type)
        } else {
            // `FullyConnected` cannot permit rounding, so its reshapes are spelled out.
            let (shape, [outputs, depth]) = (graph.shape(x), graph.dim_extents(weights)?);
            let fits =
                if keep_dims { shape.extents().eq([depth]) } else { shape.volume().is_multiple_of(depth) };
            ensure!(fits, "weights of shape {} do not fit shape {shape}", graph.shape(weights));
            let x = graph.reshape(x, &[shape.volume() / depth, depth])?;
            let y = add_product(graph, matmul, ProductOperands { x, ..operands }, &output_type)?;
            if keep_dims { graph.reshape(y, &[outputs]) } else { Ok(y) }
        }
    })?;
    op.activate(y, options.activation()?)
}

/// LiteRT quantizes an `f32` input in each run to multiply it by weights of 2 or 4 bits, so such a file permits
/// that. Weights that reach the product through a `DEQUANTIZE` are floats to it, and permit nothing.
fn dynamic_range(op: &FileOperator) -> Result<DynamicRange> {
    let (x, weights) = (op.input(0)?.tensor, op.input(1)?.tensor);
    let is_in_blocks = weights.sub_byte_range()?.is_some() && !weights.info.is_quantized();
    Ok(if x.info.dtype() == DataType::F32 && is_in_blocks {
        DynamicRange::PerBlock
    } else {
        DynamicRange::PerRow
    })
}

fn batch_matmul(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, BatchMatMul);
    let matmul = MatMul {
        transpose_a: options.transpose_a()?,
        transpose_b: options.transpose_b()?,
        dynamic_range: dynamic_range(op)?,
    };
    let output_type = op.output_type()?;
    op.lower(move |graph, [a, b]| {
        if output_type.dtype != DataType::I32 {
            return add_product(
                graph,
                matmul,
                ProductOperands { x: a, weights: b, bias: None },
                &output_type,
            );
        }
        // For this type LiteRT gives the exact sums of the stored values, whatever their scales and zero points.
        let x = graph.strip_quantization(a)?;
        let weights = graph.strip_quantization(b)?;
        add_product(graph, matmul, ProductOperands { x, weights, bias: None }, &DataType::I32.into())
    })
}

/// What becomes of quantized 8-bit weights whose input is `f32`. TFLite calls that dynamic-range quantization.
#[derive(Clone, Copy, PartialEq)]
pub enum ByteWeights {
    /// They stay integers, and the layer quantizes its input in each run.
    Keep,
    /// They become floats.
    Dequantize,
}

/// The weights in a type that a layer can multiply `x` by. Only those for a float `x` may need to change.
pub fn weights_for_input(
    graph: &mut StaticGraph,
    x: ValueId,
    mut weights: ValueId,
    byte_weights: ByteWeights,
) -> CoreResult<ValueId> {
    if !graph.dtype(x).is_float() {
        return Ok(weights);
    }
    if let Some(signed) = mislabelled_signed_type(graph.info(weights).element()) {
        weights = graph.reinterpret(weights, &signed)?;
    }
    ensure!(graph.info(weights).is_real(), "weights {} have no scale", graph.info(weights));
    let is_dynamic_range = graph.dtype(x) == DataType::F32 && graph.dtype(weights).size() == 1;
    if is_dynamic_range && byte_weights == ByteWeights::Keep {
        Ok(weights)
    } else {
        graph.convert_like(weights, x)
    }
}

/// The true type of a float operator's weights, if the file calls them `u8` but they are `i8`.
///
/// Early converters wrote such files. They are recognised by a zero point of 0, with which no `u8` weight could
/// be negative.
pub fn mislabelled_signed_type(weights: &ElementType) -> Option<ElementType> {
    let is_symmetric =
        weights.quantization.as_ref().is_some_and(|quantization| quantization.zero_points() == [0]);
    (weights.dtype == DataType::U8 && is_symmetric)
        .then(|| ElementType { dtype: DataType::I8, ..weights.clone() })
}

/// The inputs of a convolution or a matrix multiplication.
pub struct ProductOperands {
    pub x: ValueId,
    pub weights: ValueId,
    pub bias: Option<ValueId>,
}

/// Adds a convolution or a matrix multiplication whose result has `output_type`, with its scale and zero point.
pub fn add_product(
    graph: &mut StaticGraph,
    layer: impl Into<Layer>,
    operands: ProductOperands,
    output_type: &ElementType,
) -> CoreResult<ValueId> {
    let x = widen_plain_integers(graph, operands.x, output_type)?;
    let weights = widen_plain_integers(graph, operands.weights, output_type)?;
    let bias = match operands.bias {
        // An empty tensor also stands for no bias.
        Some(bias) if graph.info(bias).elements() > 0 => Some(fit_bias(graph, x, weights, bias)?),
        _ => None,
    };
    graph.layer_as(layer, [Some(x), Some(weights), bias], output_type)
}

/// Widens plain integers to `output_type`. A layer sums them in their own type, in which the sums would wrap.
///
/// Floats and quantized values stay as they are.
fn widen_plain_integers(
    graph: &mut StaticGraph,
    x: ValueId,
    output_type: &ElementType,
) -> CoreResult<ValueId> {
    let dtype = graph.dtype(x);
    let output_is_wider = output_type.dtype.is_integer() && output_type.dtype.size() > dtype.size();
    if graph.info(x).is_real() || !output_is_wider {
        return Ok(x);
    }
    if dtype.size() == 1 && *output_type == DataType::I32.into() {
        // Backends have fast products with exact `i32` sums for quantized bytes. A scale of 1 changes no value.
        return graph.reinterpret(x, &with_unit_scale(dtype)?);
    }
    graph.cast(x, output_type.dtype)
}

/// The quantized type in which each stored integer stands for itself.
pub fn with_unit_scale(dtype: DataType) -> CoreResult<ElementType> {
    Ok(ElementType::quantized(dtype, Quantization::per_tensor(1.0, 0)?))
}

/// The bias as a vector, in the type of the sums that it is added to.
fn fit_bias(graph: &mut StaticGraph, x: ValueId, weights: ValueId, bias: ValueId) -> CoreResult<ValueId> {
    let bias = graph.flatten(bias)?;
    let (Some(x_quantization), Some(weight_quantization)) =
        (graph.info(x).quantization(), graph.info(weights).quantization())
    else {
        return graph.convert_like(bias, x);
    };
    // The sums count in steps of the input's scale times the weights'. LiteRT takes a bias of these types to count
    // in the same steps, whatever scale the file gives it, and so do layers.
    if matches!(graph.dtype(bias), DataType::I32 | DataType::I64) {
        return Ok(bias);
    }
    let sum_scales: Vec<_> =
        weight_quantization.scales().iter().map(|scale| scale * x_quantization.scale(0)).collect();
    let sum_quantization = Quantization::per_axis(0, &sum_scales, &vec![0; sum_scales.len()])?;
    let sum_type = if graph.dtype(x).size() == 1 { DataType::I32 } else { DataType::I64 };
    graph.convert(bias, &ElementType::quantized(sum_type, sum_quantization))
}
