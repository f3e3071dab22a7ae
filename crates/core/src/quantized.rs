//! The arithmetic of quantized tensors: `real = scale * (stored - zero_point)`.
//!
//! This is the one rounding rule. Every backend's kernels must agree with these functions bit for bit.

use crate::layer::UnaryOp;
use crate::{DataType, ElementType, Quantization, TensorInfo};

/// The quantization parameters of one tensor or channel: a scale, a zero point and the range of stored values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QuantParams {
    /// The distance between neighbouring values.
    pub scale: f32,
    /// The stored value that stands for zero.
    pub zero_point: i32,
    /// The least stored value.
    pub min: i64,
    /// The greatest stored value.
    pub max: i64,
}

impl QuantParams {
    /// The parameters of a tensor with a single scale. `None` if it is not quantized, or has per-channel scales.
    pub fn of(info: &TensorInfo) -> Option<Self> {
        let is_per_channel = info.quantization()?.axis().is_some();
        if is_per_channel { None } else { Self::at(info.element(), 0) }
    }

    /// The parameters of one channel of a quantized type. Panics if `index` lies beyond its per-channel scales.
    pub fn at(element: &ElementType, index: usize) -> Option<Self> {
        let quantization: &Quantization = element.quantization.as_ref()?;
        let (min, max) = element.dtype.quantized_range()?;
        Some(Self { scale: quantization.scale(index), zero_point: quantization.zero_point(index), min, max })
    }

    /// The parameters that dynamic quantization to `u8` chooses for values from `least` to `greatest`. The range
    /// is first extended to hold zero, so that padding is exact.
    pub fn covering(least: f32, greatest: f32) -> Self {
        let (least, greatest) = (least.min(0.0), greatest.max(0.0));
        let step = (greatest - least) / 255.0;
        let scale = if step.is_normal() { step } else { 1.0 };
        let zero_point = (-least / scale).round_ties_even().clamp(0.0, 255.0) as i32;
        Self { scale, zero_point, min: 0, max: 255 }
    }

    /// Divides in `f32`, rounds half to even, offsets and saturates. NaN becomes the least stored value.
    #[inline]
    pub fn quantize(&self, real: f32) -> i64 {
        self.store(real / self.scale)
    }

    /// The real number that a stored value stands for.
    #[inline]
    pub fn dequantize(&self, stored: i64) -> f32 {
        stored.saturating_sub(self.zero_point.into()) as f32 * self.scale
    }

    /// The stored value for an exact sum of products, bias included, given its [`product_multiplier`].
    #[inline]
    pub fn requantize(&self, accumulator: i64, multiplier: f32) -> i64 {
        self.store(accumulator as f32 * multiplier)
    }

    /// The stored value for a real number that has been divided by the scale.
    #[inline]
    fn store(&self, steps: f32) -> i64 {
        if steps.is_nan() {
            return self.min;
        }
        (steps.round_ties_even() as i64).saturating_add(self.zero_point.into()).clamp(self.min, self.max)
    }
}

/// The factor that turns a sum of products of stored values into steps of the output.
#[inline]
pub fn product_multiplier(input_scale: f32, weight_scale: f32, output_scale: f32) -> f32 {
    let exact = f64::from(input_scale) * f64::from(weight_scale) / f64::from(output_scale);
    (exact as f32).min(f32::MAX)
}

/// Rounds a [group](crate::layer::MatMul::rounded_group) of activations to whole steps from -127 to 127, and gives
/// the size of a step. That is NaN if any of them is not finite, so that the fault reaches the results.
pub fn round_group(group: &[f32], steps: &mut [i8]) -> f32 {
    let greatest = group.iter().fold(0.0f32, |greatest, x| greatest.max(x.abs()));
    // The lower bound keeps the reciprocal finite.
    let step = (greatest * (1.0 / 127.0)).max(f32::MIN_POSITIVE);
    let steps_per_unit = 1.0 / step;
    for (steps, x) in steps.iter_mut().zip(group) {
        *steps = (x * steps_per_unit).round_ties_even() as i8;
    }
    if group.iter().all(|x| x.is_finite()) { step } else { f32::NAN }
}

/// A unary function on an 8-bit tensor as a lookup table: from the input's stored byte to the output's.
pub fn unary_table(
    op: UnaryOp,
    input_type: DataType,
    input: &QuantParams,
    output: &QuantParams,
) -> [u8; 256] {
    std::array::from_fn(|byte| {
        let stored = if input_type == DataType::I8 { i64::from(byte as i8) } else { byte as i64 };
        output.quantize(op.apply(input.dequantize(stored).into()) as f32) as u8
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARAMS: QuantParams = QuantParams { scale: 0.5, zero_point: 3, min: -128, max: 127 };

    #[test]
    fn ties_round_to_even_before_the_offset() {
        assert_eq!([0.25, 0.75, -0.25, -0.75].map(|x| PARAMS.quantize(x)), [3, 5, 3, 1]);
        assert_eq!([5, 7].map(|sum| PARAMS.requantize(sum, 0.5)), [5, 7]);
    }

    #[test]
    fn extremes_saturate() {
        let reals = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 1e30];
        assert_eq!(reals.map(|x| PARAMS.quantize(x)), [127, -128, -128, 127]);
    }

    #[test]
    fn dynamic_quantization_always_holds_zero() {
        assert_eq!(
            QuantParams::covering(1.0, 510.0),
            QuantParams { scale: 2.0, zero_point: 0, min: 0, max: 255 }
        );
        assert_eq!(QuantParams::covering(-51.0, 204.0).zero_point, 51);
        assert_eq!(QuantParams::covering(0.0, 0.0).scale, 1.0);
    }
}
