//! Turns a float convolution or matrix product of dequantized operands into an integer one.
//!
//! An integer product sums `(x - zero point) * (weight - zero point)` exactly, in an accumulator of `i32` for
//! 8-bit operands and of `i64` otherwise. One unit of that sum stands for `input scale * weight scale`, here
//! called the *accumulator scale*. An integer bias counts in the same units. Accumulators wrap, so each rule here
//! first proves that the sums fit.

use inferrite_core::layer::BinaryOp;
use inferrite_core::{DataType, ElementType, Layer, Quantization, Tensor, ValueId};

use super::dequantize::{fold_constant, losslessly_dequantized_from};
use super::editor::Editor;
use super::matching::output_channel_axis;

/// Products may fill half of an `i32`, which leaves the rest to the bias.
const MAX_I32_SUM: usize = 1 << 30;

/// The largest bias that is converted from floats, in units of an `i32` accumulator: under half of its range.
const MAX_I32_BIAS: f64 = 1e9;

/// The same for an `i64` accumulator.
const MAX_I64_BIAS: f64 = 1e18;

/// How far, relatively, the scale of a stored bias may be from the accumulator scale: `f32` rounding, and no more.
const SCALE_TOLERANCE: f32 = 1e-6;

/// `product(dequantize(x), dequantize(w)) + bias  =>  cast(product(x, w)) * accumulator scale + bias`
///
/// This is for a result that stays `f32`, with no `Quantize` after it. The operands must have 8 bits, the sums
/// must fit `i32`, and their scale must be a normal `f32`. The bias stays a float, so it may have any value.
pub fn sum_in_integers(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    if !editor.producer(y)?.layer.is_product() || editor.info(y).dtype() != DataType::F32 {
        return None;
    }
    let product = QuantizedProduct::find(editor, y).filter(|product| product.accumulator == DataType::I32)?;
    let sums = editor.add_as(product.layer, [product.x, product.weights], &DataType::I32.into())?;
    let float_sums = editor.add(Layer::Cast(DataType::F32), [sums])?;
    let scales = Tensor::from_slice(&[product.accumulator_scales.len()], &product.accumulator_scales);
    let scales = editor.build(|graph| Ok(graph.constant(scales?)))?;
    let reals = editor.add(BinaryOp::Mul, [float_sums, scales])?;
    match product.bias {
        Some(bias) => editor.add(BinaryOp::Add, [reals, bias]),
        None => Some(reals),
    }
}

/// A float product of dequantized operands, whose sums fit their accumulator.
pub struct QuantizedProduct {
    layer: Layer,
    /// The quantized input.
    x: ValueId,
    /// The quantized weights.
    weights: ValueId,
    /// The bias, still in floats.
    bias: Option<ValueId>,
    output_channels: usize,
    /// `I32` or `I64`.
    accumulator: DataType,
    /// One for each output channel, or one for all.
    accumulator_scales: Vec<f32>,
    /// The greatest magnitude of a sum of 8-bit operands, without the bias.
    max_i32_sum: usize,
}

impl QuantizedProduct {
    /// Matches `product(dequantize(x), dequantize(w), bias?)`, or the same with the bias added by a
    /// layer after it.
    pub fn find(editor: &Editor, value: ValueId) -> Option<Self> {
        let with_separate_bias = |[sums, bias]: [ValueId; 2]| {
            let product = Self::of_layer(editor, editor.single_use(sums)?)?;
            let is_bias = product.bias.is_none()
                && editor.folds_to_constant(bias)
                && editor.is_per_channel(bias, sums)
                && editor.info(bias).elements() == product.output_channels;
            is_bias.then_some(Self { bias: Some(bias), ..product })
        };
        Self::of_layer(editor, value)
            .or_else(|| editor.both_orders(BinaryOp::Add, value).find_map(with_separate_bias))
    }

    /// Matches only the layer that computes `value`.
    fn of_layer(editor: &Editor, value: ValueId) -> Option<Self> {
        let (layer, input) = editor.layer_and_input(value).filter(|(layer, _)| layer.is_product())?;
        let x = losslessly_dequantized_from(editor, input)?;
        let weights = losslessly_dequantized_from(editor, editor.operand(value, 1)?)?;
        let x_info = editor.info(x);
        let weight_info = editor.info(weights);
        let weight_quantization = weight_info.quantization()?;
        let output_channels = weight_info.shape()[output_channel_axis(layer, weight_info.shape())?];

        let input_scale = x_info.quantization()?.scale(0);
        let accumulator_scales: Vec<_> =
            weight_quantization.scales().iter().map(|weight_scale| input_scale * weight_scale).collect();
        if !accumulator_scales.iter().all(|scale| scale.is_normal()) {
            return None;
        }

        let terms_per_sum = match layer {
            Layer::MatMul(matmul) => {
                weight_info.shape()[weight_info.rank() - if matmul.transpose_b { 1 } else { 2 }]
            }
            Layer::Conv(_) | Layer::TransposeConv(_) => {
                weight_info.elements().checked_div(output_channels)?
            }
            _ => return None,
        };
        // An 8-bit value lies up to 255 from its zero point, and a symmetric one up to 128.
        let has_symmetric_weights = weight_info.dtype() == DataType::I8
            && weight_quantization.zero_points().iter().all(|&zero| zero == 0);
        let max_weight = if has_symmetric_weights { 128 } else { 255 };
        let max_i32_sum = terms_per_sum.saturating_mul(255 * max_weight);
        let has_8_bit_operands = x_info.dtype().size() == 1 && weight_info.dtype().size() == 1;
        if has_8_bit_operands && max_i32_sum > MAX_I32_SUM {
            return None;
        }
        Some(Self {
            layer: layer.clone(),
            x,
            weights,
            bias: editor.operand(value, 2),
            output_channels,
            accumulator: if has_8_bit_operands { DataType::I32 } else { DataType::I64 },
            accumulator_scales,
            max_i32_sum,
        })
    }

