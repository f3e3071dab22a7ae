//! Conversions between floats and the integers that stand for them:
//!
//! ```text
//! quantized = saturate(round(real / scale) + zero_point)        real = (quantized - zero_point) * scale
//! ```
//!
//! Where the parameters are known and a quantized type can hold them, each is one `Quantize` or `Dequantize` layer,
//! which the runtime's rewrites look for. Parameters that a run computes are applied by plain arithmetic.
//!
//! Weights that have scales for blocks stay [in those blocks](BlockQuantization). So do matrices of 2 or 4 bits,
//! unless [their reader](crate::import::WeightUses) multiplies integers.

use inferrite_core::layer::{Axes, BinaryOp, CompareOp, ReduceOp, UnaryOp};
use inferrite_core::{
    BlockQuantization, DataType, Layer, StatedQuantization, StaticGraph, TensorInfo, ValueId, ensure,
};

use super::params::{BoundParams, ImportedParams, in_tensor};
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};
use crate::tensor::{narrow_type, optional_data_type};

pub fn quantize_linear(node: &mut OnnxNode) -> Outputs {
    // This only applies to 8-bit floats, which are refused as types.
    node.ignore_attr("saturate");
    let conversion = LinearConversion::read(node, node.proto.output.first())?;
    let code = node.attr_or("output_dtype", 0)?;
    let (stated_type, stated_bits) = match narrow_type(code) {
        Some((dtype, bits)) => (Some(dtype), Some(bits)),
        None => (optional_data_type(code)?, None),
    };
    let bits = if node.has_input(2) { node.input_bits(2) } else { stated_bits };
    ensure!(stated_type.is_none() || bits == stated_bits, "output_dtype is not the type of the zero point");
    let stated_precision = optional_data_type(node.attr_or("precision", 0)?)?;
    let outputs = node.lower(move |graph, [mut x, scale], [zero_point]| {
        let zero_point_type = zero_point.map(|zero_point| graph.dtype(zero_point));
        let output_type = zero_point_type.or(stated_type).unwrap_or(DataType::U8);
        let is_as_stated = stated_type.is_none_or(|stated| stated == output_type);
        ensure!(output_type.is_integer() && is_as_stated, "cannot quantize to {output_type}");

        // The division is in the scale's type, unless the file states a precision. Only a stated one rounds the
        // input: without `as_stored`, the division would see the numbers from before a cast to 16 bits.
        let precision = stated_precision.unwrap_or(graph.dtype(scale));
        x = graph.cast(x, precision)?;
        if stated_precision.is_some() {
            x = graph.as_stored(x);
        }

        // A division by a scale of zero saturates, which only the arithmetic below reproduces.
        if let Some(stated) =
            conversion.as_quantization(graph, x, conversion.params.bind(scale, zero_point))?
            && stated.as_positive().is_some()
        {
            let y = graph.layer(Layer::Quantize(stated.restated_type(output_type)?), [x])?;
            let y = stated.store(graph, y)?;
            return saturate_to_bits(graph, y, bits);
        }
        let y = if let Some(block_size) = conversion.block_size
            && graph.rank(x) > 0
        {
            let axis = conversion.scale_axis(graph.info(x), graph.info(scale).elements())?;
            let scale = graph.cast(scale, precision)?;
            let zero_point = zero_point.map(|zero| graph.cast(zero, DataType::F32)).transpose()?;
            graph.in_blocks(x, axis, block_size, |graph, x, per_block| {
                let scale = per_block(graph, scale)?;
                let zero_point = zero_point.map(|zero| per_block(graph, zero)).transpose()?;
                let steps = graph.div(x, scale)?;
                round_and_saturate(graph, steps, zero_point, output_type)
            })?
        } else {
            let scale = conversion.broadcastable(graph, x, scale, precision)?;
            let zero_point =
                zero_point.map(|zero| conversion.broadcastable(graph, x, zero, DataType::F32)).transpose()?;
            let steps = graph.div(x, scale)?;
            round_and_saturate(graph, steps, zero_point, output_type)?
        };
        saturate_to_bits(graph, y, bits)
    })?;
    Ok(outputs.into_iter().map(|y| node.scope.narrow.note(y, bits)).collect())
}

