//! The fixed-point arithmetic of LiteRT's integer LSTM and SVDF, bit for bit.
//!
//! A fixed-point number here is an `i16` with a sign, `n` integer bits and `15 - n` fraction bits, written
//! `Qn.m`. It stands for itself times `2^(n - 15)`: `Q0.15` holds -1 to just under 1, and `Q3.12` holds -8 to
//! just under 8.
//!
//! The LSTM is a layer of its own, and takes only its [`Multiplier`]s from here. The SVDF is written as layers on
//! `i64` tensors, in which no product overflows.

use std::ops::RangeInclusive;

use inferrite_core::layer::{BinaryOp, IntegerLstm};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, ElementType, StaticGraph, Tensor, ValueId, ensure_supported, invalid};

use crate::CoreResult;

/// A real factor as `mantissa * 2^(exponent - 31)`, with a mantissa of 31 bits: LiteRT's `QuantizeMultiplier`.
#[derive(Clone, Copy, Default)]
pub struct Multiplier {
    pub mantissa: i32,
    pub exponent: i32,
}

impl Multiplier {
    /// The factor must not be negative.
    pub fn new(factor: f32) -> CoreResult<Self> {
        const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
        const IMPLICIT_ONE: i32 = 1 << FRACTION_BITS;
        /// One less than an `f32`'s own bias, since the mantissa here stands for a number from 1/2 to 1.
        const EXPONENT_BIAS: i32 = 126;

        let is_small_enough = factor < 2f32.powi(*IntegerLstm::EXPONENTS.end());
        ensure_supported!(is_small_enough, "the scales make a factor of {factor}, which is too large");
        let bits = factor.to_bits() as i32;
        let mantissa = (bits & (IMPLICIT_ONE - 1) | IMPLICIT_ONE) << (31 - f32::MANTISSA_DIGITS);
        let exponent = (bits >> FRACTION_BITS) - EXPONENT_BIAS;
        // LiteRT takes a smaller factor for zero.
        Ok(if IntegerLstm::EXPONENTS.contains(&exponent) {
            Self { mantissa, exponent }
        } else {
            Self::default()
        })
    }

    /// LiteRT's `MultiplyByQuantizedMultiplier`. It takes integers that fit in 32 bits, and gives `i64`.
    ///
    /// That rounds twice: halves up as it divides the product by `2^31`, and halves away from zero as it then shifts
    /// by a negative exponent. Both roundings fit into one sum and one shift:
    ///
    /// ```text
    /// (x * mantissa + offset - (negative_correction if x < 0)) >> shift
    /// ```
    pub fn apply(self, graph: &mut StaticGraph, x: ValueId) -> CoreResult<ValueId> {
        let shift = 31 - i64::from(self.exponent);
        let half: i64 = 1 << (shift - 1);
        // With an exponent that is not negative, nothing is shifted out after the first rounding, so it is the only
        // one. Otherwise the correction is 1 in the units of the first rounding's result.
        let (offset, negative_correction) =
            if self.exponent >= 0 { (half, 0) } else { ((1 << 30) + half, 1 << 31) };
        let [mantissa, offset, negative_correction, shift] =
            [self.mantissa.into(), offset, negative_correction, shift]
                .map(|x: i64| graph.constant(Tensor::scalar(x)));

        let x = graph.cast(x, DataType::I64)?;
        let minus_one_if_negative = graph.clamp(x, -1.0, 0.0)?;
        let correction = graph.mul(minus_one_if_negative, negative_correction)?;
        let product = graph.mul(x, mantissa)?;
        let sum = graph.add(product, offset)?;
        let sum = graph.add(sum, correction)?;
        graph.binary(BinaryOp::ShiftRight, sum, shift)
    }
}

/// The scale and zero point of a tensor that must have exactly one of each.
pub fn quant_params(graph: &StaticGraph, x: ValueId) -> CoreResult<QuantParams> {
    QuantParams::of(graph.info(x)).ok_or_else(|| invalid!("{} must have a single scale", graph.info(x)))
}

/// The integers that `x` stores, as `i64`.
pub fn stored_as_i64(graph: &mut StaticGraph, x: ValueId) -> CoreResult<ValueId> {
    let stored = graph.strip_quantization(x)?;
    graph.cast(stored, DataType::I64)
}

/// Takes numbers that count in steps of the scale of `to`, adds its zero point, and stores them within `range`.
pub fn store_quantized(
    graph: &mut StaticGraph,
    steps: ValueId,
    to: &ElementType,
    range: &RangeInclusive<i16>,
) -> CoreResult<ValueId> {
    let zero_point = QuantParams::at(to, 0).map_or(0, |params| params.zero_point);
    let stored = graph.add(steps, zero_point)?;
    let stored = graph.clamp(stored, (*range.start()).into(), (*range.end()).into())?;
    let stored = graph.cast(stored, to.dtype)?;
    graph.reinterpret(stored, to)
}
