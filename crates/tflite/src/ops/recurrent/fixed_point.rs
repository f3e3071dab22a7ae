//! The fixed-point arithmetic of LiteRT's integer LSTM and SVDF, bit for bit, as layers on `i64` tensors.
//!
//! A fixed-point number here is an `i16` with a sign, `n` integer bits and `15 - n` fraction bits, written
//! `Qn.m`. It stands for itself times `2^(n - 15)`: `Q0.15` holds -1 to just under 1, and `Q3.12` holds -8 to
//! just under 8. Tensors of them are `i64`, so that no product overflows.
//!
//! | Here | In LiteRT, or in gemmlowp, which it calls |
//! |---|---|
//! | [`FixedPointMultiplier`] | `QuantizeMultiplier` and `MultiplyByQuantizedMultiplier`, which rounds twice |
//! | [`multiply`] | `RoundingDivideByPOT` of a product |
//! | [`sigmoid`], [`tanh`] | gemmlowp's `logistic` and `tanh` on 16 bits, which are looked up in [`tables`] |

use std::ops::RangeInclusive;

use inferrite_core::layer::BinaryOp;
use inferrite_core::quantized::QuantParams;
use inferrite_core::{
    Constant, DataType, ElementType, StaticGraph, Tensor, ValueId, ensure_supported, invalid,
};

use super::tables;
use crate::CoreResult;

/// Everything that an `i16` holds.
pub const I16_RANGE: RangeInclusive<i16> = i16::MIN..=i16::MAX;

/// Multiplies integers by a real factor for each column, and rounds the results to integers.
///
/// LiteRT writes a factor as `mantissa * 2^(exponent - 31)`, with a mantissa of 31 bits, and rounds twice:
/// halves up as it divides the product by `2^31`, and halves away from zero as it then shifts by a negative
/// exponent. Both roundings fit into one sum and one shift:
///
/// ```text
/// (x * mantissa + offset - (negative_correction if x < 0)) >> shift
/// ```
pub struct FixedPointMultiplier {
    mantissas: ValueId,
    offsets: ValueId,
    negative_corrections: ValueId,
    shifts: ValueId,
}

/// The numbers of a [`FixedPointMultiplier`] for one factor.
#[derive(Default)]
struct MultiplierTerms {
    mantissa: i64,
    offset: i64,
    negative_correction: i64,
    shift: i64,
}

impl MultiplierTerms {
    fn new(factor: f32) -> CoreResult<Self> {
        const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
        const IMPLICIT_ONE: i64 = 1 << FRACTION_BITS;
        /// One less than an `f32`'s own bias, since the mantissa here stands for a number from 1/2 to 1.
        const EXPONENT_BIAS: i64 = 126;

        ensure_supported!(factor < 2f32.powi(30), "the scales make a factor of {factor}, which is too large");
        let bits = i64::from(factor.to_bits());
        let mantissa = (bits & (IMPLICIT_ONE - 1) | IMPLICIT_ONE) << (31 - f32::MANTISSA_DIGITS);
        let exponent = (bits >> FRACTION_BITS) - EXPONENT_BIAS;
        // LiteRT takes a factor this small for zero.
        if exponent < -31 {
            return Ok(Self::default());
        }
        let shift = 31 - exponent;
        let half = 1 << (shift - 1);
        Ok(if exponent >= 0 {
            // Nothing is shifted out after the first rounding, so it is the only one.
            Self { mantissa, offset: half, negative_correction: 0, shift }
        } else {
            // The correction is 1 in the units of the first rounding's result.
            Self { mantissa, offset: (1 << 30) + half, negative_correction: 1 << 31, shift }
        })
    }
}