/// Keeps plain `u8` or `i8` within the range of a narrower type, if they stand for one.
fn saturate_to_bits(graph: &mut StaticGraph, x: ValueId, bits: Option<usize>) -> Lowered {
    let Some(bits) = bits else { return Ok(x) };
    let levels = f32::from(1u8 << bits);
    let least = if graph.dtype(x) == DataType::I8 { -levels / 2.0 } else { 0.0 };
    graph.clamp(x, least, least + levels - 1.0)
}

pub fn dequantize_linear(node: &mut OnnxNode) -> Outputs {
    let conversion = LinearConversion::read(node, node.proto.input.first())?;
    let stated_type = optional_data_type(node.attr_or("output_dtype", 0)?)?;
    let narrow_result = node.proto.output.first().filter(|_| node.input_bits(0).is_some());
    let line_axis = narrow_result.and_then(|name| node.weight_uses.block_axis(name));
    node.lower(move |graph, [x, scale], [zero_point]| {
        let output_type = stated_type.unwrap_or(graph.dtype(scale));
        if let Some(block_size) = conversion.block_size
            && graph.rank(x) > 0
        {
            let axis = conversion.scale_axis(graph.info(x), graph.info(scale).elements())?;
            let blocks = BlockQuantization {
                integers: x,
                scales: scale,
                zero_points: zero_point,
                codebook: None,
                axis,
                block_size,
            };
            return graph.dequantize_blocks(blocks, output_type);
        }
        if let Some(stated) =
            conversion.as_quantization(graph, x, conversion.params.bind(scale, zero_point))?
        {
            let is_constant_matrix = graph.known(x).is_some() && graph.rank(x) == 2;
            if let Some(axis) = line_axis.filter(|&axis| is_constant_matrix && stated.axis() != Some(axis)) {
                return stated.dequantize_lines(graph, x, axis, output_type);
            }
            let x = stated.restate(graph, x)?;
            return graph.layer(Layer::Dequantize(output_type), [x]);
        }
        let mut steps = graph.cast(x, DataType::F32)?;
        if let Some(zero_point) = zero_point {
            let zero_point = conversion.broadcastable(graph, x, zero_point, DataType::F32)?;
            steps = graph.sub(steps, zero_point)?;
        }
        let scale = conversion.broadcastable(graph, x, scale, DataType::F32)?;
        let y = graph.mul(steps, scale)?;
        graph.cast(y, output_type)
    })
}

/// Quantizes to `u8` with the scale and zero point that just cover the input and zero, and gives those too. They
/// are the same as [`QuantParams::covering`](inferrite_core::quantized::QuantParams::covering) finds.
pub fn dynamic_quantize_linear(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [x], []| {
        let mut extreme_with_zero = |reduction, op| {
            let extreme = graph.reduce(reduction, x, Axes::all(&graph.shape(x)))?;
            let extreme = graph.reshape(extreme, &[])?;
            graph.binary(op, extreme, 0.0)
        };
        let least = extreme_with_zero(ReduceOp::Min, BinaryOp::Min)?;
        let greatest = extreme_with_zero(ReduceOp::Max, BinaryOp::Max)?;

        // An input of zeros, or nearly so, gets the scale 1.
        let range = graph.sub(greatest, least)?;
        let step = graph.div(range, f32::from(u8::MAX))?;
        let is_usable = graph.compare(CompareOp::GreaterOrEqual, step, f32::MIN_POSITIVE)?;
        let scale = graph.select(is_usable, step, 1.0)?;

        let range_below_zero = graph.unary(UnaryOp::Neg, least)?;
        let steps_below_zero = graph.div(range_below_zero, scale)?;
        let zero_point = round_and_saturate(graph, steps_below_zero, None, DataType::U8)?;

        let float_zero_point = graph.cast(zero_point, DataType::F32)?;
        let steps = graph.div(x, scale)?;
        Ok([round_and_saturate(graph, steps, Some(float_zero_point), DataType::U8)?, scale, zero_point])
    })
}