    /// Adds the integer product, with a result of the quantized type `to`, which must be as wide as the input.
    pub fn add_requantized(self, editor: &mut Editor, to: &ElementType) -> Option<ValueId> {
        let output = to.quantization.as_ref()?;
        let bias = match self.bias {
            // A change of the bias by a quarter of an output step does not show in the result.
            Some(bias) => Some(self.integer_bias(editor, bias, output.scale(0) / 4.0)?),
            None => None,
        };
        // Backends keep the input's type through a product. If `to` has the other signedness, the product writes
        // the same real numbers with a shifted zero point, and a conversion follows.
        let dtype = editor.info(self.x).dtype();
        if dtype.size() != to.dtype.size() {
            return None;
        }
        let (least, _) = dtype.quantized_range()?;
        let (least_of_output, _) = to.dtype.quantized_range()?;
        let zero_point = output.zero_point(0) + (least - least_of_output) as i32;
        let element =
            ElementType::quantized(dtype, Quantization::per_tensor(output.scale(0), zero_point).ok()?);
        let product = editor.add_as(self.layer, [Some(self.x), Some(self.weights), bias], &element)?;
        editor.build(|graph| graph.convert(product, to))
    }

    fn accumulator_scale(&self, channel: usize) -> f32 {
        self.accumulator_scales[channel % self.accumulator_scales.len()]
    }

    /// The float `bias` in units of the accumulator, if that changes it by no more than `tolerance`.
    fn integer_bias(&self, editor: &mut Editor, bias: ValueId, tolerance: f32) -> Option<ValueId> {
        // As a rule, the model stores exactly those integers and dequantizes them.
        if let Some(stored) = editor.dequantized_from(bias)
            && self.is_in_accumulator_units(editor, stored)
        {
            let stored = editor.reshape(stored, &[self.output_channels])?;
            return if self.accumulator == DataType::I32 {
                self.leave_headroom(editor, stored, tolerance)
            } else {
                Some(stored)
            };
        }

        let reals = if editor.known(bias).is_some() { bias } else { fold_constant(editor, bias)? };
        let max_units = if self.accumulator == DataType::I32 { MAX_I32_BIAS } else { MAX_I64_BIAS };
        let can_quantize = |(channel, real): (usize, f64)| {
            let scale = self.accumulator_scale(channel);
            scale <= tolerance && real.abs() < max_units * f64::from(scale)
        };
        if !editor.floats(reals).ok()?.into_iter().enumerate().all(can_quantize) {
            return None;
        }
        let zero_points = vec![0; self.accumulator_scales.len()];
        let quantization = Quantization::per_axis(0, &self.accumulator_scales, &zero_points).ok()?;
        let reals = editor.reshape(reals, &[self.output_channels])?;
        editor.add(Layer::Quantize(ElementType::quantized(self.accumulator, quantization)), [reals])
    }

    /// Whether a quantized bias is `i32` with the accumulator's scales, and zero points of 0.
    fn is_in_accumulator_units(&self, editor: &Editor, bias: ValueId) -> bool {
        let info = editor.info(bias);
        let Some(quantization) = info.quantization() else { return false };
        let agrees = |channel| {
            let ratio = quantization.scale(channel) / self.accumulator_scale(channel);
            quantization.zero_point(channel) == 0 && (ratio - 1.0).abs() < SCALE_TOLERANCE
        };
        info.dtype() == DataType::I32 && (0..self.output_channels).all(agrees)
    }

    /// Clamps a stored `i32` bias so that any sum can be added to it without wrapping.
    ///
    /// Quantizers clip the bias of a nearly dead channel to the type's range. Such a channel's scale is tiny, so
    /// lowering its bias by the greatest sum is within `tolerance` as a rule, and the layer stays in integers.
    fn leave_headroom(&self, editor: &mut Editor, bias: ValueId, tolerance: f32) -> Option<ValueId> {
        let limit = f64::from(i32::MAX) - self.max_i32_sum as f64;
        let terms = editor.floats(bias).ok()?;
        if terms.iter().all(|term| term.abs() <= limit) {
            return Some(bias);
        }
        let is_within_tolerance = |(channel, term): (usize, &f64)| {
            (term.abs() - limit) * f64::from(self.accumulator_scale(channel)) <= tolerance.into()
        };
        if !terms.iter().enumerate().all(is_within_tolerance) {
            return None;
        }
        let clamped =
            Tensor::from_fn(editor.info(bias).clone(), |channel| terms[channel].clamp(-limit, limit));
        editor.build(|graph| Ok(graph.constant(clamped?)))
    }
}