impl FixedPointMultiplier {
    /// A single factor serves every column. No factor may be negative.
    pub fn new(graph: &mut StaticGraph, factors: &[f32]) -> CoreResult<Self> {
        let terms: Vec<_> =
            factors.iter().map(|&factor| MultiplierTerms::new(factor)).collect::<CoreResult<_>>()?;
        let mut constant = |field: fn(&MultiplierTerms) -> i64| -> CoreResult<ValueId> {
            let numbers: Vec<_> = terms.iter().map(field).collect();
            Ok(graph.constant(Tensor::from_slice(&[numbers.len()], &numbers)?))
        };
        Ok(Self {
            mantissas: constant(|terms| terms.mantissa)?,
            offsets: constant(|terms| terms.offset)?,
            negative_corrections: constant(|terms| terms.negative_correction)?,
            shifts: constant(|terms| terms.shift)?,
        })
    }

    /// Takes integers that fit in 32 bits, and gives `i64`.
    pub fn apply(&self, graph: &mut StaticGraph, x: ValueId) -> CoreResult<ValueId> {
        let x = graph.cast(x, DataType::I64)?;
        let negative = minus_one_if_negative(graph, x)?;
        let correction = graph.mul(negative, self.negative_corrections)?;
        let product = graph.mul(x, self.mantissas)?;
        let sum = graph.add(product, self.offsets)?;
        let sum = graph.add(sum, correction)?;
        graph.binary(BinaryOp::ShiftRight, sum, self.shifts)
    }
}

/// `a * b / 2^shift`, with halves rounded away from zero.
pub fn multiply(graph: &mut StaticGraph, a: ValueId, b: ValueId, shift: u32) -> CoreResult<ValueId> {
    let product = graph.mul(a, b)?;
    let negative = minus_one_if_negative(graph, product)?;
    let sum = graph.add(product, negative)?;
    let half: i32 = 1 << (shift - 1);
    let sum = graph.add(sum, half)?;
    graph.binary(BinaryOp::ShiftRight, sum, shift as i32)
}

/// -1 for each negative integer, and 0 for the others.
fn minus_one_if_negative(graph: &mut StaticGraph, x: ValueId) -> CoreResult<ValueId> {
    clamp(graph, x, &(-1..=0))
}

pub fn clamp(graph: &mut StaticGraph, x: ValueId, range: &RangeInclusive<i16>) -> CoreResult<ValueId> {
    graph.clamp(x, (*range.start()).into(), (*range.end()).into())
}

/// `a + b`, kept within an `i16`.
pub fn saturating_add(graph: &mut StaticGraph, a: ValueId, b: ValueId) -> CoreResult<ValueId> {
    let sum = graph.add(a, b)?;
    clamp(graph, sum, &I16_RANGE)
}

/// `1 - x`, for a `Q0.15` that is not negative.
pub fn one_minus(graph: &mut StaticGraph, x: ValueId) -> CoreResult<ValueId> {
    // What stands for 1 has all 15 bits set, so subtracting from it flips them.
    graph.binary(BinaryOp::Xor, x, i32::from(i16::MAX))
}

/// From `Q3.12` to `Q0.15`.
pub fn sigmoid(graph: &mut StaticGraph, x: ValueId) -> CoreResult<ValueId> {
    look_up(graph, tables::sigmoid()?, x)
}

/// From a number with `integer_bits`, which are at most [`tables::MAX_INTEGER_BITS`], to `Q0.15`.
pub fn tanh(graph: &mut StaticGraph, x: ValueId, integer_bits: u32) -> CoreResult<ValueId> {
    look_up(graph, tables::tanh(integer_bits)?, x)
}

fn look_up(graph: &mut StaticGraph, table: Constant, x: ValueId) -> CoreResult<ValueId> {
    let table = graph.constant(table);
    graph.gather(table, 0, x)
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

/// The inverse of [`stored_as_i64`]: a tensor of type `to` that stores these integers.
pub fn from_stored_i64(graph: &mut StaticGraph, stored: ValueId, to: &ElementType) -> CoreResult<ValueId> {
    let stored = graph.cast(stored, to.dtype)?;
    graph.reinterpret(stored, to)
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
    let stored = clamp(graph, stored, range)?;
    from_stored_i64(graph, stored, to)
}