/// `saturate(round(steps) + zero_point)`, with a zero point that is an `f32`.
pub fn round_and_saturate(
    graph: &mut StaticGraph,
    steps: ValueId,
    zero_point: Option<ValueId>,
    to: DataType,
) -> Lowered {
    if to == DataType::I8 {
        // An `i8` is the `u8` that is greater by 128, with its top bit inverted. That way NaN needs no test.
        let offset = graph.scalar(DataType::F32, 128.0)?;
        let zero_point = graph.add_bias(offset, zero_point)?;
        let unsigned = round_and_saturate(graph, steps, Some(zero_point), DataType::U8)?;
        let inverted = graph.binary(BinaryOp::Xor, unsigned, 128)?;
        return graph.cast(inverted, to);
    }
    let steps = graph.unary(UnaryOp::Round, steps)?;
    let mut steps = graph.cast(steps, DataType::F32)?;
    // NaN, such as zero over a scale of zero, becomes the least stored value. The cast would make it 0.
    if to.quantized_range().is_some_and(|(least, _)| least < 0) {
        let is_number = graph.compare(CompareOp::Equal, steps, steps)?;
        steps = graph.select(is_number, steps, f64::NEG_INFINITY)?;
    }
    let shifted = graph.add_bias(steps, zero_point)?;
    graph.cast(shifted, to)
}

/// What `QuantizeLinear` and `DequantizeLinear` share.
struct LinearConversion {
    params: ImportedParams,
    axis: i64,
    /// How many neighbours along the axis share a scale, if the scales are for blocks.
    block_size: Option<usize>,
}

impl LinearConversion {
    /// `tensor_name` is that of the quantized side, for errors.
    fn read(node: &mut OnnxNode, tensor_name: Option<&String>) -> Result<Self> {
        let axis = node.attr_or("axis", 1)?;
        let block_size = node.attr("block_size")?.filter(|&size| size > 0);
        let params = match block_size {
            None => ImportedParams::read(node, 1, tensor_name)?,
            Some(_) => ImportedParams::default(),
        };
        let conversion = Self { params, axis, block_size };
        if let Some(weights) = node.constant_input(0) {
            conversion.check_scale_count(weights.info()).map_err(|error| in_tensor(tensor_name, error))?;
        }
        Ok(conversion)
    }

    /// Constant weights have a known shape, so scales that do not fit it are found during loading.
    fn check_scale_count(&self, weights: &TensorInfo) -> Lowered<()> {
        let Some(stated) = &self.params.stated else { return Ok(()) };
        let axis = self.scale_axis(weights, stated.zero_points().len())?;
        // The widest type leaves only the count to be checked.
        TensorInfo::new(stated.along(axis).restated_type(DataType::I64)?, weights.shape())?;
        Ok(())
    }

    /// The axis of `x` that this many scales run along.
    fn scale_axis(&self, x: &TensorInfo, count: usize) -> Lowered<usize> {
        // Exporters leave the default axis on the biases that they quantize.
        let is_vector_with_default_axis = x.rank() == 1 && self.axis == 1;
        if count == 1 || is_vector_with_default_axis { Ok(0) } else { x.shape().axis(self.axis) }
    }

    /// The quantization of `x`, if no run is needed to know it and a type can hold it.
    fn as_quantization(
        &self,
        graph: &StaticGraph,
        x: ValueId,
        params: BoundParams,
    ) -> Lowered<Option<StatedQuantization>> {
        if self.block_size.is_some() || !params.are_known(graph) {
            return Ok(None);
        }
        let stated = params.along(graph, 0)?;
        let axis = self.scale_axis(graph.info(x), stated.zero_points().len())?;
        Ok(Some(stated.along(axis)))
    }

    /// Scales or zero points as `dtype`, in a shape that broadcasts to `x`. They are not for blocks.
    fn broadcastable(
        &self,
        graph: &mut StaticGraph,
        x: ValueId,
        params: ValueId,
        dtype: DataType,
    ) -> Lowered {
        let params = graph.cast(params, dtype)?;
        let count = graph.info(params).elements();
        if count == 1 {
            return graph.reshape(params, &[]);
        }
        let shape = graph.shape(x);
        let axis = self.scale_axis(graph.info(x), count)?;
        ensure!(count == shape[axis], "{count} scales do not match axis {axis} of shape {shape}");
        graph.along_axis(params, axis, shape.rank())
    }
}
