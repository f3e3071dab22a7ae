//! The numbers that a product's [epilogue](super::epilogue) has for each output channel.
//!
//! They follow from the bias, the weights and the scales, and not from the input's shape. So all plans share them, and
//! a new shape reads no bias from the model's file.

use std::sync::Arc;

use inferrite_core::backend::Context;
use inferrite_core::quantized::product_multiplier;
use inferrite_core::{Constant, Result};
use inferrite_kernels::product::{OperandType, Requantize, Word};

use super::arithmetic::{Arithmetic, InputEncoding};
use super::fused::FusedProduct;
use super::weights::WeightSums;

/// Each list has an entry for each channel, or is empty if the product's arithmetic has no use for it.
#[derive(Default)]
pub(super) struct ChannelTerms {
    /// The bias of `f32` results.
    pub float_bias: Vec<f32>,
    /// The bias of `f16` results. Each word holds two channels.
    pub half_bias: Vec<Word>,
    /// What integer sums start from: the bias, less the share of the input's zero point.
    pub integer_bias: Vec<i32>,
    /// The factors on integer sums: all the scales if results are bytes, and the weights' if they are floats.
    pub multipliers: Vec<f32>,
    /// See [`Requantize::scaled_sums_are_small`].
    pub scaled_sums_are_small: bool,
    /// The sums of the weights, if the input's zero point is known only in the run, and so is not in the bias.
    pub weight_sums: Vec<i32>,
}

impl ChannelTerms {
    /// Those of a product whose input is multiplied as `operand`.
    pub fn shared(
        product: &FusedProduct<'_>,
        operand: OperandType,
        weight_sums: &WeightSums,
        context: &Context<'_>,
    ) -> Result<Arc<Self>> {
        let FusedProduct { geometry, filter, bias, arithmetic, .. } = product;
        let (kind, scales) = match arithmetic {
            Arithmetic::Float => return Self::of_floats(*bias, geometry.output_channels, context),
            Arithmetic::Half => (0, [0.0; 2]),
            Arithmetic::IntegerSums { .. } | Arithmetic::Int16 => (1, [0.0; 2]),
            Arithmetic::Requantize { input, output } => (2, [input.scale, output.scale]),
            Arithmetic::Dynamic { .. } => (3, [0.0; 2]),
        };
        let key = [
            kind,
            scales[0].to_bits().into(),
            scales[1].to_bits().into(),
            InputEncoding::new(arithmetic, operand).zero_point as u64,
            operand as u64,
            geometry.output_channels as u64,
            geometry.groups as u64,
            filter.is_row_major.into(),
            filter.columns_per_channel as u64,
        ];
        let sources = [filter.constant.id()].into_iter().chain(bias.map(Constant::id));
        context
            .weights
            .get_or_pack(sources, &key, || Self::new(product, operand, weight_sums).map(Self::with_size))
    }

    /// Only a bias of `f32`, or zeros if the layer has none.
    pub fn of_floats(bias: Option<&Constant>, channels: usize, context: &Context<'_>) -> Result<Arc<Self>> {
        context.weights.get_or_pack(bias.map(Constant::id), &[channels as u64], || {
            Ok(Self { float_bias: read_float_bias(bias, channels)?, ..Self::default() }.with_size())
        })
    }

    fn new(product: &FusedProduct<'_>, operand: OperandType, weight_sums: &WeightSums) -> Result<Self> {
        let channels = product.geometry.output_channels;
        let weight_scales =
            (0..channels).filter_map(|channel| Some(product.filter.quantization()?.scale(channel)));
        let mut terms = Self::default();
        match product.arithmetic {
            Arithmetic::Float => terms.float_bias = read_float_bias(product.bias, channels)?,
            Arithmetic::Half => {
                terms.half_bias = match product.bias {
                    Some(bias) => bytemuck::pod_collect_to_vec(bias.read()?.bytes()),
                    None => vec![0; channels / 2],
                };
            }
            Arithmetic::IntegerSums { .. } | Arithmetic::Int16 => {
                terms.integer_bias = fold_input_zero_point(product, operand, &weight_sums.signed)?;
            }
            Arithmetic::Requantize { input, output } => {
                terms.integer_bias = fold_input_zero_point(product, operand, &weight_sums.signed)?;
                terms.multipliers =
                    weight_scales.map(|scale| product_multiplier(input.scale, scale, output.scale)).collect();
                terms.scaled_sums_are_small =
                    are_small(&terms.integer_bias, operand, weight_sums, &terms.multipliers);
            }
            Arithmetic::Dynamic { .. } => {
                terms.integer_bias = vec![0; channels];
                terms.float_bias = read_float_bias(product.bias, channels)?;
                terms.multipliers = weight_scales.collect();
                terms.weight_sums = weight_sums.signed.clone();
            }
        }
        Ok(terms)
    }

    /// With the bytes that they occupy, as the cache takes them.
    fn with_size(self) -> (Self, usize) {
        let Self { float_bias, half_bias, integer_bias, multipliers, weight_sums, .. } = &self;
        let words =
            float_bias.len() + half_bias.len() + integer_bias.len() + multipliers.len() + weight_sums.len();
        (self, words * size_of::<Word>())
    }
}

/// Whether no input can take a sum, times its multiplier, beyond [`Requantize::SMALL_LIMIT`]. That is 125 times the
/// range of a byte, so it holds for nearly every layer that was calibrated on real data.
fn are_small(bias: &[i32], operand: OperandType, weight_sums: &WeightSums, multipliers: &[f32]) -> bool {
    // No operand lies more than 128 from this one.
    let middle = if operand == OperandType::I8 { 0 } else { 128 };
    let is_small = |channel: usize| {
        let at_middle = bias[channel].wrapping_add(weight_sums.signed[channel].wrapping_mul(middle));
        let largest_sum = f64::from(at_middle).abs() + 128.0 * weight_sums.magnitudes[channel] as f64;
        largest_sum * f64::from(multipliers[channel].abs()) <= f64::from(Requantize::SMALL_LIMIT)
    };
    WeightSums::HAS_MAGNITUDES && (0..bias.len()).all(is_small)
}

/// `bias - za Σ (w - zw)` for each channel, where `za` is the zero point of the input as operands of this type.
fn fold_input_zero_point(
    product: &FusedProduct<'_>,
    operand: OperandType,
    weight_sums: &[i32],
) -> Result<Vec<i32>> {
    let zero_point = InputEncoding::new(&product.arithmetic, operand).zero_point;
    let biases = read_integer_bias(product.bias, product.geometry.output_channels)?;
    let fold =
        |(bias, &weight_sum): (i64, &i32)| (bias as i32).wrapping_sub(zero_point.wrapping_mul(weight_sum));
    Ok(biases.into_iter().zip(weight_sums).map(fold).collect())
}

/// A layer's bias, or zeros if it has none.
fn read_float_bias(bias: Option<&Constant>, channels: usize) -> Result<Vec<f32>> {
    match bias {
        Some(bias) => Ok(bias.read()?.values()?.to_vec()),
        None => Ok(vec![0.0; channels]),
    }
}

/// A quantized layer's bias, or zeros if it has none.
pub(super) fn read_integer_bias(bias: Option<&Constant>, channels: usize) -> Result<Vec<i64>> {
    match bias {
        Some(bias) => bias.read()?.view().to_i64s(),
        None => Ok(vec![0; channels]),
    }
}
